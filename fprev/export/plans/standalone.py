"""A whole file whose code all comes from plans: a rule in any language, or a spec in Rust or NumPy."""

import re
import struct
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fprev.analysis.plans.programs import beyond_plans, program_of
from fprev.export.header import commented, rule_header, spec_header
from fprev.export.plans.dialect import Dialect, Unsupported, indented, type_of
from fprev.export.plans.functions import Functions
from fprev.export.plans.languages import C, NumPy, Python, Rust
from fprev.export.templates import (
    C_BUILD,
    c_literal,
    c_prelude,
    domain_values,
    helpers,
    kind_tests,
    template,
    with_python_imports,
)
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.plan import Program
from fprev.model.problem.reductions import Op
from fprev.model.rules.rule import Regime, Rule
from fprev.model.spec.spec import Spec, require_arithmetic
from fprev.model.summation.outputs import as_ranges


class _Recorded(NamedTuple):
    n: int
    seed: int
    row: int
    column: int
    value: float


def _programs(spec: Spec) -> list[Program]:
    require_arithmetic(spec, "export")
    if not spec.exact or not isinstance(spec.domain.op, Op) or spec.domain.scale_shapes:
        raise Unsupported("anything but an exact sum, dot product, matvec or matmul without scales")
    programs = []
    for number, each in enumerate(spec.classes):
        assert each.arithmetic
        if not (program := program_of(spec, number)):
            raise Unsupported(beyond_plans(each.arithmetic) or "a tree or steps that fit no plan")
        programs.append(program)
    return programs


class Standalone(ABC):
    dialect: type[Dialect]

    def __init__(self, source: Rule | Spec) -> None:
        self._dialect, self._domain = self.dialect(), source.domain
        #: Set if there are many outputs.
        self._product: Spec | None = None
        if isinstance(source, Rule):
            self._functions = Functions(self._dialect, self._domain)
            self._functions.public(source.regimes)
            self._header = rule_header(source)
            self._recorded = [_Recorded(it.n, it.seed, 0, 0, it.value) for it in source.evidence.results]
        else:
            self._of_a_spec(source, _programs(source))
        self._values = domain_values(self._domain, self._dialect.divide)
        if not self._product:
            self._values |= {"x_index": "k", "y_index": "k"}
        self._element, self._result, self._bias = (
            type_of(Rounding(each)) for each in (self._domain.dtypes[0], self._domain.result, self._domain.dtypes[-1])
        )

    def _of_a_spec(self, spec: Spec, programs: list[Program]) -> None:
        domain, self._functions = spec.domain, Functions(self._dialect, spec.domain)
        if domain.op in (Op.SUM, Op.DOT) and not domain.bias:
            self._functions.public([Regime(domain.length, domain.length, programs[0])])
        else:
            self._product = spec
            for number, program in enumerate(programs):
                self._functions.of_class(f"class{number}", program)
        self._header = spec_header(spec)
        self._recorded = [
            _Recorded(domain.length, each.seed, *domain.cell(each.output), each.value)
            for each in spec.evidence.recordings
        ]

    @property
    def _call(self) -> str:
        return f"fprev_{self._domain.op}({', '.join(self._functions.terms.names)})"

    @abstractmethod
    def usage(self) -> list[str]: ...

    @abstractmethod
    def assemble(self, code: str) -> str:
        """With the entry point of a product, and the self-test."""

    def source(self) -> str:
        dialect, functions = self._dialect, "\n".join(self._functions.lines) + "\n"
        constants = "".join(f"{dialect.constant(name, each)}\n" for each, name in dialect.roundings.items())
        constants += "\n" * bool(constants) * (1 + isinstance(dialect, Python))
        code = helpers(dialect.runtime_file, constants + functions) + constants + functions
        return f"{commented([*self._header, '', *self.usage()], dialect.comment)}\n\n{self.assemble(code)}"


class StandaloneC(Standalone):
    dialect = C

    def usage(self) -> list[str]:
        return [
            C_BUILD,
            "Run it to test it against results recorded from the target. -DFPREV_NO_MAIN leaves that out.",
        ]

    def assemble(self, code: str) -> str:
        includes = ["float.h", "math.h", "stdlib.h" if "calloc" in code else "stddef.h"]
        values = {
            "element": C.types[self._element],
            "recordings": "\n".join(f"    {{{it.n}, {it.seed}, {c_literal(it.value)}}}," for it in self._recorded),
            "evaluate": self._call.replace(")", ", n)"),
        }
        test = template("plans/test.c.txt", self._values | values)
        return f"{c_prelude(includes)}\n{code}{test}"


class StandalonePython(Standalone):
    dialect: type[Dialect] = Python

    def usage(self) -> list[str]:
        return [f"Call {self._call} with sequences of numbers. It needs Python 3.9 or later.", _RUN_IT]

    def assemble(self, code: str) -> str:
        more = ["y = [sample(seed, 1, {y_index}, {y_format}) for k in range(n)]"] * self._domain.has_products
        more += ["c = sample(seed, {bias_operand}, {bias_index}, {c_format})"] * bool(self._domain.bias)
        values = {
            "recordings": "\n".join(
                f'    ({", ".join(map(str, it[:4]))}, "{it.value.hex()}"),' for it in self._recorded
            ),
            "more_inputs": "\n        ".join(more).format_map(self._values),
            "evaluate": self._evaluation(),
        }
        test = template("plans/test.py.txt", self._values | values)
        return with_python_imports(code + self._entry() + re.sub(r"^ +\n", "", test, flags=re.MULTILINE))

    def _evaluation(self) -> str:
        return self._call

    def _entry(self) -> str:
        return ""


