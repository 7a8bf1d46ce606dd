"""A recorded run beside the same run, made again from specs: the first hash that is not reproduced."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from fprev.model.runs.privacy import hidden
from fprev.model.runs.trace import Call, Operator, Tensor, Trace
from fprev.studies.runs.reproducing.wording import call_text

_NEVER_MADE = "the recorded run never made this call"


class HashMismatch(NamedTuple):
    number: int | None  #: among the recorded calls; None if there is no such call
    call: str
    module: str
    reason: str


def paired(recorded: Sequence[Call], again: Sequence[Call]) -> Iterator[tuple[Call | None, Call | None]]:
    """Pairs the calls that round, in turn. Devices copy and pad in their own ways, so other calls may be left out."""
    for (theirs, their_end), (ours, our_end) in zip_longest(
        _stretches(recorded), _stretches(again), fillvalue=([], None)
    ):
        if list(map(_likeness, theirs)) == list(map(_likeness, ours)):
            yield from zip(theirs, ours, strict=True)
        else:
            readers = {_likeness(each): each for each in reversed(ours) if any(it.parameter for it in each.inputs)}
            yield from ((each, partner) for each in theirs if (partner := readers.pop(_likeness(each), None)))
        if their_end or our_end:
            yield their_end, our_end


def _stretches(calls: Sequence[Call]) -> Iterator[tuple[list[Call], Call | None]]:
    """Yields each call that rounds, after the calls before it that only move, choose or convert."""
    exact: list[Call] = []
    for call in calls:
        if call.kind.is_exact or call.kind.is_conversion:
            exact.append(call)
        else:
            yield exact, call
            exact = []
    yield exact, None


def _likeness(call: Call) -> tuple[object, ...]:
    return call.family, call.results[0].shape, *(each.parameter for each in call.inputs)


def first_mismatch(recorded: Trace, again: Trace, is_whole: bool = True) -> HashMismatch | None:
    """``again`` may have stopped early, and then is not whole."""
    for theirs, ours in paired(recorded.calls, again.calls):
        if not (ours or is_whole):
            return None
        if reason := _difference(theirs, ours):
            call = ours or theirs
            assert call
            number = theirs.index if theirs else None
            return HashMismatch(number, call_text(call.op, call.inputs), call.module, reason)
    returned = [{hidden(each.name): _content(each) for each in trace.returned} for trace in (recorded, again)]
    if is_whole and returned[0] != returned[1]:
        return HashMismatch(None, "what the run returns", "", "it is not what the recording has")
    return None


def mismatch_of_the_next(
    recorded: Trace, made: Sequence[Call], operator: Operator, inputs: Sequence[Tensor], module: str
) -> HashMismatch | None:
    """For a call that was to follow those ``made``, and could not be: whether the recorded run had another there."""
    theirs = next((theirs for theirs, ours in paired(recorded.calls, made) if not ours), None)
    call = call_text(operator.op, inputs)
    if not theirs:
        return HashMismatch(None, call, module, _NEVER_MADE)
    # Devices give their operators other inputs after the first two.
    shapes = [[each.shape for each in tensors[:2]] for tensors in (theirs.inputs, inputs)]
    if theirs.family != operator.family or shapes[0] != shapes[1]:
        return HashMismatch(theirs.index, call, module, _made_another(theirs))
    return None


def _content(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.digest


def _difference(theirs: Call | None, ours: Call | None) -> str | None:
    if not (theirs and ours):
        return _NEVER_MADE if ours else "the function never makes this recorded call"
    if theirs.family != ours.family or theirs.results[0].shape != ours.results[0].shape:
        return _made_another(theirs)
    for recorded, own in zip(theirs.inputs, ours.inputs, strict=False):
        # A mask may be broadcast on one device, and not on another.
        if recorded.shape != own.shape or _content(recorded) == _content(own):
            continue
        if own.parameter and recorded.parameter and own.parameter != recorded.parameter:
            return f"it reads the weight {own.parameter}, where the recorded run read {recorded.parameter}"
        if own.is_weight:
            return f"the recorded run had other bits in the weight {own.parameter or own.name}"
        return f"the recorded run had other bits in its input `{own.name}`"
    results = {each.name: _content(each) for each in theirs.results}
    # A statistic that has no spec is left empty, or else is this machine's.
    if any(results.get(each.name) != _content(each) for each in ours.results if not ours.is_statistic(each)):
        return "its inputs are the recorded ones, and its result is not"
    return None


def _made_another(call: Call) -> str:
    return f"the recorded run made another call here: {call_text(call.op, call.inputs, call.module)}"
