"""A target in another process, where what it loads, sets or breaks touches neither fprev nor another target."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, NoReturn

import numpy as np

import fprev
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.system.processes import describe_ending, end_when_cut
from fprev.targets.user_code import UserCode

#: An array's dtype, shape and bytes.
Packed = tuple[str, tuple[int, ...], bytes]
#: An operand's number, the index of a scatter or None for a write, and the values.
Change = tuple[int, tuple[Packed, ...] | None, Packed]

#: For a library's exit handlers, before its process is killed.
_SECONDS_TO_EXIT = 2

_OF_A_C_FUNCTION = "; a plain C function is called as f(x, n), and only with --op dot as f(x, y, n)"


def pack(array: Array) -> Packed:
    name, native = _name_and_native_form(array.dtype)
    return name, array.shape, array.astype(native, copy=False).tobytes()


@cache  # NumPy takes longer over a name than a small call does
def _name_and_native_form(dtype: np.dtype[Any]) -> tuple[str, np.dtype[Any]]:
    """A dtype's name does not tell its byte order."""
    return dtype.name, dtype.newbyteorder("=")


def unpack(packed: Packed) -> Array:
    name, shape, content = packed
    return np.frombuffer(content, dtype_named(name)).reshape(shape)


def _raised_elsewhere(line: str) -> Exception:
    """Returns an exception that reads as the original did, whose class may not exist in this process."""
    name, _, message = line.partition(": ")
    error: Exception = type(name, (Exception,), {})(message)
    return error


def _runs_elsewhere(*_: object) -> NoReturn:
    raise AssertionError("this function was loaded in a worker, and only the worker can call it")


class Worker:
    """A process for one function, or for one backend's operations. It starts when needed, and again after a crash."""

    def __init__(
        self,
        variables: Mapping[str, str] | None = None,
        python: str | None = None,
        server: str = "fprev.targets.worker",
        inherited: Sequence[int] = (),
    ) -> None:
        """The process gets the ``inherited`` file descriptors under the same numbers."""
        self._inherited = inherited
        self.variables = dict(variables or {})
        self.python = python
        self._server = server
        self._process: subprocess.Popen[bytes] | None = None
        self._pipes = ExitStack()
        self._subject = "the target"
        self._described: dict[str, UserCode] = {}

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _start(self) -> "subprocess.Popen[bytes]":
        python = self.python or sys.executable
        lifeline, held = os.pipe()
        self._pipes.callback(os.close, lifeline)
        self._pipes.callback(os.close, held)
        try:
            # -P: a source checkout in the current folder must not hide that interpreter's own fprev.
            # In a group of its own it gets no Ctrl-C, and can be killed together with its copies.
            process = subprocess.Popen(
                [python, "-P", "-m", self._server],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | self.variables,
                process_group=0,
                pass_fds=[lifeline, *self._inherited],
            )
        except (OSError, ValueError) as error:
            self._pipes.close()
            raise FprevError(f"cannot start {python}: {error}") from None
        end_when_cut(lifeline, -process.pid)
        return process

    def stop(self, patience: float = _SECONDS_TO_EXIT) -> int:
        """Returns the exit status, or 0 if nothing was running."""
        process, self._process = self._process, None
        if process is None:
            return 0
        try:
            with suppress(subprocess.TimeoutExpired, OSError):
                process.communicate(timeout=patience)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            self._pipes.close()
        return process.wait()

    def ask(self, *message: Any) -> Any:
        if self._process is None:
            self._process = self._start()
            if self.python:
                self._require_same_version()
        return self._exchange(*message)

    def _require_same_version(self) -> None:
        """Refuses another release of fprev, since the messages may change."""
        try:
            version = self._exchange("version")
        except FprevError as ending:
            problem = f"could not run fprev ({ending})"
        except Exception:
            problem = "has an fprev that does not tell its version"
        else:
            if version == fprev.__version__:
                return
            problem = f"has fprev {version}"
        self.stop()
        raise FprevError(f"{self.python} {problem}; that interpreter needs this fprev, {fprev.__version__}, installed")

    def _exchange(self, *message: Any) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        try:
            pickle.dump(message, self._process.stdin, 4)
            self._process.stdin.flush()
            outcome, value = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            ending = f"the process of {self._subject} ended with {describe_ending(self.stop())}"
            raise FprevError(ending + _OF_A_C_FUNCTION * (".so:" in self._subject)) from None
        except BaseException:
            self.stop(patience=0)  # its reply would otherwise answer the next question
            raise
        if outcome == "unexplained":
            reason, cause = value
            raise UnexplainedError(reason, cause=Cause(cause))
        if outcome == "refused":
            raise FprevError(value)
        if outcome == "raised":
            raise _raised_elsewhere(value)
        return value

    def _ask_about(self, text: str, name: str, *arguments: Any) -> Any:
        try:
            self._subject = text
            return self.ask(name, text, *arguments)
        except FprevError:
            raise
        except Exception as error:
            raise FprevError(f"cannot set up {text}: {type(error).__name__}: {error}") from None

    def describe(self, text: str) -> UserCode:
        """As `load_user_code`, but nothing is imported into this process: a library can change it by loading."""
        if text not in self._described:
            self._described[text] = UserCode(_runs_elsewhere, *self._ask_about(text, "describe"))
        return self._described[text]

    @contextmanager
    def afresh(self, text: str, options: dict[str, Any]) -> Iterator[None]:
        """What targets do within this leaves no trace: a copy of the process runs them, or else the process ends."""
        copied = None
        if self._ask_about(text, "prepare", options):
            self.ask("fork")
            copied = self._process
        try:
            yield
        finally:
            if copied and copied is self._process:
                self.ask("leave")
            else:
                self.stop()

    @contextmanager
    def open(self, text: str, options: dict[str, Any]) -> Iterator["RemoteTarget"]:
        number, takes_series = self._ask_about(text, "open", options)
        try:
            yield RemoteSeriesTarget(self, number) if takes_series else RemoteTarget(self, number)
        finally:
            if self._process:
                self.ask("close", number)


class RemoteTarget:
    """Changes travel with the next call."""

    def __init__(self, worker: Worker, number: int) -> None:
        self._worker = worker
        self._number = number
        self._changes: list[Change] = []

    def write(self, operand: int, values: Array) -> None:
        self._changes.append((operand, None, pack(values)))

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self._changes.append((operand, tuple(map(pack, index)), pack(values)))

    def _ask_for_results(self, name: str, *arguments: Any) -> Array:
        changes, self._changes = self._changes, []
        return unpack(self._worker.ask(name, self._number, changes, *arguments))

    def call(self) -> Array:
        return self._ask_for_results("call")

    def environment(self) -> dict[str, str]:
        return dict(self._worker.ask("environment", self._number))


class RemoteSeriesTarget(RemoteTarget):
    def call_series(self, index: tuple[Array, ...], values: Array, ends: Array, outputs: tuple[Array, ...]) -> Array:
        return self._ask_for_results(
            "call_series", list(map(pack, index)), pack(values), pack(ends), list(map(pack, outputs))
        )
