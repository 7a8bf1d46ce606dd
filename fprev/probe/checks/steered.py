"""Holding one class of outputs against a tree and its arithmetic, on inputs steered for them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from fprev.inputs.extremes import overflow_inputs, tie_inputs
from fprev.inputs.sparse import placed
from fprev.inputs.steering import Schedule, Steering, steered_dots
from fprev.model.numerics.formats import Array, Floats, widen
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic
from fprev.model.summation.tree import Tree
from fprev.probe.calling.members import Members

#: The grouping starts with this many, whose results depend on nothing but the order and the roundings.
ORDINARY_GROUPING_INPUTS = 4
#: A failure is shrunk until so few leaves are left that all their nodes can be measured.
_FEW_LEAVES = 6
#: A fault shows in about one steered input of ten.
_TRIES_FOR_EACH_SUBSET = 40
STEERED, TIES, OVERFLOW = "steered", "ties", "overflow"
EXTREME_INPUTS = {OVERFLOW: overflow_inputs, TIES: tie_inputs}
STEERED_TERMS = "terms steered to test each node"


@dataclass(frozen=True)
class Failure:
    check: str
    x: Floats
    y: Floats
    expected: float
    results: Floats  #: of all outputs
    steering: Steering | None = None


class Examiner:
    """Gives each input to every member."""

    def __init__(self, members: Members, random: np.random.Generator) -> None:
        self.members = members
        self._caller = members.caller
        self._random = random
        #: Inputs that passed since the last failure.
        self.passed: Counter[str] = Counter()

    def find_failure(self, program: Program, schedule: Schedule) -> Failure | None:
        for steering, count in schedule:
            xs, ys, _ = program.steer(steering, int(self._random.integers(2**63)), count)
            for x, y, expected in zip(xs, ys, program.dots(xs, ys), strict=True):
                if failure := self._try(x, y, expected, STEERED):
                    return replace(failure, steering=steering)
        return None

    def find_extreme_failure(self, check: str, tree: Tree, arithmetic: Arithmetic) -> Failure | None:
        """Tries the few sparse inputs that reach what steering does not: ``OVERFLOW`` or ``TIES``."""
        domain = self._caller.domain
        for case in EXTREME_INPUTS[check](domain, tree, arithmetic, self._random):
            expected = Program(domain, tree, arithmetic, case.leaves).sparse_dots(*case)
            dense_x, dense_y = placed(domain, [], [])
            for x, y, value in zip(case.x, case.y, expected, strict=True):
                dense_x[case.leaves], dense_y[case.leaves] = x, y
                if failure := self._try(dense_x, dense_y, value, check):
                    return failure
        return None

    def _try(self, x: Array, y: Array, expected: float, check: str) -> Failure | None:
        observed = self.members.observe(x, y, STEERED_TERMS, keep=False)
        # The sign of a zero is fitted last, and has its own checks.
        if observed == expected or (math.isnan(observed) and math.isnan(expected)):
            self.passed[check] += 1
            return None
        self.passed.clear()
        groups = self.members.groups
        groups.note_failure(x, y, self.members.cell, observed)
        return Failure(check, widen(x).copy(), widen(y).copy(), expected, widen(groups.last_result.whole()))

    def require_steady(self, failure: Failure) -> None:
        self._caller.require_steady(self._caller.dot_arrays(failure.x, failure.y), 3, failure.results)

    def shrink(self, tree: Tree, arithmetic: Arithmetic, steering: Steering) -> list[int]:
        """A few leaves on which the target and the replay still differ, with all other terms zero."""
        slots = self.members.slots(own_columns=True)
        live = np.argsort(tree.parents[: tree.n], kind="stable")  # neighbours in the tree, side by side
        while len(live) > _FEW_LEAVES:
            trials = self._trials(tree, arithmetic, live)
            smaller = None
            while smaller is None and (batch := list(islice(trials, min(slots.width, 64)))):
                inputs = [next(steered_dots(program, [(steering, 1)], self._random))[:2] for _, program in batch]
                results = slots.dense(inputs, STEERED_TERMS)
                for (subset, program), terms, result in zip(batch, inputs, results, strict=True):
                    if not np.array_equal(program.dots(*terms), [result], equal_nan=True):
                        smaller = subset
            if smaller is None:
                break
            live = smaller
        return [int(leaf) for leaf in self._random.permutation(live)[: 2 * _FEW_LEAVES]]

    def _trials(self, tree: Tree, arithmetic: Arithmetic, live: Array) -> Iterator[tuple[Array, Program]]:
        """Ranges keep a fault low in the tree together; a random share keeps a leaf under each side of a high one."""
        size = len(live)
        half = (size + 1) // 2 + 1
        for _ in range(4):
            subsets = [live[start : start + half] for start in (0, size - half, (size - half) // 2)]
            subsets += [live[np.sort(self._random.choice(size, kept, replace=False))] for kept in (half, size * 7 // 8)]
            programs = [(subset, Program(self._caller.domain, tree, arithmetic, subset)) for subset in subsets]
            for _ in range(_TRIES_FOR_EACH_SUBSET // 4):
                yield from programs


class TrustingExaminer(Examiner):
    """Examines a class that will be checked later, in the same calls as others.

    It makes no call, unless the inputs that sorted the outputs into groups already show a mistake.
    """

    def find_failure(self, program: Program, schedule: Schedule) -> Failure | None:
        if self.members.groups.has_given(self.members.cell, program.dots, first=ORDINARY_GROUPING_INPUTS):
            return None
        return super().find_failure(program, schedule)

    def find_extreme_failure(self, check: str, tree: Tree, arithmetic: Arithmetic) -> Failure | None:
        return None
