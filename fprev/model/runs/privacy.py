"""What a recording must not hold: text that may be the user's data, which it has only as a hash; and weights."""

import re
from dataclasses import replace

import numpy as np

from fprev.model.runs.trace import UNSEEN, Call, Kind, Purpose, Tensor, Trace, digest_of

_MARK = "#"
#: Arguments that say how a call is made. Any other may be a value that the run computed, or the name of a file.
_OF_THE_CALL = re.compile(r'true|false|null|\{"\w+": "[\w.]*"\}')
#: As a program names a field. Other keys may be prompts or paths.
_FIELD = re.compile(r"[\w.]*", re.ASCII)
#: These make activations, even if all their inputs may be weights.
_MIXING = (Kind.SUM, Kind.ATTENTION, Kind.NORM)


def hidden(text: str) -> str:
    return text if is_hidden(text) else _MARK + digest_of(np.frombuffer(text.encode(errors="surrogatepass"), np.uint8))


def is_hidden(text: str) -> bool:
    return len(text) == 33 and text.startswith(_MARK)


def is_same_text(a: str, b: str) -> bool:
    """Whether two texts are equal, though either may be hidden."""
    return a == b or (is_hidden(a) != is_hidden(b) and hidden(a) == hidden(b))


def redacted(trace: Trace) -> Trace:
    return replace(trace, calls=tuple(map(_redacted_call, trace.calls)), returned=redacted_returned(trace.returned))


def redacted_returned(returned: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(each if _FIELD.fullmatch(each.name) else replace(each, name=hidden(each.name)) for each in returned)


def _redacted_call(call: Call) -> Call:
    arguments = {name: text if _OF_THE_CALL.fullmatch(text) else hidden(text) for name, text in call.arguments.items()}
    return replace(call, arguments=arguments)


def formula_may_leak(call: Call) -> bool:
    """Whether the formula of an elementwise call would hold a number or a tensor that may be the run's data."""
    numbers = [each for each in map(call.argument, call.arguments) if type(each) in (int, float)]
    has_only_floats = all(each.is_float for each in call.read)
    if call.family == "batch norm":  # its number is an epsilon, as any norm's
        return False
    return call.kind is Kind.ELEMENTWISE and not (has_only_floats and all(map(_is_round, numbers)))


def _is_round(number: float) -> bool:
    """A number with one significant digit, such as 0.5 or 10,000, is the program's, and says nothing of the data."""
    return float(f"{number:.1g}") == number


def weight_digests(trace: Trace) -> set[str]:
    """Returns the hashes of the tensors that may be weights, or are made from weights alone."""
    tensors = list(trace.tensors())
    givens = [each for each in tensors if not each.is_computed]
    digests = {each.digest for each in tensors if each.is_weight}
    # What a run reads from a file may be a checkpoint.
    digests |= {each.digest for each in givens if each.origin == UNSEEN or each.purpose is Purpose.WEIGHT}
    if not any(each.parameter for each in tensors):  # without modules, nothing tells a weight from an input
        digests |= {each.digest for each in givens if each.is_float}
    results: set[tuple[int, str]] = set()  # by these, a view of a result is known

    def is_weight(tensor: Tensor) -> bool:
        return tensor.digest in digests or tensor.maker in results

    # Backwards, for what a run makes its parameters from, as when it loads, casts or initialises them.
    for call in reversed(trace.calls):
        results |= {each.maker for each in call.inputs if each.is_weight and each.is_computed}
        if (call.kind.is_conversion or call.kind is Kind.MOVE) and any(map(is_weight, call.results)):
            digests |= {each.digest for each in call.inputs}
            results |= {each.maker for each in call.inputs if each.is_computed}
    for call in (each for each in trace.calls if each.kind not in _MIXING):
        weights = list(filter(is_weight, call.read))
        reads_only_weights = bool(weights) and weights == call.read
        # A weight that is scaled, masked or updated is still one. A bias that is added to a batch is not.
        shapes = {each.shape for each in weights if each.is_float and each.shape}
        results |= {(call.index, each.name) for each in call.results if each.shape in shapes or reads_only_weights}
    return {each.digest for each in tensors if is_weight(each)}
