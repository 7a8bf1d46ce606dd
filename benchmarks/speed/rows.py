"""A row of the table, and the ways to time one."""

import os
import subprocess
import sys
import time
from functools import cache
from typing import NamedTuple

COMMAND = "the command"
PYTHON = "Python"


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
        verdict = f"{self.goal:g}×, {'met' if ratio <= self.goal else 'MISSED'}" if self.goal else ""
        return [self.work, self.door, ours, f"{self.against}: {theirs}", f"{ratio:.{ratio < 20:d}f}×", verdict]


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
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode in ((0, 1) if "fprev" in arguments else (0,)), arguments
        runs.append(Process(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6))
    return min(runs)


def command(line: str, times: int = 1) -> Process:
    return python("-m", "fprev", *line.split(), times=times)


@cache
def importing(module: str) -> float:
    return python("-c", f"import {module}", times=10 if module == "numpy" else 2).seconds


def over_importing(line: str, module: str = "numpy", goal: float | None = None, times: int = 3) -> Row:
    return Row(f"`{line}`", COMMAND, command(line, times).seconds, f"importing {module}", importing(module), goal)
