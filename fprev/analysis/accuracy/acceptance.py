"""Holding results against a bound that follows from their operands."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fprev.analysis.accuracy.tolerance import Bounds, Declared, any_order_bound
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Bools, Floats, dtype_format, same_bits, widen
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands
from fprev.model.replay.claim import Claim
from fprev.model.replay.exact import Exact, norm
from fprev.model.spec.spec import Spec, claim_of

#: Any order under a declared arithmetic, or one spec's tree.
Standard = Declared | Spec


class Accuracy(NamedTuple):
    """How some results stand to their bounds. Each array has the results' shape."""

    results: Floats
    exact: Floats
    error: Floats
    bound: Floats
    wrong: Bools
    #: Outputs of which a partial spec says nothing, and which are thus neither right nor wrong.
    unjudged: int = 0

    @staticmethod
    def of(results: Floats, bounds: Bounds, judged: Bools | None = None) -> "Accuracy":
        given = results.ravel()
        judged = np.ones(given.size, bool) if judged is None else judged
        error = np.where(judged, bounds.exact.error(given), 0)
        has_finite_terms = ~np.isnan(bounds.exact.remainder)
        overflowed = bounds.sum_may_overflow & ~np.isfinite(given)
        overflowed |= bounds.result_may_overflow & (given == np.copysign(np.inf, bounds.exact.value))
        # An infinite term may become NaN, as when a kernel multiplies it by padding.
        wrong = np.where(has_finite_terms, (error > bounds.bound) & ~overflowed, (error > 0) & ~np.isnan(given))
        error = np.where(wrong | np.isfinite(given), error, 0)
        bound = np.where(has_finite_terms, bounds.bound, 0)
        arrays: Any = (each.reshape(results.shape) for each in (bounds.exact.value, error, bound, wrong))
        return Accuracy(results, *arrays)._replace(unjudged=int(np.count_nonzero(~judged)))

    @property
    def passed(self) -> bool | None:
        """False if any output is wrong. Otherwise True, or None if being right would mean little."""
        if self.wrong.any():
            return False
        return None if self.unjudged or self._is_swallowed_by_the_bounds() else True

    def _is_swallowed_by_the_bounds(self) -> bool:
        usable = np.isfinite(self.exact) & np.isfinite(self.bound)
        if 2 * np.count_nonzero(np.isinf(self.bound)) > self.bound.size or not usable.any():
            return True
        return bool(self.bound[usable].any()) and norm(self.bound[usable]) >= norm(self.exact[usable])

    @property
    def shares(self) -> Floats:
        """Each error over its bound."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.error / self.bound, posinf=np.inf)

    def complaint(self) -> str:
        worst = np.unravel_index(self.shares.argmax(), self.results.shape)
        count = f"{np.count_nonzero(self.wrong):,} of {self.results.size:,} outputs are wrong"
        where = f"{count}; at {tuple(map(int, worst))} " if worst else ""
        return (
            f"{where}the result is {float(self.results[worst])!r} and the exact one {float(self.exact[worst])!r}: "
            f"an error of {self.error[worst]:.3g}, where at most {self.bound[worst]:.3g} is rounding"
        )


def judge(results: Floats, domain: Domain, arrays: Sequence[Array], standard: Standard) -> Accuracy:
    """Holds a whole result to a standard, given the arrays as a target takes them."""
    operands = Operands.of(domain, arrays)
    if isinstance(standard, Spec):
        return _judge_by_tree(results, claim_of(standard, "judge with"), operands)
    return Accuracy.of(results, any_order_bound(operands, domain.plain.dtypes, domain.result, standard, domain.cells()))


def _judge_by_tree(results: Floats, claim: Claim, operands: Operands) -> Accuracy:
    cells = claim.domain.cells()
    exact = claim.exact_at(operands, cells)
    bound = claim.bounds_at(operands, cells)
    judged = claim.holds_at(operands, cells)
    overflows = np.zeros((2, bound.size), bool)
    if any(each.scales or each.finish.maps for each in claim.arithmetics):
        # A scaling, or the square under a root, may overflow where no plain sum would.
        is_own = same_bits(results.ravel(), claim.results_at(operands, cells))
        judged &= ~np.isinf(bound) | is_own
        # An infinite scale gives NaN on the terms, where on their sum it gives an infinity.
        exact = replace(exact, value=np.where(is_own & np.isnan(exact.remainder), results.ravel(), exact.value))
    if (unbounded := np.isinf(bound) & judged).any():
        # Near an overflow the tree says nothing, so there any order passes, and so do the tree's own bits.
        some = cells[0][unbounded], cells[1][unbounded]
        loose = _any_order_like(claim, operands, some)
        overflows[:, unbounded] = loose.sum_may_overflow, loose.result_may_overflow
        is_own = same_bits(results.ravel()[unbounded], claim.results_at(operands, some))
        bound[unbounded] = np.where(is_own, np.inf, loose.bound)
    return Accuracy.of(results, Bounds(exact, bound, *overflows), judged)


def _any_order_like(claim: Claim, operands: Operands, cells: Cells) -> Bounds:
    """Returns the bounds on these outputs' sums for any order, in the narrowest of a claim's arithmetic."""
    return any_order_bound(operands, claim.domain.plain.dtypes, claim.domain.result, Declared.of(claim), cells)


def could_be_rounding(claim: Claim, operands: Operands, cells: Cells, results: Floats) -> Bools:
    """Returns for each of these outputs whether some order, in the claim's arithmetic, could give its result."""
    bounds = _any_order_like(claim, operands, cells)
    for node in claim.arithmetics[0].finish.maps:
        # A root does not widen a relative error, and adds one rounding.
        with np.errstate(all="ignore"):
            share = np.nan_to_num(bounds.bound / bounds.exact.value) + 2.0**-claim.domain.result.precision
            value = node.map(bounds.exact.value)
            bounds = bounds._replace(exact=Exact(value, value - value, value), bound=value * share)
    return ~Accuracy.of(results, bounds).wrong


