"""PyTorch's switches for the whole process, which a setting or a user's run may move."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

from fprev.targets import FprevError
from fprev_backends.held_settings import Control
from fprev_backends.libraries import torch

#: The flags of torch.backends.cuda.matmul, each with the setting that moves it.
MATMUL_FLAGS = {
    "allow_fp16_reduced_precision_reduction": "reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction": "reduced_precision_reduction",
    "allow_fp16_accumulation": "fp16_accumulation",
}
#: The name of a setting, of its block, and of its entry in a state.
PORTABLE = "portable"


def portable() -> AbstractContextManager[object]:
    from fprev_backends.torch_portable import block

    return block.portable()


def portable_state() -> dict[str, str]:
    """It has an entry only in portable mode, so that other runs' recordings and environments have none."""
    from fprev_backends.torch_tracing.intercepting import is_inside

    return {PORTABLE: "true"} if is_inside(PORTABLE) else {}


def switch_state() -> dict[str, str]:
    """Returns the switches that choose a call's kernel, in the form that a recording stores."""
    return {name: json.dumps(control.read()) for name, control in kernel_switches().items()} | portable_state()


@contextmanager
def switched(state: Mapping[str, str]) -> Iterator[None]:
    """Sets a stored state. Afterwards every switch is as it was before, whatever moved it."""
    switches = all_switches()
    before = {name: control.read() for name, control in switches.items()}
    try:
        for name, control in kernel_switches().items():
            if name in state:
                control.move_to(json.loads(state[name]))
        with portable() if PORTABLE in state else nullcontext():
            yield
    finally:
        for name, control in switches.items():
            control.move_to(before[name])
        if stuck := [name for name, control in switches.items() if control.read() != before[name]]:
            raise FprevError(f"it moved PyTorch's switch {', '.join(stuck)}, which could not be put back")


def _attribute(owner: Any, name: str) -> Control:
    return Control(partial(getattr, owner, name), partial(setattr, owner, name))


def precision(backend: str, operator: str) -> Control:
    """Returns one ``fp32_precision``, by PyTorch's own names. Unless it is set, it inherits from a wider one."""
    read = partial(torch._C._get_fp32_precision_getter, backend, operator)

    def write(value: str) -> None:
        # A value that can be inherited is left to be.
        torch._C._set_fp32_precision_setter(backend, operator, "none")
        if read() != value:
            torch._C._set_fp32_precision_setter(backend, operator, value)

    return Control(read, write)


def or_none(read: Callable[[], Any]) -> Any:
    """Calls one of the older getters of a precision, which raise if the newer switches disagree with them."""
    try:
        return read()
    except RuntimeError:
        return None


def _kept_twice(older: Control, values: Sequence[Any], *newer: Control) -> Control:
    """Returns a choice that PyTorch keeps in an ``older`` switch of these ``values``, and in some ``newer`` ones."""

    def read() -> tuple[Any, list[str]]:
        return older.read(), [each.read() for each in newer]

    def write(state: tuple[Any, list[str]]) -> None:
        # The older getter may have raised, so its value is found by trying each.
        for value in values:
            older.write(value)
            for each, saved in zip(newer, state[1], strict=True):
                each.write(saved)
            if read() == state:
                return

    return Control(read, write)


def _matmul_level() -> tuple[Any, Any]:
    return or_none(torch.get_float32_matmul_precision), or_none(torch._C._get_cublas_allow_tf32)


def _set_deterministic(wanted: bool) -> None:
    torch.use_deterministic_algorithms(wanted, warn_only=torch.is_deterministic_algorithms_warn_only_enabled())


def _set_default_device(device: Any) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)


def _with_split_k(flag: str) -> Control:
    """Returns a flag of cuBLAS with its choice of split-K, which assigning the plain flag resets."""
    matmul = torch.backends.cuda.matmul
    plain = _attribute(matmul, flag)
    if not hasattr(matmul, f"{flag}_split_k"):  # as in PyTorch 2.9
        return plain
    return Control(lambda: (plain.read(), getattr(matmul, f"{flag}_split_k")), plain.write)


