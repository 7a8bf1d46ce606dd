"""`explain` on random models with a planted bug or none.

Run as `python -m benchmarks.verdicts`; `--help` has the options.
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Sequence

import fprev
from benchmarks.timing import print_heading, print_row
from fprev.render.run_report import run_text
from tests.support.planted_models.cases import case_of
from tests.support.planted_models.judging import faults_of, is_located
from tests.support.planted_models.runtimes import RUNTIMES, case_in


def main(seeds: Sequence[int], is_verbose: bool, megabytes: float | None, runtime: str | None) -> int:
    counts = {"A bug": Counter[str](), "No bug": Counter[str]()}
    started = time.perf_counter()
    for seed in seeds:
        case = case_in(runtime, seed) if runtime else case_of(seed)
        a = case.a if megabytes is None else fprev.record(case.a, megabytes=megabytes, specs=False)
        report = fprev.explain(a, case.b, causes=False)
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
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 500], metavar=("FIRST", "END"))
    parser.add_argument("--show", type=int, nargs="+", metavar="SEED", help="print the reports of these instead")
    parser.add_argument("--recorded", type=float, metavar="MEGABYTES", help="make A a recording")
    parser.add_argument("--runtime", choices=RUNTIMES, help="compile, export or port one side")
    given = parser.parse_args()
    sys.exit(main(given.show or range(*given.seeds), bool(given.show), given.recorded, given.runtime))
