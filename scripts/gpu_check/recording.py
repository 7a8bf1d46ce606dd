"""A file of all that a target was told, and all that it answered.

Each event is a line of JSON and then its arrays, compressed. It is on disk before the target sees it, so a crash or a
hang leaves the inputs that caused it.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fprev.targets import Domain, Target
from fprev.targets.memory import with_operands
from fprev.targets.private import Array, Function, dtype_named
from fprev.targets.request import Request

#: Leaves room for a log and a sample in one archive.
MOST_BYTES = 12 * 2**20


class Kind(StrEnum):
    OPEN = "open"  #: the note says whether the target has ``call_series``
    WRITE = "write"  #: the note is the operand
    SCATTER = "scatter"  #: the note is the operand; the arrays are the values and then the index
    CALL = "call"
    SERIES = "series"  #: the arrays are the values, the ends, the rows and columns to read, and then the index
    RESULT = "result"
    ENVIRONMENT = "environment"
    FULL = "full"  #: the run went on, but is not recorded


@dataclass(frozen=True)
class Event:
    kind: Kind
    note: Any
    arrays: Sequence[Array]


def read_events(path: Path) -> Iterator[Event]:
    """Up to the last whole one, since the writer may have been killed."""
    with path.open("rb") as file:
        while (line := file.readline()).endswith(b"\n"):
            kind, note, described = json.loads(line)
            arrays = []
            for dtype, shape, size in described:
                packed = file.read(size)
                if len(packed) < size:
                    return
                arrays.append(np.frombuffer(zlib.decompress(packed), dtype_named(dtype)).reshape(shape))
            yield Event(Kind(kind), note, arrays)


def is_own(request: Request, function: Function, domain: Domain) -> bool:
    """Whether this is the request's target, rather than one that the prober opens beside it."""
    return function == request.function and domain.operands == request.domain.operands


class Recorder:
    def __init__(self, file: BinaryIO, most_bytes: int = MOST_BYTES) -> None:
        self._file, self._most_bytes, self.is_full = file, most_bytes, False

    def add(self, kind: Kind, note: Any = None, arrays: Sequence[Array] = ()) -> None:
        if self.is_full:
            return
        packed = [zlib.compress(each.tobytes(), level=1) for each in arrays]
        if self._file.tell() + sum(map(len, packed)) > self._most_bytes:
            self.is_full, kind, note, arrays, packed = True, Kind.FULL, None, (), []
        described = [(each.dtype.name, each.shape, len(content)) for each, content in zip(arrays, packed, strict=True)]
        self._file.write(json.dumps([kind, note, described]).encode() + b"\n" + b"".join(packed))
        self._file.flush()

    def watching(self, request: Request) -> Request:
        """The same request, with its calls recorded.

        Those that the prober makes beside it, of another function or at a larger shape, would fill the file at once.
        """

        @contextmanager
        def open_recorded(function: Function, domain: Domain) -> Iterator[Target]:
            with request.backend.open(function, domain) as target:
                if not is_own(request, function, domain):
                    yield with_operands(target, domain)
                    return
                has_series = hasattr(target, "call_series")
                self.add(Kind.OPEN, has_series)
                yield (_RecordedSeries if has_series else _Recorded)(with_operands(target, domain), self)

        return replace(request, backend=replace(request.backend, open=open_recorded))


class _Recorded:
    def __init__(self, target: Any, recorder: Recorder) -> None:
        self._target, self._recorder = target, recorder
        self._environment_is_kept = False

    def write(self, operand: int, values: Array) -> None:
        self._recorder.add(Kind.WRITE, operand, [values])
        self._target.write(operand, values)

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self._recorder.add(Kind.SCATTER, operand, [values, *index])
        self._target.scatter(operand, index, values)

    def write_picked(self, operand: int, table: Array, index: tuple[Array, ...]) -> None:
        if not hasattr(self._target, "write_picked"):
            return self.write(operand, table[index])
        if not self._recorder.is_full:
            self._recorder.add(Kind.WRITE, operand, [table[index]])
        self._target.write_picked(operand, table, index)
        return None

    def call(self) -> Any:
        """The result is passed on as it came, so that one on a device is read as it is in any other run."""
        self._recorder.add(Kind.CALL)
        result = self._target.call()
        if not self._recorder.is_full:
            self._recorder.add(Kind.RESULT, None, [np.asarray(result)])
        if not self._environment_is_kept:  # now, since a reveal that fails never asks
            self._recorder.add(Kind.ENVIRONMENT, self.environment())
            self._environment_is_kept = True
        return result

    def environment(self) -> dict[str, str]:
        return dict(self._target.environment())


class _RecordedSeries(_Recorded):
    def call_series(self, index: tuple[Array, ...], values: Array, ends: Array, outputs: tuple[Array, ...]) -> Array:
        self._recorder.add(Kind.SERIES, None, [values, ends, *outputs, *index])
        results = np.asarray(self._target.call_series(index, values, ends, outputs))
        self._recorder.add(Kind.RESULT, None, [results])
        return results
