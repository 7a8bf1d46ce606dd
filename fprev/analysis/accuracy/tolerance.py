"""How far a sum can lie from the exact one, whatever its order, under a declared arithmetic."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import (
    FLOAT32,
    FLOAT64,
    Bools,
    Floats,
    Format,
    arithmetic_format,
    dtype_format,
    with_fields,
)
from fprev.model.numerics.rounding import Flush, Mode
from fprev.model.problem.operands import Cells, Operands
from fprev.model.replay.claim import Claim
from fprev.model.replay.exact import Exact

_NEAREST = (Mode.NEAREST_EVEN, Mode.NEAREST_AWAY)
_SPARSE_SHARE = 1 / 32  # of the outputs, below which a whole product costs more than their dot products
_SCALINGS = 2  #: roundings that two scale operands may add to a term


@dataclass(frozen=True)
class Declared:
    """What a kernel admits to. Anything more accurate is within it too."""

    accumulator: Format
    truncates: bool = False
    flushes: bool = False
    inputs: Format | None = None  #: what the factors are cut to before use, as in TF32
    scale: Fraction = Fraction(1)  #: of the total, as in a mean

    @staticmethod
    def given(
        formats: list[Format], accumulator: object, truncates: bool, flushes: bool, inputs: object, scale: object
    ) -> "Declared":
        """Reads a user's options. The accumulator is float32 by default, or float64 if one of ``formats`` is."""
        usual = FLOAT64 if FLOAT64 in formats else FLOAT32
        return Declared(_format(accumulator) or usual, bool(truncates), bool(flushes), _format(inputs), _scale(scale))

    @staticmethod
    def of(claim: Claim) -> "Declared":
        """Returns the narrowest of everything that a spec's arithmetic does."""
        steps = [step for each in claim.arithmetics for step in each.steps]
        roundings = [each for step in steps for each in step.roundings] or list(claim.arithmetics[0].finish.roundings)
        factors = [each for step in steps for each in step.factors]
        units = [step.unit for step in steps if step.unit]
        precision = min([each.format.precision for each in roundings] + [unit.alignment + 1 for unit in units])
        reach = min(each.format.max_exponent for each in roundings)
        narrowed = [each.format for each in factors if not all(map(each.format.holds, claim.domain.factor_dtypes))]
        return Declared(
            with_fields(reach.bit_length() + 1, max(precision, 2)),
            bool(units) or any(each.mode not in _NEAREST for it in claim.arithmetics for each in it.roundings()),
            any(each.flush is not Flush.NEVER for each in roundings + factors),
            min(narrowed, key=lambda format: format.precision, default=None),
            abs(claim.weights.terms),
        )

    def unit_roundoff(self, format: Format) -> float:
        return 2.0 ** (self.truncates - format.precision)

    def underflow(self, format: Format) -> float:
        """Returns the most that one rounding to ``format`` can lose below the least normal number."""
        exponent = format.min_exponent if self.flushes else format.least_exponent - 1 + self.truncates
        return max(2.0**FLOAT64.least_exponent, 2.0**exponent)

    def rounding_error(self, most: Floats, format: Format) -> Floats:
        """Returns the most that rounding to ``format`` can move values of up to these magnitudes."""
        return np.asarray(np.maximum(most * self.unit_roundoff(format), self.underflow(format)) * (most > 0))

    def input_error(self, size: Floats, own: Format) -> Floats:
        """Returns the most that a factor can lose. Tensor Cores truncate what a library may have rounded."""
        format = self.inputs if self.inputs and not self.inputs.holds(own) else own
        error = np.zeros_like(size)
        if format != own:
            error = np.maximum(size * 2.0 ** (1 - format.precision), 2.0**format.least_exponent) * (size > 0)
            error[size > _largest(format)] = np.inf
        return np.where(self.flushes & (size < 2.0**format.min_exponent), np.maximum(size, error), error)

    def __str__(self) -> str:
        words = {
            f"any order in {self.accumulator}": True,
            "truncating": self.truncates,
            "flushing": self.flushes,
            f"inputs cut to {self.inputs}": self.inputs is not None,
            f"scaled by {self.scale}": self.scale != 1,
        }
        return ", ".join(text for text, applies in words.items() if applies)


