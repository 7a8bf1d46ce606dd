"""The elementwise steps of attention, as functions of values."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from fprev.model.functions.expressions import Traced, constant, equal, flushing, fma, is_nan, narrowed, select, traced
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.numerics.formats import Format
from fprev.probe.functions.attention.recipe import Hiding, RecipePlace, ScoreScaling


@lru_cache(maxsize=512)
def routine_of(
    step: Callable[..., Traced], options: tuple[Any, ...], kinds: tuple[ValueKind, ...], flushes: bool
) -> Routine:
    """Traces one of the steps below. Each takes its options before its values."""
    routine = traced(_NAMES[step], lambda *values: step(*options, *values), *kinds)
    return flushing(routine) if flushes else routine


def _stored(scaling: ScoreScaling, format: Format, x: Traced) -> Traced:
    return narrowed(x, format) if scaling.narrow else x


def scaled(scaling: ScoreScaling, format: Format, x: Traced) -> Traced:
    return _stored(scaling, format, x / scaling.constant if scaling.divides else x * scaling.constant)


def _scaled_score(
    scaling: ScoreScaling, format: Format, kind: ValueKind, score: Traced, mask: Traced | None = None
) -> Traced:
    score = _stored(scaling, format, score).to(kind)
    if scaling.place is RecipePlace.SCORES:
        if mask is not None and scaling.fused:
            return fma(score, scaling.constant, mask.to(kind))
        score = scaled(scaling, format, score)
    return score if mask is None else _stored(scaling, format, score + mask.to(kind))


def visible_score(hiding: Hiding, scaling: ScoreScaling, format: Format, kind: ValueKind, *values: Traced) -> Traced:
    score = _scaled_score(scaling, format, kind, *values)
    return select(abs(score) <= hiding.limit, score, math.inf) if hiding.limit else score


def hidden_score(hiding: Hiding, scaling: ScoreScaling, format: Format, kind: ValueKind, *values: Traced) -> Traced:
    floor = _stored(scaling, format, constant(hiding.floor, kind))
    if hiding.limit:
        return select(visible_score(hiding, scaling, format, kind, *values) < math.inf, floor, math.inf)
    return _scaled_score(scaling, format, kind, values[0], floor) if hiding.adds else floor


def shifted(scaling: ScoreScaling, allows_empty: bool, score: Traced, maximum: Traced) -> Traced:
    if scaling.place is RecipePlace.EXPONENT:
        exponent = multiply_add(
            scaling.fused, score, constant(scaling.constant, score.kind), maximum * -scaling.constant
        )
    else:
        exponent = score - maximum
    return select(equal(maximum, -math.inf), -math.inf, exponent) if allows_empty else exponent


def change(scaling: ScoreScaling, allows_empty: bool, before: Traced, maximum: Traced) -> Traced:
    fall = (before - maximum) * scaling.constant if scaling.place is RecipePlace.EXPONENT else before - maximum
    return select(equal(maximum, -math.inf), -math.inf, fall) if allows_empty else fall


def divisor(divides: bool, allows_empty: bool, total: Traced, maximum: Traced) -> Traced:
    total = select(is_nan(maximum), maximum, total)  # some quick exponentials make a number of NaN
    if allows_empty:
        total = select(equal(total, 0), 1, total)
    return total if divides else 1 / total


def multiply_add(fused: bool, x: Traced, y: Traced, z: Traced) -> Traced:
    return fma(x, y, z) if fused else x * y + z


def after_earlier(fused: bool, weight: Traced, total: Traced, factor: Traced) -> Traced:
    return multiply_add(fused, total, factor, weight)


def greater(x: Traced, y: Traced) -> Traced:
    return select(is_nan(x) | (x > y), x, y)


def without_nan(x: Traced) -> Traced:
    return select(is_nan(x), -math.inf, x)


def rounding(format: Format, x: Traced) -> Traced:
    return narrowed(x, format)


def product(x: Traced, y: Traced) -> Traced:
    return x * y


def quotient(x: Traced, y: Traced) -> Traced:
    return x / y


def unchanged(x: Traced, *_: Traced) -> Traced:
    return x


def earlier_value(_: Traced, earlier: Traced) -> Traced:
    return earlier


def zero(x: Traced) -> Traced:
    return constant(0, x.kind)


_NAMES: dict[Callable[..., Traced], str] = {
    scaled: "a scaling",
    visible_score: "any scale and mask",
    hidden_score: "a masked score",
    shifted: "a difference",
    change: "a difference",
    divisor: "the total or its reciprocal",
    multiply_add: "a product and a sum",
    after_earlier: "a product and a sum",
    greater: "the greater",
    without_nan: "-inf for NaN",
    rounding: "a rounding to the values' format",
    product: "a product",
    quotient: "a division",
    unchanged: "no change",
    earlier_value: "its value before this block",
    zero: "zero",
}
