"""The findings of `fprev error` and `fprev check`, as text, as JSON and as a plot."""

import io
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from typing import Any

from fprev.analysis.compare.sides import Side
from fprev.analysis.describe.phrases import counted
from fprev.model.spec.encoding import encode_domain
from fprev.model.spec.spec import Spec
from fprev.render.diff_report import side_title
from fprev.render.text import printable, table
from fprev.studies.check import Check
from fprev.studies.true_error import Measurement

_VERDICTS = {True: "passed", False: "failed", None: "inconclusive"}


def _json_number(value: float | None) -> float | str | None:
    return value if value is None or math.isfinite(value) else str(value)


def _figure(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def _measurement_lines(found: Measurement) -> list[str]:
    headings = ["", "median ulps", "most ulps", "most absolute", "relative error", "relative bound"]
    rows = [[name, *map(_figure, astuple(each))] for name, each in zip("AB", found.sides, strict=False)]
    if found.values:  # a single result is shown in place of its median
        headings[1:4] = "result", "ulps", "absolute error"
        for row, value in zip(rows, found.values[1:], strict=True):
            row[1] = repr(value)
        rows.insert(0, ["exact", repr(found.values[0])])
    lines = table([headings, *rows])
    if not found.wins:
        return lines
    if found.better is None:
        return [*lines, "no clear difference" if any(found.wins) else "equally accurate"]
    counts = f" (closer on {found.wins[found.better]:,}, further on {found.wins[1 - found.better]:,})"
    return [*lines, f"{'AB'[found.better]} is more accurate{counts if found.results > 1 else ''}"]


def error_text(sides: Sequence[Side], measurements: Sequence[Measurement]) -> str:
    lines = []
    for name, side in zip("AB", sides, strict=False):
        lines.append(f"{name}  {side_title(side)}")
        if not side.exact:
            lines.append(f"   {'partial' if side.replays else 'no bound'}: {side.reason}")
    if reference := measurements[0].reference:
        lines.append(f"measured against {reference}")
    for found in measurements:
        results = counted(found.results, "sampled result" if found.sampled else "result")
        condition = "" if found.condition is None else f", condition number {_figure(found.condition)}"
        lines += ["", f"{found.data}: {results}{condition}"]
        lines += [f"  {line}" for line in _measurement_lines(found)]
    return "\n".join(map(printable, lines))


def error_json(sides: Sequence[Side], measurements: Sequence[Measurement]) -> dict[str, Any]:
    return {
        "targets": [side.label for side in sides],
        "shape": list(sides[0].domain.shape),
        **({"reference": measurements[0].reference} if measurements[0].reference else {}),
        "measurements": [
            {
                "data": found.data,
                "results": found.results,
                "sampled": found.sampled,
                "condition_number": _json_number(found.condition),
                "sides": [{name: _json_number(value) for name, value in asdict(each).items()} for each in found.sides],
                "wins": found.wins,
                "more_accurate": None if found.better is None else "AB"[found.better],
                "exact": found.values and found.values[0].hex(),
                "values": found.values and [value.hex() for value in found.values[1:]],
            }
            for found in measurements
        ],
    }


def error_plot(labels: Sequence[str], by_length: Mapping[int, Sequence[Measurement]], format: str) -> bytes:
    """Returns a picture of the error against the number of terms, with a panel for each distribution."""
    from matplotlib.figure import Figure

    panels = list(zip(*by_length.values(), strict=True))
    figure = Figure(figsize=(3.2 * len(panels), 3.8), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels, strict=True):
        for index, label in enumerate(labels):
            for name, words, line in (("relative", "error", "-"), ("relative_bound", "bound", ":")):
                values = [getattr(found.sides[index], name) or math.nan for found in panel]
                text = f"{'AB'[index]} {printable(label)[:40]}: {words}"
                axes.plot(list(by_length), values, f"C{index}{'os'[index]}{line}", markersize=4, label=text)
        axes.set(xscale="log", xlabel="terms", title=panel[0].data)
        axes.grid(alpha=0.3)
    first = figure.axes[0]
    first.set(ylabel="relative error")
    if any(side.relative or side.relative_bound for panel in panels for found in panel for side in found.sides):
        first.set(yscale="log")
    legend = figure.legend(*first.get_legend_handles_labels(), loc="outside lower center", ncols=2 * len(labels))
    for entry in legend.get_texts():
        entry.set_parse_math(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format)
    return buffer.getvalue()


def _standard(found: Check) -> str:
    return f"the tree of {found.standard.fingerprint}" if isinstance(found.standard, Spec) else str(found.standard)


def _conclusion(found: Check) -> str:
    if found.passed:
        return "passed"
    if found.passed is False:
        advice = "If it is meant to round so much, declare --accumulator, --inputs, --truncates, --flushes"
        return "FAILED" if isinstance(found.standard, Spec) else f"FAILED. {advice}"
    if isinstance(found.standard, Spec) and not found.standard.exact:
        return "inconclusive: nothing is wrong, but the spec is partial"
    return "inconclusive: on ordinary inputs the bound is as large as the result. Try fewer terms, or --spec"


def check_text(label: str, found: Check) -> str:
    rows = [["input", "runs", "verdict", "error/bound"]]
    trials_of = defaultdict(list)
    for each in found.trials:
        share = "" if each.share is None else f"{each.share:.2g}"
        rows.append([each.name, f"{each.inputs:,}", _VERDICTS[each.passed], share])
        trials_of[each.note].append(each.name)
    notes = [f"{', '.join(names)}: {note}" for note, names in trials_of.items() if note]
    heading = [f"{label}  {found.domain.dtype_text}  {found.domain.shape_text}", f"held to {_standard(found)}"]
    return "\n".join(map(printable, [*heading, "", *table(rows), "", *notes, _conclusion(found)]))


def check_json(label: str, found: Check) -> dict[str, Any]:
    return {
        "target": label,
        "verdict": _VERDICTS[found.passed],
        "passed": found.passed,
        "domain": encode_domain(found.domain),
        "held_to": _standard(found),
        "calls": found.calls,
        "trials": [
            {
                "name": each.name,
                "verdict": _VERDICTS[each.passed],
                "inputs": each.inputs,
                "share_of_bound": _json_number(each.share),
                "note": each.note,
            }
            for each in found.trials
        ],
    }
