"""Drafting a wiring whose outputs share elements, or lack some terms: the windows of a convolution, a scan, a bag.

A few windows are drafted as a plain product. Each class is then spread to all the outputs that are computed alike,
and what is left is drafted in its turn.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from fprev.model import limits
from fprev.model.causes import EXCEPTABLE
from fprev.model.numerics.formats import Array, Bools, Floats, differ, same_bits
from fprev.model.numerics.rounding import storable
from fprev.model.problem.operands import Operands
from fprev.model.problem.strands import Gaps
from fprev.model.replay.program import Program
from fprev.model.summation.record import OutputClass
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.colours import Colouring, with_op
from fprev.probe.calling.views import View
from fprev.probe.calling.window_view import WindowView
from fprev.probe.checks.by_colour import ColourChecks
from fprev.probe.checks.pools import replay_distinct_lines
from fprev.probe.checks.window_inputs import dense_inputs
from fprev.probe.checks.wiring_inputs import DENSE
from fprev.probe.discovery.finding import Discovery
from fprev.probe.draft import ClassDraft, Draft
from fprev.probe.symptoms import TREELESS_BUT_SOUND, Refusal, Symptom, Why

log = logging.getLogger(__name__)

#: A class with no arithmetic cannot be spread, so after a few the rest of the windows are left out.
_MOST_VIEWS_WITHOUT_ARITHMETIC = 4
_CLASSES_OF_A_VIEW = 4  # that a spec must have room for: a body, two edges and their corner
#: Of x, y and a bias: values that tell how a target treats the terms that a window lacks.
_SHOWING_GAPS = ((1.0, np.inf, 0.0), (-0.0, 1.0, -0.0), (0.0, -1.0, -0.0))


def draft_windows(
    caller: Caller, discovery: Discovery, draft_view: Callable[[WindowView], Draft], random: np.random.Generator
) -> Draft:
    windows = _WindowClasses(caller, random)
    if discovery.left_out is not None:
        windows.settle(caller.domain.wiring.result.matrix(discovery.left_out), None, discovery.why)
    draft = windows.find_all(draft_view)
    return _with_fitting_gaps(draft).checked(random) if draft.has_arithmetic else draft


class _WindowClasses:
    def __init__(self, caller: Caller, random: np.random.Generator) -> None:
        self._caller = caller
        self._domain = caller.domain
        self._random = random
        self._colouring = Colouring(caller.domain)
        self._colouring.wiring.require_gatherable()
        self._draft = Draft(caller)
        self._left = np.ones(caller.domain.grid, bool)
        self._has_terms = caller.domain.wiring.has_terms[:, None]

    def settle(self, outputs: Bools, found: OutputClass | None, why: Why | None) -> None:
        if outputs.any():
            self._draft.classes.append(ClassDraft.of(outputs, found, why))
            self._left = self._left & ~outputs

    def find_all(self, draft_view: Callable[[WindowView], Draft]) -> Draft:
        log.info("its windows fall into %d colour(s)", self._colouring.colour_of_row.max() + 1)
        failures = 0
        room = limits.MOST_SPEC_TERMS // self._domain.length // _CLASSES_OF_A_VIEW
        for _ in range(min(limits.MOST_VIEWS, max(1, room))):
            wanted = self._left & self._has_terms
            is_spent = self._caller.calls.total() > limits.MOST_WINDOW_CALLS
            if not wanted.any() or is_spent or failures >= _MOST_VIEWS_WITHOUT_ARITHMETIC:
                break
            if not self._add_view(WindowView(self._caller, self._colouring, wanted), draft_view):
                failures += 1
        self._settle_empty_outputs()
        self.settle(self._left, None, Symptom.TOO_MANY_KINDS.given())
        if not any(each.found for each in self._draft.classes):
            raise Refusal.of(self._draft.classes[-1].why or Symptom.TOO_MANY_KINDS.given())
        return self._draft

    def _add_view(self, view: WindowView, draft_view: Callable[[WindowView], Draft]) -> bool:
        """Drafts some windows, and spreads their classes. Says whether it found any arithmetic."""
        log.info("revealing %dx%d window(s) of %d terms", *view.domain.grid, view.domain.length)
        whole = self._draft
        try:
            viewed = draft_view(view).changed(view.real_class)
        except Refusal as refusal:
            if refusal.cause not in TREELESS_BUT_SOUND or not whole.has_arithmetic:
                raise Refusal(refusal.why.symptom, **{**refusal.why.facts, "cell": None}) from None
            viewed = Draft(view, [ClassDraft.of(np.ones(view.domain.grid, bool), None, refusal.why)])
        whole.checks += viewed.checks
        whole.not_observable |= viewed.not_observable
        whole.excepted = tuple(kind for kind in EXCEPTABLE if kind in whole.excepted or kind in viewed.excepted)
        for each in viewed.classes:
            members = np.zeros(self._domain.grid, bool)
            members[view.block] = each.members
            self.settle(members, each.found, each.why)
        with self._caller.phase("checks"):
            for each in viewed.classes:
                if each.found and each.arithmetic:
                    self._spread(Program(self._domain, each.found.tree, each.arithmetic), view.leaves)
        return viewed.has_arithmetic

    @cached_property
    def _dense_results(self) -> list[tuple[list[Array], Floats]]:
        return [(arrays, self._caller.run(arrays, DENSE)) for arrays in dense_inputs(self._domain, self._random)]

    def _spread(self, program: Program, leaves: Array) -> None:
        """Gives a class to the outputs that have no other leaves, and give its bits on dense and on steered inputs."""
        patterns, present = self._domain.wiring.pattern_of_row
        has_others = np.asarray(np.delete(present, leaves, axis=1).any(axis=1))
        candidates = self._left & ~has_others[patterns][:, None]
        if not candidates.any():
            return
        for arrays, got in self._dense_results:
            rows, columns = np.nonzero(candidates)
            wrong = differ(got[rows, columns], program.outputs(Operands.of(self._domain, arrays), rows, columns))
            if wrong.any():
                cells = rows[wrong], columns[wrong]
                candidates[cells] = False
                self._caller.note_failure(arrays, cells, got[cells])
        if not self._domain.bias:
            candidates &= self._has_terms
        checks = ColourChecks(self._caller, self._colouring, self._random, self._draft.checks)
        members, untried = checks.members(program, candidates)
        self.settle(members, OutputClass(program.tree, program.arithmetic), None)
        self.settle(untried, None, Symptom.TOO_MANY_KINDS.given())

    def _settle_empty_outputs(self) -> None:
        """Gives outputs with no terms a class whose result is +0, whatever the sign of a sum of zeros."""
        known = next((each.found for each in self._draft.classes if each.arithmetic), None)
        if known and known.arithmetic and not self._domain.bias:
            starts_from_zero = any(step.plus_zero for step in known.arithmetic.steps)
            zero = known if starts_from_zero else OutputClass(known.tree, known.arithmetic.finished(plus_zero=True))
            self.settle(self._left & ~self._has_terms, zero, None)


def _with_fitting_gaps(draft: Draft) -> Draft:
    """The draft with the treatment of absent terms that is right in most outputs. The checks say if it is in all."""
    caller = draft.caller
    domain = draft.caller.domain
    if not domain.wiring.has_gaps or domain.graph.term:
        return draft
    possible = [gaps for gaps in Gaps if gaps != Gaps.PADDED or domain.has_products]
    choices = [with_op(domain, gaps=gaps) for gaps in possible]
    claim = draft.claim()
    right = np.zeros(len(choices), int)
    for values in _SHOWING_GAPS:
        given = dict(zip(domain.wiring.roles, values, strict=True))
        arrays = [storable(np.array(given.get(number, 0.0)), format) for number, format in enumerate(domain.dtypes)]
        with caller.phase("checks"):
            got = caller.run(arrays, "equal zeros or infinities")
        right += [same_bits(got, replay_distinct_lines(claim, Operands.of(each, arrays))).sum() for each in choices]
    return replace(draft, caller=View(caller, choices[right.argmax()], journal=caller.journal))
