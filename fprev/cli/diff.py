"""`fprev diff`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from fprev.cli.shared import (
    VERDICT_EXITS,
    Exit,
    echo,
    echo_json,
    json_option,
    probing,
)
from fprev.cli.sides import is_follower, open_sides, side_options
from fprev.model.errors import FprevError


@click.command(short_help="Say why two computations differ.")
@click.argument("a")
@click.argument("b")
@side_options
@click.option("--witness", "witness_path", metavar="FILE", help="Save the witness, in A's shapes.")
@click.option("-o", "--output", metavar="FILE", help="Draw where they part, as .svg, .png, .pdf or .dot.")
@json_option
def diff(a: str, b: str, witness_path: str | None, output: str | None, as_json: bool, **options: Any) -> Exit:
    """Compare A and B: two specs, two live targets, one of each, or two surveys.

    A live target beside a spec takes that spec's shape and dtypes. To give one side its own value, put a- or b- before
    device, backend, layout, dtype, shape, set, env or python. Exit status: 0 same; 1 different; 3 unknown.

    \b
    Examples:
      fprev diff numpy.sum torch.sum -n 1000
      fprev diff torch.matmul torch.matmul --b-env MKL_CBWR=COMPATIBLE
      fprev diff laptop/ server/
    """
    from fprev.analysis.diff import diff_sides
    from fprev.render import diff_report
    from fprev.render.diff_drawing import draw_diff
    from fprev.render.pictures import GRAPH_SUFFIXES, check_picture_path, write_graph
    from fprev.targets.data_files import write_arrays

    if Path(a).is_dir() or Path(b).is_dir():
        if output or witness_path:
            raise FprevError("a picture or a witness needs two specs; name two of the surveys' files")
        return _diff_surveys(a, b, as_json)
    if output:
        check_picture_path(output, GRAPH_SUFFIXES)
    with probing("diff") as progress, ExitStack() as workers:
        found = diff_sides(*open_sides([a, b], options, workers, progress))
    if is_follower([found.a, found.b]):
        return Exit.DONE
    if as_json:
        echo_json(diff_report.diff_json(found))
    else:
        echo(diff_report.diff_text(found))
    if witness_path and found.witness:
        write_arrays(witness_path, dict(zip(found.a.domain.operand_names, found.witness, strict=True)))
    if output:
        write_graph(draw_diff(found), output)
    return VERDICT_EXITS[found.same]


def _diff_surveys(a: str, b: str, as_json: bool) -> Exit:
    from fprev.analysis.survey import Survey, diff_surveys
    from fprev.render import diff_report

    found = diff_surveys(Survey.open(a), Survey.open(b))
    if as_json:
        echo_json(diff_report.survey_diff_json(found))
    else:
        echo(diff_report.survey_diff_text(found))
    return VERDICT_EXITS[found.same]
