"""The elementwise steps of attention, as functions of values."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from fprev.model.functions.expressions import Value, constant, equal, flushing, fma, is_nan, narrowed, select, traced
from fprev.model.functions.routine import Kind, Routine
from fprev.model.numerics.formats import Format
from fprev.probe.functions.attention.recipe import Hiding, Place, Scaling


@lru_cache(maxsize=512)
def routine_of(step: Callable[..., Value], options: tuple[Any, ...], kinds: tuple[Kind, ...], flushes: bool) -> Routine:
    """Traces one of the steps below. Each takes its options before its values."""
    routine = traced(_NAMES[step], lambda *values: step(*options, *values), *kinds)
    return flushing(routine) if flushes else routine


def _stored(scaling: Scaling, format: Format, x: Value) -> Value:
    return narrowed(x, format) if scaling.narrow else x


def scaled(scaling: Scaling, format: Format, x: Value) -> Value:
    return _stored(scaling, format, x / scaling.constant if scaling.divides else x * scaling.constant)


def _scaled_score(scaling: Scaling, format: Format, kind: Kind, score: Value, mask: Value | None = None) -> Value:
    score = _stored(scaling, format, score).to(kind)
    if scaling.place is Place.SCORES:
        if mask is not None and scaling.fused:
            return fma(score, scaling.constant, mask.to(kind))
        score = scaled(scaling, format, score)
    return score if mask is None else _stored(scaling, format, score + mask.to(kind))


def visible_score(hiding: Hiding, scaling: Scaling, format: Format, kind: Kind, *values: Value) -> Value:
    score = _scaled_score(scaling, format, kind, *values)
    return select(abs(score) <= hiding.limit, score, math.inf) if hiding.limit else score


def hidden_score(hiding: Hiding, scaling: Scaling, format: Format, kind: Kind, *values: Value) -> Value:
    floor = _stored(scaling, format, constant(hiding.floor, kind))
    if hiding.limit:
        return select(visible_score(hiding, scaling, format, kind, *values) < math.inf, floor, math.inf)
    return _scaled_score(scaling, format, kind, values[0], floor) if hiding.adds else floor


def shifted(scaling: Scaling, allows_empty: bool, score: Value, maximum: Value) -> Value:
    if scaling.place is Place.EXPONENT:
        exponent = multiply_add(
            scaling.fused, score, constant(scaling.constant, score.kind), maximum * -scaling.constant
        )
    else:
        exponent = score - maximum
    return select(equal(maximum, -math.inf), -math.inf, exponent) if allows_empty else exponent


def change(scaling: Scaling, allows_empty: bool, before: Value, maximum: Value) -> Value:
    fall = (before - maximum) * scaling.constant if scaling.place is Place.EXPONENT else before - maximum
    return select(equal(maximum, -math.inf), -math.inf, fall) if allows_empty else fall


def divisor(divides: bool, allows_empty: bool, total: Value, maximum: Value) -> Value:
    total = select(is_nan(maximum), maximum, total)  # some quick exponentials make a number of NaN
    if allows_empty:
        total = select(equal(total, 0), 1, total)
    return total if divides else 1 / total


def multiply_add(fused: bool, x: Value, y: Value, z: Value) -> Value:
    return fma(x, y, z) if fused else x * y + z


def after_earlier(fused: bool, weight: Value, total: Value, factor: Value) -> Value:
    return multiply_add(fused, total, factor, weight)


def greater(x: Value, y: Value) -> Value:
    return select(is_nan(x) | (x > y), x, y)


def without_nan(x: Value) -> Value:
    return select(is_nan(x), -math.inf, x)


def rounding(format: Format, x: Value) -> Value:
    return narrowed(x, format)


def product(x: Value, y: Value) -> Value:
    return x * y


def quotient(x: Value, y: Value) -> Value:
    return x / y


def unchanged(x: Value, *_: Value) -> Value:
    return x


def earlier_value(_: Value, earlier: Value) -> Value:
    return earlier


def zero(x: Value) -> Value:
    return constant(0, x.kind)


_NAMES: dict[Callable[..., Value], str] = {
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
