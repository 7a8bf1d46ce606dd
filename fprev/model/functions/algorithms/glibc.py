"""The functions that glibc took from Arm's routines in release 2.28. Those of float32 work in float64.

glibc has a build of each with FMA, and one for old processors. Those of exp2f, logf and log2f differ on no input.
"""

import math
from decimal import Context, Decimal, localcontext
from functools import cache

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import steps
from fprev.model.functions.algorithms.algorithm import Algorithm, Writer
from fprev.model.functions.algorithms.contraction import Compiler, compiled
from fprev.model.functions.algorithms.steps import LN2, LOG2_E, as_integer, from_bits, horner, saturated
from fprev.model.functions.expressions import Traced, fma
from fprev.model.functions.routine import Routine, Table, ValueKind

#: The only two inputs on which the builds of expf differ, then one of 6 for sinf and one of 11 for cosf.
PARTING_BUILDS = tuple(from_bits("4202422f c27c65d9 4255b0a9 418a3adb"))

_EXP2F = from_bits("3fac6af84b912394 3fcebfce50fac4f3 3fe62e42ff0c52d6")
_LOGF = from_bits("bfd00ea348b88334 3fd5575b0be00b6a bfdffffef20a4123")
_LOG2F = from_bits("bfd712b6f70a7e4d 3fdecabf496832e0 bfe715479ffae3de 3ff715475f35c8b8")
_LOG2_IN_POWF = from_bits("3fd27616c9496e0b bfd71969a075c67a 3fdec70a6ca7badd bfe7154748bef6c8 3ff71547652ab82b")
_SINF = from_bits("bf2994eb3774cf24 3f81107605230bc4 bfc555545995a603")
_COSF = from_bits("3ef99343027bf8c3 bf56c087e89a359d 3fa55553e1068f19 bfdffffffd0c621c 3ff0000000000000")
_TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041  # the first 192 bits
_WINDOWS = Table([(_TWO_OVER_PI >> shift) % 2**32 for shift in range(184, -8, -8)])

_LN2_PARTS_IN_EXP = from_bits("3f762e42fefa0000 3d0cf79abc9e3b3a")  # of ln 2 / 128
_EXP = from_bits("3f81111167a4d017 3fa55555cf172b91 3fc555555555543c 3fdffffffffffdbd")
_LN2_PARTS_IN_LOG = from_bits("3fe62e42fefa3800 3d2ef35793c76730")
_LOG = from_bits("bfc55575e506c89f 3fc999b324f10111 bfcfffffffeb4590 3fd555555551305b bfe0000000000001")
_LOG_NEAR_ONE = from_bits(
    "bfb5521375d145cd 3fb78182f7afd085 bfb999eb43b068ff 3fbc7184282ad6ca bfbfffffa4423d65 "
    "3fc24924a344de30 bfc55555556745a7 3fc999999995dd0c bfcffffffffffdcb 3fd5555555555577"
)


@cache
def _powers(count: int) -> tuple[Table, Table]:
    """Two to the power of each multiple of 1 / count under one, and the relative error of each."""
    with localcontext(Context(prec=50)):
        exact = [(Decimal(2).ln() * step / count).exp() for step in range(count)]
        errors = [float(each / Decimal(float(each)) - 1) for each in exact]
    return Table([float(each) for each in exact]), Table(errors)


def _power_of_32nds(x: Traced, factor: float) -> Traced:
    """Two to the power x * factor / 32, rounded to float32."""
    whole = steps.nearest_whole(x, factor, steps.unfused)
    rest = x * factor - whole
    tabled = e.lookup(_powers(32)[0], whole.to(ValueKind.INT32) & 31)
    upper = rest * (_EXP2F[0] / 32**3) + _EXP2F[1] / 32**2
    lower = rest * (_EXP2F[2] / 32) + 1.0
    return ((upper * (rest * rest) + lower) * steps.with_exponent_raised(tabled, as_integer(whole) >> 5)).to(
        ValueKind.FLOAT32
    )


def expf(x: Traced) -> Traced:
    return saturated(x, _power_of_32nds(x.to(ValueKind.FLOAT64), 32 * LOG2_E), -104.0, 89.0)


