"""The functions that oneDNN writes into its kernels, for AVX2 and AVX-512."""

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms.algorithm import (
    LN2,
    LOG2_E,
    Algorithm,
    MultiplyAdd,
    from_bits,
    horner,
    power_of_two,
    unfused,
)
from fprev.model.functions.expressions import Value, fma
from fprev.model.functions.routine import Kind

LOG_OF_LEAST, LOG_OF_GREATEST = from_bits("c2aeac50 42b17218")  # of the normal numbers
_EXP = from_bits("3c07cfce 3d2b9d0d 3e2aad40 3efffee3 3f7ffffb 3f800000")


def expf(x: Value, multiply_add: MultiplyAdd = unfused) -> Value:
    """It takes NaN for a large number, and gives zero for results under about 2^-125.5."""
    held = e.at_least(e.select(x < LOG_OF_GREATEST, x, LOG_OF_GREATEST), LOG_OF_LEAST)
    whole = e.floor(multiply_add(held, LOG2_E, 0.5))
    return horner(fma(whole, -LN2, held), _EXP, fma) * power_of_two(whole.to(Kind.INT32) - 1) * 2.0


ALGORITHMS = [Algorithm("exp", "oneDNN's exp", expf)]
