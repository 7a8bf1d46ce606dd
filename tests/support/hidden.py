"""Targets with a known tree and arithmetic, which fprev sees only as callables."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

EXACT, FLOAT32, FLOAT64, BFLOAT16, FLOAT16, TRUNCATING = range(6)
DTYPES = {"float64": np.float64, "float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


@cache
def compiled(name):
    """A C file of this folder, as a library."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "library.so"), Path(__file__).parent / f"{name}.c"
        subprocess.run(["cc", "-O2", "-ffp-contract=off", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        return ctypes.CDLL(str(library))


@cache
def _evaluate():
    function = compiled("hidden").evaluate
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_int] * 2 + [ctypes.c_void_p] * 6
    return function


class Hidden:
    def __init__(self, parents, dtype="float32", node=None, leaf=EXACT):
        self.parents, self.dtype = np.array(parents, np.int32), dtype
        self.n = int(self.parents[:-1].min(initial=len(parents)))
        arities = np.bincount(self.parents[:-1], minlength=len(parents))[self.n :]
        self._starts = np.append(0, np.cumsum(arities)).astype(np.int32)
        self._children = np.argsort(self.parents[:-1], kind="stable").astype(np.int32)
        if node is None:
            node = TRUNCATING if arities.max(initial=2) > 2 else FLOAT64 if dtype == "float64" else FLOAT32
        self.kinds = np.array([leaf] * self.n + [node] * len(arities), np.int32)
        self._scratch = np.empty(2 * len(parents), np.float64)

    def dot(self, x, y):
        x, y = (None if each is None else np.ascontiguousarray(each, np.float64) for each in (x, y))
        arrays = (self._starts, self._children, self.kinds, x, y, self._scratch)
        total = _evaluate()(self.n, len(self.parents), *(None if each is None else each.ctypes.data for each in arrays))
        with np.errstate(all="ignore"):
            return DTYPES[self.dtype](total)

    def sum(self, x):
        return self.dot(x, None)

    def with_parents(self, parents):
        twin = Hidden(parents, self.dtype)
        twin.kinds = self.kinds.copy()
        return twin


def product_of(trees, classes):
    """A matmul whose output (i, j) is computed by ``trees[classes[i, j]]``."""

    def matmul(a, b):
        return np.array(
            [[trees[each].dot(a[i], b[:, j]) for j, each in enumerate(row)] for i, row in enumerate(classes)]
        )

    return matmul


def bits(values):
    """For comparing: zeros keep their sign, and all NaNs are equal."""
    with np.errstate(all="ignore"):
        wide = np.asarray(values).astype(np.float64)
    return np.where(np.isnan(wide), np.nan, wide).view(np.int64).tolist()
