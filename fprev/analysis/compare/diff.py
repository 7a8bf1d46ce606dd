"""`fprev.diff`: whether two computations give the same bits, and if not, why."""

from typing import overload

from fprev.analysis.compare.grids import diff_grids, pair_up
from fprev.analysis.compare.outcome import Diff
from fprev.analysis.compare.rules import RuleDiff, diff_rules
from fprev.analysis.compare.sides import Side
from fprev.analysis.compare.windows import diff_windows
from fprev.model.errors import FprevError
from fprev.model.problem.reductions import Op
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

__all__ = ["Diff", "diff", "diff_sides"]


@overload
def diff(spec_a: Spec, spec_b: Spec) -> Diff: ...


@overload
def diff(spec_a: Rule, spec_b: Rule) -> RuleDiff: ...


def diff(spec_a: Spec | Rule, spec_b: Spec | Rule) -> Diff | RuleDiff:
    """Compares two specs, or two rules.

    If one spec is a batch, a padding or a transpose of the other, what both have is compared.
    """
    if isinstance(spec_a, Rule) and isinstance(spec_b, Rule):
        return diff_rules(spec_a, spec_b, diff)
    if not (isinstance(spec_a, Spec) and isinstance(spec_b, Spec)):
        raise FprevError("diff takes two specs, from fprev.reveal or fprev.load, or two rules")
    return diff_sides(Side.of(spec_a), Side.of(spec_b))


def diff_sides(a: Side, b: Side) -> Diff:
    domains = a.domain, b.domain
    if any(each.wired for each in domains):
        return diff_windows(a, b)
    is_named = all(isinstance(each.op, Op) for each in domains) or any(each.scale_shapes for each in domains)
    is_alike = a.domain.reduction.plainly_lettered == b.domain.reduction.plainly_lettered
    return diff_grids(a, b) if is_named or (is_alike and pair_up(a, b)) else diff_windows(a, b)
