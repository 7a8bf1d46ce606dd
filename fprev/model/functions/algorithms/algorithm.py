"""An entry of the catalogue, and the steps that most algorithms share."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms.contraction import Compiler, contracted
from fprev.model.functions.expressions import Operand, Value
from fprev.model.functions.routine import Kind, Routine

SINGLE = (Kind.FLOAT32,)
LN2 = math.log(2)
LOG2_E = 1.4426950408889634

MultiplyAdd = Callable[[Operand, Operand, Operand], Value]


class Algorithm(NamedTuple):
    """How one library computes one function."""

    function: str
    name: str
    write: Callable[..., Value]
    kinds: tuple[Kind, ...] = SINGLE
    fused_by: Compiler | None = None  #: which turns its products and sums into FMAs
    flushes: bool = False  #: whether it runs under flush-to-zero

    def routine(self, kind: Kind) -> Routine:
        routine = e.traced(self.name, self.write, kind)
        if self.fused_by:
            routine = contracted(routine, self.fused_by)
        return e.flushing(routine) if self.flushes else routine


def with_and_without_fma(algorithm: Algorithm, compiler: Compiler) -> list[Algorithm]:
    """The algorithm as this compiler builds it for a processor that has FMA, and for one that has none."""
    return [
        algorithm._replace(name=f"{algorithm.name}, with FMA", fused_by=compiler),
        algorithm._replace(name=f"{algorithm.name}, without FMA"),
    ]


def unfused(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, with two roundings."""
    product = a * b
    assert isinstance(product, Value)
    return product + c


def horner(x: Value, coefficients: Sequence[Operand], multiply_add: MultiplyAdd = unfused) -> Value:
    """A polynomial, whose highest coefficient comes first."""
    total = multiply_add(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = multiply_add(total, x, coefficient)
    return total


def from_hex(text: str) -> list[float]:
    return [float.fromhex(each) for each in text.split()]


def from_bits(text: str) -> list[float]:
    """The float32 numbers whose bits are these hexadecimal words."""
    return [float(each) for each in np.frombuffer(bytes.fromhex(text), ">f4")]


def power_of_two(exponent: Value) -> Value:
    """The float that is as wide as this integer and has it for its exponent. One below the least gives zero."""
    format = exponent.kind.twin.as_format
    return ((exponent + format.max_exponent) << (format.precision - 1)).reinterpreted()


def scaled(x: Value, exponent: Value) -> Value:
    """x times two to this power, in two steps, so that the result may be subnormal or overflow."""
    half = exponent >> 1
    return x * power_of_two(half) * power_of_two(exponent - half)


def split(x: Value, least: float) -> tuple[Value, Value]:
    """The fraction from ``least`` up to twice that, and the integer exponent, of a positive finite number."""
    format = x.kind.as_format
    is_subnormal = x < 2.0**format.min_exponent
    bits = e.select(is_subnormal, x * 2.0**format.precision, x).reinterpreted()
    exponent = (bits - e.constant(least, x.kind).reinterpreted()) >> (format.precision - 1)
    fraction = (bits - (exponent << (format.precision - 1))).reinterpreted()
    return fraction, e.select(is_subnormal, exponent - format.precision, exponent)


def saturated(x: Value, power: Value, lowest: float, highest: float) -> Value:
    """An exponential: zero where x is under ``lowest``, and infinite where it is over ``highest``."""
    return e.select(x < lowest, 0.0, e.select(x > highest, math.inf, power))


def with_ends_of_log(x: Value, logarithm: Value) -> Value:
    """A logarithm that is also right where x is zero, negative, infinite or NaN."""
    of_positive = e.select(x < math.inf, logarithm, x)
    return e.select(e.equal(x, 0.0), -math.inf, e.select(x < 0.0, math.nan, of_positive))
