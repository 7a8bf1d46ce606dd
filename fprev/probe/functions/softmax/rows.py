"""Rows of scores that show an exponential or an order. A result of 16 bits shows them only near a rounding tie."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fprev.inputs.inner import FAR_BELOW
from fprev.inputs.positive import small_term
from fprev.model.causes import Cause
from fprev.model.functions.algorithms import TELLING
from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import Array, Bools, Floats, Format, widen
from fprev.model.numerics.rounding import storable
from fprev.model.summation.inner import Function

#: Elements that steer a sum. Each brings it 3 or 4 bits nearer to a tie, and float32 has 16 more than bfloat16.
_SPARES = 6
#: A row with no element to spare is the best of so many. Each that it has does the work of 8.
_POOL = 512
#: Vector loops leave a tail of fewer elements than this.
_LONGEST_TAIL = 64


@dataclass(frozen=True)
class Rows:
    x: Floats
    #: For each row, some elements: the greatest, one whose output is watched, and then those to spare.
    places: Array


class FirstPass(NamedTuple):
    """What a formula makes of some rows, up to the sum of each."""

    scores: Array
    terms: Array
    totals: Array


@dataclass(frozen=True)
class RowMaker:
    """Each method makes a row for each line of ``live``, which has the elements that no mask hides."""

    function: Function
    scale: float
    element: Format
    result: Format
    inside: Format  #: in which the steps are computed
    live: Bools
    labels: Array | None
    random: np.random.Generator

    @property
    def hides_steps(self) -> bool:
        return self.result.precision < self.inside.precision

    @property
    def _deepest(self) -> float:
        """How far below the maximum a score can lie, and its weight still be normal."""
        return -self.inside.min_exponent * math.log(2) - math.log(self.live.shape[1]) - 1

    def _places(self) -> Array:
        """Half of the rows have theirs near the end. A label is the first or the second."""
        count, length = self.live.shape
        last = self.random.integers(1, _LONGEST_TAIL, (count, 1)) >> self.random.integers(4, size=(count, 1))
        is_favoured = (np.arange(length) >= length - last) & (self.random.random((count, 1)) < 0.5)
        ranks = self.random.random((count, length), np.float32) - is_favoured + 4 * ~self.live
        if self.labels is not None:
            ranks[np.arange(count), self.labels] = -2
        wanted = min(length, 2 + _SPARES)
        places = np.argpartition(ranks, wanted - 1, axis=1)[:, :wanted]
        places = np.take_along_axis(places, np.take_along_axis(ranks, places, axis=1).argsort(axis=1), axis=1)
        swapped = self.random.random(count) < (0.5 if self.labels is None else 0.25)
        places[swapped, :2] = places[swapped, 1::-1]
        return places

    def _made(self, depths: Floats, places: Array, shifts: Floats | float | None = None) -> Rows:
        """The rows whose scores lie so far below their greatest. A small maximum gives the differences more bits."""
        count = len(depths)
        depths[np.arange(count), places[:, 0]] = 0
        if shifts is None:
            sizes = np.ldexp(self.random.uniform(-1, 1, (count, 1)), self.random.integers(-18, 4, (count, 1), np.int32))
            shifts = sizes * (self.random.random((count, 1)) < 0.75)
        return Rows(storable((shifts - depths) / self.scale, self.element), places)

    def _depths(self, shape: tuple[int, ...], deepest: float) -> Floats:
        """Spread evenly; or over the binades; or at the edges where algorithms take a power of two out."""
        even = self.random.random(shape)
        rare = [abs(each) for each in TELLING[ValueKind.holding(self.inside)] if abs(each) < deepest]
        edges = np.append(np.arange(0, deepest, math.log(2) / 2), rare)
        ulps = self.random.integers(-2, 3, shape) * 2.0**-self.inside.precision
        near_edges = edges[(even * len(edges)).astype(int) % len(edges)] * (1 + ulps)
        choices = [deepest * even, deepest * even, deepest * np.exp2(-32 * even**2), near_edges]
        return np.asarray(np.choose(self.random.integers(len(choices), size=shape), choices))

    def dense(self) -> Rows:
        """Terms of about one size; or of which the greatest is as large as the rest, so that a logarithm shows all."""
        count, length = self.live.shape
        depths = np.abs(self.random.standard_normal((count, length))) * self.random.uniform(0.2, 3, (count, 1))
        is_lifted = self.random.random((count, 1)) < (0.25 if self.function is Function.SOFTMAX else 0.75)
        return self._made(
            depths + is_lifted * math.log(length) * self.random.uniform(0.5, 1, (count, 1)), self._places()
        )

    def wide(self) -> Rows:
        """Scores from the exponential's whole range. Each output of a softmax is then one of them, times one factor."""
        return self._made(self._depths(self.live.shape, self._deepest), self._places())

    def faint(self) -> Rows:
        """Terms so small that the sum is 1, down to the least normal number. A kernel may cut those off."""
        return self._made(
            self.random.uniform(self._deepest, -self.inside.min_exponent * math.log(2) - 0.001, self.live.shape),
            self._places(),
            0.0,
        )

    def lone(self) -> Rows:
        """The greatest and one other score. No order matters to two terms, and a logarithm shows only a large one."""
        deepest = min(self._deepest, -self.result.min_exponent * math.log(2))
        depth = self._depths((len(self.live), 1), deepest if self.function is Function.SOFTMAX else 2.0)
        return self._with_one_other(depth)

    def close(self) -> Rows:
        """The greatest and one other score, whose distance is as likely in any binade that an exponential shows."""
        depth = np.exp2(self.random.uniform(-self.inside.precision, 2, (len(self.live), 1)))
        return self._with_one_other(depth, 0.0)

    def _with_one_other(self, depth: Floats, shift: float | None = None) -> Rows:
        places = self._places()
        is_the_other = np.arange(self.live.shape[1]) == places[:, 1:2]
        return self._made(np.where(is_the_other, depth, -FAR_BELOW), places, shift)

    def copies(self) -> Rows:
        """The greatest, and one other score everywhere else. If one of those outputs is at a tie, so are all."""
        count, length = self.live.shape
        depth = self.random.uniform(0, 2 + math.log(length), (count, 1))
        return self._made(depth.repeat(length, axis=1), self._places())

    def plateau(self) -> Rows:
        """Half of the scores are the greatest, so that all their outputs are at one tie. The others show the order."""
        depths = np.abs(self.random.standard_normal(self.live.shape))
        return self._made(depths * (self.random.random(self.live.shape) < 0.5), self._places())

    def tied(self, first: int = 0) -> Rows:
        """Each row has the greatest once more than the last. SciPy counts those, and takes that count's logarithm."""
        count, length = self.live.shape
        greatest = (first + np.arange(count)[:, None]) % length + 1
        is_greatest = self.random.permuted(np.arange(length) < greatest, axis=1)
        places = self._places()
        places[:, 0] = is_greatest.argmax(axis=1)
        return self._made(np.where(is_greatest, 0, -FAR_BELOW), places, 0.0)

    def dust(self) -> Rows:
        """Terms near half an ulp of the greatest, which count only if they meet each other first."""
        count, length = self.live.shape
        depths = -np.log(small_term(1.0, self.inside.precision) * self.random.uniform(0.3, 1.3, (count, length)))
        is_present = self.random.random((count, length)) < self.random.uniform(0.2, 1, (count, 1))
        return self._made(np.where(is_present, depths, -FAR_BELOW), self._places())

    def triples(self, triples: Array) -> Rows:
        """Two small terms, which change the sum only if they meet before the greatest, which is the third."""
        depths = np.full(self.live.shape, -FAR_BELOW)
        np.put_along_axis(depths, triples, -math.log(small_term(1.0, self.inside.precision)), axis=1)
        others: Array = replace(self, live=self.live & (depths == -FAR_BELOW), labels=None)._places()
        spared = others[:, : min(_SPARES, self.live.shape[-1] - 3)]
        return self._made(depths, np.hstack([triples[:, [2, 2]], spared]), 0.0)

    def paired(self, pairs: Floats, is_copied: bool) -> Rows:
        """Rows of each of these pairs in turn, the greater first. The other stands alone, or fills the row."""
        places = self._places()
        own = np.resize(pairs, (len(places), 2))
        x = np.full(self.live.shape, own[:, 1:] if is_copied else FAR_BELOW / self.scale)
        np.put_along_axis(x, places[:, :2], own, axis=1)
        return Rows(storable(x, self.element), places)

    def special(self, kind: Cause) -> Rows:
        """Rows that hold, or give rise to, this kind of value."""
        count, length = self.live.shape
        rows = self.dense()
        shares = self.random.choice([0, 0.5, 1], (count, 1), p=[0.5, 0.3, 0.2])
        is_chosen = self.random.random((count, length)) < shares
        is_chosen |= np.arange(length) == self.random.choice(rows.places.T[:2])[:, None]
        if not self.live.all():  # what a mask does shows where only the hidden or only the others are special
            is_chosen &= self.live.astype(int) != self.random.integers(4, size=(count, 1))
        signs = self.random.choice([-1.0, 1.0], (count, 1), p=[0.7, 0.3])
        sizes = self.random.uniform(1, 2, (count, length))
        underflow = -self.inside.least_exponent * math.log(2) + 2
        values = {
            Cause.NAN: np.nan,
            Cause.INFINITIES: signs * np.inf,
            Cause.OVERFLOW: signs * np.ldexp(sizes, self.random.integers(6, self.element.max_exponent + 1, (count, 1))),
            Cause.SUBNORMALS: -self.random.uniform(self._deepest, underflow, (count, length)) / self.scale,
            Cause.SIGNED_ZEROS: FAR_BELOW / self.scale,
        }[kind]
        x = np.where(is_chosen, values, rows.x)
        if kind in (Cause.SUBNORMALS, Cause.SIGNED_ZEROS):
            # The greatest is itself of this kind, and may stand alone.
            x = np.where(is_chosen | (shares != 0), values, np.minimum(x, -1))
            greatest = signs * sizes[:, :1] * 2.0 ** (self.element.min_exponent - 1) * (kind is Cause.SUBNORMALS)
            np.put_along_axis(x, rows.places[:, :1], greatest * self.random.integers(2, size=(count, 1)), axis=1)
        return Rows(storable(x, self.element), rows.places)

    def one_among_quiet(self, rows: Rows) -> Floats:
        """One of these rows, where the others have a loss of zero."""
        assert self.labels is not None
        is_label = np.arange(self.live.shape[1]) == self.labels[:, None]
        x = np.where(is_label, 0.0, FAR_BELOW / self.scale)
        kept = self.random.integers(len(x))
        x[kept] = rows.x[kept]
        return x

    def aimed(self, make: Callable[["RowMaker"], Rows], first_pass: Callable[[Floats], FirstPass]) -> Rows:
        """Rows in which one ulp of a sum or of an exponential decides a rounding to the result's format.

        Spare elements raise each sum, as ``first_pass`` gives it, until a watched output or the sum itself is at a tie.
        """
        if not self.hides_steps:
            return make(self)
        count, length = self.live.shape
        aims_sum = np.asarray(self.random.random(count) < 0.25)
        pool = _POOL >> 3 * (length - 2)
        rows = self._best_of(pool, make, aims_sum) if pool > 1 else make(self)
        spares = rows.places[:, 2:]
        np.put_along_axis(rows.x, spares, storable(np.array(FAR_BELOW / self.scale), self.element), axis=1)
        ulp = 2.0 ** (1 - self.inside.precision)
        short = self.random.uniform(-ulp, ulp, count) / 2  # so that they land on both sides
        for spare in spares.T:
            passed = first_pass(rows.x)
            growth = self._growth(rows, passed, aims_sum) - short
            if not (is_far := growth > ulp / 4).any():
                break
            greatest = widen(passed.scores[is_far, rows.places[is_far, 0]])
            depths = -np.log(np.clip(growth[is_far] * passed.totals[is_far], ulp / 4, 1))
            # The roundings of the element and of its score must not make its term too large.
            depths += (depths + np.abs(greatest)) * 2.0 ** ((self.scale != 1) - self.element.precision)
            rows.x[is_far, spare[is_far]] = storable((greatest - depths) / self.scale, self.element)
        return rows

    def _best_of(self, size: int, make: Callable[["RowMaker"], Rows], aims_sum: Bools) -> Rows:
        count = len(self.live)
        labels = None if self.labels is None else self.labels.repeat(size)
        many = replace(self, live=self.live.repeat(size, axis=0), labels=labels)
        pool = make(many)
        scores = np.where(many.live, storable(pool.x * self.scale, self.element), -np.inf)
        with np.errstate(all="ignore"):
            terms = np.exp(scores - scores.max(axis=1, keepdims=True))
        growth = many._growth(pool, FirstPass(scores, terms, terms.sum(axis=1)), aims_sum.repeat(size))
        best = np.arange(count) * size + np.nan_to_num(np.abs(growth), nan=1).reshape(count, size).argmin(axis=1)
        return Rows(pool.x[best], pool.places[best])

    def _growth(self, rows: Rows, passed: FirstPass, aims_sum: Bools) -> Floats:
        """By what share of itself each sum must grow to reach the next tie. One that is just past it has arrived."""
        sums = widen(passed.totals)
        lines = np.arange(len(sums))
        # A log-softmax shows most at its greatest score, but each output needs ties of its own.
        aims_second = (rows.places[:, 0] + rows.places[:, 1]) % 2
        back = 2.0 ** (3 - self.inside.precision)
        with np.errstate(all="ignore"):
            if self.function is Function.SOFTMAX:
                weights = passed.terms[lines, rows.places[:, 1]] / sums
                growth = weights / -self._next_tie(-weights * (1 + back)) - 1
            else:
                logs = np.log(sums) + passed.scores[lines, rows.places[:, 0]]
                if self.function is not Function.LOGSUMEXP:
                    watched = rows.places[lines, aims_second] if self.labels is None else self.labels
                    logs -= passed.scores[lines, watched]
                growth = np.expm1(self._edge_of(self._next_tie(logs - back * np.maximum(np.abs(logs), 1) / 2)) - logs)
            return np.where(aims_sum, self._next_tie(sums * (1 - back)) / sums - 1, growth)

    def _edge_of(self, ties: Floats) -> Floats:
        """Where the result changes. All that first rounds to a tie goes to the even side, and that is many sums."""
        inside_ulps = np.ldexp(1.0, np.frexp(ties)[1] - self.inside.precision)
        return np.asarray(ties + np.sign(ties - storable(ties, self.result)) * inside_ulps / 2)

    def _next_tie(self, values: Floats) -> Floats:
        exponents = np.maximum(np.frexp(values)[1], self.result.min_exponent + 1)
        ulps = np.ldexp(1.0, exponents - self.result.precision)
        return np.asarray((np.floor(values / ulps + 0.5) + 0.5) * ulps)
