"""Inputs that show where scale operands and the constant on a bias are applied, and how their products round.

A narrow result hides a difference in float32's last bit on all but one input in 65,536, so some are aimed at its ties.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product, starmap

import numpy as np

from fprev.inputs.near_node import two_under
from fprev.inputs.picked import Picked, random_pick
from fprev.model.numerics.formats import FLOAT32, Array, Floats
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Operands
from fprev.model.problem.wiring import Direction
from fprev.model.replay.weights import Weights
from fprev.model.summation.tree import Tree

#: In the pool of rows, and in that of columns. Lines that share a scale take from one half of it.
_LINES = 8
_HALF = _LINES // 2
#: The rare kinds of input are dealt out among the rounds, and each comes up once in so many.
_ROUNDS = 12
#: An aimed input is the nearest to a tie of many that are drawn. A narrow result needs several in each round.
_DRAWN_FOR_AN_AIM = 4096
_AIMED_IN_A_ROUND = 4
#: Of scales, by the kind of input. Two of them meet in each term.
_SCALE_EXPONENTS = {"moderate": (-2, 2), "wide": (-24, 24), "underflowing": (-84, -60), "overflowing": (52, 64)}
#: Ordinary scales; those whose product is barely not zero; and those whose product is.
_BESIDE_ZEROS = [(-2, 2), (-73, -73), (-84, -80)]
_ODD_SCALES = [np.inf, -np.inf, np.nan, 0.0, -0.0, -1.5, 2.0**-149, *(1.3 * 2.0**it for it in (-130, -120, 100, 127))]


#: Both factors and both scales, by line; and the bias, by row and column.
_Drawn = tuple[Floats, Floats, Floats]


def scaled_inputs(
    domain: Domain, trees: Sequence[Tree], weights: Weights, random: np.random.Generator
) -> Iterator[Picked]:
    """Inputs of every kind that the domain calls for. The ``trees`` take turns to say which terms lie by the bias."""
    for turn in range(_ROUNDS):
        draw = _Draw(domain, trees[turn % len(trees)], weights, random)
        for drawn in draw.one_round(turn):
            yield Picked(draw.stored(*drawn), *_picks(domain, random))


def _picks(domain: Domain, random: np.random.Generator) -> list[Array]:
    """A line of the pool for each row and each column. They are new for each input, so that any two lines part."""
    picks = []
    for size, span in zip(domain.grid, domain.wiring.scale_spans if domain.scale_shapes else (1, 1), strict=False):
        halves = random_pick(random, math.ceil(size / span), 2).repeat(span)[:size] if span < size else 0
        if span == 1:
            picks.append(random_pick(random, size, _LINES))
        else:
            picks.append(halves * _HALF + random_pick(random, size, _HALF))
    return picks if domain.has_products else [picks[0], np.zeros(1, np.intp)]


class _Draw:
    """Draws the lines of one pool, with a method for each kind of input."""

    def __init__(self, domain: Domain, tree: Tree, weights: Weights, random: np.random.Generator) -> None:
        self._domain = domain
        self._tree = tree
        self._random = random
        self._alpha, self._beta = map(float, weights)
        self._span = domain.wiring.scale_spans[Direction.LEAF]
        self._blocks = math.ceil(domain.length / self._span)

    def one_round(self, turn: int) -> Iterator[_Drawn]:
        domain = self._domain
        kinds = list(_SCALE_EXPONENTS)
        yield from map(self._dense, kinds if domain.block else kinds[turn % 2 :: 2])
        if domain.block or turn % 2 == 0:
            yield self._cancelling()
        if domain.block:
            return
        if turn % 2:
            yield self._special()
        sizes = _BESIDE_ZEROS if domain.scales else _BESIDE_ZEROS[:1]
        zeros = list(product(("nowhere", "first", "anywhere"), ([1], [-1], [1, -1]), sizes))
        yield from starmap(self._zeros, zeros[turn::_ROUNDS])
        if self._alpha < 0:
            yield self._zero_sums(turn)
        if self._alpha != self._beta:
            yield self._masked()
        for _ in range(_AIMED_IN_A_ROUND if domain.result.precision < FLOAT32.precision else 1):
            yield self._aimed()
        if domain.bias:
            yield self._at_the_edges(turn)
        if domain.scales:
            yield from starmap(self._odd_scale, list(product(_ODD_SCALES, (0, 1)))[turn::_ROUNDS])

    def stored(self, factors: Floats, scales: Floats, bias: Floats) -> Operands:
        """The operands that the domain has, rounded to their dtypes."""
        domain = self._domain
        x, *y = map(storable, factors, domain.factor_dtypes)
        lines = Operands(x, y[0] if y else None, scale_span=self._span)
        if domain.bias:
            bias = storable(bias, domain.dtypes[-1])
            bias = bias.diagonal() if domain.einsum.rows_share_the_bias else bias[:, : lines.grid[1]]
            lines = replace(lines, bias=np.broadcast_to(bias, lines.grid))
        if domain.wiring.scales:
            x_scales, y_scales = (
                storable(each if span == 1 else each[::_HALF].repeat(_HALF, axis=0), domain.scale_format)
                for each, span in zip(scales, domain.wiring.scale_spans, strict=False)
            )
            lines = replace(lines, x_scales=x_scales, y_scales=y_scales)
        return lines

    def _blank(self, zero: float = 0.0, bias: float = 0.0) -> _Drawn:
        """Lines in which every x is this zero, and every y and every scale is 1."""
        factors = np.ones((2, _LINES, self._domain.length))
        factors[0] = zero
        return factors, np.ones((2, _LINES, self._blocks)), np.full((_LINES, _LINES), bias)

    def _sized(self, shape: tuple[int, ...], least: int, most: int) -> Floats:
        return np.ldexp(self._random.uniform(-2, 2, shape), self._random.integers(least, most + 1, shape))

    def _elements(self, density: float = 1.0) -> Floats:
        format = self._domain.dtypes[0]
        bounds = (format.least_exponent, format.max_exponent) if self._domain.block else (-4, 2)
        shape = 2, _LINES, self._domain.length
        values = self._sized(shape, *bounds) * (self._random.random(shape) < density**0.5)
        values[self._domain.factors :] = 1
        return storable(values, format)

    def _scales(self, least: int, most: int) -> Floats:
        format = self._domain.scale_format
        shape = 2, _LINES, self._blocks
        if not self._domain.scale_shapes:
            return np.ones(shape)
        exponents = self._random.integers(least, most + 1, shape).clip(format.least_exponent, format.max_exponent - 1)
        fractions = self._random.random(shape)
        return np.asarray(np.ldexp(1 + fractions if format.precision > 1 else 1.0, exponents))

    def _sums(self, factors: Floats, scales: Floats) -> Floats:
        x, y = factors * scales[:, :, np.arange(self._domain.length) // self._span]
        return np.asarray(self._alpha * x @ y.T)

    def _dense(self, kind: str) -> _Drawn:
        """Terms with scales of this kind, and a bias of about the size of the sum."""
        domain = self._domain
        is_extreme = kind in ("underflowing", "overflowing")
        factors = self._elements(self._random.choice([1, 4 / domain.length]) if is_extreme else 1)
        scales = self._scales(*_SCALE_EXPONENTS[kind])
        if is_extreme and not domain.scale_shapes:
            end = domain.dtypes[0].min_exponent if kind == "underflowing" else domain.dtypes[0].max_exponent
            factors[0] = np.ldexp(factors[0] / 4, end - 2 + self._random.integers(-2, 3, (_LINES, 1)))
        bias = self._sums(factors, scales) / self._beta * self._sized((_LINES, _LINES), -2, 1)
        return factors, scales, np.zeros_like(bias) if domain.block else np.nan_to_num(bias)

    def _cancelling(self) -> _Drawn:
        """A bias that cancels the sum, and two neighbouring blocks that cancel. Only what rounding did is left."""
        domain = self._domain
        factors = self._elements(self._random.choice([1, 4 / domain.length]))
        scales = self._scales(*_SCALE_EXPONENTS["wide" if domain.block else "moderate"])
        if domain.length // self._span > 2:
            first = int(self._random.integers(domain.length // self._span - 1))
            x, y = self._random.integers(1, 3, (2, _LINES, self._span))
            factors[:, :, first * self._span : (first + 2) * self._span] = np.hstack([x, -x]), np.hstack([y, y])
            if domain.block and self._random.integers(2):
                low = max(domain.scale_format.least_exponent, -24)
                scales = np.minimum(scales, self._scales(low, low + 2))
            large = 2.0 ** min(domain.scale_format.max_exponent, 25) if domain.block else scales[:, :, [first]] * 16
            scales[:, :, first : first + 2] = large
        return factors, scales, -self._sums(factors, scales) / self._beta * (not domain.block)

    def _sprinkled(self, values: Floats, odd: Sequence[float], share: float) -> Floats:
        return np.where(self._random.random(values.shape) < share, self._random.choice(odd, values.shape), values)

    def _zeros(self, tiny: str, signs: Sequence[int], exponents: tuple[int, int]) -> _Drawn:
        """Terms of -0, but for a tiny one that the scales may make underflow. Mixed signs bring zeros among those."""
        domain = self._domain
        random = self._random
        factors, _, _ = self._blank(-0.0)
        is_mixed = len(signs) > 1
        if tiny != "nowhere":
            leaves = random.integers(1 if tiny == "first" else domain.length, size=_LINES)
            tiny_signs = random.choice([0, 1, -1] if is_mixed else [-signs[0]], _LINES)
            factors[0, np.arange(_LINES), leaves] = tiny_signs * 2.0 ** domain.dtypes[0].least_exponent
        scales = self._scales(*exponents)
        if domain.scales:
            scales[0] *= random.choice(signs, scales[0].shape)
            scales = self._sprinkled(scales, [0.0, -0.0], 0.1 if is_mixed else 0)
        least = 2.0 ** domain.dtypes[-1].least_exponent
        biases = [-0.0, 0.0, -least, least] if is_mixed else [math.copysign(0.0, -self._beta * signs[0])]
        return factors, scales, random.choice(biases, (_LINES, _LINES))

    def _zero_sums(self, turn: int) -> _Drawn:
        """Zeros of one sign, alone or beside two terms that cancel. They show where a negative constant is applied."""
        partner, bias, zero = list(product((None, 1, -1), (0.0, -0.0), (0.0, -0.0)))[turn]
        factors, _, biases = self._blank(zero, bias)
        if partner and self._domain.length > 1:
            factors[0][:, [0, partner]] = 1, -1
        return factors, self._scales(0, 0), biases

    def _odd_scale(self, value: float, operand: int) -> _Drawn:
        """This scale in every line. The other scale brings the result back within range, as far as it can."""
        factors, scales, bias = self._dense("moderate")
        if math.isfinite(value) and value:
            scales[operand] = value
            scales[1 - operand] *= 2.0 ** np.clip(-math.frexp(value)[1], -124, 124)
        else:
            scales[operand, :, self._random.integers(self._blocks)] = value
        return factors, scales, bias * self._random.integers(2)

    def _at_the_edges(self, turn: int) -> _Drawn:
        """A bias and one term that are both huge, or both tiny. That shows whether they meet before they are scaled."""
        x, bias = self._domain.dtypes[0], self._domain.dtypes[-1]
        if turn % 3 == 2:
            factors, scales, biases = self._blank(bias=2.0**bias.least_exponent)
            term = 2.0**x.least_exponent * (3 if turn % 2 else 1)
        else:
            factors, scales, biases = self._blank(bias=(-1.5 if turn % 3 else 1.5) * 2.0**bias.max_exponent)
            term = 1.5 * 2.0**x.max_exponent
        factors[0, :, 0 if turn % 6 < 3 else -1] = term
        return factors, scales, biases

    def _special(self) -> _Drawn:
        """Ordinary terms, with some odd values among the scales and the biases."""
        factors, scales, bias = self._dense("moderate")
        if self._domain.scales:
            scales = self._sprinkled(scales, _ODD_SCALES, 0.6 / self._blocks)
        huge = 2.0 ** self._domain.dtypes[-1].max_exponent
        subnormal = 0.7 * 2.0 ** self._domain.dtypes[-1].min_exponent
        return factors, scales, self._sprinkled(bias, [np.inf, np.nan, 1.5 * huge, -1.25 * huge, subnormal], 0.2)

    def _near_the_bias(self) -> list[int]:
        """Leaves that meet just before the bias joins them, and those that join next."""
        tree = self._tree
        bias = self._domain.length
        if tree.n == bias:
            return []
        leaves = two_under(tree, tree.sibling(bias))
        parent = int(tree.parents[bias])
        return leaves if parent == tree.root else [*leaves, tree.leaf_beside(parent)]

    def _masked(self) -> _Drawn:
        """Two large terms that cancel, and absorb a small bias if it joins either of them first."""
        domain = self._domain
        tops = [min(format.max_exponent - 1, 30) for format in domain.factor_dtypes]
        least = max(sum(tops) - 70, domain.dtypes[-1].min_exponent + 2, domain.result.min_exponent + 2)
        factors, scales, biases = self._blank(bias=2.0**least)
        near = self._near_the_bias()
        for line in range(_LINES):
            leaves = np.unique([*near, *self._random.integers(domain.length, size=line % 3)])
            factors[0, line, self._random.permutation(leaves)[:2]] = [1, -1][: len(leaves)]
        for own, top in zip(factors, tops, strict=False):
            own *= 2.0**top
        return factors, scales, biases

    def _aimed(self) -> _Drawn:
        """One dot product of a few terms for all outputs, whose exact value lies a hair from a tie of the result."""
        domain = self._domain
        random = self._random
        count = _DRAWN_FOR_AN_AIM
        choices = [*self._near_the_bias(), *random.integers(domain.length, size=3)]
        leaves = np.unique(random.choice(choices, random.integers(1, 4)))
        blocks, block_of_term = np.unique(leaves // self._span, return_inverse=True)
        values = np.ones((2, count, len(leaves)))
        for own, format in zip(values, domain.factor_dtypes, strict=False):
            own[:] = storable(random.uniform(1, 2, own.shape), format)
        scales = np.ones((2, count, len(blocks)))
        if domain.scales:
            scales = storable(random.uniform(0.5, 2, scales.shape), FLOAT32)

        def terms() -> Floats:
            return np.asarray(self._alpha * np.prod(values, axis=0) * np.prod(scales, axis=0)[:, block_of_term])

        bias = np.zeros(count)
        if domain.bias and (not domain.scales or random.integers(2)):
            bias = storable(-terms().sum(axis=1) / self._beta * (1 - self._sized((count,), -9, -2)), domain.dtypes[-1])

        def misses() -> Floats:
            total = terms().sum(axis=1) + self._beta * bias
            ulp = np.ldexp(1.0, np.frexp(total)[1] - domain.result.precision)
            return np.where(total == 0, np.inf, (np.floor(total / ulp) + 0.5) * ulp - total)

        if domain.scales:  # the first block's scale can move the total nearly onto its tie
            share = terms()[:, block_of_term == 0].sum(axis=1)
            scales[1, :, 0] = storable(scales[1, :, 0] * (1 + np.nan_to_num(misses(), posinf=0) / share), FLOAT32)
        best = int(np.argmin(np.abs(misses()) / np.abs(terms().sum(axis=1))))
        factors, all_scales, biases = self._blank(bias=bias[best])
        factors[:, :, leaves] = values[:, best, None]
        all_scales[:, :, blocks] = scales[:, best, None]
        return factors, all_scales, biases
