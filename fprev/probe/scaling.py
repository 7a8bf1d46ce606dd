"""A final scaling, as in a mean: by division or by a reciprocal, and in which formats."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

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

_TOTALS_SEARCHED = 4096


def fit_scaling(slots: Slots, masks: Masks, tree: Tree, arithmetic: Arithmetic, random: np.random.Generator) -> Arithmetic:
    """Chooses the root's step and the finish together, since a scaled result shows neither alone."""
    domain = masks.domain
    inner = [arithmetic.step(child).roundings[0].format for child in tree.children(tree.root) if child >= tree.n]
    roots = _distinct([*inner, domain.dtypes[0], FLOAT32, FLOAT64]) if tree.n > 1 else [FLOAT64]
    finishes = _distinct(list(_finishes(domain, masks.scale)))
    totals = _telling_totals(domain, roots[0], finishes, masks.scale, random)
    x, live = spread_totals(domain, tree, totals)
    y = np.ones_like(x)
    observed = slots.sparse([[Term(leaf, value) for leaf, value in zip(live, row, strict=True)] for row in x])
    for root, finish in product(roots, finishes):
        candidate = replace(arithmetic, finish=finish)
        if tree.n > 1:
            candidate = candidate.changed(tree.root, lambda _, to=root: Step((Rounding(to),)))  # type: ignore[misc]
        if Program(domain, tree, candidate, live).sparse_dots(live, x, y).tolist() == observed:
            return candidate
    raise Unmodelled(f"the sum is scaled by about {masks.scale:.6g}, but not by one division or product at the end")


def _distinct(items: list) -> list:  # type: ignore[type-arg]
    return list(dict.fromkeys(items))


def _finishes(domain: Domain, scale: float) -> Iterator[Finish]:
    """Simplest first. A finish that no total can tell from an earlier one is never chosen."""
    result, n = domain.result, domain.length
    divisors = [float(d) for d in (n, n - 1, n + 1, round(1 / scale)) if abs(d * scale - 1) < 2.0 ** (2 - result.precision)]
    formats = [result, *(format for format in (FLOAT32, FLOAT64) if format.precision > result.precision)]
    scalings = [(Scaling.DIVIDE, d) for d in divisors]
    for constant in [1 / d for d in divisors] + [scale, float(f"{scale:.2g}")]:
        scalings += [(Scaling.MULTIPLY, float(nearest(np.array(constant), format))) for format in formats]
    scalings += [(Scaling.DIVIDE, float(nearest(np.array(d), format))) for d in divisors for format in formats]
    for (scaling, constant), format in product(scalings, formats):
        if 0 < constant < np.inf:
            yield Finish(tuple(map(Rounding, _distinct([format, result]))), scaling, constant)


def totals_near_ties(domain: Domain, accumulator: Format, scale: float, count: int, random: np.random.Generator) -> Floats:
    """Totals whose scaled value lies within a few of the accumulator's ulps of a tie of the result."""
    precision = domain.result.precision
    top = min(min(format.max_exponent for format in domain.dtypes) - 2, 13) + np.floor(np.log2(scale))
    ties = np.ldexp(random.integers(2 ** (precision - 1), 2**precision, count) + 0.5, int(top) - precision)
    nudges = random.integers(-2, 3, count) * 2.0**-accumulator.precision
    return nearest(ties / scale * (1 + nudges), accumulator)


def _telling_totals(domain: Domain, root: Format, finishes: list[Finish], scale: float, random: np.random.Generator) -> Floats:
    """Totals on which the candidates disagree, and some that any root narrower than float64 must round."""
    exact_scale = 1 / finishes[0].constant if finishes[0].scaling is Scaling.DIVIDE else finishes[0].constant
    totals = totals_near_ties(domain, root, exact_scale, _TOTALS_SEARCHED, random)[:, None]
    one_term = Domain(Op.SUM, (1,), (FLOAT64,), (Layout(),))
    results = [
        Program(one_term, Tree([-1]), Arithmetic((Step(),), np.zeros(1, np.int32), finish)).dots(totals, totals)
        for finish in finishes
    ]
    # One total for each way in which the candidates can split.
    splits = np.array([np.unique(column, return_inverse=True)[1] for column in np.transpose(results)])
    kinds = np.unique(splits, axis=0, return_inverse=True)[1].ravel()
    chosen = np.concatenate([np.flatnonzero(kinds == kind)[:2] for kind in range(min(kinds.max() + 1, 32))])
    return np.concatenate([totals[chosen, 0], totals_near_ties(domain, FLOAT64, exact_scale, 24, random)])


def spread_totals(domain: Domain, tree: Tree, totals: Floats) -> tuple[Floats, list[int]]:
    """Each total as a few terms of the input's format, under both sides of the root. Returns them and their leaves."""
    nodes = [tree.root]
    while len(nodes) < 4 and max(nodes) >= tree.n:
        nodes.sort()
        nodes += tree.children(nodes.pop())
    live = sorted(tree.first_leaf(node) for node in nodes)[:8]
    terms = np.zeros((len(totals), len(live)))
    for column, leaf in enumerate(live):
        terms[:, column] = nearest(totals - terms.sum(axis=1), domain.dtypes[-1 if leaf == domain.length else 0])
    return terms, live
