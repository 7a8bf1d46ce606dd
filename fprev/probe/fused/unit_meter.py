"""Measuring a fused unit, of any make, at one multiway node."""

from dataclasses import fields, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fprev.inputs.near_node import case_for
from fprev.inputs.sparse import Experiment, Term
from fprev.model.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, with_fields
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.summation.arithmetic import MOST_ALIGNMENT, Arithmetic, Merge, Step, Unit
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.context import FitContext
from fprev.probe.arithmetic.leaf_meter import LeafMeter
from fprev.probe.arithmetic.meter import Builder
from fprev.probe.fused.trial_node import EDGES, TrialNode
from fprev.probe.symptoms import Symptom, Unmodelled

#: To tell candidates apart. They are only replayed, and the target sees a few.
_INPUTS = 6000
#: For the questions that most inputs answer.
_FEW_INPUTS = 1000
#: What stays unmeasured of a unit that a contest found in a sum of one or two terms.
ONLY_A_WIDE_NODE_SHOWS = ("alignment", "floor", "late", "odd_even", "product_limit")


def _telling_nodes(tree: Tree, length: int) -> tuple[int, int]:
    """The multiway node that can show the most, with an accumulator and a like node after it; and the last of a run."""
    products = np.bincount(tree.parents[:length] - tree.n, minlength=len(tree.arities))
    is_usable = (tree.arities > 2) & (products >= 2)
    if not is_usable.any():
        raise Unmodelled(Symptom.NO_UNIT_FITS)
    has_accumulator = products < tree.arities
    feeds_a_unit = np.append(products[tree.parents[tree.n : -1] - tree.n] > 0, False)
    earliness = -np.arange(len(products))
    best = np.lexsort((earliness, products, feeds_a_unit, has_accumulator, is_usable))[-1]  # the last key counts most
    return tree.n + int(best), tree.n + int(np.argmax(products * ~feeds_a_unit))


def _with_unit(step: Step, **changes: Any) -> Step:
    assert step.unit
    return replace(step, unit=replace(step.unit, **changes))


def _differences(one: Step, other: Step) -> set[str]:
    """The names of the parameters in which the units of two steps differ."""
    return {each.name for each in fields(Unit) if getattr(one.unit, each.name) != getattr(other.unit, each.name)}


