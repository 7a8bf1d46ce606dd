"""Tensors and other arguments, as fprev is shown them."""

import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from fprev.targets import ALIGNMENT, Array, Tensor
from fprev_backends.torch_arrays import from_numpy, to_numpy

_PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)
_UNREADABLE_DTYPES = ("complex32", "float4", "bits", "qint", "quint")


def is_plain(value: Any) -> bool:
    """Whether it is a tensor whose elements lie in memory, by strides."""
    return (
        isinstance(value, torch.Tensor)
        and (type(value) in _PLAIN_CLASSES or type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__)
        and value.layout is torch.strided
        and not (value.is_nested or value.is_meta or value._is_zerotensor())
        and not dtype_name(value).startswith(_UNREADABLE_DTYPES)
    )


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def place_of(tensor: Any) -> Any:
    return StorageWeakRef(tensor.untyped_storage())


def without_repeats(tensor: Any) -> tuple[slice, ...]:
    """Along an axis that was expanded, one element is all of them."""
    return tuple(slice(None if stride else 1) for stride in tensor.stride())


class TorchValue:
    def __init__(self, name: str, tensor: Any, is_weight: bool = False, parameter: str = "") -> None:
        self.tensor, self.place = tensor, place_of(tensor)
        layout = tuple(tensor.shape), tuple(tensor.stride()), tensor.data_ptr() % ALIGNMENT
        self.described = Tensor(name, dtype_name(tensor), *layout, str(tensor.device), "", 0, is_weight, parameter)
        self.is_outside, self.is_read = False, True
        self.lasting: Hashable | None = None

    def read(self) -> Array:
        # PyTorch transposes several times faster than NumPy does.
        return to_numpy(self.tensor.detach().contiguous())

    def write(self, values: Array) -> None:
        distinct = without_repeats(self.tensor)
        self.tensor.data[distinct] = from_numpy(values)[distinct].to(self.tensor.device)


def tensors_in(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        for position, each in enumerate(value):
            yield from tensors_in(f"{name}.{position}".lstrip("."), each)
    elif is_plain(value):
        yield name or "0", value


def bound(schema: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument by its name, with defaults filled in."""
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | dict(kwargs)
    return {each.name: given.get(each.name, each.default_value) for each in schema.arguments}


def invoke(op: Any, arguments: Mapping[str, Any]) -> Any:
    named = {each.name for each in op._schema.arguments if each.kwarg_only}
    positional = [value for name, value in arguments.items() if name not in named]
    return op(*positional, **{name: arguments[name] for name in named})


def encoded(name: str, value: Any) -> str:
    return json.dumps(_plain(name, value))


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(f"{name}.{position}", each) for position, each in enumerate(value)]
    if is_plain(value):
        return {"tensor": name}
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return str(value)
    return value if isinstance(value, bool | int | float | str | None) else {"opaque": type(value).__name__}


def decoded(text: str, tensors: Mapping[str, Any], constant: Callable[[Any], Any]) -> Any:
    def value_of(entry: dict[str, str]) -> Any:
        if "opaque" in entry:
            raise TypeError(f"it takes a {entry['opaque']} that fprev cannot make again")
        return tensors[entry["tensor"]] if "tensor" in entry else constant(getattr(torch, entry["torch"]))

    return json.loads(text, object_hook=value_of)
