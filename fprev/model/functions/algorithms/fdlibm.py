"""The functions that glibc has from Sun's fdlibm; those of float32 until release 2.41, and built without FMA."""

import math
from functools import partial
from typing import NamedTuple

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import glibc, steps
from fprev.model.functions.algorithms.algorithm import Algorithm, Writer
from fprev.model.functions.algorithms.contraction import Compiler, compiled
from fprev.model.functions.algorithms.steps import LOG2_E, MultiplyAdd, from_bits, horner, power_of_two, times_sign
from fprev.model.functions.expressions import Traced
from fprev.model.functions.routine import ValueKind


class _Expm1(NamedTuple):
    """The constants of expm1 for one kind. The first three are sizes of x."""

    least_reduced: float  #: just over half of ln 2
    least_rounded: float  #: about 1.5 ln 2; under it, the multiple of ln 2 is at most one
    greatest: float  #: whose result is finite
    series: list[float]
    least_large_exponent: int


class _Log1p(NamedTuple):
    """The constants of log1p for one kind."""

    least_fraction: float  #: of 1 + x
    unsplit: list[float]  #: the lowest and highest x that go into the series as they are
    near_power: list[float]  #: the lowest and highest fractions, less one, that take a shorter series
    series: list[float]


_LN2_PARTS = {
    ValueKind.FLOAT32: from_bits("3f317180 3717f7d1"),
    ValueKind.FLOAT64: from_bits("3fe62e42fee00000 3dea39ef35793c76"),
}
_EXPM1 = {
    ValueKind.FLOAT32: _Expm1(
        least_reduced=0.34657362,
        least_rounded=1.0397208,
        greatest=88.72283172607422,
        series=from_bits("b457edbb 36867e54 b8a670cd 3ad00d01 bd088889 3f800000"),
        least_large_exponent=23,
    ),
    ValueKind.FLOAT64: _Expm1(
        least_reduced=0.3465735912322998,
        least_rounded=1.0397205352783203,
        greatest=709.782712893384,
        series=from_bits(
            "be8afdb76e09c32d 3ed0cfca86e65239 bf14ce199eaadbb7 3f5a01a019fe5585 bfa11111111110f4 3ff0000000000000"
        ),
        least_large_exponent=20,
    ),
}
_LOG1P = {
    ValueKind.FLOAT32: _Log1p(
        least_fraction=0.707107,
        unsplit=from_bits("be95f61f 3ed413d6"),
        near_power=[-3 * 2.0**-24, 0.0],
        series=from_bits("3e178897 3e1cd04f 3e3a3325 3e638e29 3e924925 3ecccccd 3f2aaaab"),
    ),
    ValueKind.FLOAT64: _Log1p(
        least_fraction=0.7071065902709961,
        unsplit=from_bits("bfd2bec3ffffffff 3fda8279ffffffff"),
        near_power=[-3 * 2.0**-21, 2.0**-20 - 2.0**-52],
        series=from_bits(
            "3fc2f112df3e5244 3fc39a09d078c69f 3fc7466496cb03de 3fcc71c51d8e78af "
            "3fd2492494229359 3fd999999997fa04 3fe5555555555593"
        ),
    ),
}

#: Numerators and denominators of erf's rational functions, each for a range of |x|.
_ERF_UNDER_ONE = (
    from_bits("b7c756b1 bbbd1489 bce9528f bea66beb 3e0375d4"),
    from_bits("b684e21a 390aee49 3ba68116 3d852a63 3ecbbbce 3f800000"),
)
_ERF_NEAR_ONE = (
    from_bits("bb0df9c0 3d1151b3 bde31cc2 3ea2fe54 bebe9208 3ed46805 bb1acdc6"),
    from_bits("3c445aa3 3c5f6e13 3e013307 3d931ae7 3f0a5785 3dd9f331 3f800000"),
)
_ERF_UNDER_THREE = (
    from_bits("c11d077e c2a2932b c3389ae7 c322658c c2798057 c128f022 bf31a0b7 bc21a093"),
    from_bits("bd777f97 40d23f7c 42d9451f 43d6810b 442158c9 43d9486f 4309a863 419d35ce 3f800000"),
)
_ERF_UNDER_SIX = (
    from_bits("c3f1c275 c480230b c41f6441 c320a2ea c18e104b bf4c9dd4 bc21a092"),
    from_bits("c1b38712 43ed43a7 451f90ce 4547fdbb 44c01759 43a2e571 41f2b459 3f800000"),
)
_ERF_AT_ONE, _NEARLY_THREE = from_bits("3f58560b 4036db6e")


def _expm1_series(x: Traced) -> Traced:
    series = _EXPM1[x.kind].series
    if x.kind is ValueKind.FLOAT32:
        return horner(x, series)
    square = x * x
    return horner(x, series[4:]) + square * horner(x, series[2:4]) + square * square * horner(x, series[:2])


