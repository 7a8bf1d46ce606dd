"""Inputs that expose one step of attention at a time. They serve to choose a formula, and then to check it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import FLOAT32, Array, Floats, Format
from fprev.model.numerics.rounding import storable
from fprev.probe.functions.attention.geometry import Geometry, Run

#: What masks put in a score's place, or add to it. The last two are shares of the largest finite number.
FLOORS, FLOOR_SHARES = (-1e9, -1e4, -1e10, -1e30), (-1.0, -0.7)
#: Three numbers of 16 bits add up to any float32.
_PIECES = 3
#: The features of a query that push keys far below, that hold two scores, and that tune the total.
_SHIFT, _SCORE, _TOP, _FIRST_TUNING = 0, slice(1, _PIECES + 1), _PIECES + 1, _PIECES + 2
#: How far below the last score that of each group of tuning keys is sought, and in how many steps.
_HIGHEST_TUNING, _TUNING_DEPTHS, _HALVINGS = 1.0, ((0, 16), (1.5, 8), (1.5, 8)), 8
TUNING_GROUPS = len(_TUNING_DEPTHS)
_TUNING_STRIDE = 11  # odd, so that the keys of a group fall into all lanes
#: The exponential of the first changes no total, and that of the second is zero in every format.
_SILENT, _FAR_BELOW = -40.0, -800.0
#: No floor of a mask is overcome by scores within this size.
SAFE_SCORE = 2.0**12
_FIRST_KEYS = 8
_LAST_KEYS = 4  # which are always shown, since a scalar tail may be that short


def largest(format: Format) -> float:
    return format.largest or math.ldexp(2 - 2.0 ** (1 - format.precision), format.max_exponent)


def floors(format: Format) -> list[float]:
    return [*FLOORS, *(share * largest(format) for share in FLOOR_SHARES)]


def lacking(geometry: Geometry) -> str | None:
    """What an attention has too few of for these inputs, if anything."""
    if geometry.width < 2:  # one carries a score, and another its reference
        return "features in a value"
    if geometry.features < (2 if geometry.format.holds(FLOAT32) else _FIRST_TUNING + TUNING_GROUPS):
        return "features in a query"
    return "keys" if geometry.is_coarse and geometry.counts.max() < 2 + TUNING_GROUPS else None


def ordinary(geometry: Geometry, random: np.random.Generator) -> list[Array]:
    return [random.standard_normal(shape, geometry.kind.dtype) for shape in geometry.shapes]


def weighing(geometry: Geometry, random: np.random.Generator, spread: float, offset: float = 0.0) -> list[Array]:
    """Each score is one product, and each output one weight times one value.

    A large ``offset`` magnifies a score's roundings.
    """
    arrays = queries, keys, values, *_ = geometry.zeros()
    queries[..., 0] = random.uniform(1, 2, queries.shape[:-1])
    # Scores mostly rise from block to block, so that the maximum changes.
    slope = np.zeros(geometry.keys)
    for block, depth in zip(
        geometry.blocks[::-1], np.cumsum(random.uniform(-0.2, 1, len(geometry.blocks))), strict=True
    ):
        slope[block] = depth / math.sqrt(len(geometry.blocks))
    keys[..., 0] = -(np.abs(random.normal(0, spread, keys.shape[:-1])) + slope) / geometry.scale
    if offset:
        root = math.sqrt(offset / geometry.scale)
        queries[..., -1] += root * random.uniform(1, 2, queries.shape[:-1])
        keys[..., -1] += root
        arrays[3:] = ordinary(geometry, random)[3:]
    seen = np.flatnonzero(geometry.visible.any(axis=(0, 1)))
    wanted = random.permutation([seen[0], *seen[-_LAST_KEYS:]])[: geometry.width // 2]
    shown = np.array(list(dict.fromkeys([*wanted, *random.permutation(seen)])))[: geometry.width]
    values[..., shown, np.arange(len(shown))] = random.uniform(1, 2, len(shown))
    return arrays


def joining(geometry: Geometry, random: np.random.Generator) -> list[Array]:
    """Only the first keys of each block count, so the roundings show with which it joins the earlier ones."""
    arrays = _, keys, values, *_ = weighing(geometry, random, 0.3)
    count = min(_FIRST_KEYS, *(2 * len(block) for block in geometry.blocks))
    for block in geometry.blocks:
        keys[..., block[count:], 0] -= 12 / geometry.scale
    values[..., 0] = np.eye(geometry.keys, 1)[:, 0] * random.uniform(1, 2)
    return arrays


def two_scores(geometry: Geometry, scores: Floats, top: int, other: int) -> list[Array]:
    """Only two keys count. Along their last axis, ``scores`` has each query's for those, before they are scaled."""
    arrays = queries, keys, values, *_ = geometry.zeros()
    rows = queries.shape[:-1]
    queries[..., _SHIFT] = 64
    keys[..., _SHIFT] = _FAR_BELOW / 64 / geometry.scale
    keys[..., [top, other], _SHIFT] = 0
    if geometry.format.holds(FLOAT32):
        queries[..., _SCORE.start] = scores[..., 1].reshape(rows)
        keys[..., other, _SCORE.start] = 1
    else:
        queries[..., _SCORE] = _in_pieces(scores[..., 1].reshape(rows), geometry.format)
        queries[..., _TOP] = scores[..., 0].reshape(rows)
        keys[..., top, _TOP] = keys[..., other, _SCORE] = 1
    values[..., other, 0] = 1
    return arrays


