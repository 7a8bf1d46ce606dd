"""A side that runs in this process. Every argument and result of its methods can also travel to another one."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fprev.model.errors import FprevError, TargetError, one_line
from fprev.model.runs.profile import Profile
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Conduct, Given, Tensor, Trace, digest_of
from fprev.model.spec.encoding import Json
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.capturing import Capturer, Made
from fprev.studies.runs.findings import Matching, Plan
from fprev.studies.runs.library import Library
from fprev.studies.runs.matching import Matcher
from fprev.studies.runs.profiling import Profiler
from fprev.studies.runs.run import Run
from fprev.targets.environment import machine
from fprev.targets.tracing import Anatomy, Index, Paddings, Step, Value, Watched, Widening

_TRIES_AT_A_RACE, _TIMINGS = 3, 3


@dataclass(frozen=True)
class Outcome:
    """Of a run that is watched, but not traced."""

    returned: tuple[Tensor, ...]
    calls: int
    device: str
    givens: frozenset[Given]
    has_close_choice: bool


class LiveSide:
    def __init__(
        self, library: Library, run: Run, store: Store, paddings: Paddings, progress: Progress | None = None
    ) -> None:
        self._library, self._tracer, self._store, self._progress = library, library.tracer, store, progress
        self._label, self._paddings = run.label, paddings
        self._settings, self._function = library.settings(run.settings), library.function(run)
        self._rewind: Callable[[], None] | None = None
        self._preview: Outcome | None = None

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Every run draws the random numbers that the first one did."""
        self._rewind = self._rewind or self._tracer.random_state()
        self._rewind()
        with self._tracer.configured(self._settings):
            try:
                yield
            except FprevError as error:
                raise type(error)(f"cannot follow {self._label}: {error}") from error
            except (Exception, SystemExit) as error:
                raise TargetError(f"{self._label} raised {one_line(error)}") from error

    def _watch(self, watcher: Callable[[Step], None] | None, widening: Widening | None) -> Watched:
        with self._running():
            return self._tracer.watch(self._function, watcher, self._paddings, widening)

    def _kept(self, values: Sequence[Value]) -> tuple[Tensor, ...]:
        return Capturer(self._store, {}, lambda _: None).returned(values)

    def _outcome(self, widening: Widening | None) -> Outcome:
        found = self._watch(None, widening)
        return Outcome(self._kept(found.returned), found.calls, found.device, found.givens, found.has_close_choice)

    def preview(self) -> Outcome:
        """The first run. It is watched, to learn what it reads and writes."""
        self._preview = self._preview or self._outcome(None)
        return self._preview

    def widened(self, widening: Widening) -> Outcome:
        return self._outcome(widening)

    def _plainly(self) -> tuple[Tensor, ...]:
        if self._paddings:
            return self._outcome(None).returned
        with self._running():
            return self._kept(self._tracer.run_plainly(self._function))

    @cached_property
    def _environment(self) -> dict[str, str]:
        with self._tracer.configured(self._settings):
            return machine() | dict(self._tracer.environment(self.preview().device))

    def conduct(self) -> Conduct:
        """The second run is as its user would have it."""
        first = self.preview()
        conduct = Conduct(self._plainly(), self._environment, device=first.device)
        if _hashes(first.returned) == _hashes(conduct.returned):
            return conduct
        for _ in range(_TRIES_AT_A_RACE):
            trace = self.trace()
            if findings := self.match(trace, Plan(accepts_all=True)).findings:
                calls = {call.index for each in findings for call in (each.a, *each.stretches[0]) if call}
                ends = {len(trace.calls) for each in findings if not each.a}
                return replace(conduct, unsteady=tuple(sorted(calls | ends)))
        if _hashes(trace.returned) == _hashes(conduct.returned):
            return replace(conduct, warms_up=True)
        return replace(conduct, can_be_traced=False)

    def _traced(self, on_call: Callable[[Made], None], widening: Widening | None) -> Trace:
        capturer = Capturer(self._store, self._library.weights, on_call)
        watched = self._watch(capturer, widening)
        return Trace(tuple(capturer.calls), capturer.returned(watched.returned), capturer.gradients(watched.gradients))

    def trace(self, widening: Widening | None = None) -> Trace:
        return self._traced(lambda made: made.keep(), widening)

    @cached_property
    def _choices(self) -> Trace:
        return self._traced(lambda made: made.keep() if made.call.is_choice else None, None)

    def match(self, first: Trace, plan: Plan, widening: Widening | None = None) -> Matching:
        own = self._choices if plan.pins_choices else None
        matcher = Matcher(first, self._store, plan, bool(widening), own)
        return matcher.finish(self._traced(matcher, widening))

    @cached_property
    def _profiler(self) -> Profiler:
        return Profiler(self._tracer, self._store, self._environment, self._progress)

    def anatomy(self, call: Call, result: str) -> Anatomy | None:
        return self._tracer.anatomy(call, result)

    def profile(
        self, call: Call, result: str, shared: Mapping[str, Index], focus: int | None, with_samples: bool
    ) -> Profile | None:
        return self._profiler.profile(call, result, shared, focus, with_samples)

    def spec_json(self, key: str) -> Json:
        return self._profiler.specs[key].to_json()

    def _stored(self, like: Tensor, array: Any) -> Tensor | None:
        if array is None or array.dtype != np.float64:
            return None
        self._store.put(digest := digest_of(array), array)
        return replace(like, dtype="float64", digest=digest)

    def in_float64(self, call: Call, result: str) -> Tensor | None:
        """The call again, on all its real inputs."""
        return self._stored(call.result(result), (self._profiler.redo(call, widened=True) or {}).get(result))

    def bound(self, call: Call, result: str) -> Tensor | None:
        return self._stored(call.result(result), self._profiler.bound(call, result))

    def seconds(self, is_watched: bool) -> float:
        """The least of a few runs. Padding needs a watched one, and so does what that is compared with."""
        times: list[float] = []

        def timed() -> Any:
            self._tracer.wait()
            start = time.perf_counter()
            returned = self._function()
            self._tracer.wait()
            times.append(time.perf_counter() - start)
            return returned

        for _ in range(_TIMINGS):
            with self._running():
                if is_watched:
                    self._tracer.watch(timed, None, self._paddings)
                else:
                    self._tracer.run_plainly(timed)
        return min(times)


def _hashes(tensors: Sequence[Tensor]) -> list[tuple[tuple[int, ...], str]]:
    return [(each.shape, each.digest) for each in tensors]
