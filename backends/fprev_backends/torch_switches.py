"""PyTorch's switches for the whole process, which a run may move."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch

from fprev.targets import FprevError
from fprev_backends.torch_settings import global_switches

_Access = tuple[Callable[[], Any], Callable[[Any], object]]

#: PyTorch's own names for the backends and operators that have a precision. Each inherits from those before it.
_PRECISIONS = [("generic", "all")]
_PRECISIONS += [(backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")]


def switch_state() -> dict[str, str]:
    return {name: json.dumps(read()) for name, (read, _) in global_switches().items()}


@contextmanager
def switched(state: Mapping[str, str]) -> Iterator[None]:
    """Afterwards every switch is as it was before, whatever moved it."""
    before = {name: read() for name, (read, _) in _all_switches().items()}
    try:
        for name, (read, write) in global_switches().items():
            if name in state and json.dumps(read()) != state[name]:
                write(json.loads(state[name]))
        yield
    finally:
        _put_back(before)


def _put_back(before: Mapping[str, Any]) -> None:
    for name, (read, write) in _all_switches().items():
        if read() != before[name]:
            write(before[name])
    if stuck := [name for name, (read, _) in _all_switches().items() if read() != before[name]]:
        raise FprevError(f"it moved PyTorch's switch {', '.join(stuck)}, which could not be put back")


def _attribute(owner: Any, name: str) -> _Access:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _precisions() -> list[str]:
    return [torch._C._get_fp32_precision_getter(*each) for each in _PRECISIONS]


def _set_precisions(values: list[str]) -> None:
    for each, value in zip(_PRECISIONS, values, strict=True):
        # A value that can be inherited is left to be.
        torch._C._set_fp32_precision_setter(*each, "none")
        if torch._C._get_fp32_precision_getter(*each) != value:
            torch._C._set_fp32_precision_setter(*each, value)


def _or_none(read: Callable[[], Any]) -> Any:
    """PyTorch keeps each precision twice, and the older getter raises if the two disagree."""
    try:
        return read()
    except RuntimeError:
        return None


def _precision() -> tuple[Any, ...]:
    level = _or_none(torch.get_float32_matmul_precision)
    return level, _or_none(torch._C._get_cudnn_allow_tf32), _precisions()


def _set_precision(state: tuple[Any, ...]) -> None:
    level, cudnn_allows_tf32, values = state
    # Where an older getter raised, only the newer switch had been set.
    torch.set_float32_matmul_precision(level or "highest")
    torch._C._set_cudnn_allow_tf32(cudnn_allows_tf32 is not False)
    _set_precisions(values)


def _set_default_device(device: Any) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)


@cache
def _all_switches() -> dict[str, _Access]:
    """Those that choose a call's kernel, and those that choose which calls are made."""
    backends = torch.backends
    switches: dict[str, _Access] = {
        "float32_matmul_precision": (_precision, _set_precision),
        **global_switches(),
        "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "default_device": (torch.get_default_device, _set_default_device),
        "grad_enabled": (torch.is_grad_enabled, torch.set_grad_enabled),
        "anomaly_enabled": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "autocast_cache_enabled": (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
        "deterministic_debug_mode": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "fill_uninitialized_memory": _attribute(torch.utils.deterministic, "fill_uninitialized_memory"),
        "mkldnn.deterministic": _attribute(backends.mkldnn, "deterministic"),
        "quantized.engine": (torch._C._get_qengine, torch._C._set_qengine),
        "nnpack": (torch._C._get_nnpack_enabled, torch._C._set_nnpack_enabled),
        "opt_einsum.enabled": _attribute(backends.opt_einsum, "enabled"),
        "opt_einsum.strategy": _attribute(backends.opt_einsum, "strategy"),
        "mha.fastpath": (backends.mha.get_fastpath_enabled, backends.mha.set_fastpath_enabled),
        "fp16_bf16_reduction_math_sdp": (
            backends.cuda.fp16_bf16_reduction_math_sdp_allowed,
            backends.cuda.allow_fp16_bf16_reduction_math_sdp,
        ),
    }
    for name in ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp"):
        switches[name] = getattr(backends.cuda, f"{name}_enabled"), getattr(backends.cuda, f"enable_{name}")
    for device in ("cpu", "cuda"):
        for read, write in (
            (torch.is_autocast_enabled, torch.set_autocast_enabled),
            (torch.get_autocast_dtype, torch.set_autocast_dtype),
        ):
            switches[f"{read.__name__}({device})"] = partial(read, device), partial(write, device)
    return switches
