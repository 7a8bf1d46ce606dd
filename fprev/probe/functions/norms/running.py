"""A batch norm in inference, whose mean and variance are inputs. It has no sum, and only the last steps of a norm."""

import math
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from fprev.model.functions.building import FormulaBuilder, Handle
from fprev.model.numerics.formats import FLOAT32, Floats, widen
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.summation.inner import Function
from fprev.probe.functions.norms.outline import Call, Outline, Parameter, Windows, is_near, placements, written_as

#: Sets of five values that are drawn for each that is kept, and in all. One in 2^15 gives a bfloat16 next to a tie.
_DRAWN_FOR_EACH, _MOST_DRAWN = 1024, 2**21


class Running(NamedTuple):
    """Takes the place of a method. Its variance stands for a sum of squares with a divisor of 1."""

    variance: Parameter
    mean: Parameter
    windows: Windows

    @property
    def moments(self) -> None:
        return None

    def write(self, builder: FormulaBuilder, x: Handle, axes: tuple[int, ...], flushes: bool) -> list[Handle]:
        given = (self.variance, self.mean)
        return [builder.reshaped(builder.inputs[each.number], self.windows.split(each.shape)) for each in given]


def running_outline(call: Call, domain: Domain) -> Outline | None:
    """None unless x is followed by a mean, a variance, and any weight and bias: in any order, and of one shape."""
    whole, *shapes = domain.operand_shapes
    if not 2 <= len(shapes) <= 4 or len(set(shapes)) > 1 or math.prod(domain.result_shape) != math.prod(whole):
        return None
    if not math.prod(shapes[0]) < math.prod(whole):
        return None
    random = np.random.default_rng(0)  # so that a formula has the outline of its target
    x = 8 * random.standard_normal(whole)
    # Far apart, so that even one channel tells their roles.
    others = [random.uniform(1, 1.5, shapes[0]) * size for size in (2, 4, 8, 16)[: len(shapes)]]
    got = widen(call([x, *others])).reshape(whole)
    for shape in placements(shapes[0], whole):
        given = {Parameter(number, shape): each.reshape(shape) for number, each in enumerate(others, 1)}
        for mean, variance, weight, bias in permutations([*given, None, None][:4]):
            if mean and variance:
                normalised = (x - given[mean]) / np.sqrt(given[variance])
                if is_near(got, normalised * (given[weight] if weight else 1) + (given[bias] if bias else 0)):
                    windows = Windows(whole, tuple(size // each for size, each in zip(whole, shape, strict=True)))
                    outline = Outline(domain, Function.RUNNING_NORM, windows, weight, bias, (variance, mean), (1.0,))
                    return _with_epsilons(outline, call)
    return None


def _with_epsilons(outline: Outline, call: Call) -> Outline:
    """With a variance of zero, only the epsilon is under the root."""
    x = np.linspace(1, 2, math.prod(outline.windows.whole)).reshape(outline.windows.whole) / 64
    x = storable(x, outline.own)
    with np.errstate(all="ignore"):
        estimate = float(np.mean(x.ravel() / widen(call(outline.neutral(x))).ravel()) ** 2)
    return replace(outline, epsilons=written_as(outline, estimate)) if 0 < estimate < math.inf else outline


def near_ties(outline: Outline, random: np.random.Generator, count: int) -> list[Floats]:
    """For each input, so many values. Together they give outputs near a tie, if the result has only 16 bits."""
    assert outline.running
    result = outline.domain.result
    is_narrow = result.precision < FLOAT32.precision
    drawn = min(count * _DRAWN_FOR_EACH, _MOST_DRAWN) if is_narrow else count
    # A few thousand values of each input make enough combinations.
    few = random.standard_normal((len(outline.domain.dtypes), 2**13))
    variance, mean = (each.number for each in outline.running)
    few[variance] = 2 ** random.uniform(-24, 4, few.shape[1])
    few[0] *= 2 ** random.uniform(-4, 2, few.shape[1])
    few[mean] *= 2 ** random.uniform(-8, 0, few.shape[1])
    values = [random.choice(storable(*each), drawn) for each in zip(few, outline.domain.dtypes, strict=True)]
    with np.errstate(all="ignore"):
        outputs = (values[0] - values[mean]) / np.sqrt(values[variance] + outline.epsilons[0])
        outputs = outputs * values[outline.weight.number] if outline.weight else outputs
        outputs = outputs + values[outline.bias.number] if outline.bias else outputs
        distances = np.abs(np.ldexp(np.frexp(outputs)[0], result.precision) % 1 - 0.5)
    nearest = random.permutation(np.argpartition(distances, min(count, drawn) - 1)[:count])
    return [np.resize(each[nearest], count) for each in values]
