"""A constant that is applied before the last addition: to a factor, to each product, or to each block of K."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product

import numpy as np

from fprev.inputs.extremes import factor_weight, stays_finite
from fprev.inputs.near_node import two_under
from fprev.inputs.sparse import Case, Experiment, Term
from fprev.inputs.steering import fusion_shows_only_in_overflow
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Floats, Format
from fprev.model.numerics.rounding import Flush, Rounding, storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import Op
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Finish, Scale, Scaling, Step
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic import variants
from fprev.probe.arithmetic.context import FitContext
from fprev.probe.arithmetic.roles import Generaliser
from fprev.probe.order.term_weights import is_scaled_apart

log = logging.getLogger(__name__)

#: Each block costs up to a dozen probes, so the search gives up after so many.
_MOST_BLOCKS = 256
#: Enough for every significand of a 16-bit format, so that a rare double rounding is among them.
_MOST_BITS_TRIED = 11
_INPUTS_OF_A_KIND = 6
#: Whether a block's product with a power of two is fused shows on about one tiny input in eight.
_INPUTS_OF_A_KIND_FOR_BLOCKS = 48
#: Where overflow alone shows which products are fused, all are probed if that takes no more calls than this.
CALLS_FOR_ALL_PRODUCTS = 64


def scaled_blocks(context: FitContext) -> list[int]:
    """The nodes whose sums are scaled, if those are neither the root nor the terms. A BLAS does so for blocks of K."""
    tree = context.tree
    scale = context.masks.scale
    if context.domain.bias or context.masks.weight != 1 or tree.root <= tree.n:
        return []

    def adds_scaled_values(node: int) -> bool:
        i, j = two_under(tree, node)
        if math.frexp(scale)[0] != 0.5:
            return is_scaled_apart(context.slots, i, j, scale, context.random)
        # A power of two rounds nothing, but decides whether a sum overflows.
        top = 1.5 * 2.0 ** context.domain.dtypes[0].max_exponent
        shrinks = scale < 1
        (result,) = context.slots.sparse([[Term(i, top), Term(j, top if shrinks else -top)]])
        return math.isfinite(result) == shrinks

    if not adds_scaled_values(tree.root) or adds_scaled_values(tree.n):
        return []
    blocks: list[int] = []
    pending = tree.children(tree.root)
    while pending and len(blocks) < _MOST_BLOCKS:
        node = pending.pop()
        if node >= tree.n and adds_scaled_values(node):
            pending += tree.children(node)
        else:
            blocks.append(node)
    return [] if pending else sorted(blocks)


class InnerScaling:
    """Tries each place with each constant, on a few terms of ordinary size and at both ends of the range."""

    def __init__(self, context: FitContext, blocks: list[int], products_are_hidden: bool) -> None:
        """If ``products_are_hidden``, the meters could not see whether they are rounded."""
        self._context = context
        self._domain = context.domain
        self._blocks = blocks
        self._products_are_hidden = products_are_hidden
        self._case = self._inputs()
        self._results = context.ask(self._case)

    def _inputs(self) -> Case:
        """A batch for each size of factors, the ordinary size first."""
        tree = self._context.tree
        nodes = [tree.n, tree.root, *tree.parents[self._blocks[:2]].tolist()] if tree.n > 1 else []
        leaves = sorted({0, *(leaf for node in nodes for leaf in two_under(tree, node))})
        x, y = self._domain.dtypes[0], self._domain.factor_dtypes[-1]
        scale = self._context.masks.scale * self._context.masks.weight
        # So far above the least normal number, a factor becomes subnormal once it is scaled.
        room = -math.floor(math.log2(min(scale, 1))) - 2
        exponents = [(0, 0), (x.max_exponent, 0), (x.min_exponent + room, 0)]
        if self._domain.has_products:
            exponents += [(x.min_exponent + room, 12), (12, y.min_exponent + room), (-12, y.max_exponent)]
        batches = [self._batch(len(leaves), *each) for each in exponents]
        return Case(leaves, *np.concatenate(batches, axis=1))

    def _batch(self, terms: int, x_exponent: int, y_exponent: int) -> list[Floats]:
        random = self._context.random
        shape = _INPUTS_OF_A_KIND_FOR_BLOCKS if self._blocks else _INPUTS_OF_A_KIND, terms
        x = random.uniform(1, 1.9, shape) * random.choice([-1, 1, 1], shape) * (random.random(shape) < 0.7)
        y = random.uniform(1, 1.9, shape) if self._domain.has_products else np.ones(shape)
        x[0] = 0
        x[0, 0] = 1.3  # a lone term
        if terms > 1:  # two that nearly cancel leave what was rounded
            x[1:3] = 0
            y[1:3] = y[1:3, :1]
            x[1, [0, 1]] = 1.37, -1.36
            x[2, [0, -1]] = 1.71, -1.7
        factors = (x, x_exponent, self._domain.dtypes[0]), (y, y_exponent, self._domain.factor_dtypes[-1])
        return [storable(np.ldexp(it, min(exponent, format.max_exponent)), format) for it, exponent, format in factors]

    def fits(self, arithmetic: Arithmetic) -> bool:
        """Whether it gives all the results so far, with or without flushing, which is measured later."""
        case = self._case
        if self._gives(arithmetic, case):
            return True
        flushed = variants.with_roundings(arithmetic, variants.flushing)
        flushed = flushed.finished(roundings=variants.flushing(arithmetic.finish.roundings))
        x = _flushed(case.x, self._domain.dtypes[0])
        y = _flushed(case.y, self._domain.factor_dtypes[-1])
        if self._gives(flushed, Case(case.leaves, x, y)):
            return True
        return variants.any_flushes(arithmetic.step(0).factors) and self._gives(flushed, case)

    def _gives(self, arithmetic: Arithmetic, case: Case) -> bool:
        return not self._context.misses(arithmetic, case, self._results[: len(case.x)])

    def find(self, roots: Sequence[Arithmetic], finishes: Sequence[Finish]) -> Arithmetic | None:
        """The first placing that fits. ``roots`` have each choice of the last step, and ``finishes`` the constants."""
        scales = list(dict.fromkeys(self._scales(finishes)))
        self._ask_alone(_telling_factors(self._domain.dtypes[0], scales))
        ordinary = self._case.rows(slice(_INPUTS_OF_A_KIND))
        as_read = tuple(Rounding(each, flush=Flush.BEFORE_ROUNDING) for each in self._domain.factor_dtypes)
        for scale, arithmetic in product(scales, roots):
            for placed in self._placed(arithmetic, scale):
                if not self._gives(placed, ordinary):
                    continue  # as nearly all do, at a fraction of the cost
                # No meter could reach a flush in the scaling, or in an instruction that reads the scaled factors.
                reading_flushed = placed.changed(slice(self._domain.length), partial(replace, factors=as_read))
                for candidate in filter(self.fits, [placed, variants.flushing_scales(placed), reading_flushed]):
                    log.info("the constant is applied before the last addition: %s", candidate.scales[0])
                    return candidate
        return None

    def _ask_alone(self, values: Floats) -> None:
        """Adds inputs in which each value is a lone term's first factor, and then its second."""
        domain = self._domain
        firsts, seconds = values, np.ones(len(values))
        if domain.has_products:
            # The other factor makes a subnormal value normal.
            others = np.where(values < 1, 2.0 ** min(8, domain.dtypes[0].max_exponent), 1)
            firsts, seconds = np.append(values, others), np.append(others, values)
        shape = len(firsts), len(self._case.leaves)
        case = Case(self._case.leaves, np.zeros(shape), np.ones(shape))
        case.x[:, 0] = storable(firsts, domain.dtypes[0])
        case.y[:, 0] = storable(seconds, domain.factor_dtypes[-1])
        self._results = np.append(self._results, self._context.ask(case))
        self._case = self._case.followed_by(case)

    def _scales(self, finishes: Sequence[Finish]) -> Iterator[Scale]:
        """The scaling of each finish: as it is, and narrowed to the terms' own format."""
        own = self._domain.dtypes[0]
        for finish in finishes:
            scale = Scale(finish.roundings[:1], constant=finish.constant, divides=finish.scaling is Scaling.DIVIDE)
            yield scale
            if not own.holds(finish.roundings[0].format):
                yield replace(scale, roundings=(*scale.roundings, Rounding(own)))

    def _placed(self, arithmetic: Arithmetic, scale: Scale) -> Iterator[Arithmetic]:
        """The arithmetic with this scale on the blocks; or else on each factor in turn, and on the products."""
        domain = self._domain
        wide = Rounding(variants.accumulator_of(domain))
        with_fmas = partial(variants.one_fused_in_each_addition, domain, self._context.tree, rounding=wide)
        if self._blocks:
            yield variants.scaled_at(arithmetic, self._blocks, [scale])
            if not scale.divides:
                yield with_fmas(variants.scaled_at(arithmetic, self._blocks, variants.fused([scale])))
            return
        terms = slice(domain.length)
        for factor in range(domain.factors):
            placed = variants.scaled_at(arithmetic, terms, [replace(scale, factor=factor)])
            yield placed
            if self._products_are_hidden:
                yield with_fmas(placed.changed(terms, partial(replace, roundings=())))
                if not arithmetic.unit_step:
                    yield placed.changed(terms, partial(replace, roundings=(wide,)))
        if domain.has_products and not arithmetic.unit_step:
            stored = arithmetic.changed(terms, partial(replace, roundings=scale.roundings[-1:]))
            yield variants.scaled_at(stored, terms, [scale])


