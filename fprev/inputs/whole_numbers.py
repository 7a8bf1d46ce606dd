"""Operands of random whole numbers.

Those add up exactly in any order, so the host's matrix product says what each output must be. A large grid draws its
rows and columns from a pool, afresh in each round, which keeps that product small.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fprev.inputs.picked import Picked, lines_of, random_pick
from fprev.model.numerics.formats import FLOAT32, Array, Floats, convert
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Operands

#: One misplaced element escapes all the rounds once in 2^this.
_BITS_OF_EVIDENCE = 20
#: With this many values and lines, three or four rounds give that evidence.
_MOST_MAGNITUDE = 64
_MOST_LINES = 128


@dataclass(frozen=True)
class WholeNumbers:
    domain: Domain
    #: Terms that are non-zero in one input. A long sum takes several, to keep its total within the result's bits.
    window: int
    largest: int = 1
    bias_weight: float = 1.0  #: in the totals, beside terms of weight 1

    @staticmethod
    def within(domain: Domain, precision: int, input_precision: int = 0) -> "WholeNumbers":
        """Numbers of ``input_precision`` bits, whose sums stay below 2^precision by four standard deviations."""
        variance = 4.0 ** (min(precision, FLOAT32.precision) - 2)
        if domain.wiring.scales:
            variance /= 16  # each of a term's two scales may double it
        largest: int = min(_MOST_MAGNITUDE, 2**input_precision)
        while largest > 1 and domain.leaves * largest ** (2 * domain.factors) > variance:
            largest //= 2
        return WholeNumbers(domain, max(1, int(variance)), largest)

    @property
    def _pool(self) -> tuple[int, int]:
        rows, columns = self.domain.grid
        return (min(rows, _MOST_LINES), min(columns, _MOST_LINES)) if self.domain.wiring.can_pool else (rows, columns)

    def pooled(self, random: np.random.Generator) -> Iterator[tuple[Picked, Floats]]:
        """Enough inputs to show one misplaced element, each with the exact total for each pair of its lines."""
        # An element passes for another if it drew the same value, or its line drew the same one of the pool.
        same_value = 1 / (2 if self.domain.wiring.scales else 2 * self.largest)
        same_line = 0 if self._pool == self.domain.grid else 1 / _MOST_LINES
        for _ in range(math.ceil(_BITS_OF_EVIDENCE / -math.log2(same_line + (1 - same_line) * same_value))):
            yield from self._one_round(random)

    def pooled_with_nans(self, random: np.random.Generator) -> Iterator[tuple[Picked, Floats]]:
        """Inputs with NaN in half of each operand in turn. Only so does a stray element of weight zero show."""
        domain = self.domain
        if domain.grid == (1, 1):
            return
        clean, _ = next(self._one_round(random))
        lines = clean.lines
        # A factor's lines feed outputs of their own, and so does each element of a bias.
        shapes = {"x": (len(lines.x), 1)}
        if lines.y is not None:
            shapes["y"] = len(lines.y), 1
        if domain.bias:
            shapes["bias"] = (1, lines.grid[1]) if domain.einsum.rows_share_the_bias else lines.grid
        for (name, shape), format in zip(shapes.items(), domain.dtypes, strict=True):
            if math.prod(shape) == 1 or not np.isnan(convert(np.nan, format)):
                continue
            half = random.permutation(math.prod(shape)).reshape(shape) % 2 == 0
            for chosen in (half, ~half):
                spoilt = replace(lines, **{name: np.where(chosen, np.nan, getattr(lines, name))})  # type: ignore[arg-type]
                yield replace(clean, lines=spoilt), self._totals(_plain(domain, spoilt), slice(None))

    def inputs(self, random: np.random.Generator) -> Iterator[tuple[list[Array], Floats]]:
        """A target's arrays, and each output's exact total."""
        return self._in_full(self.pooled(random))

    def with_nans(self, random: np.random.Generator) -> Iterator[tuple[list[Array], Floats]]:
        return self._in_full(self.pooled_with_nans(random))

    def _in_full(self, pooled: Iterable[tuple[Picked, Floats]]) -> Iterator[tuple[list[Array], Floats]]:
        formats = [format for _, _, format in self.domain.operands]
        for picked, totals in pooled:
            yield list(map(convert, picked.arrays(self.domain), formats)), picked.spread(totals)

    def _one_round(self, random: np.random.Generator) -> Iterator[tuple[Picked, Floats]]:
        domain = self.domain
        draw = partial(self._draw, random)
        rows, columns = map(np.arange, self._pool)
        if self._pool == domain.grid:
            indices = [np.indices(shape, sparse=True) for shape, _, _ in domain.operands]
            lines = Operands.of(domain, [draw(operand, index) for operand, index in enumerate(indices)])
        else:
            lines = lines_of(domain, rows, columns, draw)
            rows, columns = map(partial(random_pick, random), domain.grid, self._pool)
        plain = _plain(domain, lines)
        for start in range(0, domain.length, self.window):
            window = slice(start, start + self.window)
            x = np.zeros_like(lines.x)
            x[:, window] = lines.x[:, window]
            yield Picked(replace(lines, x=x), rows, columns), self._totals(plain, window)

    def _totals(self, plain: Operands, window: slice) -> Floats:
        totals = plain.summed(plain.x[:, window], None if plain.y is None else plain.y[:, window])
        return np.asarray(totals if plain.bias is None else totals + self.bias_weight * plain.bias, np.float64)

    def _draw(self, random: np.random.Generator, operand: int, index: tuple[Array, ...]) -> Array:
        is_scale = operand >= len(self.domain.dtypes)
        values = np.array([1, 2] if is_scale else np.r_[-self.largest : 0, 1 : self.largest + 1], np.float32)
        shape = np.broadcast_shapes(*map(np.shape, index))
        return np.asarray(values.take(random.integers(len(values), size=shape, dtype=np.uint8)))


def exact_total(domain: Domain, arrays: Sequence[Array], cell: tuple[int, int]) -> Floats:
    """The total of one output."""
    plain = _plain(domain, Operands.of(domain, arrays))
    row, column = cell
    terms = plain.x[row] if plain.y is None else plain.x[row] * plain.y[plain.y_lines(*map(np.array, cell))]
    return np.asarray(terms.sum() + (0 if plain.bias is None else plain.bias[row, column]), np.float64)


def _plain(domain: Domain, operands: Operands) -> Operands:
    return operands.as_plain_float64() if domain.wiring.scales else operands
