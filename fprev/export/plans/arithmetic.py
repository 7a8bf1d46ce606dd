"""Each step as an expression: the language's own operation wherever that is its arithmetic."""

from dataclasses import replace

import numpy as np

from fprev.export.dialect import Dialect, Expr, Summands, Unsupported, changes_nothing, is_native, type_of
from fprev.model.numerics.formats import FLOAT32, FLOAT64
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.plan import Program, Take
from fprev.model.summation.arithmetic import Scaling


def holding(adder: Rounding | None, *operands: Expr) -> Rounding:
    """The adder, if it passes each operand unchanged. It must, since the other may be an empty sum."""
    if not (adder and all(changes_nothing(adder, each.rounding) for each in operands)):
        raise Unsupported("an addition that is narrower than its operands")
    return adder


class PlanSteps:
    """Writes the arithmetic of plans in one dialect."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def rounded(self, value: Expr, rounding: Rounding) -> Expr:
        dialect, kind = self._dialect, type_of(rounding)
        if changes_nothing(rounding, value.rounding) or is_native(rounding):
            return dialect.held_as(value, kind)._replace(rounding=rounding)
        return dialect.emulated("round_to", [value], rounding)

    def _operation(self, a: Expr, operator: str, b: Expr, rounding: Rounding) -> Expr:
        """Float64 has so many bits to spare that rounding narrower operands' result twice is like rounding once."""
        kinds = {type_of(a.rounding), type_of(b.rounding)}
        if FLOAT64 in kinds and not (rounding.format == FLOAT64 and (operator == "+" or is_native(rounding))):
            raise Unsupported(f"a float64 operation that is rounded to {rounding.format}, or flushed")
        kind = type_of(rounding) if is_native(rounding) else FLOAT64
        left, right = (self._dialect.held_as(each, kind) for each in (a, b))
        result = self._dialect.operation(left.text if operator == "+" else left.enclosed, operator, right.text, kind)
        return self.rounded(result, rounding)

    def add(self, a: Expr, b: Expr, adder: Rounding | None) -> Expr:
        return self._operation(a, "+", b, holding(adder, a, b))

    def element(self, text: str, terms: Summands) -> Expr:
        value = Expr(text, terms.elements)
        return self.rounded(value, terms.factor) if terms.factor else value

    def term(self, take: Take, terms: Summands, index: str) -> Expr | None:
        """None if it is a product that is fused."""
        x, *others = self._factors(terms, index)
        if not others:
            return x
        return self._operation(x, "*", others[0], take.product) if take.product else None

    def _factors(self, terms: Summands, index: str) -> list[Expr]:
        return [self.element(self._dialect.element(terms, name, index), terms) for name in terms.names]

    def add_term(self, running: Expr, take: Take, terms: Summands, index: str) -> Expr:
        if term := self.term(take, terms, index):
            return self.add(running, term, take.adder)
        x, y = self._factors(terms, index)
        adder = holding(take.adder, running)
        if is_native(adder) and type_of(adder) == type_of(x.rounding):
            return Expr(self._dialect.fma(x.text, y.text, running.text, type_of(adder)), adder)
        if type_of(x.rounding) == FLOAT64:
            raise Unsupported("a fused float64 product that is narrowed or flushed")
        exact = self._operation(x, "*", y, Rounding(FLOAT64))
        if type_of(adder) == FLOAT64:
            return self.add(running, exact, adder)
        return self._dialect.emulated("add_to", [running, exact], adder)

    def _plus_zero(self, value: Expr) -> Expr:
        kind = type_of(value.rounding)
        return Expr(f"{value.text} + {self._dialect.literal(0.0, kind)}", value.rounding, is_compound=True)

    def finished(self, total: Expr, program: Program) -> Expr:
        dialect, finish = self._dialect, program.finish
        roundings = list(finish.roundings)
        if finish.plus_zero:
            total = self._plus_zero(total)
        if finish.scaling is not Scaling.NONE:
            is_narrow = type_of(total.rounding) == FLOAT32 and float(np.float32(finish.constant)) == finish.constant
            kind = FLOAT32 if is_narrow else FLOAT64
            by = dialect.literal(finish.constant, kind)
            if program.divides_by_length:
                by = dialect.length(dialect.types[kind])
            operator = "/" if finish.scaling is Scaling.DIVIDE else "*"
            total = self._operation(total, operator, Expr(by, Rounding(kind)), roundings.pop(0))
        for rounding in roundings:
            total = self._plus_zero(total) if rounding.plus_zero else total
            total = self.rounded(total, replace(rounding, plus_zero=False))
        return total
