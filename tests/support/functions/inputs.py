"""Inputs that fprev never made, ordinary and special, on which to hold a spec to its target."""

import ml_dtypes
import numpy as np

from fprev import UnexplainedError
from tests.support.hidden import DTYPES
from tests.support.hunt import claimed_part


def _gaussian(random, shape, limits):
    return random.standard_normal(shape) * 2 ** random.uniform(-2, 2)


def _rows_of_many_sizes(random, shape, limits):
    return random.standard_normal(shape) * 2 ** random.uniform(-12, 6, (*shape[:-1], 1))


def _far_from_zero(random, shape, limits):
    return random.standard_normal(shape) + random.standard_normal((*shape[:-1], 1)) * 2 ** random.uniform(0, 10)


def _below_a_zero(random, shape, limits):
    """An exponential inside meets these very values, in all its binades."""
    values = -(2 ** random.uniform(-16, 7, shape))
    values[..., random.integers(shape[-1])] = 0
    return values


def _near_underflow_of_exp(random, shape, limits):
    return np.where(random.random(shape) < 0.1, 0, random.uniform(-110, -80, shape)) * random.choice([1, 1, -1])


def _few_values(random, shape, limits):
    return random.choice([*random.standard_normal(random.integers(1, 4)), *[0.0, -0.0] * random.integers(2)], shape)


def _sparse(random, shape, limits):
    return np.where(random.random(shape) < 3 / shape[-1], random.standard_normal(shape), random.choice([0.0, -0.0]))


def _of_one_extreme_size(random, shape, limits):
    """Near either end of the range, or where squares are."""
    exponent = random.choice([limits.minexp, limits.maxexp]) / random.choice([1, 2]) + random.uniform(-10, 2)
    return random.standard_normal(shape) * 2**exponent


def _of_every_size(random, shape, limits):
    return random.choice([-1, 1], shape) * 2 ** random.uniform(limits.minexp - limits.nmant, limits.maxexp, shape)


def _masked(random, shape, limits):
    mask = random.choice([-np.inf, -np.inf, float(limits.min), -1e4])
    is_masked = random.random(shape) < random.uniform(0, 1.2, (*shape[:-1], 1))
    return np.where(np.sort(is_masked) if random.integers(2) else is_masked, mask, random.standard_normal(shape))


def _with_special_values(random, shape, limits):
    specials = np.array([np.inf, np.nan, 0, limits.max, limits.smallest_normal, limits.smallest_subnormal], float)
    chosen = random.choice(random.choice([*specials, *-specials], random.integers(1, 3)), shape)
    share = random.choice([0.2, 1, 5]) / shape[-1]
    return np.where(random.random(shape) < share, chosen, random.standard_normal(shape))


ORDINARY = (_gaussian, _gaussian, _gaussian, _rows_of_many_sizes, _far_from_zero, _below_a_zero)
SPECIAL = (
    _near_underflow_of_exp,
    _few_values,
    _sparse,
    _of_one_extreme_size,
    _of_every_size,
    _masked,
    _with_special_values,
)


def drawn(random, shapes, dtype, styles):
    """Returns the name of one of the styles, and arrays of which one or all are in it. The others are Gaussian."""
    style = styles[random.integers(len(styles))]
    chosen = random.choice([0, None, random.integers(len(shapes))])
    limits = ml_dtypes.finfo(DTYPES[dtype])
    with np.errstate(all="ignore"):
        arrays = [
            (style if chosen in (None, number) else _gaussian)(random, shape, limits).astype(DTYPES[dtype])
            for number, shape in enumerate(shapes)
        ]
    return style.__name__.strip("_").replace("_", " "), arrays


def fresh_inputs(shapes, dtype, calls, seed=25):
    """Yields as `drawn` returns. Every third is special."""
    random = np.random.default_rng(seed)
    for call in range(calls):
        yield drawn(random, shapes, dtype, SPECIAL if call % 3 == 2 else ORDINARY)


def unequal(a, b):
    """Where two results differ. Zeros keep their sign, and all NaNs are equal."""
    a, b = np.asarray(a), np.asarray(b)
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    bits = f"u{a.itemsize}"
    with np.errstate(all="ignore"):
        return (a.view(bits) != b.view(bits)) & ~(np.isnan(a) & np.isnan(b))


def first_error(spec, function, inputs):
    """Says where the spec first claims bits that the function does not give, if it does."""
    has_replayed = False
    for call, (style, arrays) in enumerate(inputs):
        result = np.asarray(function(*arrays))
        try:
            replayed = spec.replay(*arrays) if spec.covered.all() else claimed_part(spec, arrays, result)
        except UnexplainedError:
            if spec.exact:
                raise
            continue
        has_replayed = True
        if len(wrong := np.argwhere(unequal(replayed, result))):
            at = tuple(wrong[0].tolist())
            values = f"{float(np.asarray(replayed)[at])!r} for {float(result[at])!r}"
            return f"input {call} ({style}): {len(wrong)} wrong, first {at}, with {values}"
    return None if has_replayed else "it replays no input at all"
