"""Elementwise functions, under PyTorch's names. Most are worked out in float64, to about 40 bits, and then rounded."""

import math

from fprev.model.functions.algorithms import portable as fast
from fprev.model.functions.algorithms.steps import times_sign, with_ends_of_pow
from fprev.model.functions.expressions import Traced, at_least, at_most, copysign, equal, fma, rint, select, sqrt
from fprev.model.functions.references import WIDE_FUNCTIONS
from fprev.model.portable.steps import PortableSteps, exact_in_float32, exact_in_float64, in_float32, in_float64

_exp, _expm1, _log, _log1p, _tanh, _erf, _sigmoid, _cos = (
    WIDE_FUNCTIONS[name] for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "cos")
)
_HUGE = 1e100  # stands for infinity, but can be squared
_HALVINGS = 3  # of an angle, before its series is used
_ERFC_FRACTION_DEPTH = 40


def _atan(x: Traced) -> Traced:
    tangent = at_most(abs(x), _HUGE)
    for _ in range(_HALVINGS):
        tangent = tangent / (1 + sqrt(fma(tangent, tangent, 1.0)))
    series = tuple((-1) ** k / (2 * k + 1) * 2**_HALVINGS for k in reversed(range(10)))
    return copysign(tangent * fast.polynomial(tangent * tangent, series), x)


def _atan2(y: Traced, x: Traced) -> Traced:
    is_diagonal = equal(abs(x), math.inf) & equal(abs(y), math.inf)
    slope = select(equal(y, 0.0) & equal(x, 0.0), 0.0, select(is_diagonal, 1.0, abs(y / x)))
    angle = _atan(slope)
    return copysign(select(x.reinterpreted() < 0, math.pi - angle, angle), y)


def _erfc(x: Traced) -> Traced:
    """Past 2, where 1 - erf loses its digits, by Laplace's continued fraction."""
    fraction = x
    for depth in range(_ERFC_FRACTION_DEPTH, 0, -1):
        fraction = x + (depth / 2) / fraction
    return select(x > 2.0, _exp(-(x * x)) / (fraction * math.sqrt(math.pi)), 1 - _erf(x))


def _erfinv(y: Traced) -> Traced:
    """By Newton's method on the logarithm of erfc, which is concave, from a start that is too high."""
    wanted = _log1p(-abs(y))
    x = sqrt(-wanted)
    for _ in range(5):
        tail = _erfc(x)
        x = fma((_log(tail) - wanted) * tail, _exp(x * x) * (math.sqrt(math.pi) / 2), x)
    series = y * fma(y * y, math.pi / 12, 1.0) * (math.sqrt(math.pi) / 2)
    return select(abs(y) < 1e-3, series, copysign(select(equal(abs(y), 1.0), math.inf, x), y))


def _asinh(x: Traced) -> Traced:
    size = abs(x)
    logarithm = _log1p(size + size * size / (1 + sqrt(fma(size, size, 1.0))))
    return select(size < math.inf, copysign(logarithm, x), x)


def _softplus(x: Traced) -> Traced:
    return at_least(x, 0.0) + _log1p(_exp(-abs(x)))


def _mish_slope(x: Traced) -> Traced:
    gate = _tanh(_softplus(x))
    return fma(x * _sigmoid(x), 1 - gate * gate, gate)


def _power(x: Traced, y: Traced) -> Traced:
    return with_ends_of_pow(x, y, _exp(y * _log(abs(x))))


def _times_log(x: Traced, logarithm: Traced, y: Traced) -> Traced:
    return select(equal(x, 0.0) & equal(y, y), 0.0, x * logarithm)


def _lerp(start: Traced, end: Traced, weight: Traced) -> Traced:
    """It goes from the nearer end, and so meets both exactly."""
    return select(abs(weight) < 0.5, fma(weight, end - start, start), fma(weight - 1, end - start, end))


def _sinc(x: Traced) -> Traced:
    turns = rint(x)
    angle = (x - turns) * math.pi
    series = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(9)))
    sine = times_sign(angle * fast.polynomial(angle * angle, series), 0.25 - abs(turns * 0.5 - rint(turns * 0.5)))
    return select(equal(x, 0.0), 1.0, sine / (x * math.pi))


_OF_IEEE_STEPS = ("sqrt", "rsqrt", "reciprocal")

