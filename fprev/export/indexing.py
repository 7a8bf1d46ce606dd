"""Where the inputs of one output lie in a target's arrays: as expressions in `row`, `column` and the leaf `k`."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence

from fprev.export.dialect import TooLarge
from fprev.export.steps import Steps
from fprev.model.numerics.formats import Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout, element_strides
from fprev.model.problem.strands import Gaps, TermMap
from fprev.model.problem.wiring import Coordinate, Direction, Port

_MOST_ENTRIES = 2**22  # of tables, which make tens of megabytes of source
_HOW = "An element's flat index in C order is the sum of one entry of each table. An entry of -1 means no term."

#: Gives an element's expression, from the number of its operand and its flat index in C order.
Read = Callable[[int, str], str]


def coordinate(each: Coordinate, divide: str, leaf: str = "k") -> str:
    text = {Direction.ROW: "row", Direction.COLUMN: "column", Direction.LEAF: leaf}[each.direction]
    if each.divisor > 1:
        text += f" {divide} {each.divisor}"
    return f"{text} % {each.modulus}" if each.modulus else text


def axes(port: Port, direction: Direction) -> list[tuple[Coordinate, int]]:
    """The axes that move with this direction, each with its stride in C order."""
    every = zip(port.coordinates, port.shape, element_strides(port.shape, Layout()), strict=True)
    return [(each, stride) for each, size, stride in every if each.direction is direction and size > 1]


def least_stride(port: Port) -> int:
    """The fewest elements from a leaf to the next, or from a block's scale to the next."""
    return min((stride for _, stride in axes(port, Direction.LEAF)), default=1)


def leaf_stride(port: Port) -> int:
    """The elements from each leaf to the next, or 0 if that varies."""
    stride = least_stride(port)
    return stride if all(own == stride * each.divisor for each, own in axes(port, Direction.LEAF)) else 0


def offset(port: Port, divide: str, directions: Iterable[Direction] = Direction, leaf: str = "k") -> str:
    """An element's flat index in C order."""
    terms = []
    for direction in directions:
        for each, stride in axes(port, direction):
            text = coordinate(each, divide, leaf)
            terms.append(text if stride == 1 else f"{text} * {stride}")
    return " + ".join(terms) or "0"


def start_of(port: Port) -> str:
    """The flat index of an output's first leaf, in a compiled language."""
    return offset(port, "/", (Direction.ROW, Direction.COLUMN))


def sampled(number: int, index: str, format: Format) -> str:
    """An element of a recorded input, as model/summation/evidence.py makes it."""
    return f"sample(seed, {number}, {index}, {format.precision}, {max(format.min_exponent, -4)}, {format.max_exponent})"


class Indexing:
    """The indexing of a wiring that einsum can state."""

    def __init__(self, domain: Domain, steps: Steps) -> None:
        self.domain = domain
        self._math = steps
        self._dialect = steps.dialect

    @property
    def ports(self) -> Sequence[Port]:
        """The axes of each operand. There are none if its elements are found through tables."""
        return self.domain.wiring.operands

    def _elements(self, ports: Iterable[Port], read: Read) -> list[str]:
        return [read(self.ports.index(port), offset(port, self._dialect.divide)) for port in ports]

    def factors(self, read: Read) -> list[str]:
        return self._elements(self.domain.wiring.factors, read)

    def bias(self, read: Read) -> str:
        port = self.domain.wiring.bias
        return self._elements([port], read)[0] if port else "0.0"

    def scales(self, read: Read) -> list[str]:
        return self._elements(self.domain.plain.wiring.scales, read)

    def result_index(self) -> str:
        return offset(self.domain.wiring.result, self._dialect.divide)

    def tables(self) -> list[str]:
        """The definitions that its expressions need."""
        return []

    def sample(self, number: int, index: str) -> str:
        """The `Read` of a self-test, in which scales are positive."""
        _, _, format = self.domain.operands[number]
        element = sampled(number, index, format)
        return element if number < len(self.domain.dtypes) else self._dialect.magnitude(element)


