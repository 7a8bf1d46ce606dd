"""What the meters can get wrong, in two tables at the end of this file.

A row has a function that finds the nodes in doubt, one that gives a node's rivals, and one that draws inputs for them.
The functions for plain steps come first, and then those for a fused unit.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, product

import numpy as np

from fprev.inputs import near_node
from fprev.inputs.near_node import draw_full, draw_near, products_near, products_of_two_steps, unit_of
from fprev.inputs.sparse import Case
from fprev.model.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, TF32, with_fields
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Arithmetic, Carry, Scaling, Step, Unit
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.contest import Doubt, Rival
from fprev.probe.arithmetic.variants import any_flushes, highest

#: Widest first, since a narrow result cannot tell the wide ones apart.
_LIKELY_ALIGNMENTS = (25, 24, 23, 13)


def _flushing_with_two_formats(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterable[int]:
    def is_doubtful(roundings: tuple[Rounding, ...]) -> bool:
        return any_flushes(roundings) and len({each.format for each in roundings}) > 1

    found = arithmetic.nodes_where(lambda step: is_doubtful(step.roundings))
    found[tree.root] = is_doubtful(arithmetic.step(tree.root).roundings + arithmetic.finish.roundings)
    return tree.n + found[tree.n :].nonzero()[0]


def _flush_variants(roundings: tuple[Rounding, ...]) -> list[tuple[Rounding, ...]]:
    """These roundings with every choice of flushing, the least first."""
    options = sorted(product(Flush, repeat=len(roundings)), key=lambda each: -each.count(Flush.NEVER))
    return [tuple(replace(each, flush=it) for each, it in zip(roundings, way, strict=True)) for way in options]


def _flushing_elsewhere(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """Another of the roundings may flush. That shows only on a value that rounds up to the least normal number."""
    own = arithmetic.step(node)
    sums = _flush_variants(own.roundings)
    if node != tree.root:
        yield from (Rival(replace(own, roundings=each)) for each in sums)
        return
    if own.roundings[-1].format != domain.result:
        # The total may be stored in the result's type before its last conversion.
        sums += [(*each, Rounding(domain.result)) for each in sums]
    for roundings, last in product(sums, _flush_variants(arithmetic.finish.roundings)):
        yield Rival(replace(own, roundings=roundings), finish=replace(arithmetic.finish, roundings=last))


def _ends_narrow(step: Step) -> bool:
    return not step.unit and any(each.format.precision < FLOAT32.precision for each in step.roundings[-1:])


def _is_narrow_and_flushed(step: Step) -> bool:
    return len(step.roundings) == 1 and _ends_narrow(step) and any_flushes(step.roundings)


def _taking_narrow_flushed_products(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterable[int]:
    is_doubtful = arithmetic.nodes_where(_is_narrow_and_flushed)[: tree.n]
    return tree.parents[: tree.n][is_doubtful] if tree.n > 1 else []


def _flushed_in_float32_first(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterable[Rival]:
    """A narrow product may be in float32 first. It is exact there, so only a flush shows that."""

    def leaf_steps(child: int) -> list[Step | None]:
        own = arithmetic.step(child)
        if child >= tree.n or not _is_narrow_and_flushed(own):
            return [None]
        return [None, *(replace(own, roundings=each) for each in _flush_variants((Rounding(FLOAT32), *own.roundings)))]

    children = tree.children(node)
    return [Rival(first=first, last=last) for first, last in product(leaf_steps(children[0]), leaf_steps(children[-1]))]


def _narrow_sum_with_the_bias(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterator[int]:
    if domain.bias:
        node = int(tree.parents[domain.length])
        if _ends_narrow(arithmetic.step(node)) and arithmetic.step(node).carry is Carry.NONE:
            yield node


def _through_float32_or_not(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """The sum may be rounded once or twice. A bias with more bits than the sum can hold a tie by itself."""
    own = arithmetic.step(node)
    for roundings in (own.roundings[-1:], (Rounding(FLOAT32), own.roundings[-1])):
        if roundings != own.roundings:
            yield Rival(replace(own, roundings=roundings))


def _scaled_root(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterator[int]:
    if tree.n > 1 and arithmetic.finish.scaling is not Scaling.NONE:
        yield tree.root


def _rounded_otherwise(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """The root may round to any format in use. The scaling hides it, and narrow children keep totals from it."""
    in_use = {FLOAT32, *(each.format for each in arithmetic.roundings())}
    formats = sorted(in_use, key=lambda format: (-format.precision, format.name))
    sums = [tuple(map(Rounding, each)) for count in (1, 2) for each in combinations(formats, count)]
    finishes = [arithmetic.finish]
    if len(arithmetic.finish.roundings) == 1 and domain.result.precision < FLOAT32.precision:
        finishes.append(replace(arithmetic.finish, roundings=(Rounding(FLOAT32), Rounding(domain.result))))
    for finish, roundings in product(finishes, sums):
        yield Rival(replace(arithmetic.step(node), roundings=roundings), finish=finish)


def _may_have_a_lone_product(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> list[int]:
    """Nodes of two with a product, and steps with no accumulator. A step of one product leaves no node of its own."""
    if not (domain.has_products and arithmetic.unit_step and tree.n > 1):
        return []
    products = np.bincount(tree.parents[: domain.length] - tree.n, minlength=len(tree.arities))
    is_doubtful = (products > 0) & ((tree.arities == 2) | (products == tree.arities))
    return list(tree.n + np.flatnonzero(is_doubtful))


def _beside_a_sum(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> list[int]:
    """The nodes of two that may take a lone product. With narrow terms, only a whole step gives bits to lose."""
    return [node for node in _may_have_a_lone_product(domain, tree, arithmetic) if len(tree.children(node)) == 2]


def _with_lone_products(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """The product at either end may have been through the unit alone; and a node of two may be a plain addition."""
    own = arithmetic.step(node)
    children = tree.children(node)
    unit, rounding = unit_of(arithmetic)
    narrow = {each.format for each in arithmetic.roundings() if each.format.precision < rounding.format.precision}
    edges: list[tuple[Rounding, ...]] = [(), *((Rounding(format),) for format in sorted(narrow, key=str))]

    def leaf_steps(child: int) -> tuple[Step | None, list[Step | None]]:
        """As one of the node's own products, and with each way of having been alone."""
        if child >= domain.length:
            return None, []
        factors = arithmetic.step(child).factors
        return Step(factors=factors), [Step((rounding, *edge), factors, unit=unit) for edge in edges]

    own_edge = tuple(each for each in own.roundings if each.format in narrow)
    fused = own if own.unit else Step((rounding, *own_edge), plus_zero=own.plus_zero, unit=unit)
    first, lone_firsts = leaf_steps(children[0])
    last, lone_lasts = leaf_steps(children[-1])
    yield Rival(fused, first, last)
    if first and last:
        yield from (Rival(fused, each, last) for each in lone_firsts)
        yield from (Rival(fused, first, each) for each in lone_lasts)
    if len(children) == 2:
        sums = [Step((Rounding(FLOAT32), *own_edge))]
        if not own.unit:
            sums.append(own)
        if rounding.format.precision < FLOAT32.precision:
            sums += [Step((Rounding(rounding.format),)), Step((Rounding(FLOAT32), Rounding(rounding.format)))]
        yield from (Rival(*steps) for steps in product(sums, lone_firsts or [None], lone_lasts or [None]))


