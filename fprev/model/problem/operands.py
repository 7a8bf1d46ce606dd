"""A call's arrays as rows and columns of terms, which is how the compiled core reads them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fprev.model.numerics.formats import FLOAT32, FLOAT64, Array, Format, convert, widen

if TYPE_CHECKING:
    from fprev.model.problem.domain import Domain

#: The rows and the columns of some outputs.
Cells = tuple[Array, Array]
_FIELDS = {"a": "x", "b": "y", "c": "bias", "scale_a": "x_scales", "scale_b": "y_scales"}


def carrier_of(domain: Domain) -> Format:
    """The narrower of the two types that the compiled core reads, if it holds the operands."""
    return FLOAT32 if all(map(FLOAT32.holds, domain.dtypes)) else FLOAT64


def _in_whole_steps(array: Array) -> Array:
    """The core counts strides in elements. Those of a field in packed records are no whole number of them."""
    return array.copy() if any(stride % array.itemsize for stride in array.strides) else array


@dataclass(frozen=True)
class Operands:
    """Each factor with the summed dimension last: x is M x K, y is N x K, and the bias M x N.

    They are float32 or float64, x and y alike, with any strides.
    """

    x: Array
    y: Array | None = None
    bias: Array | None = None
    x_scales: Array | None = None
    y_scales: Array | None = None
    #: The rows fall into this many equal runs, and y has N lines for each.
    batches: int = 1
    #: The terms that share a scale. Scales have a line for each row or column, even where those share them.
    scale_span: int = 1
    #: In place of equal runs.
    batch_of_row: Array | None = None

    @staticmethod
    def of(domain: Domain, arrays: Sequence[Array]) -> Operands:
        """From arrays as a target takes them, or that broadcast to those."""
        carrier = carrier_of(domain)
        whole = []
        for operand, array in zip(domain.wiring.operands, arrays, strict=True):
            carried = _in_whole_steps(convert(array, carrier, order="K"))
            whole.append(carried if carried.shape == operand.shape else np.broadcast_to(carried, operand.shape))
        return domain.wiring.gather(whole).mapped(domain)

    def mapped(self, domain: Domain) -> Operands:
        """The factors that the domain's graph makes of these elements. With any map, each row has its own."""
        if not domain.graph.term:
            return self
        y = None if self.y is None else self.y[self._batch_of(np.arange(len(self.x)))]
        factors = domain.graph.factors(self.x, y, domain.factor_dtypes[0])
        x, *others = (convert(each, carrier_of(domain)) for each in factors)
        return Operands(x, others[0], batches=len(x)) if others else Operands(x)

    @staticmethod
    def of_dots(domain: Domain, x: Array, y: Array) -> Operands:
        """x and y have a row for each input, and a column for each leaf. A bias is in x. Input i is output (i, i)."""
        domain, (x, y) = domain.plain, np.atleast_2d(x, y)
        first, second = x[:, : domain.length], y[:, : domain.length] if domain.has_products else None
        if not domain.bias:
            return Operands(first, second)
        bias = x[:, -1] if domain.einsum.rows_share_the_bias else x[:, -1:]
        return Operands(first, second, np.broadcast_to(bias, (len(x), 1 if second is None else len(second))))

    def arrays(self, domain: Domain) -> list[Array]:
        """As a target takes them, apart from their dtypes. A single line stands for all, by broadcasting."""
        steps = dict(zip(domain.einsum.scales, domain.einsum.scale_spans, strict=False))
        return [
            port.array(getattr(self, _FIELDS[port.name])[:: steps.get(port, 1)][: port.matrix_shape[0]])
            for port in domain.einsum.operands
        ]

    def picked(self, rows: Array, columns: Array, batches: int) -> Operands:
        """With these of its rows and columns, which may repeat. Every batch has the same y."""
        lines = {"x": rows, "x_scales": rows, "y": np.tile(columns, batches), "y_scales": columns}
        matrices = {name: whole[some] for name, some in lines.items() if (whole := getattr(self, name)) is not None}
        if self.bias is not None:
            matrices["bias"] = self.bias[rows][:, columns]
        return Operands(**matrices, batches=batches, scale_span=self.scale_span)

    @property
    def grid(self) -> tuple[int, int]:
        return len(self.x), 1 if self.y is None else len(self.y) // self.batches

    def all_cells(self) -> Cells:
        rows, columns = np.indices(self.grid).reshape(2, -1)
        return rows, columns

    def diagonal(self) -> Cells:
        rows = np.arange(len(self.x))
        return rows, np.zeros_like(rows) if self.y is None else rows

    def y_lines(self, rows: Array, columns: Array) -> Array:
        """For each of these outputs, the line of y that it takes."""
        if self.batches == 1:
            return columns
        return np.asarray(self._batch_of(rows) * self.grid[1] + columns)

    def _batch_of(self, rows: Array) -> Array:
        return rows // (len(self.x) // self.batches) if self.batch_of_row is None else self.batch_of_row[rows]

    def by_batch(self, rows: Array) -> Iterator[tuple[Array, Operands]]:
        """The places of those of these rows that are in each batch, with operands that have only its y."""
        batches, width = self._batch_of(rows), self.grid[1]
        order = np.argsort(batches, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(batches[order])) + 1) if len(rows) else ():
            first = int(batches[places[0]]) * width
            y = None if self.y is None else self.y[first : first + width]
            yield places, replace(self, y=y, batches=1, batch_of_row=None)

    def for_the_core(self, rows: Array, columns: Array) -> Iterator[tuple[Any, Operands, Array, Array]]:
        """Some of these outputs at a time: their places, and operands, rows and lines of y that the core can read.

        It looks a bias up by the line of y.
        """
        if self.batches == 1 or self.bias is None:
            yield slice(None), self, rows, self.y_lines(rows, columns)
        elif self.grid[1] == 1:
            bias = np.broadcast_to(self.bias, (len(self.x), self.batches))
            yield slice(None), replace(self, bias=bias), rows, self.y_lines(rows, columns)
        else:
            yield from ((places, own, rows[places], columns[places]) for places, own in self.by_batch(rows))

    def summed(self, x: Array, y: Array | None) -> Array:
        """For matrices shaped as this x and y: each output's sum of terms, in whatever order the host adds."""
        if y is None:
            return np.asarray(x.sum(axis=1, keepdims=True))
        if self.batch_of_row is not None and self.grid[1] == 1:
            return np.asarray(np.einsum("rk,rk->r", x, y[self.batch_of_row])[:, None])
        if self.batch_of_row is not None:
            sums = np.empty(self.grid, x.dtype)
            for rows, own in replace(self, y=y).by_batch(np.arange(len(x))):
                sums[rows] = x[rows] @ np.transpose(own.y)  # type: ignore[arg-type]
            return sums
        x, y = (each.reshape(self.batches, -1, each.shape[1]) for each in (x, y))
        return np.asarray(x @ y.swapaxes(1, 2)).reshape(self.grid)

    def as_plain_float64(self) -> Operands:
        """With any scales applied, which is exact, since elements and scales are both narrow."""
        x, y, bias = (None if each is None else widen(each) for each in (self.x, self.y, self.bias))
        assert x is not None
        if y is None or self.x_scales is None or self.y_scales is None:
            return Operands(x, y, bias, batches=self.batches, batch_of_row=self.batch_of_row)
        blocks = np.arange(x.shape[1]) // self.scale_span
        with np.errstate(all="ignore"):
            return Operands(x * widen(self.x_scales)[:, blocks], y * widen(self.y_scales)[:, blocks], bias)
