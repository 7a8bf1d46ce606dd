"""Making sources, and the words in their notes."""

from collections.abc import Sequence
from dataclasses import replace

from fprev.analysis.compare.differences import Difference
from fprev.model.runs.privacy import is_hidden
from fprev.model.runs.trace import Call
from fprev.studies.runs.comparing import other_arguments
from fprev.studies.runs.findings import Finding
from fprev.studies.runs.report import Proof, RunCause, Source
from fprev.studies.runs.stretches import float_dtypes

FAR = "it is far larger than rounding usually is"
_MOST_NAMED = 4


def source_at(call: Call | None, finding: Finding) -> Source:
    """With no causes yet. Without a call, it is in what the runs return."""
    shapes = tuple(tuple(each.shape for each in own.inputs) for own in (finding.a, finding.b) if own)
    module = f"{finding.parameter} (gradient)" if finding.parameter else call.module if call else ""
    return Source(call.op if call else "return", module, (), gap=finding.wide_gap or finding.gap, shapes=shapes)


def because(source: Source, causes: Sequence[str], note: str, only_rounding: bool | None = True) -> Source:
    return replace(source, causes=tuple(causes), note=note, proof=Proof.RUN, only_rounding=only_rounding)


def unknown(source: Source, note: str) -> Source:
    """Not even whether it is rounding is known."""
    return replace(source, causes=(Difference.UNKNOWN,), note=note, only_rounding=None)


def opaque(source: Source) -> Source:
    """Where no call can be named."""
    return replace(source, op="opaque", noun="stretch", is_opaque=True)


def of_a_draw(source: Source, finding: Finding, calls: str | None = None) -> Source:
    """One seed gives nearly the same numbers on two processors, or in two dtypes."""
    if finding.gap and finding.gap.is_small:
        note = "it draws the same random numbers in both runs, but rounds them another way"
        return because(source, [Difference.FUNCTION], note, only_rounding=None)
    note = "it draws other random numbers in each run; is the model in training mode, or are weights made with no seed?"
    return because(source, [RunCause.RANDOM], f"{calls}; {note}" if calls else note, only_rounding=False)


def arguments_text(a: Call, b: Call) -> str | None:
    def shown(text: str) -> str:
        if is_hidden(text):
            return "another value"
        return "a tensor" if text.startswith('{"tensor"') else text.replace("null", "None")

    parts = []
    for name in other_arguments(a, b):
        ours, theirs = shown(a.arguments[name]), shown(b.arguments[name])
        parts.append(f"{name} differs" if ours == theirs else f"{name} is {ours} in A, and {theirs} in B")
    return "; ".join(parts) or None


def dtypes_text(ours: Sequence[Call], theirs: Sequence[Call]) -> str:
    dtypes = (" and ".join(sorted({it for call in calls for it in float_dtypes(call)})) for calls in (ours, theirs))
    return "A works in {}, and B in {}".format(*dtypes)


def calls_text(ours: Sequence[Call], theirs: Sequence[Call]) -> str:
    a, b = _listed(ours), _listed(theirs)
    return f"both call {a}, on other values" if a == b else f"A calls {a}, where B calls {b}"


def _listed(calls: Sequence[Call]) -> str:
    names = [call.op.removeprefix("aten.") for call in calls]
    shown = names if len(names) <= _MOST_NAMED else [*names[:2], f"{len(names) - 3} more", names[-1]]
    return ", ".join(shown) or "nothing"
