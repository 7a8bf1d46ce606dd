"""Keeps stdout for the findings alone, whatever a target prints, from Python or from C."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress

from fprev.model.system.processes import STDERR, STDOUT, discard, flush_prints


def open_closed_streams() -> None:
    """Opens each on the null device. After `2>&-`, the next file would take that number, and be printed into."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            lowest_free = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(lowest_free, True)
            setattr(sys, name, os.fdopen(lowest_free, "r" if name == "stdin" else "w"))


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Sends stdout to stderr. That is only for a while, since `-o /dev/stdout` must find the real one."""
    flush_prints()
    findings = os.dup(STDOUT)
    os.dup2(STDERR, STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        with suppress(OSError):
            flush_prints()
        os.dup2(findings, STDOUT)
        os.close(findings)


def close_findings() -> None:
    """Sends exit handlers' prints to stderr. What stdout refused is dropped, or Python would complain of it again."""
    discard(STDOUT)
    sys.stdout.flush()
    os.dup2(STDERR, STDOUT)
