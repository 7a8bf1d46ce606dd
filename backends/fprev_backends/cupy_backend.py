"""CuPy's own reductions, users' callables that take CuPy arrays, and the device memory that cuBLAS works on."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from fprev.targets import (
    ALIGNMENT,
    Array,
    Backend,
    Domain,
    Format,
    FprevError,
    Function,
    Layout,
    Op,
    Operation,
    element_strides,
    storage_size,
    variables,
)
from fprev_backends.cuda_facts import cublas_facts

INSTALL = "pip install 'cupy-cuda13x>=14' (or cupy-cuda12x, to match the driver; never both)"


class DeviceOperands:
    def __init__(self, domain: Domain) -> None:
        import cupy

        self.cupy = cupy
        self.arrays = list(map(self.allocate, domain.operand_shapes, domain.layouts, domain.dtypes))
        # Writing raw bits works for every dtype, and cannot flush a subnormal.
        self._bits = [array.view(f"i{array.itemsize}") for array in self.arrays]

    def allocate(self, shape: tuple[int, ...], layout: Layout, format: Format) -> Any:
        size = format.dtype.itemsize
        storage = self.cupy.zeros(storage_size(shape, layout, format), f"i{size}")
        start = storage.data + (-storage.data.ptr % ALIGNMENT + layout.offset)
        strides = tuple(stride * size for stride in element_strides(shape, layout))
        return self.cupy.ndarray(shape, format.dtype, start, strides)

    def _upload(self, values: Array) -> Any:
        return self.cupy.asarray(values.view(f"i{values.itemsize}"))

    def write(self, operand: int, values: Array) -> None:
        self._bits[operand][...] = self._upload(values)

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self._bits[operand][tuple(map(self._upload, index))] = self._upload(values)

    def environment(self) -> dict[str, str]:
        runtime = self.cupy.cuda.runtime
        gpu = runtime.getDeviceProperties(runtime.getDevice())
        name = gpu["name"].decode()
        return {
            "library": f"CuPy {self.cupy.__version__}",
            "hardware": name,
            "gpu": f"{name}, sm_{gpu['major']}{gpu['minor']}, {gpu['multiProcessorCount']} SMs",
            "cuda": str(runtime.runtimeGetVersion()),
            "driver": str(runtime.driverGetVersion()),
            **variables("CUPY_ACCELERATORS", "CUPY_TF32"),
            **cublas_facts(),
        }


class CupyTarget(DeviceOperands):
    def __init__(self, function: Function, domain: Domain) -> None:
        super().__init__(domain)
        self._function: Callable[..., Any]
        self._copies = None
        if isinstance(function, str):
            self._function = partial(getattr(self.cupy, function), dtype=domain.out_dtype and domain.out_dtype.dtype)
        else:
            # A user's function may overwrite its arguments, so it gets copies.
            self._function, self._copies = function, DeviceOperands(domain).arrays

    def call(self) -> Any:
        for copy, array in zip(self._copies or (), self.arrays, strict=False):
            copy[...] = array
        return self.cupy.asnumpy(self._function(*(self._copies or self.arrays)))


def _device_count() -> int:
    import cupy

    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError:
        return 0


def devices() -> list[str]:
    return ["cuda"] if _device_count() else []


def on_device(name: str) -> AbstractContextManager[Any]:
    import cupy

    if name not in ["cuda"][: _device_count()] + [f"cuda:{i}" for i in range(_device_count())]:
        raise FprevError(f"CuPy has no device {name!r} here: it needs an NVIDIA GPU, and finds {_device_count()}")
    device: AbstractContextManager[Any] = cupy.cuda.Device(int(name.partition(":")[2] or 0))
    return device


@contextmanager
def _open(function: Function, domain: Domain) -> Iterator[CupyTarget]:
    with on_device(domain.device):
        yield CupyTarget(function, domain)


BACKEND = Backend(
    module="cupy",
    install=INSTALL,
    operations={"sum": Operation(Op.SUM), "mean": Operation(Op.SUM)},
    open=_open,
    devices=devices,
    default_device="cuda",
    to_numpy=lambda array: array.get(),
)
