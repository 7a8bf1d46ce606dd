"""Which elements of the operands feed each output.

Whatever the ranks of its arrays, a reduction is seen as a grid of outputs, each with a line of terms. `Wiring` is the
interface. Behind it are `einsum_wiring.py`, for what subscripts can state, and `strand_wiring.py` for all else.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from fprev.model.numerics.formats import Array, Bools, Ints
from fprev.model.problem.operands import Operands
from fprev.model.problem.strands import Gaps, Roles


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

    @abstractmethod
    def stencil(self, rows: Array) -> tuple[Ints, Array]:
        """``x_of`` in short: a table, and starts. Each start plus each of the table's lines gives a row, in turn."""

    def x_at(self, rows: Array, leaf: int) -> Array:
        """One column of ``x_of``."""
        return self.x_of(rows)[:, leaf]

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
