"""PyTorch's side of `fprev explain`."""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from fprev.targets import FprevError
from fprev.targets.private import ALIGNMENT, Array, Call, Hook, Index, Mender, Tensor, Value, WatchedRun, Widening
from fprev_backends import torch_settings
from fprev_backends.torch_arrays import from_numpy
from fprev_backends.torch_environment import environment
from fprev_backends.torch_switches import switch_state, switched
from fprev_backends.torch_tracing import operators, transformers_runs
from fprev_backends.torch_tracing.float64 import in_float64
from fprev_backends.torch_tracing.following import Following
from fprev_backends.torch_tracing.forms import form_of
from fprev_backends.torch_tracing.returned import parts_of
from fprev_backends.torch_tracing.steps import TorchValue
from fprev_backends.torch_tracing.substituting import substituting
from fprev_backends.torch_tracing.undoing import Undo
from fprev_backends.torch_tracing.values import decoded, invoke, wide_dtype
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
        self, function: Callable[[], Any], hooks: Sequence[Hook], widening: Widening | None, is_first: bool
    ) -> WatchedRun[Value]:
        watch = Watch(hooks, widening, self._undo, None if is_first else self._met)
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
        has_close_choice = bool(watch.wide and watch.wide.has_close_choice)
        learned = watch.gradients, frozenset(watch.givens), has_close_choice, frozenset(watch.operators)
        return WatchedRun(values, watch.calls, watch.device, *learned)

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

    configured = staticmethod(torch_settings.held)

    def environment(self, device: str) -> Mapping[str, str]:
        return environment(torch.device(device))

    dependence = staticmethod(operators.dependence)

    switches = staticmethod(switch_state)

    form = staticmethod(form_of)

    substituting = staticmethod(substituting)

    def require_operator(self, name: str) -> None:
        try:
            packet = operator.attrgetter(name)(torch.ops)
            overloads = [operators.overload_of(getattr(packet, each)) for each in packet.overloads()]
        except (AttributeError, TypeError):
            raise FprevError(
                f'PyTorch has no operator {name!r}; name one as a report does, such as "aten.addmm"'
            ) from None
        if all(each.is_always_composite for each in overloads if each.is_dispatched and "out" not in each.unread):
            raise FprevError(f"PyTorch makes {name} out of other operators; name those, as a report does")

    def following(self, ops: Collection[str], mend: Mender) -> Following:
        return Following(ops, mend)

    @contextmanager
    def rerun(self, call: Call, widened: bool = False) -> Iterator["TorchRerun"]:
        with switched(call.state), torch.no_grad(), torch._C._DisableAutocast():
            yield TorchRerun(call, widened)

    def built_in_run(self, text: str, arguments: Mapping[str, Any]) -> Callable[[], Any] | None:
        return transformers_runs.run_of(text, arguments, self._models)


def _copies(returned: Any, describe: Callable[[str, Any], TorchValue]) -> list[TorchValue]:
    """Copies what a run returns, since a gradient or buffer is about to be put back as it was."""
    parts = parts_of(returned)
    with torch.inference_mode():  # in which the tensors may have been made
        values = [describe(name, tensor) for name, tensor in parts]
        for value in [*values, *(each.wide for each in values if each.wide)]:
            value.tensor = value.tensor.detach().clone()
            value.lasting = None
    return values


class TorchRerun:
    """One call again, outside its run."""

    def __init__(self, call: Call, widened: bool) -> None:
        self._call = call
        self._invoke = in_float64 if widened else invoke
        self._overload = operators.overload_of(operator.attrgetter(f"{call.op}.{call.overload}")(torch.ops))
        self._inputs = {each.name: _zeros(each, widened) for each in call.inputs}
        self._numbers: dict[str, float] = {}
        self._arguments = self._with(self._inputs)
        written = self._overload.written(self._arguments)
        self._written = [name for name in self._inputs if name.partition(".")[0] in written]

    def _with(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {name: decoded(text, tensors) for name, text in self._call.arguments.items()} | self._numbers

    def write(self, name: str, index: Index, values: Array) -> None:
        tensor = self._inputs[name]
        given = from_numpy(values, copy=False).to(tensor.device, tensor.dtype).expand(tuple(map(len, index)))
        lines = []
        for axis, (own, stride) in enumerate(zip(index, tensor.stride(), strict=True)):
            lines.append(own if stride else range(min(1, len(own))))
            given = given.narrow(axis, 0, len(lines[-1]))
        if all(isinstance(each, range) for each in lines):
            tensor[tuple(slice(each.start, each.stop, each.step) for each in lines if isinstance(each, range))] = given
        else:
            tensor[tuple(torch.from_numpy(each).to(tensor.device) for each in np.ix_(*lines))] = given

    def set(self, name: str, number: float) -> None:
        self._numbers[name] = self._arguments[name] = number

    def call(self) -> dict[str, TorchValue]:
        arguments = self._arguments
        if self._written:
            arguments = self._with(self._inputs | {name: self._inputs[name].clone() for name in self._written})
        results = self._overload.results(arguments, self._invoke(self._overload.op, arguments))
        return {name: TorchValue(name, tensor) for name, tensor in results.items()}


def _zeros(described: Tensor, widened: bool) -> Any:
    dtype = getattr(torch, described.dtype)
    dtype, offset = (wide_dtype(dtype), 0) if widened else (dtype, described.offset)
    last = sum(stride * max(size - 1, 0) for stride, size in zip(described.strides, described.shape, strict=True))
    size = (last + 1) * dtype.itemsize + 2 * ALIGNMENT
    # NumPy's zeros take no memory until they are written, and so stay in the cache when a large weight is read.
    storage = torch.from_numpy(np.zeros(size, np.uint8)).to(described.device)
    start = -storage.data_ptr() % ALIGNMENT + offset
    # A weight that is mapped from a file may start at any byte, and MKL then takes another path.
    memory = storage.untyped_storage()[start:]
    return torch.empty(0, dtype=dtype, device=described.device).set_(memory, 0, described.shape, described.strides)
