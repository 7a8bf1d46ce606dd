"""From a finding to a source: what kind of difference it is, where that needs no spec."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.model.runs.trace import Call, Conduct, Kind
from fprev.studies.runs.findings import Finding, Where
from fprev.studies.runs.gaps import Gap, as_wide
from fprev.studies.runs.kernels import Kernels
from fprev.studies.runs.report import Proof, RunCause, Source
from fprev.studies.runs.sides import Side, Sides
from fprev.targets.tracing import Anatomy

_MOST_NAMED = 4
#: Of the largest result: far above what float64's own rounding gives.
_IN_FLOAT64 = 2.0**-30
_RANDOM = "it draws random numbers; is the model in training mode, or are weights made with no seed?"
_FAR = "it is far larger than rounding usually is"


class Judge:
    def __init__(self, sides: Sides, pair: Sequence[Side], conducts: Sequence[Conduct], with_specs: bool) -> None:
        self._store, self._pair, self._conducts = sides.store, pair, conducts
        self._kernels = Kernels(sides, pair) if with_specs else None

    def source(self, finding: Finding, counts: tuple[int, int]) -> Source | None:
        """None if the finding stays undecided."""
        shown = _telling_call(*finding.stretches) or finding.a
        shapes = tuple(tuple(each.shape for each in call.inputs) for call in (finding.a, finding.b) if call)
        source = Source(
            shown.op if shown else "return", shown.module if shown else "", (), gap=finding.gap, shapes=shapes
        )
        if finding.a and finding.b and finding.where in (Where.CALL, Where.UNDECIDED):
            anatomy = self._pair[0].anatomy(finding.a, finding.name) or self._pair[1].anatomy(finding.b, finding.name)
            source = replace(source, noun=anatomy.noun if anatomy else source.noun)
            if finding.where is Where.UNDECIDED:
                return self._undecided(finding, finding.a, finding.b, source)
        for name, conduct, call, count in zip("AB", self._conducts, (finding.a, finding.b), counts, strict=True):
            if (call.index if call else count) in conduct.unsteady:
                return _because(source, [Difference.NONDETERMINISTIC], f"{name} gives other bits here from run to run")
        if finding.a and finding.b and finding.where is Where.CALL:
            source = self._of_a_call(finding, finding.a, finding.b, source, anatomy)
            is_stuck = Difference.UNKNOWN in source.causes and anatomy and anatomy.advice
            return replace(source, note=f"{source.note}. {anatomy.advice}") if anatomy and is_stuck else source
        return _between_calls(finding, source)

    def _undecided(self, finding: Finding, a: Call, b: Call, source: Source) -> Source | None:
        source = replace(source, observed=False, gap=None)
        if found := _at_a_glance(a, b, source):
            return found
        if not self._kernels or a.kind is Kind.MOVE or _other_arguments(a, b):
            return None
        return self._kernels.if_they_differ(finding, source)

    def _of_a_call(self, finding: Finding, a: Call, b: Call, source: Source, anatomy: Anatomy | None) -> Source:
        arguments, unshared = _other_arguments(a, b), _unshared_inputs(a, b, anatomy)
        if found := _at_a_glance(a, b, source):
            may_hide_more = Difference.PRECISION in found.causes and finding.is_far and (arguments or unshared)
            return (
                self._if_other_values(finding, a, b, source, arguments, unshared) if may_hide_more else None
            ) or found
        if a.kind is Kind.MOVE:
            return _because(source, [RunCause.INPUTS], arguments or "it copies elements that only one run gives it")
        # A replay is the better proof, but other kinds have none, and then a reveal would be wasted.
        by_specs = self._kernels.source(finding, source) if self._kernels and a.kind in (Kind.SUM, Kind.OTHER) else None
        if by_specs and Difference.NONDETERMINISTIC in by_specs.causes:
            return by_specs
        if (arguments or unshared) and (found := self._if_other_values(finding, a, b, source, arguments, unshared)):
            return found
        if by_specs and by_specs.proof is Proof.REPLAY:
            return by_specs
        if a.kind is Kind.SUM and by_specs and (found := self._if_beyond_the_bound(finding, a, b, source)):
            return found
        if not self._kernels:
            return source
        found = by_specs or self._kernels.source(finding, source)
        if finding.is_far and Difference.NONDETERMINISTIC not in found.causes:
            return replace(source, causes=(Difference.UNKNOWN,), note=_FAR)
        return found

    def _if_other_values(
        self, finding: Finding, a: Call, b: Call, source: Source, arguments: str | None, unshared: Sequence[str]
    ) -> Source | None:
        """Rounding all but vanishes in float64. A difference that stays is in what the two calls compute."""
        wide = [side.in_float64(call, finding.name) for side, call in zip(self._pair, (a, b), strict=True)]
        if not (wide[0] and wide[1] and finding.gap and finding.gap.precision):
            # With equal shapes, an argument that differs is no size.
            return _because(source, [RunCause.INPUTS], arguments) if arguments and _are_alike(a, b) else None
        gap = finding.placements[finding.name].gap(self._store.require(wide[0]), self._store.require(wide[1]))
        scale = max(gap.scale, self._largest_input(a) if a.kind is Kind.SUM else 0)
        # An operator of unknown make may round to float32 inside, whatever it is given.
        if (
            gap.largest <= scale * (2.0**-10 if a.kind is Kind.OTHER else _IN_FLOAT64)
            or gap.largest < finding.gap.largest / 4
        ):
            return None
        why = arguments or _why_other_elements(a, unshared)
        is_beyond = gap.relative > 2.0 ** (2 - finding.gap.precision)
        causes = [RunCause.NOT_ROUNDING] * is_beyond + [RunCause.INPUTS] * (not is_beyond or _are_alike(a, b))
        return _because(source, causes, f"{why}; the results differ in float64 too")

    def _largest_input(self, call: Call) -> float:
        """Results that cancel are small beside their rounding errors."""
        arrays = (self._store.get(each) for each in call.inputs if each.is_float and not each.is_weight)
        return max((Gap.between(it, np.zeros_like(it)).scale for it in arrays if it is not None), default=0)

    def _if_beyond_the_bound(self, finding: Finding, a: Call, b: Call, source: Source) -> Source | None:
        bounds = [side.bound(call, finding.name) for side, call in zip(self._pair, (a, b), strict=True)]
        if not (bounds[0] and bounds[1]):
            return None
        placement, get = finding.placements[finding.name], self._store.require
        ours, theirs = map(as_wide, placement.parts(get(a.result(finding.name)), get(b.result(finding.name))))
        with np.errstate(all="ignore"):
            is_beyond = np.isfinite(ours - theirs) & (
                abs(ours - theirs) > sum(placement.parts(get(bounds[0]), get(bounds[1])))
            )
        if not is_beyond.any():
            return None
        return _because(
            source, [RunCause.NOT_ROUNDING], "the results are further apart than any two orders can put them"
        )


def _why_other_elements(call: Call, unshared: Sequence[str]) -> str:
    if call.kind is Kind.ELEMENTWISE:
        return "its inputs line up another way in each run, as when positions are shifted"
    usual = "a batch norm is in training mode" if call.arguments.get("training") == "true" else "padding is not masked"
    return f"it takes in elements of {', '.join(unshared)} that only one run has, as when {usual}"


def _telling_call(ours: Sequence[Call], theirs: Sequence[Call]) -> Call | None:
    """Of two stretches: the last call whose operator the other lacks, if there is one."""
    common = {call.op for call in ours} & {call.op for call in theirs}
    calls = [*reversed(ours), *reversed(theirs)]
    return next((call for call in calls if call.op not in common), calls[0] if calls else None)


def _because(source: Source, causes: Sequence[str], note: str) -> Source:
    return replace(source, causes=tuple(causes), note=note, proof=Proof.RUN)


def _at_a_glance(a: Call, b: Call, source: Source) -> Source | None:
    if a.kind is Kind.RANDOM or b.kind is Kind.RANDOM:
        return _because(source, [RunCause.RANDOM], _RANDOM) if source.observed else None
    dtypes = [list(dict.fromkeys(it.dtype for it in (*call.inputs, *call.results) if it.is_float)) for call in (a, b)]
    if set(dtypes[0]) != set(dtypes[1]):
        return _because(source, [Difference.PRECISION], "A works in {}, and B in {}".format(*map(" and ".join, dtypes)))
    return None


def _other_arguments(a: Call, b: Call) -> str | None:
    def shown(text: str) -> str:
        return "a tensor" if text.startswith('{"tensor"') else text.replace("null", "None")

    names = [name for name in a.arguments if a.arguments[name] != b.arguments.get(name, a.arguments[name])]
    names = [name for name in names if name not in ("device", "size")]
    return (
        "; ".join(f"{it} is {shown(a.arguments[it])} in A, and {shown(b.arguments[it])} in B" for it in names) or None
    )


def _are_alike(a: Call, b: Call) -> bool:
    return [each.shape for each in a.inputs] == [each.shape for each in b.inputs]


def _unshared_inputs(a: Call, b: Call, anatomy: Anatomy | None) -> list[str]:
    """Those of which one run has more, along an axis that may reach the outputs that both have."""
    found = []
    for ours in a.inputs:
        theirs = b.input(ours.name)
        if theirs and ours.shape != theirs.shape:
            free = {inputs.get(ours.name) for inputs in anatomy.free_axes.values()} if anatomy else set()
            pairs = enumerate(zip(ours.shape, theirs.shape, strict=False))
            if len(ours.shape) != len(theirs.shape) or any(x != y and axis not in free for axis, (x, y) in pairs):
                found.append(ours.name)
    return found


def _between_calls(finding: Finding, source: Source) -> Source:
    what = f"its input {finding.name}" if finding.a else f"the output {finding.name}".rstrip()
    if finding.where is Where.OUTSIDE:
        tensor = finding.a and finding.a.input(finding.name)
        if tensor and tensor.is_weight:
            what = f"the weight {tensor.parameter or 'that is ' + what}"
        return _because(source, [RunCause.INPUTS], f"{what} differs")
    if finding.where is Where.STRETCH:
        ours, theirs = map(_listed, finding.stretches)
        note = f"A calls {ours}, where B calls {theirs}"
        if ours == theirs:
            note = f"both call {ours}, on other values"
        if any(call.kind is Kind.RANDOM for calls in finding.stretches for call in calls):
            return _because(source, [RunCause.OPERATORS, RunCause.RANDOM], f"{note}; {_RANDOM}")
        is_large = finding.gap and not finding.gap.is_tiny
        return _because(source, [RunCause.OPERATORS], f"{note}; {_FAR}" if is_large else note)
    if finding.where is Where.VIEWS and finding.is_far:
        note = f"{what} is other elements of an earlier result, or was changed out of sight"
        return _because(source, [RunCause.INPUTS], note)
    note = f"{what} was written where fprev cannot see, as in a compiled region, an extension or NumPy"
    return replace(source, causes=(Difference.UNKNOWN,), note=note)


def _listed(calls: Sequence[Call]) -> str:
    names = [call.op.removeprefix("aten.") for call in calls]
    shown = names if len(names) <= _MOST_NAMED else [*names[:2], f"{len(names) - 3} more", names[-1]]
    return ", ".join(shown) or "nothing that fprev can see"
