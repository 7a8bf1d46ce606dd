"""What a set of wrong outputs has in common. A pattern is named only if scattered faults would rarely make it."""

import math
from collections.abc import Iterator

import numpy as np

from fprev.analysis.describe.places import box_text, indices_text
from fprev.model.numerics.formats import Array
from fprev.model.problem.operands import Cells
from fprev.model.spec.spec import Spec

_RARE = math.log(1e-4)  # about once in 10,000 audits
_LARGEST_PERIOD = 256  # lanes; wider than any vector or warp


def _is_rare(hits: Array | int, count: int, share: float, places: int) -> Array:
    """Tests by Chernoff's bound whether any of some places, each with a share of the outputs, rarely gets such hits."""
    seen = np.asarray(hits) / count
    with np.errstate(all="ignore"):
        surprise = seen * np.log(seen / share) + np.nan_to_num((1 - seen) * np.log((1 - seen) / np.float64(1 - share)))
    return np.asarray((seen > share) & (math.log(places) - count * surprise < _RARE))


def patterns_among(spec: Spec, wrong: Cells, audited: int) -> list[str]:
    """Returns a sentence for each pattern in the places of the wrong outputs."""
    count = len(wrong[0])
    grid = spec.domain.grid
    if count < 2:
        return []
    if 2 * count > audited and (audited == math.prod(grid) or _is_rare(count, audited, 0.5, 1)):
        return ["most outputs are wrong, as under another kernel, setting or input than the spec's"]
    if not (nouns := spec.domain.wiring.line_nouns):
        found = list(_box(spec.domain.wiring.result.index(*wrong), spec.domain.result_shape))
    elif tile := list(_tile(wrong, grid, nouns)):
        return tile
    else:
        nouns = nouns if len(spec.domain.result_shape) > 1 else ("output", "")
        found = [each for lines in zip(wrong, grid, nouns, strict=True) for each in _lines(*lines)]
    if spec.formula:
        return found
    first, *others = np.unique(spec.outputs.classes_at(*wrong)).tolist()
    if not others and _is_rare(count, count, spec.outputs.count(first) / math.prod(grid), len(spec.classes)):
        found.append(f"all are in class {first + 1} of the spec's outputs")
    return found


def _box(index: tuple[Array, ...], shape: tuple[int, ...]) -> Iterator[str]:
    """Yields the indices that they have along each axis of the result, if those are few."""
    count = len(index[0])
    box = []
    places = 1  # other boxes of this size
    for own, size in zip(map(np.unique, index), shape, strict=True):
        box.append(own if 2 * len(own) <= count else np.arange(size))
        if len(box[-1]) < size:
            places *= min(size ** len(own), 2**size)
    share = math.prod(map(len, box)) / math.prod(shape)
    if share < 1 and _is_rare(count, count, share, places):
        yield f"all lie within {box_text(box, shape)}"


def _tile(wrong: Cells, grid: tuple[int, int], nouns: tuple[str, str]) -> Iterator[str]:
    """Yields the smallest aligned tile with sides that are powers of two, if it is neither a row nor a column."""
    sides = [1 << int(each.min() ^ each.max()).bit_length() for each in wrong]
    share = math.prod(sides) / math.prod(grid)
    is_a_tile = all(1 < side < size for side, size in zip(sides, grid, strict=True))
    if is_a_tile and _is_rare(len(wrong[0]), len(wrong[0]), share, 16 * math.ceil(1 / share)):
        starts = [each[0] // side * side for each, side in zip(wrong, sides, strict=True)]
        spans = map(np.arange, starts, np.minimum(np.add(starts, sides), grid))
        yield f"all lie in one {sides[0]}x{sides[1]} tile: {' x '.join(map(indices_text, spans, grid, nouns))}"


def _lines(indices: Array, size: int, noun: str) -> Iterator[str]:
    """Yields the lane, the range or the few rows or columns that they lie in."""
    if size == 1:
        return
    count = len(indices)
    tally = np.bincount(indices, minlength=size)
    crowded = np.flatnonzero(_is_rare(tally, count, 1 / size, size))
    inside = int(tally[crowded].sum())
    lines = np.flatnonzero(tally)
    period = math.gcd(int(np.gcd.reduce(lines - lines[0])), 2**30)
    span = np.arange(lines[0], lines[-1] + 1)
    if len(lines) > 2 and 1 < period <= _LARGEST_PERIOD and _is_rare(len(lines), len(lines), 1 / period, 8 * period):
        yield f"all are in {noun}s {lines[0] % period} modulo {period}, as from one lane"
    elif 2 * inside <= count and _is_rare(count, count, len(span) / size, count * 8):
        yield f"all lie within {indices_text(span, size, noun)}"
    elif inside:
        yield f"{'all' if inside == count else f'{inside:,} of them'} are in {indices_text(crowded, size, noun)}"
