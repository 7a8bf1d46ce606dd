"""How far apart two tensors of one shape are."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fprev.model.numerics.formats import Array, Bools

#: Larger numbers stand for infinity.
HUGE = 1e30
#: The least that code adds to a score so as to mask it; and a value that is hardly anything else.
MASK = -1e4
_SURELY_A_MASK = -1e8
#: Of a value: far above float64's own rounding, and far below float32's.
IN_FLOAT64 = 2.0**-34
#: Over the median. A few values that are larger must not hide a difference in the rest.
_OUTLIER = 2.0**10
_SAMPLED = 1024


@cache
def precision_of(dtype: np.dtype[np.generic]) -> int | None:
    """In bits. None for whole numbers."""
    if dtype.kind in "biu":
        return None
    import ml_dtypes

    return int(ml_dtypes.finfo(dtype).nmant) + 1  # type: ignore[no-untyped-call, unused-ignore]


def as_wide(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def scale_of(array: Array) -> float:
    """The largest magnitude, apart from masks."""
    wide = as_wide(array)
    sizes = np.abs(wide)
    largest = float(sizes.max(initial=0))
    if largest < -_SURELY_A_MASK:
        return largest
    return float(sizes.max(where=(sizes < HUGE) & (wide.real > _SURELY_A_MASK), initial=0))


def typical_scale(array: Array) -> float:
    """The largest magnitude, or less if that is an outlier."""
    step = array.size // _SAMPLED | 1  # odd, so that it does not stay in one column
    sample = as_wide(array.reshape(-1)[::step])
    sizes = np.abs(sample[(sample != 0) & (sample.real > MASK) & np.isfinite(sample)])
    return min(scale_of(array), _OUTLIER * float(np.median(sizes)) if len(sizes) else math.inf)


def both_masked(a: Array, b: Array) -> Bools:
    """Where one has -inf, or its dtype's least number, and the other a mask too. Which one makes no difference."""
    ours, theirs = as_wide(a).real, as_wide(b).real
    return np.asarray((np.maximum(ours, theirs) <= MASK) & (np.minimum(ours, theirs) <= -HUGE))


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


def distances(a: Array, b: Array) -> Array:
    """Zero between equal infinities and between NaNs, and infinite between a NaN and a number."""
    ours, theirs = as_wide(a), as_wide(b)
    with np.errstate(all="ignore"):
        found = np.asarray(np.abs(ours - theirs))
    if not (is_odd := np.isnan(found)).any():
        return found
    are_alike = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return np.where(is_odd, np.where(are_alike, 0, math.inf), found)


def are_within(a: Array, b: Array, tolerance: float) -> bool:
    """Any two masks count as equal. Unless it is zero, the tolerance grows with an outlier."""
    apart = distances(a, b)
    is_far = apart > tolerance
    if not is_far.any():
        return True
    ours, theirs = a[is_far], b[is_far]
    is_an_outlier = (apart[is_far] < np.abs(as_wide(ours)) * IN_FLOAT64) & (tolerance > 0)
    return bool((is_an_outlier | both_masked(ours, theirs)).all())


@dataclass(frozen=True)
class Gap:
    count: int  #: of the elements that differ
    size: int
    largest: float  #: difference
    scale: float  #: the largest magnitude
    precision: int | None  #: of the narrower dtype
    last: int  #: the last element that differs, in C order

    @staticmethod
    def between(a: Array, b: Array, but_masks: bool = False) -> "Gap":
        places = np.flatnonzero(differing(a, b))
        precision = min(filter(None, map(precision_of, (a.dtype, b.dtype))), default=None)
        ours, theirs = a.ravel()[places], b.ravel()[places]
        apart = distances(ours, theirs)
        if but_masks and apart.max(initial=0) >= HUGE:
            is_real = ~both_masked(ours, theirs)
            places, apart = places[is_real], apart[is_real]
        if not len(places):
            return Gap(0, a.size, 0.0, 0.0, precision, 0)
        return Gap(len(places), a.size, float(apart.max()), max(scale_of(a), scale_of(b)), precision, int(places[-1]))

    def with_precision(self, precision: int | None) -> "Gap":
        """To judge a gap between wide values as one between narrow ones."""
        return replace(self, precision=precision)

    @property
    def relative(self) -> float:
        return self.largest / self.scale if self.scale else math.inf if self.largest else 0.0

    @property
    def is_small(self) -> bool:
        """As rounding usually is. This guides the pairing; it proves nothing."""
        if self.precision is None:
            return not self.count
        return self.relative <= usual_rounding(self.precision)

    @property
    def is_tiny(self) -> bool:
        """Within 256 ulps of the largest value, which few bugs are."""
        return self.is_small and (self.precision is None or self.relative <= 2.0 ** (8 - self.precision))


def usual_rounding(precision: int) -> float:
    """The most that it moves a result, over the largest one, with room for TF32."""
    return float(2.0 ** -max(4, precision / 3))