def _in_pieces(numbers: Floats, format: Format) -> Floats:
    pieces: list[Floats] = []
    for _ in range(_PIECES):
        pieces.append(storable(numbers - sum(pieces), format))
    return np.stack(pieces, axis=-1)


def aimed(
    geometry: Geometry, run: Run, arrays: list[Array], tuning: Sequence[Array], random: np.random.Generator
) -> list[list[Array]]:
    """Two inputs like this one, on either side of a tie in every row. So the last bit of each row's total shows.

    Each group of ``tuning`` keys gets values of zero, and one score from each query. The first is bisected for where an
    output changes. Since a score may have few bits, the next ones make up what is lacking, with ever smaller weights.
    """
    queries, keys, values, *mask = (each.copy() for each in arrays)
    for feature, group in enumerate(tuning, _FIRST_TUNING):
        keys[..., group, :] = values[..., group, :] = 0
        keys[..., group, feature] = 1
        queries[..., feature] = _SILENT / geometry.scale

    def results(feature: int, scores: Floats) -> Floats:
        queries[..., feature] = scores.reshape(queries.shape[:-1]) / geometry.scale
        return geometry.results(run, queries, keys, values, *mask)

    low = high = np.full((*geometry.counts.shape, 1), _HIGHEST_TUNING)
    first = geometry.results(run, queries, keys, values, *mask)
    watched = (first * random.uniform(0, 1, first.shape) ** 4).argmax(axis=2, keepdims=True)
    for feature, (nearest, farthest) in enumerate(_TUNING_DEPTHS, _FIRST_TUNING):
        low, high = low - farthest, low - nearest
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            stays = np.take_along_axis(results(feature, middle) == first, watched, axis=2)
            low, high = np.where(stays, middle, low), np.where(stays, high, middle)
        queries[..., feature] = low.reshape(queries.shape[:-1]) / geometry.scale
    beyond = queries.copy()
    beyond[..., feature] = high.reshape(queries.shape[:-1]) / geometry.scale
    return [[each, keys, values, *mask] for each in (queries, beyond)]


