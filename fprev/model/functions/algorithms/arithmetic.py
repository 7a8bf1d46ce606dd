"""Functions of a few plain steps, in each order and with each FMA that libraries give them."""

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms.algorithm import Algorithm, Writer
from fprev.model.functions.algorithms.steps import MultiplyAdd, unfused
from fprev.model.functions.expressions import Traced, fma
from fprev.model.functions.routine import ValueKind


def _lerp_from_nearer_end(x: Traced, y: Traced, weight: Traced, multiply_add: MultiplyAdd) -> Traced:
    is_small = abs(weight) < 0.5
    return multiply_add(e.select(is_small, weight, weight - 1.0), y - x, e.select(is_small, x, y))


def _lerp_back_from_y(x: Traced, y: Traced, weight: Traced, multiply_add: MultiplyAdd) -> Traced:
    """It differs from the one above only in the sign of a zero, at a weight of 1."""
    return e.select(abs(weight) < 0.5, multiply_add(weight, y - x, x), multiply_add(-(y - x), 1.0 - weight, y))


def _first_if(condition: Traced, x: Traced, y: Traced) -> Traced:
    """NaN in either gives NaN, if the condition compares them."""
    return e.select(condition | e.is_nan(x), x, y)


#: For each function, its formulas by name. Those of a maximum or minimum differ in which of two zeros they give.
_FORMULAS: dict[str, dict[str, Writer]] = {
    "negate": {"-x": lambda x: -x},
    "abs": {"|x|": lambda x: abs(x)},
    "floor": {"floor(x)": e.floor},
    "rint": {"rint(x)": e.rint},
    "square": {"x * x": lambda x: x * x},
    "cube": {"x * x * x": lambda x: x * x * x},
    "inverse_square": {"1 / (x * x)": lambda x: 1.0 / (x * x)},
    "reciprocal": {"1 / x": lambda x: 1.0 / x},
    "sqrt": {"sqrt(x)": e.sqrt},
    "rsqrt": {"1 / sqrt(x)": lambda x: 1.0 / e.sqrt(x)},
    "relu": {
        "0 if x < 0, else x": lambda x: e.at_least(x, 0.0),
        "0 if x <= 0, else x": lambda x: e.select(x <= 0.0, 0.0, x),
    },
    "leaky_relu": {"x if x > 0, else x * slope": lambda x, slope: e.select(x > 0.0, x, x * slope)},
    "maximum": {
        "x if x > y, else y": lambda x, y: _first_if(x > y, x, y),
        "x if x >= y, else y": lambda x, y: _first_if(x >= y, x, y),
    },
    "minimum": {
        "x if x < y, else y": lambda x, y: _first_if(x < y, x, y),
        "x if x <= y, else y": lambda x, y: _first_if(x <= y, x, y),
    },
    "add": {
        "x + y": lambda x, y: x + y,
        "x + alpha * y": lambda x, y, alpha: x + alpha * y,
        "fma(alpha, y, x)": lambda x, y, alpha: fma(alpha, y, x),
    },
    "subtract": {"x - y": lambda x, y: x - y},
    "multiply": {"x * y": lambda x, y: x * y},
    "divide": {"x / y": lambda x, y: x / y, "x * (1 / y)": lambda x, y: x * (1.0 / y)},
    "addcmul": {
        "x + value * y * z": lambda x, y, z, value: x + value * y * z,
        "fma(value * y, z, x)": lambda x, y, z, value: fma(value * y, z, x),
        "x + value * (y * z)": lambda x, y, z, value: x + value * (y * z),
        "fma(value, y * z, x)": lambda x, y, z, value: fma(value, y * z, x),
    },
    "addcdiv": {
        "x + value * y / z": lambda x, y, z, value: x + value * y / z,
        "x + value * (y / z)": lambda x, y, z, value: x + value * (y / z),
        "fma(value, y / z, x)": lambda x, y, z, value: fma(value, y / z, x),
    },
    "lerp": {
        "lerp from the nearer end, with FMA": lambda x, y, weight: _lerp_from_nearer_end(x, y, weight, fma),
        "lerp from the nearer end, without FMA": lambda x, y, weight: _lerp_from_nearer_end(x, y, weight, unfused),
        "lerp on from x or back from y, with FMA": lambda x, y, weight: _lerp_back_from_y(x, y, weight, fma),
        "lerp on from x or back from y, without FMA": lambda x, y, weight: _lerp_back_from_y(x, y, weight, unfused),
        "x + weight * (y - x)": lambda x, y, weight: x + weight * (y - x),
        "fma(weight, y - x, x)": lambda x, y, weight: fma(weight, y - x, x),
    },
}

ALGORITHMS = [
    Algorithm(function, name, write, kind)
    for function, formulas in _FORMULAS.items()
    for name, write in formulas.items()
    for kind in (ValueKind.FLOAT32, ValueKind.FLOAT64)
]
