"""The functions of PyTorch's own vector class, for AVX2 and AVX-512."""

from functools import partial

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import onednn, sleef
from fprev.model.functions.algorithms.algorithm import Algorithm
from fprev.model.functions.algorithms.steps import LOG2_E, horner, saturated
from fprev.model.functions.expressions import Traced, fma
from fprev.model.functions.routine import ValueKind

_CORRECTION = (-0.079204240219773236, -0.22433836478672356, 0.30354260500649682, 0.00010703434948458272)


def fexp_u20(x: Traced) -> Traced:
    """By Malossi's method: a corrected multiple of x, as an integer, is the result's bits. NaN gives -0."""
    exponent = x * LOG2_E
    corrected = exponent - horner(exponent - e.floor(exponent), _CORRECTION, fma)
    power = fma(corrected, 2.0**23, 127 * 2.0**23).to(ValueKind.INT32).reinterpreted()
    return saturated(x, power, onednn.LOG_OF_LEAST, onednn.LOG_OF_GREATEST)


ALGORITHMS = [
    Algorithm("exp", "PyTorch's fexp_u20", fexp_u20),
    Algorithm("erf", "PyTorch's polynomial erf", partial(onednn.erf_by_exp, exp=sleef.expf)),
]
