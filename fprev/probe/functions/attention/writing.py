"""The formula for a recipe. Its arrays have three axes: heads, queries, and keys or features."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fprev.model.functions.building import FormulaBuilder, Handle, plain_order
from fprev.model.functions.expressions import Traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import OrderedSum
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.numerics.formats import Array, Bools, Format
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import parse_op
from fprev.model.problem.wiring import Bias
from fprev.model.summation.inner import Normalising
from fprev.probe.functions.attention import steps
from fprev.probe.functions.attention.geometry import Geometry
from fprev.probe.functions.attention.products import AttentionProduct, chain_over
from fprev.probe.functions.attention.recipe import AttentionRecipe, RecipePlace, ScoreScaling


def formula_of(geometry: Geometry, recipe: AttentionRecipe) -> Formula:
    return _AttentionWriter(geometry, recipe).formula()


def scaled_factors(scaling: ScoreScaling, format: Format, queries: Array, keys: Array) -> tuple[Array, Array]:
    """The factors of the scores as their product takes them."""
    if not scaling.comes_first:
        return queries, keys
    routine = steps.routine_of(steps.scaled, (scaling, format), (ValueKind(queries.dtype.name),), False)
    return routine(queries), routine(keys) if scaling.place is RecipePlace.FACTORS else keys


def _raw_scores(builder: FormulaBuilder, geometry: Geometry, scaling: ScoreScaling, scores: AttentionProduct) -> Handle:
    queries, keys = builder.inputs[:2]
    if scaling.comes_first:
        routine = steps.routine_of(steps.scaled, (scaling, geometry.format), (queries.kind,), scores.edges.flushes)
        queries = builder.apply_each("the scaled queries", [routine], 0, queries)
        if scaling.place is RecipePlace.FACTORS:
            keys = builder.apply_each("the scaled keys", [routine], 0, keys)
    sizes = (*geometry.counts.shape, geometry.features, geometry.keys)
    formats = _factor_formats(scores, geometry.format, queries, keys)
    claim = scores.claim(_domain("hid,hjd->hij", sizes, formats), range(geometry.features))
    keys = _for_each_head(builder, geometry, keys, range(geometry.keys))
    return builder.add(OrderedSum("the scores", (queries.place, keys.place), claim, geometry.visible.shape))


def _for_each_head(builder: FormulaBuilder, geometry: Geometry, array: Handle, keys: range) -> Handle:
    """Some keys, or their values, once for each head of the queries."""
    shape, strides = geometry.head_view
    width = array.shape[-1]
    strides = [each * geometry.keys * width for each in strides]
    return builder.viewed(array, [*shape, len(keys), width], [*strides, width, 1], keys.start * width)


def _factor_formats(product: AttentionProduct, narrow: Format, *factors: Handle) -> tuple[Format, ...]:
    """A unit aligns its products by the exponents that their factors have in their own format."""
    has_unit = any(each.unit for each in product.orders)
    return tuple(narrow if has_unit else each.kind.as_format for each in factors)


@lru_cache(maxsize=64)
def _domain(subscripts: str, sizes: tuple[int, ...], formats: tuple[Format, ...], has_bias: bool = False) -> Domain:
    result = ValueKind.holding(formats[0]).as_format
    formats = (*formats, result) if has_bias else formats
    layouts = (Layout(),) * len(formats)
    return Domain(parse_op(subscripts), sizes, formats, layouts, result, Bias.FULL if has_bias else None)


class _AttentionWriter:
    def __init__(self, geometry: Geometry, recipe: AttentionRecipe) -> None:
        self._geometry = geometry
        self._recipe = recipe
        self._builder = FormulaBuilder(geometry.domain)

    def formula(self) -> Formula:
        recipe, builder = self._recipe, self._builder
        scores = self._masked(_raw_scores(builder, self._geometry, recipe.scaling, recipe.scores))
        maximum: Handle | None = None
        total = output = maximum
        for turn, keys in enumerate(recipe.blocks):
            own = builder.sliced(scores, 2, keys.start, keys.stop)
            in_tail = np.arange(len(keys)) >= len(keys) - len(keys) % recipe.vector
            before, maximum = maximum, self._maximum(own, in_tail, maximum)
            shifted = self._apply(
                "the shifted scores", steps.shifted, (recipe.scaling, recipe.allows_empty), own, maximum
            )
            weights = builder.apply_each("the weights", [recipe.body, recipe.tail], in_tail, shifted)
            factor = before and self._factor(before, maximum)
            total = self._total(weights, total, factor)
            if recipe.lanes and keys == recipe.blocks[-1]:
                order = plain_order(recipe.lanes.merging, total.kind.as_format)
                total = builder.sum("the total of the lanes", order, [2], total)
            if recipe.normalises_weights:
                weights = self._normalised("the normalised weights", weights, total, maximum)
            output = self._output(weights, turn, output, factor)
        assert output and total and maximum
        if not recipe.normalises_weights:
            self._normalised("the normalised output", output, total, maximum)
        return builder.formula()

    def _routine(self, step: Callable[..., Traced], options: tuple[Any, ...], *arguments: Handle) -> Routine:
        return steps.routine_of(step, options, tuple(each.kind for each in arguments), self._recipe.flushes)

    def _apply(self, label: str, step: Callable[..., Traced], options: tuple[Any, ...], *arguments: Handle) -> Handle:
        return self._builder.apply_each(label, [self._routine(step, options, *arguments)], 0, *arguments)

    def _apply_either(
        self, label: str, either: list[Callable[..., Traced]], where: Array, *arguments: Handle
    ) -> Handle:
        """The first step, or ``where`` it says so, the second."""
        routines = [self._routine(step, (), *arguments) for step in either]
        return self._builder.apply_each(label, routines, where, *arguments)

    def _masked(self, scores: Handle) -> Handle:
        geometry, builder = self._geometry, self._builder
        arguments = [scores]
        for mask in builder.inputs[3:]:
            shape = (*geometry.shapes[0][:-1], geometry.keys)
            strides = np.broadcast_to(np.empty(mask.shape, np.int8), shape).strides
            arguments.append(builder.reshaped(builder.viewed(mask, shape, strides), scores.shape))
        options = self._recipe.hiding, self._recipe.scaling, geometry.format, geometry.kind
        routines = [self._routine(step, options, *arguments) for step in (steps.visible_score, steps.hidden_score)]
        return builder.apply_each("the scaled scores", routines, ~geometry.visible, *arguments)

    def _maximum(self, scores: Handle, in_tail: Bools, before: Handle | None) -> Handle:
        if self._recipe.tail_drops_nan and in_tail.any():
            scores = self._apply_either(
                "the scores for the maximum", [steps.unchanged, steps.without_nan], in_tail, scores
            )
        own = self._builder.greatest("the greatest score", scores, [2])
        return self._apply("the greatest score so far", steps.greater, (), before, own) if before else own

    def _factor(self, before: Handle, maximum: Handle) -> Handle:
        options = self._recipe.scaling, self._recipe.allows_empty
        fall = self._apply("the change of the maximum", steps.change, options, before, maximum)
        return self._builder.apply_each("the rescaling factor", [self._recipe.rescaling], 0, fall)

    def _total(self, weights: Handle, before: Handle | None, factor: Handle | None) -> Handle:
        """The sum of the weights so far, or one for each lane."""
        recipe, builder = self._recipe, self._builder
        *rows, length = weights.shape
        if not recipe.lanes:
            order = plain_order(recipe.sum_of(length), weights.kind.as_format)
            own = builder.sum("the sum of the weights", order, [2], weights)
            if not (before and factor):
                return own
            return self._apply("the total so far", steps.multiply_add, (recipe.fuses_total,), before, factor, own)
        is_own = recipe.lanes.of_keys(np.arange(length)) == np.arange(recipe.lanes.width)[:, None]
        spread = builder.reshaped(weights, [*rows, 1, length])
        terms = self._apply_either("the weights of each lane", [steps.zero, steps.unchanged], is_own, spread)
        if before and factor:
            arguments = terms, builder.reshaped(before, [*before.shape, 1]), builder.reshaped(factor, [*rows, 1, 1])
            joined = self._routine(steps.after_earlier, (recipe.fuses_total,), *arguments)
            is_first = np.arange(length) == is_own.argmax(axis=1, keepdims=True)
            routines = [self._routine(steps.unchanged, (), *arguments), joined]
            terms = builder.apply_each("those, the first with its lane's sum so far", routines, is_first, *arguments)
        order = plain_order(chain_over(np.arange(length)), terms.kind.as_format)
        return builder.reshaped(builder.sum("the lanes of the total", order, [3], terms), terms.shape[:-1])

    def _normalised(self, label: str, array: Handle, total: Handle, maximum: Handle) -> Handle:
        divides = self._recipe.normalising is Normalising.DIVISION
        options = divides, self._recipe.allows_empty
        divisor = self._apply("the divisor" if divides else "its reciprocal", steps.divisor, options, total, maximum)
        return self._apply(label, steps.quotient if divides else steps.product, (), array, divisor)

    def _output(self, weights: Handle, turn: int, before: Handle | None, factor: Handle | None) -> Handle:
        recipe, geometry, builder = self._recipe, self._geometry, self._builder
        keys, narrow = recipe.blocks[turn], geometry.domain.dtypes[2]
        if recipe.narrows_weights:
            weights = self._apply("the rounded weights", steps.rounding, (narrow,), weights)
        operands = [weights, _for_each_head(builder, geometry, builder.inputs[2], keys)]
        formats = _factor_formats(recipe.values, narrow, *operands)
        if before and factor:
            operands.append(self._apply("the rescaled output", steps.product, (), before, factor))
        domain = _domain("hij,hjd->hid", (*weights.shape, geometry.width), formats, before is not None)
        claim = recipe.values.claim(domain, keys, recipe.blocks[:turn])
        places = tuple(each.place for each in operands)
        output = builder.add(OrderedSum("the weighted values", places, claim, domain.result_shape))
        if recipe.skipped is None or not recipe.skipped[turn].any():
            return output
        either: list[Callable[..., Traced]] = [steps.unchanged, steps.earlier_value if before else steps.zero]
        skips = recipe.skipped[turn][..., None]
        return self._apply_either("the output so far", either, skips, output, *filter(None, [before]))
