"""What the benchmarks share."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any


def best_of(times: int, work: Callable[[], object]) -> float:
    """Seconds. The least is the one that other work on the machine has disturbed least."""
    found = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        found.append(time.perf_counter() - started)
    return min(found)


def peak_megabytes() -> float:
    """On Linux. The figure of getrusage would include the parent process's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def in_new_process(module: str, function: str, *arguments: object) -> Any:
    """So that the peak memory is that call's own."""
    code = f"import json, {module}; print(json.dumps({module}.{function}(*{arguments!r})))"
    return json.loads(subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE).stdout)


def print_heading(*cells: str) -> None:
    print()
    print_row(cells)
    print_row(["---"] * len(cells))


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
