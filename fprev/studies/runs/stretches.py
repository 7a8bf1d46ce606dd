"""Calls that have no partners."""

from collections.abc import Callable, Iterator, Sequence
from math import prod

import numpy as np

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Tensor
from fprev.studies.runs.findings import Finding, Where


def unpaired_ancestors(calls: Sequence[Call], is_paired: Callable[[int], bool], last: int) -> tuple[Call, ...]:
    found, pending = set(), [last]
    for index in pending:
        if index >= 0 and index not in found and not is_paired(index):
            found.add(index)
            pending += (each.origin for each in calls[index].inputs if each.digest)
    return tuple(calls[index] for index in sorted(found))


def unequal_weights(ours: Sequence[Call], theirs: Sequence[Call], store: Store) -> Iterator[Finding]:
    """A weight that the other stretch lacks, though that has one of its size which this one lacks."""
    a, b = _weights(ours, store), _weights(theirs, store)
    unmatched = {key[:2]: call for key, (call, _) in b.items() if key not in a}
    for key, (call, tensor) in a.items():
        if key not in b and key[:2] in unmatched:
            yield Finding(Where.OUTSIDE, call, unmatched[key[:2]], tensor.name)


def _weights(calls: Sequence[Call], store: Store) -> dict[tuple[str, int, int], tuple[Call, Tensor]]:
    """By their dtype, size and the sum of their bits, since other operators may take one transposed."""
    found = {}
    for call in calls:
        for tensor in (each for each in call.inputs if each.is_weight and each.is_float and each.origin < 0):
            if (array := store.get(tensor)) is not None and array.itemsize <= 8:
                bits = int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64))
                found[tensor.dtype, prod(tensor.shape), bits] = call, tensor
    return found
