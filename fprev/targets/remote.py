"""A target in another process: under other variables or another interpreter, or where a crash does no harm."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.formats import Array, dtype_named


def pack(array: Array) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.name, array.shape, array.tobytes()


def unpack(packed: tuple[str, tuple[int, ...], bytes]) -> Array:
    name, shape, content = packed
    return np.frombuffer(content, dtype_named(name)).reshape(shape)


class ElsewhereError(Exception):
    """What went wrong in the other process."""


class Worker:
    """A process that runs one target at a time. It starts when needed, and again after a crash."""

    def __init__(self, variables: Mapping[str, str] | None = None, python: str | None = None) -> None:
        self.variables, self._python = dict(variables or {}), python or sys.executable
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(subprocess.TimeoutExpired, OSError):
            process.communicate(timeout=2)
        process.kill()
        return process.wait()

    def ask(self, *message: Any) -> Any:
        if self._process is None:
            # -P: a source checkout in the current folder must not hide that interpreter's own fprev.
            command = [self._python, "-P", "-m", "fprev.targets.worker"]
            try:
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | self.variables
                )
            except (OSError, ValueError) as error:
                raise FprevError(f"cannot start {self._python}: {error}") from None
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(message, self._process.stdin, 4)
            self._process.stdin.flush()
            outcome, value = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            advice = "; that interpreter needs fprev installed" * (message[0] == "open")
            raise ElsewhereError(f"its process ended with status {self.stop()}{advice}") from None
        except BaseException:
            self.stop()  # its reply would otherwise answer the next question
            raise
        if outcome != "done":
            raise (FprevError if outcome == "refused" else ElsewhereError)(value)
        return value

    @contextmanager
    def open(self, text: str, options: dict[str, Any]) -> Iterator["RemoteTarget"]:
        self.ask("open", text, options)
        try:
            yield RemoteTarget(self)
        finally:
            if self._process:
                self.ask("close")


class RemoteTarget:
    """Changes travel with the next call."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._changes: list[tuple[int, Any, Any]] = []

    def write(self, operand: int, values: Array) -> None:
        self._changes.append((operand, None, pack(values)))

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self._changes.append((operand, tuple(map(pack, index)), pack(values)))

    def call(self) -> Array:
        changes, self._changes = self._changes, []
        return unpack(self._worker.ask("call", changes))

    def environment(self) -> dict[str, str]:
        return dict(self._worker.ask("environment"))
