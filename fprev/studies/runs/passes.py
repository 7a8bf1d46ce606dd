"""Passes: runs of one side, forced along the other's trace. The first mostly suffices; a bug takes more."""

from collections.abc import Sequence
from dataclasses import replace

from fprev.model.errors import FprevError
from fprev.studies.runs.findings import Matching, Plan, Where
from fprev.studies.runs.sides import Side
from fprev.studies.runs.stretches import is_one_sided, is_unpaired_twin
from fprev.targets.tracing import Widening

#: Each pass tries one more kind of suspect.
MOST_PASSES = 12


class Passes:
    """``forced`` is 0 for A, or 1 for B. Findings always have A's part first."""

    def __init__(self, pair: Sequence[Side], forced: int, ways: Sequence[Widening | None] = (None, None)) -> None:
        self._side = pair[forced]
        self._way = ways[forced]
        self._is_swapped = forced == 0
        self._trace = pair[1 - forced].trace(ways[1 - forced])

    def make(self, plan: Plan) -> Matching:
        matching = self._side.match(self._trace, plan, self._way)
        return matching.swapped() if self._is_swapped else matching

    def attempt(self, plan: Plan) -> Matching | None:
        """None if the run cannot go on with what is forced on it, such as another run's indices."""
        try:
            return self.make(plan)
        except FprevError:
            return None

    def with_faults(self, plan: Plan, matching: Matching, most: int = MOST_PASSES) -> Matching:
        """Takes the earliest suspect for a source, again and again, until the outputs meet."""
        for _ in range(most):
            if refuted := matching.refuted:
                accepted = tuple(each for each in plan.accepted if each != refuted)
                plan = replace(plan, accepted=accepted, cleared=plan.cleared | {(refuted.index, refuted.partner)})
            elif matching.next_suspect:
                plan = replace(plan, accepted=(*plan.accepted, matching.next_suspect), accepts_weights=True)
            else:
                break
            matching = self.attempt(plan) or replace(matching, refuted=plan.accepted[-1] if plan.accepted else None)
        if matching.next_suspect:
            findings = tuple(each for each in matching.findings if each.a)
            return replace(matching, findings=findings, doubt="the runs differ in too many ways to list them")
        return self._without_needless(plan, matching) if matching.outputs_meet else matching

    def _without_needless(self, plan: Plan, matching: Matching) -> Matching:
        """A suspect may lead to the outputs only in rows that nobody reads. Without it, the rest is as before."""
        has_other_causes = len(plan.accepted) > 1 or any(each.where is Where.OUTSIDE for each in matching.findings[1:])
        for suspect in plan.accepted if has_other_causes else ():
            lighter = replace(plan, accepted=tuple(each for each in plan.accepted if each != suspect))
            without = self.attempt(lighter)
            if without and without.outputs_meet and _other_values(without) < _other_values(matching):
                plan = lighter
                matching = without
        return matching


def _other_values(matching: Matching) -> set[object]:
    findings = [each for each in matching.findings if each.is_rounding is False or each.is_far]
    return {(each.where, each.a and each.a.index, each.name, *map(len, each.stretches)) for each in findings}


def loose_ends(matching: Matching) -> int:
    """Counts the signs that calls which have partners were not paired, or only in part."""
    stretches = [each.stretches for each in matching.findings if each.where is Where.STRETCH]
    views = [each for each in matching.findings if each.where is Where.VIEWS]
    return bool(matching.doubt) + len(views) + sum(is_unpaired_twin(each) or is_one_sided(each) for each in stretches)
