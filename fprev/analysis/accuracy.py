"""Holding results against a bound that follows from their operands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fprev.analysis.tolerance import Declared, any_order_bound
from fprev.model.domain import Domain
from fprev.model.errors import FprevError
from fprev.model.exact import Exact
from fprev.model.formats import Array, Floats, Format, dtype_format, widen
from fprev.model.operands import Operands
from fprev.model.replay import bound_all
from fprev.model.spec import Spec, programs_of, scale_of

#: Any order under a declared arithmetic, or one spec's tree.
Standard = Declared | Spec


@dataclass(frozen=True)
class Accuracy:
    """Each array has the result's shape."""

    results: Floats
    exact: Floats
    error: Floats
    bound: Floats
    has_finite_terms: Array

    @staticmethod
    def of(results: Floats, exact: Exact, bound: Floats) -> "Accuracy":
        arrays = (exact.value, exact.error(results.ravel()), bound, ~np.isnan(exact.remainder))
        return Accuracy(results, *(each.reshape(results.shape) for each in arrays))

    @property
    def wrong(self) -> Array:
        """Where terms are not finite, no order gives a finite result."""
        return np.asarray((self.error > self.bound) | (np.isfinite(self.results) & ~self.has_finite_terms))

    @property
    def passed(self) -> bool | None:
        """None if zeros would have passed too, and yet are not known to be right."""
        if self.wrong.any():
            return False
        finite = np.isfinite(self.exact)
        zeros_fail = np.any(np.abs(self.exact) > self.bound)
        return True if zeros_fail or (finite.any() and not self.bound[finite].any()) else None

    @property
    def shares(self) -> Floats:
        """Each error over its bound."""
        with np.errstate(all="ignore"):
            return np.where(
                self.wrong & ~(self.error > self.bound), np.inf, np.nan_to_num(self.error / self.bound, posinf=np.inf)
            )

    def complaint(self) -> str:
        worst = np.unravel_index(self.shares.argmax(), self.results.shape)
        where = (
            f"{np.count_nonzero(self.wrong):,} of {self.results.size:,} outputs are wrong; at {tuple(map(int, worst))} "
        )
        return (
            f"{where * bool(worst)}the result is {float(self.results[worst])!r} and the exact one "
            f"{float(self.exact[worst])!r}: "
            f"an error of {self.error[worst]:.3g}, where at most {self.bound[worst]:.3g} is rounding"
        )


def judge(results: Floats, domain: Domain, arrays: Sequence[Array], standard: Standard) -> Accuracy:
    """``arrays`` are as a target takes them."""
    operands = Operands.of(domain, arrays)
    if isinstance(standard, Declared):
        return Accuracy.of(results, *any_order_bound(operands, list(domain.dtypes), domain.result, standard))
    bound = bound_all(programs_of(standard, "judge with"), standard.outputs, operands)
    cells = np.divmod(np.arange(bound.size), bound.shape[1])
    return Accuracy.of(results, Exact.of(operands, *cells, scale_of(standard)), bound)


def judge_arrays(result: Array, factors: Sequence[Array], bias: Array | None, declared: Declared) -> Accuracy:
    """With no domain: a sum of everything or along the last axis, or a product shaped as by ``numpy.matmul``."""
    formats: list[Format] = [dtype_format(each.dtype) for each in (*factors, *([] if bias is None else [bias]))]
    x, y, shape = _as_batches(result.shape, [widen(each) for each in factors])
    if result.shape != shape and not (
        result.size == math.prod(shape) and np.squeeze(result).shape == tuple(size for size in shape if size != 1)
    ):
        raise FprevError(f"the result has shape {result.shape}, but these operands give {shape}")
    grid = (x.shape[1], 1 if y is None else y.shape[1])
    try:
        biases = None if bias is None else np.broadcast_to(widen(bias), shape).reshape(-1, *grid)
    except ValueError:
        raise FprevError(f"the bias does not broadcast to the result's shape, {shape}") from None
    batches = [
        any_order_bound(
            Operands(x[i], None if y is None else y[i], None if biases is None else biases[i]),
            formats,
            dtype_format(result.dtype),
            declared,
        )
        for i in range(len(x))
    ]
    exact = Exact(*(np.concatenate(each) for each in zip(*(vars(it).values() for it, _ in batches), strict=True)))
    return Accuracy.of(widen(result), exact, np.concatenate([bound for _, bound in batches]))


def _as_batches(given: tuple[int, ...], factors: list[Floats]) -> tuple[Floats, Floats | None, tuple[int, ...]]:
    """x as batches of M x K, y as batches of N x K, and the shape of the result."""
    if not all(each.ndim and each.size for each in factors):
        raise FprevError("an operand is empty or a scalar, so it has no terms to add")
    if len(factors) == 1:
        (x,) = factors
        shape = () if math.prod(given) == 1 else x.shape[:-1]
        return x.reshape(1, math.prod(shape), -1), None, shape
    a, b = factors
    x, y = np.atleast_2d(a), b[None] if b.ndim == 1 else b.swapaxes(-1, -2)
    try:
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except ValueError:
        batch = None
    if batch is None or x.shape[-1] != y.shape[-1]:
        raise FprevError(f"operands of shapes {a.shape} and {b.shape} have no matrix product")
    x, y = (
        np.ascontiguousarray(np.broadcast_to(each, batch + each.shape[-2:])).reshape(-1, *each.shape[-2:])
        for each in (x, y)
    )
    return x, y, batch + a.shape[-2:-1] + b.shape[-1:] * (b.ndim > 1)
