"""What differs between languages: how a statement or an operation is spelled, and which helpers there are."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from fprev.export.templates import runtime
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT64, Array, Format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain

#: The type of Python's fractions, which hold any value.
EXACT = Format("fraction", 10**6, -(10**6), 10**6)
_MOST_ENTRIES = 2**22  # of tables, which then make tens of megabytes of source
_ENTRIES_IN_A_LINE = 12
#: Fills a pattern of one language, such as `"min({}, {})".format`.
Spelling = Callable[..., str]


class Unsupported(FprevError):
    """A spec or a plan has something that this language cannot state. The message names it."""


class Unexportable(Unsupported):
    """Another language would refuse it too."""


class Expr(NamedTuple):
    """An expression, with what is known of its value."""

    text: str
    kind: Format  #: the language's type
    rounding: Rounding  #: one that leaves the value as it is
    is_compound: bool = False  #: whether it has an operator outside any brackets
    addends: tuple[str, str] | None = None  #: if it is the language's own addition

    @property
    def format(self) -> Format:
        return self.rounding.format

    @property
    def enclosed(self) -> str:
        return f"({self.text})" if self.is_compound else self.text

    def called(self, arguments: Sequence[str]) -> "Expr":
        """A call of the function that this names."""
        return self._replace(text=f"{self.text}({', '.join(arguments)})")


class Summands(NamedTuple):
    """What a plan's function adds up: the elements of x, or their products with those of y."""

    names: tuple[str, ...]
    elements: Rounding
    factor: Rounding | None = None  #: applied to each element first
    are_arrays: bool = True  #: otherwise they are read as parts read them


class Signature(NamedTuple):
    """The head of a plan's function. Its body has the number of terms in `n`, and any value to start from in `c`."""

    name: str
    terms: Summands
    start: Format | None
    returns: Format
    is_public: bool = False


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def sum_of(constant: int, *multiples: tuple[int, str]) -> str:
    """An index such as `i - 8 * j + 3`, from its constant and each variable with its multiplier."""
    terms = [(times, name if abs(times) == 1 else f"{abs(times)} * {name}") for times, name in multiples]
    terms.append((constant, str(abs(constant))))
    signed = [f"{'-' if times < 0 else '+'} {text}" for times, text in terms if times]
    return " ".join(signed).removeprefix("+ ") or "0"


