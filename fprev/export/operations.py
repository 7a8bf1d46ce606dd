"""Rounded operations as expressions. Plans, parts and maps all use these, in every language.

Each takes the first of these ways that gives its bits:

1. the language's own operation or FMA, in a type that rounds as it should;
2. the same in float64, and then a rounding, where rounding twice is like rounding once;
3. a helper from the language's runtime. Python's work in fractions, and so take any format.
"""

from dataclasses import replace
from typing import NamedTuple

from fprev.export.dialect import EXACT, Dialect, Expr, Unsupported
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format, with_fields
from fprev.model.numerics.rounding import Flush, Mode, Rounding

_FLUSHED_DOUBLE = Rounding(FLOAT64, flush=Flush.AFTER_ROUNDING)
#: The widest formats of helpers that round to odd in a float64, which needs two bits to spare.
_WIDEST_SUM = with_fields(11, 51)
#: The error of a product or a quotient must not underflow either.
_WIDEST_PRODUCT = with_fields(10, 51)
#: Stands for the endless bits of a quotient, which only a fraction holds.
_QUOTIENT = Format("an unrounded quotient", 10**4, -(10**4), 10**4)


class Product(NamedTuple):
    """A product that has not been rounded, and so may still be fused into an addition."""

    x: Expr
    y: Expr
    zero: Expr | None = None  #: a zero that is added to it, and may turn -0 into +0

    @property
    def format(self) -> Format:
        """One that holds it exactly."""
        a, b = self.x.format, self.y.format
        name = f"an unrounded product of {a} and {b}"
        precision = a.precision + b.precision
        return Format(name, precision, a.min_exponent + b.min_exponent + 1, a.max_exponent + b.max_exponent + 1)


def changes_nothing(rounding: Rounding, of: Rounding) -> bool:
    """Whether ``rounding`` leaves every result of another as it is."""
    least_exponent = of.format.least_exponent if of.flush is Flush.NEVER else of.format.min_exponent
    may_flush = rounding.flush is not Flush.NEVER and least_exponent < rounding.format.min_exponent
    return rounding.format.holds(of.format) and not (may_flush or rounding.padded)


