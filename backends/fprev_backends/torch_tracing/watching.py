"""One watched run: every operator that reaches the dispatcher becomes a step."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fprev.targets.private import Given, Kind, Padding, Paddings, Step, Widening
from fprev_backends.torch_tracing.givens import given_of
from fprev_backends.torch_tracing.heap import Heap
from fprev_backends.torch_tracing.module_names import ModuleNames
from fprev_backends.torch_tracing.operators import Operator, operator_of
from fprev_backends.torch_tracing.shadows import Shadows
from fprev_backends.torch_tracing.undoing import Undo, switch_state
from fprev_backends.torch_tracing.values import (
    RoundedValue,
    TorchValue,
    bound,
    dense,
    device_of,
    encoded,
    invoke,
    is_float,
    place_of,
    tensors_in,
    unbound,
)
from fprev_backends.torch_tracing.widening import WideCall

_VIEW_TRACKING = torch._C.DispatchKey.ADInplaceOrView


class Watch(TorchDispatchMode):  # type: ignore[misc]
    """``earlier`` is the memory that earlier runs met. Whatever of it is still alive was there before this run."""

    supports_higher_order_operators = True

    def __init__(
        self,
        watcher: Callable[[Step], None] | None,
        paddings: Paddings,
        widening: Widening | None,
        undo: Undo,
        earlier: set[Any],
    ) -> None:
        super().__init__()
        self._watcher, self.paddings, self._undo, self._earlier = watcher, paddings, undo, earlier
        self.names = ModuleNames(Watch.run.__code__)
        self.shadows = Shadows(widening) if widening else None
        self.has_close_choice = False
        self.givens: set[Given] = set()
        self.gradients: dict[Any, str] = {}
        self.device = "cpu"
        self._notes_givens = not (watcher or widening)
        self._not_given: set[Any] = set()  # computed, or noted already
        self._heap = Heap()
        self.calls = 0
        self.met: set[Any] = set()
        self._written: set[Any] = set()
        self._from_data: set[Any] = set()
        self._weights: set[Any] = set()
        #: An error of the watcher's, which the function might catch or wrap.
        self.fault: BaseException | None = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise a compiled function would run uncompiled, and give other bits than it does for its user."""
        return True

    def run(self, function: Callable[[], Any]) -> Any:
        with self:
            return function()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, torch._ops.HigherOrderOperator):  # such as torch.cond, whose inside goes unseen
            self.calls += 1
            return op(*args, **kwargs)
        operator = operator_of(op)
        if operator.is_composite([*args, *kwargs.values()]):
            # Its parts choose their kernels by whether a view of a weight requires a gradient.
            with self, torch._C._SetExcludeDispatchKeyGuard(_VIEW_TRACKING, False):
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        self.calls += 1
        module = self.names.current()
        self._meet([tensor for _, tensor in tensors_in("", [*args, *kwargs.values()])])
        if operator.is_view:
            if operator.name == "aten.lift_fresh":
                self._from_data.add(place_of(args[0]))
                if args[0].untyped_storage().resizable():  # and so not an older NumPy array's
                    self._written.add(place_of(args[0]))
            return op(*args, **kwargs)
        step = _Step(self, op, operator, module, args, kwargs)
        try:
            self._watcher(step) if self._watcher else step.run()
        except BaseException as error:
            self.fault = None if error is step.failure else error
            raise
        return step.returned

    def _meet(self, tensors: list[Any]) -> None:
        while self.names.buffers:
            self._weights.update(place_of(each) for _, each in tensors_in("", self.names.buffers.pop()))
        parameter = self.names.accumulating()
        for tensor in tensors:
            place = place_of(tensor)
            self.met.add(place)
            if parameter:
                self.gradients[place] = parameter
            if isinstance(tensor, torch.nn.Parameter):
                self._weights.add(place)
            if place not in self._written or place in self._from_data:
                self._undo.before_reading(tensor)

    def note_read(self, values: list[TorchValue]) -> None:
        for value in values if self._notes_givens else ():
            if value.place not in self._not_given and is_float(value.tensor) and value.tensor.numel():
                self._not_given.add(value.place)
                self.givens.add(given_of(value.tensor, value.described.is_weight))

    def note_computed(self, values: list[TorchValue]) -> None:
        self._not_given.update(each.place for each in values)

    def before_writing(self, tensor: Any) -> None:
        place = place_of(tensor)
        # In the first run, memory that no call made may be anything.
        if place not in self._written and (place in self._earlier or not self._earlier):
            self._undo.before_writing(tensor)

    def value(self, name: str, tensor: Any) -> TorchValue:
        place = place_of(tensor)
        value = TorchValue(name, tensor, place in self._weights, self.names.weights.get(place, ""))
        value.is_outside = place in self._earlier or place in self._from_data
        if place in self._weights and place in self._earlier and place not in self._written and value.is_all_its_memory:
            value.lasting = place, tensor.shape, tensor.stride(), tensor.dtype
            value.tensor = tensor.detach()  # a cast gives the parameter itself other memory
        if self.shadows and is_float(tensor):
            value.wide = self._wide(value, self.shadows)
            value.after_writing = self.shadows.accept
        return value

    @staticmethod
    def _wide(value: TorchValue, shadows: Shadows) -> TorchValue | None:
        if (wide := shadows.existing(value.tensor)) is not None:
            return TorchValue(value.described.name, wide)
        dtype = shadows.rounding_of(value.tensor)
        return None if dtype == value.tensor.dtype else RoundedValue(value, dtype)

    def result(self, name: str, tensor: Any, of_weights: bool) -> TorchValue:
        place = place_of(tensor)
        if of_weights and place not in self._written:
            self._weights.add(place)
        elif not of_weights and place not in self._earlier:
            self._weights.discard(place)
        if self.device == "cpu":
            self.device = device_of(tensor)
        self._heap.note_allocation(tensor.nbytes)
        self._written.add(place)
        self.met.add(place)
        return self.value(name, tensor)


