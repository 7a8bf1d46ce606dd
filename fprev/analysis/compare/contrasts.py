"""What each of two arithmetics does in the respect that one cause names, in words."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from itertools import groupby

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.endings import with_plain_ending
from fprev.analysis.describe.arithmetic import MODE_WORDS, leaf_words, node_words, unit_details
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Carry, Finish, Scaling, Step, Unit
from fprev.model.summation.record import OutputClass

_FLUSHES = {Flush.BEFORE_ROUNDING: "flushed if subnormal", Flush.AFTER_ROUNDING: "flushed if subnormal once rounded"}
_CARRIES = {Carry.NONE: "plain", Carry.PASSED: "compensated", Carry.SETTLED: "compensated and then corrected"}


class _Subject(StrEnum):
    """A kind of place in a sum, as a sentence names it."""

    SUMS = "sums"
    INPUTS = "inputs"
    PRODUCTS = "products"
    TERMS = "terms"
    BIAS = "the bias"
    RESULT = "the result"


@dataclass(frozen=True)
class _Part:
    """Places of one kind that take one step."""

    subject: _Subject
    step: Step
    count: int
    domain: Domain
    finish: Finish

    @property
    def roundings(self) -> tuple[Rounding, ...]:
        if self.subject is _Subject.BIAS:
            return self.step.factors + self.step.roundings
        return self.step.factors if self.subject is _Subject.INPUTS else self.step.roundings


def contrasts(cause: Difference, domains: Sequence[Domain], classes: Sequence[OutputClass]) -> list[str]:
    """Returns a clause for each kind of place in which they differ; none if only the places themselves do."""
    if cause not in _WORDS:
        return []
    parts = [list(_parts(domain, given)) for domain, given in zip(domains, classes, strict=True)]
    if cause is Difference.FUSED_UNIT and (clause := _between_units(*parts)):
        return [clause]
    ours, theirs = (_tallies(own, cause) for own in parts)
    unequal = [subject for subject in ours if subject in theirs and ours[subject] != theirs[subject]]
    # Numbers alone mostly follow from the order, so they speak only if nothing else does.
    unlike = [subject for subject in unequal if ours[subject].keys() != theirs[subject].keys()]
    clauses = [_clause(subject, ours[subject], theirs[subject]) for subject in unlike or unequal]
    # Of a scale that has only moved, one place alone would say that a side lacks it.
    return ["; ".join(clauses)] if clauses and cause is Difference.SCALING else clauses


def _parts(domain: Domain, given: OutputClass) -> Iterator[_Part]:
    arithmetic = with_plain_ending(domain, given).arithmetic
    assert arithmetic
    places = {
        _Subject.SUMS: slice(given.tree.n, None),
        _Subject.INPUTS: slice(domain.length),
        _Subject.PRODUCTS if domain.has_products else _Subject.TERMS: slice(domain.length),
        _Subject.BIAS: slice(domain.length, given.tree.n),
    }
    for subject, nodes in places.items():
        counts = np.bincount(arithmetic.step_of_node[nodes])
        for number in np.flatnonzero(counts):
            yield _Part(subject, arithmetic.steps[number], int(counts[number]), domain, arithmetic.finish)
    yield _Part(_Subject.RESULT, Step(arithmetic.finish.roundings), 1, domain, arithmetic.finish)


def _tallies(parts: Sequence[_Part], cause: Difference) -> dict[_Subject, Counter[str]]:
    words_of, only = _WORDS[cause]
    tallies: dict[_Subject, Counter[str]] = {}
    for part in parts:
        if only in (None, part.subject) and (words := words_of(part)):
            tallies.setdefault(part.subject, Counter())[words] += part.count
    return tallies


def _clause(subject: _Subject, ours: Counter[str], theirs: Counter[str]) -> str:
    if len(ours) == len(theirs) == 1:
        verb = "is" if subject in (_Subject.BIAS, _Subject.RESULT) else "are"
        return f"{subject} {verb} {min(ours)} in A, but {min(theirs)} in B"
    return f"of the {subject}, A has {_counts(ours)}, but B has {_counts(theirs)}"


def _counts(tally: Counter[str]) -> str:
    return " and ".join(f"{count:,} {words}" for words, count in tally.most_common())


def _in_turn(words: Iterator[str], joint: str = " and then ") -> str:
    return joint.join(each for each, _ in groupby(words))


def _precision(part: _Part) -> str | None:
    formats = [each.format for each in part.roundings]
    if part.subject is _Subject.INPUTS:
        narrowed = [each for each, own in zip(formats, part.domain.factor_dtypes, strict=False) if each != own]
        return f"rounded to {_in_turn(map(str, narrowed), ' and ')}" if narrowed else "taken as given"
    if part.subject in (_Subject.TERMS, _Subject.BIAS) and set(formats) <= {part.domain.dtypes[-1]}:
        return "taken as given"
    return f"rounded to {_in_turn(map(str, formats))}" if formats else None


def _rounding(part: _Part) -> str | None:
    joint = " or " if part.subject is _Subject.INPUTS else " and then "
    return f"rounded {_in_turn((MODE_WORDS[it.mode] for it in part.roundings), joint)}" if part.roundings else None


def _subnormals(part: _Part) -> str | None:
    if part.subject is _Subject.PRODUCTS and not part.roundings:
        return None
    return next((_FLUSHES[it.flush] for it in part.roundings if it.flush in _FLUSHES), "kept if subnormal")


def _scaling(part: _Part) -> str | None:
    if part.subject is _Subject.RESULT and part.finish.scaling is not Scaling.NONE:
        verb = "divided" if part.finish.scaling is Scaling.DIVIDE else "multiplied"
        return f"{verb} by {part.finish.constant:.17g}"
    if part.subject is _Subject.INPUTS:
        return None
    if not part.step.scales:
        return "not scaled"
    if part.subject is _Subject.SUMS:
        return f"scaled [{node_words(part.step)}]"
    return f"scaled [{leaf_words(part.step, part.domain, part.subject is _Subject.BIAS)}]"


def _unit(part: _Part) -> str:
    return "made by a fused unit" if part.step.unit else "made by plain additions"


def _padding(part: _Part) -> str:
    return "padded (so that an infinity gives NaN)" if any(it.padded for it in part.roundings) else "not padded"


#: For each cause: what a part does in that respect, and the only kind of place in which that is said, if there is one.
_WORDS: dict[Difference, tuple[Callable[[_Part], str | None], _Subject | None]] = {
    Difference.PRECISION: (_precision, None),
    Difference.ROUNDING: (_rounding, None),
    Difference.SUBNORMALS: (_subnormals, None),
    Difference.FMA: (lambda it: "rounded first" if it.roundings else "fused into an addition", _Subject.PRODUCTS),
    Difference.FUSED_UNIT: (
        _unit,
        _Subject.SUMS,
    ),
    Difference.COMPENSATION: (lambda it: _CARRIES[it.step.carry], _Subject.SUMS),
    Difference.SCALING: (_scaling, None),
    Difference.PADDING: (_padding, _Subject.INPUTS),
}


def _between_units(ours: Sequence[_Part], theirs: Sequence[_Part]) -> str | None:
    """Returns how their units differ, where each side has one kind of unit."""
    units = [{it.step.unit: it.step.roundings[0] for it in parts if it.step.unit} for parts in (ours, theirs)]
    if any(len(each) != 1 for each in units):
        return None
    (a, a_rounding), (b, b_rounding) = (each.popitem() for each in units)
    a_words, b_words = unit_details(a, a_rounding), unit_details(b, b_rounding)
    only_a = " and ".join(each for each in a_words if each not in b_words)
    only_b = " and ".join(each for each in b_words if each not in a_words)
    if only_a and only_b:
        return f"in A's fused unit, {only_a}, but in B's, {only_b}"
    if only_a or only_b:
        return f"only in {'A' if only_a else 'B'}'s fused unit, {only_a or only_b}"
    names = [each.name for each in fields(Unit) if getattr(a, each.name) != getattr(b, each.name)]
    return f"their fused units differ in {' and '.join(names)}" if names else None
