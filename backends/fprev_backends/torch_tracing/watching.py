"""One watched run: every operator that reaches the dispatcher becomes a step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from fprev.targets.private import Given, Hook, Kind, Purpose, Widening, digest_of
from fprev_backends.array_tracing.buffers import Buffer
from fprev_backends.array_tracing.running import GuestRun
from fprev_backends.torch_arrays import from_numpy
from fprev_backends.torch_tracing import values
from fprev_backends.torch_tracing.heap import Heap
from fprev_backends.torch_tracing.module_names import ModuleNames
from fprev_backends.torch_tracing.operators import Overload
from fprev_backends.torch_tracing.returned import tensor_under
from fprev_backends.torch_tracing.shadows import Shadows
from fprev_backends.torch_tracing.step_loop import StepLoop
from fprev_backends.torch_tracing.steps import TorchStep, TorchValue
from fprev_backends.torch_tracing.undoing import Undo
from fprev_backends.torch_tracing.values import is_plain, place_of, tensors_in
from fprev_backends.torch_tracing.widening import WideHook

_NARROWER = (torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)
#: Fewer, such as ones and halves, fit a narrow dtype without ever having been rounded.
_FEWEST_VALUES = 8


class Watch(StepLoop):
    """One run, and what it learns of the run's memory.

    ``earlier`` is the memory that earlier runs met, or None for a first run. If still alive, it was there before.
    """

    def __init__(self, hooks: Sequence[Hook], widening: Widening | None, undo: Undo, earlier: set[Any] | None) -> None:
        super().__init__()
        self.wide = WideHook(Shadows(widening)) if widening else None
        self._hooks: Sequence[Any] = [*hooks, self.wide] if self.wide else hooks
        self._undo = undo
        self._is_first = earlier is None
        self._earlier = earlier or set()
        self._names = ModuleNames(Watch.run.__code__)
        self.classes = self._names.classes
        self._heap = Heap()
        self._not_given: set[Any] = set()  # computed, or noted already
        self._written: set[Any] = set()
        self._from_data: set[Any] = set()
        self._weights: set[Any] = set()
        self.met: set[Any] = set()
        self.givens: set[Given] = set()
        self.gradients: dict[Any, str] = {}
        self.device = "cpu"
        self.calls = 0
        self._steps = 0
        #: What other runtimes do within it; and for memory that has one of their results, that result's place.
        self.guests: GuestRun | None = None
        self._of_guests: dict[Any, Any] = {}
        self.operators: set[str] = set()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Lets a compiled function run compiled. Otherwise it would give other bits than it does for its user."""
        return True

    def run(self, function: Callable[[], Any]) -> Any:
        with self:
            return function()

    def unseen(self, op: Any, args: Any, kwargs: Any) -> Any:
        self.calls += 1
        return self.call(op, args, kwargs)

    def step(self, overload: Overload, args: Any, kwargs: Any) -> Any:
        self.calls += 1
        module = self._names.current()
        self._meet([tensor for _, tensor in tensors_in("", [*args, *kwargs.values()])])
        if overload.name == "aten.lift_fresh" and not self._is_of_a_guest(args[0]):
            self._from_data.add(place_of(args[0]))
            if args[0].untyped_storage().resizable():  # and so not an older NumPy array's
                self._written.add(place_of(args[0]))
        if overload.is_view:
            return self.call(overload.op, args, kwargs)
        step = TorchStep(self, overload, lambda: module, args, kwargs, self._hooks)
        self.operators.add(overload.name)
        step.number = self._steps
        self._steps += 1
        return self._make(step)

    def _is_of_a_guest(self, tensor: Any) -> bool:
        """If a new tensor holds what a guest has made, it is taken for that result."""
        if not (self.guests and self.guests.calls and is_plain(tensor)):
            return False
        if not (buffer := self.guests.handed(values.elements_of(tensor))):
            return False
        self._of_guests[place_of(tensor)] = buffer.place
        self._not_given.add(place_of(tensor))
        self._written.add(place_of(tensor))
        if self.wide and buffer.twin is not None and tensor.is_floating_point():
            self.wide.shadows.write(tensor, from_numpy(buffer.twin))
        return True

    def for_a_guest(self, array: Any) -> Buffer | None:
        """Returns the buffer for an array that views a tensor."""
        with _disable_current_modes():
            if (tensor := tensor_under(array)) is None:
                return None
            value = self.value("", tensor)
            is_float = value.described.is_float
            if self._is_first and is_float:
                self._note_givens([value])
            twin = np.array(values.elements_of(self.wide.shadows.read(tensor))) if self.wide and is_float else None
            return Buffer(np.array(array), twin, value.place, value.is_outside or value.place not in self._written)

    def _make(self, step: TorchStep) -> Any:
        for tensor in step.written:
            place = place_of(tensor)
            # In the first run, memory that no call made may be anything.
            if place not in self._written and (place in self._earlier or not self._earlier):
                self._undo.before_writing(tensor)
        if self._is_first:
            self._note_givens([each for each in step.inputs if each.is_read and each.described.is_float])
        results = step.make()
        if self._is_first and not step.leaves_empty and step.operator.kind is not Kind.RANDOM:
            self._not_given.update(each.place for each in results)
        return step.returned

    def _meet(self, tensors: list[Any]) -> None:
        while self._names.buffers:
            self._weights.update(place_of(each) for _, each in tensors_in("", self._names.buffers.pop()))
        parameter = self._names.accumulating()
        for tensor in tensors:
            place = place_of(tensor)
            self.met.add(place)
            if parameter:
                self.gradients[place] = parameter
            if isinstance(tensor, torch.nn.Parameter):
                self._weights.add(place)
            if place not in self._written or place in self._from_data:
                self._undo.before_reading(tensor)

    def _note_givens(self, read: list[TorchValue]) -> None:
        for value in read:
            if value.place not in self._not_given and value.described.size:
                self._not_given.add(value.place)
                self.givens.add(_given(values.whole_memory(value.tensor), value.described.is_weight))

    def value(self, name: str, tensor: Any, purpose: Purpose = Purpose.ANY) -> TorchValue:
        place = place_of(tensor)
        is_weight = place in self._weights
        parameter = self._names.weights.get(place, "")
        shadows = self.wide.shadows if self.wide else None
        value = TorchValue(name, tensor, shadows, is_weight=is_weight, parameter=parameter, purpose=purpose)
        value.is_outside = place in self._earlier or place in self._from_data
        value.place = self._of_guests.get(place, place)
        if is_weight and place in self._earlier and place not in self._written and value.is_all_its_memory:
            value.lasting = place, tensor.shape, tensor.stride(), tensor.dtype
            value.tensor = tensor.detach()  # a cast gives the parameter itself other memory
        return value

    def result(self, name: str, tensor: Any, of_weights: bool) -> TorchValue:
        place = place_of(tensor)
        if of_weights and place not in self._written:
            self._weights.add(place)
        elif not of_weights and place not in self._earlier:
            self._weights.discard(place)
        if self.device == "cpu":
            self.device = values.device_of(tensor)
        self._heap.note_allocation(tensor.nbytes)
        self._written.add(place)
        self.met.add(place)
        return self.value(name, tensor)


def _given(memory: Any, is_weight: bool) -> Given:
    sample = memory[Given.sampled(len(memory))]
    dtypes = [memory.dtype, *(each for each in _NARROWER if each.itemsize < memory.itemsize)]
    roundings = [sample.to(each) for each in dtypes]
    samples = {values.dtype_name(each): digest_of(values.elements_of(each)) for each in roundings}
    holders = [each for each in roundings if each.itemsize > 1 and torch.equal(each.to(memory.dtype), sample)]
    is_varied = len(holders) > 1 and len(sample.unique()) >= min(_FEWEST_VALUES, max(2, len(sample)))
    rounded_to = values.dtype_name(holders[-1] if is_varied else memory)
    elements = values.elements_of(memory)
    return Given(
        digest_of(elements), values.dtype_name(memory), is_weight, samples, rounded_to, Given.tally_of(elements)
    )
