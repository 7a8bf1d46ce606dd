"""Whether a target is a softmax or one of its kin, and of what. It costs most other functions no call."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import combinations, islice

import numpy as np

from fprev.inputs.inner import FAR_BELOW
from fprev.model import limits
from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Array, Bools, Floats
from fprev.model.problem.domain import Domain
from fprev.model.problem.strands import Roles
from fprev.model.summation.inner import Function
from fprev.probe.calling.colours import with_op
from fprev.probe.discovery.asking import Asker
from fprev.probe.discovery.assembling import Axes, assembled
from fprev.probe.discovery.axes import AxisWiring
from fprev.probe.positive.recognising import Recognised

#: The label of a window that a cross-entropy leaves out.
IGNORED = -1
#: These have an output for each element. The others have one for each window, or one in all.
POINTWISE = (Function.SOFTMAX, Function.LOG_SOFTMAX)
#: Tried in turn as the distance between two elements, until the scale makes it a few units.
_GAPS = (1.0, 2.0**-6, 2.0**-12)
_AVERAGED = 32  # distances, in a format of 16 bits
_MOST_CHOICES = 64  # of axes, which is all of them for six
_SCORES = "chosen scores"


@dataclass(frozen=True)
class Slices:
    """An array as a matrix, with a row for each window. A window is all that lies along ``axes``."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def count(self) -> int:
        return math.prod(self.shape) // self.length

    @property
    def _order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=self.axes.__contains__)

    def matrix(self, array: Array) -> Array:
        """The array may also have one element for each window."""
        if array.size == self.count:
            return array.reshape(-1, 1)
        return array.reshape(self.shape).transpose(self._order).reshape(self.count, -1)

    def array(self, matrix: Array) -> Array:
        """The other way. A single row or column stands for all, and then the array has to be broadcast."""
        sizes = [self.shape[axis] if matrix.shape[axis in self.axes] > 1 else 1 for axis in self._order]
        return matrix.reshape(sizes).transpose(np.argsort(self._order))


@dataclass(frozen=True, kw_only=True)
class Spotted(Recognised):
    """Its ``scale`` is a measure of the factor on the scores, as fine as the result's format allows."""

    slices: Slices
    #: For each window, the elements that no mask inside the target hides.
    live: Bools = field(repr=False)
    labels: Array | None = None  #: of a cross-entropy, for each window
    is_total: bool = False  #: the windows' losses are added up
    is_mean: bool = False

    @property
    def counted(self) -> Array:
        """The windows that reach the result."""
        return np.flatnonzero(self.live.any(axis=1) if self.labels is None else self.labels != IGNORED)

    @property
    def is_uniform(self) -> bool:
        """Whether every window is the same function of its elements."""
        return self.labels is None and bool(self.live.all())

    @property
    def can_be_searched(self) -> bool:
        return self.is_uniform and self.slices.length <= limits.MOST_POSITIVE_TERMS

    @property
    def silence(self) -> float:
        """An element whose exponential is zero."""
        return FAR_BELOW / self.scale

    def quiet(self) -> Floats:
        """Rows that add nothing to a total of losses."""
        rows = np.full(self.live.shape, self.silence)
        rows[np.arange(len(rows)), 0 if self.labels is None else self.labels] = 0
        return rows


def spotted(ask: Asker) -> Spotted | None:
    if len(ask.shapes) != 1:
        return None
    at_zero = ask.domain.wiring.result.array(ask.caller.result_of_zeros)
    with suppress(TargetError), np.errstate(all="ignore"):  # a function of another kind may not take these inputs
        for guess in _guesses(ask, at_zero):
            if guess.function is Function.LOGSUMEXP and _ignores_offsets(ask, guess, at_zero):
                found = _with_labels(ask, guess, at_zero)
            else:
                found = None if guess.is_total else guess
            if found and (found := _with_scale(ask, found)) and _holds(ask, found):
                return replace(found, domain=_wired(ask.domain, found))
    return None


def _slack(domain: Domain) -> float:
    return max(2.0**-12, 2.0 ** (4 - min(domain.dtypes[0].precision, domain.result.precision)))


