"""Tests that make a finding's calls again. A recorded call is made by the live side, on the recording's tensors."""

from collections.abc import Sequence

import numpy as np

from fprev.model.runs.privacy import is_hidden
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind, Tensor
from fprev.studies.runs.findings import Finding
from fprev.studies.runs.gaps import as_wide, differing, scale_of
from fprev.studies.runs.live import LiveSide
from fprev.studies.runs.sides import RecordedSide, Side
from fprev.studies.runs.stretches import float_dtypes
from fprev.targets.tracing import Anatomy

#: Of the largest result: far above what float64's own rounding gives.
_IN_FLOAT64 = 2.0**-30
#: An operator of unknown make may round to float32 inside, whatever it is given.
_OF_UNKNOWN_MAKE = 2.0**-10


def largest_term(calls: Sequence[Call], store: Store) -> float:
    """Of those that add. Results that cancel are small beside their rounding errors, and beside this."""
    adding = (call for call in calls if call.kind in (Kind.SUM, Kind.OTHER))
    arrays = (store.get(each) for call in adding for each in call.inputs if each.is_float and not each.is_weight)
    return max((scale_of(each) for each in arrays if each is not None), default=0)


class Reruns:
    def __init__(self, pair: Sequence[Side], store: Store) -> None:
        self._live = [None if isinstance(each, RecordedSide) else each for each in pair]
        self._store = store

    def anatomy_of(self, call: Call) -> Anatomy | None:
        side = self._live[0] or self._live[1]
        return (
            side.anatomy(call, call.results[0].name)
            if side and not any(map(is_hidden, call.arguments.values()))
            else None
        )

    def anatomy(self, finding: Finding) -> Anatomy | None:
        side, call = (self._live[0], finding.a) if self._live[0] else (self._live[1], finding.b)
        return side.anatomy(call, finding.name) if side and call else None

    def _makers(self, finding: Finding) -> list[tuple[LiveSide, Call]] | None:
        """Who makes each call. A file never chooses the operator that is run."""
        assert finding.a and finding.b
        is_one_operator = (finding.a.op, finding.a.overload) == (finding.b.op, finding.b.overload)
        stand_in = (self._live[0] or self._live[1]) if is_one_operator else None
        ours, theirs = (each or stand_in for each in self._live)
        return [(ours, finding.a), (theirs, finding.b)] if ours and theirs else None

    def unshared_inputs(self, finding: Finding) -> list[str]:
        """Those of which one run has more, along an axis that may reach the outputs that both have."""
        assert finding.a and finding.b
        anatomy, found = self.anatomy(finding), []
        for ours in finding.a.inputs:
            theirs = finding.b.input(ours.name)
            if theirs and ours.shape != theirs.shape:
                free = {inputs.get(ours.name) for inputs in anatomy.free_axes.values()} if anatomy else set()
                pairs = enumerate(zip(ours.shape, theirs.shape, strict=False))
                if len(ours.shape) != len(theirs.shape) or any(x != y and axis not in free for axis, (x, y) in pairs):
                    found.append(ours.name)
        return found

    def differ_in_float64(self, finding: Finding) -> bool | None:
        """None if that cannot be tried."""
        assert finding.a and finding.b
        wide = [side.in_float64(call, finding.name) for side, call in self._makers(finding) or ()]
        if not (wide and wide[0] and wide[1] and finding.gap and finding.name in finding.placements):
            return None
        gap = finding.placements[finding.name].gap(self._store.require(wide[0]), self._store.require(wide[1]))
        if float_dtypes(finding.a) != float_dtypes(finding.b):
            # One call's inputs are the other's, rounded.
            return gap.with_precision(finding.gap.precision).is_small is False or None
        scale = max(gap.scale, largest_term([finding.a], self._store))
        return gap.largest > scale * (_OF_UNKNOWN_MAKE if finding.a.kind is Kind.OTHER else _IN_FLOAT64)

    def are_within_the_bound(self, finding: Finding) -> bool | None:
        """Whether some two orders of addition could give the two results."""
        assert finding.a and finding.b
        bounds = [side.bound(call, finding.name) for side, call in self._makers(finding) or ()]
        if not (bounds and bounds[0] and bounds[1] and finding.name in finding.placements):
            return None
        placement, get = finding.placements[finding.name], self._store.require
        results = placement.parts(get(finding.a.result(finding.name)), get(finding.b.result(finding.name)))
        with np.errstate(all="ignore"):
            distance = abs(as_wide(results[0]) - as_wide(results[1]))
            return not (np.isfinite(distance) & (distance > sum(placement.parts(*map(get, bounds))))).any()  # type: ignore[arg-type]

    def is_exact(self, side_number: int, call: Call) -> bool:
        """Whether it was seen to round nothing, as a product with a mask of zeros and ones does not."""
        side, result = self._live[side_number], call.results[0]
        if not side or call.kind not in (Kind.ELEMENTWISE, Kind.CAST) or len(call.results) > 1:
            return False
        wide: Tensor | None = side.in_float64(call, result.name)
        narrow = self._store.get(result)
        if not wide or narrow is None or result.dtype == wide.dtype:
            return False
        return not differing(narrow, self._store.require(wide)).any()
