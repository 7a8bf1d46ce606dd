"""The findings of one pass, each entered once, however many calls it reaches."""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind, Tensor, Trace
from fprev.studies.runs.matching.comparing import Compared
from fprev.studies.runs.matching.findings import Finding, Plan, Where
from fprev.studies.runs.matching.stretches import Lineage, Stretches, computing_calls, is_unpaired_twin, parts_of_a_sum
from fprev.studies.runs.tensors.gaps import as_wide

#: A call, as its side's number and its index.
_Place = tuple[int, int]


def _places(stretches: Sequence[Sequence[Call]]) -> set[_Place]:
    return {(side, call.index) for side, calls in enumerate(stretches) for call in calls}


class Ledger:
    def __init__(self, lineages: tuple[Lineage, Lineage]) -> None:
        self._lineages = lineages
        self._findings: list[Finding] = []
        self._calls: set[tuple[Where, int]] = set()
        self._tensors: set[tuple[str, str, str]] = set()
        #: The calls of stretches that were entered, by whether those meet.
        self._in_stretches: dict[bool | None, set[_Place]] = {True: set(), False: set(), None: set()}
        #: Calls that lead to a stretch of other values, but only round.
        self._harmless: set[_Place] = set()
        #: The second run's calls that may have been forced wrongly.
        self._doubted: set[int] = set()

    def doubt(self, call: Call) -> None:
        self._doubted.add(call.index)

    def excuse(self, whole: Stretches, guilty: Stretches) -> None:
        self._harmless |= _places(whole) - _places(guilty)

    def has_tensor(self, stray: Compared, reader: Call) -> bool:
        return _key_of(stray, reader) in self._tensors

    def has_other_values(self, stretches: Stretches) -> bool:
        """Whether these stretches have been entered as computing other values, and hold nothing more."""
        places = _places([computing_calls(each, is_rounding=False) for each in stretches])
        entered = self._in_stretches[False]
        return bool(places & entered) and places <= entered | self._harmless

    def add_call(self, finding: Finding) -> None:
        if (key := (finding.where, finding.calls[1].index)) not in self._calls:
            self._calls.add(key)
            self._findings.append(finding)

    def add_tensor(self, finding: Finding, stray: Compared) -> None:
        if (key := _key_of(stray, finding.b)) not in self._tensors:
            self._tensors.add(key)
            self._findings.append(finding)

    def add_stretch(self, finding: Finding, meets: bool | None) -> None:
        calls = [computing_calls(each, is_rounding=bool(meets)) for each in finding.stretches]
        entered = self._in_stretches[meets]
        ours = tuple(call for call in calls[0] if (0, call.index) not in entered)
        theirs = tuple(call for call in calls[1] if (1, call.index) not in entered)
        entered |= _places(calls)
        if not (ours or theirs):
            return
        if meets is False:
            self._add_other_values(finding, calls, (ours, theirs))
        else:
            self._findings.append(finding)

    def _add_other_values(self, finding: Finding, calls: Sequence[Sequence[Call]], new: Stretches) -> None:
        """Enters a stretch of other values. The calls that follow a source give those too, and count only if unlike."""
        touched = {call.index for call in new[1]} | {each.origin for call in new[1] for each in call.inputs}
        # Parts of a gradient are added up, whether or not each of them could be forced.
        only_adds = not new[0] and all(call.is_addition for call in new[1])
        is_first = all(each.is_rounding is not False for each in self._findings)
        if touched & self._doubted or (only_adds and not is_first):
            self._findings.append(replace(finding, where=Where.LOST))
            return
        for lineage, own in zip(self._lineages, calls, strict=True):
            lineage.blamed.update(call.index for call in own)
        # One call of the first run may stand for several of the second's, so the second's tell more.
        side = 1 if calls[1] else 0
        follows = len(new[side]) < len(calls[side])
        draws = any(call.kind is Kind.RANDOM for own in calls for call in own)
        if draws or not follows:
            self._findings.append(finding)
        elif finding.a and not (is_unpaired_twin(new) or parts_of_a_sum(*new)):
            self._findings.append(replace(finding, stretches=new))

    def findings(self, first: Trace, second: Trace, store: Store, plan: Plan) -> tuple[Finding, ...]:
        """Returns them, with what only the whole runs show: weights inside a stretch, and whose gradient each is in."""
        gradients = [_gradient_names(first), _gradient_names(second)]
        found = []
        for finding in self._findings:
            may_read_other_weights = finding.where is Where.STRETCH and not (finding.is_rounding or plan.shares_weights)
            if may_read_other_weights and (weights := _unequal_weights(finding, first, second, store)):
                found += weights
                finding = replace(finding, is_rounding=None)
            found.append(replace(finding, parameter=_parameter(finding, gradients)))
        return _with_one_rearrangement(found)