def _guesses(ask: Asker, at_zero: Floats) -> Iterator[Spotted]:
    """The functions and axes that give this result for zeros. There, a cross-entropy is a logsumexp."""
    (shape,) = ask.shapes
    long_axes = [axis for axis, size in enumerate(shape) if size > 1][::-1]
    choices = (each[::-1] for count in range(len(long_axes)) for each in combinations(long_axes, count + 1))
    for axes in islice(choices, _MOST_CHOICES):
        slices = Slices(shape, axes)
        whole = np.broadcast_to(True, (slices.count, slices.length))
        guess = Spotted(ask.domain, Function.LOGSUMEXP, slices=slices, live=whole)
        kept = [size for axis, size in enumerate(shape) if axis not in axes and size > 1]
        if [size for size in at_zero.shape if size > 1] == kept:
            losses = at_zero[at_zero != 0]
            if len(losses) and np.allclose(losses, math.log(slices.length), _slack(ask.domain)):
                yield guess
        elif at_zero.size == 1 and 0.9 < at_zero.item() / math.log(slices.length) < 1.1 * slices.count:
            yield replace(guess, is_total=True)
        elif at_zero.shape == shape:
            got = slices.matrix(at_zero)
            for function, weights in zip(POINTWISE, (got, np.exp(got)), strict=True):
                live = weights > 0
                if live.any() and _are_near(ask, function, got, ideal(function, np.where(live, 0.0, -np.inf))):
                    yield replace(guess, function=function, live=live)


def ideal(function: Function, scores: Floats) -> Floats:
    """The function of each row, in float64. A cross-entropy has an entry for each label."""
    greatest = scores.max(axis=1, keepdims=True)
    log = np.log(np.exp(scores - greatest).sum(axis=1, keepdims=True))
    if function is Function.LOGSUMEXP:
        return np.asarray(greatest + log)
    logs = scores - greatest - log
    return np.asarray({Function.LOG_SOFTMAX: logs, Function.CROSS_ENTROPY: -logs}.get(function, np.exp(logs)))


def _are_near(ask: Asker, function: Function, got: Floats, expected: Floats) -> bool:
    """A long sum in 16 bits may stall, so a softmax need only be in proportion. What a mask hides is left out."""
    slack = _slack(ask.domain)
    seen = np.isfinite(expected)
    if function is Function.SOFTMAX:
        totals = got.sum(axis=1, keepdims=True)
        is_normalised = ((totals > 1 - 4 * slack) & (totals < 1 + got.shape[1] * slack))[seen[:, 0]].all()
        least = 2.0**ask.domain.result.min_exponent
        return bool(is_normalised) and np.allclose((got / totals)[seen], expected[seen], 2 * slack, least)
    return np.allclose(got[seen], expected[seen], slack, 2 * slack)


def _call(ask: Asker, found: Spotted, rows: Floats) -> Floats:
    """The result with a row for each window, or a lone total."""
    result = ask({0: found.slices.array(ask.stored(0, rows))}, _SCORES)
    return result.reshape(1, 1) if found.is_total else found.slices.matrix(result)


def _ignores_offsets(ask: Asker, guess: Spotted, at_zero: Floats) -> bool:
    offsets = ask.random.integers(1, 8, (guess.slices.count, 1)).astype(float)
    return np.allclose(_call(ask, guess, offsets).ravel(), at_zero.ravel(), _slack(ask.domain) / 8)


def _with_labels(ask: Asker, guess: Spotted, at_zero: Floats) -> Spotted | None:
    """Lowering some elements raises a loss only if its label is among them, so each call gives a bit of that."""
    count, length = guess.live.shape
    elements = np.arange(length)

    def is_raised(lowered: Bools, windows: Array) -> Bools:
        rows = np.zeros((count, length))
        rows[windows] = FAR_BELOW * lowered
        return np.asarray(_call(ask, guess, rows).ravel() > at_zero.ravel())

    labels = np.empty(count, np.intp)
    for windows in np.array_split(np.arange(count), count if guess.is_total else 1):
        bits = range((length - 1).bit_length())
        own = np.sum([is_raised(elements >> bit & 1 == 1, windows) << bit for bit in bits], axis=0)
        labels[windows] = np.where(is_raised(elements == own[:, None], windows), own, IGNORED)
    if (labels == IGNORED).all():
        return None
    is_mean = guess.is_total and (labels != IGNORED).sum() > 1 and at_zero.item() < 1.5 * math.log(length)
    return replace(guess, function=Function.CROSS_ENTROPY, labels=labels, is_mean=bool(is_mean))


