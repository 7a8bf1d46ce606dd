"""What the meters can get wrong about plain steps. Each doubt is a choice of nodes, and the rivals for one of them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, product

from fprev.inputs.near_node import draw_near, huge_exponents, ordinary_exponents, tiny_exponents
from fprev.model.numerics.formats import FLOAT32
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Arithmetic, Carry, Scaling, Step
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.contest import Doubt, Rival
from fprev.probe.arithmetic.placing import any_flushes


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


PLAIN_IN_THE_ORDINARY_RANGE = (
    Doubt(_narrow_sum_with_the_bias, _through_float32_or_not, partial(draw_near, [ordinary_exponents], 2)),
    Doubt(_scaled_root, _rounded_otherwise, partial(draw_near, [ordinary_exponents, huge_exponents], 4)),
)
PLAIN_AT_THE_ENDS_OF_THE_RANGE = (
    Doubt(_flushing_with_two_formats, _flushing_elsewhere, partial(draw_near, [tiny_exponents], 2)),
    Doubt(_taking_narrow_flushed_products, _flushed_in_float32_first, partial(draw_near, [tiny_exponents], 2)),
)
