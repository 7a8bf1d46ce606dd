"""Elementwise steps, which are traced into a routine when they are first used."""

from collections.abc import Callable, Sequence
from functools import cached_property

from fprev.model.functions.algorithms.algorithm import routine_of
from fprev.model.functions.expressions import Traced
from fprev.model.functions.routine import Routine, ValueKind

_Writer = Callable[..., Traced | Sequence[Traced]]


class PortableSteps:
    """Its arguments are converted to ``kind`` as they are read, and its results rounded as they are written."""

    def __init__(self, write: _Writer, kind: ValueKind, is_exact: bool = False) -> None:
        self._write = write
        self._kind = kind
        self._is_exact = is_exact

    def _traced(self, kind: ValueKind) -> Routine:
        return routine_of("portable steps", self._write, kind)

    @cached_property
    def routine(self) -> Routine:
        return self._traced(self._kind)

    @cached_property
    def for_float64(self) -> Routine | None:
        """None if it approximates a function only as closely as float32 needs."""
        return self._traced(ValueKind.FLOAT64) if self._is_exact else None


def in_float32(write: _Writer) -> PortableSteps:
    return PortableSteps(write, ValueKind.FLOAT32)


def in_float64(write: _Writer) -> PortableSteps:
    return PortableSteps(write, ValueKind.FLOAT64)


def exact_in_float32(write: _Writer) -> PortableSteps:
    """For steps that approximate nothing, and so serve float64 tensors too."""
    return PortableSteps(write, ValueKind.FLOAT32, is_exact=True)


def exact_in_float64(write: _Writer) -> PortableSteps:
    return PortableSteps(write, ValueKind.FLOAT64, is_exact=True)
