"""PyTorch, on any of its devices."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from fprev.targets import (
    ALIGNMENT,
    Array,
    Backend,
    Bias,
    Domain,
    Fix,
    Format,
    FprevError,
    Function,
    Layout,
    Op,
    Operation,
    Setting,
    SettingValue,
    Target,
    element_strides,
    storage_size,
    variables,
)
from fprev_backends import torch_cluster
from fprev_backends.torch_arrays import TorchFiles, to_numpy

_OPERATIONS = {
    "sum": Operation(Op.SUM),
    "mean": Operation(Op.SUM),
    "dot": Operation(Op.DOT),
    "matvec": Operation(Op.MATVEC),
    "matmul": Operation(Op.MATMUL),
    "addmm": Operation(Op.MATMUL, Bias.FULL),
    # The second operand is the weight's transpose, so "F" is a weight stored as usual.
    "linear": Operation(Op.MATMUL, Bias.ROW, ("C", "F", "C")),
    # FP8 products, with both scales at 1. cuBLASLt takes only this layout.
    "scaled_mm": Operation(Op.MATMUL, layouts=("C", "F")),
    "all_reduce": Operation(Op.ALL_REDUCE, place=torch_cluster.place),
}

_SETTINGS = {
    "threads": Setting(int, "CPU threads"),
    "tf32": Setting(bool, "let float32 products on CUDA use TF32"),
    "reduced_precision_reduction": Setting(bool, "let cuBLAS round partial sums to 16 bits"),
    "fast_accum": Setting(bool, "let scaled_mm skip its periodic additions in float32"),
    "fp16_accumulation": Setting(bool, "let cuBLAS accumulate float16 products in float16"),
    "timeout": Setting(int, f"seconds for which all_reduce waits for a rank; {torch_cluster.TIMEOUT} by default"),
}


class TorchTarget:
    def __init__(self, function: Function, domain: Domain) -> None:
        import torch

        self._torch = torch
        self._device = _device(domain.device)
        self._function = _built_in(function, domain) if isinstance(function, str) else function
        places = list(zip(domain.operand_shapes, domain.layouts, domain.dtypes, strict=True))
        self._operands = [self._allocate(*place) for place in places]
        # Writing raw bits works for every dtype, and cannot flush a subnormal.
        self._bits = [each.view(getattr(torch, f"int{8 * each.element_size()}")) for each in self._operands]
        # A user's function may overwrite its arguments, so it gets copies.
        self._copies = None if isinstance(function, str) else [self._allocate(*place) for place in places]

    def _allocate(self, shape: tuple[int, ...], layout: Layout, format: Format) -> Any:
        dtype = getattr(self._torch, format.name)
        storage = self._torch.zeros(storage_size(shape, layout, format), dtype=dtype, device=self._device)
        start = (-storage.data_ptr() % ALIGNMENT + layout.offset) // storage.element_size()
        return storage.as_strided(shape, element_strides(shape, layout), start)

    def _upload(self, values: Array) -> Any:
        raw = np.require(values, requirements=["C", "W"]).view(f"i{values.itemsize}")
        return self._torch.from_numpy(raw).to(self._device)

    def write(self, operand: int, values: Array) -> None:
        self._bits[operand].copy_(self._upload(values))

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self._bits[operand].index_put_([self._upload(axis) for axis in index], self._upload(values))

    def call(self) -> Any:
        arguments = self._operands
        if self._copies is not None:
            arguments = [copy.copy_(each).detach() for copy, each in zip(self._copies, arguments, strict=True)]
        result = self._function(*arguments)
        return to_numpy(result) if isinstance(result, self._torch.Tensor) else result

    def environment(self) -> dict[str, str]:
        return _environment(self._device)


class BuiltInTarget(TorchTarget):
    """Its results need no look from the host, so a series of calls is only queued."""

    def call_series(self, index: tuple[Array, ...], values: Array, ends: Array, outputs: tuple[Array, ...]) -> Array:
        sizes = np.diff(ends, prepend=0).tolist()
        rows, columns = map(self._upload, outputs)
        results = []
        for *axes, some in zip(*(self._upload(each).split(sizes) for each in (*index, values)), strict=True):
            self._bits[0].index_put_(axes, some)
            result = self._function(*self._operands)
            results.append(result.reshape(len(result), -1)[rows, columns] if result.ndim else result.reshape(1))
        return to_numpy(self._torch.stack(results))


def _environment(device: Any) -> dict[str, str]:
    import torch

    found = {"library": f"PyTorch {torch.__version__}"}
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return found | {
            "hardware": gpu.name,
            "gpu": f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.multi_processor_count} SMs",
            "cuda": str(torch.version.cuda or torch.version.hip),
            "fp32_precision": str(getattr(torch.backends.cuda.matmul, "fp32_precision", "unknown")),
            **variables("CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
        }
    build = torch.__config__.show()
    versions = {"mkl": r"Math Kernel Library Version (\S+)", "onednn": r"MKL-DNN (\S+)"}
    return found | {
        "kernels": torch.backends.cpu.get_cpu_capability(),
        "threads": str(torch.get_num_threads()),
        **{name: match[1] for name, pattern in versions.items() if (match := re.search(pattern, build))},
        **variables("MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA"),
    }


def _built_in(name: str, domain: Domain) -> Callable[..., Any]:
    import torch

    if name == "scaled_mm":
        one = torch.ones((), dtype=torch.float32, device=domain.device)
        options = {
            "out_dtype": getattr(torch, domain.result.name),
            "use_fast_accum": bool(domain.settings.get("fast_accum")),
        }
        return lambda a, b: torch._scaled_mm(a, b, one, one, **options)
    if domain.dtypes[0].dtype.itemsize == 1:
        raise FprevError(f"PyTorch multiplies {domain.dtypes[0]} only through the target torch.scaled_mm")
    functions: dict[str, Callable[..., Any]] = {
        "sum": torch.sum,
        "mean": torch.mean,
        "dot": torch.dot,
        "matvec": torch.mv,
        "matmul": torch.matmul,
        "addmm": lambda a, b, c, **options: torch.addmm(c, a, b, **options),
        "linear": lambda a, b, c: torch.nn.functional.linear(a, b.T, c),
    }
    if domain.out_dtype is None or domain.out_dtype == domain.dtypes[0]:
        return functions[name]
    out_dtype = getattr(torch, domain.out_dtype.name)
    if domain.op is Op.SUM:
        return partial(functions[name], dtype=out_dtype)
    if name in ("matmul", "addmm") and domain.device.startswith("cuda"):
        return partial(torch.mm if name == "matmul" else functions[name], out_dtype=out_dtype)
    raise FprevError(f"torch.{name} cannot choose its result type on {domain.device}")


def _devices() -> list[str]:
    import torch

    accelerators = {"cuda": torch.cuda, "mps": torch.backends.mps, "xpu": torch.xpu}
    return ["cpu", *(name for name, module in accelerators.items() if module.is_available())]


def _device(name: str) -> Any:
    import torch

    if name.partition(":")[0] not in _devices():
        detail = "; this build has no CUDA support" if "cuda" in name and not torch.backends.cuda.is_built() else ""
        raise FprevError(f"PyTorch has no device {name!r} here, only {', '.join(_devices())}{detail}")
    return torch.device(name)


def _apply(settings: Mapping[str, SettingValue], restore: ExitStack) -> None:
    import torch

    matmul = torch.backends.cuda.matmul

    def switch(name: str, value: object, old: object = None) -> None:
        restore.callback(setattr, matmul, name, getattr(matmul, name) if old is None else old)
        setattr(matmul, name, value)

    if "threads" in settings:
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(settings["threads"])
    if "tf32" in settings:
        switch("fp32_precision", "tf32" if settings["tf32"] else "ieee")
    if "fp16_accumulation" in settings:
        switch("allow_fp16_accumulation", settings["fp16_accumulation"])
    if "reduced_precision_reduction" in settings:
        for name in ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction"):
            # Assigning a plain flag would also reset the choice of split-K.
            split_k = getattr(matmul, f"{name}_split_k", None)
            old = None if split_k is None else (getattr(matmul, name), split_k)
            switch(name, settings["reduced_precision_reduction"], old)


@contextmanager
def _open(function: Function, domain: Domain) -> Iterator[Target]:
    import torch

    with ExitStack() as restore, torch.no_grad():
        _apply(domain.settings, restore)
        if domain.op is Op.ALL_REDUCE:
            device = _device(torch_cluster.own_device(domain.device))
            yield torch_cluster.AllReduceTarget(function, domain, device, _environment(device))
        else:
            yield (BuiltInTarget if isinstance(function, str) else TorchTarget)(function, domain)


def _hints(domain: Domain, reason: str | None) -> list[str]:
    on_cuda_cores = domain.device.startswith("cuda") and domain.op is Op.MATMUL and not domain.settings.get("tf32")
    if on_cuda_cores and domain.dtypes[0].name == "float32":
        return ["To see the Tensor Cores, add --dtype float16 (or bfloat16, or --set tf32=true)."]
    return []


def _fixes(domain: Domain) -> list[Fix]:
    if domain.device.startswith("cuda"):
        return [
            Fix({"reduced_precision_reduction": False}),
            Fix({"tf32": False}),
            Fix(variables={"CUBLAS_WORKSPACE_CONFIG": ":16:8"}),
        ]
    variables = [{"MKL_CBWR": "AUTO,STRICT"}, {"MKL_CBWR": "COMPATIBLE"}, {"ATEN_CPU_CAPABILITY": "default"}]
    return [Fix({"threads": 1}), *(Fix(variables=each) for each in variables)]


BACKEND = Backend(
    module="torch",
    install="pip install torch",
    operations=_OPERATIONS,
    open=_open,
    devices=_devices,
    settings=_SETTINGS,
    files=TorchFiles(),
    to_numpy=to_numpy,
    join_job=torch_cluster.StoreBoard,
    fixes=_fixes,
    hints=_hints,
)
