"""What each of two arithmetics does in the respect that one cause names, in words."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import groupby

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.endings import with_plain_ending
from fprev.analysis.describe.arithmetic import leaf_words, node_words, unit_details
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Carry, Finish, Scaling, Step, Unit
from fprev.model.summation.record import OutputClass

_SUMS, _INPUTS, _PRODUCTS, _TERMS = "sums are", "inputs are", "products are", "terms are"
_BIAS, _RESULT = "the bias is", "the result is"
_MODES = {
    Mode.NEAREST_EVEN: "to nearest",
    Mode.NEAREST_AWAY: "to nearest with ties away",
    Mode.TOWARD_ZERO: "toward zero",
    Mode.UP: "upward",
    Mode.DOWN: "downward",
}
_FLUSHES = {Flush.BEFORE_ROUNDING: "flushed if subnormal", Flush.AFTER_ROUNDING: "flushed if subnormal once rounded"}
_CARRIES = {Carry.NONE: "plain", Carry.PASSED: "compensated", Carry.SETTLED: "compensated and then corrected"}


@dataclass(frozen=True)
class _Part:
    """Places of one kind that take one step."""

    subject: str
    step: Step
    count: int
    domain: Domain
    finish: Finish


def contrasts(cause: Difference, domains: Sequence[Domain], classes: Sequence[OutputClass]) -> list[str]:
    """A clause for each kind of place in which they differ. There are none if only the places themselves do."""
    if cause not in _WORDS:
        return []
    parts = [list(_parts(domain, given)) for domain, given in zip(domains, classes, strict=True)]
    if cause is Difference.FUSED_UNIT and (clauses := _between_units(*parts)):
        return clauses
    ours, theirs = (_tallies(own, _WORDS[cause]) for own in parts)
    unequal = [subject for subject in ours if subject in theirs and ours[subject] != theirs[subject]]
    # Numbers alone mostly follow from the order, so they speak only if nothing else does.
    unlike = [subject for subject in unequal if ours[subject].keys() != theirs[subject].keys()]
    clauses = [_clause(subject, ours[subject], theirs[subject]) for subject in unlike or unequal]
    # Of a scale that has only moved, one place alone would say that a side lacks it.
    return ["; ".join(clauses)] if clauses and cause is Difference.SCALING else clauses


def _parts(domain: Domain, given: OutputClass) -> Iterator[_Part]:
    arithmetic = with_plain_ending(domain, given).arithmetic
    assert arithmetic
    finish, leaves = arithmetic.finish, slice(domain.length)
    places = {_SUMS: slice(given.tree.n, None), _INPUTS: leaves, _PRODUCTS if domain.has_products else _TERMS: leaves}
    places[_BIAS] = slice(domain.length, given.tree.n)
    for subject, nodes in places.items():
        for step, count in zip(arithmetic.steps, np.bincount(arithmetic.step_of_node[nodes]).tolist(), strict=False):
            if count:
                yield _Part(subject, step, count, domain, finish)
    yield _Part(_RESULT, Step(finish.roundings), 1, domain, finish)


def _tallies(parts: Sequence[_Part], words_of: Callable[[_Part], str | None]) -> dict[str, Counter[str]]:
    tallies: dict[str, Counter[str]] = {}
    for part in parts:
        if words := words_of(part):
            tallies.setdefault(part.subject, Counter())[words] += part.count
    return tallies


def _clause(subject: str, ours: Counter[str], theirs: Counter[str]) -> str:
    if len(ours) == len(theirs) == 1:
        return f"{subject} {min(ours)} in A, but {min(theirs)} in B"
    return f"of the {subject.removesuffix(' are')}, A has {_counts(ours)}, but B has {_counts(theirs)}"


def _counts(tally: Counter[str]) -> str:
    return " and ".join(f"{count:,} {words}" for words, count in tally.most_common())


def _roundings(part: _Part) -> tuple[Rounding, ...]:
    if part.subject == _BIAS:
        return part.step.factors + part.step.roundings
    return part.step.factors if part.subject == _INPUTS else part.step.roundings


def _in_turn(words: Iterator[str], joint: str = " and then ") -> str:
    return joint.join(each for each, _ in groupby(words))


def _precision(part: _Part) -> str | None:
    roundings, domain = _roundings(part), part.domain
    if part.subject == _INPUTS:
        narrowed = [it.format for it, own in zip(roundings, domain.factor_dtypes, strict=False) if it.format != own]
        return f"rounded to {_in_turn(map(str, narrowed), ' and ')}" if narrowed else "taken as given"
    if part.subject in (_TERMS, _BIAS) and all(it.format == domain.dtypes[-1] for it in roundings):
        return "taken as given"
    return f"rounded to {_in_turn(str(it.format) for it in roundings)}" if roundings else None


def _rounding(part: _Part) -> str | None:
    modes = _in_turn((_MODES[it.mode] for it in _roundings(part)), " or " if part.subject == _INPUTS else " and then ")
    return f"rounded {modes}" if modes else None


def _subnormals(part: _Part) -> str | None:
    if part.subject == _PRODUCTS and not part.step.roundings:
        return None
    return next((_FLUSHES[it.flush] for it in _roundings(part) if it.flush in _FLUSHES), "kept if subnormal")


def _fusion(part: _Part) -> str | None:
    if part.subject != _PRODUCTS:
        return None
    return "rounded first" if part.step.roundings else "fused into an addition"


def _unit(part: _Part) -> str | None:
    if part.subject != _SUMS:
        return None
    return "made by a fused unit" if part.step.unit else "made by plain additions"


def _scaling(part: _Part) -> str | None:
    if part.subject == _RESULT and part.finish.scaling is not Scaling.NONE:
        verb = "divided" if part.finish.scaling is Scaling.DIVIDE else "multiplied"
        return f"{verb} by {part.finish.constant:.17g}"
    if part.subject == _INPUTS:
        return None
    if not part.step.scales:
        return "not scaled"
    is_sum, is_bias = part.subject == _SUMS, part.subject == _BIAS
    return f"scaled [{node_words(part.step) if is_sum else leaf_words(part.step, part.domain, is_bias)}]"


def _padding(part: _Part) -> str | None:
    if part.subject != _INPUTS:
        return None
    return "padded (so that an infinity gives NaN)" if any(it.padded for it in part.step.factors) else "not padded"


_WORDS: dict[Difference, Callable[[_Part], str | None]] = {
    Difference.PRECISION: _precision,
    Difference.ROUNDING: _rounding,
    Difference.SUBNORMALS: _subnormals,
    Difference.FMA: _fusion,
    Difference.FUSED_UNIT: _unit,
    Difference.COMPENSATION: lambda part: _CARRIES[part.step.carry] if part.subject == _SUMS else None,
    Difference.SCALING: _scaling,
    Difference.PADDING: _padding,
}


def _between_units(ours: Sequence[_Part], theirs: Sequence[_Part]) -> list[str]:
    """Where each side has one kind of unit."""
    units = [{it.step.unit: it.step.roundings[0] for it in parts if it.step.unit} for parts in (ours, theirs)]
    if any(len(each) != 1 for each in units):
        return []
    (a, a_rounding), (b, b_rounding) = (each.popitem() for each in units)
    a_words, b_words = unit_details(a, a_rounding), unit_details(b, b_rounding)
    only_a = " and ".join(each for each in a_words if each not in b_words)
    only_b = " and ".join(each for each in b_words if each not in a_words)
    if only_a and only_b:
        return [f"in A's fused unit, {only_a}, but in B's, {only_b}"]
    if only_a or only_b:
        return [f"only in {'A' if only_a else 'B'}'s fused unit, {only_a or only_b}"]
    names = [each.name for each in fields(Unit) if getattr(a, each.name) != getattr(b, each.name)]
    return [f"their fused units differ in {' and '.join(names)}"] if names else []