class UnitMeter(LeafMeter):
    """Finds the unit's alignment with three terms, and each other parameter by trying candidates."""

    def __init__(self, context: FitContext) -> None:
        super().__init__(context.masks, context.tree)
        if self.masks.weight != 1 or not all(map(FLOAT32.holds, self.domain.dtypes)):
            raise Unmodelled(Symptom.NO_UNIT_FITS)
        self._best, self._last = _telling_nodes(self.tree, self.domain.length)
        self._context = context
        self._leaf = Step()
        self.step = Step()
        self._not_observable: set[str] = set()

    def measure_unit(self) -> Experiment[None]:
        """Finds ``step``: that of a node which is the unit's, and is not narrowed afterwards."""
        node = TrialNode(self._context, self._best)
        unit = yield from self._alignment(node.products, node.accumulator)
        self._leaf = Step(factors=(yield from self.factor_roundings(node.products[0], unit.alignment)))
        step = yield from self._with_rounding(unit)
        step = yield from self._with_accumulator(step, unit)
        step = yield from self._with_range_ends(step, unit)
        self.step = replace(step, roundings=step.roundings[:1])

    def not_observable(self, settled: Arithmetic) -> tuple[str, ...]:
        """The parameters that no input has shown, here or in a contest since."""
        step = settled.unit_step or self.step
        corrected = _differences(step, self.step)
        if replace(step.roundings[0], flush=Flush.NEVER) != self.step.roundings[0]:
            corrected.add("rounding")
        return tuple(sorted(self._not_observable - corrected))

    def _beside_cancelling(self, leaves: list[int], significand: float = 1.0) -> Builder:
        """Two large terms that cancel inside the node set its exponent, and leave the third term alone."""
        plus, minus, small = leaves
        if significand == 1:
            large = [self.term(plus), self.term(minus, -1)]
        else:
            half = self.term(plus, 0.5).times(significand, significand)
            large = [half, Term(minus, -half.x, half.y)]
        return lambda sign, excess: [*large, self.term(small, sign * excess)]

    def _cut(self, build: Builder) -> Experiment[tuple[int, Mode | None]]:
        """The alignment bits that the third term meets, and its rounding if any input can make it round."""
        most = min(self.depth, MOST_ALIGNMENT)
        precision = yield from self.precision(None, build, most, FLOAT32.precision)
        if precision >= most:
            return precision - 1, None
        return precision - 1, (yield from self.mode(None, build, precision))

    def _alignment(self, products: list[int], accumulator: list[int]) -> Experiment[Unit]:
        # Some units sum their even and their odd products apart.
        alike = [leaf for leaf in products if leaf % 2 == products[0] % 2]
        unlike = [leaf for leaf in products if leaf not in alike]
        three = (alike if len(alike) > 2 else products)[:3]
        if len(three) < 3:
            three = [products[0], *accumulator, products[1]]
        alignment, mode = yield from self._cut(self._beside_cancelling(three))
        unit = Unit(alignment, mode or Mode.TOWARD_ZERO)
        if mode is None:
            self._not_observable |= {"alignment", "mode"}
        elif len(alike) > 2 and unlike:
            other = yield from self.mode(None, self._beside_cancelling([*alike[:2], unlike[0]]), alignment + 1)
            unit = replace(unit, odd_even=None if other is mode else other)
        if not self.domain.has_products or alignment >= self.depth:
            self._not_observable.add("normalises_products")
            return unit
        # 1.5 x 1.5 lies a binade above the sum of its factors' exponents.
        build = self._beside_cancelling(three if len(products) > 2 else products + accumulator, significand=1.5)
        is_kept = yield from self.keeps(None, build, alignment + 1)
        return replace(unit, normalises_products=not is_kept)

    def _with_rounding(self, unit: Unit) -> Experiment[Step]:
        """The unit with the rounding of its sum, and any narrowing of the best node on its way out.

        The next group's alignment can hide a sum's last bits, so the last node of a run is asked too.
        """
        usual = [FLOAT32.precision, FLOAT16.precision, BFLOAT16.precision]
        precisions = dict.fromkeys([*usual, *range(min(unit.alignment + 8, 44), 3, -1)])
        modes = dict.fromkeys([Mode.TOWARD_ZERO, *Mode])
        roundings = [Rounding(self.format_of(precision), mode) for precision, mode in product(precisions, modes)]
        survivors: list[Step] = []
        own_edge: tuple[Rounding, ...] = ()
        for number in dict.fromkeys([self._best, self._last]):
            node = TrialNode(self._context, number, unit.alignment, self._leaf)
            candidates = [
                Step((rounding, *edge), unit=unit)
                for edge, rounding in product(EDGES if node.canceller else [()], roundings)
                if not edge or edge[0].format.precision < rounding.format.precision
            ]
            draw = partial(node.near_thresholds, [FLOAT32.precision, FLOAT16.precision], len(node.products) < 3)
            if found := (yield from node.survivors(candidates, draw, _INPUTS)):
                own_edge = own_edge if survivors else found[0].roundings[1:]
                survivors = found
            roundings = list(dict.fromkeys(each.roundings[0] for each in survivors))
        return Step((self._first(survivors).roundings[0], *own_edge), unit=unit)

    def _with_accumulator(self, step: Step, unit: Unit) -> Experiment[Step]:
        """The step with the way in which its accumulator joins: along with the products, or in a second stage."""
        node = TrialNode(self._context, self._best, unit.alignment, self._leaf)
        if not node.accumulator:
            self._not_observable.add("late")
            return step
        build = self._beside_cancelling(node.products[:2] + node.accumulator)
        bits, mode = yield from self._cut(build)
        mode = mode or unit.mode
        drops_beyond = None
        if mode in (Mode.UP, Mode.DOWN):
            # Rounded away from zero, the least accumulator still counts, unless it is dropped.
            sign = 1 if mode is Mode.UP else -1
            depths = range(bits + 1, self.depth + 1)[:16]
            left = yield from self.excesses(None, [(sign, build(sign, 2.0**-depth)) for depth in depths])
            drops_beyond = depths[left.index(0)] - 1 if 0 in left else None
        widths = range(min(bits, unit.alignment), MOST_ALIGNMENT + 1)
        candidates = [_with_unit(step, late=Merge(sum_bits, bits, mode, drops_beyond)) for sum_bits in widths]
        if (bits, mode, drops_beyond) == (unit.alignment, unit.mode, None):
            candidates.insert(0, step)
        draw = partial(node.near_thresholds, [step.roundings[0].format.precision], True)
        return self._first((yield from node.survivors(candidates, draw, _INPUTS)))

    def _with_range_ends(self, step: Step, unit: Unit) -> Experiment[Step]:
        """The step with what it does near overflow, to subnormal factors, and near underflow."""
        node = TrialNode(self._context, self._best, unit.alignment, self._leaf, most=3)
        first, *edge = step.roundings
        formats = dict.fromkeys([first.format, *(with_fields(bits, first.format.precision) for bits in (8, 5))])
        # What overflows may be a narrow partial sum further up.
        laters = (), (Rounding(FLOAT16),)
        chains = [(replace(first, format=format), *edge, *later) for format in formats for later in laters]
        candidates = [
            _with_unit(replace(step, roundings=roundings), overflows_to_infinity=is_infinite, product_limit=limit)
            for roundings, is_infinite, limit in product(chains, (True, False), (None, FLOAT32.max_exponent + 1))
        ]
        step = self._first((yield from node.survivors(candidates, node.near_overflow, _FEW_INPUTS)))

        candidates = [_with_unit(step, normalises_subnormals=each) for each in (False, True)]
        step = self._first((yield from node.survivors(candidates, node.with_subnormal_factor, _FEW_INPUTS)))

        accumulator = step.roundings[0].format
        normal = sum(format.min_exponent for format in self.domain.factor_dtypes)
        least = max(normal, self.domain.result.least_exponent, accumulator.least_exponent)
        (tiny,) = yield case_for(self.domain, node.leaves[:1], np.array([[2.0**least]])).inputs()
        if tiny == 0:
            # Some step flushes or is narrower, which need not be this one. The floor is measured once that is known.
            self._not_observable.add("floor")
            return step
        lowest = max(sum(format.least_exponent for format in self.domain.factor_dtypes), accumulator.least_exponent - 4)
        candidates = [_with_unit(step, floor=floor) for floor in (None, *range(lowest, 1))]
        draw = partial(node.near_underflow, accumulator, lowest)
        return self._first((yield from node.survivors(candidates, draw, 3 * _INPUTS)))

    def _first(self, survivors: list[Step]) -> Step:
        """The first survivor. Parameters in which the others differ from it are ones that this domain cannot show."""
        if not survivors:
            raise Unmodelled(Symptom.NO_UNIT_FITS)
        first = survivors[0]
        alike = [each for each in survivors if len(each.roundings) == len(first.roundings)]
        self._not_observable.update(*(_differences(first, each) for each in alike))
        if len({(each.roundings[0].format.precision, each.roundings[0].mode) for each in alike}) > 1:
            self._not_observable.add("rounding")
        return first
