"""One step of a fused unit as a function of `group`, its terms: align them, cut them, add exactly, and round once.

It has only the stages that the unit has. Each term has a value, an exponent and a leaf, which is -1 for an accumulator.
"""

from fprev.export.dialect import Dialect
from fprev.model.numerics.formats import FLOAT64
from fprev.model.numerics.rounding import Mode, Rounding
from fprev.model.summation.arithmetic import Unit

#: An exponent below that of any product of narrow factors, which stands for no bound.
LOWEST = -900


class UnitWriter:
    """Writes the function of one unit. `total` is the sum so far, and `top` the exponent that it is aligned to."""

    def __init__(self, dialect: Dialect, unit: Unit) -> None:
        self._dialect = dialect
        self._unit = unit
        self._value, self._exponent, self._leaf = map(dialect.term_field, ("value", "exponent", "leaf"))

    def function(self, name: str, rounding: Rounding) -> list[str]:
        dialect = self._dialect
        unit = self._unit
        body = self._special_values() + self._first_stage() + self._late_accumulator()
        body += dialect.block("if", "total == 0.0", dialect.returning(dialect.choice("plain == 0.0", "plain", "0.0")))
        if unit.overflows_to_infinity:
            overflows = f"{dialect.helper('binade', 'total', 0)} > {rounding.format.max_exponent}"
            body += dialect.block("if", overflows, dialect.returning(f"total * {dialect.infinity}"))
        if unit.run > 1:
            dialect.needs.add("in_runs")
            body.insert(0, dialect.in_runs(unit.run))
        result = dialect.helper("round_to", "total", dialect.rounding_name(rounding))
        return dialect.define(dialect.unit_head(name), body, result)

    def _each_term(self, tests: list[str], statement: str) -> list[str]:
        """A loop that runs a statement for the terms that are not zero, and pass the tests."""
        condition = f" {self._dialect.both} ".join([f"{self._value} != 0.0", *tests])
        return self._dialect.headed(self._dialect.each_term, self._dialect.block("if", condition, statement))

    def _cut(self, value: str, top: str, bits: int, mode: Mode) -> str:
        return self._dialect.exactly(self._dialect.helper("cut", value, f"{top} - {bits}", mode.name))

    def _special_values(self) -> list[str]:
        """An ordinary sum of the terms, `plain`, gives any infinity or NaN, and the sign of a zero."""
        dialect = self._dialect
        value = self._value
        if (limit := self._unit.product_limit) is not None:
            overflows = f"{self._leaf} >= 0 {dialect.both} {dialect.helper('binade', value, LOWEST)} >= {limit}"
            value = dialect.choice(overflows, f"{value} * {dialect.infinity}", value)
        return [
            dialect.declare_sum("plain", dialect.types[FLOAT64], "-0.0"),
            *dialect.headed(dialect.each_term, [f"plain += {value}{dialect.end}"]),
            *dialect.block("if", dialect.not_finite("plain"), dialect.returning("plain")),
        ]

    def _aligned_sum(self, total: str, top: str, tests: list[str]) -> list[str]:
        """Adds up the terms that pass the tests, each cut below the largest of their exponents."""
        dialect = self._dialect
        unit = self._unit
        cut = self._cut(self._value, top, unit.alignment, unit.mode)
        return [
            dialect.declare_exponent(top, LOWEST if unit.floor is None else unit.floor),
            *self._each_term([*tests, f"{self._exponent} > {top}"], dialect.assign(top, self._exponent)),
            dialect.declare_sum(total, dialect.types[FLOAT64], dialect.exactly("0.0")),
            *self._each_term(tests, f"{total} += {cut}{dialect.end}"),
        ]

    def _first_stage(self) -> list[str]:
        dialect = self._dialect
        unit = self._unit
        tests = [f"{self._leaf} >= 0"] if unit.late else []
        if not unit.odd_even:
            return self._aligned_sum("total", "top", tests)
        halves = [self._cut(each, "top", unit.alignment, unit.odd_even) for each in ("total", "odd")]
        return [
            *self._aligned_sum("total", "top", [*tests, f"{self._leaf} % 2 == 0"]),
            *self._aligned_sum("odd", "odd_top", [*tests, f"{self._leaf} % 2 != 0"]),
            *dialect.block("if", "odd_top > top", dialect.assign("top", "odd_top")),
            dialect.assign("total", " + ".join(halves)),
        ]

    def _late_accumulator(self) -> list[str]:
        if not (late := self._unit.late):
            return []
        dialect = self._dialect
        tests = [f"{self._leaf} < 0"]
        lines = self._each_term([*tests, f"{self._exponent} > top"], dialect.assign("top", self._exponent))
        lines.append(dialect.assign("total", self._cut("total", "top", late.sum_bits, late.mode)))
        if late.drops_beyond is not None:
            tests.append(f"top - {self._exponent} <= {late.drops_beyond}")
        cut = self._cut(self._value, "top", late.accumulator_bits, late.mode)
        return lines + self._each_term(tests, f"total += {cut}{dialect.end}")
