"""Variants of an arithmetic: with a scaling at chosen places, with flushing, and with +0 added around a scaling."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from fprev.model.numerics.formats import FLOAT32, FLOAT64, Array, Bools, Format
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Arithmetic, Finish, Scale, Scaling, Step
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree


def accumulator_of(domain: Domain) -> Format:
    """The format that libraries scale in, as a rule."""
    return FLOAT64 if FLOAT64 in domain.factor_dtypes else FLOAT32


def highest(tree: Tree, allowed: Bools) -> Array:
    """The allowed nodes whose parents are not."""
    return np.flatnonzero(allowed & ~np.append(allowed[tree.parents[:-1]], False))


def with_roundings(arithmetic: Arithmetic, change: Callable[[tuple[Rounding, ...]], Iterable[Rounding]]) -> Arithmetic:
    """The arithmetic with this change to the roundings of every step."""
    return arithmetic.changed(slice(None), lambda step: replace(step, roundings=tuple(change(step.roundings))))


def scaled_at(arithmetic: Arithmetic, nodes: Any, scales: Sequence[Scale]) -> Arithmetic:
    return arithmetic.changed(nodes, lambda step: replace(step, scales=(*step.scales, *scales)))


def fused(scales: Sequence[Scale]) -> list[Scale]:
    """These scales, with the last fused into the addition that follows."""
    return [*scales[:-1], replace(scales[-1], roundings=())]


def negated(scale: Scale) -> tuple[Scale, ...]:
    """The scale with the other sign. A divisor has to be positive, so there the sign is turned afterwards."""
    if scale.divides:
        return scale, Scale(scale.roundings[-1:], constant=-1.0, factor=scale.factor)
    return (replace(scale, constant=-scale.constant),)


def one_fused_in_each_addition(domain: Domain, tree: Tree, arithmetic: Arithmetic, rounding: Rounding) -> Arithmetic:
    """The arithmetic with the first of any two fused products that meet rounded, since an FMA takes only one."""
    is_fused = arithmetic.nodes_where(lambda step: any(not each.roundings for each in step.scales))
    if domain.has_products:
        has_scaled_factors = arithmetic.nodes_where(lambda step: step.scales and not step.roundings)
        is_fused[: domain.length] |= has_scaled_factors[: domain.length]
    plain = np.flatnonzero(~arithmetic.nodes_where(lambda step: step.unit)[tree.n :]) + tree.n
    first, last = tree.end_children(plain)
    return arithmetic.changed(first[is_fused[first] & is_fused[last]], lambda step: step.then_rounded(rounding))


def any_flushes(roundings: Iterable[Rounding]) -> bool:
    return any(each.flush is not Flush.NEVER for each in roundings)


def flushing(roundings: Sequence[Rounding]) -> tuple[Rounding, ...]:
    """These roundings under a processor's flush-to-zero switch, which affects only its own formats."""
    return tuple(
        replace(each, flush=Flush.AFTER_ROUNDING) if each.format in (FLOAT32, FLOAT64) else each for each in roundings
    )


def flushing_scales(arithmetic: Arithmetic) -> Arithmetic:
    def change(step: Step) -> Step:
        return replace(step, scales=tuple(replace(each, roundings=flushing(each.roundings)) for each in step.scales))

    return arithmetic.changed(slice(None), change)


def with_finish_in_a_step(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterator[Arithmetic]:
    """Variants whose root does what the finish did, before a bias joins: all of it, or as much as an FMA leaves."""
    finish = arithmetic.finish
    wide = Rounding(accumulator_of(domain))
    plain = replace(arithmetic, finish=Finish(finish.roundings[-1:]))
    if finish.scaling is not Scaling.NONE:
        own = arithmetic.step(tree.root).roundings or (wide,)
        if finish.plus_zero:
            own += (replace(own[-1], plus_zero=True),)
        # A result that is flushed has hidden whether the root is too.
        befores = [own, flushing(own)] if any_flushes(finish.roundings) else [own]
        divides = finish.scaling is Scaling.DIVIDE
        for before, after in dict.fromkeys(product(befores, [finish.roundings[:1], (wide,), (), finish.roundings])):
            if after or not divides:  # a division cannot be fused
                scale = Scale(after, constant=abs(finish.constant), divides=divides)
                scales = negated(scale) if finish.constant < 0 else (scale,)
                yield plain.changed(tree.root, partial(replace, roundings=before, scales=scales))
        return
    if any(not each.roundings for each in arithmetic.scales):  # the first block, too, now has something to join
        is_scaled = plain.nodes_where(lambda step: step.scales)
        plain = plain.changed(is_scaled, lambda step: replace(step, scales=tuple(fused(step.scales))))
    zero = (replace(wide, plus_zero=True),) if finish.plus_zero else ()
    for later in dict.fromkeys([(), zero, (*zero, Rounding(domain.result))]):
        yield plain.changed(tree.root, partial(reduce, Step.then_rounded, later))


def with_each_zero(domain: Domain, tree: Tree, arithmetic: Arithmetic, nodes: list[int]) -> Iterator[list[OutputClass]]:
    """Variants that add +0 at each likely place around these scaled nodes, in a list for each way of flushing.

    Scales of 1 show only the highest +0. A negative one, or one that underflows, shows those further down.
    """
    wide = Rounding(accumulator_of(domain))
    arithmetic = one_fused_in_each_addition(domain, tree, arithmetic, wide)
    bases = [flushing_scales(arithmetic), arithmetic] if any_flushes(arithmetic.roundings()) else [arithmetic]
    starts = [int(tree.parents[tree.first_leaf(node)]) if node >= tree.n else node for node in nodes or [0]]
    for base in bases:
        variants = [base.changed(starts, partial(replace, plus_zero=True)), base]
        if nodes:
            changes = _fused_into_zero, partial(_added_to_zero, wide)
            variants += [each.changed(nodes[0], change) for change in changes for each in variants]
            variants.append(base.changed(nodes, _zero_before_scaling))
        yield [OutputClass(tree, each.finished(plus_zero=zero)) for zero in (False, True) for each in variants]


def _fused_into_zero(step: Step) -> Step:
    """The step with its last scaling fused into the +0 that the total starts from."""
    *others, last = step.scales
    roundings = [replace(each, plus_zero=place == 0) for place, each in enumerate(last.roundings)]
    return replace(step, scales=(*others, replace(last, roundings=tuple(roundings))))


def _added_to_zero(wide: Rounding, step: Step) -> Step:
    """The step with its scaled value rounded, and then added to the +0 that the total starts from."""
    return step.then_rounded(replace(wide, plus_zero=True)) if step.scales[-1].roundings else step


def _zero_before_scaling(step: Step) -> Step:
    """The step with its sum stored by adding it to +0, as a BLAS does with a beta of zero."""
    zero = [replace(each, plus_zero=True) for each in step.roundings[-1:]]
    return replace(step, roundings=(*step.roundings, *zero))
