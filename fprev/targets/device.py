"""Operands and results that stay on a device, so that only small tables travel.

Everything here is integer bits, which exist for every dtype and which no setting can flush. It asks nothing of a
library's arrays but NumPy's indexing and operators, which PyTorch, JAX and CuPy all have.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import getitem
from typing import Any, Protocol

import numpy as np

from fprev.model.numerics.formats import Array, Bools

#: One array of indices for each axis. They broadcast against each other.
Index = tuple[Array, ...]

#: Up to this many outputs, one download is quicker than a comparison on the device and its wait.
_FEW_OUTPUTS = 2**12
#: In a table of expected bits. Both are NaNs in every format, so neither is the code of a number.
_ANY_NAN, _ANYTHING = -1, -2


class Device(Protocol):
    """How one library's arrays of integers or booleans get there and back.

    It may also have ``take(array, index)``, if it has a quicker way than ``array[index]``.
    """

    def upload(self, values: Array) -> Any: ...

    def download(self, array: Any) -> Array: ...


def bits_of(values: Array) -> Array:
    return values.view(f"i{values.itemsize}")


def padded(values: Array) -> Array:
    """Returns the values repeated up to a power of four, since a library may compile anew for each length."""
    return np.resize(values, 4 ** (((values.size - 1).bit_length() + 1) // 2)) if values.size else values


class DeviceOperands:
    """The operand half of a target on a device. ``bits`` are its operands there, seen as integers of their width."""

    def __init__(self, device: Device, bits: Sequence[Any]) -> None:
        self.device = device
        self.bits = bits

    def write(self, operand: int, values: Array) -> None:
        self.bits[operand][...] = self.device.upload(bits_of(values))

    def scatter(self, operand: int, index: Index, values: Array) -> None:
        self.bits[operand][_uploaded(self.device, index)] = self.device.upload(bits_of(values))

    def write_picked(self, operand: int, table: Array, index: Index) -> None:
        self.bits[operand][...] = _take(self.device, self.device.upload(bits_of(table)), index)

    def result(self, bits: Any, dtype: np.dtype[Any]) -> "Array | DeviceResult":
        """Returns what ``call`` is to, given the library's result seen as integers, and its real dtype."""
        held = DeviceResult(self.device, bits, dtype)
        return held if np.prod(held.shape) > _FEW_OUTPUTS else np.asarray(held)


@dataclass(frozen=True)
class Expectation:
    """A table of results, as bits."""

    codes: Array
    dtype: np.dtype[Any]

    @staticmethod
    def of(table: Array, ignored: Bools | None) -> "Expectation":
        """Encodes a table. All NaNs are alike, and an entry that is ``ignored`` stands for any value."""
        codes = bits_of(table).copy()
        codes[_are_nan(codes, table.dtype)] = _ANY_NAN
        if ignored is not None:
            codes[ignored] = _ANYTHING
        return Expectation(codes, table.dtype)

    def is_met(self, bits: Any, picked: Any) -> Any:
        """Whether each of the ``bits`` meets its ``picked`` code. Both are on a device, where the answer stays."""
        agrees = bits == picked
        if np.any(self.codes == _ANY_NAN):
            agrees = agrees | ((picked == _ANY_NAN) & _are_nan(bits, self.dtype))
        if np.any(self.codes == _ANYTHING):
            agrees = agrees | (picked == _ANYTHING)
        return agrees.all()


def _are_nan(bits: Any, dtype: np.dtype[Any]) -> Any:
    all_but_the_sign = 2 ** (8 * dtype.itemsize - 1) - 1
    return (bits & all_but_the_sign) > int(bits_of(np.array(np.inf, dtype)))


class DeviceResult:
    """A result that has not been downloaded. ``numpy.asarray`` does that, so it serves wherever a result does."""

    def __init__(self, device: Device, bits: Any, dtype: np.dtype[Any]) -> None:
        self._device = device
        self._bits = bits
        self.dtype = dtype
        self.shape = tuple(bits.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._device.download(self._bits).view(self.dtype), dtype)

    def reshape(self, shape: tuple[int, ...]) -> "DeviceResult":
        return DeviceResult(self._device, self._bits.reshape(shape), self.dtype)

    def at(self, index: Index) -> Array:
        shape = np.broadcast_shapes(*map(np.shape, index))
        if len(shape) == 1:
            index = tuple(padded(np.broadcast_to(axis, shape)) for axis in index)
        found = self._device.download(_take(self._device, self._bits, index)).view(self.dtype)
        return found[: shape[0]] if shape else found

    def meets(self, expectation: Expectation, index: Index) -> bool:
        """Whether it is ``expectation.codes[index]``, which broadcasts to its shape."""
        picked = _take(self._device, self._device.upload(expectation.codes), index)
        return bool(self._device.download(expectation.is_met(self._bits, picked)))


def _take(device: Device, array: Any, index: Index) -> Any:
    return getattr(device, "take", getitem)(array, _uploaded(device, index))


def _uploaded(device: Device, index: Index) -> tuple[Any, ...]:
    return tuple(device.upload(np.asarray(axis, np.int32)) for axis in index)