#: Those whose arguments are PyTorch's own, in its order.
FUNCTIONS: dict[str, PortableSteps] = {
    **{name: in_float64(write) for name, write in WIDE_FUNCTIONS.items()},
    **{name: exact_in_float64(WIDE_FUNCTIONS[name]) for name in _OF_IEEE_STEPS},
    "atan": in_float64(_atan),
    "atan2": in_float64(_atan2),
    "asin": in_float64(lambda x: _atan(x / sqrt((1 - x) * (1 + x)))),
    "acos": in_float64(lambda x: 2 * _atan(sqrt((1 - x) / (1 + x)))),
    "asinh": in_float64(_asinh),
    "acosh": in_float64(lambda x: _log(x + sqrt(x - 1) * sqrt(x + 1))),
    "atanh": in_float64(lambda x: 0.5 * (_log1p(x) - _log1p(-x))),
    "erfc": in_float64(_erfc),
    "erfinv": in_float64(_erfinv),
    "sinc": in_float64(_sinc),
    "hypot": in_float64(
        lambda x, y: select(equal(abs(x), math.inf) | equal(abs(y), math.inf), math.inf, sqrt(fma(x, x, y * y)))
    ),
    "xlogy": in_float64(lambda x, y: _times_log(x, _log(y), y)),
    "special_xlog1py": in_float64(lambda x, y: _times_log(x, _log1p(y), y)),
    "mish": in_float64(lambda x: x * _tanh(_softplus(x))),
    "silu": in_float32(fast.silu),
    "lerp": exact_in_float32(_lerp),
    "silu_backward": in_float32(lambda gradient, x: gradient * fast.silu_slope(x)),
    "mish_backward": in_float64(lambda gradient, x: gradient * _mish_slope(x)),
    "tanh_backward": exact_in_float32(lambda gradient, y: gradient * fma(-y, y, 1.0)),
    "sigmoid_backward": exact_in_float32(lambda gradient, y: gradient * (1 - y) * y),
}

#: By PyTorch's argument `approximate`.
GELU = {"none": in_float32(fast.gelu), "tanh": in_float32(fast.gelu_tanh)}
GELU_GRADIENT = {
    "none": in_float32(lambda gradient, x: gradient * fast.gelu_slope(x)),
    "tanh": in_float32(lambda gradient, x: gradient * fast.gelu_tanh_slope(x)),
}
POWER = in_float64(_power)
#: By the exponent, where that is a number.
SIMPLE_POWERS = {
    1: exact_in_float32(lambda x: x),
    2: exact_in_float32(lambda x: x * x),
    3: exact_in_float32(lambda x: x * x * x),
    0.5: FUNCTIONS["sqrt"],
    -0.5: FUNCTIONS["rsqrt"],
    -1: FUNCTIONS["reciprocal"],
    -2: exact_in_float64(lambda x: 1 / (x * x)),
}
SOFTPLUS = in_float64(lambda x, beta, threshold: select(x * beta > threshold, x, _softplus(x * beta) / beta))
SOFTPLUS_GRADIENT = in_float64(
    lambda gradient, x, beta, threshold: select(x * beta > threshold, gradient, gradient * _sigmoid(x * beta))
)
LOG_SIGMOID = in_float64(lambda x: -_softplus(-x))
LOG_SIGMOID_GRADIENT = in_float64(lambda gradient, x: gradient * _sigmoid(-x))
ELU = in_float64(lambda x, alpha, scale, input_scale: select(x > 0.0, x, _expm1(x * input_scale) * alpha) * scale)
LEAKY_RELU = exact_in_float32(lambda x, slope: select(x > 0.0, x, x * slope))

SCALED_SUM = exact_in_float32(lambda x, y, factor: fma(y, factor, x))
PLUS_PRODUCT = exact_in_float32(lambda x, y, z, factor: fma(y * factor, z, x))
PLUS_QUOTIENT = exact_in_float32(lambda x, y, z, factor: x + y * factor / z)
WEIGHTED_SUM = exact_in_float32(lambda x, of_x, y, of_y: fma(x, of_x, y * of_y))
ALONG_A_LINE = exact_in_float64(lambda position, step, start: fma(position, step, start))

#: Of draws from 0 up to 1.
NORMAL = in_float64(lambda u, v, mean, deviation: fma(sqrt(-2 * _log1p(-u)) * _cos(v * math.tau), deviation, mean))
EXPONENTIAL = in_float64(lambda u, rate: -_log1p(-u) / rate)
