"""Random inputs on the few leaves around one node, aimed at its ties, its cuts and the ends of its range."""

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations, product

import numpy as np

from fprev.inputs.sparse import Case
from fprev.model.numerics.formats import FLOAT32, Floats, Format
from fprev.model.numerics.rounding import Rounding, storable
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Arithmetic, Unit
from fprev.model.summation.tree import Tree

#: They are only replayed, and the target sees a few.
_DRAWN_AT_ONCE = 4000
#: Those of the widest FP8 instruction, and its accumulator.
_MOST_CHILDREN = 33


def unit_of(arithmetic: Arithmetic) -> tuple[Unit, Rounding]:
    """The unit of an arithmetic that has one, and the rounding of its sum."""
    step = arithmetic.unit_step
    assert step and step.unit
    return step.unit, step.roundings[0]


def two_under(tree: Tree, node: int) -> list[int]:
    """Two leaves that meet at an inner node; or a leaf by itself."""
    return [tree.first_leaf(child) for child in tree.children(node)[:2]] or [node]


def leaves_near(tree: Tree, node: int) -> list[int]:
    """The leaves that an inner node takes, with two under a child that is a sum; then one that joins them next."""
    children = tree.children(node)
    if not children:
        return [node]
    leaves = [leaf for child in dict.fromkeys([*children[:2], children[-1]]) for leaf in two_under(tree, child)]
    return leaves if node == tree.root else [*leaves, tree.leaf_beside(node)]


def products_near(tree: Tree, node: int) -> list[int]:
    """Three of a unit's own leaves, but not those at its ends if it has others; then one that joins them next."""
    leaves = [child for child in tree.children(node) or [node] if child < tree.n]
    leaves = leaves[1:4] if len(leaves) > 3 else leaves
    return leaves if node == tree.root else [*leaves, tree.leaf_beside(node)]


def products_of_two_steps(tree: Tree, node: int) -> list[int]:
    """A unit's own leaves, and those of the step before."""
    nodes = [node, *(child for child in tree.children(node) if child >= tree.n)]
    leaves = [leaf for each in nodes for leaf in tree.children(each)[:_MOST_CHILDREN] if leaf < tree.n]
    return leaves or leaves_near(tree, node)


def case_for(domain: Domain, leaves: list[int], values: Floats, y_significands: Floats | float = 1.0) -> Case:
    """Inputs whose terms are as near to ``values`` as the dtypes allow, with x normal where it can be."""
    x_format, y_format = domain.dtypes[0], domain.factor_dtypes[-1]
    exponents = np.frexp(values / y_significands)[1] - 1
    shifts = exponents - np.clip(exponents, x_format.min_exponent, x_format.max_exponent - 1)
    y = np.ldexp(y_significands, np.clip(shifts, y_format.least_exponent, y_format.max_exponent - 1))
    y = storable(y, y_format) if domain.has_products else np.ones_like(values)
    x = storable(values / y, x_format)
    if domain.length in leaves:
        column = leaves.index(domain.length)
        x[:, column] = storable(values[:, column], domain.dtypes[-1])
        y[:, column] = 1
    return Case(leaves, x, y)


def ordinary_exponents(domain: Domain, arithmetic: Arithmetic) -> list[int]:
    """One exponent high in the range, which leaves the most room below."""
    ceilings = [each.format.max_exponent for each in arithmetic.roundings()]
    if domain.bias:
        ceilings.append(domain.dtypes[-1].max_exponent)
    return [min(*ceilings, sum(format.max_exponent for format in domain.factor_dtypes), 60) - 3]


def tiny_exponents(domain: Domain, arithmetic: Arithmetic) -> list[int]:
    """The exponents around the least normal number and the least number of each format, as far as terms reach."""
    formats = {each.format for each in arithmetic.roundings()}
    lowest = max(sum(format.least_exponent for format in domain.factor_dtypes), -1070)
    edges = {format.min_exponent + shift for format in formats for shift in (0, 1)}
    edges |= {format.least_exponent + shift for format in formats for shift in (-1, 0)}
    return sorted(edge for edge in edges if edge >= lowest)


def huge_exponents(domain: Domain, arithmetic: Arithmetic) -> list[int]:
    """The exponents around the largest number of each format, as far as terms reach."""
    highest = min(sum(format.max_exponent for format in domain.factor_dtypes), 1000)
    edges = {each.format.max_exponent + shift for each in arithmetic.roundings() for shift in (0, 1)}
    return sorted(edge for edge in edges if edge <= highest)


def draw_near(
    ranges: Sequence[Callable[[Domain, Arithmetic], list[int]]],
    batches: int,
    domain: Domain,
    arithmetic: Arithmetic,
    leaves: list[int],
    random: np.random.Generator,
) -> Iterator[Case]:
    """Batches of inputs near ties, whose large terms have exponents from these ranges."""
    if exponents := [exponent for choose in ranges for exponent in choose(domain, arithmetic)]:
        for _ in range(batches):
            yield _draw(domain, arithmetic, leaves, exponents, random)


