"""Rules, and the speed of their exports. Run as `python -m benchmarks.rules [libraries|others|random [COUNT]]`."""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fprev
from benchmarks.timing import best_of, print_heading, print_row
from tests.support import length_kernels

FRESH_LENGTHS, TIMED_LENGTH = 1000, 100_003


def aligned(values: np.ndarray) -> np.ndarray:
    """A rule holds at the alignment at which it was found."""
    memory = np.empty(values.nbytes + 256, np.uint8)
    array = memory[-memory.ctypes.data % 256 :][: values.nbytes].view(values.dtype)
    array[:] = values
    return array


def exported(rule: Any, folder: Path) -> Callable[..., float]:
    path = folder / f"{rule.fingerprint[3:]}.so"
    length_kernels.compiled(fprev.export_code(rule, "c"), path, ["-O3", "-march=native", "-DFPREV_NO_MAIN"])
    return length_kernels.loaded(path, f"fprev_{rule.domain.op}", rule.domain.result.name)


def mismatches(rule: Any, ours: Callable[..., float], theirs: Callable[..., Any], count: int) -> int:
    """At lengths that finding the rule never used: half spread evenly, and half by their logarithms."""
    random, used, last = np.random.default_rng(1), {*rule.evidence.revealed, *rule.evidence.checked}, rule.lengths[-1]
    drawn = np.stack([random.integers(1, last + 1, 9 * count), np.exp(random.uniform(0, np.log(last), 9 * count))], 1)
    lengths = [n for n in dict.fromkeys(drawn.astype(int).ravel().tolist()) if n not in used][:count]
    pool, wrong = random.standard_normal((rule.domain.factors, 2 * last)).astype(rule.domain.dtypes[0].name), 0
    for n in lengths:
        start = random.integers(last)
        arrays = [aligned(each[start : start + n]) for each in pool]
        wrong += ours(*arrays) != float(theirs(*arrays))
    return wrong


def libraries(folder: Path) -> None:
    import threadpoolctl
    import torch

    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    functions = {"numpy.sum": np.sum, "numpy.dot": np.dot, "torch.sum": torch.sum, "torch.dot": torch.dot}
    print_heading("One thread", "Type", "Regimes", "Seconds", "Wrong of 1,000", "Lines of C", "C, over the target")
    for name, function in functions.items():
        given = torch.from_numpy if name.startswith("torch") else np.asarray
        for dtype in ("float32", "float64"):
            rule = fprev.find_rule(name, dtype=dtype, settings={"threads": 1})
            ours, code = exported(rule, folder), fprev.export_code(rule, "c")
            wrong = mismatches(rule, ours, lambda *arrays, f=function, g=given: f(*map(g, arrays)), FRESH_LENGTHS)
            arrays = [aligned(np.ones(TIMED_LENGTH, dtype)) for _ in range(rule.domain.factors)]
            times = best_of(300, partial(ours, *arrays)), best_of(300, partial(function, *map(given, arrays)))
            functions = code.partition("#ifndef FPREV_NO_MAIN")[0].rpartition("#endif")[2]
            lines = len(functions.strip().splitlines())
            seconds = f"{rule.evidence.seconds:.0f}"
            print_row([f"`{name}`", dtype, len(rule.regimes), seconds, wrong, lines, f"{times[0] / times[1]:.2f}"])


def others(folder: Path) -> None:
    print_heading("float32", "Holds for", "Regimes", "Seconds", "Why no further")
    for name in ("jax.sum", "jax.dot", "numpy.sum", "numpy.dot", "torch.sum", "torch.dot"):
        rule = fprev.find_rule(name, settings={} if name.startswith("jax") else {"threads": 2})
        span = f"{rule.lengths[0]} to {rule.lengths[-1]:,}"
        print_row([name, span, len(rule.regimes), f"{rule.evidence.seconds:.0f}", rule.evidence.reason or ""])


def random(folder: Path, count: str = "40", first: str = "0") -> None:
    outcomes, started = [], time.perf_counter()
    for seed in range(int(first), int(first) + int(count)):
        code, op, dtype = length_kernels.source(seed)
        path = length_kernels.compiled(code, folder / f"kernel{seed}.so")
        try:
            rule = fprev.find_rule(f"{path}:total", op=op, dtype=dtype, up_to=5000)
        except fprev.UnexplainedError as error:
            outcome, reason = "refused", str(error)
        else:
            wrong = mismatches(rule, exported(rule, folder), length_kernels.loaded(path, "total", dtype), 3000)
            outcome, reason = "WRONG" if wrong else "partial" if rule.evidence.reason else "whole", rule.evidence.reason
        outcomes.append(outcome)
        print(seed, outcome, reason or "", f"{time.perf_counter() - started:.0f} s", flush=True)
    print({each: outcomes.count(each) for each in ("whole", "partial", "refused", "WRONG")})
    sys.exit("WRONG" in outcomes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in (libraries, others, random):
            if sys.argv[1:2] in ([], [part.__name__]):
                part(Path(name), *sys.argv[2:])
