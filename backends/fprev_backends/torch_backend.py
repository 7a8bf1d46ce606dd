"""PyTorch, on any of its devices."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from fprev.targets import (
    Backend,
    Cause,
    DeviceOperands,
    Domain,
    FprevError,
    Op,
    Target,
    element_strides,
    storage_size,
)
from fprev.targets.private import ALIGNMENT, Array, Format, Function, Layout, Tracer, blas_libraries, dtype_named
from fprev_backends import reductions, threads, torch_cluster, torch_fixes, torch_settings
from fprev_backends.libraries import torch
from fprev_backends.torch_arrays import TorchDevice, TorchFiles, as_bits, to_numpy, torch_dtype
from fprev_backends.torch_environment import environment
from fprev_backends.torch_operations import OPERATIONS, built_in
from fprev_backends.torch_switches import portable

#: Devices whose results NumPy reads where they lie, so that there is no download to spare.
HOST_DEVICES = ("cpu",)


class TorchTarget(DeviceOperands):
    def __init__(self, function: Function, domain: Domain) -> None:
        self._device = _device(domain.device)
        plain = built_in(function, domain) if isinstance(function, str) else function
        self._function = reductions.taking_complex(plain, domain, torch.view_as_complex)
        self._operands = [self._allocate(*operand) for operand in domain.operands]
        super().__init__(TorchDevice(self._device), list(map(as_bits, self._operands)))
        # A user's function may overwrite its arguments, so it gets copies.
        self._copies = None if isinstance(function, str) else [self._allocate(*each) for each in domain.operands]

    def _allocate(self, shape: tuple[int, ...], layout: Layout, format: Format) -> Any:
        size = format.dtype.itemsize
        integers = getattr(torch, f"int{8 * size}")
        storage = torch.zeros(storage_size(shape, layout, format), dtype=integers, device=self._device)
        start = (-storage.data_ptr() % ALIGNMENT + layout.offset) // size
        return storage.view(torch_dtype(format)).as_strided(shape, element_strides(shape, layout), start)

    def call(self) -> Any:
        arguments = self._operands
        if self._copies is not None:
            for copy, bits in zip(self._copies, self.bits, strict=True):
                as_bits(copy).copy_(bits)
            arguments = [copy.detach() for copy in self._copies]
        result = self._function(*arguments)
        if not isinstance(result, torch.Tensor):
            return result
        if self._device.type in HOST_DEVICES or result.device != self.bits[0].device or not result.is_floating_point():
            return to_numpy(result)
        return self.result(as_bits(result.detach()), dtype_named(str(result.dtype).removeprefix("torch.")))

    def environment(self) -> dict[str, str]:
        found = environment(self._device)
        if self._copies is not None and self._device.type == "cpu":
            found |= blas_libraries()  # a user's function may call NumPy or SciPy
        return found


class BuiltInTarget(TorchTarget):
    """One of PyTorch's own functions. Its results need no look from the host, so a series of calls is only queued."""

    def call_series(self, index: tuple[Array, ...], values: Array, ends: Array, outputs: tuple[Array, ...]) -> Array:
        sizes = np.diff(ends, prepend=0).tolist()
        upload = self.device.upload
        rows, columns = map(upload, outputs)
        changes = [*(upload(axis.astype(np.int32)) for axis in index), upload(values.view(f"i{values.itemsize}"))]
        results = []
        for *axes, some in zip(*(each.split(sizes) for each in changes), strict=True):
            self.bits[0].index_put_(axes, some)
            result = self._function(*self._operands)
            results.append(result.reshape(len(result), -1)[rows, columns] if result.ndim else result.reshape(1))
        return to_numpy(torch.stack(results))


def _devices() -> list[str]:
    accelerators = {"cuda": torch.cuda, "mps": torch.backends.mps, "xpu": torch.xpu}
    return ["cpu", *(name for name, module in accelerators.items() if module.is_available())]


def _device(name: str) -> Any:
    if name.partition(":")[0] not in _devices():
        detail = "; this build has no CUDA support" if "cuda" in name and not torch.backends.cuda.is_built() else ""
        raise FprevError(f"PyTorch has no device {name!r} here, only {', '.join(_devices())}{detail}")
    return torch.device(name)


@contextmanager
def _open(function: Function, domain: Domain) -> Iterator[Target]:
    name = function if isinstance(function, str) else None
    is_all_reduce = domain.op is Op.ALL_REDUCE
    with torch_settings.held(domain.settings, name, domain.device, is_all_reduce) as held, torch.no_grad():
        target: Target
        if is_all_reduce:
            target = torch_cluster.AllReduceTarget(function, domain, _device(torch_cluster.own_device(domain.device)))
        else:
            target = BuiltInTarget(function, domain) if name else TorchTarget(function, domain)
        # A rank that made a call again would wait for the others in vain.
        with nullcontext(target) if name else threads.users_target(target, held, not is_all_reduce) as opened:
            yield opened


def _hints(domain: Domain) -> list[str]:
    on_cuda_cores = domain.device.startswith("cuda") and domain.op is Op.MATMUL and not domain.settings.get("tf32")
    if on_cuda_cores and domain.dtypes[0].name == "float32":
        return ["To see the Tensor Cores, add --dtype float16 (or bfloat16, or --set tf32=true)."]
    return []


def _remedies(domain: Domain, cause: Cause) -> list[str]:
    if cause is not Cause.NONDETERMINISTIC:
        return []
    remedies = ["To make PyTorch repeat its results, call torch.use_deterministic_algorithms(True) first."]
    if domain.device.startswith("cuda"):
        remedies.append("For cuBLAS, also set CUBLAS_WORKSPACE_CONFIG=:4096:8 before PyTorch starts.")
    return remedies


def _tracer() -> Tracer:
    from fprev_backends.torch_tracing.tracer import TorchTracer

    return TorchTracer()


BACKEND = Backend(
    module="torch",
    install="pip install torch",
    operations=OPERATIONS,
    open=_open,
    devices=_devices,
    settings=torch_settings.SETTINGS,
    files=TorchFiles(),
    to_numpy=to_numpy,
    join_job=torch_cluster.StoreBoard,
    fixes=lambda domain: torch_fixes.for_a_call(domain.device),
    hints=_hints,
    remedies=_remedies,
    takes_block_scales=True,
    takes_inputs=True,
    tracer=_tracer,
    portable=portable,
    model_fixes=torch_fixes.for_a_model,
)
