"""`fprev rule`."""

from typing import Any

import click

from fprev.cli import completion
from fprev.cli.shared import (
    COUNT,
    Exit,
    echo,
    echo_json,
    json_option,
    output_option,
    probing,
    refusal_json,
    seed_option,
    target_argument,
    target_options,
    verbose_option,
)
from fprev.model.errors import UnexplainedError


@click.command(short_help="Find how a sum, dot product, softmax or variance adds at every length.")
@target_argument()
@click.option("--up-to", type=COUNT, default="1,000,000", show_default=True, help="The longest length.")
@click.option("--dtype", shell_complete=completion.dtypes, help="Of the operands.  [default: float32]")
@click.option("--out-dtype", shell_complete=completion.dtypes, help="A result type to ask the library for.")
@click.option("--op", help="sum or dot, where a signature does not tell.")
@target_options
@seed_option(0, "Of the lengths and the checks.")
@output_option("Save the rule.")
@json_option
@verbose_option
def rule(target: str, output: str | None, as_json: bool, **options: Any) -> Exit:
    """Find a small program that gives the spec of TARGET at every length, and try to break it.

    `show`, `replay`, `verify`, `diff` and `export` take the file. Exit status: 0 it holds up to the longest length;
    3 it holds over only part of the range, or there is none.

    \b
    Example:
      fprev rule numpy.sum --up-to 1e6 -o sum.json
    """
    from fprev.cli.outputs import CODE_SUFFIXES, DATA_SUFFIXES, PICTURE_SUFFIXES, check_name_fits, check_outputs
    from fprev.model.system.files import check_writable
    from fprev.render.rule_report import rule_json, rule_text
    from fprev.studies.rules.rule_finder import find_rule

    check_outputs([output], targets=[target])
    if output:
        check_writable(output)
        check_name_fits(output, "a rule", (*PICTURE_SUFFIXES, *DATA_SUFFIXES, *CODE_SUFFIXES), ".json")
    try:
        with probing("rule") as progress:
            found = find_rule(target, progress=progress, **options)
    except UnexplainedError as error:
        if as_json:
            echo_json(refusal_json(error))
        raise
    if as_json:
        echo_json(rule_json(found))
    else:
        echo(rule_text(found))
    if output:
        found.save(output)
    return Exit.UNKNOWN if found.evidence.reason else Exit.DONE
