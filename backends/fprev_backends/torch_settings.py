"""PyTorch's settings: how each is applied and restored, and where it cannot act."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from fprev.targets import Setting
from fprev_backends import threads, torch_cluster
from fprev_backends.cuda_facts import why_no_tf32
from fprev_backends.held_settings import Switch

SETTINGS = {
    "threads": Setting(int, "CPU threads"),
    "onednn": Setting(bool, "let CPU convolutions and 16-bit products use oneDNN"),
    "deterministic": Setting(bool, "use only kernels that repeat their results"),
    "tf32": Setting(bool, "let float32 products, convolutions and RNNs on CUDA use TF32"),
    "reduced_precision_reduction": Setting(bool, "let cuBLAS round partial sums to 16 bits"),
    "fast_accum": Setting(bool, "let scaled_mm skip its periodic additions in float32"),
    "fp16_accumulation": Setting(bool, "let cuBLAS accumulate float16 products in float16"),
    "timeout": Setting(int, f"seconds for which all_reduce waits for a rank; {torch_cluster.TIMEOUT} by default"),
}

#: The flags of torch.backends.cuda.matmul behind each setting.
FLAGS = {
    "reduced_precision_reduction": ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction"),
    "fp16_accumulation": ("allow_fp16_accumulation",),
}
_GLOBALS = {"onednn": "torch.backends.mkldnn.enabled", "deterministic": "use_deterministic_algorithms"}
_FOR_CUDA = ("tf32", "fast_accum", *FLAGS)
_FOR_CPU = ("threads", "onednn")


def switches(settings: threads.Settings, is_built_in: bool) -> list[Switch]:
    import torch

    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    found = threads.torch_pool(settings) if is_built_in else threads.all_pools(settings)
    for name in sorted(_GLOBALS.keys() & settings.keys()):
        read, write = global_switches()[name]
        wanted = settings[name]
        found.append(Switch(name, _GLOBALS[name], wanted, read, partial(_moved, read, write, wanted)))
    if "tf32" in settings:
        allow = bool(settings["tf32"])
        found.append(Switch("tf32", "allow_tf32", allow, partial(_allows_tf32, matmul), partial(_tf32, allow)))
        for name, owner in (("cudnn.conv", cudnn.conv), ("cudnn.rnn", cudnn.rnn)):
            read = partial(_allows_tf32, owner)
            found.append(Switch("tf32", f"TF32 in {name}", allow, read, partial(_cudnn_tf32, allow)))
    for setting in sorted(FLAGS.keys() & settings.keys()):
        for name in FLAGS[setting]:
            value = settings[setting]
            found.append(Switch(setting, name, value, partial(getattr, matmul, name), partial(_flag, name, value)))
    return found


@cache
def global_switches() -> dict[str, tuple[Callable[[], Any], Callable[[Any], object]]]:
    """How to read and to set each switch that chooses kernels for the whole process."""
    import torch

    def attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], object]]:
        return partial(getattr, owner, name), partial(setattr, owner, name)

    backends = torch.backends
    precisions = {
        "cuda.matmul": backends.cuda.matmul,
        "cudnn.conv": backends.cudnn.conv,
        "cudnn.rnn": backends.cudnn.rnn,
    }
    precisions |= {"mkldnn.matmul": backends.mkldnn.matmul, "mkldnn.conv": backends.mkldnn.conv}
    return {
        "threads": (torch.get_num_threads, torch.set_num_threads),
        "onednn": attribute(backends.mkldnn, "enabled"),
        "cudnn": attribute(backends.cudnn, "enabled"),
        "cudnn.benchmark": attribute(backends.cudnn, "benchmark"),
        "cudnn.deterministic": attribute(backends.cudnn, "deterministic"),
        "deterministic": (torch.are_deterministic_algorithms_enabled, _set_deterministic),
        "flush_denormal": (lambda: math.ulp(0.0) * 1.0 == 0, torch.set_flush_denormal),
        **{name: attribute(backends.cuda.matmul, name) for names in FLAGS.values() for name in names},
        **{
            f"{name}.fp32_precision": (partial(getattr, owner, "fp32_precision"), partial(_set_precision, owner))
            for name, owner in precisions.items()
        },
    }


def _set_deterministic(wanted: bool) -> None:
    import torch

    torch.use_deterministic_algorithms(wanted, warn_only=torch.is_deterministic_algorithms_warn_only_enabled())


@contextmanager
def _moved(read: Callable[[], object], write: Callable[[object], object], value: object) -> Iterator[None]:
    old = read()
    write(value)
    try:
        yield
    finally:
        write(old)


@contextmanager
def _flag(name: str, value: object) -> Iterator[None]:
    import torch

    matmul = torch.backends.cuda.matmul
    old = getattr(matmul, name)
    # Assigning a plain flag also resets the choice of split-K, which PyTorch 2.9 lacks.
    if hasattr(matmul, f"{name}_split_k"):
        old = (old, getattr(matmul, f"{name}_split_k"))
    setattr(matmul, name, value)
    try:
        yield
    finally:
        setattr(matmul, name, old)


def _allows_tf32(backend: Any) -> bool:
    return bool(backend.fp32_precision == "tf32")


@contextmanager
def _tf32(allow: bool) -> Iterator[None]:
    """PyTorch keeps this choice twice, and the older getters, which torch.compile calls, raise if the two disagree."""
    import torch

    cuda, onednn = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    old_cuda, old_onednn = cuda.fp32_precision, onednn.fp32_precision
    cuda.fp32_precision = onednn.fp32_precision = "ieee"  # so that the next line cannot raise
    old_level = torch.get_float32_matmul_precision()
    if allow:
        torch.set_float32_matmul_precision("medium" if old_onednn == "bf16" else "high")
        _set_precision(onednn, old_onednn)
    else:
        torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(old_level)
        _set_precision(cuda, old_cuda)
        _set_precision(onednn, old_onednn)


def _cudnn_allows_tf32() -> bool | None:
    """None if the older flag disagrees with the newer ones, when PyTorch refuses to say."""
    import torch

    try:
        return bool(torch.backends.cudnn.allow_tf32)
    except RuntimeError:
        return None


@contextmanager
def _cudnn_tf32(allow: bool) -> Iterator[None]:
    """This choice too is kept twice: in allow_tf32, and for each of convolutions and RNNs."""
    import torch

    cudnn = torch.backends.cudnn
    old_conv, old_rnn = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    if _cudnn_allows_tf32() == allow:
        yield
        return
    # Beside these, the older flag reads as True, or disagrees and so is False.
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32"
    old_flag = bool(_cudnn_allows_tf32())
    cudnn.allow_tf32 = allow
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if allow else "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = old_flag
        _set_precision(cudnn.conv, old_conv)
        _set_precision(cudnn.rnn, old_rnn)


def _set_precision(backend: Any, value: str) -> None:
    """A value that can be inherited from torch.backends.fp32_precision is left to be."""
    backend.fp32_precision = "none"
    if backend.fp32_precision != value:
        backend.fp32_precision = value


def out_of_reach(
    settings: threads.Settings, built_in: str | None = None, device: str = "cpu", is_all_reduce: bool = False
) -> dict[str, str]:
    import torch

    on_cuda = device.startswith("cuda")
    found: dict[str, str] = {}
    # A user's function may move its operands to a GPU itself.
    if not on_cuda and (built_in or not torch.cuda.is_available()):
        found |= dict.fromkeys(_FOR_CUDA, "it acts only on CUDA")
    elif settings.get("tf32") and torch.cuda.is_available():
        major, _ = torch.cuda.get_device_capability(device if on_cuda else None)
        if why := why_no_tf32(major):
            found["tf32"] = why
    if on_cuda and built_in and not is_all_reduce:
        found |= dict.fromkeys(_FOR_CPU, "it acts only on a CPU")
    if not torch.backends.mkldnn.is_available():
        found["onednn"] = "this build of PyTorch has no oneDNN"
    if built_in != "scaled_mm":
        found["fast_accum"] = "it acts only on torch.scaled_mm"
    if not is_all_reduce:
        found["timeout"] = "it acts only on an all_reduce"
    return {name: found[name] for name in settings if name in found}
