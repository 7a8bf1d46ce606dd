"""One call of a watched run: its tensors, and how a hook's results take its place."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

from fprev.targets import FprevError
from fprev.targets.private import ALIGNMENT, Array, Hook, Laid, Purpose, Results, Tensor
from fprev_backends.torch_arrays import from_numpy
from fprev_backends.torch_switches import switch_state
from fprev_backends.torch_tracing import values
from fprev_backends.torch_tracing.float64 import in_float64
from fprev_backends.torch_tracing.operators import Overload, purpose_of
from fprev_backends.torch_tracing.shadows import Shadows


class TorchValue:
    """A tensor during a run. ``facts`` are further fields of its description."""

    def __init__(self, name: str, tensor: Any, shadows: Shadows | None = None, **facts: Any) -> None:
        layout = tuple(tensor.shape), tuple(tensor.stride()), tensor.data_ptr() % ALIGNMENT
        self.described = Tensor(name, values.dtype_name(tensor), *layout, values.device_of(tensor), **facts)
        self.tensor = tensor
        self.place = values.place_of(tensor)
        self.is_outside = False
        self.is_read = True
        self.is_all_its_memory = bool(tensor.nbytes == tensor.untyped_storage().nbytes())
        self.lasting: Hashable | None = None
        self._shadows = shadows if self.described.is_float else None

    @cached_property
    def wide(self) -> "TorchValue | None":
        if not self._shadows:
            return None
        if (wide := self._shadows.existing(self.tensor)) is not None:
            return TorchValue(self.described.name, wide)
        dtype = self._shadows.rounding_of(self.tensor)
        return None if dtype == self.tensor.dtype else _RoundedValue(self, dtype)

    def read(self) -> Array:
        return values.elements_of(self.tensor)

    def view(self) -> Array:
        return values.strided_elements_of(self.tensor)

    def write(self, array: Array) -> None:
        distinct = values.without_repeats(self.tensor)
        self.tensor.data[distinct] = from_numpy(array)[distinct].to(self.tensor.device)
        if self._shadows:
            self._shadows.accept(self.tensor)

    def copy(self, shape: Sequence[int] | None = None) -> "TorchValue":
        tensor = _copied(self.tensor, shape)
        if self._shadows:
            self._shadows.write(tensor, _copied(self._shadows.read(self.tensor), shape))
        return TorchValue(self.described.name, tensor, self._shadows, purpose=self.described.purpose)


class _RoundedValue(TorchValue):
    """A tensor as a narrower dtype would hold it. No copy is kept, since it may be a weight."""

    def __init__(self, whole: TorchValue, dtype: Any) -> None:
        super().__init__(whole.described.name, whole.tensor)
        self._dtype = dtype
        self.described = replace(whole.described, dtype=str(dtype).removeprefix("torch."))
        self.lasting = whole.lasting and (whole.lasting, dtype)

    def read(self) -> Array:
        return values.elements_of(self.tensor.detach().to(self._dtype))


def _copied(tensor: Any, shape: Sequence[int] | None) -> Any:
    """Returns a copy whose axes have the same order in memory."""
    if shape is None:
        return tensor.detach().clone()
    resized = torch.empty_permuted(shape, tensor.dim_order(), dtype=tensor.dtype, device=tensor.device).zero_()
    shared = tuple(slice(min(sizes)) for sizes in zip(shape, tensor.shape, strict=True))
    resized[shared] = tensor[shared]
    return resized


class StepMaker:
    """What steps ask of the run or the block that they are in."""

    def call(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Runs the real operator."""
        raise NotImplementedError

    def value(self, name: str, tensor: Any, purpose: Purpose = Purpose.ANY) -> TorchValue:
        return TorchValue(name, tensor, purpose=purpose)

    def result(self, name: str, tensor: Any, of_weights: bool) -> TorchValue:
        return self.value(name, tensor)


