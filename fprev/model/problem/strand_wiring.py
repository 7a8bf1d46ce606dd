"""The wiring of a reduction that was found from outside: its strands, seen as a grid of outputs like any other.

Strands that move only y and the result are the columns, and all others the rows. Unlike einsum's, rows may share
elements of x, lack some leaves, and take different lines of y. Rows that take the same lines are one batch.
"""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from fprev.model import limits
from fprev.model.errors import FprevError, require_within
from fprev.model.numerics.formats import Array, Bools, Ints
from fprev.model.problem.operands import Operands
from fprev.model.problem.strands import ABSENT, Gaps, Strand, Wired
from fprev.model.problem.wiring import Coordinate, Direction, IndexTerm, Wiring


class _Input(NamedTuple):
    name: str
    shape: tuple[int, ...]


class _ListedResult:
    """A result whose flat index is the sum of what an output's row and its column add."""

    def __init__(self, shape: tuple[int, ...], rows: Array, columns: Array) -> None:
        self.shape, self.matrix_shape = shape, (len(rows), len(columns))
        self._rows, self._columns = rows, columns

    @cached_property
    def flat(self) -> Array:
        """For each cell, its place in C order."""
        return np.asarray(self._rows[:, None] + self._columns)

    @cached_property
    def _cells(self) -> Array:
        cells = np.empty(self.flat.size, np.intp)
        cells[self.flat.ravel()] = np.arange(self.flat.size)
        return cells.reshape(self.shape)

    @cached_property
    def _is_in_order(self) -> bool:
        """Whether cells and outputs are numbered alike. A copy is then several times quicker than picking."""
        return bool((np.diff(self.flat.ravel()) == 1).all())

    def matrix(self, array: Array) -> Array:
        if self._is_in_order:
            return array.copy().reshape(self.matrix_shape)
        return np.asarray(array.reshape(-1).take(self.flat))

    def array(self, matrix: Array) -> Array:
        whole = matrix if matrix.shape == self.matrix_shape else np.broadcast_to(matrix, self.matrix_shape)
        if self._is_in_order:
            return whole.copy().reshape(self.shape)
        return np.asarray(whole.reshape(-1).take(self._cells))

    def index(self, row: Any, column: Any) -> tuple[Any, ...]:
        index = np.unravel_index(self._rows[row] + self._columns[column], self.shape) if self.shape else ()
        return tuple(each if np.ndim(each) else int(each) for each in index)

    def position(self, index: tuple[Any, ...]) -> list[Any]:
        cells = self._cells[index]
        return [*divmod(cells if np.ndim(cells) else int(cells), self.matrix_shape[1]), 0]


