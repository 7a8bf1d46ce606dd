"""What differs between languages: how a statement or an operation is spelled, and which helpers there are."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from fprev.export.templates import runtime
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Unit

#: An exponent below that of any product of narrow factors, which stands for no bound.
LOWEST = -900
#: Fills a pattern of one language, such as `"min({}, {})".format`.
Spelling = Callable[..., str]


class Unsupported(FprevError):
    """Its message is what the spec or the plan has that this code cannot state."""


class TooLarge(Unsupported):
    """Another language would refuse it too."""


class Expr(NamedTuple):
    """An expression in the code of a plan."""

    text: str
    rounding: Rounding  #: the last that it went through
    is_compound: bool = False  #: whether it has an operator outside any brackets
    addends: tuple[str, str] | None = None  #: if it is the language's own addition

    @property
    def enclosed(self) -> str:
        return f"({self.text})" if self.is_compound else self.text


@dataclass(frozen=True)
class Summands:
    """What a function adds up: the elements of x, or their products with those of y."""

    names: tuple[str, ...]
    elements: Rounding
    factor: Rounding | None = None  #: applied to each element first
    has_strides: bool = False


class Signature(NamedTuple):
    """The head of a plan's function. Its body has the number of terms in `n`, and any extra argument in `c`."""

    name: str
    terms: Summands
    extra: Format | None
    returns: Format
    is_public: bool = False
    uses_length: bool = True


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


