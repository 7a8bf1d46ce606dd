"""Calls that stand in the same place in both runs, but give other values.

Such a call may be a bug, or only look like one, as half a sum does beside the whole. The two differ in what follows:
after a harmless one the runs meet again, of themselves. So a suspect is forced only in a later pass, once it has been
seen to lead to an output that differs, through no tensor at which the runs meet.
"""

from collections import defaultdict
from collections.abc import Sequence

from fprev.model.runs.trace import Call, Tensor
from fprev.studies.runs.matching.comparing import Compared, Pair
from fprev.studies.runs.matching.findings import Plan, Suspect
from fprev.studies.runs.matching.meetings import Bridge
from fprev.studies.runs.matching.pairing import without_numbers
from fprev.studies.runs.matching.stretches import Lineage

#: Only the earliest suspect counts, so none is sought behind so many others.
_DEEPEST = 8
#: Over the distance at a bridge in the first layer: the most that it may be in a later one.
_AS_NEAR = 8
#: Over the distance at the nearest bridge. A residual connection makes later ones nearer, but by less.
_FAR = 256


class Suspects:
    """The suspects of one pass, and what follows from each."""

    def __init__(self, plan: Plan, lineage: Lineage) -> None:
        self._plan = plan
        self._lineage = lineage
        #: Those that were not forced, each with its results that do not meet.
        self._waiting: dict[Suspect, set[tuple[int, str]]] = {}
        self._last_waiting = -1
        #: Those that may each make a part of one sum, by their partner.
        self._possible_parts: defaultdict[int, list[int]] = defaultdict(list)
        #: For each call: how many of those lie on a path to it.
        self._depths: dict[int, int] = {}
        #: For each call: the accepted suspects that it depends on, and after which the runs have not met since.
        self._unproved: dict[int, frozenset[Suspect]] = {}
        self._forced_now: Suspect | None = None
        self._proved: set[Suspect] = set()
        #: Those that lead to a stray in this run, though their partners come after it in the other.
        self._misplaced: set[Suspect] = set()
        #: Of those that are bridges.
        self._distances: dict[Suspect, float] = {}

    def is_worth_seeking(self, call: Call) -> bool:
        return self._depth(call) < _DEEPEST

    def accepts(self, pair: Pair, for_its_results: bool = False) -> bool:
        """Whether it is to be forced: in its inputs that do not meet, or else in its results."""
        suspect = self._suspect(pair)
        strays = pair.other_inputs
        if self._plan.accepts_all:
            return True
        if self._is_cleared(suspect) or (for_its_results and strays and pair.may_be_a_part):
            return False
        has_stray_weights = bool(strays) and all(each.are_weights for each in strays)
        if self._plan.accepts_weights and has_stray_weights and not self._depth(pair.b):
            return True
        for accepted in self._plan.accepted:
            if accepted.signature == suspect.signature and accepted.index <= suspect.index:
                self._forced_now = accepted
                for stray in strays:
                    earlier = self._unproved.get(stray.b.origin, ())
                    self._misplaced |= {each for each in earlier if each.partner > stray.a.origin}
                return True
        return False

    def note(self, pair: Pair) -> None:
        """Notes one that is left as it is, in this pass."""
        suspect = self._suspect(pair)
        if not self._is_cleared(suspect) and suspect not in self._plan.accepted:
            self._waiting[suspect] = {(pair.b.index, each.b.name) for each in pair.results if each.meets is False}
            self._last_waiting = suspect.index
            if pair.may_be_a_part and not suspect.has_strays:
                self._possible_parts[pair.a.index].append(suspect.index)

    def cleared_partners(self, call: Call) -> set[int]:
        return {partner for index, partner in self._plan.cleared if index == call.index}

    def accepts_bridge(self, call: Call, bridge: Bridge) -> bool:
        """Whether its first result is to be forced to another runtime's. If it is not, it is noted."""
        partner = bridge.call
        # With these as its strays, an earlier bridge is refuted unless the runs have met since.
        strays = frozenset([(partner.family, without_numbers(partner.module))])
        suspect = Suspect(call.index, partner.index, (call.family, without_numbers(call.module), strays))
        self._distances[suspect] = bridge.distance
        for accepted in self._plan.accepted:
            # One line of code may call an operator several times, and only one of those calls is the bridge.
            is_as_near = bridge.distance <= _AS_NEAR * self._distances.get(accepted, -1)
            if accepted.signature == suspect.signature and is_as_near:
                self._forced_now = accepted
                self._misplaced.update(*(self._unproved.get(each.origin, ()) for each in call.inputs))
                return True
        self._waiting[suspect] = {call.results[0].maker}
        if bridge.is_near:
            self._last_waiting = suspect.index
        return False

    def pass_on(self, call: Call, settled: Sequence[Compared]) -> None:
        """Hands on to each call what is known of those that it depends on."""
        self._depths[call.index] = self._depth(call) + (self._last_waiting == call.index)
        unproved = frozenset[Suspect]().union(*(self._unproved.get(each.origin, ()) for each in call.inputs))
        if self._forced_now:
            unproved = frozenset([self._forced_now])
        elif settled and all(each.meets for each in settled):
            self._proved |= unproved
            unproved = frozenset()
        self._unproved[call.index] = unproved
        self._forced_now = None

    def earliest(self, returned: Sequence[Compared]) -> Suspect | None:
        """Returns the first that leads to an output which differs."""
        ends = [each.b for each in returned if each.meets is False]
        if not ends and not any(each.b.is_float and each.b.is_computed for each in returned):
            ends = [each.b for each in returned]  # whole numbers and text may agree in spite of a bug
        leading = self._lineage.open_results(self._with_origins(ends))
        parts = self._parts_of_sums()
        found = [it for it, results in self._waiting.items() if results & leading and it.index not in parts]
        return next((each for each in found if not self._has_a_nearer_rival(each, found)), None)

    def _has_a_nearer_rival(self, suspect: Suspect, others: Sequence[Suspect]) -> bool:
        """Whether it is a bridge, and another is far nearer, or nearer to the same call."""
        distance = self._distances.get(suspect, 0)
        rivals = (each for each in others if each in self._distances)
        return any(self._distances[it] * (1 if it.partner == suspect.partner else _FAR) < distance for it in rivals)

    def refuted(self, returned: Sequence[Compared], earliest: Suspect | None) -> Suspect | None:
        """Returns an accepted one after which the runs part again, without having met."""
        if earliest:
            ends = [earliest.index] if earliest.has_strays else []
        else:
            ends = [each.origin for each in self._with_origins([it.b for it in returned if it.meets is False])]
        unproved = self._misplaced.union(*(self._unproved.get(end, ()) for end in ends))
        return max(unproved - self._proved, key=lambda each: each.index, default=None)

    def _with_origins(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Adds the last call's results, from which an output most likely comes if it is only a Python number."""
        has_lost_one = not all(each.is_computed for each in outputs) and self._lineage.calls
        return [*outputs, *(self._lineage.calls[-1].results if has_lost_one else ())]

    def _parts_of_sums(self) -> set[int]:
        """Returns the calls that stand for one of the other run's, and whose results are added up."""
        calls = self._lineage.calls
        added = {each.origin for call in calls if call.is_addition for each in call.inputs}
        for call in reversed(calls):
            if call.index in added and call.kind.is_conversion:
                added.update(each.origin for each in call.inputs)
        return {index for own in self._possible_parts.values() if len(own) > 1 and added & set(own) for index in own}

    def _suspect(self, pair: Pair) -> Suspect:
        strays = [each.b for each in pair.other_inputs]
        makers = frozenset((it.name, self._lineage.calls[it.origin].family if it.is_computed else "") for it in strays)
        return Suspect(pair.b.index, pair.a.index, (pair.b.family, without_numbers(pair.b.module), makers))

    def _is_cleared(self, suspect: Suspect) -> bool:
        return (suspect.index, suspect.partner) in self._plan.cleared

    def _depth(self, call: Call) -> int:
        return max((self._depths[each.origin] for each in call.inputs if self._lineage.is_open(each)), default=0)
