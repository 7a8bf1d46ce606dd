"""Running a tree and its arithmetic in the compiled core."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Floats
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Mapped
from fprev.model.problem.operands import Operands, carrier_of
from fprev.model.problem.wiring import Direction
from fprev.model.replay.exact import applied_scale, intended_scale
from fprev.model.replay.weights import Weights, step_weights
from fprev.model.summation.arithmetic import Arithmetic
from fprev.model.summation.tree import Tree
from fprev.model.system.core import THREADS, core

#: The fastest that this processor has. All give the same bits.
KERNELS = core.KERNELS[0]
#: With this many columns, each batch is worth replaying as a product of its own.
_WIDE_BATCH = 16


class Program:
    """Computes outputs of one class. With ``live`` leaves given, all other terms count as zero."""

    def __init__(self, domain: Domain, tree: Tree, arithmetic: Arithmetic, live: Any = None) -> None:
        self.domain = domain.plain
        self.tree = tree
        self.arithmetic = arithmetic
        self._live = None if live is None else np.array(live, np.int32)
        self._is_restricted = live is not None
        self._steered: Array | None = None

    @cached_property
    def native(self) -> core.Program:
        domain = self.domain
        arithmetic = self.arithmetic
        return core.Program(
            self.tree.topology,
            arithmetic.step_of_node,
            arithmetic.steps,
            arithmetic.finish,
            [Rounding(format) for format in domain.factor_dtypes],
            Rounding(domain.dtypes[-1]) if domain.bias else None,
            domain.block.size if domain.block else 0,
            domain.block.scale.min_exponent if domain.block else 0,
            domain.wiring.scale_spans[Direction.LEAF] if domain.scales else 0,
            self._live,
        )

    def restricted_to(self, live: Any) -> "Program":
        return Program(self.domain, self.tree, self.arithmetic, live)

    @cached_property
    def weights(self) -> Weights:
        """What the result is meant to be: the terms times one constant, and the bias times another."""
        final = intended_scale(self.domain, applied_scale(self.arithmetic.finish))
        return step_weights(self.tree, self.arithmetic).times(final)

    def validate(self) -> None:
        try:
            self.native.validate()
        except ValueError as error:
            raise FprevError(str(error)) from None

    def can_run(self) -> bool:
        """A candidate may combine steps that mean nothing together."""
        with suppress(FprevError):
            self.validate()
            return True
        return False

    def outputs(self, operands: Operands, rows: Array, columns: Array) -> Floats:
        return self._finished(self._totals(operands, rows, columns))

    def _totals(self, operands: Operands, rows: Array, columns: Array) -> Floats:
        results = np.empty(len(rows))
        for places, own, own_rows, lines in operands.for_the_core(rows, columns):
            results[places] = self.native.run(own, own_rows, lines, KERNELS, THREADS)
        return results

    def _finished(self, totals: Floats) -> Floats:
        """Applies the maps that follow the sum."""
        for node in self.arithmetic.finish.maps:
            totals = node.value(totals)
        return totals

    def fill(self, results: Floats, operands: Operands, rows: Array, columns: Array) -> None:
        """All these rows by all these columns."""
        if operands.batches == 1 and not self.arithmetic.finish.maps:
            self.native.fill(operands, rows, columns, KERNELS, THREADS, results)
        elif len(columns) >= _WIDE_BATCH:
            for places, own in operands.by_batch(rows):
                self.native.fill(own, rows[places], columns, KERNELS, THREADS, results)
        else:
            cells = np.repeat(rows, len(columns)), np.tile(columns, len(rows))
            results[cells] = self.outputs(operands, *cells)

    def error_bounds(self, operands: Operands, rows: Array, columns: Array) -> Floats:
        applied = applied_scale(self.arithmetic.finish)
        doubt = abs(1 - intended_scale(self.domain, applied) / applied)
        bounds = np.empty(len(rows))
        for places, own, own_rows, lines in operands.for_the_core(rows, columns):
            bounds[places] = core.error_bounds(self.native, own, own_rows, lines, float(doubt), THREADS)
        totals = self._totals(operands, rows, columns) if self.arithmetic.finish.maps else bounds
        for node in self.arithmetic.finish.maps:
            bounds = _bounds_after_root(node, totals, bounds)
            totals = node.value(totals)
        return bounds

    def dots(self, x: Array, y: Array) -> Floats:
        """One output for each row of x and y, which have a column for each leaf. A bias is in x."""
        operands = Operands.of_dots(self.domain, x, y)
        return self.outputs(operands, *operands.diagonal())

    def steer(self, steering: object, seed: int, count: int) -> tuple[Array, Array, Floats]:
        """Up to ``core.STEERED_AT_ONCE`` rows for ``dots``, and their totals, which are exact if nothing rounds.

        The rows last until the next call.
        """
        domain = self.domain
        if self.weights.terms != self.weights.bias and not self._is_restricted:
            # Such a bias would not cancel, and what it left would bury every rounding. It has checks of its own.
            return self.restricted_to(np.arange(domain.length)).steer(steering, seed, count)
        # All the rows are faster than a few. Rows a power of two apart would evict each other from the cache.
        shape = (
            domain.factors,
            count if self._is_restricted else core.STEERED_AT_ONCE,
            (domain.leaves + 31) // 32 * 32 + 16,
        )
        if self._is_restricted or self._steered is None:
            self._steered = np.zeros(shape, carrier_of(domain).dtype)
            self._steered[1:] = self._is_restricted
        totals = self.native.steer(steering, seed, KERNELS, self._steered)
        x, *y = self._steered[:, :count, : domain.leaves]
        self._steered[1:, :, domain.length :] = 1
        return x, y[0] if y else np.broadcast_to(1.0, x.shape), totals[:count]

    def sparse_dots(self, leaves: Sequence[int] | Array, x: Floats, y: Floats) -> Floats:
        """The same, where x and y have a column for each of a few ``leaves`` only."""
        x, y = (np.ascontiguousarray(each, np.float64) for each in (x, y))
        return self._finished(self.native.run_sparse(np.asarray(leaves, np.int32), x, y))


def _bounds_after_root(node: Mapped, totals: Floats, bounds: Floats) -> Floats:
    """A root is concave. So an error moves it by at most the error's own root, and at most in proportion."""
    with np.errstate(all="ignore"):
        roots = node.map(totals)
        moved = np.fmin(node.map(bounds), bounds * (roots / totals))
        rounding = np.abs(node.value(totals) - roots)
    # The last terms cover the float64 roundings of this calculation.
    return np.asarray(np.where(np.isfinite(bounds), (moved + rounding + roots * 2.0**-52) * (1 + 2.0**-49), np.inf))
