"""The pages of a spec, a diff, a survey diff and a model."""

from collections import defaultdict

from fprev.analysis.compare.diff import Diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.surveys import SurveyDiff
from fprev.analysis.describe.steps import distinct_sums
from fprev.model.spec.spec import Spec
from fprev.model.summation.tree import Tree
from fprev.render import run_report
from fprev.render.diff_report import diff_text, side_title, verdict_line
from fprev.render.page.explorer import Column, class_view, explorer, figure
from fprev.render.page.markup import dotted, listing, page, paragraphs, table, text
from fprev.render.picture.diff_scene import can_draw, diff_scene, drawn_specs, shows_steps
from fprev.render.picture.formula_scene import steps_pane
from fprev.render.report import class_lines, headline, verdict
from fprev.render.report import report as spec_report
from fprev.render.run_lead import lead_lines
from fprev.render.survey_report import case_size, case_verdict, survey_summary
from fprev.studies.runs.report import Report, Source

#: Of one side's classes: on a page of its own, and among the many cases of a survey or a model.
_MOST_PICTURES = 24
_MOST_PICTURES_IN_A_CASE = 4


def page_of(subject: Spec | Diff | Report, subtree: int | None) -> str:
    if isinstance(subject, Spec):
        return _formula_page(subject) if subject.formula else _spec_page(subject, subtree)
    if isinstance(subject, Report):
        return _run_page(subject)
    title = f"{subject.a.label} against {subject.b.label}: {verdict_line(subject)}"
    return page(title, [_diff_body(subject, _MOST_PICTURES)])


def _spec_page(spec: Spec, subtree: int | None) -> str:
    column = Column(spec)
    if subtree is not None:
        column = Column(spec, view=class_view(spec, subtree), terms=_meeting_at(spec.tree, subtree))
    body = [paragraphs([verdict(spec)]), explorer([column], _MOST_PICTURES)]
    if classes := class_lines(spec):
        body.append(f"<h2>Outputs</h2>{listing(classes)}")
    return page(headline(spec), [*body, _environment(spec)])


def _formula_page(spec: Spec) -> str:
    body = [listing(spec_report(spec).splitlines()[1:]), figure(steps_pane(spec, []), "The steps")]
    for step, own in distinct_sums(spec)[:_MOST_PICTURES]:
        body.append(f"<h2>{text(f'Step {step.number}: {step.node.label}')}</h2>")
        body.append(explorer([Column(own)], _MOST_PICTURES_IN_A_CASE))
    return page(headline(spec), [*body, _environment(spec)])


def _environment(spec: Spec) -> str:
    facts = [f"{name}: {value}" for name, value in spec.environment.items()]
    return f"<h2>Environment</h2>{listing(facts)}" if facts else ""


def _meeting_at(tree: Tree, node: int) -> tuple[int, ...]:
    """Returns two terms that meet in an addition, or the term itself."""
    return tuple(map(tree.first_leaf, tree.children(node)[:2] or [node]))


def survey_page(found: SurveyDiff, title: str) -> str:
    rows = []
    sections = []
    for number, (name, case) in enumerate(found.cases.items()):
        outcome, why = case_verdict(case)
        cell = text(name)
        if isinstance(case, Diff) and not case.same:
            cell = f'<a href="#case-{number}">{cell}</a>'
            sections.append(_case(number, name, case))
        rows.append([cell, f'<span class="{outcome}">{outcome}</span>', text(why), text(case_size(case))])
    cases = table(["Case", "Verdict", "Why", "Size"], rows)
    return page(title, [f'<section id="cases">{listing(survey_summary(found))}{cases}</section>', *sections])


