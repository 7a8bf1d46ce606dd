"""cuBLAS itself, through CuPy's low-level bindings.

CuPy's own functions would not do: a 1-D `cupy.dot` never reaches cuBLAS, and its wrappers ignore strides.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from fprev.targets import Backend, Cause, Domain, Fix, FprevError, Op, Setting, Target
from fprev.targets.private import Array, Function, Layout
from fprev_backends import reductions
from fprev_backends.cuda_facts import why_no_tf32
from fprev_backends.cupy_backend import CUBLAS_REMEDY, INSTALL, CupyOperands, current_gpu, devices, on_device
from fprev_backends.held_settings import cannot_act
from fprev_backends.libraries import cupy

# Values from cuBLAS's headers. CuPy does not name them all.
_NO_TRANSPOSE, _TRANSPOSE = 0, 1
_HOST_POINTERS = 0
_DEFAULT_ALGORITHM = -1
_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_MATH_MODES = {"default": 0, "pedantic": 2, "tf32": 3}
_FULL_PRECISION_REDUCTION = 16
#: Each compute type's number, and the type of alpha and beta.
_COMPUTE_TYPES = {
    "16f": (64, "float16"),
    "32f": (68, "float32"),
    "32f_pedantic": (69, "float32"),
    "64f": (70, "float64"),
    "32f_fast_16f": (74, "float32"),
    "32f_fast_16bf": (75, "float32"),
    "32f_fast_tf32": (77, "float32"),
}
#: dot and gemv exist for these types alone; the others go through gemmEx.
_PREFIXES = {"float32": "s", "float64": "d"}

_SETTINGS = {
    "compute": Setting(tuple(_COMPUTE_TYPES), "compute type of gemmEx"),
    "math": Setting(tuple(_MATH_MODES), "math mode of the handle"),
    "reduced_precision_reduction": Setting(bool, "let split-K round partial sums to the result type"),
}


class CublasTarget(CupyOperands):
    def __init__(self, domain: Domain, cublas: Any, handle: int) -> None:
        if len(set(domain.factor_dtypes)) > 1:
            raise FprevError("cuBLAS needs both factors to have one dtype")
        if any(format.name not in _DATA_TYPES for format in domain.dtypes):
            raise FprevError(f"gemmEx takes only {', '.join(_DATA_TYPES)}; for FP8, use torch.scaled_mm")
        super().__init__(domain)
        self._domain = domain
        self._cublas = cublas
        self._handle = handle
        self._dtype = domain.dtypes[0].name
        self._factors = self.arrays[: domain.factors]
        if domain.op is Op.SUM:  # cuBLAS has no sum: asum adds magnitudes
            self._factors.append(cupy.asarray(np.ones(domain.length, domain.dtypes[0].dtype)))
        result = domain.dtypes[-1] if domain.bias else domain.result
        self._result = self.allocate(domain.grid, Layout(), result)

        compute = str(domain.settings.get("compute", "64f" if self._dtype == "float64" else "32f"))
        self._compute, scalar_type = _COMPUTE_TYPES[compute]
        self._alpha = np.array(1, scalar_type)
        self._beta = np.array(1 if domain.bias else 0, scalar_type)
        plain = self._dtype in _PREFIXES and result.name == self._dtype and "compute" not in domain.settings
        routines: dict[object, Callable[[], Any]] = {Op.SUM: self._dot, Op.DOT: self._dot, Op.MATVEC: self._gemv}
        self._routine = routines.get(domain.op, self._gemm) if plain else self._gemm

    def call(self) -> Any:
        return self._routine().reshape(self._domain.result_shape)

    def _dot(self) -> Array:
        x, y = self._factors
        result = np.zeros(1, self._dtype)
        dot = getattr(self._cublas, f"{_PREFIXES[self._dtype]}dot")
        dot(self._handle, x.size, x.data.ptr, _step(x), y.data.ptr, _step(y), result.ctypes.data)
        return result

    def _gemv(self) -> Any:
        matrix, vector = self._factors
        rows, length = self._domain.shape
        flipped, leading = self._storage(0)
        # cuBLAS is column-major, so it sees a C-ordered matrix as its transpose.
        shape = (_NO_TRANSPOSE, rows, length) if flipped else (_TRANSPOSE, length, rows)
        getattr(self._cublas, f"{_PREFIXES[self._dtype]}gemv")(
            *(self._handle, *shape, self._alpha.ctypes.data, matrix.data.ptr, leading),
            *(vector.data.ptr, _step(vector), self._beta.ctypes.data, self._result.data.ptr, 1),
        )
        return self.returned(self._result)

    def _gemm(self) -> Any:
        """Computes the transpose, B'A', whose column-major form is the C-ordered result."""
        if self._domain.bias:
            self._result[...] = self.arrays[-1]
        flip_a, leading_a = self._storage(0)
        flip_b, leading_b = self._storage(1)
        rows, columns = self._domain.grid
        a, b = self._factors
        data_type = _DATA_TYPES[self._dtype]
        self._cublas.gemmEx(
            *(self._handle, flip_b, flip_a, columns, rows, self._domain.length, self._alpha.ctypes.data),
            *(b.data.ptr, data_type, leading_b, a.data.ptr, data_type, leading_a, self._beta.ctypes.data),
            *(self._result.data.ptr, _DATA_TYPES[self._result.dtype.name], columns, self._compute, _DEFAULT_ALGORITHM),
        )
        return self.returned(self._result)

    def _storage(self, operand: int) -> tuple[int, int]:
        """Whether a factor is stored by columns, and its leading dimension. A vector is a row of A or a column of B."""
        factor = self._factors[operand]
        if factor.ndim == 1:
            by_columns = (operand == 0) == (_step(factor) > 1)
            return int(by_columns), factor.size if _step(factor) == 1 else _step(factor)
        layout = self._domain.layouts[operand]
        if layout.step != 1 or (layout.strides and 1 not in layout.strides):
            raise FprevError("cuBLAS matrices cannot have a step; one of their strides must be 1")
        if layout.strides:
            by_columns = layout.strides[1] != 1
            return int(by_columns), max(layout.strides[by_columns], factor.shape[not by_columns])
        return (_TRANSPOSE, factor.shape[0]) if layout.order == "F" else (_NO_TRANSPOSE, factor.shape[1])

    def environment(self) -> dict[str, str]:
        found = super().environment()
        return found | {"library": f"cuBLAS {self._cublas.getVersion(self._handle)}", "bindings": found["library"]}


def _step(vector: Any) -> int:
    return int(vector.strides[0] // vector.itemsize)


@contextmanager
def _open(function: Function, domain: Domain) -> Iterator[Target]:
    if not isinstance(function, str):
        raise FprevError("the cublas backend runs only its own targets; for a callable, use the cupy backend")
    with on_device(domain.device), ExitStack() as restore:
        from cupy_backends.cuda.libs import cublas

        for name, value in domain.settings.items():
            if value in ("tf32", "32f_fast_tf32") and (why := why_no_tf32(current_gpu()["major"])):
                raise cannot_act(name, why)
        handle = cupy.cuda.device.get_cublas_handle()
        restore.callback(cublas.setMathMode, handle, cublas.getMathMode(handle))
        restore.callback(cublas.setPointerMode, handle, cublas.getPointerMode(handle))
        mode = _MATH_MODES[str(domain.settings.get("math", "default"))]
        if not domain.settings.get("reduced_precision_reduction", True):
            mode |= _FULL_PRECISION_REDUCTION
        cublas.setMathMode(handle, mode)
        cublas.setPointerMode(handle, _HOST_POINTERS)
        yield CublasTarget(domain, cublas, handle)


def _remedies(domain: Domain, cause: Cause) -> list[str]:
    if cause is not Cause.NONDETERMINISTIC:
        return []
    return [CUBLAS_REMEDY, "Leave cublasSetAtomicsMode at its default, CUBLAS_ATOMICS_NOT_ALLOWED."]


BACKEND = Backend(
    module="cupy",
    install=INSTALL,
    operations=reductions.operations("sum", "dot", "matvec", "matmul", "addmm"),
    open=_open,
    devices=devices,
    default_device="cuda",
    settings=_SETTINGS,
    fixes=lambda domain: [Fix({"reduced_precision_reduction": False}), Fix({"math": "pedantic"})],
    remedies=_remedies,
)
