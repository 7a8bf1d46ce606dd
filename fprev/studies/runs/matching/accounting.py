"""Whom to charge with a difference between two paired calls: the call itself, or an input that differs, a *stray*.

A stray is traced back to where its difference arose: in a stretch of calls, in a given, or out of sight.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import dtype_named
from fprev.model.runs.store import Store
from fprev.model.runs.trace import UNSEEN, Call, Kind, Tensor
from fprev.studies.runs.matching.comparing import Compared, Comparer, Pair, other_constants
from fprev.studies.runs.matching.findings import Finding, Plan, Where
from fprev.studies.runs.matching.ledger import Ledger, read_other_weights
from fprev.studies.runs.matching.stretches import Lineage, Stretches, computing_calls, rounding_calls
from fprev.studies.runs.tensors.gaps import Gap, as_wide, both_masked, differing, precision_of
from fprev.studies.runs.tensors.placing import Placer
from fprev.targets.tracing import WAY

#: Some tensors of each run.
_Ends = tuple[Sequence[Tensor], Sequence[Tensor]]
#: Of calls, one from each stretch, that are compared in search of a meeting.
_MOST_PAIRS = 1024
#: Of the largest result: what a few roundings of each constant to float32 can do.
_OF_FOLDING = 2.0**-20


class Accounts:
    """Enters the differences of one pass in its ledger."""

    def __init__(self, lineages: tuple[Lineage, Lineage], store: Store, plan: Plan) -> None:
        self.ledger = Ledger(lineages)
        self._lineages = lineages
        self._store = store
        self._plan = plan
        #: The second run's calls whose results may still differ, for want of forcing.
        self._spoiled: set[int] = set()

    def spoil(self, call: Call) -> None:
        self._spoiled.add(call.index)

    def is_spoiled(self, call: Call) -> bool:
        return any(each.origin in self._spoiled for each in call.inputs)

    def follows_a_source(self, reader: Call, strays: Sequence[Compared]) -> bool:
        """Whether these inputs come from sources that have been entered, as when a backward pass reads them."""
        new = [each for each in strays if not self.ledger.has_tensor(each, reader)]
        return not new or self.ledger.has_other_values(self._stretches(_ends(new), of_rounding=False))

    def rounded_strays(self, pair: Pair) -> list[Compared]:
        """Returns the inputs that may be why a call's results meet in other bits, if it could be given equal ones."""
        if pair.b.kind.is_exact or not pair.has_one_precision or self.is_spoiled(pair.b):
            return []
        return [] if self._meets_by_another_route(pair) else list(map(pair.placed, _strays(pair)))

    def add(self, pair: Pair, settled: Sequence[Compared]) -> None:
        """Enters what two calls show. ``settled`` has the results that are about to be forced, or need not be."""
        results = [each for each in settled if each.meets is False] or [each for each in settled if not each.is_equal]
        if not results:
            return
        first = results[0]
        if self._plan.is_thorough and first.meets and first.gap and not first.gap.largest:
            return  # zeros of other signs, which met by chance
        own = _own_finding(pair, results)
        if self.is_spoiled(pair.b) or all(each.is_equal is None for each in results):
            self._add_undecided(pair, own)
        elif first.meets is False:
            self._add_other_values(pair, own)
        elif pair.b.is_choice and not first.a.is_float:
            self._add_unrounded_strays(pair)
        elif pair.b.kind.is_exact or self._meets_by_another_route(pair):
            self._add_stretch_through(pair, first, own)
        else:
            self._add_rounding(pair, own)

    def add_strays(self, pair: Pair, strays: Sequence[Compared]) -> None:
        for stray in strays:
            self._add_stray(stray, pair.compare, pair.a, pair.b)

    def add_meeting(self, results: Compared, compare: Comparer, a: Call, b: Call, wide_gap: Gap | None = None) -> None:
        """Enters the two stretches that end in these calls, whose results differ."""
        self._add_stray(results, compare, a, b, wide_gap)

    def is_folded(self, results: Compared, wide_gap: Gap) -> bool:
        """Whether they are as near as rounded constants would leave them, and the runs do read other constants."""
        stretches = self._stretches(_ends([results]), of_rounding=True)
        return wide_gap.relative < _OF_FOLDING and read_other_weights(stretches, self._store)

    def has_sums(self, results: Compared) -> bool:
        """One order of addition may have far more error than another."""
        stretches = self._stretches(_ends([results]), of_rounding=True)
        return any(call.kind in (Kind.SUM, Kind.ATTENTION) for each in stretches for call in each)

    def add_in_doubt(self, where: Where, results: Compared, a: Call, b: Call) -> None:
        """Enters two stretches of which it cannot be shown that they only round."""
        stretches = self._stretches(_ends([results]), of_rounding=True)
        self.ledger.add_stretch(Finding(where, a, b, results.b.name, results.gap, True, stretches=stretches), True)

    def add_outputs(self, compare: Comparer, returned: Sequence[Compared]) -> str | None:
        """Enters the outputs that still differ. Returns why the findings may not be all."""
        if self._spoiled:
            return "later ones may hide behind these, since a recording's run could not be made again here"
        doubt = None
        for stray in (each for each in returned if not each.agrees):
            where = self._add_stray(stray, compare, None, None)
            # The last calls of a stretch are as good as forced, if they only round another way.
            only_rounds = stray.meets and (compare.is_wide or (stray.gap and stray.gap.is_tiny))
            if not (where in (None, Where.ROUNDED) or (where is Where.STRETCH and only_rounds)):
                doubt = "with all of these forced to agree, the outputs still differ"
        return doubt

    def _add_undecided(self, pair: Pair, own: Finding) -> None:
        # A weight shows by its hash, whatever came before.
        self.add_strays(pair, [each for each in pair.other_inputs if each.are_given and each.b.is_weight])
        self.ledger.add_call(replace(own, where=Where.UNDECIDED))

    def _add_other_values(self, pair: Pair, own: Finding) -> None:
        self.add_strays(pair, list(map(pair.placed, pair.other_inputs)))
        if not pair.other_inputs or pair.b.kind is Kind.RANDOM or other_constants(pair.a, pair.b):
            self.ledger.add_call(own)
        elif pair.b.kind is Kind.SUM and pair.has_one_precision:
            self.ledger.add_call(replace(own, where=Where.UNDECIDED))

    def _add_stretch_through(self, pair: Pair, result: Compared, own: Finding) -> None:
        """Enters two stretches, of which the calls are only the last."""
        equal = {each.a.name for each in pair.inputs if each.is_equal}
        ours, theirs = ([it for it in call.inputs if it.name not in equal] for call in (pair.a, pair.b))
        behind = self._stretches((ours, theirs), of_rounding=True)
        stretches = (*behind[0], pair.a), (*behind[1], pair.b)
        name = next((each.a.name for each in pair.inputs if not each.is_equal and each.a.is_float), own.name)
        self._add_at_its_origin(result, replace(own, name=name, stretches=stretches), (ours, theirs))

    def _add_rounding(self, pair: Pair, own: Finding) -> None:
        strays = _strays(pair)
        if any(each.is_equal is None for each in strays):
            self._add_undecided(pair, own)
        elif not pair.has_one_precision:
            self._add_unrounded_strays(pair)
            is_plain = pair.b.kind is Kind.ELEMENTWISE and WAY not in {*pair.a.state, *pair.b.state}
            if not is_plain or pair.a.results[0].dtype != pair.b.results[0].dtype:
                self.ledger.add_call(own)
        elif strays:
            # It could not be made again on equal inputs, as when it works in place.
            self.add_strays(pair, list(map(pair.placed, strays)))
            if pair.b.kind is not Kind.ELEMENTWISE and not self._plan.is_thorough:
                self.ledger.add_call(replace(own, where=Where.UNDECIDED))
        else:
            self.ledger.add_call(own)

    def _add_unrounded_strays(self, pair: Pair) -> None:
        # No input can be forced closer than its dtype allows.
        self.add_strays(pair, [each for each in _strays(pair) if not self._agree_once_rounded(each)])

    def _add_stray(
        self, stray: Compared, compare: Comparer, a: Call | None, b: Call | None, wide_gap: Gap | None = None
    ) -> Where | None:
        """Enters a tensor that differs, which the calls ``a`` and ``b`` read. Returns where that arose."""
        ends = _ends([stray])
        stretches = self._stretches(ends, of_rounding=stray.a.is_float and stray.meets is not False)
        if compare.is_wide and stray.meets is False:
            meetings = self._meetings_within(ends)
            for meeting in (each for each in meetings if not each.is_equal):
                self._add_stray(meeting, compare, a, b)
            guilty = self._stretches(ends, of_rounding=False, but=_ends(meetings))
            self.ledger.excuse(stretches, guilty)
            stretches = guilty
            wide_gap = wide_gap or compare.wide_gap(stray)
        is_rounding = stray.meets if compare.is_wide else None
        finding = Finding(Where.STRETCH, a, b, stray.b.name, stray.gap, is_rounding, wide_gap, stretches=stretches)
        return self._add_at_its_origin(stray, finding, ends)

    def _add_at_its_origin(self, stray: Compared, finding: Finding, ends: _Ends) -> Where | None:
        where = self._origin(stray, finding.stretches, ends)
        if where is Where.STRETCH:
            self.ledger.add_stretch(replace(finding, where=where), stray.meets)
        elif where:
            self.ledger.add_tensor(replace(finding, where=where), stray)
        return where

    def _origin(self, stray: Compared, stretches: Stretches, ends: _Ends) -> Where | None:
        """Returns None if it is only that a narrower tensor could not be forced any closer."""
        roots = self._lineages[0].roots(ends[0], stretches[0]) + self._lineages[1].roots(ends[1], stretches[1])
        givens = [each for each in roots if not each.is_computed]
        if any(each.origin == UNSEEN and not each.is_weight for each in roots):
            return Where.UNSEEN
        if any(computing_calls(each, is_rounding=bool(stray.meets)) for each in stretches):
            return Where.UNSEEN if not stray.meets and _is_computed_by_one(stray, roots) else Where.STRETCH
        if stray.meets and self._agree_once_rounded(stray, roots):
            return Where.ROUNDED if givens and givens == roots else None
        if (self._plan.shares_weights and stray.are_weights) or (stray.a.is_float and roots and not givens):
            return Where.VIEWS
        return Where.REARRANGED if self._is_rearranged(stray) else Where.OUTSIDE

    def _stretches(self, ends: _Ends, of_rounding: bool, but: _Ends = ((), ())) -> Stretches:
        ours, theirs = self._lineages
        return ours.stretch(ends[0], of_rounding, but[0]), theirs.stretch(ends[1], of_rounding, but[1])

    def _meets_by_another_route(self, pair: Pair) -> bool:
        """Whether the results meet though the inputs do not, as (x + y) + z meets x + (y + z)."""
        strays = [each for each in pair.other_inputs if each.a.is_float and not each.b.is_weight]
        return any(map(rounding_calls, self._stretches(_ends(strays), of_rounding=True)))

    def _meetings_within(self, ends: _Ends) -> list[Compared]:
        """Returns the last results at which other operators meet, as a linear layer does a product and an addition."""
        ours, theirs = self._stretches(ends, of_rounding=False)
        if len(ours) * len(theirs) > _MOST_PAIRS:
            return []
        compare = Comparer(Placer(), self._store.get, self._store.get, is_wide=True)
        candidates = [each for call in reversed(ours) for each in call.results if _can_meet(each)]
        found: list[Compared] = []
        left = theirs
        for call in reversed(theirs):
            if call not in left:
                continue
            for result in filter(_can_meet, call.results):
                comparisons = (compare(each, result) for each in candidates)
                if meeting := next((each for each in comparisons if each.meets), None):
                    found.append(meeting)
                    _, left = self._stretches(ends, of_rounding=False, but=_ends(found))
        return found

    def _agree_once_rounded(self, compared: Compared, on_the_way: Sequence[Tensor] = ()) -> bool:
        """Whether they agree in the narrowest dtype that either has passed through."""
        ours, theirs = self._store.get(compared.a), self._store.get(compared.b)
        dtypes = {each.dtype for each in (compared.a, compared.b, *on_the_way) if each.is_float}
        if ours is None or theirs is None or len(dtypes) < 2 or not compared.placement:
            return False
        narrowest = dtype_named(min(dtypes, key=precision_of))
        ours, theirs = compared.placement.parts(ours, theirs)
        with np.errstate(all="ignore"):
            is_other = differing(ours.astype(narrowest), theirs.astype(narrowest))
        return bool(both_masked(ours[is_other], theirs[is_other]).all())

    def _is_rearranged(self, stray: Compared) -> bool:
        ours, theirs = self._store.get(stray.a), self._store.get(stray.b)
        if ours is None or theirs is None or stray.a.is_weight or stray.a.shape != stray.b.shape:
            return False
        return np.array_equal(np.sort(as_wide(ours), axis=None), np.sort(as_wide(theirs), axis=None))


