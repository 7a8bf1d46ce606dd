"""A side that runs in this process. Every argument and result of its methods can also travel to another one."""

import inspect
import random
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from fprev.model.errors import FprevError, TargetError, one_line, unknown
from fprev.model.problem.domain import SettingValue
from fprev.model.runs.profile import Profile
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Conduct, Tensor, Trace, digest_of
from fprev.model.spec.encoding import Json
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.capturing import Capturer, Made
from fprev.studies.runs.findings import Matching, Where
from fprev.studies.runs.matching import Matcher
from fprev.studies.runs.profiling import Profiler
from fprev.targets import registry
from fprev.targets.environment import machine
from fprev.targets.tracing import Anatomy, Index, Paddings, Value
from fprev.targets.user_code import FileCache, callable_label, is_reference, load_user_code

_TRIES_AT_A_RACE, _TIMINGS = 3, 3


@dataclass(frozen=True)
class Run:
    """One side of :func:`fprev.explain`, with how it is to run.

    :param target: a function that returns tensors; "file.py:function", "module:function", or "hf:NAME".
    :param arguments: keywords for it, such as ``{"batch": 8}``.
    :param settings: the backend's switches, such as ``{"threads": 1}``.
    :param variables: environment variables. These, and ``python``, need a target that is given as text.
    :param python: another interpreter, which has the same fprev installed.
    """

    target: Callable[..., Any] | str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    backend: str = "torch"

    @property
    def label(self) -> str:
        """A recording travels, so it keeps a file's name but not its folder."""
        if not isinstance(self.target, str):
            name = callable_label(self.target)
        else:
            is_hosted = self.target.startswith("hf:") and not Path(self.target[3:]).is_dir()
            name = self.target if is_hosted else Path(self.target.removeprefix("hf:")).name
        given = {**self.arguments, **self.settings}
        words = [f"{key}={str(it).lower() if isinstance(it, bool) else it}" for key, it in given.items()]
        return "  ".join([name, *words, *(f"{key}={it}" for key, it in self.variables.items() if "/" not in it)])


class Library:
    """What the sides in one process share."""

    def __init__(self, name: str) -> None:
        self.name, self.backend = name, registry.load_backend(name)
        if not self.backend.tracer:
            raise FprevError(f"the backend {name} cannot trace a model")
        registry.require_library(name, self.backend)
        self.tracer = self.backend.tracer()
        self.files: FileCache = {}
        self.weights: dict[Hashable, str] = {}

    @contextmanager
    def keeping_random_states(self) -> Iterator[None]:
        restore, of_python, of_numpy = self.tracer.random_state(), random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            restore()
            random.setstate(of_python)
            np.random.set_state(of_numpy)

    def settings(self, given: Mapping[str, object]) -> dict[str, SettingValue]:
        known = self.backend.settings
        if strange := next((name for name in given if name not in known), None):
            raise unknown(f"{self.name} setting", strange, known)
        return {name: known[name].parse(name, value) for name, value in given.items()}

    def function(self, run: Run) -> Callable[[], Any]:
        function = run.target
        if isinstance(function, str):
            try:
                if built_in := self.tracer.built_in_run(function, run.arguments):
                    return built_in
            except FprevError:
                raise
            except Exception as error:
                raise FprevError(f"cannot load {function}: {one_line(error)}") from error
            if not is_reference(function):
                raise FprevError(
                    f"{function!r} is no run: give file.py:function, hf:NAME, a model's folder, or a recording"
                )
            function = load_user_code(function, self.files).function
        try:
            inspect.signature(function).bind(**run.arguments)
        except TypeError as error:
            raise FprevError(f"cannot call {run.label}: {error}") from None
        except ValueError:
            pass  # it has no signature
        return partial(function, **run.arguments)


class LiveSide:
    def __init__(
        self, library: Library, run: Run, store: Store, paddings: Paddings, progress: Progress | None = None
    ) -> None:
        self._library, self._tracer, self._store, self._progress = library, library.tracer, store, progress
        self._label, self._paddings = run.label, paddings
        self._settings, self._function = library.settings(run.settings), library.function(run)
        self._rewind: Callable[[], None] | None = None
        self._environment: dict[str, str] = {}

    def _run(self, how: Callable[[Callable[[], Any]], Sequence[Value]]) -> Sequence[Value]:
        """Every run draws the random numbers that the first one did."""
        self._rewind = self._rewind or self._tracer.random_state()
        self._rewind()
        with self._tracer.configured(self._settings):
            try:
                values = how(self._function)
            except FprevError as error:
                raise type(error)(f"cannot follow {self._label}: {error}") from error
            except (Exception, SystemExit) as error:
                raise TargetError(f"{self._label} raised {one_line(error)}") from error
            self._environment = self._environment or machine() | dict(
                self._tracer.environment(values[0].described.device)
            )
        return values

    def _guarded(self, function: Callable[[], Any]) -> Sequence[Value]:
        return self._tracer.watch(function, None, self._paddings)

    def _outcome(self, how: Callable[[Callable[[], Any]], Sequence[Value]]) -> tuple[Tensor, ...]:
        return Capturer(self._store, {}, lambda _: None).returned(self._run(how))

    def _watched(self, on_call: Callable[[Made], None]) -> Trace:
        capturer = Capturer(self._store, self._library.weights, on_call)
        values = self._run(lambda function: self._tracer.watch(function, capturer, self._paddings))
        return Trace(tuple(capturer.calls), capturer.returned(values))

    def conduct(self) -> Conduct:
        """The first run is watched, to learn what it writes; the second is as its user would have it."""
        watched = self._outcome(self._guarded)
        plain = self._outcome(self._guarded if self._paddings else self._tracer.run_plainly)
        if _hashes(watched) == _hashes(plain):
            return Conduct(plain, self._environment)
        for _ in range(_TRIES_AT_A_RACE):
            trace = self.trace()
            if findings := self.match(trace).findings:
                calls = {call.index for each in findings for call in (each.a, *each.stretches[0]) if call}
                ends = {len(trace.calls) for each in findings if not each.a or each.where is Where.UNDECIDED}
                return Conduct(plain, self._environment, tuple(sorted(calls | ends)))
        if _hashes(trace.returned) == _hashes(plain):
            return Conduct(plain, self._environment, warms_up=True)
        return Conduct(plain, self._environment, can_be_traced=False)

    def trace(self) -> Trace:
        return self._watched(lambda made: made.keep())

    def match(self, first: Trace, wary: bool = False) -> Matching:
        matcher = Matcher(first, self._store, self._profiler.redo, wary)
        return matcher.finish(self._watched(matcher).returned)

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
        times = []
        for _ in range(_TIMINGS):

            def timed() -> Any:
                start = time.perf_counter()
                returned = self._function()
                times.append(time.perf_counter() - start)
                return returned

            self._run(lambda _: self._guarded(timed) if is_watched else self._tracer.run_plainly(timed))
        return min(times)


def _hashes(tensors: Sequence[Tensor]) -> list[tuple[tuple[int, ...], str]]:
    return [(each.shape, each.digest) for each in tensors]
