"""Reading a tree as running sums that take its terms in index order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fprev.analysis.plans.example import Example
from fprev.model.numerics.formats import Array, Bools
from fprev.model.plans.plan import Join, Loop, Take

MOST_TAKES = 7  # a main loop of 64, and a tail for each power of two below
_MOST_SLOTS = 2**16  # about the threads of a GPU's grid
_WIDEST_IRREGULAR = 1024  # with a slot for each term, more are too slow to read, and too long to write
_MOST_UNROLLED = 8  # rounds in one turn of a kernel's loop


def periodic_run(example: Example, start: int) -> tuple[int, int]:
    """The width of the longest run of rounds from a term on, and how many terms it has. A lone round is one too."""
    gaps = example.gaps[start:]
    follows_within = (gaps > 0) & (gaps <= np.arange(len(gaps)))
    parents = example.parents[start : start + _first(follows_within)]
    joins_older = example.first_leaves[parents] < start
    # A lone round ends at a term that joins a far larger sum, since lanes were added together before it.
    is_far_larger = 2 * example.sizes[parents] > 3 * example.sizes[parents[0]]
    lone_round = _first((joins_older != joins_older[0]) | (joins_older & is_far_larger))
    best = lone_round, lone_round
    # A lane may take several terms in a round, so the width is the distance to its first one in the next.
    run = 1 + _first(gaps[1:] != 1)
    later = gaps[run : run + _MOST_SLOTS]
    resumes = run + _first(later == np.arange(1, len(later) + 1))
    for width in (1, resumes):
        if 2 * width > len(gaps) or width > _MOST_SLOTS or not follows_within[width : 2 * width].all():
            continue
        second_round = gaps[width : 2 * width]
        if np.array_equal(second_round[1:] == 1, gaps[1:width] == 1) and second_round.max() <= width:
            kinds = example.kinds[start + width :]
            repeats = np.append(np.ones(width, bool), gaps[2 * width :] == gaps[width:-width])
            count = width + _first(~repeats | (kinds != kinds[0]))
            if count >= max(2 * width, best[1]):
                best = width, count
    return best


def _first(flags: Bools) -> int:
    """The place of the first that is true, or else their number."""
    return int(flags.argmax()) if flags.any() else len(flags)


def cascade_of(example: Example, width: int) -> tuple[tuple[int, ...], int]:
    """The sizes of the blocks in the last lane, in rounds, and all the rounds that it has."""
    path = example.tree.topology.path(width - 1)
    is_own = example.has_stride(path, width) & (example.first_leaves[path] == width - 1)
    sizes = example.sizes[path[: _first(~is_own)]]
    levels = [1]
    while (level := _first(np.diff(sizes) > levels[-1])) < len(sizes) - 1:
        levels.append(int(sizes[level]))
    return tuple(levels[1:]), int(sizes[-1])


def loop_of(example: Example) -> Loop | None:
    """The loop that takes the longest runs first. It holds for this length, and may for others."""
    reader = _LoopReader(example)
    for _ in range(MOST_TAKES):
        start = reader.done
        left = example.n - start
        width, count = periodic_run(example, start)
        cascade: tuple[int, ...] = ()
        if start == 0 and 1 < width < count:
            cascade, rounds = cascade_of(example, width)
            count = rounds * width if cascade else count
        if count < left or cascade:
            count -= count % width
        granules = [width * times for times in range(1, _MOST_UNROLLED + 1) if left % (width * times) == left - count]
        granule = 1 if count == left and not cascade else min(granules, default=width)
        most = None if granules or count == left else count  # only where no granule explains why it stops
        if not reader.take(count, granule, most, cascade, width):
            return None
        if reader.done == example.n:
            return reader.loop()
    return None


def loop_with(example: Example, granules: Sequence[int], cascade: tuple[int, ...] = ()) -> Loop | None:
    """The loop whose takes each have the largest multiple of one of these granules that is left."""
    reader = _LoopReader(example)
    for granule in granules:
        start = reader.done
        if not (count := (example.n - start) // granule * granule):
            return None
        width, periodic = periodic_run(example, start)
        if start == 0 and cascade and width:
            if granule % width or (count <= cascade[0] * width and periodic < count):
                return None
        elif periodic < count:
            width = count
        if not reader.take(count, granule, None, () if start else cascade, min(width, count)):
            return None
    return reader.loop()


def spelled_out(example: Example) -> Loop | None:
    """Any small binary tree, as a loop with a slot for each term."""
    if example.n > _WIDEST_IRREGULAR or not example.is_binary:
        return None
    reader = _LoopReader(example)
    reader.take_apart()
    return reader.loop()


class _LoopReader:
    """Follows a tree from its first term on, and notes the takes and the joins that it needs."""

    def __init__(self, example: Example) -> None:
        self._example = example
        self._tree = example.tree
        self._held: dict[int, int] = {}  # the slot of each node that one holds now
        self._steps: list[Take | Join] = []
        self._joins: list[tuple[int, Join]] = []  # since the last take, each with its level
        self._levels: dict[int, int] = {}  # how many of those joins lie below a node
        self._slots = 0
        self.done = 0  #: the terms that have been taken

    def take(self, count: int, granule: int, most: int | None, cascade: tuple[int, ...], width: int) -> bool:
        """Takes the next terms in rounds of this width, and returns whether the tree allows that."""
        example = self._example
        start = self.done
        if width == count > _WIDEST_IRREGULAR:
            return False
        if cascade:
            slots = list(range(width))
            following = np.arange(width, min(count, 2 * width))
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
        adder = product if product and not len(following) else example.adder_of(leaf)
        self._flush()
        self._steps.append(Take(_period(slots[:width]), granule, most, cascade, adder, product))
        self.done += count
        return True

    def take_apart(self) -> None:
        """Takes every term into a slot of its own."""
        example = self._example
        self._held = {leaf: leaf for leaf in range(example.n)}
        self._slots = self.done = example.n
        adder = example.rounding(0) or example.adder_of(0)
        self._steps.append(Take(tuple(range(example.n)), adder=adder, product=example.rounding(0)))

    def _first_rounds(self, leaves: int) -> tuple[list[int], Array]:
        """The slots of so many next terms, and those of the terms that are added to something."""
        slots, following = [], []
        running: dict[int, int] = {}  # as `_held`, for the sums that these terms make
        for leaf in range(self.done, self.done + leaves):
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
        inner = [] if top in self._held else [top]
        for node in inner:
            children = self._tree.children(node)
            missing = [each for each in children if each not in self._held]
            if not children or any(self._example.first_leaves[it] >= self.done or it < self._tree.n for it in missing):
                return False
            inner += missing
        for node in sorted(inner):
            children = self._tree.children(node)
            into, source = sorted(map(self._held.pop, children))
            self._held[node] = into
            self._levels[node] = 1 + max(self._levels.get(each, 0) for each in children)
            self._joins.append((self._levels[node], Join(into, source, self._example.rounding(node))))
        return True

    def _flush(self) -> None:
        """Makes steps of the joins. Those that do not wait for each other stand together, as a vector's would."""
        self._joins.sort(key=lambda each: (each[0], each[1].source - each[1].into, each[1].into))
        self._steps += [join for _, join in self._joins]
        self._joins = []
        self._levels = {}

    def loop(self) -> Loop | None:
        if not self._gather(self._tree.root) or self._held != {self._tree.root: 0}:
            return None
        self._flush()
        last = [each for each in self._steps if isinstance(each, Take)][-1]
        if last.granule > 1 or last.most:  # so that it takes every term of any length
            self._steps.append(replace(last, slots=(0,), granule=1, most=None, cascade=()))
        return Loop(tuple(self._steps))


def _period(slots: list[int]) -> tuple[int, ...]:
    """The shortest pattern that gives these slots when it is repeated at least twice, or else all of them."""
    for width in range(1, len(slots) // 2 + 1):
        if slots[width] == slots[0] and slots[width:] == slots[:-width]:
            return tuple(slots[:width])
    return tuple(slots)
