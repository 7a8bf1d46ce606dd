"""The float64 exponential and logarithm of Intel's SVML, which NumPy calls under AVX-512."""

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import steps
from fprev.model.functions.algorithms.algorithm import Algorithm
from fprev.model.functions.algorithms.pairs import quick_sum
from fprev.model.functions.algorithms.steps import LN2, LOG2_E, as_integer, from_bits, horner, scaled
from fprev.model.functions.expressions import Value, fma
from fprev.model.functions.routine import Kind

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


def _far_exp(x: Value) -> Value:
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


def exp(x: Value) -> Value:
    nearest = steps.nearest_whole(x, 16 * LOG2_E)
    whole = e.select(fma(x, 16 * LOG2_E, -nearest) < 0.0, nearest - 1.0, nearest)  # its FMA rounds down
    rest = fma(whole, -_LN2_LOW / 16, fma(whole, -LN2 / 16, x))
    tabled, error = steps.row_of("svml_exp", as_integer(whole) & 15)
    series = horner(rest * rest, [fma(rest, *_EXP[start : start + 2]) for start in (0, 2, 4)], fma)
    power = scaled(fma(fma(rest, series, error), tabled, tabled), as_integer(whole) >> 4)
    return e.select(abs(x) >= _FAR, _far_exp(x), power)


def log(x: Value) -> Value:
    fraction, exponent = steps.split(x, 1.0)
    inverse = e.constant(32, Kind.INT32)  # of the fraction, in 32nds
    for threshold in steps.columns("svml_log")[2].values:
        inverse -= fraction >= threshold
    whole = exponent.to(x.kind) + (inverse < 24).to(x.kind)
    rest = fma(fraction, inverse.to(x.kind) * (1 / 32), -1.0)
    high, low, _ = steps.row_of("svml_log", inverse & 15)
    leading = fma(whole, _LN2_PARTS_IN_LOG[0], high)
    total = leading + rest
    curve = fma(steps.estrin(rest, _LOG), rest * rest, rest - (total - leading))
    return steps.with_ends_of_log(x, total + (curve + fma(whole, _LN2_PARTS_IN_LOG[1], low)))


ALGORITHMS = [Algorithm("exp", "SVML's exp", exp, Kind.FLOAT64), Algorithm("log", "SVML's log", log, Kind.FLOAT64)]
