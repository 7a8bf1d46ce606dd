"""What one call returned, as rows and columns. Asking for less than the whole can spare a device a download."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from fprev.model.numerics.formats import RESULT_DTYPES, Array, Bools, Floats, convert, same_bits, widen
from fprev.model.problem.wiring import ResultPort
from fprev.targets.device import DeviceResult, Expectation, bits_of

T = TypeVar("T")

#: Outputs that the host compares at once, so that what it expects of them stays in the cache.
_IN_CACHE = 2**17


class CallResult:
    """A result on the host. It can be read until the target's next call."""

    def __init__(self, matrix: Array) -> None:
        self._matrix = matrix if matrix.dtype.isnative else matrix.astype(matrix.dtype.newbyteorder("="))
        self.dtype = self._matrix.dtype
        self.grid = matrix.shape

    def whole(self) -> Array:
        """All outputs, in the result's own dtype."""
        return self._matrix

    def at(self, rows: Array, columns: Array) -> Floats:
        """These outputs. The rows and the columns broadcast against each other."""
        return widen(self.stored_at(rows, columns))

    def stored_at(self, rows: Array, columns: Array) -> Array:
        """These outputs, in the result's own dtype."""
        return np.asarray(self._matrix[rows, columns])

    def equals(self, table: Floats, row_pick: Array, column_pick: Array, ignored: Bools | None = None) -> bool:
        """Whether each output has the bits of ``table[row_pick[row], column_pick[column]]``. All NaNs are alike.

        ``ignored`` marks the entries of the table that stand for any value.
        """
        stored = convert(table, RESULT_DTYPES[self.dtype.name])
        impossible = ~same_bits(widen(stored), widen(table))
        if ignored is not None:
            impossible &= ~ignored
        if impossible.any() and impossible[np.ix_(np.unique(row_pick), np.unique(column_pick))].any():
            return False
        # Where there is nothing to choose from, one pick stands for all.
        rows = row_pick if table.shape[0] > 1 else row_pick[:1]
        columns = column_pick if table.shape[1] > 1 else column_pick[:1]
        return self._meets(Expectation.of(stored, ignored), rows, columns)

    def _meets(self, expectation: Expectation, row_pick: Array, column_pick: Array) -> bool:
        bits = bits_of(self._matrix)
        step = max(1, _IN_CACHE // self.grid[1])
        lines = expectation.codes.take(column_pick, axis=1)
        for start in range(0, self.grid[0], step):
            some = slice(start, start + step)
            if not expectation.is_met(bits[some], lines.take(row_pick[some] if len(row_pick) > 1 else row_pick, 0)):
                return False
        return True

    def table(self, row_pick: Array, column_pick: Array) -> Floats | None:
        """The table that it ``equals`` with these picks, if there is one. Entries that none picks mean nothing."""
        table = self.at(_one_for_each(row_pick)[:, None], _one_for_each(column_pick)[None])
        return table if self.equals(table, row_pick, column_pick) else None

    def compact(self) -> Floats:
        """Something that broadcasts to the whole: one value, if all outputs have it."""
        table = self.table(*(np.zeros(size, np.intp) for size in self.grid)) if self.grid != (1, 1) else None
        return widen(self.whole()) if table is None else table


class ResultOnDevice(CallResult):
    """A result that is still on its device, which may report a fault only when it is read: to ``on_error``."""

    def __init__(self, held: DeviceResult, port: ResultPort, on_error: Callable[[Exception], NoReturn]) -> None:
        self._held = held.reshape(port.shape)
        self._port = port
        self._on_error = on_error
        self._downloaded: Array | None = None
        self.dtype = held.dtype
        self.grid = port.matrix_shape

    def _read(self, read: Callable[..., T], *arguments: Any) -> T:
        try:
            return read(*arguments)
        except Exception as error:
            self._on_error(error)

    def whole(self) -> Array:
        if self._downloaded is None:
            self._downloaded = self._port.matrix(self._read(np.asarray, self._held))
        return self._downloaded

    def stored_at(self, rows: Array, columns: Array) -> Array:
        shape = np.broadcast_shapes(np.shape(rows), np.shape(columns))
        # The indices of very many outputs are more bytes than the result.
        is_many = (np.size(rows) + np.size(columns)) * np.int32().itemsize > np.prod(self.grid) * self.dtype.itemsize
        if is_many or self._downloaded is not None:
            return np.asarray(self.whole()[rows, columns])
        return np.broadcast_to(self._read(self._held.at, self._port.index(rows, columns)), shape).copy()

    def _meets(self, expectation: Expectation, row_pick: Array, column_pick: Array) -> bool:
        index = self._port.array(row_pick[:, None]), self._port.array(column_pick[None])
        return self._read(self._held.meets, expectation, index)


def _one_for_each(pick: Array) -> Array:
    """For each value up to the largest, a place that has it, if any does."""
    places = np.zeros(pick.max() + 1, np.intp)
    if len(places) > 1:
        places[pick] = np.arange(len(pick))
    return places
