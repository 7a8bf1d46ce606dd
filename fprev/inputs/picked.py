"""Inputs whose rows and columns are drawn from a pool of a few, so that a small table gives every output."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fprev.model.numerics.formats import Array, convert
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Operands, carrier_of
from fprev.model.summation.evidence import sample_operands, sample_values

#: With this many places for each line, independent draws leave none out, and are quicker than a shuffle.
_AMPLE_PLACES = 64


@dataclass(frozen=True)
class Picked:
    """Output (i, j) takes row ``rows[i]`` and column ``columns[j]`` of the ``lines``."""

    lines: Operands
    rows: Array
    columns: Array

    @property
    def is_pooled(self) -> bool:
        return self.lines.grid != (len(self.rows), len(self.columns))

    def arrays(self, domain: Domain) -> list[Array]:
        """The operands as a target takes them, apart from their dtypes. They may need broadcasting."""
        if self.lines.grid == (1, 1) or self.lines.batches > 1:
            return self.lines.arrays(domain)
        return self.lines.picked(self.rows, self.columns, domain.einsum.batches).arrays(domain)

    def used(self) -> Operands:
        """Each line that some output takes, once."""
        return self.lines.picked(np.unique(self.rows), np.unique(self.columns), 1)

    def spread(self, table: Array) -> Array:
        """A value for each output, from a table of one for each pair of lines."""
        return table.take(self.columns, axis=1).take(self.rows, axis=0)


def random_pick(random: np.random.Generator, places: int, lines: int) -> Array:
    """A line for each place. All are used if there is room, and two places share one at most once in ``lines``."""
    if lines == 1:
        return np.zeros(places, np.intp)
    return random.integers(lines, size=places) if places > _AMPLE_PLACES * lines else random.permutation(places) % lines


def parting_picks(random: np.random.Generator, places: int, lines: int) -> Iterator[Array]:
    """Picks in at least one of which any two places take different lines. They are digits of shuffled numbers."""
    numbers = random.permutation(places)
    while True:
        numbers, digits = np.divmod(numbers, lines)
        yield digits
        if not numbers.any():
            return


def lines_of(
    domain: Domain, rows: Array, columns: Array, values: Callable[[int, tuple[Array, ...]], Array]
) -> Operands:
    """These rows and columns alone. ``values`` gives an operand's elements, at indices that broadcast."""
    wiring = domain.einsum
    leaves = np.arange(domain.length)

    def matrix(operand: int, *position: Any) -> Array:
        return np.atleast_2d(convert(values(operand, wiring.operands[operand].index(*position)), carrier_of(domain)))

    x = matrix(0, rows[:, None], 0, leaves)
    y = matrix(1, 0, columns[:, None], leaves) if domain.has_products else None
    if not domain.bias:
        return Operands(x, y)
    return Operands(x, y, np.broadcast_to(matrix(domain.factors, rows[:, None], columns, 0), (len(rows), len(columns))))


def sampled_lines(domain: Domain, seed: int, rows: Array, columns: Array) -> Operands:
    """These rows and columns of a recorded input. They ascend, and are all there are unless the wiring can pool."""
    if (len(rows), len(columns)) == domain.grid:
        return Operands.of(domain, sample_operands(domain, seed))

    def values(operand: int, index: tuple[Array, ...]) -> Array:
        shape, _, format = domain.operands[operand]
        return sample_values(seed, operand, np.atleast_1d(np.ravel_multi_index(index, shape)), format)

    return lines_of(domain, rows, columns, values)
