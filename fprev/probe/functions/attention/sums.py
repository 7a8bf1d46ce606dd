"""Learning how each output of attention's two products is summed, from calls of the attention itself.

All outputs are first given the same terms, which cancel and leave their rounding errors. An order explains the outputs
whose errors it gives. For an output that no order explains, masks find the tree, as in a plain product.
"""

import logging
from collections.abc import Callable, Iterator
from itertools import chain, product
from typing import NamedTuple, Protocol

import numpy as np

from fprev.model.numerics.formats import Array, Bools, Floats, Ints
from fprev.model.numerics.rounding import Mode
from fprev.model.summation.arithmetic import Unit
from fprev.model.summation.pruning import lifted
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.model.system.core import core
from fprev.probe.calling.caller import spans
from fprev.probe.functions.attention.products import AttentionProduct, ProductOrder, chain_over
from fprev.probe.order.masks import SHARP

log = logging.getLogger(__name__)

_MOST_ORDERS = 24
#: Bits that a unit keeps of its terms, beyond the leading one of the largest.
_ALIGNMENTS = (25, 24, 23, 26)
#: A head, a query and a column.
Cell = tuple[int, int, int]


class SumProbe(NamedTuple):
    """Some outputs that are summed alike, each of which can be given terms of its own."""

    leaves: Array  #: those that they have
    slots: int
    #: Takes a line of first factors for each slot, and gives the totals in about those terms. If it is told so, the
    #: second factors are such that products are inexact.
    ask: Callable[[Floats, bool], Floats]
    mask: float
    unit: float
    capacity: int  #: units that a mask absorbs, and that can be counted
    inexact: float  #: a term so large that its rounding error shows


class Reading(Protocol):
    """What all the outputs of one product gave for the same terms."""

    length: int
    #: For each output: more, the more terms it has. Zero if its order cannot matter.
    priority: Array

    def explained_by(self, order: ProductOrder) -> Bools: ...

    def probe(self, cell: Cell) -> SumProbe: ...


def learned(
    reading: Reading, in_turn: Array, random: np.random.Generator, may_search: bool = True
) -> AttentionProduct | None:
    """The order of each output. Chains that take the terms ``in_turn`` are tried before any search."""
    plain = chain_over(in_turn)
    usual = [ProductOrder(plain), ProductOrder(plain, frozenset(in_turn.tolist()))]
    numbers = np.zeros(reading.priority.shape, np.int8)
    left = reading.priority > 0
    orders: list[ProductOrder] = []
    while left.any():
        head, row, column = map(int, np.unravel_index(np.argmax(reading.priority * left), left.shape))
        cell = head, row, column
        searched = _searched_orders(reading, cell, random) if may_search else ()
        for order in chain(usual, searched) if len(orders) < _MOST_ORDERS else ():
            if (explained := reading.explained_by(order))[cell]:
                break
        else:
            log.debug("no order explains output %s", cell)
            return None
        numbers[left & explained] = len(orders)
        left &= ~explained
        orders.append(order)
    return AttentionProduct(tuple(orders), numbers) if len(orders) > 1 else AttentionProduct.alike([*orders, *usual][0])


def _searched_orders(reading: Reading, cell: Cell, random: np.random.Generator) -> Iterator[ProductOrder]:
    probe = reading.probe(cell)
    for may_guess in (True, False):
        if not (tree := _searched_tree(probe, may_guess, random)):
            continue
        whole = lifted(OutputClass(tree, None), probe.leaves, reading.length).tree
        if tree.arities.max() > 2:
            for alignment, mode in product(_ALIGNMENTS, (Mode.TOWARD_ZERO, Mode.NEAREST_EVEN)):
                yield ProductOrder(whole, unit=Unit(alignment), mode=mode)
            continue
        measured, none = _rounded_products(probe, tree, random), np.zeros(tree.n, bool)
        # Products that are exact seem to be rounded, and are more often fused.
        for is_rounded in (none, measured) if measured.all() else (measured, none, ~none):
            yield ProductOrder(whole, frozenset(probe.leaves[is_rounded].tolist()))


def _searched_tree(probe: SumProbe, may_guess: bool, random: np.random.Generator) -> Tree | None:
    length = len(probe.leaves)
    if length < 3:
        return chain_over(np.arange(length))
    terms = np.zeros((probe.slots, length))

    def oracle(slots: Ints, leaves: Ints, codes: Ints, ends: Ints, probes: int) -> Ints:
        values = np.where(codes < 0, np.where(codes == core.PLUS_MASK, probe.mask, -probe.mask), codes * probe.unit)
        counts = []
        for span in spans(ends):
            terms[slots[span], leaves[span]] = values[span]
            counts.append(np.rint(probe.ask(terms, False) / probe.unit))
        found = np.concatenate(counts)[:probes]
        return np.where((found >= 0) & (found <= probe.capacity), found, -1).astype(np.int32)

    seed, suspects = int(random.integers(2**63)), np.zeros(0, np.int32)
    try:
        return Tree(
            core.search_on_demand(oracle, probe.slots, probe.capacity, SHARP, length, seed, may_guess, suspects)[0]
        )
    except core.Contradiction:
        return None


def _rounded_products(probe: SumProbe, tree: Tree, random: np.random.Generator) -> Bools:
    """A product that meets its rounded opposite leaves its own rounding error if it is fused, and otherwise zero."""
    leaves = np.arange(tree.n)
    terms = np.zeros((tree.n, tree.n))
    terms[leaves, leaves] = probe.inexact * random.uniform(1, 2)
    terms[leaves, [tree.leaf_beside(leaf) for leaf in leaves.tolist()]] = -terms[0, 0]
    errors = np.concatenate([probe.ask(terms[at : at + probe.slots], True) for at in range(0, tree.n, probe.slots)])
    signs = np.sign(errors) * (np.abs(errors) > np.abs(errors).max() / 8)
    # Where two products meet, the other may be the fused one. The error then has the other sign.
    joins_a_sum = tree.sizes[tree.parents[: tree.n]] > 2
    return np.asarray(signs != (np.sign(signs[joins_a_sum].sum()) or 1))
