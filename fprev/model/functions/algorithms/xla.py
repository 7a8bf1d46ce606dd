"""The functions that XLA compiles into JAX's kernels for a CPU. They run under flush-to-zero."""

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms.algorithm import (
    LN2,
    LOG2_E,
    Algorithm,
    from_bits,
    horner,
    power_of_two,
    split,
    with_ends_of_log,
)
from fprev.model.functions.algorithms.contraction import Compiler
from fprev.model.functions.expressions import Value
from fprev.model.functions.routine import Kind

# The exponential and the logarithm are those of Cephes.
_LN2_PARTS = from_bits("3f318000 b95e8083")
_EXP = from_bits("39506967 3ab743ce 3c088908 3d2aa9c1 3e2aaaaa 3f000000")
_LOG = from_bits("3d9021bb bdebd1b8 3def251a bdfe5d4f 3e11e9bf be2aae50 3e4cceac be7ffffc 3eaaaaaa")


def expf(x: Value) -> Value:
    held = e.at_most(e.at_least(x, -87.8), 88.8)
    whole = e.at_most(e.floor(held * LOG2_E + 0.5), 127.0)
    rest = held - whole * _LN2_PARTS[0] - whole * _LN2_PARTS[1]
    return (1.0 + (rest + horner(rest, _EXP) * (rest * rest))) * power_of_two(whole.to(Kind.INT32))


def logf(x: Value) -> Value:
    fraction, exponent = split(x, 0.5**0.5)
    whole = exponent.to(x.kind)
    rest = fraction - 1.0
    square = rest * rest
    cube = square * rest
    curve = horner(cube, [horner(rest, _LOG[start : start + 3]) for start in (0, 3, 6)])
    small = curve * cube + whole * _LN2_PARTS[1]
    return with_ends_of_log(x, (rest - square * 0.5) + small + whole * _LN2_PARTS[0])


_WRITERS = {
    "exp": expf,
    "exp2": lambda x: expf(x * LN2),
    "log": logf,
    "log2": lambda x: logf(x) * LOG2_E,
}
ALGORITHMS = [
    Algorithm(function, f"XLA's {function}", write, fused_by=Compiler.LLVM, flushes=True)
    for function, write in _WRITERS.items()
]
