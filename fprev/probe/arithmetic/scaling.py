"""A constant on the sum, as in a mean or a matmul's alpha: its value, how it is applied, and in which formats."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, combinations, product

import numpy as np

from fprev.inputs.extremes import near_ties, spread
from fprev.inputs.sparse import Case
from fprev.inputs.steering import fusion_shows_only_in_overflow
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Floats, Format, with_fields
from fprev.model.numerics.rounding import Rounding, nearest
from fprev.model.problem.domain import Domain
from fprev.model.replay.exact import applied_scale
from fprev.model.summation.arithmetic import Arithmetic, Finish, Scaling, Step
from fprev.probe.arithmetic.contest import Rival
from fprev.probe.arithmetic.context import FitContext
from fprev.probe.arithmetic.inner_scaling import InnerScaling, of_lone_terms, scaled_blocks, with_fusion_measured
from fprev.probe.arithmetic.variants import accumulator_of
from fprev.probe.order.term_weights import scales_each_term
from fprev.probe.symptoms import Symptom, Unmodelled

log = logging.getLogger(__name__)

#: These are only replayed. The target sees the few that tell.
_TOTALS_SEARCHED = 8192
#: How a constant is applied, its value, and the format that holds it.
_Constant = tuple[Scaling, float, Format]


class ScalingFit:
    """Chooses the root's step and the scaling together, since a scaled result shows neither alone."""

    def __init__(self, context: FitContext) -> None:
        masks = context.masks
        self._context = context
        self._tree = context.tree
        self._domain = context.domain
        self._scale = masks.scale * masks.weight
        self._blocks = scaled_blocks(context)
        paths = (self._tree.topology.path(block).tolist() for block in self._blocks)
        self._above_blocks = {self._tree.root}.union(*paths)
        #: The masks have not undone the constant, and it lies on no blocks.
        self._may_be_last = masks.weight == 1 and not self._blocks
        # Only a power of two could be applied inside, and leave no rounding to show it.
        would_show = self._may_be_last and math.frexp(masks.scale)[0] != 0.5
        self._is_on_each_term = would_show and scales_each_term(context.slots, masks.scale, context.random)
        self._is_on_the_total = would_show and not self._is_on_each_term

    def hides(self, node: int) -> bool:
        """Whether a scaling comes between the node and any term that could cancel it, which blinds the meters."""
        return self._is_on_each_term or node in self._above_blocks

    def usual_step(self, node: int, unit_step: Step | None) -> Step:
        """A guess at a hidden node's step, for the checks to judge."""
        children = self._tree.children(node)
        if not children:
            is_rounded = node < self._domain.length and self._domain.has_products and self._tree.n > 1
            if not is_rounded:
                return Step()
        elif unit_step and (len(children) > 2 or min(children) < self._domain.length or node == self._tree.root):
            return unit_step
        return Step((Rounding(accumulator_of(self._domain)),))

    @cached_property
    def _inner(self) -> InnerScaling:
        products_are_hidden = self._is_on_each_term and self._domain.has_products
        products_are_hidden |= fusion_shows_only_in_overflow(self._domain, ())
        return InnerScaling(self._context, self._blocks, products_are_hidden)

    def fitted(self, arithmetic: Arithmetic) -> Arithmetic:
        """The arithmetic with its scaling. A constant that people write is tried first, and then a measured one."""
        roots, likeliest = self._roots(arithmetic)
        # The total may have been narrowed to the result's type before it was scaled.
        measured = (self._measured(arithmetic, total) for total in dict.fromkeys([likeliest, self._domain.result]))
        for constants in chain([_written(self._domain, self._scale)], measured):
            finishes = list(dict.fromkeys(_finishes(self._domain, constants)))
            final = self._at_the_end(roots, likeliest, finishes) if self._may_be_last and finishes else None
            if final and (self._domain.bias or self._tree.n == 1 or self._is_on_the_total or self._inner.fits(final)):
                return final
            if not self._domain.bias and (inside := self._inner.find(roots, finishes)):
                return with_fusion_measured(self._context, inside)
            if final:
                return final  # what it misses is an oddity at the end of the range, which has checks of its own
        raise Unmodelled(Symptom.NO_SCALING_FITS, scale=self._scale)

    def _roots(self, arithmetic: Arithmetic) -> tuple[list[Arithmetic], Format]:
        """The arithmetic with each step that the root may take; and the likeliest format of the total."""
        if self._tree.n == 1:
            return [arithmetic], FLOAT64
        root = self._tree.root
        children = self._tree.children(root)
        formats = [arithmetic.step(child).roundings[0].format for child in children if child >= self._tree.n]
        formats += [self._domain.dtypes[0], FLOAT32, FLOAT64]
        likeliest = formats[0]
        roots = []
        if len(children) == 2:
            roots = [arithmetic.with_step(root, Step((Rounding(format),))) for format in dict.fromkeys(formats)]
        step = arithmetic.step(root)
        if step.unit:
            likeliest = step.roundings[0].format
            # The next step's alignment hides the bits that a unit keeps beyond its own.
            short = replace(step.roundings[0], format=with_fields(8, min(step.unit.alignment + 1, FLOAT32.precision)))
            in_units = [arithmetic, Rival(unit_roundings=(short,)).for_every_unit(arithmetic)]
            roots = in_units + roots if min(children) < self._domain.length else roots + in_units
        result = self._domain.result
        wider = [each for each in roots if each.step(root).roundings[-1].format.precision > result.precision]
        roots += [each.changed(root, partial(Step.then_rounded, rounding=Rounding(result))) for each in wider]
        return roots, likeliest

    def _at_the_end(self, roots: list[Arithmetic], likeliest: Format, finishes: list[Finish]) -> Arithmetic | None:
        """The first root and finish that give the target's results."""
        domain = self._domain
        formats = [likeliest, domain.result] if domain.result.precision < likeliest.precision else [likeliest]
        totals = np.concatenate([self._telling_totals(format, finishes) for format in formats])
        x, leaves = spread(domain, self._tree, totals, np.zeros_like(totals))
        # A root no wider than the terms may show only by overflowing.
        x = np.vstack([x, np.full(len(leaves), 2.0 ** min(format.max_exponent for format in domain.dtypes))])
        case = Case(leaves, x, np.ones_like(x))
        results = self._context.ask(case)
        candidates = (replace(rooted, finish=finish) for rooted, finish in product(roots, finishes))
        return next((each for each in candidates if not self._context.misses(each, case, results)), None)

    def _telling_totals(self, root: Format, finishes: list[Finish]) -> Floats:
        """Totals on which the finishes disagree, and some that any root narrower than float64 must round."""
        domain = self._domain
        random = self._context.random
        scales = list(dict.fromkeys(float(applied_scale(finish)) for finish in finishes))
        bits = np.full(_TOTALS_SEARCHED // len(scales), root.precision)
        totals = np.concatenate([np.add(*near_ties(domain, each, bits, random)) for each in scales])
        totals = nearest(np.append(totals, random.permutation(totals) * random.uniform(0.5, 1, len(totals))), root)
        results = [of_lone_terms(Step(), finish, totals) for finish in finishes]
        telling = [np.flatnonzero(one != other)[:2] for one, other in combinations(results, 2)]
        chosen = [totals[np.unique(np.concatenate([[0], *telling]))]]
        chosen.append(np.add(*near_ties(domain, scales[0], root.precision + np.arange(-8.0, 16), random)))
        if domain.result.min_exponent > root.min_exponent:
            # A total that is subnormal only in the result's format shows whether it was rounded to that first.
            chosen.append(random.uniform(1, 64, 8) * 2.0**domain.result.least_exponent / self._scale)
        return np.concatenate(chosen)

    def _measured(self, arithmetic: Arithmetic, total: Format) -> list[_Constant]:
        """Constants found by bisection, where the result is too narrow to give one outright.

        It steps from one value to the next at a total that tells the constant to all of its bits.
        """
        domain = self._domain
        if domain.result.precision >= FLOAT32.precision:
            return []
        bits = min([total.precision, FLOAT32.precision, *(it.unit.alignment for it in arithmetic.steps if it.unit)])
        ulp = 2.0 ** (1 - domain.result.precision)
        low, high = self._scale * (1 - ulp), self._scale * (1 + ulp)
        while high - low > low * 2.0**-FLOAT32.precision:
            middle = (low + high) / 2
            wanted, _ = near_ties(domain, middle, np.zeros(_TOTALS_SEARCHED), self._context.random)
            x, leaves = spread(domain, self._tree, nearest(wanted, with_fields(8, bits)), np.zeros_like(wanted))
            thresholds = wanted * middle / x.sum(axis=1)
            best = int(np.abs(thresholds - middle).argmin())
            if not abs(thresholds[best] - middle) < 0.45 * (high - low):
                break  # no total has its threshold well inside the range
            (result,) = self._context.ask(Case(leaves, x, np.ones_like(x)).rows([best]))
            if result > wanted[best] * middle:
                low = thresholds[best]
            else:
                high = thresholds[best]
        log.info("the constant lies between %.9g and %.9g", low, high)
        return [(Scaling.MULTIPLY, each, FLOAT32) for each in singles_between(low, high)]


def singles_between(low: float, high: float) -> list[float]:
    """Some of the float32 numbers in that range or just outside it, with the shortest decimals first."""
    margin = low * 2.0 ** (2 - FLOAT32.precision)
    short = [float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 8)]
    others = sorted(np.linspace(low - margin, high + margin, 17).tolist(), key=lambda each: abs(2 * each - low - high))
    values = nearest(np.array([*short, *others]), FLOAT32).tolist()
    return [each for each in dict.fromkeys(values) if low - 2 * margin <= each <= high + 2 * margin]


