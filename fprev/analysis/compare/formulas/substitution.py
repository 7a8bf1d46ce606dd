"""Proving causes: one side's steps are put in the other's place, and the result must change."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.formulas.step_causes import causes_in, located, routine_numbers
from fprev.analysis.compare.formulas.twins import Counterparts, counterparts
from fprev.analysis.compare.outcome import Note, OutputDiff
from fprev.analysis.compare.pairing import Shared
from fprev.model.functions.formula import Formula
from fprev.model.numerics.formats import Array, Bools, same_bits, widen
from fprev.model.spec.spec import Spec

#: Of one formula, on one input: its inputs, and then what each node gives.
Values = list[Array]


def values_of(formula: Formula, arrays: Sequence[Array]) -> Values:
    """Returns all values, with the last rounded to the result's dtype."""
    *values, last = formula.values(arrays)
    return [*values, widen(formula.result_among([last])).reshape(last.shape)]


def unequal(ours: Array, theirs: Array, elements: Shared) -> Bools:
    return ~same_bits(widen(ours.take(elements[0])), widen(theirs.take(elements[1])))


class Substitution:
    """Gathers the causes that some inputs show. The first input finds the twins, and should be an ordinary one."""

    def __init__(self, specs: Sequence[Spec], outputs: Shared, values: Sequence[Values]) -> None:
        self._specs = specs
        self._formulas = [each.formula for each in specs if each.formula]
        self._outputs = outputs
        self._pairs = counterparts(self._formulas, values, outputs)
        self._first_values = values
        self._suspects = [each for each in self._pairs if each[0].method != each[1].method]
        self._proved: set[tuple[Hashable, Hashable]] = set()  # methods, and the routines among them
        self._reasons: set[Note] = set()
        self.findings: list[OutputDiff] = []

    @property
    def has_suspects(self) -> bool:
        """Whether the two differ in some steps that no input has yet shown to matter."""
        return bool(set(map(_methods, self._suspects)) - {methods for methods, _ in self._proved})

    def try_on(self, values: Sequence[Values]) -> None:
        """Tries each side's steps in the other, so that it does not matter which is A."""
        for host in range(2):
            offered = self._forced(1 - host, values)
            for pair in self._suspects:
                self._substitute(pair, host, values, offered[pair[1 - host].place])

    def _forced(self, guest: int, values: Sequence[Values]) -> dict[int, Array]:
        """Returns what one side gives at the end of each stretch, if it starts that from the other's values."""
        formula, host = self._formulas[guest], 1 - guest
        ends = {each[guest].place: each for each in self._pairs}
        forced = values[guest][: len(formula.domain.operands)]
        offered = {}
        for place, node in enumerate(formula.nodes, len(forced)):
            value = offered[place] = node.value(*(forced[each] for each in node.arguments))
            if pair := ends.get(place):
                theirs = values[host][pair[host].place].take(pair[host].elements)
                value = _with(value, pair[guest].elements, theirs)
            forced.append(value)
        offered[place] = widen(formula.result_among([offered[place]]))
        return offered

    def _substitute(self, pair: Counterparts, host: int, values: Sequence[Values], offered: Array) -> None:
        place = pair[host].place
        own, other = pair[host].elements, pair[1 - host].elements
        differing = np.flatnonzero(unequal(values[host][place], offered, (own, other)))
        routines = routine_numbers(pair, differing)
        for number in np.unique(routines).tolist():
            if (_methods(pair), number) in self._proved:
                continue
            some = differing[routines == number]
            changed = _with(values[host][place], own[some], offered.take(other[some]))
            if self._changes_the_result(host, values[host], place, changed):
                self._proved.add((_methods(pair), number))
                self._keep(pair, causes_in(self._specs, pair, int(some[0]), self._first_values))

    def _keep(self, pair: Counterparts, findings: Sequence[OutputDiff]) -> None:
        """Keeps each reason once, with the first step that showed it."""
        for each in findings:
            if Difference.METHOD in each.causes and any(Difference.METHOD in it.causes for it in self.findings):
                continue  # where the methods differ, so does all that follows
            if new := [reason for reason in each.reasons if reason not in self._reasons]:
                self._reasons.update(new)
                reasons = [located(self._specs, pair, reason) for reason in new]
                self.findings.append(replace(each, reasons=reasons, places=(pair[0].place, pair[1].place)))

    def _changes_the_result(self, side: int, values: Values, place: int, changed: Array) -> bool:
        formula = self._formulas[side]
        first = len(formula.domain.operands)
        new = {place: changed}
        for later, node in enumerate(formula.nodes[place + 1 - first :], place + 1):
            if not new.keys().isdisjoint(node.arguments):
                new[later] = node.value(*(new.get(each, values[each]) for each in node.arguments))
        last = len(values) - 1
        if last not in new:
            return False
        result = new[last] if place == last else formula.result_among([new[last]])
        return bool(unequal(values[last], result, (self._outputs[side],) * 2).any())


def _with(array: Array, elements: Array, values: Array) -> Array:
    copy = np.array(array, order="C")
    with np.errstate(all="ignore"):
        copy.reshape(-1)[elements] = values
    return copy


def _methods(pair: Counterparts) -> Hashable:
    return pair[0].method, pair[1].method
