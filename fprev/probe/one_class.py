"""Revealing one class of outputs: its tree, its arithmetic, and which outputs really belong to it."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from fprev.model.summation.arithmetic import Carry
from fprev.model.summation.record import OutputClass
from fprev.probe.arithmetic.addition_meter import is_compensated
from fprev.probe.calling.members import Members
from fprev.probe.calling.slots import Slots
from fprev.probe.checks.order_only import check_order
from fprev.probe.checks.steered import Examiner, TrustingExaminer
from fprev.probe.draft import ClassDraft
from fprev.probe.fit import ArithmeticFit
from fprev.probe.order import diagnosis
from fprev.probe.order.calibration import calibrate
from fprev.probe.order.masks import Masks
from fprev.probe.order.search import MIXED_CLASS, Found, Method, Setback, search
from fprev.probe.symptoms import Refusal, Symptom

log = logging.getLogger(__name__)

_MOST_GUESSES = 6  # wrong trees, after which a search with no guesses is the cheaper way
_AMPLE_RANGE = 64  # binades from a unit to a mask, which is more than any format keeps
_CAUTIOUS_CAPACITY = 127  # what any format can count


@dataclass(frozen=True)
class _Attempt:
    masks: Masks
    method: Method
    suspects: tuple[int, ...] = ()  #: leaves about which nothing is guessed
    one_slot: bool = False
    wrong_trees: int = 0  #: so far


def reveal_class(
    members: Members,
    masks: Masks,
    method: Method,
    random: np.random.Generator,
    found: Found | None = None,
    unchecked: bool = False,
) -> ClassDraft:
    """The draft of one class. Each setback makes the next attempt more careful, until no more care is possible.

    The first attempt takes any tree that has been ``found``. If it goes ``unchecked``, it gives no more than a guess.
    """
    attempt = _Attempt(masks, method)
    while True:
        slots = _slots_for(attempt, members)
        tree = found or search(slots, attempt.masks, attempt.method, int(random.integers(2**63)), attempt.suspects)
        found = None
        examiner = (TrustingExaminer if unchecked else Examiner)(members, random)
        outcome = tree if isinstance(tree, Setback) else _try(attempt.masks, tree, slots, examiner, random)
        if isinstance(outcome, ClassDraft):
            return outcome
        log.info("giving up on this search: %s", outcome)
        attempt = _more_careful(attempt, outcome, slots, members, random)


def _slots_for(attempt: _Attempt, members: Members) -> Slots:
    if attempt.one_slot:
        return Slots(members.caller, *(np.array([index]) for index in members.cell))
    return members.slots(own_columns=attempt.masks.needs_own_columns)


def _try(
    masks: Masks, found: Found, slots: Slots, examiner: Examiner, random: np.random.Generator
) -> ClassDraft | Setback:
    """Fits the arithmetic of a tree, and if none fits, checks the order in other ways."""
    tree = found.tree
    members = examiner.members
    size = len(members)
    log.info("found %s %s guesses, in %d output(s) at once", tree, "with" if found.guessed else "without", slots.width)

    fit = ArithmeticFit(slots, masks, tree, examiner, random).run()
    if isinstance(fit, Setback):
        return fit
    if fit.arithmetic and len(members) < size and (fit.oddities or not members.include(slots)):
        return MIXED_CLASS  # a step, or what seems odd, may have been another class's answer
    if fit.arithmetic:
        whole = OutputClass(tree, fit.arithmetic)
        return ClassDraft(members.outputs, whole, None, examiner.passed, fit.oddities, fit.not_observable)

    with slots.caller.phase("checks"):
        is_one_step = tree.n > 2 and tree.root == tree.n
        if is_one_step and not fit.order_is_checked:
            diagnosis.refuse_treeless(slots, masks, random, Symptom.ONE_STEP.given())
        diagnosis.require_each_once(slots, masks, most_calls=math.inf)
        unchecked = Found(tree, found.guessed and not fit.order_is_checked)
        passed = check_order(slots, masks, unchecked, fit.measured, members, random)
        if isinstance(passed, Setback):
            return passed
        has_carries = fit.order_is_checked and any(step.carry is not Carry.NONE for step in fit.measured)
        if has_carries or is_compensated(slots, masks, tree, fit.failing_leaves or [0, tree.n - 1]):
            fit.why = Symptom.CARRIES.given()
    return ClassDraft(members.outputs, OutputClass(tree, None), fit.why, passed + examiner.passed)


def _more_careful(
    last: _Attempt, setback: Setback, slots: Slots, members: Members, random: np.random.Generator
) -> _Attempt:
    """The next attempt. In turn: wider masks, other guesses, one output at a time, no guesses, and fewer units."""
    masks = last.masks
    if setback.uncheckable:
        return replace(last, method=Method.ON_DEMAND)
    if setback.why is None:
        return last  # with the members that are left
    if last.wrong_trees < 2:
        diagnosis.require_orderly(slots, masks, random)
    attempt = replace(last, suspects=(*last.suspects, *setback.suspects), wrong_trees=last.wrong_trees + 1)
    if attempt.wrong_trees == 1 and masks.span < _AMPLE_RANGE:
        # Some step may be wider than those that the masks were tried on.
        wider = calibrate(members.slots(), random, widest=True)
        if not math.isclose(wider.scale, masks.scale, rel_tol=2.0**-7):
            raise Refusal(Symptom.UNEVEN_SCALES)
        return replace(attempt, masks=_cautious(wider))
    if attempt.method is Method.AUTO and attempt.wrong_trees < _MOST_GUESSES:
        return replace(attempt, one_slot=attempt.wrong_trees >= _MOST_GUESSES // 2)
    if attempt.method is Method.AUTO:
        return replace(attempt, method=Method.ON_DEMAND, one_slot=False)
    if slots.width == 1 and masks.capacity <= _CAUTIOUS_CAPACITY:
        diagnosis.refuse_treeless(slots, masks, random, setback.why)
    return replace(attempt, masks=_cautious(masks), one_slot=True)


def _cautious(masks: Masks) -> Masks:
    return replace(masks, capacity=min(masks.capacity, _CAUTIOUS_CAPACITY))
