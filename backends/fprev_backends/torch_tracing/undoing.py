"""What runs change outside themselves, so that it can be put back: weights, buffers, gradients and switches."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from fprev_backends.torch_settings import global_switches
from fprev_backends.torch_tracing.values import place_of


def switch_state() -> dict[str, str]:
    return {name: json.dumps(read()) for name, (read, _) in global_switches().items()}


@contextmanager
def switched(state: Mapping[str, str]) -> Iterator[None]:
    """Afterwards every switch is as it was before, whatever moved it."""
    before, dtype, has_grad = switch_state(), torch.get_default_dtype(), torch.is_grad_enabled()
    try:
        _switch_to(state)
        yield
    finally:
        _switch_to(before)
        torch.set_default_dtype(dtype)
        torch.set_grad_enabled(has_grad)


def _switch_to(state: Mapping[str, str]) -> None:
    for name, (read, write) in global_switches().items():
        if name in state and json.dumps(read()) != state[name]:
            write(json.loads(state[name]))


class Undo:
    """It lasts from run to run, so that a run which is not watched is undone too."""

    def __init__(self) -> None:
        self._contents: dict[Any, tuple[Any, Any]] = {}
        self._gradients: dict[int, tuple[Any, Any]] = {}

    def before_reading(self, tensor: Any) -> None:
        if tensor.requires_grad and tensor.is_leaf and id(tensor) not in self._gradients:
            self._gradients[id(tensor)] = tensor, tensor.grad

    def before_writing(self, tensor: Any) -> None:
        if (place := place_of(tensor)) not in self._contents:
            self._contents[place] = tensor.untyped_storage(), tensor.untyped_storage().clone()

    def restore(self) -> None:
        for storage, content in self._contents.values():
            if storage.nbytes() == content.nbytes():
                storage.copy_(content)
        for tensor, gradient in self._gradients.values():
            tensor.grad = gradient
