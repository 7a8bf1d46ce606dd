"""`fprev check` and `fprev verify`, which try a live target on many inputs, and save the first that fails."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fprev.cli import shared
from fprev.cli.shared import VERDICT_EXITS, Exit, echo, echo_json, note, probing
from fprev.model.errors import FprevError

if TYPE_CHECKING:
    from fprev.model.problem.domain import Domain

_failing_input_option = shared.output_option("Where to save an input that fails.  [default: a new mismatch file here]")


@click.command(short_help="Test a kernel, with tolerances that follow from the data.")
@shared.target_argument()
@shared.domain_options
@shared.target_options
@click.option(
    "--accumulator", metavar="FORMAT", help="The narrowest format of its sums.  [default: float32, or float64]"
)
@click.option("--inputs", metavar="FORMAT", help="A format that it cuts its factors to, such as tf32.")
@click.option("--truncates", is_flag=True, help="It rounds toward zero, as Tensor Cores do.")
@click.option("--flushes", is_flag=True, help="It flushes subnormal values to zero.")
@click.option("--scale", default="1", metavar="NUMBER", help="It multiplies its total by this, such as 1/1000.")
@shared.file_option(
    "--spec", "path", metavar="SPEC", help="Hold it to this spec's tree, at that spec's shape and dtypes."
)
@click.option("--seeds", default=3, show_default=True, help="How many inputs of each kind.")
@shared.seed_option(0, "Of the inputs.")
@_failing_input_option
@shared.json_option
@shared.verbose_option
def check(
    target: str, path: str | None, seeds: int, seed: int, output: str | None, as_json: bool, **options: Any
) -> Exit:
    """Run TARGET on hard inputs, and fail if any result is further from the exact one than rounding can explain.

    Any order of additions passes. Exit status: 0 passed; 1 failed; 3 inconclusive.

    \b
    Examples:
      fprev check kernels.py:my_matmul --backend torch --shape 64,1000,64
      fprev check sim.matmul --dtype float16 --truncates
    """
    from fprev.analysis.accuracy.acceptance import Standard
    from fprev.analysis.accuracy.tolerance import Declared
    from fprev.cli.outputs import check_outputs
    from fprev.model.spec.spec import load, require_arithmetic
    from fprev.render.accuracy_report import check_json, check_text
    from fprev.studies import check as checking
    from fprev.targets.options import Options
    from fprev.targets.request import request_like, resolve

    check_outputs([output], [path], [target])
    declared = {name: options.pop(name) for name in ("accumulator", "truncates", "flushes", "inputs")}
    scale = options.pop("scale")
    standard: Standard
    with probing("check") as progress:
        if path:
            has_domain = any(options[name] for name in ("n", "shape", "dtype", "op", "bias"))
            if has_domain or scale != "1" or any(declared.values()):
                raise FprevError("a spec states its own shape, dtypes and arithmetic; leave those options out")
            standard = load(path)
            require_arithmetic(standard, "check with")
            request = request_like(standard.domain, target, Options(**options))
        else:
            request = resolve(target, Options(**options))
            standard = Declared.given(list(request.domain.factor_dtypes), scale=scale, **declared)
        if request.domain.inputs:
            raise FprevError("check takes sums and products that einsum can state; for others, use verify or error")
        _check_failing_input_path(request.domain, output)
        found = checking.check(request, standard, seeds, seed, progress)
    if request.rank:
        return Exit.DONE
    failing = next((each.operands for each in found.trials if each.operands), None)
    saved = failing and _save_failing_input(found.domain, failing, output)
    if as_json:
        echo_json(check_json(request.label, found) | {"file": saved})
    else:
        echo(check_text(request.label, found))
        if saved:
            echo(f"the first input that failed is saved in {saved}")
    return VERDICT_EXITS[found.passed]


@click.command(short_help="Check that a target still gives a spec's bits.")
@shared.spec_argument
@shared.target_argument()
@shared.target_options
@click.option(
    "--repeat", default=1, metavar="N", help="Run N rounds of new inputs, to find a fault that comes and goes."
)
@shared.seed_option(1, "Of the checks.")
@_failing_input_option
@shared.json_option
@shared.verbose_option
def verify(path: str, target: str, repeat: int, seed: int, output: str | None, as_json: bool, **options: Any) -> Exit:
    """Run the checks that make a spec exact against TARGET, at the spec's shape and dtypes.

    The device, layout and settings are the spec's unless given. `fprev replay` reads the saved input. A rule is
    checked at the lengths most likely to break it, and at others that the seed picks.

    \b
    Example:
      fprev verify gpu.json torch.matmul --repeat 100
    """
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
    _check_failing_input_path(stored.domain, output)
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
    saved = _save_failing_input(spec.domain, outcome.mismatch.operands, output) if outcome.mismatch else None
    if as_json:
        echo_json(verification_json(outcome, saved) | {"spec_status": spec.evidence.status})
    else:
        echo(verification_text(spec, outcome, saved))
    return Exit.DONE if outcome else Exit.MISMATCH


def _check_failing_input_path(domain: "Domain", path: str | None) -> None:
    from fprev.targets.data_files import check_array_path

    if path:
        check_array_path(path, [format for _, _, format in domain.operands])


def _save_failing_input(domain: "Domain", operands: Sequence[Any], path: str | None) -> str | None:
    """Returns the file's name; or None if it cannot be written, since the finding must still be reported."""
    from fprev.targets.data_files import suffix_for, write_arrays

    suffix = suffix_for([format for _, _, format in domain.operands])
    path = path or next(name for number in count(1) if not Path(name := f"mismatch-{number}{suffix}").exists())
    try:
        write_arrays(path, dict(zip(domain.operand_names, operands, strict=True)))
    except FprevError as error:
        note(f"the failing input was not saved: {error}")
        return None
    return path
