"""Steered inputs for many classes in the same calls. Every output is held to the replay of its own class.

An input that was steered for one class counts for another as far as it exposes that one's nodes. Where it does
not, each kind of row takes inputs for one of its own classes. Calls go on until every class has had its due.
"""

import math
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from fprev.inputs.families import Dot
from fprev.inputs.picked import Picked
from fprev.inputs.sparse import placed
from fprev.inputs.steering import Steering, whole_schedule
from fprev.model.numerics.formats import Array, Bools, Floats, same_bits, widen
from fprev.model.numerics.rounding import storable
from fprev.model.problem.operands import Operands
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Step
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.system.core import core
from fprev.probe.calling.caller import Caller
from fprev.probe.checks.exposure import Exposure
from fprev.probe.checks.steered import EXTREME_INPUTS, STEERED, STEERED_TERMS

#: The counts of inputs are set by the fault that shows least often: one wider node among rounded products. Down to this
#: share of a class's own exposure, it shows no less often, and other faults still more often than it. That has not
#: been measured for narrow terms, so they get no such allowance.
_AMPLE_EXPOSURE = 0.6
#: If one input for all rows is worth less than this to most classes, each kind of row gets its own.
_POOR_WORTH = 0.4
_INPUTS_MEASURED = 8  # of a batch, whose exposures vary little


class _Place(NamedTuple):
    """The outputs of one class in one kind of row."""

    kind: int
    number: int


class _JointCall(NamedTuple):
    """One call. x has a line for each kind of row, or one for all."""

    check: str
    x: Array
    y: Array
    expected: Floats  #: for each kind of row and of column


class Fault(NamedTuple):
    check: str
    picked: Picked
    #: These three are of all outputs.
    got: Floats
    expected: Floats
    wrong: Bools
    dots: list[Dot]  #: what each kind of row was given, or all were


