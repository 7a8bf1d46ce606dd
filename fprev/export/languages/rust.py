"""Rust, with no crates. Its helpers have the names of C's."""

import math
import struct
from typing import ClassVar

from fprev.export.dialect import Dialect, Expr, Signature, type_of
from fprev.export.header import RUN_IT, file_of
from fprev.export.indexing import Read, axes, leaf_stride, start_of
from fprev.export.lowering import Expected, LoweredRule, LoweredSpec
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.wiring import Direction
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

_USAGE = ["Build: rustc -O -C target-cpu=native this.rs   (Rust 1.63 or later)", RUN_IT]


class Rust(Dialect):
    """Plans use its own types. Parts hold every value as an f64."""

    runtime_file = "runtime.rs.txt"
    types: ClassVar = {FLOAT32: "f32", FLOAT64: "f64"}
    sum_types = (FLOAT64,)
    most_planned = math.inf  # its parts are slow, since they hold every value as an f64

    counting = "for {} in 0..{}".format
    striding = "for {} in (0..{}).map(|j| j * {})".format
    choice = "(if {} {{ {} }} else {{ {} }})".format
    declare_index = "let {} = {};".format
    declare_counter = "let mut {} = {};".format
    declare_sum = "let mut {}: {} = {};".format
    declare_lanes = "let mut {0} = [{2}; {3}];".format
    declare_list = "let mut {} = Vec::new();".format
    push = "{}.push({});".format
    borrowed = "&{}".format
    sliced = "&{}[{}..{}]".format
    refusal = 'assert!(({}..={}).contains(&n), "nothing is known of {{}} terms", n);'.format
    length = "n as {}".format
    magnitude = "f64::abs({})".format
    root = "f64::sqrt({})".format
    is_finite = "f64::is_finite({})".format
    rounding_constant = (
        "const {0}: Format = Format {{ precision: {1.format.precision}, least: {1.format.min_exponent}, "
        "most: {1.format.max_exponent}, mode: {1.mode.name}, flush: {1.flush.name}, padded: {1.padded:d} }};"
    ).format
    unit_constant = "const {}: Unit = Unit {{\n{}\n}};".format
    unit_field = "{}: {},".format
    table = local_table = "static {}: &[isize] = &[{}];".format
    as_index = "({}) as usize".format
    part_head = "#[allow(unused)]\nfn {}(v: &mut Inputs, i: isize) -> f64".format
    total_head = "#[allow(unused)]\nfn {}(v: &mut Inputs) -> f64".format
    as_double = "f64::from({})".format
    covered = "Some({})".format
    real = "f64"
    factors = "v.x({})".format, "v.y({})".format
    scales = "v.scale_a({})".format, "v.scale_b({})".format

    def define(self, head: str, body: list[str], result: str) -> list[str]:
        return [*self.headed(head, [*body, result]), ""]

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        terms = signature.terms
        parameters = [f"{each}: &[{self.types[type_of(terms.elements)]}]" for each in terms.names]
        if signature.extra:
            parameters.append(f"c: {self.types[signature.extra]}")
        if "y" in terms.names:  # this lets the compiler drop its checks of y's bounds
            body = ["let n = x.len();", "assert_eq!(y.len(), n);", *body]
        elif signature.uses_length:
            body = ["let n = x.len();", *body]
        linkage = "pub " if signature.is_public else ""
        head = f"{linkage}fn {signature.name}({', '.join(parameters)}) -> {self.types[signature.returns]}"
        return self.define(head, body, result)

    def least(self, a: str, b: str) -> str:
        return f"usize::min({a}, {b})"

    def literal(self, value: float, kind: Format) -> str:
        return f"{value!r}_{self.types[kind]}"

    def cast(self, value: Expr, kind: Format) -> Expr:
        if kind == FLOAT64:
            return Expr(f"f64::from({value.text})", Rounding(kind))
        return Expr(f"{value.enclosed} as f32", Rounding(kind), is_compound=True)

    def fma(self, x: str, y: str, addend: str, kind: Format) -> str:
        return f"{self.types[kind]}::mul_add({x}, {y}, {addend})"


def _type(format: Format) -> str:
    """The type in which elements of this format are passed."""
    return Rust.types[type_of(Rounding(format))]


def _vector(name: str, element: str, format: Format, count: str) -> str:
    return f"let {name}: Vec<_> = (0..{count}).map(|k| ({element}) as {_type(format)}).collect();"


def _as_integer(bits: str) -> str:
    return f"0x{struct.pack('>d', float.fromhex(bits)).hex()}"


