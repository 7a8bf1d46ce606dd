"""Sparse inputs that reach what steered ones cannot: products that overflow, and totals beside a tie.

Steering keeps the root small, and so tests neither its rounding nor the products next to it. Nor can it overflow a
product that is thought to be rounded, whose infinity would hide all the others, or one whose factors are scaled.
"""

import math

import numpy as np

from fprev.inputs.sparse import Case, Experiment, Term
from fprev.inputs.steering import fusion_shows_only_in_overflow
from fprev.model.numerics.formats import FLOAT32, Floats, Format
from fprev.model.numerics.rounding import nearest, storable
from fprev.model.problem.domain import Domain
from fprev.model.replay.weights import constant_of
from fprev.model.summation.arithmetic import Arithmetic, Scaling
from fprev.model.summation.tree import Tree

#: Of each kind, in a check. Every input costs a call.
_INPUTS = 12
#: A wrong constant shows on few totals.
_SCALED_INPUTS = 48
#: By this share a scaled product passes the largest number, so that no rounding of a factor brings it back.
_MARGIN = 2.0**-4
#: Any rounding of a factor keeps this many bits after the first.
_MOST_BITS = 7
#: So many terms of FP8 come to any float32 total.
_TERMS_OF_A_TOTAL = 6


def overflowing_pair(
    domain: Domain, tree: Tree, leaf: int, stored: Format, x: Format, weight: float = 1
) -> tuple[Term, Term] | None:
    """A product just too large for ``stored``, and under its sibling a term that takes nearly all of it away.

    What is left has room to be scaled up. ``weight`` is the constant on the factors.
    """
    beside = tree.leaf_beside(leaf)
    top = stored.max_exponent + 1
    if domain.length in (leaf, beside) and domain.dtypes[-1].max_exponent < stored.max_exponent:
        return None  # a bias with a shorter range cannot take back an overflow
    if weight != 1:
        # Either factor may be the scaled one, and it is rounded, so both need room.
        half = 2.0 ** (top // 2)
        y = float(nearest(np.array(half * (1 + _MARGIN) / weight), domain.dtypes[1]))
        return Term(leaf, half, y), Term(beside, -half * (1 - 2 * _MARGIN), y)
    in_y = max(1, top - x.max_exponent)
    large = Term(leaf, 2.0 ** (top - in_y), 2.0**in_y)
    bits = min(_MOST_BITS, *(each.precision - 1 for each in domain.dtypes))
    return large, Term(beside, -large.x * (1 - 2.0**-bits), large.y)


def stays_finite(domain: Domain, tree: Tree, leaf: int, weight: float = 1) -> Experiment[bool]:
    """Whether this product is seen to be fused."""
    pair = overflowing_pair(domain, tree, leaf, FLOAT32, domain.dtypes[0], weight)
    return pair is not None and math.isfinite((yield [pair])[0])


def factor_weight(arithmetic: Arithmetic) -> float:
    """The size of the constants on a term's factors."""
    return abs(float(math.prod(constant_of(each) for each in arithmetic.step(0).scales if each.factor is not None)))


def overflow_inputs(domain: Domain, tree: Tree, arithmetic: Arithmetic, random: np.random.Generator) -> list[Case]:
    """Single products that overflow float32 unless they are fused: at both ends, and some that steering misses."""
    if tree.n == 1 or not fusion_shows_only_in_overflow(domain, arithmetic.steps):
        return []
    weight = factor_weight(arithmetic)
    rounded = np.flatnonzero(arithmetic.nodes_where(lambda step: step.roundings)[: domain.length])
    ends = [*range(domain.length)[:2], *range(domain.length)[-2:], *rounded[:2], *rounded[-2:]]
    sampled = random.permutation(rounded if weight == 1 else domain.length)[:_INPUTS]
    leaves = dict.fromkeys(map(int, [*ends, *sampled]))
    pairs = (overflowing_pair(domain, tree, leaf, FLOAT32, domain.dtypes[0], weight) for leaf in leaves)
    return [Case.of(pair) for pair in pairs if pair]


def near_ties(domain: Domain, scale: float, bits: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Totals that scale to a tie of the result's format, and for each a nudge of a few parts in 2^bits."""
    precision = domain.result.precision
    top = min(min(format.max_exponent for format in domain.dtypes) - 2, 13) + math.floor(math.log2(scale))
    ties = np.ldexp(random.integers(2 ** (precision - 1), 2**precision, len(bits)) + 0.5, top - precision) / scale
    return ties, np.ldexp(random.integers(-2, 3, len(bits)), np.frexp(ties)[1] - 1 - bits.astype(int))


def spread(domain: Domain, tree: Tree, totals: Floats, nudges: Floats) -> tuple[Floats, list[int]]:
    """Each total as a few terms under one child of the root, and its nudge under another; and their leaves."""
    lightest, *others = sorted(tree.children(tree.root), key=lambda child: tree.sizes[child]) or [0]
    while others and len(others) < _TERMS_OF_A_TOTAL and max(others) >= tree.n:
        others.sort()
        others += tree.children(others.pop())
    leaves = [tree.first_leaf(node) for node in (*others[:_TERMS_OF_A_TOTAL], lightest)]
    terms = np.zeros((len(totals), len(leaves)))
    for column, leaf in enumerate(leaves):
        wanted = totals - terms.sum(axis=1)
        terms[:, column] = storable(wanted + nudges if leaf == leaves[-1] else wanted, domain.leaf_formats(leaf)[0])
    return terms, leaves


def _across_the_range(domain: Domain, scale: float, random: np.random.Generator) -> Floats:
    """Ordinary, tiny and huge totals. Two scalings in a row may show only at an end of the range."""
    x = domain.dtypes[0]
    least = 2.0 ** max(x.least_exponent, domain.result.least_exponent)
    tiny = random.uniform(0, 64, 5 * _SCALED_INPUTS) * least / min(scale, 1)
    huge = np.ldexp(random.uniform(1, 1.8, _SCALED_INPUTS), x.max_exponent - random.integers(3, size=_SCALED_INPUTS))
    return np.concatenate([random.uniform(-1, 1, 2 * _SCALED_INPUTS) * 2.0 ** min(x.max_exponent - 1, 10), tiny, huge])


def tie_inputs(domain: Domain, tree: Tree, arithmetic: Arithmetic, random: np.random.Generator) -> list[Case]:
    """Totals beside a tie of the result; and if they are scaled, others of all sizes."""
    finish = arithmetic.finish
    scale = 1 / finish.constant if finish.scaling is Scaling.DIVIDE else finish.constant
    widest = max(each.format.precision for each in (*arithmetic.step(tree.root).roundings, *finish.roundings))
    # Past the root's precision a nudge must vanish, and within it it must not.
    totals, nudges = near_ties(domain, scale, widest + np.resize([2.0, -1.0, 2.0, 0.0], _INPUTS), random)
    if finish.scaling is not Scaling.NONE:
        totals = np.append(totals, _across_the_range(domain, scale, random))
    terms, leaves = spread(domain, tree, totals, np.pad(nudges, (0, len(totals) - len(nudges))))
    return [Case(leaves, terms, np.ones_like(terms))]
