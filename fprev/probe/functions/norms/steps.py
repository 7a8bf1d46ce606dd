"""Single steps that kernels take in more than one way."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fprev.model.functions.expressions import Traced, flushing, fma, narrowed, traced
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Rounding


def routine_of(
    name: str, function: Callable[..., Traced | Sequence[Traced]], kinds: Sequence[ValueKind], flushes: bool
) -> Routine:
    routine = traced(name, function, *kinds)
    return flushing(routine) if flushes else routine


def stored(value: Traced, format: Format | None) -> Traced:
    """The nearest number of this format, in the kind that holds it. With no format it stays as it is."""
    return value if format is None else narrowed(value, format).to(ValueKind.holding(format))


def computed(format: Format | None, operation: Callable[..., Traced], *operands: Traced) -> Traced:
    """One operation, in the widest of its operands' kinds and this format, and then stored in this format."""
    is_wide = format == FLOAT64 or any(each.kind is ValueKind.FLOAT64 for each in operands)
    kind = ValueKind.holding(FLOAT64 if is_wide else FLOAT32)
    return stored(operation(*(each.to(kind) for each in operands)), format)


def product_plus(a: Traced, b: Traced, c: Traced, is_fused: bool) -> Traced:
    return fma(a, b, c) if is_fused else a * b + c


class Averaging(NamedTuple):
    """How a total is divided by a count."""

    #: If it is multiplied instead, the format of the count's reciprocal.
    reciprocal: Format | None = None
    is_wide: bool = False  #: in float64, whatever the total's format

    def factor(self, count: float) -> float:
        assert self.reciprocal
        return float(Rounding(self.reciprocal).apply(1 / count))

    def __call__(self, total: Traced, count: float) -> Traced:
        total = total.to(ValueKind.FLOAT64) if self.is_wide else total
        if count == 1:
            return total
        return total * self.factor(count) if self.reciprocal else total / count
