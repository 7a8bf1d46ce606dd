"""Elementwise arithmetic and functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fprev.model.portable import functions
from fprev.model.portable.steps import PortableSteps
from fprev_backends.torch_portable.engine import empty, filled, require_narrow
from fprev_backends.torch_portable.registry import computes
from fprev_backends.torch_tracing.intercepting import natively

_SIXTEEN_BITS = (torch.bfloat16, torch.float16)
#: For whole numbers, PyTorch gives floats from the others.
_KEEP_INTEGERS = (
    functions.POWER,
    functions.SCALED_SUM,
    functions.PLUS_PRODUCT,
    *map(functions.SIMPLE_POWERS.get, (1, 2, 3)),
)
_aten = torch.ops.aten


def _result_dtype(operands: list[Any]) -> Any:
    """A tensor with axes decides before one without."""
    leader = operands[0]
    for other in operands[1:]:
        if getattr(other, "dtype", None) is not getattr(leader, "dtype", None):
            rank = min(1, max(getattr(each, "ndim", 0) for each in (leader, other)))
            leader = empty((0,) * rank, torch.result_type(leader, other))
    return leader.dtype if isinstance(leader, torch.Tensor) else torch.result_type(leader, leader)


def mapped(steps: PortableSteps, *operands: Any, numbers: tuple[Any, ...] = (), out: Any = None) -> Any:
    """Returns the steps' result, in the dtype and layout that PyTorch gives. The numbers have no say in either."""
    dtype = _result_dtype(list(operands))
    if not dtype.is_floating_point:
        if dtype.is_complex or steps in _KEEP_INTEGERS:
            raise ValueError(f"no kernel takes {dtype}")
        dtype = torch.get_default_dtype()
    if dtype is torch.float64 and not steps.for_float64:
        raise ValueError("no kernel takes float64")
    arguments = [_as(dtype, each) for each in operands]
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    if dtype is torch.float64 and not isinstance(arguments[0], torch.Tensor):
        arguments[0] = torch.scalar_tensor(arguments[0], dtype=dtype, device="cpu")
    if out is None or out.dtype is not dtype:
        out = _like_the_largest(tensors, dtype)
    return filled(out, steps, *arguments, *numbers)


def _as(dtype: Any, operand: Any) -> Any:
    if isinstance(operand, torch.Tensor):
        return operand if operand.dtype is dtype else operand.to(dtype)
    return float(operand)


def _like_the_largest(tensors: list[Any], dtype: Any) -> Any:
    if all(each.shape == tensors[0].shape for each in tensors[1:]):
        return torch.empty_like(tensors[0], dtype=dtype) if tensors else empty((), dtype)
    broadcast = torch.broadcast_tensors(*tensors)
    whole = (wide for wide, own in zip(broadcast, tensors, strict=True) if wide.shape == own.shape)
    return torch.empty_like(next(whole, broadcast[0]), dtype=dtype)


for _name, _steps in functions.FUNCTIONS.items():
    computes(_name, takes_out=True)(partial(mapped, _steps))


def _one_operation(function: Callable[..., Any], x: Any, y: Any, out: Any) -> Any:
    """PyTorch's own kernel rounds as IEEE 754 says."""
    own, other = getattr(x, "dtype", None), getattr(y, "dtype", None)
    if own is not other and own and other and y.ndim:
        # Where y has one element, as in a batch of one, PyTorch would not round it to a 16-bit result's dtype first.
        dtype = torch.result_type(x, y)
        y = y.to(dtype) if dtype in _SIXTEEN_BITS else y
    with natively():
        return function(x, y) if out is None else function(x, y, out=out)


def _is_complex(operand: Any) -> bool:
    return operand.dtype.is_complex if isinstance(operand, torch.Tensor) else isinstance(operand, complex)


@computes("add", takes_out=True)
def add(x: Any, y: Any, alpha: float = 1, *, out: Any = None) -> Any:
    if alpha == 1:
        return _one_operation(torch.add, x, y, out)
    return mapped(functions.SCALED_SUM, x, y, numbers=(alpha,), out=out)


@computes("sub", takes_out=True)
def sub(x: Any, y: Any, alpha: float = 1, *, out: Any = None) -> Any:
    if alpha == 1:
        return _one_operation(torch.sub, x, y, out)
    return mapped(functions.SCALED_SUM, x, y, numbers=(-alpha,), out=out)


@computes("rsub")
def rsub(x: Any, y: Any, alpha: float = 1) -> Any:
    return sub(y, x, alpha)


@computes("mul", takes_out=True)
def mul(x: Any, y: Any, *, out: Any = None) -> Any:
    if not (_is_complex(x) or _is_complex(y)):
        return _one_operation(torch.mul, x, y, out)
    # A rotary embedding may be a complex product, which only some processors fuse.
    x, y = (torch.as_tensor(each, dtype=torch.result_type(x, y), device="cpu") for each in (x, y))
    return torch.complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


