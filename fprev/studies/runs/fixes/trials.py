"""Trying each fix: both sides are run with it, and the sources that it leaves are counted."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import cast

from fprev.model.errors import FprevError
from fprev.model.runs.recording import Recording
from fprev.model.runs.trace import runtime_of
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.fixes.applying import exports, with_a_hook, with_a_switch
from fprev.studies.runs.fixes.padding import PaddingHook, paddings_for
from fprev.studies.runs.fixes.widening import WideningHook, operators_at_fault
from fprev.studies.runs.locating import Located, locate
from fprev.studies.runs.outputs import are_same
from fprev.studies.runs.report import ONLY_CHANGES_ROUNDING, TriedFix
from fprev.studies.runs.reproducing.hook import Reproduction
from fprev.studies.runs.reproducing.running import reproduce
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides.live import LiveSide
from fprev.studies.runs.sides.opening import RunSide, Sides
from fprev.targets.protocol import Fix
from fprev.targets.tracing import Hook

#: Of each run. One may meet a busy machine.
_TIMINGS = 2
_THROUGH_A_REPORT = """\
fixes = fprev.explain(a, b, try_fixes=True, causes=False).fixes  # once; a and b are your two runs
with next(fix for fix in fixes if fix.fix.startswith("pad")).applied():"""


class FixTrials:
    """Tries fixes on two live sides, whose differences have been located. One may be a recording's, made again."""

    def __init__(
        self,
        sides: Sides,
        given: Sequence[Run | Recording],
        pair: Sequence[RunSide],
        located: Located,
        progress: Progress | None,
    ) -> None:
        self._sides = sides
        self._runs = [each for each in given if isinstance(each, Run)]
        self._backend = self._runs[0].backend
        self._is_live = [isinstance(each, Run) for each in given]
        self._unfixed = list(compress(cast(Sequence[LiveSide], pair), self._is_live))
        self._called = {op for side in self._unfixed for op in side.first_run().operators}
        self._runtimes = set(map(runtime_of, self._called))
        self._located = located
        self._progress = progress
        self._unfixed_seconds = [sum(side.seconds(1) for side in self._unfixed)]
        self._recording = next((each for each in given if isinstance(each, Recording) and each.kernels), None)

    def ranked(self, is_a_bug: bool) -> tuple[TriedFix, ...]:
        """The best comes first. No change of rounding can mend a bug, so none is then tried."""
        tried = [self._with_a_switch(fix, is_hopeless=is_a_bug and not fix.mends_bugs) for fix in self._switches()]
        return tuple(sorted([*tried, *(() if is_a_bug else self._with_hooks())], key=_rank))

    def _switches(self) -> Iterator[Fix]:
        first, last = ({**run.settings, **run.variables} for run in (self._runs[0], self._runs[-1]))
        baselines = list(compress(self._located.baselines, self._is_live))
        for fix in (*self._unfixed[0].fixes(), *self._at_the_sources()):
            makes_the_sides_one = any(first.get(name) != last.get(name) for name in (*fix.settings, *fix.variables))
            is_set = fix.variables and all(fix.variables.items() <= each.environment.items() for each in baselines)
            is_beside_the_point = fix.needs and (self._called | self._runtimes).isdisjoint(fix.needs)
            if not (makes_the_sides_one or is_set or is_beside_the_point):
                yield fix

    def _at_the_sources(self) -> Iterator[Fix]:
        findings = self._located.matching.findings
        calls = [each.a for each in findings], [each.b for each in findings]
        for side, own in zip(self._unfixed, compress(calls, self._is_live), strict=True):
            yield from side.fixes_at(list(filter(None, own)))

    def _with_a_switch(self, fix: Fix, is_hopeless: bool) -> TriedFix:
        code = exports(fix.variables) or fix.code
        untried = TriedFix(str(fix), code, partial(with_a_switch, self._backend, fix), fix.holds_by_construction)
        if is_hopeless:
            return replace(untried, note=ONLY_CHANGES_ROUNDING)
        fixed = [
            replace(run, settings={**run.settings, **fix.settings}, variables={**run.variables, **fix.variables})
            for run in self._runs
        ]
        # With a variable, the sides run in processes that end as soon as they have answered.
        with Sides(fixed, opens=self._sides.opens) if fix.variables else nullcontext(self._sides) as sides:
            return self._tried(untried, sides, fixed)

    def _with_hooks(self) -> Iterator[TriedFix]:
        if recording := self._recording:
            code = 'with fprev.reproduce("the recording\'s file"):'
            untried = TriedFix("with fprev.reproduce(the recording)", code, partial(reproduce, recording), True)
            yield self._tried(untried, self._sides, self._runs, reproduction=Reproduction.of(recording))
            return
        if any(side.first_run().is_in_pieces for side in self._unfixed) or self._runtimes - {"aten"}:
            return  # a hook in a user's block reaches neither compiled code nor another runtime
        findings = self._located.matching.findings
        if paddings := paddings_for(findings, self._unfixed[0].profiler.dependence):
            yield self._best_padding(PaddingHook(paddings))
        if operators := operators_at_fault(findings):
            code = "with fprev.widened({}):".format(", ".join(f'"{each}"' for each in operators))
            yield self._with_a_hook("compute the calls that differ in float64", code, WideningHook(operators))

    def _with_a_hook(self, name: str, code: str, hook: Hook) -> TriedFix:
        untried = TriedFix(name, code, partial(with_a_hook, self._backend, hook))
        return self._tried(untried, self._sides, self._runs, [hook])

    def _best_padding(self, hook: PaddingHook) -> TriedFix:
        """Returns the least size that leaves fewest sources, among the powers of two and the larger run's own."""
        least = min(each.own_size for each in hook.paddings)
        most = max(each.size for each in hook.paddings)
        tried = []
        for size in (*(2**power for power in range(most.bit_length()) if least < 2**power < most), most):
            name = f"pad small inputs with rows of zeros, so that both runs' kernels see {size} rows"
            tried.append(self._with_a_hook(name, _THROUGH_A_REPORT, hook.to_at_most(size)))
            if tried[-1].sources == 0:
                break
        return min(tried, key=lambda each: math.inf if each.sources is None else each.sources)

    def _tried(
        self,
        fix: TriedFix,
        sides: Sides,
        runs: Sequence[Run],
        hooks: Sequence[Hook] = (),
        reproduction: Reproduction | None = None,
    ) -> TriedFix:
        if self._progress:
            self._progress(f"trying {fix.fix}", 0)
        try:
            pair = live = [sides.live(run, hooks, reproduction) for run in runs]
            if self._recording:  # the recorded machine stays as it was
                as_recorded = replace(Reproduction.of(self._recording), runs_the_operators=True)
                recorded = sides.live(runs[0], reproduction=as_recorded)
                pair = [live[0] if is_live else recorded for is_live in self._is_live]
            found = locate(pair, sides.store, self._located.shared_outputs, before_a_fix=self._located)
            cost = self._cost(live)
        except FprevError as error:
            return replace(fix, note=str(error))
        gaps = [each.gap for each in found.outputs if each.gap and each.gap.count]
        return replace(
            fix,
            sources=len(found.matching.findings),
            same=are_same(found.outputs),
            cost=cost,
            note=found.doubt,
            gap=max(gaps, key=lambda gap: gap.relative, default=None),
        )

    def _cost(self, fixed: Sequence[LiveSide]) -> float:
        """One timing follows the other, so that both meet the same load and the same warm caches."""
        seconds = sum(side.seconds(_TIMINGS) for side in fixed)
        self._unfixed_seconds.append(sum(side.seconds(1) for side in self._unfixed))
        return seconds / min(self._unfixed_seconds[-_TIMINGS:])


def _rank(fix: TriedFix) -> tuple[object, ...]:
    return fix.sources is None, not fix.same, not (fix.same and fix.holds_by_construction), fix.sources, fix.cost
