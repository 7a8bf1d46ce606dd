"""Kinds of row, each of which magnifies some step of a variance."""

from collections.abc import Callable

import numpy as np

from fprev.model.numerics.formats import Array, Floats
from fprev.model.numerics.rounding import storable
from fprev.probe.functions.norms.aiming import pairs_in, tie_below
from fprev.probe.functions.norms.outline import Outline

_SINGLES = 2  # elements that bring a sum to its tie


class _Rows:
    """Draws rows of about unit size."""

    def __init__(self, outline: Outline, random: np.random.Generator, places: Array) -> None:
        self._format = outline.own
        self._random = random
        self._places = places
        self._count, self._length = places.shape

    def _for_each_row(self, low: float, high: float) -> Floats:
        """Sizes between these powers of two."""
        return 2 ** self._random.uniform(low, high, (self._count, 1))

    def ordinary(self) -> Floats:
        return self._random.standard_normal(self._places.shape)

    def of_many_sizes(self) -> Floats:
        """Even their sum in a wider format is not exact."""
        return np.asarray(self.ordinary() * 2 ** (-self._random.random(self._places.shape) * self._for_each_row(1, 5)))

    def sparse(self) -> Floats:
        """Each of the few steps that round has a large share in the total."""
        kept = self._random.random(self._places.shape) < self._for_each_row(1, 4) / self._length
        np.put_along_axis(kept, self._places[:, :1], True, axis=1)
        return np.where(kept, self.ordinary(), 0)

    def in_a_part(self) -> Floats:
        """All is zero but a stretch of one lane, so that the first steps there are not lost among later ones."""
        widths, strides = self._random.integers(self._length.bit_length(), size=(2, self._count, 1))
        onward = (np.arange(self._length) - self._places[:, :1]) % self._length
        kept = (onward < 4 << np.maximum(widths, strides)) & (onward % (1 << np.minimum(widths, strides)) == 0)
        return np.where(kept, self.ordinary(), 0)

    def in_stripes(self) -> Floats:
        """Lanes and chunks have different means, so their merges make much of the variance."""
        widths = self._random.integers(self._length.bit_length(), size=(self._count, 1))
        stripes = (np.arange(self._length) >> widths) % 8
        levels = np.take_along_axis(self._random.standard_normal((self._count, 8)), stripes, axis=1)
        return np.asarray(levels + self.ordinary() * self._for_each_row(-6, 0))

    def with_a_sum_on_a_tie(self) -> Floats:
        """Or else their mean. Where that is narrowed, nothing else shows the order of its sum."""
        rows = np.abs(storable(self.of_many_sizes(), self._format))
        spare = self._places[:, max(2, self._length - 2 * pairs_in(self._length, self._format) - _SINGLES) :]
        np.put_along_axis(rows, spare, 0, axis=1)
        divisors = self._random.choice([1, self._length], self._count)
        total = rows.sum(axis=1)
        gap = tie_below(total / divisors, self._format) * divisors - total
        for places in spare[:, :_SINGLES].T:
            rows[np.arange(self._count), places] = step = storable(gap, self._format)
            gap -= step
        return rows

    def far_from_zero(self) -> Floats:
        """The errors of the mean are large beside the distances from it."""
        return np.asarray(
            self._for_each_row(-1, 0) + self.ordinary() * self._for_each_row(3 - self._format.precision, 0)
        )

    def balanced(self, centre: Floats | float = 0.0, spread: Floats | float = 1.0) -> Floats:
        """One element is the true mean, so its output is nothing but the error of the mean."""
        pairs = (self._length - 1) // 2
        half = storable(centre + spread * np.abs(self.of_many_sizes()[:, :pairs]), self._format) - centre
        middle = np.zeros((self._count, self._length - 2 * pairs))
        mirrored = np.stack([half, -half], axis=2).reshape(self._count, -1)
        rows = np.empty(self._places.shape)
        np.put_along_axis(rows, self._places, np.hstack([mirrored[:, :1], middle, mirrored[:, 1:]]), axis=1)
        return rows + centre

    def balanced_far_from_zero(self) -> Floats:
        return self.balanced(storable(self._for_each_row(-1, 0), self._format), self._for_each_row(-6, 0))


#: With whether it can be aimed, which takes elements near zero.
_KINDS: list[tuple[Callable[[_Rows], Floats], bool]] = [
    (_Rows.ordinary, True),
    (_Rows.of_many_sizes, True),
    (_Rows.sparse, True),
    (_Rows.in_a_part, True),
    (_Rows.in_stripes, True),
    (_Rows.balanced, True),
    (_Rows.with_a_sum_on_a_tie, True),
    (_Rows.far_from_zero, False),
    (_Rows.balanced_far_from_zero, False),
]


def of_every_kind(outline: Outline, random: np.random.Generator, places: Array) -> tuple[Floats, Array]:
    """Rows, some so small that any epsilon matters, and the numbers of those that can be aimed."""
    count = len(places)
    kinds = random.integers(len(_KINDS), size=count)
    x = np.empty(places.shape)
    for number, (kind, _) in enumerate(_KINDS):
        if (own := kinds == number).any():
            x[own] = kind(_Rows(outline, random, places[own]))
    exponents = random.integers(-1, 3, count)
    if epsilon := outline.epsilons[0]:
        level = np.log2(epsilon) * (1 if outline.is_epsilon_outside else 0.5)
        exponents = np.where(random.random(count) < 0.25, round(level) + random.integers(-1, 5, count), exponents)
    x = storable(np.ldexp(x, exponents.astype(np.int32)[:, None]), outline.own)
    return x, np.flatnonzero(np.array([can_be for _, can_be in _KINDS])[kinds])