class StrandWiring(Wiring):
    result: _ListedResult

    def __init__(self, wired: Wired, shape: tuple[int, ...]) -> None:
        outputs = math.prod(wired.result_shape)
        require_within("outputs", outputs, limits.MOST_OUTPUTS)
        self._term = wired.term
        self.length = wired.length
        self.roles = wired.roles
        self.gaps = wired.gaps
        self.has_gaps = wired.has_gaps
        self.complex_inputs = wired.complex_inputs
        self.complex_result = wired.complex_result
        self.is_known = bool(wired.strands)
        self.operands = list(map(_Input, wired.input_names, wired.input_shapes(shape)))
        # Until the strands are found, each output is a row with no term.
        self.strands = wired.strands or (Strand(np.arange(outputs), np.broadcast_to(ABSENT, (outputs, 1))),)
        self.is_column = [self._only_moves_y(strand) for strand in self.strands]
        self._row_shape = [len(it.outputs) for it, is_column in self._marked() if not is_column]
        self.result = _ListedResult(wired.result_shape, *self._offsets([it.outputs for it in self.strands]))
        self.has_columns = any(self.is_column)
        self.scale_spans = *self.grid, self.length

    def _only_moves_y(self, strand: Strand) -> bool:
        if strand.y is None or self._term or strand.negated is not None or len(strand.x) == 1:
            return False
        is_own = (strand.x != ABSENT).all() and np.bincount(strand.y.ravel() + 1).max() == 1
        return bool(is_own and (strand.x == strand.x[0]).all())

    def _marked(self) -> list[tuple[Strand, bool]]:
        return list(zip(self.strands, self.is_column, strict=True))

    def _offsets(self, of_lines: Sequence[Any]) -> tuple[Array, Array]:
        """What the rows add to an index, and what the columns do, given that of each strand's lines."""
        sides: tuple[list[Array], list[Array]] = [], []
        for offsets, is_column in zip(of_lines, self.is_column, strict=True):
            sides[is_column].append(offsets)
        rows, columns = (reduce(np.add.outer, side, np.zeros(1, np.intp)).ravel() for side in sides)
        return rows, columns

    def _lines_of(self, rows: Array) -> list[Array]:
        """For each strand, the line that each of these rows takes. Of a column strand, that is the first."""
        lines = iter(np.unravel_index(rows, self._row_shape) if self._row_shape else ())
        return [np.zeros_like(rows) if is_column else next(lines) for is_column in self.is_column]

    def require_gatherable(self) -> None:
        if (count := self.grid[0] * self.length) > limits.MOST_GATHERED_TERMS:
            raise FprevError(
                f"{self.grid[0]:,} windows of {self.length:,} terms each are {count:,} elements to gather, "
                f"which is past the limit of {limits.MOST_GATHERED_TERMS:,}; give smaller inputs"
            )

    def x_of(self, rows: Array) -> Array:
        return combined([it.x[lines] for it, lines in zip(self.strands, self._lines_of(rows), strict=True)])

    def stencil(self, rows: Array) -> tuple[Ints, Array]:
        self.require_gatherable()
        return self.x_table[rows], np.zeros(1, np.int64)

    def x_at(self, rows: Array, leaf: int) -> Array:
        entries = np.unravel_index(leaf, [each.x.shape[1] for each in self.strands])
        parts = zip(self.strands, self._lines_of(rows), entries, strict=True)
        return combined([strand.x[lines, entry, None] for strand, lines, entry in parts])[:, 0]

    def y_of(self, rows: Array, columns: Array, with_padding: bool = False) -> Array:
        """Only ``with_padding`` does it go on where x is absent."""
        sizes = [len(it.outputs) for it, is_column in self._marked() if is_column]
        column_lines = iter(np.unravel_index(columns, sizes) if sizes else ())
        tables = []
        for (strand, is_column), row_lines in zip(self._marked(), self._lines_of(rows), strict=True):
            tables.append(_second_factors(strand, with_padding)[next(column_lines) if is_column else row_lines])
        return combined(tables)

    def negated_of(self, rows: Array) -> Bools | None:
        if all(strand.negated is None for strand in self.strands):
            return None
        turns = [np.zeros(it.x.shape, np.int8) if it.negated is None else it.negated for it in self.strands]
        return np.asarray(combined([it[lines] for it, lines in zip(turns, self._lines_of(rows), strict=True)]) % 2 == 1)

    @cached_property
    def x_table(self) -> Array:
        return self.x_of(np.arange(self.grid[0]))

    @cached_property
    def bias_table(self) -> Array:
        """For each cell."""
        rows, columns = self._offsets([strand.bias for strand in self.strands])
        return np.asarray(rows[:, None] + columns)

    def rows_by(self, tables: Sequence[Array]) -> tuple[Array, Array]:
        """Sorts rows by their lines in a table for each strand. Gives each row's kind, and a row of each kind."""
        kinds = np.zeros(1, np.intp)
        for table, is_column in zip(tables, self.is_column, strict=True):
            if not is_column:
                own = _kinds_of_lines(table)
                kinds = np.add.outer(kinds * (own.max() + 1), own).ravel()
        return kinds, np.unique(kinds, return_index=True)[1]

    @cached_property
    def batch_of_row(self) -> tuple[Array, Array]:
        """And a row of each batch."""
        return self.rows_by([_second_factors(it, self.gaps is Gaps.PADDED) for it in self.strands])

    @cached_property
    def y_table(self) -> Array:
        """A line for each column, batch after batch."""
        rows, columns = self.batch_of_row[1], np.arange(self.grid[1])
        return self.y_of(rows.repeat(len(columns)), np.tile(columns, len(rows)), self.gaps is Gaps.PADDED)

    @cached_property
    def pattern_of_row(self) -> tuple[Array, Bools]:
        patterns, rows = self.rows_by([strand.x == ABSENT for strand in self.strands])
        return patterns, self.x_of(rows) != ABSENT

    def present(self, row: int) -> Array:
        return np.flatnonzero(self.x_of(np.array([row]))[0] != ABSENT)

    def terms(self, row: int, column: int) -> list[Array]:
        roles, cell, present = self.roles, (np.array([row]), np.array([column])), self.present(row)
        terms = [np.full(len(present) + (roles.bias is not None), ABSENT) for _ in self.operands]
        terms[roles.x][: len(present)] = self.x_of(cell[0])[0, present]
        if roles.y is not None:
            terms[roles.y][: len(present)] = self.y_of(*cell)[0, present]
        if roles.bias is not None:
            terms[roles.bias][-1] = self.bias_table[row, column]
        return terms

    def index_terms(self, part: str) -> list[IndexTerm]:
        entry_counts = [strand.x.shape[1] for strand in self.strands]
        terms = []
        for number, (strand, is_column) in enumerate(self._marked()):
            table = strand.tables.get(part)
            if table is None or not table.any():
                continue
            line_counts = [len(each.x) if own == is_column else 1 for each, own in self._marked()]
            line = _digit(Direction.COLUMN if is_column else Direction.ROW, line_counts, number)
            width = table.size // len(table)
            strides = [(line, width)] if len(table) > 1 else []
            if width > 1:
                strides.append((_digit(Direction.LEAF, entry_counts, number), 1))
            terms.append(IndexTerm(strides, table.ravel()))
        return terms

    def gather(self, arrays: Sequence[Array]) -> Operands:
        self.require_gatherable()

        def elements(number: int, table: Array, absent: float = 0.0) -> Array:
            values = arrays[number]
            return np.asarray(np.append(values, values.dtype.type(absent)).take(table, mode="wrap"))

        # Adding -0 changes nothing.
        x = elements(self.roles.x, self.x_table, -0.0 if self.gaps is Gaps.SKIPPED else 0.0)
        if (negated := self.negated_of(np.arange(len(x)))) is not None:
            np.negative(x, out=x, where=negated & (self.x_table != ABSENT))
        bias = None if self.roles.bias is None else elements(self.roles.bias, self.bias_table)
        if self.roles.y is None:
            return Operands(x, None, bias)
        batch_of_row, first_rows = self.batch_of_row
        y = elements(self.roles.y, self.y_table)
        return Operands(x, y, bias, batches=len(first_rows), batch_of_row=batch_of_row)


