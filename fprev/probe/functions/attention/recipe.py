"""The choices that a kernel of attention makes, and the formula for each set of them.

    scores = queries x keys, scaled and masked
    for each block of keys:
        maximum = the greatest score so far
        weights = exp(scores - maximum)
        factor  = exp(the maximum before - maximum)
        total   = total * factor + the sum of the weights
        output  = output * factor + weights x values
    result = output / total

Attention that is written out is one block, whose weights are divided by the total before they meet the values.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fprev.model.functions.building import FormulaBuilder, Handle, plain_order
from fprev.model.functions.expressions import Value, constant, equal, flushing, fma, is_nan, narrowed, select, traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import OrderedSum
from fprev.model.functions.routine import Kind, Routine
from fprev.model.numerics.formats import Array, Bools, Format
from fprev.model.plans.building import tree_of
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import parse_op
from fprev.model.problem.wiring import Bias
from fprev.model.summation.inner import Normalising
from fprev.model.summation.tree import Tree
from fprev.probe.functions.attention.geometry import Geometry
from fprev.probe.functions.attention.products import Product, chain_over
from fprev.probe.functions.orders import Fold, Tail, vector_loop


class Place(Enum):
    """What the scale is applied to."""

    SCORES = auto()
    QUERIES = auto()
    FACTORS = auto()  #: the queries and the keys, each by its root
    EXPONENT = auto()  #: the masked scores and their maximum, on the way to the exponential


class Scaling(NamedTuple):
    place: Place
    constant: float
    divides: bool = False
    fused: bool = False  #: into the addition of a mask, or the subtraction of the maximum
    narrow: bool = False  #: each step up to the masked scores is rounded to the inputs' format

    @property
    def comes_first(self) -> bool:
        """Whether it is applied before the product."""
        return self.place in (Place.QUERIES, Place.FACTORS)

    @property
    def factor(self) -> float:
        """About what the scores are multiplied by in all."""
        return float(self.constant ** ((-1 if self.divides else 1) * (2 if self.place is Place.FACTORS else 1)))


class Hiding(NamedTuple):
    """What a mask that the target holds does to a score."""

    floor: float = -math.inf
    adds: bool = False  #: or else the floor takes the score's place
    #: Where it is not known what happens once scores outweigh the floor: any larger than this is said to overflow.
    limit: float | None = None


class Lanes(NamedTuple):
    """Running sums of the weights that last from block to block. Each takes a run of keys in its turn."""

    count: int
    run: int
    fold: Fold

    def of_keys(self, keys: Array) -> Array:
        return np.asarray(keys // self.run % self.count)

    @property
    def merging(self) -> Tree:
        return tree_of(vector_loop(self.count, self.fold, Tail.MASKED), self.count)


@dataclass(frozen=True, eq=False)
class Recipe:
    scaling: Scaling
    scores: Product
    values: Product
    blocks: tuple[range, ...]  #: of keys, in the order in which they are taken
    body: Routine  #: the exponential
    tail: Routine  #: that of the keys of a block that fill no vector
    rescaling: Routine  #: that of the factor
    vector: int = 1
    #: The sum of a block's weights, by their number. It is a chain if none is given.
    sums: Mapping[int, Tree] = field(default_factory=dict)
    lanes: Lanes | None = None  #: in place of those
    fuses_total: bool = False  #: its rescaling into the addition of a block's sum
    normalising: Normalising = Normalising.RECIPROCAL
    normalises_weights: bool = False  #: or else the output
    narrows_weights: bool = False  #: to the values' format. Their sum takes them as they were
    hiding: Hiding = field(default_factory=Hiding)
    allows_empty: bool = True  #: a query whose scores are all -inf has weights of zero, and not NaN
    tail_drops_nan: bool = False  #: from the maximum
    flushes: bool = False  #: outside the products
    #: For each block: the queries, by head, that never read it.
    skipped: Bools | None = None

    @property
    def products(self) -> tuple[Product, Product]:
        return self.scores, self.values

    @property
    def keys_in_turn(self) -> Array:
        return np.concatenate(self.blocks)

    def cut(self, heads: Array, rows: Array) -> "Recipe":
        """The recipe for `Geometry.cut`."""
        skipped = None if self.skipped is None else self.skipped[:, heads[:, None], rows]
        return replace(self, scores=self.scores.cut(heads, rows), values=self.values.cut(heads, rows), skipped=skipped)

    def with_exponential(self, routine: Routine) -> "Recipe":
        return replace(self, body=routine, tail=routine, rescaling=routine)

    def sum_of(self, length: int) -> Tree:
        return self.sums.get(length) or chain_over(np.arange(length))


def formula_of(geometry: Geometry, recipe: Recipe) -> Formula:
    return _Writer(geometry, recipe).formula()


def scaled_factors(scaling: Scaling, format: Format, queries: Array, keys: Array) -> tuple[Array, Array]:
    """The factors of the scores as their product takes them."""
    if not scaling.comes_first:
        return queries, keys
    routine = _routine(_scaled, (scaling, format), (Kind(queries.dtype.name),), False)
    return routine(queries), routine(keys) if scaling.place is Place.FACTORS else keys


def _raw_scores(builder: FormulaBuilder, geometry: Geometry, scaling: Scaling, scores: Product) -> Handle:
    queries, keys = builder.inputs[:2]
    if scaling.comes_first:
        routine = _routine(_scaled, (scaling, geometry.format), (queries.kind,), scores.edges.flushes)
        queries = builder.apply_each("the scaled queries", [routine], 0, queries)
        if scaling.place is Place.FACTORS:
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


def _factor_formats(product: Product, narrow: Format, *factors: Handle) -> tuple[Format, ...]:
    """A unit aligns its products by the exponents that their factors have in their own format."""
    has_unit = any(each.unit for each in product.orders)
    return tuple(narrow if has_unit else each.kind.as_format for each in factors)


@lru_cache(maxsize=64)
def _domain(subscripts: str, sizes: tuple[int, ...], formats: tuple[Format, ...], has_bias: bool = False) -> Domain:
    result = Kind.holding(formats[0]).as_format
    formats = (*formats, result) if has_bias else formats
    layouts = (Layout(),) * len(formats)
    return Domain(parse_op(subscripts), sizes, formats, layouts, result, Bias.FULL if has_bias else None)


class _Writer:
    def __init__(self, geometry: Geometry, recipe: Recipe) -> None:
        self._geometry = geometry
        self._recipe = recipe
        self._builder = FormulaBuilder(geometry.domain)

    def formula(self) -> Formula:
        recipe, builder = self._recipe, self._builder
        scores = self._masked(_raw_scores(builder, self._geometry, recipe.scaling, recipe.scores))
        maximum = total = output = None
        for turn, keys in enumerate(recipe.blocks):
            own = builder.sliced(scores, 2, keys.start, keys.stop)
            in_tail = np.arange(len(keys)) >= len(keys) - len(keys) % recipe.vector
            before, maximum = maximum, self._maximum(own, in_tail, maximum)
            shifted = self._apply("the shifted scores", _shifted, (recipe.scaling, recipe.allows_empty), own, maximum)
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

    def _routine(self, step: Callable[..., Value], options: tuple[Any, ...], *arguments: Handle) -> Routine:
        return _routine(step, options, tuple(each.kind for each in arguments), self._recipe.flushes)

    def _apply(self, label: str, step: Callable[..., Value], options: tuple[Any, ...], *arguments: Handle) -> Handle:
        return self._builder.apply_each(label, [self._routine(step, options, *arguments)], 0, *arguments)

    def _apply_either(self, label: str, steps: list[Callable[..., Value]], where: Array, *arguments: Handle) -> Handle:
        """The first step, or ``where`` it says so, the second."""
        routines = [self._routine(step, (), *arguments) for step in steps]
        return self._builder.apply_each(label, routines, where, *arguments)

    def _masked(self, scores: Handle) -> Handle:
        geometry, builder = self._geometry, self._builder
        arguments = [scores]
        for mask in builder.inputs[3:]:
            shape = (*geometry.shapes[0][:-1], geometry.keys)
            strides = np.broadcast_to(np.empty(mask.shape, np.int8), shape).strides
            arguments.append(builder.reshaped(builder.viewed(mask, shape, strides), scores.shape))
        options = self._recipe.hiding, self._recipe.scaling, geometry.format, geometry.kind
        routines = [self._routine(step, options, *arguments) for step in (_visible_score, _hidden_score)]
        return builder.apply_each("the scaled scores", routines, ~geometry.visible, *arguments)

    def _maximum(self, scores: Handle, in_tail: Bools, before: Handle | None) -> Handle:
        if self._recipe.tail_drops_nan and in_tail.any():
            scores = self._apply_either("the scores for the maximum", [_unchanged, _without_nan], in_tail, scores)
        own = self._builder.greatest("the greatest score", scores, [2])
        return self._apply("the greatest score so far", _greater, (), before, own) if before else own

    def _factor(self, before: Handle, maximum: Handle) -> Handle:
        options = self._recipe.scaling, self._recipe.allows_empty
        fall = self._apply("the change of the maximum", _change, options, before, maximum)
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
            return self._apply("the total so far", _multiply_add, (recipe.fuses_total,), before, factor, own)
        is_own = recipe.lanes.of_keys(np.arange(length)) == np.arange(recipe.lanes.count)[:, None]
        spread = builder.reshaped(weights, [*rows, 1, length])
        terms = self._apply_either("the weights of each lane", [_zero, _unchanged], is_own, spread)
        if before and factor:
            arguments = terms, builder.reshaped(before, [*before.shape, 1]), builder.reshaped(factor, [*rows, 1, 1])
            joined = self._routine(_after_earlier, (recipe.fuses_total,), *arguments)
            is_first = np.arange(length) == is_own.argmax(axis=1, keepdims=True)
            routines = [self._routine(_unchanged, (), *arguments), joined]
            terms = builder.apply_each("those, the first with its lane's sum so far", routines, is_first, *arguments)
        order = plain_order(chain_over(np.arange(length)), terms.kind.as_format)
        return builder.reshaped(builder.sum("the lanes of the total", order, [3], terms), terms.shape[:-1])

    def _normalised(self, label: str, array: Handle, total: Handle, maximum: Handle) -> Handle:
        divides = self._recipe.normalising is Normalising.DIVISION
        options = divides, self._recipe.allows_empty
        divisor = self._apply("the divisor" if divides else "its reciprocal", _divisor, options, total, maximum)
        return self._apply(label, _quotient if divides else _product, (), array, divisor)

    def _output(self, weights: Handle, turn: int, before: Handle | None, factor: Handle | None) -> Handle:
        recipe, geometry, builder = self._recipe, self._geometry, self._builder
        keys, narrow = recipe.blocks[turn], geometry.domain.dtypes[2]
        if recipe.narrows_weights:
            weights = self._apply("the rounded weights", _rounding, (narrow,), weights)
        operands = [weights, _for_each_head(builder, geometry, builder.inputs[2], keys)]
        formats = _factor_formats(recipe.values, narrow, *operands)
        if before and factor:
            operands.append(self._apply("the rescaled output", _product, (), before, factor))
        domain = _domain("hij,hjd->hid", (*weights.shape, geometry.width), formats, before is not None)
        claim = recipe.values.claim(domain, keys, recipe.blocks[:turn])
        places = tuple(each.place for each in operands)
        output = builder.add(OrderedSum("the weighted values", places, claim, domain.result_shape))
        if recipe.skipped is None or not recipe.skipped[turn].any():
            return output
        steps = [_unchanged, _earlier_value] if before else [_unchanged, _zero]
        skips = recipe.skipped[turn][..., None]
        return self._apply_either("the output so far", steps, skips, output, *filter(None, [before]))


@lru_cache(maxsize=512)
def _routine(step: Callable[..., Value], options: tuple[Any, ...], kinds: tuple[Kind, ...], flushes: bool) -> Routine:
    """Traces one of the steps below. Each takes its options before its values."""
    routine = traced(_NAMES[step], lambda *values: step(*options, *values), *kinds)
    return flushing(routine) if flushes else routine


def _stored(scaling: Scaling, format: Format, x: Value) -> Value:
    return narrowed(x, format) if scaling.narrow else x


def _scaled(scaling: Scaling, format: Format, x: Value) -> Value:
    return _stored(scaling, format, x / scaling.constant if scaling.divides else x * scaling.constant)


def _scaled_score(scaling: Scaling, format: Format, kind: Kind, score: Value, mask: Value | None = None) -> Value:
    score = _stored(scaling, format, score).to(kind)
    if scaling.place is Place.SCORES:
        if mask is not None and scaling.fused:
            return fma(score, scaling.constant, mask.to(kind))
        score = _scaled(scaling, format, score)
    return score if mask is None else _stored(scaling, format, score + mask.to(kind))


def _visible_score(hiding: Hiding, scaling: Scaling, format: Format, kind: Kind, *values: Value) -> Value:
    score = _scaled_score(scaling, format, kind, *values)
    return select(abs(score) <= hiding.limit, score, math.inf) if hiding.limit else score


def _hidden_score(hiding: Hiding, scaling: Scaling, format: Format, kind: Kind, *values: Value) -> Value:
    floor = _stored(scaling, format, constant(hiding.floor, kind))
    if hiding.limit:
        return select(_visible_score(hiding, scaling, format, kind, *values) < math.inf, floor, math.inf)
    return _scaled_score(scaling, format, kind, values[0], floor) if hiding.adds else floor


def _shifted(scaling: Scaling, allows_empty: bool, score: Value, maximum: Value) -> Value:
    if scaling.place is Place.EXPONENT:
        shifted = _multiply_add(
            scaling.fused, score, constant(scaling.constant, score.kind), maximum * -scaling.constant
        )
    else:
        shifted = score - maximum
    return select(equal(maximum, -math.inf), -math.inf, shifted) if allows_empty else shifted


def _change(scaling: Scaling, allows_empty: bool, before: Value, maximum: Value) -> Value:
    change = (before - maximum) * scaling.constant if scaling.place is Place.EXPONENT else before - maximum
    return select(equal(maximum, -math.inf), -math.inf, change) if allows_empty else change


def _divisor(divides: bool, allows_empty: bool, total: Value, maximum: Value) -> Value:
    total = select(is_nan(maximum), maximum, total)  # some quick exponentials make a number of NaN
    if allows_empty:
        total = select(equal(total, 0), 1, total)
    return total if divides else 1 / total


def _multiply_add(fused: bool, x: Value, y: Value, z: Value) -> Value:
    return fma(x, y, z) if fused else x * y + z


def _after_earlier(fused: bool, weight: Value, total: Value, factor: Value) -> Value:
    return _multiply_add(fused, total, factor, weight)


def _greater(x: Value, y: Value) -> Value:
    return select(is_nan(x) | (x > y), x, y)


def _without_nan(x: Value) -> Value:
    return select(is_nan(x), -math.inf, x)


def _rounding(format: Format, x: Value) -> Value:
    return narrowed(x, format)


def _product(x: Value, y: Value) -> Value:
    return x * y


def _quotient(x: Value, y: Value) -> Value:
    return x / y


def _unchanged(x: Value, *_: Value) -> Value:
    return x


def _earlier_value(_: Value, earlier: Value) -> Value:
    return earlier


def _zero(x: Value) -> Value:
    return constant(0, x.kind)


_NAMES: dict[Callable[..., Value], str] = {
    _scaled: "a scaling",
    _visible_score: "any scale and mask",
    _hidden_score: "a masked score",
    _shifted: "a difference",
    _change: "a difference",
    _divisor: "the total or its reciprocal",
    _multiply_add: "a product and a sum",
    _after_earlier: "a product and a sum",
    _greater: "the greater",
    _without_nan: "-inf for NaN",
    _rounding: "a rounding to the values' format",
    _product: "a product",
    _quotient: "a division",
    _unchanged: "no change",
    _earlier_value: "its value before this block",
    _zero: "zero",
}
