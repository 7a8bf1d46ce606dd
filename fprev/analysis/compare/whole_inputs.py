"""Giving two sides the same whole inputs, and looking for an output that both have and that differs."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fprev.analysis.compare.comparison import Example
from fprev.analysis.compare.pairing import carried, paired, rearrangements, squeezed
from fprev.analysis.compare.sides import Side
from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Array, Bools, Floats, convert, same_bits
from fprev.model.numerics.rounding import storable
from fprev.model.problem.operands import Operands

_DENSE_INPUTS = 32
#: Results that differ by rounding alone are mostly nearer than this, even in bfloat16.
_NEAR = 1 / 32


def totals(side: Side, arrays: Sequence[Array]) -> Array:
    """Of each output's terms, in float64."""
    operands = Operands.of(side.domain, arrays).as_plain_float64()
    return operands.summed(operands.x, operands.y) + (0 if operands.bias is None else operands.bias)


class WholeInputs:
    def __init__(self, a: Side, b: Side) -> None:
        self.sides = a, b
        self.outputs = self._paired_outputs()
        #: Of the outputs that both have.
        self.cells = a.domain.cells(self.outputs[0]), b.domain.cells(self.outputs[1])
        self.seen_to_differ: Bools = np.zeros(len(self.outputs[0]), bool)

    def _paired_outputs(self) -> tuple[Array, Array]:
        """Shapes cannot tell a reshape from a transpose or a padding, so the pairing with the nearest values wins."""
        a, b = (side.domain for side in self.sides)
        by_shapes = paired(a.result_shape, b.result_shape)
        rivals = rearrangements(a.result_shape, b.result_shape)
        values = self._flat_values() if rivals else None
        if not values:
            return by_shapes
        ours, theirs = values

        def mismatches(pairing: tuple[Array, Array]) -> float:
            is_near = np.isclose(ours[pairing[0]], theirs[pairing[1]], rtol=_NEAR, equal_nan=True)
            return float(np.mean(~is_near))

        best = min([by_shapes, *((np.arange(len(ours)), each) for each in rivals)], key=mismatches)
        return best if mismatches(best) < 1 / 2 else by_shapes  # a few values are near by chance

    def _flat_values(self) -> list[Floats] | None:
        """Each side's whole result for one input, or its totals if one cannot run."""
        a, b = self.sides
        if len(a.domain.operands) != len(b.domain.operands) or not (self.can_run or (a.spec and b.spec)):
            return None
        values = []
        for side, arrays in zip(self.sides, self.for_both(next(self.dense())), strict=True):
            cells = side.domain.cells(np.arange(math.prod(side.domain.result_shape)))
            if not self.can_run:
                values.append(totals(side, arrays)[cells])
                continue
            try:
                values.append(side.results_at(arrays, cells, "a whole input")[0])
            except TargetError:
                return None
        return values

    @property
    def is_reshaped(self) -> bool:
        """Whether results of other shapes are paired element by element."""
        a, b = (side.domain.result_shape for side in self.sides)
        is_whole = len(self.outputs[0]) == math.prod(a) == math.prod(b)
        return is_whole and squeezed(a) != squeezed(b) and np.array_equal(*self.outputs)

    @property
    def can_run(self) -> bool:
        a, b = self.sides
        return len(a.domain.operands) == len(b.domain.operands) and all(it.run or it.claim for it in self.sides)

    def for_both(self, arrays: Sequence[Array]) -> list[list[Floats]]:
        """From arrays in the first side's shapes. What only one side has is zero."""
        a, b = (side.domain for side in self.sides)
        theirs = list(map(storable, carried(list(map(storable, arrays, a.dtypes)), a, b), b.dtypes))
        ours = list(map(storable, carried(theirs, b, a), a.dtypes))
        return [ours, carried(ours, a, b)]

    def dense(self) -> Iterator[list[Floats]]:
        random = np.random.default_rng(0)
        for _ in range(_DENSE_INPUTS):
            yield [random.normal(size=shape) for shape in self.sides[0].domain.operand_shapes]

    def example(self, inputs: Iterable[Sequence[Array]], among: Bools | None = None) -> Example | None:
        for arrays in inputs if self.can_run else ():
            both = self.for_both(arrays)
            try:
                (ours, a_knows), (theirs, b_knows) = (
                    side.results_at(own, cells, "a possible witness")
                    for side, own, cells in zip(self.sides, both, self.cells, strict=True)
                )
            except TargetError:  # as when a function refuses infinities
                continue
            differs = ~same_bits(ours, theirs) & a_knows & b_knows
            self.seen_to_differ |= differs
            if (differs := differs if among is None else differs & among).any():
                for side, own, cells, results in zip(self.sides, both, self.cells, (ours, theirs), strict=True):
                    side.look_for_a_race(own, cells, results)
                place = int(differs.argmax())
                return self.example_at(place, both[0], (float(ours[place]), float(theirs[place])))
        return None

    def example_at(self, place: int, arrays: Sequence[Array], results: tuple[float, float]) -> Example:
        domain, (rows, columns) = self.sides[0].domain, self.cells[0]
        first, second = ("target" if side.run or not side.claim else "replay" for side in self.sides)
        inputs, output = tuple(map(convert, arrays, domain.dtypes)), domain.output(rows[place], columns[place])
        return Example((0, 0), (np.zeros(0), np.zeros(0)), results, (first, second), inputs=inputs, output=output)
