"""Where two runtimes meet. They share no operator, so a result is sought by its float64 values alone."""

from collections import defaultdict
from collections.abc import Collection, Container
from dataclasses import dataclass

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.runs.arranging import AxisOrder, arrangement_of
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind, Tensor, Trace
from fprev.studies.runs.tensors.gaps import (
    IN_FLOAT64,
    MASK,
    Elements,
    Gap,
    are_within,
    as_wide,
    precision_of,
    typical_scale,
)
from fprev.targets.tracing import HUGE

#: Fewer distinct values, as in a mask, may agree by chance.
_FEWEST_VALUES = 3
_SAMPLED = 4096
#: In calls, past the last that has met. A result that lies further on is not taken for another's counterpart.
_FARTHEST = 48
#: Of `_distance`. Unrelated arrays have about 0.7.
_RELATED = 0.35
_LOPSIDED = 16


@dataclass(frozen=True)
class Meeting:
    call: Call  #: of the first run
    result: Tensor
    #: That result, laid out as the second run's is.
    elements: Array
    gap: Gap

    def is_lopsided(self, narrow: Array, wide: Array) -> bool:
        """Whether one run's result is many times further from the float64 values than the other's."""
        precision = min(precision_of(each.dtype) for each in (narrow, self.elements))
        errors = [max(_distance(each, wide), 2.0**-precision) for each in (narrow, self.elements)]
        return max(errors) > _LOPSIDED * min(errors)


@dataclass(frozen=True)
class Bridge(Meeting):
    """Two results that seem to stand for each other, though their float64 values differ."""

    wide_elements: Array
    wide_gap: Gap
    distance: float

    @property
    def is_near(self) -> bool:
        return self.distance < _RELATED


class Meetings:
    def __init__(self, first: Trace, store: Store) -> None:
        self._store = store
        self._by_size: defaultdict[int, list[tuple[Call, Tensor]]] = defaultdict(list)
        for call in first.calls:
            for result in (each for each in call.results if each.is_float and each.wide):
                self._by_size[result.size].append((call, result))
        self._weights: dict[str, float] = {}

    def _weight(self, tensor: Tensor) -> float:
        if tensor.digest not in self._weights:
            self._weights[tensor.digest] = _weight_of(self._store.require(tensor))
        return self._weights[tensor.digest]

    def find(self, own: Tensor, elements: Elements, settled: Container[tuple[int, str]]) -> Meeting | None:
        """Returns one with equal bits if there is any, or else the earliest in its dtype that has not met yet."""
        narrow, wide = elements(own), elements(own.unrounded)
        if not (own.is_float and own.wide and own.size) or narrow is None or wide is None:
            return None
        if own.size > 1 and len(np.unique(wide.reshape(-1)[:: own.size // _SAMPLED | 1])) < min(
            _FEWEST_VALUES, own.size
        ):
            return None
        tolerance = typical_scale(wide) * IN_FLOAT64
        weight = _weight_of(wide)
        found = []
        for call, result in self._by_size[own.size]:
            if abs(self._weight(result.unrounded) - weight) > own.size * tolerance + weight * IN_FLOAT64:
                continue
            theirs = self._store.require(result.unrounded)
            if arrangement := arrangement_of(theirs, wide, lambda a, b: are_within(a, b, tolerance)):
                arranged = arrangement.of(self._store.require(result), own.shape)
                found.append(Meeting(call, result, arranged, Gap.between(arranged, narrow, but_masks=True)))

        def rank(meeting: Meeting) -> tuple[bool, ...]:
            return meeting.gap.count > 0, meeting.result.dtype != own.dtype, meeting.result.maker in settled

        return min(found, key=rank, default=None)

    def bridge(
        self, call: Call, own: Tensor, elements: Elements, settled: Collection[tuple[int, str]], but: Container[int]
    ) -> Bridge | None:
        """Returns the nearest result of another runtime that has not met; or if none is near, the next of its shape."""
        narrow, wide = elements(own), elements(own.unrounded)
        if not (own.is_float and own.wide and own.size) or narrow is None or wide is None:
            return None
        last = max(settled, default=(-1, ""))[0]
        found = []
        for partner, result in self._by_size[own.size]:
            is_free = result.maker not in settled and partner.index not in but
            if not is_free or abs(partner.index - last) > _FARTHEST or partner.runtime == call.runtime:
                continue
            theirs = self._store.require(result.unrounded)
            if arrangement := arrangement_of(theirs, wide, lambda a, b: _distance(a, b) < _RELATED):
                found.append((_distance(arrangement.of(theirs, own.shape), wide), partner, result, arrangement))
            elif partner.index > last and partner.kind is not Kind.MOVE and result.shape[-1:] == own.shape[-1:]:
                found.append((_RELATED, partner, result, AxisOrder.as_it_is(theirs)))
        if not found:
            return None
        distance, partner, result, arrangement = min(found, key=lambda each: each[0])
        theirs, wide_theirs = (arrangement.of(self._store.require(it), own.shape) for it in (result, result.unrounded))
        gap, wide_gap = Gap.between(theirs, narrow, but_masks=True), Gap.between(wide_theirs, wide, but_masks=True)
        return Bridge(partner, result, theirs, gap, wide_theirs, wide_gap, distance)


def _distance(a: Array, b: Array) -> float:
    """Returns it as a share of their lengths, from 0 to 1. Masks are left out."""
    ours, theirs = (np.where((np.abs(each) < HUGE) & (each.real > MASK), each, 0) for each in map(as_wide, (a, b)))
    length = float(np.linalg.norm(ours) + np.linalg.norm(theirs))
    return float(np.linalg.norm(ours - theirs)) / length if length else 1.0


def _weight_of(array: Array) -> float:
    """Returns a sum that no arrangement changes. It leaves out masks."""
    wide = as_wide(array)
    sizes = np.abs(wide)
    return float(sizes.sum(where=(sizes < HUGE) & (wide.real > MASK)))
