"""Steered inputs for windows: the outputs of each colour in turn are held to a class."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from fprev.inputs.positive import mapped_dots, positive_batches
from fprev.inputs.sparse import placed
from fprev.inputs.steering import main_schedule
from fprev.model import limits
from fprev.model.numerics.formats import Array, Bools, Floats, differ
from fprev.model.replay.program import Program
from fprev.model.summation.tree import Tree
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.colours import Colouring
from fprev.probe.checks.checker import Mismatch
from fprev.probe.checks.steered import EXTREME_INPUTS, STEERED, STEERED_TERMS

#: A border has also had all the inputs that were steered for the whole window, less the terms that it lacks.
_SHARE_FOR_A_BORDER = 4
#: Of the inputs that some colour has failed. Each costs a call for every colour.
_MOST_REPEATED = 16
#: Rows of x and of y.
_Batch = tuple[Array, Array]


class ColourChecks:
    def __init__(self, caller: Caller, colouring: Colouring, random: np.random.Generator, passed: Counter[str]) -> None:
        self._caller = caller
        self._colouring = colouring
        self._domain = colouring.domain
        self._random = random
        self._passed = passed
        self._patterns, self._present = colouring.wiring.pattern_of_row

    def members(self, program: Program, candidates: Bools) -> tuple[Bools, Bools]:
        """The candidates that pass, and those that there were no calls left for.

        An input that one colour fails may have passed the others by, and so they are all given it.
        """
        members = candidates.copy()
        untried = np.zeros_like(candidates)
        failed: list[_Batch] = []
        for rows in self._colouring.rows_of_each(candidates):
            if self._caller.calls.total() > limits.MOST_WINDOW_CALLS:
                untried[rows] = candidates[rows]
                members[rows] = False
                continue
            for mismatch, dot in self._failures(program, rows, members, self._steered(program, rows)):
                failed.append(dot)
                self._caller.require_steady(mismatch.operands, 1, mismatch.results)
        if failed:
            for rows in self._colouring.rows_of_each(members):
                list(self._failures(program, rows, members, failed[:_MOST_REPEATED]))  # which updates the members
        return members, untried

    def mismatches(self, program: Program, members: Bools) -> Iterator[Mismatch]:
        for rows in self._colouring.rows_of_each(members):
            yield from (each for each, _ in self._failures(program, rows, members, self._steered(program, rows)))

    def _steered(self, program: Program, rows: Array) -> Iterator[_Batch]:
        lone = program.domain
        patterns = self._present[np.unique(self._patterns[rows])]
        for turn, present in enumerate(_patterns_to_steer(program.tree, patterns)):
            live = np.flatnonzero(present)
            if self._domain.graph.term:
                yield from positive_batches(self._domain, program, live, self._random)
                continue
            if lone.bias and program.weights.terms == program.weights.bias:
                live = np.append(live, lone.length)
            own = program if len(live) == lone.leaves else program.restricted_to(live)
            for steering, count in main_schedule(lone, program.arithmetic):
                count = max(1, count // _SHARE_FOR_A_BORDER) if turn else count
                yield own.steer(steering, int(self._random.integers(2**63)), count)[:2]
        if not self._domain.graph.term:
            yield from self._extremes(program)

    def _extremes(self, program: Program) -> Iterator[_Batch]:
        """What steering does not reach. In a short window, two classes may part only where one product overflows."""
        lone = program.domain
        for inputs in EXTREME_INPUTS.values():
            for case in inputs(lone, program.tree, program.arithmetic, self._random):
                xs, ys = (np.tile(each, (len(case.x), 1)) for each in placed(lone, [], []))
                xs[:, case.leaves], ys[:, case.leaves] = case.x, case.y
                yield xs, ys

    def _failures(
        self, program: Program, rows: Array, members: Bools, batches: Iterable[_Batch]
    ) -> Iterator[tuple[Mismatch, _Batch]]:
        """Each input that some outputs fail, which then leave ``members``. The sign of a zero has checks of its own."""
        colour = self._colouring.colour(rows)
        patterns, pattern_of_row = np.unique(self._patterns[rows], return_inverse=True)
        for xs, ys in batches:
            replayed = np.array([self._replay(program, xs, ys, self._present[each]) for each in patterns])
            for x, y, by_pattern in zip(xs, ys, replayed.T, strict=True):
                arrays = colour.arrays(x, y)
                got = self._caller.run(arrays, STEERED_TERMS)
                fails = differ(got[rows], by_pattern[pattern_of_row, None]) & members[rows]
                if not fails.any():
                    self._passed[STEERED] += 1
                    continue
                wrong = np.zeros_like(members)
                expected = got.copy()
                wrong[rows] = fails
                expected[rows] = by_pattern[pattern_of_row, None]
                members &= ~wrong
                self._caller.note_failure(arrays, np.divmod(np.flatnonzero(wrong), wrong.shape[1]), got[wrong])
                dot = np.array([x]), np.array([y])
                yield Mismatch.among(wrong, self._domain, STEERED, arrays, got, expected), dot
                if not members[rows].any():
                    return

    def _replay(self, program: Program, xs: Array, ys: Array, present: Bools) -> Floats:
        if not present.all():
            xs = xs.copy()
            xs[:, np.flatnonzero(~present)] = 0
        return mapped_dots(self._domain, program, xs) if self._domain.graph.term else program.dots(xs, ys)


def _patterns_to_steer(tree: Tree, patterns: Bools) -> list[Bools]:
    """The patterns that need inputs of their own, the fullest first. A whole subtree of that one is steered with it."""
    fullest, *others = patterns[np.argsort(-patterns.sum(axis=1), kind="stable")]
    if not others:
        return [fullest]
    # In post-order, the leaves under each node are side by side.
    order = np.argsort(tree.parents[: tree.n], kind="stable")
    ends = np.cumsum(np.bincount(tree.parents[: tree.n], minlength=tree.root + 1))
    places = np.argsort(order)
    before = np.append(0, np.cumsum(np.isin(order, np.flatnonzero(fullest))))

    def is_subtree(present: Bools) -> bool:
        leaves = np.flatnonzero(present)
        top = tree.lca(int(leaves[places[leaves].argmin()]), int(leaves[places[leaves].argmax()]))
        under = 1 if top < tree.n else before[ends[top]] - before[ends[top] - tree.sizes[top]]
        return bool(fullest[leaves].all() and under == len(leaves))

    return [fullest, *(each for each in others if not is_subtree(each))]
