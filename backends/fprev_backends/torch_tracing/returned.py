"""The parts of what a run returns, as PyTorch's tensors."""

from typing import Any

import numpy as np
import torch

from fprev_backends.returned import refusal
from fprev_backends.torch_arrays import from_numpy
from fprev_backends.torch_tracing.values import is_plain


def as_a_tensor(name: str, part: Any) -> Any:
    if isinstance(part, torch.Tensor):
        return _readable(name, part)
    if (tensor := tensor_under(part)) is not None:
        return tensor
    try:
        return from_numpy(np.asarray(part))
    except (TypeError, AttributeError):
        raise refusal(name, f"is an array of {part.dtype}, which PyTorch lacks") from None


def _readable(name: str, tensor: Any) -> Any:
    if tensor.layout is not torch.strided and not tensor.is_nested:
        tensor = tensor.to_dense()
    if not is_plain(tensor):
        raise refusal(name, f"is a {type(tensor).__name__} whose elements cannot be read; return a dense tensor")
    return tensor


def tensor_under(array: Any) -> Any | None:
    """Returns the same elements as a view of a tensor, if the array came from its ``numpy()``."""
    base = array
    while isinstance(base, np.ndarray):
        base = base.base
    if not is_plain(base) or base.numpy().dtype != array.dtype:
        return None
    steps = [*array.strides, array.ctypes.data - base.untyped_storage().data_ptr()]
    if any(each < 0 or each % array.itemsize for each in steps):
        return None
    *strides, offset = (each // array.itemsize for each in steps)
    return base.as_strided(array.shape, strides, offset)
