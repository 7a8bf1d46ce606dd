"""From a softmax or one of its kin to a draft with a formula."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from fprev.inputs.inner import FAR_BELOW, plain_rows, sampled
from fprev.model.causes import EXCEPTABLE, Cause
from fprev.model.functions.building import plain_order
from fprev.model.numerics.formats import Array, convert, widen
from fprev.model.numerics.rounding import storable
from fprev.model.summation.inner import InnerSum
from fprev.model.summation.pruning import pruned
from fprev.model.summation.record import OutputClass
from fprev.probe.draft import ClassDraft, Draft
from fprev.probe.functions.orders import totals
from fprev.probe.functions.softmax.answers import WindowAnswers
from fprev.probe.functions.softmax.machines import Rehearsal, close, formula_of, kind_of
from fprev.probe.functions.softmax.options import SoftmaxOptions
from fprev.probe.functions.softmax.recipe import NORMALISING, SoftmaxOrder, SoftmaxRecipe
from fprev.probe.functions.softmax.rivals import Rivals
from fprev.probe.functions.softmax.searching import best_recipes
from fprev.probe.functions.softmax.spotting import IGNORED, POINTWISE, Spotted
from fprev.probe.functions.subject import Subject
from fprev.probe.positive.recognising import Recognised
from fprev.probe.symptoms import Symptom, Unmodelled

#: Elements in the inputs that choose the order across windows, and bounds on the number of those inputs.
_ACROSS = 2**22, 16, 256


def fit_softmax(subject: Subject, found: Recognised, shown: Draft) -> Iterator[Draft]:
    """Proposes one draft, or says why there is none. ``shown`` has any trees that a search has found."""
    if not isinstance(found, Spotted):
        raise Unmodelled(Symptom.ODD_WINDOWS, function=found.function)
    options = SoftmaxOptions(subject, found, [each.found.tree for each in shown.classes if each.found])
    answers = WindowAnswers(subject, found)
    recipes = best_recipes(found.function, answers, options, Rivals(found, options, answers, subject.random))
    if len({each.outline for each in recipes}) > 1:
        raise Unmodelled(Symptom.WINDOWS_UNLIKE, function=found.function)
    failed: set[Cause | None] = set()
    for number, recipe in enumerate(recipes):
        sample = answers.sample(number)
        failed |= sample.failed_kinds(recipe)
        answers.keep_as_failures(sample.wrong(recipe))  # so the checks require that the exceptions cover these
    if Cause.SUBNORMALS in failed:
        # An input is excepted only if the formula shows a subnormal number.
        recipes = [each._replace(flushes=False) for each in recipes]
    # The -inf of a mask or of a label counts as an overflow, so every input would be excepted.
    if Cause.OVERFLOW in failed and not found.is_uniform:
        raise Unmodelled(Symptom.FORMULA_FAILS, function=found.function)
    across = None
    if found.is_total:
        recipes[0], across = _with_order_across(subject, found, recipes[0], options)
    recipes = [options.with_routines(each) for each in recipes]
    classes = answers.classes
    yield replace(
        shown,
        classes=[] if found.is_total else [_class_draft(found, classes == it, own) for it, own in enumerate(recipes)],
        inner=_inner_sum(found, recipes[classes[0]]),
        formula=formula_of(found, recipes, classes, across),
        excepted=tuple(kind for kind in EXCEPTABLE if kind in failed),
    )
    raise Unmodelled(Symptom.FORMULA_FAILS, function=found.function)


def _with_order_across(
    subject: Subject, found: Spotted, recipe: SoftmaxRecipe, options: SoftmaxOptions
) -> tuple[SoftmaxRecipe, SoftmaxOrder]:
    """The order in which the windows' losses are added, and the recipe with the format that each is rounded to."""
    count, length = found.live.shape
    wide, element = kind_of(found).as_format, found.domain.dtypes[0]
    labels = found.labels
    assert labels is not None
    recipes = [recipe._replace(form=recipe.form._replace(loss=each)) for each in (recipe.form.loss, element)]
    results = []
    losses: dict[SoftmaxRecipe, list[Array]] = {each: [] for each in recipes}
    for _ in range(np.clip(_ACROSS[0] // found.live.size, *_ACROSS[1:])):
        rows = found.quiet()
        gaps = np.exp2(subject.random.uniform(-2, subject.random.uniform(0, 8), count))
        rows[np.arange(count), (labels + 1) % length] = gaps / found.scale
        rows = storable(rows, element)
        results.append(subject([found.slices.array(rows)], "losses of many sizes").result.item())
        rehearsal = Rehearsal(found, rows, found.live, labels[:, None])
        for each, own in losses.items():
            own.append(np.where(labels == IGNORED, 0, rehearsal.before_closing(each)[:, 0]))

    def is_right(recipe: SoftmaxRecipe, order: SoftmaxOrder) -> bool:
        sums = totals(plain_order(*order, result=wide), np.array(losses[recipe]))
        return np.array_equal(widen(convert(close(recipe, sums), found.domain.result)), results)

    left = [each for each in product(losses, options.orders_across()) if is_right(*each)]
    trees = {pruned(OutputClass(order.tree, None), found.counted).tree for _, order in left}
    if len(trees) != 1:
        raise Unmodelled(Symptom.LOSSES_UNORDERED, left=len(trees))
    return left[0]


def _class_draft(found: Spotted, members: Array, recipe: SoftmaxRecipe) -> ClassDraft:
    shape = found.slices.shape if found.function in POINTWISE else None
    outputs = np.broadcast_to(found.slices.array(members[:, None]), shape) if shape else members
    grid = found.domain.wiring.result.matrix(outputs)
    return ClassDraft.of(grid, OutputClass(recipe.order.tree, None), None)


def _inner_sum(found: Spotted, recipe: SoftmaxRecipe) -> InnerSum:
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