def aimed_weighing(
    geometry: Geometry, run: Run, random: np.random.Generator, in_all_features: bool = False
) -> list[list[Array]]:
    """Such inputs for the weights. Where they are widely spread, few count, and so each exponential shows more.

    A row has just one output at its tie, unless the values are alike ``in_all_features``.
    """
    stride = int(np.clip(geometry.counts.max(), TUNING_GROUPS + 1, _TUNING_STRIDE))
    seen = np.flatnonzero(geometry.visible.any(axis=(0, 1)))
    tuning = [seen[first::stride] for first in random.permutation(stride)[:TUNING_GROUPS]]
    if in_all_features:
        arrays = weighing(geometry, random, 1.0)
        arrays[2][...] = (np.arange(geometry.keys) == np.setdiff1d(seen, np.concatenate(tuning))[0])[:, None] * 1.5
        return aimed(geometry, run, arrays, tuning, random)
    if len(geometry.blocks) > 1 and random.random() < 2 / 3:
        firsts = [key for block in geometry.blocks for key in block[:_FIRST_KEYS]]
        return aimed(geometry, run, joining(geometry, random), [np.setdiff1d(each, firsts) for each in tuning], random)
    return aimed(geometry, run, weighing(geometry, random, 4 ** random.uniform(-0.5, 1.5)), tuning, random)


