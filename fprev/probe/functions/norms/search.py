"""A descent through the recipes, one choice at a time, and then the parting of those that fit as well."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from fprev.model.numerics.formats import FLOAT32, Array, Bools, Floats, convert, differ, widen
from fprev.probe.functions.norms.inputs import SPECIAL_ROWS, drawn, rows_within, special
from fprev.probe.functions.norms.outline import Outline
from fprev.probe.functions.norms.recipe import NormRecipe
from fprev.probe.functions.norms.scoring import Answered, Sheet
from fprev.probe.functions.subject import Subject
from fprev.probe.symptoms import Symptom, Unmodelled

log = logging.getLogger(__name__)

#: Gives the recipes that differ from one in some one choice.
Change = Callable[[NormRecipe], Iterable[NormRecipe]]

#: Bounds on the windows that steer the descent, and on those in which rivals must agree, and the elements in them.
_STEERING = 64, 768, 2**18
_PARTING = 128, 4096, 2**21
_MOST_BATCHES = 10  # of the latter
_ASKED_FOR_A_RIVAL = 4
_LEAST_SHARE = 1 / 4  # of the greatest gain, for a change to be made in the same round


class Search:
    def __init__(self, subject: Subject, outline: Outline) -> None:
        self._subject = subject
        self._outline = outline
        rows = rows_within(outline, *_STEERING)
        batch = drawn(outline, subject.random, rows)
        self._ordinary = [Answered.asking(subject, outline, batch, batch.some_rows(rows))]

    @cached_property
    def _special(self) -> Answered:
        batches = (batch for _, batch in special(self._outline, self._subject.random))
        rows = np.arange(SPECIAL_ROWS)
        return Answered.joined([Answered.asking(self._subject, self._outline, each, rows) for each in batches])

    def distance(self, recipe: NormRecipe) -> float:
        return sum(each.distance(recipe) for each in self._ordinary)

    def descended(self, recipe: NormRecipe, changes: list[Change]) -> NormRecipe:
        """The recipe after the changes that help, until it is right or none does.

        While a large fault is left, small gains are chance, and may lead where the real remedy has no effect.
        """
        start = recipe
        while least := self.distance(recipe):
            gains = [least - self.distance(self._best(recipe, change)) for change in changes]
            if max(gains) <= 0:
                break
            for number in np.argsort(gains)[::-1]:
                if gains[number] >= max(gains) * _LEAST_SHARE and self.distance(recipe):
                    recipe = self._best(recipe, changes[number])
        log.debug("the distance is %.1f after the changes %s", least, recipe.changes_from(start))
        return recipe

    def _best(self, recipe: NormRecipe, change: Change) -> NormRecipe:
        return min([recipe, *change(recipe)], key=self.distance)

    def settled(self, recipe: NormRecipe, changes: list[Change]) -> NormRecipe:
        """Where the descent ends. If that is right, so is no rival that is known to compute something else."""
        alike: set[tuple[NormRecipe, NormRecipe]] = set()
        seeds = None
        for _ in range(_MOST_BATCHES):
            recipe = self.descended(recipe, changes)
            if self.distance(recipe):
                return recipe
            recipe, rivals = self._best_on_special_values(recipe, changes)
            rivals = [each for each in rivals if (recipe, each) not in alike]
            unlike, new_seeds = self._parted(recipe, rivals, seeds)
            if seeds is None:
                alike |= {(recipe, each) for each in rivals if each not in unlike}
                if not unlike:
                    return recipe
            seeds = new_seeds
        raise Unmodelled(Symptom.RIVALS_LEFT, function=self._outline.function)

    def _parted(
        self, recipe: NormRecipe, rivals: list[NormRecipe], seeds: Floats | None
    ) -> tuple[list[NormRecipe], Floats | None]:
        """Asks the target about new rows on which rivals show a difference.

        Returns the rivals that differ, and any rows on which they do without showing it, to be aimed anew.
        """
        outline = self._outline
        count = rows_within(outline, *_PARTING)
        batch = drawn(outline, self._subject.random, count, seeds)
        rows = batch.some_rows(count)
        sheet = Sheet.of(outline, batch).only(rows)
        own = sheet.predicted(recipe)
        unlike: list[NormRecipe] = []
        telling: list[int] = []
        hiding: list[Array] = []
        for rival in rivals:
            other = sheet.predicted(rival)
            shown = np.flatnonzero(differ(own.outputs, other.outputs).any(axis=1))
            hidden = np.flatnonzero(_totals_differ(own.total, other.total))
            if len(shown) or len(hidden):
                log.debug("a rival shows in %d of %d rows: %s", len(shown), len(hidden), rival.changes_from(recipe))
                unlike.append(rival)
                telling += shown[:_ASKED_FOR_A_RIVAL].tolist()
            if len(hidden) and not len(shown):
                hiding.append(self._subject.random.choice(hidden, count))
        if telling:
            # A sheet needs two rows to be a matrix.
            self._ordinary.append(Answered.asking(self._subject, outline, batch, rows[np.unique([0, 1, *telling])]))
        return unlike, widen(sheet.x[self._subject.random.choice(np.ravel(hiding), count)]) if hiding else None

    def _best_on_special_values(self, recipe: NormRecipe, changes: list[Change]) -> tuple[NormRecipe, list[NormRecipe]]:
        """With its rivals, which are right on ordinary values. Flushing, clamping and zeros show only here."""
        while True:
            others = dict.fromkeys(each for change in changes for each in change(recipe) if each != recipe)
            rivals = [each for each in others if not any(part.distance(each) for part in self._ordinary)]
            best = min([recipe, *rivals], key=lambda each: self._special.misses(each) + self._ordinary[0].misses(each))
            if best is recipe:
                return recipe, rivals
            recipe = best


def _totals_differ(a: Array, b: Array) -> Bools:
    """Later steps that differ do so on many rows, and show on those that are aimed. Totals may differ seldom."""
    if a.dtype != b.dtype:
        a, b = convert(a, FLOAT32), convert(b, FLOAT32)
    return differ(a, b)