class TorchStep:
    """A call, as the first of ``hooks`` sees it."""

    def __init__(
        self,
        loop: StepMaker,
        overload: Overload,
        module: Callable[[], str],
        args: Any,
        kwargs: Any,
        hooks: Sequence[Hook],
    ) -> None:
        self._loop = loop
        self._hooks = hooks
        self._as_called = args, kwargs
        self.overload = overload
        self._module = module
        self.named = values.bound(overload.op._schema, args, kwargs)
        self.operator = overload.described(self.named)
        self.leaves_empty = overload.leaves_empty
        self.is_widened = False
        #: Its place among the run's steps; and what a hook adds to its state and its arguments.
        self.number = -1
        self.more_state: dict[str, str] = {}
        self.more_arguments: dict[str, str] = {}
        self.inputs = [self._input(name, tensor) for name, tensor in self._tensors(self.named)]
        self.written = [tensor for _, tensor in self._tensors(overload.written(self.named))]
        self.writes_inputs = bool(self.written)
        #: What the run goes on with, and the tensors that this holds or that the call wrote.
        self.returned: Any = None
        self.results: list[TorchValue] | None = None

    def _tensors(self, arguments: Iterable[str]) -> list[tuple[str, Any]]:
        return [each for name in arguments for each in values.tensors_in(name, self.named[name])]

    def _input(self, name: str, tensor: Any) -> TorchValue:
        value = self._loop.value(name, tensor, purpose_of(name))
        value.is_read = name not in self.overload.unread
        return value

    @property
    def module(self) -> str:
        return self._module()

    @property
    def arguments(self) -> Mapping[str, str]:
        return {name: values.encoded(name, value) for name, value in self.named.items()} | self.more_arguments

    @property
    def state(self) -> Mapping[str, str]:
        return switch_state() | self.more_state

    def shapes(self) -> dict[str, tuple[int, ...]] | None:
        if self.writes_inputs:  # asking would resize an `out` argument
            return None
        try:
            results = self.overload.results(self.named, _laid_out(self.overload.op, self.named))
        except Exception:  # it states no shapes, or they depend on values
            return None
        return {name: tuple(tensor.shape) for name, tensor in results.items()}

    def make(self) -> list[TorchValue]:
        """Returns its results: those of the first hook, or of the operator once no hook is left."""
        if not self._hooks:
            return self._take(self._loop.call(self.overload.op, *self._as_called))
        if given := self._hooks[0](self):
            return self._substitute(given)
        return self.run() if self.results is None else self.results

    def run(self, inputs: Mapping[str, Any] | None = None) -> list[TorchValue]:
        inner = copy.copy(self)
        inner._hooks = self._hooks[1:]
        inner.results = None
        if inputs:
            inner.inputs = [inputs.get(each.described.name, each) for each in self.inputs]
            tensors = {name: value.tensor for name, value in inputs.items()}
            inner.named = {name: values.replaced(name, it, tensors) for name, it in self.named.items()}
            inner._as_called = values.unbound(self.overload.op._schema, inner.named)
        self.results = inner.make()
        self.returned = inner.returned
        self.is_widened = inner.is_widened
        return self.results

    def in_float64(self) -> Results | None:
        def widened(tensor: Any) -> Any:
            is_written = any(tensor is each for each in self.written)
            wanted = values.wide_dtype(tensor.dtype)
            return values.copied(tensor, wanted) if is_written or tensor.dtype != wanted else tensor

        arguments = tree_map_only(torch.Tensor, widened, dict(self.named))
        try:
            wide = self.overload.results(arguments, in_float64(self.overload.op, arguments))
        except RuntimeError as error:
            raise FprevError(f"{self.operator.op} does not run in float64") from error
        # The real call gives the results their dtypes and layouts.
        results = {each.described.name: each.tensor for each in self.run()}
        return {
            name: TorchValue(name, torch.empty_like(own).copy_(wide[name]))
            for name, own in results.items()
            if name in wide and wide[name].shape == own.shape
        } or None

    def _substitute(self, given: Results) -> list[TorchValue]:
        only = given.get("0")
        if isinstance(only, TorchValue) and self.overload.returns_one_tensor and not self.writes_inputs:
            return self._take(only.tensor)
        laid = {name: it for name, it in given.items() if isinstance(it, Laid)}
        if laid and self.results is None and (returned := self._laid_out_as(laid)) is not None:
            return self._take(returned)
        arrays = {name: _elements(it) for name, it in given.items()}
        needed = set[str]()
        if self.results is None:
            needed = {each.described.name for each in self._take(self._unwritten(arrays))}
        results = {each.described.name: each for each in self.results or ()}
        if not needed <= arrays.keys() <= results.keys():
            raise FprevError(f"{self.operator.op} has the results {sorted(results)}, and not {sorted(arrays)}")
        for name, array in arrays.items():
            wanted = results[name].described
            if (array.dtype.name, array.shape) != (wanted.dtype, wanted.shape):
                raise FprevError(f"the result {name} of {self.operator.op} is {wanted.dtype} of shape {wanted.shape}")
            results[name].write(array)
        return list(results.values())

    def _laid_out_as(self, given: Mapping[str, Laid]) -> Any:
        """Returns what the operator would, if that is plain from these results. Asking PyTorch takes far longer."""
        if self.writes_inputs:
            target = self.written[0]
            if not (self.overload.returns_one_tensor and "0" in given and given["0"].array.shape == target.shape):
                return None
            target.data.copy_(from_numpy(given["0"].array, copy=False))
            return target
        returns = self.overload.returns
        # CUDA's attention also returns two lengths, which only its gradient reads.
        if not returns or not set(returns) <= {"Tensor", "int"}:
            return None
        device = self.inputs[0].tensor.device if self.inputs else "cpu"
        made = [_allocated(given.get(str(place)), device) if it == "Tensor" else 0 for place, it in enumerate(returns)]
        return made[0] if self.overload.returns_one_tensor else tuple(made)

    def _unwritten(self, arrays: Mapping[str, Array]) -> Any:
        """Returns what the operator would, with its strides, but with no elements written."""
        try:
            return _laid_out(self.overload.op, self.named)
        except Exception:  # it states no shapes, or they depend on values. So the hook's own must do.
            device = self.inputs[0].tensor.device if self.inputs else "cpu"
            made = [from_numpy(arrays[name]).to(device) for name in sorted(filter(str.isdigit, arrays), key=int)]
            return made[0] if made and self.overload.returns_one_tensor else tuple(made) or None

    def _take(self, returned: Any) -> list[TorchValue]:
        tensors = self.overload.results(self.named, returned)
        if self.leaves_empty:  # or else what was never written would differ from run to run
            for tensor in tensors.values():
                tensor.untyped_storage().fill_(0)
        of_weights = {each.described.is_weight for each in self.inputs if each.is_read} == {True}
        self.returned = returned
        self.results = [self._loop.result(name, tensor, of_weights) for name, tensor in tensors.items()]
        return self.results


