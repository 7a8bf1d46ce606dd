"""Why two kernels differ, from each side's profile of its own."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fprev.analysis.compare.diff import Diff, diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.outcome import in_order
from fprev.model.causes import Cause
from fprev.model.runs.profile import Profile, Repeat
from fprev.model.runs.trace import Call, Kind
from fprev.model.summation.inner import Stage
from fprev.studies.runs.findings import Finding
from fprev.studies.runs.report import Proof, Source
from fprev.studies.runs.sides import RecordedSide, Side, Sides

#: These say nothing of a kernel.
_VAGUE = {Difference.SHAPE, Difference.DTYPE, Difference.UNKNOWN}


class Kernels:
    def __init__(self, sides: Sides, pair: Sequence[Side]) -> None:
        self._sides, self._pair = sides, pair
        self._has_a_recording = any(isinstance(each, RecordedSide) for each in pair)
        self._diffs: dict[tuple[str, str], Diff] = {}

    def source(self, finding: Finding, source: Source) -> Source:
        """Of calls that were seen to differ."""
        assert finding.a
        if not (profiles := self._profiles(finding, finding.name)):
            return replace(source, causes=(Difference.UNKNOWN,), note="the recording has no specs")
        for name, profile in zip("AB", profiles, strict=True):
            if profile.repeat is Repeat.VARIES or profile.refusal is Cause.NONDETERMINISTIC:
                note = f"on the same inputs, {name}'s call gives other bits each time"
                return replace(source, causes=(Difference.NONDETERMINISTIC,), note=note, proof=Proof.RUN)
        if finding.a.kind is not Kind.ELEMENTWISE and any(each.repeat is Repeat.OTHER for each in profiles):
            note = "it gives other bits outside its run, or cannot be made there, so it cannot be probed"
            return replace(source, causes=(Difference.UNKNOWN,), note=note)
        if found := self._by_specs(profiles, source) or _by_kind(finding.a, finding.results, profiles, source):
            return _with_hidden_stages(found, profiles) if finding.a.kind is Kind.ATTENTION else found
        reason = next(filter(None, (each.reason for each in profiles)), "its specs show no difference")
        return replace(source, causes=(Difference.UNKNOWN,), note=reason)

    def if_they_differ(self, finding: Finding, source: Source) -> Source | None:
        """Of calls whose inputs differed too."""
        assert finding.a and finding.b
        if not (profiles := self._profiles(finding, finding.name)) or any(
            it.repeat is not Repeat.SAME for it in profiles
        ):
            return None
        ours, theirs = (each.samples for each in profiles)
        is_alike = [(it.shape, it.dtype) for it in finding.a.inputs] == [
            (it.shape, it.dtype) for it in finding.b.inputs
        ]
        # Masks and indices keep their real values, and samples compare only if those agree.
        is_alike &= profiles[0].constants == profiles[1].constants
        if not is_alike:
            return None
        results = [name for name in ours if ours[name] != theirs.get(name, ours[name])]
        found = self._by_specs(profiles, source)
        if results and not found:
            unknown = replace(source, causes=(Difference.UNKNOWN,), note="it gives other bits on fixed inputs")
            return _by_kind(finding.a, results, profiles, source) or unknown
        return found

    def _profiles(self, finding: Finding, result: str) -> list[Profile] | None:
        assert finding.a and finding.b
        if finding.a.kind in (Kind.ATTENTION, Kind.NORM):
            result = finding.a.results[0].name
        focus = finding.gap.last if finding.gap and result == finding.name and not self._has_a_recording else None
        shared = [{name: getattr(it, side) for name, it in finding.placements.items()} for side in "ab"]
        found = []
        for side, call, own in zip(self._pair, (finding.a, finding.b), shared, strict=True):
            if not (profile := side.profile(call, result, own, focus, self._has_a_recording)):
                return None
            found.append(profile)
        return found

    def _diff(self, ours: str, theirs: str) -> Diff:
        if (ours, theirs) not in self._diffs:
            self._diffs[ours, theirs] = diff(*map(self._sides.spec, self._pair, (ours, theirs)))
        return self._diffs[ours, theirs]

    def _by_specs(self, profiles: Sequence[Profile], source: Source) -> Source | None:
        a, b = profiles
        if a.reproduces and b.reproduces and a.tiles.keys() == b.tiles.keys() and a.shape == b.shape:
            keys = dict.fromkeys((str(a.tiles[tile]), str(b.tiles[tile])) for tile in a.tiles)
            found = _from_diffs([("", self._diff(*each)) for each in keys], source)
            if found and source.observed and a.operands != b.operands:
                return None  # then it may be the inputs that differ
            return found and replace(found, proof=Proof.REPLAY, note=_share_checked(a))
        found = _from_diffs([(it, self._diff(a.trees[it], b.trees[it])) for it in a.trees if it in b.trees], source)
        are_sampled_alike = a.exponentials and b.exponentials and a.shape == b.shape
        if not are_sampled_alike or a.exponentials == b.exponentials or (found and Difference.FUNCTION in found.causes):
            return found
        found = found or replace(source, proof=Proof.RUN)
        note = "; ".join(filter(None, [found.note, "its exponential differs, where no order can change the sum"]))
        return replace(found, causes=(*found.causes, Difference.FUNCTION), note=note)


def _from_diffs(diffs: Iterable[tuple[str, Diff]], source: Source) -> Source | None:
    if not (telling := [(stage, found) for stage, found in diffs if set(found.causes) - _VAGUE]):
        return None
    causes = in_order({cause for _, found in telling for cause in found.causes} - _VAGUE)
    stages = [f"in the {stage}: {', '.join(in_order(set(it.causes) - _VAGUE))}" for stage, it in telling if stage]
    best = max((found for _, found in telling), key=lambda found: Difference.ORDER in found.causes)
    return replace(source, causes=causes, diff=best, note="; ".join(stages) or None, proof=Proof.SPECS)


def _with_hidden_stages(source: Source, profiles: Sequence[Profile]) -> Source:
    if not (hidden := [stage for stage in Stage if any(stage not in each.trees for each in profiles)]):
        return source
    return replace(source, note=f"{source.note}; the order of its {' and '.join(hidden)} is hidden, and may differ too")


def _share_checked(profile: Profile) -> str | None:
    total = math.prod(profile.shape)
    return (
        None
        if profile.outputs_checked == total
        else f"about {profile.outputs_checked / total:.0%} of its outputs were replayed"
    )


def _by_kind(call: Call, results: Sequence[str], profiles: Sequence[Profile], source: Source) -> Source | None:
    """``results`` are those that differ."""
    statistics = call.results[1:] if call.kind is Kind.NORM else ()
    if call.kind is Kind.ELEMENTWISE:
        causes, note = Difference.FUNCTION, "it has no sum: the function itself gives other bits"
    elif any(each.name in results for each in statistics) and any(it.refusal is Cause.WELFORD for it in profiles):
        causes = Difference.METHOD
        note = "its mean or variance differs. Welford's method has no tree, so order and FMA cannot be told apart"
    elif statistics and all(each.name not in results and each.dtype in ("float32", "float64") for each in statistics):
        causes, note = Difference.FUNCTION, "its mean and variance agree, so the step that applies them differs"
    else:
        return None
    return replace(source, causes=(causes,), note=note, proof=Proof.RUN)
