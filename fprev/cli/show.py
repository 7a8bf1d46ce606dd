"""`fprev show`."""

import click

from fprev.cli import shared
from fprev.cli.shared import COUNT, Exit, Integers, echo, echo_json


@click.command(short_help="Print or draw a saved spec or rule.")
@shared.spec_argument
@shared.at_option
@click.option("-n", type=COUNT, help="Of a rule: show its spec for so many terms, which -o FILE.json saves.")
@click.option(
    "--subtree",
    type=Integers(),
    metavar="NODE|I,J",
    help="Draw only this node (its number follows #), or where two terms meet.",
)
@click.option("--full", is_flag=True, help="Print every part, class and output, however many.")
@shared.output_option("Write .html, .svg, .png, .pdf, .dot, .graphml or .txt. May be repeated.", "paths", multiple=True)
@shared.json_option
def show(
    path: str,
    at: tuple[int, ...] | None,
    n: int | None,
    subtree: tuple[int, ...] | None,
    full: bool,
    paths: tuple[str, ...],
    as_json: bool,
) -> Exit:
    """Print SPEC, or draw its tree. A rule is printed as pseudocode.

    \b
    Examples:
      fprev show sum.json -o sum.svg -o sum.html
      fprev show sum.json --subtree 0,127 -o first-block.png
    """
    from fprev.cli.outputs import check_outputs
    from fprev.model.loading import load_spec_or_rule
    from fprev.model.rules.rule import Rule
    from fprev.model.spec.spec import showing
    from fprev.model.system.files import check_suffix
    from fprev.render.drawing import SPEC_SUFFIXES, draw
    from fprev.render.report import report, summary

    if subtree and not paths:
        raise click.UsageError("--subtree chooses what a picture shows; add -o FILE")
    if subtree:
        suffixes = tuple(each for each in SPEC_SUFFIXES if each not in (".txt", ".graphml"))
    else:
        suffixes = SPEC_SUFFIXES if n is None else (*SPEC_SUFFIXES, ".json")
    for each in paths:
        check_suffix(each, suffixes)
    check_outputs(paths, [path])
    spec = load_spec_or_rule(path)
    if isinstance(spec, Rule):
        if n is None:
            from fprev.render.rule_report import rule_json, rule_text

            if paths or at:
                raise click.UsageError("a rule has a tree for each length; choose one with -n")
            echo_json(rule_json(spec)) if as_json else echo(rule_text(spec, full))
            return Exit.DONE
        spec = spec.spec(n)
    elif n is not None:
        raise click.UsageError("-n picks one length of a rule, and this is a spec")
    spec = spec if at is None else showing(spec, at)
    for each in paths:
        (spec if each.lower().endswith(".json") else draw(spec, subtree=subtree)).save(each)
    if as_json:
        echo_json(summary(spec))
    elif not paths:
        echo(report(spec, full))
    return Exit.DONE
