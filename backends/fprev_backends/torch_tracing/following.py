"""Making a model take the steps that it took on another machine, where PyTorch would choose others here."""

import threading
import traceback
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from fprev.targets.private import Mender
from fprev_backends.torch_arrays import from_numpy
from fprev_backends.torch_tracing.values import elements_of, is_plain

_FUSED_RMS_NORM = "aten._fused_rms_norm"


class Following:
    """A context, which can be entered again and again."""

    def __init__(self, ops: Collection[str], mend: Mender) -> None:
        self._ops = ops
        self._mend = mend
        #: By the id of a buffer: itself, and what takes its place. That stays one tensor, so that runs can know it.
        self._mended: dict[int, tuple[Any, Any]] = {}
        self._stack = ExitStack()

    def __enter__(self) -> None:
        self._thread = threading.current_thread()
        self._met = WeakSet[Any]()
        self._stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(self._meet))
        has_fused_attention = any(each.startswith("aten._scaled_dot_product") for each in self._ops)
        if "aten._safe_softmax" in self._ops and not has_fused_attention:
            self._stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if _FUSED_RMS_NORM in self._ops:
            self._stack.enter_context(_FusingRmsNorm())

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def _meet(self, root: Any, args: Any) -> None:
        if root in self._met or threading.current_thread() is not self._thread:
            return
        modules = (each for outer in (*_in_their_methods(), root) for each in outer.modules())
        for module in (each for each in modules if each not in self._met):
            self._met.add(module)
            for name, buffer in [*module._buffers.items(), *vars(module).items()]:
                if is_plain(buffer) and buffer.is_floating_point():
                    self._swap(module, name, buffer)

    def _swap(self, module: Any, name: str, buffer: Any) -> None:
        with _disable_current_modes():
            may_be_stored = name not in module._non_persistent_buffers_set
            elements = self._mend(f"{type(module).__name__}.{name}", elements_of(buffer), may_be_stored)
            if elements is None:
                return
            if id(buffer) not in self._mended:
                self._mended[id(buffer)] = buffer, torch.empty_like(buffer)
            mended = self._mended[id(buffer)][1].copy_(from_numpy(elements))

        def restore() -> None:
            if module._buffers.get(name) is mended:
                module._buffers[name] = buffer

        module._buffers[name] = mended
        self._stack.callback(restore)


def _in_their_methods() -> list[Any]:
    """Returns the modules on the stack. One that is run by `forward` or `encode` itself calls no hook."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    return [each for each in owners if isinstance(each, torch.nn.Module)]


class _FusingRmsNorm(TorchFunctionMode):  # type: ignore[misc]
    """A GPU has one operator for it. On a CPU, PyTorch takes it apart before any hook can see it."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def fused(input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
            return _fused_rms_norm()(input, normalized_shape, weight, eps)[0]

        is_rms_norm = function in (torch.rms_norm, torch.nn.functional.rms_norm)
        return (fused if is_rms_norm else function)(*args, **(kwargs or {}))


@cache
def _fused_rms_norm() -> Callable[..., Any]:
    original = torch.ops.aten._fused_rms_norm.default
    schema = "(Tensor input, int[] normalized_shape, Tensor? weight, float? eps) -> (Tensor, Tensor)"
    torch.library.custom_op("fprev::_fused_rms_norm", lambda *given: original(*given), mutates_args=(), schema=schema)
    return torch.ops.fprev._fused_rms_norm.default  # type: ignore[no-any-return, unused-ignore]
