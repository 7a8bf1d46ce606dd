"""The file of a formula in each language: its entry point and its self-test."""

import numpy as np

from fprev.export.dialect import Dialect, Unexportable, Unsupported
from fprev.export.functions import spellings
from fprev.export.functions.loops import NodeWriter
from fprev.export.functions.spellings import ArraySpelling
from fprev.export.header import RUN_IT
from fprev.export.languages import c, python, rust
from fprev.export.lowering import Lowered
from fprev.export.templates import template
from fprev.model.causes import Cause
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec


class LoweredFormula(Lowered):
    def __init__(self, source: Spec | Rule, dialect: Dialect, spelling: ArraySpelling) -> None:
        super().__init__(source, dialect)
        self.is_rule = isinstance(source, Rule)
        if isinstance(source, Rule):
            assert source.function
            self.nodes = NodeWriter(source.function.example, dialect, spelling, source.function)
            self.excepted: tuple[Cause, ...] = ()
            self.length_check = dialect.refusal(source.lengths[0], source.lengths[-1]).splitlines()
        else:
            assert source.formula
            self.nodes = NodeWriter(source.formula, dialect, spelling)
            self.excepted = source.evidence.excepted
            self.length_check = []
        in_v = self.nodes.sums.kind_in_v
        arrays = [spelling.array(each.name, spelling.types[each.kind]) for each in self.nodes.inputs]
        self.values: dict[str, object] = {
            "parameters": ", ".join(arrays),
            "names": ", ".join(self.domain.operand_names),
            "body": self.nodes.body,
            "last": self.nodes.result.name,
            "size": self.nodes.size(self.nodes.result.size),
            "in_v": in_v and spelling.types[in_v],
        }

    def recordings(self) -> list[tuple[str, float]]:
        """In the place of a row, each has the flat index of its output."""
        if isinstance(self.source, Rule):
            return super().recordings()
        shape = self.domain.result_shape
        recordings = []
        for each in self.source.evidence.recordings:
            flat = np.ravel_multi_index(each.output, shape) if shape else 0
            recordings.append((f"{self.domain.length}, {each.seed}, {flat}, 0", each.value))
        return recordings


def file_of(spec: Spec | Rule, language: str) -> str:
    if language == "cuda":
        raise Unexportable("a function that is more than one sum; C, Rust and Python do")
    if language == "c":
        return _in_c(spec)
    return _in_rust(spec) if language == "rust" else _in_python(spec, returns_an_array=language == "numpy")


def _in_c(spec: Spec | Rule) -> str:
    lowered = LoweredFormula(spec, c.C(), spellings.C)
    nodes = lowered.nodes
    if len({each.kind for each in nodes.inputs}) > 1:
        raise Unsupported("a function of both float64 and narrower inputs")
    values = lowered.values | {
        "length": ", size_t n" if lowered.is_rule else "",
        "length_check": _refusal_in_c(spec, str(lowered.values["size"])) if isinstance(spec, Rule) else [],
        "input": spellings.C.types[nodes.inputs[0].kind],
        "refusals": nodes.refusals(lowered.excepted, "is_excepted = 1;  /* {} */"),
        "freeing": [f"free({each.name});" for each in nodes.made],
    }
    usage = [
        c.BUILD,
        f"{RUN_IT} With -DFPREV_NO_MAIN, call fprev_replay:",
        f"its arrays are in C order, the operands as {values['input']} and the result as double.",
        "It returns the number of outputs that it refuses, and leaves as NaN.",
    ]
    lowered.dialect.needs.add("allocated")
    arguments = f"{values['names']}, n" if lowered.is_rule else values["names"]
    running = [f"double *all = allocated({values['size']}, sizeof *all);", f"fprev_replay({arguments}, all);"]
    running += ["const double computed = all[row];", "free(all);"]
    declarations = [*template("prelude.c.txt", {}), f"typedef {values['input']} input;", ""]
    declarations += template("function_inputs.c.txt", values) if nodes.sums.kind_in_v else []
    entry = template("function.c.txt", values) + c.self_test(lowered, "computed", running, [])
    return lowered.file(usage, declarations, entry)


def _refusal_in_c(rule: Rule, size: str) -> list[str]:
    return [
        f"if (n < {rule.lengths[0]} || n > {rule.lengths[-1]}) {{  // nothing is known of other lengths",
        f"    for (size_t i = 0; i < {size}; i++) result[i] = NAN;",
        f"    return {size};",
        "}",
    ]


def _in_rust(spec: Spec | Rule) -> str:
    lowered = LoweredFormula(spec, rust.Rust(), spellings.RUST)
    nodes = lowered.nodes
    kind = lowered.dialect.type_name(spec.domain.result)
    values = lowered.values | {
        "length": ["let n = a.len();", *lowered.length_check] if lowered.is_rule else [],
        "checks": [f"assert_eq!({each.name}.len(), {each.size});" for each in lowered.arguments],
        "refusals": nodes.refusals(lowered.excepted, f"return vec![None; {nodes.result.size}]; // {{}}"),
        "result": f"Option<{kind}>" if lowered.excepted else kind,
        "each": f"Some(it as {kind})" if lowered.excepted else f"it as {kind}",
    }
    call = f"fprev_replay({', '.join(f'&{each.name}' for each in lowered.arguments)})[row]"
    test = rust.self_test(lowered, [], f"{call}.unwrap_or({kind}::NAN)" if lowered.excepted else call)
    declarations = template("function_inputs.rs.txt", values) if nodes.sums.kind_in_v else []
    return lowered.file(rust.USAGE, declarations, template("function.rs.txt", values) + test)


def _in_python(spec: Spec | Rule, returns_an_array: bool) -> str:
    dialect = python.Python()
    lowered = LoweredFormula(spec, dialect, spellings.PYTHON)
    domain = spec.domain
    shapes = [
        (name, "(len(a),)" if lowered.is_rule else it)
        for name, it in zip(domain.operand_names, domain.operand_shapes, strict=True)
    ]
    values = lowered.values | {
        "refusals": lowered.nodes.refusals(lowered.excepted, 'raise ValueError("this input is excepted: {}")'),
        "flattened": ", ".join(dialect.helper("flat", name, shape) for name, shape in shapes),
        "length": ["n = len(a)", *lowered.length_check] if lowered.is_rule else [],
        "shape": "(len(a),)" if lowered.values["size"] == "n" else domain.result_shape,
        "result": f"np.array(results[0], np.{dialect.type_of(domain.result)})" if returns_an_array else "results[0]",
    }
    dialect.needs |= {"np"} if returns_an_array else set()
    usage = [
        f"Call replay({values['names']}) with nested sequences or arrays. It computes one element at a time.",
        f"{RUN_IT} It needs {'NumPy' if returns_an_array else 'Python 3.9 or later'}.",
    ]
    test = python.self_test(lowered, f"computed({', '.join(f'list({it})' for it in domain.operand_names)})[row]")
    return lowered.file(usage, [], [*template("function.py.txt", values), *dialect.gap, *test])
