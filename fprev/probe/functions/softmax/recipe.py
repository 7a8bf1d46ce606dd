"""The choices in which softmax kernels differ, and the one computation that those steer."""

from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fprev.model.functions.expressions import Value, constant, equal, flushed, fma, narrowed, select, traced
from fprev.model.functions.routine import Kind, Routine
from fprev.model.numerics.formats import Array, Format
from fprev.model.summation.inner import Normalising
from fprev.model.summation.tree import Tree

#: A routine; or while candidates are tried, the library's live function.
Elementwise = Callable[[Array], Array]
T = TypeVar("T")


class Ending(Enum):
    """How the outputs are made of the scores x, the shift m, the exponentials e, and their sum s."""

    QUOTIENT = auto()  #: e / s
    PRODUCT = auto()  #: e * (1 / s)
    EXP_OF_DIFFERENCE = auto()  #: exp((x - m) - log s)
    DIFFERENCE = auto()  #: (x - m) - log s
    LESS_LOGSUMEXP = auto()  #: x - (log s + m)
    LOG_OF_QUOTIENT = auto()  #: log(e / s)
    LOGSUMEXP = auto()  #: log s + m
    LOG1P = auto()  #: (log1p(s / k) + log k) + m, where s leaves out the k greatest scores


#: The endings that take no logarithm. They have the same steps, so one formula can hold both.
NORMALISING = {Ending.QUOTIENT: Normalising.DIVISION, Ending.PRODUCT: Normalising.RECIPROCAL}


class Shift(Enum):
    GREATEST = "the maximum"
    FINITE = "the maximum if it is finite, and else 0"
    NONE = "no shift"


class Scale(NamedTuple):
    factor: float
    divides: bool
    format: Format  #: of the scaled scores
    is_fused: bool = False  #: the product goes unrounded into the subtraction of the shift


class Form(NamedTuple):
    """The ending, and the format that each value is rounded to."""

    ending: Ending
    shifted: Format
    term: Format
    total: Format
    of_total: Format  #: its reciprocal or its logarithm
    kept: Format  #: what the last step takes for each element, or else the logsumexp
    loss: Format


class Order(NamedTuple):
    tree: Tree
    adder: Format


class ScalarTail(NamedTuple):
    """The elements of a window from ``start`` on have another exponential."""

    start: int
    exp: Elementwise


class Closing(NamedTuple):
    """From a total of log-probabilities to a cross-entropy."""

    format: Format  #: of the total
    count: float = 1.0
    divides: bool = True  #: or else it multiplies by the count's reciprocal
    negates: bool = True  #: or else it subtracts from +0


class Recipe(NamedTuple):
    form: Form
    scale: Scale | None
    order: Order
    exp: Elementwise
    tail: ScalarTail | None = None
    log: Elementwise | None = None
    log1p: Elementwise | None = None
    closing: Closing | None = None
    shift: Shift = Shift.GREATEST
    flushes: bool = False  #: subnormal results
    adds_mask: bool = False  #: -inf is added to a hidden score, and does not replace it


class Machine(Protocol[T]):
    """Runs the steps on arrays, or writes them down. Each step is a function of the window's recipe."""

    ending: Ending

    def apply(self, label: str, step: Callable[[Recipe], "Step"], *arguments: T) -> T: ...

    def function(self, label: str, function: Callable[[Recipe], Elementwise | None], argument: T) -> T: ...

    def exponentials(self, shifted: T) -> T: ...

    def masked(self, x: T) -> T: ...

    def greatest(self, scores: T) -> T: ...

    def sum(self, label: str, terms: T) -> T: ...

    def picked(self, array: T) -> T:
        """The elements whose outputs are wanted."""


#: A function below, and the choices that it takes before its values.
Step = tuple[Any, ...]


@lru_cache(maxsize=1024)
def routine_of(step: Step, kind: Kind, arguments: int) -> Routine | None:
    """The step's routine, or None if it only passes its first argument on."""
    function, *choices = step
    name = function(*choices, *[constant(0, kind)] * arguments)[0]
    routine = traced(name, lambda *values: function(*choices, *values)[1], *[kind] * arguments)
    return None if routine.results == (0,) else routine


