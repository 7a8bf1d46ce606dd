"""From a rule or a spec to functions, in any dialect.

Each class of outputs is written from its plan if it has one that the dialect can state, and otherwise part by part.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fprev.analysis.plans.programs import program_of
from fprev.export.dialect import Dialect, Unsupported
from fprev.export.parts import PartWriter
from fprev.export.plans.functions import Functions
from fprev.export.reading import Reading, StrandReading, sampled
from fprev.export.steps import Steps
from fprev.model.causes import Cause
from fprev.model.numerics.formats import Ints
from fprev.model.problem.reductions import Op
from fprev.model.problem.wiring import Direction
from fprev.model.replay.special_cases import Condition
from fprev.model.rules.rule import Regime, Rule
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.outputs import as_ranges


class Recorded(NamedTuple):
    """A result of the target, which a self-test must reproduce."""

    n: int
    seed: int
    row: int
    column: int
    value: float


class LoweredRule:
    """A rule as the function `fprev_sum` or `fprev_dot`, and what its self-test needs."""

    def __init__(self, rule: Rule, dialect: Dialect) -> None:
        functions = Functions(dialect, rule.domain)
        self.name = functions.public(rule.regimes)
        self.lines = functions.lines
        self.terms = functions.terms
        self.recorded = [Recorded(each.n, each.seed, 0, 0, each.value) for each in rule.evidence.results]
        #: Each factor of the leaf `k` of a recorded input.
        self.samples = [sampled(number, "k", format) for number, format in enumerate(rule.domain.factor_dtypes)]


def is_vector(spec: Spec) -> bool:
    """Whether a plan for it becomes `fprev_sum` or `fprev_dot`."""
    return spec.domain.op in (Op.SUM, Op.DOT) and not spec.domain.bias and spec.exact


class LoweredSpec:
    """A spec as functions, and what its entry point and its self-test need.

    With no ``steps``, only the classes that have plans are written.
    """

    def __init__(self, spec: Spec, dialect: Dialect, steps: Steps | None) -> None:
        self.spec = spec
        self.dialect = dialect
        self.claim = claim_of(spec, "export")
        #: What the arithmetic is about. The spec's own domain may have other inputs.
        self.plain = spec.domain.plain
        self.has_classes = spec.outputs.table.size > 1
        self.reading = Reading(spec.domain, dialect)
        if steps and spec.domain.wired:
            self.reading = StrandReading(spec.domain, steps)
        self.recorded = [
            Recorded(self.plain.length, each.seed, *spec.domain.cell(each.output), each.value)
            for each in spec.evidence.recordings
        ]
        self.lines: list[str] = []
        #: By the number of a class: the name of its plan's function.
        self.planned: dict[int, str] = {}
        #: By the number of a class: the name of the function of `v` that gives its outputs.
        self.totals: dict[int, str] = {}
        calls = self._write_plans()
        if steps:
            self._write_totals(steps, calls)

    def _write_totals(self, steps: Steps, calls: dict[int, str]) -> None:
        for number, program in self.claim.programs.items():
            prefix = f"class{number}_" if self.has_classes else ""
            result = calls.get(number)
            if not result:
                parts = PartWriter(steps, prefix, program.tree, program.arithmetic)
                self.lines += parts.functions()
                result = parts.total()
            self.totals[number] = f"{prefix}total"
            self.lines += self.dialect.total(self.totals[number], result)

    def _write_plans(self) -> dict[int, str]:
        """Writes the classes that have plans, and returns a call for each."""
        domain, dialect = self.spec.domain, self.dialect
        if domain.wired or domain.scale_shapes or len(self.claim.programs) > dialect.most_planned:
            return {}
        try:
            functions = Functions(dialect, domain, dialect.has_strides and not is_vector(self.spec))
            arguments = ", ".join(dialect.planned_arguments(functions.terms, domain))
        except Unsupported:
            return {}
        for number in self.claim.programs:
            if program := program_of(self.spec, number):
                with suppress(Unsupported), functions.all_or_nothing():
                    if is_vector(self.spec):
                        self.planned[number] = functions.public([Regime(domain.length, domain.length, program)])
                    else:
                        self.planned[number] = functions.of_class(f"class{number}", program)
        self.lines += functions.lines
        return {number: f"{name}({arguments})" for number, name in self.planned.items()}

    @property
    def has_parts(self) -> bool:
        return len(self.planned) < len(self.claim.programs)

    def sizes(self) -> dict[str, object]:
        """The values that every template of an entry point takes. A span is the terms that share a scale."""
        rows, columns = self.spec.domain.grid
        span = self.plain.wiring.scale_spans[Direction.LEAF]
        return {"rows": rows, "length": self.plain.length, "columns": columns, "span": span}

    def kinds(self) -> list[str]:
        """Statements that leave in `row_kind` and `column_kind` where the table of classes has an output."""
        dialect, outputs = self.dialect, self.spec.outputs
        lines = []
        for variable, kinds in (("row", outputs.row_kinds), ("column", outputs.column_kinds)):
            lines.append(dialect.declare_index(f"{variable}_kind", "0", changes=True))
            for kind, span in kind_spans(kinds):
                tests = [f"{span.start} <= {variable}"] if span.start else []
                tests.append(f"{variable} < {span.stop}")
                if span.step > 1:
                    tests.append(f"{variable} % {span.step} == {span.start % span.step}")
                body = [dialect.assign(f"{variable}_kind", str(kind))]
                lines += dialect.block("if", f" {dialect.both} ".join(tests), body)
        return lines

    def exceptions(self) -> dict[Cause, str]:
        """A test for each kind of input that is excepted, in the quantities of model/replay/special_cases.py."""

        def all_of(conditions: list[Condition]) -> str:
            texts = [f"{name} {'<' if is_below else '>='} {float(limit)!r}" for name, is_below, limit in conditions]
            return texts[0] if len(texts) == 1 else f"({f' {self.dialect.both} '.join(texts)})"

        either = f" {self.dialect.either} "
        return {kind: either.join(map(all_of, self.claim.rules[kind])) for kind in self.claim.excepted}


def kind_spans(kinds: Ints) -> Iterator[tuple[int, range]]:
    """Each kind but 0, with each range of the rows or columns that are of it."""
    for kind in range(1, kinds.max() + 1):
        for span in as_ranges(np.flatnonzero(kinds == kind)):
            yield kind, span
