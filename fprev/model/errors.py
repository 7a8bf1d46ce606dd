"""Every refusal is one of these."""

from collections.abc import Iterable

from fprev.model.causes import Cause


class FprevError(Exception):
    """fprev cannot do what was asked. The message names the cause."""


class UnexplainedError(FprevError):
    """The target has no summation tree, or a spec does not claim what the request needs."""

    def __init__(self, *args: object, cause: Cause = Cause.UNKNOWN, output: tuple[int, ...] | None = None) -> None:
        super().__init__(*args)
        self.cause = cause
        self.output = output  #: one that was shown not to be made of its own terms


class TargetError(FprevError):
    """The target raised an exception, which is this one's ``__cause__``."""


def nearest_name(name: object, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(str(name), list(known), n=1)), None)


def unknown(kind: str, name: object, known: Iterable[str]) -> FprevError:
    """An error that suggests the nearest known name, or lists them."""
    names = list(known)
    if close := nearest_name(name, names):
        return FprevError(f"unknown {kind} {name!r}; did you mean {close!r}?")
    return FprevError(f"unknown {kind} {name!r}; choose from: {', '.join(names) or '(none)'}")


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def require_within(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise FprevError(f"{count:,} {what} is past the limit of {limit:,}")