class Dialect(ABC):
    """One language's spelling. An instance writes one file, and keeps a list of what that needs."""

    runtime_file: str
    comment = "//"
    end = ";"
    divide = "/"  #: whole numbers
    both = "&&"
    either = "||"
    gap: Sequence[str] = ("",)  #: the empty lines between definitions
    types: ClassVar[dict[Format, str]]  #: the names of the language's own floating-point types
    #: The types that the running sums of parts may have, the narrowest first. With none, they are exact fractions.
    sum_types: Sequence[Format] = ()
    has_vectors = False  #: whether a loop over lanes becomes one operation on slices
    has_strides = False  #: whether a plan's function takes the distance between its terms, which then need no copy
    #: Reading a plan is slow, so a spec with more classes than this is written part by part.
    most_planned: float = 32

    # Statements and expressions, each with what fills it.
    testing: Spelling = "{} {}".format  #: `if` or `while`, a condition
    counting: Spelling  #: a counter, its number of turns
    striding: Spelling  #: a counter, its number of turns, a stride that may be negative, its end
    choice: Spelling  #: a condition, then, otherwise
    declare_index: Spelling  #: a name, a value
    declare_counter: Spelling  #: the same, for an index that changes
    declare_sum: Spelling  #: a name, a type, a value. It is a plain variable, unless the dialect has vectors
    declare_lanes: Spelling  #: a name, a type, a value, their number
    declare_list: Spelling  #: a name
    push: Spelling  #: a list, a value
    borrowed: Spelling = "{}".format  #: a list, as an argument
    sliced: Spelling  #: an array, a start, an end. Either of those may be empty
    refusal: Spelling  #: the first and the last `n` that it lets pass
    length: Spelling  #: the type in which `n` is wanted
    magnitude: Spelling
    root: Spelling
    is_finite: Spelling
    rounding_constant: Spelling  #: a name, a `Rounding`
    unit_constant: Spelling  #: a name, its fields
    unit_field: Spelling  #: a name, a value
    table: Spelling  #: a name, whole numbers
    local_table: Spelling  #: the same, within a function
    as_index: Spelling = "{}".format  #: a sum of entries of tables

    # The functions of a tree's parts, which find one output's inputs in `v`.
    part_head: Spelling  #: a name. The function also takes the part's first leaf, `i`
    total_head: Spelling  #: a name
    as_double: Spelling = "{}".format  #: a total
    covered: Spelling = "{}".format  #: a total, as an output
    uncovered = "None"
    real = "real"  #: the type of running sums
    factors: tuple[Spelling, Spelling]  #: a leaf
    scales: tuple[Spelling, Spelling]  #: a leaf
    bias = "v.c"
    shared_carry = "v.carry"  #: where a part leaves its carry for the part that continues its running sum

    def __init__(self) -> None:
        self.needs: set[str] = set()  #: helpers, and modules
        self.roundings: dict[Rounding, str] = {}  #: those that are emulated
        self.units: dict[Unit, str] = {}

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

    def unit_fields(self, unit: Unit) -> dict[str, object]:
        """A unit as the runtime holds it, where a bound that is absent is one that nothing reaches."""
        late = unit.late
        return {
            "alignment": unit.alignment,
            "mode": unit.mode.name,
            "floor": LOWEST if unit.floor is None else unit.floor,
            "overflows_to_infinity": int(unit.overflows_to_infinity),
            "product_limit": 9999 if unit.product_limit is None else unit.product_limit,
            "odd_even_mode": unit.odd_even.name if unit.odd_even else "NONE",
            "late_mode": late.mode.name if late else "NONE",
            "sum_bits": late.sum_bits if late else 0,
            "accumulator_bits": late.accumulator_bits if late else 0,
            "drops_beyond": 9999 if late is None or late.drops_beyond is None else late.drops_beyond,
        }

    def definitions(self) -> list[str]:
        """The helpers and constants of all that has been written."""
        constants = [self.rounding_constant(name, each) for each, name in self.roundings.items()]
        for unit, name in self.units.items():
            fields = [self.unit_field(*each) for each in self.unit_fields(unit).items()]
            constants.append(self.unit_constant(name, "\n".join(indented(fields))))
        helpers = runtime(self.runtime_file, self.needs)
        return [*helpers, *constants, *self.gap] if constants else helpers

    def headed(self, head: str, body: list[str]) -> list[str]:
        """A loop or a branch."""
        return [f"{head} {{", *indented(body), "}"]

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        return self.headed(self.testing(keyword, condition), body)

    def counted(self, counter: str, times: int, body: list[str], stride: int = 1) -> list[str]:
        if stride == 1:
            return self.headed(self.counting(counter, times), body)
        return self.headed(self.striding(counter, times, stride, times * stride), body)

    def rounds(self, condition: str, step: int, body: list[str]) -> list[str]:
        """A loop that moves `i` on."""
        return self.block("while", condition, [*body, f"i += {step}{self.end}"])

    def assign(self, variable: str, value: str) -> str:
        return f"{variable} = {value}{self.end}"

    def returning(self, value: str) -> str:
        return f"return {value}{self.end}"

    def define(self, head: str, body: list[str], result: str) -> list[str]:
        return [*self.headed(head, [*body, self.returning(result)]), *self.gap]

    @abstractmethod
    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        """The definition of a plan's function."""

    def call(self, name: str, terms: Summands, start: str = "", end: str = "", extra: Sequence[str] = ()) -> str:
        """A plan's sum of the terms from ``start`` to ``end``, each of which is empty at an end of them all."""
        arrays = [self.sliced(each, start, end) if start or end else each for each in terms.names]
        return f"{name}({', '.join([*arrays, *extra])})"

    def planned_arguments(self, terms: Summands, domain: Domain) -> list[str]:
        """What a plan's function takes from `v`."""
        arrays = [f"v.{each}" for each in terms.names]
        if not domain.bias:
            return arrays
        return [*arrays, self.held_as(Expr(self.bias, Rounding(FLOAT64)), type_of(Rounding(domain.dtypes[-1]))).text]

    def lanes(self, name: str, kind: Format, count: int, zero: float) -> list[str]:
        return [self.declare_lanes(name, self.types[kind], self.literal(zero, kind), count)]

    def collecting(
        self, block: Expr, most: str, outer: str, extra: Sequence[str], result: Format
    ) -> tuple[list[str], str, list[str]]:
        """Lines that make `totals`; one that adds a block's; and lines that leave their sum by ``outer`` in `total`."""
        total = self.declare_index("total", f"{outer}({', '.join([self.borrowed('totals'), *extra])})")
        return [self.declare_list("totals")], self.push("totals", block.text), [total]

    def fusing(self, filling: list[str], width: int, run: int, constants: Sequence[str]) -> list[str]:
        """Statements that make `group`, fill it, and leave its sum in `s`. The constants are a unit and a rounding."""
        group = self.helper("in_runs", self.borrowed("group"), run) if run > 1 else "group"
        total = self.helper("fuse", self.borrowed(group), *constants)
        return [self.declare_list("group"), *filling, self.assign("s", total)]

    def least(self, a: str, b: str) -> str:
        return f"min({a}, {b})"

    def element(self, terms: Summands, name: str, index: str) -> str:
        return f"{name}[{index}]"

    def literal(self, value: float, kind: Format) -> str:
        return repr(value)

    @abstractmethod
    def cast(self, value: Expr, kind: Format) -> Expr: ...

    @abstractmethod
    def fma(self, x: str, y: str, addend: str, kind: Format) -> str: ...

    def operation(self, a: str, operator: str, b: str, kind: Format) -> Expr:
        """Rounded to the type of its operands."""
        return Expr(f"{a} {operator} {b}", Rounding(kind), True, (a, b) if operator == "+" else None)

    def held_as(self, value: Expr, kind: Format) -> Expr:
        return value if type_of(value.rounding) == kind else self.cast(value, kind)

    def emulated(self, helper: str, operands: Sequence[Expr], rounding: Rounding) -> Expr:
        """Helpers take and give float64."""
        wide = [self.held_as(each, FLOAT64).text for each in operands]
        result = Expr(self.helper(helper, *wide, self.rounding_name(rounding)), Rounding(FLOAT64))
        return self.held_as(result, type_of(rounding))._replace(rounding=rounding)

    def converted(self, value: str, kind: Format) -> str:
        """A part's value, rounded to one of the language's types."""
        return self.helper("single", value) if kind == FLOAT32 else f"({value})"
