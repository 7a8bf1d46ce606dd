"""One call again, outside its run."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fprev.targets.private import ALIGNMENT, Array, Call, Index, Tensor
from fprev_backends.torch_arrays import from_numpy
from fprev_backends.torch_tracing.float64 import in_float64
from fprev_backends.torch_tracing.operators import operator_of
from fprev_backends.torch_tracing.values import TorchValue, decoded, invoke, wide_dtype


class TorchRerun:
    def __init__(self, call: Call, widened: bool) -> None:
        self._call, self._widened = call, widened
        self._op = operator.attrgetter(f"{call.op}.{call.overload}")(torch.ops)
        self._inputs = {each.name: _zeros(each, widened) for each in call.inputs}
        self._arguments = self._with(self._inputs)
        self._written = operator_of(self._op).written(self._arguments)

    def _with(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {name: decoded(text, tensors) for name, text in self._call.arguments.items()}

    def write(self, name: str, index: Index, values: Array) -> None:
        tensor = self._inputs[name]
        given = from_numpy(values, copy=False).to(tensor.device, tensor.dtype)
        lines = []
        for axis, (own, stride) in enumerate(zip(index, tensor.stride(), strict=True)):
            lines.append(own if stride else range(min(1, len(own))))
            given = given.narrow(axis, 0, len(lines[-1]))
        if all(isinstance(each, range) for each in lines):
            tensor[tuple(slice(each.start, each.stop, each.step) for each in lines if isinstance(each, range))] = given
        else:
            tensor[tuple(torch.from_numpy(each).to(tensor.device) for each in np.ix_(*lines))] = given

    def call(self) -> dict[str, TorchValue]:
        arguments = self._arguments
        if self._written:
            is_written = {name: name.partition(".")[0] in self._written for name in self._inputs}
            arguments = self._with({name: it.clone() if is_written[name] else it for name, it in self._inputs.items()})
        returned = in_float64(self._op, arguments) if self._widened else invoke(self._op, arguments)
        results = operator_of(self._op).results(arguments, returned)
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
