"""A simulated matrix product: one instruction, and what a GEMM library puts around it."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.hardware.kernel import Kernel, Residue, Split
from fprev.model.hardware.kernel_tree import build
from fprev.model.numerics.formats import BFLOAT16, FLOAT32, TF32, Array, Format, convert, widen
from fprev.model.numerics.rounding import Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.operands import Operands
from fprev.model.replay.program import Program

#: The pieces of a float32 factor, how many there are, and the pairs of them that are multiplied, smallest first.
_PIECES: dict[Split, tuple[Format, int, Sequence[tuple[int, ...]]]] = {
    Split.TF32X3: (TF32, 2, [(1, 0), (0, 1), (0, 0)]),
    Split.BF16X9: (BFLOAT16, 3, sorted(product(range(3), repeat=2), key=sum)[::-1]),
}
#: Each needs a program of its own. With so many, two calls seldom take the same.
_ORDERS_OF_A_RACE = 8


class _Tile(NamedTuple):
    rows: slice
    columns: slice
    programs: list[Program]  #: each call takes any one


class Simulation:
    """Computes a kernel's results on the CPU."""

    def __init__(self, kernel: Kernel, domain: Domain) -> None:
        if problem := next(_problems(kernel, domain), None):
            raise FprevError(problem)
        self._kernel = kernel
        self._domain = domain
        self._chance = random.Random(0)
        self._inner = _as_summed(kernel, domain)
        self._programs: dict[tuple[range, ...], Program] = {}
        self._tiles = list(self._plan())
        self.tree = self._tiles[0].programs[0].tree
        self.arithmetic = self._tiles[0].programs[0].arithmetic

    def _program(self, parts: Sequence[range]) -> Program:
        if (key := tuple(parts)) not in self._programs:
            self._programs[key] = Program(self._inner, *build(self._kernel, self._inner, parts))
            self._programs[key].validate()
        return self._programs[key]

    def _plan(self) -> Iterator[_Tile]:
        rows, columns = self._domain.grid
        height, width = rows, columns
        if self._kernel.stream_k or self._kernel.atomic_tiles:
            height = width = self._kernel.tile
        corners = list(product(range(0, rows, height), range(0, columns, width)))
        for number, (row, column) in enumerate(corners):
            parts = [range(*each) for each in pairwise([0, *self._cuts(number, len(corners)), self._inner.length])]
            orders = [parts]
            if number < self._kernel.atomic_tiles:
                orders = [self._chance.sample(parts, len(parts)) for _ in range(_ORDERS_OF_A_RACE)]
            yield _Tile(slice(row, row + height), slice(column, column + width), list(map(self._program, orders)))

    def _cuts(self, tile: int, tiles: int) -> Sequence[int]:
        """The places at which K is cut for this tile."""
        kernel = self._kernel
        length = self._inner.length
        if kernel.stream_k:
            steps = math.ceil(length / kernel.tile_k)
            borders = {tiles * steps * worker // kernel.stream_k - tile * steps for worker in range(kernel.stream_k)}
            return [step * kernel.tile_k for step in range(1, steps) if step in borders]
        granule = kernel.promote_every or kernel.instruction.span
        size = math.ceil(length / (kernel.split_k * granule)) * granule
        return range(size, length, size)

    def __call__(self, *arrays: Array) -> Array:
        """Takes the factors, then any bias, then any scales."""
        given = Operands.of(self._domain, arrays)
        # Probes repeat rows and columns, and equal ones give equal results.
        row_kinds = _kinds(given.x, given.x_scales, given.bias)
        column_kinds = _kinds(given.y, given.y_scales, None if given.bias is None else given.bias.T)
        given = _in_pieces(self._kernel, given) if self._kernel.split else given
        scratch = np.empty(given.grid)
        results = np.empty(given.grid, self._domain.result.dtype)
        for tile in self._tiles:
            rows, row_of = _distinct(row_kinds, tile.rows)
            columns, column_of = _distinct(column_kinds, tile.columns)
            self._chance.choice(tile.programs).fill(scratch, given, rows, columns)
            few = convert(scratch[np.ix_(rows, columns)], self._domain.result)
            results[tile.rows, tile.columns] = few[row_of][:, column_of]
        return self._domain.wiring.result.array(results)


def _problems(kernel: Kernel, domain: Domain) -> Iterator[str]:
    """The reasons why this kernel cannot be built."""
    if kernel.promote_every and kernel.promote_every % kernel.instruction.span:
        yield f"promotion must come after a multiple of {kernel.instruction.span} products"
    if kernel.promote_every and domain.scales and (domain.scales.terms or 0) % kernel.promote_every:
        yield "promotion must come at the end of every block of scales"
    if domain.einsum.batches > 1:
        yield "the simulator takes no batched product"
    if kernel.tile_k % kernel.sliced_k:
        yield "sliced_k must divide tile_k"
    if kernel.lanes and (kernel.lanes.bit_count() > 1 or domain.block):
        yield "lanes must be a power of two, and take no block-scaled dtype"
    if kernel.stream_k and kernel.split_k > 1:
        yield "give split_k or stream_k, not both"
    if kernel.atomic_tiles and kernel.split_k == 1 and not kernel.stream_k:
        yield "atomics need parts to add: give split_k or stream_k"
    if kernel.beta != 1 and not domain.bias:
        yield "beta needs a bias, as sim.addmm and sim.linear have"
    if kernel.split and (domain.factor_dtypes != (FLOAT32, FLOAT32) or domain.scale_shapes):
        yield "only float32 factors are split, and with no scales"
    if kernel.residue is Residue.DROPPED and (domain.length < kernel.tile_k or domain.scale_shapes or kernel.split):
        yield "a dropped residue needs a whole tile of K, and no scales or split factors"


def _as_summed(kernel: Kernel, domain: Domain) -> Domain:
    """The domain with a term for each product that the kernel takes."""
    length = domain.length
    dtypes = domain.dtypes
    if kernel.split:
        format, _, pairs = _PIECES[kernel.split]
        length *= len(pairs)
        dtypes = dtypes if format == TF32 else (format, format, *dtypes[2:])
    elif kernel.residue is Residue.DROPPED:
        length -= length % kernel.tile_k
    else:
        return domain
    shape = domain.resized(domain.summed_dimension, length)
    return replace(domain, shape=shape, dtypes=dtypes, layouts=(Layout(),) * len(dtypes))


def _in_pieces(kernel: Kernel, given: Operands) -> Operands:
    """The operands with each instruction's worth of K taken once for each pair of pieces."""
    assert kernel.split and given.y is not None
    format, count, pairs = _PIECES[kernel.split]
    rounding = Rounding(format, kernel.tf32_mode if format == TF32 else Mode.NEAREST_EVEN)
    span = kernel.instruction.span
    factors = []
    for which, whole in enumerate((given.x, given.y)):
        left = widen(whole)
        pieces = []
        for _ in range(count):
            pieces.append(rounding.apply(left))
            with np.errstate(invalid="ignore"):
                left = left - pieces[-1]
        starts = range(0, whole.shape[1], span)
        factors.append(np.hstack([pieces[pair[which]][:, k : k + span] for k in starts for pair in pairs]))
    return replace(given, x=factors[0], y=factors[1])


def _kinds(*matrices: Array | None) -> Array:
    """A number for each row, which equal rows share."""
    numbers: dict[tuple[bytes, ...], int] = {}
    rows = zip(*(matrix for matrix in matrices if matrix is not None), strict=True)
    return np.array([numbers.setdefault(tuple(part.tobytes() for part in row), len(numbers)) for row in rows])


def _distinct(kinds: Array, some: slice) -> tuple[Array, Array]:
    """One index for each kind among these lines, and each line's place among those."""
    _, firsts, places = np.unique(kinds[some], return_index=True, return_inverse=True)
    return some.start + firsts, places