def exp2f(x: Traced) -> Traced:
    return saturated(x, _power_of_32nds(x.to(ValueKind.FLOAT64), 32.0), -150.0, 128.0)


def _split_for_logf(x: Traced) -> tuple[Traced, Traced, Traced]:
    """The natural and binary logarithms of a tabled point near x, and x over that point, less one."""
    least = 0.69921875
    fraction, exponent = steps.split(x, least)
    inverse, natural, binary = steps.row_of("glibc_logf", steps.interval_of(fraction, least, 4))
    whole = exponent.to(ValueKind.FLOAT64)
    return natural + whole * LN2, binary + whole, fraction.to(ValueKind.FLOAT64) * inverse - 1.0


def logf(x: Traced) -> Traced:
    leading, _, rest = _split_for_logf(x)
    logarithm = horner(rest * rest, [_LOGF[0], horner(rest, _LOGF[1:]), leading + rest])
    return steps.with_ends_of_log(x, logarithm.to(x.kind))


def log2f(x: Traced) -> Traced:
    _, leading, rest = _split_for_logf(x)
    logarithm = horner(rest * rest, [_LOG2F[0], horner(rest, _LOG2F[1:3]), rest * _LOG2F[3] + leading])
    return steps.with_ends_of_log(x, logarithm.to(x.kind))


def powf_of_positive(x: Traced, y: Traced) -> Traced:
    _, leading, rest = _split_for_logf(x)
    square = rest * rest
    lower = horner(rest, _LOG2_IN_POWF[2:4]) * square + (rest * _LOG2_IN_POWF[4] + leading)
    exponent = y.to(ValueKind.FLOAT64) * (horner(rest, _LOG2_IN_POWF[:2]) * (square * square) + lower)
    power = e.select(exponent <= -150.0, 0.0, _power_of_32nds(exponent, 32.0))
    return e.select(exponent > 127.99999995700433, math.inf, power)


def powf(x: Traced, y: Traced) -> Traced:
    return steps.with_ends_of_pow(x, y, powf_of_positive(abs(x), y))


def _quarter_turns_of_large(x: Traced) -> tuple[Traced, Traced]:
    """The nearest number of quarter turns in |x|, modulo four, and the angle that is left. By Payne and Hanek."""
    bits = x.reinterpreted()
    digits = ((bits & 0x7FFFFF) | 0x800000).to(ValueKind.INT64) << ((bits >> 23) & 7).to(ValueKind.INT64)
    high, middle, low = (digits * e.lookup(_WINDOWS, ((bits >> 26) & 15) + start) for start in (0, 4, 8))
    turns = (high << 32) + middle + (low >> 32)  # with two bits before the point
    whole = (turns + 2**61) >> 62
    return whole.to(ValueKind.INT32), (turns - (whole << 62)).to(ValueKind.FLOAT64) * (math.pi / 2**63)


def _sine_ahead(x: Traced, quarter_turns: int) -> Traced:
    """The sine of an angle that is so many quarter turns past |x|."""
    size = abs(x).to(ValueKind.FLOAT64)
    near = ((size * (2**25 / math.pi)).to(ValueKind.INT32) + 2**23) >> 24
    far, far_rest = _quarter_turns_of_large(x)
    quadrant = e.select(size < 120.0, near, far) + quarter_turns
    rest = e.select(size < 120.0, size - near.to(ValueKind.FLOAT64) * (math.pi / 2), far_rest)
    square = rest * rest
    cube = rest * square
    fourth = square * square
    sine = (rest + cube * _SINF[2]) + cube * square * horner(square, _SINF[:2])
    cosine = (horner(square, _COSF[3:]) + fourth * _COSF[2]) + fourth * square * horner(square, _COSF[:2])
    result = e.select(quadrant & 1, cosine, sine).to(x.kind)
    return e.select(size < math.inf, e.select(quadrant & 2, -result, result), math.nan)


def sinf(x: Traced) -> Traced:
    return steps.times_sign(_sine_ahead(x, 0), x)


def cosf(x: Traced) -> Traced:
    return _sine_ahead(x, 1)


