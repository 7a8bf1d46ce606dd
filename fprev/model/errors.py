"""Every refusal is one of these."""

from collections.abc import Iterable


class FprevError(Exception):
    """fprev cannot do what was asked. The message names the cause."""


class UnexplainedError(FprevError):
    """The target has no summation tree, or a spec lacks the arithmetic that the request needs."""


class TargetError(FprevError):
    """The target raised an exception, which is this one's ``__cause__``."""


def unknown(kind: str, name: object, known: Iterable[str]) -> FprevError:
    """An error that suggests the nearest known name, or lists them."""
    from difflib import get_close_matches

    names = list(known)
    if close := get_close_matches(str(name), names, n=1):
        return FprevError(f"unknown {kind} {name!r}; did you mean {close[0]!r}?")
    return FprevError(f"unknown {kind} {name!r}; choose from: {', '.join(names) or '(none)'}")


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
