"""Sources that lie between paired calls: in a stretch of other calls, in what a run is given, or out of sight."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from fprev.analysis.compare.differences import Difference
from fprev.model.runs.trace import Call, Kind
from fprev.studies.runs import stretches
from fprev.studies.runs.faults import Faults
from fprev.studies.runs.findings import Finding, Where
from fprev.studies.runs.report import RunCause, Source
from fprev.studies.runs.rerunning import Reruns
from fprev.studies.runs.sources import FAR, because, calls_text, dtypes_text, of_a_draw, opaque, source_at, unknown

_WHY_OPAQUE = {
    Where.UNSEEN: "{} was written where fprev cannot see, as in a compiled region, an extension or NumPy",
    Where.VIEWS: "{} differs, though no call that leads to it was seen to; it may have been changed out of sight",
    Where.LOST: "{} still differs after an earlier source, which could not be forced to agree",
    Where.REARRANGED: (
        "{} holds the same values in other places, as when the padding is on the other side. "
        "That is harmless if the model allows for it, but fprev cannot follow a bug through it"
    ),
}


class BetweenCalls:
    def __init__(self, faults: Faults, reruns: Reruns) -> None:
        self._faults = faults
        self._reruns = reruns

    def source(self, finding: Finding) -> Source:
        if finding.where in (Where.OUTSIDE, Where.ROUNDED):
            return self._of_a_given(finding)
        if finding.where is Where.VIEWS and self._is_fault(finding, []):
            note = f"{_what(finding)} holds other elements in each run: they slice, transpose or order it another way"
            return because(source_at(finding.a, finding), [RunCause.NOT_ROUNDING, RunCause.INPUTS], note, False)
        if finding.where is Where.VIEWS and finding.is_rounding:
            note = f"{_what(finding)} was rounded another way, in some rows that earlier calls left unpaired"
            return self._opaque(finding, note, is_fault=False)
        if finding.where is Where.UNSEEN and not finding.a:
            note = (
                f"{_what(finding)} was made where fprev cannot see: in a compiled region, or from numbers that "
                ".item() or .numpy() gave. Return the tensors that it is made from"
            )
            return self._opaque(finding, note, is_fault=False)
        if finding.where is not Where.STRETCH:
            return self._opaque(finding, _WHY_OPAQUE[finding.where].format(_what(finding)), is_fault=False)
        return self._of_a_stretch(finding)

    def _is_fault(self, finding: Finding, calls: Sequence[Call]) -> bool:
        if finding.where is Where.VIEWS:
            return not finding.is_rounding and finding.is_far and self._faults.can_be_shown
        return finding.is_rounding is False and self._faults.is_shown(finding, calls)

    def _of_a_given(self, finding: Finding) -> Source:
        source, what = source_at(finding.a, finding), _what(finding)
        ours, theirs = (call.input(finding.name) if call else None for call in (finding.a, finding.b))
        is_weight = bool(ours and ours.is_weight)
        if ours and is_weight:
            name = ours.parameter or (theirs.parameter if theirs else "")
            what = f"the weight {name}" if "." in name else f"its {name}" if name else f"the weight that is {what}"
        if finding.where is Where.ROUNDED or finding.is_rounding:
            return because(source, [Difference.PRECISION], f"{what} is the other run's, rounded to a narrower dtype")
        if self._faults.is_other_given(finding, ours, theirs):
            return because(source, [RunCause.INPUTS], f"{what} differs", only_rounding=False)
        if ours and theirs and ours.dtype != theirs.dtype and finding.gap:
            note = f"{what} is in {ours.dtype} in A, and in {theirs.dtype} in B, and neither is the other, rounded"
            return because(source, [Difference.PRECISION], note, only_rounding=None)
        hint = "; if it was merged or folded before the run, do that inside the function" if is_weight else ""
        return because(source, [RunCause.INPUTS], f"{what} differs{hint}", only_rounding=None)

    def _of_a_stretch(self, finding: Finding) -> Source:
        is_rounding = finding.is_rounding
        if is_rounding is None:  # results that cancel are far apart too
            may_round = any(stretches.computing_calls(each, is_rounding=True) for each in finding.stretches)
            is_rounding = may_round or not finding.is_far
        ours, theirs = (self._candidates(finding, side, is_rounding) for side in (0, 1))
        calls, note = [*ours, *theirs], calls_text(*finding.stretches)
        if not calls or stretches.is_too_long(finding.stretches):
            return self._opaque(finding, f"its calls could not be paired: {note}", self._is_fault(finding, calls))
        named = stretches.telling_call(finding.stretches, ours, theirs, is_rounding)
        source = source_at(named, finding)
        if named.kind is Kind.RANDOM and not finding.is_rounding:
            return of_a_draw(source, finding, note)
        if (anatomy := self._reruns.anatomy_of(named)) and anatomy.advice:
            note = f"{note}. {anatomy.advice}"
        if self._is_fault(finding, calls):
            return because(source, [RunCause.NOT_ROUNDING, RunCause.OPERATORS], note, only_rounding=False)
        may_be_rounding = self._faults.outputs_agree or (finding.gap and finding.gap.is_tiny)
        if finding.is_rounding is False or (finding.is_rounding is None and not may_be_rounding):
            return because(source, [RunCause.OPERATORS], f"{note}; {FAR}" if finding.is_far else note, None)
        return _of_rounding(source, ours, theirs, note)

    def _candidates(self, finding: Finding, side: int, is_rounding: bool) -> list[Call]:
        calls = stretches.computing_calls(finding.stretches[side], is_rounding)
        if is_rounding and not stretches.is_too_long(finding.stretches):
            return [call for call in calls if not self._reruns.is_exact(side, call)]
        return calls

    def _opaque(self, finding: Finding, note: str, is_fault: bool) -> Source:
        """Its module is the smallest that holds all its calls."""
        calls = [*finding.stretches[0], *finding.stretches[1]] or [call for call in (finding.a, finding.b) if call]
        levels = zip(*(call.module.split(".") for call in calls), strict=False)
        module = ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
        source = opaque(replace(source_at(None, finding), module=module))
        if is_fault:
            return because(source, [RunCause.NOT_ROUNDING], note, only_rounding=False)
        return replace(
            unknown(source, note),
            gap=finding.gap,
            only_rounding=finding.is_rounding or self._faults.outputs_agree or None,
        )


def _of_rounding(source: Source, ours: Sequence[Call], theirs: Sequence[Call], note: str) -> Source:
    dtypes = [{each for call in calls for each in stretches.float_dtypes(call)} for calls in (ours, theirs)]
    if all(call.kind is Kind.CAST for call in (*ours, *theirs)):
        return because(source, [Difference.PRECISION], f"one run rounds to a narrower dtype here: {note}")
    if all(dtypes) and dtypes[0] != dtypes[1]:
        return because(source, [Difference.PRECISION, RunCause.OPERATORS], f"{dtypes_text(ours, theirs)}; {note}")
    if parts := stretches.parts_of_a_sum(ours, theirs):
        ways = (f"cuts the sum into {count} parts" if count > 1 else "makes the sum in one call" for count in parts)
        return because(source, [Difference.ORDER], "A {}, and B {}".format(*ways))
    return because(source, [RunCause.OPERATORS], note)


def _what(finding: Finding) -> str:
    if not finding.a:
        return f"the output {finding.name}".rstrip()
    return (
        f"the input {finding.name} of {finding.a.op}"
        if finding.where is not Where.OUTSIDE
        else f"its input {finding.name}"
    )
