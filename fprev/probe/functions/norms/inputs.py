"""Inputs for a variance or a norm.

On ordinary rows a wrong step seldom shows, and behind a narrower result hardly ever. So the rows magnify one step
or another, and are aimed at ties.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Array, Floats, Format
from fprev.model.numerics.rounding import storable
from fprev.probe.functions.norms.aiming import aimed_at_ties
from fprev.probe.functions.norms.outline import Outline, Parameter
from fprev.probe.functions.norms.rows import of_every_kind
from fprev.probe.functions.norms.running import near_ties

#: Of a row's places, in a random order. The first has the output that is aimed, and the second may hold the mean.
_WATCHED = 16
#: The first windows of a batch of special values, which have them in each way.
SPECIAL_ROWS = 4
_FARTHEST_BINADE = 20  # from 1
#: Shares of the way from 1 to an end of the range, in binades.
_DEPTHS = (0, 0.45, 0.6, 1)


class NormBatch(NamedTuple):
    """The inputs of some calls."""

    arrays: list[Floats]  #: for each input, its values in each call
    watched: Array  #: for each window of each call, the places whose outputs tell most

    def calls(self) -> Iterator[list[Floats]]:
        return map(list, zip(*self.arrays, strict=True))

    def some_rows(self, count: int) -> Array:
        """The numbers of so many of its windows, spread over all the calls."""
        return np.arange(count) * len(self.watched) // count

    def only(self, calls: Array) -> "NormBatch":
        watched = self.watched.reshape(len(self.arrays[0]), -1, self.watched.shape[1])[calls]
        return NormBatch([each[calls] for each in self.arrays], np.concatenate(watched))


def rows_within(outline: Outline, fewest: int, most: int, elements: int) -> int:
    """The number of windows that have so many elements, within these bounds."""
    return int(np.clip(elements // outline.windows.length, fewest, most))


def drawn(outline: Outline, random: np.random.Generator, rows: int, seeds: Floats | None = None) -> NormBatch:
    """Calls with at least so many windows in all. They are of every kind, or else these ``seeds``, aimed anew."""
    windows = outline.windows
    calls = max(3, -(-rows // windows.count))  # one for each kind of weight and bias
    count = calls * windows.count
    if outline.running:
        return _of_one_value_for_a_window(outline, near_ties(outline, random, count))
    places = _shuffled(random, count, windows.length)
    if seeds is None:
        x, aimed = of_every_kind(outline, random, places)
    else:
        # A scaled row has other roundings, but still has the pattern that made a seed of it.
        factors = np.where(random.random((count, 1)) < 0.5, 1, random.uniform(0.7, 1.4, (count, 1)))
        x, aimed = storable(np.resize(seeds, places.shape) * factors, outline.own), np.arange(count)
    batch = NormBatch([windows.arrays(x), *_other_inputs(outline, random, calls)], places[:, :_WATCHED])
    if outline.domain.result == FLOAT64:
        return batch
    weight, bias = np.ones(batch.watched.shape), np.zeros(batch.watched.shape)
    if outline.weight:
        weight = watched_of(outline, batch, outline.weight) + outline.weight.offset
    if outline.bias:
        bias = watched_of(outline, batch, outline.bias)
    x[aimed] = aimed_at_ties(outline, random, x[aimed], places[aimed], weight[aimed, 0], bias[aimed, 0])
    batch.arrays[0] = windows.arrays(x)
    if outline.bias and outline.domain.result.precision < FLOAT32.precision:
        _cancel_outputs(outline, outline.bias, batch, x, weight)
    return batch


def _of_one_value_for_a_window(outline: Outline, values: list[Floats]) -> NormBatch:
    """Each window has its own entry of every input, and all its elements are the same."""
    assert outline.running
    whole, *shapes = outline.domain.operand_shapes
    x = values[0].reshape(-1, *outline.running[0].shape)
    others = [each.reshape(-1, *shape) for each, shape in zip(values[1:], shapes, strict=True)]
    return NormBatch([np.broadcast_to(x, (len(x), *whole)), *others], np.zeros((len(values[0]), 1), np.intp))


def for_all_outputs(outline: Outline, random: np.random.Generator, calls: int) -> Iterator[list[Any]]:
    """Calls that aim half of all outputs at once, in case just one is computed otherwise.

    Each window has the same row, and half of that row is one value.
    """
    windows = outline.windows
    if outline.running:
        yield from map(list, zip(*near_ties(outline, random, calls), strict=True))
        return
    places = _shuffled(random, calls, windows.length)
    x, aimed = of_every_kind(outline, random, places)
    if outline.is_norm:
        x = np.where(random.random(x.shape) < 0.5, np.take_along_axis(x, places[:, :1], axis=1), x)
    for row in aimed_at_ties(outline, random, x[aimed], places[aimed], np.ones(len(aimed)), np.zeros(len(aimed))):
        yield outline.neutral(windows.arrays(np.broadcast_to(row, (windows.count, windows.length)))[0])


def in_every_binade(outline: Outline, random: np.random.Generator, calls: int) -> Iterator[list[Any]]:
    """Calls whose rows have roots of all the sizes that data has, since a library's root may be off in just one."""
    windows = outline.windows
    count = calls * windows.count
    least = max(-_FARTHEST_BINADE, outline.own.min_exponent + 2)
    most = min(_FARTHEST_BINADE, (outline.own.max_exponent - windows.length.bit_length()) // 2)
    sizes = 2 ** random.uniform(least, max(most, 1), (count, 1))
    x = storable(sizes * random.standard_normal((count, windows.length)), outline.own)
    if outline.domain.result.precision < FLOAT32.precision:
        x = aimed_at_ties(outline, random, x, _shuffled(random, count, windows.length), np.ones(count), np.zeros(count))
    return (outline.neutral(each) for each in windows.arrays(x))


def _shuffled(random: np.random.Generator, count: int, length: int) -> Array:
    return random.permuted(np.broadcast_to(np.arange(length), (count, length)), axis=1)


def _cancel_outputs(outline: Outline, bias: Parameter, batch: NormBatch, x: Floats, weight: Floats) -> None:
    """In a third of the calls, has the bias take away the leading bits of watched outputs, so that later ones show."""
    biases = batch.arrays[bias.number]
    rows = np.flatnonzero(np.arange(len(x)) // outline.windows.count % 3 == 1)
    elements = outline.windows.rows(np.arange(biases.size).reshape(-1, *bias.shape))[rows[:, None], batch.watched[rows]]
    distances = x[rows] - x[rows].mean(axis=1, keepdims=True) * outline.is_centred
    roots = np.sqrt((distances**2).sum(axis=1, keepdims=True) / outline.divisors[0] + outline.epsilons[0])
    outputs = np.take_along_axis(distances, batch.watched[rows], axis=1) * weight[rows] / np.where(roots, roots, 1)
    biases.reshape(-1)[elements] = storable(-outputs, outline.domain.dtypes[bias.number])


def _other_inputs(outline: Outline, random: np.random.Generator, calls: int) -> list[Floats]:
    """In a third of the calls they change nothing, so that an output's tie is also that of a narrowed value."""
    is_neutral = np.arange(calls) % 3 == 2
    arrays = []
    for (shape, _, format), neutral in zip(outline.domain.operands[1:], outline.neutral(is_neutral)[1:], strict=True):
        arrays.append(storable(random.standard_normal((calls, *shape)), format))
        arrays[-1][is_neutral] = neutral
    if outline.running:
        variances = arrays[outline.running[0].number - 1]
        np.abs(variances, out=variances)
    return arrays


def watched_of(outline: Outline, batch: NormBatch, parameter: Parameter) -> Floats:
    """Its value for each of the watched outputs."""
    rows = outline.windows.rows(batch.arrays[parameter.number].reshape(-1, *parameter.shape))
    return np.take_along_axis(rows, batch.watched, axis=1)


def special(outline: Outline, random: np.random.Generator) -> Iterator[tuple[Cause, NormBatch]]:
    """Calls with one kind of special value in one input: in a few elements, in half, and in all. Then in all inputs."""
    windows = outline.windows
    calls = -(-SPECIAL_ROWS // windows.count)
    rows = calls * windows.count
    shares = np.resize([2 / windows.length, 0.5, 1, 1], (rows, 1))
    x = storable(random.standard_normal((calls, *windows.whole)), outline.own)
    ordinary = [x, *_other_inputs(outline, random, calls)]
    watched = random.integers(windows.length, size=(rows, _WATCHED))
    for number, (own, format) in enumerate(zip(ordinary, outline.domain.dtypes, strict=True)):
        if number:
            where = np.arange(own.size).reshape(own.shape) % 3 != 1
        else:
            where = windows.arrays(random.random((rows, windows.length)) < shares)
        for kind, values in _special_values(format, is_x=not number).items():
            for value in values:
                with np.errstate(over="ignore"):
                    planted = np.where(where, storable(value(own), format), own)
                yield kind, NormBatch([*ordinary[:number], planted, *ordinary[number + 1 :]], watched)
    if len(ordinary) > 1:
        for kind, depth in product((Cause.SUBNORMALS, Cause.OVERFLOW), _DEPTHS):
            yield kind, NormBatch(_all_extreme(outline, random, ordinary, kind, depth), watched)


def _all_extreme(
    outline: Outline, random: np.random.Generator, ordinary: list[Floats], kind: Cause, depth: float
) -> list[Floats]:
    """A product may underflow only if both its factors are small, and a tiny bias shows only beside a tiny product."""
    arrays: list[Floats] = []
    for own, format in zip(ordinary, outline.domain.dtypes, strict=True):
        end = format.min_exponent - 2 if kind is Cause.SUBNORMALS else format.max_exponent - 2
        sizes = [0, *(2.0 ** round(end * each) for each in _DEPTHS)]
        factors = random.choice(sizes, own.shape) if arrays else 2.0 ** round(end * depth)
        arrays.append(storable(np.clip(own, -3, 3) * factors, format))
    return arrays


def _special_values(format: Format, is_x: bool) -> dict[Cause, list[Callable[[Floats], Floats]]]:
    """Each makes some from ordinary values."""
    top, bottom = format.max_exponent, format.min_exponent
    large, small = [top - 1], [bottom - 2]
    constants = []
    if is_x:
        # At these exponents, sums or squares leave the range.
        large += [top - 8, *range(top // 2 - 6, top // 2 + 2)]
        small += [bottom + 2, *range(bottom // 2 - 6, bottom // 2 + 4, 2)]
        constants = [1.0, 0.7, 1.5 * 2.0 ** (top // 2), 1.5 * 2.0 ** (top - 1)]

    def all_of(*values: float) -> list[Callable[[Floats], Floats]]:
        return [partial(np.full_like, fill_value=each) for each in values]

    return {
        Cause.NAN: all_of(np.nan),
        Cause.INFINITIES: [*all_of(np.inf), partial(np.copysign, np.inf)],
        Cause.OVERFLOW: [*(partial(np.multiply, 2.0**each) for each in large), *all_of(*constants[2:])],
        Cause.SUBNORMALS: [partial(np.multiply, 2.0**each) for each in small],
        Cause.SIGNED_ZEROS: [*all_of(0.0, -0.0, *constants[:2]), partial(np.copysign, 0.0)],
    }
