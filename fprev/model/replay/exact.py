"""The result that a sum would have without any rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from fprev.model.numerics.formats import Array, Floats, Format, widen
from fprev.model.problem.domain import Domain
from fprev.model.problem.maps import Map
from fprev.model.problem.operands import Operands
from fprev.model.replay.weights import Weights
from fprev.model.summation.arithmetic import Finish, Scaling
from fprev.model.system.core import THREADS, core


@dataclass(frozen=True)
class Exact:
    """For each output. ``value + remainder`` is right to 106 bits; the remainder is NaN if a term is not finite."""

    value: Floats
    remainder: Floats
    magnitude: Floats  #: the sum of the terms' magnitudes

    @staticmethod
    def of(operands: Operands, rows: Array, columns: Array, scale: Fraction = Fraction(1)) -> "Exact":
        multiplier, divisor = (
            scale.as_integer_ratio() if max(map(abs, scale.as_integer_ratio())) < 2**53 else (scale, 1)
        )
        found = np.empty((3, len(rows)))
        for places, own, own_rows, lines in operands.as_plain_float64().for_the_core(rows, columns):
            found[:, places] = core.exact_sums(own, own_rows, lines, float(multiplier), float(divisor), THREADS)
        return Exact(*found)

    @staticmethod
    def weighted(operands: Operands, rows: Array, columns: Array, weights: Weights) -> "Exact":
        """Where the bias has a constant of its own."""
        if operands.bias is None or weights.terms == weights.bias:
            return Exact.of(operands, rows, columns, weights.terms)
        terms = Exact.of(replace(operands, bias=None), rows, columns, weights.terms)
        alone = Operands(widen(operands.bias[rows, columns])[:, None])
        bias = Exact.of(alone, *alone.diagonal(), weights.bias)
        parts = np.column_stack([terms.value, terms.remainder, bias.value, bias.remainder])
        is_finite = np.isfinite(parts).all(axis=1, keepdims=True)
        both = Operands(np.where(is_finite | np.array([True, False] * 2), parts, 0))
        return replace(Exact.of(both, *both.diagonal()), magnitude=terms.magnitude + bias.magnitude)

    @staticmethod
    def joined(parts: Sequence["Exact"]) -> "Exact":
        return Exact(*map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True)))

    def root(self, map: Map) -> "Exact":
        """This root of a sum of positive terms. One step of Newton's method in fractions gives the remainder."""
        value = map(self.value)
        power = round(1 / map.degree)
        remainder = self.remainder.copy()
        for place in np.flatnonzero(np.isfinite(value) & np.isfinite(remainder) & (value > 0)):
            total = Fraction(self.value[place]) + Fraction(remainder[place])
            root = Fraction(value[place])
            remainder[place] = (total - root**power) / (power * root ** (power - 1))
        return Exact(value, remainder, value)

    def error(self, results: Floats) -> Floats:
        """Zero where an infinity or NaN is the right one, and infinite where it is not."""
        with np.errstate(all="ignore"):
            # A sum of finite terms past float64's range is at least its largest number.
            value = np.where(np.isnan(self.remainder), self.value, np.nan_to_num(self.value))
            error = np.abs((results - value) - self.remainder)
        agrees = (results == self.value) | (np.isnan(results) & np.isnan(self.value))
        return np.where(np.isnan(error), np.where(agrees, 0.0, np.inf), error)

    def ulp(self, format: Format) -> Floats:
        """The spacing of ``format`` at each value."""
        usable = np.isfinite(self.value) & (self.value != 0)
        exponent = np.where(usable, np.frexp(np.where(usable, self.value, 1))[1] - 1, format.min_exponent)
        return np.asarray(np.ldexp(1.0, np.maximum(exponent, format.min_exponent) - format.precision + 1))


def norm(values: Floats) -> float:
    """The 2-norm, even of values whose squares would overflow or underflow."""
    largest = float(np.abs(values).max())
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < np.inf else largest


def applied_scale(finish: Finish) -> Fraction:
    return Fraction(finish.constant) ** (-1 if finish.scaling is Scaling.DIVIDE else 1)


def intended_scale(domain: Domain, applied: Fraction) -> Fraction:
    """A constant that is 1/n to within the result's precision stands for a mean, and is one more source of error."""
    is_mean = applied != 1 and abs(applied * domain.length - 1) <= 2.0 ** (1 - domain.result.precision)
    return Fraction(1, domain.length) if is_mean else applied
