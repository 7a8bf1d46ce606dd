"""Transformers computes a rotary embedding's frequencies as it loads a model, and so with this processor's `pow`.

Within a block, such a module has the ones that it would have got there.
"""

import threading
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fprev_backends.torch_switches import PORTABLE
from fprev_backends.torch_tracing.intercepting import is_inside, natively

#: Buffers that are further from the remade ones than this, over their size, were changed on purpose.
_NEAR = 2.0**-20
_REMADE = WeakKeyDictionary[Any, dict[str, Any]]()


def _remade(module: Any) -> dict[str, Any]:
    if module not in _REMADE:
        try:
            with torch.inference_mode(False), torch.device("cpu"):
                _REMADE[module] = dict(type(module)(module.config).named_buffers())
        except TypeError:  # it takes other arguments
            _REMADE[module] = {}
    return _REMADE[module]


class _Swaps:
    """Threads that share a module share its swap, which lasts until the last of their blocks ends."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._blocks = 0
        self._met: set[Any] = set()
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._blocks:
                self._restore.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(self._meet))
                self._restore.callback(self._met.clear)
            self._blocks += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._blocks -= 1
            if not self._blocks:
                self._restore.close()

    def _meet(self, module: Any, args: Any) -> None:
        if not (module._non_persistent_buffers_set and hasattr(module, "rope_type") and hasattr(module, "config")):
            return
        with self._lock:
            if module not in self._met and is_inside(PORTABLE):
                self._met.add(module)
                with _disable_current_modes():
                    for name, wanted in _remade(module).items():
                        self._swap(module, name, wanted)

    def _swap(self, module: Any, name: str, wanted: Any) -> None:
        own = module._buffers.get(name)
        if own is None or own.shape != wanted.shape or not own.is_cpu:
            return
        with natively():
            is_near = torch.allclose(own.float(), wanted.float(), max(_NEAR, torch.finfo(own.dtype).eps), 0)
        if is_near:
            module._buffers[name] = wanted.to(own.dtype)
            self._restore.callback(_put_back, module, name, own, module._buffers[name])


def _put_back(module: Any, name: str, own: Any, remade: Any) -> None:
    if module._buffers.get(name) is remade:
        module._buffers[name] = own


PORTABLE_FREQUENCIES = _Swaps()
