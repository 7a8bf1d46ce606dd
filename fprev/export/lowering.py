"""From a rule or a spec to functions, in any dialect.

Each class of outputs is written from its plan if it has one that the dialect can state, and otherwise part by part.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fprev.analysis.plans.programs import program_of
from fprev.export.dialect import Dialect, Unsupported
from fprev.export.header import file_of
from fprev.export.indexing import Indexing, StrandIndexing, sampled
from fprev.export.parts import PartWriter
from fprev.export.plans.functions import Functions
from fprev.export.steps import HardwareSteps, Steps
from fprev.model.numerics.formats import Ints
from fprev.model.problem.reductions import Op
from fprev.model.problem.wiring import Direction
from fprev.model.rules.rule import Regime, Rule
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.outputs import as_ranges


class Expected(NamedTuple):
    """A result of the target, which a self-test must reproduce."""

    n: int
    seed: int
    row: int
    column: int
    bits: str  #: as `float.hex` gives them


class LoweredRule:
    """A rule as the function `fprev_sum` or `fprev_dot`, and what its self-test needs."""

    def __init__(self, rule: Rule, dialect: Dialect) -> None:
        functions = Functions(dialect, rule.domain)
        self.name = functions.public(rule.regimes)
        self.lines = functions.lines
        self.terms = functions.terms
        self.recorded = [Expected(each.n, each.seed, 0, 0, each.value.hex()) for each in rule.evidence.results]
        #: Each factor of the leaf `k` of a recorded input.
        self.samples = [sampled(number, "k", format) for number, format in enumerate(rule.domain.factor_dtypes)]


def is_vector(spec: Spec) -> bool:
    """Whether a plan for it becomes `fprev_sum` or `fprev_dot`."""
    return spec.domain.op in (Op.SUM, Op.DOT) and not spec.domain.bias and spec.exact


class LoweredSpec:
    """A spec as functions, and what its entry point and its self-test need."""

    def __init__(self, spec: Spec, dialect: Dialect) -> None:
        self.spec = spec
        self.dialect = dialect
        self.domain = spec.domain
        self.plain = spec.domain.plain  #: what the arithmetic is about. The spec's own domain may have other inputs
        self.claim = claim_of(spec, "export")
        self.steps = (HardwareSteps if dialect.sum_types else Steps)(dialect, self.claim)
        self.indexing = (StrandIndexing if self.domain.wired else Indexing)(self.domain, self.steps)
        self.recorded = [
            Expected(self.plain.length, each.seed, *self.domain.cell(each.output), each.value.hex())
            for each in spec.evidence.recordings
        ]
        rows, columns = self.domain.grid
        #: What every template of an entry point may take.
        self.values: dict[str, object] = {
            "rows": rows,
            "length": self.plain.length,
            "columns": columns,
            "span": self.plain.wiring.scale_spans[Direction.LEAF],
            "names": ", ".join(self.domain.operand_names),
            "shape": self.domain.result_shape,
            "result_index": self.indexing.result_index(),
        }
        self.lines: list[str] = []
        self.planned: dict[int, str] = {}  #: by the number of a class, the name of its plan's function
        self._arguments = ""  #: what those functions take from `v`
        if not (self.domain.wired or self.domain.scale_shapes or len(self.claim.programs) > dialect.most_planned):
            with suppress(Unsupported):
                self._write_plans()

    def _write_plans(self) -> None:
        domain, dialect = self.domain, self.dialect
        functions = Functions(dialect, domain, dialect.has_strides and not is_vector(self.spec))
        self._arguments = ", ".join(dialect.planned_arguments(functions.terms, domain))
        for number in self.claim.programs:
            if program := program_of(self.spec, number):
                with suppress(Unsupported), functions.all_or_nothing():
                    if is_vector(self.spec):
                        self.planned[number] = functions.public([Regime(domain.length, domain.length, program)])
                    else:
                        self.planned[number] = functions.of_class(f"class{number}", program)
        self.lines = functions.lines

    @property
    def has_parts(self) -> bool:
        return len(self.planned) < len(self.claim.programs)

    def write_totals(self) -> list[str]:
        """Writes a function of `v` for each class. Returns the body of `output`, which calls the right one."""
        dialect, has_classes = self.dialect, self.spec.outputs.table.size > 1
        cases = []
        for number, program in self.claim.programs.items():
            prefix = f"class{number}_" if has_classes else ""
            if number in self.planned:
                result = f"{self.planned[number]}({self._arguments})"
            else:
                parts = PartWriter(self.steps, prefix, program.tree, program.arithmetic)
                self.lines += parts.functions()
                result = parts.total()
            self.lines += dialect.define(dialect.total_head(f"{prefix}total"), [], dialect.as_double(result))
            answer = [dialect.returning(dialect.covered(f"{prefix}total(v)"))]
            cases += dialect.block("if", f"number == {number}", answer)
        return [*self.classifying(), *cases, dialect.returning(dialect.uncovered)] if has_classes else answer

    def classifying(self) -> list[str]:
        """Statements that leave the class of an output in `number`."""
        dialect, outputs = self.dialect, self.spec.outputs
        lines = [dialect.local_table("CLASSES", ", ".join(map(str, outputs.table.ravel().tolist())))]
        for variable, kinds in (("row", outputs.row_kinds), ("column", outputs.column_kinds)):
            lines.append(dialect.declare_counter(f"{variable}_kind", 0))
            for kind, span in kind_spans(kinds):
                tests = [f"{span.start} <= {variable}"] if span.start else []
                tests.append(f"{variable} < {span.stop}")
                if span.step > 1:
                    tests.append(f"{variable} % {span.step} == {span.start % span.step}")
                body = [dialect.assign(f"{variable}_kind", str(kind))]
                lines += dialect.block("if", f" {dialect.both} ".join(tests), body)
        return [*lines, dialect.declare_index("number", f"CLASSES[row_kind * {outputs.table.shape[1]} + column_kind]")]

    def read(self, number: int, index: str) -> str:
        """The `Read` of the entry point."""
        return f"{self.domain.operand_names[number]}[{index}]"

    def file(self, usage: Sequence[str], declarations: Sequence[str], entry: Sequence[str]) -> str:
        lines = [*declarations, *self.dialect.definitions(), *self.indexing.tables(), *self.lines, *entry]
        return file_of(self.spec, usage, self.dialect.comment, lines)

    def exceptions(self, refusal: str) -> list[str]:
        """A test for each kind of input that is excepted, in the quantities of model/replay/special_cases.py.

        ``refusal`` is a pattern for the statement that refuses one kind.
        """
        dialect, lines = self.dialect, []
        for kind in self.claim.excepted:
            for conditions in self.claim.rules[kind]:
                tests = [f"{name} {'<' if is_below else '>='} {float(limit)!r}" for name, is_below, limit in conditions]
                lines += dialect.block("if", f" {dialect.both} ".join(tests), [refusal.format(kind)])
        return lines


def kind_spans(kinds: Ints) -> Iterator[tuple[int, range]]:
    """Each kind but 0, with each range of the rows or columns that are of it."""
    for kind in range(1, kinds.max() + 1):
        for span in as_ranges(np.flatnonzero(kinds == kind)):
            yield kind, span
