"""From the shortest lengths up: guess a regime from what was revealed, find its end, and try to break it."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from fprev.analysis.plans.example import Example
from fprev.analysis.plans.learning import Learner
from fprev.analysis.plans.programs import around
from fprev.analysis.plans.reading import plan_of
from fprev.inputs.lengths import first_lengths, hard_lengths, period_of
from fprev.model.causes import Cause
from fprev.model.errors import UnexplainedError
from fprev.model.plans.plan import Cases, PlanProgram
from fprev.model.problem.domain import Domain
from fprev.model.rules.rule import Regime
from fprev.model.spec.spec import Spec
from fprev.studies.rules.trials import Trials

_MOST_REGIMES, _MOST_SHORT_IN_A_ROW, _MOST_GUESSES, _PATIENCE = 24, 8, 40, 10
#: That give the same trees, and may differ in their arithmetic.
_MOST_PLANS = 4
#: A regime of fewer lengths only lists them, and so is no sign of a rule.
_SHORT = 16
#: A target need not have a spec at the first few lengths.
_LATEST_START = 32


class Search:
    def __init__(self, trials: Trials, up_to: int, random: np.random.Generator) -> None:
        self._trials, self._up_to, self._random, self._learner = trials, up_to, random, Learner(up_to)
        self.regimes: list[Regime] = []
        self.domain: Domain | None = None

    def run(self) -> UnexplainedError | None:
        """Gives the reason for which the regimes end early, if they do."""
        self._reveal_first()
        samples = self._trials.samples
        start = next((n for n in sorted(samples) if samples[n].spec and n <= _LATEST_START), 1)
        while start <= self._up_to:
            try:
                self.regimes.append(self._regime_from(start))
            except UnexplainedError as error:
                return self._ended(UnexplainedError(f"at n = {start:,}, {error}", cause=error.cause))
            self._learner.shorter = Cases(*zip(*((it.last, it.program.plan) for it in self.regimes), strict=True))
            start = self.regimes[-1].last + 1
            if start <= self._up_to and self._has_no_pattern():
                return self._ended(None)
        return None

    def _has_no_pattern(self) -> bool:
        recent = self.regimes[-_MOST_SHORT_IN_A_ROW:]
        return len(self.regimes) >= _MOST_REGIMES or sum(map(_is_short, recent)) == _MOST_SHORT_IN_A_ROW

    def _ended(self, error: UnexplainedError | None) -> UnexplainedError:
        while self.regimes and _is_short(self.regimes[-1]):
            self.regimes.pop()
        start = self.regimes[-1].last + 1 if self.regimes else 1
        problem = f"from n = {start:,} on, its order changes with the length in a way that no plan states"
        return error or UnexplainedError(problem, cause=Cause.NO_RULE)

    def _reveal_first(self) -> None:
        failures = 0
        for n in first_lengths(self._up_to):
            sample = self._trials.reveal(n)
            failures = 0 if sample.spec else failures + 1
            if failures > 2 and n > 4:
                return
            # Lanes need not come in powers of two.
            if sample.spec and _LATEST_START < n < self._up_to and (plan := plan_of(sample.example)):
                period = period_of(plan)
                if period & (period - 1) and 2 * period <= n:
                    self._trials.reveal(n - (n + 1) % period)

    def _regime_from(self, first: int) -> Regime:
        if problem := self._trials.reveal(first).problem:
            raise problem
        for multiple in (64, 512):
            self._trials.reveal(min(self._up_to, first + (-first - 1) % multiple))
        ceiling = self._up_to
        for guess in range(1, _MOST_GUESSES + 1):
            program, last = self._longest_from(first, ceiling)
            if guess % _PATIENCE == 0:  # it may fit its longest samples by chance
                ceiling = max(first, last // 2)
            assert self.domain
            holds = partial(self._trials.holds, program, self.domain)
            beyond = min((n for n in self._trials.samples if n > last), default=self._up_to + 1)
            # A guess that is wrong within its own samples is not worth following further.
            wrong = next((n for n in self._hard(program, first, last, are_cheap=True) if not holds(n)), None)
            if wrong is None:
                last = max([last, *(n for n in self._trials.passed(program) if n < beyond)])
                while beyond - last > 1:
                    middle = (last + beyond) // 2
                    last, beyond = (middle, beyond) if holds(middle) else (last, middle)
                wrong = beyond if beyond <= self._up_to and beyond not in self._trials.samples else None
            wrong = wrong or next((n for n in self._hard(program, first, last) if not holds(n)), None)
            if wrong is None:
                return Regime(first, last, program)
            if wrong in self._trials.samples:
                raise UnexplainedError(f"its own spec for {wrong:,} terms fails new checks", cause=Cause.NO_RULE)
            self._trials.reveal(wrong)
        raise UnexplainedError("each guess at a plan fails at some new length", cause=Cause.NO_RULE)

    def _hard(self, program: PlanProgram, first: int, last: int, are_cheap: bool = False) -> list[int]:
        last = min(last, 4 * first + 1000) if are_cheap else last
        lengths = hard_lengths(program.plan, first, last, self._random)
        return lengths[:: max(1, len(lengths) // 8)] if are_cheap else lengths

    def _longest_from(self, first: int, ceiling: int) -> tuple[PlanProgram, int]:
        """Long samples are tried first, since they show the loops that short ones never repeat."""
        specs: dict[Example, Spec] = {}
        for n, sample in sorted(self._trials.samples.items()):
            if n > ceiling or (n >= first and not sample.spec):
                break
            if n >= first and sample.spec:
                specs[sample.example] = sample.spec
        self.domain = self.domain or next(iter(specs.values())).domain
        examples = list(specs)
        for count in range(len(examples), 0, -1):
            for program in self._programs(examples[:count], specs):
                return program, examples[count - 1].n
        raise UnexplainedError("no plan gives its spec", cause=Cause.NO_RULE)

    def _programs(self, examples: list[Example], specs: dict[Example, Spec]) -> Iterator[PlanProgram]:
        longest = specs[examples[-1]]
        assert longest.arithmetic and self.domain
        for plan in islice(self._learner.plans(examples), _MOST_PLANS):
            program = around(plan, longest.arithmetic, longest.domain.length)
            if all(self._trials.holds(program, self.domain, each.n) for each in examples):
                yield program


def _is_short(regime: Regime) -> bool:
    return regime.last - regime.first + 1 < _SHORT
