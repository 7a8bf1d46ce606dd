"""The functions that XLA compiles into JAX's kernels for a CPU.

They run under flush-to-zero, which is written only where it can change a result. LLVM fuses products into sums all
over a kernel, so a jitted formula may differ from the same one run operator by operator.
"""

from collections.abc import Iterator

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import glibc, steps
from fprev.model.functions.algorithms.algorithm import Algorithm, Writer
from fprev.model.functions.algorithms.contraction import Compiler, compiled
from fprev.model.functions.algorithms.steps import LN2, LOG2_E, ROOT_OF_HALF, as_integer, from_bits, horner
from fprev.model.functions.expressions import Traced, flushed
from fprev.model.functions.routine import ValueKind

# The exponentials, the logarithms and erfc are those of Cephes; tanh and erf are Eigen's.
_LN2_PARTS = {
    ValueKind.FLOAT32: from_bits("3f318000 b95e8083"),
    ValueKind.FLOAT64: from_bits("3fe62e4000000000 3eb7f7d1cf79abca"),
}
_EXPF = from_bits("39506967 3ab743ce 3c088908 3d2aa9c1 3e2aaaaa 3f000000")
_LOGF = from_bits("3d9021bb bdebd1b8 3def251a bdfe5d4f 3e11e9bf be2aae50 3e4cceac be7ffffc 3eaaaaaa")
_LOG1PF_ABOVE = from_bits("383de04b 3eff40c5 40d284fa 41ef4b9c 4273cc76 426473ad 41a05101")
_LOG1PF_BELOW = from_bits("3f800000 417101ad 42a6185b 435dc32d 439a8ca3 43586d8a 42707982")
_TANHF_ABOVE = from_bits("a59f25c0 2a61337e aebd37ff 335c0041 3779434a 3a270ded 3ba059dc")
_TANHF_BELOW = from_bits("35a0d3d8 38f895d6 3b14aa05 3ba059dd")
_ERFF_ABOVE = from_bits("39702d51 3b5f5da2 3d50b6eb 3e3da740 3f906eba")
_ERFF_BELOW = from_bits("b3fd3906 37c588df 3a856d28 3c6687d4 3de34c21 3efeb44a 3f800000")
_ERFCF_UNDER_ONE = from_bits("38a4b519 ba51fb80 3baa02d9 bcdbfc87 3de7167c bec0939f 3f906eba")
_ERFCF_UNDER_TWO = from_bits("3cbe9cf4 be0e0868 3ebccbd0 bf151cf8 3f1ef9e3 befd28c0 3eae5471 be8c5880 3f1056e6")
_ERFCF_FROM_TWO = from_bits("c127a483 414fa29c c0efdb4a 403af1fa bf81f436 3ed7fc3e be906c5d 3f106eb9")
_TANHF_IS_ONE, _ERFF_IS_ONE, _LOG1PF_IS_LOG = from_bits("40fff644 407547cb 3ed413cd")

_EXP_ODD = from_bits("3f2089cdd5e44be8 3f9f06d10cca2c7e 3ff0000000000000")
_EXP_EVEN = from_bits("3ec92eb6bc365fa0 3f64ae39b508b6c0 3fcd17099887e074 4000000000000000")
_TANH_ABOVE = from_bits(
    "3b3f9f82e5d782df 3c2c3c836c04b4c8 3cec3379f905e662 3d929aff6c8edd96 3e2525a389dce7c2 "
    "3ea708819be51cd9 3f18996f4026a7fa 3f787f80b957ed00 3fc36fba9b450e5a 3ff0000000000000"
)
_TANH_BELOW = from_bits(
    "3bbe8630cf903250 3c90aabca9a5fea0 3d4232981aa2bba8 3ddee2f015ea8065 3e681f1947c52304 "
    "3ee26c82ab46d140 3f4b2e7c4d488c04 3fa1998830265b50 3fdf0d32a2f7dc79 3ff0000000000000"
)
_LOG_OF_LEAST, _LOG_OF_GREATEST, _TANH_IS_ONE = from_bits("c086232bdd7abcd2 40862e42fefa39ef 4031b6d58f246197")


def _clamped(x: Traced, lowest: float, highest: float) -> Traced:
    return e.at_most(e.at_least(x, lowest), highest)


def _times(a: Traced, b: e.Operand) -> Traced:
    """A product under flush-to-zero, which no sum takes in."""
    factor = b if isinstance(b, Traced) else e.constant(b, a.kind)
    return e.inlined(e.traced("", Traced.__mul__, a.kind, a.kind), a, factor, flushing=True)


def _less_multiple_of_ln2(x: Traced, whole: Traced) -> Traced:
    high, low = _LN2_PARTS[x.kind]
    return x - whole * high - whole * low


def expf(x: Traced) -> Traced:
    held = _clamped(x, -87.8, 88.8)
    whole = e.at_most(e.floor(held * LOG2_E + 0.5), 127.0)
    rest = _less_multiple_of_ln2(held, whole)
    return flushed((1.0 + (rest + horner(rest, _EXPF) * (rest * rest))) * steps.power_of_two(as_integer(whole)))


def exp(x: Traced) -> Traced:
    whole = e.floor(x * LOG2_E + 0.5)
    rest = _less_multiple_of_ln2(x, whole)
    odd = horner(rest * rest, _EXP_ODD) * rest
    power = odd / (horner(rest * rest, _EXP_EVEN) - odd) * 2.0 + 1.0
    return steps.saturated(x, flushed(steps.scaled(power, as_integer(whole))), _LOG_OF_LEAST, _LOG_OF_GREATEST)


