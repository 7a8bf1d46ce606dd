"""A function for each part of a plan."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace

from fprev.export.dialect import Dialect, Expr, Signature, Summands, Unsupported, changes_nothing, type_of
from fprev.export.plans.arithmetic import PlanSteps, holding
from fprev.export.plans.loops import LoopWriter
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.plan import BiasPlace, Blocks, Cases, Half, Halves, Loop, Plan, Program, Shared, Sized
from fprev.model.problem.domain import Domain
from fprev.model.rules.rule import Regime


class Functions:
    """The functions of the plans in one file. A plan that stands twice is written once."""

    def __init__(self, dialect: Dialect, domain: Domain, has_strides: bool = False) -> None:
        if len(set(domain.factor_dtypes)) > 1:
            raise Unsupported("factors of two dtypes")
        self._dialect = dialect
        self._domain = domain
        self._math = PlanSteps(dialect)
        self.terms = Summands(("x", "y")[: domain.factors], Rounding(domain.dtypes[0]), None, has_strides)
        self.lines: list[str] = []
        self._written: dict[object, tuple[str, Rounding]] = {}
        self._names: list[str] = []

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Takes back what was written within it, if that ends in a refusal."""
        dialect = self._dialect
        before = copy(self.lines), copy(self._written), copy(self._names), copy(dialect.needs), copy(dialect.roundings)
        try:
            yield
        except Unsupported:
            self.lines, self._written, self._names, dialect.needs, dialect.roundings = before
            raise

    def public(self, regimes: Sequence[Regime]) -> str:
        """Writes `fprev_sum` or `fprev_dot`, and returns its name."""
        dialect, name = self._dialect, f"fprev_{self._domain.op}"
        *earlier, last = regimes
        body = dialect.refusal(regimes[0].first, last.last).splitlines()
        for regime in earlier:
            body += dialect.block("if", f"n <= {regime.last}", [dialect.returning(self._result(regime.program).text)])
        result = self._result(last.program)
        returns = type_of(Rounding(self._domain.result))
        self._define(Signature(name, self.terms, None, returns, is_public=True), body, result)
        return name

    def of_class(self, name: str, program: Program) -> str:
        """Writes the function for one output of a product, and returns its name. Any bias is its last argument."""
        bias = type_of(Rounding(self._domain.dtypes[-1])) if program.bias else None
        returns = type_of(Rounding(self._domain.result))
        signature = Signature(name, self.terms, bias, returns, uses_length=program.divides_by_length)
        self._define(signature, [], self._result(program))
        return name

    def _result(self, program: Program) -> Expr:
        terms = replace(self.terms, factor=program.factor)
        # Adding -0 changes nothing. The sign does not matter if the finish adds +0.
        zero = 0.0 if program.from_zero or program.finish.plus_zero else -0.0
        place, adder = program.bias or (None, None)
        bias = self._math.element("c", replace(terms, elements=Rounding(self._domain.dtypes[-1]))) if place else None
        total = self._call(program.plan, terms, zero, bias if place is BiasPlace.START else None)
        if bias and place is BiasPlace.END:
            total = self._math.add(total, bias, adder)
        return self._math.finished(total, program)

    def _define(self, signature: Signature, body: list[str], result: Expr) -> None:
        self.lines += self._dialect.function(signature, body, result.text)

    def _call(
        self, plan: Plan, terms: Summands, zero: float, first: Expr | None = None, is_block: bool = False
    ) -> Expr:
        """The plan's sum of all the terms, or of the block from `i` to `end`. It may start from ``first``."""
        name, rounding = self._function(plan, terms, zero, first.rounding if first else None)
        start, end = ("i", "end") if is_block else ("", "")
        return Expr(self._dialect.call(name, terms, start, end, [first.text] if first else []), rounding)

    def _function(self, plan: Plan, terms: Summands, zero: float, extra: Rounding | None) -> tuple[str, Rounding]:
        """The name of a plan's function, and its result's rounding. ``extra`` is that of a value to start from."""
        if (key := (plan, terms, str(zero), extra)) in self._written:
            return self._written[key]
        start = Expr("c", extra) if extra else None
        match plan:
            case Loop():
                name = self._named("in_order" if plan.is_chain else "in_lanes")
                body, total = LoopWriter(self._dialect, terms, zero).body(plan, start)
            case Blocks():
                name = self._named("in_blocks")
                body, total = self._blocks(plan, terms, zero, start)
            case Halves():
                name = self._named("by_halves")
                body, total = self._halves(plan, terms, zero, name)
            case Cases():
                name = self._named("by_length")
                body, total = self._cases(plan, terms, zero)
            case _:
                raise Unsupported("terms out of index order")
        kind = type_of(extra) if extra else None
        self._define(Signature(name, terms, kind, type_of(total.rounding)), body, total)
        return self._written.setdefault(key, (name, total.rounding))

    def _named(self, name: str) -> str:
        self._names.append(name)
        return f"sum_{name}{self._names.count(name) if self._names.count(name) > 1 else ''}"

    def _halves(self, plan: Halves, terms: Summands, zero: float, name: str) -> tuple[list[str], Expr]:
        dialect, granule = self._dialect, plan.granule
        inner = self._call(plan.inner, terms, zero)
        adder = holding(plan.adder, inner)
        whole = dialect.held_as(inner, type_of(adder))
        body = dialect.block("if", f"n <= {plan.above}", [dialect.returning(whole.text)])
        if plan.half is Half.POWER:
            body.append(dialect.declare_counter("half", granule))
            body += dialect.block("while", "2 * half < n", [f"half *= 2{dialect.end}"])
        else:
            rounded = "n" if plan.half is Half.DOWN else f"(n + {2 * granule - 1})"
            times = f" * {granule}" if granule > 1 else ""
            body.append(dialect.declare_index("half", f"{rounded} {dialect.divide} {2 * granule}{times}"))
        a, b = (Expr(dialect.call(name, terms, *ends), adder) for ends in (("", "half"), ("half", "")))
        return body, self._math.add(a, b, adder)

    def _cases(self, plan: Cases, terms: Summands, zero: float) -> tuple[list[str], Expr]:
        values = [self._call(each, terms, zero) for each in plan.plans]
        roundings = [each.rounding for each in values]
        if not (widest := next((a for a in roundings if all(changes_nothing(a, b) for b in roundings)), None)):
            raise Unsupported("blocks in formats of which none holds the others")
        *earlier, last = (self._dialect.held_as(each, type_of(widest)) for each in values)
        body = []
        for limit, value in zip(plan.limits, earlier, strict=True):
            body += self._dialect.block("if", f"n <= {limit}", [self._dialect.returning(value.text)])
        return body, last._replace(rounding=widest)

    def _blocks(self, plan: Blocks, terms: Summands, zero: float, start: Expr | None) -> tuple[list[str], Expr]:
        dialect, cut, outer = self._dialect, plan.cut, plan.outer
        block = self._call(plan.inner, terms, zero, is_block=True)
        adders = {each.adder for each in outer.takes} if isinstance(outer, Loop) and outer.is_chain else set()
        if len(adders) == 1 and (adder := adders.pop()):
            total = Expr("total[0]" if dialect.has_vectors else "total", adder)
            if start:
                holding(adder, start)
            first = self._math.rounded(start, adder).text if start else dialect.literal(zero, type_of(adder))
            before = [dialect.declare_sum("total", dialect.types[type_of(adder)], first)]
            line = dialect.assign(total.text, self._math.add(total, block, adder).text)
            after: list[str] = []
        else:
            totals = Summands(("x",), block.rounding)
            name, rounding = self._function(outer, totals, zero, start.rounding if start else None)
            most = f"n {dialect.divide} {min(cut.sizes)} + 2" if isinstance(cut, Sized) else str(cut.parts)
            extra = [start.text] if start else []
            before, line, after = dialect.collecting(block, most, name, extra, type_of(rounding))
            total = Expr("total", rounding)
        loop = [*self._end_of_a_block(cut), line, dialect.assign("i", "end")]
        before.append(dialect.declare_counter("i", 0))
        return [*before, *dialect.block("while", "i < n", loop), *after], total

    def _end_of_a_block(self, cut: Sized | Shared) -> list[str]:
        dialect = self._dialect
        if isinstance(cut, Shared):
            step = cut.parts * cut.granule
            size = f"(n + {step - 1}) {dialect.divide} {step}" + (f" * {cut.granule}" if cut.granule > 1 else "")
            return [dialect.declare_index("end", dialect.least("n", f"i + {size}"))]
        *firsts, last = cut.sizes
        others = {sum(firsts[:at]): str(size) for at, size in enumerate(firsts)}
        if cut.centred:
            others[0] = f"{last} - ({last} - n % {last}) % {last} {dialect.divide} 2"
        lines = [dialect.declare_counter("size", last)] if others else []
        for start, size in others.items():
            lines += dialect.block("if", f"i == {start}", [dialect.assign("size", size)])
        return [*lines, dialect.declare_index("end", dialect.least("n", f"i + {'size' if others else last}"))]
