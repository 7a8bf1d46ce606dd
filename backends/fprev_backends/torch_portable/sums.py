"""Sums, means, variances and vector norms. Each adds its terms one by one, in float64, in order of index."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from fprev.model.portable import functions, rows
from fprev_backends.torch_portable.engine import empty, filled, require_narrow, summed, without_axes
from fprev_backends.torch_portable.registry import computes
from fprev_backends.torch_tracing.intercepting import natively

Axes = Sequence[int] | int | None


class _Reduction:
    def __init__(self, x: Any, axes: Axes, keeps_them: bool, dtype: Any = None) -> None:
        self.x = x if dtype in (None, x.dtype) else x.to(dtype)
        if not self.x.is_floating_point():
            raise ValueError(f"no kernel takes {self.x.dtype}")
        given = [axes] if isinstance(axes, int) else axes or range(x.ndim)
        self.shape = without_axes(x.shape, given)
        self.axes = sorted({axis % max(x.ndim, 1) for axis in given})
        if len(self.axes) != len(given):
            raise ValueError("an axis is repeated")
        self._keeps_them = keeps_them

    @property
    def count(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes) if self.x.ndim else 1

    def returned(self, total: Any) -> Any:
        return total if self._keeps_them else total.squeeze_(self.axes)

    def rounded(self, steps: Any, total: Any, *numbers: float) -> Any:
        return self.returned(filled(empty(self.shape, self.x.dtype), steps, total, *numbers))


@computes("sum")
def total(x: Any, axes: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if not (dtype or x.dtype).is_floating_point and not x.is_floating_point() and not (dtype or x.dtype).is_complex:
        with natively():
            return x.sum(axes, keepdim, dtype=dtype)
    own = _Reduction(x, axes, keepdim, dtype)
    return own.returned(summed(own.shape, own.x.dtype, rows.TERM, own.x))


@computes("nansum")
def nansum(x: Any, axes: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return total(x.masked_fill(x.isnan(), 0), axes, keepdim, dtype=dtype)


@computes("mean")
def mean(x: Any, axes: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    own = _Reduction(x, axes, keepdim, dtype)
    return own.returned(summed(own.shape, own.x.dtype, rows.TERM, own.x, divisor=own.count))


@computes("prod")
def product(x: Any, axis: int | None = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    own = _Reduction(x, axis, keepdim, dtype)
    line = own.x.reshape(-1) if axis is None or not x.ndim else own.x.movedim(axis, -1)
    last = torch.nn.functional.pad(line.double(), (1, 0), value=1).cumprod(-1)[..., -1]
    return own.rounded(rows.TERM, last.reshape(own.shape))


def _moments(name: str, x: Any, axes: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Any:
    own = _Reduction(x, axes, keepdim)
    centre = summed(own.shape, torch.float64, rows.TERM, x, divisor=own.count)
    freedom = max(0, own.count - (1 if correction is None else correction))
    variance = summed(own.shape, torch.float64, rows.SQUARED_DISTANCE, x, centre, divisor=freedom)
    spread = own.rounded(functions.FUNCTIONS["sqrt"] if name.startswith("std") else rows.TERM, variance)
    return (spread, own.rounded(rows.TERM, centre)) if name.endswith("mean") else spread


for _name in ("var", "std", "var_mean", "std_mean"):
    computes(_name)(partial(_moments, _name))


@computes("linalg_vector_norm")
def vector_norm(x: Any, order: float = 2, axes: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    own = _Reduction(x, axes, keepdim, dtype)
    if order == 2:
        return own.rounded(functions.FUNCTIONS["sqrt"], summed(own.shape, torch.float64, rows.SQUARE, own.x))
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(own.x.abs(), own.axes, keepdim)
    if order in (0, 1):
        terms = own.x if order else (own.x != 0).float()
        return own.returned(summed(own.shape, own.x.dtype, rows.SIZE, terms))
    require_narrow(own.x)
    powers = summed(own.shape, torch.float64, functions.POWER, own.x.abs(), order)
    return own.rounded(functions.POWER, powers, 1 / order)


@computes("norm")
def norm(x: Any, order: float | None = 2, axes: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return vector_norm(x, 2 if order is None else order, axes, keepdim, dtype=dtype)
