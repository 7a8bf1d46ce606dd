"""Entering and leaving portable mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fprev.targets.private import UnexplainedError
from fprev_backends.torch_portable.choosing import kernel_for
from fprev_backends.torch_portable.rotary import PORTABLE_FREQUENCIES
from fprev_backends.torch_portable.routes import taking_one_route
from fprev_backends.torch_switches import PORTABLE, all_switches
from fprev_backends.torch_tracing.intercepting import Interceptor, intercepting, natively

#: PyTorch gives each thread at least so many elements.
_GRAIN = 32768
_COMPILED = "portable mode cannot see inside a compiled region; call the function without torch.compile"


def _refuse_to_compile(*args: Any, **kwargs: Any) -> Any:
    raise UnexplainedError(_COMPILED)


@contextmanager
def _off(switch: str) -> Iterator[None]:
    control = all_switches()[switch]
    before = control.read()
    control.move_to(False)
    try:
        yield
    finally:
        control.move_to(before)


@contextmanager
def _switches() -> Iterator[None]:
    # The stance sets aside all that was compiled before, and the callback stops anything new.
    with torch.compiler.set_stance(force_backend=_refuse_to_compile):
        torch._dynamo.callback_handler.register_start_callback(_refuse_to_compile)
        try:
            # The fast path is one operator, which is taken only without autograd, and gives zeros for padded rows.
            # An LSTM takes oneDNN's operator only on some processors.
            with _off("mha.fastpath"), _off("onednn"):
                yield
        finally:
            torch._dynamo.callback_handler.remove_start_callback(_refuse_to_compile)


def _require_subnormals_on_all_threads() -> None:
    """A thread that was started while flushing was on keeps it, and no switch of PyTorch's reaches it."""
    with natively(), _disable_current_modes():
        least = torch.full([_GRAIN * torch.get_num_threads()], 2.0**-126, dtype=torch.float32, device="cpu")
        if not least.mul_(0.5).view(torch.int32).min():
            advice = "do not call torch.set_flush_denormal(True) in this process"
            raise UnexplainedError(f"some of PyTorch's threads flush subnormal numbers, and others do not; {advice}")


@contextmanager
def portable() -> Iterator[None]:
    try:
        with (
            intercepting(Interceptor(PORTABLE, kernel_for, _switches)),
            taking_one_route(),
            PORTABLE_FREQUENCIES,
            _off("flush_denormal"),
        ):
            _require_subnormals_on_all_threads()
            yield
    except torch._dynamo.exc.InternalTorchDynamoError as error:  # which is what the compiler makes of any error
        if _COMPILED in str(error):
            raise UnexplainedError(_COMPILED) from None
        raise
