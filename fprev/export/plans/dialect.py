"""What differs between languages, for code that is written from a plan."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Flush, Mode, Rounding


class Unsupported(FprevError):
    """Its message is what the plan has that this code cannot state."""


class Value(NamedTuple):
    text: str
    rounding: Rounding  #: the last that it went through


@dataclass(frozen=True)
class Terms:
    """What a function adds up: the elements of x, or their products with those of y."""

    names: tuple[str, ...]
    elements: Rounding
    factor: Rounding | None = None  #: applied to each element first
    has_strides: bool = False


def type_of(rounding: Rounding) -> Format:
    """The language's own type that holds it."""
    if rounding.mode is not Mode.NEAREST_EVEN or rounding.padded:
        raise Unsupported(f"rounding {rounding.mode}" if not rounding.padded else "padded factors")
    if not (FLOAT32.holds(rounding.format) or rounding.format == FLOAT64):
        raise Unsupported(f"arithmetic in {rounding.format}")
    return FLOAT32 if FLOAT32.holds(rounding.format) else FLOAT64


def is_native(rounding: Rounding) -> bool:
    return rounding == Rounding(type_of(rounding))


def changes_nothing(rounding: Rounding, of: Rounding) -> bool:
    is_normal = of.format.least_exponent >= rounding.format.min_exponent or (
        of.flush is not Flush.NEVER and of.format.min_exponent >= rounding.format.min_exponent
    )
    return rounding.format.holds(of.format) and (rounding.flush is Flush.NEVER or is_normal)


def rounding_name(rounding: Rounding) -> str:
    words = [rounding.format.name]
    if rounding.mode is not Mode.NEAREST_EVEN:
        words.append(rounding.mode)
    if rounding.flush is not Flush.NEVER:
        words.append(f"flush {rounding.flush}")
    if rounding.padded:
        words.append("padded")
    return re.sub(r"\W", "_", "_".join(words)).upper()


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def enclosed(text: str) -> str:
    """In parentheses, if it has an operator outside any."""
    outside = text
    while (shorter := re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", outside)) != outside:
        outside = shorter
    return f"({text})" if " " in outside else text


class Dialect(ABC):
    name: str
    comment: str
    runtime_file: str
    end = ";"
    divide = "/"
    #: Whether a loop over lanes becomes one operation on slices.
    has_vectors = False

    def __init__(self) -> None:
        #: Those that are emulated.
        self.roundings: dict[Rounding, str] = {}

    # Statements

    @abstractmethod
    def function(self, name: str, terms: Terms, extra: Format | None, returns: Format, body: list[str]) -> list[str]:
        """Its body has the number of terms in `n`, and any ``extra`` argument in `c`. `fprev_` makes it public."""

    @abstractmethod
    def call(self, name: str, terms: Terms, start: str, end: str, extra: str | None = None) -> str: ...

    @abstractmethod
    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        """An `if` or a `while`."""

    @abstractmethod
    def counted(self, counter: str, times: int, body: list[str]) -> list[str]: ...

    @abstractmethod
    def declare_index(self, name: str, value: str, changes: bool = False) -> str: ...

    @abstractmethod
    def declare_sums(self, name: str, kind: Format, count: int, value: str) -> list[str]:
        """One of them is a plain variable, unless the dialect has vectors."""

    @abstractmethod
    def collecting(self, kind: Format, most: str, outer: str, result: Format) -> tuple[list[str], str, list[str]]:
        """Lines that make `totals`; a pattern that adds one; and lines that leave its sum by ``outer`` in `total`."""

    @abstractmethod
    def refusal(self, first: int, last: int) -> list[str]:
        """Of an `n` outside that range."""

    @abstractmethod
    def constant(self, name: str, rounding: Rounding) -> str: ...

    def rounds(self, condition: str, step: int, body: list[str]) -> list[str]:
        """A loop that moves `i` on."""
        return self.block("while", condition, [*body, f"i += {step}{self.end}"])

    def returning(self, value: str) -> str:
        return f"return {value}{self.end}"

    def least(self, a: str, b: str) -> str:
        return f"min({a}, {b})"

    def element(self, terms: Terms, name: str, index: str) -> str:
        return f"{name}[{index}]"

    # Arithmetic

    @abstractmethod
    def cast(self, text: str, kind: Format) -> str: ...

    @abstractmethod
    def literal(self, value: float, kind: Format) -> str: ...

    @abstractmethod
    def fma(self, x: str, y: str, addend: str, kind: Format) -> str: ...

    def length(self, kind: Format) -> str:
        return self.cast("n", kind)

    def operation(self, a: str, operator: str, b: str, kind: Format) -> str:
        """Rounded to the type of its operands."""
        return f"{a} {operator} {b}"

    def held_as(self, value: Value, kind: Format) -> str:
        return value.text if type_of(value.rounding) == kind else self.cast(value.text, kind)

    def emulated(self, helper: str, operands: Sequence[str], rounding: Rounding) -> str:
        """Helpers take and give float64."""
        text = f"{helper}({', '.join(operands)}, {self.roundings.setdefault(rounding, rounding_name(rounding))})"
        return self.held_as(Value(text, Rounding(FLOAT64)), type_of(rounding))
