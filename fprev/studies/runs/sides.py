"""The three kinds of side, behind one face: a run here, a run in another process, and a recording."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, cast

from fprev.model import limits
from fprev.model.errors import FprevError
from fprev.model.runs.profile import Profile
from fprev.model.runs.recording import Recording
from fprev.model.runs.store import Store, no_room
from fprev.model.runs.trace import Call, Conduct, Trace
from fprev.model.spec.spec import Spec, spec_from
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.capturing import Made
from fprev.studies.runs.findings import Matching, Plan
from fprev.studies.runs.library import Library
from fprev.studies.runs.live import LiveSide
from fprev.studies.runs.matching import Matcher
from fprev.studies.runs.run import Run
from fprev.targets.remote import Worker
from fprev.targets.tracing import Index, Paddings, Widening


class RecordedSide:
    """It answers as a live side does, as far as its file goes."""

    def __init__(self, recording: Recording, store: Store) -> None:
        self.recording, self._store = recording, store
        for digest, read in recording.tensors.items():
            store.lend(digest, read)

    def conduct(self) -> Conduct:
        return self.recording.conduct

    def trace(self, widening: Widening | None = None) -> Trace:
        return self.recording.trace

    def match(self, first: Trace, plan: Plan, widening: Widening | None = None) -> Matching:
        matcher = Matcher(first, self._store, plan, is_wide=False)
        for call in self.recording.trace.calls:
            matcher(Made(call, self._store.get))
        return matcher.finish(self.recording.trace)

    def profile(
        self, call: Call, result: str, shared: Mapping[str, Index], focus: int | None, with_samples: bool
    ) -> Profile | None:
        return self.recording.profiles.get(f"{call.index}:{result}")


Side = LiveSide | RecordedSide


class _Elsewhere:
    def __init__(self, worker: Worker, number: int) -> None:
        self._ask = partial(worker.ask, "side", number)

    def __getattr__(self, method: str) -> Any:
        return partial(self._ask, method)


class Sides(ExitStack):
    """Opens sides, and ends what they started. Runs with the same variables and interpreter share a process."""

    def __init__(self, given: Sequence[Run | Recording], progress: Progress | None) -> None:
        super().__init__()
        self._progress = progress
        self._has_workers = any(isinstance(each, Run) and (each.variables or each.python) for each in given)
        self._libraries: dict[str, Library] = {}
        self._workers: dict[object, Worker] = {}
        self._specs: dict[tuple[int, str], Spec] = {}
        self._opened: list[Side] = []  # so that their ids stay their own

    def __enter__(self) -> "Sides":
        try:
            file = self.enter_context(tempfile.TemporaryFile(prefix="fprev-"))
        except OSError as error:
            raise no_room(error) from None
        self.store = Store(file, 0 if self._has_workers else limits.MOST_TRACE_BYTES_IN_MEMORY)
        return self

    def open(self, given: Run | Recording, paddings: Paddings | None = None) -> Side:
        side: Side
        if isinstance(given, Recording):
            side = RecordedSide(given, self.store)
            self.store.share(given.tensors if self._has_workers else ())
        elif given.variables or given.python:
            side = cast(LiveSide, self._elsewhere(given, paddings or {}))
        else:
            if given.backend not in self._libraries:
                self._libraries[given.backend] = Library(given.backend)
                self.enter_context(self._libraries[given.backend].keeping_random_states())
            side = LiveSide(self._libraries[given.backend], given, self.store, paddings or {}, self._progress)
        self._opened.append(side)
        return side

    def _elsewhere(self, run: Run, paddings: Paddings) -> _Elsewhere:
        if not isinstance(run.target, str):
            raise FprevError("only a run given as text, such as file.py:function, can run in another process")
        key = run.python, frozenset(run.variables.items())
        descriptor = self.store.file.fileno()
        if key not in self._workers:
            worker = Worker(run.variables, run.python, "fprev.studies.runs.worker", [descriptor])
            self._workers[key] = self.enter_context(worker)
        worker = self._workers[key]
        plain = replace(run, arguments=dict(run.arguments), settings=dict(run.settings), variables=dict(run.variables))
        return _Elsewhere(worker, worker.ask("open", plain, descriptor, paddings))

    def spec(self, side: Side, key: str) -> Spec:
        if isinstance(side, RecordedSide):
            return side.recording.specs[key]
        if (id(side), key) not in self._specs:
            self._specs[id(side), key] = spec_from(side.spec_json(key))
        return self._specs[id(side), key]
