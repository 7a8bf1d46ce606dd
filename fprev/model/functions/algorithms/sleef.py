"""SLEEF's vector functions of one ulp, which PyTorch's vectorized kernels call. AVX2 and AVX-512 give the same bits."""

import math
from functools import partial

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import pairs, steps
from fprev.model.functions.algorithms.algorithm import Algorithm
from fprev.model.functions.algorithms.pairs import FloatPair, full_sum, product, quick_sum, quotient
from fprev.model.functions.algorithms.steps import (
    LOG2_E,
    MultiplyAdd,
    as_integer,
    estrin,
    from_bits,
    horner,
    saturated,
    scaled,
)
from fprev.model.functions.expressions import Traced, fma
from fprev.model.functions.routine import ValueKind

#: The first part is short, so that its multiples are exact.
_LN2_PARTS = {
    ValueKind.FLOAT32: (0.693145751953125, 1.428606765330187045e-06),
    ValueKind.FLOAT64: (0.69314718055966295651, 0.28235290563031577123e-12),
}
_LN2 = {
    ValueKind.FLOAT32: FloatPair.of(0.69314718246459960938, -1.904654323148236017e-09, ValueKind.FLOAT32),
    ValueKind.FLOAT64: FloatPair.of(0.693147180559945286227, 2.319046813846299558418e-17, ValueKind.FLOAT64),
}
_TWICE_LOG2_E = FloatPair.of(2.8853900432586669922, 3.2734474483568488616e-08, ValueKind.FLOAT32)
_TWO_THIRDS = FloatPair.of(0.66666662693023681641, 3.69183861259614332e-09, ValueKind.FLOAT32)
_TANH_IS_ONE = {ValueKind.FLOAT32: 8.664339742, ValueKind.FLOAT64: 18.714973875}

_EXPF = (1.98527617612853646e-4, 1.39304355252534151e-3, 8.33336077630519867e-3, 0.0416664853692054749, 1 / 6, 0.5)
_EXP2F = (0.1535920892e-3, 0.1339262701e-2, 0.9618384764e-2, 0.5550347269e-1, 0.2402264476, 0.6931471825, 1.0)
_PAIR_EXPF = (0.1980960224e-3, 0.1394256484e-2, 0.8333456703e-2, 0.4166637361e-1)
_LOGF = (0.3027294874, 0.3996108174, 0.6666694880)
_LOG2F = (0.4374550283, 0.5764790177, 0.9618012905120)
_LOG_IN_POWF = (0.240320354700088501, 0.285112679004669189, 0.400007992982864380)
_EXP_IN_POWF = (
    1.36324646882712841e-3,
    8.36596917361021042e-3,
    0.0416710823774337769,
    0.166665524244308472,
    0.499999851,
)
_EXP = from_bits(
    "3e21e0c670afff06 3e5af6c36f75740c 3e927e5d38a23654 3ec71ddef633fb47 3efa01a0127f883a "
    "3f2a01a01b4421fd 3f56c16c16c3396b 3f8111111110e7a5 3fa55555555554f9 3fc555555555555e"
)
_PAIR_EXP = from_bits(
    "3de60632a887194c 3e21f8eaf54829dc 3e5ae652e8103ab6 3e927e4c95a9765c 3ec71de3a11d7656 "
    "3efa01a01af6f0b7 3f2a01a01a02d002 3f56c16c16c145cc 3f81111111111119 3fa555555555555a"
)
_LOG = from_bits(
    "3fc39c4f5407567e 3fc3872e67fe8e84 3fc747353a506035 3fcc71c0a65ecd8e "
    "3fd249249a68a245 3fd99999998f92ea 3fe55555555557ae"
)


def _reduced(x: Traced, multiply_add: MultiplyAdd = fma) -> tuple[Traced, Traced]:
    """The nearest whole multiple of ln 2, as an integer, and what is left."""
    whole = e.rint(x * LOG2_E)
    high, low = _LN2_PARTS[x.kind]
    return as_integer(whole), multiply_add(whole, -low, multiply_add(whole, -high, x))


def _reduced_pair(x: FloatPair) -> tuple[Traced, FloatPair]:
    whole = e.rint(x.rounded() * LOG2_E)
    high, low = _LN2_PARTS[whole.kind]
    return as_integer(whole), full_sum(full_sum(x, whole * -high), whole * -low)


def expf(x: Traced, multiply_add: MultiplyAdd = fma) -> Traced:
    exponent, rest = _reduced(x, multiply_add)
    power = 1.0 + multiply_add(rest * rest, horner(rest, _EXPF, multiply_add), rest)
    return saturated(x, scaled(power, exponent), -104.0, 100.0)


def exp(x: Traced) -> Traced:
    exponent, rest = _reduced(x)
    power = horner(rest, [estrin(rest, _EXP), 0.5, 1.0, 1.0], fma)
    return saturated(x, scaled(power, exponent), -1000.0, 710.0)


def exp2f(x: Traced) -> Traced:
    whole = e.rint(x)
    return saturated(x, scaled(horner(x - whole, _EXP2F, fma), as_integer(whole)), -150.0, 128.0)


