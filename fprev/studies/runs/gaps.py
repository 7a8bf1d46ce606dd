"""How far apart two tensors of one shape are."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from fprev.model.numerics.formats import Array, Bools

#: Larger numbers are masks, and say nothing of a tensor's scale.
_LARGEST_ORDINARY = 1e30


@cache
def precision_of(dtype: np.dtype[np.generic]) -> int | None:
    """In bits. None for whole numbers."""
    if dtype.kind in "biu":
        return None
    import ml_dtypes

    return int(ml_dtypes.finfo(dtype).nmant) + 1  # type: ignore[no-untyped-call, unused-ignore]


def as_wide(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def differing(a: Array, b: Array) -> Bools:
    """In bits, but all NaNs are equal. With two dtypes, in value."""
    b = b.reshape(a.shape)
    if a.dtype.kind == "c" or b.dtype.kind == "c":
        return differing(a.real, b.real) | differing(a.imag, b.imag)
    if a.dtype != b.dtype:
        a, b = as_wide(a), as_wide(b)
    bits = f"u{a.itemsize}"
    found = np.asarray(a.view(bits) != b.view(bits))
    if not found.any():
        return found
    with np.errstate(all="ignore"):
        return np.asarray(found & ((a == a) | (b == b)))


@dataclass(frozen=True)
class Gap:
    count: int  #: of the elements that differ
    size: int
    largest: float  #: difference
    scale: float  #: the largest magnitude
    precision: int | None  #: of the narrower dtype
    last: int  #: the last element that differs, in C order

    @staticmethod
    def between(a: Array, b: Array) -> "Gap":
        places = np.flatnonzero(differing(a, b))
        precision = min(filter(None, map(precision_of, (a.dtype, b.dtype))), default=None)
        if not len(places):
            return Gap(0, a.size, 0.0, 0.0, precision, 0)
        ours, theirs = as_wide(a).ravel(), as_wide(b).ravel()
        with np.errstate(all="ignore"):
            largest = np.abs(ours[places] - theirs[places]).max()
            sizes = [np.abs(each) for each in (ours, theirs)]
        scale = max(np.max(each, where=each < _LARGEST_ORDINARY, initial=0) for each in sizes)
        largest = math.inf if np.isnan(largest) else float(largest)
        return Gap(len(places), a.size, largest, float(scale), precision, int(places[-1]))

    @property
    def relative(self) -> float:
        return self.largest / self.scale if self.scale else math.inf if self.largest else 0.0

    @property
    def is_small(self) -> bool:
        """As rounding usually is, with room for TF32. This guides the pairing; it proves nothing."""
        if self.precision is None:
            return not self.count
        return bool(self.relative <= 2.0 ** -max(4, self.precision / 3))

    @property
    def is_tiny(self) -> bool:
        """Within 256 ulps of the largest value, which few bugs are."""
        return self.is_small and (self.precision is None or self.relative <= 2.0 ** (8 - self.precision))
