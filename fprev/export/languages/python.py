"""Python, with the standard library alone. It supports every format and rounding, by working in exact fractions."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from fprev.export.dialect import Dialect, Signature, Terms, Value, Visibility, indented, type_of
from fprev.export.header import RUN_IT, file_of
from fprev.export.lowering import LoweredRule, LoweredSpec, Recorded
from fprev.export.reading import Read, coordinate
from fprev.export.steps import ExactSteps
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.arithmetic import Unit

#: By the name that needs it. Every file needs `math`.
_IMPORTS = {
    "array": "from array import array",
    "namedtuple": "from collections import namedtuple",
    "Fraction": "from fractions import Fraction",
    "np": "\nimport numpy as np",
}
_UNIT_FIELDS = ("alignment", "mode", "floor", "overflows_to_infinity", "product_limit", "odd_even", "late")


class Python(Dialect):
    """In a plan every value is a float, and `single` rounds one to float32."""

    runtime_file = "runtime.py.txt"
    comment = "#"
    end = ""
    divide = "//"
    both = "and"
    either = "or"
    factors = ("v.x[{}]", "v.y[{}]")
    scales = ("v.scale_a[({}) // SPAN]", "v.scale_b[({}) // SPAN]")

    def definitions(self) -> list[str]:
        lines = super().definitions()
        return ["import math", *(line for name, line in _IMPORTS.items() if name in self.needs), *self.gap(), *lines]

    def gap(self) -> list[str]:
        return ["", ""]

    def _define(self, head: str, body: list[str], result: str) -> list[str]:
        return [f"def {head}:", *indented([*body, self.returning(result)]), *self.gap()]

    def rounding_constant(self, name: str, rounding: Rounding) -> str:
        format = rounding.format
        fields = f"{format.precision}, {format.min_exponent}, {format.max_exponent}"
        return f'{name} = Format({fields}, "{rounding.mode}", "{rounding.flush}", {rounding.padded})'

    def unit_constant(self, name: str, unit: Unit) -> str:
        fields = [f'    "{key}": {_literal(asdict(unit)[key])},' for key in _UNIT_FIELDS]
        return "\n".join([f"{name} = {{", *fields, "}"])

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        return [f"{keyword} {condition}:", *indented(body)]

    def counted(self, counter: str, times: int, body: list[str]) -> list[str]:
        return self.stepping(counter, times, 1, body)

    def declare_index(self, name: str, value: str, changes: bool = False) -> str:
        return self.assign(name, value)

    def choice(self, condition: str, then: str, otherwise: str) -> str:
        return f"({then} if {condition} else {otherwise})"

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        terms = signature.terms
        start = []
        if signature.visibility is Visibility.PUBLIC:
            start += [self._conversion(name, type_of(terms.elements)) for name in terms.names]
            if "y" in terms.names:
                start += self.block("if", self._unequal(), ['raise ValueError("x and y differ in length")'])
        if signature.uses_length:
            start.append("n = len(x)")
        parameters = [*terms.names, "c"] if signature.extra else terms.names
        return self._define(f"{signature.name}({', '.join(parameters)})", start + body, result)

    def _conversion(self, name: str, kind: Format) -> str:
        return f"{name} = [{self.helper('single' if kind == FLOAT32 else 'float', 'each')} for each in {name}]"

    def _unequal(self) -> str:
        return "len(y) != len(x)"

    def call(self, name: str, terms: Terms, start: str | None, end: str | None, extra: Sequence[str] = ()) -> str:
        part = f"[{start or ''}:{end or ''}]" if start or end else ""
        return f"{name}({', '.join([*(each + part for each in terms.names), *extra])})"

    def declare_sum(self, name: str, kind: Format, value: str) -> str:
        return self.assign(name, value)

    def declare_lanes(self, name: str, kind: Format, count: int, zero: float) -> list[str]:
        return [f"{name} = [{zero!r}] * {count}"]

    def collecting(
        self, block: Value, most: str, outer: str, extra: Sequence[str], result: Format
    ) -> tuple[list[str], str, list[str]]:
        totals = "np.array(totals)" if self.has_vectors else "totals"
        return ["totals = []"], f"totals.append({block.text})", [f"total = {outer}({', '.join([totals, *extra])})"]

    def refusal(self, first: int, last: int) -> list[str]:
        return self.block("if", f"not {first} <= n <= {last}", ['raise ValueError(f"nothing is known of {n} terms")'])

    def cast(self, value: Value, kind: Format) -> Value:
        if kind == FLOAT64:
            return value._replace(rounding=Rounding(kind))
        return Value(self.helper("single", value.text), Rounding(kind))

    def narrowed_exactly(self, value: Value, kind: Format) -> Value:
        return self.held_as(value, kind) if self.has_vectors else value

    def literal(self, value: float, kind: Format) -> str:
        return repr(value)

    def length(self, kind: Format) -> str:
        return "n"

    def fma(self, x: Value, y: Value, addend: Value, kind: Format) -> str:
        return self.helper("fma32" if kind == FLOAT32 else "fma64", x.text, y.text, addend.text)

    def operation(self, a: str, operator: str, b: str, kind: Format) -> Value:
        result = super().operation(a, operator, b, kind)
        return result if self.has_vectors else self.cast(result, kind)

    def part(self, name: str, body: list[str], result: str) -> list[str]:
        return self._define(f"{name}(v, i)", body, result)

    def total(self, name: str, result: str) -> list[str]:
        return self._define(f"{name}(v)", [], f"float({result})")

    def planned_arguments(self, terms: Terms, domain: Domain) -> list[str]:
        arrays = [f"v.{each}" for each in terms.names]
        return [*arrays, self.bias] if domain.bias else arrays

    def stepping(self, counter: str, count: int, stride: int, body: list[str]) -> list[str]:
        bounds = f"{count}" if stride == 1 else f"0, {count * stride}, {stride}"
        return self.block("for", f"{counter} in range({bounds})", body)

    def declare_real(self, name: str, value: str, is_double: bool = False) -> str:
        return self.assign(name, value)

    def grouped(self, term: str) -> str:
        return f"group.append({term})"

    def fusing(self, filling: list[str], width: int, run: int, constants: Sequence[str]) -> list[str]:
        group = self.helper("in_runs", "group", run) if run > 1 else "group"
        return ["group = []", *filling, f"s = {self.helper('fuse', group, *constants)}"]

    def table(self, name: str, entries: str) -> str:
        return f"{name} = [{entries}]"


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}": {_literal(each)}' for key, each in value.items()) + "}"
    return f'"{value}"' if isinstance(value, str) else repr(value)


def self_test(recorded: list[Recorded], samples: list[str], evaluate: str) -> list[str]:
    """``samples`` are the factors of the leaf `k`, which ``evaluate`` finds in the lists `x` and `y`."""
    rows = [f'({n}, {seed}, {row}, {column}, "{value.hex()}"),' for n, seed, row, column, value in recorded]
    inputs = [f"{name} = [{each} for k in range(n)]" for name, each in zip("xy", samples, strict=False)]
    return template("test.py.txt", {"recordings": rows, "inputs": inputs, "evaluate": evaluate})


def rule_file(rule: Rule, dialect: Python, advice: str) -> str:
    """``advice`` says what its function is to be called with."""
    lowered = LoweredRule(rule, dialect)
    call = f"{lowered.name}({', '.join(lowered.terms.names)})"
    lines = [*dialect.definitions(), *lowered.lines, *self_test(lowered.recorded, lowered.samples, call)]
    return file_of(rule, [f"Call {call} {advice}", RUN_IT], dialect.comment, lines)


def of_rule(rule: Rule) -> str:
    return rule_file(rule, Python(), "with sequences of numbers. It needs Python 3.9 or later.")


def of_spec(spec: Spec) -> str:
    return PythonProgram(spec).source("nested floats", "Python 3.9 or later")


class PythonProgram:
    """The file of a spec. It gathers the terms of each output in lists."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.dialect = Python()
        self._lowered = LoweredSpec(spec, self.dialect, ExactSteps(self.dialect, claim_of(spec, "export")))
        self._reading = self._lowered.reading
        self._names = spec.domain.operand_names

    def source(self, returns: str, requires: str, wrapping: str = "{}") -> str:
        """``wrapping`` makes the result from nested floats."""
        dialect, lowered, reading = self.dialect, self._lowered, self._reading
        parameters = ", ".join(self._names)
        usage = [
            f"Call replay({parameters}) with nested sequences or arrays; it returns {returns}.",
            "With at=(i, j) it returns that output alone. It raises ValueError for what a partial spec leaves out.",
            f"{RUN_IT} It needs {requires}.",
        ]
        lists = [f"[{each} for k in range(K)]" for each in reading.factors(self._read)]
        opening, cell = self._finding_cells()
        values = {
            "shape": self._spec.domain.result_shape,
            "dispatch": self._dispatch(),
            "parameters": parameters,
            "opening": opening,
            "inputs": self._inputs(lists, self._read, "{}"),
            "cell": cell,
            "refusals": self._refusals(),
            "result": wrapping.format("nested() if at is None else one(*at)"),
        }
        replay = template("replay.py.txt", values)
        samples = reading.factors(reading.sample)
        sampled = self._inputs(["x", "y"][: len(samples)], reading.sample, "abs({})")
        test = self_test(lowered.recorded, samples, f"output({sampled}, row, column)")
        sizes = ["M, K, N = {rows}, {length}, {columns}".format_map(lowered.sizes())]
        if lowered.plain.scale_shapes:
            sizes.append("SPAN = {span}  # terms that share a scale".format_map(lowered.sizes()))
        lines = [*dialect.definitions(), *sizes, *dialect.gap(), *reading.tables(), *lowered.lines]
        return file_of(self._spec, usage, dialect.comment, [*lines, *replay, *dialect.gap(), *test])

    def _read(self, number: int, index: str) -> str:
        """An operand that has axes is read as it is nested. Any other has been flattened."""
        ports = self._reading.ports
        indices = [coordinate(each, self.dialect.divide) for each in ports[number].coordinates] if ports else [index]
        return self._names[number] + "".join(f"[{each}]" for each in indices)

    def _inputs(self, lists: list[str], read: Read, scale: str) -> str:
        """One output's `Inputs`, given the lists of its factors. ``scale`` makes a scale from an element."""
        scales = [f"[{scale.format(each)} for k in range(0, K, SPAN)]" for each in self._reading.scales(read)]
        y = lists[1] if len(lists) > 1 else "[]"
        return self.dialect.helper("Inputs", lists[0], y, self._reading.bias(read), *scales)

    def _finding_cells(self) -> tuple[list[str], str]:
        """The statements that open `replay`, and then an expression for the row and the column of `index`."""
        domain = self._spec.domain
        if self._reading.ports:
            position: list[list[str]] = [[], []]
            for axis, each in enumerate(domain.wiring.result.coordinates):
                position[each.direction].append(f"index[{axis}]" + (f" * {each.divisor}" if each.divisor > 1 else ""))
            return [], ", ".join(" + ".join(each) or "0" for each in position)
        sizes = [math.prod(shape) for shape in domain.operand_shapes]
        opening = [f"{name} = {self.dialect.helper('flat', name)}" for name in self._names]
        opening += [
            f"if [{', '.join(f'len({name})' for name in self._names)}] != {sizes}:",
            f'    raise ValueError("this program takes inputs of {domain.shape_text}")',
            f"cells = {{{self._reading.result_index()}: (row, column) for row in range(M) for column in range(N)}}",
        ]
        shape = domain.result_shape
        flat_index = " + ".join(f"index[{axis}] * {math.prod(shape[axis + 1 :])}" for axis in range(len(shape)))
        return opening, f"cells.get({flat_index or 0})"

    def _dispatch(self) -> list[str]:
        """The body of `output`, which gives None for an output that is not covered."""
        lowered = self._lowered
        if not lowered.has_classes:
            return ["return total(v)"]
        totals = ", ".join(f"{number}: {total}" for number, total in lowered.totals.items())
        return [
            *lowered.kinds(),
            f"number = {self._spec.outputs.table.tolist()}[row_kind][column_kind]",
            f"totals = {{{totals}}}",
            "return totals[number](v)" + ("" if lowered.claim.covers_all else " if number in totals else None"),
        ]

    def _refusals(self) -> list[str]:
        """Statements that raise for an input that the spec excepts."""
        tests = []
        for kind, test in self._lowered.exceptions().items():
            tests += self.dialect.block("if", test, [f'raise ValueError("this input meets the excepted case: {kind}")'])
        if not tests:
            return []
        self.dialect.needs.add("sizes")
        return template("excepts.py.txt", {"tests": tests})