def _elements(result: Any) -> Any:
    if isinstance(result, TorchValue):
        return result.read()
    return result.array if isinstance(result, Laid) else result


def _allocated(result: Laid | None, device: Any) -> Any:
    if result is None:
        return torch.empty(0, device=device)
    elements = from_numpy(result.array, copy=False)
    return torch.empty_strided(elements.shape, result.strides, dtype=elements.dtype, device=device).copy_(elements)


def _laid_out(op: Any, arguments: Mapping[str, Any]) -> Any:
    """Asks PyTorch for a call's results on fake tensors, which have a layout and no elements."""
    originals: dict[int, Any] = {}

    def like(tensor: Any) -> Any:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)

    def faked(tensor: Any) -> Any:
        fake = like(tensor)
        originals[id(fake)] = tensor
        return fake

    def real(fake: Any) -> Any:
        if (original := originals.get(id(fake))) is None:
            return like(fake).zero_()
        return original if original.shape == fake.shape else original.resize_(fake.shape)  # as out= does

    # With no fallback, PyTorch does not run the real kernel on zeros to learn a shape.
    with FakeTensorMode(allow_fallback_kernels=False):
        fakes = tree_map_only(torch.Tensor, faked, dict(arguments))
        returned = values.invoke(op, fakes)
    return tree_map_only(torch.Tensor, real, returned)
