"""Python, with the standard library alone. It supports every format and rounding, by working in exact fractions."""

import math
from typing import ClassVar

from fprev.export.dialect import Dialect, Expr, Signature, indented, type_of
from fprev.export.header import RUN_IT, file_of
from fprev.export.indexing import Read, coordinate
from fprev.export.lowering import Expected, LoweredRule, LoweredSpec
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

#: By the name that needs it. Every file needs `math`.
_IMPORTS = {
    "array": "from array import array",
    "namedtuple": "from collections import namedtuple",
    "Fraction": "from fractions import Fraction",
    "np": "\nimport numpy as np",
}


class Python(Dialect):
    """In a plan every value is a float, and `single` rounds one to float32."""

    runtime_file = "runtime.py.txt"
    comment = "#"
    end = ""
    divide = "//"
    both = "and"
    either = "or"
    gap = ("", "")
    types: ClassVar = {FLOAT32: "np.float32", FLOAT64: "np.float64"}  # only NumPy names them

    counting = "for {} in range({})".format
    striding = "for {0} in range(0, {3}, {2})".format
    choice = "({1} if {0} else {2})".format
    declare_index = declare_counter = "{} = {}".format
    declare_sum = "{0} = {2}".format
    declare_lanes = "{0} = [{2}] * {3}".format
    declare_list = "{} = []".format
    push = "{}.append({})".format
    sliced = "{}[{}:{}]".format
    refusal = 'if not {} <= n <= {}:\n    raise ValueError(f"nothing is known of {{n}} terms")'.format
    length = "n".format
    magnitude = "abs({})".format
    root = "math.sqrt({})".format
    rounding_constant = (
        "{0} = Format({1.format.precision}, {1.format.min_exponent}, {1.format.max_exponent}, "
        "{1.mode.name}, {1.flush.name}, {1.padded})"
    ).format
    unit_constant = "{} = Unit(\n{}\n)".format
    unit_field = "{}={},".format
    table = local_table = "{} = [{}]".format
    part_head = "def {}(v, i)".format
    total_head = "def {}(v)".format
    as_double = "float({})".format
    factors = "v.x[{}]".format, "v.y[{}]".format
    scales = "v.scale_a[({}) // SPAN]".format, "v.scale_b[({}) // SPAN]".format
    unequal = "len(y) != len(x)"

    def definitions(self) -> list[str]:
        lines = super().definitions()
        return ["import math", *(line for name, line in _IMPORTS.items() if name in self.needs), *self.gap, *lines]

    def headed(self, head: str, body: list[str]) -> list[str]:
        return [f"{head}:", *indented(body)]

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        terms = signature.terms
        start = []
        if signature.is_public:
            start += [self.assign(name, self.conversion(name, type_of(terms.elements))) for name in terms.names]
            if "y" in terms.names:
                start += self.block("if", self.unequal, ['raise ValueError("x and y differ in length")'])
        if signature.uses_length:
            start.append("n = len(x)")
        parameters = [*terms.names, "c"] if signature.extra else terms.names
        return self.define(f"def {signature.name}({', '.join(parameters)})", start + body, result)

    def conversion(self, name: str, kind: Format) -> str:
        """A user's argument, as terms of this type."""
        return f"[{self.helper('single' if kind == FLOAT32 else 'float', 'each')} for each in {name}]"

    def cast(self, value: Expr, kind: Format) -> Expr:
        if kind == FLOAT64:
            return value._replace(rounding=Rounding(kind))
        return Expr(self.helper("single", value.text), Rounding(kind))

    def fma(self, x: str, y: str, addend: str, kind: Format) -> str:
        return self.helper("fma32" if kind == FLOAT32 else "fma64", x, y, addend)

    def operation(self, a: str, operator: str, b: str, kind: Format) -> Expr:
        result = super().operation(a, operator, b, kind)
        return result if self.has_vectors else self.cast(result, kind)