def exponentiated(machine: Machine[T], x: T) -> tuple[T, T, T, T]:
    """The scores, the shift, the shifted scores, and their exponentials."""
    x = machine.masked(x)
    scores = machine.apply("the scores", lambda it: (_scaled, it.scale, it.flushes), x)
    shift = machine.apply("the shift", lambda it: (_guarded, it.shift), machine.greatest(scores))
    shows_sign = machine.ending is Ending.DIFFERENCE
    shifted = machine.apply(
        "the shifted scores", lambda it: (_shifted, it.scale, it.flushes, it.form.shifted, shows_sign), x, shift
    )
    return scores, shift, shifted, machine.exponentials(shifted)


def summed(machine: Machine[T], scores: T, shift: T, exponentials: T) -> T:
    terms = machine.apply("the terms", lambda it: (_rounded, it.form.term, it.flushes), exponentials)
    if machine.ending is Ending.LOG1P:
        terms = machine.apply("the terms below the maximum", lambda _: (_below,), terms, scores, shift)
    return machine.sum("the sum", terms)


def outputs(machine: Machine[T], x: T) -> T:
    """The outputs before their last rounding. For a cross-entropy, they are the labels' log-probabilities."""
    scores, shift, shifted, exponentials = exponentiated(machine, x)
    total = summed(machine, scores, shift, exponentials)
    total = machine.apply("the total", lambda it: (_rounded, it.form.total, False), total)
    ending = machine.ending
    if ending in (Ending.QUOTIENT, Ending.PRODUCT, Ending.LOG_OF_QUOTIENT):
        divisor = machine.apply("the factor", lambda it: (_inverted, it.form.ending, it.form.of_total), total)
        weights = machine.apply(
            "the weights",
            lambda it: (_normalised, it.form.ending, it.form.kept, it.flushes),
            machine.picked(exponentials),
            divisor,
        )
        if ending is not Ending.LOG_OF_QUOTIENT:
            return weights
        weights = machine.apply("the rounded weights", lambda it: (_rounded, it.form.of_total, False), weights)
        return machine.function("their logarithms", lambda it: it.log, weights)
    if ending is Ending.LOG1P:
        return _by_log1p(machine, scores, shift, total)
    log = machine.function("its logarithm", lambda it: it.log, total)
    if ending in (Ending.LOGSUMEXP, Ending.LESS_LOGSUMEXP):
        whole = machine.apply("the logsumexp", lambda it: (_added, it.form.of_total), log, shift)
        if ending is Ending.LOGSUMEXP:
            return whole
        return machine.apply("the log-weights", lambda it: (_less, it.form.kept), machine.picked(scores), whole)
    kept = machine.apply("the kept scores", lambda it: (_rounded, it.form.kept, False), machine.picked(shifted))
    logs = machine.apply("the log-weights", lambda it: (_less, it.form.of_total), kept, log)
    if ending is Ending.DIFFERENCE:
        return logs
    logs = machine.apply("the rounded log-weights", lambda it: (_rounded, it.form.kept, False), logs)
    return machine.function("the weights", lambda it: it.exp, logs)


def _by_log1p(machine: Machine[T], scores: T, shift: T, total: T) -> T:
    ties = machine.apply("the maxima", lambda _: (_matching,), scores, shift)
    count = machine.apply("their count", lambda it: (_rounded, it.form.total, False), machine.sum("their sum", ties))
    share = machine.apply("the share of each", lambda it: (_share, it.form.total), total, count)
    first = machine.function("its log1p", lambda it: it.log1p, share)
    second = machine.function("the count's logarithm", lambda it: it.log, count)
    return machine.apply("the logsumexp", lambda it: (_joined, it.form.of_total), first, second, shift)


# Each step gives its name for people, and its value.
Named = tuple[str, Value]


