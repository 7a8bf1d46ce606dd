"""Text that a recording holds only as a hash, since it may be the user's data."""

import re
from dataclasses import replace

import numpy as np

from fprev.model.runs.trace import Call, Tensor, Trace, digest_of

_MARK = "#"
#: Arguments that say how a call is made. Any other may be a value that the run computed, or the name of a file.
_OF_THE_CALL = re.compile(r'true|false|null|\{"(tensor|torch|opaque)": "[\w.]*"\}')
#: As a program names a field. Other keys may be prompts or paths.
_FIELD = re.compile(r"[\w.]*", re.ASCII)


def hidden(text: str) -> str:
    return text if is_hidden(text) else _MARK + digest_of(np.frombuffer(text.encode(errors="surrogatepass"), np.uint8))


def is_hidden(text: str) -> bool:
    return len(text) == 33 and text.startswith(_MARK)


def is_same_text(a: str, b: str) -> bool:
    """Either may be hidden."""
    return a == b or (is_hidden(a) != is_hidden(b) and hidden(a) == hidden(b))


def redacted(trace: Trace) -> Trace:
    return replace(trace, calls=tuple(map(_redacted_call, trace.calls)), returned=redacted_returned(trace.returned))


def redacted_returned(returned: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(each if _FIELD.fullmatch(each.name) else replace(each, name=hidden(each.name)) for each in returned)


def _redacted_call(call: Call) -> Call:
    arguments = {name: text if _OF_THE_CALL.fullmatch(text) else hidden(text) for name, text in call.arguments.items()}
    return replace(call, arguments=arguments)
