"""`fprev check`: is a kernel right, whatever its order?"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from fprev.analysis.accuracy.acceptance import Accuracy, Standard, judge
from fprev.analysis.accuracy.tolerance import Bounds, Declared, any_order_bound
from fprev.inputs.seeds import seeded
from fprev.inputs.whole_numbers import WholeNumbers
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT64, RESULT_DTYPES, Array, Floats, same_bits
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Operands
from fprev.model.spec.spec import Spec, claim_of
from fprev.probe.calling.caller import Caller, Progress
from fprev.probe.calling.opening import opened
from fprev.studies.hard_inputs import ORDINARY, Maker
from fprev.targets.request import Request

log = logging.getLogger(__name__)

MOST_SEEDS = 10_000
_REPEATS = 8  # of an input, to tell a race from a fault


@dataclass(frozen=True)
class Trial:
    """What one family of inputs, or one invariant, showed."""

    name: str
    passed: bool | None
    inputs: int
    share: float | None = None  #: the largest error, over its bound
    note: str | None = None
    operands: list[Array] | None = field(default=None, repr=False)  #: on which it failed


@dataclass(frozen=True)
class Check:
    domain: Domain
    standard: Standard
    trials: list[Trial]
    calls: int

    @property
    def passed(self) -> bool | None:
        """The verdict, which is None if no ordinary result could be judged."""
        if any(each.passed is False for each in self.trials):
            return False
        return any(each.passed for each in self.trials if each.name in ORDINARY) or None


def check(
    request: Request, standard: Standard, seeds: int = 3, seed: int = 0, progress: Progress | None = None
) -> Check:
    if not 1 <= seeds <= MOST_SEEDS:
        raise FprevError(f"the number of seeds must be from 1 to {MOST_SEEDS:,}")
    random = seeded(seed)
    with opened(request) as target:
        caller = Caller(request, target, progress)
        tester = _Tester(caller, standard, random)
        trials = [*tester.families(seeds), tester.each_once(), tester.doubling(seeds), *tester.containment()]
    # A narrow result widens every bound, so it must have been asked for.
    result = caller.domain.result
    if not request.domain.out_dtype and result.precision < min(it.precision for it in request.domain.factor_dtypes):
        note = f"it returns {result}; if that is meant, give --out-dtype {result}"
        trials.append(Trial("result type", False, 1, note=note))
    return Check(caller.domain, standard, trials, caller.calls.total())


class _Tester:
    """Runs each kind of trial on one target."""

    def __init__(self, caller: Caller, standard: Standard, random: np.random.Generator) -> None:
        self._caller = caller
        self._standard = standard
        self._random = random
        self._domain = caller.domain
        if isinstance(standard, Spec):
            caller.require_result(standard.domain.result)
        elif self._domain.result == FLOAT64 and not self._domain.out_dtype_asked:
            # A Python float, most likely, which does not tell what it was rounded to first.
            self._domain = self._domain.returning(RESULT_DTYPES.get(self._domain.dtypes[0].name, FLOAT64))
        self._declared = Declared.of(claim_of(standard, "check with")) if isinstance(standard, Spec) else standard
        self._maker = Maker(self._domain, self._declared, random)
        # A window's sum must be exact, and small enough for the result to tell it from its neighbours.
        resolved = 2 ** (self._domain.result.precision - (2 if self._declared.scale == 1 else 5))
        window = min(resolved**2, 2 ** (self._declared.accumulator.precision - 1) - 1)
        self._whole_numbers = WholeNumbers(self._domain, max(1, window // (16 if self._domain.scale_shapes else 1)))

    def _call(self, name: str, arrays: list[Array]) -> Floats:
        with self._caller.phase(name):
            return self._domain.wiring.result.array(self._caller.run(arrays, f"the {name} input"))

    def _failure(self, name: str, count: int, arrays: list[Array], accuracy: Accuracy) -> Trial:
        note = accuracy.complaint()
        length = self._domain.length
        if length > 1 and accuracy.results.any() and np.allclose(accuracy.results * length, accuracy.exact, 2**-5, 0):
            note += f"; it looks like a mean, for which give --scale 1/{length}"
        return Trial(name, False, count, note=note, operands=arrays)

    def _within_bounds(self, name: str, inputs: Iterable[list[Array]]) -> Trial:
        shares = []
        is_conclusive = False
        doubt = "the bound is as large as the result"
        for arrays in inputs:
            accuracy = judge(self._call(name, arrays), self._domain, arrays, self._standard)
            shares.append(float(accuracy.shares.max()))
            if accuracy.passed is False:
                return self._failure(name, len(shares), arrays, accuracy)
            is_conclusive |= bool(accuracy.passed)
            if accuracy.unjudged:
                doubt = "the spec is partial, and leaves some of these outputs out"
        return Trial(name, is_conclusive or None, len(shares), max(shares), None if is_conclusive else doubt)

    def families(self, seeds: int) -> Iterator[Trial]:
        for name, (make, wanted) in self._maker.families().items():
            # Each row of a sparse input is a trial of its own.
            count = seeds * max(min(wanted, 2), wanted // self._domain.grid[0])
            log.info("trying %d %s input(s)", count, name)
            yield self._within_bounds(name, (make() for _ in range(count)))

    def each_once(self) -> Trial:
        name = "each term once"
        inputs = self._whole_numbers.inputs(self._random)
        # Once terms or partial sums are scaled, whole numbers no longer add exactly.
        if isinstance(self._standard, Spec) and any(it.scales for it in claim_of(self._standard, name).arithmetics):
            return self._within_bounds(name, (arrays for arrays, _ in inputs))
        for count, (arrays, totals) in enumerate(inputs, 1):
            accuracy = Accuracy.of(self._call(name, arrays), self._bounds_of_whole(totals[self._domain.cells()]))
            if accuracy.passed is False:
                return self._failure(name, count, arrays, accuracy)
        return Trial(name, True, count)

    def _bounds_of_whole(self, totals: Floats) -> Bounds:
        """Returns the bounds of sums that are exact in any order, so that only what follows them can round."""
        is_scaled = self._declared.scale != 1
        declared = replace(self._declared, inputs=None, flushes=self._declared.flushes and is_scaled)
        bounds = any_order_bound(Operands(totals[:, None]), [declared.accumulator], self._domain.result, declared)
        # With a bias, the product may be rounded first, and so must be countable too.
        roundings = 2 if self._domain.bias else 1
        countable = (np.abs(totals) + roundings - 1 <= 2**self._domain.result.precision) & (not is_scaled)
        return bounds._replace(bound=np.where(countable, 0.0, roundings**2 * bounds.bound))

    def containment(self) -> list[Trial]:
        name = "NaN stays in its outputs"
        count = 0
        for count, (arrays, totals) in enumerate(self._whole_numbers.with_nans(self._random), 1):
            strays = np.isnan(self._domain.wiring.result.matrix(self._call(name, arrays))) & ~np.isnan(totals)
            if strays.any():
                note = f"output {self._domain.output(*np.argwhere(strays)[0])} is NaN, but none of its terms"
                return [Trial(name, False, count, note=note, operands=arrays)]
        return [Trial(name, True, count)] if count else []

    def doubling(self, seeds: int) -> Trial:
        name = "doubling"
        least = 2.0 ** (max(self._domain.result.min_exponent, self._declared.accumulator.min_exponent) + 1)
        for count in range(1, seeds + 1):
            inputs = self._maker.doubled()
            once, twice = (self._call(name, arrays) for arrays in inputs)
            usable = np.isfinite(twice) & (np.minimum(np.abs(once), np.abs(twice)) >= least)
            if np.all(same_bits(once + once, twice)[usable]):
                continue
            repeats = list(zip(inputs, (once, twice), strict=True)) * _REPEATS
            if not all(same_bits(self._call(name, arrays), before).all() for arrays, before in repeats):
                return Trial(name, None, count, note="does not apply, since equal inputs give different results")
            note = "doubling every term does not double the result exactly"
            return Trial(name, False, count, note=note, operands=inputs[0])
        return Trial(name, True, seeds)
