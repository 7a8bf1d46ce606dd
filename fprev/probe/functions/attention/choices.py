"""The recipes that differ from a given one in one choice, or in a few that only show together."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from fprev.model.functions.algorithms import glibc, known
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.plans.building import tree_of
from fprev.model.summation.inner import Normalising
from fprev.model.summation.tree import Tree
from fprev.probe.functions.attention.geometry import Geometry
from fprev.probe.functions.attention.inputs import floors
from fprev.probe.functions.attention.products import AttentionProduct, Zero
from fprev.probe.functions.attention.recipe import AttentionRecipe, Hiding, Lanes, RecipePlace, ScoreScaling
from fprev.probe.functions.orders import Fold, Tail, candidate_trees, usual_trees, vector_loop

Choice = Callable[[AttentionRecipe], Iterable[AttentionRecipe]]

_BOTH = (False, True)
_VECTORS = (16, 8, 4, 32)
#: Of the threads that share a row of a matrix instruction's result, each of which holds two keys of every eight.
_QUAD = (4, 2)
#: A unit's least exponent, plus the bits that it keeps.
_UNIT_FLOORS = (-108, -107)
_LOG2_E = math.log2(math.e)


def vector_sizes(recipe: AttentionRecipe) -> list[int]:
    """Those that leave a tail, each another."""
    by_tails = {tuple(len(block) % size for block in recipe.blocks): size for size in _VECTORS[::-1]}
    return sorted((size for tails, size in by_tails.items() if any(tails)), key=_VECTORS.index)


class Choices:
    def __init__(self, geometry: Geometry, scale: float, trees: Sequence[Tree]) -> None:
        """``scale`` is the round number near the one measured, and ``trees`` any that a search has found."""
        self._geometry = geometry
        self._scale = scale
        self._trees = trees
        self.exponentials = {name: list(known(name, geometry.kind)) for name in ("exp", "exp2")}
        if geometry.kind is ValueKind.FLOAT32:
            self.exponentials["exp"].append(glibc.widened_exp())
        self.of_weights: list[Choice] = [
            self._scalings,
            self._endings,
            self._one_exponential,
            self._tails,
            self._rescalings,
            self._bodies,
            self._usual_sums,
            self._flushing,
        ]
        self.of_the_total: list[Choice] = [self._endings, self._fusings, self._usual_sums, self._flushing]
        self.of_edges: list[Choice] = [
            self._flushing,
            self._empty_rows,
            self._hidings,
            self._edges,
            self._scalings,
            self._one_exponential,
            self._tails,
        ]

    def scalings(self) -> list[ScoreScaling]:
        """The likeliest first."""
        geometry = self._geometry
        held = geometry.kind.dtype.type
        scales = [self._scale, float(1 / held(1 / self._scale)), geometry.scale]
        in_base_2 = [each * _LOG2_E for each in (self._scale, float(held(self._scale)))]
        found = []
        for narrow in _BOTH[: 1 + geometry.is_coarse]:
            for place, scale in product((RecipePlace.SCORES, RecipePlace.QUERIES), scales):
                found.append(ScoreScaling(place, scale, narrow=narrow))
                found.append(ScoreScaling(place, 1 / scale, divides=True, narrow=narrow))
        found += [ScoreScaling(RecipePlace.FACTORS, math.sqrt(scale)) for scale in scales]
        found += [ScoreScaling(RecipePlace.SCORES, scale, fused=True) for scale in scales if len(geometry.shapes) > 3]
        found += [
            ScoreScaling(RecipePlace.EXPONENT, scale, fused=fused)
            for scale, fused in product(scales + in_base_2, _BOTH)
        ]
        found += [ScoreScaling(RecipePlace.SCORES, scale) for scale in in_base_2]
        return list(dict.fromkeys(each._replace(constant=float(held(each.constant))) for each in found))

    def function_for(self, scaling: ScoreScaling) -> str:
        return "exp2" if scaling.factor / self._scale > math.sqrt(_LOG2_E) else "exp"

    def exponentials_for(self, scaling: ScoreScaling) -> list[Routine]:
        return self.exponentials[self.function_for(scaling)]

    def _scalings(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        for scaling in self.scalings():
            own = self.exponentials_for(scaling)
            if own is self.exponentials_for(recipe.scaling):
                yield replace(recipe, scaling=scaling)
            elif own:
                yield replace(recipe.with_exponential(own[0]), scaling=scaling)

    def _endings(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        places = _BOTH[: 1 + (len(recipe.blocks) == 1)]
        is_narrow = self._geometry.domain.dtypes[2].precision < self._geometry.kind.as_format.precision
        for way, first, narrows in product(Normalising, places, _BOTH[: 1 + is_narrow]):
            yield replace(recipe, normalising=way, normalises_weights=first, narrows_weights=narrows)

    def _one_exponential(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        return map(recipe.with_exponential, self.exponentials_for(recipe.scaling))

    def _bodies(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        """With a vector's size too, since what has served so far may be right only in a tail."""
        for vector, body in product(vector_sizes(recipe) or [1], self.exponentials_for(recipe.scaling)):
            yield replace(recipe, vector=vector, body=body)

    def _tails(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        for vector, tail in product(vector_sizes(recipe), self.exponentials_for(recipe.scaling)):
            yield replace(recipe, vector=vector, tail=tail)

    def _rescalings(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        if len(recipe.blocks) > 1:
            for each, fused in product(self.exponentials_for(recipe.scaling), _BOTH):
                yield replace(recipe, rescaling=each, fuses_total=fused)

    def _fusings(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        yield replace(recipe, fuses_total=not recipe.fuses_total)

    def _usual_sums(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        lengths = {len(block) for block in recipe.blocks}
        for unrolled, lanes, fold in product((1, 2), _VECTORS[:3], (Fold.FAR_FIRST, Fold.IN_TURN)):
            loop = vector_loop(lanes, fold, Tail.LAST, unrolled)
            yield replace(recipe, lanes=None, sums={length: tree_of(loop, length) for length in lengths})
        if len(recipe.blocks) > 1 or self._geometry.is_coarse:
            for fold, fused in product(Fold, _BOTH):
                yield replace(recipe, lanes=Lanes(*_QUAD, fold), fuses_total=fused)
        yield from self._sums(recipe, lambda n: [*(it for it in self._trees if it.n == n), *usual_trees(n)])

    def rare_sums(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        return self._sums(recipe, lambda n: candidate_trees(n)[len(usual_trees(n)) :])

    def _sums(self, recipe: AttentionRecipe, trees_of: Callable[[int], Sequence[Tree]]) -> Iterator[AttentionRecipe]:
        for length in {len(block) for block in recipe.blocks}:
            yield from (replace(recipe, lanes=None, sums={**recipe.sums, length: it}) for it in trees_of(length))

    def _flushing(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        for outside, inside in product(_BOTH, repeat=2):
            scores, values = (it.with_edges(flushes=inside) for it in recipe.products)
            yield replace(recipe, flushes=outside, scores=scores, values=values)

    def _empty_rows(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        yield replace(recipe, allows_empty=not recipe.allows_empty)
        for vector in vector_sizes(recipe):
            yield replace(recipe, tail_drops_nan=True, vector=vector)

    def _hidings(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        geometry = self._geometry
        if not (geometry.visible.all() or recipe.hiding.limit):
            every = dict.fromkeys([-math.inf, *floors(geometry.kind.as_format), *floors(geometry.format)])
            for floor, adds in product(every, _BOTH):
                yield replace(recipe, hiding=Hiding(floor, adds))

    def _edges(self, recipe: AttentionRecipe) -> Iterator[AttentionRecipe]:
        for zero in Zero:
            yield replace(recipe, values=recipe.values.with_edges(zero=zero))
        yield from (replace(recipe, scores=each) for each in self._with_other_range(recipe.scores))
        yield from (replace(recipe, values=each) for each in self._with_other_range(recipe.values))

    def _with_other_range(self, own: AttentionProduct) -> Iterator[AttentionProduct]:
        yield own.with_edges(flushes=not own.edges.flushes)
        if unit := own.orders[0].unit:
            for floor, zero in product(_UNIT_FLOORS, Zero):
                yield own.with_edges(floor=floor - unit.alignment, zero=zero)
        elif self._geometry.is_coarse:
            yield from (own.with_edges(rounds_all=rounds, zero=zero) for rounds, zero in product(_BOTH, Zero))
            yield from (own.with_edges(rounds_last=not own.edges.rounds_last, zero=zero) for zero in Zero)
