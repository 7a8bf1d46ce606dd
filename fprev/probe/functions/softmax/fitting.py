"""Finding a recipe for each class of windows: one field at a time, until no answer is wrong and no rival is left."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from fprev.inputs.inner import FAR_BELOW, plain_rows, sampled
from fprev.model.causes import EXCEPTABLE, Cause
from fprev.model.functions.algorithms import TELLING
from fprev.model.functions.building import plain_order
from fprev.model.functions.tables import every_value
from fprev.model.numerics.formats import Array, Floats, convert, widen
from fprev.model.numerics.rounding import storable
from fprev.model.summation.inner import InnerSum
from fprev.model.summation.pruning import pruned
from fprev.model.summation.record import OutputClass
from fprev.probe.draft import ClassDraft, Draft
from fprev.probe.functions.elementwise.arguments import unlike
from fprev.probe.functions.orders import totals
from fprev.probe.functions.softmax.answers import Answers, Sample
from fprev.probe.functions.softmax.machines import Rehearsal, close, formula_of, kind_of
from fprev.probe.functions.softmax.options import FIELDS, Options
from fprev.probe.functions.softmax.recipe import NORMALISING, Order, Recipe
from fprev.probe.functions.softmax.rows import RowMaker, Rows
from fprev.probe.functions.softmax.spotting import IGNORED, POINTWISE, Spotted
from fprev.probe.functions.subject import Subject
from fprev.probe.positive.recognising import Recognised
from fprev.probe.symptoms import Symptom, Unmodelled

log = logging.getLogger(__name__)

#: Elements in the rows of one kind that are asked about, and in those among which rivals are looked at; and bounds
#: on the number of those rows.
_ASKED = 2**16, 12, 32
_LOOKED_AT = 2**19, 64, 2048
_SPECIAL_ROWS = 12
#: Differences of two scores on which rival exponentials are compared, and how many of those that part them are used.
_ARGUMENTS, _TELLING = 2**16, 16
_ROWS_PER_RIVAL = 3
#: Any recipe that is an ulp off gets a third of the aimed rows wrong, but only a gross fault shows in the others.
_UNAIMED_WEIGHT = 16
_MOST_ROUNDS = 12
#: Elements in the inputs that choose the order across windows, and bounds on the number of those inputs.
_ACROSS = 2**22, 16, 256

#: Some rows, and the window that each is for.
_Batch = tuple[Rows, Array]


def fit_softmax(subject: Subject, found: Recognised, shown: Draft) -> Iterator[Draft]:
    """Proposes one draft, or says why there is none. ``shown`` has any trees that a search has found."""
    if not isinstance(found, Spotted):
        raise Unmodelled(Symptom.ODD_WINDOWS, function=found.function)
    options = Options(subject, found, [each.found.tree for each in shown.classes if each.found])
    search = _Search(subject, found, options)
    recipes = search.recipes()
    classes = search.answers.classes
    endings = {each.form.ending for each in recipes}
    if len(endings) > 1 and not endings <= NORMALISING.keys():
        raise Unmodelled(Symptom.WINDOWS_UNLIKE, function=found.function)
    across = None
    if found.is_total:
        recipes[0], across = _with_order_across(subject, found, recipes[0], options)
    recipes = [options.with_routines(each) for each in recipes]
    formula = formula_of(found, recipes, classes, across)
    inner = _inner_sum(found, recipes[classes[0]])
    trees = [] if found.is_total else [_class_draft(found, classes == it, own) for it, own in enumerate(recipes)]
    yield replace(shown, classes=trees, inner=inner, formula=formula, excepted=search.unexplained_kinds(recipes))
    raise Unmodelled(Symptom.FORMULA_FAILS, function=found.function)


class _Search:
    def __init__(self, subject: Subject, found: Spotted, options: Options) -> None:
        self.answers = Answers(subject, found)
        self._found = found
        self._options = options
        self._random = subject.random

    def recipes(self) -> list[Recipe]:
        """One for each class. Each gives all the ordinary answers, and so does no rival that could be told from it."""
        answers = self.answers
        if not self._options.has_functions:
            raise Unmodelled(Symptom.NO_EXPONENTIAL, function=self._found.function)
        for make in (RowMaker.lone, RowMaker.dense, RowMaker.wide):
            answers.ask(*self._rows(make, self._count(*_ASKED)))
        for kind in EXCEPTABLE:
            answers.ask(*self._rows(partial(RowMaker.special, kind=kind), _SPECIAL_ROWS), kind)
        self._unaimed = len(answers)
        by_window = [self._options.first()] * len(answers.classes)
        must_aim, has_aimed = answers.maker(1)[0].hides_steps, False
        settled: set[Recipe] = set()
        for _ in range(_MOST_ROUNDS):
            classes, asked = answers.classes, len(answers)
            samples = [answers.sample(number) for number in range(classes.max() + 1)]
            recipes = [
                self._best(own, by_window[(classes == it).argmax()], has_aimed) for it, own in enumerate(samples)
            ]
            by_window = [recipes[number] for number in classes]
            if must_aim and not has_aimed:
                self._ask_near_ties(recipes)
                has_aimed = True
                continue
            for sample, recipe in zip(samples, recipes, strict=True):
                self._require_right(sample, recipe)
            for sample, recipe in zip(samples, recipes, strict=True):
                if recipe not in settled and not self._ask_where_rivals_differ(sample, recipe):
                    settled.add(recipe)
            if len(answers) == asked:
                return recipes
        raise Unmodelled(Symptom.RIVALS_LEFT, function=self._found.function)

    def unexplained_kinds(self, recipes: Sequence[Recipe]) -> tuple[Cause, ...]:
        failed = set()
        for number, recipe in enumerate(recipes):
            sample = self.answers.sample(number)
            failed |= {kind for kind, wrong in zip(sample.kinds, sample.wrong(recipe), strict=True) if wrong}
        return tuple(kind for kind in EXCEPTABLE if kind in failed)

    def _count(self, elements: int, fewest: int, most: int) -> int:
        return int(np.clip(elements // self._found.slices.length, fewest, most))

    def _rows(self, make: Callable[[RowMaker], Rows], count: int, aim: Recipe | None = None) -> _Batch:
        """So many rows, aimed at the ties that any recipe in ``aim`` would meet."""
        maker, windows = self.answers.maker(count)
        if aim is None:
            return make(maker), windows
        return maker.aimed(make, lambda x: self.answers.rehearsal(x, windows).first_pass(aim)), windows

    def _ask_near_ties(self, recipes: Sequence[Recipe]) -> None:
        for recipe in dict.fromkeys(recipes):
            for make in (RowMaker.lone, RowMaker.dense, RowMaker.dust):
                self.answers.ask(*self._rows(make, 2 * self._count(*_ASKED), recipe))

    def _best(self, sample: Sample, recipe: Recipe, may_restart: bool) -> Recipe:
        """The recipe that gets fewest ordinary rows wrong, and then fewest special ones."""
        is_special = np.array([kind is not None for kind in sample.kinds])
        weights = np.where(np.arange(len(is_special)) < self._unaimed, _UNAIMED_WEIGHT, 1)

        @cache
        def cost(candidate: Recipe) -> tuple[int, int]:
            is_wrong = sample.wrong(candidate)
            return int(weights[is_wrong & ~is_special].sum()), int(weights[is_wrong & is_special].sum())

        recipe = self._descended(recipe, lambda each: sum(cost(each)), False)
        recipe = self._descended(recipe, cost, bool(cost(recipe)[0]))
        # Near ties, a wrong exponential can hide the right order, and the other way round.
        for start in self._options.restarts(recipe) if may_restart else ():
            if cost(recipe)[0]:
                recipe = min(recipe, self._descended(start, lambda each: sum(cost(each)), True, "order"), key=cost)
        log.info("the best recipe costs %d ordinary and %d special rows wrong: %s", *cost(recipe), recipe)
        return recipe

    def _descended(
        self, recipe: Recipe, cost: Callable[[Recipe], Any], with_rare_orders: bool, first: str = "scale"
    ) -> Recipe:
        """Changes one field at a time while that helps. Among choices that are equally right, it takes the first."""
        seen = set()
        while recipe not in seen:
            seen.add(recipe)
            for field in (first, *FIELDS):
                variants = [*self._options.variants(recipe, field, with_rare_orders), recipe]
                recipe = next((each for each in variants if not np.any(cost(each))), None) or min(variants, key=cost)
        return recipe

    def _require_right(self, sample: Sample, recipe: Recipe) -> None:
        is_wrong = sample.wrong(recipe) & [kind is None for kind in sample.kinds]
        if is_wrong[: self._count(*_ASKED)].any():
            raise Unmodelled(Symptom.NO_EXPONENTIAL, function=self._found.function)
        if is_wrong.any():
            raise Unmodelled(Symptom.NO_KNOWN_ORDER, function=self._found.function)

    def _ask_where_rivals_differ(self, sample: Sample, recipe: Recipe) -> bool:
        """A rival has one other field, and is as right so far. It returns whether any could be told from the recipe."""
        wrong = sample.wrong(recipe)
        variants = (it for field in FIELDS for it in self._options.variants(recipe, field, True))
        rivals = [each for each in variants if each != recipe and (sample.wrong(each) <= wrong).all()]
        log.info("%d rivals are as right so far", len(rivals))
        asked, is_hidden = len(self.answers), False
        for kind, (rows, windows) in self._telling_rows(recipe, rivals):
            rehearsal = self.answers.rehearsal(rows.x, windows)
            own = rehearsal(recipe)
            differing = [unlike(rehearsal(each), own) for each in rivals]
            for each in differing:
                chosen = np.flatnonzero(each.any(axis=1))[:_ROWS_PER_RIVAL]
                watched = each[chosen].argmax(axis=1)
                self.answers.ask(Rows(rows.x[chosen], np.column_stack([watched, watched])), windows[chosen], kind)
            rivals = [rival for rival, each in zip(rivals, differing, strict=True) if not each.any()]
            if not rivals:
                break
            is_hidden |= any(_hides_its_order(rehearsal, recipe, each) for each in rivals)
        if is_hidden and len(self.answers) == asked:
            raise Unmodelled(Symptom.ORDER_HIDDEN, function=self._found.function)
        return len(self.answers) > asked

    def _telling_rows(self, recipe: Recipe, rivals: Sequence[Recipe]) -> Iterator[tuple[Cause | None, _Batch]]:
        if not rivals:
            return
        if len(parting := self._parting_pairs(recipe, rivals)):
            count = min(8 * len(parting), self._count(*_LOOKED_AT))
            yield None, self._rows(partial(RowMaker.paired, pairs=parting), count, recipe)
        for make in (RowMaker.lone, RowMaker.dense, RowMaker.dust, RowMaker.wide):
            yield None, self._rows(make, self._count(*_LOOKED_AT), recipe)
        for kind in EXCEPTABLE:
            yield kind, self._rows(partial(RowMaker.special, kind=kind), 2 * self._count(*_ASKED))

    def _parting_pairs(self, recipe: Recipe, rivals: Sequence[Recipe]) -> Floats:
        """Pairs of elements, the greater first, of which a rival makes another exponential, in the body or the tail."""
        plain = recipe._replace(tail=None)
        others = [plain._replace(scale=each.scale, exp=each.exp) for each in rivals]
        others += [plain._replace(exp=each.tail.exp) for each in [recipe, *rivals] if each.tail]
        rehearsal = Rehearsal(self._found, self._pairs, np.ones(2, bool))
        ours = rehearsal.exponentials_by(plain)[:, 1]
        found = [np.zeros(0, np.intp)]
        for other in dict.fromkeys(each for each in others if each != plain):
            theirs = rehearsal.exponentials_by(other)[:, 1]
            for format in dict.fromkeys([recipe.form.term, kind_of(self._found).as_format]):
                differing = np.flatnonzero(convert(ours, format) != convert(theirs, format))
                found.append(self._random.permutation(differing)[:_TELLING])
        return np.asarray(self._pairs[self._random.permutation(np.concatenate(found))])

    @cached_property
    def _pairs(self) -> Floats:
        """Pairs of all kinds. Their differences include every value of a format of 16 bits."""
        maker = replace(self.answers.maker(1)[0], live=np.ones((_ARGUMENTS, 2), bool), labels=None)
        lows = -np.abs(TELLING[kind_of(self._found)]) / self._found.scale
        if maker.element.dtype.itemsize == 2:
            values = every_value(maker.element)
            lows = values[(values < 0) & np.isfinite(values)]
        return storable(np.vstack([np.outer(lows, [0, 1]), -np.sort(-maker.lone().x, axis=1)]), maker.element)


def _hides_its_order(rehearsal: Rehearsal, recipe: Recipe, rival: Recipe) -> bool:
    """Whether a rival that gives the same outputs has other sums, so that it would differ on some rare input."""
    if rival.order.tree == recipe.order.tree:
        return False
    ours, theirs = rehearsal.first_pass(recipe).totals, rehearsal.first_pass(rival).totals
    return recipe.order.adder.dtype.itemsize > ours.itemsize or not np.array_equal(ours, theirs, equal_nan=True)


def _with_order_across(subject: Subject, found: Spotted, recipe: Recipe, options: Options) -> tuple[Recipe, Order]:
    """The order in which the windows' losses are added, and the recipe with the format that each is rounded to."""
    count, length = found.live.shape
    wide, element = kind_of(found).as_format, found.domain.dtypes[0]
    labels = found.labels
    assert labels is not None
    recipes = [recipe._replace(form=recipe.form._replace(loss=each)) for each in (recipe.form.loss, element)]
    results = []
    losses: dict[Recipe, list[Array]] = {each: [] for each in recipes}
    for _ in range(np.clip(_ACROSS[0] // found.live.size, *_ACROSS[1:])):
        rows = found.quiet()
        gaps = np.exp2(subject.random.uniform(-2, subject.random.uniform(0, 8), count))
        rows[np.arange(count), (labels + 1) % length] = gaps / found.scale
        rows = storable(rows, element)
        results.append(subject([found.slices.array(rows)], "losses of many sizes").result.item())
        rehearsal = Rehearsal(found, rows, found.live, labels[:, None])
        for each, own in losses.items():
            own.append(np.where(labels == IGNORED, 0, rehearsal.before_closing(each)[:, 0]))

    def is_right(recipe: Recipe, order: Order) -> bool:
        sums = totals(plain_order(*order, result=wide), np.array(losses[recipe]))
        return widen(convert(close(recipe, sums), found.domain.result)).tolist() == results

    left = [each for each in product(losses, options.orders_across()) if is_right(*each)]
    trees = {pruned(OutputClass(order.tree, None), found.counted).tree for _, order in left}
    if len(trees) != 1:
        raise Unmodelled(Symptom.LOSSES_UNORDERED, left=len(trees))
    return left[0]


def _class_draft(found: Spotted, members: Array, recipe: Recipe) -> ClassDraft:
    shape = found.slices.shape if found.function in POINTWISE else None
    outputs = np.broadcast_to(found.slices.array(members[:, None]), shape) if shape else members
    grid = found.domain.wiring.result.matrix(outputs)
    return ClassDraft.of(grid, OutputClass(recipe.order.tree, None), None)


def _inner_sum(found: Spotted, recipe: Recipe) -> InnerSum:
    """What an order-only spec would say around the sum, so that the two can be compared."""
    function, length = found.function, found.slices.length
    scale = recipe.scale.factor ** (-1 if recipe.scale.divides else 1) if recipe.scale else 1.0
    samples = []
    for elements in plain_rows(function, length, scale) if found.is_uniform else ():
        row = np.full((1, length), FAR_BELOW / scale)
        row[0, list(elements)] = list(elements.values())
        rehearsal = Rehearsal(found, storable(row, found.domain.dtypes[0]), found.live[:1])
        samples.append(sampled(function, widen(rehearsal(recipe))))
    return InnerSum(function, normalising=NORMALISING.get(recipe.form.ending), samples=tuple(samples), scale=scale)
