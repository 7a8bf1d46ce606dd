"""Python, with the standard library alone. It takes every format and rounding, since it has exact fractions."""

from typing import ClassVar

from fprev.export.dialect import EXACT, Dialect, Expr, Signature, indented
from fprev.export.excepted import exception_tests
from fprev.export.header import RUN_IT
from fprev.export.lowering import Lowered, LoweredRule, LoweredSpec
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

#: By the name that needs it. Every file needs `math`.
_IMPORTS = {
    "array": "from array import array",
    "struct": "import struct",
    "namedtuple": "from collections import namedtuple",
    "Fraction": "from fractions import Fraction",
    "SimpleNamespace": "from types import SimpleNamespace",
    "np": "\nimport numpy as np",
}


class Python(Dialect):
    """A value is a float wherever one holds its format, and `single` rounds one to float32."""

    runtime_file = "runtime.py.txt"
    comment = "#"
    end = ""
    divide = "//"
    infinity = "math.inf"
    both = "and"
    either = "or"
    gap = ("", "")
    types: ClassVar = {FLOAT32: "float", FLOAT64: "float", EXACT: "Fraction"}
    fmas: ClassVar = {FLOAT32: "fma32", FLOAT64: "fma64"}
    ufuncs: ClassVar = {"absolute": "abs", "sqrt": "sqrt"}

    counting = "for {} in range({})".format
    choice = "({1} if {0} else {2})".format
    declare_index = declare_counter = declare_exponent = "{} = {}".format
    declare_sum = "{0} = {2}".format
    declare_lanes = "{0} = [{2}] * {3}".format
    declare_list = "{} = []".format
    push = "{}.append({})".format
    sliced = "{}[{}:{}]".format
    refusal = 'if not {} <= n <= {}:\n    raise ValueError(f"nothing is known of {{n}} terms")'.format
    length = "n".format
    not_finite = "not abs({}) < math.inf".format
    rounding_constant = (
        "{0} = Format({1.format.precision}, {1.format.min_exponent}, {1.format.max_exponent}, "
        "{1.mode.name}, {1.flush.name}, {1.padded})"
    ).format
    table = "{} = [{}]".format
    part_head = "def {0}(v, i)".format
    unit_head = "def {}(group)".format
    in_runs = "group = in_runs(group, {})".format
    each_term = "for t in group"
    exactly = "Fraction({})".format
    gathered = "{0}".format  #: a list of factors, and their type
    unequal = "len(y) != len(x)"

    def leaf_input(self, name: str, index: str) -> str:
        return f"v.{name}[{index}]" if name in ("x", "y") else f"v.{name}[({index}) // SPAN]"

    def definitions(self) -> list[str]:
        lines = super().definitions()
        return ["import math", *(line for name, line in _IMPORTS.items() if name in self.needs), *self.gap, *lines]

    def headed(self, head: str, body: list[str]) -> list[str]:
        return [f"{head}:", *indented(body)]

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        names = signature.terms.names
        opening = []
        if signature.is_public:
            kind = self.type_of(signature.terms.elements.format)
            opening += [self.assign(name, self.conversion(name, kind)) for name in names]
            if "y" in names:
                opening += self.block("if", self.unequal, 'raise ValueError("x and y differ in length")')
        parameters = [*names, "c"] if signature.start else names
        return self.define(f"def {signature.name}({', '.join(parameters)})", [*opening, "n = len(x)", *body], result)

    def conversion(self, name: str, kind: Format) -> str:
        """A user's argument, as terms of this type."""
        return f"[{self.helper('single' if kind == FLOAT32 else 'float', 'each')} for each in {name}]"

    def cast(self, value: Expr, kind: Format) -> Expr:
        return Expr(self.helper("single", value.text), kind, value.rounding)

    def held_as(self, value: Expr, kind: Format) -> Expr:
        return value._replace(kind=kind)

    def narrowed(self, result: Expr) -> Expr:
        return self.cast(result, FLOAT32) if result.kind == FLOAT32 else result


def self_test(lowered: Lowered, evaluate: str) -> list[str]:
    rows = [f'({place}, "{value.hex()}"),' for place, value in lowered.recordings()]
    inputs = [f"{each.name} = Sampled({each.sampling})" for each in lowered.arguments]
    return template("test.py.txt", {"recordings": rows, "inputs": inputs, "evaluate": evaluate})


def rule_file(rule: Rule, dialect: Python, advice: str) -> str:
    """The file of a rule. ``advice`` says what its function is to be called with."""
    lowered = LoweredRule(rule, dialect)
    test = self_test(lowered, f"{lowered.name}({', '.join(f'list({each.name})' for each in lowered.arguments)})")
    call = f"{lowered.name}({'x, y' if rule.domain.has_products else 'x'})"
    return lowered.file([f"Call {call} {advice}", RUN_IT], [], test)


def of_rule(rule: Rule) -> str:
    return rule_file(rule, Python(), "with sequences of numbers. It needs Python 3.9 or later.")


def of_spec(spec: Spec) -> str:
    return PythonProgram(spec, Python()).output_by_output("nested floats", "Python 3.9 or later")


class PythonProgram(LoweredSpec):
    """The file of a spec. It gathers the terms of each output in lists."""

    dialect: Python

    def text(self, usage: list[str], replay: list[str]) -> str:
        """The whole file, given its function `replay`."""
        dialect = self.dialect
        fields = []
        for name, value in self.indexing.leaf_inputs().items():
            leaves = "range(K)" if name in ("x", "y") else "range(0, K, SPAN)"
            fields.append(f"{name}={dialect.gathered(f'[{value.text} for k in {leaves}]', dialect.types[value.kind])},")
        fields.append(f"bias={self.indexing.bias()},")
        dialect.needs.add("SimpleNamespace")
        output = template("output.py.txt", self.values | {"fields": fields})
        test = self_test(self, f"output(inputs({self.values['names']}, row, column), row, column)")
        return self.file(usage, [], [*output, *dialect.gap, *replay, *dialect.gap, *test])

    def output_by_output(self, returns: str, requires: str, wrapping: str = "{}") -> str:
        """The file whose `replay` computes one output at a time. ``wrapping`` makes its result from nested floats."""
        usage = [
            f"Call replay({self.values['names']}) with nested sequences or arrays; it returns {returns}.",
            "With at=(i, j) it returns that output alone. It raises ValueError for what a partial spec leaves out.",
            f"{RUN_IT} It needs {requires}.",
        ]
        shapes = zip(self.domain.operand_names, self.domain.operands, strict=True)
        reading = [f"v = inputs({self.values['names']}, row, column)"]
        refusal = 'raise ValueError("this input meets the excepted case: {}")'
        values = {
            "flattening": [f"{name} = {self.dialect.helper('flat', name, shape)}" for name, (shape, _, _) in shapes],
            "refusals": exception_tests(self, reading, "output(v, row, column)", refusal),
            "result": wrapping.format("results[0]"),
        }
        return self.text(usage, template("replay.py.txt", self.values | values))
