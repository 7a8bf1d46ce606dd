"""A tree as a short program of parts. The spec file, the text form and exported code all use it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Ints
from fprev.model.summation.tree import Tree
from fprev.model.system.core import core

BIAS_STEP = -1


class Placed(NamedTuple):
    """An earlier part, whose lowest leaf lies ``offset`` after this part's."""

    part: int
    offset: int


class Item(NamedTuple):
    """One addition of ``terms`` to the running sum; or ``rounds`` times ``body``, each ``stride`` further on."""

    step: int = 0
    terms: Sequence[Placed] = ()
    rounds: int = 0
    stride: int = 0
    body: Sequence["Item"] = ()


class Part(NamedTuple):
    """A leaf with its ``step`` if there are no items, or else a running sum that begins as ``start``."""

    step: int = 0
    start: Placed = Placed(0, 0)
    items: Sequence[Item] = ()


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


def shifted(items: Sequence[Item], shift: int) -> list[Item]:
    return [
        item._replace(
            terms=[Placed(term.part, term.offset + shift) for term in item.terms], body=shifted(item.body, shift)
        )
        for item in items
    ]


def _items(given: list[Any]) -> list[Item]:
    return [
        Item(step, [Placed(*term) for term in terms], rounds, stride, _items(body))
        for step, terms, rounds, stride, body in given
    ]


def unfold(parts: Sequence[Part], leaves: int) -> tuple[Tree, Ints]:
    try:
        return Tree.with_labels(*core.unfold(parts, leaves))
    except ValueError as error:
        raise FprevError(str(error)) from None


def additions(items: Sequence[Item], times: int = 1) -> Iterator[tuple[Item, int]]:
    """Each addition as written, with how many times it runs."""
    for item in items:
        if item.rounds:
            yield from additions(item.body, times * item.rounds)
        else:
            yield item, times
