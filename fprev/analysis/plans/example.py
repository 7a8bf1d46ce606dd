"""A tree that a plan is to be read from, with the look-ups that reading needs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fprev.model.numerics.formats import Array, Ints
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.building import gives_tree
from fprev.model.plans.plan import Plan
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree


class Example:
    """A tree with a label for each node. ``roundings`` has each label's: a node's adder, or a leaf's product."""

    def __init__(self, tree: Tree, labels: Ints | None = None, roundings: Sequence[Rounding | None] = (None,)) -> None:
        self.tree = tree
        self.n = tree.n
        self.parents = tree.parents
        self.sizes = tree.sizes
        self.first_leaves = tree.topology.first_leaf
        self.labels = np.zeros(len(self.parents), np.int32) if labels is None else labels
        self.roundings = roundings
        self.is_binary = len(self.parents) == 2 * self.n - 1
        self._built_by: dict[Plan, bool] = {}
        self._blocks: dict[int, Example] = {}

    @staticmethod
    def of(output: OutputClass) -> "Example":
        if not output.arithmetic:
            return Example(output.tree)
        firsts = [replace(it.roundings[0], plus_zero=False) if it.roundings else None for it in output.arithmetic.steps]
        distinct = list(dict.fromkeys([None, *firsts, output.arithmetic.finish.roundings[0]]))
        return Example(output.tree, np.array([*map(distinct.index, firsts)], np.int32)[output.step_of_node], distinct)

    def rounding(self, node: int) -> Rounding | None:
        return self.roundings[int(self.labels[node])]

    def adder_of(self, leaf: int) -> Rounding | None:
        """The addition that takes a leaf. A lone term has none, and any will do."""
        return self.rounding(int(self.parents[leaf])) or next(filter(None, self.roundings), None)

    def is_built_by(self, plan: Plan) -> bool:
        if plan not in self._built_by:
            self._built_by[plan] = gives_tree(plan, self.tree)
        return self._built_by[plan]

    @cached_property
    def leaf_sums(self) -> Array:
        """The sum of the leaves' numbers under each node. In post-order, a subtree's inner nodes are one range."""
        n = self.n
        inner = np.arange(len(self.parents) - n)
        if not len(inner):
            return np.zeros(1, np.int64)
        own = np.bincount(self.parents[:n] - n, np.arange(n), len(inner)).astype(np.int64)
        totals = np.append(0, np.cumsum(own))
        if self.is_binary:
            lowest = inner - self.sizes[n:] + 2
        else:
            lowest = inner.copy()
            for node, parent in enumerate((self.parents[n:-1] - n).tolist()):
                lowest[parent] = min(lowest[parent], lowest[node])
        return np.append(np.arange(n), totals[inner + 1] - totals[lowest])

    def has_stride(self, nodes: Array, stride: int) -> Array:
        """Whether each node's leaves lie so far apart. For a stride of 1 this is exact, and otherwise only likely."""
        sizes = self.sizes[nodes].astype(np.int64)
        return np.asarray(self.leaf_sums[nodes] == sizes * self.first_leaves[nodes] + stride * sizes * (sizes - 1) // 2)

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        """The inner nodes that have consecutive terms, after their keys, in the order of those. A sentinel is last."""
        nodes = np.arange(self.n, len(self.parents))
        nodes = nodes[self.has_stride(nodes, 1)]
        keys = self.first_leaves[nodes].astype(np.int64) * (self.n + 1) + self.sizes[nodes]
        order = np.argsort(keys)
        return np.append(keys[order], np.iinfo(np.int64).max), np.append(nodes[order], -1)

    def nodes_of(self, starts: Array) -> Array | None:
        """The nodes that sum the blocks which start at these terms, if every block is a subtree."""
        keys, nodes = self._ranges
        sizes = np.diff(starts, append=self.n)
        wanted = starts.astype(np.int64) * (self.n + 1) + sizes
        places = np.searchsorted(keys, wanted)
        return np.where(sizes == 1, starts, nodes[places]) if np.all((keys[places] == wanted) | (sizes == 1)) else None

    def halves_of(self, node: int) -> list[int] | None:
        """A node's two children, if each has consecutive terms."""
        children = self.tree.children(node)
        return children if len(children) == 2 and self.has_stride(np.array(children), 1).all() else None

    def block(self, node: int) -> "Example":
        """The subtree of a node with consecutive terms."""
        if node not in self._blocks:
            leaves = self.first_leaves[node] + np.arange(self.sizes[node])
            inner = np.arange(self.parents[leaves].min(), node + 1) if len(leaves) > 1 else leaves[:0]
            self._blocks[node] = self if node == self.tree.root else self._of_nodes(np.append(leaves, inner))
        return self._blocks[node]

    def above(self, blocks: Array) -> "Example":
        """The tree whose leaves are these nodes."""
        inner: set[int] = set()
        for node in self.parents[blocks].tolist():
            while node >= 0 and node not in inner:
                inner.add(node)
                node = int(self.parents[node])
        found = self._of_nodes(np.append(blocks, np.array(sorted(inner), np.int64)))
        found.labels[: found.n] = 0
        return found

    def without_its_last_term(self) -> "Example":
        parents = self.parents.copy()
        parent = int(parents[self.n - 1])
        dropped = [self.n - 1]
        if len(self.tree.children(parent)) == 2:
            parents[self.tree.sibling(self.n - 1)] = parents[parent]
            dropped.append(parent)
        return self._of_nodes(np.delete(np.arange(len(parents)), dropped), parents)

    def _of_nodes(self, nodes: Array, parents: Ints | None = None) -> "Example":
        """The tree of these nodes, among which leaves come first and the root last."""
        numbers = np.empty(len(self.parents), np.int32)
        numbers[nodes] = np.arange(len(nodes))
        own = np.append(numbers[(self.parents if parents is None else parents)[nodes[:-1]]], -1)
        return Example(*Tree.with_labels(own, self.labels[nodes]), self.roundings)

    @cached_property
    def gaps(self) -> Array:
        """For each term, how far back the one lies that its running sum took before it; or 0 if it follows none."""
        n = self.n
        if n == 1:
            return np.zeros(1, np.int32)
        leaves = np.arange(n)
        children = self.tree.topology.child_list.reshape(-1, 2)
        last_taken = np.append(leaves, np.where(children < n, children, -1).max(axis=1))
        before = last_taken[children[self.parents[:n] - n].sum(axis=1) - leaves]  # by each leaf's sibling
        return np.where((before >= 0) & (before < leaves), leaves - before, 0).astype(np.int32)

    @cached_property
    def kinds(self) -> Array:
        """For each term, a number that stands for its product and the addition that takes it."""
        return np.asarray(self.labels[: self.n] * len(self.roundings) + self.labels[self.parents[: self.n]])
