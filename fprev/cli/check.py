"""`fprev check`."""

from typing import Any

import click

from fprev.cli.shared import (
    VERDICT_EXITS,
    Exit,
    domain_options,
    echo,
    echo_json,
    file_option,
    json_option,
    output_option,
    probing,
    seed_option,
    target_argument,
    target_options,
    verbose_option,
)
from fprev.model.errors import FprevError


@click.command(short_help="Test a kernel, with tolerances that follow from the data.")
@target_argument()
@domain_options
@target_options
@click.option(
    "--accumulator", metavar="FORMAT", help="The narrowest format of its sums.  [default: float32, or float64]"
)
@click.option("--inputs", metavar="FORMAT", help="A format that it cuts its factors to, such as tf32.")
@click.option("--truncates", is_flag=True, help="It rounds toward zero, as Tensor Cores do.")
@click.option("--flushes", is_flag=True, help="It flushes subnormal values to zero.")
@click.option("--scale", default="1", metavar="NUMBER", help="It multiplies its total by this, such as 1/1000.")
@file_option("--spec", "path", metavar="SPEC", help="Hold it to this spec's tree, at that spec's shape and dtypes.")
@click.option("--seeds", default=3, show_default=True, help="How many inputs of each kind.")
@seed_option(0, "Of the inputs.")
@output_option("Where to save an input that fails.  [default: a new mismatch file here]")
@json_option
@verbose_option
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
    from fprev.analysis.accuracy.judging import Standard
    from fprev.analysis.accuracy.tolerance import Declared
    from fprev.cli.failing_input import check_failing_input_path, save_failing_input
    from fprev.cli.outputs import check_outputs
    from fprev.model.spec.spec import load, require_arithmetic
    from fprev.render.accuracy_report import check_json, check_text
    from fprev.studies import check as checking
    from fprev.targets.options import Options
    from fprev.targets.request import request_like, resolve

    check_outputs([output], [path], [target])
    declared = {name: options.pop(name) for name in ("accumulator", "truncates", "flushes", "inputs", "scale")}
    standard: Standard
    with probing("check") as progress:
        if path:
            fixed = [options[name] for name in ("n", "shape", "dtype", "op", "bias")]
            if any(fixed) or any((declared | {"scale": declared["scale"] != "1"}).values()):
                raise FprevError("a spec states its own shape, dtypes and arithmetic; leave those options out")
            require_arithmetic(standard := load(path), "check with")
            request = request_like(standard.domain, target, Options(**options))
        else:
            request = resolve(target, Options(**options))
            standard = Declared.given(list(request.domain.factor_dtypes), **declared)
        if request.domain.inputs:
            raise FprevError("check takes sums and products that einsum can state; for others, use verify or error")
        check_failing_input_path(request.domain, output)
        found = checking.check(request, standard, seeds, seed, progress)
    if request.rank:
        return Exit.DONE
    failing = next((each.operands for each in found.trials if each.operands), None)
    saved = failing and save_failing_input(found.domain, failing, output)
    if as_json:
        echo_json(check_json(request.label, found) | {"file": saved})
    else:
        echo(check_text(request.label, found))
        if saved:
            echo(f"the first input that failed is saved in {saved}")
    return VERDICT_EXITS[found.passed]
