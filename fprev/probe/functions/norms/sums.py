"""The mean and the sum of squares, each by a tree of additions: in two passes, or in one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fprev.model.functions.building import FormulaBuilder, Handle
from fprev.model.functions.expressions import Traced
from fprev.model.numerics.formats import FLOAT64, Format
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.summation.arithmetic import Arithmetic, Finish, Step
from fprev.model.summation.inner import Moments
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.probe.functions.norms.steps import Averaging, computed, routine_of, stored


class Sums(NamedTuple):
    """A format of None leaves a value as it was computed."""

    moments: Moments | None  #: None if there is no mean, as in an RMS norm
    tree: Tree  #: of the squares
    adder: Format
    squares: Format
    #: Whether squares are fused into their additions. Where two meet, this is the one that is: 0 or 1.
    fused: int | None = None
    #: Whether threads' sums are added in float64. Those are the last additions that take no single term.
    joins_widely: bool = False
    starts_at_zero: bool = True  #: so that a sum of -0 is +0
    #: Of the mean, where they are not those of the squares.
    mean_tree: Tree | None = None
    mean_adder: Format | None = None
    mean_total: Format | None = None
    averaging: Averaging = Averaging()
    mean: Format | None = None
    #: If the distances are taken from a mean of their own, as by NumPy's var, the format of its total.
    second_total: Format | None = None
    distances: Format | None = None

    def write(self, builder: FormulaBuilder, x: Handle, axes: tuple[int, ...], flushes: bool) -> list[Handle]:
        """Adds the nodes, and returns the sum of squares and any mean."""

        def apply(label: str, name: str, function: Callable[..., Traced], *arguments: Handle) -> Handle:
            routine = routine_of(name, function, [each.kind for each in arguments], flushes)
            return builder.apply_each(label, [routine], 0, *arguments)

        means = []
        terms = x
        if self.moments:
            order = self._order(self.mean_tree or self.tree, self.mean_adder or self.adder, None, flushes)
            total = builder.sum("the sum of the elements", order, axes, x)
            means.append(apply("the mean", "an average", self._mean, total))
        if self.moments is Moments.TWO_PASSES:
            centre = means[0]
            if self.second_total:
                second = self._replace(mean_total=self.second_total)
                centre = apply("the variance's own mean", "an average", second._mean, total)
            terms = apply("the distances from the mean", "a difference", self._distance, x, centre)
        order = self._order(self.tree, self.adder, self.squares, flushes)
        return [builder.sum("the sum of the squares", order, axes, terms, terms), *means]

    def _mean(self, total: Traced) -> Traced:
        return stored(self.averaging(stored(total, self.mean_total), self.tree.n), self.mean)

    def _distance(self, x: Traced, mean: Traced) -> Traced:
        return computed(self.distances, Traced.__sub__, x, mean)

    def _order(self, tree: Tree, adder: Format, product: Format | None, flushes: bool) -> OutputClass:
        def rounding(format: Format) -> tuple[Rounding]:
            return (Rounding(format, flush=Flush.AFTER_ROUNDING if flushes else Flush.NEVER),)

        term = Step(rounding(product)) if product else Step(rounding(adder) if flushes else ())
        steps = [term, Step(rounding(adder)), Step(), Step(rounding(FLOAT64))]
        inner = np.arange(tree.n, tree.root + 1)
        step_of_node = np.repeat(np.array([0, 1], np.int32), [tree.n, len(inner)])
        children = np.array(tree.end_children(inner))
        if product and self.fused is not None:
            step_of_node[: tree.n] = 2
            step_of_node[children[1 - self.fused, (children < tree.n).all(axis=0)]] = 0
        node = tree.root
        while self.joins_widely and node >= tree.n and children[:, node - tree.n].min() >= tree.n:
            step_of_node[node] = 3
            node = children[0, node - tree.n]
        finish = Finish(rounding(FLOAT64 if self.joins_widely else adder), plus_zero=self.starts_at_zero)
        return OutputClass(tree, Arithmetic.canonical(steps, step_of_node, finish))
