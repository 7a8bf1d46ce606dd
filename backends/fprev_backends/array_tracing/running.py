"""The guests' side of one watched run: their steps, and the arrays that they hand to its code."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fprev.targets.private import FUSED, WAY, Array, Given, Hook, Results, Widening
from fprev_backends.array_tracing.buffers import ArrayValue, Buffer, is_float, wide_dtype
from fprev_backends.array_tracing.widening import Widener, given_of
from fprev_backends.array_tracing.works import Compute, Work

log = logging.getLogger(__name__)


class GuestRun:
    """``from_the_host`` gives the buffer for an array that is a view of the host library's own, if it is one."""

    def __init__(
        self,
        works: dict[str, Work],
        hooks: Sequence[Hook],
        widening: Widening | None,
        from_the_host: Callable[[Any], Buffer | None] = lambda array: None,
    ) -> None:
        self._works = works
        self.hooks = hooks
        self.widener = Widener(widening) if widening else None
        self._from_the_host = from_the_host
        #: By their ids: what the run's code was handed, and the buffer of each.
        self._handed: dict[int, tuple[Any, Buffer]] = {}
        self._read: dict[int, Buffer] = {}
        self._widened: dict[Buffer, Array] = {}
        self.operators: set[str] = set()
        self.calls = 0
        self.has_close_choice = False
        #: Whether some compiled code was run in pieces, which may give other bits than the whole.
        self.is_in_pieces = False

    def make(self, work: Work, module: str, inputs: Sequence[Buffer], wide: Compute | None = None) -> list[Buffer]:
        """Makes a step. ``wide`` takes the place of the work's own way in float64."""
        self._works.setdefault(work.operator.overload, work)
        self.operators.add(work.operator.op)
        self.calls += 1
        for each in inputs:
            self.reads(each)
        return [each.buffer for each in _GuestStep(self, work, module, inputs, wide, self.hooks).make()]

    def reads(self, buffer: Buffer) -> None:
        if buffer.is_outside and is_float(buffer.array.dtype) and buffer.array.size > 1:
            self._read[id(buffer.array)] = buffer

    @property
    def givens(self) -> frozenset[Given]:
        return frozenset(given_of(each.array, each.is_weight) for each in self._read.values())

    def wide(self, buffer: Buffer) -> Array:
        assert self.widener
        if buffer.twin is not None and is_float(buffer.array.dtype):
            return buffer.twin
        if self.widener.widening.noise is None:
            return self.widener.given(buffer.array)
        if buffer not in self._widened:  # so that every read meets the same errors
            self._widened[buffer] = self.widener.given(buffer.array)
        return self._widened[buffer]

    def hand_out(self, array: Any, buffer: Buffer) -> Any:
        self._handed[id(array)] = array, buffer
        return array

    def handed(self, array: Any) -> Buffer | None:
        """Returns the buffer of an array that the code was handed, or of a view or a copy of one."""
        own = self._handed.get(id(array))
        if own and not isinstance(array, np.ndarray):
            return own[1]
        if not (self._handed and isinstance(array, np.ndarray) and array.size):
            return None
        for whole, buffer in reversed(self._handed.values()):
            if buffer.array.dtype == array.dtype and buffer.array.size >= array.size:
                found = _view_of(np.asarray(whole), buffer, array) or _copy_of(buffer, array)
                if found:
                    return found
        return None

    def taken(self, array: Any) -> Buffer:
        """Returns the buffer for an array that the code gives to a guest."""
        return self.handed(array) or self._from_the_host(array) or Buffer(np.array(array), is_outside=True)


