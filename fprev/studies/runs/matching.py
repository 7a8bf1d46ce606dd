"""Following a second run along a first one's trace: pairing each call, and forcing its results to agree.

A later difference is then met with equal inputs, and so is a source of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Tensor, Trace
from fprev.studies.runs import outputs
from fprev.studies.runs.accounting import Accounts, Redo
from fprev.studies.runs.capturing import Made
from fprev.studies.runs.choices import OwnChoices
from fprev.studies.runs.comparing import Compared, Comparer, Pair
from fprev.studies.runs.findings import Matching, Plan
from fprev.studies.runs.lineage import Lineage
from fprev.studies.runs.pairing import Pairing
from fprev.studies.runs.placing import Placement, Placer, take, whole, with_part
from fprev.studies.runs.suspects import Suspects
from fprev.targets.tracing import Value


class Matcher:
    """The watcher of the second run. ``own`` is that run's trace when it is left alone, if its choices are pinned."""

    def __init__(
        self, first: Trace, store: Store, plan: Plan, is_wide: bool, redo: Redo | None = None, own: Trace | None = None
    ) -> None:
        self._first = first
        self._store = store
        self._plan = plan
        self._is_wide = is_wide
        self._second: list[Call] = []
        self._lineages = Lineage(first.calls), Lineage(self._second)
        self._placer = Placer()
        self._pairing = Pairing(first, plan)
        self._suspects = Suspects(plan, self._lineages[1])
        self._accounts = Accounts(self._lineages, store, plan, redo)
        self._choices = OwnChoices(own, store)
        self._paired: tuple[set[int], set[int]] = set(), set()

    def __call__(self, made: Made) -> None:
        call = made.call
        self._second.append(call)
        compare = Comparer(self._placer, self._store.get, made.elements, self._is_wide, self._plan.is_thorough)
        candidates = self._pairing.candidates(call, compare)
        pair = self._pairing.by_value(candidates)
        if not pair and self._suspects.is_worth_seeking(call):
            pair = self._pairing.by_place(candidates)
        pairs = []
        if pair:
            self._pairing.take(pair)
            pairs = [pair, *self._further_pairs(pair, candidates)] if self._plan.is_thorough else [pair]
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
        self._accounts.pass_on(call, is_paired=bool(results))
        self._suspects.pass_on(call, results)
        self._choices.follow(made, is_paired=bool(results))

    def _further_pairs(self, pair: Pair, candidates: Sequence[Pair]) -> Iterator[Pair]:
        """Others that hold more of the call's result, as the steps of a decoding each hold one row of a whole pass."""
        first = pair.results[0]
        if not (pair.meets and first.a.is_float and first.placement) or first.placement.b == whole(first.b.shape):
            return
        covered = {first.placement.b}
        for other in (pair, *(each for each in candidates if each is not pair and each.meets)):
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
        if self._accounts.is_spoiled(pair.b) or self._suspects.accepts(pair):
            return list(map(pair.placed, pair.results))
        return [each for each in pair.results if each.meets]

    def _settle(self, pair: Pair, result: Compared, made: Made) -> None:
        for lineage, paired, call in zip(self._lineages, self._paired, (pair.a, pair.b), strict=True):
            lineage.settle(call, result.a.name)
            paired.add(call.index)
        value = made.values[result.b.name] if made.values else None
        if not result.is_equal and not self._force(value, result.a, result.placement):
            self._accounts.spoil(pair.b)
        if result.meets is False and value and value.wide:
            self._force(value.wide, result.a.unrounded, result.placement)

    def _force(self, value: Value | None, source: Tensor, placement: Placement | None) -> bool:
        if not value or not placement or (ours := self._store.get(source)) is None:
            return False
        value.write(with_part(value.read(), placement.b, take(ours, placement.a)))
        return True

    def finish(self, second: Trace) -> Matching:
        compare = Comparer(self._placer, self._store.get, self._store.get, self._is_wide)
        returned = [
            self._output(compare, *each) for each in outputs.shared_parts(self._first.returned, second.returned)
        ]
        doubt = self._accounts.add_outputs(compare, returned)
        next_suspect, refuted = self._suspects.earliest(returned)
        counts = len(self._first.calls), len(self._second)
        return Matching(
            self._accounts.findings(self._first, second),
            counts,
            (counts[0] - len(self._paired[0]), counts[1] - len(self._paired[1])),
            doubt,
            outputs_meet=not next_suspect and all(each.meets is not False for each in returned),
            have_one_shape=outputs.have_one_shape(self._first.returned, second.returned),
            next_suspect=next_suspect,
            refuted=refuted,
        )

    def _output(self, compare: Comparer, a: Tensor, b: Tensor) -> Compared:
        found = compare.at(a, b, Placement.leading(a.shape, b.shape), meets=None)
        if self._is_wide:
            return replace(found, meets=outputs.agree_in_float64(a, b, self._store))
        return replace(found, meets=found.is_equal or (found.gap and found.gap.is_small))
