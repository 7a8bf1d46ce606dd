"""What differs between languages: how a statement or an operation is spelled, and which helpers there are."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from fprev.export.templates import runtime
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Unit

#: An exponent below that of any product of narrow factors, which stands for no bound.
LOWEST = -900


class Unsupported(FprevError):
    """Its message is what the spec or the plan has that this code cannot state."""


class TooLarge(Unsupported):
    """Another language would refuse it too."""


class Value(NamedTuple):
    """An expression in the code of a plan."""

    text: str
    rounding: Rounding  #: the last that it went through
    is_compound: bool = False  #: whether it has an operator outside any brackets
    addends: tuple[str, str] | None = None  #: if it is the language's own addition

    @property
    def enclosed(self) -> str:
        return f"({self.text})" if self.is_compound else self.text


@dataclass(frozen=True)
class Terms:
    """What a function adds up: the elements of x, or their products with those of y."""

    names: tuple[str, ...]
    elements: Rounding
    factor: Rounding | None = None  #: applied to each element first
    has_strides: bool = False


class Visibility(Enum):
    PUBLIC = auto()  #: users call it
    CLASS = auto()  #: the entry point calls it, for one class of outputs
    INNER = auto()


class Signature(NamedTuple):
    """The head of a plan's function. Its body has the number of terms in `n`, and any extra argument in `c`."""

    name: str
    terms: Terms
    extra: Format | None
    returns: Format
    visibility: Visibility
    uses_length: bool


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


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def unit_fields(unit: Unit) -> dict[str, object]:
    """A unit as the compiled languages hold it, where a bound that is absent is one that nothing reaches."""
    late = unit.late
    return {
        "alignment": unit.alignment,
        "mode": unit.mode.name,
        "floor": LOWEST if unit.floor is None else unit.floor,
        "overflows_to_infinity": int(unit.overflows_to_infinity),
        "product_limit": -LOWEST if unit.product_limit is None else unit.product_limit,
        "odd_even_mode": unit.odd_even.name if unit.odd_even else "NONE",
        "late_mode": late.mode.name if late else "NONE",
        "sum_bits": late.sum_bits if late else 0,
        "accumulator_bits": late.accumulator_bits if late else 0,
        "drops_beyond": 9999 if late is None or late.drops_beyond is None else late.drops_beyond,
    }


