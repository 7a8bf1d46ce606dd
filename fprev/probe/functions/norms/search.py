"""A descent through the recipes, one choice at a time, and then the parting of those that fit as well."""

import logging
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fprev.model.numerics.formats import FLOAT32, Array, convert, differ
from fprev.probe.functions.norms.inputs import SPECIAL_ROWS, drawn, special
from fprev.probe.functions.norms.outline import Outline
from fprev.probe.functions.norms.recipe import Recipe
from fprev.probe.functions.norms.scoring import Answered, Sheet
from fprev.probe.functions.subject import Subject

log = logging.getLogger(__name__)

#: Gives the recipes that differ from one in some one choice.
Change = Callable[[Recipe], Iterable[Recipe]]

#: Bounds on the windows that steer the descent, and on those in which rivals must agree, and the elements in them.
_STEERING = 96, 768, 2**19
_PARTING = 256, 4096, 2**21
_MOST_BATCHES = 8  # of the latter, for rivals that differ but have not yet shown it
_ASKED_FOR_A_RIVAL = 4
_LEAST_SHARE = 1 / 4  # of the greatest gain, for a change to be made in the same round


def rows_within(outline: Outline, fewest: int, most: int, elements: int) -> int:
    return int(np.clip(elements // outline.windows.length, fewest, most))


class Search:
    def __init__(self, subject: Subject, outline: Outline) -> None:
        self._subject = subject
        self._outline = outline
        rows = rows_within(outline, *_STEERING)
        self._ordinary = Answered.asking(subject, outline, drawn(outline, subject.random, rows), np.arange(rows))
        self._special: Answered | None = None
        self._distances: dict[Recipe, float] = {}

    def distance(self, recipe: Recipe) -> float:
        if recipe not in self._distances:
            self._distances[recipe] = self._ordinary.distance(recipe)
        return self._distances[recipe]

    def descended(self, recipe: Recipe, changes: list[Change]) -> Recipe:
        """The recipe after the changes that help, until it is right or none does.

        While a large fault is left, small gains are chance, and may lead where the real remedy has no effect.
        """
        start = recipe
        least = self.distance(recipe)
        while least:
            gains = [least - self._best(recipe, change)[1] for change in changes]
            if max(gains) <= 0:
                break
            for number in np.argsort(gains)[::-1]:
                if least and gains[number] >= max(gains) * _LEAST_SHARE:
                    recipe, least = self._best(recipe, changes[number])
        log.debug("the distance is %.1f after the changes %s", least, recipe.changes_from(start))
        return recipe

    def _best(self, recipe: Recipe, change: Change) -> tuple[Recipe, float]:
        best = min([recipe, *change(recipe)], key=self.distance)
        return best, self.distance(best)

    def settled(self, recipe: Recipe, changes: list[Change]) -> Recipe | None:
        """A recipe that is right on all that was asked, and has no rival that is known to compute something else."""
        outline, random = self._outline, self._subject.random
        for _ in range(_MOST_BATCHES):
            recipe = self.descended(recipe, changes)
            if self.distance(recipe):
                return None
            recipe, rivals = self._best_on_special_values(recipe, changes)
            batch = drawn(outline, random, rows_within(outline, *_PARTING))
            sheet = Sheet.of(outline, batch)
            own = sheet.predicted(recipe)
            telling: list[Array] = []
            is_in_doubt = False
            for rival in rivals:
                other = sheet.predicted(rival)
                rows = np.flatnonzero(differ(own.outputs, other.outputs).any(axis=1))
                telling.append(rows[:_ASKED_FOR_A_RIVAL])
                if len(rows) or _totals_differ(own.total, other.total):
                    log.debug("a rival shows in %d rows: %s", len(rows), rival.changes_from(recipe))
                    is_in_doubt = True
            if not is_in_doubt:
                return recipe
            if len(asked := np.unique(np.concatenate(telling))):
                self._ordinary = Answered.joined(
                    [self._ordinary, Answered.asking(self._subject, outline, batch, asked)]
                )
                self._distances.clear()
        log.info("two ways to compute it give the same outputs on all that was tried")
        return None

    def _best_on_special_values(self, recipe: Recipe, changes: list[Change]) -> tuple[Recipe, list[Recipe]]:
        """With the rivals that are right on ordinary values. Flushing, clamping and zeros show only here."""
        if not self._special:
            batches = (batch for _, batch in special(self._outline, self._subject.random))
            rows = np.arange(SPECIAL_ROWS)
            parts = [Answered.asking(self._subject, self._outline, each, rows) for each in batches]
            self._special = Answered.joined(parts)
        misses = self._special.misses
        while True:
            rivals = list(self._rivals(recipe, changes))
            best = min([recipe, *rivals], key=lambda each: misses(each) + self._ordinary.misses(each))
            if best is recipe:
                return recipe, rivals
            recipe = best

    def _rivals(self, recipe: Recipe, changes: list[Change]) -> Iterator[Recipe]:
        others = dict.fromkeys(each for change in changes for each in change(recipe) if each != recipe)
        return (each for each in others if not self.distance(each))


def _totals_differ(a: Array, b: Array) -> bool:
    """Later steps that differ do so on many rows, and show on those that are aimed. Totals may differ seldom."""
    if a.dtype != b.dtype:
        a, b = convert(a, FLOAT32), convert(b, FLOAT32)
    return bool(differ(a, b).any())
