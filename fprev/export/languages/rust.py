"""Rust. Plans use its own types. Parts hold every value as an f64, and call helpers that have C's names."""

import math
import struct
from collections.abc import Sequence
from typing import ClassVar

from fprev.export.dialect import Compiled, Signature, Terms, Value, Visibility, indented, type_of, unit_fields
from fprev.export.header import RUN_IT, file_of
from fprev.export.lowering import LoweredRule, LoweredSpec, Recorded
from fprev.export.reading import axes, leaf_stride, start_of
from fprev.export.steps import HardwareSteps
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.wiring import Direction
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.arithmetic import Unit

_USAGE = ["Build: rustc -O -C target-cpu=native this.rs   (Rust 1.63 or later)", RUN_IT]


class Rust(Compiled):
    runtime_file = "runtime.rs.txt"
    types: ClassVar[dict[Format, str]] = {FLOAT32: "f32", FLOAT64: "f64"}
    sum_types = (FLOAT64,)
    most_planned = math.inf  # its parts are slow, since they hold every value as an f64
    factors = ("v.x({})", "v.y({})")
    scales = ("v.scale_a({})", "v.scale_b({})")

    def rounding_constant(self, name: str, rounding: Rounding) -> str:
        format = rounding.format
        fields = f"precision: {format.precision}, least: {format.min_exponent}, most: {format.max_exponent}"
        fields += f", mode: {rounding.mode.name}, flush: {rounding.flush.name}, padded: {str(rounding.padded).lower()}"
        return f"const {name}: Format = Format {{ {fields} }};"

    def unit_constant(self, name: str, unit: Unit) -> str:
        fields = [f"    {field}: {value}," for field, value in unit_fields(unit).items()]
        return "\n".join([f"const {name}: Unit = Unit {{", *fields, "};"])

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        return [f"{keyword} {condition} {{", *indented(body), "}"]

    def counted(self, counter: str, times: int, body: list[str]) -> list[str]:
        return self.stepping(counter, times, 1, body)

    def declare_index(self, name: str, value: str, changes: bool = False) -> str:
        return f"let {'mut ' if changes else ''}{name} = {value};"

    def choice(self, condition: str, then: str, otherwise: str) -> str:
        return f"(if {condition} {{ {then} }} else {{ {otherwise} }})"

    def least(self, a: str, b: str) -> str:
        return f"usize::min({a}, {b})"

    def as_index(self, entries: str) -> str:
        return f"({entries}) as usize"

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        terms = signature.terms
        parameters = [f"{each}: &[{self.types[type_of(terms.elements)]}]" for each in terms.names]
        if signature.extra:
            parameters.append(f"c: {self.types[signature.extra]}")
        if "y" in terms.names:  # this lets the compiler drop its checks of y's bounds
            body = ["let n = x.len();", "assert_eq!(y.len(), n);", *body]
        elif signature.uses_length:
            body = ["let n = x.len();", *body]
        linkage = "pub " if signature.visibility is Visibility.PUBLIC else ""
        head = f"{signature.name}({', '.join(parameters)}) -> {self.types[signature.returns]}"
        return [*self.block(f"{linkage}fn", head, [*body, result]), ""]

    def call(self, name: str, terms: Terms, start: str | None, end: str | None, extra: Sequence[str] = ()) -> str:
        arrays = [f"&{each}[{start or ''}..{end or ''}]" if start or end else each for each in terms.names]
        return f"{name}({', '.join([*arrays, *extra])})"

    def declare_sum(self, name: str, kind: Format, value: str) -> str:
        return f"let mut {name} = {value};"

    def declare_lanes(self, name: str, kind: Format, count: int, zero: float) -> list[str]:
        return [f"let mut {name} = [{self.literal(zero, kind)}; {count}];"]

    def collecting(
        self, block: Value, most: str, outer: str, extra: Sequence[str], result: Format
    ) -> tuple[list[str], str, list[str]]:
        total = f"let total = {outer}({', '.join(['&totals', *extra])});"
        return ["let mut totals = Vec::new();"], f"totals.push({block.text});", [total]

    def refusal(self, first: int, last: int) -> list[str]:
        return [f'assert!(({first}..={last}).contains(&n), "nothing is known of {{}} terms", n);']

    def cast(self, value: Value, kind: Format) -> Value:
        if kind == FLOAT64:
            return Value(f"f64::from({value.text})", Rounding(kind))
        return Value(f"{value.enclosed} as f32", Rounding(kind), is_compound=True)

    def literal(self, value: float, kind: Format) -> str:
        return f"{value!r}_{self.types[kind]}"

    def length(self, kind: Format) -> str:
        return f"n as {self.types[kind]}"

    def fma(self, x: Value, y: Value, addend: Value, kind: Format) -> str:
        return f"{x.enclosed}.mul_add({y.text}, {addend.text})"

    def part(self, name: str, body: list[str], result: str) -> list[str]:
        return ["#[allow(unused)]", *self.block("fn", f"{name}(v: &mut Inputs, i: isize) -> f64", [*body, result]), ""]

    def total(self, name: str, result: str) -> list[str]:
        return ["#[allow(unused)]", *self.block("fn", f"{name}(v: &mut Inputs) -> f64", [f"f64::from({result})"]), ""]

    def planned_arguments(self, terms: Terms, domain: Domain) -> list[str]:
        arrays = [f"v.{each}" for each in terms.names]
        return [*arrays, f"v.c as {_type(domain.dtypes[-1])}"] if domain.bias else arrays

    def stepping(self, counter: str, count: int, stride: int, body: list[str]) -> list[str]:
        steps = f"0..{count}" if stride == 1 else f"(0..{count}).map(|j| j * {stride})"
        return self.block("for", f"{counter} in {steps}", body)

    def declare_real(self, name: str, value: str, is_double: bool = False) -> str:
        return f"let mut {name}: f64 = {value};"

    def grouped(self, term: str) -> str:
        return f"group.push({term});"

    def fusing(self, filling: list[str], width: int, run: int, constants: Sequence[str]) -> list[str]:
        group = self.helper("in_runs", "&group", run) if run > 1 else "group"
        total = self.assign("s", self.helper("fuse", f"&{group}", *constants))
        return [f"let mut group = Vec::with_capacity({width});", *filling, total]

    def table(self, name: str, entries: str) -> str:
        return f"static {name}: &[isize] = &[{entries}];"

    def converted(self, value: str, kind: Format) -> str:
        return self.helper("single", value) if kind == FLOAT32 else f"({value})"


