"""Calling a target whose wiring is not yet known."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fprev.model.numerics.formats import Floats, widen
from fprev.model.numerics.rounding import storable
from fprev.probe.calling.caller import Caller

#: Values for some of the inputs, by their numbers. Each broadcasts to its shape.
Given = Mapping[int, Any]


class Asker:
    def __init__(self, caller: Caller, random: np.random.Generator) -> None:
        self.caller = caller
        self.random = random
        self.domain = caller.domain
        self.shapes = caller.domain.operand_shapes
        self.result_shape = caller.domain.result_shape
        self._written: list[Any] = []

    def __call__(self, given: Given, description: str) -> Floats:
        """The result, in its own shape, with zeros in all other inputs. An array is not sent twice running."""
        arrays = changes = [given.get(number, 0.0) for number in range(len(self.shapes))]
        if self.caller.is_owned_by(self):
            changes = [None if new is old else new for new, old in zip(arrays, self._written, strict=True)]
        self._written = arrays
        with self.caller.phase("wiring"):
            return self.domain.wiring.result.array(self.caller.run(changes, description, owner=self))

    def size(self, number: int) -> int:
        return math.prod(self.shapes[number])

    def stored(self, number: int, values: Any) -> Floats:
        return storable(widen(values), self.domain.dtypes[number])

    def positive(self, number: int) -> Floats:
        """Values from 1 to 2, which cancel only by chance."""
        return self.stored(number, 1 + self.random.integers(8, size=self.shapes[number]) / 8)

    def impulse(self, number: int, elements: Any) -> Floats:
        """Ones at these flat elements."""
        values = np.zeros(self.shapes[number])
        values.reshape(-1)[elements] = 1
        return values

    def slab(self, number: int, axis: int, index: int) -> Floats:
        """Ones wherever this axis has this index."""
        values = np.zeros([size if each == axis else 1 for each, size in enumerate(self.shapes[number])])
        values.reshape(-1)[index] = 1
        return values
