"""The same reduction with more lines along its *free* axes, such as a batch or a layer's output channels.

Outputs along a free axis take their terms in one way, each from its own slice of some operands.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import Op, Reduction, reduction_of
from fprev.model.problem.strands import ABSENT, Strand, Wired
from fprev.model.problem.wiring import Bias, Port

#: Of each operand, and last of the result. Axes of size 1 may be there or not in a domain's own.
Shapes = Sequence[tuple[int, ...]]
#: For each free axis of the result: the operands that have it too, by their numbers, each with its own axis.
FreeAxes = Mapping[int, Mapping[int, int]]

_BATCH_OF_PRODUCTS = Reduction.of("bmk,bkn->bmn")


def resized(domain: Domain, old: Shapes, new: Shapes, free_axes: FreeAxes) -> Domain:
    """Returns the domain for arrays of the ``new`` shapes. Each leaf of a tree keeps its meaning."""
    if isinstance(domain.op, Wired):
        wired = domain.op
    elif subscripted := next(_with_subscripts(domain, domain.op, new), None):
        return subscripted
    else:
        wired = Wired((), strands=tuple(_strands_of(domain)), roles=domain.wiring.roles)
    numbers = {"outputs": -1} | {name: it for name, it in wired.roles._asdict().items() if it is not None}
    strands = [_along(axis, cut, new, numbers) for axis, cut in sorted(free_axes.items())]
    strands += (_at_the_start(each, old, new, free_axes, numbers) for each in wired.strands)
    moving = tuple(each for each in strands if each.x.size > 1 or any(map(np.any, each.tables.values())))
    wired = replace(wired, ranks=tuple(map(len, new[:-1])), result_shape=new[-1], strands=moving)
    return replace(domain, op=wired, shape=sum(new[:-1], ()), bias=domain.bias and Bias.FULL)


def _with_subscripts(domain: Domain, op: Op | Reduction, new: Shapes) -> Iterator[Domain]:
    """Yields those of these shapes that einsum can state."""
    ops: list[Op | Reduction] = [op, _BATCH_OF_PRODUCTS] if op is Op.MATMUL else [op]
    for each, bias in product(ops, [domain.bias, Bias.FULL] if domain.bias else [None]):
        reduction = reduction_of(each)
        if list(map(len, reduction.factor_axes)) != list(map(len, new[: reduction.factors])):
            continue
        sizes = dict(zip("".join(reduction.factor_axes), sum(new, ()), strict=False))
        with suppress(FprevError):
            found = replace(domain, op=each, shape=tuple(sizes[axis] for axis in reduction.axes), bias=bias)
            if list(map(_squeezed, [*found.operand_shapes, found.result_shape])) == list(map(_squeezed, new)):
                yield found


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _strands_of(domain: Domain) -> Iterator[Strand]:
    """Yields einsum's wiring as three strands: its rows, its columns and its leaves."""
    wiring = domain.einsum
    rows, columns = (np.arange(count)[:, None] for count in wiring.grid)
    for position in ((rows, 0, 0), (0, columns, 0), (0, 0, np.arange(wiring.length)[None])):
        factors = [_flat(port, position) for port in wiring.factors]
        bias = _flat(wiring.bias, position)[:, 0] if wiring.bias else None
        yield replace(Strand(_flat(wiring.result, position)[:, 0], *factors), bias=bias)


def _flat(port: Port, position: Sequence[Array | int]) -> Array:
    lines = np.broadcast_arrays(*position)
    return np.broadcast_to(np.ravel_multi_index(port.index(*lines), port.shape), lines[0].shape)


def _along(axis: int, cut: Mapping[int, int], new: Shapes, numbers: Mapping[str, int]) -> Strand:
    """Returns the strand of a free axis. An operand of size 1 there is the same for all its lines."""
    own_axes = {-1: axis, **cut}
    tables: dict[str, Array] = {}
    for name, number in numbers.items():
        moves = number in own_axes and new[number][own_axes[number]] > 1
        offsets = np.arange(new[-1][axis]) * (math.prod(new[number][own_axes[number] + 1 :]) if moves else 0)
        tables[name] = offsets[:, None] if name in ("x", "y") else offsets
    return Strand(**tables)


def _at_the_start(strand: Strand, old: Shapes, new: Shapes, free_axes: FreeAxes, numbers: Mapping[str, int]) -> Strand:
    """Returns a strand's lines at the start of every free axis, with their places in the new arrays."""
    outputs = np.unravel_index(strand.outputs, old[-1])
    is_kept = sum((outputs[axis] for axis in free_axes), np.zeros_like(strand.outputs)) == 0
    tables = {name: table[is_kept] for name, table in strand.tables.items()}
    for name in tables.keys() & numbers.keys():
        index = np.unravel_index(np.maximum(tables[name], 0), old[numbers[name]] or (1,))
        tables[name] = np.where(tables[name] == ABSENT, ABSENT, np.ravel_multi_index(index, new[numbers[name]] or (1,)))
    return Strand(**tables)
