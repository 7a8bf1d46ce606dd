"""A sum within a formula, as a function that gathers each output's terms, and adds them as a plain spec does."""

from collections.abc import Sequence

from fprev.export.dialect import Expr, Unsupported
from fprev.export.functions.routines import RoutineWriter
from fprev.export.indexing import Indexing
from fprev.export.lowering import classifying, writable_plans
from fprev.export.parts import PartWriter
from fprev.export.plan_functions import PlanWriter
from fprev.export.step_writer import StepWriter
from fprev.model.functions.routine import ValueKind
from fprev.model.plans.plan import Regime
from fprev.model.problem.domain import Domain
from fprev.model.replay.claim import Claim


class SumWriter:
    """Writes the sums of one file."""

    def __init__(self, routines: RoutineWriter) -> None:
        self._routines = routines
        self._dialect = routines.dialect
        self._spelling = routines.spelling
        self._writers: dict[object, tuple[StepWriter, PlanWriter]] = {}
        #: The one type of the terms and biases that are read through `v`, if any are.
        self.kind_in_v: ValueKind | None = None

    def call(self, claim: Claim, arguments: Sequence[str], result: str) -> str:
        """The statement that fills the array ``result``."""
        lent = [*map(self._spelling.lent, arguments), self._spelling.lent_for_writing(result)]
        return f"{self._define(claim)}({', '.join(lent)}){self._dialect.end}"

    def by_rule(self, domain: Domain, regimes: Sequence[Regime], arguments: Sequence[str]) -> str:
        """An expression for the sum of `n` terms."""
        function = self._writers_for(domain.one_output(domain.length))[1].public(regimes)
        lent = list(map(self._spelling.lent, arguments))
        return function.called([*lent, "n"] if self._spelling.passes_lengths else lent).text

    def _writers_for(self, domain: Domain) -> tuple[StepWriter, PlanWriter]:
        """Sums of the same dtypes share these, and so share the functions of equal plans."""
        key = domain.plain.dtypes, domain.factors, domain.result
        if key not in self._writers:
            steps = StepWriter(self._dialect, domain.plain)
            self._writers[key] = steps, PlanWriter(steps)
        return self._writers[key]

    def _define(self, claim: Claim) -> str:
        dialect, spelling, domain = self._dialect, self._spelling, claim.domain
        if domain.scale_shapes:
            raise Unsupported("scale operands within a function")
        name = dialect.unique("sum")
        indexing = Indexing(domain, self._writers_for(domain)[0])
        factors = dict(zip("xy", indexing.factors(), strict=False))
        result = ValueKind.holding(domain.result)
        totals, reads_v = self._totals(claim, name)

        gathering = [dialect.assign(f"{factor}[k]", value.text) for factor, value in factors.items()]
        each_output = dialect.counted("k", domain.length, gathering)
        if reads_v:
            self._note_kinds_in_v({ValueKind.holding(each) for each in domain.plain.dtypes})
            each_output.append(self._routines.using(spelling.inputs("x", list(factors)[-1], indexing.bias())))
        if len(totals) > 1:
            each_output += classifying(dialect, claim.outputs)
        for number, total in totals.items():
            store = dialect.assign(f"result[{indexing.index('outputs')}]", dialect.passed(total, result.as_format))
            each_output += dialect.block("if", f"number == {number}", store) if len(totals) > 1 else [store]

        rows, columns = domain.grid
        body = [self._new_array(factor, value, domain.length) for factor, value in factors.items()]
        body += dialect.counted("row", rows, dialect.counted("column", columns, each_output))
        body += map(spelling.freeing, factors) if spelling.freeing else ()
        operands = zip(domain.operand_names, domain.dtypes, strict=True)
        parameters = [spelling.array(own, dialect.types[dialect.array_type(it, domain)]) for own, it in operands]
        parameters.append(spelling.filled_array("result", spelling.types[result]))
        dialect.lines += [*dialect.headed(spelling.procedure(name, ", ".join(parameters)), body), *dialect.gap]
        return name

    def _new_array(self, name: str, element: Expr, size: int) -> str:
        return self._routines.using(self._spelling.new_array(name, self._dialect.types[element.kind], size))

    def _totals(self, claim: Claim, name: str) -> tuple[dict[int, Expr], bool]:
        """The result of each class, from the terms in `x` and `y`; and whether any of those reads `v`."""
        steps, plans = self._writers_for(claim.domain)
        planned = writable_plans(claim, self._dialect)
        arguments = [self._spelling.lent(each) for each in plans.terms.names]
        if self._spelling.passes_lengths:
            arguments.append(str(claim.domain.length))
        totals = {}
        for number, own in claim.programs.items():
            if number in planned:
                root = steps.finished(plans.total(planned[number], arguments), own.arithmetic.finish)
            else:
                parts = PartWriter(steps, f"{name}_class{number}_", own.tree, own.arithmetic)
                root = steps.finished(parts.root, own.arithmetic.finish)
            totals[number] = root
        return totals, bool(claim.domain.bias) or len(planned) < len(totals)

    def _note_kinds_in_v(self, kinds: set[ValueKind]) -> None:
        if len(kinds | {self.kind_in_v} - {None}) > 1:
            raise Unsupported("irregular sums of both float32 and float64 in one function")
        (self.kind_in_v,) = kinds
