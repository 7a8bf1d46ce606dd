"""What a variance or a norm computes, apart from its roundings. It is read from calls, of a target or of a formula."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from fprev.inputs.inner import beside
from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import Array, Floats, Format, widen
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.strands import ABSENT
from fprev.model.summation.inner import Function

Shape = tuple[int, ...]
#: Gives the result for arrays that broadcast to the inputs' shapes.
Call = Callable[[Sequence[Any]], Array]

OF_SQUARES = (Function.VARIANCE, Function.DEVIATION, Function.RMS_NORM, Function.LAYER_NORM)
_ROUGHLY = 2.0**-4  # several roundings in bfloat16
_BINADES_AT_ONCE = 4


@dataclass(frozen=True)
class Windows:
    """Boxes that tile x. Where one takes only a part of an axis, as in a group norm, that axis is split in two."""

    whole: Shape
    box: Shape

    @property
    def _parts(self) -> list[tuple[int, int, bool]]:
        """For each axis after the splits: the axis of x, its size, and whether windows run along it."""
        parts = []
        for axis, (size, taken) in enumerate(zip(self.whole, self.box, strict=True)):
            if taken < size or size == 1:
                parts.append((axis, size // taken, False))
            if taken > 1:
                parts.append((axis, taken, True))
        return parts

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(number for number, (_, _, is_inside) in enumerate(self._parts) if is_inside)

    @property
    def length(self) -> int:
        return math.prod(self.box)

    @property
    def count(self) -> int:
        return math.prod(self.whole) // self.length

    @property
    def run(self) -> int:
        """The number of a window's elements that are neighbours in C order."""
        last = takewhile(lambda part: part[2], reversed(self._parts))
        return math.prod(size for _, size, _ in last)

    def split(self, shape: Shape) -> Shape:
        """What becomes of the shape of x, or of one with 1 in place of some of its sizes."""
        return tuple(size if shape[axis] > 1 else 1 for axis, size, _ in self._parts)

    def rows(self, arrays: Array) -> Array:
        """A row for each window of each of some arrays, which are stacked and broadcast to the shape of x."""
        split = np.broadcast_to(arrays, (len(arrays), *self.whole)).reshape(-1, *self.split(self.whole))
        return split.transpose(self._order).reshape(-1, self.length)

    def arrays(self, rows: Array) -> Array:
        """The other way round."""
        sizes = np.array([-1, *self.split(self.whole)])[self._order]
        return rows.reshape(sizes).transpose(np.argsort(self._order)).reshape(-1, *self.whole)

    @property
    def _order(self) -> list[int]:
        return [0, *(1 + np.argsort([is_inside for _, _, is_inside in self._parts], kind="stable")).tolist()]


class Parameter(NamedTuple):
    """An input beside x."""

    number: int
    shape: Shape  #: in which it broadcasts against x
    offset: float = 0.0  #: that is added to it first, as some models add 1 to a weight


@dataclass(frozen=True)
class Outline:
    domain: Domain
    function: Function
    windows: Windows
    weight: Parameter | None = None
    bias: Parameter | None = None
    running: tuple[Parameter, Parameter] | None = None  #: a variance and a mean that are given
    #: What the sum of squares may be divided by, and what may be added to the variance, the likeliest first.
    divisors: tuple[float, ...] = ()
    epsilons: tuple[float, ...] = (0.0,)
    is_epsilon_outside: bool = False  #: the root

    @property
    def is_norm(self) -> bool:
        return self.function not in (Function.VARIANCE, Function.DEVIATION)

    @property
    def is_centred(self) -> bool:
        return self.function is not Function.RMS_NORM

    @property
    def own(self) -> Format:
        """The format of x."""
        return self.domain.dtypes[0]

    @property
    def work(self) -> Format:
        """The format in which most kernels compute."""
        return ValueKind.holding(self.own).as_format

    @property
    def parameters(self) -> list[Parameter]:
        return [each for each in (self.weight, self.bias) if each]

    def neutral(self, x: Array) -> list[Any]:
        """Inputs whose weight and bias change nothing."""
        arrays: list[Any] = [x, *(0.0 for _ in self.domain.dtypes[1:])]
        if self.weight:
            arrays[self.weight.number] = 1 - self.weight.offset
        return arrays


def outline_of(call: Call, domain: Domain, function: Function) -> Outline | None:
    """None unless the windows are boxes, and each other input is a weight, a bias or idle."""
    random = np.random.default_rng(0)  # so that a formula has the outline of its target
    windows = _windows_of(domain)
    outline = windows and _with_parameters(Outline(domain, function, windows), call, random)
    if not outline:
        return None
    with np.errstate(all="ignore"):
        outline = replace(outline, divisors=_divisors(outline, call, random))
        return _with_epsilons(outline, call, random) if outline.is_norm else outline


def _windows_of(domain: Domain) -> Windows | None:
    whole = domain.operand_shapes[0]
    elements = domain.terms(0, 0)[0]
    if (elements == ABSENT).any():
        return None
    box = tuple(int(np.ptp(each)) + 1 for each in np.unravel_index(elements, whole))
    if math.prod(box) != len(elements) or any(size % taken for size, taken in zip(whole, box, strict=True)):
        return None
    windows = Windows(whole, box)
    return windows if math.prod(domain.result_shape) in (windows.count, math.prod(whole)) else None


