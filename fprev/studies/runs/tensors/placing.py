"""Where one run's tensor lies in the other's: as some rows of a batch, inside a padding, or as one step of many."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.studies.runs.tensors.gaps import Gap, are_within
from fprev.targets.tracing import Index

Shape = tuple[int, ...]
#: Along one axis: some indices of one tensor, and the indices of the other that hold the same.
Lines = tuple[Sequence[int], Sequence[int]]

#: Of the ways in which axes of two sizes have lain; and of their combinations. Past those, a search is quicker.
_REMEMBERED = 4
_MOST_GUESSES = 32


def whole(shape: Shape) -> Index:
    return tuple(map(range, shape))


def shape_of(index: Index) -> Shape:
    return tuple(map(len, index))


def _key(index: Index) -> tuple[slice, ...] | tuple[Array, ...]:
    slices = tuple(slice(each.start, each.stop, each.step) for each in index if isinstance(each, range))
    return slices if len(slices) == len(index) else np.ix_(*(np.array(each, np.intp) for each in index))


def take(array: Array, index: Index) -> Array:
    return np.asarray(array[_key(index)])


def with_part(array: Array, index: Index, values: Array) -> Array:
    """Returns a copy that has those values there, in its own dtype."""
    changed = np.array(array)
    with np.errstate(all="ignore"):
        changed[_key(index)] = values.reshape(shape_of(index)).astype(array.dtype)
    return changed


def is_reshaped(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) and math.prod(a) == math.prod(b)


def sizes_by_axis(a: Shape, b: Shape) -> list[tuple[int, int]]:
    """Returns both sizes along each axis. One that only one shape has is a batch, in front."""
    rank = max(len(a), len(b))
    return list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))


@dataclass(frozen=True)
class Placement:
    """The elements that two tensors share, in each."""

    a: Index
    b: Index

    @staticmethod
    def of(a: Shape, b: Shape, lines: Sequence[Lines]) -> "Placement":
        ours = tuple(each[0] for each in lines)
        theirs = tuple(each[1] for each in lines)
        return Placement(ours[len(ours) - len(a) :], theirs[len(theirs) - len(b) :])

    @staticmethod
    def leading(a: Shape, b: Shape) -> "Placement":
        return Placement.of(a, b, [(range(min(sizes)),) * 2 for sizes in sizes_by_axis(a, b)])

    @property
    def size(self) -> int:
        return math.prod(map(len, self.a))

    @property
    def is_in_order(self) -> bool:
        return all(list(each) == sorted(each) for each in (*self.a, *self.b) if not isinstance(each, range))

    def lines(self) -> list[Lines]:
        rank = max(len(self.a), len(self.b))
        ours, theirs = ((range(1),) * (rank - len(each)) + each for each in (self.a, self.b))
        return list(zip(ours, theirs, strict=True))

    def swapped(self) -> "Placement":
        return Placement(self.b, self.a)

    def parts(self, a: Array, b: Array) -> tuple[Array, Array]:
        ours = take(a, self.a)
        return ours, take(b, self.b).reshape(ours.shape)

    def gap(self, a: Array, b: Array, but_masks: bool = False) -> Gap:
        return Gap.between(*self.parts(a, b), but_masks)

    def holds(self, a: Array, b: Array, tolerance: float) -> bool:
        ours, theirs = (np.atleast_1d(each) for each in self.parts(a, b))
        corner = (-1,) * (ours.ndim - 1)  # which rules most wrong places out cheaply
        return are_within(ours[corner], theirs[corner], tolerance) and are_within(ours, theirs, tolerance)


class Placer:
    """Guesses at placements. It remembers how tensors lay, since later ones mostly lie in the same way."""

    def __init__(self) -> None:
        self._found: defaultdict[tuple[int, int], list[Lines]] = defaultdict(list)

    def remember(self, a: Shape, b: Shape, placement: Placement) -> None:
        if is_reshaped(a, b):
            return
        for sizes, lines in zip(sizes_by_axis(a, b), placement.lines(), strict=True):
            if lines != whole(sizes):
                known = self._found[sizes]
                known[:] = [lines, *(each for each in known if each != lines)][:_REMEMBERED]

    def guesses(self, a: Shape, b: Shape) -> Iterator[Placement]:
        """Yields placements, the likeliest first."""
        if is_reshaped(a, b):
            yield Placement(whole(a), whole(b))
            return
        for lines in islice(product(*map(self._along_an_axis, sizes_by_axis(a, b))), _MOST_GUESSES):
            yield Placement.of(a, b, lines)

    def like(self, a: Shape, b: Shape, models: Sequence[tuple[Shape, Shape, Placement]]) -> Placement:
        """Places them as other tensors of the same call lie. The first of those that has an axis decides it."""
        if is_reshaped(a, b):
            return Placement(whole(a), whole(b))
        known = [
            (axis, sizes, lines)
            for ours, theirs, placement in models
            if not is_reshaped(ours, theirs)
            for axis, (sizes, lines) in enumerate(zip(sizes_by_axis(ours, theirs), placement.lines(), strict=True))
        ]
        found = []
        for axis, sizes in enumerate(sizes_by_axis(a, b)):
            in_its_place = [lines for own, its, lines in known if (own, its) == (axis, sizes)]
            elsewhere = [lines for _, its, lines in known if its == sizes and sizes[0] != sizes[1]]
            found.append([*in_its_place, *elsewhere, *self._along_an_axis(sizes)][0])
        return Placement.of(a, b, found)

    def _along_an_axis(self, sizes: tuple[int, int]) -> list[Lines]:
        shared = min(sizes)
        first = range(shared), range(shared)
        last = range(sizes[0] - shared, sizes[0]), range(sizes[1] - shared, sizes[1])
        if sizes[0] == sizes[1]:
            return [first, *self._found[sizes]]
        return list(dict.fromkeys([*self._found[sizes], first, last]))
