"""Making sources, and the words in their notes."""

from collections.abc import Sequence
from dataclasses import replace

from fprev.analysis.compare.diff import Diff
from fprev.analysis.compare.differences import Difference
from fprev.model.runs.privacy import is_hidden
from fprev.model.runs.trace import Call
from fprev.studies.runs.matching.comparing import other_arguments
from fprev.studies.runs.matching.findings import Finding
from fprev.studies.runs.report import Proof, RunCause, Source

FAR = "it is far larger than rounding usually is"
LOPSIDED = "one has far more error than the other, as an approximation or another formula would"
#: These causes say nothing of a kernel.
VAGUE = {Difference.SHAPE, Difference.DTYPE, Difference.UNKNOWN}
_MOST_NAMED = 4
_UNTELLING_NAMES = {"self", "other", "mat", "mat1", "mat2", "vec", "batch1", "batch2", "tensor", "tensor1", "tensor2"}
_ORDINALS = ("first", "second", "third")


def source_at(call: Call | None, finding: Finding) -> Source:
    """Returns a source with no causes yet. Without a call, it is in what the runs return."""
    shapes = tuple(tuple(each.shape for each in own.inputs) for own in (finding.a, finding.b) if own)
    op, module = (call.op, call.module) if call else ("return", "")
    if finding.parameter:
        module = f"{finding.parameter} (gradient)"
    return Source(op, module, (), gap=finding.wide_gap or finding.gap, shapes=shapes)


def because(source: Source, causes: Sequence[str], note: str, only_rounding: bool | None = True) -> Source:
    return replace(source, causes=tuple(causes), note=note, proof=Proof.RUN, only_rounding=only_rounding)


def bug(source: Source, note: str, *causes: str) -> Source:
    return because(source, [RunCause.NOT_ROUNDING, *causes], note, only_rounding=False)


def unknown(source: Source, note: str) -> Source:
    """Returns a source of which it is not even known whether it is rounding."""
    return replace(source, causes=(Difference.UNKNOWN,), note=note, only_rounding=None)


def opaque(source: Source) -> Source:
    """Returns a source for which no call can be named."""
    return replace(source, op="opaque", noun="stretch", is_opaque=True)


def of_a_draw(source: Source, finding: Finding, calls: str | None = None) -> Source:
    # One seed gives nearly the same numbers on two processors, or in two dtypes.
    if finding.gap and finding.gap.is_small:
        note = "it draws the same random numbers in both runs, but rounds them another way"
        return because(source, [Difference.FUNCTION], note, only_rounding=None)
    note = "it draws other random numbers in each run; is the model in training mode, or are weights made with no seed?"
    return because(source, [RunCause.RANDOM], f"{calls}; {note}" if calls else note, only_rounding=False)


def replay_text(found: Diff, share: float) -> str | None:
    """Returns the steps in which two formulas differ, and the share of the outputs that were replayed, unless all."""
    causes = [each for each in found.causes if each not in VAGUE] if found.a.formula and found.b.formula else []
    parts = [reason for cause in causes for reason in found.reasons(cause)]
    if share < 1:
        parts.append(f"about {share * 100:.2g}% of its outputs were checked")
    return "; ".join(parts) or None


def arguments_text(a: Call, b: Call) -> str:
    parts = []
    for name in other_arguments(a, b):
        ours, theirs = _shown(a, name), _shown(b, name)
        parts.append(f"{name} differs" if ours == theirs else f"{name} is {ours} in A, and {theirs} in B")
    return "; ".join(parts)


def _shown(call: Call, argument: str) -> str:
    if is_hidden(call.arguments[argument]):
        return "another value"
    return "a tensor" if call.input(argument) else call.arguments[argument].replace("null", "None")


def input_text(call: Call, name: str) -> str:
    """An operator's own names for its tensors, such as self and mat2, are not what users write."""
    names = [each.name for each in call.inputs]
    if name not in _UNTELLING_NAMES or name not in names[: len(_ORDINALS)]:
        return "input" if name == "input" else f"input {name}"
    return f"{_ORDINALS[names.index(name)]} input" if len(names) > 1 else "input"


def dtypes_text(ours: Sequence[Call], theirs: Sequence[Call]) -> str:
    dtypes = (" and ".join(sorted({it for call in calls for it in call.float_dtypes})) for calls in (ours, theirs))
    return "A works in {}, and B in {}".format(*dtypes)


def calls_text(ours: Sequence[Call], theirs: Sequence[Call]) -> str:
    a, b = _listed(ours), _listed(theirs)
    return f"both call {a}, on other values" if a == b else f"A calls {a}, where B calls {b}"


def _listed(calls: Sequence[Call]) -> str:
    names = [call.label or call.op for call in calls]
    shown = names if len(names) <= _MOST_NAMED else [*names[:2], f"{len(names) - 3} more", names[-1]]
    return ", ".join(shown) or "nothing"
