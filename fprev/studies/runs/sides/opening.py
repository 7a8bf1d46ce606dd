"""The three kinds of side, behind one face: a run here, a run in another process, and a recording."""

import random
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import cast

import numpy as np

from fprev.model import limits
from fprev.model.errors import FprevError
from fprev.model.runs.recording import Recording
from fprev.model.runs.store import Store, no_room
from fprev.model.runs.trace import Baseline, Trace
from fprev.model.spec.spec import Spec, spec_from
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.matching.capturing import Captured
from fprev.studies.runs.matching.findings import Matching, Plan
from fprev.studies.runs.matching.matcher import Matcher
from fprev.studies.runs.reproducing.hook import Reproduction
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides.elsewhere import Elsewhere
from fprev.studies.runs.sides.live import Library, LiveSide
from fprev.targets.remote import Worker
from fprev.targets.tracing import Hook, Widening


class RecordedSide:
    """A list of calls that answers as a live side does, as far as its file goes."""

    def __init__(self, recording: Recording, store: Store) -> None:
        self.recording = recording
        self._store = store
        for digest, read in recording.tensors.items():
            store.link(digest, read)

    def baseline(self) -> Baseline:
        return self.recording.baseline

    def trace(self, widening: Widening | None = None) -> Trace:
        return self.recording.trace

    def match(self, first: Trace, plan: Plan, widening: Widening | None = None) -> Matching:
        matcher = Matcher(first, self._store, plan)
        for call in self.recording.trace.calls:
            matcher.follow(Captured(call, self._store))
        return matcher.finish(self.recording.trace)


RunSide = LiveSide | RecordedSide


def spec_of(side: RunSide, key: str) -> Spec:
    return side.recording.specs[key] if isinstance(side, RecordedSide) else spec_from(side.profiler.spec_json(key))


class Sides(ExitStack):
    """Opens sides, and ends what they started. Runs with the same variables and interpreter share a process."""

    def __init__(self, given: Sequence[Run | Recording], progress: Progress | None = None, opens: bool = False) -> None:
        """If it ``opens`` them, compiled code and other runtimes are followed too."""
        super().__init__()
        self.opens = opens
        self._progress = progress
        self._has_workers = any(isinstance(each, Run) and each.needs_a_process for each in given)
        self._libraries: dict[str, Library] = {}
        self._workers: dict[object, Worker] = {}
        try:
            file = self.enter_context(tempfile.TemporaryFile(prefix="fprev-"))  # noqa: SIM115
        except OSError as error:
            raise no_room(error) from None
        self.store = Store(file, 0 if self._has_workers else limits.MOST_TRACE_BYTES_IN_MEMORY)

    def open(self, given: Run | Recording) -> RunSide:
        if isinstance(given, Run):
            return self.live(given)
        side = RecordedSide(given, self.store)
        if self._has_workers:
            self.store.share(given.tensors)
        return side

    def live(self, run: Run, hooks: Sequence[Hook] = (), reproduction: Reproduction | None = None) -> LiveSide:
        if run.needs_a_process:
            return cast(LiveSide, self._elsewhere(run, hooks, reproduction))
        if run.backend not in self._libraries:
            library = self._libraries[run.backend] = Library(run.backend, self.opens)
            self.callback(library.tracer.random_state())
            self.callback(random.setstate, random.getstate())
            self.callback(np.random.set_state, np.random.get_state())
        side = LiveSide(self._libraries[run.backend], run, self.store, hooks, self._progress)
        return side.reproducing(reproduction) if reproduction else side

    def _elsewhere(self, run: Run, hooks: Sequence[Hook], reproduction: Reproduction | None) -> Elsewhere:
        if not isinstance(run.target, str):
            raise FprevError("only a run given as text, such as file.py:function, can run in another process")
        key = run.python, frozenset(run.variables.items())
        descriptor = self.store.file.fileno()
        if key not in self._workers:
            worker = Worker(run.variables, run.python, Elsewhere.__module__, [descriptor])
            self._workers[key] = self.enter_context(worker)
        plain = replace(run, arguments=dict(run.arguments), settings=dict(run.settings), variables=dict(run.variables))
        return Elsewhere(
            self._workers[key], self._workers[key].ask("open", plain, descriptor, hooks, reproduction, self.opens)
        )
