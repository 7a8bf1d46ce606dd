"""Causes where the two sides' calls are not one operator's: a fused call against its parts, or two runtimes' calls."""

from collections.abc import Sequence
from dataclasses import replace

from fprev.analysis.compare.differences import Difference
from fprev.model.runs.trace import Call, Kind
from fprev.studies.runs.causes import notes
from fprev.studies.runs.causes.by_specs import SpecComparison
from fprev.studies.runs.matching.findings import Finding, Where
from fprev.studies.runs.matching.stretches import rounding_calls
from fprev.studies.runs.report import Proof, RunCause, Source
from fprev.studies.runs.sides.live import LiveSide
from fprev.studies.runs.tensors.placing import Placement
from fprev.targets.tracing import FUSED, LOPSIDED, LOST, PARTS, WAY


def fused_calls(finding: Finding) -> list[tuple[int, Call]]:
    """Returns those at which it shows, each with the number of its side."""
    calls = [each[-1] if each else None for each in finding.stretches]
    if finding.where in (Where.CALL, Where.UNDECIDED):
        calls = [finding.a, finding.b]
    return [(side, call) for side, call in enumerate(calls) if call and call.state.get(WAY) in (FUSED, LOST)]


class CompilerCauses:
    """For two live sides, whose results meet. Calls are revealed only if it ``has_specs``."""

    def __init__(self, pair: Sequence[LiveSide], has_specs: bool) -> None:
        self._pair = pair
        self._across = SpecComparison(pair) if has_specs else None
        self._within = [SpecComparison([side, side]) for side in pair] if has_specs else None

    def of_a_fusion(self, finding: Finding) -> Source:
        fused = fused_calls(finding)
        side, call = fused[-1]
        parts = call.argument(PARTS)
        source = replace(notes.source_at(call, finding), shapes=())
        letter = "AB"[side]
        if any(each.state[WAY] == LOST for _, each in fused):
            return notes.opaque(
                notes.unknown(source, f"{letter}'s compiled kernel cannot be run on the other's values")
            )
        profiler = self._pair[side].profiler
        dependence = profiler.dependence(call, "0")
        listed = ", ".join(op.partition(".")[2] for op, _ in parts)
        # Where both are fused, what one of them does says nothing of how they differ.
        for rewrite in dependence.rewrites if len(fused) == 1 else ():
            made = rewrite.way and profiler.made_another_way(call, rewrite.way)
            if not rewrite.way or (made and made.digest == call.results[0].digest):
                op, module = parts[rewrite.part]
                named = replace(source, op=op, module=module)
                return notes.because(named, [Difference(rewrite.cause)], f"{letter}'s compiled code {rewrite.words}")
        op, module = parts[dependence.likeliest_part]
        source = replace(source, op=op, module=module)
        if any(each.argument(LOPSIDED) for _, each in fused):
            note = f"{letter}'s compiled code does {listed} in one kernel; {notes.LOPSIDED}"
            return notes.because(source, [RunCause.OPERATORS], note, None)
        if len(fused) == 1 and dependence.operands and (found := self._against_its_parts(side, call, finding, source)):
            return found
        note = f"{letter}'s compiled code does {listed} in one kernel, which rounds another way"
        if finding.is_far:
            return notes.because(source, [RunCause.OPERATORS], f"{note}; {notes.FAR}", None)
        return notes.because(source, [RunCause.OPERATORS], note)

    def _against_its_parts(self, side: int, call: Call, finding: Finding, source: Source) -> Source | None:
        """Reveals the fused call, and the same parts made one by one, which is what the other side does."""
        if not (self._within and (result := self._pair[side].profiler.made_another_way(call, PARTS))):
            return None
        in_parts = replace(call, state={**call.state, WAY: PARTS}, results=(result,))
        a, b = (in_parts, call) if side else (call, in_parts)
        return _if_proved(self._within[side].source(_as_one_call(replace(finding, gap=None), a, b), source))

    def across_runtimes(self, finding: Finding, source: Source) -> Source:
        """Reveals two runtimes' calls, if each stretch has just one that rounds. Otherwise it returns the source."""
        ours, theirs = map(rounding_calls, finding.stretches)
        if not (self._across and len(ours) == len(theirs) == 1):
            return source
        (a,), (b,) = ours, theirs
        if a.runtime == b.runtime == "aten":
            return source
        if a.kind is not b.kind or a.kind is Kind.OTHER or a.results[0].shape != b.results[0].shape:
            return source
        noun = self._pair[0].profiler.dependence(a, "0").noun
        found = _if_proved(self._across.source(_as_one_call(finding, a, b), replace(source, causes=(), note=None)))
        return replace(found, noun=noun) if found else source


def _as_one_call(finding: Finding, a: Call, b: Call) -> Finding:
    shape = a.results[0].shape
    placements = {"0": Placement.leading(shape, shape)}
    return Finding(Where.CALL, a, b, "0", finding.gap, is_rounding=True, results=("0",), placements=placements)


def _if_proved(source: Source) -> Source | None:
    return source if source.proof in (Proof.REPLAY, Proof.SPECS) or Difference.FUNCTION in source.causes else None
