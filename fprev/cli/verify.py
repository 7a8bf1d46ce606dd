"""`fprev verify`."""

from pathlib import Path
from typing import Any

import click

from fprev.cli.shared import Exit, echo, echo_json, json_option, probing, target_options


@click.command(short_help="Check that a target still gives a spec's bits.")
@click.argument("path", metavar="SPEC")
@click.argument("target")
@target_options
@click.option("--seed", default=1, show_default=True, help="Of the checks.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Where to save an input that fails.  [default: a new mismatch file here]",
)
@json_option
def verify(path: str, target: str, output: str | None, as_json: bool, **options: Any) -> Exit:
    """Run the checks that make a spec exact against TARGET, at the spec's shape and dtypes.

    The device, layout and settings are the spec's unless given. `fprev replay` reads the saved input.

    \b
    Example:
      fprev verify sum.json numpy.sum
    """
    from fprev.model.spec import load
    from fprev.probe import verifying
    from fprev.targets.data_files import check_array_path, operand_names, suffix_for, write_arrays

    spec = load(path)
    formats = [format for _, _, format in spec.domain.operands]
    if output:
        check_array_path(output, formats)
    with probing("verify") as progress:
        outcome = verifying.verify(spec, target, progress=progress, **options)
    mismatch = outcome.mismatch
    findings: dict[str, Any] = {
        "matches": bool(outcome),
        "calls": outcome.calls,
        "checks": dict(outcome.checks),
        "mismatch": None,
    }
    text = f"matches: {sum(outcome.checks.values()):,} checks passed in {outcome.calls:,} calls"
    if mismatch:
        output = output or _unused_name(suffix_for(formats))
        findings["mismatch"] = {
            "check": mismatch.check,
            "output": list(mismatch.output),
            "outputs": mismatch.outputs,
            "got": mismatch.got.hex(),
            "expected": mismatch.expected.hex(),
            "file": output,
        }
        where = f"{mismatch.outputs:,} output(s) differ; at {mismatch.output}, " * bool(mismatch.output)
        values = f"the target gives {mismatch.got!r} and the spec {mismatch.expected!r}"
        text = f"MISMATCH in the {mismatch.check} check: {where}{values}"
    if as_json:
        echo_json(findings)
    else:
        echo(text)
    if mismatch and output:
        write_arrays(output, dict(zip(operand_names(spec.domain), mismatch.operands, strict=True)))
        echo(f"the input is saved in {output}", err=as_json)
    return Exit.MISMATCH if mismatch else Exit.DONE


def _unused_name(suffix: str) -> str:
    number = 1
    while Path(name := f"mismatch-{number}{suffix}").exists():
        number += 1
    return name