class JointChecks:
    def __init__(
        self,
        caller: Caller,
        outputs: OutputMap,
        programs: Mapping[int, Program],
        random: np.random.Generator,
        passed: Counter[str],
    ) -> None:
        self._caller = caller
        self._domain = caller.domain
        self._random = random
        self._programs = dict(programs)
        self._outputs = self._left = outputs.only(programs)
        self._passed = passed
        self._exposure = cache(lambda number: Exposure(programs[number]))
        self._own_exposures: dict[tuple[Steering, frozenset[Step]], float] = {}
        #: The kinds of row in which each class has outputs.
        self._kinds = {number: np.flatnonzero((outputs.table == number).any(axis=1)).tolist() for number in programs}
        # A tree of many short sums bounds the sums of a tree of few long ones, but not the other way round.
        self._heights = {number: program.tree.topology.height() for number, program in programs.items()}

    def go_on_with(self, outputs: OutputMap) -> None:
        """After a fault, goes on with only these outputs, which have the numbers that they had."""
        left = set(outputs.table.ravel().tolist())
        self._programs = {number: program for number, program in self._programs.items() if number in left}
        self._left = outputs

    def faults(self) -> Iterator[Fault]:
        row_kinds, column_kinds = self._outputs.row_kinds, self._outputs.column_kinds
        for call in self._all_calls():
            if not self._programs:
                return
            lines = Operands.of_dots(self._domain.without_bias(), call.x, call.y)
            lines = replace(lines, bias=call.x[:, -1:]) if self._domain.bias else lines
            row_pick = row_kinds if len(call.x) > 1 else np.zeros_like(row_kinds)
            picked = Picked(lines, row_pick, np.zeros_like(column_kinds))
            result = self._caller.run_picked(picked, STEERED_TERMS)
            left = self._left
            rows, columns = left.first_lines
            expected = call.expected[np.ix_(row_kinds[rows], column_kinds[columns])]
            if result.equals(expected, left.row_kinds, left.column_kinds, left.table == NO_CLASS):
                self._passed[call.check] += 1
            elif fault := self._fault(call, picked, widen(result.whole())):
                yield fault

    def _fault(self, call: _JointCall, picked: Picked, got: Floats) -> Fault | None:
        """The outputs that a full replay shows to be wrong. That of a few terms does not keep the sign of a zero."""
        xs = widen(call.x).copy()
        ys = widen(np.broadcast_to(call.y, call.x.shape)).copy()
        replayed = np.zeros((len(xs), self._outputs.table.max() + 1))
        for number, program in self._programs.items():
            replayed[:, number] = program.dots(xs, ys)
        classes = self._left.grid()
        expected = np.where(classes == NO_CLASS, got, replayed[picked.rows[:, None], classes])
        wrong = ~same_bits(got, expected)
        return Fault(call.check, picked, got, expected, wrong, list(zip(xs, ys, strict=True))) if wrong.any() else None

    def _all_calls(self) -> Iterator[_JointCall]:
        owed: defaultdict[Steering, defaultdict[_Place, float]] = defaultdict(lambda: defaultdict(float))
        for number, program in self._programs.items():
            schedule = whole_schedule(self._domain, program.arithmetic)
            for (steering, count), kind in product(schedule, self._kinds[number]):
                owed[steering][_Place(kind, number)] += count
        # The kinds of input take turns, so that a fault shows early.
        turns = deque(self._batches(steering, debts) for steering, debts in owed.items())
        while turns:
            if batch := next(turns[0], None):
                yield from batch
                turns.rotate(-1)
            else:
                turns.popleft()
        yield from self._extremes()

    def _batches(self, steering: Steering, debts: dict[_Place, float]) -> Iterator[Iterator[_JointCall]]:
        """``debts`` are the inputs that each class is still owed in each kind of row."""
        by_rows = False
        while debts := {place: debt for place, debt in debts.items() if debt > 0 and place.number in self._programs}:
            neediest: dict[int, int] = {}
            for kind, number in sorted(debts, key=lambda it: (-math.ceil(debts[it]), self._heights[it.number])):
                neediest.setdefault(kind, number)
            first = next(iter(neediest.values()))
            exemplars = [neediest.get(kind, first) if by_rows else first for kind in range(len(self._outputs.table))]
            count = min(core.STEERED_AT_ONCE, math.ceil(max(debts.values())))
            xs, y, intact = self._inputs(steering, list(dict.fromkeys([first, *exemplars])), count)

            expected = np.zeros((count, *self._outputs.table.shape))
            worths: dict[_Place, float] = {}
            for number, program in self._programs.items():
                for exemplar in dict.fromkeys(exemplars[kind] for kind in self._kinds[number]):
                    kinds = [kind for kind in self._kinds[number] if exemplars[kind] == exemplar]
                    results = program.dots(xs[exemplar], y)
                    for kind in kinds:
                        expected[:, kind, self._outputs.table[kind] == number] = results[:, None]
                    if owed := [place for kind in kinds if (place := _Place(kind, number)) in debts]:
                        is_own = number == exemplar and number in intact
                        worth = 1 if is_own else self._worth(steering, number, xs[exemplar], y, results)
                        worths |= dict.fromkeys(owed, worth)
            if not by_rows and len(set(neediest.values())) > 1 and statistics.median(worths.values()) < _POOR_WORTH:
                by_rows = True
                continue
            debts = {place: debt - count * worths[place] for place, debt in debts.items()}
            lines = [xs[each] for each in exemplars] if len(xs) > 1 else [xs[first]]
            yield map(partial(_JointCall, STEERED), map(np.array, zip(*lines, strict=True)), y, expected)

    def _inputs(self, steering: Steering, exemplars: list[int], count: int) -> tuple[dict[int, Array], Array, set[int]]:
        """Rows of x for each exemplar; the rows of y that they share; and those whose terms that leaves intact."""
        domain = self._domain
        first = exemplars[0]
        if len(exemplars) == 1:
            x, y = self._steered(self._programs[first], steering, count)
            return {first: x}, y, {first}
        # Rows cannot each have their own value of a bias that they share.
        live = np.arange(domain.length) if domain.einsum.rows_share_the_bias else None
        drawn = {number: self._steered(self._programs[number], steering, count, live) for number in exemplars}
        y = drawn[first][1] if steering.full_products else np.max([own for _, own in drawn.values()], axis=0)
        intact = {first}
        for number, (x, own) in drawn.items():
            wanted = (widen(x) * own / y)[:, : domain.length]
            x[:, : domain.length] = storable(wanted, domain.dtypes[0])
            if np.array_equal(x[:, : domain.length], wanted):
                intact.add(number)
        return {number: x for number, (x, _) in drawn.items()}, y, intact

    def _worth(self, steering: Steering, number: int, x: Array, y: Array, results: Floats) -> float:
        """What each of these inputs is worth to a class, if one of its own is worth 1."""
        program = self._programs[number]
        exposure = self._exposure(number)
        key = steering, frozenset(program.arithmetic.steps)
        if key not in self._own_exposures:
            own = self._steered(program, steering, core.STEERED_AT_ONCE)
            self._own_exposures[key] = exposure.of(*own, program.dots(*own))
        is_narrow = min(format.precision for format in self._domain.dtypes) < steering.precision
        due = self._own_exposures[key] * (1 if is_narrow else _AMPLE_EXPOSURE)
        some = slice(_INPUTS_MEASURED)
        return min(1, exposure.of(x[some], y[some], results[some]) / due) if due else 1

    def _steered(
        self, program: Program, steering: Steering, count: int, live: Array | None = None
    ) -> tuple[Array, Array]:
        """A program keeps its rows and uses them again, which suits only a lone class."""
        steerer = program if len(self._kinds) == 1 else program.restricted_to(live)
        return steerer.steer(steering, int(self._random.integers(2**63)), count)[:2]

    def _extremes(self) -> Iterator[_JointCall]:
        """Ties and overflows, for one class of each set of steps. They test single products, and the finish."""
        kinds = {(frozenset(each.arithmetic.steps), each.arithmetic.finish): each for each in self._programs.values()}
        for exemplar, (check, make) in product(kinds.values(), EXTREME_INPUTS.items()):
            for case in make(self._domain, exemplar.tree, exemplar.arithmetic, self._random):
                results = np.zeros((len(case.x), self._outputs.table.max() + 1))
                for number, program in self._programs.items():
                    results[:, number] = program.restricted_to(case.leaves).sparse_dots(*case)
                for x, y, by_class in zip(case.x, case.y, results, strict=True):
                    dense_x, dense_y = placed(self._domain, case.leaves, x, y)
                    yield _JointCall(check, dense_x[None], dense_y, by_class[self._outputs.table])
