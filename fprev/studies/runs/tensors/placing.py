"""Where one run's tensor lies in the other's: as some rows of a batch, inside a padding, or as one step of many.

It is guessed first, and otherwise sought by value. One element that both hold is then the anchor. From there each axis
is followed by itself, and the block that results is checked whole.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.studies.runs.tensors.gaps import IN_FLOAT64, MASK, Gap, are_within, as_wide
from fprev.targets.tracing import HUGE, Index

Shape = tuple[int, ...]
#: Along one axis: some indices of one tensor, and the indices of the other that hold the same.
Lines = tuple[Sequence[int], Sequence[int]]

#: Of the ways in which axes of two sizes have lain; and of their combinations. Past those, a search is quicker.
_REMEMBERED = 4
_MOST_GUESSES = 32
#: Elements that are sought, where one tensor must lie wholly in the other.
_ANCHORS = 3
#: And where most of it may be absent.
_ANCHORS_OF_A_PART = 24
#: Of one anchor's occurrences.
_MOST_TRIED = 16
#: Each anchor is the largest of so many elements, so that it is no zero.
_DRAWN = 8


def whole(shape: Shape) -> Index:
    return tuple(map(range, shape))


def shape_of(index: Index) -> Shape:
    return tuple(map(len, index))


def _key(index: Index) -> tuple[slice, ...] | tuple[Array, ...]:
    slices = tuple(slice(each.start, each.stop, each.step) for each in index if isinstance(each, range))
    return slices if len(slices) == len(index) else np.ix_(*(np.array(each, np.intp) for each in index))


def take(array: Array, index: Index) -> Array:
    return np.asarray(array[_key(index)])


def common_elements(a: Index, b: Index) -> tuple[Array, Array]:
    """Returns the elements that two parts of one tensor both have, as their flat places in each part."""
    axes = [np.intersect1d(ours, theirs, return_indices=True)[1:] for ours, theirs in zip(a, b, strict=True)]
    ours, theirs = (
        np.ravel(np.ravel_multi_index(np.ix_(*(each[side] for each in axes)), shape_of(index)) if axes else 0)
        for side, index in enumerate((a, b))
    )
    return ours, theirs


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


def search(a: Array, b: Array, tolerance: float, in_part: bool = False) -> Placement | None:
    """Returns the elements that two arrays share, if it finds any.

    Unless they may meet ``in_part``, the shorter axis lies wholly in the longer, and two of one length in one order.
    """
    if is_reshaped(a.shape, b.shape):
        return None
    sizes = sizes_by_axis(a.shape, b.shape)
    ours = as_wide(a).real.reshape([each[0] for each in sizes])
    theirs = as_wide(b).real.reshape([each[1] for each in sizes])
    if ours.size > theirs.size:
        found = search(b, a, tolerance, in_part)
        return found and found.swapped()
    for here, there in _anchors(ours, theirs, tolerance, in_part):
        lines = _block(ours, theirs, here, there, tolerance)
        counts = [len(each[0]) for each in lines]
        whole_axes = [count == min(own) for count, own in zip(counts, sizes, strict=True)]
        # A few elements may agree by chance, but hardly a whole line.
        has_a_line = any(is_whole and count > 1 for is_whole, count in zip(whole_axes, counts, strict=True))
        placement = Placement.of(a.shape, b.shape, lines)
        is_reordered = any(x == y and own[0] != own[1] for (x, y), own in zip(sizes, lines, strict=True))
        is_allowed = (all(whole_axes) or has_a_line) if in_part else all(whole_axes) and not is_reordered
        if is_allowed and all(counts) and placement.holds(a, b, tolerance):
            return placement
    return None


def _anchors(small: Array, large: Array, tolerance: float, in_part: bool) -> Iterator[tuple[list[int], list[int]]]:
    """Yields places that hold equal values. The value that is rarest comes first."""
    may_be_absent = in_part or any(np.greater(small.shape, large.shape))
    count = _ANCHORS_OF_A_PART if may_be_absent else _ANCHORS
    drawn = np.random.default_rng(0).integers(small.size, size=(count, _DRAWN))
    sizes = np.abs(small.flat[drawn])
    sizes[~((sizes < HUGE) & (small.flat[drawn] > MASK))] = -1  # masks and NaNs
    found = []
    for here in dict.fromkeys(drawn[range(len(drawn)), sizes.argmax(1)].tolist()):
        value = small.flat[here]
        slack = tolerance and tolerance + min(abs(value), HUGE) * IN_FLOAT64
        places = np.flatnonzero((large >= value - slack) & (large <= value + slack))
        if len(places) and (value or not in_part):
            found.append((here, places))
        elif not may_be_absent:
            return
        if len(places) == 1 and not in_part:
            break
    for here, places in sorted(found, key=lambda each: len(each[1]))[:_ANCHORS]:
        for there in places[:_MOST_TRIED]:
            yield _position(here, small), _position(there, large)


def _position(flat: int, array: Array) -> list[int]:
    return [int(each) for each in np.unravel_index(flat, array.shape)]


def _block(a: Array, b: Array, here: Sequence[int], there: Sequence[int], tolerance: float) -> list[Lines]:
    """Follows each axis from an anchor. Those that are only shifted come first, to tell the others' lines apart."""
    lines: list[Lines] = [(range(x, x + 1), range(y, y + 1)) for x, y in zip(here, there, strict=True)]
    left = []
    for axis in reversed(range(a.ndim)):
        shift = there[axis] - here[axis]
        overlap = range(max(0, -shift), min(a.shape[axis], b.shape[axis] - shift))
        shifted = [*lines[:axis], (overlap, range(overlap.start + shift, overlap.stop + shift)), *lines[axis + 1 :]]
        is_whole = len(overlap) == min(a.shape[axis], b.shape[axis])
        if is_whole and Placement.of(a.shape, b.shape, shifted).holds(a, b, tolerance):
            lines = shifted
        else:
            left.append(axis)
    for axis in left:
        ours = _slices(a, [each[0] for each in lines], axis)
        theirs = _slices(b, [each[1] for each in lines], axis)
        lines[axis] = _equal_rows(ours, theirs, there[axis] - here[axis], tolerance)
        if not len(lines[axis][0]):
            break
    return lines


