"""Whether a difference is shown to be more than rounding: by the widened runs, or by making its calls again.

One that stays in float64 may not be. A value can leave a widened run as a Python number, or come into it rounded. And
two differences can undo each other but for rounding, as when a batch norm is folded into the weights before it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.runs.privacy import is_hidden
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind, Tensor
from fprev.studies.runs.kernels.profiling import Profiler
from fprev.studies.runs.locating import Located
from fprev.studies.runs.matching.comparing import other_arguments, other_constants
from fprev.studies.runs.matching.findings import Finding, Where
from fprev.studies.runs.matching.pairing import without_numbers
from fprev.studies.runs.remaking import Remade
from fprev.studies.runs.sides.opening import RecordedSide, RunSide
from fprev.studies.runs.tensors.gaps import IN_FLOAT64, Gap, as_wide, differing, precision_of, scale_of
from fprev.targets.tracing import Dependence

#: No rounding, even to bfloat16, moves a constant by this share of itself, or a tensor by this share of its largest.
_OTHER_CONSTANT = 2.0**-5
_OTHER_VALUES = 2.0**-4
#: Of its largest value. A weight that is computed as a model loads may differ by less, between two processors.
_OTHER_WEIGHT = 2.0**-18
#: Of the largest result. An operator of unknown make may round to float32 inside, whatever it is given.
_OF_UNKNOWN_MAKE = 2.0**-10


class Faults:
    """What the runs as a whole allow one finding to show."""

    def __init__(self, located: Located, store: Store) -> None:
        self._store = store
        self.has_calls = any(located.matching.calls)
        self.has_opaque_code = any(each.has_opaque_code for each in located.baselines)
        wide = located.wide
        # If forcing the findings leaves no difference, then no choice that rounding tipped is behind it.
        are_proved = located.matching.outputs_meet
        self._outputs_are_far = bool(wide and wide.are_far and (are_proved or not wide.has_close_choice))
        self.outputs_agree = bool(wide and wide.agree)
        sites = len(_sites(located.matching.findings))
        are_near = all(each.same or not each.gap or each.gap.is_small for each in located.outputs)
        # Another runtime's constants are only guessed in float64, so one site may be all that is left of two.
        calls = (call for each in located.matching.findings for call in (each.a, each.b, *chain(*each.stretches)))
        is_alone = sites == 1 and all(call.runtime == "aten" for call in calls if call)
        do_not_cancel = (wide.are_large or is_alone) if wide else (not are_near or sites <= 1)
        #: Otherwise a finding may be of calls that were wrongly paired, or that do not matter.
        self.can_be_shown = self._outputs_are_far or (are_proved and do_not_cancel and not self.outputs_agree)

    def is_shown(self, finding: Finding, calls: Sequence[Call]) -> bool:
        """Whether wide values that differ after these calls are shown to be more than rounding."""
        if not self.can_be_shown or not (gap := finding.wide_gap):
            return False
        if gap.precision is None:
            return True
        scale = max(gap.scale, _largest_term(calls, self._store))
        as_narrow = replace(gap, precision=_narrowest(finding, gap, calls), scale=scale)
        if _has_other_argument(finding, calls):
            return True
        if not all(call.is_widened for call in calls):
            has_one_dtype = len({call.results[0].dtype for call in calls}) == 1
            return has_one_dtype and as_narrow.relative > _OTHER_VALUES
        return self._outputs_are_far or not as_narrow.is_tiny

    def is_other_given(self, finding: Finding, ours: Tensor | None, theirs: Tensor | None) -> bool:
        """Whether a given is shown to be another. An input may hold much rounding, as a cache that was filled does."""
        gap = finding.wide_gap or finding.gap
        if not self.can_be_shown:
            return False
        if not gap or gap.precision is None:
            return gap is not None or bool(ours and not ours.is_float)
        if not (ours and theirs and ours.is_weight):
            return gap.relative > _OTHER_VALUES
        least = _OTHER_WEIGHT if ours.dtype == theirs.dtype else 2.0 ** (1 - _narrowest(finding, gap, []))
        return gap.relative > least


def _largest_term(calls: Sequence[Call], store: Store) -> float:
    """Returns the largest input of those that add. Results that cancel are small beside this, and their errors not."""
    adding = (call for call in calls if call.kind in (Kind.SUM, Kind.OTHER))
    arrays = (store.get(each) for call in adding for each in call.inputs if each.is_float and not each.is_weight)
    return max((scale_of(each) for each in arrays if each is not None), default=0)


def _sites(findings: Sequence[Finding]) -> set[object]:
    """Returns where the runs compute other things. One module in every layer counts once."""
    sites: set[object] = set()
    for finding in findings:
        may_be_rounding = finding.is_rounding or (finding.is_rounding is None and not finding.is_far)
        if may_be_rounding or finding.where is Where.REARRANGED:
            continue
        calls = [*finding.stretches[1], *finding.stretches[0]] if finding.where is Where.STRETCH else []
        call = calls[0] if calls else finding.b
        if finding.where is Where.OUTSIDE and call:
            sites.add((call.module, finding.name))
        else:
            sites.add(call and (without_numbers(call.module) or call.family))
    return sites


def _narrowest(finding: Finding, gap: Gap, calls: Sequence[Call]) -> int:
    precisions = [precision_of(call.results[0].dtype) for call in calls]
    return min(filter(None, (gap.precision, finding.gap.precision if finding.gap else None, *precisions)))


def _has_other_argument(finding: Finding, calls: Sequence[Call]) -> bool:
    a, b = finding.a, finding.b
    if not (a and b) or list(calls) != [a, b]:
        return False
    if constants := other_constants(a, b):
        return any(abs(x - y) > _OTHER_CONSTANT * max(abs(x), abs(y)) for x, y in constants)
    # One run may give a number as a tensor, and a whole number may be a size.
    return any(all(isinstance(call.argument(name), bool | str) for call in calls) for name in other_arguments(a, b))


class Reruns:
    """Makes a finding's calls again. A recorded one is made by the live side, on the recording's tensors."""

    def __init__(self, pair: Sequence[RunSide], store: Store, remade: Remade | None) -> None:
        self._remade = remade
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
        scale = max(gap.scale, _largest_term([a], self._store))
        return gap.largest > scale * (_OF_UNKNOWN_MAKE if a.kind is Kind.OTHER else IN_FLOAT64)

    def are_within_the_bound(self, finding: Finding) -> bool | None:
        """Whether some two orders of addition could give the two results."""
        makers = self._makers(finding)
        if makers and (remade := self._remade):
            profiler, call = makers[remade.number]
            makers[remade.number] = profiler, call.on_the_machine_of(remade.calls.get(call.index, call))
        bounds = self._shared_parts(finding, [it.bound(call, finding.name) for it, call in makers])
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