class Dialect(ABC):
    """One language's spelling. An instance writes one file, and keeps a list of what that needs."""

    runtime_file: str
    comment = "//"
    end = ";"
    divide = "/"  #: whole numbers
    infinity: str
    both = "&&"
    either = "||"
    gap: Sequence[str] = ("",)  #: the empty lines between definitions
    types: ClassVar[dict[Format, str]]  #: the names of its floating-point types, the narrowest first
    fmas: ClassVar[dict[Format, str]]  #: the fused multiply-add of each type
    ufuncs: ClassVar[dict[str, str]]  #: its functions of a float64, by NumPy's names
    converts_arguments = True  #: whether an argument, a result or an assigned value needs no cast
    has_vectors = False  #: whether a loop over lanes becomes one operation on slices
    gathers = True  #: whether it copies an output's factors to arrays, or else reads them in place
    #: Reading a plan is slow, so a spec with more classes than this is written part by part.
    most_planned: float = 32

    # Statements and expressions, each with what fills it.
    testing: Spelling = "{} {}".format  #: `if` or `while`, a condition
    counting: Spelling  #: a counter, its number of turns
    choice: Spelling  #: a condition, then, otherwise
    declare_index: Spelling  #: a name, a value
    declare_counter: Spelling  #: the same, for an index that changes
    declare_sum: Spelling  #: a name, a type, a value
    declare_lanes: Spelling  #: a name, a type, a value, their number
    declare_list: Spelling  #: a name
    push: Spelling  #: a list, a value
    borrowed: Spelling = "{}".format  #: a list, as an argument
    sliced: Spelling  #: an array, a start, an end. Either of those may be empty
    refusal: Spelling  #: the first and the last `n` that it lets pass
    length: Spelling  #: the type in which `n` is wanted
    not_finite: Spelling  #: a variable
    rounding_constant: Spelling  #: a name, a `Rounding`
    table: Spelling  #: a name, whole numbers
    entry: Spelling = "{}[{}]".format  #: a table, an index
    as_index: Spelling = "{}".format  #: a sum of entries

    # The code of a spec, which finds one output's inputs in `v`.
    part_head: Spelling  #: a name, a type. The function also takes the part's first leaf, `i`
    field: Spelling = "v.{}".format  #: "bias" or "carry"
    covered: Spelling = "{}".format  #: a value, as an output
    uncovered = "None"

    # The function of a fused unit.
    unit_head: Spelling  #: a name
    in_runs: Spelling  #: the length of the runs of products that are merged
    each_term: str  #: the head of a loop over `group`
    term_field: Spelling = "t.{}".format
    declare_exponent: Spelling  #: a name, a value
    exactly: Spelling = "{}".format  #: a term that has been cut, in a type in which such add up exactly

    def __init__(self) -> None:
        self.needs: set[str] = set()  #: helpers, modules and types
        self._constants: dict[str, str] = {}
        self._entries = 0  #: in all its tables
        self._tables: dict[tuple[str, bytes], str] = {}  #: the name of each
        self._stems = Counter[str]()
        self.lines: list[str] = []  #: the functions so far

    def unique(self, stem: str) -> str:
        """A name that nothing else in the file has."""
        self._stems[stem] += 1
        return stem if self._stems[stem] == 1 else f"{stem}_{self._stems[stem]}"

    def type_of(self, *formats: Format) -> Format:
        """The narrowest of the language's types that holds all these formats."""
        for kind in self.types:
            if all(map(kind.holds, formats)):
                self.needs.add(kind.name)
                return kind
        raise Unsupported(str(max(formats, key=lambda format: format.precision)))

    def type_name(self, *formats: Format) -> str:
        return self.types[self.type_of(*formats)]

    def array_type(self, format: Format, domain: Domain) -> Format:
        """The type in which a program takes an operand of this format."""
        return self.type_of(format)

    def typed(self, text: str, rounding: Rounding) -> Expr:
        """An element, a variable or a call, in the narrowest type that holds it."""
        return Expr(text, self.type_of(rounding.format), rounding)

    def float64(self, text: str) -> Expr:
        return self.typed(text, Rounding(FLOAT64))

    def helper(self, name: str, *arguments: object) -> str:
        """A call of a function from the runtime or the standard library."""
        self.needs.add(name)
        return f"{name}({', '.join(map(str, arguments))})"

    def rounding_name(self, rounding: Rounding) -> str:
        """The constant by which a helper rounds."""
        words = [rounding.format.name]
        if rounding.mode is not Mode.NEAREST_EVEN:
            words.append(rounding.mode)
        if rounding.flush is not Flush.NEVER:
            words.append(f"flush {rounding.flush}")
        if rounding.padded:
            words.append("padded")
        name = re.sub(r"\W", "_", "_".join(words)).upper()
        self.needs.add("Format")
        self._constants[name] = self.rounding_constant(name, rounding)
        return name

    def looked_up(self, stem: str, table: Array, index: str, declare: Spelling | None = None) -> str:
        """One entry of a table of whole numbers."""
        key = stem, table.tobytes()
        if key not in self._tables:
            self._entries += table.size
            if self._entries > _MOST_ENTRIES:
                raise Unexportable(f"tables or wirings of more than {_MOST_ENTRIES:,} listed entries")
            name = self._tables[key] = self.unique(stem)
            entries = list(map(self.table_entry, table.astype(int).ravel().tolist()))
            rows = (
                ", ".join(entries[at : at + _ENTRIES_IN_A_LINE]) for at in range(0, len(entries), _ENTRIES_IN_A_LINE)
            )
            self._constants[name] = (declare or self.table)(name, ",\n    ".join(rows))
        return self.entry(self._tables[key], index)

    def table_entry(self, number: int) -> str:
        return str(number)

    def definitions(self) -> list[str]:
        """The functions that have been written, after the helpers and constants that they need."""
        constants = [*self._constants.values(), *self.gap] if self._constants else []
        return [*runtime(self.runtime_file, self.needs), *constants, *self.lines]

    def headed(self, head: str, body: list[str]) -> list[str]:
        """A loop or a branch."""
        return [f"{head} {{", *indented(body), "}"]

    def scoped(self, body: list[str]) -> list[str]:
        """Statements that declare names which a neighbour may declare again."""
        return body

    def block(self, keyword: str, condition: str, *body: str) -> list[str]:
        return self.headed(self.testing(keyword, condition), list(body))

    def counted(self, counter: str, times: int | str, body: list[str]) -> list[str]:
        return self.headed(self.counting(counter, times), body)

    def rounds(self, condition: str, step: int, body: list[str]) -> list[str]:
        """A loop that moves `i` on."""
        return self.block("while", condition, *body, f"i += {step}{self.end}")

    def assign(self, variable: str, value: str) -> str:
        return f"{variable} = {value}{self.end}"

    def store(self, target: Expr, value: Expr) -> str:
        """An assignment of a value that the target's type holds."""
        if value.addends and value.addends[0] == target.text:
            return f"{target.text} += {value.addends[1]}{self.end}"
        return self.assign(target.text, self.passed(value, target.kind))

    def declare(self, variable: Expr, value: Expr | None = None, zero: float = 0.0) -> str:
        """The declaration of a running sum. Without a value, it starts from ``zero``."""
        first = self.passed(value, variable.kind) if value else self.literal(zero, variable.kind)
        return self.declare_sum(variable.text, self.types[variable.kind], first)

    def lanes(self, name: str, kind: Format, count: int, zero: float) -> list[str]:
        """The declaration of an array of running sums."""
        return [self.declare_lanes(name, self.types[kind], self.literal(zero, kind), count)]

    def returning(self, value: str) -> str:
        return f"return {value}{self.end}"

    def define(self, head: str, body: list[str], result: str) -> list[str]:
        return [*self.headed(head, [*body, self.returning(result)]), *self.gap]

    @abstractmethod
    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        """The definition of a plan's function."""

    def arguments(self, terms: Summands, start: str = "", end: str = "") -> list[str]:
        """What a plan's function takes for the terms from ``start`` to ``end``, which default to its caller's."""
        return [self.sliced(each, start, end) if start or end else each for each in terms.names]

    def output_arguments(self, terms: Summands) -> list[str]:
        """What a plan's function takes for all the terms of the output in `v`."""
        return [self.field(each) for each in terms.names]

    @abstractmethod
    def leaf_input(self, name: str, index: str) -> str:
        """One leaf's "x", "y", "scale_a" or "scale_b", from `v`."""

    def element(self, terms: Summands, name: str, index: str) -> str:
        """One factor, in a plan's function."""
        return f"{name}[{index}]"

    def collecting(self, block: Expr, most: str, total: Expr) -> tuple[list[str], str, list[str]]:
        """Lines that make `totals`; one that adds a block's; and lines that leave ``total``, their sum, in `total`."""
        return [self.declare_list("totals")], self.push("totals", block.text), [self.declare_index("total", total.text)]

    def group(self, most: int) -> list[str]:
        """The declaration of `group`, a list of a fused unit's terms."""
        return [self.declare_list("group")]

    def least(self, a: str, b: str) -> str:
        return f"min({a}, {b})"

    def literal(self, value: float, kind: Format) -> str:
        return repr(value)

    @abstractmethod
    def cast(self, value: Expr, kind: Format) -> Expr:
        """The value, rounded to nearest in one of the language's types."""

    def held_as(self, value: Expr, kind: Format) -> Expr:
        """The same value in another type, which holds it."""
        return value if value.kind == kind else self.cast(value, kind)

    def passed(self, value: Expr, kind: Format) -> str:
        """The same value, where the language expects a type that holds it."""
        return value.text if self.converts_arguments else self.held_as(value, kind).text

    def narrowed(self, result: Expr) -> Expr:
        """The result of the language's own operation, rounded to the type of its operands."""
        return result
