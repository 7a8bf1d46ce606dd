"""Which element of the second factor an element of the first is multiplied by."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Array, Floats
from fprev.model.problem.strands import ABSENT, Roles
from fprev.probe.discovery.asking import Asker
from fprev.probe.discovery.axes import AxisWiring

_MOST_BITS_IN_A_CALL = 6  # so that exponents stay below 64, well within float32


class AxisPair(NamedTuple):
    """Two summed axes that move together."""

    x_axis: int
    y_axis: int
    is_reversed: bool


class PartnerReader:
    """Each element of y has a number, whose digits go into its exponent. So no rounding can blur them."""

    def __init__(self, ask: Asker, roles: Roles, numbers: Array) -> None:
        assert roles.y is not None
        self._ask = ask
        self._x, self._y = roles.x, roles.y
        reach = min(min(it.max_exponent, -it.min_exponent) for it in (ask.domain.dtypes[roles.y], ask.domain.result))
        self._base = 2 ** min(_MOST_BITS_IN_A_CALL, max(1, reach.bit_length() - 1))
        digits = math.ceil(int(numbers.max()).bit_length() / math.log2(self._base))
        self._codes = [np.exp2(numbers // self._base**digit % self._base) for digit in range(digits)]

    def read(self, impulse: Floats, unit: Floats) -> Array:
        """For each output, flat, the number of the partner. ``unit`` is the result with ones in y."""
        numbers = np.zeros(unit.size)
        for digit, codes in enumerate(self._codes):
            got = self._ask({self._x: impulse, self._y: codes}, "a single one, times powers of two")
            numbers += np.rint(np.log2(got / unit)).ravel() * self._base**digit
        return np.where(np.isfinite(numbers), numbers, ABSENT).astype(np.intp)


def lines_at(wiring: AxisWiring, result_shape: Sequence[int], index: Sequence[Array]) -> Array:
    """The lines that the outputs with this index take along one axis."""
    lines = np.zeros_like(index[0]) if len(index) else np.array(0)
    for axis in wiring.result_axes:
        lines = lines * result_shape[axis] + index[axis]
    return np.asarray(lines)


def _fullest_output(axes: Sequence[AxisWiring], result_shape: tuple[int, ...]) -> int:
    index = np.indices(result_shape, sparse=True)
    counts = np.ones(result_shape)
    for each in axes:
        counts = counts * (each.indices != ABSENT).sum(axis=1)[lines_at(each, result_shape, index)]
    return int(np.argmax(counts))


def pairs_of(ask: Asker, roles: Roles, x_axes: list[AxisWiring], y_axes: list[AxisWiring]) -> list[AxisPair] | None:
    """The pairs, as read in one output. None if there are none; the terms may still be in the same order in both."""
    assert roles.y is not None
    output = _fullest_output(x_axes, ask.result_shape)
    index = [np.asarray(each) for each in np.unravel_index(output, ask.result_shape)] if ask.result_shape else []

    def indices_along(axis: AxisWiring) -> Array:
        line = axis.indices[lines_at(axis, ask.result_shape, index)]
        return np.asarray(line[line != ABSENT])

    ours, theirs = list(map(indices_along, x_axes)), list(map(indices_along, y_axes))
    summed = [axis for axis, line in enumerate(ours) if len(line) > 1]
    sizes = [len(line) for line in theirs]
    if not summed or sorted(len(ours[axis]) for axis in summed) != sorted(size for size in sizes if size != 1):
        return None if summed else []
    numbers = np.zeros(ask.shapes[roles.y], np.intp)
    numbers[np.ix_(*theirs)] = np.arange(math.prod(sizes)).reshape(sizes)
    reader = PartnerReader(ask, roles, numbers)

    def impulse(moved: int | None) -> Floats:
        element = [line[int(axis == moved)] for axis, line in enumerate(ours)]
        return ask.impulse(roles.x, np.ravel_multi_index(element, ask.shapes[roles.x]))

    # Every term of an output has the same weight.
    unit = np.full(ask.result_shape, ask({roles.x: impulse(None), roles.y: 1.0}, "a single one").flat[output])
    partners = [int(reader.read(impulse(moved), unit)[output]) for moved in (None, *summed)]
    if not all(0 <= each < math.prod(sizes) for each in partners):
        return None
    first, *others = np.array(np.unravel_index(partners, sizes)).T
    if any(np.abs(other - first).sum() != 1 for other in others):
        return None
    return [
        AxisPair(axis, int(np.abs(other - first).argmax()), bool((other < first).any()))
        for axis, other in zip(summed, others, strict=True)
    ]
