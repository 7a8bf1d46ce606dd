"""The outputs that are still to be explained, sorted by what they have given. Those of one class never part."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Array, Floats, same_bits, widen
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.probe.calling.caller import Caller

Cell = tuple[int, int]

_MOST_TERMS_KEPT = 2**22  # in all observations, to bound their memory


class Observation(NamedTuple):
    """An input that every output was given, and what each of the groups of the time made of it."""

    x: Floats
    y: Floats
    groups: OutputMap
    results: Floats


class Groups:
    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self._observations: list[Observation] | None = []
        self._set(OutputMap.from_grid(np.where(caller.steady, np.int8(0), np.int8(NO_CLASS))))

    def _set(self, groups: OutputMap) -> None:
        self.map = groups
        self._firsts = groups.first_cells()

    def __len__(self) -> int:
        return len(self._firsts[0])

    @property
    def cells(self) -> list[Cell]:
        """The first output of each group, by which it is known even after others have left it."""
        return list(zip(self._firsts[0].tolist(), self._firsts[1].tolist(), strict=True))

    def observe(self, x: Floats, y: Floats, description: str, keep: bool = True) -> Floats:
        """Gives every output this dot product, and splits the groups that disagree. Returns the result of each."""
        caller = self.caller
        groups = self.map
        arrays = caller.dot_arrays(x, y)
        caller.write(arrays)
        result = self.last_result = caller.launch(lambda: description)
        results = result.at(*self._firsts)
        if caller.domain.grid == (1, 1):
            return results
        if not result.equals(results[groups.table], groups.row_kinds, groups.column_kinds, groups.table == NO_CLASS):
            whole = widen(result.whole())
            caller.note_parting(arrays, whole)
            self._set(groups.split_by(np.where(np.isnan(whole), np.nan, whole).view(np.int64)))
            results = whole[self._firsts]
        if keep and self._observations is not None:
            self._observations.append(Observation(widen(x).copy(), widen(y).copy(), self.map, results))
            if len(self._observations) * len(x) > _MOST_TERMS_KEPT:
                self._observations = None
        return results

    def has_given(self, cell: Cell, replay: Callable[[Array, Array], Floats], first: int | None = None) -> bool:
        """Whether this output gave what ``replay`` does, on the inputs to be kept. False if they were too many."""
        if not self._observations:
            return False
        xs, ys, groups, results = zip(*self._observations[:first], strict=True)
        given = [own[each.class_at(*cell)] for each, own in zip(groups, results, strict=True)]
        return bool(same_bits(replay(np.array(xs), np.array(ys)), np.array(given)).all())

    def note_failure(self, x: Floats, y: Floats, cell: Cell, result: float) -> None:
        """Keeps in the journal what one output gave for a dot product that it failed."""
        row, column = np.array(cell)[:, None]
        self.caller.note_failure(self.caller.dot_arrays(x, y), (row, column), np.array([result]))

    def remove(self, numbers: list[int]) -> None:
        self._set(self.map.only(set(range(len(self))) - set(numbers)).renumbered())
