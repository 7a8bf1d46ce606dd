"""Tests that make a finding's calls again. A recorded call is made by the live side, on the recording's tensors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.runs.privacy import is_hidden
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind, Tensor
from fprev.studies.runs.causes.faults import largest_term
from fprev.studies.runs.kernels.profiling import Profiler
from fprev.studies.runs.matching.findings import Finding
from fprev.studies.runs.sides.opening import RecordedSide, RunSide
from fprev.studies.runs.tensors.gaps import IN_FLOAT64, Gap, as_wide, differing
from fprev.targets.tracing import Dependence

#: Of the largest result. An operator of unknown make may round to float32 inside, whatever it is given.
_OF_UNKNOWN_MAKE = 2.0**-10


class Reruns:
    def __init__(self, pair: Sequence[RunSide], store: Store) -> None:
        self._own = [None if isinstance(each, RecordedSide) else each.profiler for each in pair]
        self._either = self._own[0] or self._own[1]
        self._store = store

    def dependence(self, calls: Sequence[Call], result: str) -> Dependence:
        """Returns what a live side knows of one of these calls, which may be nothing."""
        calls = calls if self._own[0] else calls[::-1]
        if not self._either or any(map(is_hidden, calls[0].arguments.values())):
            return Dependence("call", ())
        return self._either.dependence(calls[0], result)

    def takes_more_elements(self, finding: Finding) -> bool:
        """Whether one run has more of an input, along an axis that may reach the outputs that both have."""
        a, b = finding.calls
        dependence = self.dependence(finding.calls, finding.name)
        return any(
            len(ours.shape) != len(theirs.shape)
            or any(ours.shape[axis] != theirs.shape[axis] for axis in dependence.mixed_axes(ours))
            for ours in a.inputs
            if (theirs := b.input(ours.name))
        )

    def differ_in_float64(self, finding: Finding) -> bool | None:
        """Returns None if that cannot be tried."""
        a, b = finding.calls
        wide = self._shared_parts(finding, [it.in_float64(call, finding.name) for it, call in self._makers(finding)])
        if not (wide and finding.gap):
            return None
        gap = Gap.between(*wide)
        if a.float_dtypes != b.float_dtypes:  # one call's inputs are the other's, rounded
            return None if replace(gap, precision=finding.gap.precision).is_small else True
        scale = max(gap.scale, largest_term([a], self._store))
        return gap.largest > scale * (_OF_UNKNOWN_MAKE if a.kind is Kind.OTHER else IN_FLOAT64)

    def are_within_the_bound(self, finding: Finding) -> bool | None:
        """Whether some two orders of addition could give the two results."""
        bounds = self._shared_parts(finding, [it.bound(call, finding.name) for it, call in self._makers(finding)])
        results = bounds and self._shared_parts(finding, [call.result(finding.name) for call in finding.calls])
        if not (bounds and results):
            return None
        with np.errstate(all="ignore"):
            distance = abs(as_wide(results[0]) - as_wide(results[1]))
            return not (np.isfinite(distance) & (distance > bounds[0] + bounds[1])).any()

    def is_exact(self, side: int, call: Call) -> bool:
        """Whether it was seen to round nothing, as a product with a mask of zeros and ones does not."""
        profiler = self._own[side]
        result = call.results[0]
        if not profiler or call.kind not in (Kind.ELEMENTWISE, Kind.CAST) or len(call.results) > 1:
            return False
        wide = profiler.in_float64(call, result.name)
        narrow = self._store.get(result)
        if not wide or narrow is None or result.dtype == wide.dtype:
            return False
        return not differing(narrow, self._store.require(wide)).any()

    def _makers(self, finding: Finding) -> list[tuple[Profiler, Call]]:
        """Returns who makes each call, or nothing. A file never chooses the operator that is run."""
        a, b = finding.calls
        stand_in = self._either if (a.op, a.overload) == (b.op, b.overload) else None
        ours, theirs = (each or stand_in for each in self._own)
        return [(ours, a), (theirs, b)] if ours and theirs else []

    def _shared_parts(self, finding: Finding, tensors: Sequence[Tensor | None]) -> tuple[Array, Array] | None:
        if not (tensors and tensors[0] and tensors[1] and finding.name in finding.placements):
            return None
        return finding.placements[finding.name].parts(self._store.require(tensors[0]), self._store.require(tensors[1]))
