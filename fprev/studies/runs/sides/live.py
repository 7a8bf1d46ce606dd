"""A side that runs in this process. Every argument and result of its methods can also travel to another one."""

import copy
import inspect
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, cast

from fprev.model.errors import FprevError, TargetError, one_line, unknown
from fprev.model.problem.domain import SettingValue
from fprev.model.runs.profile import Profile
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Baseline, Call, Tensor, Trace
from fprev.probe.calling.caller import Progress
from fprev.studies.runs import outputs
from fprev.studies.runs.kernels.profiling import Profiler
from fprev.studies.runs.kernels.recorded_profiles import profiles_of
from fprev.studies.runs.kernels.revealer import Revealer
from fprev.studies.runs.matching.capturing import Captured, Capturer
from fprev.studies.runs.matching.findings import Matching, Plan
from fprev.studies.runs.matching.matcher import Matcher
from fprev.studies.runs.reproducing.hook import Reproducer, Reproduction
from fprev.studies.runs.reproducing.learning import KernelLearner
from fprev.studies.runs.run import OneSample, Run
from fprev.studies.runs.tensors.gaps import Gap
from fprev.targets import registry
from fprev.targets.environment import machine
from fprev.targets.protocol import Fix
from fprev.targets.tracing import Hook, Value, WatchedRun, Widening
from fprev.targets.user_code import FileCache, is_reference, load_user_code

#: A race may give equal bits twice by chance.
_TRIES = 3
_WITHOUT_PYTORCH = "numpy"


class Library:
    """The library that runs a model, with all else that the sides in one process share."""

    def __init__(self, name: str, opens: bool = False) -> None:
        """If it ``opens`` them, compiled code and other runtimes are followed too."""
        if opens and name == Run.backend and not find_spec(registry.load_backend(name).module):
            name = _WITHOUT_PYTORCH
        self.name = name
        self.opens = opens
        self.backend = registry.load_backend(name)
        if not self.backend.tracer:
            raise FprevError(f"the backend {name} cannot trace a model")
        registry.require_library(name, self.backend)
        self._files: FileCache = {}
        self.tracer = self.backend.tracer()
        self.known_settings = {**self.backend.settings, **self.tracer.settings}
        self.weights: dict[Hashable, str] = {}
        self.learner: KernelLearner | None = None

    def settings(self, given: Mapping[str, object]) -> dict[str, SettingValue]:
        known = self.known_settings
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
                forms = "file.py:function, hf:NAME, a model's folder, or a recording"
                raise FprevError(f"{function!r} is no run: give {forms}")
            function = load_user_code(function, self._files).function
        try:
            inspect.signature(function).bind(**run.arguments)
        except TypeError as error:
            raise FprevError(f"cannot call {run.label}: {error}") from None
        except ValueError:
            pass  # it has no signature
        if isinstance(run, OneSample):
            return self.tracer.one_sample_of(function, run.sample, run.size)
        return partial(function, **run.arguments)