def expm1(x: Traced) -> Traced:
    own = _EXPM1[x.kind]
    nearest = steps.as_integer(x * LOG2_E + e.copysign(e.constant(0.5, x.kind), x))
    unit_step = steps.as_integer(e.copysign(e.constant(1.0, x.kind), x))
    exponent = e.select(abs(x) < own.least_reduced, 0, e.select(abs(x) < own.least_rounded, unit_step, nearest))
    high = x - exponent.to(x.kind) * _LN2_PARTS[x.kind][0]
    low = exponent.to(x.kind) * _LN2_PARTS[x.kind][1]
    rest = high - low
    lost = (high - rest) - low
    half_square = rest * (rest * 0.5)
    series = _expm1_series(half_square)
    divisor = 3.0 - series * (rest * 0.5)
    curve = half_square * ((series - divisor) / (6.0 - rest * divisor))
    error = (rest * (curve - lost) - lost) - half_square

    # expm1(rest) is rest - error. Each range of the exponent takes the one away at another step.
    unit = power_of_two(-exponent)
    raised = steps.with_exponent_raised
    result = raised(
        e.select(exponent < own.least_large_exponent, (1.0 - unit) - (error - rest), (rest - (error + unit)) + 1.0),
        exponent,
    )
    result = e.select((exponent < -1) | (exponent > 56), raised(1.0 - (error - rest), exponent) - 1.0, result)
    doubled = e.select(rest < -0.25, -2.0 * (error - (rest + 0.5)), 1.0 + 2.0 * (rest - error))
    result = e.select(e.equal(exponent, 1), doubled, result)
    result = e.select(e.equal(exponent, -1), 0.5 * (rest - error) - 0.5, result)
    result = e.select(e.equal(exponent, 0), rest - (rest * curve - half_square), result)
    result = e.select(x > own.greatest, math.inf, e.select(x < -40.0, -1.0, result))
    return e.select(abs(x) >= 2.0 ** -(x.kind.as_format.precision + 1), result, x)


def tanh(x: Traced, expm1: Writer = expm1) -> Traced:
    is_large = abs(x) >= 1.0
    excess = expm1(e.select(is_large, abs(x), -abs(x)) * 2.0)
    size = e.select(is_large, 1.0 - 2.0 / (excess + 2.0), -excess / (excess + 2.0))
    return times_sign(e.select(abs(x) >= 22.0, 1.0, size), x)


def _log1p_series(x: Traced, multiply_add: MultiplyAdd) -> Traced:
    series = _LOG1P[x.kind].series
    if x.kind is ValueKind.FLOAT32:
        return x * horner(x, series)
    square = x * x
    fourth = square * square
    high, middle, low = (multiply_add(x, *series[start : start + 2]) for start in (0, 2, 4))
    return multiply_add(fourth * square, high, multiply_add(fourth, middle, multiply_add(x, series[6], square * low)))


def log1p(x: Traced, multiply_add: MultiplyAdd = steps.unfused) -> Traced:
    own = _LOG1P[x.kind]
    ln2_high, ln2_low = _LN2_PARTS[x.kind]
    is_huge = x >= 2.0**53
    total = e.select(is_huge, x, x + 1.0)
    lost = e.select(is_huge, 0.0, e.select(total >= 2.0, 1.0 - (total - x), x - (total - 1.0)) / total)
    fraction, exponent = steps.split(total, own.least_fraction)
    is_unsplit = (x >= own.unsplit[0]) & (x <= own.unsplit[1])
    whole = e.select(is_unsplit, 0.0, exponent.to(x.kind))
    rest = e.select(is_unsplit, x, fraction - 1.0)
    half_square = 0.5 * rest * rest
    ratio = rest / (2.0 + rest)
    series = ratio * (half_square + _log1p_series(ratio * ratio, multiply_add))
    low = multiply_add(whole, ln2_low, lost)
    is_near_power = (rest >= own.near_power[0]) & (rest <= own.near_power[1])
    curve = e.select(is_near_power, half_square * multiply_add(rest, -2 / 3, 1.0) - low, half_square - (series + low))
    of_split = multiply_add(whole, ln2_high, rest - curve)
    result = e.select(e.equal(whole, 0.0), rest - (half_square - series), of_split)
    return steps.with_ends_of_log(total, e.select(abs(x) < 2.0**-29, x - x * x * 0.5, result))


def _rational(x: Traced, polynomials: tuple[list[float], list[float]]) -> Traced:
    return horner(x, polynomials[0]) / horner(x, polynomials[1])


def erff(x: Traced) -> Traced:
    size = abs(x)
    tiny = 0.0625 * (16.0 * size + 16 * _ERF_UNDER_ONE[0][-1] * size)  # scaled, so that the product is not subnormal
    small = e.select(size < 2.0**-28, tiny, size + size * _rational(size * size, _ERF_UNDER_ONE))
    middle = _ERF_AT_ONE + _rational(size - 1.0, _ERF_NEAR_ONE)
    inverse = 1.0 / (size * size)
    bend = e.select(size < _NEARLY_THREE, _rational(inverse, _ERF_UNDER_THREE), _rational(inverse, _ERF_UNDER_SIX))
    head = (size.reinterpreted() & -(2**12)).reinterpreted()  # whose square is exact
    tail = glibc.expf_with_fma(-head * head - 0.5625) * glibc.expf_with_fma((head - size) * (head + size) + bend)
    large = e.select(size >= 6.0, 1.0, 1.0 - tail / size)
    return times_sign(e.select(size >= 1.25, large, e.select(size >= 0.84375, middle, small)), x)


_expm1_with_fma = compiled(expm1, Compiler.GCC)

ALGORITHMS = [
    Algorithm("expm1", "glibc's expm1f", expm1),
    Algorithm("log1p", "glibc's log1pf", log1p),
    Algorithm("tanh", "glibc's tanhf", tanh),
    Algorithm("erf", "glibc's erff", erff),
    Algorithm("expm1", "glibc's expm1, with FMA", _expm1_with_fma, ValueKind.FLOAT64),
    Algorithm("expm1", "glibc's expm1, without FMA", expm1, ValueKind.FLOAT64),
    Algorithm("log1p", "glibc's log1p, with FMA", partial(log1p, multiply_add=e.fma), ValueKind.FLOAT64),
    Algorithm("log1p", "glibc's log1p, without FMA", log1p, ValueKind.FLOAT64),
    Algorithm("tanh", "glibc's tanh, with FMA", partial(tanh, expm1=_expm1_with_fma), ValueKind.FLOAT64),
    Algorithm("tanh", "glibc's tanh, without FMA", tanh, ValueKind.FLOAT64),
]
