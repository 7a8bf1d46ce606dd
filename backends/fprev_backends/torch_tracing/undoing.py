"""What runs change outside themselves, so that it can be put back: weights, buffers, gradients and switches."""

import gc
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from fprev_backends.torch_settings import global_switches
from fprev_backends.torch_tracing.values import is_plain, place_of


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


def _is_ready(module: Any) -> bool:
    """A lazy module makes its weights once, in its first call."""
    return "_buffers" in vars(module) and not isinstance(module, torch.nn.modules.lazy.LazyModuleMixin)


class _Bindings:
    """What a module's names refer to. They go back together, so that a cache and its length stay in step."""

    def __init__(self, module: Any) -> None:
        tables = vars(module), module._parameters, module._buffers
        self._tables = [(each, dict(each)) for each in tables if isinstance(each, dict)]
        self.data = [(each, each.data) for _, each in module._parameters.items() if is_plain(each)]

    def restore(self) -> None:
        for table, content in self._tables:
            if table.keys() != content.keys() or any(table[name] is not each for name, each in content.items()):
                table.clear()
                table.update(content)
        for parameter, data in self.data:
            if (place_of(parameter), parameter.dtype) != (place_of(data), data.dtype):
                parameter.data = data


class Undo:
    """It lasts from run to run, so that a run which is not watched is undone too."""

    def __init__(self) -> None:
        self._contents: dict[Any, tuple[Any, Any]] = {}
        self._gradients: dict[int, tuple[Any, Any]] = {}
        self._modules: list[_Bindings] | None = None

    def before_running(self, function: Callable[[], Any]) -> None:
        """A run may cast a model, or clear its gradients, before any operator shows that model. So all are noted."""
        if self._modules is None:
            modules = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
            self._modules = [_Bindings(each) for each in modules if _is_ready(each)]
            for parameter, _ in (each for module in self._modules for each in module.data):
                self.before_reading(parameter)

    def before_reading(self, tensor: Any) -> None:
        if tensor.requires_grad and tensor.is_leaf and id(tensor) not in self._gradients:
            self._gradients[id(tensor)] = tensor, tensor.grad

    def before_writing(self, tensor: Any) -> None:
        if (place := place_of(tensor)) not in self._contents:
            self._contents[place] = tensor.untyped_storage(), tensor.untyped_storage().clone()

    def restore(self) -> None:
        for module in self._modules or ():
            module.restore()
        for storage, content in self._contents.values():
            if storage.nbytes() == content.nbytes():
                storage.copy_(content)
        for tensor, gradient in self._gradients.values():
            tensor.grad = gradient
