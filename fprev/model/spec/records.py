"""What the declarations of all stored files share. msgspec checks a file's JSON against them.

It takes milliseconds to import, so a reveal must not need this module.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, ClassVar, TypeVar

import msgspec
from msgspec import Meta, Struct

from fprev.model.errors import FprevError

T = TypeVar("T")

INT32 = 2**31 - 1
Count = Annotated[int, Meta(ge=0, le=INT32)]
Positive = Annotated[int, Meta(ge=1, le=INT32)]
Signed = Annotated[int, Meta(ge=-INT32, le=INT32)]
Calls = Annotated[int, Meta(ge=0, le=2**53)]
Seconds = Annotated[float, Meta(gt=-1e300, lt=1e300)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
SampleSeed = Annotated[int, Meta(ge=0, lt=2**30)]
HexFloat = Annotated[str, Meta(description="A hexadecimal float")]
NonEmpty = Annotated[tuple[T, ...], Meta(min_length=1)]


class Closed(Struct, forbid_unknown_fields=True):
    """A record that decides bits, so that a key which fprev does not know cannot be ignored."""


class Decoded(Closed, dict=True):
    """A record that makes its ``value`` as soon as it is read, so that msgspec adds the place to any error."""

    #: Where there are several kinds of it: the keys of each kind.
    forms: ClassVar[tuple[set[str], ...]] = ()

    @cached_property
    def value(self) -> object:
        raise NotImplementedError

    def __post_init__(self) -> None:
        given = {key for form in self.forms for key in form if getattr(self, key) is not None}
        if self.forms and given not in self.forms:
            choices = " or ".join(str(sorted(form)) for form in self.forms)
            raise ValueError(f"it should have the keys {choices}")
        try:
            self.value  # noqa: B018
        except FprevError as error:
            raise ValueError(str(error)) from None


def read_as(kind: type[T], document: object) -> T:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise FprevError(str(error)) from None
    except UnicodeError as error:
        raise FprevError(f"the text {getattr(error, 'object', '')!a} is not valid Unicode") from None
    except RecursionError:
        raise FprevError("it is nested too deeply") from None


@contextmanager
def at(place: str) -> Iterator[None]:
    """Names the place as msgspec does, for a check that needs more than one record."""
    try:
        yield
    except FprevError as error:
        raise FprevError(f"{error} - at `$.{place}`") from None


def made_from(record: Struct, make: Callable[..., T], **changes: object) -> T:
    """What has the same fields as a record, and the same values but for the ``changes``."""
    return make(**msgspec.structs.asdict(record) | changes)


def hex_float(text: str) -> float:
    try:
        return float.fromhex(text)
    except (ValueError, OverflowError):
        raise FprevError(f"{text!r} should be a hexadecimal float") from None
