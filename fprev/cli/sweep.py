"""`fprev sweep`."""

from pathlib import Path
from typing import Any

import click

from fprev.cli import shared
from fprev.cli.shared import VERDICT_EXITS, Exit, echo, echo_json, probing


@click.command(short_help="Find where a target's behaviour changes.")
@shared.target_argument()
@click.option("--vary", required=True, metavar="NAME=VALUES", help="Such as m=1..64, threads=1,2 or MKL_CBWR=,AVX2.")
@shared.domain_options
@shared.input_options
@shared.target_options
@shared.env_option
@click.option("--try-fixes", is_flag=True, help="Try the library's known switches, and padding.")
@shared.output_option("Save one spec for each group in this folder.", metavar="DIR")
@shared.json_option
@shared.verbose_option
def sweep(
    target: str, vary: str, variables: dict[str, str], try_fixes: bool, output: str | None, as_json: bool, **given: Any
) -> Exit:
    """Group the values of one knob by the behaviour that they give TARGET.

    NAME is a dimension (m, k, n), dtype, layout, device, alignment (in bytes), a backend's setting, or an environment
    variable. Values are separated by commas, or by semicolons if they hold commas; FROM..TO[:STEP] is a range.
    With --input, a dimension is x0, x1, y0 and so on, and x1,y1=8,16 varies two together. A target with no spec is
    compared by its bits on fixed inputs. Exit status: 0 invariant; 1 not; 3 unknown.

    \b
    Example:
      fprev sweep torch.linear --shape 1,1000,64 --vary m=1..64 --try-fixes
    """
    from fprev.cli.outputs import check_outputs
    from fprev.model.system.files import make_folder
    from fprev.render.sweep_report import sweep_json, sweep_text
    from fprev.studies import sweep as sweeping
    from fprev.studies import sweep_fixes
    from fprev.targets.options import Options

    knob = sweeping.Knob.parse(vary)
    options = Options(**given)
    if output:
        check_outputs(Path(output).glob("group-*.json"), targets=[target])
        make_folder(output)
    with probing("sweep") as progress:
        found = sweeping.sweep(target, options, knob, variables, progress)
        fixable = try_fixes and found.same is False and not found.by_plan
        fixes = list(sweep_fixes.try_fixes(target, options, found, variables, progress)) if fixable else None
    if as_json:
        echo_json(sweep_json(found, fixes))
    else:
        echo(sweep_text(found, fixes))
    for number, group in enumerate(found.groups, 1):
        if output and group.spec:
            group.spec.save(Path(output, f"group-{number}.json"))
    return VERDICT_EXITS[found.same]
