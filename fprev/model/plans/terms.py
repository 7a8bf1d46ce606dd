"""The terms that a plan is given: leaves, or the totals of blocks. However many there are, they form a few series."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.summation.parts import Item, Placed


class Series(NamedTuple):
    """Copies of one part, evenly spaced."""

    part: int
    offset: int
    stride: int
    length: int

    def at(self, index: int) -> Placed:
        return Placed(self.part, self.offset + index * self.stride)


class Terms(NamedTuple):
    series: tuple[Series, ...]

    @property
    def size(self) -> int:
        return sum(each.length for each in self.series)

    @property
    def first(self) -> Placed:
        return self.series[0].at(0)

    def _numbered(self) -> Iterator[tuple[int, Series]]:
        """Each series, with the number of its first term."""
        number = 0
        for each in self.series:
            yield number, each
            number += each.length

    def at(self, index: int) -> Placed:
        return next(each.at(index - number) for number, each in self._numbered() if index < number + each.length)

    def cut(self, start: int, stop: int, step: int = 1) -> "Terms":
        """As a slice."""
        found = []
        for number, each in self._numbered():
            first = start - number if start >= number else (start - number) % step
            if length := len(range(first, min(stop - number, each.length), step)):
                found.append(Series(*each.at(first), each.stride * step, length))
        return Terms(tuple(found))

    def picked(self, indices: Array) -> "Terms":
        """These terms, in this order."""
        numbers = [number for number, _ in self._numbered()]
        owners = np.searchsorted(numbers, indices, "right") - 1
        found: list[Series] = []
        for owner, index in zip(owners.tolist(), indices.tolist(), strict=True):
            term = self.series[owner].at(index - numbers[owner])
            last = found[-1] if found and found[-1].part == term.part else None
            if last and (last.length == 1 or last.at(last.length) == term):
                found[-1] = Series(last.part, last.offset, (term.offset - last.offset) // last.length, last.length + 1)
            else:
                found.append(Series(term.part, term.offset, 0, 1))
        return Terms(tuple(found))

    def moved(self, shift: int) -> "Terms":
        return Terms(tuple(each._replace(offset=each.offset + shift) for each in self.series))

    def with_part(self, old: int, new: int) -> "Terms":
        return Terms(tuple(each._replace(part=new) if each.part == old else each for each in self.series))

    def additions(self, step: int, start: int, width: int, places: Sequence[int]) -> list[Item]:
        """One for each term from ``start`` on that has one of these places in its round of ``width``."""
        items = []
        for number, each in self._numbered():
            skipped = max(0, start - number)
            if skipped >= each.length:
                continue
            own = sorted((place - number - skipped) % width for place in places)
            rounds, rest = divmod(each.length - skipped, width)
            if rounds:
                body = tuple(Item(step, (each.at(skipped + index),)) for index in own)
                items.append(Item(rounds=rounds, stride=width * each.stride, body=body))
            items += [Item(step, (each.at(each.length - rest + index),)) for index in own if index < rest]
        return items

    def additions_of_groups(self, step: int, size: int) -> list[Item]:
        """One for every so many terms."""
        items = []
        left = self
        while left.series:
            series = left.series[0]
            rounds = max(1, series.length // size)
            addition = Item(step, tuple(map(left.at, range(size))))
            items.append(Item(rounds=rounds, stride=size * series.stride, body=(addition,)))
            left = left.cut(rounds * size, left.size)
        return items
