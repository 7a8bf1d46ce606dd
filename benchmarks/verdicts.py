"""`explain` on random models with a planted bug or none.

Run as `python -m benchmarks.verdicts [FIRST END | -v SEED ...]`.
"""

import sys
import time
from collections import Counter
from collections.abc import Sequence

import fprev
from benchmarks.timing import print_heading, print_row
from fprev.render.run_report import run_text
from tests.support.planted_models.cases import case_of
from tests.support.planted_models.judging import faults_of, is_located


def main(seeds: Sequence[int], is_verbose: bool) -> int:
    counts = {"A bug": Counter[str](), "No bug": Counter[str]()}
    started = time.perf_counter()
    for seed in seeds:
        case = case_of(seed)
        report = fprev.explain(case.a, case.b, causes=False)
        faults = faults_of(case, report)
        outcome = {
            "Cases": True,
            "Wrong": bool(faults),
            "Verdict unknown": report.only_rounding is None,
            "Not complete": not report.complete,
            "Bug not first": bool(case.bug) and not is_located(case, report),
        }
        counts["A bug" if case.bug else "No bug"].update(name for name, holds in outcome.items() if holds)
        if sum(outcome.values()) > 1:
            print(
                case.title, [name for name, holds in outcome.items() if holds][1:], *faults[:3], sep="\n  ", flush=True
            )
        if is_verbose:
            print(case.title, run_text(report, full=True), sep="\n")
    print_heading("Planted", *outcome)
    for planted, own in counts.items():
        print_row([planted, *(own[name] for name in outcome)])
    print(f"{time.perf_counter() - started:.0f} s")
    return int(any(own["Wrong"] for own in counts.values()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["-v"]:
        sys.exit(main(list(map(int, sys.argv[2:])), is_verbose=True))
    sys.exit(main(range(*map(int, sys.argv[1:] or [500])), is_verbose=False))
