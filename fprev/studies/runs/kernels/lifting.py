"""From the spec of one tile to a spec of a whole call, at its real shape.

A *line* is the outputs at one index of every free axis: one output of a matrix product, or one channel of one sample
of a convolution. A kernel computes its lines in a few ways, and a tile shows some of them. To find all the lines that
are computed in one way, every line is given the same inputs, which are steered to test that way. So one line is
replayed, and all are compared. A line that no known way fits has its tile revealed in turn.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import Array, Bools
from fprev.model.problem.domain import Domain
from fprev.model.problem.resizing import resized
from fprev.model.problem.strands import ABSENT
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.evidence import Evidence, SampledResult, sample_values
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.record import OutputClass
from fprev.studies.runs.kernels.line_inputs import STEERED_SHARE, line_inputs
from fprev.studies.runs.kernels.samples import fixed_values
from fprev.studies.runs.kernels.tiles import Tile, Tiling, not_replayed
from fprev.studies.runs.tensors.gaps import differing
from fprev.studies.runs.tensors.placing import shape_of
from fprev.targets.tracing import Rerun

#: A first tile; and then a plain one, one with the last rows, one with the last columns, and their corner.
_MOST_REVEALED = 5


def lifted(first: Spec, tile: Tile, tiling: Tiling, rerun: Rerun, reveal: Callable[[Tile], Spec | None]) -> Spec | None:
    """Returns the spec of all the tiling's outputs, given that of one tile; or None if some output fits none."""
    if not first.covered.all():
        return None
    if tile.result == tiling.whole.result and _shapes(tile)[:-1] == list(first.domain.operand_shapes):
        return first
    lifting = _Lifting(first, tile, tiling, rerun, STEERED_SHARE)
    lifting.add_revealed(first, tile)
    return _completed(lifting, tiling, reveal, _MOST_REVEALED - 1)


def lifted_from_other_calls(
    guesses: Sequence[tuple[Spec, Tile]],
    tiling: Tiling,
    rerun: Rerun,
    reveal: Callable[[Tile], Spec | None] | None,
    share: float = STEERED_SHARE,
) -> Spec | None:
    """Returns the same, from tiles of other calls whose lines have these shapes. What they leave may be revealed."""
    lifting = _Lifting(*guesses[0], tiling, rerun, share)
    for spec, tile in guesses:
        lifting.add_guess(spec, tile)
    return _completed(lifting, tiling, reveal, _MOST_REVEALED) if reveal else lifting.spec()


def _completed(lifting: "_Lifting", tiling: Tiling, reveal: Callable[[Tile], Spec | None], most: int) -> Spec | None:
    for _ in range(most):
        if (output := lifting.first_unexplained()) is None:
            break
        tile = tiling.tile_at(output)
        if not (spec := reveal(tile)) or not spec.covered.all():
            return None
        lifting.add_revealed(spec, tile)
    return lifting.spec()


