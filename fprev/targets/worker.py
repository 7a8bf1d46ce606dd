"""The far end of a target in another process: `python -m fprev.targets.worker`.

Messages are pickles of built-in types alone, on the process's own pipes, so the two ends may have different NumPys.
"""

import os
import pickle
import sys
from contextlib import ExitStack
from typing import Any

import numpy as np

from fprev.model.errors import FprevError, one_line
from fprev.targets.environment import machine
from fprev.targets.remote import pack, unpack
from fprev.targets.request import Options, resolve


class _Server:
    def __init__(self) -> None:
        self._stack = ExitStack()

    def open(self, text: str, options: dict[str, Any]) -> None:
        self._target = self._stack.enter_context(resolve(text, Options(**options)).open())

    def close(self) -> None:
        self._stack.close()

    def call(self, changes: list[tuple[int, Any, Any]]) -> Any:
        for operand, index, values in changes:
            if index is None:
                self._target.write(operand, unpack(values))
            else:
                self._target.scatter(operand, tuple(map(unpack, index)), unpack(values))
        result = np.asarray(self._target.call())
        if result.dtype == object:
            raise FprevError("the target returns no number")
        return pack(result)

    def environment(self) -> dict[str, str]:
        return machine() | dict(self._target.environment())


def serve() -> None:
    # What a target prints must not land among the replies.
    replies, server = os.fdopen(os.dup(1), "wb"), _Server()
    os.dup2(2, 1)
    while True:
        try:
            name, *arguments = pickle.load(sys.stdin.buffer)
        except (EOFError, KeyboardInterrupt):
            return
        try:
            reply = "done", getattr(server, name)(*arguments)
        except FprevError as error:
            reply = "refused", str(error)
        except Exception as error:
            reply = "raised", one_line(error)
        pickle.dump(reply, replies, 4)
        replies.flush()


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        serve()
