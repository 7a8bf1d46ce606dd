"""A bias with a constant of its own, as in alpha * (a @ b) + beta * c.

It cannot cancel a term, so it cannot be a mask. The sum is revealed without it, and it is then tried in each place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import product

import numpy as np

from fprev.inputs.extremes import spread
from fprev.inputs.sparse import Term
from fprev.model.numerics.formats import FLOAT32
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.replay.weights import Weights
from fprev.model.summation.arithmetic import Arithmetic, Scale, Step
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.scaling import singles_between
from fprev.probe.arithmetic.variants import (
    accumulator_of,
    flushing,
    flushing_scales,
    one_fused_in_each_addition,
    with_finish_in_a_step,
)
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.slots import Slots
from fprev.probe.calling.views import View
from fprev.probe.order.term_weights import ample_size

_MOST_PLACES = 6  # kernels add a bias at the start, at the end, or after a first block


def rough_weights(caller: Caller) -> Weights | None:
    """What a term and the bias each give alone, if there is a bias and both give something."""
    domain = caller.domain
    if not domain.bias:
        return None
    size = ample_size(domain)
    results = Slots.of_first_output(caller).sparse([[Term(0, size)], [Term(domain.length, size)]])
    term, bias = (each / size for each in results)
    return Weights(Fraction(term), Fraction(bias)) if 0 < abs(term) < math.inf and 0 < abs(bias) < math.inf else None


def without_bias(caller: Caller, weights: Weights) -> Caller:
    """The view with the bias held at the zero that changes no sum, which is the one that comes out as -0."""
    return View(caller, caller.domain.without_bias(), held={caller.domain.factors: -math.copysign(0.0, weights.bias)})


def constants_of_the_bias(caller: Caller, tree: Tree, weights: Weights) -> list[float]:
    """The candidates, given the terms' exact constant and the bias's rough one. Cancelling it shows more bits."""
    domain = caller.domain
    alpha, beta = map(float, weights)
    if domain.result.precision >= FLOAT32.precision:
        return [beta]
    size = 2.0 ** math.floor(math.log2(ample_size(domain) / 4 / max(1, abs(beta / alpha))))
    slots = Slots.of_first_output(caller)
    for _ in range(3):
        x, live = spread(domain, tree, np.array([-beta * size / alpha]), np.zeros(1))
        (left,) = slots.sparse([[*map(Term, live, x[0].tolist()), Term(domain.length, size)]])
        beta = (left - alpha * x.sum()) / size if math.isfinite(left) else beta
    rough = float(weights.bias)
    ulp = abs(rough) * 2.0**-domain.result.precision
    found = [*singles_between(abs(beta), abs(beta)), *singles_between(abs(rough) - ulp, abs(rough) + ulp)[:3]]
    return [math.copysign(each, rough) for each in dict.fromkeys(found)]


def ways_to_add(domain: Domain, betas: Sequence[float], given: OutputClass) -> Iterator[list[OutputClass]]:
    """The ways to add a bias to a class that has none."""
    assert given.arithmetic
    wide = Rounding(accumulator_of(domain))
    flushes = any(each.flush is not Flush.NEVER for each in given.arithmetic.roundings())
    additions = dict.fromkeys([(wide,), (Rounding(domain.result),)])
    for beta, arithmetic in product(betas, with_finish_in_a_step(domain, given.tree, given.arithmetic)):
        bias_steps = _bias_steps(domain, beta, wide)
        for beside, bias, roundings in product(_places(given.tree, arithmetic), bias_steps, additions):
            addition = Step(flushing(roundings) if flushes else roundings)
            tree, joined = _joined(given.tree, arithmetic, beside, bias, addition)
            joined = one_fused_in_each_addition(domain, tree, joined, wide)
            for each in [_flushed(domain, joined), joined] if flushes else [joined]:
                yield [OutputClass(tree, each.finished(plus_zero=zero)) for zero in (False, True)]


def _flushed(domain: Domain, arithmetic: Arithmetic) -> Arithmetic:
    as_read = (Rounding(domain.dtypes[-1], flush=Flush.BEFORE_ROUNDING),)
    return flushing_scales(arithmetic).changed(domain.length, partial(replace, factors=as_read))


def _bias_steps(domain: Domain, beta: float, wide: Rounding) -> list[Step]:
    if beta == 1:
        return [Step()]
    roundings = dict.fromkeys([(wide,), (), tuple(dict.fromkeys([wide, Rounding(domain.dtypes[-1])]))])
    steps = [Step(scales=(Scale(each, constant=beta),)) for each in roundings]
    divisor = round(1 / beta)
    if divisor > 2 and math.isclose(divisor * beta, 1, rel_tol=2.0**-7):
        steps += [Step(scales=(Scale(each, constant=float(divisor), divides=True),)) for each in roundings if each]
    return steps


def _places(tree: Tree, arithmetic: Arithmetic) -> list[int]:
    """The nodes that a bias may join, none of them under a scaling.

    They are the whole sum, and each place on the way down to the first term where the steps or the size added change.
    """
    path = tree.topology.path(0)
    scaled = np.flatnonzero(arithmetic.nodes_where(lambda step: step.scales_of(None))[path])
    path = path[scaled.max(initial=0) :]
    joining = np.diff(tree.sizes[path], prepend=0)
    turns = np.flatnonzero((np.diff(joining) != 0) | (np.diff(arithmetic.step_of_node[path]) != 0))
    return list(dict.fromkeys([tree.root, int(path[0]), *path[turns[::-1]].tolist()]))[:_MOST_PLACES]


def _joined(tree: Tree, arithmetic: Arithmetic, beside: int, bias: Step, addition: Step) -> tuple[Tree, Arithmetic]:
    """The sum with one more leaf, which is added to ``beside``. If that is a unit's product, it is the accumulator."""
    n = tree.n
    parent = int(tree.parents[beside])
    # The new leaf is number n, and the inner nodes move up to make room.
    parents = np.insert(np.where(tree.parents < 0, -1, tree.parents + 1), n, parent + 1)
    steps = np.insert(arithmetic.step_of_node, n, len(arithmetic.steps))
    if not (beside < n and parent >= 0 and arithmetic.step(parent).unit):
        # The new node comes straight after `beside`, or first of all inner nodes.
        moved = beside if beside < n else beside + 1
        new = max(moved, n) + 1
        parents += parents >= new
        parents = np.insert(parents, new, parents[moved])
        parents[[n, moved]] = new
        steps = np.insert(steps, new, len(arithmetic.steps) + 1)
    joined, labels = Tree.with_labels(parents, steps)
    return joined, Arithmetic.canonical([*arithmetic.steps, bias, addition], labels, arithmetic.finish)
