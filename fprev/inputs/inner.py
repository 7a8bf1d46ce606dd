"""Inputs that put chosen terms into the sum inside a softmax, a variance, a norm or attention."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fprev.inputs.positive import LARGE_VALUES, Triple, small_term
from fprev.model.numerics.formats import Array, Floats
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.strands import ABSENT
from fprev.model.summation.inner import SOFTMAX_AND_KIN, Function, Stage

EXPONENTIAL = (*SOFTMAX_AND_KIN, Function.ATTENTION)
CENTRED = (Function.VARIANCE, Function.DEVIATION, Function.LAYER_NORM)
#: The terms that a probe of a centred sum takes.
LEAST_CENTRED = 5
#: Its exponential is zero in every format.
FAR_BELOW = -1000.0
#: So that an epsilon under a root is lost, and a score's last bit shows in its exponential.
_AMPLE = 32.0
_SAMPLES = 96


class TripleValues(NamedTuple):
    """The elements of the two terms that may meet first, and of the third."""

    first: float
    second: float
    third: float


class Placing:
    """Writes the same elements into the windows of some rows, which have the same leaves and do not clash.

    In attention, x is the input of that stage's sum: the queries for the scores, and otherwise the values.
    """

    def __init__(
        self, domain: Domain, rows: Array, function: Function, stage: Stage | None, keys: Array | None, scale: float
    ) -> None:
        self._silence = FAR_BELOW / scale
        self.domain = domain
        self.function = function
        self.stage = stage
        self.leaves = np.flatnonzero(domain.wiring.x_of(rows[:1])[0] != ABSENT)
        starts = domain.wiring.x_at(rows, int(self.leaves[0]))
        #: Rows of one window have the same sum, and so are read together.
        firsts, self.window_of_row = np.unique(starts, return_index=True, return_inverse=True)[1:]
        self._elements = domain.wiring.x_of(rows[firsts])[:, self.leaves]
        #: For the scores: the rows of K and V of two keys that all can see, in each head.
        self._keys = keys

    def arrays(self, elements: Mapping[int, float], weighed: Mapping[int, float] | None = None) -> list[Floats]:
        """The operands with these elements, by their place among the rows' leaves. ``weighed`` are attention's V."""
        shapes = self.domain.operand_shapes
        if self.function is Function.ATTENTION:
            arrays = self._attention(elements, weighed or {max(elements, key=elements.__getitem__): 1.0})
            arrays += map(np.zeros, shapes[3:])  # a mask that hides nothing
        else:
            background = self._silence if self.function in EXPONENTIAL else 0.0
            arrays = [self._filled(shapes[0], elements, background), *beside(shapes)]
        return [storable(array, format) for array, format in zip(arrays, self.domain.dtypes, strict=True)]

    def _filled(self, shape: tuple[int, ...], elements: Mapping[int, float], background: float = 0.0) -> Floats:
        array = np.full(shape, background)
        array.reshape(-1)[self._elements[:, list(elements)]] = list(elements.values())
        return array

    def _attention(self, elements: Mapping[int, float], weighed: Mapping[int, float]) -> list[Floats]:
        queries, keys, values = (np.zeros(shape) for shape in self.domain.operand_shapes[:3])
        width = values.shape[-1]
        if self.stage is Stage.VALUES:
            return [queries, keys, self._filled(values.shape, elements)]
        if self.stage is Stage.WEIGHTS:
            queries[..., 0] = 1
            keys[..., 0] = FAR_BELOW * _AMPLE
            keys.reshape(-1, keys.shape[-1])[self._elements[:, list(elements)] // width, 0] = list(elements.values())
            return [queries, keys, self._filled(values.shape, weighed)]
        # One key takes all the terms, and another only the largest. The first's weight shows any more that it got.
        assert self._keys is not None
        by_key = keys.reshape(-1, keys.shape[-1])
        largest = max(elements, key=lambda leaf: abs(elements[leaf]))
        by_key[self._keys[:, 0]] = values.reshape(-1, width)[self._keys[:, 0]] = 1
        by_key[self._keys[:, 1], largest] = min(elements.values()) >= 0
        return [self._filled(queries.shape, elements), keys, values]

    def masked(self, masks: TripleValues, triple: Triple) -> list[Floats]:
        """The operands of one triple. In a centred sum, two more elements keep the mean at zero, and absorb nothing."""
        elements = dict(zip(triple, masks, strict=True))
        if self.function in CENTRED:
            elements |= dict.fromkeys(sorted(set(range(LEAST_CENTRED)) - set(triple))[:2], -masks.third / 2)
        return self.arrays(elements)


def beside(shapes: tuple[tuple[int, ...], ...]) -> list[Floats]:
    """A norm's other inputs are taken to be a weight and then a bias."""
    return [np.full(shape, float(number == 0)) for number, shape in enumerate(shapes[1:])]


