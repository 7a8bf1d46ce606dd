"""Reading a tree as running sums that take its terms in index order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fprev.analysis.plans.example import Example
from fprev.model.plans.plan import Join, Loop, Take

MOST_SLOTS = 2**16
MOST_TAKES = 7
_WIDEST_IRREGULAR = 1024
_MOST_UNROLLED = 8


def periodic_run(example: Example, start: int) -> tuple[int, int]:
    """The width of the longest run of rounds from a term on, and how many terms it has. A lone round is one too."""
    gaps = example.gaps[start:]
    follows_within = (gaps > 0) & (gaps <= np.arange(len(gaps)))
    parents = example.parents[start : start + _first(follows_within)]
    joins_older, sizes = example.first_leaves[parents] < start, example.sizes[parents]
    # A lone round ends at a term that joins a far larger sum, since lanes were added together before it.
    best = (_first((joins_older != joins_older[0]) | (joins_older & (2 * sizes > 3 * sizes[0]))),) * 2
    # A lane may take several terms in a round, so the width is the distance to its first one in the next.
    run = 1 + _first(gaps[1:] != 1)
    later = gaps[run : run + MOST_SLOTS]
    resumes = run + _first(later == np.arange(1, len(later) + 1))
    for width in (1, resumes):
        if 2 * width <= len(gaps) and width <= MOST_SLOTS and follows_within[width : 2 * width].all():
            second, kinds = gaps[width : 2 * width], example.kinds[start + width :]
            if np.array_equal(second[1:] == 1, gaps[1:width] == 1) and second.max() <= width:
                unlike = (gaps[width:] != np.resize(second, len(gaps) - width)) | (kinds != kinds[0])
                count = width + _first(unlike)
                best = (width, count) if count >= max(2 * width, best[1]) else best
    return best


def _first(flags: np.typing.NDArray[np.bool_]) -> int:
    return int(flags.argmax()) if flags.any() else len(flags)


def cascade_of(example: Example, width: int) -> tuple[tuple[int, ...], int]:
    """The sizes of the blocks in the last lane, in rounds, and all the rounds that it has."""
    path = example.tree.topology.path(width - 1)
    is_own = example.has_stride(path, width) & (example.first_leaves[path] == width - 1)
    sizes = example.sizes[path[: _first(~is_own)]]
    steps, levels = np.diff(sizes), [1]
    while (level := _first(steps > levels[-1])) < len(steps):
        levels.append(int(sizes[level]))
    return tuple(levels[1:]), int(sizes[-1])


def loop_of(example: Example) -> Loop | None:
    """With the longest runs first. It holds for this length, and may for others."""
    reader, start = _Reader(example), 0
    for number in range(MOST_TAKES):
        width, count = periodic_run(example, start)
        cascade, left = tuple[int, ...](), example.n - start
        if not number and 1 < width < count:
            cascade, rounds = cascade_of(example, width)
            count = rounds * width if cascade else count
        if count < left or cascade:
            count -= count % width
        granules = [width * times for times in range(1, _MOST_UNROLLED + 1) if left % (width * times) == left - count]
        granule = 1 if count == left and not cascade else granules[0] if granules else width
        if not reader.take(count, granule, None if granules or count == left else count, cascade, width):
            return None
        if (start := start + count) == example.n:
            return reader.loop()
    return None


def loop_with(example: Example, granules: Sequence[int], cascade: tuple[int, ...] = ()) -> Loop | None:
    """Each take has the largest multiple of its granule that is left."""
    reader, left = _Reader(example), example.n
    for granule in granules:
        count, start = left - left % granule, example.n - left
        width, periodic = periodic_run(example, start) if count else (0, 0)
        if start == 0 and cascade and width:
            if granule % width or (count <= cascade[0] * width and periodic < count):
                return None
        elif periodic < count:
            width = count
        if not count or not reader.take(count, granule, None, () if start else cascade, min(width, count)):
            return None
        left -= count
    return reader.loop()


def spelled_out(example: Example) -> Loop | None:
    """Any small tree, with a slot for each term."""
    if example.n > _WIDEST_IRREGULAR or not example.is_binary:
        return None
    reader = _Reader(example)
    reader.take_apart()
    return reader.loop()


class _Reader:
    def __init__(self, example: Example) -> None:
        self._example, self._tree = example, example.tree
        self._held: dict[int, int] = {}  # the slot of each node that one holds now
        self._steps: list[Take | Join] = []
        self._joins: list[tuple[int, Join]] = []
        self._levels: dict[int, int] = {}
        self._slots, self._done = 0, 0

    def take(self, count: int, granule: int, most: int | None, cascade: tuple[int, ...], width: int) -> bool:
        example, start = self._example, self._done
        if width == count > _WIDEST_IRREGULAR:
            return False
        if cascade:
            slots, following = list(range(width)), np.arange(width, min(count, 2 * width))
            for lane in slots:
                path = self._tree.topology.path(lane)
                self._held[int(path[np.argmax(example.sizes[path] >= count // width)])] = lane
            self._slots = width
            if len(self._held) < width or any(example.sizes[each] != count // width for each in self._held):
                return False
        else:
            slots, following = self._first_rounds(min(count, 2 * width))
            if slots[width:] != slots[: len(slots) - width]:
                return False
            nodes = {slot: node for node, slot in self._held.items()}
            for leaf in range(start + max(len(slots), count - width), start + count):
                nodes[slots[(leaf - start) % width]] = int(example.parents[leaf])
            self._held = {node: slot for slot, node in nodes.items()}
        if len(set(example.kinds[following].tolist())) > 1:
            return False
        leaf = int(following[0]) if len(following) else start
        product = example.rounding(leaf)
        adder = (not len(following) and product) or example.adder_of(leaf)
        self._flush()
        self._steps.append(Take(_period(slots[:width]), granule, most, cascade, adder, product))
        self._done += count
        return True

    def take_apart(self) -> None:
        example = self._example
        self._held, self._slots, self._done = {leaf: leaf for leaf in range(example.n)}, example.n, example.n
        adder = example.rounding(0) or example.adder_of(0)
        self._steps.append(Take(tuple(range(example.n)), adder=adder, product=example.rounding(0)))

    def _first_rounds(self, leaves: int) -> tuple[list[int], np.typing.NDArray[np.int64]]:
        """Their slots, and those of them that are added to something."""
        slots, following, running = [], [], dict[int, int]()
        for leaf in range(self._done, self._done + leaves):
            sibling = self._tree.sibling(leaf) if self._example.n > 1 else leaf
            if sibling in running or self._gather(sibling):
                slot = running.pop(sibling) if sibling in running else self._held.pop(sibling)
                running[int(self._example.parents[leaf])] = slot
                following.append(leaf)
            else:
                running[leaf] = slot = self._slots
                self._slots += 1
            slots.append(slot)
        self._held |= running
        return slots, np.array(following, np.int64)

    def _gather(self, top: int) -> bool:
        """Joins slots until one holds this node, unless it needs terms that have not been taken."""
        inner = [top] * (top not in self._held)
        for node in inner:
            children = self._tree.children(node)
            missing = [each for each in children if each not in self._held]
            if not children or any(self._example.first_leaves[it] >= self._done or it < self._tree.n for it in missing):
                return False
            inner += missing
        for node in sorted(inner):
            children = self._tree.children(node)
            into, source = sorted(map(self._held.pop, children))
            self._held[node], self._levels[node] = into, 1 + max(self._levels.get(each, 0) for each in children)
            self._joins.append((self._levels[node], Join(into, source, self._example.rounding(node))))
        return True

    def _flush(self) -> None:
        """Joins that do not wait for each other stand together, as a vector's would."""
        self._joins.sort(key=lambda each: (each[0], each[1].source - each[1].into, each[1].into))
        self._steps += [join for _, join in self._joins]
        self._joins, self._levels = [], {}

    def loop(self) -> Loop | None:
        if not self._gather(self._tree.root) or self._held != {self._tree.root: 0}:
            return None
        self._flush()
        last = [each for each in self._steps if isinstance(each, Take)][-1]
        if last.granule > 1 or last.most:  # so that it takes every term of any length
            self._steps.append(replace(last, slots=(0,), granule=1, most=None, cascade=()))
        return Loop(tuple(self._steps))


def _period(slots: list[int]) -> tuple[int, ...]:
    repeats = (width for width in range(1, len(slots)) if slots[width] == slots[0] and slots[width:] == slots[:-width])
    return tuple(slots[: next((each for each in repeats if 2 * each <= len(slots)), len(slots))])
