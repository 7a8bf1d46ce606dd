"""Following a second run along a first one's trace: pairing each call, and forcing its results to agree.

A later difference is then met with equal inputs, and so is a source of its own.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from fprev.model.numerics.formats import Array
from fprev.model.runs.store import Store
from fprev.model.runs.trace import OUTSIDE, UNSEEN, Call, Kind, Tensor, Trace, digest_of
from fprev.studies.runs.capturing import Made
from fprev.studies.runs.comparing import Compared, Comparer, Pair, compare_returned
from fprev.studies.runs.findings import Finding, Matching, Where
from fprev.studies.runs.gaps import differing
from fprev.studies.runs.placing import Placer, take, with_part
from fprev.studies.runs.stretches import unequal_weights, unpaired_ancestors

#: Makes a call of the second run again on other inputs, and gives its results; or None if it cannot.
Redo = Callable[[Call], dict[str, Array] | None]

_MOST_CANDIDATES = 8


def _operator(call: Call) -> str:
    return call.op.removesuffix("_")  # in place or not


class Matcher:
    """If it is ``wary``, calls whose results are far apart are no partners."""

    def __init__(self, trace: Trace, store: Store, redo: Redo | None = None, wary: bool = False) -> None:
        self._first, self._store, self._redo, self._is_wary = trace, store, redo, wary
        self._second: list[Call] = []
        self._places: defaultdict[tuple[str, str | None], list[int]] = defaultdict(list)
        for call in trace.calls:
            self._places[_operator(call), call.module].append(call.index)
            self._places[_operator(call), None].append(call.index)
        self._modules = {call.module for call in trace.calls}
        self._placer = Placer()
        self._partners: dict[int, int] = {}  # of the second run's calls
        self._paired: set[int] = set()
        self._cursor = -1
        #: The second run's calls whose results may still differ, for want of forcing.
        self._spoiled: set[int] = set()
        self._reported: set[object] = set()
        self._findings: list[Finding] = []

    def __call__(self, made: Made) -> None:
        call = made.call
        pair = self._partner(call, Comparer(self._placer, self._store.get, made.elements))
        self._second.append(call)
        if pair is None:
            if any(each.origin in self._spoiled for each in call.inputs):
                self._spoiled.add(call.index)
            return
        self._partners[call.index] = self._cursor = pair.a.index
        self._paired.add(pair.a.index)
        if pair.plainly_agrees or all(each.is_equal for each in pair.results):
            return
        made.keep()
        self._account_for(pair)
        for result in (each for each in pair.results if not each.is_equal):
            ours, theirs = self._store.get(result.a), made.elements(result.b)
            if made.force and result.placement and ours is not None and theirs is not None:
                made.force(result.b.name, with_part(theirs, result.placement.b, take(ours, result.placement.a)))
            else:
                self._spoiled.add(call.index)

    def _partner(self, call: Call, compare: Comparer) -> Pair | None:
        """Calls after the last partner come first, and then those from the start, as when a model is called again."""
        places = self._places[_operator(call), call.module if call.module in self._modules else None]
        start = bisect_right(places, self._cursor)
        near = dict.fromkeys(places[start : start + _MOST_CANDIDATES] + places[:_MOST_CANDIDATES])
        pairs = [pair for index in near if (pair := Pair(self._first.calls[index], call, compare)).has_results]
        if not pairs:
            return None
        nearest = pairs[0]
        follows = nearest.a.index == (self._cursor + 1) % len(self._first.calls)
        is_in_step = follows and (call.index == 0 or call.index - 1 in self._partners)
        if (is_in_step or call.inputs) and nearest.plainly_agrees:
            return nearest
        if self._is_wary:
            pairs = [pair for pair in pairs if call.inputs and pair.is_beyond_doubt]
            return next((pair for pair in pairs if pair.has_equal_inputs), pairs[0] if pairs else None)
        if found := next((pair for pair in pairs if pair.has_equal_inputs), None):
            return found
        if is_in_step:
            return nearest
        ahead = [pair for pair in pairs if pair.a.index > self._cursor] or pairs[:1]
        near_ones = (pair for pair in ahead if call.inputs and pair.has_near_results)
        return next((pair for pair in ahead if pair.shares_a_weight), None) or next(near_ones, None)

    def _account_for(self, pair: Pair) -> None:
        results = [each for each in pair.results if not each.is_equal]
        placements = {each.b.name: each.placement for each in (*pair.inputs, *pair.results) if each.placement}
        names = tuple(each.b.name for each in results)
        own = Finding(Where.CALL, pair.a, pair.b, names[0], results[0].gap, names, placements)
        strays = [each for each in pair.inputs if not each.is_equal]
        if all(each.is_near for each in results):  # then such an input only holds the same in another way
            strays = [it for it in strays if not (it.may_be_misplaced or (self._is_wary and not it.a.is_float))]
        if any(each.a.dtype != each.b.dtype for each in (*pair.inputs, *results) if each.a.is_float):
            for stray in (each for each in strays if each.gap and not self._agree_once_rounded(each)):
                if stray.b.is_weight or not stray.is_near:
                    self._report(Where.OUTSIDE if stray.b.is_weight else self._origin(stray), stray, pair.a, pair.b)
            self._findings.append(replace(own, where=Where.UNDECIDED) if self._spoiled else own)
            return
        origins = [self._origin(each) for each in strays]
        for stray, where in zip(strays, origins, strict=True):
            self._report(where, stray, pair.a, pair.b)
        if Where.UNDECIDED in origins or all(each.is_equal is None for each in results):
            self._findings.append(replace(own, where=Where.UNDECIDED))
        elif not strays or pair.b.kind is Kind.RANDOM:
            self._findings.append(own)
        elif finding := self._with_equal_inputs(pair, strays, own):
            self._findings.append(finding)

    def _origin(self, stray: Compared) -> Where:
        a, b = stray.a.origin, stray.b.origin
        is_given = stray.b.is_weight and a == b == OUTSIDE
        if stray.is_equal is None or b in self._spoiled or (self._spoiled and b < 0 and not is_given):
            return Where.UNDECIDED
        if (a >= 0 and a not in self._paired) or (b >= 0 and b not in self._partners):
            return Where.STRETCH
        if UNSEEN in (a, b):
            return Where.UNSEEN
        return Where.OUTSIDE if OUTSIDE in (a, b) or not stray.b.is_float else Where.VIEWS

    def _report(self, where: Where, stray: Compared, a: Call | None, b: Call | None) -> None:
        """Once, however many calls take it."""
        owner = b.module if b and stray.b.is_weight else ""  # two layers may have equal weights
        key = (stray.a.origin, stray.b.origin) if where is Where.STRETCH else (stray.a.digest, stray.b.digest, owner)
        if where is not Where.UNDECIDED and key not in self._reported:
            self._reported.add(key)
            stretches = (
                unpaired_ancestors(self._first.calls, self._paired.__contains__, stray.a.origin),
                unpaired_ancestors(self._second, self._partners.__contains__, stray.b.origin),
            )
            self._reported.update(product(*([call.index for call in calls] for calls in stretches)))
            self._findings += unequal_weights(*stretches, self._store)
            self._findings.append(Finding(where, a, b, stray.b.name, stray.gap, stretches=stretches))

    def _with_equal_inputs(self, pair: Pair, strays: Sequence[Compared], own: Finding) -> Finding | None:
        """A call whose inputs differ may be a source as well."""
        mended: dict[str, Tensor] = {}
        for stray in strays:
            ours, theirs = self._store.get(stray.a), self._store.get(stray.b)
            if ours is None or theirs is None:  # as a weight of another process is
                return replace(own, where=Where.UNDECIDED)
            if not stray.placement or stray.may_be_misplaced:
                return None
            array = with_part(theirs, stray.placement.b, take(ours, stray.placement.a))
            mended[stray.b.name] = self._stored(stray.b, array)
        call = replace(pair.b, inputs=tuple(mended.get(each.name, each) for each in pair.b.inputs))
        if not (arrays := self._redo and self._redo(call)):
            return None
        call = replace(call, results=tuple(self._stored(each, arrays[each.name]) for each in call.results))
        again = Pair(pair.a, call, Comparer(self._placer, self._store.get, self._store.get))
        if not (results := [each for each in again.results if not each.is_equal]):
            return None
        names = tuple(each.b.name for each in results)
        return replace(own, b=call, name=names[0], gap=results[0].gap, results=names)

    def _stored(self, tensor: Tensor, array: Array) -> Tensor:
        self._store.put(digest := digest_of(array), array)
        return replace(tensor, digest=digest)

    def finish(self, returned: tuple[Tensor, ...]) -> Matching:
        compared = compare_returned(self._first.returned, returned, Comparer(self._placer, *[self._store.get] * 2), {})
        doubt = None
        for stray in (each for each in compared if not each.is_equal):
            if stray.b.origin in self._partners and self._agree_once_rounded(stray):
                continue  # a narrower result cannot be forced any closer
            self._report(where := self._origin(stray), stray, None, None)
            # The last calls of a stretch are as good as forced, if they were seen and only round another way.
            if not (where is Where.STRETCH and stray.gap and stray.gap.is_tiny and self._findings_were_seen()):
                doubt = "with every source forced to agree, the outputs still differ"
        if self._spoiled:
            doubt = "some sources could not be forced to agree, which takes a live run and the other's tensors"
        counts = len(self._first.calls), len(self._second)
        unpaired = counts[0] - len(self._paired), counts[1] - len(self._partners)
        placements = {(each.a.shape, each.b.shape): each.placement for each in compared if each.placement}
        return Matching(tuple(self._findings), counts, unpaired, placements, doubt)

    def _findings_were_seen(self) -> bool:
        stretches = self._findings[-1].stretches
        return all(each.origin != UNSEEN for calls in stretches for call in calls for each in call.inputs)

    def _agree_once_rounded(self, compared: Compared) -> bool:
        ours, theirs = self._store.get(compared.a), self._store.get(compared.b)
        if ours is None or theirs is None or ours.dtype == theirs.dtype or not compared.placement:
            return False
        narrow, wide = sorted(compared.placement.parts(ours, theirs), key=lambda each: each.itemsize)
        return not differing(wide.astype(narrow.dtype), narrow).any()
