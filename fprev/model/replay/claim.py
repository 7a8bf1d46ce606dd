"""What a spec says that its target gives: in which outputs, for which inputs, and with what bits."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.formats import Array, Bools, Floats
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands
from fprev.model.replay.exact import Exact
from fprev.model.replay.placed import PlacedReplay
from fprev.model.replay.program import Program
from fprev.model.replay.special_cases import Rule, is_met, measured, rules_for
from fprev.model.replay.weights import Weights
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.record import OutputClass
from fprev.model.system.core import core

_OUTPUTS_AT_ONCE = 2**20
_Measure = Callable[[Program, Operands, Array, Array], Floats]


class Claim:
    """Needs at least one class that has its arithmetic. The outputs of such classes are covered."""

    def __init__(
        self, domain: Domain, classes: Sequence[OutputClass], outputs: OutputMap, excepted: Sequence[Cause] = ()
    ) -> None:
        self.domain, self.classes, self.outputs, self.excepted = domain, classes, outputs, tuple(excepted)
        #: By the number of their class.
        self.programs = {
            number: Program(domain, each.tree, each.arithmetic)
            for number, each in enumerate(classes)
            if each.arithmetic
        }
        self.arithmetics = [each.arithmetic for each in self.programs.values()]
        self.covers_all = bool(np.isin(outputs.table, list(self.programs)).all())

    def __reduce__(self) -> tuple[type["Claim"], tuple[object, ...]]:
        return Claim, (self.domain, self.classes, self.outputs, self.excepted)

    @cached_property
    def covered(self) -> Bools:
        """As rows and columns."""
        return self.outputs.among(self.programs)

    @cached_property
    def _blocks(self) -> dict[int, list[tuple[Array, Array]]]:
        return {number: self.outputs.blocks(number) for number in self.programs}

    @property
    def weights(self) -> Weights:
        """What the terms and the bias are meant to be multiplied by: 1, or 1/n for a mean, or alpha and beta."""
        return next(iter(self.programs.values())).weights

    @cached_property
    def rules(self) -> dict[Cause, Rule]:
        classes = [(each.tree, each.arithmetic) for each in self.programs.values()]
        return rules_for(self.domain.plain, classes, self.covers_all)

    def results(self, operands: Operands) -> Floats:
        """As rows and columns, whatever the inputs. NaN stands in for an output that is not covered."""
        results = np.empty(operands.grid) if self.covers_all else np.full(operands.grid, np.nan)
        for number, program in self.programs.items():
            for rows, columns in self._blocks[number]:
                program.fill(results, operands, rows, columns)
        return results

    def results_of(self, arrays: Sequence[Array]) -> Floats:
        """The same, from arrays that have the operands' shapes."""
        if arrays[0].flags.c_contiguous and self._placed:
            return self._placed.results(arrays[0])
        return self.results(Operands.of(self.domain, arrays))

    @cached_property
    def _placed(self) -> PlacedReplay | None:
        return PlacedReplay.of(self.domain, self.programs, self.outputs) if self.covers_all else None

    def results_at(self, operands: Operands, cells: Cells) -> Floats:
        return self._measured(Program.outputs, operands, cells)

    def bounds_at(self, operands: Operands, cells: Cells) -> Floats:
        """On the error. They are infinite where nothing is claimed."""
        bounds = self._measured(Program.error_bounds, operands, cells)
        return np.where(self.holds_at(operands, cells), bounds, np.inf)

    def exact_at(self, operands: Operands, cells: Cells) -> Exact:
        """What these outputs would be with no rounding. A mean over windows has a constant for each size of them."""
        found = np.array(list(vars(Exact.weighted(operands, *cells, self.weights)).values()))
        classes = self.outputs.classes_at(*cells)
        for number, program in self.programs.items():
            if program.weights != self.weights and (own := classes == number).any():
                found[:, own] = list(
                    vars(Exact.weighted(operands, cells[0][own], cells[1][own], program.weights)).values()
                )
        exact = Exact(*found)
        for node in self.arithmetics[0].finish.maps:
            exact = exact.root(node.map)
        return exact

    def _measured(self, measure: _Measure, operands: Operands, cells: Cells) -> Floats:
        values = np.full(len(cells[0]), np.nan)
        for start in range(0, len(values), _OUTPUTS_AT_ONCE):
            some = slice(start, start + _OUTPUTS_AT_ONCE)
            rows, columns = cells[0][some], cells[1][some]
            classes = self.outputs.classes_at(rows, columns)
            for number, program in self.programs.items():
                own = classes == number
                values[some][own] = measure(program, operands, rows[own], columns[own])
        return values

    def kinds_met(self, operands: Operands, results: Floats) -> list[Cause]:
        """Excepted or not. ``results`` are replay's, of the covered outputs."""

        def find() -> list[Cause]:
            quantities = measured(operands, results)
            return [kind for kind, rule in self.rules.items() if is_met(rule, quantities)]

        return core.call_in_default_environment(find)  # a library may have made subnormal numbers read as zeros

    def exception(self, operands: Operands, results: Floats | None = None) -> Cause | None:
        """An excepted kind that this input meets. ``results`` are the whole replay, if it has been made."""
        if not self.excepted:
            return None
        results = self.results(operands) if results is None else results
        return next((kind for kind in self.kinds_met(operands, results[self.covered]) if kind in self.excepted), None)

    def excepts_dot(self, x: Array, y: Array, *results: float) -> bool:
        """For one output's terms, with any bias in x, and what replay gives for them."""
        if not self.excepted:
            return False
        return not set(self.excepted).isdisjoint(self.kinds_met(Operands.of_dots(self.domain, x, y), np.array(results)))

    def holds_at(self, operands: Operands, cells: Cells) -> Bools:
        """Whether each of these outputs is covered, and the input meets no exception."""
        if self.exception(operands):
            return np.zeros(len(cells[0]), bool)
        return np.ones(len(cells[0]), bool) if self.covers_all else self.covered[cells]
