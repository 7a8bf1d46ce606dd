"""Measuring what happens to a term before its first addition."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fprev.inputs.extremes import overflowing_pair
from fprev.inputs.sparse import Experiment, Term
from fprev.model.numerics.formats import ARITHMETIC_FORMATS, FLOAT16, FLOAT32, FLOAT128, Format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.summation.arithmetic import Step
from fprev.probe.arithmetic.meter import DIRECTED_MODES, Meter, is_kept
from fprev.probe.symptoms import Symptom, Unmodelled


class LeafMeter(Meter):
    #: Of the two factors. They are measured at one leaf only, and the checks cover the others.
    _flushes: Sequence[Flush] = ()

    def measure(self, leaf: int) -> Experiment[Step]:
        factors = yield from self.factor_roundings(leaf)
        if len(self.domain.leaf_formats(leaf)) == 1:
            return Step(factors=factors)
        if factors and factors[0] == factors[1] == Rounding(factors[0].format):
            # It may be the product that is narrowed: each factor alone would round down, and their product up.
            ulp = 2.0 ** (1 - factors[0].format.precision)
            grown = 1 + 0.375 * ulp
            if (yield from self.excess(leaf, [self.term(leaf).times(grown, grown)])) > ulp / 2:
                return Step(roundings=factors[:1])
        formats = [each.format for each in factors] or self.domain.factor_dtypes
        rounding = yield from self._product_rounding(leaf, formats)
        return Step((rounding,) if rounding else (), factors)

    def factor_roundings(self, leaf: int, visible_bits: int = FLOAT128.precision) -> Experiment[tuple[Rounding, ...]]:
        """What each factor is rounded to before use, or nothing if none is."""
        visible_bits = min(visible_bits, self.depth)
        if self.tree.n == 1:
            visible_bits = min(visible_bits, self.domain.result.precision - 1)
        own = self.domain.leaf_formats(leaf)
        roundings = []
        for which in range(len(own)):
            roundings.append((yield from self._factor_rounding(leaf, which, visible_bits)))
        if len(own) == 2:
            flushes = self._flushes = self._flushes or (yield from self._flushed_factors(leaf))
            roundings = [replace(each, flush=flush) for each, flush in zip(roundings, flushes, strict=True)]
        return () if roundings == list(map(Rounding, own)) else tuple(roundings)

    def _factor_rounding(self, leaf: int, which: int, visible_bits: int) -> Experiment[Rounding]:
        def build(sign: int, excess: float) -> list[Term]:
            return [self.term(leaf).with_factor_times(which, sign * (1 + excess))]

        own = self.domain.leaf_formats(leaf)[which]
        most = min(own.precision - 1, visible_bits)
        precision = yield from self.precision(leaf, build, most, most + 1)
        if precision > most:
            return Rounding(own)
        if precision + 2 > own.precision:  # the dtype cannot hold the quarters of an ulp that would show the mode
            return Rounding(self.format_of(precision))
        return (yield from self.rounding(leaf, build, precision))

    def _flushed_factors(self, leaf: int) -> Experiment[list[Flush]]:
        """Whether each factor is flushed, from a subnormal one times a large one."""
        x, y = self.domain.factor_dtypes
        exponents = [(x.min_exponent - 1, y.max_exponent - 1), (x.max_exponent - 1, y.min_exponent - 1)]
        results = yield [[Term(leaf, 2.0**first, 2.0**second)] for first, second in exponents]
        return [
            Flush.BEFORE_ROUNDING if result == 0 and sum(both) >= self.masks.unit_exponent else Flush.NEVER
            for result, both in zip(results, exponents, strict=True)
        ]

    def _just_short(self, leaf: int, k: int, sign: int = 1) -> list[Term]:
        """A product of (1 + 2^-k)(1 - 2^-k), which falls short of the big term by 2^-2k."""
        return [self.term(leaf).times(sign * (1 + 2.0**-k), 1 - 2.0**-k)]

    def _product_rounding(self, leaf: int, formats: Sequence[Format]) -> Experiment[Rounding | None]:
        """How the product of factors in these formats is rounded, or None if it is fused into its addition."""
        narrow, wide = sorted(formats, key=lambda format: format.precision)
        if self.tree.n == 1:
            return (yield from self._lone_product_rounding(narrow))
        if narrow.precision < wide.precision:
            # 1.5 times the nearest number to 2/3 misses 1 by less than the wider factor's format can hold.
            parts = [float(Rounding(wide).apply(2 / 3)) if format == wide else 1.5 for format in formats]
            left = yield from self.excess(leaf, [self.term(leaf).times(*parts)])
            if left == 0 and wide.precision < self.depth:
                return Rounding(wide)

        most = min(narrow.precision - 1, self.depth // 2)
        inputs = [(sign, self._just_short(leaf, most, sign)) for sign in (1, -1)]
        positive, negative = yield from self.excesses(leaf, inputs)
        if is_kept(-positive, 4.0**-most):
            return (yield from self._overflow_rounding(leaf, *formats))
        mode = DIRECTED_MODES.get((not positive < 0, not negative < 0), Mode.NEAREST_EVEN)
        for format in sorted(ARITHMETIC_FORMATS, key=lambda format: format not in self.domain.dtypes):
            if format.precision < 2 * most:
                k = format.precision // 2
                inputs = [(1, self._just_short(leaf, k)), (1, self._just_short(leaf, k + 1))]
                within, beyond = yield from self.excesses(leaf, inputs)
                if is_kept(-within, 4.0**-k) and not is_kept(-beyond, 4.0 ** -(k + 1)):
                    return Rounding(self.format_of(format.precision), mode)
        raise Unmodelled(Symptom.NO_PRODUCT_FORMAT)

    def _overflow_rounding(self, leaf: int, x: Format, y: Format) -> Experiment[Rounding | None]:
        """The rounding of a product that a format holds exactly. It shows only by overflowing."""
        reach = min(x.max_exponent + y.max_exponent - 1, self.domain.result.max_exponent)
        for format in (FLOAT16, FLOAT32):
            is_exact = x.precision + y.precision <= format.precision
            pair = overflowing_pair(self.domain, self.tree, leaf, format, x)
            if pair and is_exact and format.max_exponent <= reach:
                large, cancelling = pair
                (result,) = yield [[large, self.masks.term(cancelling.leaf, cancelling.x * cancelling.y)]]
                if not math.isfinite(result):
                    return Rounding(format)
        return None

    def _lone_product_rounding(self, narrow: Format) -> Experiment[Rounding | None]:
        """The rounding of a product with no sibling to cancel it. Only a result wider than the factors shows it."""
        k = narrow.precision // 2 + 1
        if 2 * k > self.domain.result.precision:
            return None
        left = yield from self.excess(0, self._just_short(0, k))
        return None if left else Rounding(narrow)