# Real tensors never come to these two: see `is_exact_call`.
@computes("abs")
def complex_size(x: Any) -> Any:
    return torch.hypot(x.real, x.imag)


@computes("sgn")
def complex_direction(x: Any) -> Any:
    size = x.abs()
    return torch.complex(x.real / size, x.imag / size).masked_fill_(size == 0, 0)


@computes("polar")
def polar(size: Any, angle: Any) -> Any:
    return torch.complex(size * angle.cos(), size * angle.sin())


@computes("div", takes_out=True)
def div(x: Any, y: Any, *, rounding_mode: str | None = None, out: Any = None) -> Any:
    if rounding_mode == "trunc" and torch.result_type(x, y).is_floating_point:
        return div(x, y).trunc_()
    if rounding_mode:
        return _by_whole_quotients(partial(torch.div, rounding_mode=rounding_mode), x, y)
    if _is_complex(x) or _is_complex(y):
        raise ValueError("no kernel takes complex numbers")
    return _one_operation(torch.div, x, y, out)


def _by_whole_quotients(function: Callable[..., Any], x: Any, y: Any) -> Any:
    """PyTorch's vector and scalar loops part in 16 bits, and for huge quotients. In float64, they are both exact."""
    dtype = torch.result_type(x, y)
    with natively():
        if not dtype.is_floating_point:
            return function(x, y)
        x, y = (torch.as_tensor(each, dtype=dtype, device="cpu").double() for each in (x, y))
        return function(x, y).to(dtype)


for _name in ("floor_divide", "remainder", "fmod"):
    computes(_name)(partial(_by_whole_quotients, getattr(torch, _name)))


def _extreme(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Of -0 and +0, vector and scalar loops choose different ones. So every zero becomes +0."""
    with natively():
        returned = op(*args, **kwargs)
        for each in returned if isinstance(returned, tuple) else [returned]:
            if each.is_floating_point():
                each.add_(0.0)
    return returned


for _name in ("maximum", "minimum", "fmax", "fmin", "max", "min", "amax", "amin", "aminmax"):
    computes(_name)(partial(_extreme, getattr(_aten, _name)))


@computes("pow", takes_out=True)
def power(x: Any, y: Any, *, out: Any = None) -> Any:
    if not isinstance(y, torch.Tensor) and y in functions.SIMPLE_POWERS and x.is_floating_point():
        return mapped(functions.SIMPLE_POWERS[y], x, out=out)
    return mapped(functions.POWER, x, y, out=out)


@computes("addcmul", takes_out=True)
def addcmul(x: Any, y: Any, z: Any, *, value: float = 1, out: Any = None) -> Any:
    return mapped(functions.PLUS_PRODUCT, x, y, z, numbers=(value,), out=out)


@computes("addcdiv", takes_out=True)
def addcdiv(x: Any, y: Any, z: Any, *, value: float = 1, out: Any = None) -> Any:
    return mapped(functions.PLUS_QUOTIENT, x, y, z, numbers=(value,), out=out)


@computes("gelu", takes_out=True)
def gelu(x: Any, *, approximate: str = "none", out: Any = None) -> Any:
    require_narrow(x)
    return mapped(functions.GELU[approximate], x, out=out)


@computes("gelu_backward")
def gelu_backward(gradient: Any, x: Any, *, approximate: str = "none") -> Any:
    return mapped(functions.GELU_GRADIENT[approximate], gradient, x)


@computes("softplus")
def softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return mapped(functions.SOFTPLUS, x, numbers=(beta, threshold))


@computes("softplus_backward")
def softplus_backward(gradient: Any, x: Any, beta: float, threshold: float) -> Any:
    return mapped(functions.SOFTPLUS_GRADIENT, gradient, x, numbers=(beta, threshold))


@computes("log_sigmoid_forward")
def log_sigmoid(x: Any) -> tuple[Any, Any]:
    return mapped(functions.LOG_SIGMOID, x), (-x.abs()).exp()  # the second is for PyTorch's own gradient


@computes("log_sigmoid_backward")
def log_sigmoid_backward(gradient: Any, x: Any, buffer: Any) -> Any:
    return mapped(functions.LOG_SIGMOID_GRADIENT, gradient, x)


@computes("elu", takes_out=True)
def elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1, *, out: Any = None) -> Any:
    return mapped(functions.ELU, x, numbers=(alpha, scale, input_scale), out=out)


@computes("leaky_relu", takes_out=True)
def leaky_relu(x: Any, slope: float = 0.01, *, out: Any = None) -> Any:
    return mapped(functions.LEAKY_RELU, x, numbers=(slope,), out=out)
