"""What a spec is about: one reduction, at one shape, on operands of given types and layouts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import SupportsInt

import numpy as np

from fprev.model import limits
from fprev.model.errors import FprevError, require_within
from fprev.model.numerics.formats import E2M1, E4M3, E5M2, E8M0, FLOAT32, RESULT_DTYPES, Array, Format
from fprev.model.problem.einsum_wiring import EinsumWiring
from fprev.model.problem.graph import Graph
from fprev.model.problem.layout import Layout, extent
from fprev.model.problem.reductions import AnyOp, Op, Reduction, reduction_of
from fprev.model.problem.scale_tiles import ScaleTiles
from fprev.model.problem.strand_wiring import StrandWiring
from fprev.model.problem.strands import Wired
from fprev.model.problem.wiring import Bias, Direction, Wiring

SettingValue = bool | int | str


@dataclass(frozen=True)
class BlockFormat:
    """Each ``size`` elements along the summed dimension share a scale. Scales are two more operands, the last."""

    name: str
    element: Format
    scale: Format
    size: int


BLOCK_FORMATS = {
    format.name: format
    for format in (
        BlockFormat("mxfp8", E4M3, E8M0, 32),
        BlockFormat("mxfp8_e5m2", E5M2, E8M0, 32),
        BlockFormat("mxfp4", E2M1, E8M0, 32),
        BlockFormat("nvfp4", E2M1, E4M3, 16),
    )
}


@dataclass(frozen=True)
class Domain:
    op: AnyOp
    shape: tuple[int, ...]
    dtypes: tuple[Format, ...]  #: one for each operand
    layouts: tuple[Layout, ...]
    #: In a spec, what the target returned. In a request, what to ask the library for, if anything.
    out_dtype: Format | None = None
    bias: Bias | None = None
    device: str = "cpu"
    settings: Mapping[str, SettingValue] = field(default_factory=dict)
    out_dtype_asked: bool = False  #: asking can choose another kernel, so a repeat of the call must ask too
    block: BlockFormat | None = None
    #: Two float32 operands, the last, which the target multiplies by wherever its steps say.
    scales: ScaleTiles | None = None

    def __post_init__(self) -> None:
        names = self.op.dimensions
        if len(self.shape) != len(names):
            advice = "; for other axes, set op to subscripts such as ij->j" if isinstance(self.op, Op) else ""
            raise FprevError(f"this {self.op} needs the shape ({', '.join(names)}), not {self.shape}{advice}")
        if min(self.shape, default=1) < 1:
            raise FprevError(f"every dimension must be at least 1, but the shape is {self.shape_text}")
        if not isinstance(self.op, Wired):
            self._check_subscripts()
        elif self.block or self.scales:
            raise FprevError("scales need a matmul's shape, M,K,N, and not inputs")
        if self.out_dtype and self.out_dtype.name not in RESULT_DTYPES:
            raise FprevError(f"a result can be {', '.join(RESULT_DTYPES)}, but not {self.out_dtype}")
        self._check_operands()

    def _check_subscripts(self) -> None:
        if self.scales and (self.block or self.form.signature != reduction_of(Op.MATMUL).signature):
            raise FprevError("only a matmul takes scales, and a block-scaled dtype has its own; give its shape, M,K,N")
        if self.block and not EinsumWiring(self.reduction, self.shape, None, None).has_columns:
            raise FprevError(f"{self.block.name} needs a matmul whose K is a multiple of {self.block.size}")
        wiring = self.einsum
        if (self.bias and self.reduction.across_ranks) or (wiring.batches > 1 and self.block):
            raise FprevError("an all_reduce has no bias, and a batched product no block scales")
        if self.bias is Bias.ROW and not wiring.has_columns:
            raise FprevError("only a matmul can have a row bias")
        if self.block and self.shape[self.summed_dimension] % self.block.size:
            raise FprevError(f"{self.block.name} needs a matmul whose K is a multiple of {self.block.size}")
        if self.block and set(self.factor_dtypes) != {self.block.element}:
            raise FprevError(f"{self.block.name} has elements of {self.block.element}")
        if self.scales and not all(map(FLOAT32.holds, self.factor_dtypes)):
            raise FprevError("scales need factors of float32 or narrower")

    def _check_operands(self) -> None:
        operands = len(self.operand_shapes)
        for what, given in (("dtype", self.dtypes), ("layout", self.layouts)):
            if len(given) != operands:
                raise FprevError(f"this {self.op} has {operands} operand(s), but {len(given)} {what}s were given")
        require_within("terms in a sum", self.length, limits.MOST_TERMS)
        require_within("outputs", math.prod(self.result_shape), limits.MOST_OUTPUTS)
        for shape, layout, format in zip(self.operand_shapes, self.layouts, self.dtypes, strict=True):
            require_within("elements in an operand", extent(shape, layout), limits.MOST_OPERAND_ELEMENTS)
            require_within("bytes of offset", layout.offset, limits.MOST_OFFSET_BYTES)
            if layout.step < 1 or (layout.offset and layout.offset % format.dtype.itemsize):
                raise FprevError(f"bad layout {layout}: it needs a step of 1 or more, and whole {format} elements")

    @cached_property
    def reduction(self) -> Reduction:
        assert not isinstance(self.op, Wired)
        return reduction_of(self.op)

    @property
    def form(self) -> Reduction | Wired:
        """The op, with a named one spelled out. Either kind has a signature, a graph and a shape's template."""
        return self.op if isinstance(self.op, Wired) else self.reduction

    @cached_property
    def plain(self) -> "Domain":
        """What a tree's arithmetic is about: the factors, and then any bias."""
        return self if isinstance(self.wiring, EinsumWiring) else self.one_output(self.length)

    @cached_property
    def wiring(self) -> Wiring:
        if isinstance(self.op, Wired):
            return StrandWiring(self.op, self.shape)
        tiles = ScaleTiles(1, self.block.size, 1) if self.block else self.scales
        return EinsumWiring(self.reduction, self.shape, self.bias, tiles)

    @cached_property
    def einsum(self) -> EinsumWiring:
        """The wiring of a plain sum or product, for code that is only ever shown one, such as the prober's core."""
        assert isinstance(self.wiring, EinsumWiring)
        return self.wiring

    @cached_property
    def graph(self) -> Graph:
        """The maps that make each term, and their sum. A class's finish has any maps after that."""
        return self.form.graph

    @property
    def inputs(self) -> list[tuple[int, ...]] | None:
        """The shapes that users give as ``inputs``, unless they give a shape. A complex one has no axis of parts."""
        if not isinstance(self.op, Wired):
            return None
        shapes = enumerate(self.operand_shapes)
        return [shape[:-1] if number in self.op.complex_inputs else shape for number, shape in shapes]

    @cached_property
    def factors(self) -> int:
        """In a term."""
        return self.form.factors

    @property
    def has_products(self) -> bool:
        return self.factors == 2

    @property
    def length(self) -> int:
        """The number of terms in one output, apart from a bias, which is the leaf of this number."""
        return self.wiring.length

    @property
    def leaves(self) -> int:
        return self.length + 1 if self.bias else self.length

    @property
    def summed_dimension(self) -> int:
        """Its place in the shape. Of several, the innermost."""
        return max(number for number, each in enumerate(self.einsum.counted) if each is Direction.LEAF)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.wiring.result.shape

    @property
    def grid(self) -> tuple[int, int]:
        """The result as rows and columns."""
        return self.wiring.result.matrix_shape

    @property
    def operand_shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the factors and any bias."""
        return tuple(port.shape for port in self.wiring.operands if port not in self.wiring.scales)

    @property
    def factor_dtypes(self) -> tuple[Format, ...]:
        x, y, _ = self.wiring.roles
        if y is None or self.graph.term:
            return (self.dtypes[x],) * self.factors
        return self.dtypes[x], self.dtypes[y]

    @property
    def result(self) -> Format:
        return self.out_dtype or (self.dtypes[0] if self.dtypes[0].name in RESULT_DTYPES else FLOAT32)

    @cached_property
    def scale_shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(port.shape for port in self.wiring.scales)

    @property
    def scale_format(self) -> Format:
        return self.block.scale if self.block else FLOAT32

    @property
    def dtype_text(self) -> str:
        names = [self.block.name] if self.block else list(dict.fromkeys(format.name for format in self.dtypes))
        text = ",".join(names) + (f"->{self.result}" if self.result != self.dtypes[0] else "")
        return f"{text} with {self.scales} scales" if self.scales else text

    @property
    def shape_text(self) -> str:
        return self.form.shape_template.format(*self.shape)

    @cached_property
    def operands(self) -> list[tuple[tuple[int, ...], Layout, Format]]:
        """Each array that a target takes: the factors, any bias, and any scales."""
        scales = [(shape, Layout(), self.scale_format) for shape in self.scale_shapes]
        return [*zip(self.operand_shapes, self.layouts, self.dtypes, strict=True), *scales]

    @cached_property
    def operand_names(self) -> list[str]:
        return [port.name for port in self.wiring.operands]

    def leaf_formats(self, leaf: int) -> tuple[Format, ...]:
        """Of its factors, or of the bias."""
        return self.dtypes[-1:] if leaf == self.length else self.factor_dtypes

    def resized(self, dimension: int, size: int) -> tuple[int, ...]:
        """The shape, with another size in one place."""
        return (*self.shape[:dimension], size, *self.shape[dimension + 1 :])

    def one_output(self, length: int) -> "Domain":
        """A lone sum or dot product of such terms."""
        bias = self.wiring.roles.bias
        dtypes = self.factor_dtypes + (() if bias is None else (self.dtypes[bias],))
        op = Op.DOT if self.has_products else Op.SUM
        layouts = (Layout(),) * len(dtypes)
        return Domain(op, (length,), dtypes, layouts, self.out_dtype, Bias.FULL if self.bias else None)

    def wired_as(self, wired: Wired) -> "Domain":
        return replace(self, op=wired, bias=None if wired.roles.bias is None else Bias.FULL)

    def terms(self, row: int, column: int) -> list[Array]:
        """For each operand, its flat element in each leaf of one output, or -1."""
        return self.wiring.terms(row, column)

    def without_scales(self) -> "Domain":
        return replace(self, block=None, scales=None) if self.wiring.scales else self

    def without_bias(self) -> "Domain":
        return replace(self, dtypes=self.factor_dtypes, layouts=self.layouts[: self.factors], bias=None)

    def returning(self, result: Format) -> "Domain":
        return replace(self, out_dtype=result)

    def cell(self, output: tuple[int, ...]) -> tuple[int, int]:
        """The row and column of an index into the result."""
        shape = self.result_shape
        if len(output) != len(shape) or not all(0 <= i < size for i, size in zip(output, shape, strict=True)):
            raise FprevError(f"there is no output {output} in a result of shape {shape}")
        row, column, _ = self.wiring.result.position(output)
        return row, column

    def cells(self, outputs: Array | None = None) -> tuple[Array, Array]:
        """The rows and columns of these outputs, or of all. They are numbered in the result's C order."""
        outputs = np.arange(math.prod(self.grid)) if outputs is None else outputs
        index = np.unravel_index(outputs, self.result_shape) if self.result_shape else ()
        rows, columns, _ = self.wiring.result.position(index)
        return rows + np.zeros_like(outputs), columns + np.zeros_like(outputs)

    def output(self, row: SupportsInt, column: SupportsInt) -> tuple[int, ...]:
        return self.wiring.result.index(int(row), int(column))