class _Step:
    def __init__(self, watch: Watch, op: Any, operator: Operator, module: str, args: Any, kwargs: Any) -> None:
        self._watch, self._op, self._operator, self._args, self._kwargs = watch, op, operator, args, kwargs
        self._given = bound(op._schema, args, kwargs)
        self._written = [each for name in operator.written(self._given) for each in tensors_in(name, self._given[name])]
        self.op, self.overload, self.module = operator.name, operator.overload, module
        self.kind, self.leaves_empty = operator.kind(self._given), operator.leaves_empty
        self.family = operator.family
        self.writes_inputs = bool(self._written)
        self.is_widened = False
        self.returned: Any = None
        self.failure: BaseException | None = None

    @cached_property
    def arguments(self) -> Mapping[str, str]:
        return {name: encoded(name, value) for name, value in self._given.items()}

    @cached_property
    def state(self) -> Mapping[str, str]:
        return switch_state()

    @cached_property
    def inputs(self) -> list[TorchValue]:
        values = [self._watch.value(*each) for name, given in self._given.items() for each in tensors_in(name, given)]
        for value in values:
            value.is_read = value.described.name not in self._operator.unread
        return values

    def run(self) -> list[TorchValue]:
        for _, tensor in self._written:
            self._watch.before_writing(tensor)
        read = [each for each in self.inputs if each.is_read]
        self._watch.note_read(read)
        shadows = None if self.leaves_empty else self._watch.shadows
        wide_call = WideCall(shadows, self._op, self._given, self.kind) if shadows else None
        self._call()
        results = self._operator.results(self._given, self.returned)
        if self.leaves_empty:  # or else what was never written would differ from run to run
            for tensor in results.values():
                tensor.untyped_storage().fill_(0)
        if wide_call:
            self.returned = wide_call.finish(self.returned, results)
            self.is_widened = wide_call.is_widened
        of_weights = bool(read) and all(each.described.is_weight for each in read)
        values = [self._watch.result(name, tensor, of_weights) for name, tensor in results.items()]
        for value in values:
            if wide_call and (name := value.described.name) in wide_call.other_choices:
                value.wide = TorchValue(name, wide_call.other_choices[name])
                self._watch.has_close_choice = True
        if not self.leaves_empty and self.kind is not Kind.RANDOM:
            self._watch.note_computed(values)
        return values

    def copy_of(self, name: str) -> TorchValue:
        argument, _, position = name.partition(".")
        original = self._given[argument][int(position)] if position else self._given[argument]
        copy = original.detach().clone()
        if self._watch.shadows and is_float(copy):
            self._watch.shadows.write(dense(copy), self._watch.shadows.read(dense(original)))
        if position:
            self._given[argument] = [copy if at == int(position) else it for at, it in enumerate(self._given[argument])]
        else:
            self._given[argument] = copy
        self._args, self._kwargs = unbound(self._op._schema, self._given)
        del self.inputs
        return next(each for each in self.inputs if each.described.name == name)

    def _call(self) -> None:
        padding = self._watch.paddings.get((self.op, tuple(each.described.shape for each in self.inputs)))
        try:
            if padding and not self._written:
                self.returned = self._padded(padding)
            else:
                self.returned = self._op(*self._args, **self._kwargs)
        except BaseException as error:
            self.failure = error
            raise

    def _padded(self, padding: Padding) -> Any:
        arguments, size = dict(self._given), 0
        for name, axis in padding.inputs.items():
            size = arguments[name].shape[axis]
            arguments[name] = _resized(arguments[name], axis, padding.size)
        return _resized(invoke(self._op, arguments), padding.axis, size)


def _resized(tensor: Any, axis: int, size: int) -> Any:
    """With its axes in the same order in memory."""
    shape, shared = list(tensor.shape), min(size, tensor.shape[axis])
    shape[axis] = size
    resized = torch.empty_permuted(shape, tensor.dim_order(), dtype=tensor.dtype, device=tensor.device).zero_()
    resized.narrow(axis, 0, shared).copy_(tensor.narrow(axis, 0, shared))
    return resized
