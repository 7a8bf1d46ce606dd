"""Measuring the step of a plain addition: its format and mode, a double rounding, or Kahan's carry."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fprev.inputs.sparse import Experiment, Term
from fprev.model.numerics.formats import ARITHMETIC_FORMATS, FLOAT32, FLOAT64, FLOAT128, X87
from fprev.model.numerics.rounding import Mode, Rounding
from fprev.model.summation.arithmetic import Carry, Step
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.meter import Meter
from fprev.probe.calling.slots import Slots
from fprev.probe.order.masks import Masks

#: Terms that come to a rounding threshold, and pass it by the given hair.
_PastThreshold = Callable[[float], list[Term]]
#: Three quarter-ulps are the fewest that add up to more than a tie.
_RUN = 3
_RUNS_ON_A_PATH = 12


class AdditionMeter(Meter):
    #: Of the last node that was measured, and so the likeliest for the next.
    _last_precision = 0

    def measure(self, node: int) -> Experiment[Step]:
        build = self.meeting_at(node)
        most = min(self.depth, FLOAT128.precision)
        likely = self._last_precision or self.domain.dtypes[0].precision
        precision = yield from self.precision(node, build, most, likely)
        if most < precision <= FLOAT128.precision:
            # No input can make this node round, so any format that is wide enough will do.
            return Step((Rounding(next(each for each in ARITHMETIC_FORMATS if each.precision >= precision)),))
        if carrying := (yield from self._carrying(node, precision)):
            return carrying
        self._last_precision = precision
        last = yield from self.rounding(node, build, precision)
        gives_the_result = node == self.tree.root and precision == self.domain.result.precision
        if gives_the_result:
            last = Rounding(self.domain.result, last.mode)
        first = yield from self._wider_first_rounding(node, last)
        if first is None:
            return Step((last,))
        if gives_the_result and last.mode is Mode.NEAREST_EVEN:
            return Step((first,))  # the last rounding is the result's own
        return Step((first, last))

    def _carrying(self, node: int, precision: int) -> Experiment[Step | None]:
        """The node's step, if it is one of Kahan's summation."""
        formats = {format.precision: format for format in (FLOAT32, FLOAT64, *self.domain.dtypes)}
        # A carry that the next addition takes up makes a node look one bit wider than its format.
        if precision - 1 in formats and node != self.tree.root:
            return Step((Rounding(formats[precision - 1]),), carry=Carry.PASSED)
        if precision not in formats or precision >= self.depth:
            return None
        roundings = (Rounding(formats[precision]),)
        running = self.tree.topology.heaviest_child(node)
        if (yield from self._settles_a_carry(node, running, precision)):
            return Step(roundings, carry=Carry.SETTLED)
        if len(self.tree.children(running)) == 2:
            keeps = partial(self.keeps, running, self.meeting_at(running))
            if (yield from keeps(precision)) and not (yield from keeps(precision + 1)):
                return Step(roundings, carry=Carry.PASSED)
        return None

    def _settles_a_carry(self, node: int, running: int, precision: int) -> Experiment[bool]:
        """Whether the carry is taken off the node's value.

        An odd term on half an ulp rounds up, and leaves a whole ulp in the carry. Three quarters leave none.
        """
        joining = self.tree.sibling(running)
        ulp = 2.0 ** (1 - precision)
        if joining >= self.tree.n:
            odd = self.meeting_at(joining)(1, ulp)
        elif precision <= min(format.precision for format in self.domain.dtypes):
            odd = [self.term(joining, 1 + ulp)]
        else:
            return False
        inputs = [(1, [*odd, self.term(self.tree.first_leaf(running), share * ulp)]) for share in (0.5, 0.75, 0.25)]
        (tied,) = yield from self.excesses(node, inputs[:1])
        if round(tied / ulp) != 1:
            return False
        others = yield from self.excesses(node, inputs[1:])
        return [round(each / ulp) for each in others] == [2, 1]

    def _wider_first_rounding(self, node: int, last: Rounding) -> Experiment[Rounding | None]:
        """The first of two roundings, if the node has two. It loses the hair of a sum just past a threshold."""
        precision = last.format.precision
        # The hair is never seen itself, so it may lie below what the result can hold.
        reach = max(self.depth, int(math.log2(self.big)) - self.domain.dtypes[0].min_exponent)
        for build, most in self._ways_past_a_threshold(node, last):
            formats = [each for each in (FLOAT32, FLOAT64, X87) if precision + 1 < each.precision < min(reach, most)]
            if not formats:
                continue
            # The control has a hair that any wider format keeps. It fails if the children cannot carry these terms.
            base, control = yield from self.excesses(node, [(1, build(0.0)), (1, build(2.0 ** -(precision + 2)))])
            if base == control:
                continue
            for format in formats:
                if (yield from self.excess(node, build(2.0 ** -(format.precision + 1)))) == base:
                    return Rounding(format)
            break
        return None

    def _ways_past_a_threshold(self, node: int, last: Rounding) -> Iterator[tuple[_PastThreshold, float]]:
        """Ways to put a hair beside a threshold of this rounding, each with the bits down to which it can."""
        precision = last.format.precision
        toward = 1 if last.mode in (Mode.NEAREST_EVEN, Mode.UP) else -1

        def beside(terms: list[Term], child: int, base: float = 0.0) -> _PastThreshold:
            return lambda hair: [*terms, self.term(self.tree.first_leaf(child), base + toward * hair)]

        heavy, light = sorted(self.tree.children(node), key=lambda child: -self.tree.sizes[child])
        big = [self.term(self.tree.first_leaf(heavy))]
        if last.mode not in (Mode.NEAREST_EVEN, Mode.NEAREST_AWAY):
            yield beside(big, light), math.inf
            return
        for child, other in ((heavy, light), (light, heavy)):
            if tie := self._tie_under(child, precision):
                yield beside(tie, other), math.inf
        if precision <= min(format.precision for format in self.domain.dtypes):
            yield beside(big, light, base=2.0**-precision), 2 * precision - 1

    def _tie_under(self, node: int, precision: int) -> list[Term]:
        """Terms under the node that come to a tie above an even value; or none, if it lacks the bits."""
        if node >= self.tree.n:
            return self.meeting_at(node)(1, 2.0**-precision)
        is_bias = node == self.domain.length
        formats = self.domain.dtypes[-1:] if is_bias else self.domain.dtypes
        bits = min(format.precision for format in formats)
        if precision < bits:
            return [self.term(node, 1 + 2.0**-precision)]
        if self.domain.has_products and not is_bias and precision < 2 * bits - 2:
            half = precision // 2
            return [self.term(node).times(1 + 2.0**-half, 1 + 2.0 ** (half - precision))]
        return []


def is_compensated(slots: Slots, masks: Masks, tree: Tree, leaves: list[int]) -> bool:
    """Whether the sum carries its rounding errors along in any way, on the paths from these leaves to the root."""
    if tree.arities.max(initial=2) > 2:
        return False  # small terms that share a fused step also add up
    runs: set[tuple[int, ...]] = set()
    for leaf in leaves:
        path = tree.topology.path(leaf)[:-1].tolist()
        if len(path) >= _RUN:
            starts = np.linspace(0, len(path) - _RUN, _RUNS_ON_A_PATH, dtype=int)
            runs.update(tuple(path[start : start + _RUN]) for start in starts)
    meter = Meter(masks, tree)
    precisions = {format.precision for format in (*masks.domain.dtypes, FLOAT32, FLOAT64)}
    return any(slots.run(_carries(meter, run, precision) for run in sorted(runs) for precision in precisions))


def _carries(meter: Meter, run: tuple[int, ...], precision: int) -> Experiment[bool]:
    """Whether quarter-ulps that join a big term in turn add up, though no one addition keeps a far smaller term."""
    tree = meter.tree
    parents = tree.parents[list(run)].tolist()
    if precision + 6 > meter.depth or (parents[-1] == tree.root and meter.masks.scale != 1):
        return False
    big = meter.term(tree.first_leaf(run[0]))
    joining = [tree.leaf_beside(node) for node in run]
    quarter = 2.0 ** -(precision + 1)
    together = yield from meter.excess(parents[-1], [big, *(meter.term(leaf, quarter) for leaf in joining)])
    if not 0 < together < 8 * quarter:
        return False
    for parent, leaf in zip(parents, joining, strict=True):
        if (yield from meter.excess(parent, [big, meter.term(leaf, quarter / 16)])):
            return False
    return True