@cache
def kernel_switches() -> dict[str, Control]:
    """Returns those that choose a call's kernel."""
    backends = torch.backends
    return {
        "threads": Control(torch.get_num_threads, torch.set_num_threads),
        "onednn": _attribute(backends.mkldnn, "enabled"),
        "cudnn": _attribute(backends.cudnn, "enabled"),
        "cudnn.benchmark": _attribute(backends.cudnn, "benchmark"),
        "cudnn.deterministic": _attribute(backends.cudnn, "deterministic"),
        "deterministic": Control(torch.are_deterministic_algorithms_enabled, _set_deterministic),
        "flush_denormal": Control(lambda: math.ulp(0.0) * 1.0 == 0, torch.set_flush_denormal),
        **{flag: _attribute(backends.cuda.matmul, flag) for flag in MATMUL_FLAGS},
        "cuda.matmul.fp32_precision": precision("cuda", "matmul"),
        "cudnn.conv.fp32_precision": precision("cuda", "conv"),
        "cudnn.rnn.fp32_precision": precision("cuda", "rnn"),
        "mkldnn.matmul.fp32_precision": precision("mkldnn", "matmul"),
        "mkldnn.conv.fp32_precision": precision("mkldnn", "conv"),
    }


@cache
def all_switches() -> dict[str, Control]:
    """Returns also those that choose which calls are made. Each comes before any that it moves."""
    backends = torch.backends
    level = Control(_matmul_level, torch.set_float32_matmul_precision)
    cudnn_flag = Control(partial(or_none, torch._C._get_cudnn_allow_tf32), torch._C._set_cudnn_allow_tf32)
    switches = {
        **{f"{backend}.fp32_precision": precision(backend, "all") for backend in ("generic", "cuda", "mkldnn")},
        "float32_matmul_precision": _kept_twice(
            level, ("highest", "high", "medium"), precision("cuda", "matmul"), precision("mkldnn", "matmul")
        ),
        "cudnn.allow_tf32": _kept_twice(cudnn_flag, (True, False), precision("cuda", "conv"), precision("cuda", "rnn")),
        "mkldnn.rnn.fp32_precision": precision("mkldnn", "rnn"),
        **kernel_switches(),
        **{flag: _with_split_k(flag) for flag in MATMUL_FLAGS},
        "default_dtype": Control(torch.get_default_dtype, torch.set_default_dtype),
        "default_device": Control(torch.get_default_device, _set_default_device),
        "grad_enabled": Control(torch.is_grad_enabled, torch.set_grad_enabled),
        "anomaly_enabled": Control(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "autocast_cache_enabled": Control(torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
        "deterministic_debug_mode": Control(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "fill_uninitialized_memory": _attribute(torch.utils.deterministic, "fill_uninitialized_memory"),
        "mkldnn.deterministic": _attribute(backends.mkldnn, "deterministic"),
        "quantized.engine": Control(torch._C._get_qengine, torch._C._set_qengine),
        "nnpack": Control(torch._C._get_nnpack_enabled, torch._C._set_nnpack_enabled),
        "opt_einsum.enabled": _attribute(backends.opt_einsum, "enabled"),
        "opt_einsum.strategy": _attribute(backends.opt_einsum, "strategy"),
        "mha.fastpath": Control(backends.mha.get_fastpath_enabled, backends.mha.set_fastpath_enabled),
        "fp16_bf16_reduction_math_sdp": Control(
            backends.cuda.fp16_bf16_reduction_math_sdp_allowed, backends.cuda.allow_fp16_bf16_reduction_math_sdp
        ),
    }
    for name in ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp"):
        switches[name] = Control(getattr(backends.cuda, f"{name}_enabled"), getattr(backends.cuda, f"enable_{name}"))
    for device in ("cpu", "cuda"):
        enabled = Control(partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device))
        dtype = Control(partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device))
        switches |= {f"autocast_enabled({device})": enabled, f"autocast_dtype({device})": dtype}
    return switches
