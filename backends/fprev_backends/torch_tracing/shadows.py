"""Memory in float64, beside the memory of each floating-point tensor that a widened run computes.

A shadow belongs to the memory and not to the tensor, so views and writes in place need no care of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from fprev.targets.private import HUGE, UNSEEN_ERROR, Widening, digest_of
from fprev_backends.torch_arrays import as_bits
from fprev_backends.torch_tracing.values import (
    copied,
    elements_of,
    laid_out_as,
    whole_memory,
    wide_dtype,
    without_repeats,
)

#: Of a narrow dtype's spacing, and so eight times what one rounding can do.
_SPACINGS = 4
#: Clears float64's last eight bits.
_CUT = ~0xFF
#: Of a sum's largest term: 64 times what one rounding in float64 can do.
_OF_A_TERM = 2.0**-47


class Noise:
    """Plants errors in wide values, to learn how far the rounding that is left in a run can move its outputs."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def of_one_rounding(self, dtype: Any, wide: Any) -> Any:
        return self._planted(dtype, wide, _SPACINGS * torch.finfo(dtype).eps)

    def of_many_roundings(self, dtype: Any, wide: Any) -> Any:
        """Serves values that were computed in a way that is not known."""
        return self._planted(dtype, wide, max(UNSEEN_ERROR, torch.finfo(dtype).eps ** 0.5))

    def of_a_sum(self, wide: Any, inputs: Sequence[Any]) -> Any:
        """Adds the error of a sum, which goes with the size of its terms, however they cancel."""
        sizes = [each.abs().nan_to_num(posinf=0).max() for each in inputs if each.numel()]
        largest = max([1.0, *map(float, sizes)]) * max(map(float, sizes), default=0)
        is_whole = wide.real == wide.real.round()
        return torch.where(is_whole, wide, wide + self._shifts(wide) * min(largest, HUGE) * _OF_A_TERM)

    def _shifts(self, wide: Any) -> Any:
        shifts = torch.rand(wide.shape, generator=self._generator, dtype=torch.float64, device="cpu") * 2 - 1
        return shifts.to(wide.device)

    def _planted(self, dtype: Any, wide: Any, size: float) -> Any:
        noisy = wide * (1 + self._shifts(wide) * size)
        # Code may compare or index by masks and counts. A large number is whole only for want of digits.
        limits = torch.finfo(dtype)
        is_count = (wide.real == wide.real.round()) & (wide.abs() < 1 / (16 * limits.eps))
        return torch.where(is_count | (wide.abs() > limits.max / 2), wide, noisy)

    def of_float64(self, wide: Any) -> Any:
        """Cuts values short. That keeps equal ones equal, as code may rely on after it has taken a maximum."""
        if wide.is_complex():
            return torch.complex(self.of_float64(wide.real), self.of_float64(wide.imag))
        cut = (wide.resolve_neg().view(torch.int64) & _CUT).view(torch.float64)
        return torch.where(wide == wide.round(), wide, cut)


@dataclass(frozen=True)
class _Shadow:
    wide: Any
    #: The narrow elements that the wide ones stand for. Compiled code and NumPy can change those without a call.
    seen: Any


class Shadows:
    def __init__(self, widening: Widening) -> None:
        self.widening = widening
        self.noise = None if widening.noise is None else Noise(widening.noise)
        self._shadows = WeakIdKeyDictionary()
        self._digests = WeakIdKeyDictionary()

    def existing(self, tensor: Any) -> Any | None:
        """Returns the tensor's wide view, if its memory has a shadow."""
        if not (shadow := self._shadow(tensor)):
            return None
        self._catch_up(tensor, shadow)
        return laid_out_as(tensor, shadow.wide)

    def read(self, tensor: Any) -> Any:
        """Returns its wide values. A given gets no shadow, so that the weights take no more memory."""
        if (wide := self.existing(tensor)) is not None:
            return wide
        if self.noise:
            return self.for_writing(tensor)  # so that every read meets the same errors
        rounded = tensor.detach().to(self.rounding_of(tensor))
        wanted = wide_dtype(tensor.dtype)
        return rounded if rounded.dtype == wanted else copied(rounded, wanted)

    def for_writing(self, tensor: Any) -> Any:
        if not self._shadow(tensor):
            memory = whole_memory(tensor)
            rounded = memory.to(self.rounding_of(memory))
            wide = rounded.to(torch.float64, copy=True)
            if self.noise:
                is_exact = self._digest(tensor) in self.widening.exact
                wide = self.noise.of_float64(wide) if is_exact else self.noise.of_many_roundings(rounded.dtype, wide)
            self._shadows[tensor.untyped_storage()] = _Shadow(wide, memory.clone())
        return self.existing(tensor)

    def write(self, tensor: Any, wide: Any) -> None:
        """Sets the wide values of a result."""
        if shadow := self._shadow(tensor):
            self.accept(tensor)
        else:
            memory = whole_memory(tensor)
            is_all = tensor.nbytes == memory.nbytes
            rest = torch.empty_like(memory, dtype=torch.float64) if is_all else memory.to(torch.float64, copy=True)
            shadow = self._shadows[tensor.untyped_storage()] = _Shadow(rest, memory.clone())
        distinct = without_repeats(tensor)
        laid_out_as(tensor, shadow.wide)[distinct] = wide[distinct]

    def accept(self, tensor: Any) -> None:
        """Notes that the tensor's present elements are the ones that its shadow stands for."""
        if shadow := self._shadow(tensor):
            distinct = without_repeats(tensor)
            laid_out_as(tensor, shadow.seen)[distinct] = tensor.detach()[distinct]

    def forget(self, tensor: Any) -> None:
        """Drops the shadow of an overwritten tensor. If that is only part of its memory, the next read catches up."""
        storage = tensor.untyped_storage()
        self._digests.pop(storage, None)
        if tensor.nbytes == storage.nbytes():
            self._shadows.pop(storage, None)

    def rounding_of(self, given: Any) -> Any:
        """Returns the dtype through which a given passes before it is widened."""
        if not self.widening.rounded or given.is_complex():
            return given.dtype
        name = self.widening.rounded.get(self._digest(given))
        return getattr(torch, name) if name else given.dtype

    def _digest(self, given: Any) -> str:
        storage = given.untyped_storage()
        if storage not in self._digests:
            self._digests[storage] = digest_of(elements_of(whole_memory(given)))
        return str(self._digests[storage])

    def _shadow(self, tensor: Any) -> _Shadow | None:
        """Returns None also if the memory has been resized, or is now read as another dtype."""
        storage = tensor.untyped_storage()
        shadow: _Shadow | None = self._shadows.get(storage)
        if not shadow or shadow.seen.dtype != tensor.dtype.to_real():
            return None
        return shadow if len(shadow.seen) == storage.nbytes() // shadow.seen.itemsize else None

    def _catch_up(self, tensor: Any, shadow: _Shadow) -> None:
        """Starts elements that were changed out of sight again from their narrow values."""
        if torch.equal(_bits(tensor), _bits(laid_out_as(tensor, shadow.seen))):
            return
        memory = whole_memory(tensor)
        changed = as_bits(memory) != as_bits(shadow.seen)
        wide = memory[changed].to(torch.float64)
        shadow.wide[changed] = self.noise.of_many_roundings(memory.dtype, wide) if self.noise else wide
        shadow.seen.copy_(memory)


def _bits(tensor: Any) -> Any:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return as_bits(torch.view_as_real(tensor) if tensor.is_complex() else tensor)
