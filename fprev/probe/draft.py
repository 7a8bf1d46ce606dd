"""A spec in the making: all that has been found of a target so far."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.formats import Bools
from fprev.model.replay.claim import Claim
from fprev.model.summation.arithmetic import Arithmetic
from fprev.model.summation.inner import InnerSum
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.probe.calling.caller import Caller
from fprev.probe.checks.checker import Checker
from fprev.probe.checks.final import why_not_claimed
from fprev.probe.symptoms import Symptom, Why

if TYPE_CHECKING:
    from fprev.model.functions.formula import Formula

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassDraft:
    """Some outputs, and how they are computed."""

    outputs: OutputMap  #: a map of the whole grid, in which all others are NO_CLASS
    found: OutputClass | None  #: None if they have no tree
    why: Why | None  #: why they have no arithmetic, if they have none
    checks: Counter[str] = field(default_factory=Counter)
    #: What no model explains, among special values alone.
    oddities: Sequence[Why] = ()
    not_observable: Sequence[str] = ()

    @staticmethod
    def of(members: Bools, found: OutputClass | None, why: Why | None) -> "ClassDraft":
        return ClassDraft(OutputMap.from_grid(np.where(members, np.int8(0), np.int8(NO_CLASS))), found, why)

    @property
    def arithmetic(self) -> Arithmetic | None:
        return self.found.arithmetic if self.found else None

    @property
    def members(self) -> Bools:
        return np.asarray(self.outputs.grid() != NO_CLASS)

    @property
    def size(self) -> int:
        outputs = self.outputs
        return int(np.bincount(outputs.row_kinds) @ (outputs.table != NO_CLASS) @ np.bincount(outputs.column_kinds))

    @property
    def first_cell(self) -> tuple[int, int]:
        rows, columns = self.outputs.first_cells()
        return min(zip(rows.tolist(), columns.tolist(), strict=True))


@dataclass
class Draft:
    caller: Caller  #: the target, or the view of it, that this describes
    classes: list[ClassDraft] = field(default_factory=list)
    checks: Counter[str] = field(default_factory=Counter)
    not_observable: set[str] = field(default_factory=set)
    excepted: tuple[Cause, ...] = ()
    inner: InnerSum | None = None
    #: The whole call, if it is more than one sum. The classes then have only the trees of the sum inside, if any.
    formula: "Formula | None" = None

    @property
    def has_arithmetic(self) -> bool:
        return any(each.arithmetic for each in self.classes)

    @property
    def is_exact(self) -> bool:
        return not self.excepted and (self.formula is not None or not any(each.why for each in self.classes))

    @property
    def oddities(self) -> list[Why]:
        return [why for each in self.classes for why in each.oddities]

    def merged(self) -> tuple[tuple[OutputClass, ...], OutputMap]:
        """Each distinct class once, in order of their first outputs, and the outputs that each has."""
        classes: list[OutputClass] = []
        by_tree: defaultdict[Tree, list[int]] = defaultdict(list)
        parts, numbers = [], []
        for each in sorted(self.classes, key=lambda each: each.first_cell):
            if each.found:
                alike = by_tree[each.found.tree]
                number = next((number for number in alike if classes[number] == each.found), len(classes))
                if number == len(classes):
                    alike.append(number)
                    classes.append(each.found)
                parts.append(each.outputs)
                numbers.append(number)
        if not classes:
            return (), OutputMap.from_grid(np.full(self.caller.domain.grid, NO_CLASS, np.int8))
        return tuple(classes), OutputMap.union(parts, numbers)

    def claim(self, excepted: Sequence[Cause] = ()) -> Claim:
        return Claim(self.caller.domain, *self.merged(), excepted)

    def changed(self, change: Callable[[OutputClass], OutputClass], why: Why | None = None) -> "Draft":
        """The draft with each class changed. ``why`` is for those that lose their arithmetic by it."""
        classes = [replace(each, found=each.found and change(each.found)) for each in self.classes]
        return replace(self, classes=[it if it.arithmetic else replace(it, why=it.why or why) for it in classes])

    def without_arithmetic(self, why: Why) -> "Draft":
        log.info("giving up on the arithmetic: %s", why)
        return replace(self.changed(lambda each: OutputClass(each.tree, None), why), excepted=())

    def checked(self, random: np.random.Generator, may_except: bool = True, ignored: Sequence[Cause] = ()) -> "Draft":
        """The draft after the final checks, with the exceptions that they call for, or else with no arithmetic.

        Inputs of the ``ignored`` kinds are left for a later stage to check.
        """
        if not self.has_arithmetic:
            return self
        claim = self.claim([*ignored, *self.excepted])
        checker = Checker(self.caller, claim, random, self.checks)
        checker.has_twins = len(claim.programs) < sum(each.arithmetic is not None for each in self.classes)
        # The rules for exceptions know nothing of what a scaling may make of a value.
        if may_except and not any(each.scales for each in claim.arithmetics):
            checker.excuses = {frozenset([kind]) for kind in (*self.excepted, *(why.cause for why in self.oddities))}
        elif oddities := [why for why in self.oddities if why.cause not in ignored]:
            return self.without_arithmetic(oddities[0])
        elif self.excepted:
            return self.without_arithmetic(Symptom.FAILS_A_CHECK.given(check=self.excepted[0]))
        with self.caller.phase("checks"):
            why = why_not_claimed(checker)
        return self.without_arithmetic(why) if why else replace(self, excepted=claim.excepted)
