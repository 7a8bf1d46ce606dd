"""Sorting a target's outputs into classes, and revealing each.

A lone class is searched, measured and checked. Several are mostly made of the same parts, so one is measured, and the
others borrow its steps; their trees are found in the same calls, and then all are checked in the same calls. Whatever
fails on that way is revealed as a lone class is.
"""

import logging
import math
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product

import numpy as np

from fprev.inputs.families import flushable, order_sensitive
from fprev.model import limits
from fprev.model.causes import Cause
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.model.replay.program import Program
from fprev.model.summation.outputs import NO_CLASS
from fprev.probe.arithmetic.roles import borrowed, roles_in
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.groups import Cell, Groups
from fprev.probe.calling.members import Members
from fprev.probe.calling.sharing import SharedCalls
from fprev.probe.calling.slots import Slots
from fprev.probe.calling.views import Transposed, pays_to_transpose
from fprev.probe.checks.strays import require_alike_in_all_outputs
from fprev.probe.draft import ClassDraft
from fprev.probe.guesses import Guess, GuessChecks
from fprev.probe.one_class import reveal_class
from fprev.probe.order import diagnosis
from fprev.probe.order.calibration import calibrate
from fprev.probe.order.masks import CAPACITY_FOR_GUESSES, Masks
from fprev.probe.order.runs import items_of, search_by_runs
from fprev.probe.order.search import Found, Method
from fprev.probe.order.side_by_side import MASKED_TERMS, search_side_by_side
from fprev.probe.symptoms import TREELESS_BUT_SOUND, Refusal, Symptom, Why

log = logging.getLogger(__name__)

_GROUPING = "equal rows and equal columns"
#: The first inputs that sort the outputs, each a family and a kind. Further ones follow while they part any.
_GROUPING_INPUTS = [*product([order_sensitive], (2, 4, 5)), *product([flushable], range(2))]
_MOST_GROUPING_KINDS = 64
#: A search in this many slots takes fewer calls than one by runs, which asks one thing at a time.
_WIDE = 128
_FEW_GROUPS = 8  # more would have to share their rows, and none would stay wide
#: A group is not measured if another has this many times its slots, since that would take as many times the calls.
_MOST_SLOWDOWN = 8
_MOST_SEARCHES = 64  # at once, each in a thread
_TEMPLATES_TRIED = 8  # the latest; each try is a replay


def find_classes(caller: Caller, method: Method, random: np.random.Generator) -> tuple[list[ClassDraft], float]:
    """The classes of a target's outputs, and the rough factor by which it scales its sums."""
    diagnosis.require_zero(caller)
    classes: list[ClassDraft] = []
    if pays_to_transpose(caller.domain):
        view = Transposed(caller)
        viewed, scale = _ClassSearch(view, caller, method, random).run()
        classes = [
            replace(each, outputs=each.outputs.transposed(), found=each.found and view.real_class(each.found))
            for each in viewed
        ]
    # The target as it is gets a try too, since some things are looked for only in the first factor.
    if not any(each.arithmetic for each in classes):
        classes, scale = _ClassSearch(caller, caller, method, random).run()
    if not caller.steady.all():
        classes.append(ClassDraft.of(~caller.steady, None, Symptom.UNSTEADY.given()))
    return classes, scale


