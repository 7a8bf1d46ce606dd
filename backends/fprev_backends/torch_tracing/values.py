"""PyTorch's tensors, their memory, and the other arguments of a call."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from fprev.targets.private import ALIGNMENT, Array
from fprev_backends.torch_arrays import to_numpy

PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)
_LEAST_BYTES_FOR_HUGE_PAGES = 2**22
_UNREADABLE_DTYPES = ("complex32", "float4", "bits", "qint", "quint")


def is_plain(value: Any) -> bool:
    """Whether it is a tensor whose elements lie in memory, by strides."""
    return (
        isinstance(value, torch.Tensor)
        and (type(value) in PLAIN_CLASSES or type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__)
        and value.layout is torch.strided
        and not (value.is_nested or value.is_meta or value._is_zerotensor())
        and not dtype_name(value).startswith(_UNREADABLE_DTYPES)
    )


def is_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def dense(value: Any) -> Any | None:
    """Returns its elements as a plain tensor that shares its memory, or None. A nested tensor gives its rows."""
    if is_plain(value):
        return value
    if not (type(value) is torch.Tensor and value.is_nested and value.is_contiguous() and value.numel()):
        return None
    widths = value._nested_tensor_size()[:, -1].unique()
    return value.values().view(-1, int(widths[0])) if len(widths) == 1 else value.values()


def nested_as(tensor: Any, elements: Any) -> Any:
    """Returns other elements in the tensor's form, which is the reverse of ``dense``."""
    if not tensor.is_nested:
        return elements
    layout = tensor._nested_tensor_size(), tensor._nested_tensor_strides(), tensor._nested_tensor_storage_offsets()
    return torch._nested_view_from_buffer(elements.reshape(-1), *layout)


def wide_dtype(dtype: Any) -> Any:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def whole_memory(tensor: Any) -> Any:
    """Returns all the real numbers in the memory that the tensor views."""
    dtype = tensor.dtype.to_real()
    storage = tensor.untyped_storage()
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(storage, 0, [storage.nbytes() // dtype.itemsize])


def laid_out_as(tensor: Any, memory: Any) -> Any:
    """Returns the view of ``memory`` that the tensor is of its own."""
    if tensor.is_complex():
        memory = torch.view_as_complex(memory[: len(memory) // 2 * 2].view(-1, 2))
    view = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    view = view.conj() if tensor.is_conj() else view
    return view._neg_view() if tensor.is_neg() else view


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def device_of(tensor: Any) -> str:
    return str(tensor.device)


def place_of(tensor: Any) -> Any:
    return StorageWeakRef(tensor.untyped_storage())


def elements_of(tensor: Any) -> Array:
    """Returns an array that may share its memory, by another handle: PyTorch never resizes what NumPy has seen."""
    # PyTorch transposes several times faster than NumPy does.
    tensor = tensor.detach()
    return strided_elements_of(
        tensor if tensor.is_contiguous() else copied(tensor, tensor.dtype, torch.contiguous_format)
    )


def copied(tensor: Any, dtype: Any, order: Any = torch.preserve_format) -> Any:
    """Returns a copy. A large one is in NumPy's memory, whose huge pages take a fifth of the time to touch."""
    is_bare = type(tensor) in PLAIN_CLASSES and is_plain(tensor) and tensor.is_cpu
    if not is_bare or tensor.nbytes < _LEAST_BYTES_FOR_HUGE_PAGES:
        return tensor.to(dtype, copy=True, memory_format=order)
    strides = torch.empty_like(tensor, device="meta", memory_format=order).stride()
    memory = torch.from_numpy(np.empty(tensor.numel() * dtype.itemsize + ALIGNMENT, np.uint8))
    aligned = memory.untyped_storage()[-memory.data_ptr() % ALIGNMENT :]
    return torch.empty(0, dtype=dtype, device="cpu").set_(aligned, 0, tensor.shape, strides).copy_(tensor)


def strided_elements_of(tensor: Any) -> Array:
    tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
    handle = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return to_numpy(handle.set_(tensor.untyped_storage()[:], tensor.storage_offset(), tensor.shape, tensor.stride()))


def without_repeats(tensor: Any) -> tuple[slice, ...]:
    """Returns the index of its distinct elements. Along an axis that was expanded, one is all of them."""
    return tuple(slice(None if stride else 1) for stride in tensor.stride())


def tensors_in(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        for position, each in enumerate(value):
            yield from tensors_in(f"{name}.{position}".lstrip("."), each)
    elif (elements := dense(value)) is not None:
        yield name or "0", elements


def replaced(name: str, value: Any, tensors: Mapping[str, Any]) -> Any:
    """Returns an argument with other tensors in it. They have the names that ``tensors_in`` gives."""
    if isinstance(value, list | tuple):
        return [replaced(f"{name}.{position}", each, tensors) for position, each in enumerate(value)]
    return nested_as(value, tensors[name]) if name in tensors else value


def bound(schema: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns every argument by its name, with defaults filled in."""
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | dict(kwargs)
    return {each.name: given.get(each.name, each.default_value) for each in schema.arguments}


def unbound(schema: Any, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    named = {each.name for each in schema.arguments if each.kwarg_only}
    return [value for name, value in arguments.items() if name not in named], {name: arguments[name] for name in named}


def invoke(op: Any, arguments: Mapping[str, Any]) -> Any:
    positional, named = unbound(op._schema, arguments)
    return op(*positional, **named)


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


def decoded(text: str, tensors: Mapping[str, Any]) -> Any:
    def value_of(entry: dict[str, str]) -> Any:
        if "opaque" in entry:
            raise TypeError(f"it takes a {entry['opaque']} that fprev cannot make again")
        return tensors[entry["tensor"]] if "tensor" in entry else getattr(torch, entry["torch"])

    return json.loads(text, object_hook=value_of)
