"""A summation tree."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Ints
from fprev.model.summation.parts import Part
from fprev.model.system.core import core

if TYPE_CHECKING:
    import networkx

#: A tree with more leaves is read from its parts, where that can be done.
LONG = 2**16
#: A hash looks at about so many nodes.
_HASHED = 4096


class Tree:
    """Leaves are 0..n-1, inner nodes follow in post-order, and the root's parent is -1.

    The order of an addition's operands changes nothing, so it is not kept: equal trees have equal arrays.
    """

    parents: Ints
    n: int  #: the number of leaves
    #: The parts that it was unfolded from, if it was. Their steps are no business of the tree's.
    parts: Sequence[Part] | None = None

    def __init__(self, parents: Any) -> None:
        """Takes any numbering in which leaves come first and each parent follows its children."""
        self._set(_renumbered(parents)[0])

    def _set(self, topology: core.Topology) -> None:
        self.topology = topology
        self.parents = topology.parents
        self.n = topology.leaves

    @staticmethod
    def with_labels(parents: Any, labels: Ints) -> "tuple[Tree, Ints]":
        """The tree, and its nodes' labels in the tree's numbering."""
        tree = Tree.__new__(Tree)
        topology, numbers = _renumbered(parents)
        tree._set(topology)
        moved = np.empty_like(labels)
        moved[numbers] = labels
        return tree, moved

    @staticmethod
    def unfolded(parts: Sequence[Part], leaves: int) -> "tuple[Tree, Ints]":
        """The tree of these parts, and the step of each node."""
        tree = Tree.__new__(Tree)
        try:
            tree.parents, steps = core.unfold(parts, leaves, lambda nodes: np.empty(nodes, np.int32))
        except ValueError as error:
            raise FprevError(str(error)) from None
        tree.parents.flags.writeable = False
        tree.n = leaves
        tree.parts = parts
        return tree, steps

    @cached_property
    def topology(self) -> core.Topology:
        """It takes five times the memory of the parents, and a long tree can be described and exported without it."""
        return core.Topology(self.parents)

    @property
    def root(self) -> int:
        return len(self.parents) - 1

    @property
    def sizes(self) -> Ints:
        """For each node, the number of leaves under it."""
        return self.topology.sizes

    @property
    def arities(self) -> Ints:
        """For each inner node in turn, the number of its children."""
        return np.diff(self.topology.child_start)

    def children(self, node: int) -> list[int]:
        """By their lowest leaf."""
        if node < self.n:
            return []
        start, end = self.topology.child_start[node - self.n : node - self.n + 2]
        return [int(child) for child in self.topology.child_list[start:end]]

    def first_leaf(self, node: int) -> int:
        return int(self.topology.first_leaf[node])

    def sibling(self, node: int) -> int:
        """The first other child of the node's parent."""
        return next(child for child in self.children(int(self.parents[node])) if child != node)

    def leaf_beside(self, node: int) -> int:
        """A leaf that joins the node in its parent."""
        return self.first_leaf(self.sibling(node))

    def end_children(self, nodes: Array) -> tuple[Array, Array]:
        """The first and the last child of each of these inner nodes."""
        starts, children = self.topology.child_start, self.topology.child_list
        return children[starts[nodes - self.n]], children[starts[nodes - self.n + 1] - 1]

    def lca(self, i: int, j: int) -> int:
        """The lowest common ancestor of two nodes."""
        path = self.topology.path(i)
        return int(path[np.isin(path, self.topology.path(j))][0])

    def to_networkx(self) -> "networkx.DiGraph[int]":
        """Edges run from child to parent, as values do. Nodes have ``kind`` ("leaf" or "sum") and ``size``."""
        import networkx

        graph: networkx.DiGraph[int] = networkx.DiGraph()
        for node, size in enumerate(self.sizes.tolist()):
            graph.add_node(node, kind="leaf" if size == 1 else "sum", size=size)
        graph.add_edges_from(enumerate(self.parents[:-1].tolist()))
        return graph

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Tree) and np.array_equal(self.parents, other.parents))

    def __hash__(self) -> int:
        return hash(self.parents[:: len(self.parents) // _HASHED | 1].tobytes())

    def __reduce__(self) -> tuple[type["Tree"], tuple[Ints]]:
        return Tree, (self.parents,)

    def __repr__(self) -> str:
        return f"<Tree of {self.n} leaves, height {self.topology.height()}>"


def _renumbered(given: Any) -> tuple[core.Topology, Ints]:
    parents = np.ascontiguousarray(given, np.int32)
    try:
        topology = core.Topology(parents)
    except (TypeError, ValueError) as error:
        raise FprevError(f"not a summation tree: {error}") from None
    numbers = topology.canonical_numbers()
    if np.all(numbers[1:] > numbers[:-1]):
        return topology, numbers
    canonical = np.full_like(parents, -1)
    canonical[numbers[:-1]] = numbers[parents[:-1]]
    return core.Topology(canonical), numbers