class _ClassSearch:
    """The search for all classes. ``caller`` may be a view of ``real``, in whose terms a stray element is named."""

    def __init__(self, caller: Caller, real: Caller, method: Method, random: np.random.Generator) -> None:
        self._caller = caller
        self._real = real
        self._domain = caller.domain
        self._method = method
        self._random = random
        self._groups = Groups(caller)
        self._classes: list[ClassDraft] = []
        self._masks: Masks | None = None
        #: By the first output of a group. None if it has been looked for in vain.
        self._trees: dict[Cell, Found | None] = {}
        #: The leaves, in the bunches in which the first tree found takes them. See `order/runs.py`.
        self._items: list[Array] = []
        #: The classes whose steps others may borrow.
        self._templates: list[Guess] = []
        #: Whether a measured class may go unchecked until all are checked together. One failure ends that.
        self._checks_may_wait = True

    def run(self) -> tuple[list[ClassDraft], float]:
        self._group()
        while len(self._groups):
            guesses = self._guess_all()
            if guesses:
                assert self._masks
                self._classes += GuessChecks(self._groups, guesses, self._masks, self._random).confirmed()
            if failed := [cell for cell in self._groups.cells if cell in guesses]:
                log.info("the guesses about %d of %d group(s) have failed", len(failed), len(guesses))
                refuted = [guesses[cell] for cell in failed]
                self._templates = [each for each in self._templates if each not in refuted]
                self._checks_may_wait &= not any(each.is_measured for each in refuted)
                self._reveal_alone(self._best_to_measure(failed))
        return sorted(self._classes, key=lambda each: each.first_cell), _scale(self._masks)

    def _group(self) -> None:
        """Sorts the outputs by giving all the same dot products. The more groups there are, the longer it goes on."""
        groups = self._groups
        first = order_sensitive(self._domain, self._random, 1)
        groups.observe(*first, _GROUPING)
        self._caller.require_steady(self._caller.dot_arrays(*first), 2, groups.last_result.compact().copy())
        if self._domain.grid == (1, 1):
            return
        more = [(order_sensitive, kind) for kind in range(_MOST_GROUPING_KINDS) if kind % 3]
        quiet = 0  # inputs since one last parted any outputs
        for turn, (family, kind) in enumerate(chain(_GROUPING_INPUTS, more)):
            before = len(groups)
            if not self._has_room() or (turn >= len(_GROUPING_INPUTS) and quiet >= 2 * math.log2(before)):
                break
            groups.observe(*family(self._domain, self._random, kind), _GROUPING)
            if len(groups) > before:
                quiet = 0
            elif family is order_sensitive:
                quiet += 1
        log.info("the outputs fall into %d group(s)", len(groups))

    def _has_room(self) -> bool:
        return len(self._classes) + len(self._groups) <= self._most_classes

    @property
    def _most_classes(self) -> int:
        return min(limits.MOST_CLASSES, limits.MOST_SPEC_TERMS // self._domain.length)

    def _require_room(self) -> None:
        """Raises if there are too many classes. A race or a stray element can cause that, so those are tried first."""
        if not self._has_room():
            diagnosis.require_repeatable(self._caller, self._random, kind=1, times=8)
            require_alike_in_all_outputs(self._real, _scale(self._masks), self._random)
            raise FprevError(f"the outputs fall into more than {self._most_classes:,} classes, which is past the limit")

    def _guess_all(self) -> dict[Cell, Guess]:
        """A guess for each group. One for which none can be made is revealed alone on the way."""
        guesses: dict[Cell, Guess] = {}
        while cells := [cell for cell in self._groups.cells if cell not in guesses]:
            is_alone = len(self._groups) == 1
            if (is_alone and not self._templates) or not (masks := self._masks_for_all(cells)):
                self._reveal_alone(self._best_to_measure(cells))
                continue
            if unsearched := [cell for cell in cells if cell not in self._trees]:
                self._find_trees(unsearched, masks)
            if borrowing := self._borrow(cells):
                guesses |= borrowing
                continue
            cell = self._best_to_measure(cells)
            if not is_alone and (guess := self._measure(cell, masks)):
                guesses[cell] = guess
                self._templates.append(guess)
            else:
                self._reveal_alone(cell)
        return guesses

    def _masks_for_all(self, cells: list[Cell]) -> Masks | None:
        if self._masks is None:
            with suppress(Refusal):
                self._masks = calibrate(Members(self._groups, self._best_to_measure(cells)).slots(), self._random)
        if self._masks:
            self._require_room()
        return self._masks

    def _widths(self, cells: list[Cell]) -> dict[Cell, int]:
        """The number of rows in which each of these groups has outputs, and so of its slots."""
        groups = self._groups.map
        rows = np.zeros(len(self._groups), np.int64)
        for numbers, count in zip(groups.table, np.bincount(groups.row_kinds), strict=True):
            rows[np.unique(numbers[numbers != NO_CLASS])] += count
        return {cell: int(rows[groups.class_at(*cell)]) for cell in cells}

    def _best_to_measure(self, cells: list[Cell]) -> Cell:
        """The group with most roles, among those with a fair number of slots.

        Of wide ones, the narrowest will do, and leaves the others more room for their checks.
        """
        widths = self._widths(cells)
        fair = min(max(widths.values()) / _MOST_SLOWDOWN, _WIDE)

        def merit(cell: Cell) -> tuple[int, int, int]:
            found = self._trees.get(cell)
            roles = len(np.unique(roles_in(found.tree, self._domain.length))) if found else 0
            return roles, min(widths[cell], _WIDE), -widths[cell]

        return max((cell for cell in cells if widths[cell] >= fair), key=merit)

    def _find_trees(self, cells: list[Cell], masks: Masks) -> None:
        """Tries the cheapest way first: a search, for a few wide groups; runs; runs of the items of a found tree."""

        def left() -> list[Cell]:
            return [cell for cell in cells if cell not in self._trees]

        if self._method is Method.AUTO and masks.capacity >= CAPACITY_FOR_GUESSES and self._domain.leaves > 2:
            widths = self._widths(cells)
            if len(cells) <= _FEW_GROUPS:
                self._search([cell for cell in cells if widths[cell] >= _WIDE], masks)
            if not self._items:
                self._search_by_runs(left(), masks)
                if left():
                    self._search([self._best_to_measure(left())], masks)
            self._search_by_runs(left(), masks)
        self._search(left(), masks)

    def _search(self, cells: list[Cell], masks: Masks) -> None:
        waiting = {self._groups.map.class_at(*cell): cell for cell in cells}
        while waiting:
            slots = Slots.among(self._caller, self._groups.map, list(waiting)[:_MOST_SEARCHES], masks.needs_own_columns)
            log.info("searching %d tree(s)", len(slots))
            outcomes = search_side_by_side(list(slots.values()), masks, self._method, self._random)
            for number, found in zip(slots, outcomes, strict=True):
                self._trees[waiting.pop(number)] = found if isinstance(found, Found) else None
                if isinstance(found, Found):
                    self._items = self._items or items_of(found.tree, self._domain.length)

    def _search_by_runs(self, cells: list[Cell], masks: Masks) -> None:
        numbered = {self._groups.map.class_at(*cell): cell for cell in cells}
        calls = SharedCalls(self._caller, self._groups.map, MASKED_TERMS, are_masked=True)
        with self._caller.phase("order"):
            trees = calls.run({number: search_by_runs(masks, self._items) for number in numbered})
        found = {numbered[number]: Found(tree, guessed=True) for number, tree in trees.items() if tree}
        if cells:
            log.info("%d of %d tree(s) are made of runs", len(found), len(cells))
        self._trees |= found

    def _borrow(self, cells: list[Cell]) -> dict[Cell, Guess]:
        guesses: dict[Cell, Guess] = {}
        for cell, template in product(cells, reversed(self._templates[-_TEMPLATES_TRIED:])):
            found = self._trees.get(cell)
            known = template.program
            if not found or cell in guesses:
                continue
            if arithmetic := borrowed(found.tree, self._domain.length, known.tree, known.arithmetic):
                program = Program(self._domain, found.tree, arithmetic)
                if self._groups.has_given(cell, program.dots):
                    guesses[cell] = Guess(program, template.not_observable, is_measured=False)
        log.info("%d of %d group(s) can borrow their steps", len(guesses), len(cells))
        return guesses

    def _measure(self, cell: Cell, masks: Masks) -> Guess | None:
        """Measures a group, with no checks yet. Anything odd calls for them at once, here and from now on."""
        guess = None
        found = self._trees.get(cell)
        if found and self._checks_may_wait:
            with suppress(Refusal):
                members = Members(self._groups, cell)
                drafted = reveal_class(members, masks, self._method, self._random, found, unchecked=True)
                guess = self._as_template(drafted)
            self._checks_may_wait = guess is not None and self._groups.has_given(cell, guess.program.dots)
        return guess if self._checks_may_wait else None

    def _as_template(self, drafted: ClassDraft) -> Guess | None:
        if not drafted.found or not drafted.arithmetic or drafted.oddities:
            return None
        program = Program(self._domain, drafted.found.tree, drafted.arithmetic)
        return Guess(program, drafted.not_observable, is_measured=True)

    def _reveal_alone(self, cell: Cell) -> None:
        """Reveals one group by itself, with all its checks."""
        if self._classes:
            self._require_room()
        members = Members(self._groups, cell)
        log.info("class %d may have %d outputs", len(self._classes), len(members))
        self._masks, outcome = _reveal(members, self._masks, self._method, self._random, self._trees.get(cell))
        if isinstance(outcome, Why):
            # An element that has gone astray can pass for many other faults.
            require_alike_in_all_outputs(self._real, outcome.facts.get("scale", _scale(self._masks)), self._random)
            no_tree_is_left = not any(each.found for each in self._classes) and len(self._groups) == 1
            if outcome.cause not in TREELESS_BUT_SOUND or no_tree_is_left:
                raise Refusal.of(outcome)
            log.info("this class has no tree: %s", outcome)
            outcome = ClassDraft(members.outputs, None, outcome)
        self._classes.append(outcome)
        self._groups.remove([members.number])
        if len(self._groups) and (template := self._as_template(outcome)):
            self._templates.append(template)
            self._items = self._items or items_of(template.program.tree, self._domain.length)


def _reveal(
    members: Members, known: Masks | None, method: Method, random: np.random.Generator, found: Found | None
) -> tuple[Masks | None, ClassDraft | Why]:
    """Reveals a class with the masks that served an earlier one; or should those overflow here, with its own."""
    masks = known
    slots = members.slots()
    try:
        masks = masks or calibrate(slots, random)
        diagnosis.require_each_once(slots, masks, most_calls=4)
        return masks, reveal_class(members, masks, method, random, found)
    except Refusal as refusal:
        if known and refusal.cause is Cause.RANGE:
            own, outcome = _reveal(members, None, method, random, None)
            return known, outcome if _scale(own) == _scale(known) else refusal.why
        return masks, refusal.why


def _scale(masks: Masks | None) -> float:
    return masks.scale * masks.weight if masks else 1