def _self_test(recorded: list[Expected], inputs: list[str], evaluate: str) -> list[str]:
    rows = [f"({it.n}, {it.seed}, {it.row}, {it.column}, {_as_integer(it.bits)})," for it in recorded]
    return template("test.rs.txt", {"recordings": rows, "inputs": inputs, "evaluate": evaluate})


def of_rule(rule: Rule) -> str:
    dialect = Rust()
    lowered = LoweredRule(rule, dialect)
    names, format = lowered.terms.names, lowered.terms.elements.format
    inputs = [_vector(name, each, format, "n") for name, each in zip(names, lowered.samples, strict=True)]
    test = _self_test(lowered.recorded, inputs, f"{lowered.name}({', '.join(f'&{each}' for each in names)})")
    return file_of(rule, _USAGE, dialect.comment, [*dialect.definitions(), *lowered.lines, *test])


def of_spec(spec: Spec) -> str:
    return _RustProgram(spec, Rust()).source()


class _RustProgram(LoweredSpec):
    """The file of a spec. It gathers the terms of each output, unless they are neighbours in their array."""

    def source(self) -> str:
        domain, indexing = self.domain, self.indexing
        operands = list(zip(domain.operand_names, domain.operands, strict=True))
        kind = _type(domain.result)
        values = {
            "x_type": _type(self.plain.factor_dtypes[0]),
            "y_type": _type(self.plain.factor_dtypes[-1]),
            "dispatch": self.write_totals(),
            "parameters": ", ".join(f"{name}: &[{_type(format)}]" for name, (_, _, format) in operands),
            "checks": [f"assert_eq!({name}.len(), {math.prod(shape)});" for name, (shape, _, _) in operands],
            "kind": kind,
            "result": kind if self.spec.exact else f"Option<{kind}>",
            "returned": "result.into_iter().map(Option::unwrap).collect()" if self.spec.exact else "result",
            **self._loop(),
        }
        inputs = [*self._factors(indexing.sample), self._inputs(indexing.sample)]
        test = _self_test(self.recorded, inputs, "output(v, row, column).unwrap()")
        return self.file(_USAGE, [], [*template("replay.rs.txt", self.values | values), "", *test])

    def read(self, number: int, index: str) -> str:
        return f"f64::from({super().read(number, index)})"

    def _factors(self, read: Read) -> list[str]:
        """For each factor, a statement that gathers it."""
        named = zip(("xs", "ys"), self.indexing.factors(read), self.plain.factor_dtypes, strict=False)
        return [_vector(name, element, format, "K") for name, element, format in named]

    def _inputs(self, read: Read) -> str:
        """A statement that leaves one output's `Inputs` in `v`, once its factors are gathered."""
        scales = [f"&(0..K).step_by(SPAN).map(|k| {each}).collect::<Vec<_>>()" for each in self.indexing.scales(read)]
        a, b = scales or ["&[]", "&[]"]
        y = "&ys" if self.plain.has_products else "&[]"
        bias = self.indexing.bias(read)
        return f"let v = &mut Inputs {{ x: &xs, y: {y}, c: {bias}, scale_a: {a}, scale_b: {b}, carry: 0.0 }};"

    def _loop(self) -> dict[str, list[str]]:
        """The statements before, in and after the loops over the outputs."""
        lines: dict[str, list[str]] = {"opening": [], "each_column": [], "each_output": [], "noting": [], "ending": []}
        for number, statement in enumerate(self._factors(self.read)):
            port = self.indexing.ports[number] if self.indexing.ports else None
            if port and leaf_stride(port) == 1:
                statement = f"let {'xy'[number]}s = &{port.name}[{start_of(port)}..][..K];"
            lines["each_column" if port and not axes(port, Direction.ROW) else "each_output"].append(statement)
        lines["each_output"].append(self._inputs(self.read))
        if tests := self.exceptions("result.fill(None); // {}"):
            self.dialect.needs.add("Sizes")
            y = "v.y" if self.plain.has_products else "&[1.0]"
            lines["opening"] = ["let [mut x, mut y, mut bias, mut out] = [NO_SIZES; 4];"]
            lines["noting"] = [
                "x.note(v.x);",
                f"y.note({y});",
                "bias.note(&[v.c]);",
                "value.map(|it| out.note(&[it]));",
            ]
            lines["ending"] = [
                "let term = bias.least.min(x.least * y.least);",
                "let magnitude = x.most * y.most * K as f64 + bias.most;",
                *tests,
            ]
        return lines
