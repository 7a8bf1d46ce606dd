"""One way to write how a sum ends, so that a result type that only widens the total is no difference."""

from dataclasses import replace

from fprev.model.numerics.formats import Format
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Carry, Scaling
from fprev.model.summation.record import OutputClass


def with_plain_ending(domain: Domain, given: OutputClass) -> OutputClass:
    """Returns the class with the root's narrowings in the finish, and no rounding there that changes nothing."""
    arithmetic = given.arithmetic
    root = given.tree.root
    if arithmetic is None or arithmetic.step(root).scales:
        return given
    step = arithmetic.step(root)
    finish = arithmetic.finish
    roundings = finish.roundings
    held: Format | None = None
    if finish.scaling is Scaling.NONE and step.roundings:
        held = step.roundings[-1].format
        # A narrowing that may give -0 cannot move past the finish's +0.
        stays = finish.plus_zero and any(
            arithmetic.scales or _may_underflow(domain, each) for each in step.roundings[1:]
        )
        if len(step.roundings) > 1 and not stays and step.carry is Carry.NONE:
            arithmetic = arithmetic.changed(root, lambda each: replace(each, roundings=each.roundings[:1]))
            held = step.roundings[0].format
            roundings = step.roundings[1:] + roundings
    elif finish.scaling is Scaling.NONE and not domain.has_products and not step.factors:
        held = domain.dtypes[0]
    kept = []
    for each in roundings:
        if held is None or not each.format.holds(held) or each.flush is not Flush.NEVER or each.plus_zero:
            kept.append(each)
            held = each.format
    if not kept and held:
        kept.append(Rounding(held))
    return OutputClass(given.tree, arithmetic.finished(roundings=tuple(kept)))


def _may_underflow(domain: Domain, rounding: Rounding) -> bool:
    """Whether a sum can round to zero. Every sum is a multiple of the least term that there can be."""
    least = min(sum(format.least_exponent for format in domain.factor_dtypes), domain.dtypes[-1].least_exponent)
    return bool(domain.scale_shapes) or rounding.flush is not Flush.NEVER or least < rounding.format.least_exponent
