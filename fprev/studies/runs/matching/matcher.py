"""Following a second run along a first one's trace: pairing each call, and forcing its results to agree.

A later difference is then met with equal inputs, and so is a source of its own.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind, Tensor, Trace, digest_of
from fprev.studies.runs import outputs
from fprev.studies.runs.matching.accounting import Accounts
from fprev.studies.runs.matching.capturing import Captured, Capturer
from fprev.studies.runs.matching.comparing import Compared, Comparer, Pair, other_constants
from fprev.studies.runs.matching.findings import Matching, Plan, Where
from fprev.studies.runs.matching.meetings import Meeting, Meetings
from fprev.studies.runs.matching.pairing import Pairing
from fprev.studies.runs.matching.stretches import Lineage
from fprev.studies.runs.matching.suspects import Suspects
from fprev.studies.runs.tensors.gaps import as_wide, both_masked
from fprev.studies.runs.tensors.placing import Placement, Placer, whole, with_part
from fprev.targets.tracing import Results, Value

#: In calls. A tensor that met further back says little of where a later one lies.
_FARTHEST_MEETING = 16


class Matcher:
    """Follows each call of the second run. That has a ``capturer``, unless it is a recording.

    ``own_choices`` are those that it makes when it is left alone, if they are to be pinned.
    """

    def __init__(
        self,
        first: Trace,
        store: Store,
        plan: Plan,
        is_wide: bool = False,
        capturer: Capturer | None = None,
        own_choices: Sequence[Call] = (),
    ) -> None:
        self._first = first
        self._store = store
        self._plan = plan
        self._is_wide = is_wide
        self._capturer = capturer
        self._own_choices = deque(own_choices)
        self._second: list[Call] = []
        self._lineages = Lineage(first.calls), Lineage(self._second)
        self._placer = Placer()
        self._pairing = Pairing(first, plan)
        self._suspects = Suspects(plan, self._lineages[1])
        self._accounts = Accounts(self._lineages, store, plan)
        #: For each call of the second run: its first real result that was settled.
        self._meetings: dict[int, Compared] = {}
        self._mended: set[int] = set()
        self._by_value = Meetings(first, store) if plan.meets_by_value and is_wide else None

    def follow(self, captured: Captured) -> Results:
        """Returns the results that the run is to go on with, where those are not its own."""
        self._second.append(captured.call)
        pairs = []
        candidates = self._pairing.candidates(captured.call, self._comparer(captured))
        pair = self._pairing.by_value(candidates)
        if not pair and (met := self._met_by_value(captured)) is not None:
            return met
        if not pair and self._suspects.is_worth_seeking(captured.call):
            pair = self._pairing.by_place(candidates)
        if not pair and self._plan.bridges and (bridged := self._bridged(captured)) is not None:
            return bridged
        if pair:
            self._pairing.take(pair)
            captured, pair = self._with_mended_inputs(captured, pair)
            pairs = [pair, *self._further_pairs(pair)]
        call = captured.call
        settled = [(each, self._to_settle(each)) for each in pairs]
        results = [each for _, own in settled for each in own]
        if len(results) < len(call.results) or not all(each.agrees for each in results):
            captured.keep()
        for each, own in settled:
            self._accounts.add(each, own)
        forced: dict[str, Array] = {}
        for each, own in settled:
            for result in own:
                self._settle(each, result)
                self._force(captured, result, forced)
        if not results and self._accounts.is_spoiled(call):
            self._accounts.spoil(call)
        self._suspects.pass_on(call, results)
        if call.is_choice and self._own_choices:
            self._pin_choice(captured, forced, is_paired=bool(results))
        return forced

    def _comparer(self, captured: Captured) -> Comparer:
        return Comparer(self._placer, self._store.get, captured.elements, self._is_wide, self._plan.is_thorough)

    def _met_by_value(self, captured: Captured) -> Results | None:
        """Settles the results that the first run has too. Returns those to force, or None if there is none."""
        call = captured.call
        settled = self._lineages[0].settled
        found = (
            {each: self._by_value.find(each, captured.elements, settled) for each in call.results}
            if self._by_value
            else {}
        )
        if not (meetings := {own: meeting for own, meeting in found.items() if meeting}):
            return None
        captured.keep()
        forced = {}
        results = []
        for own, meeting in meetings.items():
            results.append(Compared(meeting.result, own, True, not meeting.gap.count, None, meeting.gap))
            if meeting.gap.count:
                self._add_meeting(captured, meeting, results[-1])
                forced[own.name] = meeting.elements.astype(dtype_named(own.dtype))
            settled.add(meeting.result.maker)
            self._lineages[1].settled.add(own.maker)
        # A call that only moves what was forced meets of itself, and so proves nothing.
        self._suspects.pass_on(call, [] if call.kind.is_exact else results)
        return forced

    def _add_meeting(self, captured: Captured, meeting: Meeting, results: Compared) -> None:
        """An optimiser may have put an approximation in, which the float64 values know nothing of."""
        narrow, wide = (self._store.require(each) for each in (results.b, results.b.unrounded))
        if meeting.is_lopsided(narrow, wide) and not self._accounts.has_sums(results):
            self._accounts.add_in_doubt(Where.APPROXIMATED, results, meeting.call, captured.call)
        else:
            self._accounts.add_meeting(results, self._comparer(captured), meeting.call, captured.call)

    def _bridged(self, captured: Captured) -> Results | None:
        """Forces its first result to one of another runtime's that has other values, if that is to be done."""
        call = captured.call
        own = call.results[0]
        if not (self._by_value and self._suspects.is_worth_seeking(call)) or call.kind is Kind.MOVE:
            return None
        cleared = self._suspects.cleared_partners(call)
        if not (bridge := self._by_value.bridge(call, own, captured.elements, self._lineages[0].settled, cleared)):
            return None
        captured.keep()
        results = Compared(bridge.result, own, False, not bridge.gap.count, None, bridge.gap)
        if self._accounts.is_folded(results, bridge.wide_gap):
            self._accounts.add_in_doubt(Where.FOLDED, results, bridge.call, call)
        elif self._suspects.accepts_bridge(call, bridge):
            self._accounts.add_meeting(results, self._comparer(captured), bridge.call, call, bridge.wide_gap)
        else:
            return None
        self._lineages[0].settled.add(bridge.result.maker)
        self._lineages[1].settled.add(own.maker)
        self._suspects.pass_on(call, [results])
        if wide := captured.values[own.name].wide:
            wide.write(bridge.wide_elements)
        return {own.name: bridge.elements.astype(dtype_named(own.dtype))}

    def _with_mended_inputs(self, captured: Captured, pair: Pair) -> tuple[Captured, Pair]:
        """Forces a source that lies before the call, by making the call again on the other run's inputs.

        Forcing its results would hide a source in the call itself, and is wrong if it makes only a part of a sum.
        """
        step = captured.step
        if not (self._capturer and step) or step.writes_inputs or pair.b.kind is Kind.RANDOM:
            return captured, pair
        if not (strays := self._strays_to_mend(pair)):
            return captured, pair
        captured.keep()
        own = {each.described.name: each for each in step.inputs}
        copies = {each.b.name: own[each.b.name].copy() for each in strays}
        for stray in strays:
            copy = copies[stray.b.name]
            copy.write(self._overlaid(copy.read(), stray.a, stray.placement))
            self._force_wide(copy, stray)
        mended = self._capturer.again(captured, copies)
        has_changed = [each.digest for each in mended.call.results] != [each.digest for each in pair.b.results]
        if has_changed or pair.gives_other_values:
            self._accounts.add_strays(pair, strays)
        self._second[-1] = mended.call
        return mended, Pair(pair.a, mended.call, self._comparer(mended))

    def _strays_to_mend(self, pair: Pair) -> list[Compared]:
        if all(each.agrees for each in pair.results):
            return []
        if pair.gives_other_values:
            strays = [pair.placed(each, self._last_meetings([each.b])) for each in pair.other_inputs]
        else:
            strays = self._accounts.rounded_strays(pair)
        if not strays or not all(map(self._can_force, strays)):
            return []
        if pair.gives_other_values:
            if not (self._accounts.follows_a_source(pair.b, strays) or self._suspects.accepts(pair)):
                return []
            self._mended.add(pair.b.index)
        return strays

    def _last_meetings(self, tensors: Sequence[Tensor]) -> list[Compared]:
        """Returns the latest results on the way to these that met, oldest first."""
        for _ in range(_FARTHEST_MEETING):
            origins = sorted({each.origin for each in tensors if each.is_computed})
            if found := [self._meetings[index] for index in origins if index in self._meetings]:
                return found
            tensors = [each for index in origins for each in self._second[index].inputs]
        return []

    def _further_pairs(self, pair: Pair) -> Iterator[Pair]:
        """Yields others that hold more of its result, as the steps of a decoding each hold one row of a whole pass."""
        first = pair.results[0]
        if not (self._plan.is_thorough and pair.meets and first.a.is_float and first.placement):
            return
        if first.placement.b == whole(first.b.shape):
            return
        covered = {first.placement.b}
        others = [each for each in self._pairing.candidates(pair.b, pair.compare) if each.a is not pair.a]
        for other in (pair, *(each for each in others if each.meets)):
            own = other.results[0]
            assert own.placement
            if own.placement.b not in covered:
                covered.add(own.placement.b)
                yield other
            yield from (Pair(other.a, other.b, other.compare, block) for block in other.compare.other_blocks(own))

    def _to_settle(self, pair: Pair) -> list[Compared]:
        """Returns the results that meet; and the others too, if the call is taken for a source."""
        if not pair.gives_other_values:
            return pair.results
        if pair.b.index in self._mended and not other_constants(pair.a, pair.b):
            # It makes a part of a sum, or its new inputs were put in the wrong place.
            self._accounts.ledger.doubt(pair.b)
        elif self._accounts.is_spoiled(pair.b) or self._suspects.accepts(pair, for_its_results=True):
            if pair.may_be_a_part:
                self._accounts.ledger.doubt(pair.b)
            return [pair.placed(each, self._last_meetings(pair.b.inputs)) for each in pair.results]
        else:
            self._suspects.note(pair)
        return [each for each in pair.results if each.meets]

    def _settle(self, pair: Pair, result: Compared) -> None:
        for lineage, call in zip(self._lineages, (pair.a, pair.b), strict=True):
            lineage.settled.add((call.index, result.a.name))
        if result.placement and result.a.is_float:
            self._placer.remember(result.a.shape, result.b.shape, result.placement)
            self._meetings.setdefault(pair.b.index, replace(result, meets=True))

    def _force(self, captured: Captured, result: Compared, forced: dict[str, Array]) -> None:
        """Enters the first run's values for a result in ``forced``, which may have other parts of it already."""
        name = result.b.name
        value = captured.values.get(name)
        if not result.is_equal and value and self._can_force(result):
            forced[name] = self._overlaid(forced.get(name, value.read()), result.a, result.placement)
        elif not result.is_equal:
            self._accounts.spoil(captured.call)
        if value:
            self._force_wide(value, result)

    def _can_force(self, compared: Compared) -> bool:
        return bool(compared.placement) and self._store.get(compared.a) is not None

    def _force_wide(self, value: Value, compared: Compared) -> None:
        if compared.meets is False and value.wide and self._can_force(compared):
            value.wide.write(self._overlaid(value.wide.read(), compared.a.unrounded, compared.placement))

    def _overlaid(self, theirs: Array, source: Tensor, placement: Placement | None) -> Array:
        """Returns the second run's array, with the first run's values in the elements that both have."""
        assert placement
        wanted, own = placement.parts(self._store.require(source), theirs)
        if wanted.dtype != own.dtype and source.is_float:
            wanted = np.where(both_masked(wanted, own), as_wide(own), as_wide(wanted))  # one may overflow the other's
        return with_part(theirs, placement.b, wanted)

    def _pin_choice(self, captured: Captured, forced: dict[str, Array], is_paired: bool) -> None:
        """Keeps the run on its own path, until it takes a choice from the other run.

        Forcing moves a run's logits, and with them perhaps an argmax. If the other run has no such call, as when it is
        given the tokens that this one chose, the two would then part for a reason that fprev had made itself.
        """
        own = self._own_choices.popleft()
        if _outline(own) != _outline(captured.call):
            self._own_choices.clear()
            return
        for result in (each for each in own.results if not each.is_float):
            if digest_of(forced.get(result.name, captured.values[result.name].read())) == result.digest:
                continue
            if is_paired:
                self._own_choices.clear()
            else:
                forced[result.name] = self._store.require(result)

    def finish(self, second: Trace) -> Matching:
        compare = Comparer(self._placer, self._store.get, self._store.get, self._is_wide)
        returned = [self._output(compare, a, b) for a, b in outputs.shared_parts(self._first.returned, second.returned)]
        doubt = self._accounts.add_outputs(compare, returned)
        next_suspect = self._suspects.earliest(returned)
        return Matching(
            self._accounts.ledger.findings(self._first, second, self._store, self._plan),
            calls=tuple(len(each.calls) for each in self._lineages),
            unpaired=tuple(each.count_unpaired() for each in self._lineages),
            doubt=doubt,
            outputs_meet=not next_suspect and all(each.meets is not False for each in returned),
            have_one_shape=outputs.have_one_shape(self._first.returned, second.returned),
            next_suspect=next_suspect,
            refuted=self._suspects.refuted(returned, next_suspect),
        )

    def _output(self, compare: Comparer, a: Tensor, b: Tensor) -> Compared:
        found = compare.at(a, b, Placement.leading(a.shape, b.shape), meets=None)
        if self._is_wide:
            return replace(found, meets=outputs.agree_in_float64(a, b, self._store))
        return replace(found, meets=found.is_equal or (found.gap.is_small if found.gap else None))


def _outline(call: Call) -> object:
    return call.op, call.module, [(each.name, each.shape) for each in call.results]
