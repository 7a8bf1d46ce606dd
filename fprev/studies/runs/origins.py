"""Tracing a tensor that differs back to where the difference arose: a stretch of calls, a given, or out of sight."""

import math
from collections.abc import Sequence

import numpy as np

from fprev.model.numerics.formats import dtype_named
from fprev.model.runs.store import Store
from fprev.model.runs.trace import UNSEEN, Tensor
from fprev.studies.runs.comparing import Compared, Comparer
from fprev.studies.runs.findings import Plan, Stretches, Where
from fprev.studies.runs.gaps import as_wide, both_masked, differing, precision_of
from fprev.studies.runs.lineage import Lineage
from fprev.studies.runs.placing import Placer
from fprev.studies.runs.stretches import computing_calls

#: Some tensors of each run.
Ends = tuple[Sequence[Tensor], Sequence[Tensor]]

#: Of calls, one from each stretch, that are compared in search of a meeting.
_MOST_PAIRS = 1024


def ends_of(compared: Sequence[Compared]) -> Ends:
    return [each.a for each in compared], [each.b for each in compared]


class Origins:
    def __init__(self, lineages: tuple[Lineage, Lineage], store: Store, plan: Plan) -> None:
        self._lineages = lineages
        self._store = store
        self._plan = plan

    def stretches(self, ends: Ends, of_rounding: bool, but: Ends = ((), ())) -> Stretches:
        ours, theirs = self._lineages
        return ours.stretch(ends[0], of_rounding, but[0]), theirs.stretch(ends[1], of_rounding, but[1])

    def last_meetings(self, ends: Ends) -> list[Compared]:
        """Other operators may meet inside a stretch, as a linear layer does a product and an addition."""
        ours, theirs = self.stretches(ends, of_rounding=False)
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
                    _, left = self.stretches(ends, of_rounding=False, but=ends_of(found))
        return found

    def where(self, stray: Compared, stretches: Stretches, ends: Ends) -> Where | None:
        """None if it is only that a narrower tensor could not be forced any closer."""
        roots = self._lineages[0].roots(ends[0], stretches[0]) + self._lineages[1].roots(ends[1], stretches[1])
        roots = [each for each in roots if each.is_float]
        givens = [each for each in roots if each.origin < 0]
        if any(each.origin == UNSEEN and not each.is_weight for each in roots):
            return Where.UNSEEN
        if any(computing_calls(each, is_rounding=bool(stray.meets)) for each in stretches):
            return Where.UNSEEN if not stray.meets and _is_computed_by_one(stray, roots) else Where.STRETCH
        if stray.meets and self.agree_once_rounded(stray, roots):
            return Where.ROUNDED if givens and givens == roots else None
        if self._plan.shares_weights and stray.a.is_weight and stray.b.is_weight:
            return Where.VIEWS
        if stray.a.is_float and roots and not givens:
            return Where.VIEWS
        return Where.REARRANGED if self._is_rearranged(stray) else Where.OUTSIDE

    def agree_once_rounded(self, compared: Compared, on_the_way: Sequence[Tensor] = ()) -> bool:
        """To the narrowest dtype that either has passed through."""
        ours, theirs = self._store.get(compared.a), self._store.get(compared.b)
        dtypes = {dtype_named(each.dtype) for each in (compared.a, compared.b, *on_the_way) if each.is_float}
        if ours is None or theirs is None or len(dtypes) < 2 or not compared.placement:
            return False
        narrowest = min(dtypes, key=lambda each: precision_of(each) or 0)
        ours, theirs = compared.placement.parts(ours, theirs)
        with np.errstate(all="ignore"):
            is_other = differing(ours.astype(narrowest), theirs.astype(narrowest))
        return bool(both_masked(ours[is_other], theirs[is_other]).all())

    def _is_rearranged(self, stray: Compared) -> bool:
        ours, theirs = self._store.get(stray.a), self._store.get(stray.b)
        if ours is None or theirs is None or stray.a.is_weight or stray.a.shape != stray.b.shape:
            return False
        return np.array_equal(np.sort(as_wide(ours), axis=None), np.sort(as_wide(theirs), axis=None))


def _can_meet(result: Tensor) -> bool:
    return result.is_float and math.prod(result.shape) > 1


def _is_computed_by_one(stray: Compared, roots: Sequence[Tensor]) -> bool:
    """Whether one run is simply given what the other computes, as when it has come from NumPy or a cache."""
    digests = [each.unrounded.digest for each in roots]
    givens = [each for each in (stray.a, stray.b) if each.origin < 0 and each.is_float and not each.is_weight]
    # A given that the other's stretch starts from is among the roots twice.
    return any(digests.count(each.unrounded.digest) < 2 for each in givens)
