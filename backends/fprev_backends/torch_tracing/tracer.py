"""PyTorch's side of `fprev explain`."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from fprev.targets import Anatomy, Call, FprevError, Paddings, Rerun, SettingValue, Step
from fprev_backends import torch_settings
from fprev_backends.held_settings import HeldSettings
from fprev_backends.torch_environment import environment
from fprev_backends.torch_tracing import operators, transformers_runs
from fprev_backends.torch_tracing.rerunning import TorchRerun
from fprev_backends.torch_tracing.undoing import Undo, switched
from fprev_backends.torch_tracing.values import TorchValue, is_plain
from fprev_backends.torch_tracing.watching import Watch

_DEEPEST = 8
#: Beside tensors, these are compared too.
_NUMBERS = (int, float, np.ndarray, np.generic)


class TorchTracer:
    def __init__(self) -> None:
        self._undo = Undo()
        self._met: set[Any] = set()
        self._models: dict[Any, Any] = {}

    @contextmanager
    def _undone(self, function: Callable[[], Any]) -> Iterator[None]:
        self._undo.before_running(function)
        try:
            with switched({}):
                yield
        finally:
            self._undo.restore()

    def watch(
        self, function: Callable[[], Any], watcher: Callable[[Step], None] | None, paddings: Paddings
    ) -> list[TorchValue]:
        # Without a watcher, this may be a function's first run.
        watch = Watch(watcher, paddings, self._undo, self._met if watcher else set())
        with self._undone(function):
            try:
                returned = watch.run(function)
            finally:
                self._met = {each for each in self._met | watch.met if not each.expired()}
                if watch.fault:
                    raise watch.fault
            values = _copies(returned, watch.value)
        if not watch.calls:
            raise FprevError("it calls no PyTorch operator, or only in a thread or a compiled region of its own")
        return values

    def run_plainly(self, function: Callable[[], Any]) -> list[TorchValue]:
        with self._undone(function):
            return _copies(function(), TorchValue)

    def random_state(self) -> Callable[[], None]:
        host = torch.get_rng_state()
        devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

        def restore() -> None:
            torch.set_rng_state(host)
            torch.cuda.set_rng_state_all(devices)

        return restore

    @contextmanager
    def configured(self, settings: Mapping[str, SettingValue]) -> Iterator[None]:
        with ExitStack() as restore:
            switches = partial(torch_settings.switches, settings, is_built_in=False)
            held = HeldSettings(restore, switches, partial(torch_settings.out_of_reach, settings))
            yield
            if settings:
                held.close()

    def environment(self, device: str) -> Mapping[str, str]:
        return environment(torch.device(device))

    def anatomy(self, call: Call, result: str) -> Anatomy:
        return operators.anatomy(call, result)

    @contextmanager
    def rerun(self, call: Call, widened: bool = False) -> Iterator[Rerun]:
        with switched(call.state), torch.no_grad(), torch._C._DisableAutocast():
            yield TorchRerun(call, widened)

    def built_in_run(self, text: str, arguments: Mapping[str, Any]) -> Callable[[], Any] | None:
        return transformers_runs.run_of(text, arguments, self._models)


def _copies(returned: Any, describe: Callable[[str, Any], TorchValue]) -> list[TorchValue]:
    """A returned gradient or buffer is about to be put back as it was."""
    parts = list(_tensors("", returned, 0))
    if not any(is_plain(each) for _, each in parts):
        raise FprevError(f"it returns no tensor, but {type(returned).__name__}")
    values = [describe(name, each if is_plain(each) else torch.from_numpy(np.array(each))) for name, each in parts]
    for value in values:
        value.tensor, value.lasting = value.tensor.detach().clone(), None
    return values


def _tensors(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    parts: Any = ()
    if is_plain(value) or (isinstance(value, _NUMBERS) and np.asarray(value).dtype.kind in "biufc"):
        yield name, value
    elif isinstance(value, torch.Tensor):
        raise FprevError(f"it returns a {type(value).__name__} of layout {value.layout}; return a dense tensor")
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        parts = ((each.name, getattr(value, each.name)) for each in dataclasses.fields(value))
    for key, part in parts if depth < _DEEPEST else ():
        yield from _tensors(f"{name}.{key}".lstrip("."), part, depth + 1)
