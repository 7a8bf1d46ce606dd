"""A sweep as text and as JSON."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from fprev.analysis.compare.diff import diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.describe.order import describe_order
from fprev.model.spec.spec import Spec
from fprev.model.summation.evidence import Status
from fprev.render.diff_report import VERDICTS
from fprev.render.formula_report import formula_gist
from fprev.render.text import printable
from fprev.studies.fixed_inputs import INPUTS
from fprev.studies.sweep import Sweep
from fprev.studies.sweep_fixes import SweepFix

Fixes = list[SweepFix] | None


def _span(values: list[str]) -> str:
    if len(values) > 2 and all(each.isdecimal() for each in values):
        gaps = {after - before for before, after in pairwise(map(int, values))}
        if len(gaps) == 1:
            return f"{values[0]}-{values[-1]}" if gaps == {1} else f"{values[0]}-{values[-1]} step {min(gaps)}"
    return ", ".join(each or "(as it is)" for each in values)


def sweep_text(found: Sweep, fixes: Fixes) -> str:
    lines = [_boundaries(found), *_group_lines(found)]
    if found.by_bits:
        lines.append(f"compared by their bits on {INPUTS} fixed inputs, since no spec replays: {found.by_bits}")
    lines.append(_verdict(found))
    if fixes is not None:
        lines += _fix_lines(fixes, len(found.groups))
    return "\n".join(map(printable, lines))


def _boundaries(found: Sweep) -> str:
    """Returns a line such as "m 1 | 2-15 | 16-64". If a behaviour comes back, each span has its number."""
    number_of = {value: number for number, group in enumerate(found.groups, 1) for value in group.values}
    runs = [(number, _span(list(values))) for number, values in groupby(found.knob.values, number_of.__getitem__)]
    repeats = len(runs) > len(found.groups)
    return f"{found.knob.name} " + " | ".join(f"{text} ({number})" if repeats else text for number, text in runs)


def _group_lines(found: Sweep) -> Iterator[str]:
    shown = -1 if found.by_plan else 0  # a short sum may not show its loops yet
    orders = []
    for number, group in enumerate(found.groups):
        spec = group.specs[shown]
        orders.append(_gist(spec) if spec else "no spec")
        line = f"  {number + 1}. {found.knob.name}={group.values[shown]}: {orders[-1]}"
        if spec and len(spec.classes) > 1 and not spec.formula:
            line += f" (and {len(spec.classes) - 1} more class(es) of outputs)"
        # The reader needs most to tell it from an earlier group that reads the same.
        like = orders.index(orders[-1])
        if like < number:
            line += _contrast(found, number, like)
        elif number and not (found.by_plan or found.by_bits):
            line += _contrast(found, number, 0)
        yield line if group.status is Status.EXACT else f"{line} [{group.status}]"


def _gist(spec: Spec) -> str:
    return formula_gist(spec) if spec.formula else describe_order(spec.tree, bool(spec.domain.bias))


def _contrast(found: Sweep, later: int, earlier: int) -> str:
    ours = found.groups[later].spec
    theirs = found.groups[earlier].spec
    if not (ours and theirs):
        return ""
    difference = diff(theirs, ours)
    causes = ", ".join(each for each in difference.causes if each is not Difference.SHAPE)
    if not causes:
        causes = "its length" if found.by_plan else "its spec"
    elif difference.output:
        causes += f", as in output {difference.output}"
    return f"; differs from {earlier + 1} in {causes}"


def _verdict(found: Sweep) -> str:
    if found.by_plan:
        by = "where the target's rule changes" if found.by_rule else "the plan of each tree"
        return f"grouped by {by}, since the number of terms varies"
    if found.same:
        return "invariant: no output changes with the value"
    if found.same is False:
        return f"not invariant: {len(found.groups)} behaviours"
    if found.by_bits:
        return "unknown: no difference on these inputs, which says nothing of others"
    return "unknown: what was found agrees, but some spec is not exact"


def _fix_lines(fixes: list[SweepFix], behaviours: int) -> list[str]:
    partial = [each for each in fixes if not each.works and each.behaviours and each.behaviours < behaviours]
    idle = [each.fix for each in fixes if not (each.works or each.error) and each not in partial]
    return [
        f"measured to make it invariant: {' | '.join(each.fix for each in fixes if each.works) or 'none'}",
        *(f"a partial fix: {each.fix} leaves {_what_is_left(each, behaviours)}" for each in partial),
        f"tried, to no effect: {' | '.join(idle) or 'none'}",
        *(f"could not be tried: {each.fix}: {each.error}" for each in fixes if each.error),
    ]


def _what_is_left(fix: SweepFix, behaviours: int) -> str:
    left = f"{fix.behaviours} of the {behaviours} behaviours"
    return f"{left}, up to {fix.most_ulps:.2g} ulps apart on normal random values" if fix.most_ulps else left


def sweep_json(found: Sweep, fixes: Fixes) -> dict[str, Any]:
    basis = "plan" if found.by_plan else "spec"
    return {
        "verdict": VERDICTS[found.same],
        "same": found.same,
        "vary": found.knob.name,
        "compared_by": "bits" if found.by_bits else basis,
        "groups": [
            {
                "values": each.values,
                "fingerprint": each.spec and each.spec.fingerprint,
                "status": each.status if each.spec else "unexplained",
            }
            for each in found.groups
        ],
        "fixes": [each._asdict() for each in fixes or ()],
    }
