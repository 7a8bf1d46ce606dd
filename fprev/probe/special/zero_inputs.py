"""Inputs that send -0 through chosen nodes of a tree.

A sum is -0 only if all its operands are, or if it underflows. So every term is -0, except that the highest nodes
beside the chosen ones underflow, if they can: their -0 then owes nothing to the nodes under them.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from fprev.inputs.families import Dot
from fprev.model.numerics.formats import Array, Bools
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Arithmetic, Step
from fprev.model.summation.tree import Tree


class _TinyTerms(NamedTuple):
    """The same product at each of some leaves."""

    leaves: Array
    exponent: int
    x_significand: float
    y_significand: float = 1


def _least_kept(rounding: Rounding) -> int:
    return rounding.format.least_exponent if rounding.flush is Flush.NEVER else rounding.format.min_exponent


class ZeroInputs:
    def __init__(self, domain: Domain, tree: Tree, arithmetic: Arithmetic) -> None:
        self.domain = domain
        self.tree = tree
        self.arithmetic = arithmetic
        self._sources = cache(self._find_sources)
        self._can_underflow = np.zeros(len(tree.parents), bool)
        for capable, _ in self._own_ways(np.arange(len(tree.parents), dtype=np.int32)):
            self._can_underflow[capable] = True

    def through(self, passing: Bools) -> Dot:
        """An input that gives -0 unless one of these nodes adds +0. They must include all the nodes above them."""
        dot = np.full(self.tree.n, -0.0), np.ones(self.tree.n)
        capable = self._can_underflow & ~passing
        highest = capable & (self.tree.topology.nearest_marked(capable) < 0)
        return self._with(dot, [terms for _, way in self._own_ways(np.flatnonzero(highest)) for terms in way])

    def from_node(self, node: int) -> Dot:
        """An input that gives -0 unless +0 is added at this node or above it."""
        passing = np.zeros(len(self.tree.parents), bool)
        passing[self.tree.topology.path(node)] = True
        return self.through(passing)

    def underflowing(self, node: int, rounding: Rounding) -> Dot | None:
        """An input in which the node's own sum is negative, and too small for this rounding; if any terms give one."""
        way = next((way for capable, way in self._ways(np.array([node]), rounding) if len(capable)), None)
        if way is None:
            return None
        x, y = self.from_node(node)
        is_node = np.arange(len(self.tree.parents)) == node
        is_under = self.tree.topology.nearest_marked(is_node)[: self.tree.n] == node
        x[is_under] = -0.0
        y[is_under] = 1
        return self._with((x, y), way)

    def with_products(self, products: Mapping[int, tuple[float, int]]) -> Dot:
        """An input with a significand and an exponent for each of some leaves of one node."""
        terms = [_TinyTerms(np.array([leaf]), exponent, value) for leaf, (value, exponent) in products.items()]
        return self._with(self.from_node(next(iter(products))), terms)

    def _with(self, dot: Dot, terms: list[_TinyTerms]) -> Dot:
        """Writes these terms into the input, with normal factors as far as those reach."""
        x, y = dot
        for leaves, exponent, x_significand, y_significand in terms:
            x_exponent = exponent
            if self.domain.has_products:
                first, second = self.domain.factor_dtypes
                x_exponent = max(exponent, min(first.min_exponent, exponent - second.least_exponent))
            x[leaves] = np.ldexp(x_significand, x_exponent)
            y[leaves] = np.ldexp(y_significand, exponent - x_exponent)
            if self.domain.length in leaves:
                x[-1] = np.ldexp(x_significand * y_significand, exponent)
                y[-1] = 1
        return dot

    def _own_ways(self, nodes: Array) -> Iterator[tuple[Array, list[_TinyTerms]]]:
        """The ways for these nodes, each in that rounding of its own step which underflows first."""
        steps = self.arithmetic.step_of_node[nodes]
        for number, step in enumerate(self.arithmetic.steps):
            if step.roundings:
                yield from self._ways(nodes[steps == number], max(step.roundings, key=_least_kept))

    def _ways(self, nodes: Array, rounding: Rounding) -> Iterator[tuple[Array, list[_TinyTerms]]]:
        """Some of these nodes, with terms that make them underflow in this rounding. No node comes twice."""
        if rounding.mode is Mode.DOWN and rounding.flush is Flush.NEVER:
            return
        tree = self.tree
        normal = rounding.format.min_exponent
        lost = _least_kept(rounding) - 2
        lowest_term = self._lowest(Step(), is_bias=False)
        lowest_bias = self._lowest(Step(), is_bias=True) if self.domain.bias else lowest_term
        takes_a_pair = (nodes >= tree.n) & (normal >= lowest_term)
        if self.domain.bias and normal < lowest_bias:
            takes_a_pair &= nodes != tree.parents[self.domain.length]
        is_done = np.zeros(len(nodes), bool)

        if rounding.flush is not Flush.NEVER:
            # Two normal numbers leave a subnormal one.
            one, other = self._end_leaves(nodes[takes_a_pair])
            yield nodes[takes_a_pair], [_TinyTerms(one, normal, -1.5), _TinyTerms(other, normal, 1)]
            is_done |= takes_a_pair

        if lost >= min(lowest_term, lowest_bias):
            # One tiny term, which nothing under the node loses.
            leaves = self._sources(lost, 1)[nodes]
            is_served = ~is_done & (leaves >= 0)
            yield nodes[is_served], [_TinyTerms(leaves[is_served], lost, -1)]
            is_done |= is_served

        factors = [each.format for step in self.arithmetic.steps for each in step.factors]
        last = min(format.precision for format in (*self.domain.factor_dtypes, *factors)) - 1
        bits = last * self.domain.factors
        nodes = nodes[takes_a_pair & ~is_done]
        if len(nodes) and normal + 1 - bits <= lost:
            # Two normal terms that differ only in the last bit of one, which nothing under the node rounds away.
            nodes = nodes[self._sources(normal, bits)[nodes] >= 0]
            leaves = self._sources(normal, bits)[nodes]
            y_significand = 1 + 2.0**-last if self.domain.has_products else 1
            just_short = _TinyTerms(leaves, normal + 1, 1 - 2.0**-last, y_significand)
            yield nodes, [just_short, _TinyTerms(self._partners(nodes, leaves), normal + 1, -1)]

    def _end_leaves(self, nodes: Array) -> list[Array]:
        """A leaf under the first child of each node, and one under the last."""
        return [self.tree.topology.first_leaf[children] for children in self.tree.end_children(nodes)]

    def _partners(self, nodes: Array, leaves: Array) -> Array:
        """For each node and a leaf under it, a leaf under another of its children."""
        one, other = self._end_leaves(nodes)
        is_child = np.isin(self.tree.parents, nodes)
        own_children = np.where(is_child[leaves], leaves, self.tree.topology.nearest_marked(is_child)[leaves])
        return np.where(self.tree.topology.first_leaf[own_children] == one, other, one)

    def _lowest(self, step: Step, is_bias: bool) -> int:
        """The exponent of the least term that a leaf with this step can have."""
        own = self.domain.dtypes[-1:] if is_bias else self.domain.factor_dtypes
        return sum(map(_least_kept, step.factors or map(Rounding, own)))

    def _find_sources(self, exponent: int, bits: int) -> Array:
        """For each node, a leaf whose term of this exponent and so many bits it is the first to spoil; or -1."""

        def spoils(step: Step) -> bool:
            return any(_least_kept(each) > exponent or each.format.precision < bits for each in step.roundings)

        spoiling = self.arithmetic.nodes_where(spoils)
        spoiling[self.tree.root] = True  # the finish may
        reaches = self.arithmetic.nodes_where(lambda step: self._lowest(step, is_bias=False) <= exponent)[: self.tree.n]
        if self.domain.bias:
            has_bits = self.domain.dtypes[-1].precision >= bits
            reaches[-1] = has_bits and self._lowest(self.arithmetic.step(self.domain.length), is_bias=True) <= exponent
        leaves = np.flatnonzero(reaches)
        sources = np.full(len(spoiling), -1, np.int32)
        sources[np.where(spoiling[leaves], leaves, self.tree.topology.nearest_marked(spoiling)[leaves])] = leaves
        return sources
