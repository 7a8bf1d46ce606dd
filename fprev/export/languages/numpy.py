"""NumPy. Plans work on whole arrays. Any other spec gets Python's program, which computes one output at a time."""

import math
from contextlib import suppress
from typing import ClassVar

import numpy as np

from fprev.export.dialect import Dialect, Expr, Signature, Unsupported
from fprev.export.header import RUN_IT
from fprev.export.languages.python import Python, PythonProgram, rule_file
from fprev.export.templates import helpers_in, template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Mode, Rounding
from fprev.model.problem.reductions import Op
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec
from fprev.model.summation.outputs import as_ranges

_WITH_A_BATCH = "with arrays. It sums their first axis; others are a batch. It needs NumPy 2."


class NumPy(Python):
    """Terms lie along the first axis. Any others are a batch."""

    runtime_file = "runtime.numpy.txt"
    types: ClassVar = {FLOAT32: "np.float32", FLOAT64: "np.float64"}
    converts_arguments = False
    has_vectors = True
    most_planned = math.inf  # one class without a plan would make them all slow

    declare_sum = "{0} = np.full(x.shape[1:], {2}, {1})[()]".format
    declare_lanes = "{0} = np.full(({3}, *x.shape[1:]), {2}, {1})".format
    borrowed = "np.array({})".format
    length = "{}(n)".format
    gathered = "np.array({}, {})".format
    unequal = "y.shape != x.shape"
    held_as = Dialect.held_as
    narrowed = Dialect.narrowed

    def helper(self, name: str, *arguments: object) -> str:
        if name not in helpers_in(self.runtime_file):
            raise Unsupported(f"arithmetic that needs the helper {name}")
        return super().helper(name, *arguments)

    def rounding_name(self, rounding: Rounding) -> str:
        if rounding.mode is not Mode.NEAREST_EVEN or rounding.padded:
            raise Unsupported("padded factors" if rounding.padded else f"rounding {rounding.mode}")
        return super().rounding_name(rounding)

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        self.needs.add("np")
        quiet = ['@np.errstate(all="ignore")'] if signature.is_public else []
        return quiet + super().function(signature, body, result)

    def conversion(self, name: str, kind: Format) -> str:
        return f"np.asarray({name}, np.{kind})"

    def cast(self, value: Expr, kind: Format) -> Expr:
        return Expr(f"np.{kind}({value.text})", kind, value.rounding)

    def literal(self, value: float, kind: Format) -> str:
        return f"np.{kind}({value!r})" if value else repr(value)


def of_rule(rule: Rule) -> str:
    return rule_file(rule, NumPy(), _WITH_A_BATCH)


def of_spec(spec: Spec) -> str:
    if spec.exact and spec.domain.op in (Op.SUM, Op.DOT, Op.MATVEC, Op.MATMUL):
        with suppress(Unsupported):
            return _on_whole_arrays(PythonProgram(spec, NumPy()))
    program = PythonProgram(spec, Python())
    program.dialect.needs.add("np")
    kind = program.dialect.type_of(spec.domain.result)
    return program.output_by_output("an array, one output at a time", "NumPy", f"np.array({{}}, np.{kind})")


def _on_whole_arrays(program: PythonProgram) -> str:
    """The file of a spec. For a product, `replay` computes a row's outputs of one class at once."""
    domain = program.domain
    dialect = program.dialect
    if program.is_vector:
        call = f"fprev_{domain.op}({'x, y' if domain.has_products else 'x'})"
        return program.text([f"Call {call} {_WITH_A_BATCH}", RUN_IT], [f"replay = fprev_{domain.op}"])
    kinds = program.spec.outputs.column_kinds
    column_sets = []
    for kind in np.unique(kinds):
        spans = as_ranges(np.flatnonzero(kinds == kind))
        column_sets.append(f"np.r_[{', '.join(f'{it.start}:{it.stop}:{it.step}' for it in spans)}]")
    values = {
        "element": dialect.type_name(domain.dtypes[0]),
        "result": dialect.type_name(domain.result),
        "shapes": domain.operand_shapes[:2],
        "bias": f"np.asarray(c, {dialect.type_name(domain.dtypes[-1])})" if domain.bias else "0.0",
        "column_sets": ", ".join(column_sets),
    }
    usage = [f"Call replay({program.values['names']}) with arrays. It needs NumPy 2.", RUN_IT]
    return program.text(usage, template("replay.numpy.txt", program.values | values))
