"""Checking what has been guessed of many groups of outputs, all in the same calls."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fprev.model.numerics.formats import Floats, Ints, same_bits
from fprev.model.replay.program import Program
from fprev.model.summation.outputs import NO_CLASS
from fprev.model.summation.record import OutputClass
from fprev.probe.calling.groups import Cell, Groups
from fprev.probe.checks.nodes import NodeChecks
from fprev.probe.checks.together import JointChecks
from fprev.probe.draft import ClassDraft
from fprev.probe.order.masks import Masks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Guess:
    """A tree and its steps for one group, which no check has confirmed yet."""

    program: Program
    not_observable: Sequence[str]
    is_measured: bool  #: or else its steps are borrowed from another class


class GuessChecks:
    """The steered checks of all guesses. An output that fails leaves its class, and so do all that give the same."""

    def __init__(
        self, groups: Groups, guesses: Mapping[Cell, Guess], masks: Masks, random: np.random.Generator
    ) -> None:
        self._groups = groups
        self._caller = groups.caller
        self._masks = masks
        self._random = random
        self._guesses = {groups.map.class_at(*cell): guess for cell, guess in guesses.items()}
        #: The outputs that have not failed, by the numbers of their guesses.
        self._left = groups.map.only(self._guesses)

    def confirmed(self) -> list[ClassDraft]:
        """The classes that pass, whose outputs are taken out of the groups."""
        with self._caller.phase("checks"):
            passed = self._check_steered() + self._check_nodes()
        classes = []
        for number, guess in self._still_standing():
            found = OutputClass(guess.program.tree, guess.program.arithmetic)
            classes.append(ClassDraft(self._left.only([number]), found, None, passed, (), guess.not_observable))
            passed = Counter[str]()  # the classes had the same calls
        self._groups.remove(np.flatnonzero(self._numbers() != NO_CLASS).tolist())
        return classes

    def _still_standing(self) -> list[tuple[int, Guess]]:
        numbers = set(self._left.table.ravel().tolist())
        return [(number, guess) for number, guess in self._guesses.items() if number in numbers]

    def _numbers(self) -> Ints:
        """The number of each group's guess."""
        return self._left.classes_at(*self._groups.map.first_cells())

    def _check_steered(self) -> Counter[str]:
        programs = {number: guess.program for number, guess in self._guesses.items()}
        passed = Counter[str]()
        joint = JointChecks(self._caller, self._left, programs, self._random, passed)
        for fault in joint.faults():
            wrong = fault.wrong
            while wrong.any():
                row, column = divmod(int(wrong.argmax()), wrong.shape[1])
                x, y = fault.dots[int(fault.picked.rows[row])]
                self._drop_after(x, y, (row, column), fault.got[row, column])
                wrong = wrong & (self._left.grid() != NO_CLASS)
            joint.go_on_with(self._left)
        return passed

    def _check_nodes(self) -> Counter[str]:
        nodes = NodeChecks(self._caller, self._random)
        for number, guess in self._still_standing():
            nodes.add_extremes(number, guess.program)
            if not guess.is_measured:
                nodes.add_rare_cases(number, guess.program)
                nodes.add_measurements(number, guess.program, self._masks)
        for miss in nodes.misses(self._left):
            if self._left.class_at(*miss.cell) != NO_CLASS:
                self._drop_after(miss.x, miss.y, miss.cell, miss.result)
        return nodes.passed

    def _drop_after(self, x: Floats, y: Floats, cell: Cell, result: float) -> None:
        """Gives every output an input that one has failed, and drops all that fail it."""
        self._groups.note_failure(x, y, cell, result)
        results = self._groups.observe(x, y, "an input that one output has failed")
        numbers = self._numbers()
        groups = self._groups.map
        replayed = np.zeros(max(self._guesses) + 1)
        for number, guess in self._still_standing():
            replayed[number] = guess.program.dots(x, y)[0]
        fails = (numbers != NO_CLASS) & ~same_bits(replayed[numbers], results)
        fails[groups.class_at(*cell)] = True
        log.info("%d group(s) of outputs fail a check, among them that of %s", fails.sum(), cell)
        numbers[fails] = NO_CLASS
        self._left = replace(groups, table=np.where(groups.table == NO_CLASS, NO_CLASS, numbers[groups.table]))