def _to(format: Format, x: Value) -> str:
    return "" if format.holds(x.kind.as_format) else f", rounded to {format}"


def _flushed_if(flushes: bool, x: Value) -> Value:
    return flushed(x) if flushes else x


def _scaled(scale: Scale | None, flushes: bool, x: Value) -> Named:
    x = _flushed_if(flushes, x)
    if not scale:
        return "zero in place of a subnormal number", x
    name = f"a {'division' if scale.divides else 'product'} by {scale.factor:.9g}{_to(scale.format, x)}"
    return name, narrowed(_flushed_if(flushes, x / scale.factor if scale.divides else x * scale.factor), scale.format)


def _guarded(shift: Shift, greatest: Value) -> Named:
    zero = constant(0, greatest.kind)
    choices = {Shift.GREATEST: greatest, Shift.FINITE: select(abs(greatest) < np.inf, greatest, zero), Shift.NONE: zero}
    return shift.value, choices[shift]


def _shifted(scale: Scale | None, flushes: bool, format: Format, shows_sign: bool, x: Value, shift: Value) -> Named:
    """A formula's maximum is never -0, but a kernel's may be, and the greatest score less itself is then +0."""
    name = "a difference"
    if scale and scale.is_fused:
        name = "a fused product and difference"
        shifted = fma(_flushed_if(flushes, x), scale.factor, 0 - shift)
    else:
        score = _scaled(scale, flushes, x)[1]
        shifted = score + (0 - shift) if shows_sign else score - shift
    return name + _to(format, x), narrowed(_flushed_if(flushes, shifted), format)


def _rounded(format: Format, flushes: bool, x: Value) -> Named:
    return f"a rounding to {format}" + " that flushes" * flushes, narrowed(_flushed_if(flushes, x), format)


def _inverted(ending: Ending, format: Format, total: Value) -> Named:
    if ending is Ending.PRODUCT:
        return "a reciprocal" + _to(format, total), narrowed(1 / total, format)
    return "the total itself", total


def _normalised(ending: Ending, format: Format, flushes: bool, exponential: Value, divisor: Value) -> Named:
    kept = _rounded(format, flushes, exponential)[1]
    weight = kept * divisor if ending is Ending.PRODUCT else kept / divisor
    name = "a product" if ending is Ending.PRODUCT else "a division"
    return name + _to(format, kept).replace(",", " of the exponential,"), _flushed_if(flushes, weight)


def _added(format: Format, log: Value, shift: Value) -> Named:
    return "a sum" + _to(format, log).replace(",", " with the logarithm,"), narrowed(log, format) + shift


def _less(format: Format, x: Value, offset: Value) -> Named:
    return "a difference" + _to(format, x).replace(",", " from the second,"), x - narrowed(offset, format)


def _below(term: Value, score: Value, greatest: Value) -> Named:
    return "0 at the maximum", select(equal(score, greatest), 0.0, term)


def _matching(score: Value, greatest: Value) -> Named:
    return "1 at the maximum, and else 0", equal(score, greatest).to(score.kind)


def _share(format: Format, total: Value, count: Value) -> Named:
    return "a division" + _to(format, total), narrowed(total / count, format)


def _joined(format: Format, first: Value, second: Value, greatest: Value) -> Named:
    logs = narrowed(narrowed(first, format) + narrowed(second, format), format)
    return "two sums, or a maximum that is not finite", select(abs(greatest) < np.inf, logs + greatest, greatest)


def as_loss(format: Format, log: Value) -> Named:
    return _rounded(format, False, log)


def closed(closing: Closing, total: Value) -> Named:
    value = narrowed(total, closing.format)
    name = "a negation" if closing.negates else "a subtraction from 0"
    if closing.count != 1:
        name = (
            f"a {'division by' if closing.divides else 'product with the reciprocal of'} {closing.count:g}, and {name}"
        )
        value = value / closing.count if closing.divides else value * (1 / closing.count)
    return name, -value if closing.negates else 0 - value
