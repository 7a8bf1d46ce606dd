"""`fprev export`."""

from pathlib import Path

import click

from fprev.cli.shared import Exit, echo, output_option, spec_argument

_BY_SUFFIX = {".py": "python", ".c": "c", ".cu": "cuda", ".rs": "rust"}
#: Compilers take C and CUDA under either name.
_SUFFIXES = {"c": (".c", ".cu"), "rust": (".rs",), "python": (".py",), "numpy": (".py",), "cuda": (".c", ".cu")}


@click.command(short_help="Write a spec or a rule as a standalone program.")
@spec_argument
@click.option("--to", "language", type=click.Choice(list(_SUFFIXES)), help="[default: as the file's name says]")
@output_option("[default: standard output]")
def export(path: str, language: str | None, output: str | None) -> Exit:
    """Write SPEC, or a rule, as one readable source file that needs no fprev, and that tests itself when run.

    \b
    Example:
      fprev export sum.json --to c -o sum.c
    """
    from fprev.cli.outputs import DATA_SUFFIXES, PICTURE_SUFFIXES, check_name_fits, check_outputs
    from fprev.export import export_code
    from fprev.model.loading import load_spec_or_rule
    from fprev.model.rules.rule import Rule
    from fprev.model.system.files import check_writable, write_atomically

    language = language or _BY_SUFFIX.get(Path(output or "").suffix)
    if language is None:
        raise click.UsageError("choose a language with --to c, rust, python, numpy or cuda")
    if output:
        check_outputs([output], [path])
        check_writable(output)
        own = _SUFFIXES[language]
        others = (*PICTURE_SUFFIXES, *DATA_SUFFIXES, *(suffix for suffix in _BY_SUFFIX if suffix not in own))
        check_name_fits(output, f"a {language} program", others, ", ".join(own))
    subject = load_spec_or_rule(path)
    code = export_code(subject, language)
    if output:
        write_atomically(output, code.encode())
        if isinstance(subject, Rule):
            lengths = f"{subject.lengths[0]:,} to {subject.lengths[-1]:,}"
            click.echo(f"it takes {lengths} terms; for other lengths C returns NaN, and the others raise", err=True)
    else:
        echo(code, newline=False)
    return Exit.DONE
