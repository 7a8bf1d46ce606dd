"""A sweep as text and as JSON."""

from itertools import groupby
from typing import Any

import numpy as np

from fprev.analysis.compare.diff import diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.describe.order import describe_order
from fprev.model.summation.evidence import Status
from fprev.render.diff_report import VERDICTS
from fprev.render.text import printable
from fprev.studies.fixed_inputs import INPUTS
from fprev.studies.sweep import Sweep
from fprev.studies.sweep_fixes import SweepFix

Fixes = list[SweepFix] | None


def _span(values: list[str]) -> str:
    if len(values) > 2 and all(each.isdecimal() for each in values):
        gaps = set(np.diff([int(each) for each in values]).tolist())
        if len(gaps) == 1:
            return f"{values[0]}-{values[-1]}" if gaps == {1} else f"{values[0]}-{values[-1]} step {min(gaps)}"
    return ", ".join(each or "(as it is)" for each in values)


def sweep_text(found: Sweep, fixes: Fixes) -> str:
    number_of = {value: number for number, group in enumerate(found.groups, 1) for value in group.values}
    runs = [(number, _span(list(values))) for number, values in groupby(found.knob.values, number_of.__getitem__)]
    repeats = len(runs) > len(found.groups)
    lines = [f"{found.knob.name} " + " | ".join(f"{text} ({number})" if repeats else text for number, text in runs)]
    # A short sum may not show its loops yet.
    shown = [(it.values[-1], it.last) if found.by_plan else (it.values[0], it.spec) for it in found.groups]
    orders = [describe_order(spec.tree, bool(spec.domain.bias)) if spec else "no spec" for _, spec in shown]
    for number, group in enumerate(found.groups, 1):
        spec = group.spec
        line = f"  {number}. {found.knob.name}={shown[number - 1][0]}: {orders[number - 1]}"
        if spec and len(spec.classes) > 1:
            line += f" (and {len(spec.classes) - 1} more class(es) of outputs)"
        if group.causes and orders.index(orders[number - 1]) == number - 1:
            line += f"; differs from 1 in {', '.join(group.causes)}"
        line += _from_its_like(found, orders, number - 1)
        lines.append(line if group.status is Status.EXACT else f"{line} [{group.status}]")
    closing = {
        True: "invariant: no output changes with the value",
        False: f"not invariant: {len(found.groups)} behaviours",
        None: "unknown: what was found agrees, but some spec is not exact",
    }
    if found.by_bits:
        lines.append(f"compared by their bits on {INPUTS} fixed inputs, since no spec replays: {found.by_bits}")
        closing[None] = "unknown: no difference on these inputs, which says nothing of others"
    by = "where the target's rule changes" if found.by_rule else "the plan of each tree"
    lines.append(f"grouped by {by}, since the number of terms varies" if found.by_plan else closing[found.same])
    return "\n".join(map(printable, lines + ([] if fixes is None else _fix_lines(fixes, len(found.groups)))))


def _from_its_like(found: Sweep, orders: list[str], at: int) -> str:
    """What tells a behaviour from an earlier one whose order reads the same."""
    like = orders.index(orders[at])
    ours, theirs = found.groups[at].spec, found.groups[like].spec
    if like == at or not (ours and theirs):
        return ""
    difference = diff(theirs, ours)
    causes = [each for each in difference.causes if each is not Difference.SHAPE]
    where = f", as in output {difference.output}" if difference.output and causes else ""
    return f"; differs from {like + 1} in {', '.join(causes) or 'its length' * found.by_plan or 'its spec'}{where}"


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
    return {
        "verdict": VERDICTS[found.same],
        "same": found.same,
        "vary": found.knob.name,
        "compared_by": "bits" if found.by_bits else "plan" if found.by_plan else "spec",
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
