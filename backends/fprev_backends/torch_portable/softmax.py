"""Softmax and log-softmax."""

from typing import Any

import torch

from fprev.model.portable import functions, rows
from fprev_backends.torch_portable.engine import empty, filled, require_narrow, run, summed, without_axes
from fprev_backends.torch_portable.registry import computes
from fprev_backends.torch_tracing.intercepting import natively


def largest(x: Any, axis: int) -> Any:
    with natively():
        return x.amax(axis, keepdim=True) if x.numel() else empty(without_axes(x.shape, [axis]))


@computes("_softmax")
def softmax(x: Any, axis: int, half_to_float: bool) -> Any:
    require_narrow(x)
    top = largest(x, axis)
    weights, total = empty(x.shape), empty(top.shape)
    run(rows.WEIGHT, [x, top], [weights], [total])
    return filled(weights if x.dtype is torch.float32 else empty(x.shape, x.dtype), rows.SHARE, weights, total)


@computes("_log_softmax")
def log_softmax(x: Any, axis: int, half_to_float: bool) -> Any:
    require_narrow(x)
    top = largest(x, axis)
    total = summed(top.shape, torch.float64, rows.DECAYED, x, top)
    log_total = filled(empty(top.shape), functions.FUNCTIONS["log"], total)
    return filled(empty(x.shape, x.dtype), rows.LOG_SHARE, x, top, log_total)


@computes("_softmax_backward_data")
def softmax_backward(gradient: Any, y: Any, axis: int, dtype: Any) -> Any:
    require_narrow(y)
    total = summed(without_axes(y.shape, [axis]), torch.float32, rows.PRODUCT, gradient, y)
    return filled(empty(y.shape, dtype), rows.SOFTMAX_GRADIENT, gradient, y, total)


@computes("_log_softmax_backward_data")
def log_softmax_backward(gradient: Any, y: Any, axis: int, dtype: Any) -> Any:
    require_narrow(y)
    total = summed(without_axes(y.shape, [axis]), torch.float32, rows.TERM, gradient)
    return filled(empty(y.shape, dtype), rows.LOG_SOFTMAX_GRADIENT, gradient, y, total)
