"""From a tree to its parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fprev.model.numerics.formats import Ints
from fprev.model.summation.parts import Item, Part, Placed
from fprev.model.summation.tree import Tree
from fprev.model.system.core import core

BIAS_STEP = -1


def fold(tree: Tree, step_of_node: Ints | None = None) -> list[Part]:
    """The last part is the whole tree."""
    steps = np.zeros(len(tree.parents), np.int32) if step_of_node is None else step_of_node
    return [Part(step, Placed(*start), _items(items)) for step, start, items in core.fold(tree.topology, steps)]


def with_bias_step(tree: Tree, step_of_node: Ints, has_bias: bool) -> Ints:
    """For readers: a bias gets ``BIAS_STEP``, so that no loop or shared part takes it for one more product."""
    steps = step_of_node.copy()
    if has_bias:
        steps[tree.n - 1] = BIAS_STEP
    return steps


def fold_with_bias(tree: Tree, step_of_node: Ints, has_bias: bool) -> list[Part]:
    return fold(tree, with_bias_step(tree, step_of_node, has_bias))


def _items(given: list[Any]) -> list[Item]:
    return [
        Item(step, [Placed(*term) for term in terms], rounds, stride, _items(body))
        for step, terms, rounds, stride, body in given
    ]


def unfolds_to(parts: Sequence[Part], tree: Tree, step_of_node: Ints | None = None) -> bool:
    return core.unfolds_to(parts, tree.n, tree.parents, step_of_node)
