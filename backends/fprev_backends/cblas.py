"""The CBLAS routines that are reductions, called on NumPy's arrays."""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fprev.targets import Bias, FprevError, Op, Operation
from fprev.targets.private import Array

#: Builds add their own prefix and suffix, as in scipy_cblas_sgemm64_.
_NAME = re.compile(r"\w*cblas_(?P<kind>[sd])(?P<routine>sum|asum|dot|sdot|gemv|gemm)(_?64_?)?")
_OPS = {"sum": Op.SUM, "asum": Op.SUM, "dot": Op.DOT, "sdot": Op.DOT, "gemv": Op.MATVEC, "gemm": Op.MATMUL}
_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED = 101, 111, 112
#: A name does not tell whether integers have 32 bits or 64: Debian's libopenblas64 has no suffix. But each is passed
#: by value, in a register or a stack slot of 64 bits, so a routine that wants 32 finds them in the lower half.
_INTEGER = ctypes.c_int64


class BlasRoutine(NamedTuple):
    name: str
    dtype: str
    real: Any  #: the C type of its result, and of alpha and beta

    @staticmethod
    def named(symbol: str) -> "BlasRoutine | None":
        found = _NAME.fullmatch(symbol)
        if not found:
            return None
        real = ctypes.c_float if found["kind"] == "s" else ctypes.c_double
        # dsdot adds float32 products in float64.
        dtype = "float32" if found["routine"] == "sdot" else np.dtype(real).name
        return BlasRoutine(found["routine"], dtype, real)

    @property
    def operation(self) -> Operation:
        op = _OPS[self.name]
        with_bias = Operation(op, Bias.FULL, dtype=self.dtype)
        return Operation(op, dtype=self.dtype, alternatives=(with_bias,) if op in (Op.MATVEC, Op.MATMUL) else ())

    def bound(self, function: Any) -> Callable[..., Any]:
        function.restype = None if self.name in ("gemv", "gemm") else self.real
        call = {"gemv": self._gemv, "gemm": self._gemm}.get(self.name, self._on_vectors)
        return partial(call, function)

    def _vector(self, array: Array) -> tuple[Any, Any]:
        return address_of(array), _INTEGER(array.strides[0] // array.itemsize)

    def _matrix(self, array: Array) -> tuple[int, Any, Any]:
        """Returns whether a row-major routine must transpose it, its address, and its leading dimension."""
        rows, columns = array.shape
        row_step, step = (each // array.itemsize for each in array.strides)
        if step == 1 and (row_step >= columns or rows == 1):
            return _AS_IT_IS, address_of(array), _INTEGER(max(row_step, columns))
        if row_step == 1:
            return _TRANSPOSED, address_of(array), _INTEGER(max(step, rows))
        raise FprevError("a BLAS takes only matrices whose rows or columns are contiguous")

    def _start(self, bias: Array | None, shape: tuple[int, ...]) -> tuple[Any, Array]:
        """Returns beta, and the result as the routine is to find it."""
        if bias is None:
            return self.real(0), np.zeros(shape, self.dtype)
        return self.real(1), np.array(bias, order="C")

    def _on_vectors(self, function: Any, *vectors: Array) -> Any:
        arguments = [each for vector in vectors for each in self._vector(vector)]
        return np.dtype(self.real).type(function(_INTEGER(len(vectors[0])), *arguments))

    def _gemv(self, function: Any, a: Array, x: Array, bias: Array | None = None) -> Array:
        way, *matrix = self._matrix(a)
        beta, result = self._start(bias, a.shape[:1])
        stored = map(_INTEGER, a.shape if way == _AS_IT_IS else a.shape[::-1])
        function(_ROW_MAJOR, way, *stored, self.real(1), *matrix, *self._vector(x), beta, *self._vector(result))
        return result

    def _gemm(self, function: Any, a: Array, b: Array, bias: Array | None = None) -> Array:
        a_way, *first = self._matrix(a)
        b_way, *second = self._matrix(b)
        beta, result = self._start(bias, (len(a), b.shape[1]))
        sizes = map(_INTEGER, (*result.shape, len(b)))
        function(_ROW_MAJOR, a_way, b_way, *sizes, self.real(1), *first, *second, beta, *self._matrix(result)[1:])
        return result


def address_of(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)
