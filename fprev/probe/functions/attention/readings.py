"""Each of attention's two products, seen through the result as if it were a plain one."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import Array, Bools, Floats, convert, widen
from fprev.probe.functions.attention import inputs
from fprev.probe.functions.attention.geometry import Geometry, Run
from fprev.probe.functions.attention.products import AttentionProduct, Edges, ProductOrder, block_class, chain_over
from fprev.probe.functions.attention.recipe import AttentionRecipe, ScoreScaling
from fprev.probe.functions.attention.sums import Cell, SumProbe
from fprev.probe.functions.attention.writing import formula_of, scaled_factors
from fprev.probe.functions.orders import totals
from fprev.probe.order.masks import CAPACITY_FOR_GUESSES

_MOST_SLOTS = 256
_SCORE_READINGS, _VALUE_READINGS = 12, 32
#: Past this, a weight might leave the range of float16.
_WIDEST_SCORE = 4.0


class ScoreReading:
    """A score shows in the logarithm of its key's weight, beside that of keys whose scores are zero."""

    def __init__(self, geometry: Geometry, run: Run, scaling: ScoreScaling, random: np.random.Generator) -> None:
        self._geometry, self._run = geometry, run
        self.scaling = scaling  #: by which orders are judged. It may be changed
        self.length = geometry.features
        self._slack = 2.0 ** max(-7, 4 - min(geometry.format.precision, geometry.domain.result.precision))
        lines = [self._noisy(turn % 4, random) for turn in range(_SCORE_READINGS)]
        self._queries, self._keys = np.array(lines, ValueKind.holding(geometry.format).dtype).swapaxes(0, 1)
        self._scores = np.full((len(lines), *geometry.visible.shape), np.nan, np.float16)
        stride = max(2, math.ceil(geometry.keys / (geometry.width - 1)))
        for (scores, (query, key)), first in product(zip(self._scores, lines, strict=True), range(stride)):
            read = self._read(query, key, np.arange(first, geometry.keys, stride))
            scores[..., first::stride] = np.clip(read, -_WIDEST_SCORE, _WIDEST_SCORE)
        self.priority = geometry.visible & ~np.isnan(self._scores).all(axis=0)

    def _noisy(self, turn: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        """A query and a key that are so large that a chain's errors come to about 1."""
        format, dtype = self._geometry.format, ValueKind.holding(self._geometry.format).dtype
        x, y = np.array([inputs.cancelling(self.length, turn, format, random) for _ in range(16)], dtype).swapaxes(0, 1)
        usual = np.abs(self._totals(ProductOrder(chain_over(np.arange(self.length))), x, y)).mean()
        ulp = 2.0 ** -ValueKind.holding(format).as_format.precision
        size = 2.0 ** round(-math.log2(max(usual, ulp * self._geometry.scale)) / 2)
        return widen(x[0]) * size, widen(y[0]) * size

    def _totals(self, order: ProductOrder, queries: Array, keys: Array) -> Floats:
        queries, keys = scaled_factors(self.scaling, self._geometry.format, queries, keys)
        rest = 1 if self.scaling.comes_first else self._geometry.scale
        adder = ValueKind(queries.dtype.name).as_format
        return widen(totals(block_class(order, Edges(), adder, range(self.length), ()), queries, keys)) * rest

    def _read(self, queries: Floats, key: Floats, shown: Array) -> Floats:
        """The scaled scores of the ``shown`` keys, which are all this one. NaN where a query sees no other."""
        geometry = self._geometry
        keys, values = (np.zeros(shape[-2:]) for shape in geometry.shapes[1:3])
        keys[shown] = key
        values[:, 0] = 1024
        values[shown] = 1024 * np.eye(len(shown), geometry.width, 1)
        results = geometry.results(self._run, queries, keys, values)
        others = geometry.counts - geometry.visible[..., shown].sum(axis=2)
        return np.asarray(np.log(results[..., 1 : 1 + len(shown)] / results[..., :1] * others[..., None]))

    def _near(self, scores: Floats) -> Bools:
        is_near = np.ones(self.priority.shape, bool)
        for read, score in zip(self._scores, np.clip(scores, -_WIDEST_SCORE, _WIDEST_SCORE).tolist(), strict=True):
            is_near &= np.abs(read.astype(np.float32) - score) <= self._slack
        return is_near

    def explained_by(self, order: ProductOrder) -> Bools:
        return self._near(self._totals(order, self._queries, self._keys))

    def probe(self, cell: Cell) -> SumProbe:
        geometry, column = self._geometry, cell[2]
        is_alike = (self.priority & self._near(widen(self._scores[(slice(None), *cell)])))[..., column]
        is_alike[cell[:2]] = True
        rows = np.flatnonzero(is_alike)[:_MOST_SLOTS]
        # A mask cancels only if its product is exact, so the key must be a power of two once it is scaled.
        one = np.ones(1, self._keys.dtype)
        key = 2.0**13 / math.frexp(float(scaled_factors(self.scaling, geometry.format, one, one)[1][0]))[0]

        def ask(terms: Floats, is_inexact: bool) -> Floats:
            queries = np.zeros(geometry.shapes[0])
            queries.reshape(-1, self.length)[rows[: len(terms)]] = terms
            own = key * (math.pi / 4 if is_inexact else 1)
            scores = self._read(queries, np.full(self.length, own), np.array([column])).ravel()[rows[: len(terms)]]
            return np.asarray(np.where(np.abs(scores) > self._slack / 8, scores, 0) / own / geometry.scale)

        bits = ValueKind.holding(geometry.format).as_format.precision
        mask = 2.0 ** min(geometry.format.max_exponent, 2 * bits)
        unit = 2.0 ** round(math.log2(max(2 * self._slack, 2.0**-5) / key / geometry.scale))
        capacity = int(np.clip(mask / unit / 2.0 ** (bits + 2), 1, CAPACITY_FOR_GUESSES))
        return SumProbe(np.arange(self.length), len(rows), ask, mask, unit, capacity, 2.0**bits / key / geometry.scale)


def _seen_by_all(visible: Bools) -> list[int]:
    """A few keys, of which each of these queries sees one, unless it sees none at all."""
    keys = []
    while visible.any():
        keys.append(int(visible.sum(axis=0).argmax()))
        visible = visible[~visible[:, keys[-1]]]
    return keys


class ValueReading:
    """The recipe must be right in all but the product with the values. Its outputs are then compared bit for bit."""

    def __init__(self, geometry: Geometry, run: Run, recipe: AttentionRecipe, random: np.random.Generator) -> None:
        self._geometry, self._run = geometry, run
        self.length = geometry.keys
        self._in_turn = recipe.keys_in_turn
        # Queries that see the same keys need to be replayed only once.
        seen = np.packbits(geometry.visible.reshape(-1, self.length), axis=1)
        _, firsts, patterns = np.unique(seen.view(f"V{seen.shape[1]}"), return_index=True, return_inverse=True)
        self._patterns = patterns.reshape(geometry.counts.shape)
        visible = geometry.visible.reshape(-1, self.length)[firsts]

        self._rise = random.uniform(0.2, 0.6) / geometry.scale
        keys = self._keys_with_top(_seen_by_all(visible))
        lines = [inputs.cancelling_values(geometry, turn, random) for turn in range(_VALUE_READINGS)]
        self._results = np.array([geometry.results(run, 1.0, keys, it[:, None]) for it in lines], geometry.kind.dtype)
        counts = np.where(geometry.counts > 1, geometry.counts, 0)
        self.priority = np.broadcast_to(counts[..., None], self._results.shape[1:])
        self._small = geometry.resized(visible[None], len(lines))
        self._arrays = list(map(convert, [1.0, keys, np.transpose(lines), 0.0], geometry.domain.dtypes))
        self._recipe = replace(recipe, scores=AttentionProduct.alike(recipe.scores.orders[0]), skipped=None)
        self._explained: dict[ProductOrder, Bools] = {}

    def _keys_with_top(self, top: list[int]) -> Floats:
        """Keys of which these have the greatest score, so that the others' weights are inexact."""
        keys = np.zeros(self._geometry.shapes[1][-2:])
        keys[top, 0] = self._rise
        return keys

    def explained_by(self, order: ProductOrder) -> Bools:
        if order not in self._explained:
            formula = formula_of(self._small, replace(self._recipe, values=AttentionProduct.alike(order)))
            expected = convert(formula.result(self._arrays)[0].T, self._geometry.kind.as_format)
            self._explained[order] = (self._results == expected[:, self._patterns, None]).all(axis=0)
        return self._explained[order]

    def probe(self, cell: Cell) -> SumProbe:
        geometry, (head, row, _) = self._geometry, cell
        is_alike = (self._results[:, :, row] == self._results[(slice(None), *cell, None, None)]).all(axis=0)
        is_alike &= self._patterns[:, row, None] == self._patterns[head, row]
        is_alike[cell[::2]] = True
        heads, columns = np.nonzero(is_alike)
        # Heads that share their values cannot be given different terms.
        own = np.unique(geometry.key_heads[heads] * geometry.width + columns, return_index=True)[1][:_MOST_SLOTS]
        heads, columns = heads[own], columns[own]
        seen = self._in_turn[geometry.visible[head, row, self._in_turn]]
        leaves = np.sort(seen)

        def totals_of(terms: Floats, keys: Floats | float) -> Floats:
            values = np.zeros(geometry.shapes[2])
            index = geometry.key_heads[heads[: len(terms), None]], leaves, columns[: len(terms), None]
            values.reshape(-1, *values.shape[-2:])[index] = terms
            return np.asarray(geometry.results(self._run, 1.0, keys, values)[heads, row, columns][: len(terms)])

        def ask(terms: Floats, is_inexact: bool) -> Floats:
            if not is_inexact:
                return totals_of(terms, 0.0) * len(leaves)
            # The key with the greatest score must be one that has no term.
            found = np.zeros(len(terms))
            for top in seen[:3].tolist():
                is_free = terms[:, np.searchsorted(leaves, top)] == 0
                found = np.where(is_free, totals_of(terms, self._keys_with_top([top])), found)
            return found

        format, bits = geometry.domain.dtypes[2], geometry.kind.as_format.precision
        mask = 2.0 ** min(format.max_exponent, 2 * bits)
        # A result of float16 must still show one unit, once that is divided by the total.
        result = geometry.domain.result
        least = 2.0 ** (result.min_exponent - result.precision + 2 + (len(leaves) - 1).bit_length())
        unit = max(mask / 2.0 ** (bits + 8), least)
        capacity = int(np.clip(mask / unit / 2.0 ** (bits + 2), 1, CAPACITY_FOR_GUESSES))
        return SumProbe(leaves, len(heads), ask, mask, unit, capacity, 2.0**14)
