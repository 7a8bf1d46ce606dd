"""The steps of a tree as expressions. Python has exact fractions; the compiled languages have the processor's types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fprev.export.dialect import LOWEST, Dialect, Unsupported, indented
from fprev.model.numerics.formats import FLOAT32, FLOAT64, X87, Format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.replay.claim import Claim
from fprev.model.summation.arithmetic import Carry, Finish, Multiplier, Scale, Scaling, Step, Unit

_NO_INDEX = -1  # what an accumulator has in place of a leaf
_MOST_EMULATED_BITS = 51  # rounding to odd in a double needs two bits to spare
_FLUSHED_DOUBLE = Rounding(FLOAT64, flush=Flush.AFTER_ROUNDING)


@dataclass(frozen=True)
class Leaf:
    """A term or the bias, before it is written: its parent may fuse it."""

    step: Step
    index: str
    is_bias: bool = False

    @property
    def adds_zero(self) -> bool:
        return self.step.plus_zero or any(each.padded for each in self.step.factors)


#: A leaf, or an expression for a running sum, which is already rounded.
Operand = str | Leaf


class Steps:
    """Steps in exact fractions: each operation is exact, and is then rounded. That serves every format and mode."""

    lowest = -9999  #: an exponent that stands for no bound

    def __init__(self, dialect: Dialect, claim: Claim) -> None:
        self.dialect = dialect
        self.domain = claim.domain.plain

    def _emulated(self, rounding: Rounding) -> str:
        """The constant by which a helper rounds."""
        return self.dialect.rounding_name(rounding)

    def value(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        return self.scaled(self._unscaled(operand), operand.step.scales_of(None), operand.index)

    def _factors(self, leaf: Leaf) -> list[str]:
        elements = [each(leaf.index) for each in self.dialect.factors[: self.domain.factors]]
        factors = []
        for which, element in enumerate([self.dialect.bias] if leaf.is_bias else elements):
            scaled = self.scaled(element, leaf.step.scales_of(which), leaf.index)
            factors.append(self.rounded(scaled, leaf.step.factors[which : which + 1]))
        return factors

    def scaled(self, value: str, scales: Sequence[Scale], index: str) -> str:
        """``index`` is that of any leaf in the value."""
        a, b = (each(index) for each in self.dialect.scales)
        for scale in scales:
            if scale.by is Multiplier.BOTH:
                by = self.times(a, b, False, [Rounding(FLOAT32)])
            else:
                by = {Multiplier.A: a, Multiplier.B: b}.get(scale.by) or self.dialect.literal(scale.constant, FLOAT64)
            value = self.times(value, by, scale.divides, scale.roundings)
        return value

    def _block_scales(self, leaf: Leaf) -> list[str]:
        """The scales of a block-scaled dtype, which are part of each product."""
        return [each(leaf.index) for each in self.dialect.scales if self.domain.block and not leaf.is_bias]

    def _product_exponent(self, unit: Unit, leaf: Leaf) -> str:
        """The exponent as a unit that does not normalise its products sees it."""
        parts = [(scale, self.domain.scale_format.min_exponent) for scale in self._block_scales(leaf)]
        for which, factor in enumerate(self._factors(leaf) if unit.run == 1 else []):
            roundings = [each for scale in leaf.step.scales_of(which) for each in scale.roundings]
            roundings += leaf.step.factors[which : which + 1]
            format = roundings[-1].format if roundings else self.domain.factor_dtypes[which]
            parts.append((factor, self.lowest if unit.normalises_subnormals else format.min_exponent))
        return " + ".join(self.dialect.helper("binade", value, least) for value, least in parts) or "0"

    def fused_term(self, step: Step, operand: Operand) -> str:
        """A statement that puts one term in the group."""
        assert step.unit
        dialect, value = self.dialect, self.value(operand)
        if isinstance(operand, str) or operand.is_bias:
            term = dialect.helper("term", value, step.roundings[0].format.min_exponent, _NO_INDEX)
        elif step.unit.normalises_products and step.unit.run == 1:
            term = dialect.helper("term", value, self.lowest, operand.index)
        else:
            term = dialect.helper("term_at", value, self._product_exponent(step.unit, operand), operand.index)
        return dialect.push("group", term)

    def fuse(self, step: Step, filling: list[str], width: int) -> list[str]:
        """Statements that fill a group, and leave its sum in `s`."""
        assert step.unit
        dialect = self.dialect
        if step.plus_zero:
            filling = [dialect.push("group", dialect.helper("term", "0.0", 0, _NO_INDEX)), *filling]
        constants = dialect.unit_name(step.unit), self._emulated(step.roundings[0])
        return dialect.fusing(filling, width + step.plus_zero, step.unit.run, constants)

    def finished(self, total: str, finish: Finish) -> str:
        if finish.plus_zero:
            total = self._plus_zero(total)
        if finish.scaling is Scaling.NONE:
            total = self.rounded(total, finish.roundings)
        else:
            by = self.dialect.literal(finish.constant, FLOAT64)
            total = self.times(total, by, finish.scaling is Scaling.DIVIDE, finish.roundings)
        return self.rounded(self.dialect.root(total), finish.root) if finish.root else total

    def _plus_zero(self, value: str) -> str:
        return self.dialect.helper("plus_zero", value)

    def rounded(self, value: str, roundings: Sequence[Rounding]) -> str:
        for rounding in roundings:
            if rounding.plus_zero:
                value = self._plus_zero(value)
            value = self.dialect.helper("rounded", value, self._emulated(rounding))
        return value

    def _unscaled(self, leaf: Leaf) -> str:
        """A leaf's value before any scale of the whole term."""
        helper, factors = self.dialect.helper, self._factors(leaf)
        exact = helper("product", *factors) if len(factors) == 2 else factors[0]
        for factor, rounding in zip(factors, leaf.step.factors, strict=False):
            if rounding.padded:
                exact = helper("padded", exact, factor)
        for scale in self._block_scales(leaf):
            exact = helper("product", exact, scale)
        return self.rounded(self._plus_zero(exact) if leaf.step.plus_zero else exact, leaf.step.roundings)

    def times(self, value: str, by: str, divides: bool, roundings: Sequence[Rounding]) -> str:
        """A product or a quotient, which is exact if there are no roundings."""
        return self.rounded(self.dialect.helper("quotient" if divides else "product", value, by), roundings)

    def difference(self, a: str, b: str, rounding: Rounding) -> str:
        return self.dialect.helper("add_to", a, f"-{b}", self._emulated(rounding))

    def _adder(self, step: Step) -> str:
        return self._emulated(step.roundings[0]) + (", from_zero=True" if step.plus_zero else "")

    def add(self, step: Step, a: Operand, b: Operand) -> str:
        """The sum after the step's first rounding."""
        return self.dialect.helper("add", self.value(a), self.value(b), self._adder(step))

    def add_compensated(self, step: Step, a: Operand, b: Operand) -> list[str]:
        """Statements that update `s` and `carry`."""
        helper = self.dialect.helper
        lines = [f"s, carry = {helper('kahan', self.value(a), self.value(b), 'carry', self._adder(step))}"]
        if step.carry is Carry.SETTLED:
            lines.append(f"s = {helper('add', 's', '-carry', self._emulated(step.roundings[0]))}")
        return lines


