"""What `fprev explain` finds, as text and as JSON."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fprev.analysis.compare.differences import Difference
from fprev.analysis.describe.order import describe_order
from fprev.analysis.describe.phrases import at_most, counted
from fprev.render.diff_report import VERDICTS, diff_json, place, shown_classes
from fprev.render.run_lead import lead_lines, meaning, module_name
from fprev.render.text import printable, table
from fprev.studies.runs.report import ONLY_CHANGES_ROUNDING, Output, Proof, Report, Source, TriedFix
from fprev.studies.runs.tensors.gaps import Gap

#: So that a report fits on one screen.
_MOST_GROUPS = _MOST_SETTINGS = 6
_MOST_MODULES = _MOST_OUTPUTS = 3
_PROOFS = {
    Proof.REPLAY: "confirmed: computed in these two ways, the real inputs give each run's real bits",
    Proof.SPECS: "seen on test inputs, but not confirmed on the real ones, so there may be other causes too",
}
#: For the keys of an environment that do not explain themselves.
_SETTING_NAMES = {"kernels": "PyTorch's instruction set", "portable": "portable mode", "threads": "the thread count"}


def groups(sources: Sequence[Source]) -> list[list[Source]]:
    """Returns like sources together, in the order of their first."""
    found: defaultdict[object, list[Source]] = defaultdict(list)
    for source in sources:
        note = None if source.proof is Proof.REPLAY and not _has_formulas(source) else source.note
        found[source.op, source.causes, source.proof, source.observed, note].append(source)
    return list(found.values())


def _has_formulas(source: Source) -> bool:
    """Whether its note names the steps that differ."""
    return bool(source.diff and source.diff.a.formula and source.diff.b.formula)


def _group_title(group: Sequence[Source]) -> str:
    first = group[0]
    shapes = len({each.shapes for each in group})
    if first.is_opaque:
        return f"{counted(len(group), 'place')} where fprev cannot follow the calls: {', '.join(first.causes)}"
    title = f"{counted(len(group), first.noun)} ({first.op})" + (f", {shapes} shapes" if shapes > 1 else "")
    return f"{title}: {', '.join(first.causes)}" if first.causes else title


def modules_text(group: Sequence[Source]) -> str:
    """Lists its modules. Layers that differ only in their numbers are named once."""
    alike: defaultdict[str, set[str]] = defaultdict(set)
    for source in group:
        name = module_name(source)
        alike[re.sub(r"(?<=\.)\d+(?![^. ])", "*", name)].add(name)
    return ", ".join(at_most([it if len(own) > 1 else min(own) for it, own in alike.items() if it], _MOST_MODULES))


def shapes_text(source: Source) -> str:
    texts = list(dict.fromkeys(", ".join("x".join(map(str, it)) or "()" for it in own) for own in source.shapes))
    return "{} in A and {} in B".format(*texts) if len(texts) == 2 else "".join(texts)


def _kernel_lines(group: Sequence[Source]) -> list[str]:
    source = next((each for each in group if each.diff), None)
    if not (source and source.diff):
        return []
    shown = zip(shown_classes(source.diff), (source.diff.a, source.diff.b), strict=True)
    words = [describe_order(each.tree, bool(side.domain.bias)) for each, side in shown if each]
    if Difference.ORDER not in source.diff.causes or len(set(words)) < 2:
        words = place(source.diff)
    lines = [f"{name}  {text}" for name, text in zip("AB", words, strict=False)]
    is_one_of_several = lines and len({each.shapes for each in group}) > 1
    return [f"with inputs of {shapes_text(source)}:", *lines] if is_one_of_several else lines


def _group_lines(group: Sequence[Source]) -> list[str]:
    first = group[0]
    modules = modules_text(group)
    details = (first.note or "").split("; ") if _has_formulas(first) else [first.note, *_kernel_lines(group)]
    lines = [modules and f"in {modules}", *details, _PROOFS.get(first.proof)]
    gaps = [each.gap for each in group if each.gap and (not each.only_rounding or not each.gap.is_small)]
    if gaps:
        lines.append(f"it differs by up to {size_text(max(gaps, key=lambda gap: gap.relative))}")
    if not first.observed:
        lines.append("the real inputs differed too, so this is known only from test inputs")
    return [_group_title(group), *(f"  {line}" for line in lines if line)]


def size_text(gap: Gap) -> str:
    scale = f"{gap.scale:,.0f}" if 10 <= gap.scale < 1e6 else f"{gap.scale:.2g}"
    return f"{gap.largest:.2g}, where values reach {scale}"


def _output_line(output: Output) -> str:
    name = f"output {output.name}".rstrip()
    if None in output.shapes:
        owner = "AB"[output.shapes[0] is None]
        return f"{name}: only {owner} has it" + ("; the recording is too old to hold it" if output.same is None else "")
    if output.has_two_dtypes:
        name += " ({} in A, and {} in B)".format(*output.dtypes)
    if output.has_two_shapes:
        name += " has the shapes {} and {}; in what they share".format(*output.shapes)
    if output.gap and not output.gap.count:
        return f"{name}: the values agree"
    if output.same or not output.gap:
        lacking = "the recording does not hold its values"
        words = {True: "agrees", None: lacking, False: f"differs; {lacking}"}
        return f"{name}: {words[output.same]}"
    line = f"{name}: {output.gap.count:,} of {output.gap.size:,} values differ, by up to {size_text(output.gap)}"
    if output.argmax:
        changed, rows = output.argmax
        line += f"; the argmax changes in {changed:,} of {counted(rows, 'row')}" if changed else "; no argmax changes"
    return line


def _closing_lines(report: Report) -> list[str]:
    causes = dict.fromkeys(cause for source in report.sources for cause in source.causes)
    lines = [f'"{cause}" means that {meaning(cause)}' for cause in causes]
    if any(report.unpaired):
        shares = (
            f"{alone:,} of {name}'s {total:,}"
            for name, alone, total in zip("AB", report.unpaired, report.calls, strict=True)
            if alone
        )
        lines.append(f"{' and '.join(shares)} calls have no counterpart in the other run, which is harmless by itself")
    if report.undecided:
        lines.append(f"{counted(report.undecided, 'more call')} had inputs that differed, and may add differences too")
    if report.why_unknown and not report.same and not lead_lines(report)[-1].endswith(report.why_unknown):
        lines.append(f"whether it is only rounding is unknown: {report.why_unknown}")
    if not report.complete:
        lines.append(f"THERE MAY BE MORE DIFFERENCES: {report.why_not_complete}")
    elif report.sources:
        lines.append("no other call makes a difference: with these forced to agree, the outputs do too")
    return lines


def _fix_row(fix: TriedFix) -> list[str]:
    if fix.sources is None or fix.cost is None:
        return [f"  {fix.fix}", f"not run: {fix.note}"]
    left = f"leaves {'at least ' if fix.note else ''}{counted(fix.sources, 'call')} differing"
    if fix.same:
        left = f"the outputs agree, though it {left}" if fix.sources else "FIXES IT"
    elif fix.gap:
        left += f"; the outputs still differ by {fix.gap.largest:.2g}"
    cost = f"{fix.cost:.2g}" if fix.cost < 1 else f"{fix.cost:.1f}"
    return [f"  {fix.fix}", f"{left}; it takes {cost} times as long"]


def _summary_lines(report: Report) -> list[str]:
    lines = []
    sides = zip("AB", report.labels, report.baselines, report.are_recordings, strict=True)
    for name, label, baseline, is_recorded in sides:
        origin = ", ".join(baseline.environment[key] for key in ("library", "hardware") if key in baseline.environment)
        lines.append(f"{name}  {label}  ({'recorded with ' * is_recorded}{origin})")
        if baseline.changes_in_pieces:
            lines.append(
                "   its compiled code was cut into pieces to see inside, and those give other bits than the whole"
            )
        if baseline.warms_up:
            lines.append("   its first run gave other bits than the later ones, which are what is compared")
    lines += at_most(_environment_lines(report), _MOST_SETTINGS)
    shown = [each for each in report.outputs if not each.same or each.has_two_shapes]
    return lines + at_most(list(map(_output_line, shown)), _MOST_OUTPUTS)


def _environment_lines(report: Report) -> list[str]:
    """The library and the processor are in the lines above. Variables come first: a user chose them."""
    libraries = {each.environment.get("library", "").partition(" ")[0] for each in report.baselines}
    lines = []
    for name, (a, b) in sorted(report.environment.items(), key=lambda entry: not entry[0].isupper()):
        is_of_one_library = len(libraries) > 1 and not (a and b) and not name.isupper()
        if name not in ("cpu", "hardware", "library") and not is_of_one_library:
            lines.append(f"{_SETTING_NAMES.get(name, name)} is {a or 'unset'} in A, and {b or 'unset'} in B")
    return lines


def run_text(report: Report, full: bool = False, fixes_follow: bool = False) -> str:
    lead = map(printable, lead_lines(report, fixes_follow))
    return "\n".join([*lead, "", *finding_lines(report, full), *fix_lines(report)])


def finding_lines(report: Report, full: bool = False) -> list[str]:
    lines = _summary_lines(report)
    found = groups(report.sources)
    shown = len(found) if full else _MOST_GROUPS
    if found:
        lines += ["", f"{counted(len(report.sources), 'place')} where the runs part, with the causes:"]
    for group in found[:shown]:
        lines += _group_lines(group)
    if rest := found[shown:]:
        causes = ", ".join(dict.fromkeys(cause for group in rest for cause in group[0].causes))
        lines.append(f"and {sum(map(len, rest)):,} more{causes and f' ({causes})'}; --full lists them")
    lines += _closing_lines(report)
    return list(map(printable, lines))


def fix_lines(report: Report) -> list[str]:
    tried = [each for each in report.fixes if each.note != ONLY_CHANGES_ROUNDING]
    lines = (
        ["this is more than rounding, so the fixes that only change rounding were not tried"]
        if len(tried) < len(report.fixes)
        else []
    )
    if tried:
        where = "the live side" if report.has_a_recording else "both sides"
        lines += [f"fixes, each run on {where}:", *table(list(map(_fix_row, tried))), *_lines_to_paste(tried[0])]
    return list(map(printable, ["", *lines] if lines else []))


def _lines_to_paste(best: TriedFix) -> list[str]:
    if not best.same:
        return ["none of these makes the outputs agree"]
    limit = "" if best.holds_by_construction else " (it is known to hold for these two runs only)"
    code = best.code.splitlines()
    if code[-1].endswith(":"):
        code.append("    ...  # run the model here")
    return [f"to make them agree{limit}, paste:", *(f"  {line}" for line in code)]


def _gap_json(gap: Gap | None) -> dict[str, Any] | None:
    if gap is None:
        return None
    largest = gap.largest if math.isfinite(gap.largest) else None  # JSON has no infinity
    return {"differing": gap.count, "values": gap.size, "largest": largest, "scale": gap.scale}


def _fix_json(fix: TriedFix) -> dict[str, Any]:
    names = "fix", "sources", "same", "cost", "note", "code", "holds_by_construction"
    return {name: getattr(fix, name) for name in names} | {"gap": _gap_json(fix.gap)}


def run_json(report: Report) -> dict[str, Any]:
    sides = zip(report.labels, report.calls, report.unpaired, report.baselines, strict=True)
    return {
        "verdict": VERDICTS[report.same],
        "same": report.same,
        "only_rounding": report.only_rounding,
        "complete": report.complete,
        "environment": dict(report.environment),
        "note": report.note,
        "sides": [
            {"run": run, "calls": calls, "unpaired": alone, "warms_up": it.warms_up, "environment": {**it.environment}}
            for run, calls, alone, it in sides
        ],
        "outputs": [
            {"name": it.name, "same": it.same, "gap": _gap_json(it.gap), "argmax_changes": it.argmax and it.argmax[0]}
            for it in report.outputs
        ],
        "sources": [
            {
                "op": each.op,
                "module": each.module,
                "causes": list(each.causes),
                "proof": each.proof,
                "observed": each.observed,
                "note": each.note,
                "shapes": each.shapes,
                "gap": _gap_json(each.gap),
                "diff": each.diff and diff_json(each.diff),
            }
            for each in report.sources
        ],
        "undecided": report.undecided,
        "fixes": list(map(_fix_json, report.fixes)),
    }
