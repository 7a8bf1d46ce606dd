"""Where two trees, or their arithmetic, part."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fprev.model.arithmetic import Arithmetic, Finish, Rounding, Step
from fprev.model.formats import Array
from fprev.model.record import OutputClass
from fprev.model.tree import Tree
from fprev.probe.order import sibling

_SITES_OF_A_KIND = 3


@dataclass(frozen=True)
class Site:
    """A place where two classes differ."""

    causes: tuple[str, ...]
    nodes: tuple[int, int]  #: in each tree
    leaves: tuple[int, ...]  #: a few around it, on which a witness can be built
    #: The first side with only this changed, to learn whether the change can show at all.
    changed: Arithmetic | None = None


def matching_nodes(a: Tree, b: Tree) -> Array:
    """For each node of ``a``, the node of ``b`` with the same leaves, or -1. The two have the same terms."""
    ours, theirs = (tree.topology.leaf_set_hashes()[tree.n :] for tree in (a, b))
    _, own, twins = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    matches = np.append(np.arange(a.n), np.full(len(ours), -1))
    matches[a.n + own] = b.n + twins
    return matches


def around(tree: Tree, node: int) -> list[int]:
    """Leaves under a node's children and grandchildren, and under its sibling."""
    children = tree.children(node)[:4]
    near = [node, *children, *(each for child in children[:2] for each in tree.children(child)[:2])]
    if node != tree.root:
        near += tree.children(int(tree.parents[node]))[:3]
    return list(dict.fromkeys(map(tree.first_leaf, near)))


def order_site(a: Tree, b: Tree, matches: Array) -> Site | None:
    """The smallest set of terms that one tree adds up on its own and the other does not, as three of its leaves."""
    back = np.full(b.root + 1, -1)
    back[matches[matches >= 0]] = np.flatnonzero(matches >= 0)
    options = [(a, b, matches, False), (b, a, back, True)]
    found = []
    for own, other, twins, swapped in options:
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
    paths = {int(each) for leaf in (i, j) for each in other.topology.path(leaf) if each <= top}
    beside = (other.first_leaf(child) for each in sorted(paths) for child in other.children(each) if child not in paths)
    k = next((leaf for leaf in beside if own.lca(i, leaf) > node), own.first_leaf(sibling(own, node)))
    return Site(("order",), (top, node) if swapped else (node, top), (i, j, k))


def _rounding_causes(a: tuple[Rounding, ...], b: tuple[Rounding, ...]) -> set[str]:
    if [each.format for each in a] != [each.format for each in b]:
        return {"precision"}
    names = {"mode": "rounding", "flush": "subnormals", "padded": "padding"}
    return {
        cause
        for x, y in zip(a, b, strict=True)
        for name, cause in names.items()
        if getattr(x, name) != getattr(y, name)
    }


def _step_causes(a: Step, b: Step, own: tuple[Rounding, ...]) -> set[str]:
    causes = _rounding_causes(a.factors or own, b.factors or own)
    causes |= (
        {"fma"}
        if bool(a.roundings) != bool(b.roundings) and len(own) == 2
        else _rounding_causes(a.roundings, b.roundings)
    )
    names = {"plus_zero": "signed zeros", "carry": "compensation", "unit": "fused unit"}
    return causes | {cause for name, cause in names.items() if getattr(a, name) != getattr(b, name)}


def _finish_causes(a: Finish, b: Finish) -> set[str]:
    scaling = (
        {"scaling"}
        if (a.scaling, a.constant) != (b.scaling, b.constant)
        else _rounding_causes(a.roundings, b.roundings)
    )
    return scaling | ({"signed zeros"} if a.plus_zero != b.plus_zero else set())


def _instead(new: Step, old: Step) -> Step:
    return new


def arithmetic_sites(
    a: OutputClass, b: OutputClass, matches: Array, factors: tuple[Rounding, ...], length: int
) -> Iterator[Site]:
    """A few places for each pair of steps that differ. ``factors`` are what a product's factors are by default."""
    ours, theirs, tree = a.arithmetic, b.arithmetic, a.tree
    assert ours and theirs
    twins = matches.copy()
    # Where the orders differ, nodes have no twin. Their steps differ only if the other side never takes that step.
    for part in (slice(tree.n, None), slice(length)):
        used = np.bincount(theirs.step_of_node[part], minlength=1)
        known = {theirs.steps[i] for i in np.flatnonzero(used)}
        foreign = np.array([step not in known for step in ours.steps])[ours.step_of_node[part]]
        lone = matches[part] < 0 if part.start else matches[tree.parents[part]] < 0
        usual = (part.start or 0) + int(np.argmax(theirs.step_of_node[part] == used.argmax())) if used.any() else -1
        twins[part] = np.where(lone, np.where(foreign, usual, -1), matches[part])

    nodes = np.flatnonzero(twins >= 0)
    pairs = ours.step_of_node[nodes].astype(np.int64) * len(theirs.steps) + theirs.step_of_node[twins[nodes]]
    for pair in np.unique(pairs):
        step, other = ours.steps[pair // len(theirs.steps)], theirs.steps[pair % len(theirs.steps)]
        alike = nodes[pairs == pair] if step != other else nodes[:0]
        for node in (
            alike[np.unique(np.linspace(0, len(alike) - 1, _SITES_OF_A_KIND, dtype=int))].tolist() if len(alike) else ()
        ):
            causes = _step_causes(step, other, factors if node < length else factors[:1])
            fits = other.unit or len(tree.children(node)) <= 2
            changed = ours.changed(alike, partial(_instead, other)) if fits else None
            yield Site(tuple(sorted(causes)), (node, int(twins[node])), tuple(around(tree, node)), changed)
    if causes := _finish_causes(ours.finish, theirs.finish):
        leaves = tuple(around(tree, tree.root))
        yield Site(tuple(sorted(causes)), (tree.root, b.tree.root), leaves, replace(ours, finish=theirs.finish))
