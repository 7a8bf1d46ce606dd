"""Both ends of a side that runs in another process. That one runs this module."""

import os
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from fprev.model.runs.store import Store
from fprev.studies.runs.reproducing.hook import Reproduction
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides.live import Library, LiveSide
from fprev.targets.remote import Worker
from fprev.targets.tracing import Hook
from fprev.targets.worker import serve


@dataclass(frozen=True)
class Elsewhere:
    """Stands for a worker's side, or for one of its attributes, such as "profiler.bound"."""

    worker: Worker
    number: int
    path: str = ""

    def __getattr__(self, name: str) -> "Elsewhere":
        return Elsewhere(self.worker, self.number, f"{self.path}.{name}".lstrip("."))

    def __call__(self, *arguments: Any) -> Any:
        return self.worker.ask("call", self.number, self.path, *arguments)


class _SideServer:
    def __init__(self) -> None:
        self._sides: list[LiveSide] = []
        self._shared: tuple[Library, Store] | None = None

    def open(self, run: Run, descriptor: int, hooks: list[Hook], reproduction: Reproduction | None, opens: bool) -> int:
        self._shared = self._shared or (Library(run.backend, opens), Store(os.fdopen(descriptor, "r+b"), budget=0))
        library, store = self._shared
        side = LiveSide(library, run, store, hooks)
        self._sides.append(side.reproducing(reproduction) if reproduction else side)
        return len(self._sides) - 1

    def call(self, number: int, path: str, *arguments: Any) -> Any:
        return attrgetter(path)(self._sides[number])(*arguments)


if __name__ == "__main__":
    serve(_SideServer)
