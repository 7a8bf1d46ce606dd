"""Calls of attention, cut down to a few queries, by which recipes are judged and improved."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.functions.nodes import Applied
from fprev.model.numerics.formats import Array, Floats, same_bits, widen
from fprev.probe.functions.attention.choices import Choice
from fprev.probe.functions.attention.geometry import Geometry
from fprev.probe.functions.attention.recipe import AttentionRecipe
from fprev.probe.functions.attention.writing import formula_of
from fprev.probe.functions.subject import AnsweredCall

log = logging.getLogger(__name__)

#: What is kept of each call: so many queries in a head, and about so many in all.
_ROWS, _QUERIES, _MOST_HEADS = 16, 32, 6
#: What an earlier output weighs, so that a new fault is not mended by undoing what is known.
_SETTLED = 1000


class _Batch(NamedTuple):
    """Several calls, as the heads of one smaller attention."""

    heads: Array
    rows: Array
    geometry: Geometry
    arrays: list[Array]
    results: Floats


class AttentionEvidence:
    def __init__(self, geometry: Geometry, random: np.random.Generator) -> None:
        self._geometry = geometry
        self._random = random
        self._batches: list[_Batch] = []

    def add(self, examples: Sequence[AnsweredCall], around: tuple[int, int] | None = None) -> None:
        """Keeps the first and the last queries, the one that it is ``around``, and others by chance."""
        geometry, random = self._geometry, self._random
        head, row = around or geometry.fullest
        all_heads, length = geometry.counts.shape
        wanted = [row, *range(length)[:2], *range(length)[-4:], *random.permutation(length).tolist()]
        rows = np.sort(list(dict.fromkeys(wanted))[:_ROWS])
        count = min(_QUERIES // len(rows), _MOST_HEADS)
        heads = [np.array(list(dict.fromkeys([head, *random.permutation(all_heads)]))[:count]) for _ in examples]
        cut = [geometry.cut_arrays(it.arrays, own, rows) for it, own in zip(examples, heads, strict=True)]
        results = [
            example.result.reshape(all_heads, length, -1)[np.ix_(own, rows)]
            for example, own in zip(examples, heads, strict=True)
        ]
        joined = np.concatenate(heads)
        arrays = [np.concatenate(each) for each in zip(*cut, strict=True)]
        self._batches.append(_Batch(joined, rows, geometry.cut(joined, rows), arrays, widen(np.concatenate(results))))

    def faults(self, recipe: AttentionRecipe, enough: float = np.inf) -> int:
        """The outputs that it gets wrong, of which the latest calls' weigh least. Counting may stop at ``enough``."""
        count = 0
        for batch in reversed(self._batches):
            formula = formula_of(batch.geometry, recipe.cut(batch.heads, batch.rows))
            wrong = int(np.count_nonzero(~same_bits(widen(formula.result(batch.arrays)), batch.results)))
            count += wrong if batch is self._batches[-1] else wrong * _SETTLED
            if count >= enough:
                break
        return count

    def exponents(self, recipe: AttentionRecipe) -> Array:
        """All that the recipe takes the exponential of."""
        found = []
        for batch in self._batches:
            formula = formula_of(batch.geometry, recipe.with_exponential(recipe.body).cut(batch.heads, batch.rows))
            values = formula.values(batch.arrays)
            nodes = [each for each in formula.nodes if isinstance(each, Applied) and recipe.body in each.routines]
            found += [values[each.arguments[0]].ravel() for each in nodes]
        return np.concatenate(found)

    def improved(
        self, recipe: AttentionRecipe, choices: Sequence[Choice], kept: "AttentionEvidence | None" = None
    ) -> tuple[AttentionRecipe, int]:
        """Takes the best of each choice in turn until none does better. Returns that recipe, and its faults.

        A change must get nothing wrong in the evidence that is ``kept``.
        """
        faults = self.faults(recipe)
        turn = idle = 0
        while faults and idle < len(choices):
            choice = choices[turn % len(choices)]
            turn += 1
            idle += 1
            for other in choice(recipe):
                if (count := self.faults(other, faults)) < faults and not (kept and kept.faults(other, 1)):
                    recipe, faults, idle = other, count, 0
                if not faults:
                    break
            log.debug("%d outputs are wrong after %s", faults, choice.__name__)
        return recipe, faults