def placements(shape: Shape, whole: Shape) -> Iterator[Shape]:
    """The shapes in which an input may broadcast against x, with its axes in a run."""
    for before in range(len(whole) - len(shape), -1, -1):
        padded = (1,) * before + shape + (1,) * (len(whole) - len(shape) - before)
        if all(size in (1, wanted) for size, wanted in zip(padded, whole, strict=True)):
            yield padded


def is_near(got: Floats, expected: Floats) -> bool:
    return bool(np.abs(got - expected).max() <= _ROUGHLY * np.abs(expected).max())


def _with_parameters(outline: Outline, call: Call, random: np.random.Generator) -> Outline | None:
    shapes, whole = outline.domain.operand_shapes, outline.windows.whole
    if math.prod(outline.domain.result_shape) != (math.prod(whole) if outline.is_norm else outline.windows.count):
        return None
    arrays = [random.standard_normal(whole), *beside(shapes)]
    plain = widen(call(arrays))
    for number in range(1, len(shapes)):
        change = random.uniform(2, 16, shapes[number])
        got = widen(call([each + change if place == number else each for place, each in enumerate(arrays)]))
        if np.array_equal(got, plain):
            continue
        if not outline.is_norm:
            return None
        got, before = got.reshape(whole), plain.reshape(whole)
        found: list[dict[str, Any]] = []
        for shape in placements(shapes[number], whole):
            if is_near(got, before + change.reshape(shape)):
                found.append({"bias": Parameter(number, shape)})
            for offset in (0.0, 1.0):
                if is_near(got, before * (1 + change.reshape(shape) / (1 + offset))):
                    found.append({"weight": Parameter(number, shape, offset)})
        if not found:
            return None
        outline = replace(outline, **found[0])
    return outline


def _mean_squares(outline: Outline, call: Call, random: np.random.Generator, scale: float) -> tuple[float, float]:
    """The variance of windows whose mean is zero, and what the target takes it for, with any epsilon."""
    length = outline.windows.length
    half = storable(scale * random.uniform(1, 2, length // 2), outline.own)
    row = np.concatenate([half, -half, np.zeros(length % 2)])
    x = outline.windows.arrays(np.tile(row, (outline.windows.count, 1)))[0]
    results = widen(call(outline.neutral(x)))
    variance = np.mean(row**2)
    if outline.is_norm:
        return float(variance), float(variance / np.mean(results**2))
    return float(variance), float(np.mean(results) ** (2 if outline.function is Function.DEVIATION else 1))


def _uncertainty(outline: Outline) -> float:
    return 2.0 ** (3 - min(outline.own.precision, outline.domain.result.precision))


def _divisors(outline: Outline, call: Call, random: np.random.Generator) -> tuple[float, ...]:
    length = outline.windows.length
    # Large enough to bury an epsilon, if the format has room.
    scale = 2.0**12 if min(outline.own.max_exponent, outline.domain.result.max_exponent) > 64 else 1.0
    variance, taken = _mean_squares(outline, call, random, scale)
    estimate = length * np.divide(variance, taken)
    usual = [each for each in (length, length - 1) if abs(each - estimate) < 0.25 + length * _uncertainty(outline)]
    return tuple(map(float, usual or [np.rint(2 * estimate) / 2]))


def _with_epsilons(outline: Outline, call: Call, random: np.random.Generator) -> Outline:
    """Shrinks the elements until nothing is left of their variance beside the epsilon."""
    least = max(outline.own.min_exponent - outline.own.precision + 1, outline.work.min_exponent // 2 + 4)
    readings = []
    for exponent in range(0, least - 1, -_BINADES_AT_ONCE):
        variance, taken = _mean_squares(outline, call, random, 2.0**exponent)
        if not math.isfinite(taken):
            break
        readings.append((variance * outline.windows.length / outline.divisors[0], taken))
        if taken > 2**12 * variance:
            break
    if not readings or not readings[-1][1] > 2 * readings[-1][0]:
        return outline
    variances, sums = np.array(readings).T
    inside, outside = sums - variances, np.sqrt(sums) - np.sqrt(variances)
    predicted = [variances + inside[-1], (np.sqrt(variances) + outside[-1]) ** 2]
    is_outside = bool(np.abs(np.log(predicted / sums)).sum(axis=1).argmin())
    estimate = float((outside if is_outside else inside)[-1])
    return replace(outline, epsilons=written_as(outline, estimate), is_epsilon_outside=is_outside)


def written_as(outline: Outline, estimate: float) -> tuple[float, ...]:
    """The constants that may have given this estimate. People write a power of two, or few digits."""
    written = [2.0 ** round(math.log2(estimate)), *(float(f"{estimate:.{digits}e}") for digits in range(7))]
    near = [each for each in dict.fromkeys(written) if abs(each / estimate - 1) < 2 * _uncertainty(outline)]
    near.sort(key=lambda each: abs(each / estimate - 1) > _uncertainty(outline) / 2)
    return tuple(near[:3]) or (estimate,)
