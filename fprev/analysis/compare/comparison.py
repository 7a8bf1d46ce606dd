"""One output on each side, with the same terms: a dot on which they differ, and the causes that inputs can show.

The specs give the *suspects*. Each is a cause only if some input shows it, and the targets judge every witness.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from fprev.analysis.compare import witness
from fprev.analysis.compare.changes import Change, changes
from fprev.analysis.compare.differences import MINOR_CAUSES, Difference
from fprev.analysis.compare.endings import with_plain_ending
from fprev.analysis.compare.observed_causes import are_reverses, differ_by_direction, exceeds, recovers_errors
from fprev.analysis.compare.outcome import OutputDiff
from fprev.analysis.compare.output_sums import OutputSum
from fprev.analysis.compare.parting import Site, matching_nodes, order_site, twin_nodes
from fprev.analysis.compare.witness import Counterexample
from fprev.inputs.families import AMPLE_EXPONENT, ORDINARY, SPECIAL, Dot, order_sensitive, representable
from fprev.inputs.sparse import placed
from fprev.model.causes import Cause
from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Format, same_bits, widen
from fprev.model.numerics.rounding import Flush
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Carry, Scaling
from fprev.model.summation.record import OutputClass

#: Of all the inputs that test a minor cause, so that a remark in the note does not slow a long diff down.
_MOST_TERMS_FOR_MINOR_CAUSE = 2**20
#: A race that shows in one call of ten escapes these about once in a million times.
_TRIES_AT_A_RACE = 128
#: A root that is not always the nearest number is wrong on several of so many totals.
_TOTALS = 256


class Comparison:
    def __init__(self, a: OutputSum, b: OutputSum) -> None:
        # The search is random and may miss. Run always from the same side, it cannot depend on which was named first.
        self._is_swapped = _rank(b) < _rank(a)
        self._sums = (b, a) if self._is_swapped else (a, b)
        self._classes = {each: with_plain_ending(each.domain, own) for each in self._sums if (own := each.output_class)}
        self._random = np.random.default_rng(0)
        # Inputs must be ones that both can take.
        domains = (each.input_domain for each in self._sums)
        self._domain = min(domains, key=lambda each: sum(format.precision for format in each.dtypes))
        self._both_replay = a.replays and b.replays
        self._is_mapped = bool(a.side.term_maps or b.side.term_maps)
        self._latest = 0.0, 0.0  # the results of the last dot that was tried
        self._order: Site | None = None
        self._changes: list[tuple[OutputSum, Change]] = []  # each with the side that it changes
        self._has_one_class = len(self._classes) == 2 and self._classes[a] == self._classes[b]
        if len(self._classes) == 2 and not self._has_one_class:
            self._compare_specs()

    def _compare_specs(self) -> None:
        (a, ours), (b, theirs) = self._classes.items()
        matches = matching_nodes(ours.tree, theirs.tree)
        if not (_adds_exactly(a.domain, ours) and _adds_exactly(b.domain, theirs)):
            self._order = order_site(ours.tree, theirs.tree, matches)
        if not self._both_replay:
            return
        forth, back = twin_nodes(ours.tree, theirs.tree, matches, a.domain.length)
        if self._order is None:  # then no difference in a leaf follows from it
            forth[: ours.tree.n] = back[: ours.tree.n] = np.arange(ours.tree.n)
        self._changes += [(a, change) for change in changes(a.domain, ours, theirs, forth)]
        for change in changes(b.domain, theirs, ours, back):
            self._changes.append((b, replace(change, sites=tuple(site.swapped() for site in change.sites))))

    @property
    def replays_alike(self) -> bool:
        a, b = self._sums
        arithmetic = self._classes[a].arithmetic if self._has_one_class else None
        if arithmetic is None or a.total_maps != b.total_maps:
            return False
        # A unit aligns products by their factors' exponents, and a subnormal's depends on its dtype.
        return a.domain.dtypes == b.domain.dtypes or arithmetic.unit_step is None

    @property
    def is_settled(self) -> bool:
        """Whether the specs prove that every value is equal."""
        return self.replays_alike and not any(each.side.excepted for each in self._sums)

    @property
    def suspects(self) -> set[Difference]:
        """What the specs differ in, whether or not an input shows it."""
        a, b = self._sums
        causes = {change.cause for _, change in self._changes}
        if self._order:
            causes.add(Difference.ORDER)
        if self._is_mapped and (a.total_maps != b.total_maps or Cause.FUNCTION in (a.side.cause, b.side.cause)):
            causes.add(Difference.FUNCTION)
        return causes

    def run(self) -> OutputDiff:
        """Returns what differs, with the sides in the order in which they were given."""
        if any(each.side.cause is Cause.NONDETERMINISTIC and each not in self._classes for each in self._sums):
            found = self._by_racing()
        elif self.replays_alike:
            found = self._among_the_exceptions(None)
        elif all(each.can_run for each in self._sums):
            found = self._among_the_exceptions(self._within_the_claims()) or self._by_real_scales()
        else:
            found = self._from_trees_alone()
        found = found or OutputDiff()
        return found.swapped() if self._is_swapped else found

    def _by_racing(self) -> OutputDiff | None:
        """What one call shows the next may not, so the witness is not shrunk."""
        for turn in range(_TRIES_AT_A_RACE):
            if example := self._confirmed(self._for_both(order_sensitive(self._domain, self._random, 1 + turn % 2))):
                return OutputDiff({Difference.NONDETERMINISTIC}, example)
        return None

    def _within_the_claims(self) -> OutputDiff | None:
        """Finds the causes, then a witness, which it shrinks and confirms."""
        causes = self._shown_causes()
        for site, given in self._candidates(self._sites(causes or self.suspects)):  # noqa: B007
            dot = self._for_both(given)
            if self._differs(dot):
                break
        else:
            return None
        if race := self._as_a_race(dot):
            return race
        dot = witness.shrink(dot, self._differs)
        if not (example := self._confirmed(dot)):
            return None
        if not self._both_replay:
            causes |= self._observed_causes(dot)
        elif causes <= MINOR_CAUSES.keys():
            causes |= {change.cause for own, change in self._changes if self._alters(own, change, dot)}
        if site is None or site.cause not in causes:
            site = next(iter(self._sites(causes)), None)
        return OutputDiff(causes or {Difference.UNKNOWN}, example, site)

    def _among_the_exceptions(self, found: OutputDiff | None) -> OutputDiff | None:
        """Adds to what was ``found`` that a live side departs from its partial spec, if it does.

        Beside other causes, the replays must agree and one side alone depart, or those might be what shows.
        """

        def shows(dot: Dot) -> bool:
            with suppress(TargetError):
                if not self._is_claimed(dot) and (example := self._confirmed(dot)):
                    pairs = zip(self._sums, example.results, strict=True)
                    replayed, got = widen([(each.evaluate(dot), result) for each, result in pairs if each.replays]).T
                    departures = np.count_nonzero(~same_bits(replayed, got))
                    if found:
                        return bool(departures == 1 and same_bits(replayed, replayed[::-1]).all())
                    return departures > 0
            return False

        if not any(each.side.excepted and each.side.run for each in self._sums):
            return found
        inputs = map(self._for_both, witness.general_inputs(self._domain, self._random, SPECIAL))
        if not (dot := next(filter(shows, inputs), None)):
            return found
        if found:
            return replace(found, causes=found.causes | {Difference.SPECIAL_VALUES})
        example = self._confirmed(witness.shrink(dot, shows))
        return example and OutputDiff({Difference.SPECIAL_VALUES}, example)

    def _by_real_scales(self) -> OutputDiff | None:
        cause = Difference.FUSED_UNIT if self._sums[0].domain.block else Difference.SCALING
        example = witness.with_real_scales(*self._sums)
        return example and OutputDiff({cause}, example)

    def _from_trees_alone(self) -> OutputDiff | None:
        """An order-only file cannot be run. But masks that span a wide range are how its tree was measured."""
        if self._order and self._is_mapped:  # its terms cannot cancel, so no result can be predicted
            return OutputDiff({Difference.ORDER}, None, self._order)
        if not (self._order and all(map(_masks_give_0_or_1, self._sums))):
            return None
        for x, y in witness.order_inputs(self._domain, self._order.leaves):
            plus, minus, unit = (int(test.argmax()) for test in (x > 1, x < 0, x == 1))
            trees = (each.tree for each in self._classes.values())
            ours, theirs = (float(tree.lca(plus, minus) < tree.lca(plus, unit)) for tree in trees)
            if ours != theirs:
                example = Counterexample((ours, theirs), ("tree", "tree"), (x, y))
                return OutputDiff({Difference.ORDER}, example, self._order)
        return None

    # Trying a dot

    def _for_both(self, dot: Dot) -> Dot:
        a, b = (each.input_domain for each in self._sums)
        dot = representable(a, *dot)
        if a.dtypes == b.dtypes:
            return dot
        return representable(a, *representable(b, *dot))  # the second rounding may leave the first dtype's range

    def _is_claimed(self, dot: Dot) -> bool:
        return not any(each.excepts(dot) for each in self._sums)

    def _differs(self, dot: Dot) -> bool:
        a, b = self._sums
        with suppress(TargetError):  # as when a function refuses infinities
            if self._is_claimed(dot):
                self._latest = a.evaluate(dot), b.evaluate(dot)
                return not same_bits(*map(widen, self._latest))
        return False

    def _confirmed(self, dot: Dot) -> Counterexample | None:
        """Returns None if they agree, or a file does not say. The targets are the judges, where they are live."""
        a, b = self._sums
        ours, theirs = a.result(dot), b.result(dot)
        if ours is None or theirs is None or same_bits(widen(ours), widen(theirs)):
            return None
        return Counterexample((ours, theirs), witness.sources_of(a.side, b.side), dot)

    def _as_a_race(self, dot: Dot) -> OutputDiff | None:
        """Returns a race if a side does not repeat what it has just given for this dot."""
        for each, result in zip(self._sums, self._latest, strict=True):
            if not each.side.claim:
                each.side.look_for_a_race(each.inputs(dot), each.cells, widen([result]))
        if not any(each.side.seen_to_race for each in self._sums):
            return None
        sources = tuple("replay" if each.replays else "target" for each in self._sums)
        return OutputDiff({Difference.NONDETERMINISTIC}, Counterexample(self._latest, sources, dot))

    # The dots to try

    def _sites(self, causes: set[Difference]) -> list[Site]:
        sites = [self._order] if self._order else []
        sites += [site for _, change in self._changes if change.cause in causes for site in change.sites]
        distinct = {(site.cause, site.nodes): site for site in sites}
        return sorted(distinct.values(), key=lambda site: site.cause in MINOR_CAUSES)

    def _candidates(self, sites: list[Site]) -> Iterator[tuple[Site | None, Dot]]:
        """Yields dots that may be witnesses: a few terms around each site, and then dense ones."""
        may_not_cancel = self._is_mapped or not self._both_replay
        for site in sites:
            if site.cause is Difference.ORDER:
                yield from ((site, dot) for dot in witness.order_inputs(self._domain, site.leaves, may_not_cancel))
            if self._both_replay and site.cause is not Difference.SIGNED_ZEROS:
                ours, theirs = (each.sparse_replayer(own, site.leaves) for each, own in self._classes.items())
                for dot in witness.sparse_witness(self._domain, ours, theirs, site.leaves, self._random):
                    yield site, dot
        for dot in chain(self._plain_totals(), self._dense_inputs(list(self._classes.values()))):
            yield None, dot

    def _plain_totals(self) -> Iterator[Dot]:
        """Yields dots on which only what is done to the total can differ: two short terms, whose maps are exact."""
        if Difference.FUNCTION in self.suspects:
            for pair in np.random.default_rng(0).integers(16, 64, (_TOTALS, 2)) / 32:
                yield self._for_both(placed(self._domain, [0, -1], pair))

    def _dense_inputs(self, classes: list[OutputClass]) -> Iterator[Dot]:
        yield from witness.general_inputs(self._domain, self._random, ORDINARY | SPECIAL)
        if not self._is_mapped:  # steering chooses terms, and not the elements that a map makes them from
            yield from witness.steered_inputs(self._domain, classes, self._random)

    # Causes

    def _shown_causes(self) -> set[Difference]:
        """Returns the suspects that are causes, should the sides turn out to differ."""
        if len(self.suspects) == 1 and Difference.FUNCTION not in self.suspects:
            return self.suspects  # so any witness shows it
        causes = self.suspects & {Difference.ORDER}
        if any(map(self._differs, self._plain_totals())):
            causes.add(Difference.FUNCTION)
        for own, change in self._changes:
            shows = self._shows_minor if change.cause in MINOR_CAUSES else self._shows
            if change.cause not in causes and shows(own, change):
                causes.add(change.cause)
        return causes

    def _shows(self, own: OutputSum, change: Change) -> bool:
        """Whether the change, made alone, alters some result."""
        if not own.can_replay(change.changed):
            return True  # as when a unit's wide node would become one plain addition
        classes = [self._classes[own], change.changed]

        def sparse_inputs() -> Iterator[Dot]:
            for site in change.sites:
                old, new = (own.sparse_replayer(each, site.leaves) for each in classes)
                yield from witness.sparse_witness(self._domain, old, new, site.leaves, self._random)

        before, after = map(own.replayer, classes)
        inputs = map(self._for_both, chain(sparse_inputs(), self._dense_inputs(classes)))
        return any(not same_bits(before(*dot), after(*dot)).all() and self._is_claimed(dot) for dot in inputs)

    def _shows_minor(self, own: OutputSum, change: Change) -> bool:
        """The sides themselves must differ too, since a +0 has the same effect in many places."""
        family, count = SPECIAL[MINOR_CAUSES[change.cause]]
        for kind in range(count)[: max(1, _MOST_TERMS_FOR_MINOR_CAUSE // self._domain.leaves)]:
            dot = self._for_both(family(self._domain, self._random, kind))
            if self._differs(dot):
                ours, theirs = self._latest
                is_minor = ours == theirs or not np.isfinite(self._latest).all()
                if is_minor and self._alters(own, change, dot):
                    return True
        return False

    def _alters(self, own: OutputSum, change: Change, dot: Dot) -> bool:
        if not own.can_replay(change.changed):
            return False
        return not same_bits(widen(own.evaluate(dot)), own.replayer(change.changed)(*dot)).all()

    def _observed_causes(self, dot: Dot) -> set[Difference]:
        """Returns the causes that results alone show, where a side does not replay. ``dot`` is a witness."""
        a, b = self._sums
        if a.side.miswired or b.side.miswired:
            return {Difference.WIRING} if any(each.cell == each.side.miswired for each in self._sums) else set()
        causes: set[Difference] = set()
        with suppress(TargetError):  # a target that refuses these inputs shows nothing by them
            if self._one_is_compensated():
                causes.add(Difference.COMPENSATION)
            if len(self._classes) == 2:
                for own, narrower in ((a, b.domain.result), (b, a.domain.result)):
                    is_wider = not narrower.holds(own.domain.result)
                    if is_wider and exceeds(self._domain, own.evaluate, narrower, self._random):
                        causes.add(Difference.PRECISION)
            elif not causes and a.domain.dtypes == b.domain.dtypes:
                is_reversed = are_reverses(self._domain, a.evaluate, b.evaluate, dot, self._random)
                if is_reversed or differ_by_direction(self._domain, self._differs, self._random):
                    causes.add(Difference.ORDER)
        return causes

    def _one_is_compensated(self) -> bool:
        """Whether one is, and the other is known not to be so. Of a side with no tree, that is never known."""
        a, b = self._sums
        if len(self._classes) == 2:
            return _has_carries(a) != _has_carries(b)
        if not self._classes:
            return False
        without_tree = b if a in self._classes else a
        return recovers_errors(self._domain, lambda dot: without_tree.evaluate(self._for_both(dot)))


def _rank(output: OutputSum) -> tuple[str, str]:
    """Sides that tie have the same spec, or none, and then the search treats them alike."""
    side = output.side
    return side.spec.fingerprint if side.spec else "", repr(side.domain)


def _masks_give_0_or_1(output: OutputSum) -> bool:
    """Whether masks around a term of 1 are known to give 0 or 1."""
    if output.program:
        is_plain = output.program.arithmetic.finish.scaling is Scaling.NONE
    else:
        is_plain = output.side.cause not in (Cause.MAGNITUDES, Cause.SCALING, Cause.SUBNORMALS, Cause.SEVERAL)
    return is_plain and output.domain.dtypes[0].max_exponent > AMPLE_EXPONENT


def _has_carries(output: OutputSum) -> bool:
    if output.program:
        return any(step.carry is not Carry.NONE for step in output.program.arithmetic.steps)
    return output.side.cause is Cause.COMPENSATED


def _adds_exactly(domain: Domain, given: OutputClass) -> bool:
    """Whether every addition holds any sum of such terms, as float64 does for float16, so that no order can show."""
    if given.arithmetic is None or domain.block or given.arithmetic.scales:
        return False
    least = sum(format.least_exponent for format in domain.factor_dtypes)
    most = sum(format.max_exponent + 1 for format in domain.factor_dtypes)
    if domain.bias:
        least = min(least, domain.dtypes[-1].least_exponent)
        most = max(most, domain.dtypes[-1].max_exponent + 1)
    most += domain.leaves.bit_length()
    sums = Format("any sum", most - least + 1, most, most)
    steps = (given.arithmetic.steps[i] for i in np.flatnonzero(np.bincount(given.step_of_node[given.tree.n :])))
    return all(
        not step.unit and each.format.holds(sums) and each.flush is Flush.NEVER
        for step in steps
        for each in step.roundings
    )