class _Lifting:
    """The classes that are known so far, and the outputs that have them."""

    def __init__(self, first: Spec, tile: Tile, tiling: Tiling, rerun: Rerun, share: float) -> None:
        self._share = share
        self._tiling = tiling
        self._rerun = rerun
        self._free_axes = sorted(tiling.dependence.free_axes)
        names = list(tile.operands)
        cuts = {
            axis: {names.index(name): own for name, own in inputs.items() if name in names}
            for axis, inputs in tiling.dependence.free_axes.items()
        }
        self._line_shapes = _shapes(tiling.first_line())
        self._line_domain = resized(first.domain, _shapes(tile), self._line_shapes, cuts)
        self._domain = resized(first.domain, _shapes(tile), _shapes(tiling.whole), cuts)
        self._first = first
        #: The specs that have given some output its class, by their ids.
        self._tiles: dict[int, Spec] = {}
        self._tried: set[bytes] = set()
        self._classes: list[OutputClass] = []
        #: For each output, its place in ``_classes``.
        self._numbers = np.full(tiling.shape, NO_CLASS, np.int16)
        #: The operands of one line, as they were last given to all.
        self._written: dict[str, bytes] = {}
        self._calls = 0

    def add_revealed(self, spec: Spec, tile: Tile) -> None:
        """Takes a tile's classes for its own outputs, and as guesses at the others."""
        axes = zip(self._tiling.whole.result, tile.result, strict=True)
        places = [np.flatnonzero(np.isin(lines, own)) for lines, own in axes]
        self._numbers[np.ix_(*places)] = self._numbers_in(spec, tile)
        self._tiles[id(spec)] = spec
        self.add_guess(spec, tile)

    def add_guess(self, spec: Spec, tile: Tile) -> None:
        """Tries each way in which a tile computes a line, the commonest first, on the lines that are unexplained."""
        if self.first_unexplained() is None:
            return
        lines = np.moveaxis(self._numbers_in(spec, tile), self._free_axes, range(len(self._free_axes)))
        line_shape = self._line_shapes[-1]
        ways, counts = np.unique(lines.reshape(-1, math.prod(line_shape)), axis=0, return_counts=True)
        for way in ways[np.argsort(-counts, kind="stable")]:
            if way.tobytes() not in self._tried and self.first_unexplained() is not None:
                self._tried.add(way.tobytes())
                numbers = way.reshape(line_shape)
                if (fits := self._lines_that_fit(numbers)).any():
                    np.copyto(self._numbers, numbers, where=fits)
                    self._tiles[id(spec)] = spec

    def _numbers_in(self, spec: Spec, tile: Tile) -> Array:
        """Returns the numbers of a tile's classes, in the shape of its result. New classes get new numbers."""
        self._classes += (each for each in spec.classes if each not in self._classes)
        numbers = np.array([self._classes.index(each) for each in spec.classes], np.int16)
        return spec.domain.wiring.result.array(numbers[spec.outputs.grid()]).reshape(shape_of(tile.result))

    def _lines_that_fit(self, numbers: Array) -> Bools:
        """Returns the unexplained lines that give what these classes do, on every input that tests them."""
        line = self._spec_of(self._line_domain, numbers)
        within_a_line = tuple(axis for axis in range(numbers.ndim) if axis not in self._free_axes)
        fits: Bools = np.asarray((self._numbers == NO_CLASS).all(within_a_line, keepdims=True))
        for operands, claimed in line_inputs(claim_of(line, "check"), self._share):
            result = self._call_with_equal_lines(operands)
            expected = np.broadcast_to(claimed.reshape(numbers.shape), result.shape)
            fits &= ~differing(result, expected).any(within_a_line, keepdims=True)
            if not fits.any():
                break
        return fits

    def _call_with_equal_lines(self, operands: Sequence[Array]) -> Array:
        whole = self._tiling.whole
        for (name, index), array, shape in zip(whole.operands.items(), operands, self._line_shapes, strict=False):
            if self._written.get(name) != array.tobytes():  # writing a weight takes longer than the call does
                self._written[name] = array.tobytes()
                self._rerun.write(name, index, array.reshape(shape))
        self._calls += 1
        return whole.outputs(self._rerun)

    def first_unexplained(self) -> int | None:
        """Returns an output that has no class yet, counted in C order."""
        output = int(self._numbers.argmin())
        return output if self._numbers.flat[output] == NO_CLASS else None

    def spec(self) -> Spec | None:
        """Returns the spec, if it also gives all outputs where the lines' inputs differ. That tests the wiring."""
        if self.first_unexplained() is not None:
            return None
        self._calls += 1
        spec = self._spec_of(self._domain, self._numbers)
        operands = _distinct_operands(spec, self._tiling.whole)
        result = self._tiling.whole.call(self._rerun, operands)
        if not_replayed(spec, operands, result).any():
            return None
        if any(each.shape != each.distinct_shape for each in self._tiling.whole.of_call.inputs):
            return replace(spec, evidence=replace(spec.evidence, recordings=()))
        self_test = SampledResult(0, spec.at, float(result.reshape(spec.domain.result_shape)[spec.at]))
        return replace(spec, evidence=replace(spec.evidence, recordings=(self_test,)))

    def _spec_of(self, domain: Domain, numbers: Array) -> Spec:
        outputs = OutputMap.from_grid(domain.wiring.result.matrix(numbers.reshape(domain.result_shape)))
        # Its table has the classes in the order of their first outputs, as a spec must.
        classes = tuple(self._classes[number] for number in dict.fromkeys(outputs.table.ravel().tolist()))
        at = domain.output(int(domain.wiring.term_counts.argmax()), 0)
        label = self._tiling.whole.label
        return Spec(label, domain, classes, outputs.renumbered(), at, self._evidence(), self._first.environment)

    def _evidence(self) -> Evidence:
        """Returns that of the tile which claims least, with all that any of them excepts."""
        tiles = [spec.evidence for spec in self._tiles.values()] or [self._first.evidence]
        least = max(tiles, key=lambda each: len(each.excepted))
        other_tiles = sum(each.calls for each in tiles) - least.calls
        calls = {**least.calls_by_phase, "other tiles": other_tiles, "real shape": self._calls}
        return replace(
            least,
            calls=sum(calls.values()),
            calls_by_phase=calls,
            checks={**least.checks, "whole inputs at the real shape": self._calls},
            excepted=tuple(dict.fromkeys(kind for each in (least, *tiles) for kind in each.excepted)),
            special_values=tuple(it for it in least.special_values if all(it in each.special_values for each in tiles)),
        )


def _shapes(tile: Tile) -> list[tuple[int, ...]]:
    return [*map(shape_of, tile.operands.values()), shape_of(tile.result)]


def _distinct_operands(spec: Spec, whole: Tile) -> list[Array]:
    """Returns operands with full significands. The terms of the output ``at`` are those of a spec's own self-test."""
    operands = []
    for number, (elements, (shape, _, format)) in enumerate(zip(spec.terms(), spec.domain.operands, strict=True)):
        array = fixed_values(0, number, shape, format.name)
        own = elements[elements != ABSENT]
        array.flat[own] = sample_values(0, number, own, format)
        operands.append(array)
    tensors = {each.name: each for each in whole.of_call.inputs}
    for number, (name, index) in enumerate(whole.operands.items()):
        if 0 in tensors[name].strides:  # an axis that was expanded has room for only one line
            distinct = operands[number].reshape(shape_of(index))[tuple(map(slice, tensors[name].distinct_shape))]
            operands[number] = np.broadcast_to(distinct, shape_of(index)).reshape(operands[number].shape)
    return operands