def _digit(direction: Direction, sizes: list[int], place: int) -> Coordinate:
    """One digit of a position, in the mixed radix of these sizes."""
    is_leading = math.prod(sizes[:place]) == 1
    return Coordinate(direction, math.prod(sizes[place + 1 :]), None if is_leading else sizes[place])


def _second_factors(strand: Strand, with_padding: bool) -> Array:
    assert strand.y is not None
    return strand.y if with_padding else np.where(strand.x == ABSENT, ABSENT, strand.y)


def _kinds_of_lines(table: Array) -> Array:
    if (table == table[0]).all():
        return np.zeros(len(table), np.intp)
    lines = np.ascontiguousarray(table).view(f"V{table.itemsize * table.shape[1]}").ravel()
    return np.asarray(np.unique(lines, return_inverse=True)[1])


def combined(tables: Sequence[Array]) -> Array:
    """Given some outputs' lines of each strand: their sums for each choice of entries."""
    totals = np.zeros((len(tables[0]), 1), np.int32)
    absent = np.zeros(totals.shape, bool)
    for table in tables:
        totals = (totals[:, :, None] + table[:, None, :].astype(np.int32)).reshape(len(table), -1)
        absent = (absent[:, :, None] | (table == ABSENT)[:, None, :]).reshape(len(table), -1)
    totals[absent] = ABSENT
    return totals
