"""What a function does around its sum: how it takes a variance, how it normalises, and when it rescales."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from fprev.inputs.inner import CENTRED, EXPONENTIAL, FAR_BELOW, Placing, plain_arrays, plain_rows, sampled
from fprev.model.numerics.formats import Array, Floats, widen
from fprev.model.numerics.rounding import nearest, storable
from fprev.model.summation.inner import Function, InnerSum, Moments, Normalising, Stage
from fprev.model.summation.tree import Tree
from fprev.probe.calling.caller import Caller
from fprev.probe.positive.recognising import Recognised
from fprev.probe.symptoms import Refusal, Symptom

#: Two ways to compute agree on any one input more often than not, so each question is put on this many.
_TRIES = 24
_PLACES = 6
_NORMALISED = (Function.SOFTMAX, Function.RMS_NORM, Function.LAYER_NORM)


class InnerReader:
    """Calls a function that has a sum inside, and reads one number for the sum of each of some like rows."""

    def __init__(self, caller: Caller, inner: Recognised, rows: Array) -> None:
        self.caller = caller
        self.inner = inner
        self.rows = rows
        self.element_format = caller.domain.factor_dtypes[0]
        self.result_format = caller.domain.result
        self.placing = Placing(caller.domain, rows, inner.function, inner.stage, inner.keys, inner.scale)
        self.length = len(self.placing.leaves)
        self.adds_exponentials = inner.function in EXPONENTIAL and inner.stage in (None, Stage.WEIGHTS)
        #: The element whose term is zero.
        self.silence = FAR_BELOW / inner.scale if self.adds_exponentials else 0.0

    def outputs(self, arrays: Sequence[Array]) -> Floats:
        results = self.caller.run(arrays, f"chosen terms for the sum inside a {self.inner.function}")
        return np.asarray(results[self.rows, 0])

    def first_window(self, arrays: Sequence[Array]) -> Floats:
        """The outputs that share the first row's sum."""
        outputs, windows = self.outputs(arrays), self.placing.window_of_row
        return outputs[:1] if self.inner.function is Function.ATTENTION else outputs[windows == windows[0]]

    def __call__(self, arrays: Sequence[Array]) -> Floats:
        """For each row, the largest output of its window, which is that of the largest term."""
        outputs, windows = self.outputs(arrays), self.placing.window_of_row
        if self.inner.function is Function.ATTENTION:
            return outputs
        largest = np.full(windows.max() + 1, -np.inf)
        np.maximum.at(largest, windows, outputs)
        return largest[windows]


def measured(read: InnerReader, random: np.random.Generator) -> InnerSum:
    """All that surrounds the sum, but for any block. Refuses Welford's method, which has no tree."""
    function, stage, length = read.inner.function, read.inner.stage, read.length
    moments = _moments(read, random) if function in CENTRED and length > 3 else None
    has_weights = stage is Stage.WEIGHTS
    normalising = _normalising(read, random) if (function in _NORMALISED or has_weights) and length > 4 else None
    return InnerSum(function, stage, normalising, None, moments, samples_of(read), read.inner.scale)


def samples_of(read: InnerReader) -> tuple[float, ...]:
    """The results for rows whose sums no order can change."""
    inner = read.inner
    rows = plain_rows(inner.function, read.length, inner.scale) if inner.stage in (None, Stage.WEIGHTS) else []
    return tuple(sampled(inner.function, read.first_window(plain_arrays(read.placing, row))) for row in rows)


