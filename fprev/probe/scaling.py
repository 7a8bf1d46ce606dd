"""A final scaling, as in a mean: by division or by a reciprocal, and in which formats."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TypeVar

import numpy as np

from fprev.model.arithmetic import Arithmetic, Finish, Rounding, Scaling, Step
from fprev.model.domain import Domain, Layout, Op
from fprev.model.formats import FLOAT32, FLOAT64, Floats, Format
from fprev.model.replay import Program
from fprev.model.tree import Tree
from fprev.probe.inputs import nearest
from fprev.probe.masks import Masks
from fprev.probe.slots import Slots, Term
from fprev.probe.step_meter import Unmodelled
from fprev.probe.ties import near_ties, spread

T = TypeVar("T")

_TOTALS_SEARCHED = 4096


def fit_scaling(
    slots: Slots, masks: Masks, tree: Tree, arithmetic: Arithmetic, random: np.random.Generator
) -> Arithmetic:
    """Chooses the root's step and the finish together, since a scaled result shows neither alone."""
    domain = masks.domain
    inner = [arithmetic.step(child).roundings[0].format for child in tree.children(tree.root) if child >= tree.n]
    roots = _distinct([*inner, domain.dtypes[0], FLOAT32, FLOAT64]) if tree.n > 1 else [FLOAT64]
    finishes = _distinct(_finishes(domain, masks.scale))
    totals = _telling_totals(domain, roots[0], finishes, masks.scale, random)
    x, live = spread(domain, tree, totals, np.zeros_like(totals))
    # A root no wider than the terms may show only by overflowing.
    x = np.vstack([x, np.full(len(live), 2.0 ** min(format.max_exponent for format in domain.dtypes))])
    y = np.ones_like(x)
    observed = slots.sparse([[Term(leaf, value) for leaf, value in zip(live, row, strict=True)] for row in x])
    for root in roots:
        rooted = (
            arithmetic.changed(tree.root, partial(replace, roundings=(Rounding(root),))) if tree.n > 1 else arithmetic
        )
        for finish in finishes:
            candidate = replace(rooted, finish=finish)
            if Program(domain, tree, candidate, live).sparse_dots(live, x, y).tolist() == observed:
                return candidate
    raise Unmodelled(f"the sum is scaled by about {masks.scale:.6g}, but not by one division or product at the end")


def _distinct(items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))


def _finishes(domain: Domain, scale: float) -> Iterator[Finish]:
    """Simplest first. A finish that no total can tell from an earlier one is never chosen."""
    result, n = domain.result, domain.length
    divisors = [
        float(d) for d in (n, n - 1, n + 1, round(1 / scale)) if abs(d * scale - 1) < 2.0 ** (2 - result.precision)
    ]
    formats = [result, *(format for format in (FLOAT32, FLOAT64) if format.precision > result.precision)]
    scalings = [(Scaling.DIVIDE, d) for d in divisors]
    for constant in [1 / d for d in divisors] + [scale, float(f"{scale:.2g}")]:
        scalings += [(Scaling.MULTIPLY, float(nearest(np.array(constant), format))) for format in formats]
    scalings += [(Scaling.DIVIDE, float(nearest(np.array(d), format))) for d in divisors for format in formats]
    for (scaling, constant), format in product(scalings, formats):
        if 0 < constant < np.inf:
            yield Finish(tuple(map(Rounding, _distinct([format, result]))), scaling, constant)


def _telling_totals(
    domain: Domain, root: Format, finishes: list[Finish], scale: float, random: np.random.Generator
) -> Floats:
    """Totals on which the candidates disagree, and some that any root narrower than float64 must round."""
    exact_scale = 1 / finishes[0].constant if finishes[0].scaling is Scaling.DIVIDE else finishes[0].constant
    totals = nearest(np.add(*near_ties(domain, exact_scale, np.full(_TOTALS_SEARCHED, root.precision), random)), root)[
        :, None
    ]
    one_term = Domain(Op.SUM, (1,), (FLOAT64,), (Layout(),))
    results = [
        Program(one_term, Tree([-1]), Arithmetic((Step(),), np.zeros(1, np.int32), finish)).dots(totals, totals)
        for finish in finishes
    ]
    # One total for each way in which the candidates can split.
    splits = np.array([np.unique(column, return_inverse=True)[1] for column in np.transpose(results)])
    kinds = np.unique(splits, axis=0, return_inverse=True)[1].ravel()
    chosen = np.concatenate([np.flatnonzero(kinds == kind)[:2] for kind in range(min(kinds.max() + 1, 32))])
    return np.concatenate(
        [
            totals[chosen, 0],
            np.add(*near_ties(domain, exact_scale, root.precision + np.arange(-8.0, 16), random)),
        ]
    )
