"""Running a tree and its arithmetic in the compiled core."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fprev.model.arithmetic import Arithmetic, Rounding
from fprev.model.core import core
from fprev.model.domain import Domain
from fprev.model.errors import FprevError
from fprev.model.formats import Array, Floats, Format, widen
from fprev.model.outputs import OutputMap
from fprev.model.tree import Tree

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_OUTPUTS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Operands:
    """In float64, each factor with the summed dimension last: x is M x K, y is N x K, and the bias M x N."""

    x: Floats
    y: Floats | None = None
    bias: Floats | None = None
    x_scales: Floats | None = None
    y_scales: Floats | None = None

    @staticmethod
    def of(domain: Domain, arrays: Sequence[Array]) -> "Operands":
        """From arrays as a target takes them: factors, any bias, any block scales."""
        x = widen(arrays[0]).reshape(-1, domain.length)
        y = widen(arrays[1].T).reshape(-1, domain.length) if domain.op.factors == 2 else None
        bias = widen(arrays[domain.op.factors]).reshape(-1, domain.grid[1]) if domain.bias else None
        scales = (widen(arrays[-2]), widen(arrays[-1].T)) if domain.block else ()
        return Operands(x, y, None if bias is None else np.broadcast_to(bias, domain.grid), *scales)


class Program:
    """Computes outputs of one class. With ``live`` leaves given, all other terms count as zero."""

    def __init__(self, domain: Domain, tree: Tree, arithmetic: Arithmetic, live: Any = None) -> None:
        self.domain = domain
        self.native = core.Program(
            tree.topology,
            arithmetic.step_of_node,
            arithmetic.steps,
            arithmetic.finish,
            [Rounding(format) for format in domain.factor_dtypes],
            Rounding(domain.dtypes[-1]) if domain.bias else None,
            domain.block.size if domain.block else 0,
            domain.block.scale.min_exponent if domain.block else 0,
            None if live is None else np.asarray(live, np.int32),
        )

    def validate(self) -> None:
        try:
            self.native.validate()
        except ValueError as error:
            raise FprevError(str(error)) from None

    def outputs(self, operands: Operands, rows: Array, columns: Array) -> Floats:
        bias = None if operands.bias is None else operands.bias[rows, columns]
        return self.native.run(
            operands.x, operands.y, bias, operands.x_scales, operands.y_scales, rows, columns, THREADS
        )

    def dots(self, x: Floats, y: Floats) -> Floats:
        """One output for each row of x and y, which have a column for each leaf. A bias is in x."""
        x, y = np.atleast_2d(x, y)
        each = np.arange(len(x))
        bias = x[:, -1].copy() if self.domain.bias else None
        return self.native.run(x, y if self.domain.op.factors == 2 else None, bias, None, None, each, each, THREADS)

    def sparse_dots(self, leaves: Sequence[int], x: Floats, y: Floats) -> Floats:
        """The same, where x and y have a column for each of a few ``leaves`` only."""
        dense_x, dense_y, results = np.zeros(self.domain.leaves), np.zeros(self.domain.leaves), []
        for dense_x[leaves], dense_y[leaves] in zip(x, y, strict=True):
            results.append(self.dots(dense_x, dense_y)[0])
        return np.array(results)


def replay_all(programs: Sequence[Program], outputs: OutputMap, operands: Operands) -> Floats:
    results = np.empty((len(outputs.row_kinds), len(outputs.column_kinds)))
    for number, program in enumerate(programs):
        for rows, columns in outputs.blocks(number):
            for some in np.array_split(rows, -(-len(rows) * len(columns) // _OUTPUTS_AT_ONCE)):
                cells = np.repeat(some, len(columns)), np.tile(columns, len(some))
                results[cells] = program.outputs(operands, *cells)
    return results


def checked_operands(domain: Domain, factors: Sequence[Any], bias: Any, scales: Sequence[Any] | None) -> list[Array]:
    """The arrays, once they are known to lie in the domain."""
    if len(factors) != domain.op.factors:
        raise FprevError(f"a {domain.op} takes {domain.op.factors} operand(s), not {len(factors)}")
    if (bias is None) != (domain.bias is None):
        raise FprevError("this spec needs its accumulator or bias, c" if domain.bias else "this spec has no bias, c")
    if len(scales or ()) != len(domain.scale_shapes):
        raise FprevError("this spec needs two arrays of block scales" if domain.block else "this spec has no scales")
    given = dict(zip("ab", factors, strict=False)) | ({"c": bias} if domain.bias else {})
    arrays = [
        checked_array(f"operand {name}", value, shape, format)
        for (name, value), shape, format in zip(given.items(), domain.operand_shapes, domain.dtypes, strict=True)
    ]
    for name, value, shape in zip("ab", scales or (), domain.scale_shapes, strict=False):
        assert domain.block
        arrays.append(checked_array(f"the scale of {name}", value, shape, domain.block.scale))
    return arrays


def checked_array(name: str, value: Any, shape: tuple[int, ...], format: Format) -> Array:
    if np.ma.isMaskedArray(value):
        raise FprevError(f"{name} is a masked array; fill it first")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise FprevError(f"{name} is not a NumPy array, and cannot be read as one: {error}") from None
    if array.dtype.name != format.name:
        raise FprevError(f"{name} is {array.dtype.name}, but the spec is for {format}; fprev never casts operands")
    if array.shape != shape:
        raise FprevError(f"{name} has shape {array.shape}, but the spec is for {shape}")
    return array
