"""The one computation that every recipe steers."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol, TypeVar

from fprev.model.functions.expressions import constant, traced
from fprev.model.functions.routine import Routine, ValueKind
from fprev.probe.functions.softmax import steps
from fprev.probe.functions.softmax.recipe import Elementwise, Ending, SoftmaxRecipe

T = TypeVar("T")


class Machine(Protocol[T]):
    """Runs the steps on arrays, or writes them down. Each step is a function of the window's recipe."""

    recipe: SoftmaxRecipe  #: or any of several that have one outline

    def apply(self, label: str, step: Callable[[SoftmaxRecipe], "Step"], *arguments: T) -> T: ...

    def function(self, label: str, function: Callable[[SoftmaxRecipe], Elementwise], argument: T) -> T: ...

    def exponentials(self, shifted: T) -> T: ...

    def masked(self, step: "Step", scores: T) -> T:
        """Takes the step where a mask hides a score."""

    def greatest(self, scores: T) -> T: ...

    def sum(self, label: str, terms: T) -> T: ...

    def picked(self, array: T) -> T:
        """The elements whose outputs are wanted."""


#: A function of `steps`, and the choices that it takes before its values.
Step = tuple[Any, ...]


@lru_cache(maxsize=1024)
def routine_of(step: Step, kind: ValueKind, arguments: int) -> Routine | None:
    """The step's routine, or None if it only passes its first argument on."""
    function, *choices = step
    name = function(*choices, *[constant(0, kind)] * arguments)[0]
    routine = traced(name, lambda *values: function(*choices, *values)[1], *[kind] * arguments)
    return None if routine.results == (0,) else routine


def exponentiated(machine: Machine[T], x: T) -> tuple[T, T, T, T]:
    """The scores, the shift, the shifted scores, and their exponentials."""
    recipe = machine.recipe
    scores = machine.apply("the scores", lambda it: (steps.scaled, it.scale, it.flushes), x)
    if recipe.mask:
        scores = machine.masked((steps.hidden, recipe.mask), scores)
    shift = machine.apply("the shift", lambda it: (steps.guarded, it.shift), machine.greatest(scores))
    fused = recipe.scale.factor if recipe.scale and recipe.scale.is_fused else None
    shows_sign = recipe.form.ending is Ending.DIFFERENCE
    shifted = machine.apply(
        "the shifted scores",
        lambda it: (steps.shifted, fused, it.flushes, it.form.shifted, shows_sign),
        x if fused else scores,
        shift,
    )
    return scores, shift, shifted, machine.exponentials(shifted)


def summed(machine: Machine[T], scores: T, shift: T, exponentials: T) -> T:
    terms = machine.apply("the terms", lambda it: (steps.rounded, it.form.term, it.flushes), exponentials)
    if machine.recipe.form.ending is Ending.LOG1P:
        terms = machine.apply("the terms below the maximum", lambda _: (steps.below,), terms, scores, shift)
    return machine.sum("the sum", terms)


def outputs(machine: Machine[T], x: T) -> T:
    """The outputs before their last rounding. For a cross-entropy, they are the labels' log-probabilities."""
    scores, shift, shifted, exponentials = exponentiated(machine, x)
    total = summed(machine, scores, shift, exponentials)
    total = machine.apply("the total", lambda it: (steps.rounded, it.form.total, False), total)
    ending = machine.recipe.form.ending
    if ending in (Ending.QUOTIENT, Ending.PRODUCT, Ending.LOG_OF_QUOTIENT):
        divisor = machine.apply("the factor", lambda it: (steps.inverted, it.form.ending, it.form.of_total), total)
        weights = machine.apply(
            "the weights",
            lambda it: (steps.normalised, it.form.ending, it.form.kept, it.flushes),
            machine.picked(exponentials),
            divisor,
        )
        if ending is not Ending.LOG_OF_QUOTIENT:
            return machine.apply("the final weights", lambda it: (steps.emptied, it.allows_empty), weights, shift)
        weights = machine.apply("the rounded weights", lambda it: (steps.rounded, it.form.of_total, False), weights)
        return machine.function("their logarithms", lambda it: it.log, weights)
    if ending is Ending.LOG1P:
        return _by_log1p(machine, scores, shift, total)
    log = machine.function("its logarithm", lambda it: it.log, total)
    if ending in (Ending.LOGSUMEXP, Ending.LESS_LOGSUMEXP):
        whole = machine.apply("the logsumexp", lambda it: (steps.added, it.form.of_total), log, shift)
        if ending is Ending.LOGSUMEXP:
            return whole
        return machine.apply("the log-weights", lambda it: (steps.less, it.form.kept), machine.picked(scores), whole)
    kept = machine.apply("the kept scores", lambda it: (steps.rounded, it.form.kept, False), machine.picked(shifted))
    return machine.apply("the log-weights", lambda it: (steps.less, it.form.of_total), kept, log)


def _by_log1p(machine: Machine[T], scores: T, shift: T, total: T) -> T:
    ties = machine.apply("the maxima", lambda _: (steps.matching,), scores, shift)
    count = machine.apply(
        "their count", lambda it: (steps.rounded, it.form.total, False), machine.sum("their sum", ties)
    )
    share = machine.apply("the share of each", lambda it: (steps.share, it.form.total), total, count)
    first = machine.function("its log1p", lambda it: it.log1p, share)
    second = machine.function("the count's logarithm", lambda it: it.log, count)
    return machine.apply("the logsumexp", lambda it: (steps.joined, it.form.of_total), first, second, shift)
