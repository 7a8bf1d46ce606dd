"""The elementwise steps of a softmax. Each takes its choices and then its values, and gives its name and its value."""

import numpy as np

from fprev.model.functions.expressions import Traced, constant, equal, flushed, fma, narrowed, select
from fprev.model.numerics.formats import Format
from fprev.probe.functions.softmax.recipe import Closing, Ending, Mask, ScoreScale, Shift

Named = tuple[str, Traced]


def _to(format: Format, x: Traced) -> str:
    return "" if format.holds(x.kind.as_format) else f", rounded to {format}"


def _flushed_if(flushes: bool, x: Traced) -> Traced:
    return flushed(x) if flushes else x


def scaled(scale: ScoreScale | None, flushes: bool, x: Traced) -> Named:
    x = _flushed_if(flushes, x)
    if not scale:
        return "zero in place of a subnormal number", x
    name = f"a {'division' if scale.divides else 'product'} by {scale.factor:.9g}{_to(scale.format, x)}"
    return name, narrowed(_flushed_if(flushes, x / scale.factor if scale.divides else x * scale.factor), scale.format)


def guarded(shift: Shift, greatest: Traced) -> Named:
    zero = constant(0, greatest.kind)
    choices = {Shift.GREATEST: greatest, Shift.FINITE: select(abs(greatest) < np.inf, greatest, zero), Shift.NONE: zero}
    return shift.value, choices[shift]


def hidden(mask: Mask, score: Traced) -> Named:
    if mask.is_added:
        return f"a sum with {mask.fill:g}", narrowed(score + mask.fill, mask.format)
    return f"{mask.fill:g}", constant(mask.fill, score.kind)


def shifted(fused: float | None, flushes: bool, format: Format, shows_sign: bool, x: Traced, shift: Traced) -> Named:
    """A formula's maximum is never -0, but a kernel's may be, and the greatest score less itself is then +0."""
    if fused:
        name, value = "a fused product and difference", fma(_flushed_if(flushes, x), fused, 0 - shift)
    else:
        name, value = "a difference", x + (0 - shift) if shows_sign else x - shift
    return name + _to(format, x), narrowed(_flushed_if(flushes, value), format)


def rounded(format: Format, flushes: bool, x: Traced) -> Named:
    return f"a rounding to {format}" + " that flushes" * flushes, narrowed(_flushed_if(flushes, x), format)


def inverted(ending: Ending, format: Format, total: Traced) -> Named:
    if ending is Ending.PRODUCT:
        return "a reciprocal" + _to(format, total), narrowed(1 / total, format)
    return "the total itself", total


def normalised(ending: Ending, format: Format, flushes: bool, exponential: Traced, divisor: Traced) -> Named:
    kept = rounded(format, flushes, exponential)[1]
    weight = kept * divisor if ending is Ending.PRODUCT else kept / divisor
    name = "a product" if ending is Ending.PRODUCT else "a division"
    return name + _to(format, kept).replace(",", " of the exponential,"), _flushed_if(flushes, weight)


def emptied(allows_empty: bool, weight: Traced, greatest: Traced) -> Named:
    return "0 if every score is -inf", select(equal(greatest, -np.inf), 0.0, weight) if allows_empty else weight


def added(format: Format, log: Traced, shift: Traced) -> Named:
    return "a sum" + _to(format, log).replace(",", " with the logarithm,"), narrowed(log, format) + shift


def less(format: Format, x: Traced, offset: Traced) -> Named:
    return "a difference" + _to(format, x).replace(",", " from the second,"), x - narrowed(offset, format)


def below(term: Traced, score: Traced, greatest: Traced) -> Named:
    return "0 at the maximum", select(equal(score, greatest), 0.0, term)


def matching(score: Traced, greatest: Traced) -> Named:
    return "1 at the maximum, and else 0", equal(score, greatest).to(score.kind)


def share(format: Format, total: Traced, count: Traced) -> Named:
    return "a division" + _to(format, total), narrowed(total / count, format)


def joined(format: Format, first: Traced, second: Traced, greatest: Traced) -> Named:
    logs = narrowed(narrowed(first, format) + narrowed(second, format), format)
    return "two sums, or a maximum that is not finite", select(abs(greatest) < np.inf, logs + greatest, greatest)


def closed(closing: Closing, total: Traced) -> Named:
    value = narrowed(total, closing.format)
    name = "a negation" if closing.negates else "a subtraction from 0"
    if closing.divisor != 1:
        operation = "a division by" if closing.divides else "a product with the reciprocal of"
        name = f"{operation} {closing.divisor:g}, and {name}"
        value = value / closing.divisor if closing.divides else value * (1 / closing.divisor)
    return name, -value if closing.negates else 0 - value
