"""The wiring of a reduction that einsum can state. `strand_wiring.py` has all other cases.

Whatever the ranks of its arrays, a reduction is seen as a grid of outputs. Term k of the output at (row, column) is
x[row, k] * y[column, k]. For "hik,kj->hij" at the sizes h=2, i=3, k=100 and j=5:

    rows     h and i, 6 in all      a  (2, 3, 100)  seen as  6 x 100
    columns  j                      b  (100, 5)     seen as  5 x 100
    leaves   k                 result  (2, 3, 5)    seen as  6 x 5

An axis that both factors and the result have is a batch. It counts among the rows, and each batch has its own y.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import Array, Ints
from fprev.model.problem.operands import Operands
from fprev.model.problem.reductions import Reduction
from fprev.model.problem.scale_tiles import ScaleTiles
from fprev.model.problem.strands import ABSENT, Roles
from fprev.model.problem.wiring import Bias, Coordinate, Direction, IndexTerm, Port, Wiring


class EinsumWiring(Wiring):
    """A reduction at one shape, with any bias, and any scale operands. Each of its arrays can be seen as a matrix."""

    operands: Sequence[Port]
    result: Port
    line_nouns: tuple[str, str]

    def __init__(
        self, reduction: Reduction, shape: tuple[int, ...], bias: Bias | None, tiles: ScaleTiles | None
    ) -> None:
        sizes = dict(zip(reduction.axes, shape, strict=True))
        x, y, *_ = *reduction.factor_axes, ""
        result = reduction.result_axes
        leaves = "".join(axis for axis in x if axis not in result)
        batch = "".join(axis for axis in result if axis in x and axis in y)
        rows = batch + "".join(axis for axis in result if axis in x and axis not in y)
        columns = "".join(axis for axis in result if axis not in x)
        at = _coordinates((rows, columns, leaves), sizes)

        self.result = Port("result", result, columns, rows, sizes, at)
        self.has_columns = bool(columns)
        self.line_nouns = reduction.line_nouns or (f"{rows} position", f"{columns} position")
        self.length = math.prod(sizes[axis] for axis in leaves)
        self.batches = math.prod(sizes[axis] for axis in batch)
        #: For each dimension of the shape: what it counts.
        self.counted = [at[axis].direction for axis in reduction.axes]

        factors = [("a", x, rows), ("b", y, batch + columns)][: reduction.factors]
        self.factors = [Port(name, axes, leaves, lines, sizes, at) for name, axes, lines in factors]
        self.bias = None
        if bias is Bias.FULL:
            self.bias = Port("c", result, columns, rows, sizes, at)
        elif bias is Bias.ROW:
            self.bias = Port("c", columns, columns, "", sizes, at)
        self.scales = []
        self.scale_spans = *self.grid, self.length
        if tiles:
            innermost, wanted = (rows[-1], columns[-1], leaves[-1]), (tiles.rows, tiles.columns, tiles.terms)
            spans = [min(span or sizes[axis], sizes[axis]) for axis, span in zip(innermost, wanted, strict=True)]
            for direction, axis, span in zip(Direction, innermost, spans, strict=True):
                sizes[axis] = math.ceil(sizes[axis] / span)
                at[axis] = Coordinate(direction, span, at[axis].modulus and sizes[axis])
            self.scale_spans = spans[0], spans[1], spans[2]
            self.scales = [Port(f"scale_{name}", axes, leaves, lines, sizes, at) for name, axes, lines in factors]
        self.operands = [*self.factors, *filter(None, [self.bias]), *self.scales]
        # Batches would have to share their columns, and scales may be shared among lines.
        self.can_pool = self.batches == 1 and not self.scales
        self.roles = Roles(0, 1 if y else None, len(factors) if bias else None)

    def x_of(self, rows: Array) -> Array:
        return self._elements(self.factors[0], rows, np.zeros_like(rows))

    def stencil(self, rows: Array) -> tuple[Ints, Array]:
        x = self.factors[0]
        starts = np.ravel_multi_index(np.broadcast_arrays(rows, *x.index(rows, 0, 0))[1:], x.shape)
        return self.x_of(np.zeros(1, int)).astype(np.int32), np.asarray(starts, np.int64)

    def y_of(self, rows: Array, columns: Array) -> Array:
        return self._elements(self.factors[1], rows, columns)

    def _elements(self, port: Port, rows: Array, columns: Array) -> Array:
        position = np.broadcast_arrays(rows[:, None], columns[:, None], np.arange(self.length))
        return np.asarray(np.ravel_multi_index(port.index(*position), port.shape))

    def terms(self, row: int, column: int) -> list[Array]:
        leaves, found = np.arange(self.length + (self.bias is not None)), []
        for port in self.operands:
            index = port.index(row, column, np.minimum(leaves, self.length - 1))
            flat = np.ravel_multi_index(index, port.shape) if index else 0
            found.append(np.where((leaves == self.length) == (port is self.bias), flat, ABSENT))
        return found

    def gather(self, arrays: Sequence[Array]) -> Operands:
        matrices = [port.matrix(array) for port, array in zip(self.operands, arrays, strict=True)]
        x, y, bias = (None if number is None else matrices[number] for number in self.roles)
        assert x is not None
        gathered = Operands(x, y, None if bias is None else np.broadcast_to(bias, self.grid), batches=self.batches)
        if not self.scales:
            return replace(gathered, scale_span=self.length)
        row_span, column_span, leaf_span = self.scale_spans
        x_scales = matrices[-2][np.arange(self.grid[0]) // row_span]
        y_scales = matrices[-1][np.arange(self.grid[1]) // column_span]
        return replace(gathered, x_scales=x_scales, y_scales=y_scales, scale_span=leaf_span)

    def index_terms(self, part: str) -> list[IndexTerm]:
        ports = {"x": self.factors[0], "y": self.factors[-1], "bias": self.bias, "outputs": self.result}
        ports |= {port.name: port for port in self.scales}
        if not (port := ports.get(part)):
            return []
        moving = [axis for axis, size in enumerate(port.shape) if size > 1]
        return [IndexTerm([(port.coordinates[axis], math.prod(port.shape[axis + 1 :])) for axis in moving])]

    @property
    def rows_share_the_bias(self) -> bool:
        return self.bias is not None and self.bias.matrix_shape != self.grid


def _coordinates(groups: tuple[str, str, str], sizes: Mapping[str, int]) -> dict[str, Coordinate]:
    """Rows, columns and leaves each count through their axes in C order."""
    found = {}
    for direction, axes in zip(Direction, groups, strict=True):
        for rank, axis in enumerate(axes):
            divisor = math.prod(sizes[later] for later in axes[rank + 1 :])
            found[axis] = Coordinate(direction, divisor, sizes[axis] if rank else None)
    return found
