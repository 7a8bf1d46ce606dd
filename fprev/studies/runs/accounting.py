"""Where each difference between two paired calls arose: in the call itself, or on the way to one of its inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.store import Store
from fprev.model.runs.trace import UNSEEN, Call, Kind, Tensor, Trace, digest_of
from fprev.studies.runs.comparing import Compared, Comparer, Pair, other_constants
from fprev.studies.runs.findings import Finding, Plan, Stretches, Where
from fprev.studies.runs.gaps import as_wide, both_masked, differing, precision_of
from fprev.studies.runs.lineage import Lineage, gradient_names
from fprev.studies.runs.placing import take, with_part
from fprev.studies.runs.stretches import (
    computing_calls,
    float_dtypes,
    is_unpaired_twin,
    parts_of_a_sum,
    unequal_weights,
)

#: Makes a call of the second run again on other inputs, and gives its results; or None if it cannot.
Redo = Callable[[Call], dict[str, Array] | None]
#: Some tensors of each run.
Ends = tuple[Sequence[Tensor], Sequence[Tensor]]

#: Of calls, one from each stretch, that are compared in search of a meeting.
_MOST_PAIRS = 1024


class Accounts:
    """The findings of one pass. An input that differs is a *stray*."""

    def __init__(self, lineages: tuple[Lineage, Lineage], store: Store, plan: Plan, redo: Redo | None) -> None:
        self._lineages = lineages
        self._store = store
        self._plan = plan
        self._redo = redo
        self._findings: list[Finding] = []
        self._reported: set[object] = set()
        #: Calls that lead to a stretch of other values, but only round.
        self._harmless: set[object] = set()
        #: The second run's calls whose results may still differ, for want of forcing.
        self._spoiled: set[int] = set()
        #: And those that may have been forced wrongly.
        self._doubted: set[int] = set()

    def doubt(self, call: Call) -> None:
        self._doubted.add(call.index)

    def spoil(self, call: Call) -> None:
        self._spoiled.add(call.index)

    def is_spoiled(self, call: Call) -> bool:
        return any(each.origin in self._spoiled for each in call.inputs)

    def pass_on(self, call: Call, is_paired: bool) -> None:
        if not is_paired and self.is_spoiled(call):
            self.spoil(call)

    def add(self, pair: Pair, settled: Sequence[Compared]) -> None:
        results = [each for each in settled if each.meets is False] or [each for each in settled if not each.is_equal]
        if not results:
            return
        own = _own_finding(pair, results)
        if self._plan.is_thorough and results[0].meets and own.gap and not own.gap.largest:
            return  # zeros of other signs, which met by chance
        if self.is_spoiled(pair.b) or all(each.is_equal is None for each in results):
            self._add_undecided(pair, own)
        elif results[0].meets is False:
            self._add_other_values(pair, own)
        elif not results[0].a.is_float and pair.b.is_choice:
            self._add_unrounded_strays(pair, [each for each in pair.inputs if _is_stray(each, True)])
        elif pair.b.kind.is_exact or self._meets_by_another_route(pair):
            self._add_stretch_through(pair, results[0], own)
        else:
            self._add_rounding(pair, own)

    def add_strays(self, pair: Pair, strays: Sequence[Compared]) -> None:
        for stray in strays:
            self._add_stray(stray, pair.compare, pair)

    def follows_a_source(self, reader: Call, strays: Sequence[Compared]) -> bool:
        """Whether these inputs come from sources that have been reported, as when a backward pass reads them."""
        if not (strays := [each for each in strays if _key_of(each, reader) not in self._reported]):
            return True
        stretches = self._stretches(([each.a for each in strays], [each.b for each in strays]), of_rounding=False)
        keys = {(side, call.index, False) for side, own in enumerate(stretches) for call in computing_calls(own, False)}
        return bool(keys & self._reported) and keys <= self._reported | self._harmless

    def _add_undecided(self, pair: Pair, own: Finding) -> None:
        """A weight shows by its hash, whatever came before."""
        for stray in pair.inputs:
            if stray.meets is False and stray.b.is_weight and max(stray.a.origin, stray.b.origin) < 0:
                self._add_stray(stray, pair.compare, pair)
        self._add_own(replace(own, where=Where.UNDECIDED))

    def _add_other_values(self, pair: Pair, own: Finding) -> None:
        """The results do not meet."""
        strays = [pair.placed(each) for each in pair.inputs if each.meets is False]
        self.add_strays(pair, strays)
        if not strays or pair.b.kind is Kind.RANDOM or other_constants(pair.a, pair.b):
            self._add_own(own)
        elif pair.b.kind.is_exact or float_dtypes(pair.a) != float_dtypes(pair.b):
            return
        elif all(each.a.shape == each.b.shape for each in strays):
            self._add_if_it_differs_too(pair, replace(own, is_rounding=None, wide_gap=None))

    def _meets_by_another_route(self, pair: Pair) -> bool:
        """As (x + y) + z meets x + (y + z), though their inputs do not."""
        strays = [each for each in pair.inputs if each.meets is False and each.a.is_float and not each.b.is_weight]
        stretches = self._stretches(([each.a for each in strays], [each.b for each in strays]), of_rounding=True)
        return any(computing_calls(each, is_rounding=True) for each in stretches)

    def _add_stretch_through(self, pair: Pair, result: Compared, own: Finding) -> None:
        """The calls are only the last of two stretches."""
        equal = {each.a.name for each in pair.inputs if each.is_equal}
        ours, theirs = ([it for it in call.inputs if it.name not in equal] for call in (pair.a, pair.b))
        behind = self._stretches((ours, theirs), of_rounding=True)
        stretches = (*behind[0], pair.a), (*behind[1], pair.b)
        strays = [each.a.name for each in pair.inputs if not each.is_equal and each.a.is_float]
        name = strays[0] if strays else own.name
        self._add_origin(result, replace(own, name=name, stretches=stretches), (ours, theirs))

    def _add_rounding(self, pair: Pair, own: Finding) -> None:
        """The results meet, or may. Then an input that does not meet only holds the same in another way."""
        strays = [each for each in pair.inputs if _is_stray(each, pair.compare.is_wide)]
        if any(each.is_equal is None for each in strays):
            self._add_undecided(pair, own)
        elif float_dtypes(pair.a) != float_dtypes(pair.b):
            self._add_unrounded_strays(pair, strays)
            if pair.b.kind is not Kind.ELEMENTWISE or pair.a.results[0].dtype != pair.b.results[0].dtype:
                self._add_own(own)
        elif not strays:
            self._add_own(own)
        else:
            position = len(self._findings)
            is_harmless = self._add_if_it_differs_too(pair, own)
            also = self._findings[position:]
            del self._findings[position:]
            for stray in () if is_harmless else strays:
                self._add_stray(stray, pair.compare, pair)
            self._findings += also

    def _add_unrounded_strays(self, pair: Pair, strays: Sequence[Compared]) -> None:
        """No input can be forced closer than its dtype allows."""
        self.add_strays(pair, [each for each in strays if not self._agree_once_rounded(each, [each.a, each.b])])

    def _add_if_it_differs_too(self, pair: Pair, own: Finding) -> bool:
        """Makes the call again on the other's inputs. Returns whether its own inputs made no difference."""
        mended: dict[str, Tensor] = {}
        for stray in (pair.placed(each) for each in pair.inputs if _is_stray(each, own.is_rounding is True)):
            ours, theirs = self._store.get(stray.a), self._store.get(stray.b)
            if ours is None or theirs is None or not stray.placement:  # as with a weight of another process
                self._add_own(replace(own, where=Where.UNDECIDED))
                return False
            array = with_part(theirs, stray.placement.b, take(ours, stray.placement.a))
            mended[stray.b.name] = self._stored(stray.b, array)
        call = replace(pair.b, inputs=tuple(mended.get(each.name, each) for each in pair.b.inputs))
        if not (arrays := self._redo and self._redo(call)):
            return False
        call = replace(call, results=tuple(self._stored(each, arrays[each.name]) for each in call.results))
        compare = Comparer(pair.compare.placer, self._store.get, self._store.get, is_wide=False)
        again = [compare.at(pair.a.result(it), call.result(it), own.placements[it], None) for it in own.results]
        if results := [each for each in again if not each.is_equal]:
            names = tuple(each.b.name for each in results)
            self._add_own(replace(own, b=call, name=names[0], gap=results[0].gap, results=names))
        return [each.digest for each in call.results] == [each.digest for each in pair.b.results]

    def _stored(self, tensor: Tensor, array: Array) -> Tensor:
        digest = digest_of(array)
        self._store.put(digest, array)
        return replace(tensor, digest=digest)

    def _add_own(self, finding: Finding) -> None:
        """Once, however many blocks or partners the call has."""
        assert finding.b
        if (finding.where, finding.b.index) not in self._reported:
            self._reported.add((finding.where, finding.b.index))
            self._findings.append(finding)

    def _add_stray(self, stray: Compared, compare: Comparer, pair: Pair | None) -> Where | None:
        ends = [stray.a], [stray.b]
        stretches = self._stretches(ends, of_rounding=stray.a.is_float and stray.meets is not False)
        if compare.is_wide and stray.meets is False:
            stretches = self._after_the_last_meetings(stretches, ends, compare, pair)
        finding = Finding(
            Where.STRETCH,
            pair.a if pair else None,
            pair.b if pair else None,
            stray.b.name,
            stray.gap,
            stray.meets if compare.is_wide else None,
            compare.wide_gap(stray) if compare.is_wide and not stray.meets else None,
            stretches=stretches,
        )
        return self._add_origin(stray, finding, ends)

    def _after_the_last_meetings(self, whole: Stretches, ends: Ends, compare: Comparer, pair: Pair | None) -> Stretches:
        """Other operators may meet on the way, as a linear layer does a product and an addition. Those only round."""
        if len(whole[0]) * len(whole[1]) > _MOST_PAIRS:
            return whole
        compare = Comparer(compare.placer, self._store.get, self._store.get, is_wide=True)
        ours, theirs = ([it for call in own for it in call.results if it.is_float and it.digest] for own in whole)
        met: tuple[list[Tensor], list[Tensor]] = [], []
        stretches = whole
        for b in reversed(theirs):
            is_left = any(call.index == b.origin for call in stretches[1])
            candidates = (a for a in reversed(ours) if is_left and min(math.prod(a.shape), math.prod(b.shape)) > 1)
            if found := next((each for a in candidates if (each := compare(a, b)).meets), None):
                met[0].append(found.a)
                met[1].append(b)
                stretches = (
                    self._lineages[0].stretch(ends[0], but=met[0]),
                    self._lineages[1].stretch(ends[1], but=met[1]),
                )
                if not found.is_equal:
                    self._add_stray(found, compare, pair)
        kept = [{call.index for call in own} for own in stretches]
        self._harmless |= {
            (side, it.index, False) for side in (0, 1) for it in whole[side] if it.index not in kept[side]
        }
        return stretches

    def _add_origin(self, stray: Compared, finding: Finding, ends: Ends) -> Where | None:
        """Once, however many calls take it."""
        where = self._origin(stray, finding.stretches, ends)
        if where is Where.STRETCH:
            self._add_stretch(replace(finding, where=where), stray.meets)
        elif where:
            key = _key_of(stray, finding.b)
            if key not in self._reported:
                self._reported.add(key)
                self._findings.append(replace(finding, where=where))
        return where

    def _add_stretch(self, finding: Finding, meets: bool | None) -> None:
        """Unless it has been reported. What follows a source of other values is one itself only if it is unlike."""
        calls = [computing_calls(own, is_rounding=bool(meets)) for own in finding.stretches]
        ours, theirs = (
            tuple(call for call in own if (side, call.index, meets) not in self._reported)
            for side, own in enumerate(calls)
        )
        self._reported.update((side, call.index, meets) for side, own in enumerate(calls) for call in own)
        if not (ours or theirs):
            return
        touched = {call.index for call in theirs} | {each.origin for call in theirs for each in call.inputs}
        if meets is False and touched & self._doubted:
            self._findings.append(replace(finding, where=Where.LOST))
            return
        # The first run's calls may stand for several of the second's, one in each step.
        follows = meets is False and (len(theirs) < len(calls[1]) if calls[1] else len(ours) < len(calls[0]))
        for lineage, own in zip(self._lineages, calls, strict=True):
            lineage.blame(own if meets is False else ())
        if not follows or any(call.kind is Kind.RANDOM for own in calls for call in own):
            self._findings.append(finding)
        elif finding.a and not (is_unpaired_twin((ours, theirs)) or parts_of_a_sum(ours, theirs)):
            self._findings.append(replace(finding, stretches=(ours, theirs)))

    def _origin(self, stray: Compared, stretches: Stretches, ends: Ends) -> Where | None:
        """None if it is only that a narrower tensor could not be forced any closer."""
        roots = [it for own in zip(self._lineages, ends, stretches, strict=True) for it in own[0].roots(*own[1:])]
        real = [each for each in roots if each.is_float]
        if any(each.origin == UNSEEN and not each.is_weight for each in real):
            return Where.UNSEEN
        if any(computing_calls(each, is_rounding=bool(stray.meets)) for each in stretches):
            return Where.UNSEEN if not stray.meets and _is_computed_by_one(stray, real) else Where.STRETCH
        is_given = any(each.origin < 0 for each in real) or not real
        if stray.meets and self._agree_once_rounded(stray, [stray.a, stray.b, *real]):
            return Where.ROUNDED if real and all(each.origin < 0 for each in real) else None
        if self._plan.shares_weights and stray.a.is_weight and stray.b.is_weight:
            return Where.VIEWS
        if stray.a.is_float and not is_given:
            return Where.VIEWS
        return Where.REARRANGED if self._is_rearranged(stray) else Where.OUTSIDE

    def _is_rearranged(self, stray: Compared) -> bool:
        ours, theirs = self._store.get(stray.a), self._store.get(stray.b)
        if ours is None or theirs is None or stray.a.is_weight or stray.a.shape != stray.b.shape:
            return False
        return np.array_equal(np.sort(as_wide(ours), axis=None), np.sort(as_wide(theirs), axis=None))

    def _stretches(self, ends: Ends, of_rounding: bool) -> Stretches:
        return self._lineages[0].stretch(ends[0], of_rounding), self._lineages[1].stretch(ends[1], of_rounding)

    def _agree_once_rounded(self, compared: Compared, on_the_way: Sequence[Tensor]) -> bool:
        ours, theirs = self._store.get(compared.a), self._store.get(compared.b)
        dtypes = {dtype_named(each.dtype) for each in on_the_way if each.is_float}
        if ours is None or theirs is None or len(dtypes) < 2 or not compared.placement:
            return False
        narrowest = min(dtypes, key=lambda each: precision_of(each) or 0)
        ours, theirs = compared.placement.parts(ours, theirs)
        with np.errstate(all="ignore"):
            is_other = differing(ours.astype(narrowest), theirs.astype(narrowest))
        return bool(both_masked(ours[is_other], theirs[is_other]).all())

    def add_outputs(self, compare: Comparer, returned: Sequence[Compared]) -> str | None:
        """Returns why the findings may not be all."""
        if self._spoiled:
            return "some sources could not be forced to agree, which takes a live run and the other's tensors"
        doubt = None
        for stray in (each for each in returned if not (each.is_equal and each.meets)):
            where = self._add_stray(stray, compare, None)
            # The last calls of a stretch are as good as forced, if they only round another way.
            only_rounds = stray.meets and (compare.is_wide or (stray.gap and stray.gap.is_tiny))
            if not (where in (None, Where.ROUNDED) or (where is Where.STRETCH and only_rounds)):
                doubt = "with every source forced to agree, the outputs still differ"
        return doubt

    def findings(self, first: Trace, second: Trace) -> tuple[Finding, ...]:
        """With what only the whole runs show: weights that differ inside a stretch, and whose gradient a call makes."""
        gradients = [gradient_names(each.calls, each.gradients) for each in (first, second)]
        found = []
        for finding in self._findings:
            if finding.where is Where.STRETCH and not finding.is_rounding and not self._plan.shares_weights:
                weights = unequal_weights(finding, first, second, self._store)
                found += weights
                finding = replace(finding, is_rounding=None) if weights else finding
            found.append(replace(finding, parameter=_parameter(finding, gradients)))
        return _with_one_rearrangement(found)


