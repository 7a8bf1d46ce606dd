"""NumPy. Plans work on whole arrays. Any other spec gets Python's program, which computes one output at a time."""

import math

from fprev.export.dialect import Expr, Signature, type_of
from fprev.export.header import RUN_IT
from fprev.export.languages.python import Python, PythonProgram, rule_file, self_test
from fprev.export.lowering import LoweredSpec, is_vector, kind_spans
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.reductions import Op
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

_WITH_A_BATCH = "with arrays. It sums their first axis; others are a batch. It needs NumPy 2."


class NumPy(Python):
    """Terms lie along the first axis. Any others are a batch."""

    runtime_file = "runtime.numpy.txt"
    has_vectors = True
    most_planned = math.inf  # one class without a plan would make them all slow

    declare_sum = "{0} = np.full((1, *x.shape[1:]), {2}, {1})".format
    declare_lanes = "{0} = np.full(({3}, *x.shape[1:]), {2}, {1})".format
    borrowed = "np.array({})".format
    length = "{}(n)".format
    unequal = "y.shape != x.shape"

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        self.needs.add("np")
        quiet = ['@np.errstate(all="ignore")'] if signature.is_public else []
        return quiet + super().function(signature, body, result)

    def conversion(self, name: str, kind: Format) -> str:
        return f"np.asarray({name}, np.{kind})"

    def cast(self, value: Expr, kind: Format) -> Expr:
        return Expr(f"{value.enclosed}.astype(np.{kind})", Rounding(kind))

    def literal(self, value: float, kind: Format) -> str:
        return f"np.{kind}({value!r})" if value else repr(value)


def of_rule(rule: Rule) -> str:
    return rule_file(rule, NumPy(), _WITH_A_BATCH)


def of_spec(spec: Spec) -> str:
    if spec.exact and spec.domain.op in (Op.SUM, Op.DOT, Op.MATVEC, Op.MATMUL):
        lowered = LoweredSpec(spec, NumPy())
        if not lowered.has_parts:
            return _vector(lowered) if is_vector(spec) else _product(lowered)
    program = PythonProgram(spec, Python())
    program.dialect.needs.add("np")
    kind = FLOAT32 if FLOAT32.holds(spec.domain.result) else FLOAT64
    return program.source("an array, one output at a time", "NumPy", f"np.array({{}}, np.{kind})")


def _vector(lowered: LoweredSpec) -> str:
    call = f"{lowered.planned[0]}({'x, y' if lowered.domain.has_products else 'x'})"
    test = self_test(lowered.recorded, lowered.indexing.factors(lowered.indexing.sample), call)
    return lowered.file([f"Call {call} {_WITH_A_BATCH}", RUN_IT], [], [f"replay = {lowered.planned[0]}", "", "", *test])


def _product(lowered: LoweredSpec) -> str:
    """Its `replay` computes a row's outputs of one class at once."""
    domain, outputs, indexing = lowered.domain, lowered.spec.outputs, lowered.indexing
    element, bias, result = (type_of(Rounding(each)) for each in (domain.dtypes[0], domain.dtypes[-1], domain.result))
    kinds = [
        f"{name}_KINDS[{span.start}:{span.stop}:{span.step}] = {kind}"
        for name, own in (("ROW", outputs.row_kinds), ("COLUMN", outputs.column_kinds))
        for kind, span in kind_spans(own)
    ]
    classes = ", ".join(f"[{', '.join(lowered.planned[each] for each in row)}]" for row in outputs.table.tolist())
    values = {"element": element, "result": result, "kinds": kinds, "classes": classes, "bias": [], "arguments": "x, y"}
    values["shapes"] = domain.operand_shapes[:2]
    sampled = f"*np.array([x, y], np.{element})"
    if domain.bias:
        values["bias"] = f"c = np.broadcast_to(np.asarray(c, np.{bias}), {domain.result_shape}).reshape(M, N)"
        values["arguments"] = "x, y, c[row, columns]"
        sampled += f", np.{bias}({indexing.bias(indexing.sample)})"
    evaluate = f'np.errstate(all="ignore")(CLASSES[ROW_KINDS[row]][COLUMN_KINDS[column]])({sampled})'
    test = self_test(lowered.recorded, indexing.factors(indexing.sample), evaluate)
    usage = [f"Call replay({lowered.values['names']}) with arrays. It needs NumPy 2.", RUN_IT]
    return lowered.file(usage, [], [*template("replay.numpy.txt", lowered.values | values), "", "", *test])
