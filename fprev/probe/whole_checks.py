"""Holding a whole result against its replay, on ordinary and special values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fprev.model.domain import Bias, Domain, Op
from fprev.model.formats import Array, Floats, convert, same_bits
from fprev.model.operands import Operands
from fprev.model.outputs import OutputMap
from fprev.model.replay import Program
from fprev.probe.caller import Caller
from fprev.probe.inputs import ORDINARY, SPECIAL

_MOST_PRODUCTS = 2**22  # replayed for one call and class


@dataclass(frozen=True)
class Mismatch:
    """An input on which a target and a spec give different bits."""

    check: str
    operands: tuple[Array, ...]  #: as the target takes them, then any bias, then any block scales
    output: tuple[int, ...]  #: the first that differs
    outputs: int  #: how many do
    got: float
    expected: float
    results: Floats = field(repr=False)  #: all that the target gave, as rows and columns

    @staticmethod
    def find(domain: Domain, check: str, arrays: Sequence[Floats], got: Floats, expected: Floats) -> "Mismatch | None":
        wrong = ~same_bits(got, expected)
        if not wrong.any():
            return None
        cell = np.unravel_index(wrong.argmax(), wrong.shape)
        places = zip(arrays, domain.operands, strict=True)
        operands = tuple(convert(np.broadcast_to(values, shape), format) for values, (shape, _, format) in places)
        return Mismatch(
            check, operands, domain.output(*cell), int(wrong.sum()), float(got[cell]), float(expected[cell]), got
        )


def check_whole(
    caller: Caller,
    programs: Sequence[Program],
    outputs: OutputMap,
    random: np.random.Generator,
    passed: Counter[str],
) -> Mismatch | None:
    """Rows and columns are drawn from a small pool, so that every output is compared but few are replayed."""
    domain = caller.domain
    rows, columns = domain.grid
    most = max(1, int((_MOST_PRODUCTS / domain.length) ** 0.5))
    classes = outputs.grid() if len(programs) > 1 else np.zeros((1, 1), np.int32)
    for name, (family, count) in (ORDINARY | SPECIAL).items():
        pool = min(rows, most, count)
        for start in range(0, count, pool):
            xs, ys = map(np.array, zip(*(family(domain, random, start + i) for i in range(pool)), strict=True))
            # Each x meets its own y, as the family means it to, in at least one of the calls.
            for first_y in range(0, pool, columns):
                row_pick = random.permutation(rows) % pool
                column_pick = (first_y + random.permutation(columns)) % pool
                operands = _pooled(domain, xs, ys)
                cells = np.repeat(np.arange(pool), pool), np.tile(np.arange(pool), pool)
                table = np.array([program.outputs(operands, *cells).reshape(pool, pool) for program in programs])
                arrays = _spread(domain, operands, row_pick, column_pick)
                got = caller.on_arrays(arrays, f"a check on {name}")
                expected = table[classes, row_pick[:, None], column_pick]
                if mismatch := Mismatch.find(domain, name, arrays, got, expected):
                    return mismatch
                passed[name] += 1
    return None


def _pooled(domain: Domain, xs: Floats, ys: Floats) -> Operands:
    length, pool = domain.length, len(xs)
    x, y = (
        np.ascontiguousarray(xs[:, :length]),
        np.ascontiguousarray(ys[:, :length]) if domain.op.factors == 2 else None,
    )
    if domain.bias is None:
        return Operands(x, y)
    return Operands(x, y, np.broadcast_to(xs[:, -1] if domain.bias is Bias.ROW else xs[:, -1:], (pool, pool)))


def _spread(domain: Domain, pooled: Operands, row_pick: Array, column_pick: Array) -> list[Floats]:
    x = pooled.x[row_pick]
    arrays = [x.T if domain.op is Op.ALL_REDUCE else x] + ([] if pooled.y is None else [pooled.y[column_pick].T])
    if pooled.bias is not None:
        arrays.append(pooled.bias[row_pick[:1] if domain.bias is Bias.ROW else row_pick][:, column_pick])
    return [array.reshape(shape) for array, shape in zip(arrays, domain.operand_shapes, strict=True)]
