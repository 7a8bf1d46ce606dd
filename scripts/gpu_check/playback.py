"""A recording in place of its target. It answers, in any order, the calls that were recorded, and guesses at none."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from fprev.probe.calling.caller import spans
from fprev.targets import Domain, FprevError, HostOperands, Target
from fprev.targets.private import Array, Function
from fprev.targets.request import Request
from gpu_check.recording import Event, Kind, is_own, read_events


def _digest(arrays: Sequence[Array]) -> bytes:
    digest = hashlib.sha256()
    for each in arrays:
        digest.update(str(each.shape).encode() + each.tobytes())
    return digest.digest()


def _scatter_series(operands: HostOperands, index: Sequence[Array], values: Array, ends: Array) -> None:
    for span in spans(ends):
        operands.scatter(0, tuple(axis[span] for axis in index), values[span])


def _with_operands(path: Path, domain: Domain) -> Iterator[tuple[Event, list[Array]]]:
    """Each event, and the operands as it found them. The arrays are reused."""
    operands = HostOperands(domain)
    for event in read_events(path):
        yield event, operands.arrays
        if event.kind is Kind.OPEN:
            operands = HostOperands(domain)
        elif event.kind is Kind.WRITE:
            operands.write(event.note, event.arrays[0])
        elif event.kind is Kind.SCATTER:
            operands.scatter(event.note, tuple(event.arrays[1:]), event.arrays[0])
        elif event.kind is Kind.SERIES:
            values, ends, _, _, *index = event.arrays
            _scatter_series(operands, index, values, ends)


def calls(path: Path, domain: Domain) -> Iterator[tuple[list[Array], Array | None]]:
    """The operands and the whole result of each single call. A call that never returned has no result."""
    pending = None
    for event, operands in _with_operands(path, domain):
        if event.kind is Kind.CALL:
            pending = [each.copy() for each in operands]
        elif event.kind is Kind.RESULT and pending:
            yield pending, event.arrays[0]
            pending = None
        elif event.kind is Kind.FULL:
            return
    if pending:
        yield pending, None


class Playback:
    def __init__(self, path: Path, domain: Domain) -> None:
        self._answers: dict[bytes, deque[Array]] = defaultdict(deque)
        self._has_series, self._is_cut = False, False
        self.environment: dict[str, str] = {}
        self._last_question = b""
        for event, operands in _with_operands(path, domain):
            if event.kind in (Kind.CALL, Kind.SERIES):
                self._last_question = _digest([*operands, *event.arrays])
            elif event.kind is Kind.RESULT:
                self._answers[self._last_question].append(event.arrays[0])
            elif event.kind is Kind.OPEN:
                self._has_series = event.note
            elif event.kind is Kind.ENVIRONMENT:
                self.environment = event.note
            elif event.kind is Kind.FULL:
                self._is_cut = True

    def answer(self, question: Sequence[Array]) -> Array:
        """A call that was made several times gets its results in turn, since they may differ."""
        digest = _digest(question)
        if answers := self._answers.get(digest):
            return (answers.popleft() if len(answers) > 1 else answers[0]).copy()
        if self._is_cut:
            raise FprevError("this call is not in the recording, which was cut at its size limit")
        if digest == self._last_question:
            raise FprevError("this is the call from which the recorded target never returned")
        raise FprevError("this call is not in the recording: the prober now asks something else")

    def standing_in(self, request: Request) -> Request:
        """The same request, which now needs neither its library nor its device."""
        kind = _PlayedSeries if self._has_series else _Played

        def open_played(function: Function, domain: Domain) -> AbstractContextManager[Target]:
            if not is_own(request, function, domain):
                raise FprevError("a recording holds no calls of another function, or at another shape")
            return nullcontext(kind(domain, self))

        return replace(request, backend=replace(request.backend, module="numpy", open=open_played))


class _Played(HostOperands):
    def __init__(self, domain: Domain, playback: Playback) -> None:
        super().__init__(domain)
        self._playback = playback

    def call(self) -> Array:
        return self._playback.answer(self.arrays)

    def environment(self) -> dict[str, str]:
        return self._playback.environment | {"played_back": "from a recording of calls"}


class _PlayedSeries(_Played):
    def call_series(self, index: tuple[Array, ...], values: Array, ends: Array, outputs: tuple[Array, ...]) -> Array:
        results = self._playback.answer([*self.arrays, values, ends, *outputs, *index])
        _scatter_series(self, index, values, ends)
        return np.asarray(results)
