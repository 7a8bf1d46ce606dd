"""Factors whose infinities become NaN, because a kernel pads the other operand with zeros but repeats this one."""

from dataclasses import replace
from functools import partial

import numpy as np

from fprev.model.arithmetic import Arithmetic, Carry, Rounding, Step
from fprev.model.domain import Domain
from fprev.probe.examiner import Examiner
from fprev.probe.meter import Unmodelled

_MOST_LEAVES = 64


def fit_infinities(examiner: Examiner, domain: Domain, arithmetic: Arithmetic) -> Arithmetic:
    """Infinities of one sign add up to infinity, so one call clears any number of leaves."""
    carries = any(step.carry is not Carry.NONE for step in arithmetic.steps)
    for which in range(domain.op.factors):
        if domain.dtypes[which].largest:
            continue  # a format with no infinity
        found: list[int] = []
        pending = [range(domain.length)]
        while pending:
            leaves = pending.pop()
            factors = np.ones((2, domain.leaves))
            factors[which, leaves.start : leaves.stop] = np.inf
            if not np.isnan(examiner.observe(factors[0], factors[1], "infinite terms of one sign")):
                continue
            if len(leaves) > 1:
                pending += [leaves[: len(leaves) // 2], leaves[len(leaves) // 2 :]]
            elif len(found) < _MOST_LEAVES and domain.op.factors == 2 and not carries:
                found.append(leaves[0])
            else:
                raise Unmodelled("infinite terms of one sign give NaN")
        if found:
            arithmetic = arithmetic.changed(found, partial(_with_nan, domain=domain, which=which))
    return arithmetic


def _with_nan(step: Step, domain: Domain, which: int) -> Step:
    factors = step.factors or map(Rounding, domain.factor_dtypes)
    return replace(
        step,
        factors=tuple(replace(each, padded=True) if i == which else each for i, each in enumerate(factors)),
    )
