"""SLEEF's vector functions, which PyTorch's vectorized kernels call. AVX2 and AVX-512 give the same bits."""

from functools import partial

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms.algorithm import (
    LOG2_E,
    Algorithm,
    MultiplyAdd,
    horner,
    saturated,
    scaled,
    split,
    unfused,
    with_ends_of_log,
)
from fprev.model.functions.algorithms.pairs import Pair, full_sum, product, quick_sum, quotient
from fprev.model.functions.expressions import Value, fma
from fprev.model.functions.routine import Kind

_LN2_PARTS = (0.693145751953125, 1.428606765330187045e-06)  # the first is short, so that its multiples are exact
_LN2 = Pair.of(0.69314718246459960938, -1.904654323148236017e-09, Kind.FLOAT32)
_EXP = (1.98527617612853646e-4, 1.39304355252534151e-3, 8.33336077630519867e-3, 0.0416664853692054749, 1 / 6, 0.5)
_LOG = (0.3027294874, 0.3996108174, 0.6666694880)


def expf(x: Value, multiply_add: MultiplyAdd = fma) -> Value:
    whole = e.rint(x * LOG2_E)
    rest = multiply_add(whole, -_LN2_PARTS[1], multiply_add(whole, -_LN2_PARTS[0], x))
    power = 1.0 + multiply_add(rest * rest, horner(rest, _EXP, multiply_add), rest)
    return saturated(x, scaled(power, whole.to(Kind.INT32)), -104.0, 100.0)


def logf(x: Value) -> Value:
    fraction, exponent = split(x, 0.75)
    ratio = quotient(full_sum(-1.0, fraction), full_sum(1.0, fraction))
    square = ratio.high * ratio.high
    leading = quick_sum(product(_LN2, exponent.to(x.kind)), ratio.scaled(2.0))
    return with_ends_of_log(x, quick_sum(leading, square * ratio.high * horner(square, _LOG, fma)).rounded())


ALGORITHMS = [
    Algorithm("exp", "SLEEF's expf, with FMA", expf),
    Algorithm("exp", "SLEEF's expf, without FMA", partial(expf, multiply_add=unfused)),
    Algorithm("log", "SLEEF's logf, with FMA", logf),
]