def _slices(array: Array, index: list[Sequence[int]], axis: int) -> Array:
    """Returns one row for each index along the axis."""
    index[axis] = range(array.shape[axis])
    return np.moveaxis(take(array, tuple(index)), axis, 0).reshape(array.shape[axis], -1)


def _equal_rows(ours: Array, theirs: Array, shift: int, tolerance: float) -> Lines:
    """Pairs each row with an equal one: that which is shifted as the anchor is, or else the first that is free."""
    weights = np.random.default_rng(0).random(ours.shape[1]) / ours.shape[1]
    keys, their_keys = (np.nan_to_num(each, nan=-MASK).clip(MASK, -MASK) @ weights for each in (ours, theirs))
    order = np.argsort(their_keys, kind="stable")
    slack = tolerance + 2.0**-40 * np.abs(keys)
    starts = np.searchsorted(their_keys[order], keys - slack)
    ends = np.searchsorted(their_keys[order], keys + slack, side="right")
    partners: dict[int, int] = {}  # by their row
    for row in np.flatnonzero(ends > starts).tolist():
        equal = order[starts[row] : ends[row]]
        shifted = equal[equal == row + shift].tolist()
        free = (each for each in (*shifted, *np.sort(equal)[: _MOST_TRIED * 4].tolist()) if each not in partners)
        partner = next((each for each in free if are_within(ours[row], theirs[each], tolerance)), None)
        if partner is not None:
            partners[partner] = row
    return _compact(list(partners.values())), _compact(list(partners))


def _compact(rows: list[int]) -> Sequence[int]:
    if not rows:
        return ()
    steady = range(rows[0], rows[-1] + 1, max(1, rows[1] - rows[0]) if len(rows) > 1 else 1)
    return steady if list(steady) == rows else tuple(rows)