def _format(given: object) -> Format | None:
    if given is None:
        return None
    try:
        return dtype_format(given)
    except FprevError:
        return arithmetic_format(str(given).strip().lower())


def _scale(given: object) -> Fraction:
    try:
        if isinstance(given, str) and "/" not in given and not 0 < float(given) < math.inf:
            raise OverflowError  # Fraction would work out every digit of 1e999999999
        scale = Fraction(given if isinstance(given, str | Fraction) else float(given))  # type: ignore[arg-type]
        if 2.0**-500 < scale < 2.0**500:
            return scale
    except (TypeError, ValueError, ZeroDivisionError, OverflowError):
        pass
    raise FprevError(
        f"the scale must be a positive number or fraction from 2^-500 to 2^500, as 1/1000 is, not {given!r}"
    )


class Bounds(NamedTuple):
    """What is known of each output without its result."""

    exact: Exact
    bound: Floats  #: holds if nothing overflows
    sum_may_overflow: Bools  #: to either infinity, or to NaN
    result_may_overflow: Bools  #: in its last rounding


def any_order_bound(
    operands: Operands, formats: Sequence[Format], result: Format, declared: Declared, cells: Cells | None = None
) -> Bounds:
    """Returns the bounds of these outputs, or of all. ``formats`` are those of the factors, and then of any bias."""
    accumulator = declared.accumulator
    with np.errstate(all="ignore"):
        terms = _Terms(operands, cells)
        exact, doubt = terms.total(narrow=all(map(FLOAT32.holds, [*formats, accumulator])))
        total = np.abs(exact.value) + doubt
        bound = _sum_bound(terms, formats, exact, declared)
        overflows = ~((exact.magnitude + total) / 2 + bound <= _largest(accumulator))
        if accumulator.max_exponent == FLOAT64.max_exponent and not declared.inputs:
            # Sums past float64's range have no bound above, but a finite result had no such partial sum.
            most = 2 * terms.count * declared.unit_roundoff(accumulator) * _largest(accumulator)
            bound = np.where(np.isfinite(bound), bound, most)
        if terms.bias is not None and not result.holds(accumulator):
            # As in a @ b + c, the product may be stored before the bias is added.
            stored = np.abs(exact.value - terms.bias) + doubt + bound
            bound += declared.rounding_error(stored, result)
            overflows |= stored > _largest(result)
        if declared.scale != 1:
            # The sum and the constant may each be stored in the result's type before they meet.
            narrower = result if accumulator.holds(result) else accumulator
            for _ in range(3):
                bound += declared.rounding_error(total + bound, narrower)
            bound = bound * float(declared.scale) + total * 2.0**narrower.least_exponent
            total *= float(declared.scale)
            exact = Exact.of(operands, *terms.cells(), declared.scale)
            doubt = 0.0
        if not result.holds(accumulator) or declared.scale != 1 or declared.flushes:
            bound += declared.rounding_error(total + bound, result)
        bound = (bound + doubt) * (1 + 2.0**-20)  # for the roundings in this reckoning
        too_large = ~(total + bound <= _largest(result))
        # Rounding toward zero may stop at the largest finite number, and go on from there.
        unbounded = np.isnan(bound) | ((overflows | too_large) & declared.truncates)
        return Bounds(exact, np.where(unbounded, np.inf, bound), overflows, too_large)


def _largest(format: Format) -> float:
    return math.ldexp(2 - 2.0 ** (1 - min(format.precision, 53)), min(format.max_exponent, FLOAT64.max_exponent))


