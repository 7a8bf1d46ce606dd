"""The steps that the algorithms share: polynomials, exponents, tables and the ends of a function's range."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources

import numpy as np

from fprev.model.functions import expressions as e
from fprev.model.functions.expressions import Operand, Traced
from fprev.model.functions.routine import Table, ValueKind
from fprev.model.numerics.formats import Array

LN2 = 0.6931471805599453
LOG2_E = 1.4426950408889634
ROOT_OF_HALF = 0.7071067811865476
ROOT_OF_TWO_OVER_PI = 0.7978845608028654

MultiplyAdd = Callable[[Traced, Operand, Operand], Traced]


def unfused(a: Traced, b: Operand, c: Operand) -> Traced:
    return a * b + c


def horner(x: Traced, coefficients: Sequence[Operand], multiply_add: MultiplyAdd = unfused) -> Traced:
    """A polynomial, whose highest coefficient comes first."""
    total = multiply_add(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = multiply_add(x, total, coefficient)
    return total


def estrin(x: Traced, coefficients: Sequence[Operand]) -> Traced:
    """The same polynomial with FMA, by pairs of coefficients from the lowest, and then pairs of those."""
    if len(coefficients) == 2:
        return e.fma(x, *coefficients)
    odd = len(coefficients) % 2
    pairs = [e.fma(x, *coefficients[start : start + 2]) for start in range(odd, len(coefficients), 2)]
    return estrin(x * x, [*coefficients[:odd], *pairs])


def _floats(words: Sequence[str]) -> Array:
    size = len(words[0]) // 2
    return np.frombuffer(bytes.fromhex("".join(words)), f">f{size}").astype(f"f{size}")


def from_bits(words: str) -> list[float]:
    """The floats whose bits are these hexadecimal words, of 8 digits each or of 16."""
    return [float(each) for each in _floats(words.split())]


@cache
def columns(name: str) -> list[Table]:
    """Those of a file in `tables/`, which has a row of hexadecimal words on each line."""
    lines = (resources.files(__package__) / "tables" / f"{name}.txt").read_text("ascii").splitlines()
    rows = [line.split() for line in lines if not line.startswith("#")]
    return [Table(_floats(column)) for column in zip(*rows, strict=True)]


def row_of(name: str, index: Traced) -> list[Traced]:
    """A row of a file in `tables/`, or the nearest one that it has."""
    return [e.lookup(column, index.to(ValueKind.INT32)) for column in columns(name)]


def interval_of(x: Traced, start: float, bits: int) -> Traced:
    """How many intervals lie between ``start`` and a positive x, if this many bits of the fraction choose one."""
    distance = x.reinterpreted() - e.constant(start, x.kind).reinterpreted()
    return distance >> (x.kind.as_format.precision - 1 - bits)


def nearest_whole(x: Traced, factor: float, multiply_add: MultiplyAdd = e.fma) -> Traced:
    """That nearest to a product, found by adding a number whose last bit is worth one."""
    shifter = 1.5 * 2.0 ** (x.kind.as_format.precision - 1)
    return multiply_add(x, factor, shifter) - shifter


def as_integer(whole: Traced) -> Traced:
    return whole.to(whole.kind.twin)


def power_of_two(exponent: Traced) -> Traced:
    """The float that is as wide as this integer and has it for its exponent. One below the least gives zero."""
    format = exponent.kind.twin.as_format
    return ((exponent + format.max_exponent) << (format.precision - 1)).reinterpreted()


def scaled(x: Traced, exponent: Traced) -> Traced:
    """x times two to this power, in two steps, so that the result may be subnormal or overflow."""
    half = exponent >> 1
    return x * power_of_two(half) * power_of_two(exponent - half)


def with_exponent_raised(x: Traced, by: Traced) -> Traced:
    """x times two to this power, if the result is a normal number."""
    return (x.reinterpreted() + (by << (x.kind.as_format.precision - 1))).reinterpreted()


def split(x: Traced, least: float) -> tuple[Traced, Traced]:
    """The fraction from ``least`` up to twice that, and the integer exponent, of a positive finite number."""
    format = x.kind.as_format
    lift = format.precision - 1
    is_subnormal = x < 2.0**format.min_exponent
    normal = e.select(is_subnormal, x * 2.0**lift, x)
    exponent = interval_of(normal, least, 0)
    return with_exponent_raised(normal, -exponent), e.select(is_subnormal, exponent - lift, exponent)


def times_sign(x: Traced, sign: Traced) -> Traced:
    return e.select(sign.reinterpreted() < 0, -x, x)


def saturated(x: Traced, power: Traced, lowest: float, highest: float) -> Traced:
    """An exponential: zero where x is under ``lowest``, and infinite where it is over ``highest``."""
    return e.select(x < lowest, 0.0, e.select(x > highest, math.inf, power))


def with_ends_of_log(x: Traced, logarithm: Traced) -> Traced:
    """A logarithm that is also right where x is zero, negative, infinite or NaN."""
    of_positive = e.select(x < math.inf, logarithm, x)
    return e.select(e.equal(x, 0.0), -math.inf, e.select(x < 0.0, math.nan, of_positive))


def with_ends_of_pow(x: Traced, y: Traced, power_of_size: Traced) -> Traced:
    """x to the power y by the rules of C, given |x| to that power where both are finite and x is not zero."""
    is_whole = e.equal(e.rint(y), y)
    is_odd = is_whole & (e.equal(e.rint(y * 0.5), y * 0.5) ^ 1)
    is_extreme = e.equal(x, 0.0) | e.equal(abs(x), math.inf) | e.equal(abs(y), math.inf)
    extreme = e.select((abs(x) < 1.0) ^ (y < 0.0), 0.0, e.constant(math.inf, x.kind))
    size = e.select(e.equal(abs(x), 1.0), 1.0, e.select(is_extreme, extreme, power_of_size))
    is_undefined = e.is_nan(x) | e.is_nan(y) | ((x < 0.0) & (x > -math.inf) & (is_whole ^ 1))
    power = e.select(is_undefined, math.nan, e.select(is_odd, times_sign(size, x), size))
    return e.select(e.equal(x, 1.0) | e.equal(y, 0.0), 1.0, power)
