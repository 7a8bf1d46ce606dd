"""Following a second run along a first one's trace: pairing each call, and forcing its results to agree.

A later difference is then met with equal inputs, and so is a source of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Tensor, Trace
from fprev.studies.runs import outputs
from fprev.studies.runs.accounting import Accounts
from fprev.studies.runs.capturing import Made
from fprev.studies.runs.choices import OwnChoices
from fprev.studies.runs.comparing import Compared, Comparer, Pair, other_constants
from fprev.studies.runs.findings import Matching, Plan
from fprev.studies.runs.gaps import as_wide, both_masked
from fprev.studies.runs.lineage import Lineage
from fprev.studies.runs.pairing import Pairing
from fprev.studies.runs.placing import Placement, Placer, whole, with_part
from fprev.studies.runs.suspects import Suspects
from fprev.targets.tracing import Value

#: In calls.
_FARTHEST_MEETING = 16


class Matcher:
    """The watcher of the second run. ``own`` is that run's trace when it is left alone, if its choices are pinned."""

    def __init__(self, first: Trace, store: Store, plan: Plan, is_wide: bool, own: Trace | None = None) -> None:
        self._first = first
        self._store = store
        self._plan = plan
        self._is_wide = is_wide
        self._second: list[Call] = []
        self._lineages = Lineage(first.calls), Lineage(self._second)
        self._placer = Placer()
        self._pairing = Pairing(first, plan)
        self._suspects = Suspects(plan, self._lineages[1])
        self._accounts = Accounts(self._lineages, store, plan)
        self._choices = OwnChoices(own, store)
        self._paired: tuple[set[int], set[int]] = set(), set()
        #: For each call of the second run: its results that were settled.
        self._meetings: dict[int, list[Compared]] = {}
        self._mended: set[int] = set()

    def __call__(self, made: Made) -> None:
        self._second.append(made.call)
        candidates = self._pairing.candidates(made.call, self._comparer(made))
        pair = self._pairing.by_value(candidates)
        if not pair and self._suspects.is_worth_seeking(made.call):
            pair = self._pairing.by_place(candidates)
        pairs = []
        if pair:
            self._pairing.take(pair)
            made, pair = self._with_mended_inputs(made, pair)
            pairs = [pair, *self._further_pairs(pair)] if self._plan.is_thorough else [pair]
        call = made.call
        # All are compared before any is forced, since that overwrites the call's results.
        settled = [(each, self._to_settle(each)) for each in pairs]
        results = [each for _, own in settled for each in own]
        if len(results) < len(call.results) or not all(each.is_equal and each.meets for each in results):
            made.keep()
        for each, own in settled:
            self._accounts.add(each, own)
        for each, own in settled:
            for result in own:
                self._settle(each, result, made)
        if not results and self._accounts.is_spoiled(call):
            self._accounts.spoil(call)
        self._suspects.pass_on(call, results)
        self._choices.follow(made, is_paired=bool(results))

    def _comparer(self, made: Made) -> Comparer:
        return Comparer(self._placer, self._store.get, made.elements, self._is_wide, self._plan.is_thorough)

    def _with_mended_inputs(self, made: Made, pair: Pair) -> tuple[Made, Pair]:
        """A source that lies before the call is forced by making the call again, on the other run's inputs.

        Forcing its results would hide a source in the call itself, and is wrong if it makes only a part of a sum.
        """
        if not made.again or all(each.meets and each.is_equal for each in pair.results):
            return made, pair
        gives_other_values = any(each.meets is False for each in pair.results)
        if gives_other_values:
            strays = [pair.placed(it, self._last_meetings([it.b])) for it in pair.inputs if it.meets is False]
        else:
            strays = self._accounts.rounded_strays(pair)
        if not strays or any(self._store.get(each.a) is None or not each.placement for each in strays):
            return made, pair
        if gives_other_values:
            if not (self._accounts.follows_a_source(pair.b, strays) or self._suspects.accepts(pair)):
                return made, pair
            self._mended.add(pair.b.index)
        made.keep()
        mended = made.again({each.b.name: partial(self._force_both, each) for each in strays})
        if gives_other_values or _digests(mended.call) != _digests(made.call):  # otherwise they made no difference
            self._accounts.add_strays(pair, strays)
        self._second[-1] = mended.call
        return mended, Pair(pair.a, mended.call, self._comparer(mended))

    def _last_meetings(self, tensors: Sequence[Tensor]) -> list[Compared]:
        """The latest results on the way to these that met, oldest first."""
        origins = {each.origin for each in tensors if each.origin >= 0}
        for _ in range(_FARTHEST_MEETING):
            if found := [each for index in sorted(origins) for each in self._meetings.get(index, ())[:1]]:
                return found
            origins = {each.origin for index in origins for each in self._second[index].inputs if each.origin >= 0}
        return []

    def _force_both(self, compared: Compared, value: Value) -> None:
        self._force(value, compared.a, compared.placement)
        if compared.meets is False:
            self._force(value.wide, compared.a.unrounded, compared.placement)

    def _further_pairs(self, pair: Pair) -> Iterator[Pair]:
        """Others that hold more of the call's result, as the steps of a decoding each hold one row of a whole pass."""
        first = pair.results[0]
        if not (pair.meets and first.a.is_float and first.placement) or first.placement.b == whole(first.b.shape):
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
        """The results that meet; and the others too, if the call is taken for a source."""
        if all(each.meets is not False for each in pair.results):
            return pair.results
        if pair.b.index in self._mended and not other_constants(pair.a, pair.b):
            # It makes a part of a sum, or its new inputs were put in the wrong place.
            self._accounts.ledger.doubt(pair.b)
            return [each for each in pair.results if each.meets]
        if self._accounts.is_spoiled(pair.b) or self._suspects.accepts(pair, for_its_results=True):
            if pair.may_be_a_part:
                self._accounts.ledger.doubt(pair.b)
            return [pair.placed(each, self._last_meetings(pair.b.inputs)) for each in pair.results]
        self._suspects.note(pair)
        return [each for each in pair.results if each.meets]

    def _settle(self, pair: Pair, result: Compared, made: Made) -> None:
        for lineage, paired, call in zip(self._lineages, self._paired, (pair.a, pair.b), strict=True):
            lineage.settle(call, result.a.name)
            paired.add(call.index)
        if result.placement and result.a.is_float:
            self._placer.remember(result.a.shape, result.b.shape, result.placement)
            self._meetings.setdefault(pair.b.index, []).append(replace(result, meets=True))
        value = made.values[result.b.name] if made.values else None
        if not result.is_equal and not self._force(value, result.a, result.placement):
            self._accounts.spoil(pair.b)
        if result.meets is False and value and value.wide:
            self._force(value.wide, result.a.unrounded, result.placement)

    def _force(self, value: Value | None, source: Tensor, placement: Placement | None) -> bool:
        if not value or not placement or (ours := self._store.get(source)) is None:
            return False
        theirs = value.read()
        wanted, own = placement.parts(ours, theirs)
        if ours.dtype != theirs.dtype and source.is_float:
            wanted = np.where(both_masked(wanted, own), as_wide(own), as_wide(wanted))  # one may overflow the other's
        value.write(with_part(theirs, placement.b, wanted))
        return True

    def finish(self, second: Trace) -> Matching:
        compare = Comparer(self._placer, self._store.get, self._store.get, self._is_wide)
        returned = [
            self._output(compare, *each) for each in outputs.shared_parts(self._first.returned, second.returned)
        ]
        doubt = self._accounts.add_outputs(compare, returned)
        next_suspect = self._suspects.earliest(returned)
        counts = len(self._first.calls), len(self._second)
        return Matching(
            self._accounts.ledger.findings(self._first, second, self._store, self._plan),
            counts,
            (counts[0] - len(self._paired[0]), counts[1] - len(self._paired[1])),
            doubt,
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


def _digests(call: Call) -> list[str]:
    return [each.digest for each in call.results]
