"""Transformers computes a rotary embedding's frequencies as it loads a model, and so with this processor's `pow`.

Within a block, such a module has the ones that it would have got there.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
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


def _put_back(module: Any, name: str, own: Any, remade: Any) -> None:
    if module._buffers.get(name) is remade:
        module._buffers[name] = own


def _meet(restore: ExitStack, met: set[Any], module: Any, args: Any) -> None:
    if not (module._non_persistent_buffers_set and hasattr(module, "rope_type")) or module in met:
        return
    if not (is_inside(PORTABLE) and hasattr(module, "config")):
        return
    met.add(module)
    with _disable_current_modes():
        for name, wanted in _remade(module).items():
            own = module._buffers.get(name)
            if own is None or own.shape != wanted.shape or not own.is_cpu:
                continue
            with natively():
                is_near = torch.allclose(own.float(), wanted.float(), max(_NEAR, torch.finfo(own.dtype).eps), 0)
            if is_near:
                module._buffers[name] = wanted.to(own.dtype)
                restore.callback(_put_back, module, name, own, module._buffers[name])


@contextmanager
def with_portable_frequencies() -> Iterator[None]:
    with (
        ExitStack() as restore,
        torch.nn.modules.module.register_module_forward_pre_hook(partial(_meet, restore, set())),
    ):
        yield
