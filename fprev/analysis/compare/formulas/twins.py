"""Which values of two formulas are one quantity, such as each row's sum. Their numbers on one input tell, not labels.

The twins cut both graphs into *stretches*: the steps that make one twin from earlier twins and the inputs.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fprev.analysis.compare.pairing import Shared, rearrangements
from fprev.analysis.describe.steps import FormulaStep, method_of, steps_of
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import Folded, Viewed
from fprev.model.numerics.formats import Array, widen

#: Values that differ by rounding alone lie within this share of their size, even in bfloat16.
NEAR = 1 / 32
_SAMPLE = 64  # elements by which a pairing is judged
_MOST_OFFSETS = 4  # at which a part is sought within a whole
_MOST_DRIFT = 24  # steps between twins, counted from the start or from the end; this keeps the search linear


class StepStretch(NamedTuple):
    """The steps of one formula that make a twin."""

    place: int  #: of the twin
    elements: Array  #: those of the twin that have partners, flat
    steps: list[FormulaStep]
    leaves: list[int]  #: the places of the inputs and twins that it starts from; first those whose partners are too
    method: Hashable  #: equal to its counterpart's, unless the two may differ on equal arguments


#: A's stretch, and B's.
Counterparts = tuple[StepStretch, StepStretch]


def distance(ours: Array, theirs: Array, elements: Shared) -> float:
    """Returns how far some paired elements lie apart, as a share of their size."""
    sample = np.linspace(0, len(elements[0]) - 1, _SAMPLE).astype(int)
    a, b = widen(ours.flat[elements[0][sample]]), widen(theirs.flat[elements[1][sample]])
    is_finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~is_finite], b[~is_finite], equal_nan=True):
        return math.inf
    a, b = a[is_finite], b[is_finite]
    with np.errstate(all="ignore"):
        sizes = np.maximum(np.abs(a), np.abs(b))
        # Masks of -1e38 must not set the scale, and nor must an element that cancels.
        sizes = np.maximum(sizes, np.median(sizes)) if len(a) else sizes
        return float(np.nan_to_num(np.abs(a - b) / sizes).mean()) if len(a) else 0.0


def nearest_pairing(ours: Array, theirs: Array) -> tuple[float, Shared] | None:
    """Returns the distance and the elements of the best pairing, if one array is near the other or a part of it."""
    scored = ((distance(ours, theirs, each), each) for each in _pairings(ours, theirs))
    best = min(scored, key=lambda each: each[0], default=None)
    return best if best and best[0] <= NEAR else None


def _pairings(ours: Array, theirs: Array) -> Iterator[Shared]:
    if ours.size > theirs.size:
        yield from ((own, other) for other, own in _pairings(theirs, ours))
    elif ours.size == theirs.size:
        yield from rearrangements(ours.shape, theirs.shape) or [(np.arange(ours.size),) * 2]
    else:
        yield from _parts(ours, theirs)


def _parts(small: Array, large: Array) -> Iterator[Shared]:
    """Yields the boxes within the larger array that have the smaller one's most telling element at its place."""
    finite = np.nan_to_num(widen(small), nan=0, posinf=0, neginf=0)
    telling = np.where(np.abs(finite) == 1, 0, np.abs(finite))  # every softmax has ones, and so does its rescaling
    anchor = int(telling.argmax())
    if not telling.flat[anchor]:
        return
    with np.errstate(all="ignore"):
        gaps = np.abs(widen(large) - finite.flat[anchor])
    rank = max(small.ndim, large.ndim)
    small_shape, large_shape = ((1,) * (rank - each.ndim) + each.shape for each in (small, large))
    # Where it is no box, it may still be a run of whole rows.
    if any(own > other for own, other in zip(small_shape, large_shape, strict=True)):
        small_shape, large_shape = (small.size,), (large.size,)
    room = [other - own + 1 for own, other in zip(small_shape, large_shape, strict=True)]
    index = np.unravel_index(anchor, small_shape)
    gaps = gaps.reshape(large_shape)[tuple(slice(at, at + size) for at, size in zip(index, room, strict=True))]
    near = np.flatnonzero(gaps <= NEAR * abs(finite.flat[anchor]))
    for corner in near[np.argsort(gaps.flat[near], kind="stable")[:_MOST_OFFSETS]]:
        starts = np.unravel_index(corner, room)
        box = np.ix_(*(np.arange(start, start + size) for start, size in zip(starts, small_shape, strict=True)))
        yield np.arange(small.size), np.ravel_multi_index(box, large_shape).ravel()


