"""One output on each side, with the same terms: a dot on which they differ, and the causes that inputs can show.

The specs give the *suspects*. Each is a cause only if some input shows it, and the targets judge every witness.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from fprev.analysis.compare import witness
from fprev.analysis.compare.changes import Change, changes
from fprev.analysis.compare.differences import MINOR_CAUSES, Difference
from fprev.analysis.compare.endings import with_plain_ending
from fprev.analysis.compare.observed_causes import observed_causes
from fprev.analysis.compare.outcome import OutputDiff
from fprev.analysis.compare.output_sums import OutputSum
from fprev.analysis.compare.parting import Site, matching_nodes, order_site, twin_nodes
from fprev.analysis.compare.witness import Counterexample, DotTrials
from fprev.inputs.families import AMPLE_EXPONENT, SPECIAL, Dot, order_sensitive
from fprev.inputs.sparse import placed
from fprev.model.causes import Cause
from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Format, same_bits, widen
from fprev.model.numerics.rounding import Flush
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Scaling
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
        self._trials = DotTrials(*self._sums)
        self._both_replay = a.replays and b.replays
        self._is_mapped = bool(a.side.term_maps or b.side.term_maps)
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
        """Whether the specs prove that the two replays are equal on every dot."""
        a, b = self._sums
        arithmetic = self._classes[a].arithmetic if self._has_one_class else None
        if arithmetic is None or a.total_maps != b.total_maps:
            return False
        # A unit aligns products by their factors' exponents, and a subnormal's depends on its dtype.
        return a.domain.dtypes == b.domain.dtypes or arithmetic.unit_step is None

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
        """Looks for a witness of a race. What one call shows the next may not, so it is not shrunk."""
        for turn in range(_TRIES_AT_A_RACE):
            dot = order_sensitive(self._trials.domain, self._trials.random, 1 + turn % 2)
            if example := self._trials.confirmed(self._trials.for_both(dot)):
                return OutputDiff({Difference.NONDETERMINISTIC}, example)
        return None

    def _within_the_claims(self) -> OutputDiff | None:
        """Finds the causes, then a witness, which it shrinks and confirms."""
        causes = self._shown_causes()
        candidates = self._candidates(self._sites(causes or self.suspects))
        if not (found := next(((site, dot) for site, dot in candidates if self._trials.differs(dot)), None)):
            return None
        site, dot = found
        if race := self._as_a_race(dot):
            return race
        dot = witness.shrink(dot, self._trials.differs)
        if not (example := self._trials.confirmed(dot)):
            return None
        if not self._both_replay:
            causes |= observed_causes(self._trials, dot)
        elif causes <= MINOR_CAUSES.keys():
            causes |= {change.cause for own, change in self._changes if _alters(own, change, dot)}
        if site is None or site.cause not in causes:
            site = next(iter(self._sites(causes)), None)
        return OutputDiff(causes or {Difference.UNKNOWN}, example, site)

    def _among_the_exceptions(self, found: OutputDiff | None) -> OutputDiff | None:
        """Adds to what was ``found`` that a live side departs from its partial spec, if it does.

        Beside other causes, the replays must agree and one side alone depart, or those might be what shows.
        """

        def shows(dot: Dot) -> bool:
            with suppress(TargetError):
                if not self._trials.is_claimed(dot) and (example := self._trials.confirmed(dot)):
                    pairs = zip(self._sums, example.results, strict=True)
                    replayed, got = widen([(each.evaluate(dot), result) for each, result in pairs if each.replays]).T
                    departures = np.count_nonzero(~same_bits(replayed, got))
                    if found:
                        return bool(departures == 1 and same_bits(replayed, replayed[::-1]).all())
                    return bool(departures)
            return False

        if not any(each.side.excepted and each.side.run for each in self._sums):
            return found
        if not (dot := next(filter(shows, self._trials.general(SPECIAL)), None)):
            return found
        if found:
            return replace(found, causes=found.causes | {Difference.SPECIAL_VALUES})
        example = self._trials.confirmed(witness.shrink(dot, shows))
        return OutputDiff({Difference.SPECIAL_VALUES}, example) if example else None

    def _by_real_scales(self) -> OutputDiff | None:
        cause = Difference.FUSED_UNIT if self._sums[0].domain.block else Difference.SCALING
        example = witness.with_real_scales(*self._sums)
        return OutputDiff({cause}, example) if example else None

    def _from_trees_alone(self) -> OutputDiff | None:
        """Predicts a witness for an order-only file, from the masks by which its tree was measured."""
        if self._order and self._is_mapped:  # its terms cannot cancel, so no result can be predicted
            return OutputDiff({Difference.ORDER}, None, self._order)
        if not (self._order and all(map(_masks_give_0_or_1, self._sums))):
            return None
        for x, y in witness.order_inputs(self._trials.domain, self._order.leaves):
            plus, minus, unit = (int(test.argmax()) for test in (x > 1, x < 0, x == 1))
            trees = (each.tree for each in self._classes.values())
            ours, theirs = (float(tree.lca(plus, minus) < tree.lca(plus, unit)) for tree in trees)
            if ours != theirs:
                example = Counterexample((ours, theirs), ("tree", "tree"), (x, y))
                return OutputDiff({Difference.ORDER}, example, self._order)
        return None

    def _as_a_race(self, dot: Dot) -> OutputDiff | None:
        """Returns a race if a side does not repeat what it has just given for this dot."""
        for each, result in zip(self._sums, self._trials.latest, strict=True):
            if not each.side.claim:
                each.side.look_for_a_race(each.inputs(dot), each.cells, widen([result]))
        if not any(each.side.seen_to_race for each in self._sums):
            return None
        sources = tuple("replay" if each.replays else "target" for each in self._sums)
        return OutputDiff({Difference.NONDETERMINISTIC}, Counterexample(self._trials.latest, sources, dot))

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
                for dot in witness.order_inputs(self._trials.domain, site.leaves, may_not_cancel):
                    yield site, self._trials.for_both(dot)
            if self._both_replay and site.cause is not Difference.SIGNED_ZEROS:
                ours, theirs = (each.replayer(own, site.leaves) for each, own in self._classes.items())
                yield from ((site, dot) for dot in self._trials.sparse(ours, theirs, site.leaves))
        for dot in chain(self._plain_totals(), self._trials.dense(self._classes.values())):
            yield None, dot

    def _plain_totals(self) -> Iterator[Dot]:
        """Yields dots on which only what is done to the total can differ: two short terms, whose maps are exact."""
        if Difference.FUNCTION in self.suspects:
            for pair in np.random.default_rng(0).integers(16, 64, (_TOTALS, 2)) / 32:
                yield self._trials.for_both(placed(self._trials.domain, [0, -1], pair))

    def _shown_causes(self) -> set[Difference]:
        """Returns the suspects that are causes, should the sides turn out to differ."""
        if len(self.suspects) == 1 and Difference.FUNCTION not in self.suspects:
            return self.suspects  # so any witness shows it
        causes = self.suspects & {Difference.ORDER}
        if any(map(self._trials.differs, self._plain_totals())):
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

        def inputs() -> Iterator[Dot]:
            for site in change.sites:
                old, new = (own.replayer(each, site.leaves) for each in classes)
                yield from self._trials.sparse(old, new, site.leaves)
            yield from self._trials.dense(classes)

        before, after = map(own.replayer, classes)
        return any(not same_bits(before(*dot), after(*dot)).all() and self._trials.is_claimed(dot) for dot in inputs())

    def _shows_minor(self, own: OutputSum, change: Change) -> bool:
        """Whether it alters a zero or an infinity in which the sides differ. A +0 has one effect in many places."""
        name = MINOR_CAUSES[change.cause]
        most = max(1, _MOST_TERMS_FOR_MINOR_CAUSE // own.domain.leaves)
        for dot in filter(self._trials.differs, islice(self._trials.general({name: SPECIAL[name]}), most)):
            ours, theirs = self._trials.latest
            if (ours == theirs or not np.isfinite([ours, theirs]).all()) and _alters(own, change, dot):
                return True
        return False


def _alters(own: OutputSum, change: Change, dot: Dot) -> bool:
    if not own.can_replay(change.changed):
        return False
    return not same_bits(widen(own.evaluate(dot)), own.replayer(change.changed)(*dot)).all()


def _rank(output: OutputSum) -> tuple[str, str]:
    """Returns a key for the sides. Two that tie have the same spec, or none, and the search treats them alike."""
    side = output.side
    return side.spec.fingerprint if side.spec else "", repr(side.domain)


def _masks_give_0_or_1(output: OutputSum) -> bool:
    """Whether masks around a term of 1 are known to give 0 or 1."""
    if output.program:
        is_plain = output.program.arithmetic.finish.scaling is Scaling.NONE
    else:
        is_plain = output.side.cause not in (Cause.MAGNITUDES, Cause.SCALING, Cause.SUBNORMALS, Cause.SEVERAL)
    return is_plain and output.domain.dtypes[0].max_exponent > AMPLE_EXPONENT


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
