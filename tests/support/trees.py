"""Trees as arrays of parents, and what masks must show of them."""

from itertools import combinations

import numpy as np


class Builder:
    def __init__(self, n):
        self.parents = [-1] * n

    def join(self, nodes):
        if len(nodes) == 1:
            return nodes[0]
        for node in nodes:
            self.parents[node] = len(self.parents)
        self.parents.append(-1)
        return len(self.parents) - 1

    def chain(self, nodes, width=1):
        total, nodes = [], list(nodes)
        for start in range(0, len(nodes), width):
            total = [self.join(total + nodes[start : start + width])]
        return total[0]

    def pairwise(self, nodes):
        nodes = list(nodes)
        while len(nodes) > 1:
            nodes = [self.join(nodes[i : i + 2]) for i in range(0, len(nodes), 2)]
        return nodes[0]


def chain(n, width=1, reverse=False):
    builder = Builder(n)
    builder.chain(range(n)[:: -1 if reverse else 1], width)
    return builder.parents


def irregular(n, random, widest=2, contiguous=False):
    builder, nodes = Builder(n), list(range(n))
    while len(nodes) > 1:
        count = min(len(nodes), int(random.integers(2, widest + 1)))
        at = int(random.integers(len(nodes) - count + 1))
        chosen = [nodes.pop(at if contiguous else int(random.integers(len(nodes)))) for _ in range(count)]
        nodes.insert(at, builder.join(chosen))
    return builder.parents


def regular(n, random, widest=2):
    """Blocks of lanes, with ragged ends, as kernels have."""
    builder = Builder(n)
    lanes, width = int(random.choice([1, 2, 3, 4, 8, 12, 16])), int(random.integers(1, widest))
    block = lanes * int(random.choice([5, 16, 32, n]))
    inner, outer = (random.choice([builder.chain, builder.pairwise]) for _ in range(2))
    blocks = [range(start, min(start + block, n)) for start in range(0, n, block)]
    outer(
        [inner([builder.chain(each[lane::lanes], width) for lane in range(min(lanes, len(each)))]) for each in blocks]
    )
    return builder.parents


def with_swap(parents, random, nearby=True):
    """Two leaves with different parents change places. Returns the tree and those leaves."""
    parents = np.array(parents)
    n = parents[:-1].min()
    by_parent = np.argsort(parents[:n], kind="stable")
    while True:
        at = random.integers(n - 2)
        pair = by_parent[[at, at + random.integers(1, 3)]] if nearby else random.choice(n, 2)
        if parents[pair[0]] != parents[pair[1]]:
            parents[pair] = parents[pair[::-1]]
            return parents, pair.tolist()


def all_trees(leaves):
    """Every tree over these leaves, multiway ones included, as nested tuples."""
    if len(leaves) == 1:
        yield leaves[0]
        return
    for forest in _forests(leaves):
        if len(forest) > 1:
            yield forest


def all_binary_trees(leaves):
    """Each leaf in turn is put above some node of a tree of the others."""
    if len(leaves) == 1:
        yield leaves[0]
        return
    for tree in all_binary_trees(leaves[:-1]):
        yield from _with_leaf(tree, leaves[-1])


def _with_leaf(tree, leaf):
    yield tree, leaf
    if isinstance(tree, tuple):
        yield from ((each, tree[1]) for each in _with_leaf(tree[0], leaf))
        yield from ((tree[0], each) for each in _with_leaf(tree[1], leaf))


def _forests(leaves, whole=False):
    if not leaves:
        yield ()
        return
    first, *rest = leaves
    for size in range(len(rest) + whole):
        for others in combinations(rest, size):
            for tree in all_trees((first, *others)):
                for forest in _forests([leaf for leaf in rest if leaf not in others], True):
                    yield (tree, *forest)


def from_nested(nested, n):
    builder = Builder(n)

    def build(node):
        return node if isinstance(node, int) else builder.join([build(child) for child in node])

    build(nested)
    return builder.parents


def ancestors(parents, node):
    path = []
    while node >= 0:
        path.append(node)
        node = parents[node]
    return path


def lca(parents, i, j):
    return min(set(ancestors(parents, i)) & set(ancestors(parents, j)))
