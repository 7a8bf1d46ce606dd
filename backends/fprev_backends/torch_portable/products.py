"""Matrix products. All take one order, since `matmul` and `linear` choose among them by shape and layout."""

from typing import Any

from fprev.model.portable import functions
from fprev_backends.torch_portable.engine import empty, filled, multiply
from fprev_backends.torch_portable.registry import computes


def _product(x: Any, y: Any, rank: int, bias: Any = None, beta: float = 1, alpha: float = 1) -> Any:
    dtype, shape = x.dtype, x.shape
    is_alike = y.dtype is dtype and (bias is None or (bias.dtype is dtype and bias.ndim <= rank))
    if not (is_alike and dtype.is_floating_point and len(shape) == y.ndim == rank and shape[:-2] == y.shape[:-2]):
        raise ValueError("the factors do not fit each other")
    result = empty((*shape[:-1], y.shape[-1]), dtype)
    if alpha == 1 and beta == 1:
        return multiply(x, y, result, bias)
    multiply(x, y, result)
    return filled(result, functions.WEIGHTED_SUM, result, alpha, bias if beta else 0.0, beta)


def _of_a_vector(vector: Any) -> Any:
    if vector.ndim != 1:
        raise ValueError("it is no vector")
    return vector[:, None]


@computes("mm")
def mm(x: Any, y: Any) -> Any:
    return _product(x, y, 2)


@computes("bmm")
def bmm(x: Any, y: Any) -> Any:
    return _product(x, y, 3)


@computes("addmm")
def addmm(bias: Any, x: Any, y: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    return _product(x, y, 2, bias, beta, alpha)


@computes("baddbmm")
def baddbmm(bias: Any, x: Any, y: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    return _product(x, y, 3, bias, beta, alpha)


@computes("addbmm")
def addbmm(bias: Any, x: Any, y: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    if not x.ndim == y.ndim == 3 or len(x) != len(y):
        raise ValueError("the factors do not fit each other")
    return _product(x.transpose(0, 1).flatten(1), y.flatten(0, 1), 2, bias, beta, alpha)


@computes("mv")
def mv(x: Any, y: Any) -> Any:
    return _product(x, _of_a_vector(y), 2).squeeze_(1)


@computes("addmv")
def addmv(bias: Any, x: Any, y: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    return _product(x, _of_a_vector(y), 2, bias[..., None], beta, alpha).squeeze_(1)


@computes("dot", "vdot")
def dot(x: Any, y: Any) -> Any:
    return _product(_of_a_vector(x).T, _of_a_vector(y), 2).squeeze_()


@computes("addr")
def addr(bias: Any, x: Any, y: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    return _product(_of_a_vector(x), _of_a_vector(y).T, 2, bias, beta, alpha)
