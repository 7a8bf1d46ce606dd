"""Replaying only the distinct rows and columns of an input, so that every output is compared but few are replayed."""

from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Array, Bools, Floats
from fprev.model.problem.operands import Operands
from fprev.model.replay.claim import Claim


class Expected(NamedTuple):
    """What every output should be, as ``CallResult.equals`` takes it."""

    values: Floats
    row_pick: Array
    column_pick: Array
    ignored: Bools | None

    @staticmethod
    def of(claim: Claim, replayed: Floats, row_pick: Array, column_pick: Array) -> "Expected":
        """``replayed`` is by class, row of the pool, and column of the pool."""
        outputs = claim.outputs
        row_kinds, rows, row_entries = _entries(outputs.row_kinds, row_pick, replayed.shape[1])
        column_kinds, columns, column_entries = _entries(outputs.column_kinds, column_pick, replayed.shape[2])
        classes = outputs.table[row_kinds[:, None], column_kinds]
        ignored = None if claim.covers_all else ~np.isin(classes, list(claim.programs))
        return Expected(replayed[classes, rows[:, None], columns], row_entries, column_entries, ignored)

    def whole(self) -> Floats:
        return self.values.take(self.column_pick, axis=1).take(self.row_pick, axis=0)


def _entries(kinds: Array, pick: Array, lines: int) -> tuple[Array, Array, Array]:
    """Along one side of a table: each entry's kind, each entry's line, and each output's entry."""
    count = (int(kinds.max()) + 1) * lines
    if count >= len(pick):
        return kinds, pick, np.arange(len(pick))
    return *np.divmod(np.arange(count), lines), kinds * lines + pick


def replay_pools(claim: Claim, operands: Operands, rows: Array, columns: Array) -> Floats:
    """Each class's results, by pool, class, row and column. ``rows`` and ``columns`` list each pool's lines."""
    cells = [each.ravel() for each in np.broadcast_arrays(rows[:, :, None], columns[:, None, :])]
    replayed = np.full((claim.outputs.table.max() + 1, *rows.shape, columns.shape[1]), np.nan)
    for number, program in claim.programs.items():
        replayed[number].flat = program.outputs(operands, *cells)
    return replayed.swapaxes(0, 1)


def replay_pool(claim: Claim, lines: Operands) -> Floats:
    """Each class's results, by class, row and column, for one pool that has all these lines."""
    rows, columns = (np.arange(size)[None] for size in lines.grid)
    return np.asarray(replay_pools(claim, lines, rows, columns)[0])


def replay_distinct_lines(claim: Claim, operands: Operands) -> Floats:
    """All outputs. Special values replay slowly, and most inputs that have them repeat their rows and columns."""
    if operands.grid[1] == 1:
        return claim.results(operands)
    results = np.full(operands.grid, np.nan)
    bias = np.zeros(operands.grid, operands.x.dtype) if operands.bias is None else operands.bias
    for number, program in claim.programs.items():
        for all_rows, columns in claim.outputs.blocks(number):
            for places, own in operands.by_batch(all_rows):
                assert own.y is not None
                rows = all_rows[places]
                like_rows = _first_alike(rows, np.hstack([own.x[rows], bias[rows]]))
                like_columns = _first_alike(columns, np.hstack([own.y[columns], bias[rows].T[columns]]))
                program.fill(results, own, np.unique(like_rows), np.unique(like_columns))
                results[np.ix_(rows, columns)] = results[np.ix_(like_rows, like_columns)]
    return results


def _first_alike(numbers: Array, lines: Array) -> Array:
    """For each of these lines, the number of the first that has the same bits."""
    firsts: dict[bytes, int] = {}
    return np.array([firsts.setdefault(line.tobytes(), number) for number, line in zip(numbers, lines, strict=True)])
