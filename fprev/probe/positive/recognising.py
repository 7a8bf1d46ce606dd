"""Whether a function is a softmax, a variance or a norm, and of which elements.

Its wiring shows in the outputs that change when a slab does. Then its results are held to each formula, in float64.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from fprev.inputs.inner import beside
from fprev.model.errors import FprevError, TargetError
from fprev.model.numerics.formats import FLOAT32, Array, Bools, Floats, differ
from fprev.model.problem.domain import Domain
from fprev.model.problem.strands import Roles
from fprev.model.summation.inner import Function, Stage
from fprev.probe.discovery.asking import Asker
from fprev.probe.discovery.assembling import assembled
from fprev.probe.discovery.axes import AxisSearch
from fprev.probe.discovery.finding import axes_in_turn, domain_of
from fprev.probe.discovery.form import Form

_INPUTS, _OUTPUTS_HELD = 8, 16
#: So far that every output that an element feeds changes. One of 16 bits may stay by chance, so it takes them all.
_NUDGES = (16.0, 64.0, 128.0, 256.0)
#: In a longer norm, one element moves the mean and the scale so little that the two may cancel in some output.
_LONGEST_FOR_ONE_NUDGE = 2048
_FEWEST_TERMS = 3  # any formula fits fewer, given a constant factor and an offset
_MOST_LISTED = 1024  # calls that a function of another kind may waste on one axis
_ORDINARY = "ordinary values"
_ONE_INPUT = Form(Roles())


@dataclass(frozen=True)
class Recognised:
    domain: Domain  #: whose wiring is that of the sum inside
    function: Function
    stage: Stage | None = None
    #: Of attention: the factor on its scores, and as ``Placing`` takes them, two keys.
    scale: float = 1.0
    keys: Array | None = None

    @property
    def can_be_searched(self) -> bool:
        """Whether triples of terms can be put into its sum, and their total read."""
        return True


def _logsumexp(x: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(x, axis=-1, keepdims=True))


def _variance(x: Floats) -> Floats:
    return np.asarray(x.var(axis=-1, keepdims=True))


_FORMULAS: dict[Function, Callable[[Floats], Floats]] = {
    Function.SOFTMAX: lambda x: np.exp(x - _logsumexp(x)),
    Function.LOG_SOFTMAX: lambda x: x - _logsumexp(x),
    Function.LOGSUMEXP: _logsumexp,
    Function.VARIANCE: _variance,
    Function.DEVIATION: lambda x: np.sqrt(_variance(x)),
    Function.RMS_NORM: lambda x: x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True)),
    Function.LAYER_NORM: lambda x: (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(_variance(x)),
}


def recognised(ask: Asker, stage: Stage | None) -> Recognised | None:
    with suppress(TargetError):  # a function of another kind may not take these inputs
        if (found := _of_one_input(ask)) and stage:
            raise FprevError(f"only attention has stages, and this is a {found.function}")
        return found
    return None


def slack_of(ask: Asker) -> float:
    """How far a result may lie from the true one, as a share of it."""
    return max(2.0**-9, 2.0 ** (4 - min(each.precision for each in (*ask.domain.dtypes, ask.domain.result))))


def _some_rows(ask: Asker, domain: Domain) -> Array:
    rows = domain.grid[0]
    return np.unique(np.append(ask.random.integers(rows, size=_OUTPUTS_HELD), [0, rows - 1]))


def _of_one_input(ask: Asker) -> Recognised | None:
    others = dict(enumerate(beside(ask.shapes), 1))

    def run(x: Floats) -> Floats:
        return ask({0: x, **others}, _ORDINARY)

    def drawn(centre: float, spread: float) -> Floats:
        return ask.stored(0, ask.random.normal(centre, spread, ask.shapes[0]))

    inputs = [drawn(ask.random.uniform(-2, 2), ask.random.uniform(1, 2.5)) for _ in range(_INPUTS)]
    results = [run(each) for each in inputs]
    if not np.isfinite(results).all() or differ(run(inputs[0]), results[0]).any():
        return None
    nudges = _NUDGES[: 1 if max(ask.shapes[0], default=1) <= _LONGEST_FOR_ONE_NUDGE else 2]
    if ask.domain.result.precision < FLOAT32.precision:
        nudges = _NUDGES
    nudged = [ask.stored(0, inputs[0] + drawn(each, each / 8)) for each in nudges]

    def fed(axis: int, index: int) -> Bools:
        slab = ask.slab(0, axis, index) > 0
        return np.asarray(np.any([differ(run(np.where(slab, each, inputs[0])), results[0]) for each in nudged], axis=0))

    def searches(number: int) -> list[AxisSearch]:
        live = np.ones(ask.result_shape, bool)
        return [AxisSearch(size, partial(fed, axis), live) for axis, size in enumerate(ask.shapes[number])]

    for axes in axes_in_turn(ask, _ONE_INPUT.roles, searches, _MOST_LISTED):
        if not (strands := assembled(axes, [])):
            continue
        domain = domain_of(ask, _ONE_INPUT, strands)
        if domain.wiring.term_counts.max() >= _FEWEST_TERMS:
            rows = [int(domain.wiring.term_counts.argmax()), *_some_rows(ask, domain).tolist()]
            for function in _FORMULAS:
                if all(_fits(ask, domain, row, function, inputs, results) for row in rows):
                    return Recognised(domain, function)
    return None


def _fits(
    ask: Asker, domain: Domain, row: int, function: Function, inputs: list[Floats], results: list[Floats]
) -> bool:
    """An output must be a constant times one of the formula's, plus a constant, as with a norm's weight and bias."""
    elements = domain.terms(row, 0)[0]
    got = np.array([each[domain.output(row, 0)] for each in results])[:, None]
    if len(elements) < _FEWEST_TERMS:
        return bool(len(elements))  # as at the start of a causal mask; too few to tell anything
    expected = _FORMULAS[function](np.array([each.reshape(-1)[elements] for each in inputs]))
    if function is Function.SOFTMAX:
        least = 2.0**ask.domain.result.min_exponent
        got, expected = np.log(got + least), np.log(expected + least)
    got, expected = got - got.mean(), expected - expected.mean(axis=0)
    slopes = (got * expected).sum(axis=0) / (expected * expected).sum(axis=0)
    return bool(np.abs(got - slopes * expected).max(axis=0).min() < slack_of(ask) * np.abs(got).max())
