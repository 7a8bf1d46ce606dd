"""PyTorch's side of `fprev explain`."""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fprev.targets import Fix, FprevError, Setting
from fprev.targets.private import (
    ALIGNMENT,
    WAY,
    Array,
    Call,
    Dependence,
    Hook,
    Index,
    Mender,
    Rerun,
    SettingValue,
    Tensor,
    Value,
    WatchedRun,
    Widening,
    runtime_of,
)
from fprev_backends import torch_settings
from fprev_backends.array_tracing.buffers import ArrayValue, Buffer
from fprev_backends.array_tracing.guests import SETTINGS as GUESTS_SETTINGS
from fprev_backends.array_tracing.guests import Guests
from fprev_backends.returned import parts_of
from fprev_backends.torch_arrays import from_numpy
from fprev_backends.torch_environment import environment
from fprev_backends.torch_fixes import INDUCTOR
from fprev_backends.torch_switches import switch_state, switched
from fprev_backends.torch_tracing import operators, transformers_runs
from fprev_backends.torch_tracing.compiled import settings as compiler_settings
from fprev_backends.torch_tracing.compiled import staying_eager
from fprev_backends.torch_tracing.compiled.alone import COMPILED, invoke_compiled
from fprev_backends.torch_tracing.compiled.imitating import dependence_of_a_fusion
from fprev_backends.torch_tracing.compiled.opening import Opener
from fprev_backends.torch_tracing.float64 import in_float64
from fprev_backends.torch_tracing.following import Following
from fprev_backends.torch_tracing.forms import form_of
from fprev_backends.torch_tracing.returned import as_a_tensor
from fprev_backends.torch_tracing.steps import TorchValue
from fprev_backends.torch_tracing.substituting import substituting
from fprev_backends.torch_tracing.undoing import Undo
from fprev_backends.torch_tracing.values import decoded, invoke, wide_dtype
from fprev_backends.torch_tracing.watching import Watch


class TorchTracer:
    settings: Mapping[str, Setting] = GUESTS_SETTINGS | compiler_settings.SETTINGS

    def __init__(self) -> None:
        self._undo = Undo()
        self._met: set[Any] = set()
        self._models: dict[Any, Any] = {}
        self._classes: dict[str, type] = {}
        self._guests = Guests()
        self._opener = Opener(self._watch, self.random_state)

    @contextmanager
    def _undone(self, function: Callable[[], Any]) -> Iterator[None]:
        self._undo.before_running(function)
        try:
            with switched({}):
                yield
        finally:
            self._undo.restore()

    def watch(
        self, function: Callable[[], Any], hooks: Sequence[Hook], widening: Widening | None, is_first: bool, opens: bool
    ) -> WatchedRun[Value]:
        if opens and is_first and not hooks and (run := self._opener.first_run(function)):
            return run
        if opens and (imitation := self._opener.imitation_of(function)):
            with torch.compiler.set_stance("force_eager"):
                run = self._watch(function, hooks, widening, is_first, opens, imitation)
            return replace(run, operators=run.operators | {INDUCTOR}, is_in_pieces=True)
        return self._watch(function, hooks, widening, is_first, opens)

    def _watch(
        self,
        function: Callable[[], Any],
        hooks: Sequence[Hook],
        widening: Widening | None,
        is_first: bool,
        opens: bool,
        *last_hooks: Any,
    ) -> WatchedRun[Value]:
        watch = Watch([*hooks, *last_hooks], widening, self._undo, None if is_first else self._met)
        guests = watch.guests = self._guests.run(hooks, widening, watch.for_a_guest)
        with self._undone(function):
            try:
                with self._guests.following(guests) if opens else nullcontext():
                    returned = watch.run(function)
            finally:
                self._met = {each for each in self._met | watch.met if not each.expired()}
                self._classes |= watch.classes
                if watch.fault:
                    raise watch.fault
            values = _copies(returned, watch.value, guests.handed)
        if not (watch.calls or opens):
            raise FprevError("it calls no PyTorch operator, or only in a thread or a compiled region of its own")
        return WatchedRun(
            values,
            watch.calls + guests.calls,
            watch.device,
            watch.gradients,
            frozenset(watch.givens) | (guests.givens if is_first else frozenset()),
            bool(watch.wide and watch.wide.has_close_choice) or guests.has_close_choice,
            frozenset(watch.operators | guests.operators),
            guests.is_in_pieces,
        )

    def run_plainly(self, function: Callable[[], Any]) -> list[Value]:
        with self._undone(function):
            return _copies(function(), TorchValue, lambda array: None)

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
        own = {name: value for name, value in settings.items() if name not in self.settings}
        with torch_settings.held(own), self._guests.configured(settings), compiler_settings.held(settings):
            yield

    def environment(self, device: str, operators: frozenset[str]) -> Mapping[str, str]:
        of_guests = self._guests.environment(operators)
        if "aten" not in map(runtime_of, operators):
            return {"library": f"NumPy {np.__version__}"} | of_guests
        own = environment(torch.device(device))
        if not of_guests:
            return own
        return own | of_guests | {"library": f"{own['library']} and {of_guests['library']}"}

    def dependence(self, call: Call, result: str) -> Dependence:
        if self._guests.has_made(call):
            return self._guests.dependence(call)
        return dependence_of_a_fusion(call) if WAY in call.state else operators.dependence(call, result)

    switches = staticmethod(switch_state)

    form = staticmethod(form_of)

    substituting = staticmethod(substituting)

    def require_operator(self, name: str) -> None:
        try:
            packet = operator.attrgetter(name)(torch.ops)
            overloads = [operators.overload_of(getattr(packet, each)) for each in packet.overloads()]
        except (AttributeError, TypeError):
            raise FprevError(f'{name!r} is no operator as a report names it, such as "aten.addmm"') from None
        if all(each.is_always_composite for each in overloads if each.is_dispatched and "out" not in each.unread):
            raise FprevError(f"PyTorch makes {name} out of other operators; name those, as a report does")

    def following(self, ops: Collection[str], mend: Mender) -> Following:
        return Following(ops, mend)

    @contextmanager
    def rerun(self, call: Call, widened: bool = False) -> Iterator[Rerun]:
        if self._guests.has_made(call):
            yield self._guests.rerun(call, widened)
            return
        with switched(call.state), torch.no_grad(), torch._C._DisableAutocast():
            yield TorchRerun(call, widened)

    def fixes_at(self, calls: Sequence[Call]) -> list[Fix]:
        return staying_eager.fixes_at(calls, self._classes)

    def built_in_run(self, text: str, arguments: Mapping[str, Any]) -> Callable[[], Any] | None:
        return self._guests.built_in_run(text, arguments) or transformers_runs.run_of(text, arguments, self._models)


def _copies(
    returned: Any, describe: Callable[[str, Any], TorchValue], of_a_guest: Callable[[Any], Buffer | None]
) -> list[Value]:
    """Copies what a run returns, since a gradient or buffer is about to be put back as it was."""
    values: list[Value] = []
    with torch.inference_mode():  # in which the tensors may have been made
        for name, part in parts_of(returned):
            if buffer := of_a_guest(part):
                values.append(ArrayValue(name, buffer))
                continue
            value = describe(name, as_a_tensor(name, part))
            for each in filter(None, (value, value.wide)):
                each.tensor = each.tensor.detach().clone()
                each.lasting = None
            values.append(value)
    return values


class TorchRerun:
    """One call again, outside its run."""

    def __init__(self, call: Call, widened: bool) -> None:
        self._call = call
        self._invoke = in_float64 if widened else invoke_compiled if COMPILED in call.state else invoke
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
