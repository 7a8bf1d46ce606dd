"""Stretches: the calls with no partners that lead to a tensor, back to where the two runs last agreed."""

from collections import Counter
from collections.abc import Iterable, Sequence

from fprev.model.runs.trace import Call, Kind, Tensor

#: If both runs compute more than this between two meetings, their calls have most likely failed to pair.
_LONGEST = 12

#: Each run's stretch.
Stretches = tuple[tuple[Call, ...], tuple[Call, ...]]


class Lineage:
    """The calls of one run, and how far they are accounted for."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls
        #: The results that have met the other run's or were forced to, each by its call's index and its name.
        self.settled: set[tuple[int, str]] = set()
        #: The calls that compute other values. They are no part of any later stretch that only rounds.
        self.blamed: set[int] = set()

    def count_unpaired(self) -> int:
        return len(self.calls) - len({index for index, _ in self.settled})

    def is_open(self, tensor: Tensor) -> bool:
        return tensor.is_computed and tensor.maker not in self.settled

    def open_results(
        self, tensors: Iterable[Tensor], of_rounding: bool = False, but: Sequence[Tensor] = ()
    ) -> set[tuple[int, str]]:
        """Returns those that lead to the tensors through no settled one. Rounding passes through no whole numbers."""
        stops = {each.maker for each in but}
        found: set[tuple[int, str]] = set()
        pending = list(tensors)
        for tensor in pending:
            if tensor.maker in stops or (of_rounding and (not tensor.is_float or tensor.origin in self.blamed)):
                continue
            if self.is_open(tensor) and tensor.maker not in found:
                found.add(tensor.maker)
                pending += self.calls[tensor.origin].inputs
        return found

    def stretch(self, tensors: Iterable[Tensor], of_rounding: bool, but: Sequence[Tensor]) -> tuple[Call, ...]:
        indices = {index for index, _ in self.open_results(tensors, of_rounding, but)}
        return tuple(self.calls[index] for index in sorted(indices))

    def roots(self, tensors: Sequence[Tensor], stretch: Sequence[Call]) -> list[Tensor]:
        """Returns the real tensors from which the stretch starts."""
        read = [*tensors, *(each for call in stretch for each in call.inputs)]
        return [each for each in read if each.digest and each.size and each.is_float and not self.is_open(each)]


def rounding_calls(stretch: Sequence[Call]) -> list[Call]:
    return [call for call in stretch if not call.kind.is_exact]


def computing_calls(stretch: Sequence[Call], is_rounding: bool) -> list[Call]:
    """Returns those that can make such a difference. Only a cast's bits can differ, and only an exact call's values."""
    return rounding_calls(stretch) if is_rounding else [call for call in stretch if not call.kind.is_conversion]


def is_too_long(stretches: Stretches) -> bool:
    """Whether they cannot be one source. A fused call may stand for any number of others."""
    counts = [len(rounding_calls(each)) for each in stretches]
    return min(filter(None, counts), default=0) > _LONGEST


def is_unpaired_twin(stretches: Stretches) -> bool:
    """Whether both stretches call the same operators that round."""
    ours, theirs = (Counter(call.family for call in rounding_calls(each)) for each in stretches)
    return ours == theirs or is_too_long(stretches)


def is_one_sided(stretches: Stretches) -> bool:
    """Whether one run sums where the other computes nothing. That one has then done the work in other parts."""
    ours, theirs = sorted(map(rounding_calls, stretches), key=len)
    return not ours and any(call.kind is Kind.SUM for call in theirs)


def parts_of_a_sum(ours: Sequence[Call], theirs: Sequence[Call]) -> tuple[int, int] | None:
    """Returns how often each list calls one operator that sums, if it only does that and adds up what it gives."""
    sums = [[call for call in each if not call.is_addition] for each in (ours, theirs)]
    families = {call.family for each in sums for call in each}
    is_one_sum = len(families) == 1 and all(sums) and sums[0][0].kind in (Kind.SUM, Kind.OTHER)
    return (len(sums[0]), len(sums[1])) if is_one_sum and len(sums[0]) != len(sums[1]) else None
