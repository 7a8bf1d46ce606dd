"""How far apart two tensors of one shape are."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from fprev.model.numerics.formats import Array, Bools, dtype_named
from fprev.model.runs.trace import Tensor
from fprev.targets.tracing import HUGE

#: Gives a tensor's elements, if they are there.
Elements = Callable[[Tensor], Array | None]

#: The least that code adds to a score so as to mask it.
MASK = -1e4
#: A value that is hardly ever anything else.
_SURELY_A_MASK = -1e8
#: Of a value: far above float64's own rounding, and far below float32's.
IN_FLOAT64 = 2.0**-34
#: Of a tensor's own error. Where results cancel, that tells float64's error better than their size does.
_OF_THE_ERROR = 2.0**-24
#: Over the median. A few values that are larger must not hide a difference in the rest.
_OUTLIER = 2.0**10
#: Enough for a median.
_SAMPLED = 1024


@cache
def precision_of(dtype: str | np.dtype[np.generic]) -> int:
    """Returns its bits of precision, or 0 for whole numbers."""
    named = dtype_named(dtype) if isinstance(dtype, str) else dtype
    if named.kind in "biu":
        return 0
    import ml_dtypes

    return int(ml_dtypes.finfo(named).nmant) + 1  # type: ignore[no-untyped-call, unused-ignore]


def as_wide(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def scale_of(array: Array) -> float:
    """Returns the largest magnitude, apart from masks."""
    wide = as_wide(array)
    sizes = np.abs(wide)
    largest = float(sizes.max(initial=0))
    if largest < -_SURELY_A_MASK:
        return largest
    return float(sizes.max(where=(sizes < HUGE) & (wide.real > _SURELY_A_MASK), initial=0))


def typical_scale(array: Array) -> float:
    """Returns the largest magnitude, or less if that is an outlier."""
    step = array.size // _SAMPLED | 1  # odd, so that it does not stay in one column
    sample = as_wide(array.reshape(-1)[::step])
    sizes = np.abs(sample[(sample != 0) & (sample.real > MASK) & np.isfinite(sample)])
    return min(scale_of(array), _OUTLIER * float(np.median(sizes)) if len(sizes) else math.inf)


def both_masked(a: Array, b: Array) -> Bools:
    """Returns where one has -inf, or its dtype's least number, and the other any mask too."""
    ours, theirs = as_wide(a).real, as_wide(b).real
    return np.asarray((np.maximum(ours, theirs) <= MASK) & (np.minimum(ours, theirs) <= -HUGE))


def differing(a: Array, b: Array) -> Bools:
    """Returns where their bits differ, but all NaNs are equal. With two dtypes, where their values do."""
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
    """Returns them. They are 0 between equal infinities or two NaNs, and infinite between a NaN and a number."""
    ours, theirs = as_wide(a), as_wide(b)
    with np.errstate(all="ignore"):
        found = np.asarray(np.abs(ours - theirs))
    if not (is_odd := np.isnan(found)).any():
        return found
    are_alike = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return np.where(is_odd, np.where(are_alike, 0, math.inf), found)


def are_within(a: Array, b: Array, tolerance: float) -> bool:
    """Whether all are that near, or both masks. Unless it is zero, the tolerance grows with an outlier."""
    apart = distances(a, b)
    is_far = apart > tolerance
    if not is_far.any():
        return True
    ours, theirs = a[is_far], b[is_far]
    is_an_outlier = (apart[is_far] < np.abs(as_wide(ours)) * IN_FLOAT64) & (tolerance > 0)
    return bool((is_an_outlier | both_masked(ours, theirs)).all())


def float64_tolerance(tensor: Tensor, elements: Elements) -> float:
    """Returns how far float64's own rounding may have moved a widened tensor."""
    narrow, wide = elements(tensor), elements(tensor.unrounded)
    assert narrow is not None and wide is not None
    error = typical_scale(np.where(as_wide(wide).real > MASK, distances(narrow, wide), 0)) if tensor.wide else 0
    return max(typical_scale(wide) * IN_FLOAT64, error * _OF_THE_ERROR)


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

    @property
    def relative(self) -> float:
        if not self.largest:
            return 0.0
        return self.largest / self.scale if self.scale else math.inf

    @property
    def is_small(self) -> bool:
        """Whether it is as small as rounding usually is. This guides the pairing; it proves nothing."""
        if self.precision is None:
            return not self.count
        return self.relative <= usual_rounding(self.precision)

    @property
    def is_tiny(self) -> bool:
        """Whether it is within 256 ulps of the largest value, which few bugs are."""
        return self.is_small and (self.precision is None or self.relative <= 2.0 ** (8 - self.precision))


def usual_rounding(precision: int) -> float:
    """Returns the most that rounding usually moves a result, over the largest one, with room for TF32."""
    return float(2.0 ** -max(4, precision / 3))
