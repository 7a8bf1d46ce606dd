"""Functions of a float32 that give the nearest result nearly always, and the same bits on every machine.

A table holds a library's distance from one of these. They work in float64, to about 40 bits, and are never taken
for a library's own algorithm.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from fprev.model.functions.expressions import (
    Traced,
    at_least,
    at_most,
    copysign,
    equal,
    fma,
    lookup,
    rint,
    select,
    sqrt,
    traced,
)
from fprev.model.functions.routine import Routine, Table, ValueKind

_LN2 = 0.6931471805599453
_LN10 = 2.302585092994046
_ONE_OVER_PI = Fraction(0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEBBC561, 2**257)
#: Adding this leaves a number's whole part in the last bits, with float64's bias.
_SHIFTER = 1.5 * 2**52 + 1023
_FAR = 200.0  # an exponential past this is out of float32's range


def _polynomial(x: Traced, coefficients: Sequence[float]) -> Traced:
    """The coefficients start with the constant one."""
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = fma(total, x, coefficient)
    return total


def _exponential(x: Traced, less: float = 0.0) -> Traced:
    x = at_least(at_most(x, _FAR), -_FAR)
    shifted = fma(x, 1 / _LN2, _SHIFTER)
    power = (shifted.reinterpreted() << 52).reinterpreted()
    rest = fma(shifted - _SHIFTER, -_LN2, x)
    excess = rest * _polynomial(rest, [1 / math.factorial(degree) for degree in range(1, 11)])
    return fma(excess, power, power - less if less else power)


def _log(x: Traced) -> Traced:
    """By the series of atanh, for a significand between the roots of 1/2 and 2."""
    exponent = (x.reinterpreted() - 0x3FE6A09E667F3BCD) >> 52
    significand = (x.reinterpreted() - (exponent << 52)).reinterpreted()
    ratio = (significand - 1) / (significand + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / degree for degree in range(1, 17, 2)])
    ordinary = fma(exponent.to(ValueKind.INT32).to(ValueKind.FLOAT64), _LN2, series)
    return select(x > 0, select(x < np.inf, ordinary, x), select(equal(x, 0), -np.inf, x * np.nan))


def _log1p(x: Traced) -> Traced:
    whole = 1 + x
    return select(abs(x) < 0.5, _log(whole) + (x - (whole - 1)) / whole, _log(whole))


def _tanh(x: Traced) -> Traced:
    excess = _exponential(2 * abs(x), less=1)
    return copysign(excess / (excess + 2), x)


def _erf(x: Traced) -> Traced:
    """By a series of positive terms. Past 4 it is 1 in float32."""
    size = at_most(abs(x), 4)
    coefficients = [2**degree / math.prod(range(1, 2 * degree + 2, 2)) for degree in range(52)]
    square = size * size
    return copysign(_polynomial(square, coefficients) * _exponential(-square) * size * (2 / math.sqrt(math.pi)), x)


def _sine(x: Traced, half_turns: float = 0.0) -> Traced:
    """Each binade has 1 / pi without its leading bits, which would only add whole turns."""
    factors = [_ONE_OVER_PI % Fraction(2) ** (151 - field) for field in range(256)]
    field = (x.to(ValueKind.FLOAT32).reinterpreted() >> 23) & 255
    high = lookup(Table([float(each) for each in factors]), field)
    low = lookup(Table([float(each - Fraction(float(each))) for each in factors]), field)
    whole = rint(fma(x, high, half_turns))
    angle = fma(x, low, fma(x, high, half_turns - whole)) * math.pi
    series = angle * _polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k + 1) for k in range(9)])
    return select(whole.to(ValueKind.INT32) & 1, -series, series)


WIDE_FUNCTIONS: dict[str, Callable[[Traced], Traced]] = {
    "exp": _exponential,
    "exp2": lambda x: _exponential(x * _LN2),
    "expm1": lambda x: _exponential(x, less=1),
    "log": _log,
    "log2": lambda x: _log(x) * (1 / _LN2),
    "log10": lambda x: _log(x) * (1 / _LN10),
    "log1p": _log1p,
    "sinh": lambda x: (_exponential(x, less=1) - _exponential(-x, less=1)) * 0.5,
    "cosh": lambda x: (_exponential(x) + _exponential(-x)) * 0.5,
    "tanh": _tanh,
    "sigmoid": lambda x: 1 / (1 + _exponential(-x)),
    "erf": _erf,
    "sin": _sine,
    "cos": lambda x: _sine(x, 0.5),
    "tan": lambda x: _sine(x) / _sine(x, 0.5),
    "sqrt": sqrt,
    "rsqrt": lambda x: 1 / sqrt(x),
    "reciprocal": lambda x: 1 / x,
}
REFERENCES = tuple(WIDE_FUNCTIONS)


@cache
def reference(function: str) -> Routine:
    """The routine for one of `REFERENCES`."""
    wide = WIDE_FUNCTIONS[function]
    return traced(
        f"the nearest {function}", lambda x: wide(x.to(ValueKind.FLOAT64)).to(ValueKind.FLOAT32), ValueKind.FLOAT32
    )
