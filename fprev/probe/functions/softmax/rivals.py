"""Recipes that have one other field and are as right so far, and rows that tell them from the one that was found."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from fprev.model.causes import EXCEPTABLE, Cause
from fprev.model.functions.algorithms import TELLING
from fprev.model.functions.tables import every_value
from fprev.model.numerics.formats import Floats, convert
from fprev.model.numerics.rounding import storable
from fprev.probe.functions.elementwise.arguments import unlike
from fprev.probe.functions.softmax.answers import ASKED, Batch, RowSample, WindowAnswers
from fprev.probe.functions.softmax.machines import Rehearsal, kind_of
from fprev.probe.functions.softmax.options import FIELDS, SoftmaxOptions
from fprev.probe.functions.softmax.recipe import SoftmaxRecipe
from fprev.probe.functions.softmax.rows import RowMaker, Rows
from fprev.probe.functions.softmax.spotting import Spotted
from fprev.probe.symptoms import Symptom, Unmodelled

#: Elements in the rows of one kind on which rivals are compared, and bounds on the number of those rows.
_COMPARED = 2**19, 64, 2048
#: Differences of two scores on which rival exponentials are compared, and how many of those that part them are used.
_ARGUMENTS, _TELLING = 2**16, 16
_ROWS_PER_RIVAL = 3


class Rivals:
    def __init__(
        self, found: Spotted, options: SoftmaxOptions, answers: WindowAnswers, random: np.random.Generator
    ) -> None:
        self._found = found
        self._options = options
        self._answers = answers
        self._random = random

    def ask_where_they_differ(self, sample: RowSample, recipe: SoftmaxRecipe) -> bool:
        """Returns whether any could be told from the recipe. The target is asked about those rows alone."""
        answers = self._answers
        wrong = sample.wrong(recipe)
        variants = (it for field in FIELDS for it in self._options.variants(recipe, field, True))
        rivals = [each for each in variants if each != recipe and (sample.wrong(each) <= wrong).all()]
        asked, is_hidden = len(answers), False
        for kind, (rows, windows) in self._batches(recipe, rivals, sample.failed_kinds(recipe)) if rivals else ():
            rehearsal = answers.rehearsal(rows.x, windows)
            own = rehearsal(recipe)
            differing = [unlike(rehearsal(each), own) for each in rivals]
            for each in differing:
                chosen = np.flatnonzero(each.any(axis=1))[:_ROWS_PER_RIVAL]
                watched = each[chosen].argmax(axis=1)
                answers.ask(Rows(rows.x[chosen], np.column_stack([watched, watched])), windows[chosen], kind)
            rivals = [rival for rival, each in zip(rivals, differing, strict=True) if not each.any()]
            if not rivals:
                break
            is_hidden |= any(_hides_its_order(rehearsal, recipe, each) for each in rivals)
        if is_hidden and len(answers) == asked:
            raise Unmodelled(Symptom.ORDER_HIDDEN, function=self._found.function)
        return len(answers) > asked

    def _batches(
        self, recipe: SoftmaxRecipe, rivals: Sequence[SoftmaxRecipe], failed: set[Cause | None]
    ) -> Iterator[tuple[Cause | None, Batch]]:
        """Yields rows, with the kind of special value that they hold. No row of a kind that has ``failed`` can tell."""
        answers = self._answers
        count = answers.count(*_COMPARED)
        if len(pairs := self._parting_pairs(recipe, rivals)):
            # Where only the sum takes an exponential unrounded, an ulp of one copy is lost beside the greatest.
            for is_copied in (False, True):
                yield None, answers.rows(partial(RowMaker.paired, pairs=pairs, is_copied=is_copied), count, recipe)
        for make in (RowMaker.lone, RowMaker.copies, RowMaker.dense, RowMaker.dust, RowMaker.wide):
            yield None, answers.rows(make, count, recipe)
        yield None, answers.rows(RowMaker.tied, count)
        for kind in EXCEPTABLE:
            if kind not in failed:
                yield kind, answers.rows(partial(RowMaker.special, kind=kind), 2 * answers.count(*ASKED))

    def _parting_pairs(self, recipe: SoftmaxRecipe, rivals: Sequence[SoftmaxRecipe]) -> Floats:
        """Pairs of elements, the greater first, of which a rival makes another exponential, in the body or the tail."""
        plain = recipe._replace(tail=None, mask=None)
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
        maker = replace(self._answers.maker(1)[0], live=np.ones((_ARGUMENTS, 2), bool), labels=None)
        lows = -np.abs(TELLING[kind_of(self._found)]) / self._found.scale
        if maker.element.dtype.itemsize == 2:
            values = every_value(maker.element)
            lows = values[(values < 0) & np.isfinite(values)]
        return storable(np.vstack([np.outer(lows, [0, 1]), -np.sort(-maker.lone().x, axis=1)]), maker.element)


def _hides_its_order(rehearsal: Rehearsal, recipe: SoftmaxRecipe, rival: SoftmaxRecipe) -> bool:
    """Whether a rival that gives the same outputs has other sums, so that it would differ on some rare input."""
    if rival.order.tree == recipe.order.tree:
        return False
    ours, theirs = rehearsal.first_pass(recipe).totals, rehearsal.first_pass(rival).totals
    return recipe.order.adder.dtype.itemsize > ours.itemsize or not np.array_equal(ours, theirs, equal_nan=True)
