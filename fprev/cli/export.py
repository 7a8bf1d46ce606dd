"""`fprev export`."""

from pathlib import Path

import click

from fprev.cli.shared import Exit, output_option, spec_argument

_BY_SUFFIX = {".py": "python", ".c": "c", ".cu": "cuda"}


@click.command(short_help="Write a spec as a standalone program.")
@spec_argument
@click.option(
    "--to",
    "language",
    type=click.Choice(list(_BY_SUFFIX.values())),
    help="[default: as the file's name says]",
)
@output_option("[default: standard output]")
def export(path: str, language: str | None, output: str | None) -> Exit:
    """Write SPEC as one readable source file that needs no fprev, and that tests itself when run.

    \b
    Example:
      fprev export sum.json --to c -o sum.c
    """
    from fprev.export import export_code
    from fprev.model.files import write_atomically
    from fprev.model.spec import load

    language = language or _BY_SUFFIX.get(Path(output or "").suffix)
    if language is None:
        raise click.UsageError("choose a language with --to python, c or cuda")
    code = export_code(load(path), language)
    if output:
        write_atomically(output, code.encode())
    else:
        click.echo(code, nl=False)
    return Exit.DONE
