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

from fprev.model import limits
from fprev.model.errors import FprevError, require_within
from fprev.model.functions.routine import KERNELS, Routine, Table, ValueKind
from fprev.model.numerics.formats import Array, convert
from fprev.model.replay.claim import Claim
from fprev.model.system.core import THREADS, core

_MOST_AXES = 32
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Counts = Annotated[tuple[Count, ...], Meta(max_length=_MOST_AXES)]
Shape = Annotated[tuple[Annotated[int, Meta(ge=1, le=2**31 - 1)], ...], Meta(max_length=_MOST_AXES)]


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    kind: ValueKind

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
        wanted = [(math.prod(shape), ValueKind.holding(format)) for shape, _, format in domain.operands]
        if [(each.size, each.kind) for each in arguments] != wanted:
            raise FprevError("the arguments of a sum do not fit its operands")
        if math.prod(self.shape) != math.prod(domain.result_shape) or not self.claim.covers_all:
            raise FprevError("a sum does not give each element of its shape")
        return ArrayType(self.shape, ValueKind.holding(domain.result))

    def value(self, *arguments: Array) -> Array:
        domain = self.claim.domain
        arrays = [each.reshape(shape) for each, (shape, _, _) in zip(arguments, domain.operands, strict=True)]
        totals = domain.wiring.result.array(self.claim.results_of(arrays))
        return convert(totals, ValueKind.holding(domain.result).as_format).reshape(self.shape)


class Folded(ArrayNode, frozen=True, tag="folded"):
    """Accumulators of several parts, as in Welford's method, which take in the elements along some axes.

    All parts start at +0. A step is three numbers: a routine, an accumulator and a source. The routine is given the
    accumulator's parts, and gives its new ones. If it takes one more input, that is the element ``source``, counted in
    C order. Otherwise it also takes the parts of the accumulator ``source``, which then go back to +0.

    Its value is the parts of accumulator 0, stacked on a new first axis. The folded axes stay with a size of 1.
    """

    axes: Counts
    routines: Annotated[tuple[Routine, ...], Meta(min_length=1, max_length=127)]
    steps: Table  #: of int32, with a line for each step

    @property
    def parts(self) -> int:
        return len(self.routines[0].results)

    def takes_element(self, routine: Routine) -> bool:
        return len(routine.input_kinds) == self.parts + 1

    def type_of(self, *arguments: ArrayType) -> ArrayType:
        if len(arguments) != 1 or not arguments[0].kind.is_float or list(self.axes) != sorted(self.axes):
            raise FprevError("a fold takes one array of floats, and axes in rising order")
        shape, kind = arguments[0]
        state = [kind] * self.parts
        for each in self.routines:
            if self.parts < 2 or each.result_kinds != state or each.input_kinds not in ([*state, kind], 2 * state):
                raise FprevError(f"the routine {each.name!r} neither updates nor merges the parts of its fold")
        kept = reduced_shape(shape, self.axes)
        self._check_steps(math.prod(shape) // math.prod(kept))
        return ArrayType((self.parts, *kept), kind)

    def _check_steps(self, length: int) -> None:
        steps = self.steps.values
        if steps.dtype != np.int32 or steps.shape[1:] != (3,) or not steps.size or steps.min() < 0:
            raise FprevError("the steps of a fold should be lines of three int32, none of them negative")
        routines, accumulators, sources = steps.T
        if routines.max() >= len(self.routines):
            raise FprevError("a step names a routine that does not exist")
        is_update = np.array([self.takes_element(each) for each in self.routines])[routines]
        if np.count_nonzero(is_update) != length or not np.array_equal(np.sort(sources[is_update]), np.arange(length)):
            raise FprevError("a fold should take each element once")
        if (sources == accumulators)[~is_update].any():
            raise FprevError("a step merges an accumulator with itself")
        last = int(max(accumulators.max(), sources[~is_update].max(initial=0)))
        require_within("parts in a fold's accumulators", (last + 1) * self.parts, limits.MOST_FOLDED_PARTS)

    def value(self, *arguments: Array) -> Array:
        kept = reduced_shape(arguments[0].shape, self.axes)
        last = np.moveaxis(arguments[0], self.axes, range(-len(self.axes), 0))
        rows = np.require(last.reshape(math.prod(kept), -1), requirements="A")
        parts = np.empty((self.parts, *kept), rows.dtype)
        core.fold_rows([each.native for each in self.routines], self.steps.values, rows, parts, KERNELS, THREADS)
        return parts


AnyNode = Applied | Viewed | Greatest | OrderedSum | Folded


def reduced_shape(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(axes)) < len(axes) or not set(axes) <= set(range(len(shape))):
        raise FprevError(f"an array of shape {shape} has no axes {axes}")
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
