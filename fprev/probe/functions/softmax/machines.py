"""A recipe's computation on rows of scores, which is quick to vary; and as a formula, which is the claim."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.functions.building import FormulaBuilder, Handle, plain_order, sum_domain
from fprev.model.functions.expressions import constant, traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.routine import Kind, Routine
from fprev.model.numerics.formats import Array, Bools, convert
from fprev.model.replay.claim import Claim
from fprev.model.summation.outputs import OutputMap
from fprev.probe.functions.orders import totals
from fprev.probe.functions.softmax.recipe import (
    Elementwise,
    Order,
    Recipe,
    Step,
    as_loss,
    closed,
    exponentiated,
    outputs,
    routine_of,
    summed,
)
from fprev.probe.functions.softmax.rows import FirstPass
from fprev.probe.functions.softmax.spotting import IGNORED, Spotted

_REMEMBERED = 24  # values, which is about two recipes' worth


class _Known(NamedTuple):
    number: int
    values: Array


class Rehearsal:
    """Gives each row's outputs, or those in its ``columns``. It remembers the steps that recipes share."""

    def __init__(self, found: Spotted, rows: Array, live: Bools, columns: Array | None = None) -> None:
        self._result = found.domain.result
        self._kind = kind_of(found)
        self._rows = _Known(0, convert(rows, self._kind.as_format))
        self._live = live
        self._is_whole = live.all()
        self._columns = columns
        self._memory: OrderedDict[Hashable, _Known] = OrderedDict()
        self._made = 0

    def __call__(self, recipe: Recipe) -> Array:
        last = self.before_closing(recipe)
        return convert(close(recipe, last), self._result)

    def before_closing(self, recipe: Recipe) -> Array:
        self._follow(recipe)
        return self.apply("", lambda it: (as_loss, it.form.loss), outputs(self, self._rows)).values

    def exponentials_by(self, recipe: Recipe) -> Array:
        self._follow(recipe)
        return exponentiated(self, self._rows)[-1].values

    def first_pass(self, recipe: Recipe) -> FirstPass:
        self._follow(recipe)
        scores, shift, _, exponentials = exponentiated(self, self._rows)
        return FirstPass(scores.values, exponentials.values, summed(self, scores, shift, exponentials).values[:, 0])

    def _follow(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.ending = recipe.form.ending

    def _once(self, key: Hashable, compute: Callable[..., Array], *arguments: _Known) -> _Known:
        key = key, *(each.number for each in arguments)
        if key not in self._memory:
            self._made += 1
            with np.errstate(all="ignore"):
                self._memory[key] = _Known(self._made, compute(*(each.values for each in arguments)))
            if len(self._memory) > _REMEMBERED:
                self._memory.popitem(last=False)
        self._memory.move_to_end(key)
        return self._memory[key]

    def apply(self, label: str, step: Callable[[Recipe], Step], *arguments: _Known) -> _Known:
        own = step(self._recipe)
        routine = routine_of(own, self._kind, len(arguments))
        return self._once(own, routine, *arguments) if routine else arguments[0]

    def function(self, label: str, function: Callable[[Recipe], Elementwise | None], argument: _Known) -> _Known:
        own = function(self._recipe)
        assert own
        return self._once(id(own), own, argument)

    def exponentials(self, shifted: _Known) -> _Known:
        body = self.function("", lambda it: it.exp, shifted)
        if not (tail := self._recipe.tail):
            return body
        start, exp = tail
        return self._once((start, id(exp)), lambda e, x: np.hstack([e[:, :start], exp(x[:, start:])]), body, shifted)

    def masked(self, x: _Known) -> _Known:
        if self._is_whole:
            return x
        adds = self._recipe.adds_mask
        return self._once(("mask", adds), lambda x: np.where(self._live, x, x - np.inf if adds else -np.inf), x)

    def greatest(self, scores: _Known) -> _Known:
        return self._once("greatest", lambda x: x.max(axis=1, keepdims=True) + 0, scores)

    def sum(self, label: str, terms: _Known) -> _Known:
        order = self._recipe.order
        format = self._kind.as_format
        return self._once(order, lambda x: totals(plain_order(*order, result=format), x)[:, None], terms)

    def picked(self, array: _Known) -> _Known:
        if (columns := self._columns) is None:
            return array
        return self._once("picked", lambda x: np.take_along_axis(x, columns, axis=1), array)


def close(recipe: Recipe, totals: Array) -> Array:
    """The last step of a cross-entropy. Other functions have none."""
    routine = recipe.closing and routine_of((closed, recipe.closing), Kind(totals.dtype.name), 1)
    return routine(totals) if routine else totals


def kind_of(found: Spotted) -> Kind:
    """That in which the steps are computed."""
    formats = found.domain.dtypes[0], found.domain.result
    return Kind.holding(max(formats, key=lambda each: each.precision))


class _Writer:
    """Writes the steps of several recipes, of which ``classes`` names one for each window."""

    def __init__(self, found: Spotted, recipes: Sequence[Recipe], classes: Array) -> None:
        self.builder = FormulaBuilder(found.domain)
        self.ending = recipes[0].form.ending
        self._found = found
        self._kind = kind_of(found)
        self._recipes = recipes
        self._classes = classes[:, None]
        self._same = traced("the same", lambda x: x, self._kind)

    def by_place(self, label: str, routines: Sequence[Routine], places: Array, *arguments: Handle) -> Handle:
        return self.builder.apply_each(label, routines, self._found.slices.array(places), *arguments)

    def apply(self, label: str, step: Callable[[Recipe], Step], *arguments: Handle) -> Handle:
        routines = [routine_of(step(each), self._kind, len(arguments)) for each in self._recipes]
        if not any(routines):
            return arguments[0]
        return self.by_place(label, [each or self._same for each in routines], self._classes, *arguments)

    def function(self, label: str, function: Callable[[Recipe], Elementwise | None], argument: Handle) -> Handle:
        return self.by_place(label, _routines(*map(function, self._recipes)), self._classes, argument)

    def exponentials(self, shifted: Handle) -> Handle:
        length = self._found.slices.length
        tails = [each.tail or (length, each.exp) for each in self._recipes]
        routines = _routines(*(each.exp for each in self._recipes), *(exp for _, exp in tails))
        in_tail = np.arange(length) >= np.array([start for start, _ in tails])[self._classes]
        return self.by_place("the exponentials", routines, self._classes + len(tails) * in_tail, shifted)

    def masked(self, x: Handle) -> Handle:
        x = x if x.kind is self._kind else self.builder.apply("x", "a widening", lambda x: x.to(self._kind), x)
        if self._found.live.all():
            return x
        return self._hidden("the masked scores", x, self._found.live, self._recipes[0].adds_mask)

    def _hidden(self, label: str, array: Handle, live: Bools, adds: bool = False) -> Handle:
        added = traced("a sum with -inf", lambda x: x - np.inf, self._kind)
        replaced = traced("-inf", lambda x: constant(-np.inf, x.kind), self._kind)
        return self.by_place(label, [added if adds else replaced, self._same], live, array)

    def greatest(self, scores: Handle) -> Handle:
        return self.builder.greatest("the maximum", scores, self._found.slices.axes)

    def sum(self, label: str, terms: Handle) -> Handle:
        axes = self._found.slices.axes
        orders = list(dict.fromkeys(each.order for each in self._recipes))
        numbers = np.array([orders.index(each.order) for each in self._recipes])[self._classes]
        return self.summed_by(label, terms, axes, orders, numbers)

    def summed_by(self, label: str, terms: Handle, axes: Sequence[int], orders: list[Order], numbers: Array) -> Handle:
        format = self._kind.as_format
        domain = sum_domain(axes, [terms], format)
        classes = [plain_order(*each, result=format) for each in orders]
        claim = Claim(domain, classes, OutputMap.from_grid(domain.wiring.result.matrix(numbers)))
        return self.builder.sum_by(label, claim, axes, terms)

    def picked(self, array: Handle) -> Handle:
        labels, slices = self._found.labels, self._found.slices
        if labels is None:
            return array
        alone = self._hidden("each label's own", array, np.arange(slices.length) == labels[:, None])
        return self.builder.greatest("that one", alone, slices.axes)


def _routines(*functions: Elementwise | None) -> list[Routine]:
    routines = [each for each in functions if isinstance(each, Routine)]
    assert len(routines) == len(functions), "a live function cannot stand in a formula"
    return routines


def formula_of(found: Spotted, recipes: Sequence[Recipe], classes: Array, across: Order | None = None) -> Formula:
    """``classes`` has the number of each window's recipe. A total of losses is added in the order ``across`` them."""
    writer = _Writer(found, recipes, classes)
    last = outputs(writer, writer.builder.inputs[0])
    if found.labels is None:
        return writer.builder.formula()
    last = writer.apply("the losses", lambda it: (as_loss, it.form.loss), last)
    is_ignored = found.labels[:, None] == IGNORED
    if across:
        last = _zeroed(writer, last, is_ignored)
        axes = [axis for axis, size in enumerate(last.shape) if size > 1]
        last = writer.summed_by("their total", last, axes, [across], np.zeros(1, np.int8))
    last = writer.apply("the cross-entropy", lambda it: (closed, it.closing), last)
    if not across:
        _zeroed(writer, last, is_ignored)
    return writer.builder.formula()


def _zeroed(writer: _Writer, losses: Handle, is_ignored: Bools) -> Handle:
    if not is_ignored.any():
        return losses
    routines = [traced("the same", lambda x: x, losses.kind), traced("0", lambda x: constant(0, x.kind), losses.kind)]
    return writer.by_place("those that count", routines, is_ignored, losses)
