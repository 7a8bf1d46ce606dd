"""NumPy's own vector functions. AVX2 and AVX-512 give the same bits."""

from fprev.model.functions.algorithms.algorithm import (
    LN2,
    LOG2_E,
    Algorithm,
    horner,
    saturated,
    scaled,
    split,
    with_ends_of_log,
)
from fprev.model.functions.expressions import Value, fma
from fprev.model.functions.routine import Kind

_SHIFTER = 1.5 * 2.0**23  # whose last bit is worth one
_LN2_PARTS = (6.93145752e-1, 1.42860677e-6)
_EXP_ABOVE = (5.0827625276e-4, 6.7578969905e-3, 5.1145120816e-2, 0.24736154349, 0.72576646132, 1.0)
_EXP_BELOW = (2.1595093757e-2, -0.27423353904, 1.0)
_LOG_ABOVE = (2.5899791179e-2, 0.38088377414, 1.4800006336, 2.1126775431, 1.0, 0.0)
_LOG_BELOW = (5.8750954031e-3, 0.15464763750, 0.98649429585, 2.4530060718, 2.6126775431, 1.0)
_LEAST_FRACTION = float.fromhex("1.6a09e8p-1")  # the next float32 after the root of a half


def expf(x: Value) -> Value:
    whole = fma(x, LOG2_E, _SHIFTER) - _SHIFTER
    rest = fma(whole, -_LN2_PARTS[1], fma(whole, -_LN2_PARTS[0], x))
    power = horner(rest, _EXP_ABOVE, fma) / horner(rest, _EXP_BELOW, fma)
    return saturated(x, scaled(power, whole.to(Kind.INT32)), -103.97207641601562, 88.72283172607422)


def logf(x: Value) -> Value:
    fraction, exponent = split(x, _LEAST_FRACTION)
    rest = fraction - 1.0
    logarithm = horner(rest, _LOG_ABOVE, fma) / horner(rest, _LOG_BELOW, fma)
    return with_ends_of_log(x, fma(exponent.to(x.kind), LN2, logarithm))


ALGORITHMS = [Algorithm("exp", "NumPy's vector exp", expf), Algorithm("log", "NumPy's vector log", logf)]
