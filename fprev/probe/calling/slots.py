"""Many probes in one call: outputs that share a tree, but not a row, are independent dot products."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from fprev.inputs.sparse import Experiment, Sparse
from fprev.model.numerics.formats import Array, Floats, Ints, widen
from fprev.model.summation.outputs import OutputMap
from fprev.probe.calling.caller import Caller, spans
from fprev.probe.calling.journal import Changes

T = TypeVar("T")
#: An input is offered to only the last few calls that have room, so that packing takes linear time.
_BATCHES_TRIED = 16
#: More would save hardly a call.
_MOST_SLOTS = 2**13


class Slots:
    """Outputs in different rows. Each has its own x; those in one column share y."""

    def __init__(self, caller: Caller, rows: Array, columns: Array) -> None:
        self.caller = caller
        self.rows, self.columns = rows, columns
        self.width = len(rows)

    @staticmethod
    def of_first_output(caller: Caller) -> "Slots":
        """One slot: the first output that does not race."""
        row, column = np.unravel_index(caller.steady.argmax(), caller.domain.grid)
        return Slots(caller, np.array([row]), np.array([column]))

    @staticmethod
    def among(caller: Caller, outputs: OutputMap, numbers: Sequence[int], own_columns: bool) -> "dict[int, Slots]":
        """Deals out the rows to these classes in turn, first those that fewest can use. Some may get none."""
        own_columns = own_columns or caller.domain.einsum.rows_share_the_bias
        taken_rows: set[int] = set()
        taken_columns: set[int] = set()
        cells: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        rivals = np.isin(outputs.table, numbers)
        contested = np.array([len(set(row[own].tolist())) for row, own in zip(outputs.table, rivals, strict=True)])
        order = np.argsort(contested[outputs.row_kinds], kind="stable")
        turns = deque((number, _free_cells(outputs, number, order, taken_rows, taken_columns)) for number in numbers)
        while turns:
            number, offers = turns.popleft()
            if cell := next(offers, None):
                cells[number].append(cell)
                taken_rows.add(cell[0])
                if own_columns:
                    taken_columns.add(cell[1])
                if len(cells[number]) < _MOST_SLOTS:
                    turns.append((number, offers))
        return {number: Slots(caller, *map(np.array, zip(*own, strict=True))) for number, own in cells.items()}

    def claim(self, owner: object, y: float = 1.0) -> None:
        """Clears the operands, unless ``owner`` was the last to use them."""
        if not self.caller.is_owned_by(owner):
            self.caller.clear(owner, y)
            self.caller.journal.start_series(self.rows, self.columns, y)

    def _set_x(self, slots: Array, leaves: Array, values: Array) -> None:
        self.caller.scatter_x(self.rows[slots], self.columns[slots], leaves, values)

    def _set_y(self, slots: Array, leaves: Array, values: Array) -> None:
        self.caller.scatter_y(self.rows[slots], self.columns[slots], leaves, values)

    def _call(self, describe: Callable[[], str], used: int) -> Floats:
        return self.caller.launch(describe).at(self.rows[:used], self.columns[:used])

    def series(
        self,
        slots: Ints,
        leaves: Ints,
        x: Floats,
        y: Floats | None,
        ends: Ints,
        probes: int,
        describe: Callable[[slice], str],
    ) -> Floats:
        """Makes one call after each span of changes, and returns the results of ``probes`` slots, call after call."""
        used = min(self.width, probes)
        if y is None and not self.caller.domain.bias:
            rows = self.rows[slots] if self.caller.domain.result_shape else slots  # where they go unused
            cells = self.rows[:used], self.columns[:used]
            results = widen(self.caller.series(rows, leaves, x, ends, cells, describe).ravel())
        else:
            of_each_call = []
            for span in spans(ends):
                if y is not None:
                    self._set_y(slots[span], leaves[span], y[span])
                self._set_x(slots[span], leaves[span], x[span])
                of_each_call.append(self._call(partial(describe, span), used))
            results = np.concatenate(of_each_call)
        self.caller.journal.add_series(Changes(slots, leaves, x, y, ends), results[:probes])
        return results[:probes]

    def dense(self, inputs: Sequence[tuple[Floats, Floats]], description: str) -> Floats:
        """The results of up to ``width`` dot products. They take one call, unless two in a column differ in y."""
        if not self.caller.domain.result_shape:
            return widen(self.caller.on_dot(*inputs[0], description)).ravel()
        ys: dict[int, Floats] = {}
        for count, (column, (_, y)) in enumerate(zip(self.columns.tolist(), inputs, strict=False)):
            if ys.setdefault(column, y).tobytes() != y.tobytes():
                return np.append(self.dense(inputs[:count], description), self.dense(inputs[count:], description))
        self.claim(object())
        leaves = self.caller.domain.leaves
        places = np.repeat(np.arange(len(inputs)), leaves), np.tile(np.arange(leaves), len(inputs))
        self._set_x(*places, np.concatenate([x for x, _ in inputs]))
        self._set_y(*places, np.concatenate([y for _, y in inputs]))
        return self._call(lambda: description, len(inputs))

    def sparse(self, inputs: Sequence[Sparse]) -> list[float]:
        results = np.zeros(len(inputs))
        for batch in self._batches(inputs):
            results[batch] = self._call_sparse([inputs[i] for i in batch])
        return list(results.tolist())

    @cached_property
    def _share_columns(self) -> bool:
        return len(set(self.columns.tolist())) < self.width

    @cached_property
    def _largest_y(self) -> float:
        format = self.caller.domain.factor_dtypes[-1]
        return format.largest or math.ldexp(2 - 2.0 ** (1 - format.precision), format.max_exponent)

    def _batches(self, inputs: Sequence[Sparse]) -> list[list[int]]:
        """Fills calls with inputs that agree about y wherever they share it."""

        def agrees(terms: Sparse, batch: list[int], ys: dict[tuple[int, int], float]) -> bool:
            column = int(self.columns[len(batch)])
            return all(ys.get((column, term.leaf), term.y) == term.y for term in terms)

        full: list[list[int]] = []
        filling: list[tuple[list[int], dict[tuple[int, int], float]]] = []
        for index, terms in enumerate(inputs):
            # Zero times such a y is NaN, in every output of the column.
            if self._share_columns and not all(abs(term.y) <= self._largest_y for term in terms):
                full.append([index])
                continue
            fitting = (each for each in filling[-_BATCHES_TRIED:] if agrees(terms, *each))
            batch, ys = next(fitting, ([], {}))
            if not batch:
                filling.append((batch, ys))
            column = int(self.columns[len(batch)])
            batch.append(index)
            ys.update({(column, term.leaf): term.y for term in terms})
            if len(batch) == self.width:
                full.append(batch)
                filling = [each for each in filling if each[0] is not batch]
        return full + [batch for batch, _ in filling]

    def _call_sparse(self, inputs: Sequence[Sparse]) -> Floats:
        self.claim(self)
        slots = np.array([slot for slot, terms in enumerate(inputs) for _ in terms], np.int64)
        leaves, x, y = map(np.array, zip(*(term for terms in inputs for term in terms), strict=True))
        sets_y = bool(np.any(y != 1))
        self._set_x(slots, leaves, x.astype(np.float64))
        if sets_y:
            self._set_y(slots, leaves, y)
        results = self._call(lambda: _describe(inputs[0]), len(inputs))
        self.caller.journal.add_sparse(self.rows, self.columns, inputs, results)
        self._set_x(slots, leaves, np.zeros(len(slots)))
        if sets_y:
            self._set_y(slots, leaves, np.ones(len(slots)))
        return results

    def run(self, experiments: Iterable[Experiment[T]]) -> list[T]:
        """Runs experiments side by side, so that their inputs share calls."""
        running = dict(enumerate(experiments))
        conclusions: dict[int, T] = {}
        replies: dict[int, Any] = dict.fromkeys(running)
        while running:
            asked = {}
            for key, experiment in list(running.items()):
                try:
                    asked[key] = experiment.send(replies[key])
                except StopIteration as stop:
                    conclusions[key] = stop.value
                    del running[key]
            results = iter(self.sparse([terms for inputs in asked.values() for terms in inputs]))
            replies = {key: [next(results) for _ in inputs] for key, inputs in asked.items()}
        return [conclusions[key] for key in sorted(conclusions)]


def _free_cells(
    outputs: OutputMap, number: int, order: Array, rows: set[int], columns: set[int]
) -> Iterator[tuple[int, int]]:
    """Each row of a class, with its first column. It skips ``rows`` and ``columns``, which may grow meanwhile."""
    table = outputs.table == number
    kinds = np.flatnonzero(table.any(axis=1)).tolist()
    offers = {kind: deque(np.flatnonzero(table[kind][outputs.column_kinds]).tolist()) for kind in kinds}
    own = order[table.any(axis=1)[outputs.row_kinds[order]]]
    for row, kind in zip(own.tolist(), outputs.row_kinds[own].tolist(), strict=True):
        while offers[kind] and offers[kind][0] in columns:
            offers[kind].popleft()
        if offers[kind] and row not in rows:
            yield row, offers[kind][0]


def _describe(terms: Sparse) -> str:
    listed = ", ".join(f"{term.x * term.y:.6g} at {term.leaf}" for term in terms[:4])
    return f"terms of zero except {listed}{' and more' if len(terms) > 4 else ''}"
