"""PyTorch's built-in targets."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from fprev.targets import Domain, FprevError, Op, Operation
from fprev_backends import reductions, torch_cluster
from fprev_backends.libraries import functional, torch


def _convolution(name: str) -> Callable[..., Any]:
    """Returns one that is padded to keep its size."""
    return lambda x, y, *bias: getattr(functional, name)(x, y, *bias, padding=[size // 2 for size in y.shape[2:]])


def _along_the_last_axis(name: str) -> Callable[..., Any]:
    return lambda x: getattr(torch, name)(x, dim=-1)


def _named(module: Any, name: str) -> Callable[..., Any]:
    """Returns one that is looked up when it is called, so that listing it imports nothing."""
    return lambda *inputs: getattr(module, name)(*inputs)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": lambda x, **options: torch.sum(x, **options),
    "mean": lambda x, **options: torch.mean(x, **options),
    "dot": lambda x, y: torch.dot(x, y),
    "matvec": lambda a, x: torch.mv(a, x),
    "matmul": lambda a, b: torch.matmul(a, b),
    "addmm": lambda a, b, c, **options: torch.addmm(c, a, b, **options),
    "linear": lambda a, b, c: functional.linear(a, b.T, c),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "column_sums": lambda x: torch.sum(x, dim=0),
    "bmm": lambda a, b: torch.bmm(a, b),
    "cumsum": _along_the_last_axis("cumsum"),
    **{name: _convolution(name) for name in ("conv1d", "conv2d", "conv_transpose2d")},
    "avg_pool2d": lambda x: functional.avg_pool2d(x, kernel_size=3, stride=2, padding=1),
    "norm": lambda x: torch.linalg.vector_norm(x),
    "mse_loss": lambda x, y: functional.mse_loss(x, y),
    "l1_loss": lambda x, y: functional.l1_loss(x, y),
    **{name: _along_the_last_axis(name) for name in ("var", "std", "softmax", "log_softmax", "logsumexp")},
    "rms_norm": lambda x, *weight: functional.rms_norm(x, x.shape[-1:], *weight),
    "layer_norm": lambda x, *weight_and_bias: functional.layer_norm(x, x.shape[-1:], *weight_and_bias),
    "attention": lambda *inputs: functional.scaled_dot_product_attention(*inputs),
    **{name: _named(torch, name) for name in (*reductions.FUNCTIONS, "rsqrt", "erf", "sigmoid")},
    **{name: _named(functional, name) for name in ("silu", "gelu", "softplus")},
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    **{name: _named(torch, name) for name in ("pow", "addcmul", "addcdiv", "lerp")},
}
OPERATIONS = {
    **reductions.operations(*_FUNCTIONS, "scaled_mm"),
    "all_reduce": Operation(Op.ALL_REDUCE, place=torch_cluster.place),
    **reductions.operations(*_REDUCTIONS),
}


def built_in(name: str, domain: Domain) -> Callable[..., Any]:
    if name in _REDUCTIONS:
        reductions.require_own_result_type(f"torch.{name}", domain)
        return _REDUCTIONS[name]
    if domain.block:
        raise FprevError(f"torch.{name} takes no {domain.block.name}; see the sim backend, or give a callable")
    if name == "scaled_mm":
        return _scaled_mm(domain)
    if domain.scales:
        raise FprevError(f"torch.{name} takes no scales, but torch.scaled_mm does")
    if domain.dtypes[0].dtype.itemsize == 1:
        raise FprevError(f"PyTorch multiplies {domain.dtypes[0]} only through the target torch.scaled_mm")
    if domain.out_dtype is None or domain.out_dtype == domain.dtypes[0]:
        return _FUNCTIONS[name]
    out_dtype = getattr(torch, domain.out_dtype.name)
    if OPERATIONS[name].op is Op.SUM:
        return partial(_FUNCTIONS[name], dtype=out_dtype)
    if name in ("matmul", "addmm") and domain.device.startswith("cuda"):
        return partial(torch.mm if name == "matmul" else _FUNCTIONS[name], out_dtype=out_dtype)
    raise FprevError(f"torch.{name} cannot choose its result type on {domain.device}")


def _scaled_mm(domain: Domain) -> Callable[..., Any]:
    if domain.dtypes[0].dtype.itemsize != 1:
        raise FprevError(f"torch.scaled_mm multiplies FP8, not {domain.dtypes[0]}; give a dtype such as e4m3")
    options = {
        "out_dtype": getattr(torch, domain.result.name),
        "use_fast_accum": bool(domain.settings.get("fast_accum")),
    }
    one = torch.ones((), dtype=torch.float32, device=domain.device)
    tiles = domain.scales

    def product(a: Any, b: Any, scale_a: Any = one, scale_b: Any = one) -> Any:
        if tiles and tiles.terms:
            scale_a = _laid_out_for_cublas(scale_a, tiles.rows)
            scale_b = _laid_out_for_cublas(scale_b.T, tiles.columns).T
        return torch._scaled_mm(a, b, scale_a, scale_b, **options)

    return product


def _laid_out_for_cublas(scales: Any, lines_in_a_block: int | None) -> Any:
    """Takes scales with a column for each block of K. Single lines go by columns, and others by rows padded to four."""
    lines, blocks = scales.shape
    padded = math.ceil(blocks / 4) * 4
    strides = (1, lines) if lines_in_a_block == 1 else (padded, 1)
    return scales.new_zeros(lines * padded).as_strided(scales.shape, strides).copy_(scales)
