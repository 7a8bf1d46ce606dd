"""`fprev.widened`: the fix that makes some operators' calls in float64."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fprev.model.errors import FprevError
from fprev.model.runs.trace import Kind
from fprev.studies.runs.matching.findings import Finding, Where
from fprev.studies.runs.sides.live import Library
from fprev.targets.tracing import Results, RunStep


@dataclass(frozen=True)
class WideningHook:
    operators: tuple[str, ...]

    def __call__(self, step: RunStep) -> Results | None:
        is_wanted = step.operator.op in self.operators and step.operator.kind is not Kind.RANDOM
        return step.in_float64() if is_wanted and any(each.described.is_float for each in step.inputs) else None


def operators_at_fault(findings: Iterable[Finding]) -> tuple[str, ...]:
    """Where calls have no partners, the sums among them are taken."""
    found = set[str]()
    for finding in findings:
        if finding.where is Where.CALL:
            found.update(call.op for call in finding.calls)
        elif finding.where is Where.STRETCH:
            sums = (Kind.SUM, Kind.INNER, Kind.NORM, Kind.ATTENTION)
            found.update(call.op for calls in finding.stretches for call in calls if call.kind in sums)
    return tuple(sorted(found))


@contextmanager
def widened(*operators: str, backend: str = "torch") -> Iterator[None]:
    """Within it, this thread's calls of these operators, such as "aten.addmm", are made in float64 and rounded once.

    That makes differences rare, on any device. Only `fprev.portable` rules them out.
    """
    tracer = Library(backend).tracer
    if not operators:
        raise FprevError('name the operators to widen, as a report does: fprev.widened("aten.addmm")')
    for each in operators:
        tracer.require_operator(each)
    with tracer.substituting(WideningHook(operators)):
        yield
