"""A few terms near the least normal number, which show where subnormal values are flushed."""

from collections.abc import Iterator

import numpy as np

from fprev.inputs.near_node import case_for, two_under
from fprev.inputs.sparse import Case
from fprev.model.numerics.formats import FLOAT64, Format
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.replay.exact import applied_scale
from fprev.model.summation.arithmetic import Arithmetic, Scaling
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.roles import typical_nodes

#: More would make the probe dense, and slow to replay.
_MOST_SUBNORMAL_TERMS = 4096


def flush_cases(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> list[Case]:
    """Many kinds of input at a few places, and one input for each of the typical nodes of every role and step."""
    formats = list(dict.fromkeys(each.format for each in arithmetic.roundings()))
    is_scaled = arithmetic.finish.scaling is not Scaling.NONE
    all_formats = dict.fromkeys([*domain.dtypes, *formats])
    triples = [each for format in all_formats for each in _around_the_least_normal(domain, format, is_scaled)]
    cases = [_stored_at(domain, leaves, triples) for leaves in _places(domain, tree)]
    cases.append(_subnormal_total(domain, tree, tree.root, formats))
    if domain.bias and tree.parents[domain.length] == tree.root:
        cases.append(_subnormal_total(domain, tree, tree.sibling(domain.length), formats))  # it may lack the range
    if domain.bias:
        # Just below the least normal number, to which a later rounding may take it.
        below = np.ldexp(1 - 2.0**-domain.result.precision * np.array([[1], [0.25]]), domain.result.min_exponent)
        cases.append(case_for(domain, [domain.length], below))
    if is_scaled:
        # A mean needs a large term to stay normal, and beside that only many subnormal ones can be seen.
        leaves = list(range(min(domain.length, _MOST_SUBNORMAL_TERMS)))
        values = np.full((1, len(leaves)), 0.75)
        values[0, -1] = 1.5 / applied_scale(arithmetic.finish)
        cases.append(case_for(domain, leaves, np.ldexp(values, domain.result.min_exponent)))
    for node in typical_nodes(domain, tree, arithmetic):
        if case := subnormal_value_at(domain, tree, arithmetic, node):
            cases.append(case.rows([0]))
        if node < domain.length and domain.has_products:
            cases.append(subnormal_factors_at(domain, node))
    return cases


def _subnormal_total(domain: Domain, tree: Tree, node: int, formats: list[Format]) -> Case:
    """Two normal terms that meet at the node and leave a subnormal sum, for each format."""
    leaves = two_under(tree, node)
    normals = sorted({max(format.min_exponent, FLOAT64.min_exponent) for format in formats})
    return case_for(domain, leaves, np.array([np.ldexp([1.5, -1][: len(leaves)], normal) for normal in normals]))


def subnormal_value_at(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Case | None:
    """An input that gives the node a subnormal value. Its sibling makes the sum normal, so no other node can flush it.

    Three controls follow: the sibling alone, and two values whose results must differ for a flush to be seen.
    """
    formats = [each.format for each in arithmetic.step(node).roundings]
    if node < tree.n and len(domain.leaf_formats(node)) == 1:
        formats = list(domain.leaf_formats(node))
    if node == tree.root or not formats:
        return None
    normal = max(format.min_exponent for format in formats)
    if node != domain.length and normal < sum(format.min_exponent for format in domain.factor_dtypes):
        return None
    is_last = domain.bias and tree.parents[node] == tree.root and tree.sibling(node) == domain.length
    if is_last and normal < domain.dtypes[-1].least_exponent:
        return None  # the bias is too coarse to make the sum normal, so this node is measured along with the root
    if node >= tree.n:
        values = [[1.5, -1.0, 2.0], [0.0, 0.0, 2.0], [2.0, 0.0, 0.0], [2.5, 0.0, 0.0]]
    else:
        values = [[0.5, 2.0], [0.0, 2.0], [2.0, 0.0], [2.5, 0.0]]
    return case_for(domain, [*two_under(tree, node), tree.leaf_beside(node)], np.ldexp(values, normal))


def subnormal_factors_at(domain: Domain, leaf: int) -> Case:
    """A subnormal x times a large y; then the other way round."""
    x, y = domain.factor_dtypes
    exponents = np.array([[[x.min_exponent - 1], [x.max_exponent - 1]], [[y.max_exponent - 1], [y.min_exponent - 1]]])
    return Case([leaf], *np.ldexp(1.0, exponents))


def _places(domain: Domain, tree: Tree) -> list[list[int]]:
    """Two leaves that meet, and one that joins them next: at the first node, and at the first with a running sum."""
    if tree.n < 3:
        return [list(range(tree.n)), list(range(tree.n))[::-1]]
    nodes = range(tree.n, tree.root)[:2]
    places = [[*map(tree.first_leaf, reversed(tree.children(node)[-2:])), tree.leaf_beside(node)] for node in nodes]
    places = places or [[0, 1, 2]]
    if domain.bias:
        places.append([domain.length, tree.leaf_beside(domain.length)])
    return places


#: The x and the y of three terms.
_Triple = list[tuple[float, float]]


def _around_the_least_normal(domain: Domain, format: Format, is_scaled: bool) -> Iterator[_Triple]:
    if format.min_exponent < FLOAT64.min_exponent:
        return  # no term is so small
    # x times y is the least normal number. y brings a product down to where x alone cannot reach.
    y = 2.0 ** min(0, format.min_exponent - domain.dtypes[0].min_exponent) if domain.has_products else 1.0
    x = 2.0**format.min_exponent / y
    # A large third term keeps a mean from underflowing.
    thirds = [0, 2, 2.0 ** domain.length.bit_length()] if is_scaled else [0, 2]
    shares: list[tuple[float, ...]] = [(0.25, 1, 0), (0.75, thirds[-1], 0)]
    shares += [(*two, third) for two in ((1.5, -1), (0.75, 0)) for third in thirds]
    yield from ([(share * x, y) for share in three] for three in shares)
    if not domain.has_products:
        return
    ulp = 2.0 ** (1 - min(each.precision for each in domain.factor_dtypes))
    zero = (0, 1)
    for other in ((0, y), (x, y)):
        yield [(x, y / 4), other, zero]  # a subnormal product
        yield [(2 * x * (1 + ulp), y / 2 * (1 - ulp)), zero, other]  # one that rounds up to normal
    # Half a subnormal step below the least normal number: in one product, and as a sum of two.
    half_step = (-x, y * 2.0**-format.precision)
    yield [(2 * x * (1 - ulp / 2), y / 2), zero, zero]
    yield [half_step, (x, y), zero]
    yield [(x, y), half_step, zero]


def _stored_at(domain: Domain, leaves: list[int], triples: list[_Triple]) -> Case:
    """The first terms of each triple at these leaves, rounded to their dtypes; but no input that is all zeros."""
    x, y = np.array(triples)[:, : len(leaves)].transpose(2, 0, 1)
    is_bias = np.array(leaves) == domain.length
    x = np.where(is_bias, storable(x * y, domain.dtypes[-1]), storable(x, domain.dtypes[0]))
    y = np.where(is_bias, 1.0, storable(y, domain.factor_dtypes[-1]))
    return Case(leaves, x, y).rows(x.any(axis=1))
