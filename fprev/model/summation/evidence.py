"""Why a spec should be believed."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.formats import Array, Floats, Format
from fprev.model.problem.domain import Domain

_IN_CACHE = 2**14


#: The method of a spec that a rule gave.
BY_RULE = "rule"


class Status(StrEnum):
    EXACT = "exact"
    PARTIAL = "partial"  #: exact, but for some outputs or some kinds of input
    ORDER_ONLY = "order-only"


@dataclass(frozen=True)
class SampledResult:
    """What the target returned in one output, for operands made by :func:`sample_values`."""

    seed: int
    output: tuple[int, ...]
    value: float


@dataclass(frozen=True)
class Evidence:
    status: Status
    reason: str | None  #: why the status is not exact, for people
    method: str
    seed: int
    calls: int  #: every call of the target, checks included
    calls_by_phase: Mapping[str, int]
    seconds: float
    #: Inputs run, by kind. A spec exists only if they all passed.
    checks: Mapping[str, int]
    special_values: tuple[str, ...]
    recordings: tuple[SampledResult, ...]
    #: Parameters of a fused unit that no operands of this domain can expose. The spec gives them defaults.
    not_observable: tuple[str, ...] = ()
    cause: Cause | None = None  #: the same as ``reason``, for programs
    excepted: tuple[Cause, ...] = ()  #: kinds of input that do not replay


def sample_values(seed: int, operand: int, indices: Array, format: Format) -> Floats:
    """Elements of a recorded input, by their index in C order. Part of the file format: it must never change.

    Exported programs make the same values for their self-test, so this uses nothing but integer arithmetic.
    """
    z = (indices.astype(np.uint64) + np.uint64((seed << 34) + (operand << 32) + 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(multiplier)
    z ^= z >> np.uint64(31)
    significand = (z | np.uint64(1 << 63)) >> np.uint64(64 - format.precision)
    binade = np.minimum((z & np.uint64(3)).astype(np.int32) + max(format.min_exponent, -4), format.max_exponent)
    magnitude = np.ldexp(significand.astype(np.float64), binade + 1 - format.precision)
    return np.asarray(np.where(z & np.uint64(4), -magnitude, magnitude))


def sample_operands(domain: Domain, seed: int) -> list[Floats]:
    """Block scales are the magnitudes of their values."""
    arrays = [np.empty(shape) for shape, _, _ in domain.operands]
    for operand, (array, (_, _, format)) in enumerate(zip(arrays, domain.operands, strict=True)):
        for start in range(0, array.size, _IN_CACHE):
            stop = min(start + _IN_CACHE, array.size)
            array.reshape(-1)[start:stop] = sample_values(seed, operand, np.arange(start, stop), format)
    return arrays[: len(domain.dtypes)] + [np.abs(scales) for scales in arrays[len(domain.dtypes) :]]
