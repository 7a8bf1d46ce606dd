"""`fprev replay` and `fprev audit`, which compute a spec's result for operands in files."""

import click

from fprev.cli import shared
from fprev.cli.shared import COUNT, Exit, Integers, echo, echo_json, note, refusal_json
from fprev.model.errors import UnexplainedError


@click.command(short_help="Compute a target's result from its spec.")
@shared.spec_argument
@shared.operands_argument
@shared.output_option("Write the result as .npy, .npz, .safetensors or .pt.")
@click.option("--at", type=Integers(), metavar="I[,J]", help="Only this output.")
@click.option("-n", type=COUNT, help="For a rule: the number of terms, where a text file leaves that open.")
@shared.json_option
def replay(
    path: str, operands: tuple[str, ...], output: str | None, n: int | None, at: tuple[int, ...] | None, as_json: bool
) -> Exit:
    """Compute, bit for bit, what the target of SPEC, or of a rule, gives for these operands.

    Operands are the factors, then any bias, then any block scales. Each is a NumPy, safetensors, PyTorch, CSV or
    text file. FILE:NAME picks one array, column or layer, and FILE:T transposes. The last file may hold all that are
    left, named a, b, c, scale_a and scale_b, or as a layer's weight and bias.

    \b
    Examples:
      fprev replay gpu.json a.npy b.npy -o result.npy
      fprev replay linear.json x.csv pytorch_model.bin:fc1
    """
    import numpy as np

    from fprev.cli.outputs import check_outputs
    from fprev.model.loading import load_spec_or_rule
    from fprev.model.numerics.formats import widen
    from fprev.model.problem.users_arrays import parted_from_scales
    from fprev.model.rules.rule import Rule
    from fprev.model.spec.spec import require_arithmetic
    from fprev.targets.data_files import check_array_path, read_operands, write_arrays
    from fprev.targets.data_options import terms_in

    check_outputs([output], [path, *operands])
    stored = load_spec_or_rule(path)
    if n is not None and not isinstance(stored, Rule):
        raise click.UsageError("-n picks one length of a rule, and this is a spec")
    spec = stored.spec(n or terms_in(operands, stored.domain)) if isinstance(stored, Rule) else stored
    require_arithmetic(spec, "replay")
    if output:
        check_array_path(output, [spec.domain.result])
    factors, scales = parted_from_scales(spec.domain, read_operands(operands, spec.domain, note))
    try:
        result = np.asarray(spec.replay(*factors, at=at, scales=scales))
    except UnexplainedError as error:
        if as_json:
            echo_json(refusal_json(error))
        raise
    if output:
        write_arrays(output, {"result": result})
    if as_json:
        values = None if output else np.vectorize(float.hex, otypes=[object])(widen(result)).tolist()
        echo_json({"shape": list(result.shape), "dtype": spec.domain.result.name, "file": output, "values": values})
    elif not output and result.ndim:
        echo(np.array2string(widen(result), floatmode="unique"))
    elif not output:
        echo(f"{float(result)!r}  ({float(result).hex()})")
    return Exit.DONE


def count_or_share(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


@click.command(short_help="Find the outputs whose bits are wrong in a claimed result.")
@shared.spec_argument
@shared.operands_argument
@shared.file_option("--output", "claimed", required=True, help="The claimed result. It is only read.")
@click.option(
    "--sample", type=count_or_share, metavar="N", help="Audit only N outputs, or a share of them such as 0.01."
)
@shared.seed_option(0, "Of the sample.")
@click.option("--full", is_flag=True, help="List every wrong output, however many.")
@shared.json_option
def audit(
    path: str, operands: tuple[str, ...], claimed: str, sample: float | None, seed: int, full: bool, as_json: bool
) -> Exit:
    """Replay SPEC on these operands, and compare the bits with what a device claims.

    Operands are given as for `fprev replay`. Exit status: 0 if every audited output is right; 1 if not;
    3 if a partial spec left some out.

    \b
    Example:
      fprev audit gpu.json a.npy b.npy --output c.npy --sample 0.01
    """
    from fprev import auditing
    from fprev.model.problem.users_arrays import parted_from_scales
    from fprev.model.spec.spec import load, require_arithmetic
    from fprev.render.audit_report import audit_json, audit_text
    from fprev.targets.data_files import ClaimedResult, read_operands

    spec = load(path)
    require_arithmetic(spec, "audit with")
    result = ClaimedResult(claimed, spec.domain, note)
    factors, scales = parted_from_scales(spec.domain, read_operands(operands, spec.domain, note, result.source))
    found = auditing.audit(spec, *factors, output=result.array, sample=sample, seed=seed, scales=scales)
    result.require_enough_digits(found.got, found.expected)
    if as_json:
        echo_json(audit_json(found, full) | {"spec_status": spec.evidence.status})
    else:
        echo(audit_text(found, full))
    if not found:
        return Exit.MISMATCH
    return Exit.UNKNOWN if found.left_out else Exit.DONE
