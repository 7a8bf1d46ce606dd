"""Which elements of the operands feed each output, where einsum can say it. `strand_wiring.py` has all other cases.

Whatever the ranks of its arrays, a reduction is seen as a grid of outputs. Term k of the output at (row, column) is
x[row, k] * y[column, k]. For "hik,kj->hij" at the sizes h=2, i=3, k=100 and j=5:

    rows     h and i, 6 in all      a  (2, 3, 100)  seen as  6 x 100
    columns  j                      b  (100, 5)     seen as  5 x 100
    leaves   k                 result  (2, 3, 5)    seen as  6 x 5

An axis that both factors and the result have is a batch. It counts among the rows, and each batch has its own y.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from fprev.model.numerics.formats import Array, Bools
from fprev.model.problem.operands import Operands
from fprev.model.problem.reductions import Reduction
from fprev.model.problem.scale_tiles import ScaleTiles
from fprev.model.problem.strands import ABSENT, Gaps, Roles


class Bias(StrEnum):
    """The shape of an accumulator or bias, which is the last leaf."""

    FULL = "full"  #: like the result
    ROW = "row"  #: one value for each column, as in a linear layer


class Direction(IntEnum):
    """A term's position has a number in each."""

    ROW = 0
    COLUMN = 1
    LEAF = 2


class Coordinate(NamedTuple):
    """An index along one axis of an array: ``position[direction] // divisor``, modulo ``modulus`` if there is one."""

    direction: Direction
    divisor: int
    modulus: int | None


class IndexTerm(NamedTuple):
    """One addend of a flat index: a sum of coordinates times strides, or else the entry of a table at that place."""

    strides: Sequence[tuple[Coordinate, int]]
    table: Array | None = None


class Port:
    """An operand or the result. It can be seen as a matrix, whose lines run ``along`` some of its axes."""

    def __init__(
        self, name: str, axes: str, along: str, lines: str, sizes: Mapping[str, int], at: Mapping[str, Coordinate]
    ) -> None:
        self.name = name
        self.shape = tuple(sizes[axis] for axis in axes)
        self.coordinates = tuple(at[axis] for axis in axes)
        self._groups = [tuple(sizes[axis] for axis in group) for group in (lines, along)]
        self.matrix_shape = math.prod(self._groups[0]), math.prod(self._groups[1])
        self._to_matrix = tuple(axes.index(axis) for axis in lines + along)
        self._from_matrix = tuple((lines + along).index(axis) for axis in axes)

    def matrix(self, array: Array) -> Array:
        return array.reshape(self.shape).transpose(self._to_matrix).reshape(self.matrix_shape)

    def array(self, matrix: Array) -> Array:
        """The other way. A single row or column stands for all, and then the array has to be broadcast."""
        lines, along = (
            group if size > 1 else (1,) * len(group) for group, size in zip(self._groups, matrix.shape, strict=True)
        )
        return matrix.reshape(lines + along).transpose(self._from_matrix)

    def index(self, *position: Any) -> tuple[Any, ...]:
        """Of the elements at these rows, columns and leaves, which are numbers or arrays."""
        index = []
        for direction, divisor, modulus in self.coordinates:
            value = position[direction] if divisor == 1 else position[direction] // divisor
            index.append(value % modulus if modulus else value)
        return tuple(index)

    def position(self, index: tuple[Any, ...]) -> list[Any]:
        """The first row, column and leaf that use an element."""
        position: list[Any] = [0] * len(Direction)
        for value, (direction, divisor, _) in zip(index, self.coordinates, strict=True):
            position[direction] = position[direction] + value * divisor
        return position


class Input(Protocol):
    """An array that a target takes."""

    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


class ResultPort(Protocol):
    """Converts between the result's own axes, and the grid of rows and columns."""

    shape: tuple[int, ...]
    matrix_shape: tuple[int, int]

    def matrix(self, array: Array) -> Array: ...

    def array(self, matrix: Array) -> Array: ...

    def index(self, row: Any, column: Any, /) -> tuple[Any, ...]: ...

    def position(self, index: tuple[Any, ...]) -> list[Any]: ...


class Wiring(ABC):
    """Which elements of the operands feed each output. Elements are named by their flat index in C order."""

    operands: Sequence[Input]  #: in the order in which a target takes them
    roles: Roles
    result: ResultPort
    length: int  #: the most terms that an output can have, apart from a bias
    has_columns: bool
    #: What a row and a column of the grid are called, unless they mean nothing to users.
    line_nouns: tuple[str, str] | None = None
    scales: Sequence[Port] = ()
    #: The rows, the columns and the leaves that share a scale.
    scale_spans: tuple[int, int, int]
    gaps = Gaps.SKIPPED
    has_gaps = False
    #: The last axis of these inputs, and of such a result, holds the two parts of complex numbers.
    complex_inputs: tuple[int, ...] = ()
    complex_result = False
    #: A target that was given only its inputs has no terms, until calls have shown them.
    is_known = True
    #: Whether any row or column can take the values of any other, so that a check can draw all of them from a few.
    can_pool = False

    def __new__(cls, *arguments: Any) -> Any:  # TRANSITIONAL
        return super().__new__(EinsumWiring if cls is Wiring else cls)

    @property
    def grid(self) -> tuple[int, int]:
        return self.result.matrix_shape

    @abstractmethod
    def x_of(self, rows: Array) -> Array:
        """For each of these rows, the element of x in each leaf, or ``ABSENT``."""

    @abstractmethod
    def y_of(self, rows: Array, columns: Array) -> Array:
        """For each of these outputs, the element of y in each leaf, or ``ABSENT``."""

    @abstractmethod
    def terms(self, row: int, column: int) -> list[Array]:
        """For each operand, its element in each leaf that one output has, or ``ABSENT``. A bias is the last leaf."""

    @abstractmethod
    def gather(self, arrays: Sequence[Array]) -> Operands:
        """The operands as rows and columns of terms. Each array has its operand's shape, and all have one dtype."""

    @abstractmethod
    def index_terms(self, part: str) -> list[IndexTerm]:
        """The addends of the flat index of "x", "y", "bias", "scale_a", "scale_b" or "outputs", for use in code.

        An entry of ``ABSENT`` means no element. Those of "negated" add up to the times that a term's sign is turned.
        """

    def negated_of(self, rows: Array) -> Bools | None:
        """For each of these rows, the leaves whose sign is turned; or None if no row has any."""
        return None

    @cached_property
    def pattern_of_row(self) -> tuple[Array, Bools]:
        """Each row's pattern, and the leaves that each pattern has. Rows that lack the same leaves share one."""
        return np.broadcast_to(0, self.grid[:1]), np.broadcast_to(True, (1, self.length))

    @property
    def term_counts(self) -> Array:
        """The number of terms in each row, apart from a bias."""
        patterns, present = self.pattern_of_row
        return np.asarray(present.sum(axis=1)[patterns])

    @property
    def has_terms(self) -> Bools:
        return self.term_counts > 0

    def present(self, row: int) -> Array:
        """The leaves that a row has, apart from a bias."""
        return np.arange(self.length)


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
