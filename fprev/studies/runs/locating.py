"""Where two sides differ: run each as it is, trace one, and force the other along that trace.

Each forced run is a *pass*. The first mostly suffices; a bug takes more.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fprev.model.errors import FprevError
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Baseline, runtime_of
from fprev.studies.runs import outputs, rounding, sketches
from fprev.studies.runs.matching.findings import Matching, Plan, Where
from fprev.studies.runs.matching.stretches import is_one_sided, is_unpaired_twin
from fprev.studies.runs.report import Output
from fprev.studies.runs.rounding import WideRuns
from fprev.studies.runs.sides.live import LiveSide
from fprev.studies.runs.sides.opening import RecordedSide, RunSide
from fprev.targets.tracing import Widening

#: Each pass tries one more kind of suspect.
_MOST_PASSES = 12
#: Where rounding could explain the whole gap, only a bug in one place can be shown.
_MOST_PASSES_IN_DOUBT = 5


@dataclass(frozen=True)
class Located:
    baselines: tuple[Baseline, ...]
    outputs: tuple[Output, ...]
    shared_outputs: bool  #: only the elements that both runs return count
    matching: Matching
    #: None if the runs could not be compared in float64.
    wide: WideRuns | None

    def with_environment(self, side: int, environment: Mapping[str, str]) -> "Located":
        baselines = list(self.baselines)
        baselines[side] = replace(baselines[side], environment=environment)
        return replace(self, baselines=tuple(baselines))

    @property
    def doubt(self) -> str | None:
        """Why the findings may not be all."""
        for name, baseline in zip("AB", self.baselines, strict=True):
            if not baseline.can_be_traced:
                return f"{name} gave other bits when it was traced than when left alone"
        values_differ = any(each.gap and each.gap.count for each in self.outputs)
        if values_differ and not (self.matching.findings or self.matching.doubt):
            if any(each.changes_in_pieces for each in self.baselines):
                return "the runs differ only when their compiled code is whole, and fprev sees inside it only in pieces"
            return "the runs differed when left alone, but not when traced, so one of them varies from run to run"
        return self.matching.doubt


def locate(
    pair: Sequence[RunSide],
    store: Store,
    shared_outputs: bool,
    before_a_fix: Located | None = None,
    forced: int | None = None,
) -> Located:
    """Finds the differences. Even runs that agree in every bit may hide a bug, but looking for that takes longer.

    That is left out if they are known as they were ``before_a_fix``; and so is all else, if the fix changes no bit.
    ``forced`` chooses which of two live sides is forced along the other.
    """
    a, b = pair
    baselines = a.baseline(), b.baseline()
    found = compare_outputs(pair, baselines, store, shared_outputs)
    if before_a_fix and list(map(_returned, baselines)) == list(map(_returned, before_a_fix.baselines)):
        return before_a_fix
    if isinstance(a, RecordedSide) or isinstance(b, RecordedSide):
        passes = _Passes(pair, forced=int(isinstance(a, RecordedSide)))
        matching = passes.with_faults(Plan(), passes.make(Plan()), _MOST_PASSES)
        return Located(baselines, found, shared_outputs, matching, sketches.compared(pair, store))
    if forced is None:  # the side with more calls, since it may call a model several times
        forced = int(b.first_run().calls >= a.first_run().calls)
    if before_a_fix and outputs.are_same(found):
        return Located(baselines, found, shared_outputs, _Passes(pair, forced).make(Plan()), None)
    return Located(baselines, found, shared_outputs, *_in_float64([a, b], forced, store, shared_outputs))


def _returned(baseline: Baseline) -> tuple[object, ...]:
    return baseline.can_be_traced, baseline.unsteady, [(it.name, it.shape, it.digest) for it in baseline.returned]


def compare_outputs(
    pair: Sequence[RunSide], baselines: Sequence[Baseline], store: Store, shared_outputs: bool
) -> tuple[Output, ...]:
    may_lack_parts = any(isinstance(each, RecordedSide) and each.recording.may_lack_parts for each in pair)
    return outputs.compared(baselines[0].returned, baselines[1].returned, store, shared_outputs, may_lack_parts)


def _in_float64(pair: Sequence[LiveSide], forced: int, store: Store, shared_outputs: bool) -> tuple[Matching, WideRuns]:
    givens = [side.first_run().givens for side in pair]
    ways = rounding.widenings(*givens)
    passes = _Passes(pair, forced, ways)
    runtimes = {runtime_of(op) for side in pair for op in side.first_run().operators}
    plan = Plan(shares_weights=rounding.shares_weights(*givens), meets_by_value=bool(runtimes - {"aten"}))

    def shows_agreement(matching: Matching) -> bool:
        # A pass sets no wide value unless it takes a call for a bug, so its wide outputs are the run's own.
        return matching.outputs_meet and (matching.have_one_shape or shared_outputs)

    # The usual case: every call finds its partner at once, and the outputs agree in float64.
    first = passes.make(plan)
    wide = WideRuns(agree=True) if shows_agreement(first) else rounding.compare_widened(pair, ways, store)
    if wide.agree and first.outputs_meet and not _loose_ends(first):
        return first, wide

    # There may be no bug, but partners that are harder to find, or a choice that forcing has tipped.
    plan = replace(plan, pins_choices=True)
    may_be_rounding = not wide.are_far or wide.has_close_choice
    thorough = passes.attempt(replace(plan, is_thorough=True)) if may_be_rounding else None
    if thorough and thorough.outputs_meet:
        is_better = not first.outputs_meet or _loose_ends(thorough) < _loose_ends(first)
        wide = WideRuns(agree=True) if shows_agreement(thorough) else wide
        return thorough if is_better else first, wide

    if len(runtimes) > 1:
        plan = replace(plan, bridges=True)
        return passes.with_bridges(plan, passes.attempt(plan) or first), wide
    most = _MOST_PASSES if wide.are_far or wide.are_large else _MOST_PASSES_IN_DOUBT
    return passes.with_faults(plan, first, most), wide


class _Passes:
    """Runs of side number ``forced`` along the other's trace. Their findings always have A's part first."""

    def __init__(self, pair: Sequence[RunSide], forced: int, ways: Sequence[Widening | None] = (None, None)) -> None:
        self._side = pair[forced]
        self._way = ways[forced]
        self._is_swapped = forced == 0
        self._trace = pair[1 - forced].trace(ways[1 - forced])

    def make(self, plan: Plan) -> Matching:
        matching = self._side.match(self._trace, plan, self._way)
        return matching.swapped() if self._is_swapped else matching

    def attempt(self, plan: Plan) -> Matching | None:
        """Returns None if the run cannot go on with what is forced on it, such as another run's indices."""
        try:
            return self.make(plan)
        except FprevError:
            return None

    def with_faults(self, plan: Plan, matching: Matching, most: int) -> Matching:
        """Takes the earliest suspect for a source, again and again, until the outputs meet."""
        for _ in range(most):
            if refuted := matching.refuted:
                plan = replace(plan.without(refuted), cleared=plan.cleared | {(refuted.index, refuted.partner)})
            elif matching.next_suspect:
                plan = replace(plan, accepted=(*plan.accepted, matching.next_suspect), accepts_weights=True)
            else:
                break
            matching = self.attempt(plan) or replace(matching, refuted=plan.accepted[-1] if plan.accepted else None)
        if matching.next_suspect:
            findings = tuple(each for each in matching.findings if each.a)
            return replace(matching, findings=findings, doubt="the runs differ in too many ways to list them")
        has_other_causes = len(plan.accepted) > 1 or any(each.where is Where.OUTSIDE for each in matching.findings[1:])
        return self._without_needless(plan, matching) if matching.outputs_meet and has_other_causes else matching

    def with_bridges(self, plan: Plan, matching: Matching) -> Matching:
        """A bridge between runtimes is a guess, so none is kept unless the outputs meet in the end."""
        tried = self.with_faults(plan, matching, _MOST_PASSES)
        return tried if tried.outputs_meet and not tried.refuted else matching

    def _without_needless(self, plan: Plan, matching: Matching) -> Matching:
        """Drops each suspect that leads to the outputs only in rows that nobody reads."""
        for suspect in plan.accepted:
            lighter = self.attempt(plan.without(suspect))
            if lighter and lighter.outputs_meet and _other_values(lighter) < _other_values(matching):
                plan = plan.without(suspect)
                matching = lighter
        return matching


def _other_values(matching: Matching) -> set[object]:
    findings = [each for each in matching.findings if each.is_rounding is False or each.is_far]
    return {(each.where, each.a and each.a.index, each.name, *map(len, each.stretches)) for each in findings}


def _loose_ends(matching: Matching) -> int:
    """Counts the signs that calls which have partners were not paired, or only in part."""
    stretches = [each.stretches for each in matching.findings if each.where is Where.STRETCH]
    views = [each for each in matching.findings if each.where is Where.VIEWS]
    return bool(matching.doubt) + len(views) + sum(is_unpaired_twin(each) or is_one_sided(each) for each in stretches)
