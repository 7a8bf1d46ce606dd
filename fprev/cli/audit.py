"""`fprev audit`."""

import click

from fprev.cli.shared import (
    Exit,
    echo,
    echo_json,
    file_option,
    json_option,
    note,
    operands_argument,
    seed_option,
    spec_argument,
)


def count_or_share(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


@click.command(short_help="Find the outputs whose bits are wrong in a claimed result.")
@spec_argument
@operands_argument
@file_option("--output", "claimed", required=True, help="The claimed result. It is only read.")
@click.option(
    "--sample", type=count_or_share, metavar="N", help="Audit only N outputs, or a share of them such as 0.01."
)
@seed_option(0, "Of the sample.")
@click.option("--full", is_flag=True, help="List every wrong output, however many.")
@json_option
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
    from fprev.model.problem.operands import as_keywords
    from fprev.model.spec.spec import load, require_arithmetic
    from fprev.render.audit_report import audit_json, audit_text
    from fprev.targets.data_files import ClaimedResult, read_operands

    spec = load(path)
    require_arithmetic(spec, "audit with")
    result = ClaimedResult(claimed, spec.domain, note)
    factors, keywords = as_keywords(spec.domain, read_operands(operands, spec.domain, note, result.source))
    found = auditing.audit(spec, *factors, output=result.array, sample=sample, seed=seed, **keywords)
    result.require_enough_digits(found.got, found.expected)
    if as_json:
        echo_json(audit_json(found, full) | {"spec_status": spec.evidence.status})
    else:
        echo(audit_text(found, full))
    if not found:
        return Exit.MISMATCH
    return Exit.UNKNOWN if found.left_out else Exit.DONE
