"""Probes of many classes in the same calls.

A probe needs a row for its x and a column for its y, which cross in an output of its class. Rows and columns are
dealt out afresh for each call, and one serves all the probes that want the same in it.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fprev.inputs.sparse import Case
from fprev.model.numerics.formats import Array, Bools, Floats
from fprev.model.summation.outputs import OutputMap
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.journal import Changes

T = TypeVar("T")

#: Of the places where a class has outputs, each a kind of row by a kind of column.
_PLACES_TRIED = 8


class Probe(NamedTuple):
    """One input. At all other leaves x is 0, and y is 1."""

    leaves: Array
    x: Floats
    y: Floats

    @staticmethod
    def each_of(case: Case) -> Iterator["Probe"]:
        leaves = np.array(case.leaves, np.int64)
        for x, y in zip(case.x, case.y, strict=True):
            kept = (x != 0) | np.isinf(y)
            yield Probe(leaves[kept], x[kept], y[kept])


#: Chooses each batch of probes for one class from the results of the last.
SharedExperiment = Generator[Sequence[Probe], Floats, T]


class Answers(NamedTuple):
    results: Floats
    cells: Array  #: a row and a column for each

    @staticmethod
    def room_for(count: int) -> "Answers":
        return Answers(np.empty(count), np.empty((count, 2), np.intp))


class _Waiting(NamedTuple):
    probe: Probe
    row_needs: Hashable
    column_needs: Hashable
    place: int  #: among the results of its class


class _Lines:
    """The rows, or the columns, of one call."""

    def __init__(self, by_kind: Sequence[Array]) -> None:
        self._by_kind = by_kind
        self._given: defaultdict[int, dict[Hashable, int]] = defaultdict(dict)

    def can_take(self, kind: int, needs: Hashable) -> bool:
        return needs in self._given[kind] or len(self._given[kind]) < len(self._by_kind[kind])

    def take(self, kind: int, needs: Hashable) -> int:
        given = self._given[kind]
        if needs not in given:
            given[needs] = int(self._by_kind[kind][len(given)])
        return given[needs]


class SharedCalls:
    def __init__(self, caller: Caller, outputs: OutputMap, description: str, are_masked: bool = False) -> None:
        self._caller = caller
        self._outputs = outputs
        self._description = description
        self._are_masked = are_masked
        self._rows, self._columns = _by_kind(outputs.row_kinds), _by_kind(outputs.column_kinds)
        self._places: dict[int, list[list[int]]] = {}

    def run(self, inquiries: Mapping[int, SharedExperiment[T]]) -> dict[int, T]:
        """Runs an inquiry for each class, by its number. Each goes on as soon as it has its answers."""
        conclusions: dict[int, T] = {}
        queues: dict[int, deque[_Waiting]] = {}
        answers: dict[int, Any] = dict.fromkeys(inquiries)
        while True:
            for number in [number for number in answers if not queues.get(number)]:
                try:
                    probes = inquiries[number].send(answers[number] and answers[number].results)
                    queues[number] = deque(self._waiting(probes))
                    answers[number] = Answers.room_for(len(probes))
                except StopIteration as stop:
                    conclusions[number] = stop.value
                    del answers[number]
            if not answers:
                return conclusions
            self._call({number: queues[number] for number in answers}, answers)

    def ask(self, probes: Mapping[int, Sequence[Probe]]) -> dict[int, Answers]:
        """Asks each class its probes. All take those that several want in one order, and so reach them together."""
        waiting = {number: self._waiting(own) for number, own in probes.items()}
        wanted = Counter(each.row_needs for own in waiting.values() for each in own)
        ranks = {needs: rank for rank, (needs, _) in enumerate(wanted.most_common())}
        queues = {number: deque(sorted(own, key=lambda each: ranks[each.row_needs])) for number, own in waiting.items()}
        answers = {number: Answers.room_for(len(own)) for number, own in probes.items()}
        while behind := [number for number in queues if queues[number]]:
            behind.sort(key=lambda number: ranks[queues[number][0].row_needs])
            self._call({number: queues[number] for number in behind}, answers)
        return answers

    def _waiting(self, probes: Sequence[Probe]) -> list[_Waiting]:
        domain = self._caller.domain
        found = []
        for place, probe in enumerate(probes):
            leaves, x, y = probe
            sets_y = y != 1
            bias = x[leaves == domain.length].tobytes() if domain.einsum.rows_share_the_bias else b""
            column_needs = leaves[sets_y].tobytes(), y[sets_y].tobytes(), bias
            found.append(_Waiting(probe, (leaves.tobytes(), x.tobytes()), column_needs, place))
        return found

    def _call(self, queues: Mapping[int, deque[_Waiting]], answers: Mapping[int, Answers]) -> None:
        """Makes one call, in which the classes take turns to place their next probes, until none can."""
        rows, columns = _Lines(self._rows), _Lines(self._columns)
        placed: list[tuple[int, _Waiting, int, int]] = []
        active = deque(number for number in queues if queues[number])
        while active:
            number = active.popleft()
            head = queues[number][0]
            for row_kind, column_kind in self._places_of(number):
                if rows.can_take(row_kind, head.row_needs) and columns.can_take(column_kind, head.column_needs):
                    cell = rows.take(row_kind, head.row_needs), columns.take(column_kind, head.column_needs)
                    placed.append((number, queues[number].popleft(), *cell))
                    if queues[number]:
                        active.append(number)
                    break
        if not placed:
            return
        _, heads, at_rows, at_columns = zip(*placed, strict=True)
        results = self._launch([each.probe for each in heads], np.array(at_rows), np.array(at_columns))
        for (number, head, *where), result in zip(placed, results, strict=True):
            answers[number].results[head.place] = result
            answers[number].cells[head.place] = where

    def _places_of(self, number: int) -> list[list[int]]:
        if number not in self._places:
            places = np.argwhere(self._outputs.table == number).tolist()
            places.sort(key=lambda place: -min(len(self._rows[place[0]]), len(self._columns[place[1]])))
            self._places[number] = places[:_PLACES_TRIED]
        return self._places[number]

    def _launch(self, probes: Sequence[Probe], rows: Array, columns: Array) -> Floats:
        caller = self._caller
        if not caller.is_owned_by(self):
            caller.clear(self)
        slots = np.repeat(np.arange(len(probes), dtype=np.int32), [len(each.leaves) for each in probes])
        leaves, x, y = map(np.concatenate, zip(*probes, strict=True))
        is_bias = leaves == caller.domain.length
        cells = rows * caller.domain.grid[1] + columns
        in_x = np.where(is_bias, _are_first(cells)[slots], _are_first(rows)[slots])
        batches = rows * caller.domain.einsum.batches // caller.domain.grid[0]  # each has a y of its own
        in_y = _are_first(batches * caller.domain.grid[1] + columns)[slots] & (y != 1)
        x_places, y_places = ((rows[slots[each]], columns[slots[each]], leaves[each]) for each in (in_x, in_y))
        caller.scatter_x(*x_places, x[in_x])
        if in_y.any():
            caller.scatter_y(*y_places, y[in_y])
        results = caller.launch(lambda: self._description).at(rows, columns)
        caller.scatter_x(*x_places, np.zeros(len(x_places[0])))
        if in_y.any():
            caller.scatter_y(*y_places, np.ones(len(y_places[0])))
        if self._are_masked:
            caller.journal.start_series(rows, columns, 1.0)
            caller.journal.add_series(Changes(slots, leaves, x, y, np.array([len(x)], np.int32)), results)
        return results


def _by_kind(kinds: Array) -> list[Array]:
    return np.split(np.argsort(kinds, kind="stable"), np.cumsum(np.bincount(kinds))[:-1])


def _are_first(values: Array) -> Bools:
    firsts = np.zeros(len(values), bool)
    firsts[np.unique(values, return_index=True)[1]] = True
    return firsts
