"""A function for each part of a plan."""

from collections.abc import Sequence
from dataclasses import replace

from fprev.export.plans.arithmetic import Expressions, holding
from fprev.export.plans.dialect import Dialect, Terms, Unsupported, Value, changes_nothing, type_of
from fprev.export.plans.loops import LoopWriter
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.plan import BiasPlace, Blocks, Cases, Half, Halves, Loop, Plan, Program, Shared, Sized
from fprev.model.problem.domain import Domain
from fprev.model.rules.rule import Regime


class Functions:
    def __init__(self, dialect: Dialect, domain: Domain, has_strides: bool = False) -> None:
        if len(set(domain.factor_dtypes)) > 1:
            raise Unsupported("factors of two dtypes")
        self._dialect, self._domain, self._math = dialect, domain, Expressions(dialect)
        self.terms = Terms(("x", "y")[: domain.factors], Rounding(domain.dtypes[0]), None, has_strides)
        self.lines: list[str] = []
        self._written: dict[object, tuple[str, Rounding]] = {}
        self._names: list[str] = []

    def public(self, regimes: Sequence[Regime]) -> None:
        """`fprev_sum` or `fprev_dot`."""
        dialect = self._dialect
        body = dialect.refusal(regimes[0].first, regimes[-1].last)
        for regime in regimes:
            line = dialect.returning(self.result(regime.program).text)
            body += [line] if regime is regimes[-1] else dialect.block("if", f"n <= {regime.last}", [line])
        self._define(f"fprev_{self._domain.op}", self.terms, None, Rounding(self._domain.result), body)

    def of_class(self, name: str, program: Program) -> None:
        """For one output of a product. Any bias is its last argument."""
        bias = Rounding(self._domain.dtypes[-1]) if program.bias else None
        body = [self._dialect.returning(self.result(program).text)]
        self._define(name, self.terms, bias, Rounding(self._domain.result), body)

    def result(self, program: Program) -> Value:
        terms = replace(self.terms, factor=program.factor)
        # Adding -0 changes nothing. The sign does not matter if the finish adds +0.
        zero = 0.0 if program.from_zero or program.finish.plus_zero else -0.0
        place, adder = program.bias or (None, None)
        bias = self._math.element("c", replace(terms, elements=Rounding(self._domain.dtypes[-1]))) if place else None
        total = self._call(program.plan, terms, zero, "0", "n", bias if place is BiasPlace.START else None)
        if bias and place is BiasPlace.END:
            total = self._math.add(total, bias, adder)
        return self._math.finished(total, program)

    def _define(self, name: str, terms: Terms, extra: Rounding | None, returns: Rounding, body: list[str]) -> None:
        self.lines += self._dialect.function(name, terms, type_of(extra) if extra else None, type_of(returns), body)

    def _call(self, plan: Plan, terms: Terms, zero: float, start: str, end: str, first: Value | None = None) -> Value:
        name, rounding = self._function(plan, terms, zero, first.rounding if first else None)
        return Value(self._dialect.call(name, terms, start, end, first.text if first else None), rounding)

    def _function(self, plan: Plan, terms: Terms, zero: float, extra: Rounding | None) -> tuple[str, Rounding]:
        """``extra`` is that of a value which starts the sum."""
        if (key := (plan, terms, str(zero), extra)) in self._written:
            return self._written[key]
        start = Value("c", extra) if extra else None
        match plan:
            case Loop():
                name = self._named("in_order" if plan.is_chain else "in_lanes")
                body, total = LoopWriter(self._dialect, terms, zero).body(plan, start)
            case Blocks():
                name = self._named("in_blocks")
                body, total = self._blocks(plan, terms, zero, start)
            case Halves():
                body, total = self._halves(plan, terms, zero, name := self._named("by_halves"))
            case Cases():
                name = self._named("by_length")
                body, total = self._cases(plan, terms, zero)
            case _:
                raise Unsupported("terms out of index order")
        self._define(name, terms, extra, total.rounding, [*body, self._dialect.returning(total.text)])
        return self._written.setdefault(key, (name, total.rounding))

    def _named(self, name: str) -> str:
        self._names.append(name)
        return f"sum_{name}{self._names.count(name) if self._names.count(name) > 1 else ''}"

    def _halves(self, plan: Halves, terms: Terms, zero: float, name: str) -> tuple[list[str], Value]:
        dialect, granule = self._dialect, plan.granule
        inner = self._call(plan.inner, terms, zero, "0", "n")
        adder = holding(plan.adder, inner)
        body = dialect.block("if", f"n <= {plan.above}", [dialect.returning(dialect.held_as(inner, type_of(adder)))])
        if plan.half is Half.POWER:
            body.append(dialect.declare_index("half", str(granule), changes=True))
            body += dialect.block("while", "2 * half < n", [f"half *= 2{dialect.end}"])
        else:
            rounded = "n" if plan.half is Half.DOWN else f"(n + {2 * granule - 1})"
            times = f" * {granule}" * (granule > 1)
            body.append(dialect.declare_index("half", f"{rounded} {dialect.divide} {2 * granule}{times}"))
        a, b = (Value(dialect.call(name, terms, *ends), adder) for ends in (("0", "half"), ("half", "n")))
        return body, self._math.add(a, b, adder)

    def _cases(self, plan: Cases, terms: Terms, zero: float) -> tuple[list[str], Value]:
        values = [self._call(each, terms, zero, "0", "n") for each in plan.plans]
        roundings = [each.rounding for each in values]
        if not (widest := next((a for a in roundings if all(changes_nothing(a, b) for b in roundings)), None)):
            raise Unsupported("blocks in formats of which none holds the others")
        *texts, last = (self._dialect.held_as(each, type_of(widest)) for each in values)
        body = []
        for limit, text in zip(plan.limits, texts, strict=True):
            body += self._dialect.block("if", f"n <= {limit}", [self._dialect.returning(text)])
        return body, Value(last, widest)

    def _blocks(self, plan: Blocks, terms: Terms, zero: float, start: Value | None) -> tuple[list[str], Value]:
        dialect, outer = self._dialect, plan.outer
        block = self._call(plan.inner, terms, zero, "i", "end")
        adders = {each.adder for each in outer.takes} if isinstance(outer, Loop) and outer.is_chain else set()
        if len(adders) == 1 and (adder := adders.pop()):
            total = Value("total[0]" if dialect.has_vectors else "total", adder)
            if start:
                holding(adder, start)
            first = self._math.rounded(start, adder).text if start else dialect.literal(zero, type_of(adder))
            before, after = dialect.declare_sums("total", type_of(adder), 1, first), list[str]()
            line = f"{total.text} = {self._math.add(total, block, adder).text}{dialect.end}"
        else:
            totals = Terms(("x",), block.rounding)
            name, rounding = self._function(outer, totals, zero, start.rounding if start else None)
            most = (
                f"n {dialect.divide} {min(plan.cut.sizes)} + 2" if isinstance(plan.cut, Sized) else str(plan.cut.parts)
            )
            call = f"{name}({{}}{f', {start.text}' if start else ''})"
            before, pattern, after = dialect.collecting(type_of(block.rounding), most, call, type_of(rounding))
            total, line = Value("total", rounding), pattern.format(block.text)
        loop = [*self._end_of_a_block(plan.cut), line, f"i = end{dialect.end}"]
        before.append(dialect.declare_index("i", "0", changes=True))
        return [*before, *dialect.block("while", "i < n", loop), *after], total

    def _end_of_a_block(self, cut: Sized | Shared) -> list[str]:
        dialect = self._dialect
        if isinstance(cut, Shared):
            step = cut.parts * cut.granule
            size = f"(n + {step - 1}) {dialect.divide} {step}" + f" * {cut.granule}" * (cut.granule > 1)
            return [dialect.declare_index("end", dialect.least("n", f"i + {size}"))]
        *firsts, last = cut.sizes
        others = {sum(firsts[:at]): str(size) for at, size in enumerate(firsts)}
        if cut.centred:
            others[0] = f"{last} - ({last} - n % {last}) % {last} {dialect.divide} 2"
        lines = [dialect.declare_index("size", str(last), changes=True)] * bool(others)
        for start, size in others.items():
            lines += dialect.block("if", f"i == {start}", [f"size = {size}{dialect.end}"])
        return [*lines, dialect.declare_index("end", dialect.least("n", f"i + {'size' if others else last}"))]
