"""NumPy's own vector functions. AVX2 and AVX-512 give the same bits."""

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import glibc, steps
from fprev.model.functions.algorithms.algorithm import Algorithm
from fprev.model.functions.algorithms.steps import LN2, LOG2_E, as_integer, from_bits, horner
from fprev.model.functions.expressions import Traced, fma
from fprev.model.functions.routine import ValueKind

#: Inputs on which exp would differ if a compiler fused its first product into the rounding.
PARTING_BUILDS = (7.278045654296875, 36.390228271484375)

_LN2_PARTS = (6.93145752e-1, 1.42860677e-6)
_EXP_ABOVE = (5.0827625276e-4, 6.7578969905e-3, 5.1145120816e-2, 0.24736154349, 0.72576646132, 1.0)
_EXP_BELOW = (2.1595093757e-2, -0.27423353904, 1.0)
_LOG_ABOVE = (2.5899791179e-2, 0.38088377414, 1.4800006336, 2.1126775431, 1.0, 0.0)
_LOG_BELOW = (5.8750954031e-3, 0.15464763750, 0.98649429585, 2.4530060718, 2.6126775431, 1.0)
_LEAST_FRACTION = 0.70710683  # the next float32 after the root of a half
_QUARTER_TURN_PARTS = from_bits("3fc90fd8 34a8885a 27c234c4")
_SIN = from_bits("363e9dde b95035dd 3c0888cd be2aaaab 00000000")
_COS = from_bits("37cc730b bab6036e 3d2aaa9e bf000000 3f800000")
#: Where tanh's intervals start, and how many bits of the fraction choose one.
_TANH_INTERVALS = {ValueKind.FLOAT32: (0.046875, 2), ValueKind.FLOAT64: (0.125, 1)}


def expf(x: Traced) -> Traced:
    whole = e.rint(x * LOG2_E)
    rest = fma(whole, -_LN2_PARTS[1], fma(whole, -_LN2_PARTS[0], x))
    power = horner(rest, _EXP_ABOVE, fma) / horner(rest, _EXP_BELOW, fma)
    return steps.saturated(x, steps.scaled(power, as_integer(whole)), -103.97207641601562, 88.72283172607422)


def logf(x: Traced) -> Traced:
    fraction, exponent = steps.split(x, _LEAST_FRACTION)
    rest = fraction - 1.0
    logarithm = horner(rest, _LOG_ABOVE, fma) / horner(rest, _LOG_BELOW, fma)
    return steps.with_ends_of_log(x, fma(exponent.to(x.kind), LN2, logarithm))


def tanh(x: Traced) -> Traced:
    size = e.at_most(abs(x), 32.0)
    middle, *coefficients = steps.row_of(f"numpy_tanh_{x.kind}", steps.interval_of(size, *_TANH_INTERVALS[x.kind]))
    return e.copysign(horner(size - middle, coefficients, fma), x)


def _sine_ahead(x: Traced, quarter_turns: int) -> Traced:
    """The sine of an angle that is so many quarter turns past x."""
    whole = steps.nearest_whole(x, 0.63661975)
    rest = x
    for part in _QUARTER_TURN_PARTS:
        rest = fma(whole, -part, rest)
    quadrant = as_integer(whole) + quarter_turns
    result = e.select(quadrant & 1, horner(rest * rest, _COS, fma), fma(horner(rest * rest, _SIN, fma), rest, rest))
    return e.select(quadrant & 2, 0.0 - result, result)


def sinf(x: Traced) -> Traced:
    return e.select(abs(x) <= 117435.992, _sine_ahead(x, 0), glibc.sinf_with_fma(x))


def cosf(x: Traced) -> Traced:
    return e.select(abs(x) <= 71476.0625, _sine_ahead(x, 1), glibc.cosf_with_fma(x))


ALGORITHMS = [
    Algorithm("exp", "NumPy's vector exp", expf),
    Algorithm("log", "NumPy's vector log", logf),
    Algorithm("sin", "NumPy's vector sin", sinf),
    Algorithm("cos", "NumPy's vector cos", cosf),
    *(Algorithm("tanh", "NumPy's vector tanh", tanh, kind) for kind in _TANH_INTERVALS),
]
