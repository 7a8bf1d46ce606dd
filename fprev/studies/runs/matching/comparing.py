"""One call of each run: which of their tensors hold the same values, and which of those have the same bits.

Two tensors *meet* if they hold the same values but for rounding. In widened runs that is plain to see: their float64
values agree to some 10 digits. Otherwise it is a guess, from how near they are.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.runs.privacy import is_same_text
from fprev.model.runs.trace import Call, Tensor
from fprev.studies.runs.tensors import gaps
from fprev.studies.runs.tensors.gaps import IN_FLOAT64, MASK, Elements, Gap, typical_scale
from fprev.studies.runs.tensors.placing import Placement, Placer, search, take, whole, with_part

#: Of one tensor that are sought in another, as the samples of a batch are.
_MOST_BLOCKS = 64


@dataclass(frozen=True)
class Compared:
    a: Tensor
    b: Tensor
    #: Each is None if it takes elements that are not there.
    meets: bool | None
    is_equal: bool | None
    placement: Placement | None = None
    #: Between the tensors' own values, in the elements that they share.
    gap: Gap | None = None

    @property
    def agrees(self) -> bool:
        return bool(self.meets and self.is_equal)

    @property
    def are_given(self) -> bool:
        return not (self.a.is_computed or self.b.is_computed)

    @property
    def are_weights(self) -> bool:
        return self.a.is_weight and self.b.is_weight


class Comparer:
    """Compares tensors of two runs. If it is ``thorough``, two meet even if each has elements that the other lacks."""

    def __init__(self, placer: Placer, ours: Elements, theirs: Elements, is_wide: bool, thorough: bool = False) -> None:
        self.placer = placer
        self.is_wide = is_wide
        self._ours = ours
        self._theirs = theirs
        self._is_thorough = thorough

    def __call__(self, a: Tensor, b: Tensor, likeliest: Placement | None = None) -> Compared:
        """Seeks one in the other."""
        is_alike = (a.shape, a.unrounded.dtype) == (b.shape, b.unrounded.dtype)
        if is_alike and a.unrounded.digest == b.unrounded.digest:
            return self.at(a, b, Placement.leading(a.shape, b.shape), meets=True)
        ours, theirs = self._ours(a.unrounded), self._theirs(b.unrounded)
        if ours is None or theirs is None:
            # Unequal hashes of results may be rounding, but not those of weights.
            differs = is_alike and not (a.is_float and (a.is_computed or b.is_computed))
            return Compared(a, b, False if differs else None, _by_hashes(a, b))
        placement = self._find(a, b, ours, theirs, likeliest)
        if placement is None or _may_be_chance(a, b, placement):
            return Compared(a, b, False, False)
        return self.at(a, b, placement, meets=True)

    def at(self, a: Tensor, b: Tensor, placement: Placement, meets: bool | None) -> Compared:
        if _by_hashes(a, b) and placement.a == placement.b:
            return Compared(a, b, meets, True, placement)
        ours, theirs = self._ours(a), self._theirs(b)
        if ours is None or theirs is None:
            return Compared(a, b, meets, _by_hashes(a, b), placement)
        gap = placement.gap(ours, theirs, but_masks=True)
        return Compared(a, b, meets, not gap.count, placement, gap)

    def wide_gap(self, compared: Compared) -> Gap | None:
        ours, theirs = self._ours(compared.a.unrounded), self._theirs(compared.b.unrounded)
        if ours is None or theirs is None or not compared.placement:
            return None
        return compared.placement.gap(ours, theirs, but_masks=True)

    def nearest(self, a: Tensor, b: Tensor) -> Compared:
        """Returns the guess that puts two which do not meet nearest to each other."""
        found = [self.at(a, b, each, meets=False) for each in self.placer.guesses(a.shape, b.shape)]
        return min(found, key=lambda each: each.gap.relative if each.gap else 0)

    def other_blocks(self, first: Compared) -> Iterator[Placement]:
        """Yields further parts of B's tensor that A's holds, as when each sample is padded by another amount."""
        ours, theirs = self._ours(first.a.unrounded), self._theirs(first.b.unrounded)
        placement = first.placement
        if ours is None or theirs is None:
            return
        tolerance = typical_scale(ours) * IN_FLOAT64
        for _ in range(_MOST_BLOCKS):
            if not placement or placement.b == whole(theirs.shape):
                return
            theirs = with_part(gaps.as_wide(theirs), placement.b, np.full(take(theirs, placement.b).shape, math.inf))
            if placement := search(ours, theirs, tolerance, in_part=True):
                yield placement

    def _find(self, a: Tensor, b: Tensor, ours: Array, theirs: Array, likeliest: Placement | None) -> Placement | None:
        guesses = [*filter(None, [likeliest]), *self.placer.guesses(a.shape, b.shape)]
        smaller = a if ours.size <= theirs.size else b
        values = ours if smaller is a else theirs
        strict = typical_scale(values) * IN_FLOAT64 if self.is_wide and a.is_float else 0

        def first_within(tolerance: float) -> Placement | None:
            return next((each for each in guesses if each.holds(ours, theirs, tolerance)), None)

        if b.is_drawn and a.shape != b.shape:
            # With one seed, a sample alone draws what the first of a batch does. That is no sign of where it lies.
            return likeliest if likeliest and likeliest.holds(ours, theirs, strict) else None
        if not a.is_float:
            return first_within(0) or search(ours, theirs, 0)
        if a.is_weight and b.is_weight and a.shape == b.shape and (self.is_wide or a.dtype == b.dtype):
            return first_within(strict)
        if self.is_wide:
            found = first_within(strict) or search(ours, theirs, strict, self._is_thorough)
            return found or first_within(gaps.float64_tolerance(smaller, self._ours if smaller is a else self._theirs))
        near = gaps.scale_of(values) * gaps.usual_rounding(min(gaps.precision_of(a.dtype), gaps.precision_of(b.dtype)))
        # The likeliest comes first, even if a repeated row elsewhere is exact.
        if likeliest and likeliest.holds(ours, theirs, near):
            return likeliest
        return first_within(0) or search(ours, theirs, 0) or first_within(near)


def _may_be_chance(a: Tensor, b: Tensor, placement: Placement) -> bool:
    # A row and a column have one element in common. And a weight of zeros lies in any tensor that is padded.
    return (placement.size == 1 and min(a.size, b.size) > 1) or (a.is_weight != b.is_weight and a.size != b.size)


def _by_hashes(a: Tensor, b: Tensor) -> bool | None:
    return a.digest == b.digest if (a.shape, a.dtype) == (b.shape, b.dtype) else None


class Pair:
    """Two calls that may be partners. ``block`` is the part of their first results that is meant."""

    def __init__(self, a: Call, b: Call, compare: Comparer, block: Placement | None = None) -> None:
        self.a = a
        self.b = b
        self.compare = compare
        self._block = block
        self._results = _namesakes(a.results, b.results)
        self.has_results = bool(self._results)
        #: Results that are wide and real can be sought by their values. Others are placed as the inputs are.
        self._results_lead = self.has_results and compare.is_wide and self._results[0][0].is_float

    @cached_property
    def inputs(self) -> list[Compared]:
        """The inputs that both have. The largest comes last, so that the placer remembers it best."""
        namesakes = sorted(_namesakes(self.a.inputs, self.b.inputs), key=lambda each: each[0].size)
        models = self.results if self._results_lead else []
        found = [self.compare(a, b, self._like(a, b, models)) for a, b in namesakes if not b.is_drawn]
        return [self.compare(a, b, self._like(a, b, found)) for a, b in namesakes if b.is_drawn] + found

    @cached_property
    def results(self) -> list[Compared]:
        found: list[Compared] = []
        inputs = [] if self._results_lead else self.inputs
        for a, b in self._results:
            likeliest = self._like(a, b, [*inputs, *found])
            if self._block and not found:
                found.append(self.compare.at(a, b, self._block, meets=True))
            elif a.is_float:
                found.append(self.compare(a, b, likeliest))
            else:
                found.append(self._choices(a, b, likeliest, found[0].meets if found else self.has_the_same_inputs))
        return found

    def _choices(self, a: Tensor, b: Tensor, likeliest: Placement | None, inputs_meet: bool | None) -> Compared:
        """Compares whole numbers. Those are never sought by value, since another sample may have the same label."""
        found = self.compare.at(a, b, likeliest or self.compare.placer.like(a.shape, b.shape, []), inputs_meet)
        if found.is_equal is not False or not inputs_meet:
            return found
        if self.compare.is_wide:
            gap = self.compare.wide_gap(found)
            return replace(found, meets=bool(gap and not gap.count))
        return replace(found, meets=not all(each.is_equal for each in self.inputs))

    def placed(self, compared: Compared, earlier: Sequence[Compared] = ()) -> Compared:
        """Places a tensor that does not meet: as the call's inputs lie, or else as ``earlier`` tensors do."""
        if compared.placement or compared.meets is None:
            return compared
        models = [each for each in (*earlier, *self.inputs) if each.meets and not each.a.is_weight]
        if likeliest := self._like(compared.a, compared.b, models):
            return self.compare.at(compared.a, compared.b, likeliest, meets=False)
        return self.compare.nearest(compared.a, compared.b)

    def _like(self, a: Tensor, b: Tensor, others: Sequence[Compared]) -> Placement | None:
        models = [(each.a.shape, each.b.shape, each.placement) for each in reversed(others) if each.placement]
        models.sort(key=lambda model: model[:2] != (a.shape, b.shape))
        return self.compare.placer.like(a.shape, b.shape, models) if models else None

    @property
    def meets(self) -> bool:
        return all(each.meets for each in self.results)

    @property
    def gives_other_values(self) -> bool:
        return any(each.meets is False for each in self.results)

    @property
    def other_inputs(self) -> list[Compared]:
        """Those that do not meet."""
        return [each for each in self.inputs if each.meets is False]

    @property
    def has_one_precision(self) -> bool:
        return self.a.float_dtypes == self.b.float_dtypes

    @property
    def may_be_a_part(self) -> bool:
        """Whether one call makes a result of the same shape from fewer elements. It may be a partial sum."""
        has_one_shape = any(each.a.shape == each.b.shape for each in self.results if each.meets is False)
        return has_one_shape and any(each.a.shape != each.b.shape for each in self.inputs if each.a.is_float)

    @property
    def has_near_results(self) -> bool:
        placed = self.placed(self.results[0])
        return bool(placed.gap and placed.gap.is_small and placed.a.is_float)

    @property
    def has_equal_hashes(self) -> bool:
        return all(_by_hashes(a, b) for a, b in self._results)

    @property
    def has_the_same_inputs(self) -> bool:
        return bool(self.inputs) and not self.other_inputs


def _namesakes(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    named = {each.name: each for each in theirs if each.digest and each.size}
    pairs = [(each, named[each.name]) for each in ours if each.digest and each.size and each.name in named]
    return [(a, b) for a, b in pairs if a.is_float == b.is_float]


def other_arguments(a: Call, b: Call) -> list[str]:
    """Returns the names of those that both calls have, with other values. Those of the layout are left aside."""
    shared = [name for name in a.arguments if name in b.arguments and name not in a.layout_arguments]
    return [name for name in shared if not is_same_text(a.arguments[name], b.arguments[name])]


def other_constants(a: Call, b: Call) -> list[tuple[float, float]]:
    """Returns the real numbers among those, such as an epsilon. Whole numbers may be sizes."""
    values = [(a.argument(name), b.argument(name)) for name in other_arguments(a, b)]
    return [(x, y) for x, y in values if type(x) is type(y) is float and max(x, y) > MASK]
