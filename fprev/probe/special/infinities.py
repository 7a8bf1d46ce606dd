"""Infinities that meet zeros: those with which a kernel pads the other operand, and those that it skips."""

from dataclasses import replace
from functools import partial

import numpy as np

from fprev.inputs.sparse import Case, merged
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Arithmetic, Carry, Step
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.roles import typical_nodes
from fprev.probe.calling.members import Members

#: Padding fills up one vector or one tile, so more NaNs than this have another cause.
_MOST_PADDED = 64


def fit_infinities(members: Members, arithmetic: Arithmetic) -> Arithmetic | None:
    """The arithmetic with the factors marked whose infinity gives NaN; or None, if padding cannot be the cause.

    Infinities of one sign add up to infinity, so one call clears any number of leaves.
    """
    domain = members.caller.domain
    may_be_padded = domain.has_products and all(step.carry is Carry.NONE for step in arithmetic.steps)
    for which in _factors_with_infinities(domain):
        found: list[int] = []
        pending = [range(domain.length)]
        while pending:
            leaves = pending.pop()
            factors = np.ones((2, domain.leaves))
            factors[which, leaves.start : leaves.stop] = np.inf
            if not np.isnan(members.observe(factors[0], factors[1], "infinite terms of one sign")):
                continue
            if len(leaves) > 1:
                pending += [leaves[: len(leaves) // 2], leaves[len(leaves) // 2 :]]
            elif may_be_padded and len(found) < _MOST_PADDED:
                found.append(leaves[0])
            else:
                return None
        if found:
            arithmetic = arithmetic.changed(found, partial(_padded, domain, which))
    return arithmetic


def _factors_with_infinities(domain: Domain) -> list[int]:
    return [which for which, format in enumerate(domain.factor_dtypes) if format.largest is None]


def _padded(domain: Domain, which: int, step: Step) -> Step:
    factors = list(step.factors or map(Rounding, domain.factor_dtypes))
    factors[which] = replace(factors[which], padded=True)
    return replace(step, factors=tuple(factors))


def zero_times_infinity(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Case:
    """That product, both ways round, at each kind of leaf. One NaN would hide all others, so each is alone."""
    pairs = np.array([[np.inf, 0], [0, np.inf]])[_factors_with_infinities(domain) if domain.has_products else []]
    leaves = [node for node in typical_nodes(domain, tree, arithmetic) if node < domain.length]
    return merged([Case([leaf], pairs[:, :1], pairs[:, 1:]) for leaf in leaves])


def multiplies_zeros(members: Members, tree: Tree, arithmetic: Arithmetic) -> bool:
    inputs = zero_times_infinity(members.caller.domain, tree, arithmetic).inputs()
    return bool(np.isnan(members.slots(own_columns=True).sparse(inputs)).all())
