"""The far end of a target in another process: `python -m fprev.targets.worker`.

Messages are pickles of built-in types alone, on the process's own pipes, so the two ends may have different NumPys.
"""

import gc
import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

import fprev
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError, one_line
from fprev.model.system.processes import RARE_COLLECTIONS, STDERR, STDIN, STDOUT, discard
from fprev.targets import registry
from fprev.targets.environment import environment_of
from fprev.targets.forking import can_fork, run_in_copy
from fprev.targets.options import Options
from fprev.targets.protocol import SeriesTarget, Target
from fprev.targets.remote import Change, Packed, pack, unpack
from fprev.targets.request import Request, resolve
from fprev.targets.user_code import load_user_code

# A diff opens its target for each call, and a file must not run again each time.
_user_code = cache(load_user_code)
_can_fork = cache(can_fork)


def _request(text: str, options: dict[str, Any]) -> Request:
    return resolve(text, Options(**options), load=_user_code)


class _OpenTarget(NamedTuple):
    text: str
    target: Target
    stack: ExitStack


class _Server:
    """Each public method answers the message of its name."""

    def __init__(self) -> None:
        self._opened: list[_OpenTarget] = []

    def describe(self, text: str) -> tuple[int | None, frozenset[str]]:
        code = _user_code(text)
        return code.parameters, code.packages

    def prepare(self, text: str, options: dict[str, Any]) -> bool:
        """Imports what the target needs, in the order in which `fprev reveal` does. Says if copies can be made."""
        request = _request(text, options)
        registry.require_library(request.backend_name, request.backend)
        return _can_fork()

    def open(self, text: str, options: dict[str, Any]) -> tuple[int, bool]:
        """Returns the target's number, and whether it takes a series of calls. Others may be open already."""
        stack = ExitStack()
        target = stack.enter_context(_request(text, options).open())
        self._opened.append(_OpenTarget(text, target, stack))
        return len(self._opened) - 1, hasattr(target, "call_series")

    def close(self, number: int) -> None:
        """Closes this target, and any that were opened after it."""
        while len(self._opened) > number:
            self._opened.pop().stack.close()

    def _changed(self, number: int, changes: list[Change]) -> Target:
        target = self._opened[number].target
        for operand, index, values in changes:
            if index is None:
                target.write(operand, unpack(values))
            else:
                target.scatter(operand, tuple(map(unpack, index)), unpack(values))
        return target

    def call(self, number: int, changes: list[Change]) -> Packed:
        returned = self._changed(number, changes).call()
        result = np.asarray(returned)
        if result.dtype.kind in "OSU":
            raise UnexplainedError(
                f"{self._opened[number].text} returns {type(returned).__name__}, which is no floating-point number",
                cause=Cause.NOT_A_SUM,
            )
        return pack(result)

    def call_series(
        self, number: int, changes: list[Change], index: list[Packed], values: Packed, ends: Packed, at: list[Packed]
    ) -> Packed:
        results = cast(SeriesTarget, self._changed(number, changes)).call_series(
            tuple(map(unpack, index)), unpack(values), unpack(ends), tuple(map(unpack, at))
        )
        return pack(np.asarray(results))

    def environment(self, number: int) -> dict[str, str]:
        return environment_of(self._opened[number].target)


def _answer(server: object, name: str, arguments: list[Any]) -> tuple[str, Any]:
    try:
        return "done", getattr(server, name)(*arguments)
    except UnexplainedError as error:
        return "unexplained", (str(error), error.cause.value)
    except FprevError as error:
        return "refused", str(error)
    except BaseException as error:  # even SystemExit is only the target's failure
        return "raised", one_line(error)


def _serve(messages: BinaryIO, replies: BinaryIO, new_server: Callable[[], object]) -> None:
    """After "fork", a copy answers on the same pipes, until "leave" hands them back."""

    def reply(*parts: Any) -> None:
        pickle.dump(parts, replies, 4)
        replies.flush()

    def serve_as_copy() -> None:
        reply("done", None)
        _serve(messages, replies, new_server)

    server = new_server()
    while True:
        name, *arguments = pickle.load(messages)
        if name == "leave":
            return
        if name == "version":
            reply("done", fprev.__version__)
        elif name == "fork":
            run_in_copy(serve_as_copy)
            reply("done", None)  # to "leave"
        else:
            reply(*_answer(server, name, arguments))


def serve(new_server: Callable[[], object]) -> None:
    gc.set_threshold(RARE_COLLECTIONS)
    # A target must not read the messages, nor print among the replies.
    messages, replies = os.dup(STDIN), os.dup(STDOUT)
    discard(STDIN)
    os.dup2(STDERR, STDOUT)
    with (
        suppress(EOFError, pickle.UnpicklingError, BrokenPipeError),  # the other end has gone
        np.errstate(all="ignore"),
        os.fdopen(messages, "rb") as reader,
        os.fdopen(replies, "wb") as writer,
    ):
        _serve(reader, writer, new_server)
    gc.freeze()  # or its owner would wait a second while PyTorch's modules are taken apart


if __name__ == "__main__":
    serve(_Server)
