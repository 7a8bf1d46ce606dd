"""What a long run says while it works. To a pipe, that is:

reveal: 40 ms a call so far. A reveal usually takes 300 to 5,000 calls, which at that rate is 12 s to 3 min.
reveal: order, 126 calls, 5 s
reveal: checks, 377 calls, 15 s
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

#: By command: a piece of its work, and the fewest and the most calls that this usually takes.
_USUAL = {
    "reveal": ("A reveal", 300, 5000),
    "verify": ("A round of checks", 200, 600),
    **dict.fromkeys(("diff", "sweep", "survey"), ("Each reveal", 300, 5000)),
}
#: Shorter work says nothing. A terminal speaks sooner than a pipe, since its line leaves no trace.
_QUIET_SECONDS = 5.0
_QUIET_SECONDS_ON_A_TERMINAL = 0.7
_SECONDS_BETWEEN_REDRAWS = 0.1
#: Between lines. The gap grows with the run, so that the log of an hour stays short.
_LEAST_GAP_SECONDS, _MOST_GAP_SECONDS, _GAP_SHARE = 10, 60, 0.25


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 120:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} h"


def _doing(label: str, phase: str, calls: int) -> str:
    return f"{label}: {phase}, {calls:,} calls" if calls else f"{label}: {phase}"


class ProgressLines:
    """A progress callback. Time counts from the end of the first call, since imports and compiling come only once."""

    def __init__(
        self, label: str, say: Callable[[str], None], only_cost: bool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._label = label
        self._say = say
        self._only_cost = only_cost
        self._clock = clock
        self._start: float | None = None
        self._next_line = _QUIET_SECONDS
        self._has_said_cost = False
        self._last_calls = math.inf

    def __call__(self, phase: str, calls: int) -> None:
        now = self._clock()
        if self._start is None:
            self._start = now
        if calls < self._last_calls:  # a new target
            self._first_report = now, calls
        self._last_calls = calls
        elapsed = now - self._start
        if elapsed < self._next_line:
            return
        since, calls_then = self._first_report
        if not self._has_said_cost and calls > calls_then:
            self._has_said_cost = True
            self._say(f"{self._label}: {self._cost((now - since) / (calls - calls_then), calls)}")
        if not self._only_cost:
            self._say(f"{_doing(self._label, phase, calls)}, {duration(elapsed)}")
        self._next_line = elapsed + min(max(_LEAST_GAP_SECONDS, elapsed * _GAP_SHARE), _MOST_GAP_SECONDS)

    def _cost(self, seconds_a_call: float, calls: int) -> str:
        pace = f"{duration(seconds_a_call)} a call so far."
        if self._label not in _USUAL:
            return pace
        work, fewest, most = _USUAL[self._label]
        habit = f"{pace} {work} usually takes {fewest:,} to {most:,} calls"
        if calls >= most:
            return f"{habit}; this one needs more, and there is no telling how many."
        soonest = duration(seconds_a_call * max(calls, fewest))
        return f"{habit}, which at that rate is {soonest} to {duration(seconds_a_call * most)}."


@contextmanager
def status_line(label: str) -> Iterator[Callable[[str, int], None]]:
    """Gives a progress callback for a terminal: one line that is redrawn, and gone at the end."""
    status = None
    next_update = time.monotonic() + _QUIET_SECONDS_ON_A_TERMINAL
    # The status line takes sys.stderr over, so as to keep what is printed there above itself.
    cost = ProgressLines(label, lambda line: print(line, file=sys.stderr), only_cost=True)

    def progress(phase: str, calls: int) -> None:
        nonlocal status, next_update
        cost(phase, calls)
        if time.monotonic() < next_update:
            return
        from rich.console import Console
        from rich.text import Text

        status = status or stack.enter_context(Console(stderr=True).status(""))
        status.update(Text(_doing(label, phase, calls)))
        next_update = time.monotonic() + _SECONDS_BETWEEN_REDRAWS

    with ExitStack() as stack:
        yield progress


@contextmanager
def logging_to_stderr(verbosity: int) -> Iterator[None]:
    import logging

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    logger = logging.getLogger("fprev")
    level = logger.level
    logger.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
