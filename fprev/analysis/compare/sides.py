"""One side of a comparison: a spec, a live target, or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fprev.analysis.compare.observed_causes import Evaluator
from fprev.inputs.families import Dot
from fprev.model.causes import Cause
from fprev.model.numerics.formats import Array, Bools, Floats, convert, same_bits
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands
from fprev.model.problem.wiring import Direction, Wiring
from fprev.model.replay.claim import Claim
from fprev.model.replay.program import Program
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.evidence import Status
from fprev.model.summation.outputs import NO_CLASS
from fprev.model.summation.record import OutputClass

Cell = tuple[int, int]

_REPEATS = 8


@dataclass
class Side:
    label: str
    domain: Domain
    spec: Spec | None
    #: Why the spec is missing or not exact.
    cause: Cause | None = None
    reason: str | None = None
    #: If it is live: gives the result, as rows and columns, for some operands and a description of them.
    run: Callable[[Sequence[Array], str], Floats] | None = field(default=None, repr=False)
    #: An output that was shown not to be made of its own terms.
    miswired: Cell | None = None
    #: Its own rows and columns for those of the outputs that both sides have, by which its methods go.
    lines: Cells | None = field(default=None, repr=False)
    #: It gave other bits for a witness when asked again. Its reveal may have stopped at something else.
    seen_to_race: bool = False

    @staticmethod
    def of(spec: Spec) -> "Side":
        return Side(spec.target, spec.domain, spec, spec.evidence.cause, spec.evidence.reason)

    @property
    def exact(self) -> bool:
        return self.spec is not None and self.spec.exact

    @property
    def races(self) -> bool:
        return self.seen_to_race or self.cause is Cause.NONDETERMINISTIC

    def look_for_a_race(self, arrays: Sequence[Array], cells: Cells, earlier: Floats) -> None:
        """``earlier`` is what it gave there for these operands. A side that replays has been checked already."""
        if self.run and not (self.claim or self.races):
            repeats = (self.run(arrays, "an input that it had before")[cells] for _ in range(_REPEATS))
            self.seen_to_race = not all(same_bits(each, earlier).all() for each in repeats)

    @property
    def excepted(self) -> tuple[Cause, ...]:
        return self.spec.evidence.excepted if self.spec else ()

    @cached_property
    def claim(self) -> Claim | None:
        has_replay = self.spec and self.spec.evidence.status is not Status.ORDER_ONLY
        return claim_of(self.spec, "replay") if self.spec and has_replay else None

    def own(self, cell: Cell) -> Cell:
        return (int(self.lines[0][cell[0]]), int(self.lines[1][cell[1]])) if self.lines else cell

    def class_number(self, cell: Cell) -> int:
        return self.spec.outputs.class_at(*self.own(cell)) if self.spec else NO_CLASS

    def class_at(self, cell: Cell) -> OutputClass | None:
        number = self.class_number(cell)
        return self.spec.classes[number] if self.spec and number != NO_CLASS else None

    def grid(self) -> Array:
        grid = self.spec.outputs.grid() if self.spec else np.full(self.domain.grid, NO_CLASS, np.int32)
        if self.miswired:
            grid[self.miswired] = 0  # which sets it apart from the others
        return grid[np.ix_(*self.lines)] if self.lines else grid

    def operands(self, dot: Dot, cell: Cell, scales: Sequence[Floats] = ()) -> tuple[Array, ...]:
        """Operands that are zero except for what one output needs."""
        cell = self.own(cell)
        domain, wiring, leaves = self.domain, self.domain.wiring, np.arange(self.domain.length)
        arrays = [np.full(port.shape, 1.0 if port in wiring.scales else 0.0) for port in wiring.operands]
        for array, port, values in zip(arrays[len(domain.dtypes) :], wiring.scales, scales, strict=False):
            array[port.index(*cell, leaves[:: wiring.scale_spans[Direction.LEAF]])] = values
        for array, port, values in zip(arrays, wiring.factors, dot, strict=False):
            array[port.index(*cell, leaves)] = values[: domain.length]
        if wiring.bias:
            arrays[domain.factors][wiring.bias.index(*cell)] = dot[0][-1]
        return tuple(convert(array, format) for array, (_, _, format) in zip(arrays, domain.operands, strict=True))

    def program(self, output_class: OutputClass, live: tuple[int, ...] | None = None) -> Program:
        """With any block scales at 1."""
        assert output_class.arithmetic
        return Program(self.domain.without_scales(), output_class.tree, output_class.arithmetic, live)

    def excepts(self, dot: Dot, result: float) -> bool:
        if not (self.excepted and self.claim):
            return False
        # In `operands`, other outputs have zeros for terms, or for the factors that meet this output's.
        others = [] if self.domain.grid == (1, 1) else [0.0 if np.isfinite(dot).all() else np.nan]
        return self.claim.excepts_dot(*dot, result, *others)

    def replayer(self, cell: Cell) -> Evaluator | None:
        """One output's value by replay, even for an input that the spec excepts."""
        output_class = self.class_at(cell)
        if not (output_class and output_class.arithmetic):
            return None
        program = self.program(output_class)
        return lambda dot: float(program.dots(*dot)[0])

    def caller(self, cell: Cell) -> Evaluator | None:
        """One output's value from the target."""
        run = self.run
        return run and (lambda dot: float(run(self.operands(dot, cell), "a possible witness")[self.own(cell)]))

    def results_at(self, arrays: Sequence[Array], cells: Cells, description: str) -> tuple[Floats, Bools]:
        """From the target if there is one, or else by replay; and which of them are known."""
        if self.run:
            return self.run(arrays, description)[cells], np.ones(len(cells[0]), bool)
        assert self.claim
        operands = Operands.of(self.domain, arrays)
        return self.claim.results_at(operands, cells), self.claim.holds_at(operands, cells)


def on_shared_outputs(a: Side, b: Side) -> tuple[Side, Side] | None:
    """Outputs of one reduction are paired by their index; others by row and column, if each is a single axis."""
    domains = a.domain, b.domain
    if a.domain.reduction.plainly_lettered == b.domain.reduction.plainly_lettered:
        shared = Wiring(a.domain.reduction, tuple(map(min, a.domain.shape, b.domain.shape)), None, None).result
        rows, columns = map(np.arange, shared.matrix_shape)
        by_row, by_column = shared.index(rows, 0), shared.index(0, columns)
        lines = [
            (port.position(by_row)[Direction.ROW] + 0 * rows, port.position(by_column)[Direction.COLUMN] + 0 * columns)
            for port in (each.wiring.result for each in domains)
        ]
    elif all(len(each.result_shape) <= 1 + each.wiring.has_columns for each in domains):
        rows, columns = map(np.arange, map(min, a.domain.grid, b.domain.grid))
        lines = [(rows, columns), (rows, columns)]
    else:
        return None
    return replace(a, lines=lines[0]), replace(b, lines=lines[1])
