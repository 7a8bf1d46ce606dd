"""Inputs in which all but a few terms are zero."""

import math
from collections.abc import Generator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fprev.model.numerics.formats import Floats
from fprev.model.problem.domain import Domain


class Term(NamedTuple):
    leaf: int
    x: float
    y: float = 1.0  #: must be 1 in a sum, and for a bias

    def times(self, x: float, y: float) -> "Term":
        return Term(self.leaf, self.x * x, self.y * y)

    def with_factor_times(self, which: int, constant: float) -> "Term":
        return self.times(1, constant) if which else self.times(constant, 1)


#: An input in which all other terms are zero.
Sparse = Sequence[Term]
T = TypeVar("T")
#: A measurement that chooses each batch of inputs from the results of the last.
Experiment = Generator[Sequence[Sparse], Sequence[float], T]


class Case(NamedTuple):
    """Several sparse inputs on the same leaves: x and y have a row for each input, and a column for each leaf."""

    leaves: list[int]
    x: Floats
    y: Floats

    @staticmethod
    def of(terms: Sparse) -> "Case":
        leaves, x, y = zip(*terms, strict=True)
        return Case(list(leaves), np.array([x]), np.array([y]))

    def rows(self, index: Any) -> "Case":
        return Case(self.leaves, self.x[index], self.y[index])

    def followed_by(self, other: "Case") -> "Case":
        """These inputs and then the other's, which are on the same leaves."""
        return Case(self.leaves, np.vstack([self.x, other.x]), np.vstack([self.y, other.y]))

    def inputs(self) -> list[Sparse]:
        """The terms of each input, without those that are zero. No input is left empty."""
        rows = [map(Term, self.leaves, x, y) for x, y in zip(self.x.tolist(), self.y.tolist(), strict=True)]
        return [[term for term in row if term.x or math.isinf(term.y)] or [Term(self.leaves[0], 0.0)] for row in rows]


def merged(cases: Sequence[Case]) -> Case:
    """These cases as one, so that one program replays them all."""
    leaves = sorted({leaf for case in cases for leaf in case.leaves})
    ends = np.cumsum([0, *(len(case.x) for case in cases)])
    whole = Case(leaves, np.zeros((ends[-1], len(leaves))), np.ones((ends[-1], len(leaves))))
    for case, (start, end) in zip(cases, pairwise(ends), strict=True):
        columns = np.searchsorted(leaves, case.leaves)
        whole.x[start:end, columns] = case.x
        whole.y[start:end, columns] = case.y
    return whole


def placed(domain: Domain, leaves: Any, x: Any, y: Any = 1.0) -> tuple[Floats, Floats]:
    """The whole dot product that has these factors at these leaves."""
    where = list(leaves) if isinstance(leaves, tuple) else leaves
    dense_x, dense_y = np.zeros(domain.leaves), np.ones(domain.leaves)
    dense_x[where] = x
    dense_y[where] = y
    return dense_x, dense_y
