"""What the random functions are made of: real exponentials, logarithms and roots, and sums in lanes."""

import ctypes
from typing import NamedTuple

import numpy as np

from tests.support import gpu_functions as gpu
from tests.support.gpu_kernels import F32
from tests.support.hidden import compiled

LOG2_E = F32(np.log2(np.e))
FOLDS = ("halves", "pairs", "chain")
TAILS = ("in lanes", "after", "apart", "in the first lane")


def _libm(name):
    def function(x):
        values = np.array(x, F32, order="C")
        getattr(compiled("functions/loops"), f"each_{name}")(ctypes.c_long(values.size), values.ctypes)
        return values

    return function


def through_torch(function, *arrays):
    """Calls ``function(torch, *tensors)``, and returns an array of the first one's dtype."""
    import torch

    copies = (np.array(each, order="C") for each in arrays)
    tensors = [torch.from_numpy(a.view(f"i{a.itemsize}")).view(getattr(torch, a.dtype.name)).clone() for a in copies]
    return function(torch, *tensors).float().numpy().astype(arrays[0].dtype)


EXPONENTIALS = {
    "NumPy's": lambda x: np.exp(np.ascontiguousarray(x)),
    "libm's": _libm("expf"),
    "PyTorch's": lambda x: through_torch(lambda torch, x: torch.exp(x), x),
    "float64's": lambda x: np.exp(x.astype(float)).astype(F32),
    "libm's exp2": lambda x: _libm("exp2f")(x * LOG2_E),
    "CUDA's": gpu.exp,
}
LOGARITHMS = {
    "NumPy's": lambda x: np.log(np.ascontiguousarray(x)),
    "libm's": _libm("logf"),
    "CUDA's": gpu.log,
}
INVERSE_ROOTS = {
    "1 / sqrt": lambda x: 1 / np.sqrt(x),
    "sqrt of 1 / x": lambda x: np.sqrt(1 / x),
    "float64's": lambda x: (1 / np.sqrt(x.astype(float))).astype(F32),
    "CUDA's": gpu.rsqrt,
}


class Nudge(NamedTuple):
    """Where a function's result is one ulp too large: on a share of its arguments, in all binades or in one."""

    share_bits: int
    exponent: int | None = None

    def applied(self, x, results):
        x = np.ascontiguousarray(x, F32)
        # Zero is left alone, or a softmax would have the change in every row.
        is_hit = ((x.view(np.uint32) * np.uint32(0x9E3779B1)) <= 0xFFFFFFFF >> self.share_bits) & (x != 0)
        if self.exponent is not None:
            is_hit &= np.frexp(x)[1] == self.exponent + 1
        is_hit &= np.isfinite(results) & (results != 0)
        return (np.ascontiguousarray(results).view(np.int32) + is_hit).view(F32)


class Loop(NamedTuple):
    """As in loops.c."""

    lanes: int = 1
    fold: str = "chain"
    tail: str = "in lanes"
    fuses: bool = True
    odd_term: int = -1
    divides: bool = True

    def _run(self, name, *arrays):
        packed = (ctypes.c_int * 6)(self.lanes, FOLDS.index(self.fold), TAILS.index(self.tail), *self[3:])
        sizes = map(ctypes.c_long, (arrays[-1].size, arrays[0].shape[-1]))
        getattr(compiled("functions/loops"), name)(packed, *sizes, *(each.ctypes for each in arrays))

    def dots(self, x, y=1, start=0):
        """Sums products along the last axis, which is kept."""
        x, y = (np.ascontiguousarray(each, F32) for each in np.broadcast_arrays(x, y))
        totals = np.full((*x.shape[:-1], 1), start, F32)
        self._run("dots", x, y, totals)
        return totals

    def welford(self, x):
        """Returns the mean along the last axis, and the sum of squared distances from it."""
        mean, squares = np.empty((2, *x.shape[:-1], 1), F32)
        self._run("welford", np.ascontiguousarray(x), mean, squares)
        return mean, squares