def _exp_as_pair(x: Traced) -> FloatPair:
    exponent, rest = _reduced_pair(FloatPair(x, e.constant(0.0, x.kind)))
    if x.kind is ValueKind.FLOAT32:
        series = full_sum(product(rest, horner(rest.high, _PAIR_EXPF, fma)), 0.166666659414234245)
        series = full_sum(product(rest, series), 0.5)
        power = quick_sum(1.0, full_sum(rest, product(pairs.square(rest), series)))
    else:
        series = quick_sum(0.5, product(rest, 1 / 6))
        series = quick_sum(1.0, product(series, rest))
        series = quick_sum(1.0, product(series, rest))
        power = quick_sum(series, product(pairs.square(pairs.square(rest)), estrin(rest.high, _PAIR_EXP)))
    return FloatPair(scaled(power.high, exponent), scaled(power.low, exponent))


def expm1f(x: Traced) -> Traced:
    result = e.select(x > 88.72283172607422, math.inf, full_sum(_exp_as_pair(x), -1.0).rounded())
    return e.select(e.equal(x, 0.0), x, e.select(x < -16.635532333438687, -1.0, result))


def tanh(x: Traced) -> Traced:
    rising = _exp_as_pair(abs(x))
    falling = pairs.reciprocal(rising)
    add = quick_sum if x.kind is ValueKind.FLOAT32 else full_sum
    size = quotient(add(rising, falling.negated()), add(rising, falling)).rounded()
    return steps.times_sign(e.select(abs(x) > _TANH_IS_ONE[x.kind], 1.0, size), x)


def _split_for_log(x: Traced) -> tuple[Traced, FloatPair]:
    """The exponent, and (f - 1) / (f + 1) for the fraction f. The logarithm of f is an odd series in that ratio."""
    fraction, exponent = steps.split(x, 0.75)
    return exponent.to(x.kind), quotient(full_sum(-1.0, fraction), full_sum(1.0, fraction))


def _log_of_parts(exponent: Traced, ratio: FloatPair) -> Traced:
    square = ratio.high * ratio.high
    series = horner(square, _LOGF, fma) if square.kind is ValueKind.FLOAT32 else estrin(square, _LOG)
    leading = quick_sum(product(_LN2[square.kind], exponent), ratio.scaled(2.0))
    return quick_sum(leading, square * ratio.high * series).rounded()


def log(x: Traced) -> Traced:
    return steps.with_ends_of_log(x, _log_of_parts(*_split_for_log(x)))


def log2f(x: Traced) -> Traced:
    exponent, ratio = _split_for_log(x)
    square = ratio.high * ratio.high
    leading = full_sum(exponent, product(ratio, _TWICE_LOG2_E))
    return steps.with_ends_of_log(x, full_sum(leading, square * ratio.high * horner(square, _LOG2F, fma)).rounded())


def log1pf(x: Traced) -> Traced:
    _, exponent = steps.split(x + 1.0, 0.75)
    scale = steps.power_of_two(-exponent)
    rest = fma(x, scale, scale - 1.0)
    ratio = quotient(FloatPair(rest, e.constant(0.0, x.kind)), quick_sum(2.0, rest))
    result = e.select(x > 1e38, log(x), _log_of_parts(exponent.to(x.kind), ratio))
    return e.select(e.equal(x, 0.0), x, steps.with_ends_of_log(x + 1.0, result))


def _scaled_by_quarters(x: Traced, exponent: Traced) -> Traced:
    """x times two to this power. It takes the multiples of 64 first, and so may round a subnormal result twice."""
    sign = exponent >> 31
    quarter = (((exponent + sign) >> 6) - sign) << 4
    factor = steps.power_of_two(e.at_most(e.at_least(quarter, -127), 128))
    return x * factor * factor * factor * factor * steps.power_of_two(exponent - (quarter << 2))


def powf(x: Traced, y: Traced) -> Traced:
    exponent, ratio = _split_for_log(abs(x))
    square = pairs.square(ratio)
    series = full_sum(product(square, horner(square.high, _LOG_IN_POWF, fma)), _TWO_THIRDS)
    leading = quick_sum(product(_LN2[x.kind], exponent), ratio.scaled(2.0))
    logarithm = product(quick_sum(leading, product(product(square, ratio), series)), y)

    exponent, rest = _reduced_pair(logarithm)
    rest = quick_sum(rest.high, rest.low)
    series = quick_sum(rest, product(pairs.square(rest), horner(rest.high, _EXP_IN_POWF, fma)))
    power = e.select(logarithm.high < -104.0, 0.0, _scaled_by_quarters(quick_sum(1.0, series).rounded(), exponent))
    return steps.with_ends_of_pow(x, y, e.select(e.is_nan(power), math.inf, power))


ALGORITHMS = [
    Algorithm("exp", "SLEEF's expf, with FMA", expf),
    Algorithm("exp", "SLEEF's expf, without FMA", partial(expf, multiply_add=steps.unfused)),
    Algorithm("exp2", "SLEEF's exp2f", exp2f),
    Algorithm("expm1", "SLEEF's expm1f", expm1f),
    Algorithm("log", "SLEEF's logf", log),
    Algorithm("log2", "SLEEF's log2f", log2f),
    Algorithm("log1p", "SLEEF's log1pf", log1pf),
    Algorithm("tanh", "SLEEF's tanhf", tanh),
    Algorithm("pow", "SLEEF's powf", powf),
    Algorithm("exp", "SLEEF's exp", exp, ValueKind.FLOAT64),
    Algorithm("log", "SLEEF's log", log, ValueKind.FLOAT64),
    Algorithm("tanh", "SLEEF's tanh", tanh, ValueKind.FLOAT64),
]
