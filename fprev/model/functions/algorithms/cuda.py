"""CUDA's expf, logf, sinf and cosf, with the constants of its device library. None has been compared with a GPU."""

from functools import cache, partial

import numpy as np

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import steps
from fprev.model.functions.algorithms.algorithm import Algorithm
from fprev.model.functions.algorithms.steps import LN2, from_bits, horner
from fprev.model.functions.expressions import Traced, fma
from fprev.model.functions.routine import Routine, Table, ValueKind

_LOG2_E_BY_252, _LOG2_E, _REST_OF_LOG2_E = from_bits("3bbb989d 3fb8aa3b 32a57060")
_LOG = from_bits("be055027 3e1039f6 bdf8cdcc 3e0f2955 be2ad8b9 3e4ced0b be7fff22 3eaaaa78 bf000000")
_SINE = from_bits("b94d4153 3c0885e4 be2aaaa8")
_COSINE = from_bits("37cbac00 bab607ed 3d2aaabb beffffff")
_QUARTERS_IN_A_RADIAN, *_MINUS_A_QUARTER = from_bits("3f22f983 bfc90fda b3a22168 a7c234c5")
#: From here, an angle is reduced in whole numbers, by 192 bits of 2 / pi.
_LARGE_ANGLE = 105615
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041
_RADIANS_IN_A_UNIT = float.fromhex("0x1.921fb54442d19p-64")  # of 2^-64 quarter turns
#: Bits after the point that a significand can be multiplied by, within 63.
_CARRYING_BITS = 39


def _reduced(x: Traced) -> tuple[Traced, Traced]:
    place = fma(x, _LOG2_E_BY_252, 0.5)
    place = e.select(place > 0, e.at_most(place, 1), 0)
    whole = e.floor(place.to(ValueKind.FLOAT64) * 252).to(x.kind) - 126
    return fma(x, _REST_OF_LOG2_E, fma(x, _LOG2_E, -whole)), steps.power_of_two(steps.as_integer(whole))


@cache
def exp_reduction() -> Routine:
    """Gives the argument for the hardware's exp2, and the power of two that its result is then multiplied by."""
    return e.traced("", _reduced, ValueKind.FLOAT32)


def exp_through(exp2: Routine) -> Routine:
    """The hardware's exp2 is no known algorithm, so expf has to be built on a table of it."""

    def expf(x: Traced) -> Traced:
        rest, power = _reduced(x)
        return e.inlined(exp2, rest) * power

    return e.traced("CUDA's expf, on the device's own exp2", expf, ValueKind.FLOAT32)


def logf(x: Traced) -> Traced:
    fraction, exponent = steps.split(x, 2 / 3)
    rest = fraction - 1.0
    logarithm = fma(horner(rest, _LOG, fma) * rest, rest, rest)
    return steps.with_ends_of_log(x, fma(exponent.to(x.kind), LN2, logarithm))


def _small_angle(x: Traced) -> tuple[Traced, Traced]:
    """Returns the nearest number of quarter turns, and the rest."""
    quarters = e.rint(x * _QUARTERS_IN_A_RADIAN) + 0.0
    for part in _MINUS_A_QUARTER:
        x = fma(quarters, part, x)
    return quarters.to(ValueKind.INT32), x


def _turns(x: Traced) -> Traced:
    """Returns the size of x in units of 2^-64 of a turn, without its whole turns."""
    factors = [(_TWO_OVER_PI << (field + _CARRYING_BITS)) >> 280 for field in range(256)]
    wholes = np.array([(each >> _CARRYING_BITS) % 2**64 for each in factors], np.uint64).view(np.int64)
    fractions = np.array([each % 2**_CARRYING_BITS for each in factors], np.int64)
    field = (x.reinterpreted() >> 23) & 255
    significand = ((x.reinterpreted() & (2**23 - 1)) | 2**23).to(ValueKind.INT64)
    carried = (significand * e.lookup(Table(fractions), field)) >> _CARRYING_BITS
    return significand * e.lookup(Table(wholes), field) + carried


def _large_angle(x: Traced) -> tuple[Traced, Traced]:
    turns = _turns(x)
    rest = turns << 2
    is_past_half = rest < 0
    size = e.select(is_past_half, rest ^ -1, rest)
    # No primitive turns 64 bits to a float, so they go in three exact pieces, and are rounded once.
    pieces = [((size >> low) & (2**21 - 1)).to(ValueKind.INT32).to(ValueKind.FLOAT64) * 2.0**low for low in (0, 21, 42)]
    angle = ((pieces[0] + pieces[1] + pieces[2]) * _RADIANS_IN_A_UNIT).to(ValueKind.FLOAT32)
    quarters = ((turns >> 62) & 3).to(ValueKind.INT32) + is_past_half
    return e.select(x < 0, -quarters, quarters), e.select(is_past_half ^ (x < 0), -angle, angle)


def _sine(x: Traced, more_quarters: int) -> Traced:
    is_small = abs(x) < _LARGE_ANGLE
    quarters, angle = (e.select(is_small, *pair) for pair in zip(_small_angle(x), _large_angle(x), strict=True))
    quarters += more_quarters
    square = angle * angle
    sine = fma(horner(square, _SINE, fma), fma(square, angle, 0.0), angle)
    cosine = fma(horner(square, _COSINE, fma), square, 1.0)
    result = e.select(quarters & 1, cosine, sine)
    return e.select(abs(x) < np.inf, e.select(quarters & 2, 0.0 - result, result), np.nan)


ALGORITHMS = [
    Algorithm("log", "CUDA's logf", logf),
    Algorithm("sin", "CUDA's sinf", partial(_sine, more_quarters=0)),
    Algorithm("cos", "CUDA's cosf", partial(_sine, more_quarters=1)),
]