def self_test(recorded: list[Expected], samples: list[str], evaluate: str) -> list[str]:
    """``samples`` are the factors of the leaf `k`, which ``evaluate`` finds in the lists `x` and `y`."""
    rows = [f'({n}, {seed}, {row}, {column}, "{bits}"),' for n, seed, row, column, bits in recorded]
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
    return PythonProgram(spec, Python()).source("nested floats", "Python 3.9 or later")


class PythonProgram(LoweredSpec):
    """The file of a spec. It gathers the terms of each output in lists."""

    def source(self, returns: str, requires: str, wrapping: str = "{}") -> str:
        """``wrapping`` is a pattern that makes the result from nested floats."""
        usage = [
            f"Call replay({self.values['names']}) with nested sequences or arrays; it returns {returns}.",
            "With at=(i, j) it returns that output alone. It raises ValueError for what a partial spec leaves out.",
            f"{RUN_IT} It needs {requires}.",
        ]
        opening, cell = self._cells_by_axes() if self.indexing.ports else self._cells_by_tables()
        lists = [f"[{each} for k in range(K)]" for each in self.indexing.factors(self.read)]
        values = {
            "dispatch": self.write_totals(),
            "opening": opening,
            "inputs": self._inputs(lists, self.read),
            "cell": cell,
            "refusals": [],
            "result": wrapping.format("nested() if at is None else one(*at)"),
        }
        if tests := self.exceptions('raise ValueError("this input meets the excepted case: {}")'):
            self.dialect.needs.add("sizes")
            values["refusals"] = template("excepts.py.txt", {"tests": tests})
        samples = self.indexing.factors(self.indexing.sample)
        sampled = self._inputs(["x", "y"][: len(samples)], self.indexing.sample)
        test = self_test(self.recorded, samples, f"output({sampled}, row, column)")
        return self.file(usage, [], [*template("replay.py.txt", self.values | values), *self.dialect.gap, *test])

    def read(self, number: int, index: str) -> str:
        """An operand that has axes is read as it is nested. Any other has been flattened."""
        ports = self.indexing.ports
        indices = [coordinate(each, self.dialect.divide) for each in ports[number].coordinates] if ports else [index]
        return self.domain.operand_names[number] + "".join(f"[{each}]" for each in indices)

    def _inputs(self, lists: list[str], read: Read) -> str:
        """One output's `Inputs`, given the lists of its factors."""
        scales = [f"[{each} for k in range(0, K, SPAN)]" for each in self.indexing.scales(read)]
        y = lists[1] if len(lists) > 1 else "[]"
        return self.dialect.helper("Inputs", lists[0], y, self.indexing.bias(read), *scales)

    def _cells_by_axes(self) -> tuple[list[str], str]:
        """The statements that open `replay`, and an expression for the row and the column of `index`."""
        position: list[list[str]] = [[], []]
        for axis, each in enumerate(self.domain.wiring.result.coordinates):
            position[each.direction].append(f"index[{axis}]" + (f" * {each.divisor}" if each.divisor > 1 else ""))
        return [], ", ".join(" + ".join(each) or "0" for each in position)

    def _cells_by_tables(self) -> tuple[list[str], str]:
        names, shape = self.domain.operand_names, self.domain.result_shape
        opening = [
            *(f"{name} = {self.dialect.helper('flat', name)}" for name in names),
            f"if list(map(len, [{', '.join(names)}])) != {list(map(math.prod, self.domain.operand_shapes))}:",
            f'    raise ValueError("this program takes inputs of {self.domain.shape_text}")',
            f"cells = {{{self.indexing.result_index()}: (row, column) for row in range(M) for column in range(N)}}",
        ]
        flat_index = " + ".join(f"index[{axis}] * {math.prod(shape[axis + 1 :])}" for axis in range(len(shape)))
        return opening, f"cells.get({flat_index or 0})"
