"""Measuring what happens at one leaf or node, with three or four non-zero terms.

A big term and a small one meet at the node, and the big one is cancelled under the node's sibling. What is left
tells what the node did to the small one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from fprev.model.arithmetic import Carry, Flush, Mode, Rounding, Step
from fprev.model.formats import (
    ARITHMETIC_FORMATS,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOAT128,
    X87,
    Format,
    with_fields,
)
from fprev.model.tree import Tree
from fprev.probe.masks import Masks
from fprev.probe.order import sibling
from fprev.probe.slots import Experiment, Sparse, Term

#: Terms that make a node's exact value sign * big * (1 + excess), given the sign and the excess.
Builder = Callable[[int, float], list[Term]]

_WIDE_FORMATS = (FLOAT32, FLOAT64, X87)


class Unmodelled(Exception):
    """The arithmetic is none that a spec can state. The message says how."""


class StepMeter:
    def __init__(self, masks: Masks, tree: Tree) -> None:
        self._masks, self._tree, self._domain = masks, tree, masks.domain
        self._last_precision = self._domain.dtypes[0].precision
        top = min(masks.mask_exponent, self._domain.result.max_exponent) - 1
        self._flushes: list[Flush] = []
        self.big = 2.0**top
        #: The most bits by which a small term can lie below the big one.
        self.depth = top - masks.unit_exponent

    def measure(self, node: int) -> Experiment[Step]:
        if node >= self._tree.n:
            return (yield from self._addition(node))
        if node == self._domain.length or self._domain.op.factors == 1:
            return Step(factors=(yield from self.factor_roundings(node)))
        return (yield from self._product(node))

    def excesses(self, node: int | None, inputs: Sequence[tuple[int, Sparse]]) -> Experiment[list[float]]:
        """For terms under ``node`` that come to about sign * big: the excess with which they leave it.

        With no node, the terms cancel their big part themselves.
        """
        big, tree = self.big, self._tree
        if node == tree.root:
            results = yield [terms for _, terms in inputs]
            return [result / (sign * big) - 1 for (sign, _), result in zip(inputs, results, strict=True)]
        cancel = [] if node is None else [tree.first_leaf(sibling(tree, node))]
        results = yield [[*terms, *(self._masks.term(leaf, -sign * big) for leaf in cancel)] for sign, terms in inputs]
        return [result / (sign * big * self._masks.scale) for (sign, _), result in zip(inputs, results, strict=True)]

    def two_leaves(self, i: int, j: int) -> Builder:
        big, term = self.big, self._masks.term
        return lambda sign, excess: [term(i, sign * big), term(j, sign * big * excess)]

    def keeps(self, node: int | None, build: Builder, *bits: int) -> Experiment[list[bool]]:
        """Whether 1 + 2^-k leaves the node unchanged, for each k."""
        left = yield from self.excesses(node, [(1, build(1, 2.0**-k)) for k in bits])
        return [math.isclose(value, 2.0**-k, rel_tol=0.3) for value, k in zip(left, bits, strict=True)]

    def precision(self, node: int | None, build: Builder, most: int, likely: int) -> Experiment[int]:
        """The least k for which 1 + 2^-k is not kept, or most + 1."""
        kept, lost = 0, most + 1
        guesses = [likely, *(format.precision for format in (FLOAT32, *ARITHMETIC_FORMATS))]
        while lost - kept > 1:
            guess = next((each for each in guesses if kept < each <= lost), (kept + lost + 1) // 2)
            bits = [k for k in (guess - 1, guess) if kept < k < lost]
            for k, is_kept in zip(bits, (yield from self.keeps(node, build, *bits)), strict=True):
                kept, lost = (max(kept, k), lost) if is_kept else (kept, min(lost, k))
            if kept >= lost:
                raise Unmodelled("a step keeps a smaller term but loses a larger one")
        return lost

    def mode(self, node: int | None, build: Builder, precision: int) -> Experiment[Mode]:
        ulp = 2.0 ** (1 - precision)
        left = yield from self.excesses(
            node, [(1, build(1, 0.75 * ulp)), (-1, build(-1, 0.75 * ulp)), (1, build(1, ulp / 2))]
        )
        positive_grows, negative_grows, tie_grows = (value > ulp / 2 for value in left)
        if positive_grows and negative_grows:
            return Mode.NEAREST_AWAY if tie_grows else Mode.NEAREST_EVEN
        return Mode.UP if positive_grows else Mode.DOWN if negative_grows else Mode.TOWARD_ZERO

    def format_of(self, precision: int) -> Format:
        if precision > FLOAT128.precision or precision < 2:
            raise Unmodelled("a step behaves like no floating-point format")
        if precision == FLOAT16.precision and self._masks.mask_exponent <= FLOAT16.max_exponent:
            return FLOAT16
        return with_fields(8 if precision <= 24 else 11 if precision <= 53 else 15, precision)

    def _addition(self, node: int) -> Experiment[Step]:
        build = self.two_leaves(*self.two_under(node))
        most = min(self.depth, FLOAT128.precision)
        precision = yield from self.precision(node, build, most, self._last_precision)
        if precision > most and most < FLOAT128.precision:
            # No input can make this node round, so any format that is wide enough will do.
            return Step((Rounding(next(each for each in ARITHMETIC_FORMATS if each.precision >= precision)),))
        if carrying := (yield from self._carrying(node, precision)):
            return carrying
        self._last_precision = precision
        result = self._domain.result
        format = result if node == self._tree.root and precision == result.precision else self.format_of(precision)
        last = Rounding(format, (yield from self.mode(node, build, precision)))
        first = yield from self._wider_first_rounding(node, last)
        if first and node == self._tree.root and last == Rounding(result):
            return Step((first,))  # the last rounding is the result's own
        return Step((first, last) if first else (last,))

    def _carrying(self, node: int, precision: int) -> Experiment[Step | None]:
        """A carry that the next addition takes up makes a node look one bit wider than its format."""
        tree, big, term = self._tree, self.big, self._masks.term
        formats = {format.precision: format for format in (FLOAT32, FLOAT64, *self._domain.dtypes)}
        if precision - 1 in formats and node != tree.root:
            return Step((Rounding(formats[precision - 1]),), carry=Carry.PASSED)
        if precision not in formats or precision + 1 > self.depth:
            return None
        running = tree.topology.heaviest_child(node)
        joining = sibling(tree, running)
        ulp, roundings = 2.0 ** (1 - precision), (Rounding(formats[precision]),)
        odd = [term(leaf, big * part) for leaf, part in zip(self.two_under(joining), (1, ulp), strict=False)]
        if not odd and precision <= min(format.precision for format in self._domain.dtypes):
            odd = [term(joining, big * (1 + ulp))]
        if odd:
            # An odd term on half an ulp rounds up, and leaves a whole ulp in the carry. Three quarters leave none.
            sums = [(1, [*odd, term(tree.first_leaf(running), big * ulp * part)]) for part in (0.5, 0.75, 0.25)]
            if [round(each / ulp) for each in (yield from self.excesses(node, sums[:1]))] == [1] and [
                round(each / ulp) for each in (yield from self.excesses(node, sums[1:]))
            ] == [2, 1]:
                return Step(roundings, carry=Carry.SETTLED)
        if running >= tree.n and len(tree.children(running)) == 2:
            build = self.two_leaves(*self.two_under(running))
            if (yield from self.keeps(running, build, precision)) == [True] and (
                yield from self.keeps(running, build, precision + 1)
            ) == [False]:
                return Step(roundings, carry=Carry.PASSED)
        return None

    def two_under(self, node: int) -> list[int]:
        return [self._tree.first_leaf(child) for child in self._tree.children(node)[:2]]

    def _wider_first_rounding(self, node: int, last: Rounding) -> Experiment[Rounding | None]:
        """Finds a double rounding: a sum a hair past a threshold, where a first rounding loses the hair."""
        precision = last.format.precision
        # The hair is never seen itself, so it may lie below what the result can hold.
        reach = max(self.depth, int(math.log2(self.big)) - self._domain.dtypes[0].min_exponent)
        wider = [format for format in _WIDE_FORMATS if precision + 1 < format.precision < reach]
        for build, most in self._threshold_builders(node, last):
            # The control has a hair that any wider format keeps. It fails if the children cannot carry these terms.
            formats = [format for format in wider if format.precision < most]
            if not formats:
                continue
            hairs = [0.0, 2.0 ** -(precision + 2), *(2.0 ** -(format.precision + 1) for format in formats)]
            base, control = yield from self.excesses(node, [(1, build(hair)) for hair in hairs[:2]])
            if base == control:
                continue
            for format, hair in zip(formats, hairs[2:], strict=True):
                if (yield from self.excesses(node, [(1, build(hair))])) == [base]:
                    return Rounding(format)
            return None
        return None

    def _threshold_builders(self, node: int, last: Rounding) -> list[tuple[Callable[[float], list[Term]], float]]:
        """Ways to put a hair beside a rounding threshold, each with the number of bits down to which it can."""
        tree, big, term = self._tree, self.big, self._masks.term
        precision, input_precision = (
            last.format.precision,
            min(each.precision for each in self._domain.dtypes),
        )
        toward = 1 if last.mode in (Mode.NEAREST_EVEN, Mode.UP) else -1
        one, two = sorted(tree.children(node), key=lambda child: -tree.sizes[child])
        i, j, tie = tree.first_leaf(one), tree.first_leaf(two), 2.0**-precision
        if last.mode not in (Mode.NEAREST_EVEN, Mode.NEAREST_AWAY):
            return [(lambda hair: [term(i, big), term(j, big * toward * hair)], math.inf)]

        def carriers(child: int) -> list[Term]:
            """Terms under ``child`` that come to a tie above an even value, if it has the bits."""
            if child >= tree.n:
                return [term(leaf, big * part) for leaf, part in zip(self.two_under(child), (1, tie), strict=True)]
            if input_precision > precision:
                return [term(child, big * (1 + tie))]
            if self._domain.op.factors == 2 and child < self._domain.length and precision < 2 * input_precision - 2:
                plain = term(child, big)
                return [
                    Term(
                        child,
                        plain.x * (1 + 2.0 ** -(precision // 2)),
                        plain.y * (1 + 2.0 ** (precision // 2 - precision)),
                    )
                ]
            return []

        def beside(carried: list[Term], other: int) -> Callable[[float], list[Term]]:
            return lambda hair: [*carried, term(other, big * toward * hair)]

        builders = [
            (beside(carried, other), math.inf) for child, other in ((one, j), (two, i)) if (carried := carriers(child))
        ]
        if input_precision >= precision:
            builders.append((lambda hair: [term(i, big), term(j, big * (tie + toward * hair))], 2 * precision - 1))
        return builders

    def factor_roundings(self, leaf: int, visible_bits: int = FLOAT128.precision) -> Experiment[tuple[Rounding, ...]]:
        """What each factor is rounded to before use, or nothing if none is."""
        domain = self._domain
        own = domain.dtypes[-1:] if leaf == domain.length else domain.factor_dtypes
        visible_bits = min(visible_bits, self.depth, *[domain.result.precision - 1] * (self._tree.n == 1))
        roundings = []
        for which, format in enumerate(own):
            build, most = self._factor(leaf, which), min(format.precision - 1, visible_bits)
            precision = yield from self.precision(leaf, build, most, most + 1)
            if precision > most:
                roundings.append(Rounding(format))
            elif precision + 2 > format.precision:
                roundings.append(Rounding(self.format_of(precision)))
            else:
                roundings.append(Rounding(self.format_of(precision), (yield from self.mode(leaf, build, precision))))
        if len(own) == 2:
            flushes = self._flushes = self._flushes or (yield from self._flushed_factors(leaf))
            roundings = [replace(each, flush=flush) for each, flush in zip(roundings, flushes, strict=True)]
        return () if roundings == list(map(Rounding, own)) else tuple(roundings)

    def _flushed_factors(self, leaf: int) -> Experiment[list[Flush]]:
        """A subnormal factor times a large one. Measured at one leaf only; the checks cover the others."""
        x, y = self._domain.factor_dtypes
        cases = [(x.min_exponent - 1, y.max_exponent - 1), (x.max_exponent - 1, y.min_exponent - 1)]
        results = yield [[Term(leaf, 2.0**low, 2.0**high)] for low, high in cases]
        visible = [sum(case) >= self._masks.unit_exponent for case in cases]
        return [
            Flush.BEFORE_ROUNDING if seen and not each else Flush.NEVER
            for each, seen in zip(results, visible, strict=True)
        ]

    def _factor(self, leaf: int, which: int) -> Builder:
        one = self._masks.term(leaf, self.big)
        if which == 0:
            return lambda sign, excess: [Term(leaf, sign * one.x * (1 + excess), one.y)]
        return lambda sign, excess: [Term(leaf, one.x, sign * one.y * (1 + excess))]

    def _product(self, leaf: int) -> Experiment[Step]:
        factors = yield from self.factor_roundings(leaf)
        one = self._masks.term(leaf, self.big)
        if factors and factors[0] == factors[1] == Rounding(factors[0].format):
            # It may be the product that is narrowed: each factor alone would round down, and their product up.
            ulp = 2.0 ** (1 - factors[0].format.precision)
            grown = 1 + 0.375 * ulp
            if (yield from self.excesses(leaf, [(1, [Term(leaf, one.x * grown, one.y * grown)])]))[0] > ulp / 2:
                return Step(roundings=factors[:1])
        formats = [each.format for each in factors] or list(self._domain.factor_dtypes)
        rounding = yield from self._product_rounding(leaf, one, formats)
        return Step((rounding,) if rounding else (), factors)

    def _product_rounding(self, leaf: int, one: Term, formats: list[Format]) -> Experiment[Rounding | None]:
        def shortfalls(*cases: tuple[int, int]) -> Experiment[list[float]]:
            """(1 + 2^-k)(1 - 2^-k) is 1 - 2^-2k: what is left of that 2^-2k, for each sign and k."""
            inputs = [(sign, [Term(leaf, sign * one.x * (1 + 2.0**-k), one.y * (1 - 2.0**-k))]) for sign, k in cases]
            left = yield from self.excesses(leaf, inputs)
            return [-value * 4.0**k for value, (_, k) in zip(left, cases, strict=True)]

        if self._tree.n == 1:
            return (yield from self._lone_product_rounding(one, formats))
        if formats[0].precision != formats[1].precision and (
            wider := (yield from self._mixed_product_rounding(leaf, one, formats))
        ):
            return wider
        most = min(min(format.precision for format in formats) - 1, self.depth // 2)
        positive, negative = yield from shortfalls((1, most), (-1, most))
        if math.isclose(positive, 1, rel_tol=0.3):
            return (yield from self._overflow_rounding(leaf, *formats))
        mode = {(0, 0): Mode.NEAREST_EVEN, (1, 1): Mode.TOWARD_ZERO, (0, 1): Mode.UP, (1, 0): Mode.DOWN}
        likely = sorted(ARITHMETIC_FORMATS, key=lambda format: format not in self._domain.dtypes)
        for format in (each for each in likely if each.precision < 2 * most):
            kept, lost = yield from shortfalls((1, format.precision // 2), (1, format.precision // 2 + 1))
            if math.isclose(kept, 1, rel_tol=0.3) and not math.isclose(lost, 1, rel_tol=0.3):
                return Rounding(self.format_of(format.precision), mode[positive > 0, negative > 0])
        raise Unmodelled("a product is rounded to an unknown format")

    def _mixed_product_rounding(self, leaf: int, one: Term, formats: list[Format]) -> Experiment[Rounding | None]:
        """1.5 times the nearest number to 2/3 misses 1 by less than the wider factor's format can hold."""
        wide = max(formats, key=lambda format: format.precision)
        parts = [float(Rounding(wide).apply(2 / 3)) if format == wide else 1.5 for format in formats]
        (left,) = yield from self.excesses(leaf, [(1, [Term(leaf, one.x * parts[0], one.y * parts[1])])])
        return None if left or wide.precision + 1 > self.depth else Rounding(wide)

    def _overflow_rounding(self, leaf: int, x: Format, y: Format) -> Experiment[Rounding | None]:
        """A product that a format holds exactly shows only by overflowing whether it was stored in one."""
        cancel = self._tree.first_leaf(sibling(self._tree, leaf))
        for format in (FLOAT16, FLOAT32):
            top = format.max_exponent
            reach = min(x.max_exponent + y.max_exponent - 1, self._domain.result.max_exponent)
            if x.precision + y.precision <= format.precision and top <= reach:
                in_y = max(1, top + 1 - x.max_exponent)
                large = Term(leaf, 2.0 ** (top + 1 - in_y), 2.0**in_y)
                (result,) = yield [[large, self._masks.term(cancel, -(2.0**top))]]
                if not math.isfinite(result):
                    return Rounding(format)
        return None

    def _lone_product_rounding(self, one: Term, formats: list[Format]) -> Experiment[Rounding | None]:
        """With no sibling to cancel against, only a result wider than the factors can show a rounding."""
        narrowest = min(formats, key=lambda format: format.precision)
        k = narrowest.precision // 2 + 1
        if 2 * k > self._domain.result.precision:
            return None
        (left,) = yield from self.excesses(0, [(1, [Term(0, one.x * (1 + 2.0**-k), one.y * (1 - 2.0**-k))])])
        return None if left else Rounding(narrowest)