def _with_scale(ask: Asker, found: Spotted) -> Spotted | None:
    """Measures the distance between two scores: roughly, and then where it is so large that all its bits show."""
    for gap in _GAPS:
        scale = _distance(ask, found, gap) / gap
        if math.isfinite(scale) and scale > 0:
            widest = 6 if ask.domain.result.max_exponent < 127 else 60  # whose exponential is still normal
            gap = 2.0 ** math.floor(math.log2(widest / scale))
            # A product that is rounded to 16 bits shows its factor only on average.
            gaps = [gap] if ask.domain.dtypes[0].precision > 16 else gap * (1 - np.arange(_AVERAGED) / (2 * _AVERAGED))
            scale = float(np.mean([_distance(ask, found, each) / each for each in gaps]))
            if not (math.isfinite(scale) and scale > 0):
                return None
            return replace(found, scale=1.0 if abs(scale - 1) < 2.0 ** (1 - ask.domain.result.precision) else scale)
    return None


def _distance(ask: Asker, found: Spotted, gap: float) -> float:
    """What the scale makes of this gap, in a window of two live elements."""
    window = found.counted[found.live[found.counted].sum(axis=1).argmax()]
    low = found.live[window].argmax() if found.labels is None else found.labels[window]
    others = np.setdiff1d(np.flatnonzero(found.live[window]), low)
    if not len(others):
        return math.nan
    rows = replace(found, scale=min(1.0, 1 / gap) / 16).quiet()
    rows[window] = rows.min()
    rows[window, others[0]] = 0
    rows[window, low] = gap if found.function is Function.LOGSUMEXP else -gap
    got = _call(ask, found, rows)[0 if found.is_total else window]
    if found.function in POINTWISE:
        logs = np.log(got) if found.function is Function.SOFTMAX else got
        return float(logs[others[0]] - logs[low])
    loss = got.item() * (len(found.counted) if found.is_mean else 1)
    return float(loss + np.log1p(-np.exp(-loss)))


def _holds(ask: Asker, found: Spotted) -> bool:
    """Whether it is the function, on values that are spread widely enough for a sum in 16 bits to be nearly right."""
    length = found.slices.length
    scores = ask.random.standard_normal(found.live.shape)
    scores -= 2 * math.log(length) * (ask.random.random(scores.shape) > 8 / length)
    rows = ask.stored(0, (scores - scores.max(axis=1, keepdims=True)) / found.scale)
    expected = ideal(found.function, np.where(found.live, rows * found.scale, -np.inf))
    if found.labels is not None:
        expected = np.take_along_axis(expected, found.labels[:, None], axis=1) * (found.labels != IGNORED)[:, None]
    if found.is_total:
        expected = expected.sum(keepdims=True) / (len(found.counted) if found.is_mean else 1)
    return _are_near(ask, found.function, _call(ask, found, rows), expected)


def _wired(domain: Domain, found: Spotted) -> Domain:
    """The domain in which each output takes its whole window. A total takes them all."""
    shape, axes = found.slices.shape, found.slices.axes
    result_axes = iter(axis for axis, size in enumerate(domain.result_shape) if size > 1)
    wirings = []
    for axis, size in enumerate(shape):
        if size == 1 or axis in axes or found.is_total:
            wirings.append(AxisWiring((), np.arange(size)[None]))
        else:
            own = axis if found.function in POINTWISE else next(result_axes)
            wirings.append(AxisWiring((own,), np.arange(size)[:, None]))
    strands = assembled(Axes({"x": wirings}, {"x": shape}, domain.result_shape), [])
    return with_op(domain, strands=strands, roles=Roles(), term=None)
