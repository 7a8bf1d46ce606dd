"""The pages of a spec, a diff and a survey diff. Text from a spec is escaped here, or set as text by the script."""

import base64
import hashlib
import json
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from typing import Any

from fprev.analysis.compare.diff import Diff
from fprev.analysis.compare.surveys import SurveyDiff
from fprev.analysis.describe.arithmetic import leaf_words, node_words, unit_details
from fprev.analysis.describe.places import class_text
from fprev.model.problem.domain import Domain
from fprev.model.spec.encoding import encode_part
from fprev.model.spec.spec import Spec, alone
from fprev.model.summation.arithmetic import Step
from fprev.model.summation.folding import fold_with_bias
from fprev.model.summation.record import OutputClass
from fprev.render import run_report
from fprev.render.diff_report import case_verdict, diff_text, shown_cell, shown_classes, survey_summary, verdict_line
from fprev.render.picture.diff_scene import can_draw, diff_scene
from fprev.render.picture.painter import paint
from fprev.render.picture.scene import Scene
from fprev.render.picture.spec_scene import spec_scene
from fprev.render.report import headline, report, typical
from fprev.render.text import printable
from fprev.studies.runs.report import Report, RunCause


def spec_page(spec: Spec, subtree: int | None = None) -> str:
    facts = _table([[_text(name), _text(value)] for name, value in spec.environment.items()])
    body = [
        _picture(spec_scene(spec, subtree)),
        _explorers([("", spec, spec.outputs.class_at(*spec.domain.cell(spec.at)))]),
        f"<h2>Report</h2><pre>{escape(report(spec))}</pre><h2>Environment</h2>{facts}",
    ]
    return _page(headline(spec), body)


def diff_page(found: Diff) -> str:
    return _page(f"{found.a.label} against {found.b.label}: {verdict_line(found)}", _diff_body(found))


def survey_page(found: SurveyDiff, title: str) -> str:
    rows, sections = [], []
    for number, (name, case) in enumerate(found.cases.items()):
        verdict, why = case_verdict(case)
        cell = _text(name)
        if isinstance(case, Diff) and not case.same:
            cell = f'<a href="#case-{number}">{cell}</a>'
            sections.append(_case(number, name, case))
        rows.append([cell, f'<span class="{verdict}">{verdict}</span>', _text(why)])
    summary = escape("\n".join(map(printable, survey_summary(found))))
    return _page(title, [f'<section id="cases"><pre>{summary}</pre>{_table(rows)}</section>', *sections])


def run_page(report: Report) -> str:
    """Sources that share their kernels share a diff."""
    numbers: dict[int, int] = {}
    rows, sections = [], []
    for source in sorted(report.sources, key=lambda each: RunCause.NOT_ROUNDING not in each.causes):
        causes = _text(", ".join(source.causes))
        if source.diff:
            if id(source.diff) not in numbers:
                numbers[id(source.diff)] = len(numbers)
                title = f"{source.op} on {run_report.shapes_text(source)}"
                sections.append(_case(numbers[id(source.diff)], title, source.diff))
            causes = f'<a href="#case-{numbers[id(source.diff)]}">{causes}</a>'
        size = run_report.size_text(source.gap) if source.gap else ""
        cells = [source.module, source.op, run_report.shapes_text(source), size, source.note or ""]
        rows.append([*map(_text, cells[:2]), causes, *map(_text, cells[2:])])
    headings = ["Module", "Operator", "Causes", "Inputs", "Differs by", "Note"]
    table = f"<h2>Sources</h2>{_table(rows, headings)}" if rows else ""
    summary = f'<section id="cases"><pre>{escape(run_report.run_text(report))}</pre>{table}</section>'
    return _page(run_report.verdict_line(report), [summary, *sections])


def _case(number: int, title: str, found: Diff) -> str:
    heading = f'<h2>{_text(title)}</h2><p><a href="#cases">Back to the table</a></p>'
    return f'<section class="case" id="case-{number}">{heading}{"".join(_diff_body(found))}</section>'


def _diff_body(found: Diff) -> list[str]:
    sides = [
        (name, side.spec, side.class_number(shown_cell(found)))
        for name, side, shown in zip("AB", found.shown, shown_classes(found), strict=True)
        if side.spec and shown
    ]
    return [
        _picture(diff_scene(found)) if can_draw(found) else "",
        _explorers(sides, found.site.leaves if found.site else ()) if sides else "",
        f"<h2>Report</h2><pre>{escape(diff_text(found))}</pre>",
    ]


def _text(text: str) -> str:
    return escape(printable(text))


def _table(rows: Iterable[Iterable[str]], headings: Iterable[str] = ()) -> str:
    head = "".join(f'<th scope="col">{each}</th>' for each in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="wide"><table>{head and f"<thead><tr>{head}</tr></thead>"}<tbody>{body}</tbody></table></div>'


def _picture(scene: Scene) -> str:
    image = base64.b64encode(paint(scene, "svg")).decode()
    return f'<img alt="{_text(". ".join([scene.title, *scene.text]))}" src="data:image/svg+xml;base64,{image}">'


def _explorers(sides: list[tuple[str, Spec, int]], suggested: Iterable[int] = ()) -> str:
    """The script unfolds these trees on demand, so a million terms take no more room than their spec."""
    trees = [
        {
            "name": name,
            "length": spec.domain.length,
            "products": spec.domain.has_products,
            "shown": shown,
            "classes": [
                {"where": class_text(spec.domain, spec.outputs, number), **_folded(*_drawn(spec, number))}
                for number in range(len(spec.classes))
            ],
        }
        for name, spec, shown in sides
    ]
    data = json.dumps({"trees": trees, "suggested": list(suggested)}, separators=(",", ":")).replace("<", "\\u003c")
    return f'<div class="explorer"><script type="application/json">{data}</script></div>'


def _drawn(spec: Spec, number: int) -> tuple[Domain, OutputClass]:
    cell = spec.domain.cell(spec.at)
    return alone(spec, cell) if spec.outputs.class_at(*cell) == number else typical(spec, number)


def _folded(domain: Domain, output_class: OutputClass) -> dict[str, Any]:
    arithmetic = output_class.arithmetic
    steps = arithmetic.steps if arithmetic else ()
    parts = fold_with_bias(output_class.tree, output_class.step_of_node, domain.bias is not None)
    return {
        "parts": list(map(encode_part, parts)),
        "terms": [leaf_words(step, domain) or "as given" for step in steps],
        "additions": [[node_words(step), _details(step)] for step in steps],
        "bias": arithmetic and domain.bias and (leaf_words(arithmetic.step(domain.length), domain, True) or "as given"),
    }


def _details(step: Step) -> list[str]:
    details = unit_details(step.unit, step.roundings[0]) if step.unit else []
    details += [f"rounds to {each.format}, {each.mode}; flushes subnormals: {each.flush}" for each in step.roundings]
    return [*details, "an exact zero becomes +0"] if step.plus_zero else details


def _page(title: str, body: Iterable[str]) -> str:
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "explorer.js"))
    hashes = [base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in (style, script)]
    policy = "default-src 'none'; img-src data:; style-src 'sha256-{}'; script-src 'sha256-{}'".format(*hashes)
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">\n'
        f"<title>{_text(title)}</title><style>{style}</style></head>\n"
        f"<body><h1>{_text(title)}</h1>\n{''.join(body)}\n<script>{script}</script></body></html>\n"
    )