class Dialect(ABC):
    """One language's spelling. An instance writes one file, and keeps a list of what that needs."""

    runtime_file: str
    comment = "//"
    end = ";"
    divide = "/"  #: whole numbers
    both = "&&"
    either = "||"
    #: The names of the language's own floating-point types, the narrowest first.
    types: ClassVar[dict[Format, str]] = {}
    #: Whether a loop over lanes becomes one operation on slices.
    has_vectors = False
    #: Whether a plan's function takes the distance between its terms, which then need no copy.
    has_strides = False
    #: Reading a plan is slow, so a spec with more classes than this is written part by part.
    most_planned: float = 32

    # How a part reads its output's inputs. Each pattern takes a leaf.
    factors: tuple[str, str]
    scales: tuple[str, str]
    bias = "v.c"
    shared_carry = "v.carry"  #: where a part leaves its carry for the part that continues its running sum

    def __init__(self) -> None:
        self.needs: set[str] = set()  #: helpers, and modules or headers
        self.roundings: dict[Rounding, str] = {}  #: those that are emulated
        self.units: dict[Unit, str] = {}

    # What a file needs

    def helper(self, name: str, *arguments: object) -> str:
        """A call of a function from the runtime or the standard library."""
        self.needs.add(name)
        return f"{name}({', '.join(map(str, arguments))})"

    def rounding_name(self, rounding: Rounding) -> str:
        words = [rounding.format.name]
        if rounding.mode is not Mode.NEAREST_EVEN:
            words.append(rounding.mode)
        if rounding.flush is not Flush.NEVER:
            words.append(f"flush {rounding.flush}")
        if rounding.padded:
            words.append("padded")
        self.needs.add("Format")
        rounding = replace(rounding, plus_zero=False)  # which is written as an addition of its own
        return self.roundings.setdefault(rounding, re.sub(r"\W", "_", "_".join(words)).upper())

    def unit_name(self, unit: Unit) -> str:
        return self.units.setdefault(unit, f"UNIT{len(self.units) + 1}")

    def definitions(self) -> list[str]:
        """The helpers and constants of all that has been written."""
        constants = [self.rounding_constant(name, each) for each, name in self.roundings.items()]
        constants += [self.unit_constant(name, each) for each, name in self.units.items()]
        helpers = runtime(self.runtime_file, self.needs)
        return helpers + constants + self.gap() if constants else helpers

    def gap(self) -> list[str]:
        """The empty lines between definitions."""
        return [""]

    @abstractmethod
    def rounding_constant(self, name: str, rounding: Rounding) -> str: ...

    @abstractmethod
    def unit_constant(self, name: str, unit: Unit) -> str: ...

    # Statements

    @abstractmethod
    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        """An `if` or a `while`."""

    @abstractmethod
    def counted(self, counter: str, times: int, body: list[str]) -> list[str]: ...

    @abstractmethod
    def declare_index(self, name: str, value: str, changes: bool = False) -> str: ...

    @abstractmethod
    def choice(self, condition: str, then: str, otherwise: str) -> str:
        """An expression, which evaluates only one of the two."""

    def assign(self, variable: str, value: str) -> str:
        return f"{variable} = {value}{self.end}"

    def returning(self, value: str) -> str:
        return f"return {value}{self.end}"

    def least(self, a: str, b: str) -> str:
        return f"min({a}, {b})"

    def as_index(self, entries: str) -> str:
        """A sum of entries of tables, as the index of an array."""
        return entries

    # The functions of a plan

    @abstractmethod
    def function(self, signature: Signature, body: list[str], result: str) -> list[str]: ...

    @abstractmethod
    def call(self, name: str, terms: Terms, start: str | None, end: str | None, extra: Sequence[str] = ()) -> str:
        """For the terms from ``start`` to ``end``, each of which is None at an end of them all."""

    @abstractmethod
    def declare_sum(self, name: str, kind: Format, value: str) -> str:
        """A plain variable, unless the dialect has vectors."""

    @abstractmethod
    def declare_lanes(self, name: str, kind: Format, count: int, zero: float) -> list[str]: ...

    @abstractmethod
    def collecting(
        self, block: Value, most: str, outer: str, extra: Sequence[str], result: Format
    ) -> tuple[list[str], str, list[str]]:
        """Lines that make `totals`; one that adds a block's; and lines that leave their sum by ``outer`` in `total`."""

    @abstractmethod
    def refusal(self, first: int, last: int) -> list[str]:
        """Statements that refuse an `n` outside that range."""

    def rounds(self, condition: str, step: int, body: list[str]) -> list[str]:
        """A loop that moves `i` on."""
        return self.block("while", condition, [*body, f"i += {step}{self.end}"])

    def element(self, terms: Terms, name: str, index: str) -> str:
        return f"{name}[{index}]"

    # The arithmetic of a plan

    @abstractmethod
    def cast(self, value: Value, kind: Format) -> Value: ...

    @abstractmethod
    def literal(self, value: float, kind: Format) -> str: ...

    @abstractmethod
    def length(self, kind: Format) -> str:
        """`n` as a floating-point number."""

    @abstractmethod
    def fma(self, x: Value, y: Value, addend: Value, kind: Format) -> str: ...

    def operation(self, a: str, operator: str, b: str, kind: Format) -> Value:
        """Rounded to the type of its operands."""
        return Value(f"{a} {operator} {b}", Rounding(kind), True, (a, b) if operator == "+" else None)

    def held_as(self, value: Value, kind: Format) -> Value:
        return value if type_of(value.rounding) == kind else self.cast(value, kind)

    def emulated(self, helper: str, operands: Sequence[Value], rounding: Rounding) -> Value:
        """Helpers take and give float64."""
        wide = [self.held_as(each, FLOAT64).text for each in operands]
        result = Value(self.helper(helper, *wide, self.rounding_name(rounding)), Rounding(FLOAT64))
        return self.narrowed_exactly(result, type_of(rounding))._replace(rounding=rounding)

    def narrowed_exactly(self, value: Value, kind: Format) -> Value:
        """A value that ``kind`` holds, as one of that type."""
        return self.held_as(value, kind)

    # The functions of a tree's parts, which find one output's inputs in `v`

    @abstractmethod
    def part(self, name: str, body: list[str], result: str) -> list[str]:
        """A function of `v` and of the part's first leaf, `i`."""

    @abstractmethod
    def total(self, name: str, result: str) -> list[str]:
        """A function of `v` that gives the output."""

    @abstractmethod
    def planned_arguments(self, terms: Terms, domain: Domain) -> list[str]:
        """What a plan's function takes from `v`."""

    @abstractmethod
    def stepping(self, counter: str, count: int, stride: int, body: list[str]) -> list[str]:
        """A loop from 0, whose stride may be negative."""

    @abstractmethod
    def declare_real(self, name: str, value: str, is_double: bool = False) -> str:
        """A variable of the type of running sums, or else a double."""

    @abstractmethod
    def grouped(self, term: str) -> str:
        """A statement that puts one term in the group of a fused unit."""

    @abstractmethod
    def fusing(self, filling: list[str], width: int, run: int, constants: Sequence[str]) -> list[str]:
        """Statements that make a group, fill it, and leave its sum in `s`. The constants are a unit and a rounding."""

    @abstractmethod
    def table(self, name: str, entries: str) -> str:
        """A constant array of whole numbers."""


class Compiled(Dialect):
    """A language with C's braces, whose parts compute in the processor's own types."""

    #: The types that the running sums of parts may have, the narrowest first.
    sum_types: tuple[Format, ...]

    @abstractmethod
    def converted(self, value: str, kind: Format) -> str:
        """A part's value, rounded to one of the language's types."""
