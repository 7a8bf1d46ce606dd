"""The steps of softmax, norms and attention, around their sums. Each sum is one chain of float64 additions."""

import numpy as np

from fprev.model.functions.algorithms.portable import decay
from fprev.model.functions.expressions import Traced, at_least, equal, fma, select, sqrt
from fprev.model.functions.references import WIDE_FUNCTIONS
from fprev.model.portable.steps import exact_in_float32, exact_in_float64, in_float32, in_float64

_LOWEST = float(np.finfo(np.float32).min)
_log = WIDE_FUNCTIONS["log"]


def _twice(value: Traced) -> tuple[Traced, Traced]:
    """Once to be stored, and once to be summed."""
    return value, value


TERM = exact_in_float32(lambda x: x)
SIZE = exact_in_float32(lambda x: abs(x))
SQUARE = exact_in_float64(lambda x: x * x)
SQUARED_DISTANCE = exact_in_float64(lambda x, mean: (x - mean) * (x - mean))
PRODUCT = exact_in_float32(lambda x, y: x * y)

DECAYED = in_float32(lambda x, top: decay(x - top))
WEIGHT = in_float32(lambda x, top: _twice(decay(x - top)))
SHARE = exact_in_float32(lambda weight, total: weight / total)
LOG_SHARE = in_float32(lambda x, top, log_total: (x - top) - log_total)
SOFTMAX_GRADIENT = exact_in_float32(lambda gradient, y, total: y * (gradient - total))
LOG_SOFTMAX_GRADIENT = in_float32(lambda gradient, y, total: fma(-decay(y), total, gradient))

SCORE = in_float32(lambda product, scale, mask: fma(product, scale, mask))
#: A query whose keys are all masked has weights of zero, a result of zero, and a log-sum of zero.
KEY_WEIGHT = in_float32(lambda score, top: _twice(decay(score - at_least(top, _LOWEST))))
ATTENDED = in_float32(lambda values, total: select(equal(total, 0.0), 0.0, values / total))
LOG_SUM = in_float64(lambda top, total: select(equal(total, 0.0), 0.0, top + _log(total)))
SCORE_GRADIENT = in_float32(lambda weight, of_weight, total, scale: weight * (of_weight - total) * scale)

#: Float64 holds each square exactly, and has bits to spare for what the variance cancels.
MOMENTS = in_float64(lambda x: (x, x * x))


@in_float64
def STATISTICS(mean: Traced, mean_square: Traced, epsilon: Traced) -> tuple[Traced, Traced, Traced]:
    """The mean, the reciprocal of the deviation, and the variance."""
    variance = at_least(fma(-mean, mean, mean_square), 0.0)
    return mean, 1 / sqrt(variance + epsilon), variance


RECIPROCAL_DEVIATION = in_float64(lambda variance, epsilon: 1 / sqrt(variance + epsilon))
NORMALISED = in_float32(lambda x, mean, reciprocal, weight, bias: fma((x - mean) * reciprocal, weight, bias))


@in_float32
def NORM_GRADIENT_TERMS(gradient: Traced, x: Traced, mean: Traced, reciprocal: Traced, weight: Traced) -> list[Traced]:
    weighted = gradient * weight
    return [weighted, weighted * ((x - mean) * reciprocal)]


@in_float32
def NORM_GRADIENT(
    gradient: Traced, x: Traced, mean: Traced, reciprocal: Traced, weight: Traced, level: Traced, tilt: Traced
) -> Traced:
    """``level`` and ``tilt`` are the means of those two terms."""
    return fma((mean - x) * reciprocal, tilt, gradient * weight - level) * reciprocal


@exact_in_float32
def ADAM(
    weight: Traced,
    gradient: Traced,
    mean: Traced,
    mean_square: Traced,
    first_rate: Traced,
    second_rate: Traced,
    kept: Traced,
    step: Traced,
    root_correction: Traced,
    epsilon: Traced,
) -> tuple[Traced, Traced, Traced]:
    """The new weight and its two running means. Each rate is one minus a beta."""
    mean = fma(gradient - mean, first_rate, mean)
    mean_square = fma(gradient * gradient - mean_square, second_rate, mean_square)
    return weight * kept - step * mean / (sqrt(mean_square) / root_correction + epsilon), mean, mean_square
