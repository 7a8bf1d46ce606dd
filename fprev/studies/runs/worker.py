"""The far end of sides that run in another process: `python -m fprev.studies.runs.worker`."""

import os
from typing import Any

from fprev.model.runs.store import Store
from fprev.studies.runs.library import Library
from fprev.studies.runs.live import LiveSide
from fprev.studies.runs.run import Run
from fprev.targets.tracing import Paddings
from fprev.targets.worker import serve


class _Server:
    def __init__(self) -> None:
        self._sides: list[LiveSide] = []
        self._shared: tuple[Library, Store] | None = None

    def open(self, run: Run, descriptor: int, paddings: Paddings) -> int:
        self._shared = self._shared or (Library(run.backend), Store(os.fdopen(descriptor, "r+b"), budget=0))
        library, store = self._shared
        self._sides.append(LiveSide(library, run, store, paddings))
        return len(self._sides) - 1

    def side(self, number: int, method: str, *arguments: Any) -> Any:
        return getattr(self._sides[number], method)(*arguments)


if __name__ == "__main__":
    serve(_Server)