def candidate_masks(
    domain: Domain, function: Function, stage: Stage | None, scale: float = 1.0
) -> Iterator[TripleValues]:
    """The values to try for a triple, in turn. ``scale`` is what attention multiplies its scores by."""
    format = domain.factor_dtypes[0]
    precision = domain.result.precision
    if stage in (Stage.SCORES, Stage.VALUES):
        mask = 2.0 ** min(format.max_exponent - 1, 2 * format.precision + 40)
        unit = 1.0 if format.max_exponent > _AMPLE or stage is Stage.SCORES else 2.0**format.min_exponent
        yield TripleValues(mask, -mask, unit)
    if function in EXPONENTIAL and stage in (None, Stage.WEIGHTS):
        small = math.log(small_term(1.0, precision)) / scale
        yield TripleValues(small, small, 0.0)
        return
    if function is Function.ATTENTION:
        for large in (each * _AMPLE**2 for each in LARGE_VALUES):
            small = small_term(large, precision)
            yield TripleValues(small, small, large)
        return
    # With the two that balance it, its square stays in one binade. Few bits keep a centred sum's mean exactly zero.
    for large in (_AMPLE * (start + step / 256) for step in range(36) for start in (1, 1.4375)):
        significand, exponent = math.frexp((small_term(large * large, precision) * 1.15) ** 0.5)
        small = math.ldexp(round(significand * 32) / 32, exponent)
        yield TripleValues(small, -small if function in CENTRED else small, large)


def plain_rows(function: Function, length: int, scale: float = 1.0) -> list[dict[int, float]]:
    """Elements whose sum is the same in any order, so that only the function shows. Part of the file format."""
    rows = []
    for turn in range(_SAMPLES if length >= 4 else 0):
        first, second, third, fourth = ((turn * 37 + step) % length for step in range(-2, 2))
        size = (turn * 631 % 1021 + 1024) / 1024
        if function in (Function.SOFTMAX, Function.ATTENTION):
            rows.append({first: 0.0, second: -(20 + 20 * size) / scale})
        elif function in EXPONENTIAL:
            rows.append({first: 0.0, second: 4 * (1 - size)})
        elif function is Function.RMS_NORM:
            rows.append({first: size, second: 2.0**-20})
        else:
            tiny = {third: 2.0**-20, fourth: -(2.0**-20)} if function is Function.LAYER_NORM else {}
            rows.append({first: size, second: -size, **tiny})
    return rows


def plain_arrays(placing: Placing, row: Mapping[int, float]) -> list[Floats]:
    """The operands that give the sum this row. In attention, the result is then the smaller weight."""
    return placing.arrays(row, {min(row, key=row.__getitem__): 1.0})


def sampled(function: Function, outputs: Floats) -> float:
    """The one of a window's outputs for a plain row that shows the function alone."""
    positive = outputs[outputs > 0]
    return float(positive.min() if len(positive) and function is not Function.LOG_SOFTMAX else outputs.max())
