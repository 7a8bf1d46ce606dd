"""Is any "exact" wrong, or any verdict a matter of the seed?

Run as `python -m benchmarks.random_kernels [COUNT [FIRST [KIND...]]]`. The kinds are plain and wired, which are the
default, and functions, or one family of those: elementwise, softmax, norms or attention. Wired takes every fourth
plain kernel, behind a random wiring which fprev has to find.
"""

import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.timing import print_heading, print_row
from tests.support.functions import hunt as functions
from tests.support.functions.composer import FAMILIES, family_of
from tests.support.hunt import hunt

FAULTS = ("WRONG", "BY SEED", "CRASH")
_VERDICTS = ("exact", "partial", "order-only", "unexplained", "WRONG", "CRASH")


def has_faults(numbers: range, wired: bool) -> bool:
    started, tally = time.perf_counter(), Counter[str]()
    with ProcessPoolExecutor() as pool:
        for found in pool.map(partial(hunt, wired=wired), numbers):
            verdicts = set(found.verdicts)
            outcome = "WRONG" if "WRONG" in verdicts else "BY SEED" if len(verdicts) > 1 else verdicts.pop()
            tally[outcome] += 1
            if outcome in FAULTS or found.expected not in (None, outcome):
                reasons = " | ".join(found.reasons)
                print(f"{found.number} {outcome}, not {found.expected}: {found.description} | {reasons}", flush=True)
    print(f"{'wired' if wired else 'plain'}: {dict(tally)} in {time.perf_counter() - started:.0f} s")
    return any(tally[fault] for fault in FAULTS)


def functions_have_faults(numbers: range, families: list[str]) -> bool:
    groups: dict[tuple[str, str], list[functions.Outcome]] = {}
    with ProcessPoolExecutor() as pool:
        for found in pool.map(functions.hunt, [number for number in numbers if family_of(number) in families]):
            change = "planted" if found.is_planted else "none"
            groups.setdefault((family_of(found.number), change), []).append(found)
            if found.verdict in FAULTS:
                print(f"{found.number} {found.verdict}: {found.description} | {found.reason}", flush=True)
    print_heading("Family", "Change", *_VERDICTS, "Slowest reveal")
    for group, outcomes in sorted(groups.items()):
        tally = Counter(each.verdict for each in outcomes)
        slowest = max(outcomes, key=lambda each: each.seconds)
        print_row([*group, *(tally[each] for each in _VERDICTS), f"{slowest.seconds:.0f} s, number {slowest.number}"])
    return any(each.verdict in FAULTS for outcomes in groups.values() for each in outcomes)


def main(count: str = "2000", first: str = "0", *kinds: str) -> int | str:
    numbers = range(int(first), int(first) + int(count))
    runs = {
        "plain": partial(has_faults, numbers, wired=False),
        "wired": partial(has_faults, numbers[::4], wired=True),
        "functions": partial(functions_have_faults, numbers, list(FAMILIES)),
        **{family: partial(functions_have_faults, numbers, [family]) for family in FAMILIES},
    }
    if unknown := set(kinds) - set(runs):
        return f"unknown kind {min(unknown)!r}; choose from {', '.join(runs)}"
    return max([runs[kind]() for kind in kinds or ("plain", "wired")])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
