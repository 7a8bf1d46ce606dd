"""From a rule or a spec to functions, in any dialect.

Each class of outputs is written from its plan if it has one that the dialect can state, and otherwise part by part.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fprev.analysis.plans.programs import program_of
from fprev.export.dialect import Dialect, Expr, Unsupported
from fprev.export.header import header_of
from fprev.export.indexing import Indexing
from fprev.export.parts import PartWriter
from fprev.export.plan_functions import PlanWriter
from fprev.export.step_writer import StepWriter
from fprev.model.numerics.formats import FLOAT64, Format
from fprev.model.plans.plan import PlanProgram, Regime
from fprev.model.problem.reductions import Op
from fprev.model.problem.wiring import Direction
from fprev.model.replay.claim import Claim
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.outputs import OutputMap, as_ranges


class Argument(NamedTuple):
    """One array that a program takes."""

    name: str
    size: str
    format: Format
    sampling: str  #: what a self-test's `Sampled` or `sampled` takes, to make it as model/summation/evidence.py does


class Lowered:
    """The functions of a rule or of a spec, and what the rest of its file needs."""

    def __init__(self, source: Spec | Rule, dialect: Dialect) -> None:
        self.source = source
        self.domain = domain = source.domain
        self.dialect = dialect
        self.steps = StepWriter(dialect, domain.plain)
        self.arguments = []
        for number, (name, (shape, _, format)) in enumerate(zip(domain.operand_names, domain.operands, strict=True)):
            size = "n" if isinstance(source, Rule) else str(math.prod(shape))
            sign = -1 if number < len(domain.dtypes) else 1  # scales are positive
            limits = f"{format.precision}, {max(format.min_exponent, -4)}, {format.max_exponent}"
            self.arguments.append(Argument(name, size, format, f"seed, {number}, {size}, {limits}, {sign}"))

    def recordings(self) -> list[tuple[str, float]]:
        """For each result that a self-test must reproduce: its length, seed, row and column as text, and its value."""
        if isinstance(self.source, Rule):
            return [(f"{n}, {seed}, 0, 0", value) for n, seed, value in self.source.evidence.results]
        recordings = []
        for each in self.source.evidence.recordings:
            row, column = self.domain.cell(each.output)
            recordings.append((f"{self.domain.length}, {each.seed}, {row}, {column}", each.value))
        return recordings

    def file(self, usage: Sequence[str], declarations: Sequence[str], entry: Sequence[str]) -> str:
        """The whole program. Its header ends with the ``usage``, and ``entry`` follows the functions."""
        header = [f"{self.dialect.comment} {line}".rstrip() for line in (*header_of(self.source), "", *usage)]
        return "\n".join([*header, "", *declarations, *self.dialect.definitions(), *entry, ""])


class LoweredRule(Lowered):
    """A rule as the function `fprev_sum` or `fprev_dot`."""

    def __init__(self, rule: Rule, dialect: Dialect) -> None:
        super().__init__(rule, dialect)
        self.name = PlanWriter(self.steps).public(rule.regimes).text


class LoweredSpec(Lowered):
    """A spec as functions. ``values`` is for templates, and its "output" is a body that computes one from `v`."""

    def __init__(self, spec: Spec, dialect: Dialect) -> None:
        self.claim = claim_of(spec, "export")
        domain = spec.domain
        super().__init__(spec, dialect)
        self.spec = spec
        self.indexing = Indexing(domain, self.steps)
        #: Whether a plan for it becomes `fprev_sum` or `fprev_dot`.
        self.is_vector = domain.op in (Op.SUM, Op.DOT) and not domain.bias and spec.exact
        self.values: dict[str, object] = {
            "rows": domain.grid[0],
            "length": domain.length,
            "columns": domain.grid[1],
            "span": domain.wiring.scale_spans[Direction.LEAF],
            "names": ", ".join(domain.operand_names),
            "shape": domain.result_shape,
            "result_index": self.indexing.index("outputs"),
            "output": self._dispatch(self._planned_results()),
        }

    def _planned_results(self) -> dict[int, Expr]:
        """Writes the classes whose plans the dialect can state, and returns the result of each."""
        if not (programs := writable_plans(self.claim, self.dialect)):
            return {}
        steps = self.steps
        plans = PlanWriter(steps, are_arrays=self.is_vector or steps.dialect.gathers)
        arguments = steps.dialect.output_arguments(plans.terms)
        results = {}
        for number, program in programs.items():
            if self.is_vector:
                function = plans.public([Regime(self.domain.length, self.domain.length, program)])
                results[number] = function.called(arguments)
            else:
                finish = self.claim.programs[number].arithmetic.finish
                results[number] = steps.finished(plans.total(program, arguments), finish)
        return results

    def _dispatch(self, planned: dict[int, Expr]) -> list[str]:
        """Writes the other classes part by part, and returns statements that return the result of the right class."""
        dialect = self.dialect
        has_classes = self.spec.outputs.table.size > 1
        cases = []
        for number, program in self.claim.programs.items():
            if not (result := planned.get(number)):
                if dialect.has_vectors:
                    raise Unsupported("a tree that has no plan")
                prefix = f"class{number}_" if has_classes else ""
                parts = PartWriter(self.steps, prefix, program.tree, program.arithmetic)
                result = self.steps.finished(parts.root, program.arithmetic.finish)
            answer = dialect.returning(dialect.covered(dialect.passed(result, FLOAT64)))
            if not has_classes:
                return [answer]
            cases += dialect.block("if", f"number == {number}", answer)
        return [*classifying(dialect, self.spec.outputs), *cases, dialect.returning(dialect.uncovered)]


def writable_plans(claim: Claim, dialect: Dialect) -> dict[int, PlanProgram]:
    """The program of each class that has one which the dialect can state."""
    domain = claim.domain
    if domain.scale_shapes or len(claim.programs) > dialect.most_planned:
        return {}
    programs = {}
    for number, own in claim.programs.items():
        if program := program_of(claim.classes[number], domain):
            # In a dialect of its own, so that a refusal leaves nothing in the file.
            steps = StepWriter(type(dialect)(), domain.plain)
            with suppress(Unsupported):
                steps.finished(PlanWriter(steps).total(program, []), own.arithmetic.finish)
                programs[number] = program
    return programs


def classifying(dialect: Dialect, outputs: OutputMap) -> list[str]:
    """Statements that leave the class of the output at `row` and `column` in `number`."""
    lines = []
    for variable, kinds in (("row", outputs.row_kinds), ("column", outputs.column_kinds)):
        lines.append(dialect.declare_counter(f"{variable}_kind", 0))
        for kind in range(1, kinds.max() + 1):
            for span in as_ranges(np.flatnonzero(kinds == kind)):
                tests = [f"{span.start} <= {variable}"] if span.start else []
                tests.append(f"{variable} < {span.stop}")
                if span.step > 1:
                    tests.append(f"{variable} % {span.step} == {span.start % span.step}")
                assignment = dialect.assign(f"{variable}_kind", str(kind))
                lines += dialect.block("if", f" {dialect.both} ".join(tests), assignment)
    number = dialect.looked_up("CLASSES", outputs.table, f"row_kind * {outputs.table.shape[1]} + column_kind")
    return [*lines, dialect.declare_index("number", number)]
