"""`explain` on random models with a planted bug or none. Run as `python -m benchmarks.verdicts [FIRST LAST] [-v]`."""

import sys
import time
from collections import Counter

import fprev
from benchmarks.timing import print_heading, print_row
from tests.support.planted_models.cases import case_of
from tests.support.planted_models.judging import faults_of, is_located


def main(seeds: range, is_verbose: bool) -> int:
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
            print(case.title, [name for name, holds in outcome.items() if holds][1:], *faults[:3], sep="\n  ", flush=True)
        if is_verbose:
            print(case.title, report, sep="\n")
    print_heading("Planted", *outcome)
    for planted, own in counts.items():
        print_row([planted, *(own[name] for name in outcome)])
    print(f"{time.perf_counter() - started:.0f} s")
    return int(any(own["Wrong"] for own in counts.values()))


if __name__ == "__main__":
    numbers = [int(each) for each in sys.argv[1:] if each != "-v"] or [0, 500]
    sys.exit(main(range(*numbers), "-v" in sys.argv))
