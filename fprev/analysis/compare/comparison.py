"""One class of outputs on each side: an input on which they differ, and the causes that inputs can show."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from fprev.analysis.compare import witness
from fprev.analysis.compare.changes import Change, changes
from fprev.analysis.compare.differences import MINOR_CAUSES, Difference
from fprev.analysis.compare.endings import with_plain_ending
from fprev.analysis.compare.observed_causes import (
    Evaluator,
    are_reverses,
    differ_by_direction,
    exceeds,
    recovers_errors,
)
from fprev.analysis.compare.parting import Site, matching_nodes, order_site, twin_nodes
from fprev.analysis.compare.sides import Cell, Side
from fprev.analysis.compare.witness import Differs
from fprev.inputs.families import AMPLE_EXPONENT, ORDINARY, SPECIAL, Dot, order_sensitive, representable
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, TargetError
from fprev.model.numerics.formats import Array, Floats, Format, same_bits, widen
from fprev.model.numerics.rounding import Flush
from fprev.model.problem.domain import Domain
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Carry, Scaling
from fprev.model.summation.record import OutputClass

#: Of all the inputs that test a minor cause, so that a remark in the note does not slow a long diff down.
_MOST_TERMS_FOR_MINOR_CAUSE = 2**20
_TRIES_AT_A_RACE = 128


@dataclass(frozen=True)
class Example:
    """One output on which the sides differ."""

    cell: Cell
    dot: Dot
    results: tuple[float, float]
    #: For each side: "target" if it really gave that, "replay", or "tree" if only its order says so.
    sources: tuple[str, str]
    scales: tuple[Floats, ...] = ()  #: of each factor, for each block; or none, if they are all 1
    #: Where a wiring was found from outside: the first side's inputs, and its output.
    inputs: tuple[Array, ...] = ()
    output: tuple[int, ...] = ()


@dataclass(frozen=True)
class Disagreement:
    causes: set[Difference]
    site: Site | None
    example: Example


class Comparison:
    def __init__(self, a: Side, b: Side, cell: Cell) -> None:
        self._sides, self._cell, self._random = (a, b), cell, np.random.default_rng(0)
        self._classes = _plain_class(a, cell), _plain_class(b, cell)
        self._replayers = a.replayer(cell), b.replayer(cell)
        self.both_replay = all(self._replayers)
        # Inputs must be ones that both can take.
        self._domain: Domain = min(
            a.domain, b.domain, key=lambda each: sum(format.precision for format in each.dtypes)
        ).without_scales()
        self._order: Site | None = None
        self._changes: list[tuple[int, Change]] = []  # each with the number of the side that it changes
        if self._classes[0] != self._classes[1]:
            self._compare_specs()

    @property
    def is_settled(self) -> bool:
        """Whether the specs prove that every value is equal."""
        return self.replays_alike and not any(side.excepted for side in self._sides)

    @property
    def replays_alike(self) -> bool:
        (a, b), (ours, theirs) = self._sides, self._classes
        if not (self.both_replay and ours and ours.arithmetic and ours == theirs):
            return False
        # A unit aligns products by their factors' exponents, and a subnormal's depends on its dtype.
        return a.domain.dtypes == b.domain.dtypes or not any(step.unit for step in ours.arithmetic.steps)

    @property
    def suspects(self) -> set[Difference]:
        """What the specs differ in, whether or not an input shows it."""
        causes = {change.cause for _, change in self._changes}
        return causes | {Difference.ORDER} if self._order else causes

    def _compare_specs(self) -> None:
        (a, b), (ours, theirs) = self._sides, self._classes
        if not (ours and theirs):
            return
        matches = matching_nodes(ours.tree, theirs.tree)
        if not (_adds_exactly(a.domain, ours) and _adds_exactly(b.domain, theirs)):
            self._order = order_site(ours.tree, theirs.tree, matches)
        if self.both_replay:
            forth, back = twin_nodes(ours.tree, theirs.tree, matches, a.domain.length)
            if self._order is None:  # then no difference in a leaf follows from it
                forth[: ours.tree.n] = back[: ours.tree.n] = np.arange(ours.tree.n)
            self._changes += [(0, change) for change in changes(a.domain, ours, theirs, forth)]
            for change in changes(b.domain, theirs, ours, back):
                self._changes.append((1, replace(change, sites=tuple(site.swapped() for site in change.sites))))

    def run(self) -> Disagreement | None:
        if any(side.cause is Cause.NONDETERMINISTIC and not side.class_at(self._cell) for side in self._sides):
            return self._by_racing()
        finding = None if self.replays_alike else self._within_the_claims()
        example = self._among_the_exceptions(is_sole_cause=finding is None)
        if example and finding:
            return replace(finding, causes=finding.causes | {Difference.SPECIAL_VALUES})
        return Disagreement({Difference.SPECIAL_VALUES}, None, example) if example else finding

    def _by_racing(self) -> Disagreement | None:
        """What one call shows the next may not, so the witness is not shrunk."""
        inputs = (order_sensitive(self._domain, self._random, 1 + turn % 2) for turn in range(_TRIES_AT_A_RACE))
        example = next(filter(None, (self._example(self._for_both(dot)) for dot in inputs)), None)
        return Disagreement({Difference.NONDETERMINISTIC}, None, example) if example else None

    def _is_claimed(self, dot: Dot) -> bool:
        pairs = zip(self._sides, self._replayers, strict=True)
        return not any(side.excepts(dot, replay(dot)) for side, replay in pairs if replay and side.excepted)

    def _example(self, dot: Dot) -> Example | None:
        """The targets are the judges, where they are live. None if they agree, or a file does not say."""
        results, sources = [], []
        for side, replay in zip(self._sides, self._replayers, strict=True):
            if call := side.caller(self._cell):
                results.append(call(dot))
                sources.append("target")
            elif replay and not side.excepts(dot, result := replay(dot)):
                results.append(result)
                sources.append("replay")
        if len(results) < 2 or same_bits(*map(widen, results)):
            return None
        return Example(self._cell, dot, (results[0], results[1]), (sources[0], sources[1]))

    def _among_the_exceptions(self, is_sole_cause: bool) -> Example | None:
        """Beside other causes, the replays must agree and one side alone depart, or those might be what shows."""

        def shows(dot: Dot) -> bool:
            with suppress(TargetError):
                if not self._is_claimed(dot) and (example := self._example(dot)):
                    pairs = zip(self._replayers, example.results, strict=True)
                    replayed, got = widen([(replay(dot), result) for replay, result in pairs if replay]).T
                    departures = np.count_nonzero(~same_bits(replayed, got))
                    is_alone = departures == 1 and same_bits(replayed, replayed[::-1]).all()
                    return bool(is_alone or (is_sole_cause and departures))
            return False

        if not any(side.excepted and side.run for side in self._sides):
            return None
        inputs = map(self._for_both, witness.general_inputs(self._domain, self._random, SPECIAL))
        dot = next(filter(shows, inputs), None)
        return dot and self._example(witness.shrink(dot, shows))

    def _within_the_claims(self) -> Disagreement | None:
        ours, theirs = (
            replay or side.caller(self._cell) for side, replay in zip(self._sides, self._replayers, strict=True)
        )
        if ours is None or theirs is None:
            return self._from_trees_alone()

        latest = 0.0, 0.0  # the results of the last input that was tried

        def differs(dot: Dot) -> bool:
            nonlocal latest
            try:
                if not self._is_claimed(dot):
                    return False
                latest = ours(dot), theirs(dot)
                return not same_bits(*map(widen, latest))
            except TargetError:
                return False  # as when a function refuses infinities

        causes = self._shown_causes(ours, theirs)
        found = self._search(self._sites(causes or self.suspects), differs)
        if found is None:
            return None
        if race := self._as_a_race(found[1], latest):
            return race
        site, dot = found[0], witness.shrink(found[1], differs)
        if not (example := self._example(dot)):
            return None
        if not self.both_replay:
            causes |= self._observed_causes(ours, theirs, differs, dot)
        elif causes <= MINOR_CAUSES.keys():
            for number, change in self._changes:
                if change.cause not in causes and self._alters(number, change, (ours, theirs)[number], dot):
                    causes.add(change.cause)
        if site is None or not causes.issuperset(site.causes):
            site = next(iter(self._sites(causes)), None)
        return Disagreement(causes or {Difference.UNKNOWN}, site, example)

    def _as_a_race(self, dot: Dot, results: tuple[float, float]) -> Disagreement | None:
        """If a side does not give again its one of these ``results``, which parted the two."""
        for side, result in zip(self._sides, results, strict=True):
            row, column = side.own(self._cell)
            if side.run and not side.claim:
                cells = np.array([row]), np.array([column])
                side.look_for_a_race(side.operands(dot, self._cell), cells, widen([result]))
        if not any(side.seen_to_race for side in self._sides):
            return None
        first, second = ("replay" if replay else "target" for replay in self._replayers)
        return Disagreement({Difference.NONDETERMINISTIC}, None, Example(self._cell, dot, results, (first, second)))

    def _sites(self, causes: set[Difference]) -> list[Site]:
        sites = [self._order] if self._order else []
        sites += [site for _, change in self._changes if change.cause in causes for site in change.sites]
        distinct = {(site.causes, site.nodes): site for site in sites}
        return sorted(distinct.values(), key=lambda site: site.causes[0] in MINOR_CAUSES)

    def _shown_causes(self, ours: Evaluator, theirs: Evaluator) -> set[Difference]:
        """Should the sides turn out to differ."""
        if len(self.suspects) == 1:
            return self.suspects  # so any witness shows it
        causes = self.suspects & {Difference.ORDER}
        for number, change in self._changes:
            if change.cause in causes:
                continue
            if change.cause in MINOR_CAUSES:
                is_shown = self._shows_minor(number, change, ours, theirs)
            else:
                is_shown = self._shows(number, change)
            if is_shown:
                causes.add(change.cause)
        return causes

    def _shows(self, number: int, change: Change) -> bool:
        side, own = self._sides[number], self._classes[number]
        assert own
        before, after = side.program(own), _runnable(side, change.changed)
        if after is None:
            return True  # as when a unit's wide node would become one plain addition

        def sparse_inputs() -> Iterator[Dot]:
            for site in change.sites:
                programs = side.program(own, site.leaves), side.program(change.changed, site.leaves)
                if dot := witness.sparse_witness(self._domain, *programs, site.leaves, self._random):
                    yield dot

        inputs = map(self._for_both, chain(sparse_inputs(), self._dense_inputs([own, change.changed])))
        return any(not same_bits(before.dots(*dot), after.dots(*dot)).all() and self._is_claimed(dot) for dot in inputs)

    def _shows_minor(self, number: int, change: Change, ours: Evaluator, theirs: Evaluator) -> bool:
        """The sides themselves must differ too, since a +0 has the same effect in many places."""
        family, count = SPECIAL[MINOR_CAUSES[change.cause]]
        for kind in range(count)[: max(1, _MOST_TERMS_FOR_MINOR_CAUSE // self._domain.leaves)]:
            dot = self._for_both(family(self._domain, self._random, kind))
            first, second = ours(dot), theirs(dot)
            is_minor = first == second or not np.isfinite([first, second]).all()
            is_shown = is_minor and not same_bits(widen(first), widen(second)) and self._is_claimed(dot)
            if is_shown and self._alters(number, change, (ours, theirs)[number], dot):
                return True
        return False

    def _alters(self, number: int, change: Change, evaluate: Evaluator, dot: Dot) -> bool:
        after = _runnable(self._sides[number], change.changed)
        return after is not None and not same_bits(widen(evaluate(dot)), after.dots(*dot)).all()

    def _observed_causes(self, ours: Evaluator, theirs: Evaluator, differs: Differs, dot: Dot) -> set[Difference]:
        (a, b), domain, random = self._sides, self._domain, self._random
        if a.miswired or b.miswired:
            return {Difference.WIRING} if any(side.own(self._cell) == side.miswired for side in (a, b)) else set()
        causes: set[Difference] = set()
        with suppress(TargetError):  # a target that refuses these inputs shows nothing by them
            if self._one_is_compensated(ours, theirs):
                causes.add(Difference.COMPENSATION)
            if all(self._classes):
                for evaluate, own, other in ((ours, a.domain, b.domain), (theirs, b.domain, a.domain)):
                    if not other.result.holds(own.result) and exceeds(domain, evaluate, other.result, random):
                        causes.add(Difference.PRECISION)
            elif not causes and a.domain.dtypes == b.domain.dtypes:
                is_reversed = are_reverses(domain, ours, theirs, dot, random)
                if is_reversed or differ_by_direction(domain, differs, random):
                    causes.add(Difference.ORDER)
        return causes

    def _one_is_compensated(self, ours: Evaluator, theirs: Evaluator) -> bool:
        """And the other is known not to be, or not in that way. Of a side with no tree, that is never known."""
        a, b = self._sides
        if all(self._classes):
            return _has_carries(a, self._cell) != _has_carries(b, self._cell)
        if not any(self._classes):
            return False
        without_tree = theirs if self._classes[0] else ours
        return recovers_errors(self._domain, lambda dot: without_tree(self._for_both(dot)))

    def _for_both(self, dot: Dot) -> Dot:
        a, b = (side.domain for side in self._sides)
        dot = representable(a, *dot)
        if a.dtypes == b.dtypes:
            return dot
        return representable(a, *representable(b, *dot))  # the second rounding may leave the first dtype's range

    def _dense_inputs(self, classes: list[OutputClass]) -> Iterator[Dot]:
        yield from witness.general_inputs(self._domain, self._random, ORDINARY | SPECIAL)
        yield from witness.steered_inputs(self._domain, classes, self._random)

    def _search(self, sites: list[Site], differs: Differs) -> tuple[Site | None, Dot] | None:
        (a, b), (ours, theirs), domain = self._sides, self._classes, self._domain

        def tries() -> Iterator[tuple[Site | None, Dot]]:
            for site in sites:
                if site.causes == (Difference.ORDER,):
                    yield from ((site, dot) for dot in witness.order_inputs(domain, site.leaves, not self.both_replay))
                if ours and theirs and self.both_replay and site.causes != (Difference.SIGNED_ZEROS,):
                    programs = a.program(ours, site.leaves), b.program(theirs, site.leaves)
                    if dot := witness.sparse_witness(domain, *programs, site.leaves, self._random):
                        yield site, dot
            yield from ((None, dot) for dot in self._dense_inputs([each for each in self._classes if each]))

        for site, given in tries():
            dot = self._for_both(given)
            if differs(dot):
                return site, dot
        return None

    def _from_trees_alone(self) -> Disagreement | None:
        """An order-only file cannot be run. But masks that span a wide range are how its tree was measured."""
        if not (self._order and all(_masks_give_0_or_1(side, self._cell) for side in self._sides)):
            return None
        for dot in witness.order_inputs(self._domain, self._order.leaves):
            plus, minus, unit = (int(np.flatnonzero(test)[0]) for test in (dot[0] > 1, dot[0] < 0, dot[0] == 1))
            ours, theirs = (
                float(each.tree.lca(plus, minus) < each.tree.lca(plus, unit)) for each in self._classes if each
            )
            if ours != theirs:
                return Disagreement(
                    {Difference.ORDER}, self._order, Example(self._cell, dot, (ours, theirs), ("tree", "tree"))
                )
        return None


def _masks_give_0_or_1(side: Side, cell: Cell) -> bool:
    """Whether masks around a term of 1 are known to give 0 or 1."""
    given = side.class_at(cell)
    if given and given.arithmetic:
        is_plain = given.arithmetic.finish.scaling is Scaling.NONE
    else:
        is_plain = side.cause not in (Cause.MAGNITUDES, Cause.SCALING, Cause.SUBNORMALS, Cause.SEVERAL)
    return is_plain and side.domain.dtypes[0].max_exponent > AMPLE_EXPONENT


def _plain_class(side: Side, cell: Cell) -> OutputClass | None:
    given = side.class_at(cell)
    return given and with_plain_ending(side.domain, given)


def _runnable(side: Side, output_class: OutputClass) -> Program | None:
    try:
        program = side.program(output_class)
        program.validate()
    except (FprevError, ValueError):
        return None
    return program


def _has_carries(side: Side, cell: Cell) -> bool:
    given = side.class_at(cell)
    if given and given.arithmetic:
        return any(step.carry is not Carry.NONE for step in given.arithmetic.steps)
    return side.cause is Cause.COMPENSATED


def _adds_exactly(domain: Domain, given: OutputClass) -> bool:
    """Whether every addition holds any sum of such terms, as float64 does for float16, so that no order can show."""
    if given.arithmetic is None or domain.block or given.arithmetic.scales:
        return False
    least = sum(format.least_exponent for format in domain.factor_dtypes)
    most = sum(format.max_exponent + 1 for format in domain.factor_dtypes)
    if domain.bias:
        least, most = min(least, domain.dtypes[-1].least_exponent), max(most, domain.dtypes[-1].max_exponent + 1)
    most += domain.leaves.bit_length()
    sums = Format("any sum", most - least + 1, most, most)
    steps = (given.arithmetic.steps[i] for i in np.flatnonzero(np.bincount(given.step_of_node[given.tree.n :])))
    return all(
        not step.unit and each.format.holds(sums) and each.flush is Flush.NEVER
        for step in steps
        for each in step.roundings
    )
