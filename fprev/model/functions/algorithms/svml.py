"""The exponential and logarithms of Intel's SVML, which NumPy calls under AVX-512."""

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import steps
from fprev.model.functions.algorithms.algorithm import Algorithm
from fprev.model.functions.algorithms.pairs import FloatPair, quick_sum
from fprev.model.functions.algorithms.steps import LN2, LOG2_E, as_integer, from_bits, horner, scaled
from fprev.model.functions.expressions import Traced, fma
from fprev.model.functions.routine import ValueKind

_LN2_LOW, _FAR = from_bits("3c7abc9e3b39803f 40861da04cbafe44")
_EXP = from_bits(
    "3f57411836940c04 3f81101cbbc265c0 3fa55557242d68fe 3fc5555553939732 3fe000000000d008 3fefffffffffff70"
)
_FAR_LN2_PARTS = from_bits("3f862e42fefa0000 3d1cf79abc9e3b3a")  # of ln 2 / 64
_FAR_EXP = from_bits("3f56c16a1c2a3ffd 3f8111123aaf20d3 3fa5555555558fcc 3fc55555555548f8 3fe0000000000000")
_LOG_OF_LEAST, _LOG_OF_LEAST_NORMAL, _LOG_OF_GREATEST = from_bits("c0874910d52d3051 c086232bdd7abcd2 40862e42fefa39ef")
_LN2_PARTS_IN_LOG = from_bits("3fe62e42fefa0000 3d7cf79abc9e0000")
_LOG = from_bits(
    "3fbc81cd309d7c70 bfc007357e93af62 3fc249229cee81ef bfc55553fb28db06 "
    "3fc9999999cc9f5c bfd00000000c05bd 3fd5555555555466 bfdfffffffffffc6"
)
_LOG1PF = from_bits("3e0d84ed be1ad9e3 3e0fcb12 be28ad37 3e4ce190 be80058e 3eaaaa94 bf000000")
#: Scalar code takes the last binade of log1pf. Its results are correctly rounded, but for being an ulp low on these.
_ROUNDED_DOWN = from_bits("7f0988cf 7f28443f 7f34a357 7f5f5199 7f606c0f 7f6cd440 7f7d47fd")


def _far_exp(x: Traced) -> Traced:
    """The scalar code, without FMA, that takes over near overflow and underflow."""
    whole = steps.nearest_whole(x, 64 * LOG2_E, steps.unfused)
    rest = x - whole * _FAR_LN2_PARTS[0] - whole * _FAR_LN2_PARTS[1]
    tabled, error = steps.row_of("svml_exp_far", as_integer(whole) & 63)
    exponent = as_integer(whole) >> 6
    excess = (horner(rest, _FAR_EXP) * rest * rest + rest + error) * tabled

    # A subnormal result is found 2^60 times too large, in two parts that are brought down apart.
    scale = steps.power_of_two(exponent + 60)
    lifted = quick_sum(tabled * scale, excess * scale)
    splitter = lifted.high * (1.5 * 2.0**32)
    head = (lifted.high + splitter) - splitter
    in_parts = head * 2.0**-60 + (lifted.low + (lifted.high - head)) * 2.0**-60
    subnormal = e.select(exponent < -1032, lifted.high * 2.0**-60, in_parts)
    power = e.select(x < _LOG_OF_LEAST_NORMAL, subnormal, scaled(excess + tabled, exponent))
    return steps.saturated(x, power, _LOG_OF_LEAST, _LOG_OF_GREATEST)


def exp(x: Traced) -> Traced:
    nearest = steps.nearest_whole(x, 16 * LOG2_E)
    whole = e.select(fma(x, 16 * LOG2_E, -nearest) < 0.0, nearest - 1.0, nearest)  # its FMA rounds down
    rest = fma(whole, -_LN2_LOW / 16, fma(whole, -LN2 / 16, x))
    tabled, error = steps.row_of("svml_exp", as_integer(whole) & 15)
    series = horner(rest * rest, [fma(rest, *_EXP[start : start + 2]) for start in (0, 2, 4)], fma)
    power = scaled(fma(fma(rest, series, error), tabled, tabled), as_integer(whole) >> 4)
    return e.select(abs(x) >= _FAR, _far_exp(x), power)


def _log_of_sum(x: Traced, lost: Traced) -> Traced:
    """The logarithm of x and of what was lost when it was rounded."""
    fraction, exponent = steps.split(x, 1.0)
    in_32nds = e.constant(32, ValueKind.INT32)
    for threshold in steps.columns("svml_log")[2].values:
        in_32nds -= fraction >= threshold
    inverse = in_32nds.to(x.kind) * (1 / 32)
    whole = exponent.to(x.kind) + (in_32nds < 24).to(x.kind)
    main = fma(fraction, inverse, -1.0)
    extra = inverse * scaled(lost, -exponent)
    rest = main + extra
    high, low, _ = steps.row_of("svml_log", in_32nds & 15)
    leading = fma(whole, _LN2_PARTS_IN_LOG[0], high)
    trailing = fma(whole, _LN2_PARTS_IN_LOG[1], low + (extra - (rest - main)))
    total = leading + rest
    curve = fma(steps.estrin(rest, _LOG), rest * rest, rest - (total - leading))
    return steps.with_ends_of_log(x, total + (curve + trailing))


def log(x: Traced) -> Traced:
    return _log_of_sum(x, e.constant(0.0, x.kind))


def _one_plus(x: Traced) -> FloatPair:
    return quick_sum(e.at_least(x, 1.0), e.at_most(x, 1.0))


def log1p(x: Traced) -> Traced:
    return e.copysign(_log_of_sum(*_one_plus(x)), x)


def log1pf(x: Traced) -> Traced:
    total, lost = _one_plus(x)
    fraction, exponent = steps.split(total, 2 / 3)
    rest = (fraction - 1.0) + lost * steps.power_of_two(-exponent)
    logarithm = fma(exponent.to(x.kind), LN2, fma(horner(rest, _LOG1PF, fma) * rest, rest, rest))
    bits = log(x.to(ValueKind.FLOAT64)).to(x.kind).reinterpreted()
    for each in _ROUNDED_DOWN:
        bits -= e.equal(x, each)
    logarithm = e.select(total < 2.0**127, logarithm, bits.reinterpreted())
    return steps.with_ends_of_log(total, e.copysign(logarithm, x))


ALGORITHMS = [
    Algorithm("log1p", "SVML's log1pf", log1pf),
    Algorithm("exp", "SVML's exp", exp, ValueKind.FLOAT64),
    Algorithm("log", "SVML's log", log, ValueKind.FLOAT64),
    Algorithm("log1p", "SVML's log1p", log1p, ValueKind.FLOAT64),
]
