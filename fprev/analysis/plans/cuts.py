"""Where trees may have been cut into blocks, or halved."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fprev.analysis.plans.example import Example
from fprev.inputs.lengths import roundest
from fprev.model.plans.plan import Half, Halves, Loop, Shared, Sized

_GRANULES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_MOST_SIZES, _MOST_PIECES, _MOST_PARTS = 8, 4096, 256

Pieces = tuple[list[Example], list[Example]]


def _first_sizes(example: Example) -> list[int]:
    """Of the consecutive terms from the first one on, where what joins them next is larger than what came last."""
    path = example.tree.topology.path(0)
    sizes = example.sizes[path]
    steps = np.diff(sizes)
    ends = np.flatnonzero(steps[1:] > steps[:-1]) + 1
    ends = np.append(ends, len(steps) - 1)[-_MOST_SIZES:] if len(steps) > 1 else ends
    return sorted({int(size) for size in sizes[ends[example.has_stride(path[ends], 1)]]}, reverse=True)


def _smallest_blocks(example: Example) -> list[int]:
    """The sizes of the pieces that are not themselves two blocks."""
    sizes, pending = list[int](), [example.tree.root]
    while pending and len(sizes) + len(pending) <= _MOST_PIECES:
        halves = example.halves_of(node := pending.pop())
        if halves and min(halves) >= example.n:
            pending += halves[::-1]
        else:
            sizes.append(int(example.sizes[node]))
    return [] if pending or len(sizes) < 2 else sizes


def cuts_of_one(example: Example) -> list[Sized]:
    cuts = [Sized((size,)) for size in _first_sizes(example)]
    if sizes := _smallest_blocks(example):
        while len(sizes) > 1 and (
            sizes[-1] == sizes[-2] or Sized(tuple(sizes[:-1])).starts(example.n).size == len(sizes)
        ):
            sizes.pop()
        cuts += [Sized(tuple(sizes))] * (len(sizes) <= _MOST_SIZES)
    return list(dict.fromkeys(cuts))


def cuts_of_many(largest: Example) -> Iterator[Sized | Shared]:
    for size in _first_sizes(largest):
        yield Sized((size,))
        if (parts := -(-largest.n // size)) <= _MOST_PARTS:
            yield from (cut for each in _GRANULES if size in (cut := Shared(parts, each)).starts(largest.n)[1:2])
    for size, _ in Counter(_smallest_blocks(largest)).most_common(1):
        yield Sized((size,), centred=True)


def pieces_under(cut: Sized | Shared, examples: Sequence[Example]) -> Pieces | None:
    """A block of each size, and a tree over the blocks for each number of them; both by length."""
    found = []
    for example in examples:
        if (nodes := example.nodes_of(cut.starts(example.n))) is None:
            return None
        found.append((example, nodes))
    blocks, outers = dict[int, Example](), dict[int, Example]()
    for example, nodes in found:
        for size, place in zip(*np.unique(example.sizes[nodes], return_index=True), strict=True):
            if size not in blocks:
                blocks[int(size)] = example.block(int(nodes[place]))
        if len(nodes) not in outers:
            outers[len(nodes)] = example.above(nodes)
    return [blocks[each] for each in sorted(blocks)], [outers[each] for each in sorted(outers)]


def halvings(examples: Sequence[Example]) -> Iterator[tuple[Halves, list[Example]]]:
    """Each with no inner plan yet, and with its blocks by length. The last example is the longest."""
    largest = examples[-1]
    if not (halves := largest.halves_of(largest.tree.root)):
        return
    first, found = int(largest.sizes[halves[0]]), []
    for granule in (*_GRANULES, *_first_sizes(largest)):
        for half in Half:
            plan = Halves(0, half, granule, Loop(()), largest.rounding(largest.tree.root))
            if plan.cut(largest.n) == first and (fitted := _down_to_blocks(plan, examples)):
                found.append(fitted)
    yield from sorted(dict(found).items(), key=lambda each: each[0].above)


def _down_to_blocks(plan: Halves, examples: Sequence[Example]) -> tuple[Halves, list[Example]] | None:
    pending, least_halved = {each.n: (each, each.tree.root) for each in examples}, None
    while True:
        example, node = pending[size := max(pending)]
        halves = example.halves_of(node)
        if not halves or example.sizes[halves[0]] != plan.cut(size):
            break
        least_halved = size
        del pending[size]
        for child in halves:
            pending.setdefault(int(example.sizes[child]), (example, child))
    # Kernels choose round thresholds. If this one is wrong, trying it halves the range.
    if not least_halved or not (plan := replace(plan, above=roundest(size, least_halved - 1))).always_cuts:
        return None
    return plan, [example.block(node) for _, (example, node) in sorted(pending.items())]
