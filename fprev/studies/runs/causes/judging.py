"""From a finding to a source, with its causes.

Two paired calls are put through the steps of the method in turn, and the first that holds gives the cause.
"""

from collections.abc import Sequence
from dataclasses import replace

from fprev.analysis.compare.differences import Difference
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Kind
from fprev.studies.runs.causes import notes
from fprev.studies.runs.causes.between_calls import BetweenCalls
from fprev.studies.runs.causes.by_specs import SpecComparison
from fprev.studies.runs.causes.faults import Faults, Reruns
from fprev.studies.runs.causes.notes import because, unknown
from fprev.studies.runs.causes.of_compilers import CompilerCauses, fused_calls
from fprev.studies.runs.locating import Located
from fprev.studies.runs.matching.comparing import other_arguments, other_constants
from fprev.studies.runs.matching.findings import Finding, Where
from fprev.studies.runs.report import Proof, RunCause, Source
from fprev.studies.runs.sides.live import LiveSide
from fprev.studies.runs.sides.opening import RunSide


class Judge:
    """Each of its steps takes a source with no causes, and returns it with its causes, or None if it does not hold."""

    def __init__(
        self,
        reruns: Reruns,
        profiled: Sequence[RunSide] | None,
        store: Store,
        located: Located,
        opened: Sequence[LiveSide] | None,
    ) -> None:
        """``profiled`` are the sides that give the specs, if any are wanted; ``opened`` are both, if both are live."""
        self._compilers = CompilerCauses(opened, has_specs=bool(profiled)) if opened else None
        self._located = located
        self._reruns = reruns
        self._faults = Faults(located, store)
        self._between_calls = BetweenCalls(self._faults, self._reruns)
        self._specs = SpecComparison(profiled) if profiled else None

    def source(self, finding: Finding) -> Source | None:
        """Returns None if the finding stays undecided."""
        if self._compilers and finding.is_rounding and fused_calls(finding):
            return self._compilers.of_a_fusion(finding)
        if finding.where not in (Where.CALL, Where.UNDECIDED):
            source = self._between_calls.source(finding)
            if (
                self._compilers
                and source.only_rounding
                and finding.is_rounding
                and source.causes == (RunCause.OPERATORS,)
            ):
                source = self._compilers.across_runtimes(finding, source)
            return self._varies_by_itself(finding, source) or source
        dependence = self._reruns.dependence(finding.calls, finding.name)
        source = replace(notes.source_at(finding.a, finding), noun=dependence.noun)
        if finding.where is Where.UNDECIDED:
            return self._with_unequal_inputs(finding, replace(source, observed=False, gap=None))
        source = (
            self._varies_by_itself(finding, source)
            or _draws_other_numbers(finding, source)
            or self._computes_something_else(finding, source)
            or _has_another_precision(finding, source)
            or self._rounds_another_way(finding, source)
        )
        if dependence.advice and Difference.UNKNOWN in source.causes:
            return replace(source, note=f"{source.note}. {dependence.advice}")
        return source

    def _with_unequal_inputs(self, finding: Finding, source: Source) -> Source | None:
        """Takes the only steps that need no equal inputs."""
        a, b = finding.calls
        if Kind.RANDOM in (a.kind, b.kind) or a.kind.is_exact:
            return None
        if found := _has_another_precision(finding, source):
            return found
        return self._specs.if_they_differ(finding, source) if self._specs and not other_arguments(a, b) else None

    def _varies_by_itself(self, finding: Finding, source: Source) -> Source | None:
        sides = zip("AB", self._located.baselines, (finding.a, finding.b), self._located.matching.calls, strict=True)
        for name, baseline, call, count in sides:
            if (call.index if call else count) in baseline.unsteady:
                note = f"{name} gives other bits here from run to run"
                source = notes.source_at(call, finding) if finding.where is Where.REARRANGED else source
                return because(source, [Difference.NONDETERMINISTIC], note, source.only_rounding)
        return None

    def _computes_something_else(self, finding: Finding, source: Source) -> Source | None:
        """Asks float64, where rounding all but vanishes: in the widened runs, if any, or else call by call."""
        if finding.is_rounding is False:
            return self._differs_in_widened_runs(finding, source)
        if finding.is_rounding or self._faults.outputs_agree:
            return None
        return self._differs_when_made_again(finding, source)

    def _differs_in_widened_runs(self, finding: Finding, source: Source) -> Source | None:
        a, b = finding.calls
        takes_more = self._reruns.takes_more_elements(finding)
        is_shown = self._faults.is_shown(finding, [a, b])
        may_differ = other_arguments(a, b) or takes_more or a.kind is Kind.ELEMENTWISE or a.kind.is_exact
        if not (is_shown or _has_another_constant(finding) or (may_differ and a.is_widened and b.is_widened)):
            return None  # its results cancel, or it stays narrow inside
        return _of_another_function(finding, source, takes_more, is_shown)

    def _differs_when_made_again(self, finding: Finding, source: Source) -> Source | None:
        a, b = finding.calls
        takes_more = self._reruns.takes_more_elements(finding)
        if not (other_arguments(a, b) or takes_more or a.kind.is_exact):
            return None
        differs = a.kind.is_exact or self._reruns.differ_in_float64(finding)
        if differs is False:
            return None
        if differs and not _has_another_constant(finding) and not (takes_more and self._is_surely_placed(finding)):
            return notes.opaque(unknown(source, "the results differ in float64, but the calls may be wrongly matched"))
        return _of_another_function(finding, source, takes_more, bool(differs) and self._faults.can_be_shown)

    def _is_surely_placed(self, finding: Finding) -> bool:
        """Whether a call that takes more elements cannot be making a part of a sum, or scattering its rows."""
        a, b = finding.calls
        takes_indices = any(each.is_integer for each in a.inputs)
        claims = sum(each.a is a or each.b is b for each in self._located.matching.findings)
        return a.kind is not Kind.ELEMENTWISE and not takes_indices and not finding.parameter and claims == 1

    def _rounds_another_way(self, finding: Finding, source: Source) -> Source:
        """Compares the kernels of calls that compute the same, unless one of them is simply wrong."""
        found = self._specs.source(finding, source) if self._specs else source
        if finding.is_far and found.diff and found.diff.a.formula:  # a formula need not be of the right function
            return replace(found, note="; ".join(filter(None, [found.note, notes.FAR])), only_rounding=None)
        if found.proof is Proof.REPLAY or Difference.NONDETERMINISTIC in found.causes:
            return found
        is_within_bound = None
        if finding.calls[0].kind is Kind.SUM and finding.gap and not finding.gap.is_tiny:
            is_within_bound = self._reruns.are_within_the_bound(finding)
        if is_within_bound is False:
            return notes.bug(source, "the results are further apart than any two orders can put them")
        return unknown(source, notes.FAR) if finding.is_far and not is_within_bound else found


