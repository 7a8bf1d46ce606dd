"""A verification as text and as JSON. ``saved`` is the file that holds a failing input."""

from typing import Any

from fprev.probe.verifying import RETRIES, Verification


def verification_text(outcome: Verification, saved: str | None) -> str:
    mismatch = outcome.mismatch
    if mismatch is None:
        rounds = f", over {outcome.rounds:,} rounds" * (outcome.rounds > 1)
        return f"matches: {sum(outcome.checks.values()):,} checks passed in {outcome.calls:,} calls{rounds}"
    where = f"{mismatch.outputs:,} output(s) differ; at {mismatch.output}, " * bool(mismatch.output)
    lines = [
        f"MISMATCH in the {mismatch.check} check{f' of round {outcome.rounds:,}' * (outcome.rounds > 1)}: "
        f"{where}the target gives {mismatch.got!r} and the spec {mismatch.expected!r}",
        f"intermittent: given that input {RETRIES} more times, it was wrong {outcome.recurrences} times"
        if outcome.intermittent
        else f"persistent: given that input {RETRIES} more times, it gave the same",
    ]
    return "\n".join(lines + [f"the input is saved in {saved}"] * bool(saved))


def verification_json(outcome: Verification, saved: str | None) -> dict[str, Any]:
    mismatch = outcome.mismatch
    return {
        "matches": bool(outcome),
        "calls": outcome.calls,
        "rounds": outcome.rounds,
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
