"""What a spec's steps and its finish mean, in terms of rounded operations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fprev.export.dialect import Dialect, Expr
from fprev.export.fused_units import LOWEST, UnitWriter
from fprev.export.map_factors import factors_of
from fprev.export.operations import Operations, Product
from fprev.model.numerics.formats import FLOAT32, FLOAT64
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Carry, Finish, Multiplier, Scale, Scaling, Step, Unit

_NO_INDEX = -1  # what an accumulator has in place of a leaf


class Leaf(NamedTuple):
    """A term or the bias, before it is written: its parent may fuse it."""

    step: Step
    number: str  #: an expression
    is_bias: bool = False


class StepWriter(Operations):
    """Writes the steps of a plain sum or product, whose inputs are in `v`."""

    def __init__(self, dialect: Dialect, domain: Domain) -> None:
        super().__init__(dialect)
        self.domain = domain
        self._units: dict[tuple[Unit, Rounding], str] = {}  #: the name of each one's function

    def bias(self) -> Expr:
        return self.dialect.typed(self.dialect.field("bias"), Rounding(self.domain.dtypes[-1]))

    def _scales_at(self, index: str) -> list[Expr]:
        """The two scale operands of a leaf's block."""
        texts = [self.dialect.leaf_input(name, index) for name in ("scale_a", "scale_b")]
        return [self.dialect.typed(each, Rounding(self.domain.scale_format)) for each in texts]

    def elements(self, index: str) -> list[Expr]:
        named = zip("xy", self.domain.factor_dtypes, strict=False)
        return [self.dialect.typed(self.dialect.leaf_input(name, index), Rounding(it)) for name, it in named]

    def _factors(self, leaf: Leaf) -> list[Expr]:
        """A leaf's elements, each after its own scales and its rounding."""
        factors = []
        for which, element in enumerate([self.bias()] if leaf.is_bias else self.elements(leaf.number)):
            scaled = self._scaled(element, leaf.step.scales_of(which), leaf.number)
            factors.append(self.rounded(scaled, *leaf.step.factors[which : which + 1]))
        return factors

    def _block_scales(self, leaf: Leaf) -> list[Expr]:
        """The scales of a block-scaled dtype, which are part of each product."""
        return self._scales_at(leaf.number) if self.domain.block and not leaf.is_bias else []

    def value(self, operand: Expr | Leaf) -> Expr | Product:
        """What a parent takes from a running sum or from a leaf."""
        if isinstance(operand, Expr):
            return operand
        step = operand.step
        factors = self._factors(operand)
        value: Expr | Product = factors[0]
        for factor in factors[1:] + self._block_scales(operand):
            value = Product(self.exact(value), factor)
        if isinstance(value, Product):
            value = value._replace(zero=self._added_zero(step, self.elements(operand.number)))
        elif step.plus_zero:
            value = self.plus_zero(value)
        if step.roundings:
            value = self.rounded(value, *step.roundings)
        return self._scaled(value, step.scales_of(None), operand.number)

    def _added_zero(self, step: Step, elements: list[Expr]) -> Expr | None:
        """The zero that a kernel adds to a product: its own start, or each padded element times +0."""
        if step.plus_zero:
            return self.constant(0.0, elements[0])
        working = Rounding(self.dialect.type_of(*(each.format for each in elements)))
        padded = [element for element, rounding in zip(elements, step.factors, strict=False) if rounding.padded]
        zeros = [self.rounded(Product(each, self.constant(0.0, each)), working) for each in padded]
        if len(zeros) == 2:
            return self.add(zeros[0], zeros[1], working)
        return zeros[0] if zeros else None

    def _scaled(self, value: Expr | Product, scales: Sequence[Scale], index: str) -> Expr | Product:
        """The value after these scales. ``index`` is that of any leaf in it."""
        for scale in scales:
            unscaled = self.exact(value)
            if scale.by is Multiplier.CONSTANT:
                by = self.constant(scale.constant, unscaled)
            elif scale.by is Multiplier.BOTH:
                by = self.rounded(Product(*self._scales_at(index)), Rounding(FLOAT32))
            else:
                by = self._scales_at(index)[0 if scale.by is Multiplier.A else 1]
            value = self.divide(unscaled, by, *scale.roundings) if scale.divides else Product(unscaled, by)
            if isinstance(value, Product) and scale.roundings:
                value = self.rounded(value, *scale.roundings)
        return value

    def settled(self, total: Expr, step: Step) -> Expr:
        """A node's sum after its later roundings and its scales. All of its terms lie in the block of the leaf `i`."""
        return self.exact(self._scaled(self.rounded(total, *step.roundings[1:]), step.scales_of(None), "i"))

    def plain_sum(self, step: Step, a: Expr | Leaf, b: Expr | Leaf) -> Expr:
        return self.settled(self.add(self.value(a), self.value(b), _adder(step)), step)

    def compensated_sum(self, step: Step, a: Expr | Leaf, b: Expr | Leaf, carry: Expr) -> tuple[list[str], Expr]:
        """The statements of Kahan's addition, which update ``carry``, and then the node's value."""
        dialect = self.dialect
        rounding = step.roundings[0]
        running = self.value(a)
        term = dialect.typed("corrected", rounding)
        total = dialect.typed("total", rounding)
        taken = self.add(total, self.negated(running), rounding)
        lines = [
            dialect.declare(term, self.add(self.value(b), self.negated(carry), rounding)),
            dialect.declare(total, self.add(running, term, _adder(step))),
            dialect.store(carry, self.add(taken, self.negated(term), rounding)),
            *dialect.block("if", dialect.not_finite(carry.text), dialect.assign(carry.text, "0.0")),
        ]
        if step.carry is Carry.SETTLED:
            total = self.add(total, self.negated(carry._replace(rounding=rounding)), rounding)
        return lines, self.settled(total, step)

    def fused_term(self, step: Step, operand: Expr | Leaf) -> str:
        """A statement that puts one term in the group of a fused unit."""
        assert step.unit
        dialect = self.dialect
        value = dialect.passed(self.exact(self.value(operand)), FLOAT64)
        if isinstance(operand, Expr) or operand.is_bias:
            term = dialect.helper("term", value, step.roundings[0].format.min_exponent, _NO_INDEX)
        elif step.unit.normalises_products and step.unit.run == 1:
            term = dialect.helper("term", value, LOWEST, operand.number)
        else:
            term = dialect.helper("term_at", value, self._product_exponent(step.unit, operand), operand.number)
        return dialect.push("group", term)

    def _product_exponent(self, unit: Unit, leaf: Leaf) -> str:
        """The exponent as a unit that does not normalise its products sees it."""
        parts = [(scale, scale.format.min_exponent) for scale in self._block_scales(leaf)]
        if unit.run == 1:
            for which, factor in enumerate(self._factors(leaf)):
                roundings = [each for scale in leaf.step.scales_of(which) for each in scale.roundings]
                roundings += leaf.step.factors[which : which + 1]
                format = roundings[-1].format if roundings else self.domain.factor_dtypes[which]
                parts.append((factor, LOWEST if unit.normalises_subnormals else format.min_exponent))
        binades = [self.dialect.helper("binade", self.dialect.passed(it, FLOAT64), least) for it, least in parts]
        return " + ".join(binades) or "0"

    def fused_sum(self, step: Step, filling: list[str], width: int) -> tuple[list[str], Expr]:
        """The statements that make a group and fill it with ``width`` terms, and then the node's value."""
        assert step.unit
        dialect = self.dialect
        rounding = step.roundings[0]
        lines = dialect.group(width + step.plus_zero)
        if step.plus_zero:
            lines.append(dialect.push("group", dialect.helper("term", "0.0", 0, _NO_INDEX)))
        if (key := (step.unit, rounding)) not in self._units:
            self._units[key] = dialect.unique("fuse")
            dialect.lines += UnitWriter(dialect, step.unit).function(self._units[key], rounding)
        total = Expr(self._units[key], FLOAT64, rounding).called([dialect.borrowed("group")])
        return lines + filling, self.settled(total, step)

    def finished(self, root: Expr | Product, finish: Finish, divides_by_length: bool = False) -> Expr:
        """The result, from the root's value."""
        dialect = self.dialect
        if finish.plus_zero and isinstance(root, Product):
            root = root._replace(zero=self.constant(0.0, root.x))
        elif finish.plus_zero:
            root = self.plus_zero(self.exact(root))
        if finish.scaling is Scaling.NONE:
            total = self.rounded(root, *finish.roundings)
        else:
            total = self.exact(root)
            by = self.constant(finish.constant, total)
            if divides_by_length:
                by = by._replace(text=dialect.length(dialect.types[by.kind]))
            if finish.scaling is Scaling.DIVIDE:
                total = self.divide(total, by, *finish.roundings)
            else:
                total = self.rounded(Product(total, by), *finish.roundings)
        for node in finish.maps:
            first, *others = factors_of(node.map, [total], self, Rounding(FLOAT64))
            total = self.rounded(Product(first, *others) if others else first, Rounding(FLOAT64), *node.roundings)
        return total


def _adder(step: Step) -> Rounding:
    """The rounding of a node's own addition."""
    return replace(step.roundings[0], plus_zero=step.plus_zero)
