"""Inputs for sums of mapped terms, such as squares, in which nothing cancels.

Two small terms change the result only if they meet each other before they meet a large one.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from fprev.model.numerics.formats import Array, Floats, Format, convert
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Graph
from fprev.model.problem.maps import Map
from fprev.model.problem.operands import carrier_of
from fprev.model.replay.program import Program
from fprev.model.summation.pruning import pruned
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree

#: Two leaves, and a third that joins them only after they have met.
Triple = tuple[int, int, int]
#: A root or a mean hides a change of one ulp from some totals, but not from all of these. Their squares are exact.
LARGE_VALUES = (1.5, 1.0, *(1.4375 + step / 128 for step in range(32)))
_AT_ONCE = 64  # triples, whose rows are replayed together
_DENSE_INPUTS = 32


def small_term(large: float, precision: int) -> float:
    """A term between a quarter and a half of an ulp of the large one."""
    return float(np.ldexp(0.375, np.frexp(large)[1] - precision))


def element_for(term: float, map: Map | None, format: Format) -> float:
    """The positive element whose term is nearest to this one."""
    return float(storable(np.array(map.inverse(term) if map else term), format))


def term_of(element: float, map: Map | None) -> float:
    return float(map(element)) if map else element


def defining_triples(tree: Tree) -> list[Triple]:
    """A triple for each addition below the root. No other binary tree has them all."""
    topology = tree.topology
    children = topology.child_list[: topology.child_start[-2]] if tree.n > 1 else topology.child_list
    nodes = tree.parents[children]
    is_later = topology.first_leaf[children] != topology.first_leaf[nodes]
    children, nodes = children[is_later], nodes[is_later]
    starts = topology.child_start[tree.parents[nodes] - tree.n]
    siblings = topology.child_list[starts + (topology.child_list[starts] == nodes)]
    return list(zip(*topology.first_leaf[[nodes, children, siblings]].tolist(), strict=True))


def mapped_factors(domain: Domain, xs: Array) -> tuple[Array, Array]:
    """The x and y that a sum takes for these elements of x, where any that is subtracted is zero."""
    carrier = carrier_of(domain)
    graph = Graph.of_terms(domain.graph.term, has_y=False)
    factors = [convert(each, carrier) for each in graph.factors(convert(xs, carrier), None, domain.factor_dtypes[0])]
    return factors[0], factors[1] if len(factors) == 2 else np.ones_like(factors[0])


def mapped_dots(domain: Domain, program: Program, xs: Array) -> Floats:
    """The result for each row of elements."""
    return program.dots(*mapped_factors(domain, xs))


def positive_batches(
    domain: Domain, program: Program, live: Array, random: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Dense rows; and for each addition among the ``live`` leaves, one row for its order and one for its terms."""
    format = domain.factor_dtypes[0]
    length = program.tree.n
    dense = np.zeros((_DENSE_INPUTS, length))
    dense[:, live] = random.normal(size=(_DENSE_INPUTS, len(live))) / len(live) ** 0.5
    yield (storable(dense, format),) * 2
    among_live = pruned(OutputClass(program.tree, None), live).tree
    triples = live[np.array(defining_triples(among_live), np.intp).reshape(-1, 3)]
    values = _telling_values(domain, program, triples[0]) if len(triples) else ()
    for start in range(0, len(triples), _AT_ONCE):
        some = triples[start : start + _AT_ONCE]
        rows = np.zeros((2, len(some), length))
        lines = np.arange(len(some))[:, None]
        rows[0][lines, some] = values
        rows[1][lines, some] = random.uniform(0.5, 1, some.shape)
        yield (storable(rows.reshape(-1, length), format),) * 2


def _telling_values(domain: Domain, program: Program, triple: Array) -> tuple[float, float, float]:
    """Small, small and large, such that replay depends on where the large one stands."""
    term = domain.graph.term
    rows = np.zeros((2, program.tree.n))
    for large in LARGE_VALUES:
        small = element_for(small_term(term_of(large, term), domain.result.precision), term, domain.factor_dtypes[0])
        rows[0, triple], rows[1, triple] = (small, small, large), (large, small, small)
        if len(set(mapped_dots(domain, program, rows).tolist())) > 1:
            break
    return small, small, large


def range_ends(domain: Domain, random: np.random.Generator) -> Iterator[list[Array]]:
    """Elements whose terms overflow or underflow, as a norm may prevent by scaling: a few, and all."""
    format = domain.factor_dtypes[0]
    degree = max(2, *(int(each.degree) for each in domain.graph.maps))
    top, bottom = format.max_exponent // degree, format.min_exponent // degree
    exponents = top + 1, top - 2, top // 2, bottom // 2, bottom, bottom - 4
    for exponent, share in product(exponents, (1, 3 / domain.length)):
        yield [
            storable(np.ldexp(random.uniform(-1, 1, shape) * (random.random(shape) < share), exponent), own)
            for shape, _, own in domain.operands
        ]
