"""`fprev.audit`, which takes any library's arrays."""

from collections.abc import Sequence
from typing import Any

from fprev.analysis.accuracy.audit import Audit, audit_arrays
from fprev.model.problem.users_arrays import checked_operands, checked_result
from fprev.model.spec.spec import Spec, require_arithmetic
from fprev.targets.registry import on_host


def audit(
    spec: Spec,
    *operands: Any,
    output: Any,
    c: Any = None,
    scales: Sequence[Any] | None = None,
    sample: float | None = None,
    seed: int = 0,
) -> Audit:
    """Replays ``output``, which a device claims for these operands, and compares the bits. All NaNs are equal.

    Outputs that a partial spec does not cover are counted in ``left_out``.

    :param c: the accumulator or bias, as in ``Spec.replay``.
    :param sample: audit only this many random outputs, or this share of them if it is a float up to 1.0.
    """
    require_arithmetic(spec, "audit with")
    factors = [on_host("an operand", each) for each in operands]
    bias = None if c is None else on_host("c", c)
    arrays = checked_operands(spec.domain, factors, bias, [on_host("a scale", each) for each in scales or ()])
    claimed = checked_result(spec.domain, "the output", on_host("the output", output))
    return audit_arrays(spec, arrays, claimed, sample, seed)
