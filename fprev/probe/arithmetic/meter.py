"""Measuring how many bits a place in a tree keeps, and how it rounds, with three or four non-zero terms.

A big term and a small one meet at the node, and the big one is cancelled under the node's sibling. What is left
tells what the node did to the small one.
"""

import math
from collections.abc import Callable, Sequence

from fprev.inputs.near_node import two_under
from fprev.inputs.sparse import Experiment, Sparse, Term
from fprev.model.numerics.formats import ARITHMETIC_FORMATS, FLOAT16, FLOAT32, FLOAT64, FLOAT128, Format, with_fields
from fprev.model.numerics.rounding import Mode, Rounding
from fprev.model.summation.tree import Tree
from fprev.probe.order.masks import Masks
from fprev.probe.symptoms import Symptom, Unmodelled

#: Terms that make a node's exact value sign * big * (1 + excess), given the sign and the excess.
Builder = Callable[[int, float], list[Term]]
#: By whether a positive value, and a negative one, are rounded away from zero.
DIRECTED_MODES = {(False, False): Mode.TOWARD_ZERO, (True, False): Mode.UP, (False, True): Mode.DOWN}


def is_kept(left: float, small: float) -> bool:
    """Whether a small term came through. A scaled result blurs it a little, but a rounding doubles or loses it."""
    return math.isclose(left, small, rel_tol=0.3)


class Meter:
    """The experiments from which every measurement of a step is made."""

    def __init__(self, masks: Masks, tree: Tree) -> None:
        self.masks = masks
        self.tree = tree
        self.domain = masks.domain
        # A mean leaves room for a total that the result could not hold.
        room = self.domain.result.max_exponent + max(0, math.floor(-math.log2(masks.scale)))
        top = min(masks.mask_exponent, room) - 1
        self.big = 2.0**top
        #: The most bits by which a small term can lie below the big one.
        self.depth = top - masks.unit_exponent

    def term(self, leaf: int, share: float = 1) -> Term:
        """A term of this many times the big one."""
        return self.masks.term(leaf, self.big * share)

    def two_leaves(self, i: int, j: int) -> Builder:
        return lambda sign, excess: [self.term(i, sign), self.term(j, sign * excess)]

    def meeting_at(self, node: int) -> Builder:
        return self.two_leaves(*two_under(self.tree, node))

    def excesses(self, node: int | None, inputs: Sequence[tuple[int, Sparse]]) -> Experiment[list[float]]:
        """The excess with which each input leaves the node. An input is a sign, and terms of about sign * big.

        With no node, the terms cancel their big part themselves.
        """
        signs = [sign for sign, _ in inputs]
        if node == self.tree.root:
            results = yield [terms for _, terms in inputs]
            return [result / (sign * self.big) - 1 for sign, result in zip(signs, results, strict=True)]
        cancelling = [] if node is None else [self.tree.leaf_beside(node)]
        results = yield [[*terms, *(self.term(leaf, -sign) for leaf in cancelling)] for sign, terms in inputs]
        return [result / (sign * self.big * self.masks.scale) for sign, result in zip(signs, results, strict=True)]

    def excess(self, node: int | None, terms: Sparse) -> Experiment[float]:
        """The same, for one positive input."""
        return (yield from self.excesses(node, [(1, terms)]))[0]

    def keeps(self, node: int | None, build: Builder, k: int) -> Experiment[bool]:
        """Whether 1 + 2^-k leaves the node unchanged."""
        return is_kept((yield from self.excess(node, build(1, 2.0**-k))), 2.0**-k)

    def precision(self, node: int | None, build: Builder, most: int, likely: int) -> Experiment[int]:
        """The least k for which 1 + 2^-k is not kept, or most + 1. Known formats are tried before bisection."""
        kept, lost = 0, most + 1
        guesses = [likely, *(format.precision for format in (FLOAT32, *ARITHMETIC_FORMATS))]
        while lost - kept > 1:
            guess = next((each for each in guesses if kept < each <= lost), (kept + lost + 1) // 2)
            asked = [k for k in (guess - 1, guess) if kept < k < lost]
            excesses = yield from self.excesses(node, [(1, build(1, 2.0**-k)) for k in asked])
            for k, left in zip(asked, excesses, strict=True):
                if is_kept(left, 2.0**-k):
                    kept = k
                else:
                    lost = min(lost, k)
            if kept >= lost:
                raise Unmodelled(Symptom.NOT_MONOTONIC)
        return lost

    def mode(self, node: int | None, build: Builder, precision: int) -> Experiment[Mode]:
        """The rounding mode, from three quarters of an ulp with each sign, and a tie."""
        ulp = 2.0 ** (1 - precision)
        inputs = [(sign, build(sign, share * ulp)) for sign, share in ((1, 0.75), (-1, 0.75), (1, 0.5))]
        excesses = yield from self.excesses(node, inputs)
        positive_grows, negative_grows, tie_grows = (left > ulp / 2 for left in excesses)
        nearest = Mode.NEAREST_AWAY if tie_grows else Mode.NEAREST_EVEN
        return DIRECTED_MODES.get((positive_grows, negative_grows), nearest)

    def rounding(self, node: int, build: Builder, precision: int) -> Experiment[Rounding]:
        return Rounding(self.format_of(precision), (yield from self.mode(node, build, precision)))

    def format_of(self, precision: int) -> Format:
        """The likeliest format of this precision. Its range is that of the next wider of the processor's own."""
        if not 2 <= precision <= FLOAT128.precision:
            raise Unmodelled(Symptom.NO_FORMAT)
        if precision == FLOAT16.precision and self.masks.mask_exponent <= FLOAT16.max_exponent:
            return FLOAT16
        if precision <= FLOAT32.precision:
            return with_fields(8, precision)
        return with_fields(11 if precision <= FLOAT64.precision else 15, precision)
