"""How well inputs that were steered for one tree test another.

A difference at a node survives the roundings above it with odds of about that node's last place over the coarsest
last place anywhere. Steering makes those alike. In another tree, some sums may grow, and bury the rest.
"""

import numpy as np

from fprev.model.numerics.formats import FLOAT64, Array, Floats, widen
from fprev.model.replay.program import Program


class Exposure:
    def __init__(self, program: Program) -> None:
        tree, arithmetic = program.tree, program.arithmetic
        # In post-order, the leaves under each node are side by side.
        self._order = np.argsort(tree.parents[: tree.n], kind="stable").astype(np.int32)
        own_leaves = np.bincount(tree.parents[: tree.n] - tree.n, minlength=len(tree.arities))
        self._ends = np.cumsum(own_leaves, dtype=np.int32)
        self._starts = self._ends - tree.sizes[tree.n :]
        formats = [step.roundings[-1].format if step.roundings else FLOAT64 for step in arithmetic.steps]
        steps = arithmetic.step_of_node[tree.n :]
        self._precisions = np.array([each.precision for each in formats], np.int16)[steps]
        self._least = np.array([each.least_exponent for each in formats], np.int16)[steps]
        self._result_precision = program.domain.result.precision

    def of(self, x: Array, y: Array, results: Floats) -> float:
        """The odds that a difference at a node reaches the result, on average. An overflow shows nothing."""
        if not len(self._ends):
            return 0
        terms = widen(x) * y
        sums = np.zeros((len(terms), len(self._order) + 1))
        np.cumsum(terms[:, self._order], axis=1, out=sums[:, 1:])
        values = sums[:, self._ends] - sums[:, self._starts]
        last_places = np.maximum(_exponents(values) - self._precisions, self._least)
        coarsest = np.maximum(last_places.max(axis=1), _exponents(values[:, -1]) - self._result_precision)
        odds = np.ldexp(1.0, last_places - coarsest[:, None]).mean(axis=1)
        return float(np.mean(odds * np.isfinite(results)))


def _exponents(values: Floats) -> Array:
    return np.asarray(np.frexp(np.abs(values) + np.finfo(np.float64).smallest_subnormal)[1])