def _run_page(report: Report) -> str:
    sharing: defaultdict[int, list[int]] = defaultdict(list)  # sources that share their kernels share a diff
    marks = _marks(report)
    rows = []
    for row, source in enumerate(report.sources):
        causes = text(", ".join(source.causes))
        if source.diff:
            sharing[id(source.diff)].append(row)
            causes = f'<a href="#case-{sharing[id(source.diff)][0]}">{causes}</a>'
        module = " ".join([dotted(source.module), *(f"<mark>{each}</mark>" for each in marks[row])])
        size = run_report.size_text(source.gap) if source.gap else ""
        rows.append(
            [module, dotted(source.op), causes, *map(text, [run_report.shapes_text(source), size, source.note or ""])]
        )
    headings = ["Module", "Operator", "Causes", "Inputs", "Differs by", "Note"]
    body = [f'<div class="lead">{paragraphs(lead_lines(report))}</div>', listing(run_report.finding_lines(report))]
    if fixes := run_report.fix_lines(report):
        body.append("<h2>Fixes</h2>" + _marked_fixes(report, fixes[1:]))
    if rows:
        body.append(f"<h2>Every place where the runs part</h2>{table(headings, rows)}")
    sections = [_case_of_sources(own[0], [report.sources[row] for row in own]) for own in sharing.values()]
    return page(" against ".join(report.labels), [f'<section id="cases">{"".join(body)}</section>', *sections])


def _marks(report: Report) -> defaultdict[int, list[str]]:
    """Returns words for the rows that matter most."""
    marks = defaultdict(list)
    if report.only_rounding and report.complete:
        marks[0].append("starts here")
    elif report.sources and not report.sources[0].only_rounding:
        marks[0].append("look here first")
    gaps = {row: source.gap.relative for row, source in enumerate(report.sources) if source.gap}
    if len(gaps) > 1:
        marks[max(gaps, key=gaps.__getitem__)].append("largest for its values")
    return marks


def _marked_fixes(report: Report, lines: list[str]) -> str:
    best = report.fixes[0]
    return (f"<p><mark>this works</mark> {text(best.fix)}</p>" if best.same else "") + listing(lines)


def _case_of_sources(row: int, sources: list[Source]) -> str:
    first = sources[0]
    assert first.diff
    modules = run_report.modules_text(sources)
    title = f"{first.op} on {run_report.shapes_text(first)}"
    return _case(row, f"{modules}: {title}" if modules else title, first.diff)


def _case(row: int, title: str, found: Diff) -> str:
    heading = f'<h2>{text(title)}</h2><p><a class="back" href="#row-{row}">Back to the table</a></p>'
    return f'<section class="case" id="case-{row}">{heading}{_diff_body(found, _MOST_PICTURES_IN_A_CASE)}</section>'


def _diff_body(found: Diff, most_pictures: int) -> str:
    """Returns a diff's report, and below it the tree of each side that has one."""
    if shows_steps(found):
        figures = (paragraphs(pane.heading) + figure(pane, "The steps") for pane in diff_scene(found).panels)
        return listing(diff_text(found).splitlines()) + "<h2>Steps</h2>" + "".join(figures)
    panes = diff_scene(found).panels if can_draw(found) else []
    views = [paragraphs(pane.heading[1:]) + figure(pane) for pane in panes] or ["", ""]
    columns = [_column(found, index, spec, views[index]) for index, spec in enumerate(drawn_specs(found)) if spec]
    trees = f"<h2>Trees</h2>{explorer(columns, most_pictures)}" if columns else ""
    return listing(diff_text(found).splitlines()) + trees


def _column(found: Diff, index: int, spec: Spec, view: str) -> Column:
    """Returns one side, opened at the place where the two part."""
    name = "AB"[index]
    column = Column(spec, name, f"{name}  {side_title((found.a, found.b)[index])}", view)
    if not (site := found.site) or site.is_ending:
        return column._replace(at_ending=site is not None)
    terms = sorted(site.leaves) if site.cause is Difference.ORDER else _meeting_at(spec.tree, site.nodes[index])
    return column._replace(terms=tuple(map(int, terms)))
