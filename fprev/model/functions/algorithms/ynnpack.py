"""The functions of YNNPACK, to which XLA hands the steps that are fused with a large reduction or product."""

import math

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import steps
from fprev.model.functions.algorithms.algorithm import Algorithm
from fprev.model.functions.algorithms.steps import LOG2_E, from_bits, horner
from fprev.model.functions.expressions import Traced, fma

_LOWEST, _HIGHEST, _LN2_HIGH, _LN2_LOW = from_bits("c2b00f34 42b17218 3f317200 35bfbe8e")
# The even and the odd part of (expm1(r) - r) / r^2.
_EVEN = from_bits("b85127e0 3ab93cac 3d2aa994 3efffffe")
_ODD = from_bits("396ecce9 3c08629e 3e2aaad2")


def expf(x: Traced) -> Traced:
    """That of jaxlib 0.10 with FMA, under flush-to-zero. It overflows from 2^127.5 on."""
    held = e.at_most(e.at_least(x, _LOWEST), _HIGHEST)
    whole = steps.nearest_whole(held, LOG2_E, steps.unfused)
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, held))
    square = rest * rest
    curve = fma(rest, horner(square, _ODD, fma), horner(square, _EVEN, fma))
    power = steps.power_of_two(steps.as_integer(whole))
    return e.select(whole > 127.0, math.inf, e.flushed(fma(fma(square, curve, rest), power, power)))


ALGORITHMS = [Algorithm("exp", "YNNPACK's exp", expf)]
