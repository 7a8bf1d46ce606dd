"""Where two sides differ: run each as it is, trace one, and force the other along that trace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Conduct
from fprev.studies.runs import outputs, rounding, sketches
from fprev.studies.runs.findings import Matching, Plan, Where
from fprev.studies.runs.live import LiveSide
from fprev.studies.runs.report import Output
from fprev.studies.runs.rounding import WideRuns
from fprev.studies.runs.sides import RecordedSide, Side
from fprev.studies.runs.stretches import is_one_sided, is_unpaired_twin

#: Runs one pass.
Match = Callable[[Plan], Matching]

#: Each pass tries one more kind of suspect.
_MOST_PASSES = 12
#: Where rounding could explain the whole gap, only a bug in one place can be shown.
_MOST_PASSES_IN_DOUBT = 5


@dataclass(frozen=True)
class Located:
    conducts: tuple[Conduct, ...]
    outputs: tuple[Output, ...]
    matching: Matching
    #: None if the runs could not be compared in float64.
    wide: WideRuns | None

    @property
    def same(self) -> bool | None:
        return are_same(self.outputs)

    @property
    def doubt(self) -> str | None:
        """Why the findings may not be all."""
        for name, conduct in zip("AB", self.conducts, strict=True):
            if not conduct.can_be_traced:
                return f"{name} gave other bits when it was traced than when left alone"
        values_differ = any(each.gap and each.gap.count for each in self.outputs)
        if values_differ and not (self.matching.findings or self.matching.doubt):
            return "the runs differed when left alone, but not when traced, so one of them varies from run to run"
        return self.matching.doubt


def are_same(found: Sequence[Output]) -> bool | None:
    verdicts = {each.same for each in found}
    return False if False in verdicts else None if None in verdicts else True


def locate(pair: Sequence[Side], store: Store, shared_outputs: bool, trusts_equal_bits: bool = False) -> Located:
    """Even runs that agree in every bit may hide a bug under a narrow dtype. Looking for that takes longer."""
    a, b = pair
    conducts = a.conduct(), b.conduct()
    found = returned_by(pair, conducts, store, shared_outputs)
    if isinstance(a, RecordedSide) or isinstance(b, RecordedSide):
        match = _matcher(pair, forced=int(isinstance(a, RecordedSide)))
        return Located(conducts, found, _with_faults(match, Plan(), match(Plan())), sketches.compared(pair, store))
    if trusts_equal_bits and are_same(found):
        return Located(conducts, found, _matcher(pair, _longer(a, b))(Plan()), None)
    return Located(conducts, found, *_in_float64([a, b], store, shared_outputs))


def returned_by(
    pair: Sequence[Side], conducts: Sequence[Conduct], store: Store, shared_outputs: bool
) -> tuple[Output, ...]:
    may_lack_parts = any(isinstance(each, RecordedSide) and each.recording.may_lack_parts for each in pair)
    return outputs.compared(conducts[0].returned, conducts[1].returned, store, shared_outputs, may_lack_parts)


def _longer(a: LiveSide, b: LiveSide) -> int:
    """The side with more calls is forced, since it may call a model several times."""
    return int(b.preview().calls >= a.preview().calls)


def _matcher(pair: Sequence[Side], forced: int, ways: Sequence[object] = (None, None)) -> Match:
    first = pair[1 - forced].trace(ways[1 - forced])  # type: ignore[arg-type]

    def match(plan: Plan) -> Matching:
        matching = pair[forced].match(first, plan, ways[forced])  # type: ignore[arg-type]
        return matching if forced else matching.swapped()

    return match


def _in_float64(pair: Sequence[LiveSide], store: Store, shared_outputs: bool) -> tuple[Matching, WideRuns]:
    givens = [side.preview().givens for side in pair]
    ways = rounding.widenings(*givens)
    match = _matcher(pair, _longer(*pair), ways)
    plan = Plan(shares_weights=rounding.shares_weights(*givens))

    def agree(matching: Matching) -> bool:
        """Forcing sets no wide value unless it takes a call for a bug, so these are the runs' own."""
        return matching.outputs_meet and (matching.have_one_shape or shared_outputs)

    first = match(plan)
    wide = WideRuns(agree=True) if agree(first) else rounding.compare_widened(pair, ways, store)
    if wide.agree and first.outputs_meet and not _loose_ends(first):
        return first, wide
    plan = replace(plan, pins_choices=True)
    if not wide.are_far or wide.has_close_choice:
        thorough = match(replace(plan, is_thorough=True))
        if thorough.outputs_meet:
            is_better = not first.outputs_meet or _loose_ends(thorough) < _loose_ends(first)
            return thorough if is_better else first, WideRuns(agree=True) if agree(thorough) else wide
    passes = _MOST_PASSES if wide.are_far or wide.are_large else _MOST_PASSES_IN_DOUBT
    return _with_faults(match, plan, first, passes), wide


def _loose_ends(matching: Matching) -> int:
    """Signs that calls which have partners were not paired, or only in part."""
    stretches = [each.stretches for each in matching.findings if each.where is Where.STRETCH]
    views = [each for each in matching.findings if each.where is Where.VIEWS]
    return bool(matching.doubt) + len(views) + sum(is_unpaired_twin(each) or is_one_sided(each) for each in stretches)


def _with_faults(match: Match, plan: Plan, matching: Matching, passes: int = _MOST_PASSES) -> Matching:
    """Takes the earliest suspect for a source, again and again, until the outputs meet."""
    for _ in range(passes):
        if refuted := matching.refuted:
            accepted = tuple(each for each in plan.accepted if each != refuted)
            plan = replace(plan, accepted=accepted, cleared=plan.cleared | {(refuted.index, refuted.partner)})
        elif matching.next_suspect:
            plan = replace(plan, accepted=(*plan.accepted, matching.next_suspect), accepts_weights=True)
        else:
            break
        matching = match(plan)
    if not matching.next_suspect:
        return _without_needless(match, plan, matching) if matching.outputs_meet else matching
    findings = tuple(each for each in matching.findings if each.a)
    return replace(matching, findings=findings, doubt="the runs differ in too many ways to list them")


def _without_needless(match: Match, plan: Plan, matching: Matching) -> Matching:
    """A suspect may lead to the outputs only in rows that nobody reads. Without it, all else is found as before."""
    has_other_causes = len(plan.accepted) > 1 or any(each.where is Where.OUTSIDE for each in matching.findings[1:])
    for suspect in plan.accepted if has_other_causes else ():
        lighter = replace(plan, accepted=tuple(each for each in plan.accepted if each != suspect))
        without = match(lighter)
        if without.outputs_meet and _other_values(without) < _other_values(matching):
            plan, matching = lighter, without
    return matching


def _other_values(matching: Matching) -> set[object]:
    findings = [each for each in matching.findings if each.is_rounding is False or each.is_far]
    return {(each.where, each.a and each.a.index, each.name, *map(len, each.stretches)) for each in findings}
