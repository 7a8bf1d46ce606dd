"""Sources that lie between paired calls: in a stretch of other calls, in what a run is given, or out of sight."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from fprev.analysis.compare.differences import Difference
from fprev.model.runs.trace import Call, Kind
from fprev.studies.runs.causes import notes
from fprev.studies.runs.causes.faults import Faults, Reruns
from fprev.studies.runs.causes.notes import because, source_at
from fprev.studies.runs.matching import stretches
from fprev.studies.runs.matching.findings import Finding, Where
from fprev.studies.runs.report import RunCause, Source

#: Of unlike calls, the one that rounds most is named.
_BY_ROUNDING = (Kind.RANDOM, Kind.ATTENTION, Kind.NORM, Kind.SUM, Kind.INNER, Kind.OTHER, Kind.CAST, Kind.ELEMENTWISE)
_WHY_OPAQUE = {
    Where.UNSEEN: "was written where fprev cannot see, as in a compiled region, an extension or NumPy",
    Where.VIEWS: (
        "differs, though no call before it does. The runs may take different slices of an earlier result, "
        "or change it where fprev cannot see, as through NumPy"
    ),
    Where.LOST: "inherits an earlier difference, which fprev could not take out",
    Where.REARRANGED: (
        "holds the same values in other places, as when the padding is on the other side. "
        "That is harmless if the model allows for it, but fprev cannot follow a bug through it"
    ),
}
_OF_OTHER_LIBRARIES = (
    "neither run calls PyTorch, JAX or ONNX Runtime, so fprev sees only what they return. "
    "Put the sum or product that you suspect in two functions of its arrays, and try: "
    "fprev diff FILE.py:f FILE.py:g --input SHAPE"
)
_OF_FOLDING = (
    "one run has constants that were computed before it, as when an export folds a batch norm or a table of positions. "
    "In float64 the results agree to 6 digits, which is all that such constants allow"
)


class BetweenCalls:
    def __init__(self, faults: Faults, reruns: Reruns) -> None:
        self._faults = faults
        self._reruns = reruns

    def source(self, finding: Finding) -> Source:
        if not self._faults.has_calls:
            return self._opaque(finding, _OF_OTHER_LIBRARIES, is_fault=False)
        if finding.where in (Where.OUTSIDE, Where.ROUNDED):
            return self._of_a_given(finding)
        if finding.where is Where.STRETCH and self._faults.has_opaque_code and not finding.is_rounding:
            finding = replace(finding, where=Where.UNSEEN)
        if finding.where is Where.STRETCH:
            return self._of_a_stretch(finding)
        if finding.where in (Where.FOLDED, Where.APPROXIMATED):
            return _in_doubt(finding)
        why = _WHY_OPAQUE[finding.where]
        if finding.where is Where.VIEWS and finding.is_rounding:
            why = "was rounded another way, in rows that fprev could not match with the other run's"
        elif finding.where is Where.VIEWS and finding.is_far and self._faults.can_be_shown:
            note = f"{_what(finding)} holds other elements in each run: they slice, transpose or order it another way"
            return notes.bug(source_at(finding.a, finding), note, RunCause.INPUTS)
        elif finding.where is Where.UNSEEN and not finding.a:
            why = (
                "was made where fprev cannot see: in a compiled region, or from numbers that "
                ".item() or .numpy() gave. Return the tensors that it is made from"
            )
        return self._opaque(finding, f"{_what(finding)} {why}", is_fault=False)

    def _of_a_given(self, finding: Finding) -> Source:
        source = source_at(finding.a, finding)
        ours, theirs = (call.input(finding.name) if call else None for call in (finding.a, finding.b))
        if finding.a and finding.b and finding.a.runtime != finding.b.runtime:  # each has its own names for inputs
            ours, theirs = ours or theirs, theirs or ours
        is_weight = bool(ours and ours.is_weight)
        parameter = next((each.parameter for each in (ours, theirs) if each and each.parameter), "")
        what = _what(finding)
        if is_weight and parameter:
            what = f"the weight {parameter}" if "." in parameter or "::" in parameter else f"its {parameter}"
        elif is_weight:
            what = f"the weight that is {what}"
        if finding.where is Where.ROUNDED or finding.is_rounding:
            return because(source, [Difference.PRECISION], f"{what} is the other run's, rounded to a narrower dtype")
        if self._faults.is_other_given(finding, ours, theirs):
            return because(source, [RunCause.INPUTS], f"{what} differs", only_rounding=False)
        if ours and theirs and ours.dtype != theirs.dtype and finding.gap:
            note = f"{what} is in {ours.dtype} in A, and in {theirs.dtype} in B, and neither is the other, rounded"
            return because(source, [Difference.PRECISION], note, only_rounding=None)
        hint = (
            "; if it is computed before the run, as by merging an adapter, compute it inside the function"
            if is_weight
            else ""
        )
        return because(source, [RunCause.INPUTS], f"{what} differs{hint}", only_rounding=None)

    def _of_a_stretch(self, finding: Finding) -> Source:
        is_rounding = finding.is_rounding
        if is_rounding is None:  # results that cancel are far apart too
            is_rounding = any(map(stretches.rounding_calls, finding.stretches)) or not finding.is_far
        ours, theirs = (stretches.computing_calls(each, is_rounding) for each in finding.stretches)
        is_too_long = stretches.is_too_long(finding.stretches)
        if is_rounding and not is_too_long:
            ours = [call for call in ours if not self._reruns.is_exact(0, call)]
            theirs = [call for call in theirs if not self._reruns.is_exact(1, call)]
        note = notes.calls_text(*finding.stretches)
        is_fault = finding.is_rounding is False and self._faults.is_shown(finding, [*ours, *theirs])
        if is_too_long or not (ours or theirs):
            start = _start_text(max(_in_the_users_terms(ours, theirs), key=bool))
            return self._opaque(finding, f"the runs' calls could not be matched: {note}{start}", is_fault)
        own = _in_the_users_terms(ours, theirs)
        if finding.is_rounding is False and len({call.runtime for call in (*ours, *theirs)}) > 1:
            own = _without_additions(*own)
            if len({call.module for each in own for call in each}) > 1:  # other operators cannot tell in which
                return self._opaque(finding, f"{note}, and the runs share no value in between", is_fault)
        named = _telling_call(finding.stretches, *own, is_rounding)
        source = source_at(named, finding)
        if named.kind is Kind.RANDOM and not finding.is_rounding:
            return notes.of_a_draw(source, finding, note)
        if advice := self._reruns.dependence([named], named.results[0].name).advice:
            note = f"{note}. {advice}"
        if is_fault:
            return notes.bug(source, note, RunCause.OPERATORS)
        may_be_rounding = self._faults.outputs_agree or (finding.gap and finding.gap.is_tiny)
        if finding.is_rounding is False or (finding.is_rounding is None and not may_be_rounding):
            return because(source, [RunCause.OPERATORS], f"{note}; {notes.FAR}" if finding.is_far else note, None)
        return _of_rounding(source, ours, theirs, note)

    def _opaque(self, finding: Finding, note: str, is_fault: bool) -> Source:
        """Returns a source that names no call. Its module is the smallest that holds all its calls."""
        ours, theirs = _in_the_users_terms(*finding.stretches)
        calls = [*ours, *theirs] or [call for call in (finding.a, finding.b) if call]
        levels = zip(*(call.module.split(".") for call in calls), strict=False)
        module = ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
        source = notes.opaque(replace(source_at(None, finding), module=module))
        if is_fault:
            return notes.bug(source, note)
        is_rounding = finding.is_rounding or self._faults.outputs_agree or None
        return replace(notes.unknown(source, note), gap=finding.gap, only_rounding=is_rounding)


def _in_the_users_terms(ours: Sequence[Call], theirs: Sequence[Call]) -> tuple[Sequence[Call], Sequence[Call]]:
    """Beside PyTorch's calls, another runtime's are left out. Its own have the modules that the user wrote."""
    own = [[call for call in each if call.runtime == "aten"] for each in (ours, theirs)]
    return (own[0], own[1]) if any(own) else (ours, theirs)


def _without_additions(ours: Sequence[Call], theirs: Sequence[Call]) -> tuple[Sequence[Call], Sequence[Call]]:
    """A runtime may fuse a residual connection into the product before it, or the norm after it."""
    others = [[call for call in each if not call.is_addition] for each in (ours, theirs)]
    return (others[0], others[1]) if any(others) else (ours, theirs)


def _in_doubt(finding: Finding) -> Source:
    calls = max(_in_the_users_terms(*map(stretches.rounding_calls, finding.stretches)), key=len)
    named = next((call for call in calls if call.kind is Kind.SUM), calls[-1])
    source = source_at(named, finding)
    if finding.where is Where.FOLDED:
        return because(source, [Difference.PRECISION, RunCause.OPERATORS], _OF_FOLDING, None)
    return because(source, [RunCause.OPERATORS], f"{notes.calls_text(*finding.stretches)}; {notes.LOPSIDED}", None)


def _start_text(calls: Sequence[Call]) -> str:
    return f"; the first is in {calls[0].module}" if calls and calls[0].module else ""


def _telling_call(both: stretches.Stretches, ours: Sequence[Call], theirs: Sequence[Call], is_rounding: bool) -> Call:
    """Returns the computing call to name: one whose operator the other run lacks, or has less often, if any does.

    The shorter list comes first, since it is more likely to name the work as its user would.
    """
    counts = [Counter(call.family for call in each) for each in (ours, theirs)]
    calls = [call for each in sorted((ours, theirs), key=len) for call in each]
    if draws := [call for call in calls if call.kind is Kind.RANDOM]:
        return draws[0]
    uneven = [call for call in calls if counts[0][call.family] != counts[1][call.family]]
    if is_rounding:
        return min(uneven, key=lambda call: _BY_ROUNDING.index(call.kind)) if uneven else calls[0]
    # Other values start where the runs part. What follows may be unlike too, and be right.
    first = [*_first_calls(both[0], ours), *_first_calls(both[1], theirs)]
    first = [call for call in calls if any(call is each for each in first)]
    modules = {call.module for call in first}
    unlike = [call for call in uneven if call.module in modules and not call.is_choice]
    return (unlike or first or calls)[0]


def _first_calls(stretch: Sequence[Call], computing: Sequence[Call]) -> list[Call]:
    """Returns those that follow no other. A call that only makes a mask does not count."""
    indices = {call.index for call in computing if not call.is_choice}
    first: list[Call] = []
    later: set[int] = set()
    for call in stretch:
        follows = any(each.origin in later for each in call.inputs)
        if call.index in indices and not follows:
            first.append(call)
        if call.index in indices or follows:
            later.add(call.index)
    return first


def _of_rounding(source: Source, ours: Sequence[Call], theirs: Sequence[Call], note: str) -> Source:
    dtypes = [{each for call in calls for each in call.float_dtypes} for calls in (ours, theirs)]
    if all(call.kind is Kind.CAST for call in (*ours, *theirs)):
        return because(source, [Difference.PRECISION], f"one run rounds to a narrower dtype here: {note}")
    if all(dtypes) and dtypes[0] != dtypes[1]:
        return because(source, [Difference.PRECISION, RunCause.OPERATORS], f"{notes.dtypes_text(ours, theirs)}; {note}")
    if parts := stretches.parts_of_a_sum(ours, theirs):
        ways = (f"cuts the sum into {count} parts" if count > 1 else "makes the sum in one call" for count in parts)
        return because(source, [Difference.ORDER], "A {}, and B {}".format(*ways))
    return because(source, [RunCause.OPERATORS], note)


def _what(finding: Finding) -> str:
    if not finding.a:
        return f"the output {finding.name}".rstrip()
    name = notes.input_text(finding.a, finding.name)
    return f"its {name}" if finding.where is Where.OUTSIDE else f"the {name} of {finding.a.op}"
