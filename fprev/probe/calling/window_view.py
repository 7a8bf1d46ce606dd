"""A few windows that share no element and have the same leaves, seen as a plain sum or product."""

import math
from typing import Any

import numpy as np

from fprev.model.numerics.formats import Array, Bools, convert
from fprev.model.problem.complex_parts import as_reals
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import AnyOp, Op, parse_op
from fprev.model.problem.wiring import Bias
from fprev.model.summation.pruning import lifted
from fprev.model.summation.record import OutputClass
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.colours import Colouring
from fprev.probe.calling.views import View

#: More would save hardly a call, and each call would cost more to set up.
_MOST_ROWS, _MOST_COLUMNS = 256, 1024
_MOST_ROWS_TRIED = 4096  # each is tested by itself, in Python


class WindowView(View):
    """As many of the ``wanted`` outputs as go together, among those that have most terms.

    An element of the view's y or bias may stand for several of the target's: one in each batch, or each row. Terms
    that are mapped are seen as those of a sum.
    """

    is_direct = False

    def __init__(self, real: Caller, colouring: Colouring, wanted: Bools) -> None:
        wiring = colouring.wiring
        roles = colouring.wiring.roles
        first = int(np.where(wanted.any(axis=1), wiring.term_counts, -1).argmax())
        self.leaves = wiring.present(first)
        columns = np.flatnonzero(wanted[first])[:_MOST_COLUMNS]
        rows = _disjoint_rows(colouring, colouring.rows_like(first) & wanted[:, columns].all(axis=1), self.leaves)
        rows, columns, bias = _with_own_biases(colouring, rows, columns)
        self.block = np.ix_(rows, columns)

        self._inputs = [np.zeros(shape, format.dtype) for shape, _, format in real.domain.operands]
        if roles.y is not None:  # should x be padded with +0, the products are then -0, which changes nothing
            self._inputs[roles.y][...] = -0.0
        self._changed: set[int] = set()
        domain = _plain_domain(colouring, (len(rows), len(self.leaves), len(columns)), bias)
        super().__init__(real, domain, held=dict(enumerate(self._inputs)))

        shapes = domain.operand_shapes
        self._outputs = wiring.result.flat[self.block].reshape(domain.result_shape)
        negated = wiring.negated_of(rows)
        self._negated = None if negated is None else negated[:, self.leaves].reshape(shapes[0])
        #: For each operand of the view: its input, and for each of its elements, those of that input.
        self._places = [(roles.x, wiring.x_of(rows)[:, self.leaves].reshape(*shapes[0], 1))]
        if domain.has_products and roles.y is not None:
            table = colouring.y_table(rows, wiring.batch_of_row[0][rows], columns)[:, :, self.leaves]
            self._places.append((roles.y, table.T.reshape(*shapes[1], -1)))
        if roles.bias is not None:
            table = wiring.bias_table[self.block]
            self._places.append((roles.bias, (table.T if bias is Bias.ROW else table).reshape(*shapes[-1], -1)))
        self._hand_to(None)
        self._start()

    def _write(self, operand: int, values: Array) -> None:
        self._scatter(operand, ..., values)

    def _scatter(self, operand: int, index: Any, values: Array) -> None:
        number, elements = self._places[operand]
        if operand == 0 and self._negated is not None:
            values = convert(np.where(self._negated[index], -values, values), self.domain.dtypes[0])
        self._inputs[number].reshape(-1)[elements[index]] = np.asarray(values)[..., None]
        self._changed.add(number)

    def _call(self) -> Array:
        while self._changed:
            number = self._changed.pop()
            self.real._write(number, self._inputs[number])
        return np.asarray(as_reals(np.asarray(self.real._call())).reshape(-1)[self._outputs])

    def real_class(self, viewed: OutputClass) -> OutputClass:
        whole = self.real.domain
        return lifted(viewed, np.append(self.leaves, np.arange(whole.length, whole.leaves)), whole.leaves)


def _disjoint_rows(colouring: Colouring, candidates: Bools, leaves: Array) -> Array:
    """Some of these rows, no two of which share an element of x."""
    wiring = colouring.wiring
    is_taken = np.zeros(math.prod(wiring.operands[wiring.roles.x].shape), bool)
    rows: list[int] = []
    for row in np.flatnonzero(candidates)[:_MOST_ROWS_TRIED].tolist():
        elements = wiring.x_of(np.array([row]))[0, leaves]
        if not is_taken[elements].any():
            is_taken[elements] = True
            rows.append(row)
        if len(rows) == _MOST_ROWS:
            break
    return np.array(rows)


def _with_own_biases(colouring: Colouring, rows: Array, columns: Array) -> tuple[Array, Array, Bias | None]:
    """Those of the rows and columns that let each element of the view's bias be set apart, and that bias's shape."""
    if not colouring.domain.bias:
        return rows, columns, None
    table = colouring.wiring.bias_table[np.ix_(rows, columns)]
    if len(np.unique(table)) == table.size:
        return rows, columns, Bias.FULL
    if not colouring.has_second_factor:
        return rows[np.sort(np.unique(table, return_index=True)[1])], columns, Bias.FULL
    if len(np.unique(table)) == sum(len(np.unique(column)) for column in table.T):
        return rows, columns, Bias.ROW
    return rows[:1], columns[np.sort(np.unique(table[0], return_index=True)[1])], Bias.FULL


def _plain_domain(colouring: Colouring, sizes: tuple[int, int, int], bias: Bias | None) -> Domain:
    """The domain of a view with so many rows, leaves and columns."""
    real = colouring.domain
    rows, leaves, columns = sizes
    dtypes = real.factor_dtypes[:1] if real.graph.term else real.plain.dtypes

    def domain(op: AnyOp, *shape: int) -> Domain:
        return Domain(op, shape, dtypes, (Layout(),) * len(dtypes), real.result, bias, real.device)

    if rows == columns == 1:
        return domain(Op.DOT if colouring.has_second_factor else Op.SUM, leaves)
    return domain(Op.MATMUL, *sizes) if colouring.has_second_factor else domain(parse_op("ij->i"), rows, leaves)
