"""A verification as text and as JSON. ``saved`` is the file that holds a failing input."""

from typing import Any

from fprev.analysis.describe.coverage import describe_coverage
from fprev.model.spec.spec import Spec
from fprev.probe.verifying import RETRIES, Verification


def verification_text(spec: Spec, outcome: Verification, saved: str | None) -> str:
    mismatch = outcome.mismatch
    if mismatch is None:
        line = f"matches: {sum(outcome.checks.values()):,} checks passed in {outcome.calls:,} calls"
        if outcome.rounds > 1:
            line += f", over {outcome.rounds:,} rounds"
        if outcome.lengths:
            line += f", at {len(outcome.lengths):,} lengths"
        return "\n".join([line, *(f"the spec is partial, and {gap}" for gap in describe_coverage(spec))])
    check = (
        "the check with inputs that expose the order" if mismatch.check == "steered" else f"the {mismatch.check} check"
    )
    check += f" of round {outcome.rounds:,}" if outcome.rounds > 1 else ""
    where = f"{mismatch.outputs:,} output(s) differ; at {mismatch.output}, " if mismatch.output else ""
    where += f"at n = {outcome.lengths[-1]:,}, " if outcome.lengths else ""
    lines = [f"MISMATCH in {check}: {where}the target gives {mismatch.got!r} and the spec {mismatch.expected!r}"]
    if outcome.intermittent:
        lines.append(f"intermittent: given that input {RETRIES} more times, it was wrong {outcome.recurrences} times")
    else:
        lines.append(f"persistent: {RETRIES} more calls with that input gave the same result")
    return "\n".join([*lines, f"the input is saved in {saved}"] if saved else lines)


def verification_json(outcome: Verification, saved: str | None) -> dict[str, Any]:
    mismatch = outcome.mismatch
    return {
        "matches": bool(outcome),
        "calls": outcome.calls,
        "rounds": outcome.rounds,
        **({"lengths": list(outcome.lengths)} if outcome.lengths else {}),
        "checks": dict(outcome.checks),
        "mismatch": mismatch
        and {
            "check": mismatch.check,
            "output": list(mismatch.output),
            "outputs": mismatch.outputs,
            "got": mismatch.got.hex(),
            "expected": mismatch.expected.hex(),
            "intermittent": outcome.intermittent,
            "retries": RETRIES,
            "recurrences": outcome.recurrences,
            "file": saved,
        },
    }
