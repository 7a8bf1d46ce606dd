"""Inputs whose results are zeros of another sign, unless a kernel adds +0 just where its arithmetic says."""

from collections.abc import Iterator

import numpy as np

from fprev.inputs.families import Dot
from fprev.inputs.near_node import floors_in_sight, unit_of
from fprev.inputs.sparse import placed
from fprev.model.numerics.formats import FLOAT32, Bools
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Arithmetic
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.variants import any_flushes
from fprev.probe.special.zero_inputs import ZeroInputs

#: Of the nodes that add +0. One input checks all the others together.
_MOST_CHECKED = 12


def sign_checks(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> list[Dot]:
    zeros = ZeroInputs(domain, tree, arithmetic)
    return [*for_any_candidate(zeros), *at_highest_zeros(zeros, arithmetic)]


def for_any_candidate(zeros: ZeroInputs) -> list[Dot]:
    """The inputs that do not depend on where +0 is added. The first sends -0 to the root from all its operands."""
    kinds = _at_the_root, _at_lone_products, _at_scaled_sums, _at_unseen_floors, _beside_the_bias
    return [dot for kind in kinds for dot in kind(zeros) if dot]


def at_highest_zeros(zeros: ZeroInputs, candidate: Arithmetic) -> Iterator[Dot]:
    """An input through all the nodes in sight that add no +0, and some through each of a few that do."""
    adds_zero = candidate.nodes_where(lambda step: step.plus_zero)
    if candidate.finish.plus_zero or adds_zero[zeros.tree.root] or not adds_zero.any():
        return
    is_visible = zeros.tree.topology.nearest_marked(adds_zero) < 0
    yield zeros.through(is_visible & ~adds_zero)
    for node in _some_of(is_visible & adds_zero):
        yield zeros.from_node(node)
        roundings = candidate.step(node).roundings
        if len(roundings) > 1 and (dot := zeros.underflowing(node, roundings[0])):
            yield dot


def _at_the_root(zeros: ZeroInputs) -> Iterator[Dot | None]:
    """-0 from all the root's operands; then an underflow in each rounding that it may take."""
    root = zeros.tree.root
    yield zeros.from_node(root)
    roundings = [*zeros.arithmetic.step(root).roundings, *zeros.arithmetic.finish.roundings]
    if zeros.tree.n == 1:
        roundings.append(Rounding(FLOAT32))
    yield from (zeros.underflowing(root, each) for each in dict.fromkeys(roundings))


def _at_lone_products(zeros: ZeroInputs) -> Iterator[Dot]:
    """Tiny products, which a unit cuts toward zero, or even to +0, where a plain addition rounds them."""
    formats = zeros.domain.factor_dtypes
    for leaf in _some_of(beside_units(zeros.domain, zeros.tree, zeros.arithmetic)):
        least = unit_of(zeros.arithmetic)[1].format.least_exponent
        for exponent in (least - 1, least - 2):
            if exponent >= sum(format.min_exponent for format in formats):
                yield zeros.with_products({leaf: (-1.5, exponent)})
        yield zeros.with_products({leaf: (-1, sum(format.least_exponent for format in formats))})


def _at_scaled_sums(zeros: ZeroInputs) -> Iterator[Dot]:
    """The least negative term, which a scale may make underflow: in the first sum, in all but one, and in all."""
    if leaves := [zeros.tree.first_leaf(node) for node in scaled_sums(zeros.tree, zeros.arithmetic)]:
        for chosen in (leaves[:1], leaves[1:], leaves[:-1], leaves):
            x, y = placed(zeros.domain, chosen, 2.0 ** zeros.domain.dtypes[0].least_exponent)
            yield -x, y


def _at_unseen_floors(zeros: ZeroInputs) -> Iterator[Dot]:
    """In the last step of the unit, a product that each floor would cut: alone, and against the least number."""
    for floor in unseen_floors(zeros.domain, zeros.arithmetic):
        unit, rounding = unit_of(zeros.arithmetic)
        node = int(np.flatnonzero(zeros.arithmetic.nodes_where(lambda step: step.unit))[-1])
        products = [child for child in zeros.tree.children(node) or [node] if child < zeros.domain.length]
        cut = floor - unit.alignment - 1
        least = rounding.format.least_exponent
        if products and cut >= sum(format.least_exponent for format in zeros.domain.factor_dtypes):
            yield zeros.with_products({products[-1]: (-1, cut)})
            if len(products) > 1 and least > cut:
                yield zeros.with_products({products[-1]: (1, cut), products[-2]: (-1, least)})


def _beside_the_bias(zeros: ZeroInputs) -> Iterator[Dot]:
    """A subnormal sum, which stays negative only if it is flushed after a bias of +0 joins it; and a subnormal bias."""
    domain = zeros.domain
    if not domain.bias:
        return
    flushing = {each for each in zeros.arithmetic.roundings() if each.flush is not Flush.NEVER}
    for rounding in sorted(flushing, key=str):
        if dot := zeros.underflowing(zeros.tree.sibling(domain.length), rounding):
            dot[0][domain.length] = 0
            yield dot
    if flushing or any_flushes(zeros.arithmetic.step(domain.length).factors):
        yield placed(domain, domain.length, -(2.0 ** (domain.dtypes[-1].min_exponent - 1)))


def scaled_sums(tree: Tree, arithmetic: Arithmetic) -> list[int]:
    """The inner nodes whose values are scaled."""
    return (tree.n + np.flatnonzero(arithmetic.nodes_where(lambda step: step.scales)[tree.n :])).tolist()


def beside_units(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    """For each node, whether it is a product that a plain addition takes, in a tree with units."""
    found = np.zeros(len(tree.parents), bool)
    if domain.has_products and arithmetic.unit_step:
        found[: domain.length] = arithmetic.nodes_where(lambda step: not step.unit)[tree.parents[: domain.length]]
    return found


def unseen_floors(domain: Domain, arithmetic: Arithmetic) -> range:
    """The floors that the unit may still have. Where too few products meet for a tie, only a zero's sign shows one."""
    if domain.has_products and arithmetic.unit_step and unit_of(arithmetic)[0].floor is None:
        return floors_in_sight(domain, arithmetic)
    return range(0)


def _some_of(marked: Bools) -> list[int]:
    """A few of the marked nodes, evenly spread."""
    nodes = np.flatnonzero(marked)
    return [int(nodes[place]) for place in np.linspace(0, len(nodes) - 1, min(len(nodes), _MOST_CHECKED), dtype=int)]
