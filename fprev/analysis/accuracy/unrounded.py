"""A routine as it would be with no rounding and no approximation, in long double.

A polynomial or a table stands for a mathematical function. Which one is told by its values on samples, never by a name.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fprev.model.functions.routine import Primitive, Routine, RoutineStep
from fprev.model.numerics.formats import Array

WIDE = np.longdouble
#: A rounding to bfloat16 moves a value by less, on average, and so does the roughest exponential of a kernel.
_NEAR = 2.0**-8
_LONGEST_MEAN = 2**17  # terms; past that, any constant is near some 1/n


def _by_float64(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.vectorize(function, otypes=[float])(x.astype(float)).astype(WIDE)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


_IN_NUMPY = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh", "sinh", "cosh")
FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    **{name: getattr(np, name) for name in _IN_NUMPY},
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "sigmoid": _sigmoid,
    "SiLU": lambda x: x * _sigmoid(x),
    "softplus": lambda x: np.logaddexp(0, x),
    "erf": _by_float64(math.erf),
    "GELU": lambda x: x / 2 * _by_float64(math.erfc)(-x / math.sqrt(2)),
    "GELU by tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}
#: These, or their constants, are only as good as float64.
IN_FLOAT64 = {"erf", "GELU", "GELU by tanh"}
_ARITHMETIC: dict[Primitive, Callable[..., Any]] = {
    Primitive.ADD: operator.add,
    Primitive.SUBTRACT: operator.sub,
    Primitive.MULTIPLY: operator.mul,
    Primitive.DIVIDE: operator.truediv,
    Primitive.FMA: lambda a, b, c: a * b + c,
    Primitive.SQRT: np.sqrt,
    Primitive.NEGATE: operator.neg,
    Primitive.ABS: np.abs,
    Primitive.CONVERT: operator.pos,
    Primitive.SELECT: np.where,
}
_CONDITIONS: dict[Primitive, Callable[..., Any]] = {
    Primitive.LESS: operator.lt,
    Primitive.LESS_EQUAL: operator.le,
    Primitive.EQUAL: operator.eq,
    Primitive.AND: operator.and_,
    Primitive.OR: operator.or_,
    Primitive.XOR: operator.xor,
}


class _Meaning(NamedTuple):
    """How one of a routine's values follows from earlier ones."""

    function: Callable[..., Any]
    arguments: tuple[int, ...]
    name: str | None = None  #: of the mathematical function that takes the place of an approximation


def mean_gap(values: Array, true: Array) -> float:
    """Returns how far values lie from the true ones, on average, as a share of their size or the typical one."""
    is_finite = np.isfinite(true)
    if not is_finite.any() or np.mean(np.isfinite(values) != is_finite) > 1 / 64:
        return math.inf
    is_finite &= np.isfinite(values)
    sizes = np.abs(true[is_finite])
    with np.errstate(all="ignore"):
        gaps = np.abs(values[is_finite] - true[is_finite]) / np.maximum(sizes, np.median(sizes))
    return float(np.nan_to_num(gaps, posinf=1).mean())


