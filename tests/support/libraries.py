"""The real libraries, called directly and not through fprev's adapters."""

import ml_dtypes
import numpy as np


def call(name, arrays):
    library, operation = name.split(".")
    with np.errstate(all="ignore"):
        return np.asarray({"numpy": _numpy, "torch": _torch, "jax": _jax}[library](operation, arrays))


def _numpy(operation, arrays):
    return getattr(np, "matmul" if operation == "matvec" else operation)(*map(aligned, arrays))


def aligned(array, order="C"):
    """Some kernels are chosen by alignment, and fprev's default layout is aligned."""
    buffer = np.empty(array.nbytes + 256, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, buffer.data, -buffer.ctypes.data % 256, order=order)
    copy[...] = array
    return copy


def _torch(operation, arrays):
    import torch

    tensors = [torch.from_numpy(aligned(a).view(f"i{a.itemsize}")).view(getattr(torch, a.dtype.name)) for a in arrays]
    functions = {
        "matvec": torch.mv,
        "addmm": lambda a, b, c: torch.addmm(c, a, b),
        "linear": lambda a, b, c: torch.nn.functional.linear(a, b.T.contiguous(), c),
    }
    result = (functions.get(operation) or getattr(torch, operation))(*tensors)
    return (
        result.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if result.dtype == torch.bfloat16 else result.numpy()
    )


def _jax(operation, arrays):
    import jax

    with jax.enable_x64(arrays[0].dtype == np.float64):
        return getattr(jax.numpy, "matmul" if operation == "matvec" else operation)(*map(jax.numpy.asarray, arrays))
