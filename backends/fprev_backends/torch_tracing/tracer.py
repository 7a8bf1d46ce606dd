"""PyTorch's side of `fprev explain`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from fprev.targets import FprevError
from fprev.targets.private import Anatomy, Call, Paddings, Rerun, SettingValue, Step, Watched, Widening
from fprev_backends import torch_settings
from fprev_backends.held_settings import HeldSettings
from fprev_backends.torch_environment import environment
from fprev_backends.torch_tracing import operators, transformers_runs
from fprev_backends.torch_tracing.rerunning import TorchRerun
from fprev_backends.torch_tracing.returned import parts_of
from fprev_backends.torch_tracing.undoing import Undo, switched
from fprev_backends.torch_tracing.values import TorchValue
from fprev_backends.torch_tracing.watching import Watch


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
        self,
        function: Callable[[], Any],
        watcher: Callable[[Step], None] | None,
        paddings: Paddings,
        widening: Widening | None = None,
    ) -> Watched:
        # With neither, this may be a function's first run.
        earlier = self._met if watcher or widening else set()
        watch = Watch(watcher, paddings, widening, self._undo, earlier)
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
        return Watched(
            values, watch.calls, watch.device, watch.gradients, frozenset(watch.givens), watch.has_close_choice
        )

    def run_plainly(self, function: Callable[[], Any]) -> list[TorchValue]:
        with self._undone(function):
            return _copies(function(), TorchValue)

    def one_sample_of(self, function: Callable[[], Any], sample: int, size: int) -> Callable[[], Any]:
        def run() -> dict[str, Any]:
            parts = parts_of(function())
            return {name: it[sample : sample + 1] if it.shape[:1] == (size,) else it for name, it in parts}

        return run

    def wait(self) -> None:
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()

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
    parts = parts_of(returned)
    with torch.inference_mode():  # in which the tensors may have been made
        values = [describe(name, tensor) for name, tensor in parts]
        for value in [*values, *(each.wide for each in values if each.wide)]:
            value.tensor = value.tensor.detach().clone()
            value.lasting = None
    return values
