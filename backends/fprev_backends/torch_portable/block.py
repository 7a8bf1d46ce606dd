"""Entering and leaving portable mode."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from fprev.targets.private import UnexplainedError
from fprev_backends.torch_portable.choosing import kernel_for
from fprev_backends.torch_portable.routes import taking_one_route
from fprev_backends.torch_tracing.intercepting import Interceptor, intercepting

_INTERCEPTOR = Interceptor(kernel_for)


def _refuse_to_compile(*args: Any, **kwargs: Any) -> Any:
    raise UnexplainedError("portable mode cannot see inside a compiled region; call the function without torch.compile")


class _ProcessSwitches:
    """Those that PyTorch keeps for all threads. The first block to open sets them, and the last puts them back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks = 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._blocks:
                self._restore.enter_context(torch.compiler.set_stance(force_backend=_refuse_to_compile))
                # That path is one operator, taken only without autograd, and it gives zeros for padded rows.
                self._restore.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
                torch.backends.mha.set_fastpath_enabled(False)
            self._blocks += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._blocks -= 1
            if not self._blocks:
                self._restore.close()


_SWITCHES = _ProcessSwitches()


@contextmanager
def portable() -> Iterator[None]:
    try:
        with _SWITCHES, intercepting(_INTERCEPTOR), taking_one_route():
            yield
    except torch._dynamo.exc.BackendCompilerFailed as error:
        if isinstance(error.inner_exception, UnexplainedError):
            raise error.inner_exception from None
        raise
