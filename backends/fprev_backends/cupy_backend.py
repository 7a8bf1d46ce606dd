"""CuPy's own reductions, users' callables that take CuPy arrays, and the device memory that cuBLAS works on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from fprev.targets import Backend, Cause, DeviceOperands, Domain, FprevError, element_strides, storage_size
from fprev.targets.private import ALIGNMENT, Array, Format, Function, Layout, variables
from fprev_backends import reductions
from fprev_backends.cuda_facts import cublas_facts
from fprev_backends.libraries import cupy

INSTALL = "pip install 'cupy-cuda13x>=14' (or cupy-cuda12x, to match the driver; never both)"
#: cuBLAS then gives each stream a workspace of its own.
CUBLAS_REMEDY = "To make cuBLAS repeat its results, set CUBLAS_WORKSPACE_CONFIG=:4096:8 before it starts."


class CupyDevice:
    def upload(self, values: Array) -> Any:
        return cupy.asarray(values)

    def download(self, array: Any) -> Array:
        return np.asarray(cupy.asnumpy(array))


def _as_bits(array: Any) -> Any:
    return array.view(f"i{array.itemsize}")


class CupyOperands(DeviceOperands):
    def __init__(self, domain: Domain) -> None:
        self.arrays = [self.allocate(*operand) for operand in domain.operands]
        super().__init__(CupyDevice(), list(map(_as_bits, self.arrays)))

    def allocate(self, shape: tuple[int, ...], layout: Layout, format: Format) -> Any:
        size = format.dtype.itemsize
        storage = cupy.zeros(storage_size(shape, layout, format), f"i{size}")
        start = storage.data + (-storage.data.ptr % ALIGNMENT + layout.offset)
        strides = tuple(stride * size for stride in element_strides(shape, layout))
        return cupy.ndarray(shape, format.dtype, start, strides)

    def returned(self, array: Any) -> Any:
        """Returns what ``call`` gives for one of CuPy's arrays."""
        return self.result(_as_bits(array), array.dtype)

    def environment(self) -> dict[str, str]:
        runtime = cupy.cuda.runtime
        gpu = current_gpu()
        name = gpu["name"].decode()
        return {
            "library": f"CuPy {cupy.__version__}",
            "hardware": name,
            "gpu": f"{name}, sm_{gpu['major']}{gpu['minor']}, {gpu['multiProcessorCount']} SMs",
            "cuda": str(runtime.runtimeGetVersion()),
            "driver": str(runtime.driverGetVersion()),
            **variables("CUPY_ACCELERATORS", "CUPY_TF32"),
            **cublas_facts(),
        }


class CupyTarget(CupyOperands):
    def __init__(self, function: Function, domain: Domain) -> None:
        super().__init__(domain)
        # A user's function may overwrite its arguments, so it gets copies.
        self._copies = [] if isinstance(function, str) else CupyOperands(domain).arrays
        if isinstance(function, str):
            function = partial(getattr(cupy, function), dtype=domain.out_dtype and domain.out_dtype.dtype)
        self._function = function

    def call(self) -> Any:
        for copy, array in zip(self._copies, self.arrays, strict=False):
            copy[...] = array
        result = self._function(*(self._copies or self.arrays))
        is_held = isinstance(result, type(self.arrays[0])) and "float" in result.dtype.name
        return self.returned(result) if is_held else cupy.asnumpy(result)


def current_gpu() -> Any:
    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())


def _device_count() -> int:
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError:
        return 0


def devices() -> list[str]:
    return ["cuda"] if _device_count() else []


def on_device(name: str) -> AbstractContextManager[Any]:
    count = _device_count()
    if not count or name not in ["cuda", *(f"cuda:{number}" for number in range(count))]:
        raise FprevError(f"CuPy has no device {name!r} here: it needs an NVIDIA GPU, and finds {count}")
    device: AbstractContextManager[Any] = cupy.cuda.Device(int(name.partition(":")[2] or 0))
    return device


@contextmanager
def _open(function: Function, domain: Domain) -> Iterator[CupyTarget]:
    with on_device(domain.device):
        yield CupyTarget(function, domain)


def _remedies(domain: Domain, cause: Cause) -> list[str]:
    if cause is not Cause.NONDETERMINISTIC:
        return []
    remedy = "CuPy has no switch for determinism. Avoid what adds atomically, such as cupy.add.at or atomicAdd."
    return [remedy, CUBLAS_REMEDY] if domain.has_products else [remedy]


BACKEND = Backend(
    module="cupy",
    install=INSTALL,
    operations=reductions.operations("sum", "mean"),
    open=_open,
    devices=devices,
    default_device="cuda",
    to_numpy=lambda array: array.get(),
    remedies=_remedies,
)
