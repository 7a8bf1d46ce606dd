"""`fprev diff`."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from fprev.cli.shared import (
    VERDICT_EXITS,
    Exit,
    echo,
    echo_json,
    file_option,
    json_option,
    output_option,
    probing,
    target_argument,
    verbose_option,
)
from fprev.cli.sides import check_outputs_of_sides, is_follower, resolve_sides, side_options
from fprev.model.errors import FprevError


@click.command(short_help="Say why two computations differ.")
@target_argument("a")
@target_argument("b")
@side_options
@file_option("--witness", "witness_path", help="Save the witness, in A's shapes.")
@output_option(
    "Draw where they part, as .html, .svg, .png, .pdf or .dot; for surveys, .html. May be repeated.",
    "paths",
    multiple=True,
)
@click.option(
    "--shared-outputs",
    is_flag=True,
    help="Exit with 0 if only the batch differs, and the outputs that both have agree.",
)
@json_option
@verbose_option
def diff(
    a: str,
    b: str,
    witness_path: str | None,
    paths: tuple[str, ...],
    shared_outputs: bool,
    as_json: bool,
    **options: Any,
) -> Exit:
    """Compare A and B: two specs, two live targets, one of each, two rules, or two surveys.

    A live target beside a spec takes that spec's shape and dtypes. To give one side its own value, put a- or b- before
    device, backend, layout, dtype, shape, input, set, env or python. Exit status: 0 same; 1 different; 3 unknown.

    \b
    Examples:
      fprev diff numpy.sum torch.sum -n 1000
      fprev diff torch.matmul torch.matmul --b-env MKL_CBWR=COMPATIBLE
      fprev diff 'x.sum(0)' 'x.T.copy().sum(1)' --input 1000,3
      fprev diff laptop/ server/
    """
    from fprev.model.spec.documents import is_rule
    from fprev.model.system.files import check_suffix
    from fprev.render import diff_report
    from fprev.render.drawing import DIFF_SUFFIXES, draw
    from fprev.studies.live import diff_of
    from fprev.targets.data_files import check_array_path, write_arrays

    if any(map(os.path.isdir, (a, b))):
        if witness_path or shared_outputs or any(options.values()):
            raise FprevError("two surveys take only -o FILE.html and --json; for a witness, name two of their files")
        return _diff_surveys(a, b, paths, as_json)
    if all(is_rule(Path(each)) for each in (a, b)):
        if witness_path or paths or shared_outputs or any(options.values()):
            raise FprevError("two rules take only --json; for more, compare their specs from `fprev show RULE -n N`")
        return _diff_rules(a, b, as_json)
    check_outputs_of_sides([witness_path, *paths], [a, b], options)
    for path in paths:
        check_suffix(path, DIFF_SUFFIXES)
    with probing("diff") as progress, ExitStack() as workers:
        resolved = resolve_sides([a, b], options, workers)
        if witness_path:
            check_array_path(witness_path, [format for _, _, format in resolved[0].domain.operands])
        found = diff_of(resolved, progress)
        # Its size may call a live side, so the report is made while their processes last, and on every rank.
        report = diff_report.sized_diff_json(found) if as_json else diff_report.diff_text(found)
    if is_follower(resolved):
        return Exit.DONE
    _echo_report(report)
    if witness_path and found.witness:
        write_arrays(witness_path, dict(zip(found.a.domain.operand_names, found.witness, strict=True)))
    for path in paths:
        draw(found).save(path)
    return VERDICT_EXITS[found.same_where_shared if shared_outputs else found.same]


def _echo_report(report: str | dict[str, Any]) -> None:
    if isinstance(report, str):
        echo(report)
    else:
        echo_json(report)


def _diff_rules(a: str, b: str, as_json: bool) -> Exit:
    from fprev.analysis.compare.diff import diff as compare
    from fprev.model.loading import load
    from fprev.render.rule_report import rule_diff_json, rule_diff_text

    found = compare(load(a), load(b))
    _echo_report(rule_diff_json(found) if as_json else rule_diff_text(found))
    return VERDICT_EXITS[found.same]


def _diff_surveys(a: str, b: str, paths: tuple[str, ...], as_json: bool) -> Exit:
    from fprev.analysis.compare.surveys import Survey, diff_surveys
    from fprev.cli.outputs import check_outputs
    from fprev.model.system.files import check_suffix, write_atomically
    from fprev.render import survey_report

    check_outputs(paths, [*Path(a).glob("*.json"), *Path(b).glob("*.json")])
    for path in paths:
        check_suffix(path, (".html",))
    found = diff_surveys(Survey.open(a), Survey.open(b))
    _echo_report(survey_report.survey_diff_json(found) if as_json else survey_report.survey_diff_text(found))
    for path in paths:
        from fprev.render.page.html import survey_page

        names = [Path(each).resolve().name for each in (a, b)]
        write_atomically(path, survey_page(found, "{} (A) against {} (B)".format(*names)).encode())
    return VERDICT_EXITS[found.same]
