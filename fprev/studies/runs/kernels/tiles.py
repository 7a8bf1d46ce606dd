"""A call's outputs, cut into equal blocks. A block is a small target, though the call keeps its real shapes.

So a layer with 50,000 outputs costs little more to reveal than the calls themselves.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from fprev.model.errors import FprevError, TargetError, one_line
from fprev.model.numerics.formats import Array, Bools
from fprev.model.runs.trace import Call, Kind, Tensor
from fprev.model.spec.spec import Spec
from fprev.studies.runs.tensors.gaps import differing
from fprev.studies.runs.tensors.placing import shape_of, take, whole
from fprev.targets.tracing import Dependence, Index, Rerun

#: In a tile, and in each of its factors. With more, writing and replaying them would take longer than the calls do.
_MOST_OUTPUTS = 2**13
_MOST_ELEMENTS = 2**17
#: Along one axis: enough to hold one of a kernel's own blocks, and more would only repeat those.
_FEWEST_LINES = 8
_MOST_LINES = 256
#: Along each axis. For a call of just one tile, a library often takes another kernel.
_TILES_OF_A_SMALLER_CALL = 16
#: Such a call takes over ten milliseconds, and revealing one tile makes it hundreds of times.
_TERMS_OF_A_SLOW_CALL = 2**28
#: An element that comes from memory takes as long as so many products.
_TERMS_FOR_A_FETCH = 16
#: In a tile of a function. Its checks want many rows, and with more, each replay would only take longer.
_OUTPUTS_OF_A_FUNCTION = 2**14


@dataclass(frozen=True)
class Tile:
    """Some outputs of a call, and the elements of its operands that feed them."""

    of_call: Call
    name: str  #: of the result
    result: Index
    operands: Mapping[str, Index]
    is_product: bool
    #: If not None, no input keeps its real values: these are 1, and the others 0.
    ones: tuple[str, ...] | None = None

    @property
    def size(self) -> int:
        return math.prod(shape_of(self.result))

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that tell ``reveal`` its shapes. A product's wiring is known, unless its bias is unusual."""
        shapes = list(map(shape_of, self.operands.values()))
        if not self.is_product:
            return {"inputs": shapes}
        rows, terms = shapes[0][-2:]
        columns = shapes[1][-1]
        matmul = {"op": "matmul", "shape": (rows, terms, columns)}
        if len(shapes) == 2:
            return matmul
        if shapes[2][-1:] == (columns,) and math.prod(shapes[2]) in (columns, rows * columns):
            return matmul | {"bias": "row" if math.prod(shapes[2]) == columns else "full"}
        return {"inputs": shapes}

    @property
    def label(self) -> str:
        """The call; and where these outputs lie in its result, unless it is all of the call."""
        call = self.of_call
        inputs = [each for each in call.inputs if each.name in self.operands]
        shapes = ("x".join(map(str, each.shape)) or "()" for each in inputs)
        text = f"{call.op}({', '.join(shapes)})"
        if self.result != whole(call.result(self.name).shape):
            return f"{text}[{', '.join(map(_lines_text, self.result))}]"
        return text if all(self.operands[each.name] == whole(each.shape) for each in inputs) else f"{text}, in part"

    @property
    def is_of_a_slow_product(self) -> bool:
        if not self.is_product:
            return False
        terms = len(next(iter(self.operands.values()))[-1])
        fetched = sum(each.size for each in self.of_call.inputs)
        return max(self.of_call.result(self.name).size * terms, _TERMS_FOR_A_FETCH * fetched) >= _TERMS_OF_A_SLOW_CALL

    def without_other_heads(self) -> "Tile":
        """Returns this tile of attention, in a call that has all queries, but only the tile's samples and heads."""
        indices = {**self.operands, self.name: self.result}

        def cut(tensor: Tensor) -> Tensor:
            heads = shape_of(indices.get(tensor.name, ())[:-2])
            # An axis that is broadcast stays as long as the queries'.
            strides = zip(heads, tensor.strides, shape_of(self.result)[-2 - len(heads) :], strict=False)
            sizes = tuple(size if stride else wanted for size, stride, wanted in strides)
            return replace(tensor, shape=sizes + tensor.shape[len(sizes) :])

        real = self.of_call
        call = replace(real, inputs=tuple(map(cut, real.inputs)), results=tuple(map(cut, real.results)))
        first = {name: (*whole(shape_of(index[:-2])), *index[-2:]) for name, index in indices.items()}
        return replace(self, of_call=call, result=first.pop(self.name), operands=first)

    def in_a_smaller_call(self) -> "Tile":
        """Returns the last such tile of a product with the same strides, and only a few tiles along each axis.

        What is left over from whole tiles stays, since a kernel computes that in another way.
        """
        shapes = {name: shape_of(index) for name, index in {**self.operands, self.name: self.result}.items()}
        indices = {}

        def cut(tensor: Tensor) -> Tensor:
            sizes = list(zip(tensor.shape, shapes.get(tensor.name, tensor.shape), strict=True))
            shape = tuple(min(real, _TILES_OF_A_SMALLER_CALL * own + real % max(own, 1)) for real, own in sizes)
            indices[tensor.name] = tuple(range(size - own, size) for size, (_, own) in zip(shape, sizes, strict=True))
            return replace(tensor, shape=shape)

        real = self.of_call
        call = replace(real, inputs=tuple(map(cut, real.inputs)), results=tuple(map(cut, real.results)))
        operands = {name: indices[name] for name in self.operands}
        return replace(self, of_call=call, result=indices[self.name], operands=operands)

    def laid_out_as(self, array: Array) -> "Tile":
        """Returns all of an elementwise call whose tensors each have this array's shape and strides."""
        strides = tuple(each // array.itemsize for each in array.strides)
        inputs, results = (
            tuple(replace(each, shape=array.shape, strides=strides, offset=0) for each in tensors)
            for tensors in (self.of_call.inputs, self.of_call.results)
        )
        index = whole(array.shape)
        call = replace(self.of_call, inputs=inputs, results=results)
        return replace(self, of_call=call, result=index, operands=dict.fromkeys(self.operands, index))

    def has_the_sizes_of(self, spec: Spec) -> bool:
        own = [math.prod(shape_of(index)) for index in (*self.operands.values(), self.result)]
        return own == [math.prod(shape) for shape in (*spec.domain.operand_shapes, spec.domain.result_shape)]

    def of(self, arrays: Mapping[str, Array]) -> list[Array]:
        """Returns its part of the call's operands."""
        return [take(arrays[name], index) for name, index in self.operands.items()]

    def call(self, rerun: Rerun, operands: Sequence[Array]) -> Array:
        """Returns its outputs, with its part of the call's operands set to these."""
        for (name, index), array in zip(self.operands.items(), operands, strict=True):
            rerun.write(name, index, array.reshape(shape_of(index)))
        return self.outputs(rerun)

    def outputs(self, rerun: Rerun) -> Array:
        try:
            result = rerun.call()[self.name].read()
        except Exception as error:
            raise TargetError(f"{self.label} raised {one_line(error)}") from error
        return take(result, self.result)


def not_replayed(spec: Spec, operands: Sequence[Array], expected: Array) -> Bools:
    """Returns which outputs a spec does not give. Its own shapes may lack some axes of size 1."""
    sizes = [math.prod(shape) for shape in (*spec.domain.operand_shapes, spec.domain.result_shape)]
    if sizes != [each.size for each in (*operands, expected)]:
        return np.ones(expected.shape, bool)
    try:
        return differing(expected, np.asarray(spec.replay(*map(np.reshape, operands, spec.domain.operand_shapes))))
    except FprevError:
        return np.ones(expected.shape, bool)


def signature_of(call: Call, operands: Sequence[str], *details: object) -> str:
    """Returns text that is equal for calls which differ only in the values of their operands, and in no details."""
    inputs = [(each.dtype, each.shape, each.strides, each.device) for each in call.inputs]
    held = constants_of(call, operands)
    return json.dumps([call.op, call.overload, call.arguments, call.state, inputs, held, details], default=repr)


def constants_of(call: Call, operands: Sequence[str]) -> str:
    """Returns the hashes of the inputs that keep their real values, such as masks."""
    return "".join(each.digest for each in call.inputs if each.name not in operands)


def _lines_text(lines: Sequence[int]) -> str:
    is_a_range = list(lines) == list(range(lines[0], lines[-1] + 1))
    return f"{lines[0]}:{lines[-1] + 1}" if is_a_range else f"{len(lines)} from {lines[0]}"


class Tiling:
    """The tiles of the elements that are ``shared`` with the other run. In a tile's target, all others are zero."""

    def __init__(self, call: Call, result: str, dependence: Dependence, shared: Mapping[str, Index]) -> None:
        self.dependence = dependence
        self._call = call
        self._result = result
        self._shapes = {each.name: each.shape for each in (*call.inputs, call.result(result))}
        if dependence.mask in dependence.operands and (mask := call.input(str(dependence.mask))):
            self._shapes[mask.name] = mask.distinct_shape
        self.shared = {name: shared.get(name) or whole(shape) for name, shape in self._shapes.items()}
        self.shape = shape_of(self.shared[result])
        self.whole = self.tile_with(self.shared[result])
        self._sizes = [1 if axis in dependence.free_axes else size for axis, size in enumerate(self.shape)]
        if call.kind is Kind.SUM:
            for axis in sorted(dependence.free_axes, reverse=True):
                self._sizes[axis] = self._lines_that_fit(axis)

    def _lines_that_fit(self, axis: int) -> int:
        cut = self.dependence.free_axes[axis]
        if len(factors := [name for name in self.dependence.operands[:2] if name in cut]) != 1:
            return 1  # a batch of products
        line = math.prod(shape_of(self.tile_at(0).operands[factors[0]]))
        lines = min(_MOST_ELEMENTS // line, _MOST_OUTPUTS // math.prod(self._sizes), _MOST_LINES)
        # A power of two keeps to the kernel's own blocks.
        return min(self.shape[axis], 1 << (max(lines, _FEWEST_LINES).bit_length() - 1))

    def with_all_outputs(self) -> "Tiling":
        """Returns the tiling of the whole call; or itself, if the other run lacks some terms of its outputs."""
        for tensor in filter(None, map(self._call.input, self.dependence.operands)):
            lines = self.shared[tensor.name]
            if any(lines[axis] != range(tensor.shape[axis]) for axis in self.dependence.mixed_axes(tensor)):
                return self
        return Tiling(self._call, self._result, self.dependence, {})

    def tile_at(self, output: int | None) -> Tile:
        """Returns the tile that holds an output, counted in C order, or else the last."""
        place = np.unravel_index(math.prod(self.shape) - 1 if output is None else output, self.shape)
        return self.tile_around(list(map(int, place)))

    def tile_around(self, place: Sequence[int]) -> Tile:
        """Returns the tile that holds an output, given by its place along each axis of the shared ones."""
        return self.tile_with(tuple(map(_part_around, self.shared[self._result], place, self._sizes)))

    def first_line(self) -> Tile:
        """Returns the outputs at the start of every free axis."""
        free_axes = self.dependence.free_axes
        return self.tile_with(tuple(it[:1] if axis in free_axes else it for axis, it in enumerate(self.whole.result)))

    def tile_with(self, result: Index) -> Tile:
        operands = {name: list(self.shared[name]) for name in self.dependence.operands}
        for axis, inputs in self.dependence.free_axes.items():
            for name in inputs.keys() & operands.keys():
                own = self._shapes[name][inputs[name]]
                total = self._shapes[self._result][axis]
                lines = result[axis]
                if own != total:
                    lines = range(min(lines) * own // total, max(lines) * own // total + 1)
                operands[name][inputs[name]] = lines
        indices = {name: tuple(index) for name, index in operands.items()}
        return Tile(self._call, self._result, result, indices, self.dependence.is_product)

    def first_score(self, log_sums: str) -> Tile:
        """Returns attention's first log-sum-exp. Under a causal mask that query sees one key, so it is one score."""
        tile = self.tile_at(0)
        query, key = self.dependence.operands[:2]
        *heads, keys, features = tile.operands[key]
        operands = {query: tile.operands[query], key: (*heads, keys[:1], features)}
        return Tile(self._call, log_sums, tile.result[:-1], operands, is_product=False)

    def inner_sum(self, tile: Tile) -> Tile:
        """Returns the last output of a gradient's tile, with the terms of the sum inside but for its own."""
        operands = {name: list(tile.operands[name]) for name in self.dependence.inner_factors}
        if tile.size > 1:
            axis = int(np.argmax(shape_of(tile.result))) - len(tile.result)  # from the end, as a weight is broadcast
            for index in operands.values():
                index[axis] = index[axis][:-1]
        last = tuple(lines[-1:] for lines in tile.result)
        indices = {name: tuple(index) for name, index in operands.items()}
        return replace(tile, result=last, operands=indices, ones=self.dependence.inner_ones)


class TilingByLines(Tiling):
    """The tiles of a function, such as a softmax. Each has some of the shared lines, with all of their elements."""

    def __init__(self, call: Call, result: str, dependence: Dependence, shared: Index | None) -> None:
        everything = whole(call.result(result).shape)
        lines = tuple(
            shared[axis] if shared and axis in dependence.free_axes else it for axis, it in enumerate(everything)
        )
        super().__init__(call, result, dependence, {result: lines})
        for axis in sorted(dependence.free_axes, reverse=True):
            room = max(1, _OUTPUTS_OF_A_FUNCTION // math.prod(self._sizes))
            self._sizes[axis] = min(self.shape[axis], room)
            # Heads may share their keys, and a tile must not cut such a group.
            if call.kind is Kind.ATTENTION and axis < max(dependence.free_axes) and room < self.shape[axis]:
                self._sizes[axis] = 1

    def tiles(self) -> Iterator[Tile]:
        for place in product(*(range(0, size, step) for size, step in zip(self.shape, self._sizes, strict=True))):
            yield self.tile_around(place)

    def of_a_statistic(self, tile: Tile, result: str) -> Tile:
        """Returns the same lines of another result, which has the call's free axes in the same places."""
        everything = whole(self._call.result(result).shape)
        index = tuple(
            tile.result[axis] if axis in self.dependence.free_axes else it for axis, it in enumerate(everything)
        )
        return replace(tile, name=result, result=index)


def _part_around(lines: Sequence[int], place: int, size: int) -> Sequence[int]:
    """Returns a tile's lines along one axis. The last tile overlaps the one before it."""
    start = min(place // size * size, len(lines) - size)
    return lines[start : start + size]