def judge_arrays(result: Array, factors: Sequence[Array], bias: Array | None, declared: Declared) -> Accuracy:
    """Judges with no domain: a sum of everything or along the last axis, or a product shaped as by ``numpy.matmul``."""
    if not all(each.ndim and each.size for each in factors):
        raise FprevError("an operand is empty or a scalar, so it has no terms to add")
    if len(factors) == 2:
        operands, shape = _matrix_product(*map(widen, factors))
    else:
        shape = () if result.size == 1 else factors[0].shape[:-1]
        operands = Operands(widen(factors[0]).reshape(math.prod(shape), -1))
    if np.squeeze(result).shape != tuple(size for size in shape if size != 1):
        raise FprevError(f"the result has shape {result.shape}, but these operands give {shape}")
    formats = [dtype_format(each.dtype) for each in (*factors, bias) if each is not None]
    if bias is not None:
        try:
            operands = replace(operands, bias=np.broadcast_to(widen(bias), shape).reshape(operands.grid))
        except ValueError:
            raise FprevError(f"the bias does not broadcast to the result's shape, {shape}") from None
    return Accuracy.of(widen(result), any_order_bound(operands, formats, dtype_format(result.dtype), declared))


def _matrix_product(a: Floats, b: Floats) -> tuple[Operands, tuple[int, ...]]:
    """Returns the terms of ``a @ b``, and its shape."""
    x = np.atleast_2d(a)
    y = b[None] if b.ndim == 1 else b.swapaxes(-1, -2)
    try:
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except ValueError:
        batch = None
    if batch is None or x.shape[-1] != y.shape[-1]:
        raise FprevError(f"operands of shapes {a.shape} and {b.shape} have no matrix product")
    x, y = (np.ascontiguousarray(np.broadcast_to(it, batch + it.shape[-2:]).reshape(-1, x.shape[-1])) for it in (x, y))
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return Operands(x, y, batches=math.prod(batch)), batch + a.shape[-2:-1] + columns
