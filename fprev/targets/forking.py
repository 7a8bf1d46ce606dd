"""Copies of a worker that has loaded a library and called nothing: as good as new, without the seconds of importing."""

import mmap
import os
import warnings
from collections.abc import Callable
from pathlib import Path

from fprev.model.system.processes import end_with, flush_prints


def can_fork() -> bool:
    """Whether a copy would work. It has one thread, and so hangs on a started OpenMP pool, or fails on a GPU's driver.

    Libraries that can be copied, such as OpenBLAS, stop their threads at a fork. So the count follows a trial one.
    Only Linux lists threads, and elsewhere the system's own libraries do not survive a fork.
    """
    threads = Path("/proc/self/task")
    if not threads.is_dir():
        return False
    with warnings.catch_warnings(action="ignore"):  # of the very threads that are being looked for
        run_in_copy(lambda: None)
    return len(list(threads.iterdir())) == 1


def run_in_copy(work: Callable[[], None]) -> None:
    """Waits for the work. If it ends the copy, this process ends in the same way."""
    finished = mmap.mmap(-1, 1)  # shared with the copy, whose exit status a target could choose
    flush_prints()
    copy = os.fork()
    if copy == 0:
        work()
        flush_prints()
        finished[0] = True
        os._exit(0)
    _, status = os.waitpid(copy, 0)
    if not finished[0]:
        end_with(os.waitstatus_to_exitcode(status))