def exp(x: Traced) -> Traced:
    whole = steps.nearest_whole(x, 128 * LOG2_E)
    rest = fma(whole, -_LN2_PARTS_IN_EXP[1], fma(whole, -_LN2_PARTS_IN_EXP[0], x))
    tabled, error = (e.lookup(table, whole.to(ValueKind.INT32) & 127) for table in _powers(128))
    square = rest * rest
    excess = fma(square * square, horner(rest, _EXP[:2], fma), fma(square, horner(rest, _EXP[2:], fma), error + rest))
    exponent = as_integer(whole) >> 7
    power = steps.scaled(fma(tabled, excess, tabled), exponent)

    # Far below zero it counts in least normal numbers, and rounds a subnormal result once, by adding one.
    scale = steps.with_exponent_raised(tabled, exponent + 1022)
    small = scale + scale * excess
    lifted = 1.0 + small
    subnormal = (lifted + ((1.0 - lifted + small) + (scale - small + scale * excess))) - 1.0
    far_below = e.select(small < 1.0, subnormal, small) * 2.0**-1022
    return saturated(x, e.select(x <= -512.0, far_below, power), -746.0, 710.0)


def _log_near_one(rest: Traced) -> Traced:
    square = rest * rest
    cube = rest * square
    groups = [_LOG_NEAR_ONE[start : start + 3] for start in (1, 4, 7)]
    series = horner(cube, [_LOG_NEAR_ONE[0], *(horner(rest, each[1:]) + square * each[0] for each in groups)])
    head = rest + rest * 2.0**27 - rest * 2.0**27
    curve = head * head * -0.5
    high = rest + curve
    low = (rest - high + curve) + (rest - head) * -0.5 * (head + rest)
    return cube * series + low + high


def log(x: Traced) -> Traced:
    least = 0.6875
    fraction, exponent = steps.split(x, least)
    inverse, tabled = steps.row_of("glibc_log", steps.interval_of(fraction, least, 7))
    whole = exponent.to(x.kind)
    rest = fma(fraction, inverse, -1.0)
    square = rest * rest
    leading = whole * _LN2_PARTS_IN_LOG[0] + tabled
    high = leading + rest
    low = leading - high + rest + whole * _LN2_PARTS_IN_LOG[1]
    series = horner(rest, _LOG[2:4]) + square * horner(rest, _LOG[:2])
    logarithm = low + square * _LOG[4] + rest * square * series + high
    is_near_one = (x >= 1 - 1 / 16) & (x < 1 + 265 / 4096)
    return steps.with_ends_of_log(x, e.select(is_near_one, _log_near_one(x - 1.0), logarithm))


def _with_fma(write: Writer) -> Writer:
    return compiled(write, Compiler.GCC)


expf_with_fma = _with_fma(expf)
sinf_with_fma = _with_fma(sinf)
cosf_with_fma = _with_fma(cosf)


@cache
def widened_exp() -> Routine:
    """What C's exp gives for a float, as in a scalar tail that does not call expf."""
    name = "glibc's exp of float64, rounded"
    return e.traced(name, lambda x: exp(x.to(ValueKind.FLOAT64)).to(ValueKind.FLOAT32), ValueKind.FLOAT32)


ALGORITHMS = [
    Algorithm("exp", "glibc's expf, with FMA", expf_with_fma),
    Algorithm("exp", "glibc's expf, without FMA", expf),
    Algorithm("exp2", "glibc's exp2f", _with_fma(exp2f)),
    Algorithm("log", "glibc's logf", _with_fma(logf)),
    Algorithm("log2", "glibc's log2f", _with_fma(log2f)),
    Algorithm("pow", "glibc's powf, with FMA", _with_fma(powf)),
    Algorithm("sin", "glibc's sinf, with FMA", sinf_with_fma),
    Algorithm("cos", "glibc's cosf, with FMA", cosf_with_fma),
    Algorithm("exp", "glibc's exp, with FMA", exp, ValueKind.FLOAT64),
    Algorithm("log", "glibc's log, with FMA", _with_fma(log), ValueKind.FLOAT64),
]
