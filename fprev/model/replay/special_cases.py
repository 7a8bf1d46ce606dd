"""When an input meets each kind that a partial spec may except.

The whole input counts, since one NaN can send a library down another path for every output. The rules are data: replay
refuses by them, the checks excuse a mismatch by them, and exported programs are written from them. They err toward
"meets", and what they let through is what the checks hold a target to.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.formats import Floats, Format, widen
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Operands, carrier_of
from fprev.model.replay.exact import applied_scale
from fprev.model.summation.arithmetic import Arithmetic
from fprev.model.summation.tree import Tree


class Condition(NamedTuple):
    """On one of the quantities of `measured`."""

    quantity: str
    is_below: bool  #: the limit; or else at least that
    limit: float


#: Met if all the conditions of any one of its lists hold.
Rule = list[list[Condition]]


def _below(quantity: str, limit: float) -> Condition:
    return Condition(quantity, True, limit)


def _at_least(quantity: str, limit: float = 1.0) -> Condition:
    return Condition(quantity, False, limit)


def rules_for(domain: Domain, classes: Sequence[tuple[Tree, Arithmetic]], covers_all: bool) -> dict[Cause, Rule]:
    inner, last, narrowed = {carrier_of(domain)}, {domain.result}, set[Format]()
    for tree, arithmetic in classes:
        inner.update(each.format for step in arithmetic.steps_of(slice(tree.root)) for each in step.roundings)
        last.update(each.format for each in arithmetic.step(tree.root).roundings + arithmetic.finish.roundings)
        narrowed.update(each.format for step in arithmetic.steps for each in step.factors)
    narrowed -= set(domain.dtypes)
    operands = ["x", "y"][: domain.factors] + (["bias"] if domain.bias else [])
    scales = [1.0, *(float(applied_scale(arithmetic.finish)) for _, arithmetic in classes)]
    # A term that is this many binades above a least normal number has no subnormal bit, and nor has a sum of such.
    bits = max(sum(each.precision for each in domain.factor_dtypes), domain.dtypes[-1].precision)

    infinite = [[_at_least(f"{name}.infinities")] for name in operands]
    nan = [[_at_least(f"{name}.nans")] for name in (*operands, "out")]
    inside_high = [_at_least("magnitude", _top_binade(inner))]
    may_end_high = _at_least("magnitude", _top_binade(last) / 2 / max(scales))
    ends_high = [
        _at_least("out.most", _top_binade(last) * min(scales)),
        *map(_at_least, ("out.infinities", "out.nans")),
    ]
    elements_low = [
        [_below(f"{name}.least", _least_normal([format, *narrowed]))]
        for name, format in zip(operands, domain.dtypes, strict=True)
    ]
    inside_low = [_below("term", math.ldexp(_least_normal(inner), bits))]
    may_end_low = _below("term", math.ldexp(_least_normal(last), bits) / min(scales))
    ends_low = [_below("out.least", 2 * _least_normal(last) * max(scales)), _at_least("out.zeros")]
    return {
        # Nothing says whether a NaN arises in an output that is not covered, so whatever could make one counts.
        Cause.NAN: nan if covers_all else [*nan, *infinite, inside_high],
        Cause.INFINITIES: infinite,
        Cause.OVERFLOW: [inside_high, *([may_end_high, each] for each in ends_high)],
        Cause.SUBNORMALS: [*elements_low, inside_low, *([may_end_low, each] for each in ends_low)],
        Cause.SIGNED_ZEROS: [[_at_least("out.zeros")]],
    }


def _least_normal(formats: Iterable[Format]) -> float:
    return 2.0 ** max(each.min_exponent for each in formats)


def _top_binade(formats: Iterable[Format]) -> float:
    return 2.0 ** min(each.max_exponent for each in formats)


def measured(operands: Operands, results: Floats) -> dict[str, float]:
    """``results`` are replay's, of the covered outputs. "least" and "most" are of finite magnitudes that are not 0."""
    y = np.ones(1) if operands.y is None else operands.y
    bias = np.zeros(0) if operands.bias is None else operands.bias
    found = {}
    for name, values in {"x": operands.x, "y": y, "bias": bias, "out": results}.items():
        sizes = np.abs(widen(values))
        usable = np.isfinite(sizes) & (sizes > 0)
        found[f"{name}.least"] = float(sizes.min(where=usable, initial=np.inf))
        found[f"{name}.most"] = float(sizes.max(where=usable, initial=0))
        for kind, marks in (("zeros", sizes == 0), ("infinities", np.isinf(sizes)), ("nans", np.isnan(sizes))):
            found[f"{name}.{kind}"] = float(np.count_nonzero(marks))
    found["term"] = min(found["x.least"] * found["y.least"], found["bias.least"])
    found["magnitude"] = found["x.most"] * found["y.most"] * operands.x.shape[1] + found["bias.most"]
    return found


def is_met(rule: Rule, quantities: Mapping[str, float]) -> bool:
    return any(all((quantities[name] < limit) == is_below for name, is_below, limit in each) for each in rule)
