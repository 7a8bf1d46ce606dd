"""A case that explains two runs of a small model. It passes if the report is complete, and finds only rounding."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fprev
from fprev.render.run_report import run_json, run_text
from gpu_check.cases import AGAINST_THE_CPU, BY_BATCH
from gpu_check.small_model import run_on
from gpu_check.trial import CASE, REPORTS, VERDICT, leave_a_stack_on_a_crash

_BATCH = 8


def try_runs(a: Callable[[], Any], b: Callable[[], Any], folder: Path) -> str | None:
    """Returns the problem, if there is one. The report goes under the folder in any case."""
    (folder / REPORTS).mkdir()
    # Causes take far longer, so a case that is stopped for hanging leaves the report without them.
    for causes in (False, True):
        report = fprev.explain(a, b, causes=causes)
        (folder / REPORTS / f"{folder.name}.txt").write_text(run_text(report, full=True))
        (folder / REPORTS / f"{folder.name}.json").write_text(json.dumps(run_json(report), indent=2))
    print(report)
    if report.only_rounding is False:
        return "the runs are said to differ by more than rounding"
    if report.only_rounding is None:
        return f"not known to be only rounding: {report.note}"
    return None if report.complete else f"not complete: {report.note}"


def _main(folder: Path) -> None:
    leave_a_stack_on_a_crash()
    asked = json.loads((folder / CASE).read_text())
    device = asked["device"]
    other = {BY_BATCH: (device, _BATCH), AGAINST_THE_CPU: ("cpu", 1)}[asked["case"]]
    problem = try_runs(run_on(device, 1), run_on(*other), folder)
    (folder / VERDICT).write_text(problem or "")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
