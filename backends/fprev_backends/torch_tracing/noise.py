"""Errors that are planted in a widened run, to learn how far the rounding that is left in it can move its outputs."""

from collections.abc import Sequence
from typing import Any

import torch

from fprev.targets.private import HUGE, UNSEEN_ERROR

#: Of a narrow dtype's spacing, and so eight times what one rounding can do.
_SPACINGS = 4
#: Clears float64's last eight bits.
_CUT = ~0xFF
#: Of a sum's largest term: 64 times what one rounding in float64 can do.
_OF_A_TERM = 2.0**-47


class Noise:
    """Each method returns wide values with the errors of one kind of computation."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def of_one_rounding(self, dtype: Any, wide: Any) -> Any:
        return self._planted(dtype, wide, _SPACINGS * torch.finfo(dtype).eps)

    def of_many_roundings(self, dtype: Any, wide: Any) -> Any:
        """Serves values that were computed in a way that is not known."""
        return self._planted(dtype, wide, max(UNSEEN_ERROR, torch.finfo(dtype).eps ** 0.5))

    def of_a_sum(self, wide: Any, inputs: Sequence[Any]) -> Any:
        """The error of a sum goes with the size of its terms, however they cancel."""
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
        """Cutting keeps equal values equal, as code may rely on after it has taken a maximum."""
        if wide.is_complex():
            return torch.complex(self.of_float64(wide.real), self.of_float64(wide.imag))
        cut = (wide.resolve_neg().view(torch.int64) & _CUT).view(torch.float64)
        return torch.where(wide == wide.round(), wide, cut)