def _draws_other_numbers(finding: Finding, source: Source) -> Source | None:
    draws = any(call.kind is Kind.RANDOM for call in finding.calls)
    return notes.of_a_draw(source, finding) if draws and not finding.is_rounding else None


def _has_another_precision(finding: Finding, source: Source) -> Source | None:
    a, b = finding.calls
    if a.float_dtypes == b.float_dtypes:
        return None
    return because(source, [Difference.PRECISION], notes.dtypes_text([a], [b]))


def _has_another_constant(finding: Finding) -> bool:
    a, b = finding.calls
    # With equal shapes, an argument that differs is no size.
    have_equal_shapes = all(own.shape == other.shape for own in a.inputs if (other := b.input(own.name)))
    return bool(other_constants(a, b) or (other_arguments(a, b) and have_equal_shapes))


def _of_another_function(finding: Finding, source: Source, takes_more: bool, is_shown: bool) -> Source:
    arguments = notes.arguments_text(*finding.calls)
    if _has_another_constant(finding):
        if is_shown:
            return notes.bug(source, f"{arguments}; the results differ in float64 too", RunCause.INPUTS)
        return because(source, [RunCause.INPUTS], arguments, only_rounding=None)
    is_in_order = all(each.is_in_order for each in finding.placements.values())
    if all(call.kind is Kind.ELEMENTWISE for call in finding.calls) or not is_in_order:
        why = "its inputs line up another way in each run, as when positions are shifted"
    elif takes_more:
        usual = "padding is not masked, or a mean is taken over each part of a batch"
        if any(call.is_training for call in finding.calls):
            usual = "a batch norm is in training mode"
        why = f"one run gives it more elements, and those change the results that both have, as when {usual}"
    else:
        why = arguments or "it gives other values from the same inputs"
    if is_shown:
        return notes.bug(source, f"{why}; the results differ in float64 too")
    return unknown(source, f"{why}; whether that changes more than its rounding could not be tested")
