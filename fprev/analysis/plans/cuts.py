"""Where trees may have been cut into blocks, or halved."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fprev.analysis.plans.example import Example
from fprev.inputs.lengths import roundest
from fprev.model.plans.plan import Half, Halves, Loop, Shared, Sized

_GRANULES = (1, 2, 4, 8, 16, 32, 64, 128, 256)  # kernels cut at multiples of a vector's width, or of a few
_MOST_SIZES = 8  # more would be a list of blocks, and no pattern
_CUTS_COMPARED = 2
_MOST_PIECES = 4096  # walking a tree in Python is slow
_MOST_PARTS = 256  # equal parts are for threads


def _first_sizes(example: Example) -> list[int]:
    """Sizes that the first block may have, the largest first: what joins it next is larger than what came last."""
    path = example.tree.topology.path(0)
    sizes = example.sizes[path]
    steps = np.diff(sizes)
    ends = np.flatnonzero(steps[1:] > steps[:-1]) + 1
    ends = np.append(ends, len(steps) - 1) if len(steps) > 1 else ends
    return sorted({int(size) for size in sizes[ends[example.has_stride(path[ends], 1)][-_MOST_SIZES:]]}, reverse=True)


def _smallest_blocks(example: Example) -> list[int]:
    """The sizes of the pieces that are not themselves two blocks."""
    sizes: list[int] = []
    pending = [example.tree.root]
    while pending and len(sizes) + len(pending) <= _MOST_PIECES:
        halves = example.halves_of(node := pending.pop())
        if halves and min(halves) >= example.n:
            pending += halves[::-1]
        else:
            sizes.append(int(example.sizes[node]))
    return [] if pending or len(sizes) < 2 else sizes


def cuts_of_one(example: Example) -> list[Sized]:
    """The cuts that are worth trying on one tree."""
    cuts = [Sized((size,)) for size in _first_sizes(example)]
    sizes = _smallest_blocks(example)
    # A last size need not be stated if it repeats the one before, or is just what is left.
    while len(sizes) > 1 and (sizes[-1] == sizes[-2] or Sized(tuple(sizes[:-1])).starts(example.n).size == len(sizes)):
        sizes.pop()
    if 0 < len(sizes) <= _MOST_SIZES:
        cuts.append(Sized(tuple(sizes)))
    return list(dict.fromkeys(cuts))


def cuts_of_many(largest: Example) -> Iterator[Sized | Shared]:
    """The cuts that are worth trying on the trees of many lengths, judged by the longest."""
    for size in _first_sizes(largest):
        yield Sized((size,))
        if (parts := math.ceil(largest.n / size)) <= _MOST_PARTS:
            shares = [Shared(parts, each) for each in _GRANULES]
            yield from (cut for cut in shares if size in cut.starts(largest.n)[1:2])
    for size, _ in Counter(_smallest_blocks(largest)).most_common(1):
        yield Sized((size,), centred=True)


def pieces_under(cut: Sized | Shared, examples: Sequence[Example]) -> tuple[list[Example], list[Example]] | None:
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
    """The halvings that fit, each with no inner plan yet, and with its blocks. All examples rise in length."""
    largest = examples[-1]
    if not (halves := largest.halves_of(largest.tree.root)):
        return
    found = []
    for granule in dict.fromkeys((*_GRANULES, *_first_sizes(largest), *_common_factors(largest))):
        for half in Half:
            plan = Halves(0, half, granule, Loop(()), largest.rounding(largest.tree.root))
            if plan.cut(largest.n) == largest.sizes[halves[0]] and (fitted := _down_to_blocks(plan, examples)):
                found.append(fitted)
    yield from sorted(dict(found).items(), key=lambda each: each[0].above)


def _common_factors(example: Example) -> list[int]:
    """What the first cuts are all multiples of. A kernel that unrolls by 6 cuts at a multiple of that."""
    sizes: list[int] = []
    node = example.tree.root
    while len(sizes) < _CUTS_COMPARED and (halves := example.halves_of(node)) and min(halves) >= example.n:
        sizes.append(int(example.sizes[node := halves[0]]))
    common = math.gcd(*sizes)
    return [each for each in range(3, min(common, _GRANULES[-1]) + 1) if common % each == 0]


def _down_to_blocks(plan: Halves, examples: Sequence[Example]) -> tuple[Halves, list[Example]] | None:
    """The plan with the threshold at which the examples stop being halved in its way, and the pieces there."""
    pending = {each.n: (each, each.tree.root) for each in examples}  # one piece of each size
    least_halved = None
    while True:
        example, node = pending[size := max(pending)]
        halves = example.halves_of(node)
        if not halves or example.sizes[halves[0]] != plan.cut(size):
            break
        least_halved = size
        del pending[size]
        for child in halves:
            pending.setdefault(int(example.sizes[child]), (example, child))
    if not least_halved:
        return None
    # Kernels choose round thresholds. If this one is wrong, trying it halves the range.
    plan = replace(plan, above=roundest(size, least_halved - 1))
    if not plan.always_cuts:
        return None
    return plan, [example.block(node) for _, (example, node) in sorted(pending.items())]
