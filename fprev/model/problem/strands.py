"""A reduction that was found from outside, as data: which elements of which inputs make each output's terms.

Its axes fall into independent **strands**. A strand has a line for each of its positions in the result, and lists
along that line what it adds to the flat index of each term's elements. An output takes one line of every strand, and
a term one entry of each of those lines. A padded convolution has five:

    image            lines 0..N-1, one entry     moves x and the result
    output channel   lines 0..O-1, one entry     moves y and the result
    input channel    one line, C entries         moves x and y
    row, column      a line for each output row or column, with an entry for each of the kernel's

An entry that falls outside the input is ``ABSENT``. A sparse product is a single strand, which lists everything.
"""

import hashlib
import json
import math
import string
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Array, Bools
from fprev.model.problem.graph import Graph
from fprev.model.problem.maps import Map

ABSENT = -1
#: What expressions and sweeps call the inputs.
INPUT_LETTERS = "xyzuvw"


class Gaps(StrEnum):
    """What a target makes of a term that is absent, which shows only in zeros' signs and beside infinities."""

    SKIPPED = "skipped"
    ZERO = "zero"  #: a term of +0
    PADDED = "padded"  #: +0 times the second factor, as if the first were padded


class Roles(NamedTuple):
    """Which of the inputs is each operand."""

    x: int = 0
    y: int | None = None
    bias: int | None = None


@dataclass(frozen=True, eq=False)
class Strand:
    outputs: Array  #: for each line
    x: Array  #: lines by entries
    y: Array | None = None  #: likewise. It may go on where x is absent, for the sake of ``Gaps.PADDED``
    bias: Array | None = None  #: for each line
    negated: Bools | None = None  #: the entries that turn a term's sign, as in the real part of a complex product

    @property
    def tables(self) -> dict[str, Array]:
        return {name: table for name, table in vars(self).items() if table is not None}


@dataclass(frozen=True, eq=False)
class Wired:
    """The op of a target that was given by its inputs.

    Its domain's shape is the sizes of all the inputs' axes, one input after another.
    """

    ranks: tuple[int, ...]
    result_shape: tuple[int, ...] = ()
    #: In the order in which their entries count the leaves, the slowest first. There are none until they are found.
    strands: tuple[Strand, ...] = field(default=(), repr=False)
    roles: Roles = field(default_factory=Roles)
    #: The map whose values are added. It is applied to x, or where there is a y, to x - y rounded to their dtype.
    term: Map | None = None
    gaps: Gaps = Gaps.SKIPPED
    #: The last axis of these inputs, and of such a result, holds the two parts of complex numbers.
    complex_inputs: tuple[int, ...] = ()
    complex_result: bool = False

    across_ranks = False

    @cached_property
    def graph(self) -> Graph:
        return Graph.of_terms(self.term, has_y=self.roles.y is not None)

    @property
    def factors(self) -> int:
        return self.graph.factor_count

    @property
    def dimensions(self) -> tuple[str, ...]:
        return tuple(f"{INPUT_LETTERS[number]}{axis}" for number, rank in enumerate(self.ranks) for axis in range(rank))

    @property
    def shape_template(self) -> str:
        return ", ".join("x".join(["{}"] * rank) or "()" for rank in self.ranks)

    @property
    def input_names(self) -> str:
        """In files of arrays."""
        return string.ascii_lowercase[: len(self.ranks)]

    def input_shapes(self, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        ends = np.cumsum(self.ranks).tolist()
        return [shape[end - rank : end] for rank, end in zip(self.ranks, ends, strict=True)]

    @property
    def length(self) -> int:
        return math.prod(strand.x.shape[1] for strand in self.strands)

    @property
    def has_gaps(self) -> bool:
        return any((strand.x == ABSENT).any() for strand in self.strands)

    @property
    def is_complex(self) -> bool:
        return bool(self.complex_inputs or self.complex_result)

    def with_gaps(self, gaps: Gaps) -> "Wired":
        return replace(self, gaps=gaps)

    @cached_property
    def signature(self) -> str:
        """A hash that is equal for two that take the same terms into each output. Fingerprints hold it."""
        term = self.term and self.term.name
        head = self.ranks, self.result_shape, self.roles, term, self.complex_inputs, self.complex_result
        digest = hashlib.sha256(json.dumps(head).encode())
        for strand in self.strands:
            for name, table in strand.tables.items():
                digest.update(f"{name}{table.shape}".encode() + table.astype("<i8").tobytes())
        return digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Wired) and (self.signature, self.gaps) == (other.signature, other.gaps)

    def __hash__(self) -> int:
        return hash(self.signature)

    def __str__(self) -> str:
        return "reduction"
