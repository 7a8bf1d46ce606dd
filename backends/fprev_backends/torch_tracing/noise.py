"""Errors that are planted in a widened run, to learn how far the rounding that is left in it can move its outputs."""

from typing import Any

import torch

#: Of a narrow dtype's spacing, and so eight times what one rounding can do.
_SPACINGS = 4
#: Clears float64's last eight bits.
_CUT = ~0xFF


class Noise:
    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def of_one_rounding(self, dtype: Any, wide: Any) -> Any:
        return self._planted(dtype, wide, _SPACINGS * torch.finfo(dtype).eps)

    def of_many_roundings(self, dtype: Any, wide: Any) -> Any:
        """For values that were computed in that dtype, in a way that is not known. Half their digits may be wrong."""
        return self._planted(dtype, wide, torch.finfo(dtype).eps ** 0.5)

    def _planted(self, dtype: Any, wide: Any, size: float) -> Any:
        shifts = torch.rand(wide.shape, generator=self._generator, dtype=torch.float64, device="cpu") * 2 - 1
        noisy = wide * (1 + shifts.to(wide.device) * size)
        # Code may compare or index by masks and counts. A large number is whole only for want of digits.
        limits = torch.finfo(dtype)
        is_count = (wide.real == wide.real.round()) & (wide.abs() < 1 / (16 * limits.eps))
        return torch.where(is_count | (wide.abs() > limits.max / 2), wide, noisy)

    def of_float64(self, wide: Any) -> Any:
        """Cutting keeps equal values equal, as code may rely on after it has taken a maximum."""
        if wide.is_complex():
            return torch.complex(self.of_float64(wide.real), self.of_float64(wide.imag))
        return (wide.resolve_neg().view(torch.int64) & _CUT).view(torch.float64)
