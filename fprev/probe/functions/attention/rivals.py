"""Inputs that part a recipe's exponentials from others that have done as well. Some differ once in billions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fprev.model.functions.algorithms import TELLING
from fprev.model.functions.routine import Routine
from fprev.model.numerics.formats import Array, Floats
from fprev.model.numerics.rounding import storable
from fprev.probe.functions.attention import inputs
from fprev.probe.functions.attention.choices import vector_sizes
from fprev.probe.functions.attention.geometry import Geometry, Run
from fprev.probe.functions.attention.recipe import AttentionRecipe, ScoreScaling

#: Arguments among which a rival is searched for a difference.
_ARGUMENTS = 2**18
#: Those that are kept for each rival. An aim at a tie shows an ulp in less than half of the queries, so it takes more.
_KEPT, _KEPT_FOR_TIES = 8, 24
_MOST_INPUTS = 32
Exponential = Callable[[Array], Array]


class Role(NamedTuple):
    """A place for an exponential."""

    chosen: Routine
    recast: Callable[[Routine], AttentionRecipe]
    #: The key with the greater score, and the one whose weight then shows this exponential.
    top: int
    other: int


def roles(geometry: Geometry, recipe: AttentionRecipe) -> Iterator[Role]:
    """The body, the factor, and each tail that there may be."""
    seen = recipe.keys_in_turn[geometry.visible[geometry.fullest][recipe.keys_in_turn]].tolist()
    if seen[0] not in _tails(recipe, recipe.vector):
        yield Role(recipe.body, lambda it: replace(recipe, body=it), seen[1], seen[0])
    if len(recipe.blocks) > 1:
        yield Role(recipe.rescaling, lambda it: replace(recipe, rescaling=it), seen[-1], seen[0])
    for size in vector_sizes(recipe):
        for other in sorted(_tails(recipe, size) & set(seen))[:1]:
            chosen = recipe.tail if other in _tails(recipe, recipe.vector) else recipe.body
            yield Role(chosen, partial(_with_tail, recipe, size), seen[seen[0] == other], other)


def _tails(recipe: AttentionRecipe, vector: int) -> set[int]:
    return {key for block in recipe.blocks for key in block[len(block) - len(block) % vector :]}


def _with_tail(recipe: AttentionRecipe, vector: int, tail: Routine) -> AttentionRecipe:
    return replace(recipe, vector=vector, tail=tail)


def parting_inputs(
    geometry: Geometry,
    run: Run,
    scaling: ScoreScaling,
    role: Role,
    rivals: Sequence[Exponential],
    random: np.random.Generator,
) -> Iterator[list[Array]]:
    """Each argument on which a rival differs goes to a query that sees both of the role's keys."""
    scores = random.permutation(_telling_scores(geometry, role.chosen, rivals, scaling, random))
    takers = geometry.visible[..., [role.top, role.other]].all(axis=2)
    ranks = np.cumsum(takers).reshape(takers.shape)
    seen = np.flatnonzero(geometry.visible[geometry.fullest])
    tuning = list(np.setdiff1d(seen, [role.top, role.other])[: inputs.TUNING_GROUPS, None])
    for first in range(0, len(scores), int(takers.sum()))[:_MOST_INPUTS]:
        arrays = inputs.two_scores(geometry, scores[(ranks + first) % len(scores)], role.top, role.other)
        yield from inputs.aimed(geometry, run, arrays, tuning, random) if geometry.is_coarse else [arrays]


def _telling_scores(
    geometry: Geometry,
    chosen: Routine,
    rivals: Sequence[Exponential],
    scaling: ScoreScaling,
    random: np.random.Generator,
) -> Floats:
    """Pairs of scores, at whose difference a rival differs. Near ones show best, and so are taken first."""
    depths = np.sort(np.exp2(random.uniform(-3, 7, _ARGUMENTS)))
    if not geometry.is_coarse:
        depths = np.append(depths, np.abs(TELLING[geometry.kind]))
    pairs = np.column_stack([np.zeros_like(depths), -depths])
    if scaling.narrow:  # the difference of two such scores has twice their bits
        pairs[:, 0] = np.ldexp(depths * random.random(len(depths)), -geometry.format.precision)
        pairs = storable(pairs, geometry.format)
    arguments = (pairs[:, 1] - pairs[:, 0]).astype(geometry.kind.dtype)
    results = chosen(arguments)
    kept = _KEPT_FOR_TIES if geometry.is_coarse else _KEPT
    telling = [place for each in rivals for place in np.flatnonzero(each(arguments) != results)[:kept].tolist()]
    return np.asarray(pairs[telling] / scaling.factor)
