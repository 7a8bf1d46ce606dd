"""The float64 values of what a run is given, and the errors that are planted where rounding is left."""

import math
from functools import cache

import ml_dtypes
import numpy as np

from fprev.targets.private import UNSEEN_ERROR, Array, Given, Widening, digest_of, dtype_named
from fprev_backends.array_tracing.buffers import is_float, wide_dtype

_NARROWER = ("float32", "float16", "bfloat16")
_MOST_DIGITS = 6  # that float32 keeps of any decimal number
_LARGEST_SIZE = 16384  # whose reciprocal or root a model may scale by
#: Of a narrow dtype's spacing, and so eight times what one rounding can do.
_SPACINGS = 4


@cache
def _known_constants() -> dict[float, float]:
    sizes = np.arange(_LARGEST_SIZE, 1, -1.0)  # the simplest come last, and so win
    of_pi = [math.sqrt(2 / math.pi), math.pi, math.tau, math.log(2), math.log2(math.e), math.log(10_000)]
    constants = np.concatenate([sizes**-0.25, sizes**0.25, sizes**-0.5, sizes**0.5, 1 / sizes, of_pi])
    return dict(zip(constants.astype(np.float32).tolist(), constants.tolist(), strict=True))


def as_written(number: float) -> float:
    """Returns the constant that a float32 most likely stands for. A file or a trace has only the rounded one."""
    short = float(f"{number:.{_MOST_DIGITS - 2}g}")
    if np.float32(short) == number:
        return short
    if abs(number) in _known_constants():
        return math.copysign(_known_constants()[abs(number)], number)
    longer = float(f"{number:.{_MOST_DIGITS}g}")
    return longer if np.float32(longer) == number else number


def given_of(array: Array, is_weight: bool) -> Given:
    sample = array.reshape(-1)[Given.sampled(array.size)]
    narrower = (each for each in map(dtype_named, _NARROWER) if each.itemsize < array.itemsize)
    with np.errstate(all="ignore"):
        samples = {each.name: digest_of(sample.astype(each)) for each in (array.dtype, *narrower) if each.kind != "c"}
    return Given(digest_of(array), array.dtype.name, is_weight, samples, array.dtype.name, Given.tally_of(array))


class Widener:
    def __init__(self, widening: Widening) -> None:
        self.widening = widening
        self._random = None if widening.noise is None else np.random.default_rng(widening.noise)

    def given(self, array: Array) -> Array:
        if not is_float(array.dtype):
            return array
        if array.size == 1 and array.dtype == np.float32:
            with np.errstate(all="ignore"):
                return self.after_one_rounding(array.dtype, np.full(array.shape, as_written(array.item())))
        digest = digest_of(array) if self.widening.rounded or self._random else ""
        rounded = array.astype(dtype_named(name)) if (name := self.widening.rounded.get(digest)) else array
        wide = rounded.astype(wide_dtype(array.dtype))
        return wide if digest in self.widening.exact else self.after_many_roundings(wide)

    def after_one_rounding(self, dtype: np.dtype[np.generic], wide: Array) -> Array:
        return self._planted(wide, _SPACINGS * float(ml_dtypes.finfo(dtype).eps))  # type: ignore[no-untyped-call, unused-ignore]

    def after_many_roundings(self, wide: Array) -> Array:
        return self._planted(wide, UNSEEN_ERROR)

    def _planted(self, wide: Array, size: float) -> Array:
        if not self._random:
            return wide
        with np.errstate(all="ignore"):
            noisy = wide * (1 + self._random.uniform(-size, size, wide.shape))
            return np.where(wide == wide.round(), wide, noisy)  # code may compare or index by masks and counts