def _sum_bound(terms: "_Terms", formats: Sequence[Format], exact: Exact, declared: Declared) -> Floats:
    """Returns the most that the terms and their additions can err, before anything is done to the total."""
    unit = declared.unit_roundoff(declared.accumulator)
    # Each term's own error, before any addition.
    own = np.zeros_like(exact.magnitude)
    if declared.inputs or declared.flushes:
        # A factor may be scaled before it is cut.
        given = [FLOAT64, FLOAT64, *formats[2:]] if terms.are_scaled and declared.inputs else formats
        own = terms.sum_of_changes(lambda size, which: declared.input_error(size, given[which]))
    if terms.are_scaled:
        own = own + math.expm1(_SCALINGS * math.log1p(unit)) * (exact.magnitude + own)
    if terms.y is not None or not all(map(declared.accumulator.holds, formats)):
        own = own + unit * (exact.magnitude + own)
    # No partial sum exceeds the sum of the terms of one sign.
    most = (exact.magnitude + np.abs(exact.value)) / 2 + own
    if declared.truncates and terms.y is not None:
        # A fused unit aligns to a subnormal factor as if it were the least normal number.
        least = [2.0**each.min_exponent for each in formats]
        most += terms.sum_of_changes(lambda size, which: np.maximum(least[which] - size, 0) * (size > 0))
    bound = own + np.expm1(np.maximum(terms.count - 1, 0) * math.log1p(unit)) * most
    return np.asarray(bound + 2 * terms.count * declared.underflow(declared.accumulator) * (1 + unit) ** terms.count)


class _Terms:
    """Sums over the terms of each output, by the host's float64 matrix product where that is accurate enough."""

    def __init__(self, operands: Operands, cells: Cells | None) -> None:
        self._operands = operands.as_plain_float64()
        self._cells = cells
        self.x, self.y = self._operands.x, self._operands.y
        self.bias = None if self._operands.bias is None else self._picked(self._operands.bias)
        self.are_scaled = operands.x_scales is not None

    def _picked(self, grid: Floats) -> Floats:
        return grid[self._cells] if self._cells else grid.ravel()

    def cells(self) -> Cells:
        return self._cells or self._operands.all_cells()

    def _sum(self, x: Floats, y: Floats | None) -> Floats:
        if self._cells and y is not None and len(self._cells[0]) < _SPARSE_SHARE * math.prod(self._operands.grid):
            pairs = zip(self._cells[0], self._operands.y_lines(*self._cells), strict=True)
            return np.array([x[row] @ y[line] for row, line in pairs])
        return self._picked(self._operands.summed(x, y))

    def _each(self, function: Callable[[Floats], Floats]) -> Floats:
        total = self._sum(function(self.x), None if self.y is None else function(self.y))
        return total if self.bias is None else total + function(self.bias)

    @cached_property
    def count(self) -> Floats:
        return self._each(lambda values: (values != 0).astype(np.float64))

    def total(self, narrow: bool) -> tuple[Exact, Floats | float]:
        """Returns the exact sums, and the most by which they can be off."""
        if not narrow:
            return Exact.of(self._operands, *self.cells()), 0.0
        value = self._each(lambda values: values)
        magnitude = self._each(np.abs)
        return Exact(value, value - value, magnitude), magnitude * (self.x.shape[1] + 1) * 2.0**-53

    def sum_of_changes(self, change: Callable[[Floats, int], Floats]) -> Floats:
        """Returns how much the terms' magnitudes grow if each operand's grow by ``change(magnitudes, operand)``."""
        if self.y is None:
            return self._sum(change(np.abs(self.x), 0), None)
        x, y = np.abs(self.x), np.abs(self.y)
        more_x, more_y = change(x, 0), change(y, 1)
        total = self._sum(more_x, y + more_y) + self._sum(x, more_y)
        total = np.where(np.isnan(total), np.inf, total)
        return total if self.bias is None else total + change(np.abs(self.bias), -1)
