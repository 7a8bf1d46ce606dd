"""The tree of a class that is made of the same parts as a known one, from a few dozen probes.

Classes of one product mostly differ in where their running sums are cut, or in how many lanes share them. So the
leaves are taken in the *items* in which the known tree takes them: all the products of a unit's step, or else singly.
A *run* is items a fixed stride apart that join one sum in turn, and counts at its two ends show it. With each run
shrunk to one item, little is left to search. The result is a guess, which the checks must confirm.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.model.summation.tree import Tree
from fprev.model.system.core import core
from fprev.probe.calling.sharing import Probe, SharedExperiment
from fprev.probe.order.masks import Masks

#: The usual numbers of lanes, the likeliest first.
_STRIDES = (1, 2, 4, 8, 16, 32, 64, 3, 6)
#: Finding a run takes about as many counts as a search of so many items would.
_SHORTEST_RUN = 6
#: After so many items that lie in no run, the rest are taken to lie in none.
_MOST_MISSES = 3
#: The search among those that are left asks about every one, and guesses nothing.
_MOST_LEAVES_LEFT = 200
#: A node of the small tree is known by its size and one of its leaves.
_Node = tuple[int, int]


class _NotAlike(Exception):
    """The class is not made of runs of these items."""


def items_of(known: Tree, length: int) -> list[Array]:
    """The items of a tree, in order of their first leaves. A bias is an item by itself."""
    leaves = np.arange(known.n)
    parents = known.parents[leaves]
    in_a_unit = (known.arities[parents - known.n] > 2) & (leaves < length)
    keys = np.where(in_a_unit, parents, leaves)
    order = np.argsort(keys, kind="stable")
    return sorted(np.split(order, np.flatnonzero(np.diff(keys[order])) + 1), key=lambda item: item[0])


def search_by_runs(masks: Masks, items: Sequence[Array]) -> SharedExperiment[Tree | None]:
    """The tree, or None if it is not of that kind. With no ``items``, all are taken to be like the first."""
    try:
        items = items or (yield from _even_items(masks))
        finder = _RunFinder(masks, items)
        runs = yield from finder.runs()
        # Any other item is a run of one. Each run is shown by two leaves of its last item, to see if they join at once.
        runs += [range(item, item + 1) for item in np.flatnonzero(finder.is_free)]
        runs.sort(key=lambda run: run[-1])
        leaves = np.concatenate([items[run[-1]][:2] for run in runs])
        if len(leaves) > _MOST_LEAVES_LEFT:
            return None
        places = {int(leaf): place for place, leaf in enumerate(leaves)}
        heads = {}
        for run in finder.fresh_runs:
            head, last = items[run[0] - run.step], items[run[-1]]
            if len(head) == len(last) == 1 and head[0] in places:
                heads[places[last[0]]] = places[head[0]]
        return _expanded((yield from _small_tree(masks, leaves, heads)), items, runs)
    except (_NotAlike, FprevError):
        return None


def _even_items(masks: Masks) -> SharedExperiment[list[Array]]:
    """Items as wide as the node at which the first two leaves meet, if that is a unit's; or else single leaves."""
    length = masks.domain.length
    (width,) = yield from _sizes(masks, np.arange(min(length, core.WIDEST_NODE + 1)), [(0, 1)])
    size = width if 2 < width <= min(core.WIDEST_NODE, length // _SHORTEST_RUN) else 1
    return np.split(np.arange(masks.domain.leaves), [*range(size, length, size), *range(length, masks.domain.leaves)])


def _sizes(masks: Masks, leaves: Array, pairs: Sequence[tuple[int, int]]) -> SharedExperiment[list[int]]:
    """How many of the ``leaves`` lie under the lowest common ancestor of each two places among them."""
    probes = []
    for pair in pairs:
        for start in range(0, len(leaves), masks.capacity):
            places = np.arange(start, min(start + masks.capacity, len(leaves)))
            places = np.append(places[(places != pair[0]) & (places != pair[1])], pair)
            codes = np.ones(len(places), np.int32)
            codes[-2:] = core.PLUS_MASK, core.MINUS_MASK
            live = leaves[places]
            x, y = masks.factors(live, codes)
            y = np.where(live == masks.domain.length, 1.0, masks.usual_y if y is None else y)
            probes.append(Probe(live, x, y))
    counts = masks.counts((yield probes))
    if np.any(counts < 0):
        raise _NotAlike
    return [len(leaves) - int(outside) for outside in counts.reshape(len(pairs), -1).sum(axis=1)]


class _RunFinder:
    """Finds runs by *levels*. An item's is the number of items in the sum that it makes with the one a stride back."""

    def __init__(self, masks: Masks, items: Sequence[Array]) -> None:
        self._masks = masks
        self._first_leaves = np.array([item[0] for item in items])
        #: For each item, whether it is in no run so far.
        self.is_free = np.ones(len(items), bool)
        #: The runs whose first item joins the one before it, and nothing else.
        self.fresh_runs: list[range] = []

    def runs(self) -> SharedExperiment[list[range]]:
        """Ranges of items, each of which joins the sum of all before it, with nothing else joining in between."""
        runs: list[range] = []
        is_untried = self.is_free.copy()
        misses = 0
        while is_untried.any() and misses < _MOST_MISSES:
            choices = np.flatnonzero(is_untried)
            start = int(choices[len(choices) // (2 + misses)])
            strides = dict.fromkeys([runs[-1].step, *_STRIDES] if runs else _STRIDES)
            lines = [line for stride in strides if (line := self._line_through(start, stride))]
            for line in lines:
                if run := (yield from self._run_in(line, line.index(start))):
                    runs.append(run)
                    self.is_free[run] = False
                    break
            else:
                misses += bool(lines)
            is_untried &= self.is_free
            is_untried[start] = False
        return runs

    def _line_through(self, item: int, stride: int) -> range | None:
        """The free items at this stride on both sides, if they are enough."""
        before, after = (int(np.argmin(np.append(self.is_free[item::step], False))) for step in (-stride, stride))
        line = range(item - (before - 1) * stride, item + after * stride, stride)
        return line if min(before, after) > 1 and len(line) >= _SHORTEST_RUN else None

    def _levels(self, line: range, *places: int) -> SharedExperiment[list[int]]:
        return _sizes(self._masks, self._first_leaves, [(line[place - 1], line[place]) for place in places])

    def _run_in(self, line: range, middle: int) -> SharedExperiment[range | None]:
        """The run through this place of the line, if there is one. Along it, each level is one more than the last."""
        level, next_level = yield from self._levels(line, middle, middle + 1)
        if next_level != level + 1:
            return None
        offset = level - middle
        start = 2 - offset  # where the level would be 2, and so a sum starts
        first = yield from self._furthest(line, offset, middle, max(1, start))
        last = yield from self._furthest(line, offset, middle + 1, len(line) - 1)
        if len(self._first_leaves) < self._masks.domain.leaves:
            last -= 1  # a unit may have summed the last item apart, which its level does not show
        if first != start:
            return line[first + 1 : last + 1]
        self.fresh_runs.append(line[first : last + 1])
        return self.fresh_runs[-1]

    def _furthest(self, line: range, offset: int, good: int, limit: int) -> SharedExperiment[int]:
        """The place toward ``limit`` up to which each level is its place plus the offset, or one not far short.

        It is found by bisection, which stops early at a place that was likely to be the end and proves to be good.
        """
        step = 1 if limit > good else -1
        bad = limit + step
        likely = [limit]
        while abs(bad - good) > 1:
            likely = [each for each in likely if each in range(good, bad, step)]
            place = likely[0] if likely else (good + bad) // 2
            if place == good:
                break
            (level,) = yield from self._levels(line, place)
            if level == place + offset:
                good = place
                continue
            bad = place
            # The item may be in a later sum, whose start its level gives; or it may be an odd last one.
            likely = [place - level, place - step] if place == limit else [place - level]
        return good


def _small_tree(masks: Masks, leaves: Array, heads: Mapping[int, int]) -> SharedExperiment[Tree]:
    """The tree over the places in ``leaves``. Each set is split by the size at which the others join its first.

    ``heads`` has pairs of places that are known to join each other first, so that only one need be asked about.
    """
    parents: dict[_Node, _Node | None] = {}
    #: Places that form subtrees of one node, each set with that node.
    sets: list[tuple[list[int], _Node | None]] = [(list(range(len(leaves))), None)]
    while sets:
        pairs = [(members[0], other) for members, _ in sets for other in members[1:] if other not in heads]
        sizes = iter((yield from _sizes(masks, leaves, pairs)) if pairs else ())
        smaller: list[tuple[list[int], _Node | None]] = []
        for (first, *others), above in sets:
            size_of = {first: 2}
            joining_at = defaultdict(list)
            for other in others:
                size_of[other] = size_of[heads[other]] if other in heads else next(sizes)
                joining_at[size_of[other]].append(other)
            for size in sorted(joining_at, reverse=True):
                if size < 2 or (above and size > above[0]):
                    raise _NotAlike
                if not above or size < above[0]:
                    parents[size, first] = above
                    above = size, first
                smaller.append((joining_at[size], above))
            parents[1, first] = above
        sets = smaller
    numbers = {node: number for number, node in enumerate(sorted(parents))}
    return Tree([numbers[parent] if (parent := parents[node]) else -1 for node in numbers])


def _expanded(small: Tree, items: Sequence[Array], runs: Sequence[range]) -> Tree:
    """The whole tree. Each node of the small one that takes a run becomes a chain, with a node for each item."""
    nodes = []
    chain_lengths = np.ones(len(small.parents), np.int64)
    chain_lengths[: small.n] = 0
    place = 0
    for run in runs:
        shown = min(len(items[run[-1]]), 2)
        node = small.parents[place]
        place += shown
        if small.parents[place - 1] != node or (len(run) > 1 and len(small.children(node)) != shown + 1):
            raise _NotAlike
        chain_lengths[node] += len(run) - 1
        nodes.append(node)
    tops = sum(map(len, items)) + np.cumsum(chain_lengths) - 1
    bottoms = tops - chain_lengths + 1
    parents = np.arange(1, tops[-1] + 2, dtype=np.int32)  # within a chain, each node's parent is the next
    parents[tops[small.n : -1]] = bottoms[small.parents[small.n : -1]]
    parents[-1] = -1
    for run, node in zip(runs, nodes, strict=True):
        own = items[run.start : run.stop : run.step]
        parents[np.concatenate(own)] = bottoms[node] + np.repeat(np.arange(len(run)), list(map(len, own)))
    return Tree(parents)
