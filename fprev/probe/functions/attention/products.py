"""How the outputs of one of attention's two products are summed, and the claim for a block of its terms."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fprev.model.numerics.formats import Array, Format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.plans.building import tree_of
from fprev.model.problem.domain import Domain
from fprev.model.replay.claim import Claim
from fprev.model.summation.arithmetic import Arithmetic, Finish, Step, Unit
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.pruning import pruned
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.probe.functions.orders import CHAIN


class ProductOrder(NamedTuple):
    """One way to add products, from the first to the last, with no regard to blocks."""

    tree: Tree
    #: The products that are not fused. Where two meet and neither is listed, the earlier is rounded.
    rounded: frozenset[int] = frozenset()
    unit: Unit | None = None
    mode: Mode = Mode.NEAREST_EVEN


class Zero(Enum):
    """Where a sum takes in the +0 that it starts from, which shows in the sign of a zero."""

    # The first two replay far faster where many outputs are zero, so they are tried first.
    LAST = auto()
    NOWHERE = auto()
    FIRST = auto()
    EVERYWHERE = auto()


class Edges(NamedTuple):
    """What a product does that only zeros and the ends of the range show."""

    zero: Zero = Zero.LAST
    flushes: bool = False
    #: In place of what the orders say. Products of 16-bit factors are exact, unless they overflow or underflow.
    rounds_all: bool | None = None
    rounds_last: bool = False  #: as when products go in pairs, and an odd one has a call of its own
    floor: int | None = None  #: of a unit


@dataclass(frozen=True, eq=False)
class AttentionProduct:
    orders: tuple[ProductOrder, ...]
    numbers: Array  #: of each output's order, by head, query and column. It is broadcast
    edges: Edges = field(default_factory=Edges)

    @staticmethod
    def alike(order: ProductOrder) -> "AttentionProduct":
        return AttentionProduct((order,), np.zeros((1, 1, 1), np.int8))

    def with_edges(self, **changes: Any) -> "AttentionProduct":
        return replace(self, edges=self.edges._replace(**changes))

    def cut(self, heads: Array, rows: Array) -> "AttentionProduct":
        return self if self.numbers.size == 1 else replace(self, numbers=self.numbers[np.ix_(heads, rows)])

    def claim(self, domain: Domain, leaves: range, earlier: tuple[range, ...] = ()) -> Claim:
        """For the terms of one block. The total of any ``earlier`` blocks is the bias."""
        used, numbers = np.unique(self.numbers, return_inverse=True)
        classes = [block_class(self.orders[each], self.edges, domain.result, leaves, earlier) for each in used]
        grid = np.broadcast_to(numbers.reshape(self.numbers.shape).astype(np.int8), domain.result_shape)
        return Claim(domain, classes, OutputMap.from_grid(grid.reshape(domain.grid)))


def chain_over(leaves: Array) -> Tree:
    """The tree that adds the leaves in this order."""
    return relabelled(tree_of(CHAIN, len(leaves)), leaves)


def relabelled(tree: Tree, numbers: Array) -> Tree:
    """The tree in which each leaf has its new number."""
    parents = tree.parents.copy()
    parents[numbers] = tree.parents[: tree.n]
    return Tree(parents)


@lru_cache(maxsize=256)
def block_class(
    order: ProductOrder, edges: Edges, adder: Format, leaves: range, earlier: tuple[range, ...]
) -> OutputClass:
    # The earlier term that is added first stands for them all.
    bias = sorted((leaf for block in earlier for leaf in block), key=lambda leaf: order.tree.parents[leaf])[:1]
    kept = np.array([*leaves, *bias])
    tree = relabelled(pruned(OutputClass(order.tree, None), np.sort(kept)).tree, np.argsort(kept))

    is_rounded = np.isin(kept, [*order.rounded, *bias])
    if edges.rounds_all is not None:
        is_rounded[: len(leaves)] = edges.rounds_all
    is_rounded[len(leaves) - 1] |= edges.rounds_last
    pairs = np.array([tree.children(node) for node in range(tree.n, tree.root + 1) if tree.sizes[node] == 2], np.intp)
    pairs = pairs.reshape(-1, 2)
    is_rounded[pairs[~is_rounded[pairs].any(axis=1), 0]] = True

    rounding = Rounding(adder, order.mode, Flush.AFTER_ROUNDING if edges.flushes else Flush.NEVER)
    factors = (Rounding(adder, flush=Flush.BEFORE_ROUNDING),) * 2 if edges.flushes else ()
    fused = Step(factors=factors)
    rounded = fused if order.unit else Step((rounding,), factors, plus_zero=edges.zero is Zero.FIRST)
    unit = order.unit and replace(order.unit, floor=edges.floor)
    addition = Step((rounding,), plus_zero=edges.zero is Zero.EVERYWHERE, unit=unit)
    labels = np.append(is_rounded[: len(leaves)], [2] * len(bias) + [3] * (tree.root + 1 - tree.n)).astype(np.int32)
    finish = Finish((replace(rounding, mode=Mode.NEAREST_EVEN),), plus_zero=edges.zero is Zero.LAST)
    return OutputClass(
        tree, Arithmetic.canonical([fused, rounded, Step(factors=factors[:1]), addition], labels, finish)
    )
