"""Numbers held as the sum of two floats, with SLEEF's order of operations. Products need FMA."""

from typing import NamedTuple

from fprev.model.functions.expressions import Operand, Traced, constant, fma
from fprev.model.functions.routine import ValueKind


class FloatPair(NamedTuple):
    """``high + low``, where the second holds what the first lost."""

    high: Traced
    low: Traced

    @staticmethod
    def of(high: float, low: float, kind: ValueKind) -> "FloatPair":
        return FloatPair(constant(high, kind), constant(low, kind))

    def rounded(self) -> Traced:
        return self.high + self.low

    def negated(self) -> "FloatPair":
        return FloatPair(-self.high, -self.low)

    def scaled(self, power_of_two: Operand) -> "FloatPair":
        return FloatPair(self.high * power_of_two, self.low * power_of_two)


def _high(x: FloatPair | Operand) -> Operand:
    return x.high if isinstance(x, FloatPair) else x


def _lows(*terms: FloatPair | Operand) -> list[Traced]:
    return [each.low for each in terms if isinstance(each, FloatPair)]


def quick_sum(larger: FloatPair | Operand, smaller: FloatPair | Operand) -> FloatPair:
    """By Dekker's method, which needs the terms in order of size."""
    a, b = _high(larger), _high(smaller)
    high = a + b
    assert isinstance(high, Traced)
    return FloatPair(high, sum(_lows(larger, smaller), start=(a - high) + b))


def full_sum(x: FloatPair | Operand, y: FloatPair | Operand) -> FloatPair:
    """By Knuth's method, for terms of any size."""
    a, b = _high(x), _high(y)
    high = a + b
    assert isinstance(high, Traced)
    share_of_b = high - a
    error = (a - (high - share_of_b)) + (b - share_of_b)
    lows = _lows(x, y)
    return FloatPair(high, error + sum(lows[1:], start=lows[0]) if lows else error)


def product(x: FloatPair, y: FloatPair | Operand) -> FloatPair:
    high = x.high * _high(y)
    low = fma(x.low, _high(y), fma(x.high, _high(y), -high))
    return FloatPair(high, fma(x.high, y.low, low) if isinstance(y, FloatPair) else low)


def square(x: FloatPair) -> FloatPair:
    high = x.high * x.high
    return FloatPair(high, fma(x.high + x.high, x.low, fma(x.high, x.high, -high)))


def _inverse_and_shortfall(x: FloatPair) -> tuple[Traced, Traced]:
    inverse = 1.0 / x.high
    return inverse, fma(-x.low, inverse, fma(-x.high, inverse, 1.0))


def reciprocal(x: FloatPair) -> FloatPair:
    inverse, shortfall = _inverse_and_shortfall(x)
    return FloatPair(inverse, inverse * shortfall)


def quotient(x: FloatPair, y: FloatPair) -> FloatPair:
    inverse, shortfall = _inverse_and_shortfall(y)
    high = x.high * inverse
    return FloatPair(high, fma(high, shortfall, fma(x.low, inverse, fma(inverse, x.high, -high))))
