"""Exports of a wiring that was found from outside. Its strands become tables, through which each term is read."""

import math
import textwrap
from collections.abc import Iterator

from fprev.export.c import CWriter
from fprev.export.plans.dialect import indented
from fprev.export.python import PythonWriter
from fprev.export.templates import template
from fprev.export.writer import Writer
from fprev.model.numerics.formats import Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.strands import Gaps, TermMap

_MOST_ENTRIES = 2**22
_HOW = "An element's flat index in C order is the sum of one entry of each table. An entry of -1 means no term."


class _Tables:
    def __init__(self, writer: Writer) -> None:
        self._divide, self.domain = writer.divide, writer.spec.domain
        self.wiring, self.wired = self.domain.strands, self.domain.strands.wired
        if sum(table.size for strand in self.wiring.strands for table in strand.tables.values()) > _MOST_ENTRIES:
            raise writer.unsupported(f"wirings of more than {_MOST_ENTRIES:,} listed entries")

    def definitions(self) -> Iterator[tuple[str, str]]:
        for number, strand in enumerate(self.wiring.strands):
            for name, table in strand.tables.items():
                if table.any():
                    values = ", ".join(map(str, table.astype(int).ravel().tolist()))
                    yield f"{name.upper()}{number}", textwrap.fill(values, 110, subsequent_indent="    ")

    def _digit(self, variable: str, sizes: list[int], place: int) -> str:
        divisor = math.prod(sizes[place + 1 :])
        text = variable if divisor == 1 else f"{variable} {self._divide} {divisor}"
        return f"{text} % {sizes[place]}" if math.prod(sizes[:place]) > 1 else text

    def entries(self, name: str) -> list[str]:
        """In terms of `row`, `column` and the leaf `k`."""
        strands, found = self.wiring.strands, []
        for number, (strand, is_column) in enumerate(zip(strands, self.wiring.is_column, strict=True)):
            if (table := strand.tables.get(name)) is None or not table.any():
                continue
            lines = [
                len(it.x) if own == is_column else 1 for it, own in zip(strands, self.wiring.is_column, strict=True)
            ]
            width = table.shape[1] if table.ndim > 1 else 1
            parts = []
            if len(table) > 1:
                parts.append(self._digit("column" if is_column else "row", lines, number) + f" * {width}" * (width > 1))
            if width > 1:
                parts.append(self._digit("k", [it.x.shape[1] for it in strands], number))
            found.append(f"{name.upper()}{number}[{' + '.join(parts) or 0}]")
        return found or ["0"]

    def sum_of(self, name: str) -> str:
        return " + ".join(self.entries(name))

    @property
    def absent(self) -> str:
        return "-0.0" if self.wired.gaps is Gaps.SKIPPED else "0.0"

    def for_y(self) -> list[str]:
        """Those that must all be present for there to be a second factor."""
        return self.entries("y") + ([] if self.wired.gaps is Gaps.PADDED else self.entries("x"))

    def formats(self) -> list[str]:
        """As the self-test's `sample` takes them."""
        return [_sampled(each) for each in self.domain.dtypes]


def _sampled(format: Format) -> str:
    return f"{format.precision}, {max(format.min_exponent, -4)}, {format.max_exponent}"


class StrandPythonWriter(PythonWriter):
    def _reading(self, tables: _Tables) -> list[str]:
        (x, y, bias), term_map = tables.wired.roles, tables.wired.term_map
        first = [
            f"if min([{', '.join(tables.entries('x'))}]) < 0:",
            f"    return {tables.absent}",
            f"value = read({x}, {tables.sum_of('x')})",
        ]
        if term_map and y is not None:
            difference = (
                f"add(value, -read({y}, {tables.sum_of('y')}), {self.rounding_name(Rounding(self.domain.dtypes[0]))})"
            )
            first.append(f"value = float({difference})")
        if tables.entries("negated") != ["0"]:
            first.append(f"value = -value if ({tables.sum_of('negated')}) % 2 else value")
        first.append("return abs(value)" if term_map is TermMap.MAGNITUDE else "return value")
        lines, ys = ["def first(k):", *indented(first), ""], "xs" if term_map is TermMap.SQUARE else "[]"
        if y is not None and not term_map:
            second = f"return 0.0 if min([{', '.join(tables.for_y())}]) < 0 else read({y}, {tables.sum_of('y')})"
            lines, ys = [*lines, "def second(k):", f"    {second}", ""], "map(second, range(K))"
        c = "0" if bias is None else f"read({bias}, {tables.sum_of('bias')})"
        return [*lines, "xs = list(map(first, range(K)))", f"return Inputs(xs, {ys}, {c})"]

    def entry(self) -> list[str]:
        tables = _Tables(self)
        domain, names = tables.domain, ", ".join(tables.domain.operand_names)
        sizes = [math.prod(shape) for shape in domain.operand_shapes]
        body = [
            f"arrays = [flat(each) for each in [{names}]]",
            f"if list(map(len, arrays)) != {sizes}:",
            f'    raise ValueError("this program takes inputs of {domain.shape_text}")',
            "",
            "def inputs(row, column):",
            "    return gathered(lambda number, index: arrays[number][index], row, column)",
            "",
            "def one(*index):",
            "    cell = cells.get(index)",
            "    result = output(inputs(*cell), *cell) if cell else None",
            "    if result is None:",
            '        raise ValueError("there is no such output, or the spec does not cover it")',
            "    return result",
            "",
            "def nested(*index):",
            "    if len(index) == len(SHAPE):",
            "        return one(*index)",
            "    return [nested(*index, i) for i in range(SHAPE[len(index)])]",
            "",
            "grid = [(row, column) for row in range(M) for column in range(N)]",
            f"cells = {{unravelled({tables.sum_of('outputs')}): (row, column) for row, column in grid}}",
            *self.refusals(),
            "return nested() if at is None else one(*at)",
        ]
        return [
            f"SHAPE = {domain.result_shape}",
            f"# {_HOW}",
            *(f"{name} = [{values}]" for name, values in tables.definitions()),
            *["", ""],
            "def gathered(read, row, column):",
            *indented(self._reading(tables)),
            *["", ""],
            "def flat(nested):",
            '    nested = nested.tolist() if hasattr(nested, "tolist") else nested',
            "    if isinstance(nested, complex):",
            "        return [nested.real, nested.imag]",
            "    if isinstance(nested, (list, tuple)):",
            "        return [it for each in nested for it in flat(each)]",
            "    return [float(nested)]",
            *["", ""],
            "def unravelled(index):",
            "    return tuple(index // math.prod(SHAPE[axis + 1 :]) % size for axis, size in enumerate(SHAPE))",
            *["", ""],
            f"def replay({names}, at=None):",
            *indented(body),
        ]

    def sampling(self, scales: str) -> list[str]:
        formats = ", ".join(f"({each})" for each in _Tables(self).formats())
        return [f"v = gathered(lambda number, index: sample(seed, number, index, *[{formats}][number]), row, column)"]


