"""Operands in memory, placed exactly as their layout says, since strides and alignment choose kernels."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Format
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout, element_strides, extent
from fprev.targets.protocol import ArrayTarget, Target

#: In bytes. It is what CUDA's allocator gives, and more than any processor's vectors need.
ALIGNMENT = 256


def storage_size(shape: tuple[int, ...], layout: Layout, format: Format) -> int:
    """Returns how many elements to allocate, with room to move the start to its offset past an aligned address."""
    return extent(shape, layout) + (ALIGNMENT + layout.offset) // format.dtype.itemsize


def _allocate(shape: tuple[int, ...], layout: Layout, format: Format) -> Array:
    storage = np.zeros(storage_size(shape, layout, format), format.dtype)
    strides = [stride * storage.itemsize for stride in element_strides(shape, layout)]
    start = -storage.ctypes.data % ALIGNMENT + layout.offset
    return np.ndarray(shape, format.dtype, storage.view(np.uint8).data, start, strides)


class HostOperands:
    """The operand half of a target whose library reads NumPy arrays. Add ``call`` and ``environment``."""

    def __init__(self, domain: Domain) -> None:
        self.arrays = [_allocate(*operand) for operand in domain.operands]

    def write(self, operand: int, values: Array) -> None:
        self.arrays[operand][...] = values

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self.arrays[operand][index] = values


class _WithHostOperands(HostOperands):
    """Keeps the operands for a target that only runs arrays."""

    def __init__(self, target: ArrayTarget, domain: Domain) -> None:
        super().__init__(domain)
        self._target = target
        self._read_only = [array.view() for array in self.arrays]
        for view in self._read_only:
            view.flags.writeable = False

    def call(self) -> Any:
        return self._target.run(*self._read_only)

    def environment(self) -> Mapping[str, str]:
        return self._target.environment()


def with_operands(target: Target | ArrayTarget, domain: Domain) -> Target:
    if hasattr(target, "call"):
        return cast(Target, target)
    if not (hasattr(target, "run") and hasattr(target, "environment")):
        raise FprevError(f"the backend's {type(target).__name__} needs the methods run and environment")
    return _WithHostOperands(target, domain)
