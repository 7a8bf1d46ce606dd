"""Choosing among candidate steps for one node, by asking the target about inputs on which they disagree."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress, product

import numpy as np

from fprev.inputs.near_node import case_for
from fprev.inputs.sparse import Case, Experiment, Term
from fprev.model.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, Floats, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import Op
from fprev.model.problem.wiring import Bias
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Finish, Scaling, Step
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.context import FitContext

#: What libraries do to a partial sum on its way out of a node.
EDGES: tuple[tuple[Rounding, ...], ...] = ((), (Rounding(FLOAT16),), (Rounding(BFLOAT16),))
#: Each input about halves the candidates, so a few rounds of this many leave one.
_ASKED_AT_ONCE = 6
#: Over all candidates, in one batch. Most are out after the first, and the next is then larger.
_REPLAYS_AT_ONCE = 40_000
#: Sixteen large terms, one near a tie, and a hair.
_MOST_PRODUCTS = 18


class TrialNode:
    """A model of one node alone.

    An input has a column for each of some ``products``; then one for the ``canceller``, a term under the node's
    sibling, unless it is the root; then one for its ``accumulator``, if it has one.
    """

    def __init__(
        self, context: FitContext, node: int, alignment: int = 0, leaf: Step | None = None, most: int = _MOST_PRODUCTS
    ) -> None:
        """Inputs are aimed at a unit of this ``alignment``. They use at ``most`` so many products, of step ``leaf``."""
        self._masks = context.masks
        self._domain = context.domain
        self._random = context.random
        self._alignment = alignment
        self._leaf = leaf or Step()
        tree = context.tree
        length = context.domain.length
        products = [child for child in tree.children(node) if child < length]
        sums = [tree.first_leaf(child) for child in tree.children(node) if child >= length]
        # With no accumulator in sight, the product at either end may be one, from a step that it had to itself.
        if not sums and len(products) > 3:
            products = products[1:-1] if len(products) > 4 else products[1:]
        self.products = products[:most] or sums[1:]
        self.canceller = [] if node == tree.root else [tree.leaf_beside(node)]
        self.accumulator = sums[:1]
        self.leaves = [*self.products, *self.canceller, *self.accumulator]
        beside = tree.children(int(tree.parents[node]))
        takes_a_product = any(child < length for child in beside)
        # A parent with one product may be a step of the unit, or a plain sum with a part that has one term.
        self._parent_may_be_fused = [True, False] if takes_a_product and len(beside) == 2 else [takes_a_product]
        self._model = self._as_a_dot_product()

    def _as_a_dot_product(self) -> tuple[Domain, Tree]:
        """The node and any parent, with the accumulator as a bias."""
        dtypes = [self._domain.factor_dtypes[0], self._domain.factor_dtypes[-1], *(FLOAT32 for _ in self.accumulator)]
        shape = (len(self.products) + len(self.canceller),)
        bias = Bias.FULL if self.accumulator else None
        domain = Domain(Op.DOT, shape, tuple(dtypes), (Layout(),) * len(dtypes), self._domain.result, bias)
        node = len(self.leaves)
        parents = [node + 1 if leaf in self.canceller else node for leaf in self.leaves]
        return domain, Tree([*parents, node + 1, -1] if self.canceller else [*parents, -1])

    def _predict(self, step: Step, parent_is_fused: bool, case: Case) -> Floats:
        domain, tree = self._model
        parent = replace(step, roundings=step.roundings[:1]) if parent_is_fused else Step((Rounding(FLOAT64),))
        step_of_node = np.repeat(np.arange(4, dtype=np.int32), [domain.length, len(self.accumulator), 1, 1])
        scaling = Scaling.NONE if self._masks.scale == 1 else Scaling.MULTIPLY
        finish = Finish((Rounding(domain.result),), scaling, self._masks.scale)
        arithmetic = Arithmetic((self._leaf, Step(), step, parent), step_of_node[: len(tree.parents)], finish)
        x = np.column_stack([case.x[:, :-1], case.x[:, -1] * case.y[:, -1]]) if self.accumulator else case.x
        return Program(domain, tree, arithmetic).dots(x, case.y)

    def _agree(self, a: Array, b: Array) -> Array:
        if self._masks.scale != 1:  # which is known only as well as the result can tell
            return np.isclose(a, b, rtol=2.0**-6, atol=2.0**self._domain.result.least_exponent, equal_nan=True)
        # The nodes above may narrow a value on its way to the result, which matters to none of these inputs.
        return np.isclose(a, b, rtol=2.0**-7 if self.canceller else 0, atol=0, equal_nan=True)

    def survivors(self, candidates: Sequence[Step], draw: Callable[[int], Case], most: int) -> Experiment[list[Step]]:
        """The candidates that match the target on all that it is asked. At ``most`` so many inputs are drawn."""
        alive = list(product(candidates, self._parent_may_be_fused))
        drawn = 0
        # The entries of one candidate stand together, so several are left just if the ends differ.
        while alive and alive[0][0] != alive[-1][0] and drawn < most:
            case = draw(min(most, max(128, _REPLAYS_AT_ONCE // len(alive))))
            drawn += len(case.x)
            predicted = np.array([self._predict(*each, case) for each in alive])
            while alive and alive[0][0] != alive[-1][0]:
                opposed = np.count_nonzero(~self._agree(predicted, predicted[0]), axis=0)
                evenness = np.minimum(opposed, len(alive) - opposed)
                asked = [i for i in np.argsort(-evenness, kind="stable")[:_ASKED_AT_ONCE] if opposed[i]]
                if not asked:
                    break
                results = yield [list(map(Term, self.leaves, case.x[i], case.y[i])) for i in asked]
                fits = np.asarray(self._agree(predicted[:, asked], np.array(results)).all(axis=1))
                alive = list(compress(alive, fits))
                predicted = predicted[fits]
                predicted[:, asked] = 0  # so that none is asked again
        return list(dict.fromkeys(candidate for candidate, _ in alive))

    def _places(self, count: int, with_accumulator: bool) -> Array:
        """For each input, the columns of the node's own terms in a random order."""
        columns = list(range(len(self.products)))
        if with_accumulator and self.accumulator:
            columns.append(len(self.leaves) - 1)
        places = self._random.permuted(np.tile(columns, (count, 1)), axis=1)
        # Half of the time the last column leads, since an accumulator larger than all products is a case of its own.
        leads = self._random.random(count) < 0.5
        places[leads, places[leads].argmax(axis=1)] = places[leads, 0]
        places[leads, 0] = columns[-1]
        return places

    def _signed(self, shape: tuple[int, ...] | int) -> Floats:
        """Significands of one or two bits, with either sign."""
        return np.asarray(self._random.choice([1, 1, 1.5], shape) * self._random.choice([-1.0, 1.0], shape))

    def near_thresholds(self, precisions: list[int], with_accumulator: bool, count: int) -> Case:
        """Equal large terms, so that the sum outgrows the alignment; a term near a tie; and a hair below that."""
        random = self._random
        places = self._places(count, with_accumulator)
        room = places.shape[1]
        top = min(self._masks.mask_exponent, self._domain.result.max_exponent) - 1
        larges = 2 ** random.integers((room - 1).bit_length(), size=count)  # a power of two that leaves a place free
        larges[random.random(count) < 0.4] = 1
        large_y = random.choice([1.0, 1.5], count) if self._domain.has_products else np.ones(count)
        total = self._signed(count) * large_y * 2.0 ** (top - 1)

        values = np.zeros((count, len(self.leaves)))
        y_significands = np.ones_like(values)
        is_large = np.arange(room) < larges[:, None]
        np.put_along_axis(values, places, is_large * (total / larges)[:, None], axis=1)
        np.put_along_axis(y_significands, places, np.where(is_large, large_y[:, None], 1), axis=1)
        if self.canceller:
            values[:, len(self.products)] = -total
            y_significands[:, len(self.products)] = large_y

        deepest = self._alignment + 10
        usual_ties = random.choice([self._domain.result.precision, *precisions], count)
        tie = np.where(random.random(count) < 0.6, usual_ties, random.integers(2, deepest, count))
        hair = tie + random.integers(1, np.maximum(2, deepest - tie))
        are_present = random.random((2, count)) < [[0.9], [0.7]]
        for rank, depth, is_present in zip((larges, larges + 1), (tie, hair), are_present, strict=True):
            exponent = np.frexp(total)[1] - 1 - depth
            rows = np.flatnonzero(is_present & (rank < room) & (exponent > self._masks.unit_exponent))
            values[rows, places[rows, rank[rows]]] = np.ldexp(self._signed(count), exponent)[rows]
        if not self.canceller and self._domain.has_products:
            self._fill_to_the_brim(values[: count // 8], y_significands[: count // 8], top)
        return case_for(self._domain, self.leaves, values, y_significands)

    def _fill_to_the_brim(self, values: Floats, y_significands: Floats, top: int) -> None:
        """Makes every term as large as one exponent allows. Only then does a short group's sum have all its bits."""
        products = len(self.products)
        size = 2.0 ** (top - 2 - len(self.leaves).bit_length())
        x, y = self._random.uniform(1.7, 1.87, (2, len(values), products))
        values[:, :products] = x * y * size
        values[:, products:] = 1.75 * size
        y_significands[:, :products] = y
        y_significands[:, products:] = 1

    def near_underflow(self, accumulator: Format, lowest: int, count: int) -> Case:
        """Up to three products around the least numbers of the formats in use, or anywhere from 2^lowest to 1."""
        random = self._random
        result = self._domain.result
        landmarks = [accumulator.least_exponent, accumulator.min_exponent, result.least_exponent, result.min_exponent]
        centre = np.where(
            random.random(count) < 0.6,
            random.choice(landmarks, count) + random.integers(-2, 3, count),
            random.integers(lowest, 1, count),
        )
        depths = random.integers(self._alignment + 4, size=(count, 3)) * [0, 1, 1] * (random.random((count, 3)) < 0.8)
        exponents = np.maximum(centre, lowest)[:, None] - depths
        terms = np.ldexp(self._signed((count, 3)), exponents) * (random.random((count, 3)) < [1, 0.9, 0.4])
        values = np.zeros((count, len(self.leaves)))
        places = self._places(count, with_accumulator=False)[:, :3]
        np.put_along_axis(values, places, terms[:, : places.shape[1]], axis=1)
        y_significands = 1 + random.random(values.shape) * (random.random(values.shape) < 0.2)
        return case_for(self._domain, self.leaves, values, y_significands)

    def with_subnormal_factor(self, count: int) -> Case:
        """Two products with a subnormal factor that cancel, beside a small third that the alignment may cut."""
        random = self._random
        x = self._domain.dtypes[0]
        y_exponent = min(self._domain.factor_dtypes[-1].max_exponent - 1, 100) if self._domain.has_products else 0
        cut = x.min_exponent + y_exponent - self._alignment
        values = np.zeros((count, len(self.leaves)))
        third = 2 if len(self.products) > 2 else -1
        values[:, third] = np.ldexp(self._signed(count), cut - random.integers(-2, x.precision + 2, count))
        case = case_for(self._domain, self.leaves, values)
        case.x[:, 0] = np.ldexp(1.0, random.integers(x.least_exponent, x.min_exponent, count))
        case.x[:, 1] = -case.x[:, 0] * (random.random(count) < 0.7)
        case.y[:, :2] = 2.0**y_exponent
        return case

    def near_overflow(self, count: int) -> Case:
        """Two products around the largest number of float16 or of float32, as far as the factors reach."""
        wanted = self._random.choice([FLOAT16.max_exponent, FLOAT32.max_exponent], count)
        reach = sum(format.max_exponent - 1 for format in self._domain.factor_dtypes)
        top = np.minimum(wanted + self._random.integers(-1, 2, count), reach)
        values = np.zeros((count, len(self.leaves)))
        values[:, :2] = np.ldexp(self._signed((count, 2)), top[:, None])
        return case_for(self._domain, self.leaves, values)