class StrandIndexing(Indexing):
    """The indexing of a wiring that was found from outside. Its strands become tables."""

    def __init__(self, domain: Domain, steps: Steps) -> None:
        super().__init__(domain, steps)
        self._strands = domain.strands.strands
        self._is_column = domain.strands.is_column
        self._wired = domain.strands.wired
        if sum(table.size for strand in self._strands for table in strand.tables.values()) > _MOST_ENTRIES:
            raise TooLarge(f"wirings of more than {_MOST_ENTRIES:,} listed entries")

    @property
    def ports(self) -> Sequence[Port]:
        return ()

    def tables(self) -> list[str]:
        lines = [f"{self._dialect.comment} {_HOW}"]
        for number, strand in enumerate(self._strands):
            for name, table in strand.tables.items():
                if table.any():
                    entries = ", ".join(map(str, table.astype(int).ravel().tolist()))
                    wrapped = textwrap.fill(entries, 110, subsequent_indent="    ")
                    lines.append(self._dialect.table(f"{name.upper()}{number}", wrapped))
        return [*lines, *self._dialect.gap]

    def _digit(self, variable: str, sizes: list[int], place: int) -> str:
        """One digit of a variable, in a mixed radix."""
        divisor = math.prod(sizes[place + 1 :])
        text = variable if divisor == 1 else f"{variable} {self._dialect.divide} {divisor}"
        return f"{text} % {sizes[place]}" if math.prod(sizes[:place]) > 1 else text

    def _entries(self, name: str) -> list[str]:
        """The entry of each strand's table of this name. A table of zeros is left out."""
        found = []
        for number, (strand, is_column) in enumerate(zip(self._strands, self._is_column, strict=True)):
            table = strand.tables.get(name)
            if table is None or not table.any():
                continue
            width = table.shape[1] if table.ndim > 1 else 1
            parts = []
            if len(table) > 1:
                alike = zip(self._strands, self._is_column, strict=True)
                sizes = [len(each.x) if own == is_column else 1 for each, own in alike]
                line = self._digit("column" if is_column else "row", sizes, number)
                parts.append(f"{line} * {width}" if width > 1 else line)
            if width > 1:
                parts.append(self._digit("k", [each.x.shape[1] for each in self._strands], number))
            found.append(f"{name.upper()}{number}[{' + '.join(parts) or 0}]")
        return found

    def _index(self, name: str) -> str:
        return self._dialect.as_index(" + ".join(self._entries(name)) or "0")

    def _if_present(self, value: str, entries: list[str], absent: str) -> str:
        is_absent = f" {self._dialect.either} ".join(f"{each} < 0" for each in entries)
        return self._dialect.choice(is_absent, absent, value) if entries else value

    def factors(self, read: Read) -> list[str]:
        x, y, _ = self._wired.roles
        term_map, gaps = self._wired.term_map, self._wired.gaps
        first = read(x, self._index("x"))
        if term_map and y is not None:
            first = self._math.difference(first, read(y, self._index("y")), Rounding(self.domain.plain.dtypes[0]))
        if self._entries("negated"):
            sign = self._dialect.choice(f"({self._index('negated')}) % 2 == 1", "-1.0", "1.0")
            first = f"{sign} * {first}"
        if term_map is TermMap.MAGNITUDE:
            first = self._dialect.magnitude(first)
        first = self._if_present(first, self._entries("x"), "-0.0" if gaps is Gaps.SKIPPED else "0.0")
        if term_map or y is None:
            return [first] * self.domain.plain.factors
        needed = self._entries("y") + ([] if gaps is Gaps.PADDED else self._entries("x"))
        return [first, self._if_present(read(y, self._index("y")), needed, "0.0")]

    def bias(self, read: Read) -> str:
        number = self._wired.roles.bias
        return "0.0" if number is None else read(number, self._index("bias"))

    def result_index(self) -> str:
        return self._index("outputs")
