"""Along one axis of an input: which indices feed which outputs.

A call with a slab of ones at one index shows every output that it feeds. A few slabs are enough to fit a band, which is
what sums, products, convolutions, pools and scans all have. Any other pattern takes a call for each index.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from fprev.model import limits
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Bools
from fprev.model.problem.strands import ABSENT

_SHORT = 8  # an axis this short is listed in hardly more calls than a band would take
_USUAL_STRIDES = range(1, 9)
_MOST_REFINEMENTS = 64  # enough to bisect both edges of any band


@dataclass(frozen=True)
class AxisWiring:
    result_axes: tuple[int, ...]  #: on which it depends. A line is a position along those, in C order
    indices: Array  #: for each line, rising, and then ``ABSENT``

    @property
    def is_summed(self) -> bool:
        return bool(self.indices.shape[1] > 1)


def require_few_enough(terms: int) -> None:
    if terms > limits.MOST_GATHERED_TERMS:
        raise FprevError(
            f"its outputs take over {terms:,} terms from overlapping or scattered places, "
            f"which is past the limit of {limits.MOST_GATHERED_TERMS:,}; give smaller inputs"
        )


def packed(lines: Array, values: Array, count: int, absent: int = ABSENT) -> Array:
    """A table with the values of each line in the order given."""
    order = np.argsort(lines, kind="stable")
    sizes = np.bincount(lines, minlength=count)
    require_few_enough(count * int(sizes.max()))
    table = np.full((count, max(1, sizes.max())), absent, np.intp)
    table[lines[order], np.arange(len(lines)) - np.repeat(np.cumsum(sizes) - sizes, sizes)] = values[order]
    return table


@dataclass(frozen=True)
class _Band:
    """Index i feeds line o if ``i * spread - o // run * stride`` is one of ``offsets``."""

    spread: int
    stride: int
    run: int
    offsets: range

    def offset(self, index: int | Array, lines: Array) -> Array:
        return np.asarray(index * self.spread - lines // self.run * self.stride)

    def holds(self, offsets: Array) -> Bools:
        own = self.offsets
        return np.asarray((own.start <= offsets) & (offsets < own.stop) & ((offsets - own.start) % own.step == 0))

    def indices(self, offsets: Array, lines: Array, size: int) -> Array:
        """The index that feeds each line at each offset, or ``ABSENT``."""
        indices, remainders = np.divmod(offsets + lines // self.run * self.stride, self.spread)
        return np.where((remainders == 0) & (indices >= 0) & (indices < size), indices, ABSENT)


class AxisSearch:
    """The search along one axis. ``fed`` gives the outputs that an index feeds, and ``live`` those that any does."""

    def __init__(self, size: int, fed: Callable[[int], Bools], live: Bools) -> None:
        self._size = size
        self._fed = fed
        self._live = live
        self._outputs: dict[int, Array] = {}
        self._result_axes: set[int] = set()

    def _try(self, index: int) -> None:
        if index not in self._outputs:
            fed = self._fed(index)
            for axis in set(range(fed.ndim)) - self._result_axes:
                if not np.array_equal(fed.any(axis, keepdims=True) & self._live, fed):
                    self._result_axes.add(axis)
            self._outputs[index] = np.flatnonzero(fed).astype(np.int32)

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(sorted(self._result_axes))

    @property
    def _line_count(self) -> int:
        return math.prod(self._live.shape[axis] for axis in self._axes)

    def _lines_fed(self) -> dict[int, Array]:
        shape = self._live.shape
        found = {}
        for index, outputs in self._outputs.items():
            lines = np.zeros_like(outputs)
            for axis in self._axes:
                lines = lines * shape[axis] + outputs // math.prod(shape[axis + 1 :]) % shape[axis]
            found[index] = np.flatnonzero(np.bincount(lines))
        return found

    def listed(self) -> AxisWiring:
        if self._size == 1:
            return AxisWiring((), np.zeros((1, 1), np.intp))
        kept = 0
        for index in range(self._size):
            self._try(index)
            kept += len(self._outputs[index])
            require_few_enough(kept)
        fed = dict(sorted(self._lines_fed().items()))
        indices = np.repeat(list(fed), [len(lines) for lines in fed.values()])
        return AxisWiring(self._axes, packed(np.concatenate(list(fed.values())), indices, self._line_count))

    def fitted(self) -> AxisWiring | None:
        """A guess, which holds for the indices that were tried."""
        if self._size <= _SHORT:
            return self.listed()
        for index in (0, 1, self._size // 2, self._size // 2 + 1, self._size - 2, self._size - 1):
            self._try(index)
        for _ in range(_MOST_REFINEMENTS):
            if not (band := self._narrowest_band()):
                return None
            if (doubtful := self._doubtful_index(band)) is None:
                break
            self._try(doubtful)
        assert band
        require_few_enough(self._line_count * len(band.offsets))
        lines = np.arange(self._line_count)
        indices = band.indices(np.array(band.offsets), lines[:, None], self._size)
        own, _ = np.nonzero(indices != ABSENT)
        return AxisWiring(self._axes, packed(own, indices[indices != ABSENT], len(lines)))

    def _slopes(self, fed: dict[int, Array]) -> Iterator[tuple[int, int, int]]:
        """Each spread, stride and run that is worth trying."""
        count = self._line_count
        edges = [np.setxor1d(lines, lines + 1, assume_unique=True) for lines in fed.values()]
        yield 1, 0, 1
        if count == 1:
            return
        for run in {1, math.gcd(count, int(np.gcd.reduce(np.concatenate(edges))))}:
            ratio = self._size * run // count
            inverse = count // run // self._size
            strides = {*_USUAL_STRIDES, *range(max(1, ratio - 1), ratio + 3)}
            spreads = {*_USUAL_STRIDES, *range(max(1, inverse - 1), inverse + 3)}
            for sign in (1, -1):
                yield from product([1], (sign * each for each in sorted(strides)), [run])
                yield from product(sorted(spreads - {1}), [sign], [run])

    def _narrowest_band(self) -> _Band | None:
        fed = self._lines_fed()
        bands = []
        if not any(map(len, fed.values())):
            return None
        for slope in self._slopes(fed):
            offsets = np.concatenate([_Band(*slope, range(1)).offset(*each) for each in fed.items()])
            least = int(offsets.min())
            bands.append(_Band(*slope, range(least, int(offsets.max()) + 1, int(np.gcd.reduce(offsets - least)) or 1)))
        lines = np.arange(self._line_count)
        for band in sorted(bands, key=lambda each: len(each.offsets) / each.spread):
            if all(np.count_nonzero(band.holds(band.offset(index, lines))) == len(own) for index, own in fed.items()):
                return band
        return None

    def _doubtful_index(self, band: _Band) -> int | None:
        """An index halfway between an edge of the band and the nearest offset that is known to lie outside it."""
        lines = np.arange(self._line_count)
        own = band.offsets
        seen = np.concatenate([band.offset(index, lines) for index in self._outputs])
        seen = seen[(seen - own.start) % own.step == 0]
        gaps = (
            np.arange(seen.max(where=seen < own.start, initial=seen.min() - own.step), own.start, own.step)[1:],
            np.arange(own[-1], seen.min(where=seen > own[-1], initial=seen.max() + own.step), own.step)[1:],
        )
        for gap in filter(len, gaps):
            indices = band.indices(gap[len(gap) // 2], lines, self._size)
            if (indices != ABSENT).any():
                return int(indices.max())
        return None