def _ends(compared: Sequence[Compared]) -> _Ends:
    return [each.a for each in compared], [each.b for each in compared]


def _own_finding(pair: Pair, results: Sequence[Compared]) -> Finding:
    first = results[0]
    is_wide = pair.compare.is_wide
    return Finding(
        Where.CALL,
        pair.a,
        pair.b,
        first.b.name,
        first.gap,
        is_rounding=first.meets if is_wide else None,
        wide_gap=pair.compare.wide_gap(first) if is_wide and not first.meets else None,
        results=tuple(each.b.name for each in results),
        placements={each.b.name: each.placement for each in (*pair.inputs, *pair.results, *results) if each.placement},
    )


def _strays(pair: Pair) -> list[Compared]:
    """Returns those of a call whose results meet. If that is sure, an input that does not meet is only another form."""
    unequal = [each for each in pair.inputs if not each.is_equal]
    if pair.compare.is_wide:
        return [each for each in unequal if each.meets and each.is_equal is False]
    unequal = [each for each in unequal if each.a.is_float or each.is_equal is False]
    return [each for each in unequal if each.meets is not False or each.a.shape == each.b.shape]


def _can_meet(result: Tensor) -> bool:
    return result.is_float and result.size > 1


def _is_computed_by_one(stray: Compared, roots: Sequence[Tensor]) -> bool:
    """Whether one run is simply given what the other computes, as when it has come from NumPy or a cache."""
    digests = [each.unrounded.digest for each in roots]
    givens = [each for each in (stray.a, stray.b) if each.is_float and not (each.is_computed or each.is_weight)]
    # A given that the other's stretch starts from is among the roots twice.
    return any(digests.count(each.unrounded.digest) < 2 for each in givens)
