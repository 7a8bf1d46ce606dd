"""Runs each case in a process of its own, so that a crash or a hang costs only that case."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from gpu_check.cases import EXPLANATIONS, REPRODUCTIONS, name_of, variables_and_arguments
from gpu_check.trial import CASE, VERDICT

LOG = "log.txt"
#: For a process that is being stopped to write its stack.
_GRACE_SECONDS = 3
#: The last line of a report.
_VERDICT_LINE = re.compile(r"^(\S+  [\d,]+ checks passed  .* s)  fingerprint", re.MULTILINE)
#: No case could finish in less.
_FEWEST_SECONDS = 2
#: For the cases that are no reveal.
_MODULES = dict.fromkeys(EXPLANATIONS, "gpu_check.explanation") | dict.fromkeys(REPRODUCTIONS, "gpu_check.reproduction")


@dataclass(frozen=True)
class Outcome:
    title: str
    folder: Path | None  #: None if it was not run
    problem: str | None
    seconds: float = 0.0
    out_of_time: bool = False  #: the run's time ended before this case did
    verdict: str | None = None  #: of the reveal, with its calls and seconds

    def __str__(self) -> str:
        word = "not run" if self.folder is None else "FAILED" if self.problem else "ok"
        line = f"{word:8}{self.seconds:5.0f} s  {self.title}"
        details = filter(None, (self.verdict, self.problem) if self.folder else ())
        return "\n".join([line, *(f"{'':17}{each}" for each in details)])


@dataclass(frozen=True)
class Runner:
    scratch: Path
    device: str
    case_seconds: float
    deadline: float  #: by time.monotonic

    def run_command(self, case: str) -> Outcome:
        """Just as a user types it."""
        variables, arguments = variables_and_arguments(case)
        command = ["fprev", "reveal", *arguments, "--device", self.device]
        return self._run(" ".join(command), self._folder(f"command-{name_of(case)}"), command, variables)

    def run_case(self, case: str) -> Outcome:
        folder = self._folder(name_of(case))
        (folder / CASE).write_text(json.dumps({"case": case, "device": self.device}))
        variables, _ = variables_and_arguments(case)
        return self._run(case, folder, [_MODULES.get(case, "gpu_check.trial"), str(folder)], variables)

    def _folder(self, name: str) -> Path:
        (self.scratch / name).mkdir()
        return self.scratch / name

    def _run(self, title: str, folder: Path, module: list[str], variables: dict[str, str]) -> Outcome:
        started = time.monotonic()
        if self.deadline - started < _FEWEST_SECONDS:
            return Outcome(title, None, "out of time", out_of_time=True)
        seconds = min(self.case_seconds, self.deadline - started)
        out_of_time = False
        with (folder / LOG).open("wb") as log:
            command, environment = [sys.executable, "-m", *module], os.environ | variables
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
            try:
                problem = _problem(process.wait(seconds), folder)
            except subprocess.TimeoutExpired:
                out_of_time = seconds < self.case_seconds
                problem = "stopped at the end of the run's time" if out_of_time else f"stopped after {seconds:.0f} s"
                _stop(process)
        verdict = _VERDICT_LINE.search((folder / LOG).read_text(errors="replace"))
        return Outcome(title, folder, problem, time.monotonic() - started, out_of_time, verdict[1] if verdict else None)


def _problem(status: int, folder: Path) -> str | None:
    if status < 0:
        return f"ended by signal {-status}"
    if status == 0 and (folder / VERDICT).exists():
        return (folder / VERDICT).read_text() or None
    if status == 0 and not (folder / CASE).exists():
        return None  # the plain command
    last_line = (folder / LOG).read_text(errors="replace").strip().rpartition("\n")[2]
    return f"ended with status {status}: {last_line}"


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()  # with no wait: a process that is stuck in a driver may never end
