"""CUDA's expf and logf, with the constants of its device library. Neither has been compared with a GPU."""

from functools import cache

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import steps
from fprev.model.functions.algorithms.algorithm import Algorithm
from fprev.model.functions.algorithms.steps import LN2, from_bits, horner
from fprev.model.functions.expressions import Traced, fma
from fprev.model.functions.routine import Routine, ValueKind

_LOG2_E_BY_252, _LOG2_E, _REST_OF_LOG2_E = from_bits("3bbb989d 3fb8aa3b 32a57060")
_LOG = from_bits("be055027 3e1039f6 bdf8cdcc 3e0f2955 be2ad8b9 3e4ced0b be7fff22 3eaaaa78 bf000000")


def _reduced(x: Traced) -> tuple[Traced, Traced]:
    place = fma(x, _LOG2_E_BY_252, 0.5)
    place = e.select(place > 0, e.at_most(place, 1), 0)
    whole = e.floor(place.to(ValueKind.FLOAT64) * 252).to(x.kind) - 126
    return fma(x, _REST_OF_LOG2_E, fma(x, _LOG2_E, -whole)), steps.power_of_two(steps.as_integer(whole))


@cache
def exp_reduction() -> Routine:
    """Gives the argument for the hardware's exp2, and the power of two that its result is then multiplied by."""
    return e.traced("", _reduced, ValueKind.FLOAT32)


def exp_through(exp2: Routine) -> Routine:
    """The hardware's exp2 is no known algorithm, so expf has to be built on a table of it."""

    def expf(x: Traced) -> Traced:
        rest, power = _reduced(x)
        return e.inlined(exp2, rest) * power

    return e.traced("CUDA's expf, on the device's own exp2", expf, ValueKind.FLOAT32)


def logf(x: Traced) -> Traced:
    fraction, exponent = steps.split(x, 2 / 3)
    rest = fraction - 1.0
    logarithm = fma(horner(rest, _LOG, fma) * rest, rest, rest)
    return steps.with_ends_of_log(x, fma(exponent.to(x.kind), LN2, logarithm))


ALGORITHMS = [Algorithm("log", "CUDA's logf", logf)]