def _type(format: Format) -> str:
    """The type in which elements of this format are passed."""
    return Rust.types[type_of(Rounding(format))]


def _vector(name: str, leaves: str, element: str, format: Format) -> str:
    return f"let {name}: Vec<_> = ({leaves}).map(|k| ({element}) as {_type(format)}).collect();"


def _self_test(recorded: list[Recorded], inputs: list[str], evaluate: str) -> list[str]:
    rows = [
        f"({n}, {seed}, {row}, {column}, 0x{struct.pack('>d', value).hex()}),"
        for n, seed, row, column, value in recorded
    ]
    return template("test.rs.txt", {"recordings": rows, "inputs": inputs, "evaluate": evaluate})


def of_rule(rule: Rule) -> str:
    dialect = Rust()
    lowered = LoweredRule(rule, dialect)
    names, format = lowered.terms.names, lowered.terms.elements.format
    inputs = [_vector(name, "0..n", each, format) for name, each in zip(names, lowered.samples, strict=True)]
    test = _self_test(lowered.recorded, inputs, f"{lowered.name}({', '.join(f'&{each}' for each in names)})")
    return file_of(rule, _USAGE, dialect.comment, [*dialect.definitions(), *lowered.lines, *test])


def of_spec(spec: Spec) -> str:
    return _RustProgram(spec).source()