def _view_of(whole: Array, buffer: Buffer, array: Array) -> Buffer | None:
    start = array.ctypes.data - whole.ctypes.data
    if not (whole.flags.c_contiguous and 0 <= start < whole.nbytes):
        return None

    def viewed(elements: Array) -> Array:
        strides = [each // array.itemsize * elements.itemsize for each in array.strides]
        flat = np.ascontiguousarray(elements).reshape(-1)[start // array.itemsize :]
        return np.lib.stride_tricks.as_strided(flat, array.shape, strides).copy()

    own = viewed(buffer.array)
    if own.tobytes() != array.tobytes():  # the code has written to it
        return None
    return Buffer(own, None if buffer.twin is None else viewed(buffer.twin), buffer.place)


def _copy_of(buffer: Buffer, array: Array) -> Buffer | None:
    if buffer.array.size != array.size or buffer.array.tobytes() != array.tobytes():
        return None
    twin = None if buffer.twin is None else buffer.twin.reshape(array.shape)
    return Buffer(buffer.array.reshape(array.shape), twin, buffer.place)


class _GuestStep:
    """A call, as the first of ``hooks`` sees it."""

    writes_inputs = leaves_empty = False

    def __init__(
        self,
        run: GuestRun,
        work: Work,
        module: str,
        inputs: Sequence[Buffer],
        wide: Compute | None,
        hooks: Sequence[Hook],
    ) -> None:
        self._run = run
        self._work = work
        self._wide = wide
        self._hooks = hooks
        self._results: list[ArrayValue] | None = None
        self.operator = work.operator
        self.module = module
        self.arguments = work.arguments
        self.state = {WAY: FUSED} if work.ways else {}
        self.is_widened = False
        self.inputs = [ArrayValue(name, it, work.shown.get(name)) for name, it in zip(work.names, inputs, strict=True)]

    def shapes(self) -> None:
        return None

    def in_float64(self) -> Results | None:
        return None

    def make(self) -> list[ArrayValue]:
        if not self._hooks:
            return self._computed()
        given = self._hooks[0](self) or {}
        results = self.run() if self._results is None else self._results
        for each in (each for each in results if each.described.name in given):
            each.write(np.asarray(given[each.described.name]))
        return results

    def run(self, inputs: Mapping[str, Any] | None = None) -> list[ArrayValue]:
        buffers = [(inputs or {}).get(each.described.name, each).buffer for each in self.inputs]
        inner = _GuestStep(self._run, self._work, self.module, buffers, self._wide, self._hooks[1:])
        self._results = inner.make()
        self.is_widened = inner.is_widened
        return self._results

    def _computed(self) -> list[ArrayValue]:
        results = [Buffer(np.asarray(it)) for it in self._work.compute([each.buffer.array for each in self.inputs])]
        buffers = [*results, *(each.buffer for each in self.inputs)]
        if self._run.widener and any(is_float(each.array.dtype) for each in buffers):
            self._widen(self._run.widener, results)
        return [ArrayValue(str(place), it, self._work.shown.get(str(place))) for place, it in enumerate(results)]

    def _in_float64(self, results: Sequence[Buffer]) -> Sequence[Array] | None:
        try:
            with np.errstate(all="ignore"):
                given = [self._run.wide(each.buffer) for each in self.inputs]
                wide = [np.asarray(each) for each in (self._wide or self._work.compute_wide)(given)]
        except Exception as error:
            log.info("%s does not run in float64: %s", self.operator.op, error)
            return None
        pairs = zip(wide, results, strict=True)
        fits = all(it.shape == own.array.shape and (not is_float(it.dtype) or it.itemsize >= 8) for it, own in pairs)
        return wide if fits else None

    def _widen(self, widener: Widener, results: Sequence[Buffer]) -> None:
        wide = self._in_float64(results)
        self.is_widened = wide is not None
        for place, result in enumerate(results):
            dtype = result.array.dtype
            if is_float(dtype):
                result.twin = (
                    wide[place] if wide else widener.after_many_roundings(result.array.astype(wide_dtype(dtype)))
                )
            elif wide and not np.array_equal(wide[place], result.array):
                result.twin = wide[place].astype(dtype)
                self._run.has_close_choice = True
            if widener.widening.decides and result.twin is not None:
                with np.errstate(all="ignore"):
                    decided = widener.after_one_rounding(dtype, result.twin) if is_float(dtype) else result.twin
                    result.array = decided.astype(dtype)
