"""The blocks in which attention takes its keys, and the queries that skip each."""

import math
from bisect import bisect_left

import numpy as np

from fprev.model.numerics.formats import FLOAT32, Array, Bools
from fprev.probe.functions.attention.geometry import Geometry, Run
from fprev.probe.functions.attention.inputs import largest

#: So far below the greatest score, a weight is zero in float16, and in no wider format.
_DEPTH = 18.0


def blocks_of(geometry: Geometry, run: Run) -> tuple[range, ...]:
    """In the order in which they are taken: from the first or from the last. All but the last have one size."""
    seen = np.flatnonzero(geometry.visible[geometry.fullest])
    for step in (1, -1):
        keys = seen[::step]
        borders: list[int] = []
        while len(borders) < 2 and (later := _first_in_a_later_block(geometry, run, keys)):
            borders.append(int(keys[later]) + (step < 0))
            keys = keys[later:]
        if borders:
            size = math.gcd(*borders)
            return tuple(range(start, min(start + size, geometry.keys)) for start in range(0, geometry.keys, size))[
                ::step
            ]
    return (range(geometry.keys),)


def _first_in_a_later_block(geometry: Geometry, run: Run, keys: Array) -> int | None:
    """The place of the first of these keys that is taken after the block of the first.

    The first two have the largest values, and one key has a far greater score. If that comes in a later block, the two
    meet their values with weights of 1. So they overflow, or in float16 do not vanish, as they otherwise would.
    """
    format = geometry.domain.dtypes[2]
    has_range = format.max_exponent >= FLOAT32.max_exponent
    values = np.zeros(geometry.shapes[2][-2:])
    values[keys[: 2 if has_range else 1]] = largest(format)

    def is_later(place: int) -> bool:
        scores = np.zeros(geometry.shapes[1][-2:])
        scores[keys[place], 0] = _DEPTH / geometry.scale
        result = geometry.results(run, 1.0, scores, values)[(*geometry.fullest, 0)]
        return bool(np.isinf(result) if has_range else result > 0)

    if len(keys) < 3 or not is_later(len(keys) - 1):
        return None
    if has_range and is_later(2):  # the first block is short, and a second key that is not in it adds nothing
        return 2
    place = bisect_left(range(len(keys)), True, 1 + has_range, key=is_later)
    # If even the next key seems later, the weights are merely not rounded.
    return place if place > 1 else None


def skipping(geometry: Geometry, run: Run, blocks: tuple[range, ...]) -> Bools | None:
    """For each block, head and query: whether a NaN among the block's values leaves the result alone."""
    if len(blocks) == 1 or geometry.visible.all():
        return None
    with_nan = [np.where(np.isin(np.arange(geometry.keys), block), np.nan, 0)[:, None] for block in blocks]
    return np.array([~np.isnan(geometry.results(run, 0.0, 0.0, values)[..., 0]) for values in with_nan])
