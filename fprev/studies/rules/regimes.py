"""From the shortest lengths up: guess a regime from what was revealed, find its end, and try to break it."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from fprev.analysis.plans.learning import Learner
from fprev.analysis.plans.programs import around
from fprev.analysis.plans.reading import plan_of
from fprev.inputs.lengths import first_lengths, hard_lengths, period_of
from fprev.model.causes import Cause
from fprev.model.errors import UnexplainedError
from fprev.model.plans.plan import Cases, PlanProgram, Regime
from fprev.studies.rules.length_trials import Trials

#: A regime of fewer lengths only lists them, and so is no sign of a rule.
_SHORT = 16
#: Past either of these, the order follows no pattern that plans can state.
_MOST_REGIMES, _MOST_SHORT_IN_A_ROW = 24, 8
_MOST_GUESSES = 40  # for one regime. Each that fails costs a reveal
_PATIENCE = 10  # after so many, guesses keep to shorter samples, since they may fit the longest by chance
_MOST_PLANS = 4  # that give the same trees, and may differ in their arithmetic
#: A target need not have a spec at the first few lengths.
_LATEST_START = 32


class RegimeSearch:
    """Finds a target's ``regimes``, up to a length."""

    def __init__(self, trials: Trials, up_to: int, random: np.random.Generator) -> None:
        self._trials = trials
        self._up_to = up_to
        self._random = random
        self._learner = Learner(up_to)
        self.regimes: list[Regime] = []

    def run(self) -> UnexplainedError | None:
        """Returns the reason for which the regimes end early, if they do."""
        self._reveal_first()
        start = min((n for n in self._trials.samples if n <= _LATEST_START), default=1)
        while start <= self._up_to:
            recent = self.regimes[-_MOST_SHORT_IN_A_ROW:]
            if len(self.regimes) >= _MOST_REGIMES or sum(map(_is_short, recent)) == _MOST_SHORT_IN_A_ROW:
                change = "its order changes with the length in a way that no plan states"
                return UnexplainedError(f"from n = {self._drop_short_end():,} on, {change}", cause=Cause.NO_RULE)
            try:
                self.regimes.append(self._regime_from(start))
            except UnexplainedError as error:
                self._drop_short_end()
                return UnexplainedError(f"at n = {start:,}, {error}", cause=error.cause)
            self._learner.shorter = Cases(*zip(*((it.last, it.program.plan) for it in self.regimes), strict=True))
            start = self.regimes[-1].last + 1
        return None

    def _drop_short_end(self) -> int:
        """Drops any short regimes at the end, and returns the first length that is then left out."""
        while self.regimes and _is_short(self.regimes[-1]):
            self.regimes.pop()
        return self.regimes[-1].last + 1 if self.regimes else 1

    def _reveal_first(self) -> None:
        failures = 0  # in a row
        for n in first_lengths(min(self._up_to, self._trials.longest_revealed)):
            sample = self._trials.reveal(n)
            failures = 0 if sample else failures + 1
            if failures > 2 and n > 4:
                return
            # Lanes need not come in powers of two.
            if sample and _LATEST_START < n < self._up_to and (plan := plan_of(sample.example)):
                period = period_of(plan)
                if period.bit_count() > 1 and 2 * period <= n:
                    self._trials.reveal(n - (n + 1) % period)

    def _regime_from(self, first: int) -> Regime:
        trials = self._trials
        if not trials.reveal(first):
            raise trials.problems[first]
        for multiple in (64, 512):  # one short of these, a kernel runs all of its tails
            trials.reveal(min(self._up_to, first + (-first - 1) % multiple))
        ceiling = self._up_to
        for guess in range(1, _MOST_GUESSES + 1):
            program, last = self._longest_from(first, ceiling)
            if guess % _PATIENCE == 0:
                ceiling = max(first, last // 2)
            # A guess that is wrong at a few short lengths is not worth following further.
            cheap = hard_lengths(program.plan, first, min(last, 4 * first + 1000), self._random)
            wrong = self._first_failure(program, cheap[:: max(1, len(cheap) // 8)])
            if not wrong:
                last = self._end_of(program, last)
                if last < self._up_to and last + 1 not in trials.revealed:
                    wrong = last + 1  # with that length's spec, another guess may reach further
            wrong = wrong or self._first_failure(program, hard_lengths(program.plan, first, last, self._random))
            if not wrong:
                return Regime(first, last, program)
            if wrong in trials.revealed:
                raise UnexplainedError(f"its own spec for {wrong:,} terms fails new checks", cause=Cause.NO_RULE)
            trials.reveal(wrong)
        raise UnexplainedError("each guess at a plan fails at some new length", cause=Cause.NO_RULE)

    def _first_failure(self, program: PlanProgram, lengths: Iterable[int]) -> int | None:
        return next((n for n in lengths if not self._trials.holds(program, n)), None)

    def _end_of(self, program: PlanProgram, last: int) -> int:
        """The last length at which a program holds, by bisection between its last sample and the next."""
        beyond = min((n for n in self._trials.revealed if n > last), default=self._up_to + 1)
        last = max([last, *(n for n in self._trials.passed(program) if n < beyond)])
        while beyond - last > 1:
            middle = (last + beyond) // 2
            last, beyond = (middle, beyond) if self._trials.holds(program, middle) else (last, middle)
        return last

    def _longest_from(self, first: int, ceiling: int) -> tuple[PlanProgram, int]:
        """The program that gives the longest run of samples from a length on, and the last length of that run."""
        trials = self._trials
        stop = min([ceiling + 1, *(n for n in trials.problems if n >= first)])
        examples = [trials.samples[n].example for n in trials.revealed if first <= n < stop]
        while examples:
            n = examples[-1].n
            arithmetic = trials.samples[n].spec.arithmetic
            assert arithmetic
            for plan in islice(self._learner.plans(examples), _MOST_PLANS):
                program = around(plan, arithmetic, n)
                if not self._first_failure(program, (each.n for each in examples)):
                    return program, n
            examples = examples[:-1]
        raise UnexplainedError("no plan gives its spec", cause=Cause.NO_RULE)


def _is_short(regime: Regime) -> bool:
    return regime.last - regime.first + 1 < _SHORT
