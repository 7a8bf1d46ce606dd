"""`fprev survey`."""

import click

from fprev.cli.shared import Exit, echo, echo_json, env_option, json_option, probing


@click.command(short_help="Record a standard set of specs, to compare machines.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder. An interrupted survey in it resumes.")
@click.option("--device", default="cpu", show_default=True, help="Such as cpu or cuda, or a GPU for sim.")
@click.option("--backend", "backends", multiple=True, help="Only this backend. May be repeated.")
@env_option
@json_option
def survey(output: str, device: str, backends: tuple[str, ...], variables: dict[str, str], as_json: bool) -> Exit:
    """Reveal sum, dot, matvec and matmul, in four dtypes, for every backend that has the device.

    A case that fails is recorded with its error. `fprev diff` compares two such folders.

    \b
    Example:
      fprev survey -o laptop/
    """
    from fprev.analysis.survey import record
    from fprev.render.report import printable

    with probing("survey") as progress:
        found = record(output, device.lower(), backends, variables, progress)
    cases = {
        name: {"status": "failed" if error else found.spec(name).evidence.status, "error": error}
        for name, error in found.cases.items()
    }
    if as_json:
        echo_json({"folder": output, "cases": cases})
        return Exit.DONE
    for name, case in cases.items():
        echo(printable(f"{name:26} {case['status']}  {case['error'] or ''}".rstrip()))
    return Exit.DONE
