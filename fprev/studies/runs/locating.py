"""Where two sides differ: run each as it is, trace one, and force the other along that trace."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Conduct
from fprev.studies.runs import outputs, rounding, sketches
from fprev.studies.runs.findings import Matching, Plan
from fprev.studies.runs.live import LiveSide
from fprev.studies.runs.passes import MOST_PASSES, Passes, loose_ends
from fprev.studies.runs.report import Output
from fprev.studies.runs.rounding import WideRuns
from fprev.studies.runs.sides import RecordedSide, Side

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
        passes = Passes(pair, forced=int(isinstance(a, RecordedSide)))
        matching = passes.with_faults(Plan(), passes.make(Plan()))
        return Located(conducts, found, matching, sketches.compared(pair, store))
    if trusts_equal_bits and are_same(found):
        return Located(conducts, found, Passes(pair, _longer(a, b)).make(Plan()), None)
    return Located(conducts, found, *_in_float64([a, b], store, shared_outputs))


def returned_by(
    pair: Sequence[Side], conducts: Sequence[Conduct], store: Store, shared_outputs: bool
) -> tuple[Output, ...]:
    may_lack_parts = any(isinstance(each, RecordedSide) and each.recording.may_lack_parts for each in pair)
    return outputs.compared(conducts[0].returned, conducts[1].returned, store, shared_outputs, may_lack_parts)


def _longer(a: LiveSide, b: LiveSide) -> int:
    """The side with more calls is forced, since it may call a model several times."""
    return int(b.preview().calls >= a.preview().calls)


def _in_float64(pair: Sequence[LiveSide], store: Store, shared_outputs: bool) -> tuple[Matching, WideRuns]:
    givens = [side.preview().givens for side in pair]
    ways = rounding.widenings(*givens)
    passes = Passes(pair, _longer(*pair), ways)
    plan = Plan(shares_weights=rounding.shares_weights(*givens))

    def shows_agreement(matching: Matching) -> bool:
        """A pass sets no wide value unless it takes a call for a bug, so its wide outputs are the run's own."""
        return matching.outputs_meet and (matching.have_one_shape or shared_outputs)

    # The usual case: every call finds its partner at once, and the outputs agree in float64.
    first = passes.make(plan)
    wide = WideRuns(agree=True) if shows_agreement(first) else rounding.compare_widened(pair, ways, store)
    if wide.agree and first.outputs_meet and not loose_ends(first):
        return first, wide

    # There may be no bug, but partners that are harder to find, or a choice that forcing has tipped.
    plan = replace(plan, pins_choices=True)
    may_be_rounding = not wide.are_far or wide.has_close_choice
    thorough = passes.attempt(replace(plan, is_thorough=True)) if may_be_rounding else None
    if thorough and thorough.outputs_meet:
        is_better = not first.outputs_meet or loose_ends(thorough) < loose_ends(first)
        return thorough if is_better else first, WideRuns(agree=True) if shows_agreement(thorough) else wide

    most = MOST_PASSES if wide.are_far or wide.are_large else _MOST_PASSES_IN_DOUBT
    return passes.with_faults(plan, first, most), wide
