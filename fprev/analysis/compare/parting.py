"""Where two trees part, and which of their nodes can be compared."""

from dataclasses import dataclass, replace

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.model.numerics.formats import Array
from fprev.model.summation.tree import Tree


@dataclass(frozen=True)
class Site:
    """A place where two classes differ."""

    cause: Difference
    nodes: tuple[int, int]  #: in each tree
    leaves: tuple[int, ...]  #: a few around it, on which a witness can be built
    is_ending: bool = False  #: it lies between the roots and the results, as the division of a mean does

    def swapped(self) -> "Site":
        return replace(self, nodes=self.nodes[::-1])


def matching_nodes(a: Tree, b: Tree) -> Array:
    """Returns for each node of ``a`` the node of ``b`` with the same leaves, or -1. The two have the same terms."""
    ours, theirs = (tree.topology.leaf_set_hashes()[tree.n :] for tree in (a, b))
    _, own, twins = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    matches = np.append(np.arange(a.n), np.full(len(ours), -1))
    matches[a.n + own] = b.n + twins
    return matches


def around(tree: Tree, node: int) -> list[int]:
    """Returns leaves under a node's children and grandchildren, and under its sibling."""
    children = tree.children(node)[:4]
    near = [node, *children, *(each for child in children[:2] for each in tree.children(child)[:2])]
    if node != tree.root:
        near += tree.children(int(tree.parents[node]))[:3]
    return list(dict.fromkeys(map(tree.first_leaf, near)))


def order_site(a: Tree, b: Tree, matches: Array) -> Site | None:
    """Returns the smallest set of terms that one tree adds up on its own and the other does not, as three leaves."""
    found = []
    for swapped, (own, other, twins) in enumerate([(a, b, matches), (b, a, _inverse(matches, b))]):
        if len(lone := np.flatnonzero(twins < 0)):
            node = int(lone[own.sizes[lone].argmin()])
            found.append((int(own.sizes[node]), swapped, node, own, other))
    if not found:
        return None
    _, swapped, node, own, other = min(found, key=lambda each: each[:3])
    # The node's children exist in both trees. In the other, two of them meet only along with a third set.
    i, *rest = map(own.first_leaf, own.children(node))
    j = max(rest, key=lambda leaf: other.lca(i, leaf))
    top = other.lca(i, j)
    climbed = np.concatenate([other.topology.path(leaf) for leaf in (i, j)])
    paths = set(climbed[climbed <= top].tolist())
    beside = (other.first_leaf(child) for each in sorted(paths) for child in other.children(each) if child not in paths)
    k = next((leaf for leaf in beside if own.lca(i, leaf) > node), own.leaf_beside(node))
    return Site(Difference.ORDER, (top, node) if swapped else (node, top), (i, j, k))


def twin_nodes(a: Tree, b: Tree, matches: Array, length: int) -> tuple[Array, Array]:
    """Returns for each node of either tree the other's with the same operands and the same parent, or -1."""
    if a == b:
        return matches, matches
    parents = a.parents[:-1]
    twins = matches[:-1]
    stays = (twins >= 0) & (matches[parents] == b.parents[twins])
    adds_alike = matches >= 0
    adds_alike[parents[~stays]] = False
    in_place = adds_alike & np.append(adds_alike[parents], True)
    # Which product of a pair is rounded, and which fused, is a matter of order.
    in_place[:length] &= a.sizes[parents[:length]] > 2
    in_place[length : a.n] = True  # a bias is like no other leaf
    forth = np.where(in_place, matches, -1)
    return forth, _inverse(forth, b)


def _inverse(matches: Array, other: Tree) -> Array:
    back = np.full(other.root + 1, -1)
    back[matches[matches >= 0]] = np.flatnonzero(matches >= 0)
    return back
