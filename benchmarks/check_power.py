"""How many planted changes does `fprev.verify` catch? Run as `python -m benchmarks.check_power [PLANTS]`."""

import sys
from collections import defaultdict
from itertools import count, product
from statistics import median

from fprev.probe.verifying import RETRIES
from tests.support.hidden import DTYPES
from tests.support.plants import KINDS, try_plant

PLACES = {
    "100 leaves": (100, False),
    "100,000 leaves": (100_000, False),
    "one output of a product": (100, True),
}


def main(wanted: int) -> int:
    cases = list(product(PLACES, KINDS, DTYPES))
    calls, missed, harmless = defaultdict(list), [], 0
    for turn in count():
        place, kind, dtype = cases[turn % len(cases)]
        n, in_product = PLACES[place]
        seed = turn + turn // len(cases)
        outcome = try_plant(seed, n, dtype, kind, in_product)
        if outcome is None:
            harmless += 1
        elif outcome:
            missed.append((seed, place, kind, dtype))
        else:
            calls[place, kind].append(outcome.calls - RETRIES)
        if turn + 1 - harmless == wanted:
            break
    print("| Where | Change | Caught | Median calls | Most calls |\n| --- | --- | --- | --- | --- |")
    for (place, kind), found in calls.items():
        total = len(found) + sum(each[1:3] == (place, kind) for each in missed)
        print(f"| {place} | {kind} | {len(found)} of {total} | {median(found):g} | {max(found)} |")
    print(f"{wanted - len(missed)} of {wanted} caught; {harmless} more changed no result; missed: {missed}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1000))
