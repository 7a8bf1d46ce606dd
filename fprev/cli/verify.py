"""`fprev verify`."""

from typing import Any

import click

from fprev.cli.shared import (
    Exit,
    echo,
    echo_json,
    json_option,
    output_option,
    probing,
    seed_option,
    spec_argument,
    target_argument,
    target_options,
    verbose_option,
)


@click.command(short_help="Check that a target still gives a spec's bits.")
@spec_argument
@target_argument()
@target_options
@click.option(
    "--repeat", default=1, metavar="N", help="Run N rounds of new inputs, to find a fault that comes and goes."
)
@seed_option(1, "Of the checks.")
@output_option("Where to save an input that fails.  [default: a new mismatch file here]")
@json_option
@verbose_option
def verify(path: str, target: str, repeat: int, seed: int, output: str | None, as_json: bool, **options: Any) -> Exit:
    """Run the checks that make a spec exact against TARGET, at the spec's shape and dtypes.

    The device, layout and settings are the spec's unless given. `fprev replay` reads the saved input. A rule is
    checked at the lengths most likely to break it, and at others that the seed picks.

    \b
    Example:
      fprev verify gpu.json torch.matmul --repeat 100
    """
    from fprev.cli.failing_input import check_failing_input_path, save_failing_input
    from fprev.cli.outputs import check_outputs
    from fprev.model.loading import load_spec_or_rule
    from fprev.model.rules.rule import Rule
    from fprev.model.spec.spec import require_arithmetic
    from fprev.probe import verifying
    from fprev.render.verify_report import verification_json, verification_text
    from fprev.targets.options import Options
    from fprev.targets.request import request_like

    check_outputs([output], [path], [target])
    if not isinstance(stored := load_spec_or_rule(path), Rule):
        require_arithmetic(stored, "verify")
    check_failing_input_path(stored.domain, output)
    with probing("verify") as progress:
        if isinstance(stored, Rule):
            outcome = verifying.verify(stored, target, seed=seed, repeat=repeat, progress=progress, **options)
            spec = stored.spec(outcome.lengths[-1] if outcome.mismatch else outcome.lengths[0])
        else:
            spec = stored
            request = request_like(spec.domain, target, Options(**options))
            outcome = verifying.verify_request(spec, request, seed, repeat, progress)
            if request.rank:
                return Exit.DONE
    saved = save_failing_input(spec.domain, outcome.mismatch.operands, output) if outcome.mismatch else None
    if as_json:
        echo_json(verification_json(outcome, saved) | {"spec_status": spec.evidence.status})
    else:
        echo(verification_text(spec, outcome, saved))
    return Exit.DONE if outcome else Exit.MISMATCH
