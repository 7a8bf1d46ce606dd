"""Comparing what a target gives with what a spec claims."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fprev.inputs.picked import Picked
from fprev.model.causes import EXCEPTABLE, Cause
from fprev.model.numerics.formats import Array, Bools, Floats, convert, differ, same_bits, widen
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands
from fprev.model.replay.claim import Claim
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.results import CallResult
from fprev.probe.checks.pools import Expected, replay_distinct_lines
from fprev.probe.symptoms import Refusal, Symptom


@dataclass(frozen=True)
class Mismatch:
    """An input on which a target and a spec give different bits."""

    check: str
    operands: tuple[Array, ...]  #: as the target takes them, then any bias, then any block scales
    output: tuple[int, ...]  #: the first that differs
    outputs: int  #: how many do
    got: float
    expected: float
    results: Floats = field(repr=False)  #: all that the target gave, as rows and columns

    @staticmethod
    def among(
        wrong: Bools, domain: Domain, check: str, arrays: Sequence[Array], got: Floats, expected: Floats
    ) -> "Mismatch":
        cell = np.unravel_index(wrong.argmax(), wrong.shape)
        operands = whole_operands(domain, arrays)
        count = int(wrong.sum())
        return Mismatch(check, operands, domain.output(*cell), count, float(got[cell]), float(expected[cell]), got)


def whole_operands(domain: Domain, arrays: Sequence[Array]) -> tuple[Array, ...]:
    """These arrays, each in its operand's shape and dtype."""
    places = zip(arrays, domain.operands, strict=True)
    return tuple(convert(np.broadcast_to(values, shape), format) for values, (shape, _, format) in places)


class CheckInput(NamedTuple):
    """The operands of one call. Every output is replayed, unless one of the last two fields saves that."""

    check: str
    operands: Picked | Sequence[Array]
    #: The replay of the pool from which the operands were picked.
    pooled: Expected | None = None
    #: Chooses the outputs to replay, given the result. The others pass.
    doubtful: Callable[[CallResult], Cells] | None = None


#: What a check yields: inputs to compare, or a mismatch that it has found by calls of its own.
Checked = Iterable[CheckInput | Mismatch]


class Checker:
    def __init__(self, caller: Caller, claim: Claim, random: np.random.Generator, passed: Counter[str]) -> None:
        self.caller = caller
        self.claim = claim
        self.domain = claim.domain
        self.random = random
        self.passed = passed
        #: While a spec is made, and may yet except more: for each mismatch so far, the kinds that would excuse it.
        self.excuses: set[frozenset[Cause]] | None = None
        #: Whether some outputs were told apart, and then found to be computed alike.
        self.has_twins = False

    @property
    def has_exceptions(self) -> bool:
        return bool(self.excuses or self.claim.excepted)

    def settle_exceptions(self) -> None:
        """Gives the claim the fewest exceptions that excuse every mismatch so far. It then takes no more."""
        if self.excuses:
            choices = (kinds for count in range(len(EXCEPTABLE) + 1) for kinds in combinations(EXCEPTABLE, count))
            self.claim.excepted = next(kinds for kinds in choices if all(it & set(kinds) for it in self.excuses))
        self.excuses = None

    def first_mismatch(self, inputs: Checked, is_special: bool = False) -> Mismatch | None:
        """The first input that fails. Only a special check may call for an exception: others meet them by chance."""
        for each in inputs:
            if mismatch := each if isinstance(each, Mismatch) else self._compare(each, is_special):
                return mismatch
        return None

    def _launch(self, given: CheckInput) -> CallResult:
        if isinstance(given.operands, Picked):
            return self.caller.run_picked(given.operands, f"a check on {given.check}")
        self.caller.write(given.operands)
        return self.caller.launch(lambda: f"a check on {given.check}")

    def _compare(self, given: CheckInput, is_special: bool) -> Mismatch | None:
        """Calls the target. Where it can, it reads only a part of a result that is right or excused."""
        result = self._launch(given)
        cells = given.doubtful(result) if given.doubtful else None
        if (given.pooled and result.equals(*given.pooled)) or (cells and not len(cells[0])):
            self.passed[given.check] += 1
            return None
        if given.pooled and self._excuses_pool(given, given.pooled, result, is_special):
            return None

        got = widen(result.whole())
        arrays = given.operands.arrays(self.domain) if isinstance(given.operands, Picked) else given.operands
        operands = partial(Operands.of, self.domain, arrays)
        if given.pooled:
            expected = given.pooled.whole()
        elif cells:
            expected = got.copy()
            expected[cells] = self.claim.results_at(operands(), cells)
        else:
            expected = replay_distinct_lines(self.claim, operands())

        covered = self.claim.covered
        wrong = ~same_bits(got, expected) & covered
        if not wrong.any():
            self.passed[given.check] += 1
            return None
        require_steady = partial(self.caller.require_steady, arrays, 1, got)
        if self._is_excused(operands, got[covered], expected[covered], is_special, require_steady):
            return None
        return Mismatch.among(wrong, self.domain, given.check, arrays, got, expected)

    def _excuses_pool(self, given: CheckInput, expected: Expected, result: CallResult, is_special: bool) -> bool:
        """Whether outputs that have the same lines agree, and an exception excuses what they give."""
        assert isinstance(given.operands, Picked)
        picks = expected.row_pick, expected.column_pick
        got = result.table(*picks) if self.caller.steady.all() else None
        if got is None:
            return False

        def require_steady() -> None:
            if not self._launch(given).equals(got, *picks):
                raise Refusal(Symptom.UNSTEADY)

        used = np.ix_(*map(np.unique, picks))
        covered = slice(None) if expected.ignored is None else ~expected.ignored[used]
        values = got[used][covered], expected.values[used][covered]
        return self._is_excused(given.operands.used, *values, is_special, require_steady)

    def _is_excused(
        self,
        operands: Callable[[], Operands],
        got: Floats,
        expected: Floats,
        is_special: bool,
        require_steady: Callable[[], None],
    ) -> bool:
        """Whether a mismatch in the covered outputs is excepted, or may yet be. Repeated lines may be left out."""
        may_except = self.excuses is not None and (is_special or not differ(got, expected).any())
        if not (may_except or self.claim.excepted):
            return False
        met = frozenset(self.claim.kinds_met(operands(), expected))
        if may_except and met and self.excuses is not None:
            require_steady()
            self.excuses.add(met)
            return True
        return not met.isdisjoint(self.claim.excepted)
