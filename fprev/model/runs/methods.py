"""How one result of a recorded call is computed from the call's operands."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.functions.nodes import Applied, Count, Counts, Shape
from fprev.model.functions.routine import Routine, Table
from fprev.model.numerics.formats import FLOAT32, Array, convert, dtype_format, widen
from fprev.model.spec.encoding import Json
from fprev.model.spec.spec import Spec, spec_from

#: For each axis of a result, the lines that one tile has.
Block = tuple[range, ...]
#: The exponent up to which no score of two inputs can overflow.
_LARGEST_OF_ONE_TERM = 20


class LazySpec:
    """A spec that is read when it is first replayed, since a run needs few of a recording's hundreds."""

    def __init__(self, document: Json) -> None:
        self.document = document
        self.fingerprint = str(document.get("fingerprint"))

    @staticmethod
    def of(spec: Spec) -> "LazySpec":
        made = LazySpec(spec.to_json())
        made.spec = spec
        return made

    @cached_property
    def spec(self) -> Spec:
        return spec_from(self.document)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LazySpec) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)


class ResultMethod(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="method"):
    operands: Counts  #: their places among the call's tensors and numbers


class Cut(Struct, frozen=True, array_like=True):
    """An axis of an operand that is cut along with an axis of the result."""

    axis: Count
    operand: Count  #: its place among the method's own
    own_axis: Count


class Tiled(ResultMethod, frozen=True, tag="tiled"):
    """A spec for each tile of the result. A sum has just one tile; a norm has one for each few rows.

    The last tile overlaps the one before it. A tile that is larger than the result repeats its lines.
    """

    sizes: Shape  #: of a tile
    specs: Annotated[tuple[LazySpec, ...], Meta(min_length=1)]  #: for each tile in C order, or one for all
    cuts: tuple[Cut, ...] = ()

    def result(self, operands: Sequence[Array], shape: tuple[int, ...], dtype: str) -> Array:
        if self.sizes == shape:
            return replayed(self.specs[0].spec, operands, shape)
        result = np.empty(shape, dtype_format(dtype).dtype)
        for number, block in enumerate(blocks(shape, self.sizes)):
            spec = self.specs[number % len(self.specs)].spec
            tile = replayed(spec, self.parts(operands, shape, block), self.sizes)
            result[slices(block)] = tile[tuple(slice(len(lines)) for lines in block)]
        return result

    def parts(self, operands: Sequence[Array], shape: tuple[int, ...], block: Block) -> list[Array]:
        """Returns the operands of one tile. One that is shorter than the result shares each line among several."""
        parts = list(operands)
        for cut in self.cuts:
            array = parts[cut.operand]
            lines = block[cut.axis]
            own, total = array.shape[cut.own_axis], shape[cut.axis]
            if len(lines) < self.sizes[cut.axis] and own == total:
                parts[cut.operand] = array.take(range(self.sizes[cut.axis]), cut.own_axis, mode="wrap")
            else:
                part = slice(lines[0] * own // total, lines[-1] * own // total + 1)
                parts[cut.operand] = array[(slice(None),) * cut.own_axis + (part,)]
        return parts


class Elementwise(ResultMethod, frozen=True, tag="elementwise"):
    """A routine of each element of the operands, which are broadcast."""

    routines: Annotated[tuple[Routine, ...], Meta(min_length=1, max_length=127)]
    places: Table | None = None  #: where there are several: the number of each output's routine

    def result(self, operands: Sequence[Array], shape: tuple[int, ...], dtype: str) -> Array:
        kinds = self.routines[0].input_kinds
        arguments = [convert(each, kind.as_format) for each, kind in zip(operands, kinds, strict=True)]
        values = Applied("the result", (), self.routines, self.places).value(*arguments)
        return convert(values, dtype_format(dtype)).reshape(shape)


class OfOneTerm(ResultMethod, frozen=True, tag="one term"):
    """A softmax of one score, which is a constant; or attention to one key, which passes that key's value on."""

    constant: Literal[0, 1] = 0
    passes: Count | None = None  #: the place of the values among its operands
    adds_zero: bool = False  #: which turns -0 to +0

    def result(self, operands: Sequence[Array], shape: tuple[int, ...], dtype: str) -> Array:
        format = dtype_format(dtype)
        sizes = [np.abs(widen(each)) for each in operands]
        if not all((each <= 2.0 ** min(_LARGEST_OF_ONE_TERM, format.max_exponent // 2)).all() for each in sizes):
            raise UnexplainedError(
                "with one key, its spec excepts huge inputs, infinities and NaN", cause=Cause.OVERFLOW
            )
        if self.passes is None:
            return np.full(shape, self.constant, format.dtype)
        if ((sizes[self.passes] > 0) & (sizes[self.passes] < 2.0**FLOAT32.min_exponent)).any():
            raise UnexplainedError("with one key, its spec excepts subnormal values", cause=Cause.SUBNORMALS)
        values = widen(operands[self.passes])
        values = values.repeat(shape[-3] // values.shape[-3], axis=-3)  # heads may share their keys
        return convert(np.broadcast_to(values + 0.0 if self.adds_zero else values, shape), format)


AnyMethod = Tiled | Elementwise | OfOneTerm


def blocks(shape: Sequence[int], sizes: Sequence[int]) -> Iterator[Block]:
    def along(total: int, size: int) -> list[range]:
        size = min(size, total)
        return [range(min(start, total - size), min(start + size, total)) for start in range(0, total, size)]

    return product(*(along(total, size) for total, size in zip(shape, sizes, strict=True)))


def slices(block: Block) -> tuple[slice, ...]:
    return tuple(slice(lines.start, lines.stop) for lines in block)


def replayed(spec: Spec, operands: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Returns a spec's result in this shape. Its own shapes may lack some axes of size 1."""
    wanted = [*spec.domain.operand_shapes, spec.domain.result_shape]
    if [each.size for each in operands] + [math.prod(shape)] != list(map(math.prod, wanted)):
        raise FprevError("its spec is for other shapes")
    return np.asarray(spec.replay(*map(np.reshape, operands, wanted))).reshape(shape)
