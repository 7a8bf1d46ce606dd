"""`fprev show`."""

import click

from fprev.cli.shared import Exit, Integers, at_option, echo, echo_json, json_option, output_option, spec_argument


@click.command(short_help="Print or draw a saved spec.")
@spec_argument
@at_option
@click.option(
    "--subtree",
    type=Integers(),
    metavar="NODE|I,J",
    help="Draw only this node (its number follows #), or where two terms meet.",
)
@click.option("--full", is_flag=True, help="Print every part, class and output, however many.")
@output_option("Write .html, .svg, .png, .pdf, .dot, .graphml or .txt. May be repeated.", "paths", multiple=True)
@json_option
def show(
    path: str,
    at: tuple[int, ...] | None,
    subtree: tuple[int, ...] | None,
    full: bool,
    paths: tuple[str, ...],
    as_json: bool,
) -> Exit:
    """Print SPEC, or draw its tree.

    \b
    Examples:
      fprev show sum.json -o sum.svg -o sum.html
      fprev show sum.json --subtree 0,127 -o first-block.png
    """
    from fprev.cli.outputs import check_outputs
    from fprev.model.spec.spec import load, showing
    from fprev.model.system.files import check_suffix
    from fprev.render.drawing import SPEC_SUFFIXES, draw
    from fprev.render.report import report, summary

    if subtree and not paths:
        raise click.UsageError("--subtree chooses what a picture shows; add -o FILE")
    for each in paths:
        check_suffix(each, tuple(it for it in SPEC_SUFFIXES if not (subtree and it in (".txt", ".graphml"))))
    check_outputs(paths, [path])
    spec = load(path) if at is None else showing(load(path), at)
    for each in paths:
        draw(spec, subtree=subtree).save(each)
    if as_json:
        echo_json(summary(spec))
    elif not paths:
        echo(report(spec, full))
    return Exit.DONE
