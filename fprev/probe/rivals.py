"""Steps that give a node's results on nearly every input, and so can pass for each other in the meters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, product

import numpy as np

from fprev.model.arithmetic import Arithmetic, Finish, Flush, Mode, Rounding, Scaling, Step, Unit
from fprev.model.domain import Domain
from fprev.model.formats import BFLOAT16, FLOAT16, FLOAT32, TF32, Array, Bools, with_fields
from fprev.model.tree import Tree
from fprev.probe.near_node import (
    Case,
    beside_a_subnormal_factor,
    beside_the_least_tie,
    draw_full,
    draw_near,
    floors_in_sight,
    huge_exponents,
    leaves_near,
    ordinary_exponents,
    products_near,
    products_of_two_steps,
    tiny_exponents,
    unit_of,
)
from fprev.probe.order import end_children

#: Widest first, since a narrow result cannot tell the wide ones apart.
_LIKELY_ALIGNMENTS = (25, 24, 23, 13)


@dataclass(frozen=True)
class Rival:
    """For an inner node, its first and last child, and the finish. None leaves one as it is."""

    step: Step | None = None
    first: Step | None = None
    last: Step | None = None
    finish: Finish | None = None
    #: For every step that has a unit.
    unit: Unit | None = None
    unit_roundings: tuple[Rounding, ...] = ()  #: in place of the first

    def applied(self, tree: Tree, arithmetic: Arithmetic, nodes: Array) -> Arithmetic:
        if self.step:
            arithmetic = arithmetic.with_step(nodes, self.step)
        for end, step in enumerate((self.first, self.last)):
            if step:
                arithmetic = arithmetic.with_step(end_children(tree, nodes)[end], step)
        if self.unit or self.unit_roundings:
            arithmetic = self.for_every_unit(arithmetic)
        return replace(arithmetic, finish=self.finish or arithmetic.finish)

    def for_every_unit(self, arithmetic: Arithmetic) -> Arithmetic:
        return arithmetic.changed(slice(None), self._with_unit)

    def _with_unit(self, step: Step) -> Step:
        if step.unit is None:
            return step
        roundings = (self.unit_roundings or step.roundings[:1]) + step.roundings[1:]
        return replace(step, unit=self.unit or step.unit, roundings=roundings)


@dataclass(frozen=True)
class Doubt:
    """One way in which nodes can be mistaken."""

    nodes: Callable[[Domain, Tree, Arithmetic], Bools]
    rivals: Callable[[Domain, Tree, Arithmetic, int], Iterator[Rival]]
    #: Batches of inputs on the leaves near a node, among which some may tell its rivals apart.
    inputs: Callable[[Domain, Arithmetic, list[int], np.random.Generator], Iterator[Case]]
    leaves: Callable[[Tree, int], list[int]] = leaves_near


def _may_have_a_lone_product(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    """A step of one product leaves no node of its own. It shows beside a sum, or in a step with no accumulator."""
    found = np.zeros(len(tree.parents), bool)
    if domain.op.factors == 2 and arithmetic.unit_step and tree.n > 1:
        products = np.bincount(tree.parents[: domain.length] - tree.n, minlength=len(tree.arities))
        found[tree.n :] = (products > 0) & ((tree.arities == 2) | (products == tree.arities))
    return found


def _beside_a_sum(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    """Of those, the nodes of two. With narrow terms it takes a whole step to give the sum bits to lose."""
    found = _may_have_a_lone_product(domain, tree, arithmetic)
    found[tree.n :] &= tree.arities == 2
    return found


def _with_lone_products(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    own, children = arithmetic.step(node), tree.children(node)
    adder, rounding = unit_of(arithmetic)
    unit, accumulator = Step((rounding,), unit=adder), rounding.format
    narrow = {each.format for each in arithmetic.roundings() if each.format.precision < accumulator.precision}
    edges: list[tuple[Rounding, ...]] = [(), *((Rounding(format),) for format in sorted(narrow, key=str))]

    def leaf_steps(child: int, lone_edges: list[tuple[Rounding, ...]]) -> list[Step | None]:
        if child >= domain.length:
            return [None]
        factors = arithmetic.step(child).factors
        lone = [replace(unit, factors=factors, roundings=unit.roundings + edge) for edge in lone_edges]
        return [Step(factors=factors), *lone]

    edge = tuple(each for each in own.roundings if each.format in narrow)
    fused = own if own.unit else replace(unit, roundings=unit.roundings + edge, plus_zero=own.plus_zero)
    firsts, lasts = leaf_steps(children[0], edges), leaf_steps(children[-1], edges)
    yield Rival(fused, firsts[0], lasts[0])
    if children[-1] < domain.length:
        yield from (Rival(fused, first, lasts[0]) for first in firsts[1:])
    if children[0] < domain.length:
        yield from (Rival(fused, firsts[0], last) for last in lasts[1:])
    if len(children) == 2:
        sums = [Step((Rounding(FLOAT32), *edge)), *([] if own.unit else [own])]
        if accumulator.precision < FLOAT32.precision:
            sums += [Step((Rounding(accumulator),)), Step((Rounding(FLOAT32), Rounding(accumulator)))]
        for step, first, last in product(dict.fromkeys(sums), firsts[1:] or firsts, lasts[1:] or lasts):
            yield Rival(step, first, last)


def _flushes_in_one_of_two_formats(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    def is_doubtful(roundings: tuple[Rounding, ...]) -> bool:
        flushes = any(each.flush is not Flush.NEVER for each in roundings)
        return flushes and len({each.format for each in roundings}) > 1

    found = arithmetic.nodes_where(lambda step: is_doubtful(step.roundings))
    found[tree.root] = is_doubtful(arithmetic.step(tree.root).roundings + arithmetic.finish.roundings)
    found[: tree.n] = False
    return found


def _flush_variants(roundings: tuple[Rounding, ...]) -> list[tuple[Rounding, ...]]:
    """With the least flushing first."""
    options = sorted(product(Flush, repeat=len(roundings)), key=lambda each: -each.count(Flush.NEVER))
    return [tuple(replace(each, flush=it) for each, it in zip(roundings, way, strict=True)) for way in options]


def _flushing_elsewhere(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """Which of the roundings flushes shows only on a value that rounds up to the least normal number."""
    own, finish = arithmetic.step(node), arithmetic.finish
    if node != tree.root:
        yield from (Rival(replace(own, roundings=each)) for each in _flush_variants(own.roundings))
        return
    sums = _flush_variants(own.roundings)
    if own.roundings[-1].format != domain.result:
        # The total may be stored in the result's type before its last conversion.
        sums += [(*each, Rounding(domain.result)) for each in sums]
    for roundings, last in product(sums, _flush_variants(finish.roundings)):
        yield Rival(replace(own, roundings=roundings), finish=replace(finish, roundings=last))


def _is_narrow_and_flushed(step: Step) -> bool:
    is_narrow = len(step.roundings) == 1 and step.roundings[0].format.precision < FLOAT32.precision
    return is_narrow and step.roundings[0].flush is not Flush.NEVER and not step.unit


def _takes_a_narrow_flushed_product(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    found = np.zeros(len(tree.parents), bool)
    if tree.n > 1:
        found[tree.parents[: tree.n][arithmetic.nodes_where(_is_narrow_and_flushed)[: tree.n]]] = True
    return found


def _flushed_in_float32_first(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """A narrow product is exact in float32, so only a flush shows that it was there."""

    def leaf_steps(child: int) -> list[Step | None]:
        own = arithmetic.step(child)
        if child >= tree.n or not _is_narrow_and_flushed(own):
            return [None]
        return [None, *(replace(own, roundings=each) for each in _flush_variants((Rounding(FLOAT32), *own.roundings)))]

    children = tree.children(node)
    yield from (Rival(first=first, last=last) for first, last in product(*map(leaf_steps, (children[0], children[-1]))))


def _two_nodes_of_the_unit(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    """Of those with enough products: the first, which has a sibling, and the last, whose bits no later step cuts."""
    found, is_unit = np.zeros(len(tree.parents), bool), arithmetic.nodes_where(lambda step: step.unit)
    if is_unit[tree.n :].any():
        products = np.minimum(np.bincount(tree.parents[: domain.length], minlength=len(found)), 3) * is_unit
        found[np.flatnonzero(products == max(1, products.max()))[[0, -1]]] = True
    return found


def _with_other_floors(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """A narrow or a flushed result shows a floor only beside a tie."""
    (unit, _), floors = unit_of(arithmetic), floors_in_sight(domain, arithmetic)
    yield from (Rival(unit=replace(unit, floor=floor)) for floor in (None, *floors) if floor != unit.floor)


def _with_other_subnormals(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    unit, _ = unit_of(arithmetic)
    yield Rival(unit=replace(unit, normalises_subnormals=not unit.normalises_subnormals))


def _ends_of_runs(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    """The first and the last. Within a run, the next step's alignment cuts whatever the rounding has left."""
    is_unit, found = arithmetic.nodes_where(lambda step: step.unit), np.zeros(len(tree.parents), bool)
    ends = np.flatnonzero((is_unit & ~np.append(is_unit[tree.parents[:-1]], False))[tree.n :])
    if len(ends):
        found[tree.n + ends[[0, -1]]] = True
    return found