def _two_nodes_of_the_unit(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterable[int]:
    """The first with enough products, which has a sibling; and the last, whose bits no later step cuts."""
    is_unit = arithmetic.nodes_where(lambda step: step.unit)
    if not is_unit[tree.n :].any():
        return []
    products = np.minimum(np.bincount(tree.parents[: domain.length], minlength=len(is_unit)), 3) * is_unit
    return np.flatnonzero(products == max(1, products.max()))[[0, -1]]


def _with_other_floors(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """The unit may have any floor. A narrow or a flushed result shows one only beside a tie."""
    unit, _ = unit_of(arithmetic)
    floors = [None, *near_node.floors_in_sight(domain, arithmetic)]
    return (Rival(unit=replace(unit, floor=floor)) for floor in floors if floor != unit.floor)


def _with_other_subnormals(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    unit, _ = unit_of(arithmetic)
    yield Rival(unit=replace(unit, normalises_subnormals=not unit.normalises_subnormals))


def _ends_of_runs(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> list[int]:
    """The ends of the first and the last run. Within one, the next alignment cuts whatever the rounding has left."""
    ends = highest(tree, arithmetic.nodes_where(lambda step: step.unit))
    ends = ends[ends >= tree.n]
    return [*ends[:1], *ends[-1:]]


def _sum_roundings(alignment: int) -> list[Rounding]:
    """The usual roundings of a unit's sum. It keeps the bits of float32, or only those that it aligns."""
    formats = dict.fromkeys([FLOAT32, with_fields(8, min(alignment + 1, FLOAT32.precision))])
    return [Rounding(format, mode) for format in formats for mode in (Mode.TOWARD_ZERO, Mode.NEAREST_EVEN)]


def _with_other_sums(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """The unit's last bits may be others. A narrow result shows them only beside its ties."""
    unit, _ = unit_of(arithmetic)
    yield from (Rival(unit_roundings=(each,)) for each in _sum_roundings(unit.alignment))
    yield Rival(unit=replace(unit, normalises_products=not unit.normalises_products))


def _ends_of_narrow_runs(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> list[int]:
    ends = _ends_of_runs(domain, tree, arithmetic)
    return [node for node in ends if arithmetic.step(node).roundings[0].format in (FLOAT16, BFLOAT16)]


def _narrowed_afterwards(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """Rivals that round a unit's sum before narrowing it. If every sum is narrowed, that passes for one rounding."""
    unit, own = unit_of(arithmetic)
    return (Rival(unit_roundings=(each, own)) for each in _sum_roundings(unit.alignment))


def _plain_root_of_a_narrow_unit(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterator[int]:
    step = arithmetic.unit_step
    is_hidden = step and step.roundings[0].format == FLOAT16 and domain.result == BFLOAT16
    if is_hidden and not arithmetic.step(tree.root).unit:
        yield tree.root


def _in_the_accumulator(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """The last addition may be made in the accumulator's format, which a result of fewer bits hides."""
    yield Rival(replace(arithmetic.step(node), roundings=(Rounding(FLOAT16),)))


def _too_short_for_a_wide_node(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterator[int]:
    """The node that takes one or two narrow products. With so few, a unit looks like any other adder."""
    if domain.has_products and domain.length <= 2 and not arithmetic.unit_step:
        factors = [each.format for each in arithmetic.step(0).factors] or domain.factor_dtypes
        formats = [*domain.dtypes, *(each.format for each in arithmetic.roundings())]
        if all(format.precision <= TF32.precision for format in factors) and all(map(FLOAT32.holds, formats)):
            yield int(tree.parents[0]) if tree.n > 1 else 0


def _as_a_unit(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    own = arithmetic.step(node)
    edge = tuple(each for each in own.roundings if each.format.precision <= FLOAT16.precision)
    products = [Step(factors=arithmetic.step(child).factors) for child in tree.children(node) if child < domain.length]
    first, last = [*products, None, None][:2]
    for alignment in _LIKELY_ALIGNMENTS:
        for rounding in _sum_roundings(alignment):
            yield Rival(replace(own, roundings=(rounding, *edge), unit=Unit(alignment)), first, last)


def _full_or_near_a_tie(
    domain: Domain, arithmetic: Arithmetic, leaves: list[int], random: np.random.Generator
) -> Iterator[Case]:
    yield from draw_full(domain, arithmetic, leaves, random)
    yield from _ordinary(1, domain, arithmetic, leaves, random)


_ordinary = partial(draw_near, [near_node.ordinary_exponents])
_tiny = partial(draw_near, [near_node.tiny_exponents])
_ordinary_or_huge = partial(draw_near, [near_node.ordinary_exponents, near_node.huge_exponents])
_tiny_or_huge = partial(draw_near, [near_node.tiny_exponents, near_node.huge_exponents])
#: Settled before the steered checks, which they would sometimes fail. The numbers are batches of inputs.
IN_THE_ORDINARY_RANGE = (
    Doubt(_too_short_for_a_wide_node, _as_a_unit, _full_or_near_a_tie),
    Doubt(_two_nodes_of_the_unit, _with_other_subnormals, near_node.beside_a_subnormal_factor, products_near),
    Doubt(_may_have_a_lone_product, _with_lone_products, partial(_ordinary, 4)),
    Doubt(_ends_of_narrow_runs, _narrowed_afterwards, partial(_ordinary, 4)),
    Doubt(_plain_root_of_a_narrow_unit, _in_the_accumulator, partial(_ordinary, 2)),
    Doubt(_ends_of_runs, _with_other_sums, draw_full, products_of_two_steps),
    Doubt(_beside_a_sum, _with_lone_products, draw_full, products_of_two_steps),
    Doubt(_narrow_sum_with_the_bias, _through_float32_or_not, partial(_ordinary, 2)),
    Doubt(_scaled_root, _rounded_otherwise, partial(_ordinary_or_huge, 4)),
)
#: Settled once it is known where values are flushed.
AT_THE_ENDS_OF_THE_RANGE = (
    Doubt(_flushing_with_two_formats, _flushing_elsewhere, partial(_tiny, 2)),
    Doubt(_taking_narrow_flushed_products, _flushed_in_float32_first, partial(_tiny, 2)),
    Doubt(_too_short_for_a_wide_node, _as_a_unit, partial(_tiny, 2)),
    Doubt(_two_nodes_of_the_unit, _with_other_floors, near_node.beside_the_least_tie, products_near),
    Doubt(_may_have_a_lone_product, _with_lone_products, partial(_tiny_or_huge, 4)),
)