def _draw(
    domain: Domain, arithmetic: Arithmetic, leaves: list[int], exponents: list[int], random: np.random.Generator
) -> Case:
    """Inputs of a large term, one that cancels all or half of it, one near a tie, and a hair, in a random order."""
    precisions = {FLOAT32.precision, *(each.format.precision for each in arithmetic.roundings())}
    alignments = {step.unit.alignment for step in arithmetic.steps if step.unit}
    depths = sorted({depth + shift for depth in precisions | alignments for shift in (-1, 0, 1)})
    count = _DRAWN_AT_ONCE
    shape = count, max(4, len(leaves))
    large, cancelling, tie, hair = range(4)

    below = random.choice(depths, shape)
    below[:, [large, cancelling]] = 0
    below[:, hair] += random.integers(0, 3, count)
    below[: count // 2, tie] = min(precisions)  # a tie of the narrowest format shows what all the others did
    # A random y leaves a product a little off its value, which is a hair of its own.
    y_significands = np.choose(random.choice(3, shape, p=[0.5, 0.25, 0.25]), [1.0, 1.5, 1 + random.random(shape)])
    # A wide operand can hold a tie by itself, and so can a product.
    half_ulp = 2.0 ** -min(precisions)
    plain = random.choice([1, 1, 1, 1.5, 1.75, 1 + half_ulp], shape)
    significands = np.where(y_significands == 1.5, 1.5 * random.choice([1.5, 1.5, 1 + 2 * half_ulp], shape), plain)
    values = np.ldexp(significands * random.choice([-1, 1], shape), random.choice(exponents, (count, 1)) - below)
    values[:, cancelling] = -values[:, large] * random.choice([1, 1, 1, 0.5], count)
    y_significands[:, cancelling] = np.where(random.random(count) < 0.7, y_significands[:, large], 1)
    odds = np.pad([1, 0.6, 0.8, 0.6], (0, shape[1] - 4), constant_values=0.15)  # that each term is present
    values *= random.random(shape) < odds

    order = np.argsort(random.random(shape), axis=1)[:, : len(leaves)]
    values, y_significands = (np.take_along_axis(each, order, axis=1) for each in (values, y_significands))
    return case_for(domain, leaves, values, y_significands)


def draw_full(domain: Domain, arithmetic: Arithmetic, leaves: list[int], random: np.random.Generator) -> Iterator[Case]:
    """Terms of nearly one sign and many sizes, whose sum has every bit that a unit can give it."""
    top = ordinary_exponents(domain, arithmetic)[0] - len(leaves).bit_length()
    shape = _DRAWN_AT_ONCE, len(leaves)
    # A few terms need a wider spread, and more tries, to fill a sum.
    spreads = [8, 16] if len(leaves) > 4 else [8, 16, 30] * (8 // len(leaves))
    for deepest in spreads:
        exponents = top - random.integers(deepest, size=shape) * (random.random(shape) < 0.7)
        values = np.ldexp(random.uniform(1, 2, shape) * random.choice([1, 1, 1, -1], shape), exponents)
        yield case_for(domain, leaves, values, random.uniform(1, 2, shape))


def _coarsest(arithmetic: Arithmetic) -> Format:
    """The format in use whose least number is largest."""
    return max((each.format for each in arithmetic.roundings()), key=lambda format: format.least_exponent)


def floors_in_sight(domain: Domain, arithmetic: Arithmetic) -> range:
    """The unit's possible floors: from the least that can alter a result, up to one that alters ordinary results."""
    format = _coarsest(arithmetic)
    lowest = sum(each.least_exponent for each in domain.factor_dtypes) + unit_of(arithmetic)[0].alignment
    return range(max(format.least_exponent, lowest), format.min_exponent + 2)


def beside_the_least_tie(
    domain: Domain, arithmetic: Arithmetic, leaves: list[int], random: np.random.Generator
) -> Iterator[Case]:
    """A sum at the bottom of the result's range, whose rounding turns on whether a far smaller term is cut.

    The last leaf may add the least normal number, so that nothing afterwards can flush the sum.
    """
    unit, rounding = unit_of(arithmetic)
    result = _coarsest(arithmetic)
    tie = 2.0 ** (result.least_exponent - 1)
    last_bit = 2.0**rounding.format.least_exponent
    floors = floors_in_sight(domain, arithmetic)
    if not floors:
        return
    smalls = [2.0 ** (floor - unit.alignment) for floor in (floors[0] - 1, *floors)]
    others = [(tie, last_bit), (tie, last_bit / 2), (tie, 0), (2 * tie, 0), (0, 0)]
    orders = permutations(range(min(3, len(leaves))))
    anchors = 0, 2.0**result.min_exponent
    rows = []
    for small, (first, second), sign, places, anchor in product(smalls, others, (1, -1), orders, anchors):
        row = np.zeros(len(leaves))
        row[-1] = anchor
        row[list(places)] = (sign * small, first, second)[: len(places)]
        rows.append(row)
    yield case_for(domain, leaves, np.array(rows))


def beside_a_subnormal_factor(
    domain: Domain, arithmetic: Arithmetic, leaves: list[int], random: np.random.Generator
) -> Iterator[Case]:
    """Two products of a subnormal factor that cancel, and a third that their exponent may have cut."""
    products = [column for column, leaf in enumerate(leaves[:3]) if leaf < domain.length]
    if not domain.has_products or len(products) < 2 or len(leaves) < 3:
        return
    x, y = domain.factor_dtypes
    cut = x.min_exponent + y.max_exponent - unit_of(arithmetic)[0].alignment
    for depth, (plus, minus) in product((1, x.precision - 1), permutations(products, 2)):
        (third,) = {0, 1, 2} - {plus, minus}
        values = np.zeros((2, len(leaves)))
        values[:, third] = np.ldexp([1, 1.5], [cut - 1, cut])
        case = case_for(domain, leaves, values)
        case.x[:, [plus, minus]] = np.ldexp([1.0, -1.0], x.min_exponent - depth)
        case.y[:, [plus, minus]] = 2.0**y.max_exponent
        yield case
