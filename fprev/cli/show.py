"""`fprev show`."""

from dataclasses import replace

import click

from fprev.cli.shared import Exit, at_option, echo, echo_json, json_option


@click.command(short_help="Print or draw a saved spec.")
@click.argument("path", metavar="SPEC")
@at_option
@click.option("--full", is_flag=True, help="Print every part and class, however many.")
@click.option(
    "-o",
    "--output",
    "paths",
    multiple=True,
    metavar="FILE",
    help="Write .svg, .png, .pdf, .dot, .graphml or .txt.",
)
@json_option
def show(path: str, at: tuple[int, ...] | None, full: bool, paths: tuple[str, ...], as_json: bool) -> Exit:
    """Print SPEC, or draw its tree.

    \b
    Example:
      fprev show sum.json -o sum.svg
    """
    from fprev.model.spec import load
    from fprev.render.pictures import check_picture_path, write_picture
    from fprev.render.report import report, summary

    for each in paths:
        check_picture_path(each)
    spec = load(path)
    if at is not None:
        spec = replace(spec, at=spec.domain.output(*spec.domain.cell(at)))
    for each in paths:
        write_picture(spec, each)
    if as_json:
        echo_json(summary(spec))
    elif not paths:
        echo(report(spec, full))
    return Exit.DONE