class _RustProgram:
    """The file of a spec. It gathers the terms of each output, unless they are neighbours in their array."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._dialect = Rust()
        self._lowered = LoweredSpec(spec, self._dialect, HardwareSteps(self._dialect, claim_of(spec, "export")))
        self._reading = self._lowered.reading
        self._plain = self._lowered.plain

    def source(self) -> str:
        dialect, lowered, formats = self._dialect, self._lowered, self._plain.factor_dtypes
        values = {"x_type": _type(formats[0]), "y_type": _type(formats[-1]), "dispatch": self._dispatch()}
        entry = [*template("inputs.rs.txt", lowered.sizes() | values), "", *self._replay(), "", *self._test()]
        lines = [*dialect.definitions(), *self._reading.tables(), *lowered.lines, *entry]
        return file_of(self._spec, _USAGE, dialect.comment, lines)

    def _read(self, number: int, index: str) -> str:
        return f"f64::from({self._spec.domain.operand_names[number]}[{index}])"

    def _dispatch(self) -> list[str]:
        lowered = self._lowered
        if not lowered.has_classes:
            return ["Some(total(v))"]
        arms = [f"{number} => Some({total}(v))," for number, total in lowered.totals.items()]
        number = f"{self._spec.outputs.table.tolist()}[row_kind][column_kind]"
        return lowered.kinds() + self._dialect.block("match", number, [*arms, "_ => None,"])

    def _factors(self, elements: list[str]) -> list[str]:
        """For each factor, a statement that gathers it."""
        named = zip(("xs", "ys"), elements, self._plain.factor_dtypes, strict=False)
        return [_vector(name, "0..K", element, format) for name, element, format in named]

    def _inputs(self, bias: str, scales: list[str]) -> list[str]:
        """Statements that leave one output's `Inputs` in `v`, once its factors are gathered."""
        y = "&ys" if self._plain.has_products else "&[]"
        a, b = [f"&(0..K).step_by(SPAN).map(|k| {each}).collect::<Vec<_>>()" for each in scales] or ["&[]", "&[]"]
        return [f"let v = &mut Inputs {{ x: &xs, y: {y}, c: {bias}, scale_a: {a}, scale_b: {b}, carry: 0.0 }};"]

    def _replay(self) -> list[str]:
        domain, reading, exact = self._spec.domain, self._reading, self._spec.exact
        each_column: list[str] = []
        each_output: list[str] = []
        for number, statement in enumerate(self._factors(reading.factors(self._read))):
            port = reading.ports[number] if reading.ports else None
            if port and leaf_stride(port) == 1:
                statement = f"let {'xy'[number]}s = &{port.name}[{start_of(port)}..][..K];"
            (each_column if port and not axes(port, Direction.ROW) else each_output).append(statement)
        each_output += self._inputs(reading.bias(self._read), reading.scales(self._read))
        each_output.append("let value = output(v, row, column);")
        opening: list[str] = []
        ending = []
        if tests := self._lowered.exceptions():
            self._dialect.needs.add("Sizes")
            opening.append("let [mut x, mut y, mut bias, mut out] = [NO_SIZES; 4];")
            each_output += ["x.note(v.x);", "y.note(v.y);" if self._plain.has_products else "y.note(&[1.0]);"]
            each_output += ["bias.note(&[v.c]);", "value.map(|it| out.note(&[it]));"]
            ending.append("let term = bias.least.min(x.least * y.least);")
            ending.append("let magnitude = x.most * y.most * K as f64 + bias.most;")
            for kind, test in tests.items():
                ending += self._dialect.block("if", test, [f"result.fill(None); // {kind}"])
        operands = list(zip(domain.operand_names, domain.operands, strict=True))
        kind_name = _type(domain.result)
        values = {
            "parameters": ", ".join(f"{name}: &[{_type(format)}]" for name, (_, _, format) in operands),
            "checks": [f"assert_eq!({name}.len(), {math.prod(shape)});" for name, (shape, _, _) in operands],
            "refusals": []
            if exact
            else ["/// An output that the spec does not cover is None. So are all, for an input that it excepts."],
            "result": kind_name if exact else f"Option<{kind_name}>",
            "nothing": f"{kind_name}::NAN" if exact else "None",
            "value": f"value.unwrap() as {kind_name}" if exact else f"value.map(|it| it as {kind_name})",
            "size": math.prod(domain.result_shape),
            "result_index": reading.result_index(),
            "opening": opening,
            "each_column": each_column,
            "each_output": each_output,
            "ending": ending,
        }
        return template("replay.rs.txt", values)

    def _test(self) -> list[str]:
        reading = self._reading
        scales = [f"{each}.abs()" for each in reading.scales(reading.sample)]
        inputs = self._factors(reading.factors(reading.sample)) + self._inputs(reading.bias(reading.sample), scales)
        return _self_test(self._lowered.recorded, inputs, "output(v, row, column).unwrap()")
