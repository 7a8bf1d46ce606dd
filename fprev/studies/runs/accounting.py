"""Whom to charge with a difference between two paired calls: the call itself, or an input that differs, a *stray*."""

from collections.abc import Sequence
from dataclasses import replace

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind
from fprev.studies.runs.comparing import Compared, Comparer, Pair, other_constants
from fprev.studies.runs.findings import Finding, Plan, Where
from fprev.studies.runs.ledger import Ledger
from fprev.studies.runs.lineage import Lineage
from fprev.studies.runs.origins import Ends, Origins, ends_of
from fprev.studies.runs.stretches import computing_calls, float_dtypes


class Accounts:
    """Of one pass."""

    def __init__(self, lineages: tuple[Lineage, Lineage], store: Store, plan: Plan) -> None:
        self.ledger = Ledger(lineages)
        self._origins = Origins(lineages, store, plan)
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
        return not new or self.ledger.has_other_values(self._origins.stretches(ends_of(new), of_rounding=False))

    def rounded_strays(self, pair: Pair) -> list[Compared]:
        """Of a call whose results meet in other bits: the inputs that may be why, if it could be given equal ones."""
        if pair.b.kind.is_exact or float_dtypes(pair.a) != float_dtypes(pair.b) or self.is_spoiled(pair.b):
            return []
        return [] if self._meets_by_another_route(pair) else list(map(pair.placed, _strays(pair)))

    def add(self, pair: Pair, settled: Sequence[Compared]) -> None:
        """``settled`` has the results that are about to be forced, and those that need not be."""
        results = [each for each in settled if each.meets is False] or [each for each in settled if not each.is_equal]
        if not results:
            return
        first, own = results[0], _own_finding(pair, results)
        if self._plan.is_thorough and first.meets and first.gap and not first.gap.largest:
            return  # zeros of other signs, which met by chance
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

    def _add_undecided(self, pair: Pair, own: Finding) -> None:
        """A weight shows by its hash, whatever came before."""
        strays = [each for each in pair.inputs if each.meets is False and max(each.a.origin, each.b.origin) < 0]
        self.add_strays(pair, [each for each in strays if each.b.is_weight])
        self.ledger.add_call(replace(own, where=Where.UNDECIDED))

    def _add_other_values(self, pair: Pair, own: Finding) -> None:
        strays = [pair.placed(each) for each in pair.inputs if each.meets is False]
        self.add_strays(pair, strays)
        if not strays or pair.b.kind is Kind.RANDOM or other_constants(pair.a, pair.b):
            self.ledger.add_call(own)
        elif pair.b.kind is Kind.SUM and float_dtypes(pair.a) == float_dtypes(pair.b):
            self.ledger.add_call(replace(own, where=Where.UNDECIDED))

    def _meets_by_another_route(self, pair: Pair) -> bool:
        """As (x + y) + z meets x + (y + z), though their inputs do not."""
        strays = [each for each in pair.inputs if each.meets is False and each.a.is_float and not each.b.is_weight]
        stretches = self._origins.stretches(ends_of(strays), of_rounding=True)
        return any(computing_calls(each, is_rounding=True) for each in stretches)

    def _add_stretch_through(self, pair: Pair, result: Compared, own: Finding) -> None:
        """The calls are only the last of two stretches."""
        equal = {each.a.name for each in pair.inputs if each.is_equal}
        ours, theirs = ([it for it in call.inputs if it.name not in equal] for call in (pair.a, pair.b))
        behind = self._origins.stretches((ours, theirs), of_rounding=True)
        stretches = (*behind[0], pair.a), (*behind[1], pair.b)
        name = next((each.a.name for each in pair.inputs if not each.is_equal and each.a.is_float), own.name)
        self._add_at_its_origin(result, replace(own, name=name, stretches=stretches), (ours, theirs))

    def _add_rounding(self, pair: Pair, own: Finding) -> None:
        strays = _strays(pair)
        if any(each.is_equal is None for each in strays):
            self._add_undecided(pair, own)
        elif float_dtypes(pair.a) != float_dtypes(pair.b):
            self._add_unrounded_strays(pair)
            if pair.b.kind is not Kind.ELEMENTWISE or pair.a.results[0].dtype != pair.b.results[0].dtype:
                self.ledger.add_call(own)
        elif strays:
            # It could not be made again on equal inputs, as when it works in place.
            self.add_strays(pair, list(map(pair.placed, strays)))
            if pair.b.kind is not Kind.ELEMENTWISE and not self._plan.is_thorough:
                self.ledger.add_call(replace(own, where=Where.UNDECIDED))
        else:
            self.ledger.add_call(own)

    def _add_unrounded_strays(self, pair: Pair) -> None:
        """No input can be forced closer than its dtype allows."""
        self.add_strays(pair, [each for each in _strays(pair) if not self._origins.agree_once_rounded(each)])

    def add_strays(self, pair: Pair, strays: Sequence[Compared]) -> None:
        for stray in strays:
            self._add_stray(stray, pair.compare, pair.a, pair.b)

    def _add_stray(self, stray: Compared, compare: Comparer, a: Call | None, b: Call | None) -> Where | None:
        """``a`` and ``b`` are the calls that read it."""
        ends = ends_of([stray])
        stretches = self._origins.stretches(ends, of_rounding=stray.a.is_float and stray.meets is not False)
        wide_gap = None
        if compare.is_wide and stray.meets is False:
            meetings = self._origins.last_meetings(ends)
            for meeting in (each for each in meetings if not each.is_equal):
                self._add_stray(meeting, compare, a, b)
            whole, stretches = stretches, self._origins.stretches(ends, of_rounding=False, but=ends_of(meetings))
            self.ledger.excuse(whole, stretches)
            wide_gap = compare.wide_gap(stray)
        is_rounding = stray.meets if compare.is_wide else None
        finding = Finding(Where.STRETCH, a, b, stray.b.name, stray.gap, is_rounding, wide_gap, stretches=stretches)
        return self._add_at_its_origin(stray, finding, ends)

    def _add_at_its_origin(self, stray: Compared, finding: Finding, ends: Ends) -> Where | None:
        where = self._origins.where(stray, finding.stretches, ends)
        if where is Where.STRETCH:
            self.ledger.add_stretch(replace(finding, where=where), stray.meets)
        elif where:
            self.ledger.add_tensor(replace(finding, where=where), stray)
        return where

    def add_outputs(self, compare: Comparer, returned: Sequence[Compared]) -> str | None:
        """Returns why the findings may not be all."""
        if self._spoiled:
            return "some sources could not be forced to agree, which takes a live run and the other's tensors"
        doubt = None
        for stray in (each for each in returned if not (each.is_equal and each.meets)):
            where = self._add_stray(stray, compare, None, None)
            # The last calls of a stretch are as good as forced, if they only round another way.
            only_rounds = stray.meets and (compare.is_wide or (stray.gap and stray.gap.is_tiny))
            if not (where in (None, Where.ROUNDED) or (where is Where.STRETCH and only_rounds)):
                doubt = "with every source forced to agree, the outputs still differ"
        return doubt


def _own_finding(pair: Pair, results: Sequence[Compared]) -> Finding:
    first = results[0]
    is_wide = pair.compare.is_wide
    placed = [each for each in (*pair.inputs, *pair.results, *results) if each.placement]
    return Finding(
        Where.CALL,
        pair.a,
        pair.b,
        first.b.name,
        first.gap,
        is_rounding=first.meets if is_wide else None,
        wide_gap=pair.compare.wide_gap(first) if is_wide and not first.meets else None,
        results=tuple(each.b.name for each in results),
        placements={each.b.name: each.placement for each in placed if each.placement},
    )


def _strays(pair: Pair) -> list[Compared]:
    """Of a call whose results meet. If that is sure, an input that does not meet only holds the same another way."""
    unequal = [each for each in pair.inputs if not each.is_equal]
    if pair.compare.is_wide:
        return [each for each in unequal if each.meets and each.is_equal is False]
    unequal = [each for each in unequal if each.a.is_float or each.is_equal is False]
    return [each for each in unequal if each.meets is not False or each.a.shape == each.b.shape]