class Operations:
    """Writes rounded operations in one dialect."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def constant(self, value: float, beside: Expr) -> Expr:
        """A literal, in a type that also holds the other operand."""
        format = FLOAT32 if Rounding(FLOAT32).apply(value) == value else FLOAT64
        kind = self.dialect.type_of(format, beside.format)
        return Expr(self.dialect.literal(value, kind), kind, Rounding(format))

    def plus_zero(self, value: Expr) -> Expr:
        """The value, but +0 in place of -0."""
        if value.kind == EXACT:
            return Expr(self.dialect.helper("plus_zero", value.text), EXACT, value.rounding)
        zero = Expr(self.dialect.literal(0.0, value.kind), value.kind, value.rounding)
        return self._infix(value, "+", zero, value.kind)._replace(rounding=value.rounding)

    def negated(self, value: Expr | Product) -> Expr:
        value = self.exact(value)
        return Expr(f"-{value.enclosed}", value.kind, value.rounding, is_compound=True)

    def exact(self, value: Expr | Product) -> Expr:
        """A product in a type that holds it. Any other value is returned as it is."""
        if isinstance(value, Expr):
            return value
        kind = self.dialect.type_of(value.format)
        if kind == EXACT:
            product = self.dialect.helper("product", *(each.text for each in value if each))
            return Expr(product, EXACT, Rounding(value.format))
        result = self._infix(value.x, "*", value.y, kind)
        if value.zero:
            result = self._infix(result, "+", value.zero, kind)
        return result._replace(rounding=Rounding(value.format))

    def rounded(self, value: Expr | Product, *roundings: Rounding) -> Expr:
        """The value after these roundings in turn."""
        for rounding in roundings:
            value = self._multiply(value, rounding) if isinstance(value, Product) else self._round(value, rounding)
        return self.exact(value)

    def _round(self, value: Expr, rounding: Rounding) -> Expr:
        if rounding.plus_zero:
            return self._round(self.plus_zero(value), replace(rounding, plus_zero=False))
        if changes_nothing(rounding, value.rounding):
            return value
        if self.is_native(rounding) and self.dialect.type_of(value.format) != EXACT:
            return self.dialect.cast(value, rounding.format)._replace(rounding=rounding)
        return self._emulated("round_to", [value], rounding, FLOAT64)

    def _multiply(self, product: Product, rounding: Rounding) -> Expr:
        x, y, zero = product
        if rounding.plus_zero:
            return self._multiply(Product(x, y, self.constant(0.0, x)), replace(rounding, plus_zero=False))
        if self.is_native(rounding, x, y) and not zero:
            return self._native(x, "*", y, rounding)
        if FLOAT64.holds(product.format):
            return self._round(self.exact(product), rounding)
        zero = zero or self.constant(-0.0, x)
        if self.is_native(rounding, x, y):
            return self._fma(product, zero, rounding)
        if rounding == _FLUSHED_DOUBLE:
            return self._emulated("fma_to", [x, y, zero], rounding, FLOAT64)
        return self._emulated("multiply_to", [x, y, zero], rounding, _WIDEST_PRODUCT)

    def add(self, a: Expr | Product, b: Expr | Product, rounding: Rounding) -> Expr:
        """The exact sum, rounded once. With the rounding's ``plus_zero``, a sum that is exactly zero is +0."""
        if isinstance(a, Product):
            a, b = b, a
        a = self.exact(a)
        if rounding.plus_zero:
            rounding = replace(rounding, plus_zero=False)
            if rounding.mode is Mode.DOWN:  # the one mode in which opposites add up to -0
                return self._emulated("add_from_zero", [a, self.exact(b)], rounding, _WIDEST_SUM)
            a = self.plus_zero(a)
        if isinstance(b, Product) and not b.zero and not rounding.format.holds(b.format):
            if self.is_native(rounding, a, b.x, b.y):
                return self._fma(b, a, rounding)
            if rounding == _FLUSHED_DOUBLE:
                return self._emulated("fma_to", [b.x, b.y, a], rounding, FLOAT64)
        b = self.exact(b)
        if self.is_native(rounding, a, b):
            return self._native(a, "+", b, rounding)
        # Float64 has more than twice the bits of float32; and a sum that is small enough to be flushed is exact.
        may_round_twice = FLOAT32.holds(rounding.format) or rounding.format == FLOAT64
        if may_round_twice and _is_nearest_in(rounding.format, rounding, a, b):
            return self._round(self._infix(a, "+", b, FLOAT64), rounding)
        return self._emulated("add_to", [a, b], rounding, _WIDEST_SUM)

    def divide(self, a: Expr, positive: Expr, *roundings: Rounding) -> Expr:
        """The exact quotient, after these roundings in turn."""
        if not roundings:
            return self.dialect.typed(self.dialect.helper("quotient", a.text, positive.text), Rounding(_QUOTIENT))
        rounding, *later = roundings
        if rounding.plus_zero:
            return self.divide(self.plus_zero(a), positive, replace(rounding, plus_zero=False), *later)
        if self.is_native(rounding, a, positive):
            quotient = self._native(a, "/", positive, rounding)
        elif FLOAT32.holds(rounding.format) and _is_nearest_in(FLOAT32, rounding, a, positive):
            quotient = self._round(self._infix(a, "/", positive, FLOAT64), rounding)
        else:
            widest = FLOAT64 if rounding == _FLUSHED_DOUBLE else _WIDEST_PRODUCT
            quotient = self._emulated("divide_to", [a, positive], rounding, widest)
        return self.rounded(quotient, *later)

    def in_float64(self, function: str, argument: Expr) -> Expr:
        """A call of one of the language's functions of a float64."""
        return self.dialect.float64(self.dialect.helper(function, self.dialect.passed(argument, FLOAT64)))

    def is_native(self, rounding: Rounding, *operands: Expr) -> bool:
        """Whether one of the language's types rounds in this way, and holds the operands."""
        kind = rounding.format
        is_plain = kind in self.dialect.types and rounding == Rounding(kind)
        return is_plain and _is_nearest_in(kind, rounding, *operands)

    def _infix(self, a: Expr, operator: str, b: Expr, kind: Format) -> Expr:
        """The language's own operation. Python's is in float64, whatever the type."""
        a, b = self.dialect.held_as(a, kind), self.dialect.held_as(b, kind)
        if operator != "+":
            return Expr(f"{a.enclosed} {operator} {b.enclosed}", kind, Rounding(kind), is_compound=True)
        addends = a.text, b.enclosed if b.addends else b.text
        return Expr(" + ".join(addends), kind, Rounding(kind), True, addends)

    def _native(self, a: Expr, operator: str, b: Expr, rounding: Rounding) -> Expr:
        return self.dialect.narrowed(self._infix(a, operator, b, self.dialect.type_of(rounding.format)))

    def _fma(self, product: Product, addend: Expr, rounding: Rounding) -> Expr:
        dialect = self.dialect
        kind = rounding.format
        arguments = [dialect.passed(each, kind) for each in (product.x, product.y, addend)]
        return dialect.typed(dialect.helper(dialect.fmas[kind], *arguments), rounding)

    def _emulated(self, helper: str, operands: list[Expr], rounding: Rounding, widest: Format) -> Expr:
        """A call of a helper. Unless it has fractions, it takes float64, and rounds to at most ``widest``."""
        dialect = self.dialect
        fits = widest.holds(rounding.format) and all(FLOAT64.holds(each.format) for each in operands)
        if not fits and EXACT not in dialect.types:
            formats = " and ".join(dict.fromkeys(str(each.format) for each in operands))
            raise Unsupported(f"this rounding of {formats} to {rounding.format}, {rounding.mode}")
        arguments = [dialect.passed(each, FLOAT64) for each in operands]
        call = dialect.helper(helper, *arguments, dialect.rounding_name(rounding))
        return Expr(call, dialect.type_of(FLOAT64, rounding.format), rounding)


def _is_nearest_in(format: Format, rounding: Rounding, *operands: Expr) -> bool:
    """Whether the rounding is to nearest, and the format holds the operands."""
    return rounding.mode is Mode.NEAREST_EVEN and all(format.holds(each.format) for each in operands)