class Unrounded:
    """It is false if some part of the routine is no function that is known here. ``samples`` are typical arguments."""

    def __init__(self, routine: Routine, samples: Sequence[Array]) -> None:
        self._instructions = routine.instructions
        every = Routine("", routine.instructions, range(len(routine.instructions)))
        with np.errstate(all="ignore"):
            self._samples = [each.astype(float) for each in every.all_results(*samples)]
        self._inputs = len(routine.input_kinds)
        self._result = routine.results[0]
        self._reads: list[set[int]] = []  # for each value: all that it depends on
        for each in routine.instructions:
            self._reads.append(set(each.arguments).union(*(self._reads[place] for place in each.arguments)))
        self._true: dict[int, dict[str, Array]] = {}
        self._meanings: dict[int, _Meaning | None] = {}
        with np.errstate(all="ignore"):
            self._is_known = self._has_meaning(self._result)

    def __bool__(self) -> bool:
        return self._is_known

    def _needed(self) -> list[tuple[int, _Meaning]]:
        wanted = {self._result}
        needed = []
        for place in reversed(range(self._inputs, len(self._instructions))):
            if place in wanted and (meaning := self._meanings[place]):
                wanted.update(meaning.arguments)
                needed.append((place, meaning))
        return needed[::-1]

    @property
    def names(self) -> list[str]:
        return [meaning.name for _, meaning in self._needed() if meaning.name]

    def __call__(self, *arguments: Array) -> Array:
        values = dict(enumerate(arguments))
        for place, meaning in self._needed():
            values[place] = meaning.function(*(values[each] for each in meaning.arguments))
        return np.asarray(values[self._result])

    def _has_meaning(self, place: int) -> bool:
        if place >= self._inputs and place not in self._meanings:
            candidates = self._candidates(place)
            self._meanings[place] = next((it for it in candidates if all(map(self._has_meaning, it.arguments))), None)
        return place < self._inputs or self._meanings[place] is not None

    def _candidates(self, place: int) -> Iterator[_Meaning]:
        """Yields what a value may be: a function of an earlier one, plain arithmetic, or an earlier one rounded."""
        own = self._instructions[place]
        kinds = [self._instructions[each].kind for each in own.arguments]
        if own.primitive is Primitive.CONSTANT:
            constant = _intended(own) if own.kind.is_float else int(own.constant)
            yield _Meaning(lambda: constant, ())
        elif not own.kind.is_float and own.primitive in _CONDITIONS:
            yield _Meaning(_CONDITIONS[own.primitive], own.arguments)
        elif own.kind.is_float:
            earlier = [each for each in sorted(self._reads[place]) if self._varies(each)]
            yield from self._functions(place, earlier)
            if own.primitive in _ARITHMETIC and kinds[-1].is_float:
                yield _Meaning(_ARITHMETIC[own.primitive], own.arguments)
            gaps = {each: mean_gap(self._samples[place], self._samples[each]) for each in earlier}
            yield from (_Meaning(operator.pos, (it,)) for it in sorted(gaps, key=gaps.__getitem__) if gaps[it] <= _NEAR)

    def _varies(self, place: int) -> bool:
        """Whether a float ranges so widely that no two of the functions are alike on it."""
        values = self._samples[place]
        values = np.abs(values[np.isfinite(values)])
        return self._instructions[place].kind.is_float and len(values) > 1 and np.ptp(values) > max(values.min(), 0.5)

    def _functions(self, place: int, earlier: Sequence[int]) -> Iterator[_Meaning]:
        fits = []
        for each in earlier:
            if each not in self._true:
                self._true[each] = {name: function(self._samples[each]) for name, function in FUNCTIONS.items()}
            own = self._samples[place]
            floor = mean_gap(own, self._samples[each])  # sin(x) is near a small x, and so is that x rounded
            gaps = {name: mean_gap(own, true) for name, true in self._true[each].items()}
            fits += [(gap, each, name) for name, gap in gaps.items() if gap <= _NEAR < floor]
        if fits:
            # Of those that fit about as well, the earliest argument has the fewest rounded constants in it.
            least = min(fits)[0]
            argument, _, name = min((each, gap, name) for gap, each, name in fits if gap <= 1.25 * least)
            yield _Meaning(FUNCTIONS[name], (argument,), name)


def _intended(constant: RoutineStep) -> np.floating:
    """Returns a constant's value; or 1/n or its root, if it is the nearest float to that, as in a mean."""
    value = constant.constant
    for power in (1, 2):
        if _LONGEST_MEAN**-1 <= abs(WIDE(value)) ** power < 1:
            exact = np.sign(value) * np.rint(abs(WIDE(value)) ** -power) ** (WIDE(-1) / power)
            if constant.kind.dtype.type(exact) == value:
                return WIDE(exact)
    return WIDE(value)
