"""Programs for machine.c, and kernels that run them."""

import ctypes
from dataclasses import dataclass, field

import ml_dtypes  # noqa: F401  (it gives NumPy the names of its types)
import numpy as np

from tests.support.hidden import compiled

ZERO, BIAS, TERM, FMA, ADD, CONVERT, MMA, TIMES, OVER = range(9)
FORMATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
ZEROS = ["ieee", "underflow keeps its sign", "unsigned"]


class Program:
    """Each method adds an operation, and returns its register. A running sum of None has not begun."""

    def __init__(self):
        self.ops = []

    def op(self, code, format, a=0, b=0, flushes=False):
        self.ops.append((code, FORMATS.index(format), flushes, a, b))
        return len(self.ops) - 1

    def zero(self):
        return self.op(ZERO, "float64")

    def convert(self, value, format, flushes=False):
        return self.op(CONVERT, format, value, flushes=flushes)

    def add(self, total, value, format, flushes=False):
        return value if total is None else self.op(ADD, format, total, value, flushes)

    def add_all(self, total, values, format, flushes=False):
        for value in values:
            total = self.add(total, value, format, flushes)
        return total

    def chain(self, total, terms, format, fused, flushes=False, product_format=None):
        for k in terms:
            if fused and total is not None:
                total = self.op(FMA, format, total, k, flushes)
            else:
                total = self.add(total, self.op(TERM, product_format or format, k, 0, flushes), format, flushes)
        return total

    def mma(self, total, groups, format="float32"):
        for group in groups:
            self.zero() if total is None else self.convert(total, format)
            total = self.op(MMA, format, group.start, group.stop)
        return total


class Settings(ctypes.Structure):
    _fields_ = [
        *(
            (name, ctypes.c_int32)
            for name in ("input_format", "alignment", "floor", "zeros", "lost_bits", "tf32", "skips_zeros")
        ),
        ("constant", ctypes.c_double),
    ]


@dataclass
class Kernel:
    """A sum if ``factors`` is 1. Output (i, j) is computed by ``programs[classes[i, j]]``."""

    shape: tuple
    dtype: str
    result: str
    programs: list
    classes: np.ndarray | int = 0
    factors: int = 2
    bias: str | None = None
    settings: dict = field(default_factory=dict)
    bias_dtype: str | None = None  #: unless it is the result's
    #: What it was composed of, in words.
    parts: list = field(default_factory=list)

    def __post_init__(self):
        self.bias_dtype = self.bias_dtype or self.result
        self.length = self.shape[min(1, len(self.shape) - 1)]
        self.result_shape = self.shape[::2] if len(self.shape) > 1 else ()
        self.grid = (*self.result_shape, 1, 1)[:2]
        self._settings = Settings(input_format=FORMATS.index(self.dtype), **self.settings)
        self._codes = [np.array(each.ops, np.int32) for each in self.programs]
        self._registers = np.empty(max(map(len, self._codes), default=0))

    @property
    def options(self):
        """For ``fprev.reveal``."""
        op = "sum" if self.factors == 1 else ["dot", "matvec", "matmul"][len(self.shape) - 1]
        dtypes = [self.dtype] * self.factors + ([self.bias_dtype] if self.bias else [])
        return {"shape": self.shape, "dtype": dtypes, "op": op, "bias": self.bias}

    def __call__(self, *operands):
        with np.errstate(all="ignore"):
            x, *others = (np.asarray(each, np.float64) for each in operands)
            y = others[0].reshape(self.length, -1).T if self.factors == 2 else None
            c = np.broadcast_to(others[-1], self.result_shape) if self.bias else None
            arrays = [None if each is None else np.ascontiguousarray(each) for each in (x, y, c)]
            result = np.empty(self.grid)
            for number, code in enumerate(self._codes):
                sizes = np.int32([len(code), self.grid[0], self.length, self.grid[1]])
                chosen = np.ascontiguousarray(np.broadcast_to(self.classes, self.grid) == number)
                given = (code, sizes, chosen, *arrays, self._registers, result)
                pointers = [None if each is None else ctypes.c_void_p(each.ctypes.data) for each in given]
                compiled("composed/machine").run(ctypes.byref(self._settings), *pointers)
            return result.astype(self.result).reshape(self.result_shape)
