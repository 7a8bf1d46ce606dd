"""Rules of functions, exported to C and Rust, against their libraries at lengths that the search never used.

Run as `python -m benchmarks.function_rules`. It needs `cc` and `rustc`. The exit status is 1 if any bit differs.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special

import fprev
from benchmarks.timing import print_heading, print_row
from tests.studies.test_function_rules import in_c, in_rust

TARGETS = {"np.std": np.std, "scipy.special.softmax": scipy.special.softmax}
UP_TO = 4000
FRESH = 1000


def is_right(name: str, function: Callable[[Any], Any], folder: Path) -> bool:
    started = time.perf_counter()
    rule = fprev.find_rule(function, up_to=UP_TO)
    seconds = time.perf_counter() - started
    random = np.random.default_rng(0)
    unused = sorted(set(rule.lengths) - {*rule.evidence.revealed, *rule.evidence.checked})
    inputs = [random.standard_normal(n, np.float32) for n in random.choice(unused, FRESH, replace=False)]
    counts = []
    for build in (in_c, in_rust):
        replay = build(rule, folder)
        counts.append(sum(np.float32(replay(x)).tobytes() != function(x).tobytes() for x in inputs))
    print_row([name, f"{rule.lengths[0]} to {rule.lengths[-1]:,}", f"{seconds:.0f}", *counts])
    return not any(counts)


if __name__ == "__main__":
    print_heading("Target", "Lengths", "Seconds to find", f"Of {FRESH:,} fresh lengths, wrong in C", "In Rust")
    verdicts = []
    for target in TARGETS.items():
        with tempfile.TemporaryDirectory() as scratch:
            verdicts.append(is_right(*target, Path(scratch)))
    sys.exit(not all(verdicts))
