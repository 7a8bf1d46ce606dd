"""The trees of one stage of attention, as a spec has them beside its formula. A recipe gives them with no search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.summation.inner import Function, InnerSum, Stage
from fprev.model.summation.pruning import pruned
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.probe.draft import ClassDraft, Draft
from fprev.probe.functions.attention.geometry import Geometry
from fprev.probe.functions.attention.products import chain_over
from fprev.probe.functions.attention.recipe import AttentionRecipe
from fprev.probe.positive.recognising import Recognised
from fprev.probe.positive.traits import InnerReader, samples_of
from fprev.probe.symptoms import Symptom


def with_inner_sum(draft: Draft, inner: Recognised, geometry: Geometry, recipe: AttentionRecipe) -> Draft:
    """The draft with the recipe's trees, and with what surrounds their sum."""
    domain = geometry.domain
    trees, numbers = _trees(geometry, recipe, inner.stage)
    numbers = np.where(geometry.counts[..., None] > 0, numbers, -1) + np.zeros(geometry.width, np.int8)
    grid = domain.wiring.result.matrix(numbers.reshape(domain.result_shape))
    why = Symptom.INSIDE.given(function=Function.ATTENTION)
    classes = [
        ClassDraft.of(grid == number, OutputClass(trees[number], None) if number >= 0 else None, why)
        for number in np.unique(grid).tolist()
    ]
    fullest = domain.wiring.term_counts.argmax(axis=0, keepdims=True)
    samples = draft.inner.samples if draft.inner else samples_of(InnerReader(draft.caller, inner, fullest))
    traits = InnerSum(Function.ATTENTION, inner.stage, samples=samples, scale=inner.scale)
    if inner.stage is Stage.WEIGHTS:
        block = max(map(len, recipe.blocks)) if len(recipe.blocks) > 1 else None
        traits = replace(traits, normalising=recipe.normalising, block=block)
    return replace(draft, classes=classes, inner=traits)


def _trees(geometry: Geometry, recipe: AttentionRecipe, stage: Stage | None) -> tuple[list[Tree], Array]:
    """Some trees, and the number of each output's. That of the scores is the tree of a query's first key."""
    if stage is Stage.SCORES:
        numbers = np.broadcast_to(recipe.scores.numbers, geometry.visible.shape)
        first = np.take_along_axis(numbers, geometry.visible.argmax(axis=2, keepdims=True), axis=2)
        return [each.tree for each in recipe.scores.orders], first
    trees, numbers = [each.tree for each in recipe.values.orders], recipe.values.numbers
    if stage is Stage.WEIGHTS:
        trees, numbers = [_of_weights(recipe)], np.zeros((), np.int8)
    seen = np.flatnonzero(geometry.visible.any(axis=(0, 1)))
    return [pruned(OutputClass(each, None), seen).tree for each in trees], numbers


def _of_weights(recipe: AttentionRecipe) -> Tree:
    if not recipe.lanes:
        parts = [(recipe.sum_of(len(block)), np.array(block)) for block in recipe.blocks]
        return _grafted(chain_over(np.arange(len(parts))), parts)
    lane_of = np.concatenate([recipe.lanes.of_keys(np.arange(len(block))) for block in recipe.blocks])
    lanes = [recipe.keys_in_turn[lane_of == lane] for lane in np.unique(lane_of)]
    merging = pruned(OutputClass(recipe.lanes.merging, None), np.unique(lane_of)).tree
    return _grafted(merging, [(chain_over(np.arange(len(keys))), keys) for keys in lanes])


def _grafted(upper: Tree, parts: Sequence[tuple[Tree, Array]]) -> Tree:
    """The tree in which each leaf of the upper one is a part: a tree, with the numbers of its own leaves."""
    parents = [-1] * sum(tree.n for tree, _ in parts)

    def graft(tree: Tree, leaves: list[int]) -> int:
        nodes = leaves + list(range(len(parents), len(parents) + tree.root + 1 - tree.n))
        parents.extend([-1] * (len(nodes) - tree.n))
        for node, parent in zip(nodes, tree.parents[:-1].tolist(), strict=False):
            parents[node] = nodes[parent]
        return nodes[-1]

    graft(upper, [graft(tree, leaves.tolist()) for tree, leaves in parts])
    return Tree(parents)
