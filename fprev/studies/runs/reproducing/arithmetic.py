"""The few ways in which libraries make a sum, a product or a quotient of two elements out of IEEE operations."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

from fprev.model.functions.expressions import Traced, fma, narrowed, select, traced
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.numerics.formats import dtype_format

#: Takes a function that rounds to the result's dtype, and then the operands, in the precision of the work.
_Way = Callable[..., Traced]

_SUMS: list[_Way] = [
    lambda rounded, a, b, factor: fma(b, factor, a),
    lambda rounded, a, b, factor: a + b * factor,
    lambda rounded, a, b, factor: a + rounded(b * factor),
]


def _difference(way: _Way) -> _Way:
    return lambda rounded, a, b, factor: way(rounded, a, b, -factor)


def _swapped(way: _Way) -> _Way:
    return lambda rounded, a, b, *more: way(rounded, b, a, *more)


#: By the name of the step, and the number of its operands.
_WAYS: dict[tuple[str, int], list[_Way]] = {
    ("add", 2): [lambda rounded, a, b: a + b],
    ("sub", 2): [lambda rounded, a, b: a - b],
    ("rsub", 2): [lambda rounded, a, b: b - a],
    ("add", 3): _SUMS,
    ("sub", 3): list(map(_difference, _SUMS)),
    ("rsub", 3): [_swapped(_difference(each)) for each in _SUMS],
    ("mul", 2): [lambda rounded, a, b: a * b],
    # A GPU multiplies by a number's reciprocal.
    ("div", 2): [lambda rounded, a, b: a / b, lambda rounded, a, b: a * (1 / b)],
    ("reciprocal", 1): [lambda rounded, a: 1 / a],
    ("square", 1): [lambda rounded, a: a * a],
    ("leaky_relu", 2): [lambda rounded, a, slope: select(a > 0, a, a * slope)],
}


def kind_of(dtype: str) -> ValueKind:
    return ValueKind.holding(dtype_format(dtype)) if "float" in dtype else ValueKind.FLOAT64


@cache
def arithmetic_routines(name: str, dtypes: tuple[str, ...], result_dtype: str) -> list[Routine]:
    """Each way, with each operand of another dtype either rounded to the result's first or not."""
    result = dtype_format(result_dtype)
    inside = ValueKind.holding(result)
    kinds = list(map(kind_of, dtypes))

    def rounded(value: Traced) -> Traced:
        return narrowed(value, result)

    def routine(way: _Way, are_rounded: Sequence[bool]) -> Routine:
        def steps(*operands: Traced) -> Traced:
            pairs = zip(operands, are_rounded, strict=True)
            return rounded(way(rounded, *(rounded(it.to(inside)) if first else it.to(inside) for it, first in pairs)))

        return traced(name, steps, *kinds)

    choices = product(*([False] if each == result_dtype else [False, True] for each in dtypes))
    routines = [routine(way, each) for each, way in product(choices, _WAYS[name, len(dtypes)])]
    if name == "div":  # the reciprocal may also be taken before the number is rounded
        routines.append(traced(name, lambda a, b: rounded(a.to(inside) * (1 / b).to(inside)), *kinds))
    return list(dict.fromkeys(routines))
