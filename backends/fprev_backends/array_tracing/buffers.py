"""An array during a run, and the form in which a step shows it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fprev.targets.private import Array, Purpose, Tensor


def is_float(dtype: Any) -> bool:
    return "float" in dtype.name or "complex" in dtype.name


def wide_dtype(dtype: Any) -> Any:
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64) if is_float(dtype) else dtype


@dataclass(eq=False)
class Buffer:
    array: Any
    #: In a widened run: the same array, had nothing before it been rounded. None for one that the run was given.
    twin: Array | None = None
    place: Hashable = field(default_factory=object)
    is_outside: bool = False
    is_weight: bool = False
    parameter: str = ""
    #: It is the same object, with the same elements, in every run.
    lasts: bool = False


class Shown(NamedTuple):
    """An array with its axes put in some order, and then reshaped. So a product of any rank is one of matrices."""

    order: tuple[int, ...]
    sizes: tuple[int, ...]  #: of the axes, in that order
    shape: tuple[int, ...]

    @staticmethod
    def grouping(shape: Sequence[int], *groups: Sequence[int]) -> "Shown":
        """Makes one axis of each group."""
        order = tuple(axis for group in groups for axis in group)
        merged = tuple(math.prod(shape[axis] for axis in group) for group in groups)
        return Shown(order, tuple(shape[axis] for axis in order), merged)

    def of(self, array: Array) -> Array:
        """A result may have been reshaped since it was made."""
        as_made = [self.sizes[place] for place in np.argsort(self.order)]
        return array.reshape(as_made).transpose(self.order).reshape(self.shape)

    def back(self, shown: Array) -> Array:
        return shown.reshape(self.sizes).transpose(np.argsort(self.order))


class ArrayValue:
    """A buffer, or its twin, as a step shows it."""

    is_read = is_all_its_memory = True

    def __init__(self, name: str, buffer: Buffer, shown: Shown | None = None, side: str = "array") -> None:
        self.buffer = buffer
        self._shown = shown
        self._side = side
        array = getattr(buffer, side)
        shape = shown.shape if shown else array.shape
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        purpose = Purpose.WEIGHT if buffer.is_weight else Purpose.ANY
        facts = {"is_weight": buffer.is_weight, "parameter": buffer.parameter, "purpose": purpose}
        self.described = Tensor(name, array.dtype.name, shape, strides, **facts)  # type: ignore[arg-type]
        self.place = buffer.place
        self.is_outside = buffer.is_outside
        self.lasting: Hashable | None = (buffer, shown) if buffer.lasts and side == "array" else None

    @property
    def wide(self) -> "ArrayValue | None":
        has_one = self._side == "array" and self.buffer.twin is not None
        return ArrayValue(self.described.name, self.buffer, self._shown, "twin") if has_one else None

    def read(self) -> Array:
        array: Array = getattr(self.buffer, self._side)
        return self._shown.of(array) if self._shown else array

    view = read

    def write(self, values: Array) -> None:
        own = getattr(self.buffer, self._side)
        values = self._shown.back(values).reshape(own.shape) if self._shown else values
        setattr(self.buffer, self._side, np.array(values, own.dtype, order="C"))

    def copy(self, shape: Sequence[int] | None = None) -> "ArrayValue":
        assert shape is None, "no call of a guest is padded"
        own = self.buffer
        twin = own.array.astype(wide_dtype(own.array.dtype)) if own.twin is None else own.twin
        return ArrayValue(self.described.name, Buffer(own.array, twin if is_float(twin.dtype) else None), self._shown)
