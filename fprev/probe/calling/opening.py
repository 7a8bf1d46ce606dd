"""Opening a target so that its floating-point settings and ours stay apart.

A library may make the whole thread flush subnormals, or round another way. Under that, the prober could neither
make a subnormal input nor tell one from zero.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, cast

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.system.core import core
from fprev.targets.device import DeviceResult
from fprev.targets.protocol import Target
from fprev.targets.request import Request


@contextmanager
def opened(request: Request) -> Iterator[Target]:
    """Opens the target. Afterwards the thread is left as the target left it."""
    with request.open() as target, np.errstate(all="ignore"):
        put_aside = core.EnvironmentPutAside()
        put_aside.swap()
        try:
            yield cast(Target, _InItsOwnEnvironment(target, put_aside))
        finally:
            put_aside.swap()


class _InItsOwnEnvironment:
    """A target whose calls run under its own settings. All its other methods are passed on as they are."""

    def __init__(self, target: Target, put_aside: core.EnvironmentPutAside) -> None:
        self._target = target
        self._put_aside = put_aside
        if call_series := getattr(target, "call_series", None):
            self.call_series = partial(self._run, call_series)

    def __getattr__(self, name: str) -> Any:
        method = vars(self)[name] = getattr(self._target, name)
        return method

    @contextmanager
    def beside(self, request: Request) -> Iterator[Target]:
        """Opens another target, which runs under the same settings as this one."""
        stack = ExitStack()
        try:
            yield cast(Target, _InItsOwnEnvironment(self._run(stack.enter_context, request.open()), self._put_aside))
        finally:
            self._run(stack.close)

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._put_aside.swap()
        try:
            return function(*arguments)
        finally:
            self._put_aside.swap()

    def call(self) -> Any:
        return self._run(self._finished_call)

    def _finished_call(self) -> Array | DeviceResult:
        """Calls the target and reads its result, since a lazy one is only computed then. A device is under way."""
        result = self._target.call()
        return result if isinstance(result, DeviceResult) else np.asarray(result)
