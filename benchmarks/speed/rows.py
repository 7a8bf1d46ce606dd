"""A row of the table, and the ways to time one."""

import subprocess
import sys
from functools import cache
from typing import NamedTuple

COMMAND = "the command"
PYTHON = "Python"
#: A process's peak memory starts as its parent's, so a small one stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(status, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Row(NamedTuple):
    work: str
    door: str
    ours: float
    against: str
    theirs: float
    goal: float | None = None
    #: Otherwise the figures are seconds.
    unit: str = ""
    megabytes: float | None = None

    def cells(self) -> list[str]:
        ours, theirs = (f"{it:,.0f} {self.unit}" if self.unit else _duration(it) for it in (self.ours, self.theirs))
        if self.megabytes:
            ours += f", {self.megabytes:,.0f} MB"
        ratio = self.ours / self.theirs
        verdict = f"{self.goal:g}x, {'met' if ratio <= self.goal else 'MISSED'}" if self.goal else ""
        return [self.work, self.door, ours, f"{self.against}: {theirs}", f"{ratio:.{ratio < 20:d}f}x", verdict]


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


class Process(NamedTuple):
    seconds: float
    megabytes: float


def python(*arguments: str, times: int = 1) -> Process:
    """The quickest of some runs of a new interpreter. Status 1 is a finding, such as "different"."""
    runs = []
    for _ in range(times):
        output = subprocess.check_output([sys.executable, "-c", _LAUNCHER, sys.executable, *arguments])
        status, seconds, kibibytes = map(float, output.split())
        assert status in ((0, 1) if "fprev" in arguments else (0,)), arguments
        runs.append(Process(seconds, kibibytes * 1024 / 1e6))
    return min(runs)


def command(line: str, times: int = 1) -> Process:
    return python("-m", "fprev", *line.split(), times=times)


@cache
def importing(module: str) -> float:
    return python("-c", f"import {module}", times=10 if module == "numpy" else 2).seconds


def over_importing(line: str, module: str = "numpy", goal: float | None = None, times: int = 3) -> Row:
    return Row(f"`{line}`", COMMAND, command(line, times).seconds, f"importing {module}", importing(module), goal)
