"""A recipe's computation on rows of scores, which is quick to vary; and as a formula, which is the claim."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.functions.building import FormulaBuilder, Handle, plain_order, sum_domain
from fprev.model.functions.expressions import constant, traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.numerics.formats import Array, Bools, convert
from fprev.model.replay.claim import Claim
from fprev.model.summation.outputs import OutputMap
from fprev.probe.functions.orders import totals
from fprev.probe.functions.softmax import steps
from fprev.probe.functions.softmax.computing import Step, exponentiated, outputs, routine_of, summed
from fprev.probe.functions.softmax.recipe import Elementwise, SoftmaxOrder, SoftmaxRecipe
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
        self._columns = columns
        self._memory: OrderedDict[Hashable, _Known] = OrderedDict()
        self._made = 0

    def __call__(self, recipe: SoftmaxRecipe) -> Array:
        last = self.before_closing(recipe)
        return convert(close(recipe, last), self._result)

    def before_closing(self, recipe: SoftmaxRecipe) -> Array:
        self.recipe = recipe
        return self.apply("", lambda it: (steps.rounded, it.form.loss, False), outputs(self, self._rows)).values

    def exponentials_by(self, recipe: SoftmaxRecipe) -> Array:
        self.recipe = recipe
        return exponentiated(self, self._rows)[-1].values

    def first_pass(self, recipe: SoftmaxRecipe) -> FirstPass:
        self.recipe = recipe
        scores, shift, _, exponentials = exponentiated(self, self._rows)
        return FirstPass(scores.values, exponentials.values, summed(self, scores, shift, exponentials).values[:, 0])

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

    def apply(self, label: str, step: Callable[[SoftmaxRecipe], Step], *arguments: _Known) -> _Known:
        own = step(self.recipe)
        routine = routine_of(own, self._kind, len(arguments))
        return self._once(own, routine, *arguments) if routine else arguments[0]

    def function(self, label: str, function: Callable[[SoftmaxRecipe], Elementwise], argument: _Known) -> _Known:
        own = function(self.recipe)
        return self._once(id(own), own, argument)

    def exponentials(self, shifted: _Known) -> _Known:
        body = self.function("", lambda it: it.exp, shifted)
        if not (tail := self.recipe.tail):
            return body
        start, exp = tail
        return self._once((start, id(exp)), lambda e, x: np.hstack([e[:, :start], exp(x[:, start:])]), body, shifted)

    def masked(self, step: Step, scores: _Known) -> _Known:
        hidden = self.apply("", lambda _: step, scores)
        return self._once("mask", lambda live, other: np.asarray(np.where(self._live, live, other)), scores, hidden)

    def greatest(self, scores: _Known) -> _Known:
        return self._once("greatest", lambda x: x.max(axis=1, keepdims=True) + 0, scores)

    def sum(self, label: str, terms: _Known) -> _Known:
        order = self.recipe.order
        format = self._kind.as_format
        return self._once(order, lambda x: totals(plain_order(*order, result=format), x)[:, None], terms)

    def picked(self, array: _Known) -> _Known:
        if (columns := self._columns) is None:
            return array
        return self._once("picked", lambda x: np.take_along_axis(x, columns, axis=1), array)


def close(recipe: SoftmaxRecipe, totals: Array) -> Array:
    """The last step of a cross-entropy. Other functions have none."""
    routine = recipe.closing and routine_of((steps.closed, recipe.closing), ValueKind(totals.dtype.name), 1)
    return routine(totals) if routine else totals


def kind_of(found: Spotted) -> ValueKind:
    """That in which the steps are computed."""
    formats = found.domain.dtypes[0], found.domain.result
    return ValueKind.holding(max(formats, key=lambda each: each.precision))


class _SoftmaxWriter:
    """Writes the steps of several recipes, of which ``classes`` names one for each window."""

    def __init__(self, found: Spotted, recipes: Sequence[SoftmaxRecipe], classes: Array) -> None:
        self.builder = FormulaBuilder(found.domain)
        self.recipe = recipes[0]
        self._found = found
        self._kind = kind_of(found)
        self._recipes = recipes
        self._classes = classes[:, None]
        self._same = traced("the same", lambda x: x, self._kind)

    def by_place(
        self, label: str, functions: Sequence[Elementwise | None], places: Array, *arguments: Handle
    ) -> Handle:
        """Each element takes the routine that its place names. None passes it on."""
        routines = [each for each in (own or self._same for own in functions) if isinstance(each, Routine)]
        assert len(routines) == len(functions), "a live function cannot stand in a formula"
        return self.builder.apply_each(label, routines, self._found.slices.array(places), *arguments)

    def apply(self, label: str, step: Callable[[SoftmaxRecipe], Step], *arguments: Handle) -> Handle:
        routines = [routine_of(step(each), self._kind, len(arguments)) for each in self._recipes]
        if not any(routines):
            return arguments[0]
        return self.by_place(label, routines, self._classes, *arguments)

    def function(self, label: str, function: Callable[[SoftmaxRecipe], Elementwise], argument: Handle) -> Handle:
        return self.by_place(label, list(map(function, self._recipes)), self._classes, argument)

    def exponentials(self, shifted: Handle) -> Handle:
        length = self._found.slices.length
        tails = [each.tail or (length, each.exp) for each in self._recipes]
        routines = [*(each.exp for each in self._recipes), *(exp for _, exp in tails)]
        in_tail = np.arange(length) >= np.array([start for start, _ in tails])[self._classes]
        return self.by_place("the exponentials", routines, self._classes + len(tails) * in_tail, shifted)

    def masked(self, step: Step, scores: Handle) -> Handle:
        return self.by_place("the masked scores", [routine_of(step, self._kind, 1), None], self._found.live, scores)

    def filled(self, label: str, array: Handle, where: Bools, fill: float) -> Handle:
        if not where.any():
            return array
        filling = traced(f"{fill:g}", lambda x: constant(fill, x.kind), self._kind)
        return self.by_place(label, [None, filling], where, array)

    def greatest(self, scores: Handle) -> Handle:
        return self.builder.greatest("the maximum", scores, self._found.slices.axes)

    def sum(self, label: str, terms: Handle) -> Handle:
        axes = self._found.slices.axes
        orders = list(dict.fromkeys(each.order for each in self._recipes))
        numbers = np.array([orders.index(each.order) for each in self._recipes])[self._classes]
        return self.summed_by(label, terms, axes, orders, numbers)

    def summed_by(
        self, label: str, terms: Handle, axes: Sequence[int], orders: list[SoftmaxOrder], numbers: Array
    ) -> Handle:
        format = self._kind.as_format
        domain = sum_domain(axes, [terms], format)
        classes = [plain_order(*each, result=format) for each in orders]
        claim = Claim(domain, classes, OutputMap.from_grid(domain.wiring.result.matrix(numbers)))
        return self.builder.sum_by(label, claim, axes, terms)

    def picked(self, array: Handle) -> Handle:
        labels, slices = self._found.labels, self._found.slices
        if labels is None:
            return array
        alone = self.filled("each label's own", array, np.arange(slices.length) != labels[:, None], -np.inf)
        return self.builder.greatest("that one", alone, slices.axes)


def formula_of(
    found: Spotted, recipes: Sequence[SoftmaxRecipe], classes: Array, across: SoftmaxOrder | None = None
) -> Formula:
    """``classes`` has the number of each window's recipe. A total of losses is added in the order ``across`` them."""
    writer = _SoftmaxWriter(found, recipes, classes)
    (x,) = writer.builder.inputs
    kind = kind_of(found)
    last = outputs(writer, x if x.kind is kind else writer.builder.apply("x", "a widening", lambda x: x.to(kind), x))
    if found.labels is None:
        return writer.builder.formula()
    last = writer.apply("the losses", lambda it: (steps.rounded, it.form.loss, False), last)
    is_ignored = found.labels[:, None] == IGNORED
    if across:
        last = writer.filled("those that count", last, is_ignored, 0)
        axes = [axis for axis, size in enumerate(last.shape) if size > 1]
        last = writer.summed_by("their total", last, axes, [across], np.zeros(1, np.int8))
    last = writer.apply("the cross-entropy", lambda it: (steps.closed, it.closing), last)
    if not across:
        writer.filled("those that count", last, is_ignored, 0)
    return writer.builder.formula()
