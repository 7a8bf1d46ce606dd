"""Which calls of one run lead to a tensor, back to where that run last agreed with the other."""

from collections.abc import Iterable, Mapping, Sequence

from fprev.model.runs.trace import Call, Kind, Tensor


class Lineage:
    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls
        #: The results that have met the other run's or were forced to, each by its call's index and its name.
        self._settled: set[tuple[int, str]] = set()
        self._blamed: set[int] = set()

    def settle(self, call: Call, result: str) -> None:
        self._settled.add((call.index, result))

    def blame(self, calls: Iterable[Call]) -> None:
        """These compute other values. So they are no part of any later stretch that only rounds."""
        self._blamed.update(call.index for call in calls)

    def is_open(self, tensor: Tensor) -> bool:
        """Whether a call made it, and it has not been settled."""
        return tensor.origin >= 0 and (tensor.origin, tensor.origin_result) not in self._settled

    def open_results(
        self, tensors: Iterable[Tensor], of_rounding: bool = False, but: Sequence[Tensor] = ()
    ) -> set[tuple[int, str]]:
        """Those that lead to the tensors through no settled one. Rounding passes through no whole numbers."""
        stops = {(each.origin, each.origin_result) for each in but}
        found: set[tuple[int, str]] = set()
        pending = list(tensors)
        for tensor in pending:
            result = tensor.origin, tensor.origin_result
            if result in stops or (of_rounding and (not tensor.is_float or tensor.origin in self._blamed)):
                continue
            if self.is_open(tensor) and result not in found:
                found.add(result)
                pending += self.calls[tensor.origin].inputs
        return found

    def stretch(
        self, tensors: Iterable[Tensor], of_rounding: bool = False, but: Sequence[Tensor] = ()
    ) -> tuple[Call, ...]:
        indices = {index for index, _ in self.open_results(tensors, of_rounding, but)}
        return tuple(self.calls[index] for index in sorted(indices))

    def roots(self, tensors: Sequence[Tensor], stretch: Sequence[Call]) -> list[Tensor]:
        """The tensors from which the stretch starts."""
        read = [*tensors, *(each for call in stretch for each in call.inputs)]
        return [each for each in read if each.digest and 0 not in each.shape and not self.is_open(each)]


def gradient_names(calls: Sequence[Call], stored: Mapping[str, str]) -> dict[tuple[int, str], str]:
    """The parameter of each result that is its gradient, or is only copied or cast to become that."""
    names = {}
    for key, parameter in stored.items():
        index, result = key.split(":", 1)
        place = int(index), result
        while place[0] >= 0:
            names[place] = parameter
            call = calls[place[0]]
            if call.kind not in (Kind.COPY, Kind.CAST):
                break
            place = max((each.origin, each.origin_result) for each in call.inputs if each.digest)
    return names
