"""The arithmetic in a spec's file or a rule's: roundings, units, scales, steps and the finish."""

import math
from functools import cached_property
from typing import Annotated

from msgspec import Meta

from fprev.model.errors import FprevError, unknown
from fprev.model.numerics.formats import FLOAT64, arithmetic_format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Mapped
from fprev.model.problem.maps import MAPS
from fprev.model.spec.records import Closed, Decoded, HexFloat, hex_float, made_from
from fprev.model.summation.arithmetic import (
    MOST_ALIGNMENT,
    Carry,
    Finish,
    Merge,
    Multiplier,
    Scale,
    Scaling,
    Step,
    Unit,
)

Bits = Annotated[int, Meta(ge=0, le=MOST_ALIGNMENT)]
Exponent = Annotated[int, Meta(ge=-800, le=800)]


class StoredOperation(Decoded):
    """The rounding of one addition or product."""

    format: str
    mode: Mode = Mode.NEAREST_EVEN
    flush: Flush = Flush.NEVER

    @cached_property
    def value(self) -> Rounding:
        return made_from(self, Rounding, format=arithmetic_format(self.format))


class StoredRounding(StoredOperation):
    padded: bool = False
    plus_zero: bool = False


Roundings = Annotated[tuple[StoredRounding, ...], Meta(max_length=8)]


def _values(roundings: Roundings) -> tuple[Rounding, ...]:
    return tuple(each.value for each in roundings)


class StoredMerge(Closed):
    sum_bits: Bits
    accumulator_bits: Bits
    mode: Mode
    drops_beyond: Exponent | None = None


class StoredUnit(Decoded):
    alignment: Bits
    mode: Mode
    normalises_products: bool = False
    normalises_subnormals: bool = False
    floor: Exponent | None = None
    overflows_to_infinity: bool = False
    product_limit: Exponent | None = None
    run: Annotated[int, Meta(ge=1, le=1024)] = 1
    odd_even: Mode | None = None
    late: StoredMerge | None = None

    @cached_property
    def value(self) -> Unit:
        return made_from(self, Unit, late=made_from(self.late, Merge) if self.late else None)


class StoredScale(Decoded):
    forms = {"multiply"}, {"divide"}

    multiply: str | None = None  #: by a hexadecimal constant, or by a scale operand
    divide: HexFloat | None = None
    round: Roundings = ()
    factor: Annotated[int, Meta(ge=0, le=1)] | None = None

    @cached_property
    def value(self) -> Scale:
        roundings = _values(self.round)
        if not all(FLOAT64.holds(each.format) and not each.padded for each in roundings):
            raise FprevError("a scale has a rounding that is padded, or wider than float64")
        if self.multiply and self.multiply.startswith("scale"):
            if self.multiply not in list(Multiplier):
                raise unknown("scale operand", self.multiply, Multiplier)
            return Scale(roundings, Multiplier(self.multiply), factor=self.factor)
        constant = hex_float(self.multiply or self.divide or "")
        divides = self.divide is not None
        if not 2.0**-500 < abs(constant) < 2.0**500 or (divides and constant < 0):
            raise FprevError("a scale needs a constant from 2^-500 to 2^500 in size, and a positive one to divide by")
        return Scale(roundings, constant=constant, divides=divides, factor=self.factor)


class StoredStep(Decoded):
    round: Roundings = ()
    factors: Annotated[tuple[StoredRounding, ...], Meta(max_length=2)] = ()
    plus_zero: bool = False
    carry: Carry = Carry.NONE
    unit: StoredUnit | None = None
    scales: Annotated[tuple[StoredScale, ...], Meta(max_length=4)] = ()

    @cached_property
    def value(self) -> Step:
        if self.unit and self.carry is not Carry.NONE:
            raise FprevError("a step has both a unit and a carry")
        if any(each.plus_zero for each in (*self.factors, *self.round[:1])):
            raise FprevError("a step has plus_zero on a factor or a first rounding; only later roundings take it")
        if not all(FLOAT64.holds(each.value.format) for each in self.factors):
            raise FprevError("a step rounds a factor to more than float64")
        unit = self.unit.value if self.unit else None
        scales = tuple(each.value for each in self.scales)
        return Step(_values(self.round), _values(self.factors), self.plus_zero, self.carry, unit, scales)


class StoredFinish(Decoded):
    round: Annotated[tuple[StoredRounding, ...], Meta(min_length=1, max_length=8)]
    plus_zero: bool = False
    multiply: HexFloat | None = None
    divide: HexFloat | None = None
    root: Roundings = ()

    @cached_property
    def value(self) -> Finish:
        scaling, constant = self._scaling()
        root = _values(self.root)
        if not 0 < constant < math.inf:
            raise FprevError("a finish needs a positive constant")
        if not all(each == Rounding(each.format) and FLOAT64.holds(each.format) for each in root):
            raise FprevError("a finish rounds its root other than to nearest, or to more than float64")
        if self.round[0].plus_zero:
            raise FprevError("a finish has plus_zero on its first rounding; only later roundings take it")
        maps = (Mapped(MAPS["root"], roundings=root),) if root else ()
        return Finish(_values(self.round), scaling, constant, self.plus_zero, maps)

    def _scaling(self) -> tuple[Scaling, float]:
        if self.multiply is not None and self.divide is not None:
            raise FprevError("a finish both multiplies and divides")
        if self.multiply is not None:
            return Scaling.MULTIPLY, hex_float(self.multiply)
        if self.divide is not None:
            return Scaling.DIVIDE, hex_float(self.divide)
        return Scaling.NONE, 1.0

    def within(self, domain: Domain) -> Finish:
        term = domain.graph.term
        if any(term is None or node.map.degree * term.degree != 1 for node in self.value.maps):
            raise FprevError("the finish takes a root, but the terms are not squares")
        if (self.round + self.root)[-1].value.format != domain.result:
            raise FprevError(f"the finish needs a last rounding to {domain.result}")
        return self.value
