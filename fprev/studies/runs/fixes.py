"""Changes that may make two runs agree. Each is run, and its sources are counted."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import compress
from typing import cast

from fprev.model.errors import FprevError
from fprev.model.runs.recording import Recording
from fprev.model.runs.trace import Kind
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.locating import Located, locate
from fprev.studies.runs.matching.findings import Where
from fprev.studies.runs.outputs import are_same
from fprev.studies.runs.report import TriedFix
from fprev.studies.runs.reproducing.hook import Reproduction
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides.live import LiveSide
from fprev.studies.runs.sides.opening import RunSide, Sides
from fprev.targets import registry
from fprev.targets.tracing import Hook, Results, RunStep

_REPRODUCING = "with fprev.reproduce(the recording)"
#: A call's operator, and the shapes of its inputs.
_Signature = tuple[str, tuple[tuple[int, ...], ...]]


@dataclass(frozen=True)
class _Padding:
    """How a call can be lengthened along one axis of its result."""

    inputs: Mapping[str, int]  #: each with its own axis
    axis: int
    own: int  #: its size there
    other: int  #: the size that the other run's call has


@dataclass(frozen=True)
class _PaddingHook:
    """Makes some calls on inputs that are lengthened with zeros, to at most ``size``, and cuts their results back."""

    paddings: Mapping[_Signature, _Padding]
    size: int

    def __call__(self, step: RunStep) -> Results | None:
        padding = self.paddings.get((step.operator.op, tuple(each.described.shape for each in step.inputs)))
        if not padding or padding.own >= self.size or step.writes_inputs:
            return None
        longer = {}
        for value in step.inputs:
            if (axis := padding.inputs.get(value.described.name)) is not None:
                shape = _resized(value.described.shape, axis, min(self.size, padding.other))
                longer[value.described.name] = value.copy(shape)
        (result,) = step.run(longer)
        return {result.described.name: result.copy(_resized(result.described.shape, padding.axis, padding.own))}


def _resized(shape: Sequence[int], axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


class FixTrials:
    """Tries fixes on two live sides, whose differences have been located. One may be a recording's, made again."""

    def __init__(
        self, sides: Sides, given: Sequence[Run | Recording], pair: Sequence[RunSide], located: Located
    ) -> None:
        self._sides = sides
        self._runs = [each for each in given if isinstance(each, Run)]
        self._unfixed = cast(Sequence[LiveSide], pair)
        self._located = located
        self._is_live = [isinstance(each, Run) for each in given]
        recorded = (each for each in given if isinstance(each, Recording))
        self._reproduction = next((Reproduction.of(each) for each in recorded if each.kernels), None)

    def all(self, progress: Progress | None) -> Iterator[TriedFix]:
        first, last = ({**run.settings, **run.variables} for run in (self._runs[0], self._runs[-1]))
        device = self._located.baselines[self._is_live.index(True)].device
        for fix in registry.load_backend(self._runs[0].backend).model_fixes(device):
            if any(first.get(name) != last.get(name) for name in (*fix.settings, *fix.variables)):
                continue  # making the two sides one is no fix
            if progress:
                progress(f"trying {fix}", 0)
            fixed = [
                replace(run, settings={**run.settings, **fix.settings}, variables={**run.variables, **fix.variables})
                for run in self._runs
            ]
            # With a variable, the sides run in processes that end as soon as they have answered.
            with Sides(fixed) if fix.variables else nullcontext(self._sides) as sides:
                yield self._tried(str(fix), sides, fixed)
        if self._reproduction:
            yield self._tried(_REPRODUCING, self._sides, self._runs, reproduction=self._reproduction)
        elif paddings := self._paddings():
            yield self._best_padding(paddings)

    def _tried(
        self,
        name: str,
        sides: Sides,
        runs: Sequence[Run],
        hooks: Sequence[Hook] = (),
        reproduction: Reproduction | None = None,
    ) -> TriedFix:
        try:
            pair = live = [sides.live(run, hooks, reproduction) for run in runs]
            if self._reproduction:  # the recorded machine stays as it was
                recorded = sides.live(runs[0], reproduction=replace(self._reproduction, runs_the_operators=True))
                pair = [live[0] if is_live else recorded for is_live in self._is_live]
            found = locate(pair, sides.store, self._located.shared_outputs, trusts_equal_bits=True)
            # One timing follows the other, so that both meet the same load and the same warm caches.
            is_watched = bool(hooks or reproduction)
            before = list(compress(self._unfixed, self._is_live))
            fixed, unfixed = (sum(side.seconds(is_watched) for side in each) for each in (live, before))
        except FprevError as error:
            return TriedFix(name, None, note=str(error))
        gaps = [each.gap for each in found.outputs if each.gap and each.gap.count]
        gap = max(gaps, key=lambda gap: gap.relative, default=None)
        return TriedFix(name, len(found.matching.findings), are_same(found.outputs), fixed / unfixed, found.doubt, gap)

    def _best_padding(self, paddings: Mapping[_Signature, _Padding]) -> TriedFix:
        """Returns the least size that leaves fewest sources, among the powers of two and the larger run's own."""
        least = min(each.own for each in paddings.values())
        most = max(each.other for each in paddings.values())
        tried = []
        for size in (*(2**power for power in range(most.bit_length()) if least < 2**power < most), most):
            name = f"pad the batch, so that the calls that differ have {size} rows"
            tried.append(self._tried(name, self._sides, self._runs, [_PaddingHook(paddings, size)]))
            if tried[-1].sources == 0:
                break
        return min(tried, key=lambda each: math.inf if each.sources is None else each.sources)

    def _paddings(self) -> dict[_Signature, _Padding]:
        """Returns one for the smaller call of each sum whose runs differ along a free axis."""
        found = {}
        for finding in self._located.matching.findings:
            if finding.where is not Where.CALL or finding.calls[0].kind is not Kind.SUM:
                continue
            small, large = sorted(finding.calls, key=lambda call: call.results[0].shape)
            ours, theirs = small.results[0].shape, large.results[0].shape
            free_axes = self._unfixed[0].profiler.dependence(small, finding.name).free_axes
            axis = next((it for it, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), -1)
            if axis in free_axes and len(small.results) == 1 and len(ours) == len(theirs):
                shapes = {each.name: each.shape for each in small.inputs}
                cut = free_axes[axis].items()
                inputs = {name: own for name, own in cut if name in shapes and shapes[name][own] == ours[axis]}
                found[small.op, tuple(shapes.values())] = _Padding(inputs, axis, ours[axis], theirs[axis])
        return found
