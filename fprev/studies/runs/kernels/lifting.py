"""From the spec of one tile to a spec of a whole call, at its real shape.

A kernel repeats a few patterns of classes, so a tile's pattern is a guess at every other tile's. The whole call is made
on a few inputs, and each tile gets a guess that gives all its outputs on all of them. A tile that no guess fits is
revealed in its turn. So every output of the spec has been checked.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fprev.model.numerics.formats import Array, Bools, dtype_format
from fprev.model.problem.resizing import resized
from fprev.model.spec.spec import Spec
from fprev.model.summation.evidence import Evidence, SampledResult, sample_values
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.record import OutputClass
from fprev.studies.runs.kernels.samples import fixed_values
from fprev.studies.runs.kernels.tiles import Tile, Tiling, not_replayed
from fprev.studies.runs.tensors.gaps import as_wide
from fprev.studies.runs.tensors.placing import shape_of
from fprev.targets.tracing import Rerun

#: A first tile; and then a plain one, one with the last rows, one with the last columns, and their corner.
_MOST_REVEALED = 5
#: Two orders often give one result by chance. So each row or column is checked on so many outputs at least.
_OUTPUTS_OF_A_LINE = 12
#: A small call gets as many inputs as come to this many terms, which take a few milliseconds.
_TERMS_CHECKED = 2**25
_FEWEST_INPUTS = 3
_MOST_INPUTS = 24
#: Of the powers of two that scale terms which cancel. Narrow terms of like sizes would add up with no rounding.
_EXPONENTS = -16, 4


def lifted(first: Spec, tile: Tile, tiling: Tiling, rerun: Rerun, reveal: Callable[[Tile], Spec | None]) -> Spec | None:
    """Returns the spec of all the tiling's outputs, given that of one tile; or None if some tile fits none."""
    if not first.covered.all():
        return None
    if tile.result == tiling.whole.result and _shapes(tile)[:-1] == list(first.domain.operand_shapes):
        return first
    lifting = _Lifting(first, tile, tiling, rerun)
    lifting.add(first, tile)
    for _ in range(_MOST_REVEALED - 1):
        if (output := lifting.first_unexplained()) is None:
            break
        tile = tiling.tile_at(output)
        if not (spec := reveal(tile)) or not spec.covered.all():
            return None
        lifting.add(spec, tile)
    return lifting.spec() if lifting.first_unexplained() is None else None


