"""Calls that stand in the same place in both runs, but give other values.

Such a call may be a bug, or only look like one, as half a sum does beside the whole. The two differ in what follows:
after a harmless one the runs meet again, of themselves. So a suspect is forced only in a later pass, once it has been seen
to lead to an output that differs, through no tensor at which the runs meet.
"""

from collections.abc import Sequence
from dataclasses import replace

from fprev.model.runs.trace import Call
from fprev.studies.runs.comparing import Compared, Pair
from fprev.studies.runs.findings import Plan, Suspect
from fprev.studies.runs.lineage import Lineage
from fprev.studies.runs.pairing import suspect_of

#: Only the earliest suspect counts, so none is sought behind so many others.
_DEEPEST = 8


class Suspects:
    """Of one pass of the forced run."""

    def __init__(self, plan: Plan, lineage: Lineage) -> None:
        self._plan = plan
        self._lineage = lineage
        #: Those that were not forced, each with its results that do not meet.
        self._waiting: dict[Suspect, set[tuple[int, str]]] = {}
        self._last_waiting = -1
        #: For each call: how many of those lie on a path to it.
        self._depths: dict[int, int] = {}
        #: For each call: the accepted suspects that it depends on, and after which the runs have not met since.
        self._unproved: dict[int, frozenset[Suspect]] = {}
        self._forced_now: Suspect | None = None
        self._proved: set[Suspect] = set()

    def is_worth_seeking(self, call: Call) -> bool:
        return self._depth(call) < _DEEPEST

    def accepts(self, pair: Pair) -> bool:
        """Otherwise it is noted as waiting."""
        suspect = suspect_of(pair)
        strays = [each for each in pair.inputs if each.meets is False]
        has_stray_weights = bool(strays) and all(each.a.is_weight and each.b.is_weight for each in strays)
        if self._plan.accepts_all or (self._plan.accepts_weights and has_stray_weights and not self._depth(pair.b)):
            return True
        if suspect.index in self._plan.cleared:
            return False
        for accepted in self._plan.accepted:
            if accepted.signature == suspect.signature and accepted.index <= suspect.index:
                self._forced_now = accepted
                return True
        self._waiting[suspect] = {(pair.b.index, each.b.name) for each in pair.results if each.meets is False}
        self._last_waiting = suspect.index
        return False

    def pass_on(self, call: Call, settled: Sequence[Compared]) -> None:
        """After each call."""
        self._depths[call.index] = self._depth(call) + (self._last_waiting == call.index)
        unproved = frozenset[Suspect]().union(*(self._unproved.get(each.origin, ()) for each in call.inputs))
        if self._forced_now:
            unproved = frozenset([self._forced_now])
        elif settled and all(each.meets for each in settled):
            self._proved |= unproved
            unproved = frozenset()
        self._unproved[call.index] = unproved
        self._forced_now = None

    def earliest(self, returned: Sequence[Compared]) -> tuple[Suspect | None, Suspect | None]:
        """The first that leads to an output which differs; and an accepted one after which the runs part at once."""
        roots = [each.b for each in returned if each.meets is False]
        if not roots and not any(each.b.is_float and each.b.origin >= 0 for each in returned):
            # Whole numbers and text may agree in spite of a bug.
            roots = [each.b for each in returned]
        if any(each.origin < 0 for each in roots) and self._lineage.calls:
            # A Python number has lost its origin, which is most likely the last call.
            last = self._lineage.calls[-1]
            roots += [replace(each, origin=last.index, origin_result=each.name) for each in last.results]
        leading = self._lineage.open_results(roots)
        found = next((suspect for suspect, results in self._waiting.items() if results & leading), None)
        has_the_same_inputs = found is not None and found.signature[-1]
        ends = [found.index] if found else [each.origin for each in roots if self._lineage.is_open(each)]
        unproved = [each for end in ends for each in self._unproved[end] - self._proved if not has_the_same_inputs]
        return found, max(unproved, key=lambda each: each.index, default=None)

    def _depth(self, call: Call) -> int:
        return max((self._depths[each.origin] for each in call.inputs if self._lineage.is_open(each)), default=0)
