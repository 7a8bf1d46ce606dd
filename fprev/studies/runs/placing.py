"""Where one run's tensor lies in the other's: as some rows of a batch, inside a padding, or as one step of many."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.studies.runs.gaps import Gap, differing, precision_of
from fprev.targets.tracing import Index

Shape = tuple[int, ...]

_REMEMBERED, _MOST_GUESSES, _MOST_ANCHORS = 3, 32, 16


def whole(shape: Shape) -> Index:
    return tuple(map(range, shape))


def _key(index: Index) -> tuple[slice, ...] | tuple[Array, ...]:
    slices = tuple(slice(each.start, each.stop, each.step) for each in index if isinstance(each, range))
    return slices if len(slices) == len(index) else np.ix_(*(np.array(each, np.intp) for each in index))


def take(array: Array, index: Index) -> Array:
    return np.asarray(array[_key(index)])


def with_part(array: Array, index: Index, values: Array) -> Array:
    """A copy, in its own dtype."""
    changed = np.array(array)
    with np.errstate(all="ignore"):
        changed[_key(index)] = values.reshape(tuple(map(len, index))).astype(array.dtype)
    return changed


@dataclass(frozen=True)
class Placement:
    """The elements that two tensors share, in each."""

    a: Index
    b: Index

    def swapped(self) -> "Placement":
        return Placement(self.b, self.a)

    def parts(self, a: Array, b: Array) -> tuple[Array, Array]:
        ours = take(a, self.a)
        return ours, take(b, self.b).reshape(ours.shape)

    def gap(self, a: Array, b: Array) -> Gap:
        return Gap.between(*self.parts(a, b))

    def is_exact(self, a: Array, b: Array) -> bool:
        ours, theirs = self.parts(a, b)
        corner = (slice(-1, None),) * (ours.ndim - 1)  # which rules most wrong places out cheaply
        return not (
            differing(np.asarray(ours[corner]), np.asarray(theirs[corner])).any() or differing(ours, theirs).any()
        )


class Placer:
    """It remembers where it found exact matches, since later tensors mostly lie in the same way."""

    def __init__(self) -> None:
        self._found: defaultdict[tuple[int, int], list[Sequence[int]]] = defaultdict(list)

    def likeliest(self, a: Shape, b: Shape) -> Placement | None:
        """None if they can share nothing."""
        return next((self._placement(a, b, each) for each in self._guesses(a, b)), None)

    def exactly(self, a: Array, b: Array) -> Placement | None:
        for lines in self._candidates(a, b):
            if (placement := self._placement(a.shape, b.shape, lines)).is_exact(a, b):
                for sizes, own in zip(_sizes(a.shape, b.shape), lines, strict=True):
                    known = self._found[sizes]
                    known[:] = [own, *(each for each in known if each != own)][:_REMEMBERED]
                return placement
        return None

    def nearest(self, a: Array, b: Array) -> Placement | None:
        """The likeliest comes first, even if a repeated row elsewhere is exact."""
        if not (first := self.likeliest(a.shape, b.shape)) or first.gap(a, b).is_small:
            return first
        if found := self.exactly(a, b):
            return found
        others = (self._placement(a.shape, b.shape, each) for each in self._guesses(a.shape, b.shape))
        return next((each for each in others if each.gap(a, b).is_small), first)

    def as_the_inputs(self, a: Array, b: Array) -> Placement | None:
        """For outputs and whole numbers, which are never sought by value: another sample may have the same label."""
        guesses = list(self._guesses(a.shape, b.shape))
        if not _is_reshaped(a.shape, b.shape):
            known = [self._found[each] for each in _sizes(a.shape, b.shape)]
            guesses = [it for it in guesses if all(own in seen for own, seen in zip(it, known, strict=True) if seen)]
        placements = [self._placement(a.shape, b.shape, each) for each in guesses]
        near = (each for each in placements if precision_of(a.dtype) and each.gap(a, b).is_small)
        return next(chain(near, placements), None)

    def _candidates(self, a: Array, b: Array) -> Iterator[Index]:
        yield from self._guesses(a.shape, b.shape)
        if a.shape != b.shape and a.size and b.size and not _is_reshaped(a.shape, b.shape):
            ours, theirs = zip(*_sizes(a.shape, b.shape), strict=True)
            small, large = sorted((a.reshape(ours), b.reshape(theirs)), key=np.size)
            if a.dtype == b.dtype and all(np.less_equal(small.shape, large.shape)):
                yield from _searched(small, large)

    def _guesses(self, a: Shape, b: Shape) -> Iterator[Index]:
        """For each axis, the indices in the longer tensor."""
        if 0 in a or 0 in b:
            return iter(())
        if _is_reshaped(a, b):
            return iter([whole(max(a, b, key=len))])
        return islice(product(*map(self._along_an_axis, _sizes(a, b))), _MOST_GUESSES)

    def _along_an_axis(self, sizes: tuple[int, int]) -> list[Sequence[int]]:
        short, long = sorted(sizes)
        return list(dict.fromkeys([*self._found[sizes], range(short), range(long - short, long)]))

    @staticmethod
    def _placement(a: Shape, b: Shape, lines: Index) -> Placement:
        if _is_reshaped(a, b):
            return Placement(whole(a), whole(b))
        sizes = _sizes(a, b)
        ours = tuple(own if size > other else range(size) for own, (size, other) in zip(lines, sizes, strict=True))
        theirs = tuple(own if size > other else range(size) for own, (other, size) in zip(lines, sizes, strict=True))
        return Placement(ours[len(ours) - len(a) :], theirs[len(theirs) - len(b) :])


def _is_reshaped(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) and np.prod(a) == np.prod(b)


def _sizes(a: Shape, b: Shape) -> list[tuple[int, int]]:
    """An axis that only one has is a batch, in front."""
    rank = max(len(a), len(b))
    return list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))


def _searched(small: Array, large: Array) -> Iterator[Index]:
    """From a place where the first elements agree, each axis is followed by itself."""
    axes = [axis for axis in range(small.ndim) if small.shape[axis] != large.shape[axis]]

    def line(array: Array, along: int | None, start: Sequence[int]) -> Array:
        fixed = set(axes) - {along}
        cut = array[tuple(slice(it, it + 1) if axis in fixed else slice(None) for axis, it in enumerate(start))]
        return cut if along is None else np.moveaxis(cut, along, 0)

    origin = [0] * small.ndim
    matches = (large == line(small, None, origin)).all(tuple(set(range(small.ndim)) - set(axes)), keepdims=True)
    for start in np.argwhere(matches)[: _MOST_ANCHORS if len(axes) > 1 else 1].tolist():
        rows = {axis: _rows_in(line(small, axis, origin), line(large, axis, start)) for axis in axes}
        if all(rows.values()):
            yield tuple(rows.get(axis) or range(size) for axis, size in enumerate(small.shape))


def _rows_in(small: Array, large: Array) -> Sequence[int] | None:
    """Among equal rows, the next after the last one taken."""
    places: defaultdict[int, list[int]] = defaultdict(list)
    for place, row in enumerate(large):
        places[hash(row.tobytes())].append(place)
    rows: list[int] = []
    for row in small:
        if not (equal := places[hash(row.tobytes())]):
            return None
        rows.append(next((each for each in equal if not rows or each > rows[-1]), equal[0]))
        equal.remove(rows[-1])
    steady = range(rows[0], rows[-1] + 1, max(1, rows[1] - rows[0]) if len(rows) > 1 else 1)
    return steady if list(steady) == rows else tuple(rows)