def _moments(read: InnerReader, random: np.random.Generator) -> Moments | None:
    """Two opposite elements among zeros have exact sums, wherever they stand. A running mean of them is not exact."""
    length = read.length
    precision = min(read.result_format.precision, read.element_format.precision)

    def result(given: Floats) -> float:
        return float(read(read.placing.arrays(dict(enumerate(given.tolist()))))[0])

    def placed(size: float) -> float:
        # The ends stay zero, since a method may shift the others by one of those.
        first, second = (1 + random.choice(length - 2, 2, replace=False)).tolist()
        return float(read(read.placing.arrays({first: size, second: -size}))[0])

    bits = precision // 2 - 1
    for size in np.ldexp(random.integers(2 ** (bits - 1), 2**bits, _TRIES).astype(float), 3 - bits).tolist():
        if len({placed(size) for _ in range(_PLACES)}) > 1:
            raise Refusal(Symptom.WELFORD, function=read.inner.function)
    sizes = random.integers(1, 8, length // 2).astype(float)
    values = np.concatenate([sizes, -sizes, np.zeros(length % 2)])
    plain = result(values)
    # Far from zero, the mean of the squares buries the variance.
    offset = 2.0 ** (precision - 4)
    if offset * offset * length >= 2.0**read.result_format.max_exponent:
        return None
    return Moments.TWO_PASSES if plain / 2 < result(values + offset) < 4 * plain else Moments.ONE_PASS


def _normalising(read: InnerReader, random: np.random.Generator) -> Normalising | None:
    """Terms too small to change the sum are still divided by it, or multiplied by its reciprocal."""
    fits = set(Normalising)
    format = read.result_format
    for size in (each for each in (3, 5, 7) if each < read.length):
        tiny = storable(np.ldexp(random.uniform(1, 2, _TRIES), -format.precision - 4), read.element_format)
        numerators, got, divisors = _quotients(read, size, tiny)
        reciprocals = nearest(1 / divisors, format)
        if not (nearest(numerators * reciprocals[:, None], format) == got).all(axis=1).any():
            fits.discard(Normalising.RECIPROCAL)
        if not (nearest(numerators / nearest(divisors, format)[:, None], format) == got).all(axis=1).any():
            fits.discard(Normalising.DIVISION)
    return fits.pop() if len(fits) == 1 else None


def _quotients(read: InnerReader, size: int, tiny: Floats) -> tuple[Floats, Floats, Floats]:
    """Some numerators, what became of them, and what they may have been divided by."""
    function, placing, format = read.inner.function, read.placing, read.result_format

    def smallest(elements: dict[int, float]) -> float:
        return sampled(function, read.first_window(plain_arrays(placing, elements)))

    equal = dict.fromkeys(range(size), 0.0)
    if function in EXPONENTIAL:
        # In attention the value is 1, so that it is all one whether the weight is normalised or the result.
        scores = np.log(widen(tiny)) / read.inner.scale
        alone, among = ([smallest(own | {size: each}) for each in scores] for own in ({0: 0.0}, equal))
        return np.array(alone), np.array(among), np.array([float(size)])

    def normalised(value: float) -> float:
        mirrored = {1: -float(size), 3: -value} if function is Function.LAYER_NORM else {}
        return smallest({0: float(size), 2: value} | mirrored)

    # Beside its mirror image, a tiny element must leave the mean at zero.
    tiny = np.ldexp(np.rint(np.ldexp(np.frexp(tiny)[0], 8)), 3 - format.precision) if function in CENTRED else tiny
    unit = 2.0 ** (4 - format.precision)
    root = unit / normalised(unit)
    near = np.append(nearest(root * (1 + np.arange(-4, 5) * 2.0**-format.precision), format), root)
    return tiny, np.array([normalised(each) for each in tiny]), near


def online_block(read: InnerReader, tree: Tree, random: np.random.Generator) -> int | None:
    """The terms that an online softmax takes before it first rescales its sum.

    Two terms that meet each other first give one sum wherever the largest stands, unless they are rescaled.
    None is no proof that it never rescales: blocks of one or two, or that come backwards, do not show.
    """
    if not read.adds_exponentials or tree.n < 4:
        return None
    lowest = min(range(tree.n, tree.root), key=lambda node: (tree.sizes[node], tree.topology.last_leaf[node]))
    pair = tree.children(lowest)
    elements = random.uniform(-3, 0, (_TRIES, 2)) / read.inner.scale
    places = [leaf for leaf in range(tree.n) if leaf not in pair]

    def results(place: int) -> list[float]:
        return [read(read.placing.arrays({place: 0.0, **dict(zip(pair, each, strict=True))}))[0] for each in elements]

    first = results(places[0])
    if results(places[-1]) == first:
        return None
    return places[bisect_left(places, True, key=lambda place: results(place) != first)]