class LiveSide:
    """A run, which is made under its own ``hooks`` every time, as when its calls are padded."""

    def __init__(
        self, library: Library, run: Run, store: Store, hooks: Sequence[Hook], progress: Progress | None = None
    ) -> None:
        self._library = library
        self.tracer = library.tracer
        self._new_capturer = partial(Capturer, store, library.weights)
        self._label = run.label
        self._settings = library.settings(run.settings)
        self._function = library.function(run)
        self._store = store
        self._hooks = hooks
        self._rewind: Callable[[], None] | None = None
        self._first_run: WatchedRun[Tensor] | None = None
        revealer = Revealer(self.tracer, library.name, store, self._environment, progress)
        self.profiler = Profiler(self.tracer, store, revealer)

    def fixes(self) -> list[Fix]:
        return self._library.backend.model_fixes(self.first_run().device)

    def fixes_at(self, calls: Sequence[Call]) -> list[Fix]:
        return self.tracer.fixes_at(calls)

    def around(self, surround: Callable[[Callable[[], Any]], Any]) -> "LiveSide":
        """Returns the same side, whose function is called by ``surround``."""
        side = copy.copy(self)
        side._function = partial(surround, self._function)
        return side

    def reproducing(self, reproduction: Reproduction) -> "LiveSide":
        """Returns the same run, as a recorded machine makes it."""
        reproducer = Reproducer(self.tracer, reproduction)
        side = self.around(reproducer.around)
        side._hooks = [*self._hooks, reproducer]
        side._first_run = None
        return side

    @property
    def learner(self) -> KernelLearner:
        """It is shared, so that each run of a range lends its specs to the next."""
        library = self._library
        library.learner = library.learner or KernelLearner(self.tracer, self._store, self.profiler.revealer)
        return library.learner

    def learn(self, baseline: Baseline, keeps_all: bool) -> Trace:
        return self.learner.learn(self, baseline, keeps_all)

    def profiles(self, trace: Trace) -> dict[str, Profile]:
        return profiles_of(trace, self.profiler, self.learner.specs_of)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Surrounds every run, which so has its settings, and draws the random numbers that the first one did."""
        self._rewind = self._rewind or self.tracer.random_state()
        self._rewind()
        with self.tracer.configured(self._settings):
            try:
                yield
            except FprevError as error:
                raise type(error)(f"cannot follow {self._label}: {error}") from error
            except (Exception, SystemExit) as error:
                raise TargetError(f"{self._label} raised {one_line(error)}") from error

    def _watch(self, hooks: Sequence[Hook], widening: Widening | None, is_first: bool = False) -> WatchedRun[Value]:
        with self._running():
            return self.tracer.watch(self._function, [*hooks, *self._hooks], widening, is_first, self._library.opens)

    def _kept(self, values: Sequence[Value]) -> tuple[Tensor, ...]:
        return Capturer(self._store, {}).kept(values)

    def watched(self, widening: Widening | None, is_first: bool = False) -> WatchedRun[Tensor]:
        """Runs it, and keeps what it returns but not its calls."""
        run = self._watch([], widening, is_first)
        gradients: dict[Hashable, str] = {name: name for name in run.gradients.values()}  # no place outlasts it
        return replace(cast(WatchedRun[Tensor], run), returned=self._kept(run.returned), gradients=gradients)

    def first_run(self) -> WatchedRun[Tensor]:
        """Returns the first run, which is watched to learn what it reads and writes."""
        self._first_run = self._first_run or self.watched(None, is_first=True)
        return self._first_run

    def _plainly(self) -> Sequence[Tensor]:
        if self._hooks:
            return self.watched(None).returned
        with self._running():
            return self._kept(self.tracer.run_plainly(self._function))

    def _environment(self) -> dict[str, str]:
        first = self.first_run()
        with self.tracer.configured(self._settings):
            return machine() | dict(self.tracer.environment(first.device, first.operators))

    def baseline(self) -> Baseline:
        """Runs it as its user would. If that gives other bits than the first run did, finds out why."""
        first = self.first_run()
        returned = tuple(self._plainly())
        baseline = Baseline(returned, self._environment(), device=first.device, has_opaque_code=first.has_opaque_code)
        if _hashes(first.returned) == _hashes(baseline.returned):
            return baseline
        if first.is_in_pieces and _hashes(self._plainly()) == _hashes(baseline.returned):
            return replace(baseline, changes_in_pieces=True, can_be_traced=self._are_near(first.returned, baseline))
        for _ in range(_TRIES):
            trace = self.trace()
            if findings := self.match(trace, Plan(accepts_all=True)).findings:
                calls = {call.index for each in findings for call in (each.a, *each.stretches[0]) if call}
                ends = {len(trace.calls) for each in findings if not each.a}
                return replace(baseline, unsteady=tuple(sorted(calls | ends)))
        if _hashes(trace.returned) == _hashes(baseline.returned):
            return replace(baseline, warms_up=True)
        return replace(baseline, can_be_traced=False)

    def _are_near(self, in_pieces: Sequence[Tensor], baseline: Baseline) -> bool:
        """If they are not, the pieces compute something else, and what they show is not of the real run."""
        pairs = outputs.shared_parts(in_pieces, baseline.returned)
        arrays = [(self._store.require(a), self._store.require(b)) for a, b in pairs if a.is_float]
        return all(a.shape == b.shape and Gap.between(a, b).is_small for a, b in arrays)

    def trace(self, widening: Widening | None = None, follow: Callable[[Captured], None] = Captured.keep) -> Trace:
        capturer = self._new_capturer()
        return capturer.trace(self._watch([capturer.hook(follow)], widening))

    def hashes(self) -> Trace:
        """Returns its trace, and keeps none of its calls' tensors."""
        return self.trace(follow=lambda _: None)

    @cached_property
    def _choices(self) -> list[Call]:
        capturer = self._new_capturer()
        self._watch([capturer.hook(lambda each: each.keep() if each.call.is_choice else None)], None)
        return [call for call in capturer.calls if call.is_choice]

    def match(self, first: Trace, plan: Plan, widening: Widening | None = None) -> Matching:
        """Runs it, forced along the other side's trace."""
        capturer = self._new_capturer()
        choices = self._choices if plan.pins_choices else []
        matcher = Matcher(first, self._store, plan, bool(widening), capturer, choices)
        return matcher.finish(capturer.trace(self._watch([capturer.hook(matcher.follow)], widening)))

    def seconds(self, tries: int) -> float:
        """Returns the least time of a few runs. A hook costs what it does in a user's own block."""
        times: list[float] = []

        def timed() -> Any:
            with ExitStack() as blocks:
                for hook in self._hooks:
                    blocks.enter_context(self.tracer.substituting(hook))
                self.tracer.wait()
                start = time.perf_counter()
                returned = self._function()
                self.tracer.wait()
                times.append(time.perf_counter() - start)
            return returned

        for _ in range(tries):
            with self._running():
                self.tracer.run_plainly(timed)
        return min(times)


def _hashes(tensors: Sequence[Tensor]) -> list[tuple[tuple[int, ...], str]]:
    return [(each.shape, each.digest) for each in tensors]
