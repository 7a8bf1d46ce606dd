"""Tensors that are made from nothing: ranges, and random draws.

Each draw is a function of the generator's uniform ones, which are the same on every machine.
"""

from typing import Any

import torch

from fprev.model.portable import functions
from fprev_backends.torch_portable.engine import Shape, empty, filled
from fprev_backends.torch_portable.registry import computes
from fprev_backends.torch_tracing.intercepting import natively


def _positions(count: int) -> Any:
    with natively():
        return torch.arange(count, device="cpu")


@computes("arange")
def arange(*bounds: float, **options: Any) -> Any:
    with natively():
        result = torch.arange(*bounds, **options)
    if not result.is_floating_point():
        return result
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return filled(result, functions.ALONG_A_LINE, _positions(len(result)), step, start)


@computes("linspace")
def linspace(start: Any, end: Any, count: int, **options: Any) -> Any:
    with natively():
        result = torch.linspace(start, end, count, **options)
    start, end = float(start), float(end)
    line = empty([count], torch.float64)
    filled(line, functions.ALONG_A_LINE, _positions(count), (end - start) / max(1, count - 1), start)
    if count > 1:
        line[-1] = end
    return result.copy_(line)


def _draws(shape: Shape, generator: Any, dtype: Any = torch.float32) -> Any:
    with natively():
        return empty(shape, dtype).uniform_(generator=generator)


@computes("uniform_")
def uniform(x: Any, low: float = 0, high: float = 1, *, generator: Any = None) -> Any:
    _require(low <= high and x.is_floating_point())
    filled(x, functions.ALONG_A_LINE, _draws(x.shape, generator, x.dtype), high - low, low)
    return x.masked_fill_(x == high, low)  # to which a draw may round


def _require(is_right: Any) -> None:
    if not (is_right.all() if isinstance(is_right, torch.Tensor) else is_right):
        raise ValueError("an argument is out of range")


@computes("bernoulli_")
def bernoulli(x: Any, chance: Any = 0.5, *, generator: Any = None) -> Any:
    _require((chance >= 0) & (chance <= 1))
    return x.copy_(_draws(x.shape, generator) < chance)


@computes("normal_")
def normal(x: Any, mean: Any = 0, deviation: Any = 1, *, generator: Any = None) -> Any:
    _require((deviation >= 0) & x.is_floating_point())
    return filled(x, functions.NORMAL, *_draws((2, *x.shape), generator), mean, deviation)


@computes("normal")
def new_normal(
    mean: Any, deviation: Any = 1, shape: Shape | None = None, *, generator: Any = None, **options: Any
) -> Any:
    result = torch.empty_like(mean + deviation) if shape is None else torch.empty(shape, **options)
    return normal(result, mean, deviation, generator=generator)


@computes("exponential_")
def exponential(x: Any, rate: float = 1, *, generator: Any = None) -> Any:
    _require(rate > 0 and x.is_floating_point())
    return filled(x, functions.EXPONENTIAL, _draws(x.shape, generator, torch.float64), rate)