def _key_of(stray: Compared, reader: Call | None) -> tuple[str, str, str]:
    owner = reader.module if reader and stray.b.is_weight else ""  # two layers may have equal weights
    return stray.a.unrounded.digest, stray.b.unrounded.digest, owner


def _with_one_rearrangement(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Drops what follows from rearranged tokens: other masks and positions, and outputs from other places."""
    first = next((each for each in findings if each.where is Where.REARRANGED), None)

    def follows(finding: Finding) -> bool:
        given = finding.a and finding.a.input(finding.name)
        is_input = finding.where in (Where.OUTSIDE, Where.REARRANGED) and not (given and given.is_weight)
        return finding is not first and (is_input or finding.where is Where.VIEWS)

    return tuple(each for each in findings if not (first and follows(each)))


def _parameter(finding: Finding, gradients: Sequence[dict[tuple[int, str], str]]) -> str | None:
    """Returns whose gradient it is in. A call may make several. A stretch ends in one, or in a copy of one."""
    for names, call, stretch in zip(gradients, (finding.a, finding.b), finding.stretches, strict=True):
        places = [(call.index, finding.name)] if call and finding.where is Where.CALL else []
        families = {each.family for each in computing_calls(stretch, is_rounding=True) if not each.is_addition}
        if stretch and finding.is_rounding is not False and len(families) <= 1:
            last = stretch[-1]
            ends = last.inputs if last.kind is Kind.COPY else last.results
            places += [each.maker for each in ends if len(last.results) == 1]
        if found := next((names[each] for each in places if each in names), None):
            return found
    return None


def _gradient_names(trace: Trace) -> dict[tuple[int, str], str]:
    """Returns the parameter of each result that is its gradient, or is only copied or cast to become that."""
    names = {}
    for key, parameter in trace.gradients.items():
        index, result = key.split(":", 1)
        place = int(index), result
        while place[0] >= 0:
            names[place] = parameter
            call = trace.calls[place[0]]
            if not call.kind.is_conversion:
                break
            place = max(each.maker for each in call.read)
    return names


def read_other_weights(stretches: Stretches, store: Store) -> bool:
    """Single numbers do not count, since one runtime has as a weight what another has as an argument."""
    ours, theirs = ({key for key in _weights(each, store) if key[0] > 1} for each in stretches)
    return ours != theirs


def _unequal_weights(finding: Finding, first: Trace, second: Trace, store: Store) -> list[Finding]:
    """Finds each weight that the other run lacks, though its stretch has one of that size which this run lacks."""
    ours, theirs = (_weights(each, store) for each in finding.stretches)
    if ours.keys() == theirs.keys():
        return []
    sizes = {size for size, _ in ours} & {size for size, _ in theirs}
    all_ours, all_theirs = (_weights(each.calls, store, sizes) for each in (first, second))
    unmatched = {tensor.size: call for key, (call, tensor) in theirs.items() if key not in all_ours}
    return [
        Finding(Where.OUTSIDE, call, unmatched[it.size], it.name, finding.gap, finding.is_rounding, finding.wide_gap)
        for key, (call, it) in ours.items()
        if key not in all_theirs and it.size in unmatched
    ]


def _weights(
    calls: Sequence[Call], store: Store, sizes: Container[int] | None = None
) -> dict[tuple[int, int], tuple[Call, Tensor]]:
    """Returns them by their size and the sum of their bits, since another operator may take one transposed."""
    found = {}
    weights = {it.digest: (call, it) for call in calls for it in call.inputs if it.is_weight and not it.is_computed}
    for call, tensor in weights.values():
        is_wanted = tensor.is_float and (sizes is None or tensor.size in sizes)
        if is_wanted and (array := store.get(tensor.unrounded)) is not None:
            bits = np.ascontiguousarray(as_wide(array)).view(np.uint64)
            found[tensor.size, int(bits.sum(dtype=np.uint64))] = call, tensor
    return found
