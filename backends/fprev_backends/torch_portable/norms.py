"""Layer, group and batch norm: one formula, over other axes. PyTorch makes RMS norm out of simpler operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fprev.model.portable import functions, rows
from fprev_backends.torch_portable.engine import Shape, empty, filled, require_narrow, run
from fprev_backends.torch_portable.registry import computes


def _count(x: Any, shape: Shape) -> float:
    return int(x.numel()) / max(1, math.prod(shape))


def _statistics(x: Any, shape: Shape, epsilon: float) -> list[Any]:
    """Returns the mean, the reciprocal of the deviation, and the variance, along each axis where the shape has 1."""
    require_narrow(x)
    moments = empty(shape, torch.float64), empty(shape, torch.float64)
    run(rows.MOMENTS, [x], (), moments, _count(x, shape))
    statistics = [empty(shape), empty(shape), moments[0]]
    run(rows.STATISTICS, [*moments, epsilon], statistics)
    return statistics


def _normalised(result: Any, x: Any, mean: Any, reciprocal: Any, weight: Any, bias: Any) -> Any:
    affine = 1.0 if weight is None else weight, 0.0 if bias is None else bias
    return filled(result, rows.NORMALISED, x, mean, reciprocal, *affine)


def _gradients(
    given: Sequence[Any], weight: Any, of_weights: Shape, wanted: Sequence[bool], has_own_statistics: bool = True
) -> list[Any]:
    """``given`` are the result's gradient, the input, the mean and the reciprocal. Weights' gradients are float32."""
    _, x, mean, _ = given
    require_narrow(x)
    factor = 1.0 if weight is None else weight
    found = [None, None, None]
    if wanted[0]:
        means = [empty(mean.shape), empty(mean.shape)] if has_own_statistics else [0.0, 0.0]
        if has_own_statistics:
            run(rows.NORM_GRADIENT_TERMS, [*given, factor], (), means, _count(x, mean.shape))
        found[0] = filled(torch.empty_like(x), rows.NORM_GRADIENT, *given, factor, *means)
    if wanted[1] or wanted[2]:
        found[1:] = empty(of_weights), empty(of_weights)
        run(rows.NORM_GRADIENT_TERMS, [*given, 1.0], (), [found[2], found[1]])
    return [each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True)]


def _viewed(shape: Shape, *tensors: Any) -> list[Any]:
    if any(each is not None and each.numel() != math.prod(shape) for each in tensors):
        raise ValueError("a weight has the wrong size")
    return [None if each is None else each.reshape(shape) for each in tensors]


def _as_given(gradients: list[Any], x: Any, weight: Any, shape: Shape) -> tuple[Any, ...]:
    of_x, *others = gradients
    dtype = x.dtype if weight is None else weight.dtype
    return of_x if of_x is None else of_x.reshape(x.shape), *(
        it if it is None else it.to(dtype) for it in _viewed(shape, *others)
    )


@computes("native_layer_norm")
def layer_norm(x: Any, shape: Shape, weight: Any, bias: Any, epsilon: float) -> tuple[Any, Any, Any]:
    leading, own = x.shape[: -len(shape)], x.shape[-len(shape) :]
    if list(own) != list(shape) or any(each is not None and each.shape != own for each in (weight, bias)):
        raise ValueError("the shapes do not fit each other")
    mean, reciprocal, _ = _statistics(x, (*leading, *[1] * len(own)), epsilon)
    return _normalised(empty(x.shape, x.dtype), x, mean, reciprocal, weight, bias), mean, reciprocal


@computes("native_layer_norm_backward")
def layer_norm_backward(
    gradient: Any, x: Any, shape: Shape, mean: Any, reciprocal: Any, weight: Any, bias: Any, wanted: Sequence[bool]
) -> tuple[Any, ...]:
    return _as_given(_gradients([gradient, x, mean, reciprocal], weight, shape, wanted), x, weight, shape)


@computes("native_group_norm")
def group_norm(
    x: Any, weight: Any, bias: Any, batch: int, channels: int, area: int, groups: int, epsilon: float
) -> tuple[Any, Any, Any]:
    shape = batch, groups, channels // groups, area
    result = torch.empty_like(x)
    grouped = x.reshape(shape)
    mean, reciprocal, _ = _statistics(grouped, (batch, groups, 1, 1), epsilon)
    _normalised(result.view(shape), grouped, mean, reciprocal, *_viewed((*shape[1:3], 1), weight, bias))
    return result, mean.view(batch, groups), reciprocal.view(batch, groups)


@computes("native_group_norm_backward")
def group_norm_backward(
    gradient: Any,
    x: Any,
    mean: Any,
    reciprocal: Any,
    weight: Any,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Any, ...]:
    shape = batch, groups, channels // groups, area
    of_weights = *shape[1:3], 1
    given = [*_viewed(shape, gradient, x), *_viewed((batch, groups, 1, 1), mean, reciprocal)]
    return _as_given(_gradients(given, _viewed(of_weights, weight)[0], of_weights, wanted), x, weight, [channels])


def _of_channels(x: Any) -> Shape:
    return x.shape[1], *[1] * (x.ndim - 2)


def _stored_statistics(shape: Shape, mean: Any, variance: Any, epsilon: float) -> list[Any]:
    mean, variance = _viewed(shape, mean, variance)
    return [mean, filled(empty(shape), rows.RECIPROCAL_DEVIATION, variance, epsilon)]


@computes("native_batch_norm")
def batch_norm(
    x: Any, weight: Any, bias: Any, means: Any, variances: Any, is_training: bool, momentum: float, epsilon: float
) -> tuple[Any, Any, Any]:
    require_narrow(x)
    shape = _of_channels(x)
    affine = _viewed(shape, weight, bias)
    if not is_training:
        statistics = _stored_statistics(shape, means, variances, epsilon)
        return _normalised(torch.empty_like(x), x, *statistics, *affine), empty([0]), empty([0])
    mean, reciprocal, variance = _statistics(x, shape, epsilon)
    count = _count(x, shape)
    for running, own, share in ((means, mean, momentum), (variances, variance, momentum * count / max(count - 1, 1))):
        if running is not None:
            filled(running, functions.WEIGHTED_SUM, running, 1 - momentum, own.view(-1), share)
    return _normalised(torch.empty_like(x), x, mean, reciprocal, *affine), mean.view(-1), reciprocal.view(-1)


@computes("native_batch_norm_backward")
def batch_norm_backward(
    gradient: Any,
    x: Any,
    weight: Any,
    means: Any,
    variances: Any,
    mean: Any,
    reciprocal: Any,
    is_training: bool,
    epsilon: float,
    wanted: Sequence[bool],
) -> tuple[Any, ...]:
    shape = _of_channels(x)
    statistics = (
        _viewed(shape, mean, reciprocal) if is_training else _stored_statistics(shape, means, variances, epsilon)
    )
    found = _gradients([gradient, x, *statistics], _viewed(shape, weight)[0], shape, wanted, is_training)
    return _as_given(found, x, weight, shape[:1])
