"""A negative constant on the terms, as in c - a @ b.

The target is revealed with its result negated. That leaves open where the sign turns, which only zeros can tell.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fprev.inputs.sparse import Term
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Arithmetic, Scale, Scaling, Step
from fprev.model.summation.record import OutputClass
from fprev.probe.arithmetic.variants import negated, scaled_at
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.slots import Slots
from fprev.probe.order.term_weights import ample_size


def counts_negatively(caller: Caller) -> bool:
    size = ample_size(caller.domain)
    positive, negative = Slots.of_first_output(caller).sparse([[Term(0, size)], [Term(0, -size)]])
    return -math.inf < positive == -negative < 0


def ways_to_negate(domain: Domain, given: OutputClass) -> Iterator[OutputClass]:
    """The ways to turn the sign: by the constant that there is, or else in the total or the first factor.

    A negative constant in the finish still has to be moved into a step.
    """
    arithmetic = given.arithmetic
    assert arithmetic
    if arithmetic.scales:
        turned = arithmetic.changed(slice(None), _with_negated_scales)
        sums = turned.nodes_where(lambda step: step.scales_of(None))
        ways = [turned.changed(sums, partial(replace, plus_zero=True)), turned] if sums.any() else [turned]
    else:
        ways = [_with_negated_finish(arithmetic.finished(plus_zero=zero)) for zero in (True, False)]
        first_factor = Scale((Rounding(domain.dtypes[0]),), constant=-1.0, factor=0)
        in_each_term = scaled_at(arithmetic, slice(domain.length), [first_factor])
        ways += [in_each_term.finished(plus_zero=zero) for zero in (True, False)]
    return (OutputClass(given.tree, each) for each in ways)


def _with_negated_scales(step: Step) -> Step:
    return replace(step, scales=tuple(each for scale in step.scales for each in negated(scale)))


def _with_negated_finish(arithmetic: Arithmetic) -> Arithmetic:
    finish = arithmetic.finish
    scaling = Scaling.MULTIPLY if finish.scaling is Scaling.NONE else finish.scaling
    return arithmetic.finished(scaling=scaling, constant=-finish.constant)
