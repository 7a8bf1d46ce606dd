"""A call's outputs, cut into equal blocks. A block is a small target, though the call keeps its real shapes.

So a layer with 50,000 outputs costs little more to reveal than the calls themselves.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.runs.trace import Call, Kind
from fprev.studies.runs.placing import take, whole
from fprev.targets.tracing import Anatomy, Index

_OUTPUTS, _ELEMENTS, _FEWEST_LINES, _MOST_LINES = 2**13, 2**17, 8, 256
MOST_TILES = 512


@dataclass(frozen=True)
class Tile:
    number: int
    operands: Mapping[str, Index]
    result: Index
    is_product: bool

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of the operands, as its spec takes them."""
        shapes = [tuple(map(len, index)) for index in self.operands.values()]
        if not self.is_product:
            return shapes
        (rows, terms), (_, columns) = (shape[-2:] for shape in shapes[:2])
        bias = [(columns,) if math.prod(it) == columns else it[-2:] for it in shapes[2:]]
        return [(rows, terms), (terms, columns), *bias]

    @property
    def options(self) -> dict[str, Any]:
        """For ``reveal``."""
        if self.is_product:
            (rows, terms), (_, columns), *bias = self.shapes
            if kind := {(): "none", ((columns,),): "row", ((rows, columns),): "full"}.get(tuple(bias)):
                return {"op": "matmul", "shape": (rows, terms, columns), "bias": kind if bias else None}
        return {"inputs": self.shapes}

    def of(self, arrays: Mapping[str, Array]) -> list[Array]:
        cut = (take(arrays[name], index) for name, index in self.operands.items())
        return [array.reshape(shape) for array, shape in zip(cut, self.shapes, strict=True)]

    def outputs(self, result: Array) -> Array:
        own = take(result, self.result)
        return own.reshape(own.shape[-2:]) if self.is_product else own


class Tiling:
    """``shared`` has the elements that the other run has too. In a tile's target, all others are zero."""

    def __init__(self, call: Call, result: str, anatomy: Anatomy, shared: Mapping[str, Index]) -> None:
        self._anatomy = anatomy
        self._shapes = {each.name: each.shape for each in (*call.inputs, call.result(result))}
        self.shared = {name: shared.get(name) or whole(shape) for name, shape in self._shapes.items()}
        self._result = result
        self.shape = tuple(map(len, self.shared[result]))
        self._sizes = list(self.shape)
        for axis in anatomy.free_axes:
            self._sizes[axis] = 1
        if call.kind is Kind.SUM:
            for axis in sorted(anatomy.free_axes, reverse=True):
                self._sizes[axis] = self._lines_that_fit(axis)
        self._counts = [math.ceil(total / size) for total, size in zip(self.shape, self._sizes, strict=True)]

    def _lines_that_fit(self, axis: int) -> int:
        cut = self._anatomy.free_axes[axis]
        if len(factors := [name for name in self._anatomy.operands[:2] if name in cut]) != 1:
            return 1  # a batch of products
        line = math.prod(map(len, self._tile(0, [0] * len(self.shape)).operands[factors[0]]))
        lines = min(_ELEMENTS // line, _OUTPUTS // math.prod(self._sizes), _MOST_LINES)
        # A power of two keeps to the kernel's own blocks.
        return min(self.shape[axis], 1 << (max(lines, _FEWEST_LINES).bit_length() - 1))

    def tiles(self, focus: int | None) -> list[Tile]:
        """First the one that holds the output ``focus``, or else the last; then others, spread evenly."""
        total, first = math.prod(self._counts), math.prod(self._counts) - 1
        if focus is not None and self.shape:
            output = np.array(np.unravel_index(focus, self.shape))
            first = int(np.ravel_multi_index(tuple(output // self._sizes), self._counts))
        numbers = dict.fromkeys(
            [first, *np.linspace(0, total - 1, min(total, MOST_TILES)).round().astype(int).tolist()]
        )
        return [self._tile(number, self._starts(number)) for number in numbers]

    def _starts(self, number: int) -> list[int]:
        """The last tile along an axis overlaps the one before it."""
        places = np.unravel_index(number, self._counts) if self.shape else ()
        return [
            min(int(it) * size, total - size) for it, size, total in zip(places, self._sizes, self.shape, strict=True)
        ]

    def _tile(self, number: int, starts: list[int]) -> Tile:
        result = tuple(
            lines[start : start + size]
            for lines, start, size in zip(self.shared[self._result], starts, self._sizes, strict=True)
        )
        operands = {name: list(self.shared[name]) for name in self._anatomy.operands}
        for axis, inputs in self._anatomy.free_axes.items():
            for name in inputs.keys() & operands.keys():
                own, total = self._shapes[name][inputs[name]], self._shapes[self._result][axis]
                first = result[axis][0] * own // total
                operands[name][inputs[name]] = result[axis] if own == total else range(first, first + 1)
        return Tile(number, {name: tuple(index) for name, index in operands.items()}, result, self._anatomy.is_product)

    def first_score(self) -> Tile:
        """Of attention. Under a causal mask the first query sees one key, so its log-sum-exp is that one score."""
        tile = self._tile(0, [0] * len(self.shape))
        query, key = self._anatomy.operands[:2]
        *heads, keys, features = tile.operands[key]
        return Tile(0, {query: tile.operands[query], key: (*heads, keys[:1], features)}, tile.result[:-1], False)

    def outputs_in(self, count: int) -> int:
        """Of so many tiles, roughly, unless they are all."""
        return min(math.prod(self.shape), count * math.prod(self._sizes))