def logf(x: Traced) -> Traced:
    fraction, exponent = steps.split(x, ROOT_OF_HALF)
    whole = exponent.to(x.kind)
    rest = fraction - 1.0
    square = rest * rest
    cube = square * rest
    high, low = _LN2_PARTS[x.kind]
    small = horner(cube, [horner(rest, _LOGF[start : start + 3]) for start in (0, 3, 6)]) * cube + whole * low
    return steps.with_ends_of_log(flushed(x), (rest - square * 0.5) + small + whole * high)


def log1pf(x: Traced) -> Traced:
    curve = x * x * -0.5 + x * (x * x) * (horner(x, _LOG1PF_ABOVE) / horner(x, _LOG1PF_BELOW))
    return e.select(abs(x) < _LOG1PF_IS_LOG, flushed(x) + e.select(abs(x) < 2.0**-60, -0.0, curve), logf(x + 1.0))


def _odd_rational(x: Traced, above: list[float], below: list[float]) -> Traced:
    return x * horner(x * x, above) / horner(x * x, below)


def _one_from(limit: float, x: Traced, otherwise: Traced) -> Traced:
    return e.select(abs(x) >= limit, e.copysign(e.constant(1.0, x.kind), x), otherwise)


def tanhf(x: Traced) -> Traced:
    curve = _odd_rational(_clamped(x, -_TANHF_IS_ONE, _TANHF_IS_ONE), _TANHF_ABOVE, _TANHF_BELOW)
    return _one_from(20.0, x, e.select(abs(x) < 4e-4, x, curve))


def tanh(x: Traced) -> Traced:
    return _one_from(
        20.0, x, _odd_rational(_clamped(flushed(x), -_TANH_IS_ONE, _TANH_IS_ONE), _TANH_ABOVE, _TANH_BELOW)
    )


def expm1f(x: Traced) -> Traced:
    half = _times(x, 0.5)
    result = e.select(abs(x) > 0.5, expf(x) - 1.0, tanhf(half) * (expf(x) + 1.0))
    return e.select(e.equal(half, 0.0), x, result)


def erff(x: Traced) -> Traced:
    return _one_from(_ERFF_IS_ONE, x, _odd_rational(flushed(x), _ERFF_ABOVE, _ERFF_BELOW))


def erfcf(x: Traced) -> Traced:
    square = x * x
    series = e.select(abs(x) < 2.0, horner(1.0 / square, _ERFCF_UNDER_TWO), horner(1.0 / square, _ERFCF_FROM_TWO))
    tail = e.select(square > 88.72284, 0.0, _times(_times(expf(-square), 1.0 / abs(x)), series))
    return e.select(abs(x) < 1.0, 1.0 - x * horner(square, _ERFCF_UNDER_ONE), e.select(x < 0.0, 2.0 - tail, tail))


def sigmoid(x: Traced) -> Traced:
    return flushed(1.0 / (1.0 + (expf if x.kind is ValueKind.FLOAT32 else exp)(-x)))


def _gelu_tanh(tanh: Writer) -> Writer:
    return lambda x: _times(x, (1.0 + tanh((x + x * x * x * 0.044715) * steps.ROOT_OF_TWO_OVER_PI)) * 0.5)


def powf(x: Traced, y: Traced) -> Traced:
    """It calls glibc, which tells a zero by its bits, and then finds a subnormal x to be 2^-150."""
    power = e.flushing(e.traced("", compiled(glibc.powf_of_positive, Compiler.GCC), x.kind, y.kind))
    return steps.with_ends_of_pow(x, y, e.inlined(power, abs(x), y))


def _kernel(write: Writer) -> Writer:
    return compiled(write, Compiler.LLVM)


_KERNELS: dict[ValueKind, dict[str, Writer]] = {
    ValueKind.FLOAT32: {
        "exp": expf,
        "exp2": lambda x: expf(x * LN2),
        "expm1": expm1f,
        "log": logf,
        "log2": lambda x: logf(x) * LOG2_E,
        "log1p": log1pf,
        "tanh": tanhf,
        "erf": erff,
        "erfc": erfcf,
        "sigmoid": sigmoid,
        "silu": lambda x: _times(x, sigmoid(x)),
        "softplus": lambda x: e.at_least(flushed(x), 0.0) + log1pf(expf(-abs(x))),
        "gelu": lambda x: _times(_times(x, 0.5), erfcf(x * -ROOT_OF_HALF)),
        "gelu_tanh": _gelu_tanh(tanhf),
    },
    ValueKind.FLOAT64: {
        "exp": exp,
        "tanh": tanh,
        "sigmoid": sigmoid,
        "silu": lambda x: _times(x, sigmoid(x)),
        "gelu_tanh": _gelu_tanh(tanh),
    },
}


def _algorithms() -> Iterator[Algorithm]:
    for kind, kernels in _KERNELS.items():
        for function, write in kernels.items():
            yield Algorithm(function, f"XLA's {function}", _kernel(write), kind)
        yield Algorithm(
            "gelu_tanh", "XLA's gelu_tanh, operator by operator", _gelu_tanh(_kernel(kernels["tanh"])), kind
        )
    yield Algorithm("pow", "glibc's powf, as XLA calls it", powf)


ALGORITHMS = list(_algorithms())