def _with_one_rearrangement(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Masks and positions differ along with rearranged tokens, and the outputs are then taken from other places."""
    first = next((each for each in findings if each.where is Where.REARRANGED), None)

    def follows(finding: Finding) -> bool:
        given = finding.a and finding.a.input(finding.name)
        is_input = finding.where in (Where.OUTSIDE, Where.REARRANGED) and not (given and given.is_weight)
        return finding is not first and (is_input or finding.where is Where.VIEWS)

    return tuple(each for each in findings if not (first and follows(each)))


def _is_computed_by_one(stray: Compared, roots: Sequence[Tensor]) -> bool:
    """Whether one run is simply given what the other computes, as when it has come from NumPy or a cache."""
    given = next(
        (each for each in (stray.a, stray.b) if each.origin < 0 and each.is_float and not each.is_weight), None
    )
    return given is not None and [each.unrounded.digest for each in roots].count(given.unrounded.digest) < 2


def _key_of(stray: Compared, reader: Call | None) -> tuple[str, str, str]:
    owner = reader.module if reader and stray.b.is_weight else ""  # two layers may have equal weights
    return stray.a.unrounded.digest, stray.b.unrounded.digest, owner


def _own_finding(pair: Pair, results: Sequence[Compared]) -> Finding:
    first, is_wide = results[0], pair.compare.is_wide
    return Finding(
        Where.CALL,
        pair.a,
        pair.b,
        first.b.name,
        first.gap,
        first.meets if is_wide else None,
        pair.compare.wide_gap(first) if is_wide and not first.meets else None,
        tuple(dict.fromkeys(each.b.name for each in results)),
        {each.b.name: each.placement for each in (*pair.inputs, *pair.results, *reversed(results)) if each.placement},
    )


def _is_stray(compared: Compared, results_meet_in_float64: bool) -> bool:
    if compared.is_equal or (compared.is_equal is None and (results_meet_in_float64 or not compared.a.is_float)):
        return False
    if compared.meets is not False:
        return True
    return not results_meet_in_float64 and compared.a.shape == compared.b.shape


def _parameter(finding: Finding, gradients: Sequence[dict[tuple[int, str], str]]) -> str | None:
    """A call may make several gradients. A stretch ends in one, or in a copy of one."""
    for names, call, stretch in zip(gradients, (finding.a, finding.b), finding.stretches, strict=True):
        places = [(call.index, finding.name)] if call and finding.where is Where.CALL else []
        if stretch and finding.is_rounding is not False:
            last = stretch[-1]
            ends = last.inputs if last.kind is Kind.COPY else last.results if len(last.results) == 1 else ()
            places += [(each.origin, each.origin_result) for each in ends]
        if found := next((names[each] for each in places if each in names), None):
            return found
    return None