def counterparts(formulas: Sequence[Formula], values: Sequence[Sequence[Array]], outputs: Shared) -> list[Counterparts]:
    """Cuts two formulas at their twins, given all their values on one input. The results are always twins."""
    twins = {(len(values[0]) - 1, len(values[1]) - 1): outputs}
    have_one_shape = formulas[0].domain.operand_shapes == formulas[1].domain.operand_shapes
    if have_one_shape or distance(values[0][-1], values[1][-1], outputs) <= NEAR:  # or they take other terms
        twins |= _twins(formulas, *values)
    inputs = min(len(each.domain.operands) for each in formulas)
    partners = [(place, place) for place in range(inputs)] + list(twins)
    steps = [{step.place: step for step in steps_of(each)} for each in formulas]
    cuts = [{pair[side] for pair in twins} for side in range(2)]

    def pair_at(places: tuple[int, int]) -> Iterator[StepStretch]:
        inside, reached = zip(*map(_stretch_to, formulas, places, cuts), strict=True)
        read = [pair for pair in partners if pair[0] in reached[0] and pair[1] in reached[1]]
        ends = values[0][places[0]], values[1][places[1]]
        for side, place in enumerate(places):
            leaves = dict.fromkeys([*(pair[side] for pair in read), *sorted(reached[side])])
            own = [steps[side][each] for each in sorted(inside[side]) if each in steps[side]]
            result = formulas[side].domain.result if place == len(values[side]) - 1 else None
            # Equal steps still differ if they read other things, or give other things.
            is_apart = len(leaves) > len(read) or distance(*ends, twins[places]) > NEAR
            method = tuple(method_of(step.node) for step in own), result, is_apart and side + 1
            yield StepStretch(place, twins[places][side], own, list(leaves), method)

    return [(ours, theirs) for ours, theirs in map(pair_at, sorted(twins))]


def _stretch_to(formula: Formula, end: int, cuts: set[int]) -> tuple[set[int], set[int]]:
    """Returns the places of the values between some cuts and this one, and those of the cuts and inputs they read."""
    first = len(formula.domain.operands)
    inside, reached, waiting = {end}, set(), [end]
    while waiting:
        for place in formula.nodes[waiting.pop() - first].arguments:
            if place < first or place in cuts:
                reached.add(place)
            elif place not in inside:
                inside.add(place)
                waiting.append(place)
    return inside, reached


def _twins(
    formulas: Sequence[Formula], ours: Sequence[Array], theirs: Sequence[Array]
) -> dict[tuple[int, int], Shared]:
    """Returns the twins before the results. The nearest pair first, and of equally near ones those that are in line."""
    scored = []
    for own, other in _possible_twins(formulas[0], formulas[1], ours, theirs):
        if found := nearest_pairing(ours[own], theirs[other]):
            scored.append((found[0], abs(own / len(ours) - other / len(theirs)), own, other, found[1]))
    twins: dict[tuple[int, int], Shared] = {}
    taken: set[tuple[str, int]] = set()
    for _, _, own, other, elements in sorted(scored, key=lambda each: each[:4]):
        if taken.isdisjoint(pair := [("A", own), ("B", other)]):
            twins[own, other] = elements
            taken.update(pair)
    return twins


def _possible_twins(a: Formula, b: Formula, ours: Sequence[Array], theirs: Sequence[Array]) -> list[tuple[int, int]]:
    own, other = _worth_pairing(a), _worth_pairing(b)
    skeletons = [[(type(node), node.arguments) for node in each.nodes] for each in (a, b)]
    if skeletons[0] == skeletons[1] and own == other:
        return [(place, place) for place in own]
    # Among more elements than a batch explains, a few would find near ones by chance.
    shapes = zip(a.domain.operand_shapes, b.domain.operand_shapes, strict=False)
    most = math.prod(_ratio(math.prod(first), math.prod(second)) for first, second in shapes)
    lead = len(own) - len(other)
    return [
        (first, second)
        for i, first in enumerate(own)
        for j, second in enumerate(other)
        if min(abs(i - j), abs(i - j - lead)) <= _MOST_DRIFT and _ratio(ours[first].size, theirs[second].size) <= most
    ]


def _ratio(a: int, b: int) -> Fraction:
    return Fraction(max(a, b), min(a, b))


def _worth_pairing(formula: Formula) -> list[int]:
    """Returns the places of the floats that steps compute, and of the views that pick a part of a fold's value."""
    types = formula.types
    first = len(types) - len(formula.nodes)
    places = []
    for place, node in enumerate(formula.nodes[:-1], first):
        source = node.arguments[0] if isinstance(node, Viewed) else place
        is_fold = source >= first and isinstance(formula.nodes[source - first], Folded)
        if types[place].kind.is_float and isinstance(node, Viewed) == is_fold:
            places.append(place)
    return places
