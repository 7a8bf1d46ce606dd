"""A hash of the expression behind each output of a formula: which elements it reads, and what it does to them.

Outputs with one hash are equal on every input, whatever the shapes of the arrays on the way, and whatever the names.
So a row keeps its hashes in a batch or under a transpose, and an element that moves into a scalar tail does not.
Two other expressions share a hash with a chance of about 2^-60.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from fprev.analysis.describe.steps import class_method
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import AnyNode, Applied, Folded, Greatest, OrderedSum, Viewed, reduced_shape
from fprev.model.numerics.formats import Array

_ONE = np.uint64(1)


def _mixed(values: Array) -> Array:
    """Returns SplitMix64's scrambling of each number."""
    z = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(z ^ (z >> np.uint64(31)))


def _weights(count: int) -> Array:
    """Returns an odd number for each place in a line, so that a weighted total tells the places apart."""
    return np.asarray(_mixed(np.arange(count, dtype=np.uint64)) | _ONE)


def element_hashes(operand: int, elements: Array) -> Array:
    """Returns the hashes of an input's elements, which are given as numbers below 2^32."""
    with np.errstate(over="ignore"):
        return _mixed(elements.astype(np.uint64) + np.uint64((operand + 1) << 32))


class Hasher:
    """Hashes from one hasher can be compared."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def outputs(self, formula: Formula, inputs: Sequence[Array]) -> Array:
        """Returns the hashes of the outputs in C order, given those of the inputs' elements."""
        result = formula.domain.result
        narrowing = None if result.holds(formula.types[-1].kind.as_format) else result
        with np.errstate(over="ignore"):
            last = formula.graph.values(inputs, self._value)[-1]
            return _mixed(last.ravel() ^ self._of([narrowing]))

    def _of(self, methods: Sequence[Hashable]) -> Array:
        numbers = [self._numbers.setdefault(each, len(self._numbers)) for each in methods]
        return _mixed(np.array(numbers, np.uint64))

    def _value(self, node: AnyNode, *arguments: Array) -> Array:
        if isinstance(node, Viewed):
            return node.value(*arguments)
        if isinstance(node, Applied):
            hashes = np.asarray(self._of(node.routines)[node.places.values if node.places else 0])
            for each in arguments:
                hashes = _mixed(_mixed(hashes) + each)
            return hashes
        if isinstance(node, Greatest):
            return _mixed(np.asarray(_mixed(arguments[0]).sum(node.axes, keepdims=True)))
        return self._sum(node, arguments) if isinstance(node, OrderedSum) else self._fold(node, arguments[0])

    def _sum(self, node: OrderedSum, arguments: Sequence[Array]) -> Array:
        claim, domain = node.claim, node.claim.domain
        arrays = [_mixed(each).reshape(shape) for each, (shape, _, _) in zip(arguments, domain.operands, strict=True)]
        terms = domain.wiring.gather([each | _ONE for each in arrays])
        x = terms.x * _weights(terms.x.shape[1])
        hashes = _mixed(terms.summed(x, None if terms.y is None else _mixed(terms.y) | _ONE))
        if terms.bias is not None:
            hashes = _mixed(hashes + terms.bias)
        for scales in arrays[len(domain.dtypes) :]:
            hashes = _mixed(hashes + scales.ravel() @ _weights(scales.size))
        methods = self._of([class_method(domain, each) for each in claim.classes])[claim.outputs.grid()]
        return domain.wiring.result.array(_mixed(hashes + methods)).reshape(node.shape)

    def _fold(self, node: Folded, array: Array) -> Array:
        kept = reduced_shape(array.shape, node.axes)
        rows = np.moveaxis(array, node.axes, range(-len(node.axes), 0)).reshape(math.prod(kept), -1)
        parts = self._of([(node.routines, node.steps, part) for part in range(node.parts)])
        return _mixed(parts[:, None] + _mixed(_mixed(rows) @ _weights(rows.shape[1]))).reshape(node.parts, *kept)
