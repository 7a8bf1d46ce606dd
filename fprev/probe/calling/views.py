"""A target seen as a simpler one: with scales of 1, with no bias, negated, transposed, or in a few windows only.

A view is a caller like any other, and views stack. Each is the owner of the operands of the one beneath it. So it knows
when those have been written some other way, and then puts back what it holds. Its users need do nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fprev.model.numerics.formats import Array, Floats
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.operands import Cells
from fprev.model.problem.wiring import Bias
from fprev.model.summation.arithmetic import Step
from fprev.model.summation.record import OutputClass
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.journal import Journal

#: From this many rows on, most of the probes that are asked together fit one call.
_ENOUGH_ROWS = 64
_LEAST_GAIN = 4  # in probes to a call; a transposed view loses a device's shortcuts
_BIAS = 2  # its place among the operands of a product


class View(Caller):
    """The target ``real``, with the operands that are not in ``domain`` held at the values in ``held``.

    A subclass may also change what is written or returned. Its calls count with those of ``real``.
    """

    #: Whether operands and results pass through unchanged, so that a device's shortcuts can be used.
    is_direct = True

    def __init__(
        self, real: Caller, domain: Domain, held: Mapping[int, Any] | None = None, journal: Journal | None = None
    ) -> None:
        self.real = real
        self.domain = domain
        self.journal = journal or Journal()
        self.steady = real.steady
        self.result_of_zeros = real.result_of_zeros
        self._held = held or {}
        self._owner = None
        self._request = real._request
        self._target = real._target
        self._tally = real._tally
        self._result_type = real._result_type

    def is_owned_by(self, owner: object) -> bool:
        return self._owner is owner and self.real.is_owned_by(self)

    def _hand_to(self, owner: object) -> None:
        self._owner = owner
        if not self.real.is_owned_by(self):
            self.real.write([self._held.get(operand) for operand in range(len(self.real.domain.operands))], self)

    def _write(self, operand: int, values: Array) -> None:
        self.real._write(operand, values)

    def _scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self.real._scatter(operand, index, values)

    def _call(self) -> Any:
        return self.real._call()

    def _shortcut(self, name: str) -> Callable[..., Any] | None:
        return self.real._shortcut(name) if self.is_direct else None

    def real_operands(self, arrays: Sequence[Array]) -> list[Array]:
        """What ``real`` is given when the view is given these. They may need broadcasting."""
        return [*arrays, *(np.array(self._held[operand]) for operand in sorted(self._held))]

    def real_class(self, viewed: OutputClass) -> OutputClass:
        """How ``real`` computes outputs that the view computes in this way, as far as the view can tell."""
        return viewed


class Rewired(View):
    """The same operands and the same result, once more is known of which elements feed each output."""

    def __init__(self, real: Caller, domain: Domain) -> None:
        super().__init__(real, domain)
        self.write([0.0] * len(domain.operands))
        self._start()


class Negated(View):
    """A target with its result negated."""

    is_direct = False

    def __init__(self, real: Caller) -> None:
        super().__init__(real, real.domain)

    def _call(self) -> Any:
        return np.negative(np.asarray(self.real._call()))


def pays_to_transpose(domain: Domain) -> bool:
    rows, columns = domain.grid
    if rows >= _ENOUGH_ROWS or columns < _LEAST_GAIN * rows or not domain.wiring.can_pool:
        return False
    # The first factor numbers the leaves, so both must have the summed axes in one order.
    reduction = domain.reduction
    first, second = ([axis for axis in axes if axis not in reduction.result_axes] for axes in reduction.factor_axes)
    return first == second


class Transposed(View):
    """A product of few rows and many columns, seen the other way round, so that each column can carry a probe.

    A row bias is seen as a full one, so all the outputs in one row of the view have to be given the same. What the
    view is asked counts in the journal of the target.
    """

    is_direct = False

    def __init__(self, real: Caller) -> None:
        domain = real.domain
        swapped = replace(
            domain,
            op=replace(domain.reduction, factor_axes=domain.reduction.factor_axes[::-1], line_nouns=None),
            dtypes=(*domain.dtypes[1::-1], *domain.dtypes[_BIAS:]),
            layouts=(*domain.layouts[1::-1], *(Layout() for _ in domain.layouts[_BIAS:])),
            bias=domain.bias and Bias.FULL,
        )
        super().__init__(real, swapped)
        self.steady = real.steady.T
        self.result_of_zeros = real.result_of_zeros.T
        real.journal.transposed.append(self.journal)

    def _write(self, operand: int, values: Array) -> None:
        if operand == _BIAS:
            self.real._write(_BIAS, self._real_bias(values))
        else:
            self.real._write(1 - operand, values)

    def _scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        wiring = self.real.domain.einsum
        if operand == _BIAS and wiring.bias:
            self.real._scatter(_BIAS, wiring.bias.index(*wiring.result.position(index)), values)
        else:
            self.real._scatter(1 - operand, index, values)

    def _real_bias(self, values: Array) -> Array:
        result, bias = self.real.domain.einsum.result, self.real.domain.einsum.bias
        if bias is None or values.size == 1:
            return values.reshape(())
        return bias.array(result.matrix(np.broadcast_to(values, result.shape))[: bias.matrix_shape[0]])

    def real_operands(self, arrays: Sequence[Array]) -> list[Array]:
        return [arrays[1], arrays[0], *map(self._real_bias, arrays[_BIAS:])]

    def real_class(self, viewed: OutputClass) -> OutputClass:
        return OutputClass(viewed.tree, viewed.arithmetic and viewed.arithmetic.changed(slice(None), _swapped_step))

    def note_failure(self, arrays: Sequence[Array], cells: Cells, results: Floats) -> None:
        self.real.note_failure(self.real_operands(arrays), (cells[1], cells[0]), results)

    def note_parting(self, arrays: Sequence[Array], results: Floats) -> None:
        self.real.note_parting(self.real_operands(arrays), results.T)


def _swapped_step(step: Step) -> Step:
    scales = [each if each.factor is None else replace(each, factor=1 - each.factor) for each in step.scales]
    return replace(step, factors=step.factors[::-1], scales=tuple(scales))