def _formats_from(result: Format) -> list[Format]:
    return [result, *(format for format in (FLOAT32, FLOAT64) if format.precision > result.precision)]


def _written(domain: Domain, scale: float) -> list[_Constant]:
    """Constants near the scale that people write, the simplest first; and then its neighbours in the result's type."""
    n = domain.length
    ulp = 2.0 ** (1 - domain.result.precision)
    written = [n, n - 1, n + 1, round(1 / scale), math.sqrt(round(scale**-2)), float(f"{1 / scale:.3g}")]
    divisors = [float(d) for d in written if abs(d * scale - 1) < 2 * ulp]
    factors = [1 / d for d in divisors] + [round(d * d) ** -0.5 for d in divisors if d >= 1] + [float(f"{scale:.3g}")]
    if abs((two_digits := float(f"{scale:.2g}")) / scale - 1) < ulp:
        factors.append(two_digits)
    formats = _formats_from(domain.result)
    return [
        *product([Scaling.DIVIDE], divisors, [FLOAT64]),
        *product([Scaling.MULTIPLY], factors, formats),
        *product([Scaling.DIVIDE], divisors, formats),
        *((Scaling.MULTIPLY, scale * (1 + k * ulp / 2), domain.result) for k in (0, 1, -1)),
        *((Scaling.DIVIDE, 1 / scale * (1 + k * ulp / 2), domain.result) for k in (0, 1, -1, 2, -2)),
    ]


def _finishes(domain: Domain, constants: list[_Constant]) -> Iterator[Finish]:
    """Each constant, applied in each format that holds the result's."""
    for (scaling, wanted, stored), format in product(constants, _formats_from(domain.result)):
        if 0 < (constant := float(nearest(np.array(wanted), stored))) < np.inf:
            yield Finish(tuple(map(Rounding, dict.fromkeys([format, domain.result]))), scaling, constant)
