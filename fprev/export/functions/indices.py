"""Flat indices into arrays in C order, as expressions in a loop's counter."""

import math
from collections.abc import Sequence

from fprev.export.dialect import Dialect


def c_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def index_at(dialect: Dialect, counter: str, shape: Sequence[int], strides: Sequence[int], start: int = 0) -> str:
    """The index of the element that a counter has reached, going through a shape whose axes have these strides."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if merged and merged[-1][1] == size * stride:
            merged[-1] = merged[-1][0] * size, stride
        elif size > 1:
            merged.append((size, stride))
    addends = [str(start)] if start else []
    for axis, (size, stride) in enumerate(merged):
        inner = math.prod(later for later, _ in merged[axis + 1 :])
        text = counter if inner == 1 else f"{counter} {dialect.divide} {inner}"
        text += f" % {size}" if axis else ""
        if stride:
            addends.append(text if stride == 1 else f"{text} * {stride}")
    return " + ".join(addends) or "0"


def broadcast_index(dialect: Dialect, whole: tuple[int, ...], own: tuple[int, ...]) -> str:
    """The index into an array of the shape ``own`` that stands for the element `i` of the shape ``whole``."""
    padded = (1,) * (len(whole) - len(own)) + own
    strides = [stride if size > 1 else 0 for size, stride in zip(padded, c_strides(padded), strict=True)]
    return index_at(dialect, "i", whole, strides)


def index_in_row(dialect: Dialect, shape: tuple[int, ...], axes: tuple[int, ...], counter: str) -> str:
    """The index of one element of the row `i`, where a row runs along these axes."""
    across = [1 if axis in axes else size for axis, size in enumerate(shape)]
    along = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    addends = [index_at(dialect, "i", across, c_strides(shape)), index_at(dialect, counter, along, c_strides(shape))]
    return " + ".join(addends)
