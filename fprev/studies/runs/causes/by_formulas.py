"""Why two calls of a function differ, from formulas that give each side's real outputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fprev.analysis.compare.diff import Diff
from fprev.analysis.compare.outcome import in_order
from fprev.model.runs.trace import Call
from fprev.model.spec.spec import Spec
from fprev.studies.runs.causes.notes import VAGUE, replay_text
from fprev.studies.runs.kernels.profiling import CallFormula, Replayed
from fprev.studies.runs.matching.findings import Finding
from fprev.studies.runs.report import Proof, Source
from fprev.studies.runs.sides.opening import RecordedSide, RunSide


class FormulaComparison:
    """``spec`` gives a side's spec by its key, and ``search`` the diff of two keys."""

    def __init__(self, pair: Sequence[RunSide], spec: Callable[[int, str], Spec], search: Callable[..., Diff]) -> None:
        self._pair = pair
        self._spec = spec
        self._search = search

    def source(self, finding: Finding, source: Source) -> Source | None:
        """Returns None unless both calls have formulas, and those show a cause."""
        if any(isinstance(each, RecordedSide) for each in self._pair):
            return self._with_a_recording(finding, source)
        return self._on_real_inputs(finding, source) if source.observed else None

    def _on_real_inputs(self, finding: Finding, source: Source) -> Source | None:
        from fprev.analysis.compare.formulas.on_inputs import diff_on

        if not (finding.gap and (placement := finding.placements.get(finding.name))):
            return None
        replayed: list[Replayed] = []
        for side, call, letter in zip(self._pair, finding.calls, "ab", strict=True):
            assert not isinstance(side, RecordedSide)
            shared = {name: getattr(each, letter) for name, each in finding.placements.items()}
            if not (own := side.profiler.replayed(call, finding.name, shared, finding.gap.last)):
                return None
            replayed.append(own)
        a, b = replayed
        specs = self._spec(0, a.key), self._spec(1, b.key)
        share = min(a.share, b.share)
        if not (specs[0].formula and specs[1].formula):
            return _proved(source, self._search(a.key, b.key), share) if placement.a == placement.b else None
        _, ours, theirs = np.intersect1d(a.numbers, b.numbers, return_indices=True)
        found = diff_on(specs, (a.operands, b.operands), (a.outputs[ours], b.outputs[theirs]))
        return _proved(source, found, share)

    def _with_a_recording(self, finding: Finding, source: Source) -> Source | None:
        """A recording lacks the inputs, so the formulas are searched for a difference."""
        forms = [[(each.shape, each.dtype) for each in call.inputs] for call in finding.calls]
        if forms[0] != forms[1]:
            return None
        formulas = {}
        # A live side reveals nothing that the recording has no formula for.
        for number in sorted(range(2), key=lambda each: not isinstance(self._pair[each], RecordedSide)):
            if not (formula := _of_the_first_result(self._pair[number], finding.calls[number])):
                return None
            formulas[number] = formula
        a, b = formulas[0], formulas[1]
        found = _proved(source, self._search(a.key, b.key), min(a.share, b.share))
        is_of_the_first = finding.name == finding.calls[0].results[0].name
        return found if is_of_the_first or not found else replace(found, proof=Proof.SPECS)


def _of_the_first_result(side: RunSide, call: Call) -> CallFormula | None:
    result = call.results[0]
    if not isinstance(side, RecordedSide):
        return side.profiler.formula(call)
    profile = side.recording.profiles.get(f"{call.index}:{result.name}")
    if not (profile and profile.formula):
        return None
    return CallFormula(profile.formula, profile.outputs_of_formula / max(1, result.size))


def _proved(source: Source, found: Diff, share: float) -> Source | None:
    if not (causes := in_order(set(found.causes) - VAGUE)):
        return None
    return replace(source, causes=causes, diff=found, note=replay_text(found, share), proof=Proof.REPLAY)
