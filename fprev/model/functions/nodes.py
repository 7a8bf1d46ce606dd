"""The nodes of a graph over arrays. Each makes one array from earlier ones, and is declared as its file has it.

The first values are the call's inputs. A softmax along the rows of x is:

    0  x
    1  Greatest of 0, in each row
    2  Applied to 0 and 1: the exponential of their difference
    3  OrderedSum of 2, in each row
    4  Applied to 2 and 3: their quotient
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct
from numpy.lib.stride_tricks import as_strided

from fprev.model.errors import FprevError
from fprev.model.functions.routine import Kind, Routine, Table
from fprev.model.numerics.formats import Array, convert
from fprev.model.problem.operands import Operands
from fprev.model.replay.claim import Claim
from fprev.model.system.core import core

_MOST_AXES = 32
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Counts = Annotated[tuple[Count, ...], Meta(max_length=_MOST_AXES)]
Shape = Annotated[tuple[Annotated[int, Meta(ge=1, le=2**31 - 1)], ...], Meta(max_length=_MOST_AXES)]


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    kind: Kind

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ArrayNode(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="node"):
    label: str  #: what its value is, for people: "the exponentials". Nothing may be decided by it
    arguments: Counts  #: places in the list of values

    def type_of(self, *arguments: ArrayType) -> ArrayType:
        """The type of its value. It refuses arguments that it cannot take."""
        raise NotImplementedError

    def value(self, *arguments: Array) -> Array:
        raise NotImplementedError


class Applied(ArrayNode, frozen=True, tag="applied"):
    """A routine of each element of its arguments, which are broadcast as in NumPy."""

    routines: Annotated[tuple[Routine, ...], Meta(min_length=1, max_length=127)]
    #: Where a vector body and a scalar tail differ: the number of each element's routine, as int8. It is broadcast.
    places: Table | None = None

    def type_of(self, *arguments: ArrayType) -> ArrayType:
        result = self.routines[0].result_kinds[0]
        for each in self.routines:
            if (each.input_kinds, each.result_kinds) != ([argument.kind for argument in arguments], [result]):
                raise FprevError(f"the routine {each.name!r} does not fit the kinds of its arguments or its result")
        places = self.places.values if self.places else np.zeros((), np.int8)
        if places.dtype != np.int8 or not np.array_equal(np.unique(places), np.arange(len(self.routines))):
            raise FprevError("its places should name each of its routines, and no other")
        shapes = [places.shape, *(each.shape for each in arguments)]
        try:
            return ArrayType(np.broadcast_shapes(*shapes), result)
        except ValueError:
            raise FprevError(f"the shapes {shapes} cannot be broadcast") from None

    def value(self, *arguments: Array) -> Array:
        if not self.places:
            return self.routines[0](*arguments)
        places, *whole = np.broadcast_arrays(self.places.values, *arguments)
        values = self.routines[0](*whole)
        for number, routine in enumerate(self.routines[1:], 1):
            own = np.unravel_index(np.flatnonzero(places == number), places.shape)
            values[own] = routine(*(each[own] for each in whole))
        return values


class Viewed(ArrayNode, frozen=True, tag="viewed"):
    """Some elements of an array, by steps through its C order: a reshape, a transpose, a slice or a repeat."""

    shape: Shape
    strides: Counts
    start: Count = 0

    def type_of(self, *arguments: ArrayType) -> ArrayType:
        if len(arguments) != 1 or len(self.shape) != len(self.strides):
            raise FprevError("a view takes one array, and a stride for each axis")
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        if self.start + reach >= arguments[0].size:
            raise FprevError("a view reads past the end of its array")
        return ArrayType(self.shape, arguments[0].kind)

    def value(self, *arguments: Array) -> Array:
        flat = np.ravel(arguments[0])[self.start :]
        return as_strided(flat, self.shape, [each * flat.itemsize for each in self.strides], writeable=False)


class Greatest(ArrayNode, frozen=True, tag="greatest"):
    """The maximum over some axes, which stay with a size of 1. It is NaN if any element is, and never -0."""

    axes: Counts

    def type_of(self, *arguments: ArrayType) -> ArrayType:
        if len(arguments) != 1 or not arguments[0].kind.is_float:
            raise FprevError("a maximum takes one array of floats")
        return ArrayType(reduced_shape(arguments[0].shape, self.axes), arguments[0].kind)

    def value(self, *arguments: Array) -> Array:
        with np.errstate(all="ignore"):
            return core.call_in_default_environment(lambda: np.asarray(arguments[0].max(self.axes, keepdims=True) + 0))


class OrderedSum(ArrayNode, frozen=True, tag="sum"):
    """What a plain spec computes, with its trees and its arithmetic. Its operands and its result are reshaped."""

    claim: Claim
    shape: Shape

    def type_of(self, *arguments: ArrayType) -> ArrayType:
        domain = self.claim.domain
        wanted = [(math.prod(shape), Kind.holding(format)) for shape, _, format in domain.operands]
        if [(each.size, each.kind) for each in arguments] != wanted:
            raise FprevError("the arguments of a sum do not fit its operands")
        if math.prod(self.shape) != math.prod(domain.result_shape) or not self.claim.covers_all:
            raise FprevError("a sum does not give each element of its shape")
        return ArrayType(self.shape, Kind.holding(domain.result))

    def value(self, *arguments: Array) -> Array:
        domain = self.claim.domain
        arrays = [each.reshape(shape) for each, (shape, _, _) in zip(arguments, domain.operands, strict=True)]
        totals = domain.wiring.result.array(self.claim.results(Operands.of(domain, arrays)))
        return convert(totals, Kind.holding(domain.result).as_format).reshape(self.shape)


AnyNode = Applied | Viewed | Greatest | OrderedSum


def reduced_shape(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(axes)) < len(axes) or not set(axes) <= set(range(len(shape))):
        raise FprevError(f"an array of shape {shape} has no axes {axes}")
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
