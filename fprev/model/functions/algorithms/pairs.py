"""Numbers held as the sum of two floats, with SLEEF's order of operations. Products need FMA."""

from typing import NamedTuple

from fprev.model.functions.expressions import Operand, Value, constant, fma
from fprev.model.functions.routine import Kind


class Pair(NamedTuple):
    """``high + low``, where the second holds what the first lost."""

    high: Value
    low: Value

    @staticmethod
    def of(high: float, low: float, kind: Kind) -> "Pair":
        return Pair(constant(high, kind), constant(low, kind))

    def rounded(self) -> Value:
        return self.high + self.low

    def negated(self) -> "Pair":
        return Pair(-self.high, -self.low)

    def scaled(self, power_of_two: Operand) -> "Pair":
        return Pair(self.high * power_of_two, self.low * power_of_two)


def _high(x: Pair | Operand) -> Operand:
    return x.high if isinstance(x, Pair) else x


def _lows(*terms: Pair | Operand) -> list[Value]:
    return [each.low for each in terms if isinstance(each, Pair)]


def quick_sum(larger: Pair | Operand, smaller: Pair | Operand) -> Pair:
    """By Dekker's method, which needs the terms in order of size."""
    a, b = _high(larger), _high(smaller)
    high = a + b
    assert isinstance(high, Value)
    return Pair(high, sum(_lows(larger, smaller), start=(a - high) + b))


def full_sum(x: Pair | Operand, y: Pair | Operand) -> Pair:
    """By Knuth's method, for terms of any size."""
    a, b = _high(x), _high(y)
    high = a + b
    assert isinstance(high, Value)
    share_of_b = high - a
    error = (a - (high - share_of_b)) + (b - share_of_b)
    lows = _lows(x, y)
    return Pair(high, error + sum(lows[1:], start=lows[0]) if lows else error)


def product(x: Pair, y: Pair | Operand) -> Pair:
    high = x.high * _high(y)
    low = fma(x.low, _high(y), fma(x.high, _high(y), -high))
    return Pair(high, fma(x.high, y.low, low) if isinstance(y, Pair) else low)


def square(x: Pair) -> Pair:
    high = x.high * x.high
    return Pair(high, fma(x.high + x.high, x.low, fma(x.high, x.high, -high)))


def _inverse_and_shortfall(x: Pair) -> tuple[Value, Value]:
    inverse = 1.0 / x.high
    return inverse, fma(-x.low, inverse, fma(-x.high, inverse, 1.0))


def reciprocal(x: Pair) -> Pair:
    inverse, shortfall = _inverse_and_shortfall(x)
    return Pair(inverse, inverse * shortfall)


def quotient(x: Pair, y: Pair) -> Pair:
    inverse, shortfall = _inverse_and_shortfall(y)
    high = x.high * inverse
    return Pair(high, fma(high, shortfall, fma(x.low, inverse, fma(inverse, x.high, -high))))
