"""Portable mode's own: the functions that a model spends its time in. They work in float32, to about one ulp."""

import math

from fprev.model.functions.algorithms.algorithm import Algorithm
from fprev.model.functions.algorithms.steps import LN2, LOG2_E, horner
from fprev.model.functions.expressions import Operand, Traced, at_least, at_most, fma, select

#: Adding this leaves a number's whole part in the last bits, with float32's bias.
_SHIFTER = 1.5 * 2**23 + 127
_LN2_HIGH = 0.693145751953125  # short, so that its multiples are exact
#: Fitted for the least greatest relative error, from -ln 2 / 2 to ln 2 / 2.
_EXPONENTIAL = (0.00138144649, 0.00836878084, 0.0416683927, 0.166665196, 0.49999994, 1.0, 1.0)
#: The logarithm of the normal distribution's upper tail, fitted for the least greatest error in GELU.
_LOG_OF_THE_TAIL = (
    *(-9.48403567e-07, 1.55577418e-05, -7.54890862e-05, -0.000218703499, 0.00505014509),
    *(-0.0364891067, -0.318266749, -0.797889173, -0.693147123),
)
_END_OF_THE_TAIL = 14.0
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715


def decay(x: Traced) -> Traced:
    """The exponential, for an x up to 88. Below -87 it is zero, and so never subnormal."""
    shifted = fma(x, LOG2_E, _SHIFTER)
    whole = shifted - _SHIFTER
    rest = fma(whole, _LN2_HIGH - LN2, fma(whole, -_LN2_HIGH, x))
    power = (shifted.reinterpreted() << 23).reinterpreted()
    return select(x < -87.0, 0.0, polynomial(rest, _EXPONENTIAL) * power)


def polynomial(x: Traced, coefficients: tuple[float, ...]) -> Traced:
    """The highest coefficient comes first."""
    return horner(x, coefficients, lambda base, total, addend: fma(total, base, addend))


def logistic(x: Traced) -> Traced:
    small = decay(-abs(x))
    return select(x < 0.0, small, 1.0) / (1 + small)


def normal_tail(size: Traced) -> Traced:
    return decay(polynomial(size, _LOG_OF_THE_TAIL))


def gelu(x: Traced) -> Traced:
    size = at_most(abs(x), _END_OF_THE_TAIL)
    return at_least(x, 0.0) - size * normal_tail(size)


def gelu_slope(x: Traced) -> Traced:
    size = at_most(abs(x), _END_OF_THE_TAIL)
    density = decay(size * size * -0.5) * (1 / math.sqrt(2 * math.pi))
    below_zero = normal_tail(size) - size * density
    return select(x < 0.0, below_zero, 1 - below_zero)


def _gated_slope(x: Traced, logit: Traced, of_the_logit: Operand) -> Traced:
    """That of x times the logistic function of ``logit``."""
    small = decay(-abs(logit))
    return fma(x * (small / ((1 + small) * (1 + small))), of_the_logit, logistic(logit))


def _gelu_logit(x: Traced) -> Traced:
    return x * fma(x * x, _CUBIC * _LINEAR, _LINEAR)


def gelu_tanh(x: Traced) -> Traced:
    return x * logistic(_gelu_logit(x))


def gelu_tanh_slope(x: Traced) -> Traced:
    return _gated_slope(x, _gelu_logit(x), fma(x * x, 3 * _CUBIC * _LINEAR, _LINEAR))


def silu(x: Traced) -> Traced:
    return x * logistic(x)


def silu_slope(x: Traced) -> Traced:
    return _gated_slope(x, x, 1.0)


ALGORITHMS = [
    Algorithm("exp", "portable mode's decay", decay),
    Algorithm("gelu", "portable mode's GELU", gelu),
    Algorithm("gelu_tanh", "portable mode's GELU by tanh", gelu_tanh),
    Algorithm("silu", "portable mode's SiLU", silu),
]
