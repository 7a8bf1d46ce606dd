"""How one array holds another's elements: reshaped, and perhaps with its axes in another order."""

from collections.abc import Callable, Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Array

#: Of the axes that are longer than 1. More have too many orders to try.
_MOST_AXES = 5
_SAMPLED = 16


class AxisOrder(NamedTuple):
    """One of the two arrays, with its axes in ``order``, has the other's elements in C order."""

    is_of_the_source: bool
    order: tuple[int, ...]

    @staticmethod
    def as_it_is(source: Array) -> "AxisOrder":
        return AxisOrder(True, tuple(range(source.squeeze().ndim)))

    def of(self, source: Array, shape: tuple[int, ...]) -> Array:
        """Returns the source's elements, laid out as in the other array."""
        if self.is_of_the_source:
            return source.squeeze().transpose(self.order).reshape(shape)
        sizes = [size for size in shape if size != 1]
        return source.reshape([sizes[axis] for axis in self.order]).transpose(np.argsort(self.order)).reshape(shape)


def _candidates(source: Array, target: Array) -> Iterator[tuple[AxisOrder, Array, Array]]:
    for is_of_the_source, turned, other in ((True, source, target), (False, target, source)):
        own = turned.squeeze()
        for order in permutations(range(own.ndim)) if own.ndim <= _MOST_AXES else [tuple(range(own.ndim))]:
            yield AxisOrder(is_of_the_source, order), own.transpose(order), other


def arrangement_of(source: Array, target: Array, are_alike: Callable[[Array, Array], bool]) -> AxisOrder | None:
    """Returns the first in which two arrays of one size are alike."""
    places = np.random.default_rng(0).integers(source.size, size=_SAMPLED)
    for arrangement, turned, other in _candidates(source, target):
        # A few elements rule most of them out.
        if are_alike(turned.flat[places], other.flat[places]) and are_alike(turned.reshape(-1), other.reshape(-1)):
            return arrangement
    return None