class StandaloneNumPy(StandalonePython):
    dialect = NumPy

    def usage(self) -> list[str]:
        if self._product:
            return [f"Call replay({', '.join(self._domain.operand_names)}) with arrays. It needs NumPy 2.", _RUN_IT]
        return [
            f"Call {self._call} with arrays. It sums their first axis; others are a batch. It needs NumPy 2.",
            _RUN_IT,
        ]

    def _evaluation(self) -> str:
        if not self._product:
            return self._call
        bias = f", np.{self._bias}(c)" * bool(self._domain.bias)
        return f"CLASSES[ROW_KINDS[row]][COLUMN_KINDS[column]](*np.array([x, y], np.{self._element}){bias})"

    def _entry(self) -> str:
        if not self._product:
            return ""
        outputs, domain, has_bias = self._product.outputs, self._domain, bool(self._domain.bias)
        kinds = [
            f"{name}_KINDS[{span.start}:{span.stop}:{span.step}] = {kind}\n"
            for name, own in (("ROW", outputs.row_kinds), ("COLUMN", outputs.column_kinds))
            for kind in range(1, own.max() + 1)
            for span in as_ranges(np.flatnonzero(own == kind))
        ]
        bias = f"c = np.broadcast_to(np.asarray(c, np.{self._bias}), {domain.result_shape}).reshape(M, N)\n    "
        values = {
            "element": self._element,
            "result": self._result,
            "kinds": "".join(kinds),
            "classes": re.sub(r"\d+", r"class\g<0>", str(outputs.table.tolist())),
            "b_shape": "(K, N)" if domain.op is Op.MATMUL else "(K,)",
            "result_shape": domain.result_shape,
            "bias_array": ", c" * has_bias,
            "bias_line": bias * has_bias,
            "bias_element": ", c[row, columns]" * has_bias,
        }
        entry = template("plans/product.numpy.txt", self._values | values)
        return entry if domain.op is not Op.DOT else entry.replace("np.asarray(a, ", "np.asarray([a], ")


class StandaloneRust(Standalone):
    dialect = Rust

    def usage(self) -> list[str]:
        return ["Build: rustc -O -C target-cpu=native this.rs   (Rust 1.63 or later)", _RUN_IT]

    def assemble(self, code: str) -> str:
        element, bias = Rust.types[self._element], Rust.types[self._bias]
        more = [f"let y: Vec<_> = (0..n).map(|k| sample(seed, 1, {{y_index}}, {{y_format}}) as {element}).collect();"]
        more *= self._domain.has_products
        more += [f"let c = sample(seed, 2, {{bias_index}}, {{c_format}}) as {bias};"] * bool(self._domain.bias)
        product = f"output(&x, &y, {'c, ' * bool(self._domain.bias)}row, column)"
        bits = [struct.unpack("Q", struct.pack("d", each.value))[0] for each in self._recorded]
        values = {
            "element": element,
            "recordings": "\n".join(
                f"    ({', '.join(map(str, it[:4]))}, {own:#018x}),"
                for it, own in zip(self._recorded, bits, strict=True)
            ),
            "more_inputs": "\n        ".join(more).format_map(self._values),
            "evaluate": product if self._product else re.sub(r"\b[xy]\b", r"&\g<0>", self._call),
        }
        test = template("plans/test.rs.txt", self._values | values)
        return code + self._entry() + re.sub(r"^ +\n", "", test, flags=re.MULTILINE)

    def _entry(self) -> str:
        if not self._product:
            return ""
        outputs, has_bias, bias = self._product.outputs, bool(self._domain.bias), Rust.types[self._bias]
        dispatch = []
        for name, kinds in (("row", outputs.row_kinds), ("column", outputs.column_kinds)):
            tests = "".join(f"if {test} {{ {kind} }} else " for test, kind in kind_tests(kinds, name, "&&"))
            dispatch.append(f"let {name}_kind = {f'{tests}{{ 0 }}' if tests else 0};")
        call = "(x, y, c)" if has_bias else "(x, y)"
        arms = [f"{number or '_'} => class{number}{call}," for number in reversed(range(len(self._product.classes)))]
        dispatch += [f"match {outputs.table.tolist()}[row_kind][column_kind] {{", *indented(arms), "}"]
        values = {
            "element": Rust.types[self._element],
            "result": Rust.types[self._result],
            "dispatch": "\n".join(indented(dispatch if len(arms) > 1 else [f"class0{call}"])),
            "bias_parameter": f"c: {bias}, " * has_bias,
            "bias_array": f", c: &[{bias}]" * has_bias,
            "bias_element": f"c[{self._values['bias_index']}], " * has_bias,
        }
        return template("plans/product.rs.txt", self._values | values)


_RUN_IT = "Run it to test it against results recorded from the target."
