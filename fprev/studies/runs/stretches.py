"""Calls that have no partners: which of them is to be named, and whether they read a weight that differs."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind, Tensor, Trace
from fprev.studies.runs.findings import Finding, Stretches, Where
from fprev.studies.runs.gaps import as_wide

#: If both runs compute more than this between two meetings, their calls have most likely failed to pair.
_LONGEST = 12
#: Of unlike calls, the one that rounds most is named.
_BY_ROUNDING = (Kind.RANDOM, Kind.ATTENTION, Kind.NORM, Kind.SUM, Kind.INNER, Kind.OTHER, Kind.CAST, Kind.ELEMENTWISE)


def computing_calls(stretch: Sequence[Call], is_rounding: bool) -> list[Call]:
    """Those that can make such a difference. Only a cast's bits can differ, and only an exact call's values."""
    if is_rounding:
        return [call for call in stretch if not call.kind.is_exact]
    return [call for call in stretch if call.kind not in (Kind.COPY, Kind.CAST)]


def float_dtypes(call: Call) -> list[str]:
    """Statistics are left out: devices keep those in other dtypes, whatever they compute in."""
    read = [each for each in call.inputs if each.digest and each.name not in ("mean", "rstd", "logsumexp")]
    return sorted({each.dtype for each in (*read, call.results[0]) if each.is_float})


def is_too_long(stretches: Stretches) -> bool:
    """One fused call may stand for any number of others."""
    counts = [len(computing_calls(each, is_rounding=True)) for each in stretches]
    return min(filter(None, counts), default=0) > _LONGEST


def is_unpaired_twin(stretches: Stretches) -> bool:
    """Whether both stretches call the same operators that round."""
    ours, theirs = (Counter(it.family for it in computing_calls(each, is_rounding=True)) for each in stretches)
    return ours == theirs or is_too_long(stretches)


def is_one_sided(stretches: Stretches) -> bool:
    """Whether one run sums where the other computes nothing. That one has then done the work in other parts."""
    ours, theirs = sorted((computing_calls(each, is_rounding=True) for each in stretches), key=len)
    return not ours and any(call.kind is Kind.SUM for call in theirs)


def telling_call(stretches: Stretches, ours: Sequence[Call], theirs: Sequence[Call], is_rounding: bool) -> Call:
    """Of the stretches' computing calls: one whose operator the other run lacks, or has less often, if there is one.

    The shorter list comes first, since it is more likely to name the work as its user would.
    """
    counts = [Counter(call.family for call in each) for each in (ours, theirs)]
    calls = [call for each in sorted((ours, theirs), key=len) for call in each]
    if draws := [call for call in calls if call.kind is Kind.RANDOM]:
        return draws[0]
    uneven = [call for call in calls if counts[0][call.family] != counts[1][call.family]]
    if is_rounding:
        return min(uneven, key=lambda call: _BY_ROUNDING.index(call.kind)) if uneven else calls[0]
    # Other values start where the runs part. What follows may be unlike too, and be right.
    first = [*_first_calls(stretches[0], ours), *_first_calls(stretches[1], theirs)]
    first = [call for call in calls if any(call is each for each in first)]
    modules = {call.module for call in first}
    unlike = [call for call in uneven if call.module in modules and not call.is_choice]
    return (unlike or first or calls)[0]


def _first_calls(stretch: Sequence[Call], computing: Sequence[Call]) -> list[Call]:
    """Those that follow no other. A call that only makes a mask does not count."""
    indices = {call.index for call in computing if not call.is_choice}
    first: list[Call] = []
    later: set[int] = set()
    for call in stretch:
        follows = any(each.origin in later for each in call.inputs)
        if call.index in indices and not follows:
            first.append(call)
        if call.index in indices or follows:
            later.add(call.index)
    return first


def parts_of_a_sum(ours: Sequence[Call], theirs: Sequence[Call]) -> tuple[int, int] | None:
    """If each list only calls one operator that sums, and adds up what that gives: how often each calls it."""
    sums = [[call for call in each if call.family != "aten.add"] for each in (ours, theirs)]
    families = {call.family for each in sums for call in each}
    is_one_sum = len(families) == 1 and all(sums) and sums[0][0].kind in (Kind.SUM, Kind.OTHER)
    return (len(sums[0]), len(sums[1])) if is_one_sum and len(sums[0]) != len(sums[1]) else None


def unequal_weights(finding: Finding, first: Trace, second: Trace, store: Store) -> list[Finding]:
    """A weight that the other run lacks, though its stretch has one of that size which this run lacks."""
    ours, theirs = (_weights(each, store) for each in finding.stretches)
    if ours.keys() == theirs.keys():
        return []
    sizes = {size for size, _ in ours} & {size for size, _ in theirs}
    all_ours, all_theirs = (_weights(each.calls, store, sizes) for each in (first, second))
    unmatched = {key[0]: call for key, (call, _) in theirs.items() if key not in all_ours}
    return [
        Finding(Where.OUTSIDE, call, unmatched[key[0]], tensor.name, finding.gap, finding.is_rounding, finding.wide_gap)
        for key, (call, tensor) in ours.items()
        if key not in all_theirs and key[0] in unmatched and key[0] in sizes
    ]


def _weights(
    calls: Sequence[Call], store: Store, sizes: set[int] | None = None
) -> dict[tuple[int, int], tuple[Call, Tensor]]:
    """By their size and the sum of their bits, since another operator may take one transposed."""
    found = {}
    weights = {it.digest: (call, it) for call in calls for it in call.inputs if it.is_weight and it.origin < 0}
    for call, tensor in weights.values():
        size = math.prod(tensor.shape)
        if "float" in tensor.dtype and (sizes is None or size in sizes):
            array = store.get(tensor.unrounded)
            if array is not None:
                found[size, int(as_wide(array).view(np.uint64).sum(dtype=np.uint64))] = call, tensor
    return found
