"""A function for each part of a plan."""

from collections.abc import Sequence

from fprev.export.dialect import Expr, Signature, Summands, Unsupported
from fprev.export.operations import changes_nothing
from fprev.export.plan_loops import LoopWriter, holding
from fprev.export.step_writer import StepWriter
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.plan import (
    BiasPlace,
    Blocks,
    Cases,
    Half,
    Halves,
    Loop,
    Plan,
    PlanProgram,
    Regime,
    Shared,
    Sized,
)


class PlanWriter:
    """Writes the functions of the plans in one file. A plan that stands twice is written once."""

    def __init__(self, math: StepWriter, are_arrays: bool = True) -> None:
        domain = math.domain
        if len(set(domain.factor_dtypes)) > 1:
            raise Unsupported("factors of two dtypes")
        self._math = math
        self._dialect = math.dialect
        self.terms = Summands(("x", "y")[: domain.factors], Rounding(domain.dtypes[0]), None, are_arrays)
        self._written: dict[object, Expr] = {}  #: each function's name and result

    def public(self, regimes: Sequence[Regime]) -> Expr:
        """Writes `fprev_sum` or `fprev_dot`, and returns its name and its type."""
        dialect = self._dialect
        domain = self._math.domain
        function = dialect.typed(dialect.unique(f"fprev_{domain.op}"), Rounding(domain.result))
        results = []
        for _, _, program in regimes:
            total = self.total(program, dialect.arguments(self.terms))
            results.append(self._math.finished(total, program.finish, program.divides_by_length))
        body = dialect.refusal(regimes[0].first, regimes[-1].last).splitlines()
        for regime, result in zip(regimes[:-1], results, strict=False):
            body += self._up_to(regime.last, result, function)
        signature = Signature(function.text, self.terms, None, function.kind, is_public=True)
        dialect.lines += dialect.function(signature, body, dialect.passed(results[-1], function.kind))
        return function

    def total(self, program: PlanProgram, arguments: list[str]) -> Expr:
        """The sum of the terms that these arguments give, and of any bias in `v`."""
        terms = self.terms._replace(factor=program.factor)
        # Adding -0 changes nothing. The sign does not matter if the finish adds +0.
        zero = 0.0 if program.from_zero or program.finish.plus_zero else -0.0
        if not program.bias:
            return self._call(program.plan, terms, zero, arguments)
        place, adder = program.bias
        bias = self._math.rounded(self._math.bias(), program.factor) if program.factor else self._math.bias()
        if place is BiasPlace.START:
            return self._call(program.plan, terms, zero, arguments, bias)
        return self._sum(self._call(program.plan, terms, zero, arguments), bias, adder)

    def _sum(self, a: Expr, b: Expr, adder: Rounding | None) -> Expr:
        return self._math.add(a, b, holding(adder, a, b))

    def _up_to(self, limit: int, result: Expr, function: Expr) -> list[str]:
        """The statement that returns a function's result for up to so many terms."""
        dialect = self._dialect
        return dialect.block("if", f"n <= {limit}", dialect.returning(dialect.passed(result, function.kind)))

    def _call(self, plan: Plan, terms: Summands, zero: float, arguments: list[str], start: Expr | None = None) -> Expr:
        """A call of the plan's function, which is written if it is new. It may begin its sum as ``start``."""
        parameter = self._dialect.typed("c", start.rounding) if start else None
        key = plan, terms, repr(zero), parameter
        if key not in self._written:
            self._written[key] = self._function(plan, terms, zero, parameter)
        if start and parameter:
            arguments = [*arguments, self._dialect.passed(start, parameter.kind)]
        return self._written[key].called(arguments)

    def _function(self, plan: Plan, terms: Summands, zero: float, start: Expr | None) -> Expr:
        match plan:
            case Loop():
                name = self._dialect.unique("sum_in_order" if plan.is_chain else "sum_in_lanes")
                body, total = LoopWriter(self._math, terms, zero).body(plan, start)
            case Blocks():
                name = self._dialect.unique("sum_in_blocks")
                body, total = self._blocks(plan, terms, zero, start)
            case Halves():
                name = self._dialect.unique("sum_by_halves")
                body, total = self._halves(plan, terms, zero, name)
            case Cases():
                name = self._dialect.unique("sum_by_length")
                body, total = self._cases(plan, terms, zero)
            case _:
                raise Unsupported("terms out of index order")
        function = self._dialect.typed(name, total.rounding)
        signature = Signature(name, terms, start.kind if start else None, function.kind)
        self._dialect.lines += self._dialect.function(signature, body, self._dialect.passed(total, function.kind))
        return function

    def _halves(self, plan: Halves, terms: Summands, zero: float, name: str) -> tuple[list[str], Expr]:
        dialect = self._dialect
        granule = plan.granule
        whole = self._call(plan.inner, terms, zero, dialect.arguments(terms))
        itself = dialect.typed(name, holding(plan.adder, whole))
        body = self._up_to(plan.above, whole, itself)
        if plan.half is Half.POWER:
            body.append(dialect.declare_counter("half", granule))
            body += dialect.block("while", "2 * half < n", f"half *= 2{dialect.end}")
        else:
            body.append(dialect.declare_index("half", self._share(2, granule, plan.half is Half.UP)))
        first = itself.called(dialect.arguments(terms, end="half"))
        second = itself.called(dialect.arguments(terms, start="half"))
        return body, self._sum(first, second, plan.adder)

    def _share(self, parts: int, granule: int, rounds_up: bool) -> str:
        """The size of one of so many equal parts, as a multiple of the granule."""
        step = parts * granule
        share = f"{f'(n + {step - 1})' if rounds_up else 'n'} {self._dialect.divide} {step}"
        return f"{share} * {granule}" if granule > 1 else share

    def _cases(self, plan: Cases, terms: Summands, zero: float) -> tuple[list[str], Expr]:
        values = [self._call(each, terms, zero, self._dialect.arguments(terms)) for each in plan.plans]
        widest = next((a for a in values if all(changes_nothing(a.rounding, b.rounding) for b in values)), None)
        if not widest:
            raise Unsupported("blocks in formats of which none holds the others")
        body = []
        for limit, value in zip(plan.limits, values, strict=False):
            body += self._up_to(limit, value, widest)
        return body, values[-1]._replace(rounding=widest.rounding)

    def _blocks(self, plan: Blocks, terms: Summands, zero: float, start: Expr | None) -> tuple[list[str], Expr]:
        dialect = self._dialect
        cut = plan.cut
        outer = plan.outer
        block = self._call(plan.inner, terms, zero, dialect.arguments(terms, "i", "end"))
        if isinstance(outer, Loop) and outer.is_chain and len({each.adder for each in outer.takes}) == 1:
            adder = outer.takes[0].adder
            total = dialect.typed("total", holding(adder, start) if start else holding(adder))
            before = [dialect.declare(total, start, zero)]
            line = dialect.store(total, self._sum(total, block, adder))
            after: list[str] = []
        else:
            total = self._call(outer, Summands(("x",), block.rounding), zero, [dialect.borrowed("totals")], start)
            most = f"n {dialect.divide} {min(cut.sizes)} + 2" if isinstance(cut, Sized) else str(cut.parts)
            before, line, after = dialect.collecting(block, most, total)
        loop = dialect.block("while", "i < n", *self._end_of_a_block(cut), line, dialect.assign("i", "end"))
        return [*before, dialect.declare_counter("i", 0), *loop, *after], total._replace(text="total")

    def _end_of_a_block(self, cut: Sized | Shared) -> list[str]:
        """The statements that leave in `end` the term after the block that starts at `i`."""
        dialect = self._dialect
        lines = []
        if isinstance(cut, Shared):
            size = self._share(cut.parts, cut.granule, rounds_up=True)
        else:
            *firsts, usual = cut.sizes
            exceptions = {sum(firsts[:at]): str(size) for at, size in enumerate(firsts)}
            if cut.centred:
                exceptions[0] = f"{usual} - ({usual} - n % {usual}) % {usual} {dialect.divide} 2"
            size = "size" if exceptions else str(usual)
            lines += [dialect.declare_counter("size", usual)] if exceptions else []
            for start, own in exceptions.items():
                lines += dialect.block("if", f"i == {start}", dialect.assign("size", own))
        return [*lines, dialect.declare_index("end", dialect.least("n", f"i + {size}"))]
