"""Entering and leaving portable mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fprev.targets.private import UnexplainedError
from fprev_backends.torch_portable.choosing import kernel_for
from fprev_backends.torch_portable.rotary import with_portable_frequencies
from fprev_backends.torch_portable.routes import taking_one_route
from fprev_backends.torch_switches import PORTABLE
from fprev_backends.torch_tracing.intercepting import Interceptor, intercepting


def _refuse_to_compile(*args: Any, **kwargs: Any) -> Any:
    raise UnexplainedError("portable mode cannot see inside a compiled region; call the function without torch.compile")


@contextmanager
def _switches() -> Iterator[None]:
    # The fast path is one operator, which is taken only without autograd, and gives zeros for padded rows.
    had_the_fast_path = torch.backends.mha.get_fastpath_enabled()
    with torch.compiler.set_stance(force_backend=_refuse_to_compile):
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            yield
        finally:
            torch.backends.mha.set_fastpath_enabled(had_the_fast_path)


@contextmanager
def portable() -> Iterator[None]:
    try:
        with (
            intercepting(Interceptor(PORTABLE, kernel_for, _switches)),
            taking_one_route(),
            with_portable_frequencies(),
        ):
            yield
    except torch._dynamo.exc.BackendCompilerFailed as error:
        if isinstance(error.inner_exception, UnexplainedError):
            raise error.inner_exception from None
        raise
