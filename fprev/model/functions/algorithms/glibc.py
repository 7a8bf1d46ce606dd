"""The float32 functions of glibc since 2.28 that work in float64, from small tables. They came from Arm's routines."""

from decimal import Decimal

import numpy as np

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms.algorithm import (
    LN2,
    LOG2_E,
    Algorithm,
    from_hex,
    saturated,
    split,
    with_and_without_fma,
    with_ends_of_log,
)
from fprev.model.functions.algorithms.contraction import Compiler
from fprev.model.functions.expressions import Value
from fprev.model.functions.routine import Kind, Table

_STEPS = 32  # of the table of powers, from 1 to 2
_POWERS = Table([float(2 ** (Decimal(step) / _STEPS)) for step in range(_STEPS)])
_EXP2 = from_hex("1.c6af84b912394p-5 1.ebfce50fac4f3p-3 1.62e42ff0c52d6p-1")
_SHIFTER = 1.5 * 2.0**52  # whose last bit is worth one

_LEAST_FRACTION = float.fromhex("1.66p-1")
#: For each of 16 intervals of the fraction: the inverse of a point near its middle, and that point's logarithms.
_INVERSES, _LOGS, _LOG2S = map(
    Table,
    np.reshape(
        from_hex("""
        1.661ec79f8f3bep+0 -1.57bf7808caadep-2 -1.efec65b963019p-2
        1.571ed4aaf883dp+0 -1.2bef0a7c06ddbp-2 -1.b0b6832d4fca4p-2
        1.49539f0f010b0p+0 -1.01eae7f513a67p-2 -1.7418b0a1fb77bp-2
        1.3c995b0b80385p+0 -1.b31d8a68224e9p-3 -1.39de91a6dcf7bp-2
        1.30d190c8864a5p+0 -1.6574f0ac07758p-3 -1.01d9bf3f2b631p-2
        1.25e227b0b8ea0p+0 -1.1aa2bc79c8100p-3 -1.97c1d1b3b7af0p-3
        1.1bb4a4a1a343fp+0 -1.a4e76ce8c0e5ep-4 -1.2f9e393af3c9fp-3
        1.12358f08ae5bap+0 -1.1973c5a611cccp-4 -1.960cbbf788d5cp-4
        1.0953f419900a7p+0 -1.252f438e10c1ep-5 -1.a6f9db6475fcep-5
        1 0 0
        1.e608cfd9a47acp-1 1.aa5aa5df25984p-5 1.338ca9f24f53dp-4
        1.ca4b31f026aa0p-1 1.c5e53aa362eb4p-4 1.476a9543891bap-3
        1.b2036576afce6p-1 1.526e57720db08p-3 1.e840b4ac4e4d2p-3
        1.9c2d163a1aa2dp-1 1.bc2860d224770p-3 1.40645f0c6651cp-2
        1.886e6037841edp-1 1.1058bc8a07ee1p-2 1.88e9c2c1b9ff8p-2
        1.767dcf5534862p-1 1.4043057b6ee09p-2 1.ce0a44eb17bccp-2
        """),
        (-1, 3),
    ).T,
)
_LOG = from_hex("-1.00ea348b88334p-2 1.5575b0be00b6ap-2 -1.ffffef20a4123p-2")
_LOG2 = from_hex("-1.712b6f70a7e4dp-2 1.ecabf496832e0p-2 -1.715479ffae3dep-1 1.715475f35c8b8p+0")


def _power_of_two(steps: Value) -> Value:
    """Two to the power of so many 32nds, rounded to float32."""
    shifted = steps + _SHIFTER
    rest = steps - (shifted - _SHIFTER)
    whole = shifted.reinterpreted()
    tabled = e.lookup(_POWERS, (whole & (_STEPS - 1)).to(Kind.INT32))
    scale = (tabled.reinterpreted() + ((whole >> 5) << 52)).reinterpreted()
    upper = rest * (_EXP2[0] / _STEPS**3) + _EXP2[1] / _STEPS**2
    lower = rest * (_EXP2[2] / _STEPS) + 1.0
    return ((upper * (rest * rest) + lower) * scale).to(Kind.FLOAT32)


def expf(x: Value) -> Value:
    return saturated(x, _power_of_two(x.to(Kind.FLOAT64) * (LOG2_E * _STEPS)), -104.0, 89.0)


def exp2f(x: Value) -> Value:
    return saturated(x, _power_of_two(x.to(Kind.FLOAT64) * _STEPS), -150.0, 128.0)


def _reduced_for_log(x: Value) -> tuple[Value, Value, Value]:
    """The exponent, the fraction's interval, and how far the fraction is from that interval's point."""
    fraction, exponent = split(x, _LEAST_FRACTION)
    interval = (fraction.reinterpreted() - e.constant(_LEAST_FRACTION, x.kind).reinterpreted()) >> 19
    return exponent.to(Kind.FLOAT64), interval, fraction.to(Kind.FLOAT64) * e.lookup(_INVERSES, interval) - 1.0


def logf(x: Value) -> Value:
    exponent, interval, rest = _reduced_for_log(x)
    square = rest * rest
    leading = e.lookup(_LOGS, interval) + exponent * LN2
    curve = square * _LOG[0] + (rest * _LOG[1] + _LOG[2])
    return with_ends_of_log(x, (curve * square + (leading + rest)).to(x.kind))


def log2f(x: Value) -> Value:
    exponent, interval, rest = _reduced_for_log(x)
    square = rest * rest
    leading = e.lookup(_LOG2S, interval) + exponent
    curve = square * _LOG2[0] + (rest * _LOG2[1] + _LOG2[2])
    return with_ends_of_log(x, (curve * square + (rest * _LOG2[3] + leading)).to(x.kind))


ALGORITHMS = [
    built
    for function, write in {"exp": expf, "exp2": exp2f, "log": logf, "log2": log2f}.items()
    for built in with_and_without_fma(Algorithm(function, f"glibc's {function}f", write), Compiler.GCC)
]
