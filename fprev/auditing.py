"""`fprev.audit`, which takes any library's arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast, overload

from fprev.analysis.accuracy.audit import Audit, audit_arrays
from fprev.model.errors import FprevError
from fprev.model.problem.users_arrays import checked_operands, checked_result
from fprev.model.spec.spec import Spec, require_arithmetic
from fprev.targets.registry import on_host

if TYPE_CHECKING:
    from fprev.studies.runs.reproducing.running import RecordingLike, RunAudit


@overload
def audit(
    spec: Spec,
    *operands: Any,
    output: Any,
    c: Any = None,
    scales: Sequence[Any] | None = None,
    sample: float | None = None,
    seed: int = 0,
) -> Audit: ...


@overload
def audit(spec: "RecordingLike", *operands: Any, specs: "RecordingLike | None" = None) -> "RunAudit": ...


def audit(
    spec: "Spec | RecordingLike",
    *operands: Any,
    output: Any = None,
    c: Any = None,
    scales: Sequence[Any] | None = None,
    sample: float | None = None,
    seed: int = 0,
    specs: "RecordingLike | None" = None,
) -> "Audit | RunAudit":
    """Replays ``output``, which a device claims for these operands, and compares the bits. All NaNs are equal.

    Outputs that a partial spec does not cover are counted in ``left_out``.

    Given a recording and a run, it makes the run from the recording's specs, and compares each call's hashes.

    :param specs: a trusted recording of the same machine, whose specs are then used.
    :param c: the accumulator or bias, as in ``Spec.replay``.
    :param sample: audit only this many random outputs, or this share of them if it is a float up to 1.0.
    """
    if not isinstance(spec, Spec) and output is None:
        return _of_a_run(spec, operands, specs)
    spec = cast(Spec, spec)
    require_arithmetic(spec, "audit with")
    if output is None or specs is not None:
        raise FprevError("an audit with a spec needs the claimed result, as output=, and takes no other specs")
    factors = [on_host("an operand", each) for each in operands]
    bias = None if c is None else on_host("c", c)
    arrays = checked_operands(spec.domain, factors, bias, [on_host("a scale", each) for each in scales or ()])
    claimed = checked_result(spec.domain, "the output", on_host("the output", output))
    return audit_arrays(spec, arrays, claimed, sample, seed)


def _of_a_run(recording: "RecordingLike", runs: Sequence[Any], trusted: "RecordingLike | None") -> "RunAudit":
    from fprev.studies.runs.explaining import as_side
    from fprev.studies.runs.reproducing.running import as_recording, audit_run
    from fprev.studies.runs.run import Run

    claimed = as_recording(recording)
    if len(runs) != 1 or not isinstance(run := as_side(runs[0]), Run):
        raise FprevError("an audit of a recording takes one run, such as `lambda: model(x)`")
    return audit_run(claimed, run, None if trusted is None else as_recording(trusted))
