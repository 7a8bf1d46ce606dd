"""Rust, with no crates. Its helpers have the names of C's."""

import struct
from typing import ClassVar

from fprev.export.dialect import Dialect, Expr, Signature
from fprev.export.excepted import exception_tests
from fprev.export.header import RUN_IT
from fprev.export.indexing import Indexing
from fprev.export.lowering import Lowered, LoweredRule, LoweredSpec
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

USAGE = ["Build: rustc -O -C target-cpu=native this.rs   (Rust 1.63 or later)", RUN_IT]


class Rust(Dialect):
    """It converts nothing by itself. A part's leaves are signed, since its loops may run backwards."""

    runtime_file = "runtime.rs.txt"
    types: ClassVar = {FLOAT32: "f32", FLOAT64: "f64"}
    fmas: ClassVar = {FLOAT32: "f32::mul_add", FLOAT64: "f64::mul_add"}
    ufuncs: ClassVar = {"absolute": "f64::abs", "sqrt": "f64::sqrt"}
    infinity = "f64::INFINITY"
    converts_arguments = False

    counting = "for {} in 0..{}".format
    choice = "(if {} {{ {} }} else {{ {} }})".format
    declare_index = "let {} = {};".format
    declare_counter = declare_exponent = "let mut {} = {};".format
    declare_sum = "let mut {}: {} = {};".format
    declare_lanes = "let mut {0} = [{2}; {3}];".format
    declare_list = "let mut {} = Vec::new();".format
    push = "{}.push({});".format
    borrowed = "&{}".format
    sliced = "&{}[{}..{}]".format
    refusal = 'assert!(({}..={}).contains(&n), "nothing is known of {{}} terms", n);'.format
    length = "n as {}".format
    not_finite = "!{}.is_finite()".format
    rounding_constant = (
        "const {0}: Format = Format {{ precision: {1.format.precision}, least: {1.format.min_exponent}, "
        "most: {1.format.max_exponent}, mode: {1.mode.name}, flush: {1.flush.name}, padded: {1.padded:d} }};"
    ).format
    table = "static {}: &[isize] = &[{}];".format
    as_index = "({}) as usize".format
    part_head = "#[allow(unused)]\nfn {}(v: &mut Inputs, i: isize) -> {}".format
    covered = "Some({})".format
    unit_head = "#[allow(unused)]\nfn {}(group: &[Term]) -> f64".format
    in_runs = "let group = &in_runs(group, {});".format
    each_term = "for t in group"

    def leaf_input(self, name: str, index: str) -> str:
        return f"v.{name}({index})"

    def define(self, head: str, body: list[str], result: str) -> list[str]:
        return [*self.headed(head, [*body, result]), ""]

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        name, terms, start, returns, is_public = signature
        parameters = [f"{each}: &[{self.type_name(terms.elements.format)}]" for each in terms.names]
        if start:
            parameters.append(f"c: {self.types[start]}")
        opening = ["let n = x.len();"]
        if "y" in terms.names:  # this lets the compiler drop its checks of y's bounds
            opening.append("assert_eq!(y.len(), n);")
        head = f"{'pub ' if is_public else ''}fn {name}({', '.join(parameters)}) -> {self.types[returns]}"
        return self.define(head, opening + body, result)

    def least(self, a: str, b: str) -> str:
        return f"usize::min({a}, {b})"

    def literal(self, value: float, kind: Format) -> str:
        return f"{value!r}_{self.types[kind]}"

    def cast(self, value: Expr, kind: Format) -> Expr:
        if kind == FLOAT64:
            return Expr(f"f64::from({value.text})", kind, value.rounding)
        return Expr(f"{value.enclosed} as f32", kind, value.rounding, is_compound=True)


def self_test(lowered: Lowered, gathering: list[str], evaluate: str) -> list[str]:
    rows = [f"({place}, 0x{struct.pack('>d', value).hex()})," for place, value in lowered.recordings()]
    inputs = []
    for name, _, format, sampling in lowered.arguments:
        kind = lowered.dialect.type_name(format)
        inputs.append(f"let {name}: Vec<_> = sampled({sampling}).map(|it| it as {kind}).collect();")
    return template("test.rs.txt", {"recordings": rows, "inputs": inputs + gathering, "evaluate": evaluate})


def of_rule(rule: Rule) -> str:
    lowered = LoweredRule(rule, Rust())
    evaluate = f"{lowered.name}({', '.join(f'&{each.name}' for each in lowered.arguments)})"
    return lowered.file(USAGE, [], self_test(lowered, [], evaluate))


def of_spec(spec: Spec) -> str:
    program = LoweredSpec(spec, Rust())
    domain = spec.domain
    type_name = program.dialect.type_name
    each_column, each_output = _gathering(program)
    result = type_name(domain.result)
    values = program.values | {
        "x_type": type_name(domain.factor_dtypes[0]),
        "y_type": type_name(domain.factor_dtypes[-1]),
        "bias_type": program.dialect.types[program.steps.bias().kind],
        "parameters": ", ".join(f"{each.name}: &[{type_name(each.format)}]" for each in program.arguments),
        "checks": [f"assert_eq!({each.name}.len(), {each.size});" for each in program.arguments],
        "each_column": each_column,
        "each_output": each_output,
        "kind": result,
        "result": result if spec.exact else f"Option<{result}>",
        "returned": "result.into_iter().map(Option::unwrap).collect()" if spec.exact else "result",
    }
    computed = f"f64::from(result[{values['result_index']}].unwrap())"
    values["refusals"] = exception_tests(
        program, each_column + each_output, computed, "return vec![None; M * N]; // {}"
    )
    test = self_test(program, each_column + each_output, "output(v, row, column).unwrap()")
    return program.file(USAGE, [], [*template("replay.rs.txt", values), "", *test])


def _gathering(program: LoweredSpec) -> tuple[list[str], list[str]]:
    """The statements that leave an output's `Inputs` in `v`: those that only its column decides, and the others."""
    indexing = program.indexing
    each_column: list[str] = []
    each_output: list[str] = []
    at_first_leaf = Indexing(program.domain, program.steps, ("row", "column", "0"))
    fields = dict.fromkeys(("x", "y", "scale_a", "scale_b"), "&[]")
    for name, value in indexing.leaf_inputs().items():
        leaves = "(0..K)" if name in ("x", "y") else "(0..K).step_by(SPAN)"
        statement = f"let {name}s: Vec<_> = {leaves}.map(|k| {value.text}).collect();"
        if name in ("x", "y") and (array := indexing.contiguous_array(name)):
            statement = f"let {name}s = &{array}[{at_first_leaf.index(name)}..][..K];"
        (each_output if indexing.varies_by_row(name) else each_column).append(statement)
        fields[name] = f"&{name}s"
    listed = ", ".join(f"{name}: {value}" for name, value in fields.items())
    return each_column, [*each_output, f"let v = &mut Inputs {{ {listed}, bias: {indexing.bias()}, carry: 0.0 }};"]
