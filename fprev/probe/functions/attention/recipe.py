"""The choices that a kernel of attention makes.

    scores = queries x keys, scaled and masked
    for each block of keys:
        maximum = the greatest score so far
        weights = exp(scores - maximum)
        factor  = exp(the maximum before - maximum)
        total   = total * factor + the sum of the weights
        output  = output * factor + weights x values
    result = output / total

Attention that is written out is one block, whose weights are divided by the total before they meet the values.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fprev.model.functions.routine import Routine
from fprev.model.numerics.formats import Array, Bools
from fprev.model.plans.building import tree_of
from fprev.model.summation.inner import Normalising
from fprev.model.summation.tree import Tree
from fprev.probe.functions.attention.products import AttentionProduct, chain_over
from fprev.probe.functions.orders import Fold, Tail, vector_loop


class RecipePlace(Enum):
    """What the scale is applied to."""

    SCORES = auto()
    QUERIES = auto()
    FACTORS = auto()  #: the queries and the keys, each by its root
    EXPONENT = auto()  #: the masked scores and their maximum, on the way to the exponential


class ScoreScaling(NamedTuple):
    place: RecipePlace
    constant: float
    divides: bool = False
    fused: bool = False  #: into the addition of a mask, or the subtraction of the maximum
    narrow: bool = False  #: each step up to the masked scores is rounded to the inputs' format

    @property
    def comes_first(self) -> bool:
        """Whether it is applied before the product."""
        return self.place in (RecipePlace.QUERIES, RecipePlace.FACTORS)

    @property
    def factor(self) -> float:
        """About what the scores are multiplied by in all."""
        return float(self.constant ** ((-1 if self.divides else 1) * (2 if self.place is RecipePlace.FACTORS else 1)))


class Hiding(NamedTuple):
    """What a mask that the target holds does to a score."""

    floor: float = -math.inf
    adds: bool = False  #: or else the floor takes the score's place
    #: Where it is not known what happens once scores outweigh the floor: any larger than this is said to overflow.
    limit: float | None = None


class Lanes(NamedTuple):
    """Running sums of the weights that last from block to block. Each takes a run of keys in its turn."""

    width: int
    run: int
    fold: Fold

    def of_keys(self, keys: Array) -> Array:
        return np.asarray(keys // self.run % self.width)

    @property
    def merging(self) -> Tree:
        return tree_of(vector_loop(self.width, self.fold, Tail.MASKED), self.width)


@dataclass(frozen=True, eq=False)
class AttentionRecipe:
    scaling: ScoreScaling
    scores: AttentionProduct
    values: AttentionProduct
    blocks: tuple[range, ...]  #: of keys, in the order in which they are taken
    body: Routine  #: the exponential
    tail: Routine  #: that of the keys of a block that fill no vector
    rescaling: Routine  #: that of the factor
    vector: int = 1
    #: The sum of a block's weights, by their number. It is a chain if none is given.
    sums: Mapping[int, Tree] = field(default_factory=dict)
    lanes: Lanes | None = None  #: in place of those
    fuses_total: bool = False  #: its rescaling into the addition of a block's sum
    normalising: Normalising = Normalising.RECIPROCAL
    normalises_weights: bool = False  #: or else the output
    narrows_weights: bool = False  #: to the values' format. Their sum takes them as they were
    hiding: Hiding = field(default_factory=Hiding)
    allows_empty: bool = True  #: a query whose scores are all -inf has weights of zero, and not NaN
    tail_drops_nan: bool = False  #: from the maximum
    flushes: bool = False  #: outside the products
    #: For each block: the queries, by head, that never read it.
    skipped: Bools | None = None

    @property
    def products(self) -> tuple[AttentionProduct, AttentionProduct]:
        return self.scores, self.values

    @property
    def keys_in_turn(self) -> Array:
        return np.concatenate(self.blocks)

    def cut(self, heads: Array, rows: Array) -> "AttentionRecipe":
        """The recipe for `Geometry.cut`."""
        skipped = None if self.skipped is None else self.skipped[:, heads[:, None], rows]
        return replace(self, scores=self.scores.cut(heads, rows), values=self.values.cut(heads, rows), skipped=skipped)

    def with_exponential(self, routine: Routine) -> "AttentionRecipe":
        return replace(self, body=routine, tail=routine, rescaling=routine)

    def sum_of(self, length: int) -> Tree:
        return self.sums.get(length) or chain_over(np.arange(length))