class StrandCWriter(CWriter):
    def declarations(self, code: str) -> list[str]:
        tables = _Tables(self)
        fields = f"const input *arrays[{len(tables.domain.operands)}]; long row, column; input c; real carry;"
        return [
            "// What one output is made of.",
            f"typedef struct {{ {fields} }} Inputs;",
            f"// {_HOW}",
            *(f"static const int {name}[] = {{{values}}};" for name, values in tables.definitions()),
            "#define X(k) first_factor(v, k)",
            f"#define Y(k) {'first' if tables.wired.term_map else 'second'}_factor(v, k)\n",
        ]

    def assemble(self, functions: list[str]) -> str:
        tables = _Tables(self)
        (x, y, _), term_map = tables.wired.roles, tables.wired.term_map
        start = ["const long row = v->row, column = v->column;", "(void)row, (void)column, (void)k;"]
        value = f"v->arrays[{x}][{tables.sum_of('x')}]"
        if term_map and y is not None:
            # A double holds the difference of narrower numbers closely enough to be rounded again.
            value = self.rounded(
                f"(double){value} - v->arrays[{y}][{tables.sum_of('y')}]", [Rounding(self.domain.dtypes[0])]
            )
        if tables.entries("negated") != ["0"]:
            value = f"(({tables.sum_of('negated')}) % 2 ? -1 : 1) * {value}"
        value = f"fabs({value})" if term_map is TermMap.MAGNITUDE else value
        first = [*start, f"if ({_any_absent(tables.entries('x'))}) return {tables.absent};", f"return {value};"]
        reading = self._define("input first_factor(const Inputs *v, long k)", first)
        if y is not None and not term_map:
            second = [*start, f"return {_any_absent(tables.for_y())} ? 0 : v->arrays[{y}][{tables.sum_of('y')}];"]
            reading += self._define("input second_factor(const Inputs *v, long k)", second)
        return super().assemble([*reading, *functions])

    def entry_values(self) -> dict[str, object]:
        tables = _Tables(self)
        domain, bias = tables.domain, tables.wired.roles.bias
        names = domain.operand_names
        c = "0" if bias is None else f"{names[bias]}[{tables.sum_of('bias')}]"
        sizes = map(math.prod, domain.operand_shapes)
        samples = [
            f"input *{name} = sampled(seed, {number}, {size}, {format});"
            for number, (name, size, format) in enumerate(zip(names, sizes, tables.formats(), strict=True))
        ]
        return super().entry_values() | {
            "inputs": f"{{{', '.join(names)}}}, row, column, {c}, 0",
            "result_index": tables.sum_of("outputs"),
            "samples": "\n        ".join(samples),
            "frees": ", ".join(f"free({name})" for name in names),
        }

    def size_notes(self) -> list[str]:
        factors = "note_size(&x, X(k))" + (", note_size(&y, Y(k))" if self.domain.has_products else "")
        return [
            "for (long row = 0; row < M; row++)",
            "    for (long column = 0; column < N; column++) {",
            f"        const Inputs own = {{{self.entry_values()['inputs']}}}, *v = &own;",
            f"        for (long k = 0; k < K; k++) {factors};",
            "        note_size(&bias, v->c);",
            "    }",
        ]

    def self_test(self, values: dict[str, object]) -> str:
        return template("strand_test.c.txt", values)


def _any_absent(entries: list[str]) -> str:
    return " || ".join(f"{each} < 0" for each in entries)
