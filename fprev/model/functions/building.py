"""Writing a formula node by node.

builder = FormulaBuilder(domain)
(x,) = builder.inputs
greatest = builder.greatest("each row's maximum", x, axes=(1,))
shifted = builder.apply("the shifted elements", "a difference", lambda x, m: x - m, x, greatest)
formula = builder.formula()
"""

import math
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.functions.expressions import Traced, traced
from fprev.model.functions.formula import Formula, input_types
from fprev.model.functions.nodes import AnyNode, Applied, ArrayType, Greatest, OrderedSum, Viewed, reduced_shape
from fprev.model.functions.routine import Routine, Table, ValueKind
from fprev.model.numerics.formats import Array, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import parse_op
from fprev.model.replay.claim import Claim
from fprev.model.summation.arithmetic import Arithmetic, Finish, Step
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree


class Handle(NamedTuple):
    """One of the values of a formula that is being written."""

    place: int
    shape: tuple[int, ...]
    kind: ValueKind


class FormulaBuilder:
    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.inputs = [Handle(place, *each) for place, each in enumerate(input_types(domain))]
        self._handles = list(self.inputs)
        self._nodes: list[AnyNode] = []

    def add(self, node: AnyNode) -> Handle:
        arguments = (ArrayType(*self._handles[place][1:]) for place in node.arguments)
        self._handles.append(Handle(len(self._handles), *node.type_of(*arguments)))
        self._nodes.append(node)
        return self._handles[-1]

    def formula(self) -> Formula:
        """The formula whose result is the last value so far."""
        return Formula(self.domain, tuple(self._nodes))

    def apply(self, label: str, name: str, function: Callable[..., Traced], *arguments: Handle) -> Handle:
        """Traces a function into a routine of this name, and applies it everywhere."""
        return self.apply_each(label, [traced(name, function, *(each.kind for each in arguments))], 0, *arguments)

    def apply_each(self, label: str, routines: Sequence[Routine], places: Array | int, *arguments: Handle) -> Handle:
        """Applies to each element the routine whose number ``places`` has for it."""
        first_equal = np.array([list(routines).index(each) for each in routines])
        numbers = _without_repeats(np.asarray(first_equal[np.asarray(places, np.intp)]))
        used, counts = np.unique(numbers, return_counts=True)
        # The first routine is run on all elements, so it should be the commonest.
        used = used[np.argsort(-counts, kind="stable")]
        renumbered = np.zeros(len(routines), np.int8)
        renumbered[used] = np.arange(len(used))
        table = Table(renumbered[numbers]) if len(used) > 1 else None
        return self.add(Applied(label, _places(arguments), tuple(routines[each] for each in used), table))

    def reshaped(self, array: Handle, shape: Sequence[int]) -> Handle:
        return self.viewed(array, shape, _c_strides(shape))

    def transposed(self, array: Handle, axes: Sequence[int]) -> Handle:
        strides = _c_strides(array.shape)
        return self.viewed(array, [array.shape[axis] for axis in axes], [strides[axis] for axis in axes])

    def sliced(self, array: Handle, axis: int, start: int, stop: int) -> Handle:
        strides = _c_strides(array.shape)
        shape = (*array.shape[:axis], stop - start, *array.shape[axis + 1 :])
        return self.viewed(array, shape, strides, start * strides[axis])

    def part(self, array: Handle, number: int) -> Handle:
        """The array at this index of the first axis."""
        strides = _c_strides(array.shape)
        return self.viewed(array, array.shape[1:], strides[1:], number * strides[0])

    def viewed(self, array: Handle, shape: Sequence[int], strides: Sequence[int], start: int = 0) -> Handle:
        if (tuple(shape), tuple(strides), start) == (array.shape, _c_strides(array.shape), 0):
            return array
        return self.add(Viewed("a view", (array.place,), tuple(map(int, shape)), tuple(map(int, strides)), int(start)))

    def greatest(self, label: str, array: Handle, axes: Sequence[int]) -> Handle:
        return self.add(Greatest(label, (array.place,), tuple(axes)))

    def sum(self, label: str, order: OutputClass, axes: Sequence[int], *factors: Handle) -> Handle:
        """Adds an array, or the products of two, over some axes, which stay with a size of 1. All have one order."""
        assert order.arithmetic
        domain = sum_domain(axes, factors, order.arithmetic.finish.roundings[-1].format)
        outputs = OutputMap.from_grid(np.zeros(domain.grid, np.int8))
        return self.sum_by(label, Claim(domain, [order], outputs), axes, *factors)

    def sum_by(self, label: str, claim: Claim, axes: Sequence[int], *operands: Handle) -> Handle:
        """Likewise, by any claim whose operands and result are these arrays' but for axes of size 1."""
        shape = reduced_shape(np.broadcast_shapes(*(each.shape for each in operands)), tuple(axes))
        return self.add(OrderedSum(label, _places(operands), claim, shape))


def sum_domain(axes: Sequence[int], factors: Sequence[Handle], result: Format) -> Domain:
    """The domain of a sum over these axes of one array, or of the products of two of one rank."""
    whole = np.broadcast_shapes(*(each.shape for each in factors))
    size_of = dict(zip(string.ascii_lowercase, whole, strict=False))
    summed = {string.ascii_lowercase[axis] for axis in axes}
    subscripts = [
        "".join(letter for letter, size in zip(size_of, each.shape, strict=True) if size > 1 or letter in summed)
        for each in factors
    ]
    kept = "".join(letter for letter, size in size_of.items() if size > 1 and letter not in summed)
    op = parse_op(f"{','.join(subscripts)}->{kept}")
    shape = tuple(size_of[letter] for letter in dict.fromkeys("".join(subscripts)))
    return Domain(op, shape, tuple(each.kind.as_format for each in factors), (Layout(),) * len(factors), result)


def plain_order(tree: Tree, adder: Format, product: Format | None = None, result: Format | None = None) -> OutputClass:
    """A sum from +0 whose additions all round to one format. Any products are fused, or else rounded first."""
    steps = [Step((Rounding(product),) if product else ()), Step((Rounding(adder),))]
    is_inner = (np.arange(len(tree.parents)) >= tree.n).astype(np.int32)
    finish = Finish(tuple(map(Rounding, dict.fromkeys([adder, result or adder]))), plus_zero=True)
    return OutputClass(tree, Arithmetic.canonical(steps, is_inner, finish))


def _places(handles: Sequence[Handle]) -> tuple[int, ...]:
    return tuple(each.place for each in handles)


def _c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _without_repeats(array: Array) -> Array:
    """The least array that broadcasts to this one."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array
