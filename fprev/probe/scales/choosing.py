"""Choosing, for each set of outputs, among ways to bring in what a view has hidden."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fprev.inputs.picked import Picked
from fprev.model.numerics.formats import Array, differ, same_bits, widen
from fprev.model.problem.operands import Operands
from fprev.model.replay.program import Program
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.record import OutputClass
from fprev.probe.calling.caller import spans
from fprev.probe.checks.checker import Checker, Mismatch
from fprev.probe.checks.final import require_a_tree_despite
from fprev.probe.draft import Draft
from fprev.probe.symptoms import Why

log = logging.getLogger(__name__)

_LINES_READ = 8  # as many as the inputs' pools have
_INPUTS_REPEATED = 8  # to tell a race from a scaling that no candidate has
_MOST_CHOICES = 4  # each failed check adds an input by which to choose, and costs all the checks again
_MOST_MORE_CLASSES = 16  # edge tiles make a few; more mean that scaling is not what parts the outputs
_SCALED = "scales of every size"
#: Candidates that differ only in the sign of a zero come together, since values rule out most of them at once.
Candidates = Callable[[OutputClass], Iterable[Sequence[OutputClass]]]


class _Answer(NamedTuple):
    """What some outputs of one class gave."""

    operands: Operands
    rows: Array
    columns: Array
    results: Array


def completed(
    draft: Draft,
    inputs: Sequence[Picked],
    candidates: Candidates,
    check: Callable[[Checker], Mismatch | None],
    why: Why,
    random: np.random.Generator,
) -> Draft:
    """The draft with a candidate for each class that passes the check, or else with no arithmetic, for ``why``."""
    caller = draft.caller
    domain = draft.caller.domain

    def attempt(start: Draft, leaving_out: Why | None) -> Draft | None:
        answers = _answers_of_each_class(start, inputs)
        for _ in range(_MOST_CHOICES):
            if not (chosen := _chosen(start, answers, candidates, leaving_out)):
                break
            checker = Checker(caller, chosen.claim(), random, chosen.checks)
            if (mismatch := check(checker)) is None:
                return chosen
            require_a_tree_despite(mismatch, checker)
            # The input that failed helps to choose again.
            cell = domain.cell(mismatch.output)
            row, column = np.array(cell)[:, None]
            answer = _Answer(Operands.of(domain, mismatch.operands), row, column, np.array([mismatch.got]))
            answers[_number_at(start, cell)].insert(0, answer)
        for picked in inputs[:_INPUTS_REPEATED]:  # when no candidate fits, the target may be at fault
            caller.require_steady(picked.arrays(domain), 4)
        return None

    if found := attempt(draft, None):
        return found
    draft = _split_by_scaling(draft, inputs)
    if len(draft.classes) > 1 and (found := attempt(draft, why)):
        return found
    return draft.without_arithmetic(why)


def _number_at(draft: Draft, cell: tuple[int, int]) -> int:
    return [each.outputs.class_at(*cell) != NO_CLASS for each in draft.classes].index(True)


def _answers_of_each_class(draft: Draft, inputs: Sequence[Picked]) -> list[list[_Answer]]:
    """What a few outputs of each give, on inputs that have real scales or a real bias."""
    blocks = [each.outputs.blocks(int(each.outputs.table.max()))[0] for each in draft.classes]
    cells = [np.meshgrid(rows[:_LINES_READ], columns[:_LINES_READ]) for rows, columns in blocks]
    rows, columns = (np.concatenate([each[axis].ravel() for each in cells]) for axis in (0, 1))
    ends = np.cumsum([each[0].size for each in cells])
    answers: list[list[_Answer]] = [[] for _ in cells]
    for picked in inputs:
        results = draft.caller.run_picked(picked, _SCALED).at(rows, columns)
        for own, span in zip(answers, spans(ends), strict=True):
            own.append(_Answer(picked.lines, picked.rows[rows[span]], picked.columns[columns[span]], results[span]))
    return answers


def _chosen(draft: Draft, answers: list[list[_Answer]], candidates: Candidates, why: Why | None) -> Draft | None:
    """The draft with the first candidate that fits each class, or None if no class keeps an arithmetic.

    A class that none fits loses its arithmetic, and gets ``why``. With no ``why``, every class must fit.
    """
    classes = []
    for each, own in zip(draft.classes, answers, strict=True):
        if not (each.found and each.arithmetic):
            classes.append(each)
        elif fitting := _first_that_fits(draft, own, candidates(each.found)):
            classes.append(replace(each, found=fitting))
        elif why:
            classes.append(replace(each, found=OutputClass(each.found.tree, None), why=why))
        else:
            return None
    found = replace(draft, classes=classes, checks=draft.checks.copy())
    return found if found.has_arithmetic else None


def _first_that_fits(
    draft: Draft, answers: list[_Answer], candidates: Iterable[Sequence[OutputClass]]
) -> OutputClass | None:
    def fits(candidate: OutputClass, signs_count: bool) -> bool:
        assert candidate.arithmetic
        program = Program(draft.caller.domain, candidate.tree, candidate.arithmetic)
        if not program.can_run():
            return False
        pairs = ((program.outputs(each.operands, each.rows, each.columns), each.results) for each in answers)
        if signs_count:
            return all(same_bits(*pair).all() for pair in pairs)
        return not any(differ(*pair).any() for pair in pairs)

    for alike in candidates:
        if fits(alike[0], signs_count=False):
            if found := next((each for each in alike if fits(each, signs_count=True)), None):
                return found
            log.info("a way to scale a class gives its values, but not the signs of its zeros")
    return None


def _split_by_scaling(draft: Draft, inputs: Sequence[Picked]) -> Draft:
    """Parts outputs that add alike but scale otherwise, as in the edge tiles of a BLAS; unless too many do."""
    caller = draft.caller
    groups = OutputMap.union([each.outputs for each in draft.classes], range(len(draft.classes)))
    for picked in inputs:
        results = widen(caller.run_picked(picked, _SCALED).whole())
        # Outputs of one group that have the same lines should agree.
        keys = groups.grid(), *np.broadcast_arrays(picked.rows[:, None], picked.columns)
        table = np.empty([each.max() + 1 for each in keys])
        table[keys] = results
        if (odd := ~same_bits(table[keys], results) & caller.steady).any():
            row, column = divmod(int(odd.argmax()), odd.shape[1])
            rows = np.full_like(picked.rows, picked.rows[row])
            columns = np.full_like(picked.columns, picked.columns[column])
            results = widen(caller.run_picked(Picked(picked.lines, rows, columns), _SCALED).whole())
            groups = groups.split_by(np.where(np.isnan(results) | ~caller.steady, np.nan, results).view(np.int64))
            if groups.table.max() >= len(draft.classes) + _MOST_MORE_CLASSES:
                return draft
    firsts = enumerate(zip(*groups.first_cells(), strict=True))
    classes = [replace(draft.classes[_number_at(draft, cell)], outputs=groups.only([it])) for it, cell in firsts]
    return replace(draft, classes=classes) if len(classes) > len(draft.classes) else draft
