"""What a process that runs a target needs from the system. It imports no NumPy, so that the command starts at once."""

import fcntl
import os
import signal
import sys
from typing import NoReturn

#: The collector's threshold in a process of fprev's own. Looking for cycles among modules that stay for good takes a
#: tenth of a short run.
RARE_COLLECTIONS = 100_000
STDIN, STDOUT, STDERR = 0, 1, 2


def describe_ending(status: int) -> str:
    """``status`` is as `subprocess` gives it: minus the signal's number, if one ended the process."""
    if status < 0:
        return f"signal {-status} ({signal.strsignal(-status)})"
    return f"status {status}"


def flush_prints() -> None:
    """C's buffers too, which otherwise wait until the process exits."""
    import ctypes

    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()
    ctypes.CDLL(None).fflush(None)


def discard(descriptor: int) -> None:
    """From now on, what is written to it is dropped, and a read finds its end."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, descriptor)
    os.close(null)


def end_when_cut(lifeline: int, owner: int) -> None:
    """Once the writing end of this pipe closes, Linux ends the process ``owner``, or if negative that group.

    So a target that hangs does not outlive an fprev that was killed, and had no chance to stop it.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, owner)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def end_with(status: int) -> NoReturn:
    """Ends this process as another one ended. ``status`` is as for `describe_ending`."""
    if status < 0:
        if -status != signal.SIGKILL:  # which can have no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
