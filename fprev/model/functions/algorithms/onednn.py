"""The functions that oneDNN writes into its kernels, for AVX2 and AVX-512. PyTorch's exact GELU is one of them."""

import math

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import steps
from fprev.model.functions.algorithms.algorithm import Algorithm, Writer
from fprev.model.functions.algorithms.steps import LN2, LOG2_E, from_bits, horner, times_sign
from fprev.model.functions.expressions import Traced, fma

LOG_OF_LEAST, LOG_OF_GREATEST = from_bits("c2aeac50 42b17218")  # of the normal numbers
_EXP = from_bits("3c07cfce 3d2b9d0d 3e2aad40 3efffee3 3f7ffffb 3f800000")
_ERF = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_TANH_IS_X, _TANH_IS_ONE, _GELU_IS_LINEAR = from_bits("39ddb3d7 41102cb3 40b15cee")
_GELU_INTERVALS_START = 0.12500001  # the next float32 after an eighth: each interval holds its upper end


def expf(x: Traced) -> Traced:
    """It takes NaN for a large number, and gives zero for results under about 2^-125.5."""
    held = e.at_least(e.select(x < LOG_OF_GREATEST, x, LOG_OF_GREATEST), LOG_OF_LEAST)
    whole = e.floor(held * LOG2_E + 0.5)
    return horner(fma(whole, -LN2, held), _EXP, fma) * steps.power_of_two(steps.as_integer(whole) - 1) * 2.0


def erf_by_exp(x: Traced, exp: Writer) -> Traced:
    """By Abramowitz and Stegun's formula 7.1.26, whose error is small beside one, and not beside the result."""
    inverse = 1.0 / fma(abs(x), 0.3275911, 1.0)
    return times_sign(fma(-exp(-(x * x)) * inverse, horner(inverse, _ERF, fma), 1.0), x)


def tanhf(x: Traced) -> Traced:
    size = abs(x)
    start = (size.reinterpreted() & -(2**22)).reinterpreted()
    curve = horner(size - start, steps.row_of("onednn_tanh", steps.interval_of(size, 2.0**-12, 1)), fma)
    return times_sign(e.select(size >= _TANH_IS_X, e.select(size >= _TANH_IS_ONE, 1.0, curve), size), x)


def sigmoid(x: Traced) -> Traced:
    power = expf(-abs(x))
    of_negative = power / (power + 1.0)
    return e.select(x.reinterpreted() < 0, of_negative, 1.0 - of_negative)


def gelu_by_exp(x: Traced) -> Traced:
    half = x * 0.5
    return fma(erf_by_exp(x * steps.ROOT_OF_HALF, expf), half, half)


def gelu_by_table(x: Traced) -> Traced:
    size = abs(x)
    interval = steps.interval_of(e.select(size > _GELU_IS_LINEAR, math.inf, size), _GELU_INTERVALS_START, 2)
    return x * (times_sign(horner(size, steps.row_of("onednn_gelu", interval), fma), x) + 1.0) * 0.5


ALGORITHMS = [
    Algorithm("exp", "PyTorch's exp_u20, which is oneDNN's exp", expf),
    Algorithm("tanh", "oneDNN's tanh", tanhf),
    Algorithm("sigmoid", "oneDNN's sigmoid", sigmoid),
    Algorithm("gelu", "oneDNN's GELU for AVX-512", gelu_by_table),
    Algorithm("gelu", "oneDNN's GELU for AVX2", gelu_by_exp),
]