def narrowest(types: Sequence[Format], formats: Sequence[Format]) -> Format:
    """The first of the types that holds all the formats."""
    for candidate in types:
        if all(map(candidate.holds, formats)):
            return candidate
    raise Unsupported(str(max(formats, key=lambda format: format.precision)))


class HardwareSteps(Steps):
    """The processor's own operations where they round as the spec does, and small helpers on doubles elsewhere.

    That serves any format of up to 51 bits in any mode, and the language's wider types to nearest.
    """

    lowest = LOWEST

    def __init__(self, dialect: Dialect, claim: Claim) -> None:
        super().__init__(dialect, claim)
        self._claim = claim
        steps = [step for each in claim.arithmetics for step in each.steps]
        if any(step.plus_zero and each.mode is Mode.DOWN for step in steps for each in step.roundings[:1]):
            raise Unsupported("a start from +0 when rounding downward")
        scales = [each for step in steps for each in step.scales]
        used = [each.format for step in steps for each in step.roundings]
        used += [each.format for scale in scales for each in scale.roundings]
        used += self.domain.dtypes
        if fused := [each.constant for each in scales if not each.roundings]:
            if not all(map(FLOAT32.holds, used)) or any(float(np.float32(each)) != each for each in fused):
                raise Unsupported("a fused scaling that is wider than float32")
            used.append(FLOAT64)  # which holds the product until it is added
        #: The type of running sums.
        self.real = narrowest(dialect.sum_types, used)
        #: The type in which a part reads elements.
        self.input = narrowest(dialect.sum_types, self.domain.dtypes)
        #: Whether a double holds any product exactly.
        self._is_narrow = not self.domain.has_products or all(map(FLOAT32.holds, self.domain.factor_dtypes))

    @cached_property
    def _plain_additions(self) -> set[Step]:
        """The steps that never meet a value wider than themselves, so that the language's own addition can do them."""
        found, spoiled = set[Step](), set[Step]()
        for program in self._claim.programs.values():
            labels, steps = program.arithmetic.step_of_node, program.arithmetic.steps
            pairs = np.unique(labels[program.tree.parents[:-1]].astype(np.int64) * len(steps) + labels[:-1])
            for parent, child in (divmod(each, len(steps)) for each in pairs.tolist()):
                given = [each.format for each in steps[child].roundings[-1:]] or self.domain.dtypes
                is_held = not steps[child].scales and all(map(steps[parent].roundings[0].format.holds, given))
                (found if is_held and not self.domain.scale_shapes else spoiled).add(steps[parent])
        return found - spoiled

    def _emulated(self, rounding: Rounding) -> str:
        if rounding.format.precision > _MOST_EMULATED_BITS or not FLOAT64.holds(rounding.format) or self.real == X87:
            raise Unsupported(f"this use of {rounding.format}, rounded {rounding.mode}")
        return super()._emulated(rounding)

    def _double(self, value: str) -> str:
        return self.dialect.converted(value, FLOAT64)

    def _plus_zero(self, value: str) -> str:
        return f"({value} + 0.0)"

    def rounded(self, value: str, roundings: Sequence[Rounding]) -> str:
        dialect = self.dialect
        for rounding in roundings:
            if rounding.plus_zero:
                value = self._plus_zero(value)
            if rounding.format in dialect.types and replace(rounding, plus_zero=False) == Rounding(rounding.format):
                value = dialect.converted(value, rounding.format)
            else:
                name = dialect.rounding_name(rounding) if rounding.format == FLOAT64 else self._emulated(rounding)
                value = dialect.helper("round_to", value, name)
        return value

    def difference(self, a: str, b: str, rounding: Rounding) -> str:
        # A double holds the difference of narrower numbers closely enough to be rounded again.
        return self.rounded(f"{self._double(a)} - {b}", [rounding])

    def _is_fused(self, operand: Operand) -> bool:
        """Whether it is a product that reaches its addition unrounded."""
        if isinstance(operand, str) or operand.is_bias:
            return False
        return self.domain.has_products and not operand.step.roundings

    def _unscaled(self, leaf: Leaf) -> str:
        factors, step = self._factors(leaf), leaf.step
        if len(factors) == 2 and not self._is_narrow:
            return self.rounded(self._wide_product(leaf, factors), step.roundings[1:])
        exact = factors[0] if len(factors) == 1 else f"{self._double(factors[0])} * {factors[1]}"
        exact = " * ".join([exact, *self._block_scales(leaf)])
        for factor, rounding in zip(factors, step.factors, strict=False):
            if rounding.padded:
                exact = f"({exact} + {factor} * 0.0)"
        return self.rounded(self._plus_zero(exact) if step.plus_zero else exact, step.roundings)

    def _wide_product(self, leaf: Leaf, factors: list[str]) -> str:
        """A product that no double holds, after its first rounding."""
        step, (x, y) = leaf.step, factors
        if leaf.adds_zero and not step.plus_zero:
            raise Unsupported("padded float64 factors")
        if step.roundings[:1] == (Rounding(X87),):
            product = f"({self.dialect.converted(x, X87)} * {y})"
            return self._plus_zero(product) if step.plus_zero else product
        if step.roundings[:1] == (Rounding(FLOAT64),) and not step.plus_zero:
            return f"({x} * {y})"
        return self._fma64(factors, "0.0" if step.plus_zero else "-0.0", step.roundings)

    def _fma64(self, factors: list[str], addend: str, roundings: Sequence[Rounding]) -> str:
        if not roundings or roundings[0] not in (Rounding(FLOAT64), _FLUSHED_DOUBLE):
            raise Unsupported("float64 products that are not rounded or fused to nearest")
        if roundings[0] == _FLUSHED_DOUBLE:
            return self.dialect.helper("fma_flushed", *factors, addend)
        return self.dialect.fma(factors[0], factors[1], addend, FLOAT64)

    def add(self, step: Step, a: Operand, b: Operand) -> str:
        dialect, rounding = self.dialect, step.roundings[0]
        other, product = (b, a) if self._is_fused(a) else (a, b)
        first = self._plus_zero(self.value(other)) if step.plus_zero else self.value(other)
        is_single = rounding == Rounding(FLOAT32) and (self.real == FLOAT32 or step in self._plain_additions)
        if isinstance(product, Leaf) and self._is_fused(product):
            if not self._is_narrow and not product.adds_zero:
                return self._fma64(self._factors(product), first, step.roundings)
            if is_single and not (self._is_fused(other) or product.adds_zero or self.domain.block):
                return dialect.helper("fmaf", *self._factors(product), first)
            if rounding == Rounding(FLOAT32):  # the product is a double, which a cast would round first
                return dialect.helper("add_to", first, self.value(product), self._emulated(rounding))
        second = self.value(product)
        if is_single and self.real != FLOAT32:
            # A double has so many bits to spare that rounding twice is like rounding once.
            return dialect.converted(f"{self._double(first)} + {second}", FLOAT32)
        if rounding == Rounding(self.real):
            # Without a cast, C may add in another type.
            first = first if self._is_real(other) and not step.plus_zero else dialect.converted(first, self.real)
            second = second if self._is_real(product) else dialect.converted(second, self.real)
        return self._sum(first, second, rounding)

    def _is_real(self, operand: Operand) -> bool:
        """Whether its expression surely has the type of running sums."""
        if isinstance(operand, str):
            return True
        return operand.step == Step() and not self.domain.has_products and self.input == self.real

    def _sum(self, a: str, b: str, rounding: Rounding) -> str:
        """The sum of two values that a running sum can hold."""
        if rounding == Rounding(self.real):
            return f"{a} + {b}"
        if rounding == _FLUSHED_DOUBLE and self.real == FLOAT64:
            return self.rounded(f"{self._double(a)} + {b}", [rounding])
        return self.dialect.helper("add_to", a, b, self._emulated(rounding))

    def add_compensated(self, step: Step, a: Operand, b: Operand) -> list[str]:
        dialect, rounding = self.dialect, step.roundings[0]
        is_a_exact, is_b_exact = self._is_fused(a), self._is_fused(b)
        if not self._is_narrow and (is_a_exact or is_b_exact):
            raise Unsupported("compensated sums of fused float64 products")

        def plus(first: str, second: str, has_product: bool = False) -> str:
            """An unrounded product is a double, which the processor's own addition might round first."""
            if has_product:
                return dialect.helper("add_to", first, second, self._emulated(rounding))
            return self._sum(first, second, rounding)

        running = "running"
        if step.plus_zero:
            running = self._plus_zero(running) if is_a_exact else dialect.converted("running + 0.0", self.real)
        body = [
            dialect.declare_sum("running", dialect.types[FLOAT64] if is_a_exact else dialect.real, self.value(a)),
            dialect.declare_sum("given", dialect.types[FLOAT64] if is_b_exact else dialect.real, self.value(b)),
            dialect.declare_sum("term", dialect.real, plus("given", "-carry", is_b_exact)),
            dialect.assign("s", plus(running, "term", is_a_exact)),
            dialect.assign("carry", plus("s", "-running", is_a_exact)),
            dialect.assign("carry", plus("carry", "-term")),
            *dialect.block("if", f"!{dialect.is_finite('carry')}", [dialect.assign("carry", "0.0")]),
        ]
        if step.carry is Carry.SETTLED:
            body.append(dialect.assign("s", plus("s", "-carry")))
        return ["{", *indented(body), "}"]

    def times(self, value: str, by: str, divides: bool, roundings: Sequence[Rounding]) -> str:
        dialect = self.dialect
        if not roundings:
            return f"({self._double(value)} * {by})"
        first, *later = roundings
        plain = replace(first, plus_zero=False)
        if plain.format == FLOAT64 and self.real != X87 and (plain == Rounding(FLOAT64) or divides):
            result = self.rounded(f"{self._double(value)} {'/' if divides else '*'} {by}", [plain])
        elif plain == _FLUSHED_DOUBLE:
            result = self._fma64([value, by], "-0.0", [plain])
        else:
            result = dialect.helper("divide_to" if divides else "multiply_to", value, by, self._emulated(plain))
        if first.plus_zero:  # only an exact zero is changed, not one that has underflowed
            result = dialect.choice(f"{value} == 0.0 || {by} == 0.0", self._plus_zero(result), result)
        return self.rounded(result, later)
