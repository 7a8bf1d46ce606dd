"""NumPy. Plans work on whole arrays. Any other spec gets Python's program, which computes one output at a time."""

import math

from fprev.export.dialect import Signature, Value, Visibility, type_of
from fprev.export.header import RUN_IT, file_of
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

    def __init__(self) -> None:
        super().__init__()
        self.needs.add("np")

    def function(self, signature: Signature, body: list[str], result: str) -> list[str]:
        quiet = [] if signature.visibility is Visibility.INNER else ['@np.errstate(all="ignore")']
        return quiet + super().function(signature, body, result)

    def _conversion(self, name: str, kind: Format) -> str:
        return f"{name} = np.asarray({name}, np.{kind})"

    def _unequal(self) -> str:
        return "y.shape != x.shape"

    def declare_sum(self, name: str, kind: Format, value: str) -> str:
        return f"{name} = np.full((1, *x.shape[1:]), {value}, np.{kind})"

    def declare_lanes(self, name: str, kind: Format, count: int, zero: float) -> list[str]:
        return [f"{name} = np.full(({count}, *x.shape[1:]), {zero!r}, np.{kind})"]

    def cast(self, value: Value, kind: Format) -> Value:
        return Value(f"{value.enclosed}.astype(np.{kind})", Rounding(kind))

    def literal(self, value: float, kind: Format) -> str:
        return f"np.{kind}({value!r})" if value else repr(value)

    def length(self, kind: Format) -> str:
        return f"np.{kind}(n)"


def of_rule(rule: Rule) -> str:
    return rule_file(rule, NumPy(), _WITH_A_BATCH)


def of_spec(spec: Spec) -> str:
    if is_vector(spec) or (spec.exact and spec.domain.op in (Op.DOT, Op.MATVEC, Op.MATMUL)):
        lowered = LoweredSpec(spec, NumPy(), None)
        if not lowered.has_parts:
            return _on_whole_arrays(lowered)
    program = PythonProgram(spec)
    program.dialect.needs.add("np")
    kind = FLOAT32 if FLOAT32.holds(spec.domain.result) else FLOAT64
    return program.source("an array, one output at a time", "NumPy", f"np.array({{}}, np.{kind})")


def _on_whole_arrays(lowered: LoweredSpec) -> str:
    spec, reading, dialect = lowered.spec, lowered.reading, lowered.dialect
    domain = spec.domain
    if is_vector(spec):
        name = lowered.planned[0]
        evaluate = f"{name}({'x, y' if domain.has_products else 'x'})"
        usage = f"Call {evaluate} {_WITH_A_BATCH}"
        entry = [f"replay = {name}"]
    else:
        arguments = [f"*np.array([x, y], np.{type_of(Rounding(domain.dtypes[0]))})"]
        if domain.bias:
            arguments.append(f"np.{type_of(Rounding(domain.dtypes[-1]))}({reading.bias(reading.sample)})")
        evaluate = f"CLASSES[ROW_KINDS[row]][COLUMN_KINDS[column]]({', '.join(arguments)})"
        usage = f"Call replay({', '.join(domain.operand_names)}) with arrays. It needs NumPy 2."
        entry = _product(lowered)
    test = self_test(lowered.recorded, reading.factors(reading.sample), evaluate)
    lines = [*dialect.definitions(), *lowered.lines, *entry, *dialect.gap(), *test]
    return file_of(spec, [usage, RUN_IT], dialect.comment, lines)


def _product(lowered: LoweredSpec) -> list[str]:
    """`replay` for a product. It computes a row's outputs of one class at once."""
    domain, outputs = lowered.spec.domain, lowered.spec.outputs
    kinds = [
        f"{name}_KINDS[{span.start}:{span.stop}:{span.step}] = {kind}"
        for name, own in (("ROW", outputs.row_kinds), ("COLUMN", outputs.column_kinds))
        for kind, span in kind_spans(own)
    ]
    classes = ", ".join(f"[{', '.join(lowered.planned[each] for each in row)}]" for row in outputs.table.tolist())
    bias = f"np.asarray(c, np.{type_of(Rounding(domain.dtypes[-1]))})"
    values = {
        "element": type_of(Rounding(domain.dtypes[0])),
        "result": type_of(Rounding(domain.result)),
        "kinds": kinds,
        "classes": classes,
        "parameters": ", ".join(domain.operand_names),
        "shapes": domain.operand_shapes[:2],
        "result_shape": domain.result_shape,
        "bias": [f"c = np.broadcast_to({bias}, {domain.result_shape}).reshape(M, N)"] if domain.bias else [],
        "arguments": "x, y, c[row, columns]" if domain.bias else "x, y",
    }
    return template("replay.numpy.txt", lowered.sizes() | values)