def _sum_roundings(alignment: int) -> list[Rounding]:
    """A unit keeps the bits of float32, or only those that it aligns."""
    formats = dict.fromkeys([FLOAT32, with_fields(8, min(alignment + 1, FLOAT32.precision))])
    return [Rounding(format, mode) for format in formats for mode in (Mode.TOWARD_ZERO, Mode.NEAREST_EVEN)]


def _with_other_sums(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """A narrow result shows a unit's last bits only beside its ties."""
    unit, _ = unit_of(arithmetic)
    yield from (Rival(unit_roundings=(each,)) for each in _sum_roundings(unit.alignment))
    yield Rival(unit=replace(unit, normalises_products=not unit.normalises_products))


def _ends_of_narrow_runs(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    is_narrow = arithmetic.nodes_where(
        lambda step: step.roundings[:1] and step.roundings[0].format in (FLOAT16, BFLOAT16)
    )
    return _ends_of_runs(domain, tree, arithmetic) & is_narrow


def _narrowed_afterwards(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """If every step's sum is narrowed, the unit may seem to round so itself."""
    unit, own = unit_of(arithmetic)
    yield from (Rival(unit_roundings=(each, own)) for each in _sum_roundings(unit.alignment))


def _too_short_for_a_wide_node(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    """With one or two terms, a unit looks like any other adder."""
    found = np.zeros(len(tree.parents), bool)
    formats = [each.format for each in arithmetic.step(0).factors] or domain.factor_dtypes
    if domain.op.factors == 2 and domain.length <= 2 and not arithmetic.unit_step:
        is_narrow = max(format.precision for format in formats) <= TF32.precision
        fits = all(FLOAT32.holds(each) for each in (*domain.dtypes, *(it.format for it in arithmetic.roundings())))
        found[tree.parents[0] if tree.n > 1 else 0] = is_narrow and fits
    return found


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
    yield from draw_near([ordinary_exponents], 1, domain, arithmetic, leaves, random)


def _scaled_root(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Bools:
    found = np.zeros(len(tree.parents), bool)
    found[tree.root] = tree.n > 1 and arithmetic.finish.scaling is not Scaling.NONE
    return found


def _rounded_otherwise(domain: Domain, tree: Tree, arithmetic: Arithmetic, node: int) -> Iterator[Rival]:
    """The scaling keeps the meters from seeing the root, and narrow children keep totals from reaching it."""
    own, finish, result = arithmetic.step(node), arithmetic.finish, Rounding(domain.result)
    formats = sorted(
        {FLOAT32, *(each.format for each in arithmetic.roundings())}, key=lambda it: (-it.precision, it.name)
    )
    sums = [tuple(map(Rounding, each)) for count in (1, 2) for each in combinations(formats, count)]
    finishes = [finish]
    if len(finish.roundings) == 1 and domain.result.precision < FLOAT32.precision:
        finishes.append(replace(finish, roundings=(Rounding(FLOAT32), result)))
    yield from (Rival(replace(own, roundings=each), finish=last) for last, each in product(finishes, sums))


#: Settled before the steered checks, which they would sometimes fail.
IN_THE_ORDINARY_RANGE = (
    Doubt(_too_short_for_a_wide_node, _as_a_unit, _full_or_near_a_tie),
    Doubt(_two_nodes_of_the_unit, _with_other_subnormals, beside_a_subnormal_factor, products_near),
    Doubt(_may_have_a_lone_product, _with_lone_products, partial(draw_near, [ordinary_exponents], 4)),
    Doubt(_ends_of_narrow_runs, _narrowed_afterwards, partial(draw_near, [ordinary_exponents], 4)),
    Doubt(_ends_of_runs, _with_other_sums, draw_full, products_of_two_steps),
    Doubt(_beside_a_sum, _with_lone_products, draw_full, products_of_two_steps),
    Doubt(_scaled_root, _rounded_otherwise, partial(draw_near, [ordinary_exponents, huge_exponents], 4)),
)
#: In the order in which they are settled, once it is known where values are flushed.
AT_THE_ENDS_OF_THE_RANGE = (
    Doubt(_flushes_in_one_of_two_formats, _flushing_elsewhere, partial(draw_near, [tiny_exponents], 2)),
    Doubt(_takes_a_narrow_flushed_product, _flushed_in_float32_first, partial(draw_near, [tiny_exponents], 2)),
    Doubt(_too_short_for_a_wide_node, _as_a_unit, partial(draw_near, [tiny_exponents], 2)),
    Doubt(_two_nodes_of_the_unit, _with_other_floors, beside_the_least_tie, products_near),
    Doubt(_may_have_a_lone_product, _with_lone_products, partial(draw_near, [tiny_exponents, huge_exponents], 4)),
)
