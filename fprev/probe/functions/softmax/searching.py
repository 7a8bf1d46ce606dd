"""Finding a recipe for each class of windows: one field at a time, until no answer is wrong and no rival is left."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from fprev.model.causes import EXCEPTABLE
from fprev.model.summation.inner import Function
from fprev.probe.functions.softmax.answers import ASKED, RowSample, WindowAnswers
from fprev.probe.functions.softmax.options import FIELDS, SoftmaxOptions
from fprev.probe.functions.softmax.recipe import SoftmaxRecipe
from fprev.probe.functions.softmax.rivals import Rivals
from fprev.probe.functions.softmax.rows import RowMaker
from fprev.probe.symptoms import Symptom, Unmodelled

log = logging.getLogger(__name__)

_SPECIAL_ROWS = 12
#: Any recipe that is an ulp off gets a third of the aimed rows wrong, but only a gross fault shows in the others.
_UNAIMED_WEIGHT = 16
_MOST_ROUNDS = 12


def best_recipes(
    function: Function, answers: WindowAnswers, options: SoftmaxOptions, rivals: Rivals
) -> list[SoftmaxRecipe]:
    """One for each class. Each gives all the ordinary answers, and no rival that does so can be told from it."""
    count = answers.count(*ASKED)
    for make in (RowMaker.lone, RowMaker.dense, RowMaker.wide):
        answers.ask(*answers.rows(make, count))
    for kind in EXCEPTABLE:
        answers.ask(*answers.rows(partial(RowMaker.special, kind=kind), _SPECIAL_ROWS), kind)
    unaimed = len(answers)
    hides_steps = answers.maker(1)[0].hides_steps
    by_window = [options.first()] * len(answers.classes)
    settled: set[SoftmaxRecipe] = set()
    for turn in range(_MOST_ROUNDS):
        classes, asked = answers.classes, len(answers)
        samples = [answers.sample(number) for number in range(classes.max() + 1)]
        recipes = []
        for number, sample in enumerate(samples):
            start = by_window[(classes == number).argmax()]
            recipes.append(_best(options, sample, start, unaimed, may_restart=hides_steps and turn > 0))
        by_window = [recipes[number] for number in classes]
        if hides_steps and turn == 0:
            for recipe, make in product(dict.fromkeys(recipes), (RowMaker.lone, RowMaker.dense, RowMaker.dust)):
                answers.ask(*answers.rows(make, 2 * count, recipe))
            continue
        for sample, recipe in zip(samples, recipes, strict=True):
            if (is_wrong := sample.wrong(recipe) & ~sample.is_special).any():
                answers.keep_as_failures(is_wrong)
                symptom = Symptom.NO_EXPONENTIAL if is_wrong[:count].any() else Symptom.NO_KNOWN_ORDER
                raise Unmodelled(symptom, function=function)
        for sample, recipe in zip(samples, recipes, strict=True):
            if recipe not in settled and not rivals.ask_where_they_differ(sample, recipe):
                settled.add(recipe)
        if len(answers) == asked:
            return recipes
    raise Unmodelled(Symptom.RIVALS_LEFT, function=function)


def _best(
    options: SoftmaxOptions, sample: RowSample, recipe: SoftmaxRecipe, unaimed: int, may_restart: bool
) -> SoftmaxRecipe:
    """The recipe that gets fewest ordinary rows wrong, and then fewest special ones. The first rows are ``unaimed``."""
    is_special = sample.is_special
    weights = np.where(np.arange(len(is_special)) < unaimed, _UNAIMED_WEIGHT, 1)

    @cache
    def costs(candidate: SoftmaxRecipe) -> tuple[int, int]:
        own = weights * sample.wrong(candidate)
        return int(own[~is_special].sum()), int(own[is_special].sum())

    def total_cost(candidate: SoftmaxRecipe) -> int:
        return sum(costs(candidate))

    def descended(
        recipe: SoftmaxRecipe, cost: Callable[[SoftmaxRecipe], Any], fields: Sequence[str], with_rare: bool
    ) -> SoftmaxRecipe:
        """Changes one field at a time while that helps. Among choices that are equally right, it takes the first."""
        seen = set()
        while recipe not in seen:
            seen.add(recipe)
            for field in fields:
                variants = [*options.variants(recipe, field, with_rare), recipe]
                recipe = next((each for each in variants if not total_cost(each)), None) or min(variants, key=cost)
        return recipe

    recipe = descended(recipe, total_cost, FIELDS, with_rare=False)
    recipe = descended(recipe, costs, FIELDS, with_rare=costs(recipe)[0] > 0)
    # Near ties, a wrong exponential can hide the right order, and the other way round.
    for start in options.restarts(recipe) if may_restart else ():
        if costs(recipe)[0]:
            recipe = min(recipe, descended(start, total_cost, ("order", "tail", *FIELDS), with_rare=True), key=costs)
    log.info("the best recipe costs %d ordinary and %d special rows wrong: %s", *costs(recipe), recipe)
    return recipe
