"""Where a product applies its scale operands. Its tree and steps are known from scales of 1."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from fprev.model.numerics.formats import FLOAT32
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.wiring import Direction
from fprev.model.summation.arithmetic import Multiplier, Scale, Step
from fprev.model.summation.record import OutputClass
from fprev.probe.arithmetic.variants import fused, highest, scaled_at, with_each_zero

_SINGLE = (Rounding(FLOAT32),)
_ORDERS = [[Multiplier.BOTH], [Multiplier.A, Multiplier.B], [Multiplier.B, Multiplier.A]]


def ways_to_scale(domain: Domain, given: OutputClass) -> Iterator[list[OutputClass]]:
    """The ways to apply scale operands: to the sums of blocks, then of the unit alone, and last to the factors."""
    tree, arithmetic = given.tree, given.arithmetic
    assert arithmetic
    first, last = tree.topology.first_leaf, tree.topology.last_leaf
    span = domain.wiring.scale_spans[Direction.LEAF]
    in_a_block = (first // span == last // span) & (last < domain.length)
    in_a_unit = arithmetic.nodes_where(lambda step: step.unit) | (np.arange(len(first)) < tree.n)
    places = dict.fromkeys(tuple(highest(tree, each).tolist()) for each in (in_a_block, in_a_block & in_a_unit))
    for nodes, order, is_early, fuses in product(map(list, places), _ORDERS, (True, False), (False, True)):
        scales = [Scale(_SINGLE, by) for by in order]
        if all(arithmetic.step(node).roundings for node in nodes) or len(nodes) < tree.n // 2:
            change = partial(_scaled, fused(scales) if fuses else scales, is_early)
            yield from with_each_zero(domain, tree, arithmetic.changed(nodes, change), nodes)
    terms = slice(domain.length)
    for format, rounds in product(dict.fromkeys([FLOAT32, domain.result]), (False, True)):
        roundings = tuple(dict.fromkeys([*_SINGLE, Rounding(format)]))
        scales = [Scale(roundings, by, factor=factor) for factor, by in enumerate(_ORDERS[1])]
        changed = scaled_at(arithmetic, terms, scales)
        changed = changed.changed(terms, partial(replace, roundings=_SINGLE)) if rounds else changed
        yield from with_each_zero(domain, tree, changed, [])


def _scaled(scales: list[Scale], is_early: bool, step: Step) -> Step:
    """The step with these scales before whatever narrows or scales its value, if ``is_early``, or else after."""
    own = step.roundings or _SINGLE
    if not is_early:
        kept = [replace(each, roundings=each.roundings or _SINGLE) for each in step.scales]
        return replace(step, roundings=own, scales=(*kept, *scales))
    last = replace(scales[-1], roundings=(scales[-1].roundings + own[1:]) or (_SINGLE if step.scales else ()))
    return replace(step, roundings=own[:1], scales=(*scales[:-1], last, *step.scales))
