"""Between PyTorch's tensors and NumPy's arrays, in memory and in .pt files."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fprev.targets import FprevError
from fprev.targets.private import Array, Format, dtype_named, packed_fp4
from fprev_backends.libraries import torch

#: A file's containers may hold themselves.
_DEEPEST_KEY = 8


def torch_dtype(format: Format) -> Any:
    if not hasattr(torch, format.name):
        raise FprevError(f"PyTorch {torch.__version__} has no dtype {format}")
    return getattr(torch, format.name)


def as_bits(tensor: Any) -> Any:
    """Returns the same memory, as integers."""
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))


def to_numpy(tensor: Any) -> Array:
    """Returns a tensor's values on the host. They go through raw bits where NumPy itself lacks the type."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if hasattr(np, name):
        return np.asarray(tensor.numpy())
    return np.asarray(as_bits(tensor).numpy().view(dtype_named(name)))


def from_numpy(array: Array, copy: bool = True) -> Any:
    """Returns a tensor on the CPU."""
    array = np.array(array) if copy else np.require(array, requirements=["C", "W"])
    if hasattr(np, array.dtype.name):
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


class TorchDevice:
    def __init__(self, device: Any) -> None:
        self._device = device

    def upload(self, values: Array) -> Any:
        return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(self._device)

    def download(self, array: Any) -> Array:
        return to_numpy(array)

    def take(self, array: Any, index: tuple[Any, ...]) -> Any:
        """Returns ``array[index]``. Whole rows are copied many times faster than single elements."""
        if [each.ndim for each in index] != [2, 2]:
            return array[index]
        rows, columns = index
        if rows.shape[0] == columns.shape[1] == 1:
            return array.index_select(1, columns[:, 0]).index_select(0, rows[0]).T
        if rows.shape[1] == columns.shape[0] == 1:
            return array.index_select(1, columns[0]).index_select(0, rows[:, 0])
        return array[index]


class TorchFiles:
    def read(self, path: Path) -> Mapping[str, Callable[[], Array]]:
        def array(tensor: Any) -> Array:
            if tensor.dtype is torch.float4_e2m1fn_x2:
                raise packed_fp4(path)
            return to_numpy(tensor)

        found = {}
        pending = [("", torch.load(path, map_location="cpu", weights_only=True))]
        for name, value in pending:
            if isinstance(value, torch.Tensor):
                found[name] = partial(array, value)
            elif isinstance(value, Mapping | list | tuple) and name.count(".") < _DEEPEST_KEY:
                entries = value.items() if isinstance(value, Mapping) else enumerate(value)
                pending += [(f"{name}.{key}".lstrip("."), each) for key, each in entries]
        return found

    def write(self, file: BinaryIO, arrays: Mapping[str, Array]) -> None:
        tensors = {name: from_numpy(array) for name, array in arrays.items()}
        torch.save(tensors if len(tensors) > 1 else next(iter(tensors.values())), file)
