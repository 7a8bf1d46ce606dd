"""Running the compiled search on a target, and testing a tree against single probes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from fprev.inputs.near_node import two_under
from fprev.model.summation.tree import Tree
from fprev.model.system.core import core
from fprev.probe.calling.slots import Slots
from fprev.probe.order.masks import SHARP, Masking, MaskOracle, Masks, triple_probes
from fprev.probe.order.residues import reading_steps
from fprev.probe.symptoms import Symptom, Why


class Method(StrEnum):
    AUTO = "auto"  #: on demand, with guesses that are then checked
    ON_DEMAND = "on-demand"
    ALL_PAIRS = "all-pairs"


class Found(NamedTuple):
    tree: Tree
    guessed: bool  #: it rests on guesses, which only the checks can confirm


@dataclass(frozen=True)
class Setback:
    """An attempt at one class came to nothing, but one with more care may not."""

    #: What to report if no more care is possible. None if the tree is not at fault.
    why: Why | None = None
    suspects: Sequence[int] = ()  #: leaves that the target does not join as the tree says
    uncheckable: bool = False  #: no check can confirm the guesses

    @staticmethod
    def at(leaves: Sequence[int]) -> "Setback":
        return Setback(Symptom.MEETINGS_VARY.given(), leaves)

    def __str__(self) -> str:
        if self.uncheckable:
            return "no check can confirm the guesses"
        return str(self.why or "some of the probed outputs belong to another class")


#: Some of the probed outputs have left the class, so their answers were mixed up with its own.
MIXED_CLASS = Setback()


def search(slots: Slots, masks: Masking, method: Method, seed: int, suspects: Sequence[int] = ()) -> Found | Setback:
    """Finds a tree. Nothing is guessed about the leaves that are ``suspects``."""
    blur = SHARP
    if isinstance(masks, Masks) and masks.blur != SHARP:
        blur = masks.blur
        masks = reading_steps(masks)
    oracle = (MaskOracle(slots, masks), slots.width, masks.capacity, blur, slots.caller.domain.leaves)
    try:
        with slots.caller.phase("order"):
            if method is Method.ALL_PAIRS:
                parents, guessed = core.search_all_pairs(*oracle)
            else:
                may_guess = method is Method.AUTO
                parents, guessed = core.search_on_demand(*oracle, seed, may_guess, np.array(suspects, np.int32))
    except core.Contradiction as error:
        return Setback(Symptom.NO_TREE_FITS.given(contradiction=str(error)))
    return Found(Tree(parents), guessed)


def agrees_on(slots: Slots, masks: Masking, tree: Tree, triples: Sequence[Sequence[int]]) -> bool:
    """Whether, of each three leaves, the target joins the same two first as the tree does."""
    expected = []
    for leaves in triples:
        joins = [tree.lca(leaves[turn - 2], leaves[turn - 1]) for turn in range(3)]
        expected += [int(join < max(joins)) for join in joins]
    return np.array_equal(masks.counts(slots.sparse(triple_probes(masks, triples))), expected)


def random_triples(tree: Tree, random: np.random.Generator, count: int) -> list[list[int]]:
    """Triples of leaves: half from anywhere, and half in which two meet at a node and the third joins them next."""
    if tree.n < 3:
        return []
    triples = [random.choice(tree.n, 3, replace=False).tolist() for _ in range(count // 2)]
    if tree.root > tree.n:
        nodes = random.integers(tree.n, tree.root, size=count // 2).tolist()
        triples += [[*two_under(tree, node), tree.leaf_beside(node)] for node in nodes]
    return triples
