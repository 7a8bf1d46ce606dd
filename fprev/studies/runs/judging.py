"""From a finding to a source, with its causes.

A call is put through the tests of the method in turn, and the first that holds gives the cause:
is a side unsteady there, does it draw, does it compute something else, in another dtype, or with another kernel?
"""

from collections.abc import Sequence
from dataclasses import replace

from fprev.analysis.compare.differences import Difference
from fprev.model.runs.trace import Call, Kind
from fprev.studies.runs.between_calls import BetweenCalls
from fprev.studies.runs.comparing import other_arguments, other_constants
from fprev.studies.runs.faults import Faults
from fprev.studies.runs.findings import Finding, Where
from fprev.studies.runs.kernels import Kernels
from fprev.studies.runs.locating import Located
from fprev.studies.runs.report import Proof, RunCause, Source
from fprev.studies.runs.rerunning import Reruns
from fprev.studies.runs.sides import Side, Sides
from fprev.studies.runs.sources import FAR, arguments_text, because, dtypes_text, of_a_draw, opaque, source_at, unknown
from fprev.studies.runs.stretches import float_dtypes


class Judge:
    def __init__(self, sides: Sides, pair: Sequence[Side], located: Located, with_specs: bool) -> None:
        self._located = located
        self._reruns = Reruns(pair, sides.store)
        self._faults = Faults(located, sides.store)
        self._between_calls = BetweenCalls(self._faults, self._reruns)
        self._kernels = Kernels(sides, pair) if with_specs else None

    def source(self, finding: Finding) -> Source | None:
        """None if the finding stays undecided."""
        if finding.where not in (Where.CALL, Where.UNDECIDED):
            source = self._between_calls.source(finding)
            return self._if_unsteady(finding, source) or source
        assert finding.a and finding.b
        a, b = finding.a, finding.b
        anatomy = self._reruns.anatomy(finding)
        source = replace(source_at(a, finding), noun=anatomy.noun if anatomy else "call")
        if finding.where is Where.UNDECIDED:
            return self._undecided(finding, a, b, source)
        source = (
            self._if_unsteady(finding, source)
            or _if_random(finding, a, b, source)
            or self._if_other_function(finding, a, b, source)
            or _if_other_dtypes(a, b, source)
            or self._by_kernels(finding, a, b, source)
        )
        if anatomy and anatomy.advice and Difference.UNKNOWN in source.causes:
            return replace(source, note=f"{source.note}. {anatomy.advice}")
        return source

    def _undecided(self, finding: Finding, a: Call, b: Call, source: Source) -> Source | None:
        source = replace(source, observed=False, gap=None)
        if Kind.RANDOM in (a.kind, b.kind) or a.kind.is_exact:
            return None
        if found := _if_other_dtypes(a, b, source):
            return found
        return self._kernels.if_they_differ(finding, source) if self._kernels and not other_arguments(a, b) else None

    def _if_unsteady(self, finding: Finding, source: Source) -> Source | None:
        sides = zip("AB", self._located.conducts, (finding.a, finding.b), self._located.matching.calls, strict=True)
        for name, conduct, call, count in sides:
            if (call.index if call else count) in conduct.unsteady:
                note = f"{name} gives other bits here from run to run"
                source = source_at(call, finding) if finding.where is Where.REARRANGED else source
                return because(source, [Difference.NONDETERMINISTIC], note, source.only_rounding)
        return None

    def _if_other_function(self, finding: Finding, a: Call, b: Call, source: Source) -> Source | None:
        """Rounding all but vanishes in float64. A difference that stays is in what the two calls compute."""
        if finding.is_rounding or (finding.is_rounding is None and self._faults.outputs_agree):
            return None
        arguments = arguments_text(a, b)
        unshared = self._reruns.unshared_inputs(finding)
        # With equal shapes, an argument that differs is no size.
        has_other_constant = bool(other_constants(a, b) or (arguments and _are_alike(a, b)))
        if finding.is_rounding is False:
            is_fault: bool | None = self._faults.is_shown(finding, [a, b])
            may_differ = bool(arguments or unshared) or a.kind is Kind.ELEMENTWISE or a.kind.is_exact
            if not (is_fault or has_other_constant or (may_differ and a.is_widened and b.is_widened)):
                return None  # its results cancel, or it stays narrow inside
        else:
            if not (arguments or unshared or a.kind.is_exact):
                return None
            is_fault = a.kind.is_exact or self._reruns.differ_in_float64(finding)
            if is_fault is False:
                return None
            if is_fault and not has_other_constant and not self._is_surely_placed(finding, a, unshared):
                return opaque(unknown(source, "the results differ in float64, but the calls may be wrongly paired"))
            is_fault = is_fault and self._faults.can_be_shown
        if has_other_constant and is_fault:
            note = f"{arguments}; the results differ in float64 too"
            return because(source, [RunCause.NOT_ROUNDING, RunCause.INPUTS], note, only_rounding=False)
        if has_other_constant:
            return because(source, [RunCause.INPUTS], str(arguments), only_rounding=None)
        why = _why_other_elements(finding, [a, b], unshared, arguments)
        if is_fault:
            note = f"{why}; the results differ in float64 too"
            return because(source, [RunCause.NOT_ROUNDING], note, only_rounding=False)
        return unknown(source, f"{why}; whether that changes more than its rounding could not be tested")

    def _is_surely_placed(self, finding: Finding, call: Call, unshared: Sequence[str]) -> bool:
        """Without wide values, a call that takes more elements may make a part of a sum, or scatter its rows."""
        takes_indices = any("int" in each.dtype for each in call.inputs)
        claims = sum(each.a is finding.a or each.b is finding.b for each in self._located.matching.findings)
        takes_more = bool(unshared) and call.kind is not Kind.ELEMENTWISE
        return takes_more and not takes_indices and not finding.parameter and claims == 1

    def _by_kernels(self, finding: Finding, a: Call, b: Call, source: Source) -> Source:
        """The calls compute the same. So the cause is in how they round, unless one of them is simply wrong."""
        found = self._kernels.source(finding, source) if self._kernels else source
        if found.proof is Proof.REPLAY or Difference.NONDETERMINISTIC in found.causes:
            return found
        is_within_bound = None
        if a.kind is Kind.SUM and finding.gap and not finding.gap.is_tiny:
            is_within_bound = self._reruns.are_within_the_bound(finding)
        if is_within_bound is False:
            note = "the results are further apart than any two orders can put them"
            return because(source, [RunCause.NOT_ROUNDING], note, only_rounding=False)
        return unknown(source, FAR) if finding.is_far and not is_within_bound else found


def _if_random(finding: Finding, a: Call, b: Call, source: Source) -> Source | None:
    if Kind.RANDOM in (a.kind, b.kind) and not finding.is_rounding:
        return of_a_draw(source, finding)
    return None


def _if_other_dtypes(a: Call, b: Call, source: Source) -> Source | None:
    if float_dtypes(a) == float_dtypes(b):
        return None
    return because(source, [Difference.PRECISION], dtypes_text([a], [b]))


def _why_other_elements(finding: Finding, calls: Sequence[Call], unshared: Sequence[str], arguments: str | None) -> str:
    is_in_order = all(each.is_in_order for each in finding.placements.values())
    if all(call.kind is Kind.ELEMENTWISE for call in calls) or not is_in_order:
        return "its inputs line up another way in each run, as when positions are shifted"
    if not unshared:
        return arguments or "it gives other values from the same inputs"
    usual = "padding is not masked, or a mean is taken over each part of a batch"
    if any(call.arguments.get("training") == "true" for call in calls):
        usual = "a batch norm is in training mode"
    return f"one run gives it more elements, and those reach the results that both have, as when {usual}"


def _are_alike(a: Call, b: Call) -> bool:
    return all(own.shape == other.shape for own in a.inputs if (other := b.input(own.name)))
