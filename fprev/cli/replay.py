"""`fprev replay` and `fprev audit`, which compute a spec's result for operands in files, or a recorded run's."""

from pathlib import Path
from typing import Any

import click

from fprev.cli import shared
from fprev.cli.record import audit_recording, replay_recording
from fprev.cli.run_options import options_of_a_run_here
from fprev.cli.shared import COUNT, Exit, Integers, echo, echo_json, note, refusal_json
from fprev.model.errors import UnexplainedError


@click.command(short_help="Compute a result from a spec, or a model's from a recording.")
@shared.spec_argument
@shared.operands_argument
@shared.output_option("Write the result as .npy, .npz, .safetensors or .pt.")
@click.option("--at", type=Integers(), metavar="I[,J]", help="Only this output.")
@click.option("-n", type=COUNT, help="For a rule: the number of terms, where a text file leaves that open.")
@options_of_a_run_here
@shared.json_option
@shared.verbose_option
def replay(
    path: str,
    operands: tuple[str, ...],
    output: str | None,
    n: int | None,
    at: tuple[int, ...] | None,
    as_json: bool,
    **options: Any,
) -> Exit:
    """Compute, bit for bit, what the target of SPEC, or of a rule, gives for these operands.

    Operands are the factors, then any bias, then any block scales. Each is a NumPy, safetensors, PyTorch, CSV or
    text file. FILE:NAME picks one array, column or layer, and FILE:T transposes. The last file may hold all that are
    left, named a, b, c, scale_a and scale_b, or as a layer's weight and bias.

    SPEC may be a recording, with a run in place of operands. That run then gives the recorded machine's bits.

    \b
    Examples:
      fprev replay gpu.json a.npy b.npy -o result.npy
      fprev replay linear.json x.csv pytorch_model.bin:fc1
      fprev replay server.fprev runs.py:run -o logits.safetensors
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

    if _is_of_a_run(path, {"-n": n, "--at": at}, options):
        return replay_recording(path, operands, output, as_json, options)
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


def _is_of_a_run(path: str, of_specs: dict[str, Any], of_runs: dict[str, Any], trusted: str | None = None) -> bool:
    """Whether the file is a recording. Options that are for the other kind of file are refused."""
    from fprev.model.spec.documents import is_recording

    if path.lower().endswith(".fprev") or is_recording(Path(path)):
        if flag := next((name for name, value in of_specs.items() if value is not None), None):
            raise click.UsageError(f"{flag} is for a spec, and this is a recording")
        return True
    if trusted or any(value for name, value in of_runs.items() if name != "backend"):
        raise click.UsageError("--arg, --set, --device, --dtype and --specs are for a recording, and this is none")
    return False


def count_or_share(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


@click.command(short_help="Find the wrong bits in a claimed result, or in a recorded run.")
@shared.spec_argument
@shared.operands_argument
@shared.file_option("--output", "claimed", help="The claimed result. It is only read.")
@click.option(
    "--sample", type=count_or_share, metavar="N", help="Audit only N outputs, or a share of them such as 0.01."
)
@shared.seed_option(0, "Of the sample.")
@click.option("--full", is_flag=True, help="List every wrong output, however many.")
@shared.file_option(
    "--specs", "trusted", help="For a recording: demand the exact arithmetic of this one, which you made."
)
@options_of_a_run_here
@shared.json_option
@shared.verbose_option
def audit(
    path: str,
    operands: tuple[str, ...],
    claimed: str | None,
    sample: float | None,
    seed: int,
    full: bool,
    trusted: str | None,
    as_json: bool,
    **options: Any,
) -> Exit:
    """Replay SPEC on these operands, and compare the bits with what a device claims.

    Operands are given as for `fprev replay`. Exit status: 0 if every audited output is right; 1 if not;
    3 if a partial spec left some out.

    With a recording and a run, the run is made from the recording's specs, and must give each of its hashes.
    It exits with 1 at the first that it does not, and with 3 at a call that has no spec. The specs are the
    claimant's, so each result is also held near its true value. --output checks the outputs that you were sent.

    \b
    Examples:
      fprev audit gpu.json a.npy b.npy --output c.npy --sample 0.01
      fprev audit server.fprev runs.py:run
    """
    from fprev import auditing
    from fprev.model.problem.users_arrays import parted_from_scales
    from fprev.model.spec.spec import load, require_arithmetic
    from fprev.render.audit_report import audit_json, audit_text
    from fprev.targets.data_files import ClaimedResult, read_operands

    if _is_of_a_run(path, {"--sample": sample, "--full": full or None}, options, trusted):
        return audit_recording(path, operands, trusted, claimed, as_json, options)
    if not claimed:
        raise click.UsageError("Missing option '--output'.")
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
