"""Outputs whose windows overlap cannot all be given the same terms. Those of one *colour* can, as in graph colouring.

Within a colour, each element is the same leaf in every output that takes it. A 3x3 convolution has nine colours, and
a running sum one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fprev.model.numerics.formats import Array, Bools, Floats
from fprev.model.problem.domain import Domain
from fprev.model.problem.strand_wiring import StrandWiring
from fprev.model.problem.strands import ABSENT, Strand, Wired

#: Colours that repeat along a strand are found quickly. A wider kernel's are found line by line.
_LONGEST_PERIOD = 32


def with_op(domain: Domain, **changes: Any) -> Domain:
    """A domain that was given as inputs, with more of what has been found of its op."""
    assert isinstance(domain.op, Wired)
    return domain.wired_as(replace(domain.op, **changes))


@dataclass(frozen=True)
class Colour:
    """Some rows of one colour, with the leaf that each of their elements is."""

    domain: Domain
    x_elements: Array
    x_leaves: Array
    x_signs: Floats
    y_elements: Array
    y_leaves: Array

    def arrays(self, x: Array, y: Array) -> list[Array]:
        """The operands that give each of its outputs this dot product, with any bias last in x."""
        roles = self.domain.wiring.roles
        arrays = [np.zeros(shape if it in roles[:2] else ()) for it, shape in enumerate(self.domain.operand_shapes)]
        arrays[roles.x].reshape(-1)[self.x_elements] = x[self.x_leaves] * self.x_signs
        if roles.y is not None:
            arrays[roles.y].reshape(-1)[self.y_elements] = y[self.y_leaves]
        if roles.bias is not None:
            arrays[roles.bias][...] = x[-1]
        return arrays


class Colouring:
    """The windows of a domain whose wiring is made of strands."""

    def __init__(self, domain: Domain) -> None:
        assert isinstance(domain.wiring, StrandWiring)
        self.domain = domain
        self.wiring = domain.wiring

    @property
    def has_second_factor(self) -> bool:
        """Whether y multiplies x. If a map takes their difference, y is left at zero."""
        return self.wiring.roles.y is not None and not self.domain.graph.term

    @cached_property
    def colour_of_row(self) -> Array:
        return self.wiring.rows_by([_colours_of_lines(strand)[:, None] for strand in self.wiring.strands])[0]

    def rows_of_each(self, outputs: Bools) -> list[Array]:
        """The rows that have terms and some of these outputs, colour by colour."""
        rows = np.flatnonzero(outputs.any(axis=1) & self.wiring.has_terms)
        colours = self.colour_of_row[rows]
        return [rows[colours == each] for each in np.unique(colours)]

    def rows_like(self, row: int) -> Bools:
        """The rows that have this one's colour and its leaves."""
        patterns, colours = self.wiring.pattern_of_row[0], self.colour_of_row
        return np.asarray((patterns == patterns[row]) & (colours == colours[row]))

    def colour(self, rows: Array) -> Colour:
        wiring = self.wiring
        length = self.domain.length
        x_elements, x_places = _first_places(wiring.x_of(rows))
        negated = wiring.negated_of(rows)
        signs = np.ones(len(x_places)) if negated is None else np.where(negated.flat[x_places], -1.0, 1.0)
        y_elements, y_places = x_elements[:0], x_places[:0]
        if self.has_second_factor:
            patterns, present = wiring.pattern_of_row
            kinds = wiring.batch_of_row[0][rows] * len(present) + patterns[rows]
            y_elements, y_places = _first_places(self.y_table(rows, kinds, np.arange(self.domain.grid[1])))
        return Colour(self.domain, x_elements, x_places % length, signs, y_elements, y_places % length)

    def y_table(self, rows: Array, kinds: Array, columns: Array) -> Array:
        """The elements of y, by kind of row, column and leaf. Rows of one kind take the same."""
        some = rows[np.unique(kinds, return_index=True)[1]]
        table = self.wiring.y_of(some.repeat(len(columns)), np.tile(columns, len(some)))
        return table.reshape(len(some), len(columns), -1)


def _first_places(table: Array) -> tuple[Array, Array]:
    """The elements that a table lists, each with one of its flat places."""
    places = np.full(table.max() + 2, -1)  # the last is that of ABSENT
    places[table.ravel()] = np.arange(table.size)
    elements = np.flatnonzero(places[:-1] >= 0)
    return elements, places[elements]


def _uses(strand: Strand) -> tuple[Array, Array]:
    """For each line, its elements of both factors, numbered together, and the use that it makes of each."""
    entries = np.broadcast_to(np.arange(strand.x.shape[1]), strand.x.shape)
    x_uses = 2 * entries + (0 if strand.negated is None else strand.negated)
    if strand.y is None:
        return strand.x, x_uses
    y_elements = np.where(strand.x == ABSENT, ABSENT, strand.y + strand.x.max() + 1)
    return np.hstack([strand.x, y_elements]), np.hstack([x_uses, entries])


def _colours_of_lines(strand: Strand) -> Array:
    elements, uses = _uses(strand)
    taken = np.empty(elements.max() + 2, np.intp)  # the last place is that of ABSENT

    def agree(lines: slice) -> bool:
        taken[elements[lines]] = uses[lines]
        return bool(((taken[elements[lines]] == uses[lines]) | (elements[lines] == ABSENT)).all())

    for period in range(1, _LONGEST_PERIOD + 1):
        if all(agree(slice(first, None, period)) for first in range(period)):
            return np.arange(len(elements)) % period
    colours = np.full(len(elements), -1)
    while len(left := np.flatnonzero(colours < 0)):
        colour = colours.max() + 1
        taken[:] = -1
        for line in left.tolist():
            earlier = taken[elements[line]]
            if ((earlier < 0) | (earlier == uses[line]) | (elements[line] == ABSENT)).all():
                taken[elements[line]] = uses[line]
                colours[line] = colour
    return colours
