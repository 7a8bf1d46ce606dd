"""`fprev.diff`: whether two computations give the same bits, and if not, why.

Whatever their wirings, the sides' outputs are paired (`pairing.py`) and sorted into kinds. One output of each kind is
compared as a lone sum (`inquiry.py`, `comparison.py`). This file turns what was found into the verdict.
"""

from dataclasses import replace
from typing import overload

import numpy as np

from fprev.analysis.compare.differences import MINOR_CAUSES, Difference
from fprev.analysis.compare.inquiry import Inquiry
from fprev.analysis.compare.outcome import Diff, Note, OutputDiff, in_order, other_shapes, shapes_text
from fprev.analysis.compare.pairing import PairedSides
from fprev.analysis.compare.rules import RuleDiff, diff_rules
from fprev.analysis.compare.sides import Side
from fprev.model.errors import FprevError
from fprev.model.problem.domain import Domain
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
    pairing = PairedSides(replace(a), replace(b))  # copies, since a side remembers that it was seen to race
    if pairing.is_by_index and not pairing.has_equal_lengths:
        reason = f"they do not add the same terms: {shapes_text(a.domain, b.domain)}"
        found = OutputDiff.because(Difference.SHAPE, reason)
        return Diff(pairing, False, (Difference.SHAPE,), found.reasons, [found])
    inquiry = Inquiry(pairing)
    inquiry.run()
    return _verdict(inquiry)


def _verdict(inquiry: Inquiry) -> Diff:
    pairing = inquiry.pairing
    findings = sorted(inquiry.findings, key=_rank)
    causes, notes = _causes_and_notes(inquiry)
    if not causes and inquiry.is_settled and pairing.a.exact and pairing.b.exact:
        return Diff(pairing, True, (), [Note(f"every value is equal, but {each.text}") for each in notes], findings)
    if not causes:
        return Diff(pairing, None, (), [*map(Note, _doubts(inquiry)), *notes], findings)

    differing = None
    if inquiry.differs.any():
        differing = pairing.in_grid(inquiry.differs)
    elif inquiry.is_settled:
        notes.append(Note("the outputs that both have agree"))
    elif pairing.can_run:
        notes.append(Note("no input that was tried parts them"))
    else:
        notes.append(Note("there is no witness, since they cannot both be run on one input"))
    only_shapes = causes == {Difference.SHAPE} and inquiry.has_same_terms and not inquiry.causes
    agree = only_shapes and inquiry.is_settled
    return Diff(pairing, False, in_order(causes), notes, findings, differing, only_shapes, agree)


def _causes_and_notes(inquiry: Inquiry) -> tuple[set[Difference], list[Note]]:
    """Returns what was found in the outputs, together with what the domains themselves differ in."""
    a, b = inquiry.pairing.a, inquiry.pairing.b
    ours, theirs = a.domain, b.domain
    causes = inquiry.causes
    notes = list(dict.fromkeys(reason for each in inquiry.findings for reason in each.reasons))
    if a.seen_to_race or b.seen_to_race:
        causes.add(Difference.NONDETERMINISTIC)
    if Difference.WIRING in causes:
        causes.discard(Difference.UNKNOWN)
    is_proved = causes and a.formula and b.formula
    if causes <= {Difference.SHAPE} and any(each.example for each in inquiry.findings) and not is_proved:
        causes.add(Difference.UNKNOWN)

    if not inquiry.has_same_terms:
        notes.append(Note("the terms that only one has are taken to be zero"))
    if shapes := other_shapes(ours, theirs):
        causes.add(Difference.SHAPE)
        notes.insert(0, Note(shapes, None if Difference.SHAPE in inquiry.causes else Difference.SHAPE))
    if inquiry.pairing.is_reshaped:
        notes.append(Note("the results are paired as by a reshape"))
    if _have_other_dtypes(ours, theirs):
        if Difference.PRECISION not in causes:
            causes.add(Difference.DTYPE)
        notes.append(Note(f"{ours.dtype_text} against {theirs.dtype_text}", Difference.DTYPE))
    elif a.spec and b.spec and ours.result != theirs.result:
        notes.append(Note(f"the result types differ: {ours.result} against {theirs.result}"))

    minor = causes & MINOR_CAUSES.keys()
    if minor and causes - minor - {Difference.SHAPE}:
        notes.append(Note(f"they also differ in {' and '.join(sorted(minor))}"))
        causes -= minor
    if inquiry.unsearched:
        notes.append(Note(f"{inquiry.unsearched:,} more outputs may differ, and were not searched"))
    return causes, notes


def _doubts(inquiry: Inquiry) -> list[str]:
    """Returns why sides that were not found to differ are not known to be the same."""
    a, b = inquiry.pairing.a, inquiry.pairing.b
    doubts = [f"{name} is not exact: {side.reason}" for name, side in (("A", a), ("B", b)) if not side.exact]
    if not doubts:
        return ["their specs differ, but no input that was tried shows it"]
    if a.replays and b.replays and inquiry.replays_agree:
        return ["they agree wherever both replay", *doubts]
    if inquiry.pairing.can_run:
        return ["they gave the same bits on every input that was tried", *doubts]
    return doubts


def _have_other_dtypes(a: Domain, b: Domain) -> bool:
    return a.dtypes != b.dtypes if len(a.dtypes) == len(b.dtypes) else set(a.dtypes) != set(b.dtypes)


def _rank(found: OutputDiff) -> tuple[object, ...]:
    """Returns a key that is least for the finding that shows most, with the simplest witness."""
    dot = found.example and found.example.dot
    has_trees = bool(found.sums) and all(each.whole_class for each in found.sums or ())
    return (
        found.example is None,
        Difference.ORDER not in found.causes,
        found.causes <= MINOR_CAUSES.keys(),
        found.site is None,
        np.count_nonzero(dot[0]) if dot else 0,
        not has_trees,
        (-found.sums[0].domain.length, found.sums[0].cell) if found.sums else (),
    )