def cancelling(length: int, turn: int, format: Format, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Two lines whose products cancel in pairs, each inside a window. So their sum gives its rounding errors.

    Windows shrink from turn to turn. In odd turns each has one pair, beside terms of about its last bit.
    """
    window = 2 ** (length.bit_length() - turn // 2 % length.bit_length())
    pairs = np.lexsort([random.random(length), np.arange(length) // window])[: length // 2 * 2].reshape(-1, 2)
    lines = np.zeros((2, length))
    if turn % 2:
        pairs = pairs[:: window // 2]
        lines = np.ldexp(random.normal(size=lines.shape), -(ValueKind.holding(format).as_format.precision // 2))
    # The products must together have more bits than a float32 holds.
    reach = 1 if turn % 2 else max(1, 16 - format.precision)
    shape = (2, len(pairs), 1)
    lines[:, pairs] = np.ldexp(random.uniform(1, 2, shape), -random.integers(reach, size=shape))
    lines[0, pairs] *= random.permuted(np.tile([1, -1], (len(pairs), 1)), axis=1)
    return storable(lines[0], format), storable(lines[1], format)


def cancelling_values(geometry: Geometry, turn: int, random: np.random.Generator) -> Floats:
    """One line of values, which cancel in pairs if their weights are equal."""
    x, y = cancelling(geometry.keys, turn, geometry.format, random)
    return storable(x * y * 2.0**13, geometry.domain.dtypes[2])


def cancelling_scores(geometry: Geometry, turn: int, random: np.random.Generator) -> list[Array]:
    """Every score is the rounding errors of its sum, which are of about the size of 1."""
    arrays = ordinary(geometry, random)
    bits = geometry.kind.as_format.precision
    size = math.sqrt(2.0**bits / geometry.scale / math.sqrt(geometry.features))
    x, y = cancelling(geometry.features, turn, geometry.format, random)
    # The two of a pair have one size, so sizes may be drawn anew for each.
    pairs = np.unique(np.abs(x) + 4 * y, return_inverse=True)[1]
    for array, line in zip(arrays, (x, y), strict=False):
        array[...] = array[..., pairs] * line * size
    return arrays


def special(geometry: Geometry, random: np.random.Generator) -> Iterator[tuple[str, list[Array]]]:
    """Inputs that reach the ends of the range, each with the name of its kind."""
    for number, format in enumerate(geometry.domain.dtypes):
        for name, value in (("NaN", np.nan), ("infinities", np.inf), ("infinities", -np.inf)):
            yield name, _sprinkled(geometry, number, value, random)
        yield "overflow", _sprinkled(geometry, number, -largest(format), random)
    low, high = geometry.format.min_exponent, geometry.format.max_exponent
    sizes = {
        "subnormals": [(0, 0, low - 2), (2, 2, low + 6), (low, high - 2, 0), (high - 2, low, 0)],
        "overflow": [(-2, -2, high - 2), (high // 2 - 1, high // 2 - 1, 0), (high // 2 + 1, high // 2, 0)],
    }
    for name, triples in sizes.items():
        for exponents in triples:
            arrays = ordinary(geometry, random)
            yield name, [*map(np.ldexp, arrays, exponents), *arrays[3:]]
    if high >= FLOAT32.max_exponent:
        yield "overflow", _overflowing_products(geometry, random)
    for spread in (1.0, 200.0):
        arrays = weighing(geometry, random, spread)
        arrays[2] = -arrays[2] * 2.0**low
        yield "signed zeros", arrays
    if not geometry.visible.all():
        for _ in range(2):
            yield "scores as low as a mask's", _near_floors(geometry, random)
        yield "high scores under a mask", _against_the_mask(geometry, random)


def _sprinkled(geometry: Geometry, number: int, value: float, random: np.random.Generator) -> list[Array]:
    """Ordinary values, with this one in a few places of one input."""
    arrays = ordinary(geometry, random)
    arrays[1][..., 0] = np.abs(arrays[1][..., 0])  # so that one element of a query can make all its scores -inf
    lines = arrays[number].reshape(-1, arrays[number].shape[-1] if arrays[number].ndim else 1)
    places = np.arange(lines.shape[1])
    if number in (1, 2):
        starts = np.arange(0, len(lines), geometry.keys)
        rows = starts + random.choice([0, geometry.keys - 1, *random.integers(geometry.keys, size=2)], len(starts))
        lines[rows, random.choice(places, len(rows))] = value
        return arrays
    rows = np.flatnonzero(random.random(len(lines)) < 0.7)
    if number == 0:
        lines[rows, random.choice(places, len(rows)) * random.integers(2, size=len(rows))] = value
    else:  # a mask hides a run of keys, which may be the first, the last or all
        ends = np.sort(random.integers(-len(places), 2 * len(places), (2, len(rows), 1)), axis=0)
        lines[rows] = np.where((ends[0] <= places) & (places <= ends[1]), value, lines[rows])
    return arrays


def _overflowing_products(geometry: Geometry, random: np.random.Generator) -> list[Array]:
    """In each score one product overflows, unless it is fused into its sum with another, which is negative."""
    arrays = queries, keys, *_ = ordinary(geometry, random)
    half = (geometry.format.max_exponent + 1) // 2
    pair = np.zeros(geometry.features)
    pair[:2] = np.ldexp([-0.75, 1.25], half)[: geometry.features]
    queries[...] = random.permuted(np.broadcast_to(pair, queries.shape), axis=-1)
    keys[...] = np.ldexp(random.uniform(0.9, 1.1, keys.shape), half)
    return arrays


def _against_the_mask(geometry: Geometry, random: np.random.Generator) -> list[Array]:
    """The keys that one query sees have the lowest safe scores, and those that are hidden from it the highest."""
    arrays = queries, keys, *_ = ordinary(geometry, random)
    emptiest = np.where(geometry.counts > 0, geometry.counts, geometry.keys).argmin()
    queries[..., 0] = 0.9 * SAFE_SCORE
    keys[..., 0] = np.where(geometry.visible.reshape(-1, geometry.keys)[emptiest], -1, 1) / geometry.scale
    return arrays


def _near_floors(geometry: Geometry, random: np.random.Generator) -> list[Array]:
    """All scores of a query are near a floor that a mask may have, or far below zero by some other amount."""
    arrays = queries, keys, *_ = ordinary(geometry, random)
    rows, format = queries.shape[:-1], geometry.kind.as_format
    near = random.choice(floors(format), rows) * (1 + np.ldexp(random.normal(size=rows), -random.integers(2, 24, rows)))
    anywhere = -(2.0 ** random.uniform(4, min(format.max_exponent, 2 * geometry.format.max_exponent), rows))
    size = 2.0 ** (geometry.format.max_exponent // 2 + 7)
    queries[..., 0] = np.where(random.random(rows) < 0.6, near, anywhere) / size / geometry.scale
    keys[..., 0] = size
    return arrays
