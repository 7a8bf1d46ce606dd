"""Why two kernels differ, from each side's profile of its own."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from fprev.analysis.compare.diff import Diff, diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.outcome import in_order
from fprev.model.causes import Cause
from fprev.model.runs.profile import Profile, Repeat
from fprev.model.runs.trace import Call, Kind
from fprev.model.summation.inner import Stage
from fprev.studies.runs.causes.by_formulas import FormulaComparison
from fprev.studies.runs.causes.notes import VAGUE, because, replay_text
from fprev.studies.runs.kernels.profiling import Scope
from fprev.studies.runs.matching.findings import Finding
from fprev.studies.runs.report import Proof, Source
from fprev.studies.runs.sides.opening import RecordedSide, RunSide, spec_of
from fprev.studies.runs.tensors.gaps import precision_of
from fprev.studies.runs.tensors.placing import Placement

#: Statistics that are narrower than float32 may agree only because they were rounded.
_TELLING_PRECISION = 24
_SUMS: dict[str, str] = {
    Stage.SCORES: "query times key",
    Stage.WEIGHTS: "the softmax's sum",
    Stage.VALUES: "softmax times value",
}


class SpecComparison:
    def __init__(self, pair: Sequence[RunSide]) -> None:
        self._pair = pair
        self._has_a_recording = any(isinstance(each, RecordedSide) for each in pair)
        spec = cache(lambda side, key: spec_of(pair[side], key))
        self._diff = cache(lambda a, b: diff(spec(0, a), spec(1, b)))
        self._formulas = FormulaComparison(pair, spec, self._diff)

    def source(self, finding: Finding, source: Source) -> Source:
        """Returns the source of calls that were seen to differ."""
        call = finding.calls[0]
        if found := self._formulas.source(finding, source):
            return found
        if not (profiles := self._profiles(finding)):
            return _unexplained(source, "the recording was made without causes")
        for name, profile in zip("AB", profiles, strict=True):
            if profile.repeat is Repeat.VARIES or profile.refusal is Cause.NONDETERMINISTIC:
                note = f"on the same inputs, {name}'s call gives other bits each time"
                return because(source, [Difference.NONDETERMINISTIC], note)
        if call.kind is not Kind.ELEMENTWISE and any(each.repeat is Repeat.OTHER for each in profiles):
            note = "it gives other bits outside its run, or cannot be made there, so it cannot be probed"
            return _unexplained(source, note)
        if found := self._by_specs(finding, profiles, source) or _by_kind(call, finding.results, profiles, source):
            return _with_hidden_stages(found, profiles) if call.kind is Kind.ATTENTION else found
        return _unexplained(source, profiles[0].reason or profiles[1].reason or "on test inputs the two calls agree")

    def if_they_differ(self, finding: Finding, source: Source) -> Source | None:
        """Returns the source of calls whose inputs differed too, if their specs or fixed inputs show one."""
        if found := self._formulas.source(finding, source):
            return found
        profiles = self._profiles(finding)
        if not profiles or any(each.repeat is not Repeat.SAME for each in profiles):
            return None
        forms = [[(each.shape, each.dtype) for each in call.inputs] for call in finding.calls]
        # Masks and indices keep their real values, and samples compare only if those agree.
        if forms[0] != forms[1] or profiles[0].constants != profiles[1].constants:
            return None
        ours, theirs = (each.samples for each in profiles)
        results = [name for name in ours if name in theirs and ours[name] != theirs[name]]
        if (found := self._by_specs(finding, profiles, source)) or not results:
            return found
        found = _by_kind(finding.calls[0], results, profiles, source)
        return found or _unexplained(source, "it gives other bits on fixed inputs")

    def _profiles(self, finding: Finding) -> list[Profile] | None:
        first = finding.calls[0]
        result = first.results[0].name if first.kind in (Kind.ATTENTION, Kind.NORM) else finding.name
        focus = finding.gap.last if finding.gap and result == finding.name and not self._has_a_recording else None
        found = []
        for side, call, letter in zip(self._pair, finding.calls, "ab", strict=True):
            if isinstance(side, RecordedSide):
                profile = side.recording.profiles.get(f"{call.index}:{result}")
            else:
                shared = {name: getattr(placement, letter) for name, placement in finding.placements.items()}
                scope = Scope(result, shared, focus, _pair_by_index(finding), self._has_a_recording)
                profile = side.profiler.profile(call, scope)
            if not profile:
                return None
            found.append(profile)
        return found

    def _by_specs(self, finding: Finding, profiles: Sequence[Profile], source: Source) -> Source | None:
        a, b = profiles
        found = None
        share = 1.0
        if a.spec and b.spec and (a.shape == b.shape or _pair_by_index(finding)):
            found = _from_diffs([("", self._diff(a.spec, b.spec))], source)
        if not found:  # then one tile of each must do
            stages = [stage for stage in a.trees if stage in b.trees]
            found = _from_diffs([(stage, self._diff(a.trees[stage], b.trees[stage])) for stage in stages], source)
            share = min(a.outputs_checked, b.outputs_checked) / max(1, math.prod(a.shape))
        if a.shape != b.shape:
            return found
        have_one_input = a.operands == b.operands or (a.numbers and a.numbers == b.numbers)
        if share and found and source.observed and not have_one_input:
            return None  # then it may be the inputs that differ
        if share and found and found.diff:
            return replace(found, proof=Proof.REPLAY, note=replay_text(found.diff, share))
        has_another_exponential = a.exponentials and b.exponentials and a.exponentials != b.exponentials
        if not has_another_exponential or (found and Difference.FUNCTION in found.causes):
            return found
        found = found or replace(source, proof=Proof.RUN)
        note = "; ".join(filter(None, [found.note, "its exponential differs, where no order can change the sum"]))
        return replace(found, causes=(*found.causes, Difference.FUNCTION), note=note)


def _pair_by_index(finding: Finding) -> bool:
    """Whether outputs with one index are the same in both calls, as a diff takes them to be."""
    leading = Placement.leading(*(call.result(finding.name).shape for call in finding.calls))
    return finding.placements.get(finding.name, leading) == leading


def _unexplained(source: Source, note: str) -> Source:
    return replace(source, causes=(Difference.UNKNOWN,), note=note)


def _from_diffs(diffs: Iterable[tuple[str, Diff]], source: Source) -> Source | None:
    if not (telling := [(stage, found) for stage, found in diffs if set(found.causes) - VAGUE]):
        return None
    causes = in_order({cause for _, found in telling for cause in found.causes} - VAGUE)
    stages = [
        f"in {_SUMS.get(stage, f'the {stage}')}: {', '.join(in_order(set(it.causes) - VAGUE))}"
        for stage, it in telling
        if stage
    ]
    best = max((found for _, found in telling), key=lambda found: Difference.ORDER in found.causes)
    return replace(source, causes=causes, diff=best, note="; ".join(stages) or None, proof=Proof.SPECS)


def _with_hidden_stages(source: Source, profiles: Sequence[Profile]) -> Source:
    if not (hidden := [stage for stage in Stage if any(stage not in each.trees for each in profiles)]):
        return source
    sums = " or ".join(_SUMS[stage] for stage in hidden)
    return replace(source, note=f"{source.note}; fprev could not find the order of {sums}, which may differ too")


def _by_kind(call: Call, results: Sequence[str], profiles: Sequence[Profile], source: Source) -> Source | None:
    """Returns the cause that follows from the kind of call, and from which of its ``results`` differ."""
    if call.kind is Kind.ELEMENTWISE:
        return because(source, [Difference.FUNCTION], "it has no sum: the function itself gives other bits")
    if call.kind is not Kind.NORM or not (statistics := call.results[1:]):
        return None
    if any(each.name in results for each in statistics):
        note = "its mean or variance differs. In Welford's running update, fprev cannot tell order from FMA"
        is_welford = any(each.refusal is Cause.WELFORD for each in profiles)
        return because(source, [Difference.METHOD], note) if is_welford else None
    if any(precision_of(each.dtype) < _TELLING_PRECISION for each in statistics):
        return None
    return because(source, [Difference.FUNCTION], "its mean and variance agree, so the step that applies them differs")