def _flushed(values: Floats, format: Format) -> Floats:
    """The values as a flushing processor reads them. It widens a format of a short range first, and so spares it."""
    if format.max_exponent < FLOAT32.max_exponent:
        return values
    return np.where(np.abs(values) < 2.0**format.min_exponent, 0, values)


def of_lone_terms(step: Step, finish: Finish, values: Floats) -> Floats:
    """What each value becomes as the only term of a sum."""
    one_term = Domain(Op.SUM, (1,), (FLOAT64,), (Layout(),))
    arithmetic = Arithmetic((step,), np.zeros(1, np.int32), finish)
    return Program(one_term, Tree([-1]), arithmetic).dots(values[:, None], values[:, None])


def _telling_factors(format: Format, scales: Sequence[Scale]) -> Floats:
    """Values of this format on which the scales disagree."""
    significands = np.arange(1, 2 ** min(format.precision, _MOST_BITS_TRIED))
    values = np.ldexp(significands, [[1 - format.precision], [format.least_exponent]]).ravel()
    results = {}
    for scale in scales:
        step = Step(scales=(scale,)).then_rounded(Rounding(format))
        found = of_lone_terms(step, Finish((Rounding(FLOAT64),)), values)
        results[found.tobytes()] = found
    telling = {int(np.argmax(one != other)) for one, other in combinations(results.values(), 2)}
    return values[sorted(telling)]


def with_fusion_measured(context: FitContext, arithmetic: Arithmetic) -> Arithmetic:
    """The arithmetic with its narrow products measured again. Their constant kept the meters' from overflowing."""
    domain = context.domain
    tree = context.tree
    weight = factor_weight(arithmetic)
    if weight == 1 or tree.n == 1 or not fusion_shows_only_in_overflow(domain, arithmetic.steps):
        return arithmetic
    stored = (Rounding(FLOAT32),)

    def measure(node: int) -> Experiment[Step]:
        step = arithmetic.step(node)
        is_in_doubt = node < domain.length and step.roundings in ((), stored) and not step.scales_of(None)
        if not is_in_doubt or step.unit or arithmetic.step(int(tree.parents[node])).unit:
            return step
        is_fused = yield from stays_finite(domain, tree, node, weight)
        return replace(step, roundings=() if is_fused else stored)

    steps = Generaliser(domain, tree, lambda nodes: context.slots.run(map(measure, nodes)), arithmetic)
    steps.add(steps.typical_nodes())
    if domain.length <= CALLS_FOR_ALL_PRODUCTS * context.slots.width:
        steps.add(range(domain.length))
    return steps.generalise()
