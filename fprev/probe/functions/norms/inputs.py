"""Inputs for a variance or a norm.

On ordinary rows a wrong step seldom shows, and behind a narrower result hardly ever. So each kind of row magnifies
some step, and a few small elements in it then put a total, a variance, a root or an output on a tie.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Array, Floats, Format
from fprev.model.numerics.rounding import Mode, Rounding, nearest, storable
from fprev.model.summation.inner import Function
from fprev.probe.functions.norms.outline import Outline, Parameter
from fprev.probe.functions.norms.running import near_ties

#: Of a row's places, in a random order. The first has the output that is aimed, and the second may hold the mean.
_WATCHED = 16
#: The first windows of a batch of special values, which have them in each way.
SPECIAL_ROWS = 4
_SINGLES = 2  # elements that bring a sum to its tie


class Batch(NamedTuple):
    """The inputs of some calls."""

    arrays: list[Floats]  #: for each input, its values in each call
    watched: Array  #: for each window of each call, the places whose outputs tell most

    def calls(self) -> Iterator[list[Floats]]:
        return map(list, zip(*self.arrays, strict=True))

    def some_rows(self, count: int) -> Array:
        """The numbers of so many of its windows, spread over all the calls."""
        return np.arange(count) * len(self.watched) // count

    def only(self, calls: Array) -> "Batch":
        watched = self.watched.reshape(len(self.arrays[0]), -1, self.watched.shape[1])[calls]
        return Batch([each[calls] for each in self.arrays], np.concatenate(watched))


def _pairs_in(length: int, format: Format) -> int:
    """Each brings a total closer to its tie by the precision of x, until float64 cannot tell them apart."""
    return min(FLOAT64.precision // format.precision + 1, max(length // 3, min(2, (length - 2) // 2)))


def _tie_below(values: Floats, format: Format, steps_up: Array | int = 0) -> Floats:
    unit = np.ldexp(1.0, np.maximum(np.frexp(values)[1], format.min_exponent + 1) - format.precision)
    return np.asarray((np.floor(values / unit - 0.5) + 0.5 + steps_up) * unit)


class _Rows:
    """Draws rows of about unit size."""

    def __init__(self, outline: Outline, random: np.random.Generator, places: Array) -> None:
        self._format = outline.own
        self._random = random
        self._places = places
        self._count, self._length = places.shape

    def _for_each_row(self, low: float, high: float) -> Floats:
        """Sizes between these powers of two."""
        return 2 ** self._random.uniform(low, high, (self._count, 1))

    def ordinary(self) -> Floats:
        return self._random.standard_normal(self._places.shape)

    def of_many_sizes(self) -> Floats:
        """Even their sum in a wider format is not exact."""
        return np.asarray(self.ordinary() * 2 ** (-self._random.random(self._places.shape) * self._for_each_row(1, 5)))

    def sparse(self) -> Floats:
        """Each of the few steps that round has a large share in the total."""
        kept = self._random.random(self._places.shape) < self._for_each_row(1, 4) / self._length
        np.put_along_axis(kept, self._places[:, :1], True, axis=1)
        return np.where(kept, self.ordinary(), 0)

    def in_a_part(self) -> Floats:
        """All is zero but a stretch of one lane, so that the first steps there are not lost among later ones."""
        widths, strides = self._random.integers(self._length.bit_length(), size=(2, self._count, 1))
        onward = (np.arange(self._length) - self._places[:, :1]) % self._length
        kept = (onward < 4 << np.maximum(widths, strides)) & (onward % (1 << np.minimum(widths, strides)) == 0)
        return np.where(kept, self.ordinary(), 0)

    def in_stripes(self) -> Floats:
        """Lanes and chunks have different means, so their merges make much of the variance."""
        widths = self._random.integers(self._length.bit_length(), size=(self._count, 1))
        stripes = (np.arange(self._length) >> widths) % 8
        levels = np.take_along_axis(self._random.standard_normal((self._count, 8)), stripes, axis=1)
        return np.asarray(levels + self.ordinary() * self._for_each_row(-6, 0))

    def with_a_sum_on_a_tie(self) -> Floats:
        """Or else their mean. Where that is narrowed, nothing else shows the order of its sum."""
        rows = np.abs(storable(self.of_many_sizes(), self._format))
        spare = self._places[:, max(2, self._length - 2 * _pairs_in(self._length, self._format) - _SINGLES) :]
        np.put_along_axis(rows, spare, 0, axis=1)
        divisors = self._random.choice([1, self._length], self._count)
        total = rows.sum(axis=1)
        gap = _tie_below(total / divisors, self._format) * divisors - total
        for places in spare[:, :_SINGLES].T:
            rows[np.arange(self._count), places] = step = storable(gap, self._format)
            gap -= step
        return rows

    def far_from_zero(self) -> Floats:
        """The errors of the mean are large beside the distances from it."""
        return np.asarray(
            self._for_each_row(-1, 0) + self.ordinary() * self._for_each_row(3 - self._format.precision, 0)
        )

    def balanced(self, centre: Floats | float = 0.0, spread: Floats | float = 1.0) -> Floats:
        """One element is the true mean, so its output is nothing but the error of the mean."""
        pairs = (self._length - 1) // 2
        half = storable(centre + spread * np.abs(self.of_many_sizes()[:, :pairs]), self._format) - centre
        middle = np.zeros((self._count, self._length - 2 * pairs))
        mirrored = np.stack([half, -half], axis=2).reshape(self._count, -1)
        rows = np.empty(self._places.shape)
        np.put_along_axis(rows, self._places, np.hstack([mirrored[:, :1], middle, mirrored[:, 1:]]), axis=1)
        return rows + centre

    def balanced_far_from_zero(self) -> Floats:
        return self.balanced(storable(self._for_each_row(-1, 0), self._format), self._for_each_row(-6, 0))


#: With whether it can be aimed, which takes elements near zero.
_KINDS: list[tuple[Callable[[_Rows], Floats], bool]] = [
    (_Rows.ordinary, True),
    (_Rows.of_many_sizes, True),
    (_Rows.sparse, True),
    (_Rows.in_a_part, True),
    (_Rows.in_stripes, True),
    (_Rows.balanced, True),
    (_Rows.with_a_sum_on_a_tie, True),
    (_Rows.far_from_zero, False),
    (_Rows.balanced_far_from_zero, False),
]


def rows_within(outline: Outline, fewest: int, most: int, elements: int) -> int:
    """The number of windows that have so many elements, within these bounds."""
    return int(np.clip(elements // outline.windows.length, fewest, most))


def drawn(outline: Outline, random: np.random.Generator, rows: int, seeds: Floats | None = None) -> Batch:
    """Calls with at least so many windows in all. They are of every kind, or else these ``seeds``, aimed anew."""
    windows = outline.windows
    calls = max(3, -(-rows // windows.count))  # one for each kind of weight and bias
    count = calls * windows.count
    if outline.running:
        return _of_one_value_for_a_window(outline, near_ties(outline, random, count))
    places = _shuffled(random, count, windows.length)
    if seeds is None:
        x, aimed = _of_every_kind(outline, random, places)
    else:
        # A scaled row has other roundings, but still has the pattern that made a seed of it.
        factors = np.where(random.random((count, 1)) < 0.5, 1, random.uniform(0.7, 1.4, (count, 1)))
        x, aimed = storable(np.resize(seeds, places.shape) * factors, outline.own), np.arange(count)
    batch = Batch([windows.arrays(x), *_other_inputs(outline, random, calls)], places[:, :_WATCHED])
    if outline.domain.result == FLOAT64:
        return batch
    weight, bias = np.ones(batch.watched.shape), np.zeros(batch.watched.shape)
    if outline.weight:
        weight = watched_of(outline, batch, outline.weight) + outline.weight.offset
    if outline.bias:
        bias = watched_of(outline, batch, outline.bias)
    x[aimed] = _aimed(outline, random, x[aimed], places[aimed], weight[aimed, 0], bias[aimed, 0])
    batch.arrays[0] = windows.arrays(x)
    if outline.bias and outline.domain.result.precision < FLOAT32.precision:
        _cancel_outputs(outline, outline.bias, batch, x, weight)
    return batch


def _of_one_value_for_a_window(outline: Outline, values: list[Floats]) -> Batch:
    """Each window has its own entry of every input, and all its elements are the same."""
    assert outline.running
    whole, *shapes = outline.domain.operand_shapes
    x = values[0].reshape(-1, *outline.running[0].shape)
    others = [each.reshape(-1, *shape) for each, shape in zip(values[1:], shapes, strict=True)]
    return Batch([np.broadcast_to(x, (len(x), *whole)), *others], np.zeros((len(values[0]), 1), np.intp))


def for_all_outputs(outline: Outline, random: np.random.Generator, calls: int) -> Iterator[list[Any]]:
    """Calls that aim half of all outputs at once, in case just one is computed otherwise.

    Each window has the same row, and half of that row is one value.
    """
    windows = outline.windows
    if outline.running:
        yield from map(list, zip(*near_ties(outline, random, calls), strict=True))
        return
    places = _shuffled(random, calls, windows.length)
    x, aimed = _of_every_kind(outline, random, places)
    if outline.is_norm:
        x = np.where(random.random(x.shape) < 0.5, np.take_along_axis(x, places[:, :1], axis=1), x)
    for row in _aimed(outline, random, x[aimed], places[aimed], np.ones(len(aimed)), np.zeros(len(aimed))):
        yield outline.neutral(windows.arrays(np.broadcast_to(row, (windows.count, windows.length)))[0])


def _shuffled(random: np.random.Generator, count: int, length: int) -> Array:
    return random.permuted(np.broadcast_to(np.arange(length), (count, length)), axis=1)


def _cancel_outputs(outline: Outline, bias: Parameter, batch: Batch, x: Floats, weight: Floats) -> None:
    """In a third of the calls, has the bias take away the leading bits of watched outputs, so that later ones show."""
    biases = batch.arrays[bias.number]
    rows = np.flatnonzero(np.arange(len(x)) // outline.windows.count % 3 == 1)
    elements = outline.windows.rows(np.arange(biases.size).reshape(-1, *bias.shape))[rows[:, None], batch.watched[rows]]
    distances = x[rows] - x[rows].mean(axis=1, keepdims=True) * outline.is_centred
    roots = np.sqrt((distances**2).sum(axis=1, keepdims=True) / outline.divisors[0] + outline.epsilons[0])
    outputs = np.take_along_axis(distances, batch.watched[rows], axis=1) * weight[rows] / np.where(roots, roots, 1)
    biases.reshape(-1)[elements] = storable(-outputs, outline.domain.dtypes[bias.number])


def _of_every_kind(outline: Outline, random: np.random.Generator, places: Array) -> tuple[Floats, Array]:
    """Rows, some so small that any epsilon matters, and the numbers of those that can be aimed."""
    count = len(places)
    kinds = random.integers(len(_KINDS), size=count)
    x = np.empty(places.shape)
    for number, (kind, _) in enumerate(_KINDS):
        if (own := kinds == number).any():
            x[own] = kind(_Rows(outline, random, places[own]))
    exponents = random.integers(-1, 3, count)
    if epsilon := outline.epsilons[0]:
        level = np.log2(epsilon) * (1 if outline.is_epsilon_outside else 0.5)
        exponents = np.where(random.random(count) < 0.25, round(level) + random.integers(-1, 5, count), exponents)
    x = storable(np.ldexp(x, exponents.astype(np.int32)[:, None]), outline.own)
    return x, np.flatnonzero(np.array([can_be for _, can_be in _KINDS])[kinds])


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


def watched_of(outline: Outline, batch: Batch, parameter: Parameter) -> Floats:
    """Its value for each of the watched outputs."""
    rows = outline.windows.rows(batch.arrays[parameter.number].reshape(-1, *parameter.shape))
    return np.take_along_axis(rows, batch.watched, axis=1)


def _aimed(
    outline: Outline, random: np.random.Generator, x: Floats, places: Array, weight: Floats, bias: Floats
) -> Floats:
    """The rows with some pairs t and -t in them. Each adds 2t² to the squares, and leaves the mean as it is."""
    count, length = x.shape
    row = np.arange(count)
    pairs = _pairs_in(length, outline.own)
    x[row[:, None], places[:, length - 2 * pairs :]] = 0
    distances = x - x.mean(axis=1, keepdims=True) * outline.is_centred
    squares = distances**2
    rounds_squares = random.random(count) < 0.2
    squares[rounds_squares] = nearest(squares[rounds_squares], outline.own)
    total = squares.sum(axis=1)
    gap = _total_at_a_tie(outline, random, total, distances[row, places[:, 0]] * weight, bias) - total
    gap = np.where((gap > 0) & (gap < total), gap, 0)
    for pair in range(pairs):
        size = Rounding(outline.own, Mode.TOWARD_ZERO).apply(np.sqrt(np.maximum(gap, 0) / 2))
        x[row, places[:, -1 - 2 * pair]] = size
        x[row, places[:, -2 - 2 * pair]] = -size
        gap -= 2 * np.where(rounds_squares, nearest(size**2, outline.own), size**2)
    return x


def _total_at_a_tie(
    outline: Outline, random: np.random.Generator, total: Floats, numerator: Floats, bias: Floats
) -> Floats:
    """The next total at which some value, ``factor * (total / divisor + epsilon) ** power + shift``, is on a tie."""
    divisor = random.choice(outline.divisors, len(total))
    epsilon = 0.0 if outline.is_epsilon_outside else outline.epsilons[0]
    of_total, of_variance, of_root = (divisor, 0, 1, 0), (1, 0, 1, 0), (1, epsilon, 0.5, 0)
    aims: list[tuple[Floats | float, ...]] = [of_total, of_variance]
    if outline.is_norm:
        aims += [(1, epsilon, -0.5, 0), *[(numerator, epsilon, -0.5, bias)] * 5]
    else:
        aims += [of_root if outline.function is Function.DEVIATION else of_variance] * 3
    chosen = random.integers(len(aims), size=len(total))
    factor, added, power, shift = (np.choose(chosen, part) for part in zip(*aims, strict=True))
    with np.errstate(all="ignore"):
        value = factor * (total / divisor + added) ** power + shift
        tie = _tie_below(value, outline.domain.result, steps_up=factor * power > 0)
        if outline.domain.result.precision < FLOAT32.precision:
            # A float64 that is rounded to float32 on its way turns at a neighbouring tie of that format.
            second = _tie_below(tie, FLOAT32, steps_up=nearest(tie, outline.domain.result) < tie)
            tie = np.where(random.random(len(total)) < 0.3, second, tie)
        return np.asarray((((tie - shift) / factor) ** (1 / power) - added) * divisor)


def special(outline: Outline, random: np.random.Generator) -> Iterator[tuple[Cause, Batch]]:
    """Calls with one kind of special value in one input: in a few elements, in half of them, and in all."""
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
                yield kind, Batch([*ordinary[:number], planted, *ordinary[number + 1 :]], watched)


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