class _Lifting:
    """The guesses so far. Each is an array of the result's shape, of numbers of classes."""

    def __init__(self, first: Spec, tile: Tile, tiling: Tiling, rerun: Rerun) -> None:
        self._first = first
        self._tiling = tiling
        self._rerun = rerun
        names = list(tile.operands)
        free_axes = {
            axis: {names.index(name): own for name, own in inputs.items() if name in names}
            for axis, inputs in tiling.dependence.free_axes.items()
        }
        self._domain = resized(first.domain, _shapes(tile), _shapes(tiling.whole), free_axes)
        self._places = tiling.places()
        self._classes: list[OutputClass] = []
        #: Each with the tiles that it fits.
        self._guesses: list[tuple[Array, Bools, dtype_format]] = []
        #: The tiles that were revealed themselves, with their classes.
        self._revealed: list[tuple[Spec, list[Array], Array]] = []
        shortest_line = tiling.whole.size // max(tiling.shape, default=1)
        affordable = _TERMS_CHECKED // (tiling.whole.size * self._domain.length)
        count = max(_FEWEST_INPUTS, _OUTPUTS_OF_A_LINE // shortest_line, min(affordable, _MOST_INPUTS))
        self._inputs = _test_inputs(tiling, count)
        self._results = [np.array(tiling.whole.call(rerun, new, old)) for old, new in pairwise([(), *self._inputs])]

    def add(self, spec: Spec, tile: Tile) -> None:
        """Makes two guesses from a tile: that all outputs have its commonest class, and that its pattern repeats."""
        self._classes += (each for each in spec.classes if each not in self._classes)
        numbers = np.array([self._classes.index(each) for each in spec.classes], np.int16)
        pattern = spec.domain.wiring.result.array(numbers[spec.outputs.grid()]).reshape(shape_of(tile.result))
        axes = zip(self._tiling.whole.result, tile.result, strict=True)
        places = [np.flatnonzero(np.isin(lines, own)) for lines, own in axes]
        self._revealed.append((spec, places, pattern))
        self._try(np.broadcast_to(np.bincount(pattern.ravel()).argmax().astype(np.int16), self._tiling.shape))
        if len(spec.classes) > 1 and self.first_unexplained() is not None:
            lines = ((np.arange(total) - it[0]) % len(it) for total, it in zip(self._tiling.shape, places, strict=True))
            self._try(pattern[np.ix_(*lines)])

    def _try(self, guess: Array) -> None:
        guess = self._with_the_revealed(guess)
        spec = self._spec_of(guess)
        is_wrong = np.zeros(guess.shape, bool)
        for operands, result in zip(self._inputs, self._results, strict=True):
            is_wrong |= not_replayed(spec, operands, result)
        self._guesses.append((guess, np.array([not is_wrong[place].any() for place in self._places])))

    def _with_the_revealed(self, guess: Array) -> Array:
        known = np.array(guess)
        for _, places, pattern in self._revealed:
            known[np.ix_(*places)] = pattern
        return known

    def first_unexplained(self) -> int | None:
        """Returns an output of the first tile that no guess fits, counted in C order."""
        fits = np.any([each for _, each in self._guesses], axis=0)
        starts = [each.start for each in self._places[int(fits.argmin())]]
        return None if fits.all() else int(np.ravel_multi_index(starts, self._tiling.shape))

    def spec(self) -> Spec:
        """Returns the spec. A tile that several guesses fit gets the one that fits most others."""
        chosen = np.zeros(self._tiling.shape, np.int16)
        for guess, fits in sorted(self._guesses, key=lambda each: np.count_nonzero(each[1])):
            for number in np.flatnonzero(fits):
                chosen[self._places[number]] = guess[self._places[number]]
        spec = self._spec_of(self._with_the_revealed(chosen))
        return replace(spec, evidence=replace(spec.evidence, recordings=(self._self_test(spec),)))

    def _spec_of(self, guess: Array) -> Spec:
        outputs = OutputMap.from_grid(self._domain.wiring.result.matrix(guess))
        # Its table has the classes in the order of their first outputs, as a spec must.
        classes = tuple(self._classes[number] for number in dict.fromkeys(outputs.table.ravel().tolist()))
        at = self._domain.output(int(self._domain.wiring.term_counts.argmax()), 0)
        label = self._tiling.whole.label
        return Spec(label, self._domain, classes, outputs.renumbered(), at, self._evidence(), self._first.environment)

    def _evidence(self) -> Evidence:
        """Returns that of the tile which claims least, with all that any of them excepts."""
        tiles = [spec.evidence for spec, _, _ in self._revealed]
        least = max(tiles, key=lambda each: len(each.excepted))
        calls = {**least.calls_by_phase, "other tiles": sum(each.calls for each in tiles) - least.calls}
        calls["real shape"] = len(self._inputs) + 1
        return replace(
            least,
            calls=sum(calls.values()),
            calls_by_phase=calls,
            checks={**least.checks, "whole inputs at the real shape": len(self._inputs)},
            excepted=tuple(dict.fromkeys(kind for each in (least, *tiles) for kind in each.excepted)),
            special_values=tuple(it for it in least.special_values if all(it in each.special_values for each in tiles)),
        )

    def _self_test(self, spec: Spec) -> SampledResult:
        """Returns the call's own result for the sample that a spec's file holds. One output needs only its terms."""
        operands = self._inputs[0]
        for number, (array, terms, format) in enumerate(zip(operands, spec.terms(), spec.domain.dtypes, strict=True)):
            array.flat[terms[terms >= 0]] = sample_values(0, number, terms[terms >= 0], format)
        result = self._tiling.whole.call(self._rerun, operands).reshape(spec.domain.result_shape)
        return SampledResult(0, spec.at, float(result[spec.at]))


def _shapes(tile: Tile) -> list[tuple[int, ...]]:
    return [*map(shape_of, tile.operands.values()), shape_of(tile.result)]


def _test_inputs(tiling: Tiling, count: int) -> list[Sequence[Array]]:
    """Returns inputs of which two in three cancel. Their results are then all rounding, which no narrow dtype hides.

    They share the second factor, which may be a large weight.
    """
    whole = tiling.whole
    tensors = [tensor for name in whole.operands if (tensor := whole.of_call.input(name))]
    shapes = _shapes(whole)
    mixed = [[axis for axis in tiling.dependence.mixed_axes(it) if it.shape[axis] > 1] for it in tensors]
    has_a_weight = len(tensors) > 1

    def values(seed: int, number: int) -> Array:
        return fixed_values(seed, number, shapes[number], tensors[number].dtype)

    weight = [_with_equal_halves(values(0, 1), mixed[1], negated=True)] if has_a_weight else []
    inputs: list[Sequence[Array]] = []
    for seed in range(count):
        first = values(seed, 0)
        biases = [values(seed, number) for number in range(2, len(tensors))]
        if seed % 3:
            first = _with_equal_halves(_spread(first, seed), mixed[0], negated=not has_a_weight)
            biases = list(map(np.zeros_like, biases))
        inputs.append([first, *weight, *biases])
    return inputs


def _spread(array: Array, seed: int) -> Array:
    lowest = max(_EXPONENTS[0], dtype_format(array.dtype.name).min_exponent + _EXPONENTS[1])
    exponents = np.random.default_rng(seed).integers(lowest, _EXPONENTS[1], array.shape, np.int32)
    return np.asarray(np.ldexp(as_wide(array), exponents)).astype(array.dtype)


def _with_equal_halves(array: Array, axes: Sequence[int], negated: bool) -> Array:
    """Repeats the array's first half in its second, along the first of these axes."""
    if axes:
        lines = np.moveaxis(array, axes[0], 0)
        half = len(lines) // 2
        lines[half : 2 * half] = -lines[:half] if negated else lines[:half]
    return array
