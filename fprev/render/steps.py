"""What pictures and pages say of a single step, and of the way from the root to the result."""

from fprev.analysis.describe.arithmetic import leaf_words, unit_details
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Scale, Scaling, Step
from fprev.model.summation.record import OutputClass

NO_ENDING = "the total is the result"


def step_details(step: Step) -> list[str]:
    """What a step's short name leaves out."""
    details = unit_details(step.unit, step.roundings[0]) if step.unit else []
    if any(each.flush is not Flush.NEVER for each in step.factors):
        details.append("flushes subnormal inputs")
    details += map(_rounding_details, step.roundings)
    return [*details, "an exact zero becomes +0"] if step.plus_zero else details


def _rounding_details(rounding: Rounding) -> str:
    flush = "keeps subnormals" if rounding.flush is Flush.NEVER else f"flushes subnormals ({rounding.flush})"
    return f"rounds to {rounding.format}, {rounding.mode}; {flush}"


def ending_words(domain: Domain, shown: OutputClass) -> list[str]:
    """Each scaling, narrowing or square root that the total goes through."""
    if shown.arithmetic is None:
        return []
    finish, steps = shown.arithmetic.finish, []
    if finish.scaling is not Scaling.NONE:
        scale = Scale(finish.roundings, constant=finish.constant, divides=finish.scaling is Scaling.DIVIDE)
        steps.append(("", Step(scales=(scale,))))
    elif _narrows(domain, shown.arithmetic.step(shown.tree.root), finish.roundings):
        steps.append(("", Step(finish.roundings)))
    if finish.root:
        steps.append(("square root, ", Step(finish.root)))
    # The total is one value, as a bias is, so the same words fit.
    return [lead + leaf_words(step, domain, is_bias=True) for lead, step in steps]


def _narrows(domain: Domain, root: Step, roundings: tuple[Rounding, ...]) -> bool:
    scales = root.scales_of(None)
    before = scales[-1].roundings if scales else root.roundings
    if not before and (scales or domain.has_products):
        return True  # an exact product
    held = before[-1].format if before else domain.dtypes[0]
    return not all(each.format.holds(held) for each in roundings)


def ending_details(shown: OutputClass) -> list[str]:
    if shown.arithmetic is None:
        return []
    finish = shown.arithmetic.finish
    return step_details(Step(finish.roundings + finish.root, plus_zero=finish.plus_zero))
