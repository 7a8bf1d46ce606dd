"""Searching for an input on which two computations differ, and making it as simple as it gets.

Simpler means fewer non-zero terms. So a witness is sought among the dots of one output, and only then in whole inputs.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from fprev.analysis.compare.output_sums import OutputSum, Replayer
from fprev.analysis.compare.pairing import PairedSides
from fprev.analysis.compare.sides import Side
from fprev.inputs.families import (
    AMPLE_EXPONENT,
    LARGE_POSITIVE,
    ORDINARY,
    SPECIAL,
    Dot,
    Family,
    representable,
    small_positives,
)
from fprev.inputs.scaled import scaled_inputs
from fprev.inputs.sparse import placed
from fprev.inputs.steering import steered_dots, whole_schedule
from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Array, Floats, convert, differ, same_bits, widen
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.replay.program import Program
from fprev.model.summation.record import OutputClass

#: Of sparse inputs at one site. A search that finds nothing then takes a few milliseconds.
_BATCHES = 12
_BATCH = 250
#: Each may be a call of both targets.
_MOST_SHRINKS = 400
#: The precisions of bfloat16, float16, an FP8 unit, float32, float64 and x87.
_TIES = (8, 11, 14, 24, 53, 64)
#: Whole inputs of normal values, and the terms in them all, which take a few seconds to replay.
_MOST_DENSE_INPUTS, _MOST_DENSE_TERMS = 32, 2**32


@dataclass(frozen=True)
class Counterexample:
    """An input on which one output of the sides differs. It is either a dot or whole inputs."""

    results: tuple[float, float]
    #: For each side: "target" if it really gave that, "replay", or "tree" if only its order says so.
    sources: tuple[str, ...]
    dot: Dot | None = None
    scales: tuple[Floats, ...] = ()  #: with a dot: of each factor, for each block; or none, if they are all 1
    inputs: tuple[Array, ...] = ()  #: in A's shapes
    output: tuple[int, ...] = ()  #: with whole inputs: in A's result


def _sources(*sides: Side) -> tuple[str, ...]:
    return tuple("target" if side.run else "replay" for side in sides)


def order_inputs(domain: Domain, leaves: Sequence[int], positive: bool = False) -> Iterator[Dot]:
    """Yields dots in which two of three leaves cancel, and absorb the third unless they meet first; or else add up."""
    format = domain.dtypes[0]
    big = 2.0 ** min(format.max_exponent, AMPLE_EXPONENT)
    values = [(big, -big, 1.0 if format.max_exponent > AMPLE_EXPONENT else 2.0**format.least_exponent)]
    if positive:
        values += [(each, each, LARGE_POSITIVE) for each in small_positives(domain.result.precision)]
    for terms in values:
        for turn in range(3):
            yield representable(domain, *placed(domain, leaves, np.roll(terms, turn)))


def _sparse_batch(domain: Domain, leaves: Sequence[int], random: np.random.Generator) -> tuple[Floats, Floats]:
    """Returns terms that cancel, ties and hairs below them, and full significands, anywhere in the range."""
    format = domain.dtypes[0]
    shape = (_BATCH, len(leaves))
    for_each_row = (_BATCH, 1)
    top = min(format.max_exponent, domain.result.max_exponent) - 2
    centre = random.choice([0, 0, 0, min(top, 13), top + 2, format.min_exponent], for_each_row)
    precisions = random.choice([*_TIES, format.precision], (2, *for_each_row))
    nudges = random.integers(-1, 3, precisions.shape) * (random.random(precisions.shape) < 0.4)
    tie, hair = precisions + nudges
    depth = np.choose(random.choice(4, shape, p=[0.5, 0.25, 0.15, 0.1]), [0, tie, hair, random.integers(4, size=shape)])
    is_full = random.random(for_each_row) < 0.4
    significands = np.where(
        is_full & (random.random(shape) < 0.5),
        1 + random.random(shape),
        random.choice([1, 1, 1, 1.5, 1 + 2.0 ** (1 - format.precision)], shape),
    )
    x = np.ldexp(significands * random.choice([-1, 1], shape), centre - depth)
    x *= random.random(shape) < random.uniform(0.4, 1, for_each_row)
    y = np.ones(shape)
    if domain.has_products:
        y = np.where(is_full, 1 + random.random(for_each_row), y)
        y = np.ldexp(y, random.choice([0, 0, 0, 0, 1, 20, -20], shape) * (centre != 0))
    is_bias = np.array(leaves) == domain.length
    x = np.where(is_bias, storable(x, domain.dtypes[-1]), storable(x, format))
    return x, np.where(is_bias, 1, storable(y, domain.factor_dtypes[-1]))


class DotTrials:
    """Makes dots that two outputs can both take, and tries them."""

    def __init__(self, a: OutputSum, b: OutputSum) -> None:
        self.a = a
        self.b = b
        self.domain = min(a.input_domain, b.input_domain, key=lambda it: sum(each.precision for each in it.dtypes))
        self.random = np.random.default_rng(0)
        self.latest = 0.0, 0.0  #: the results of the last dot that `differs` tried

    def for_both(self, dot: Dot) -> Dot:
        ours, theirs = self.a.input_domain, self.b.input_domain
        dot = representable(ours, *dot)
        if ours.dtypes == theirs.dtypes:
            return dot
        return representable(ours, *representable(theirs, *dot))  # the second rounding may leave the first's range

    def is_claimed(self, dot: Dot) -> bool:
        return not (self.a.excepts(dot) or self.b.excepts(dot))

    def differs(self, dot: Dot) -> bool:
        with suppress(TargetError):  # as when a function refuses infinities
            if self.is_claimed(dot):
                self.latest = self.a.evaluate(dot), self.b.evaluate(dot)
                return not same_bits(*map(widen, self.latest))
        return False

    def confirmed(self, dot: Dot) -> Counterexample | None:
        """Returns None if they agree, or a file does not say. The targets are the judges, where they are live."""
        ours, theirs = self.a.result(dot), self.b.result(dot)
        if ours is None or theirs is None or same_bits(widen(ours), widen(theirs)):
            return None
        return Counterexample((ours, theirs), _sources(self.a.side, self.b.side), dot)

    def general(self, families: Mapping[str, tuple[Family, int]]) -> Iterator[Dot]:
        for family, count in families.values():
            yield from (self.for_both(family(self.domain, self.random, kind)) for kind in range(count))

    def dense(self, classes: Iterable[OutputClass]) -> Iterator[Dot]:
        """Yields dots of every family, and then those steered to the roundings of these classes."""
        yield from self.general(ORDINARY | SPECIAL)
        if self.a.side.term_maps:
            return  # steering chooses terms, and not the elements that a map makes them from
        for each in classes:
            if each.arithmetic:
                schedule = whole_schedule(self.domain, each.arithmetic)
                program = Program(self.domain, each.tree, each.arithmetic)
                yield from (self.for_both((x, y)) for x, y, _ in steered_dots(program, schedule, self.random))

    def sparse(self, ours: Replayer, theirs: Replayer, leaves: Sequence[int]) -> Iterator[Dot]:
        """Yields one dot on which two replayers of only these leaves differ, if it finds any."""
        for _ in range(_BATCHES):
            x, y = _sparse_batch(self.domain, leaves, self.random)
            own, other = ours(x, y), theirs(x, y)
            found = differ(own, other)  # restricted programs do not keep a zero's sign
            if found.any():
                cost = np.count_nonzero(x, axis=1) + 10 * ~(np.isfinite(own) & np.isfinite(other))
                cost = cost + np.abs(np.frexp(np.abs(x).max(axis=1))[1]) / 2000  # of equals, the most ordinary
                best = np.flatnonzero(found)[cost[found].argmin()]
                yield self.for_both(placed(self.domain, leaves, x[best], y[best]))
                return


def shrink(dot: Dot, differs: Callable[[Dot], bool], most_trials: int = _MOST_SHRINKS) -> Dot:
    """Zeroes ever smaller shares of the terms, for as long as the difference stays."""
    x, y = dot
    budget = min(most_trials, _MOST_SHRINKS)
    pieces = 2
    while budget and len(live := np.flatnonzero(x)) > 1:
        for share in np.array_split(live, min(pieces, len(live)))[:budget]:
            budget -= 1
            trial = x.copy()
            trial[share] = 0
            if differs((trial, y)):
                x = trial
                pieces = max(2, pieces - 1)
                break
        else:
            if pieces >= len(live):
                break
            pieces *= 2
    plain = np.where(x == 0, 1.0, y)
    return next((each for each in ((x, np.ones_like(y)), (x, plain)) if differs(each)), (x, y))


def with_real_scales(a: OutputSum, b: OutputSum) -> Counterexample | None:
    """Returns a difference that only real scales show, since every other search holds the scale operands at 1."""
    domain = a.domain
    if not (a.program and b.program and domain.dtypes == b.domain.dtypes):
        return None
    if not (domain.scale_shapes or (domain.bias and a.program.arithmetic.scales + b.program.arithmetic.scales)):
        return None
    for picked in scaled_inputs(domain, [a.program.tree], a.program.weights, np.random.default_rng(0)):
        lines = picked.lines
        rows, columns = lines.all_cells()
        ours, theirs = a.program.outputs(lines, rows, columns), b.program.outputs(lines, rows, columns)
        for first in np.flatnonzero(differ(ours, theirs)):
            row, column = rows[first], columns[first]
            x = lines.x[row]
            y = np.ones(domain.length) if lines.y is None else lines.y[column]
            dot = (x, y) if lines.bias is None else (np.append(x, lines.bias[row, column]), np.append(y, 1))
            scales: tuple[Floats, ...] = ()
            if lines.x_scales is not None and lines.y_scales is not None:
                scales = lines.x_scales[row], lines.y_scales[column]
            return Counterexample((float(ours[first]), float(theirs[first])), ("replay", "replay"), dot, scales)
    return None


def varied_inputs(pairing: PairedSides) -> Iterator[list[Floats]]:
    """Yields finite inputs for a function, without end. On the first, no mean is near 0 and no variance near 1."""
    random = np.random.default_rng(0)
    yield [1.7 * each + 0.6 for each in pairing.normal(random)]
    while True:
        yield pairing.normal(random)
        yield [4 * each for each in pairing.normal(random)]
        yield [np.abs(each) for each in pairing.normal(random)]
        yield [np.ldexp(each, random.integers(-12, 6, each.shape, np.int32)) for each in pairing.normal(random)]


def special_inputs(pairing: PairedSides) -> Iterator[list[Floats]]:
    """Yields inputs for a function near the ends of the range, and with a few or many special values."""
    random = np.random.default_rng(0)
    format = pairing.a.domain.dtypes[0]
    exponents = [5, 7, format.max_exponent // 2, format.max_exponent - 2, format.min_exponent // 2, format.min_exponent]
    for exponent in exponents:
        x, *others = pairing.normal(random)
        yield [np.ldexp(x, exponent), *others]
    for special, share in product([0.0, -0.0, -np.inf, np.inf, np.nan], [0.05, 1]):
        x, *others = pairing.normal(random)
        yield [np.where(random.random(x.shape) < share, special, x), *others]


def dense_inputs(pairing: PairedSides) -> Iterator[list[Floats]]:
    if pairing.a.formula or pairing.b.formula:
        yield from islice(varied_inputs(pairing), _MOST_DENSE_INPUTS)
        yield from special_inputs(pairing)
        return
    random = np.random.default_rng(0)
    terms = len(pairing) * pairing.a.domain.length
    for _ in range(min(_MOST_DENSE_INPUTS, math.ceil(_MOST_DENSE_TERMS / terms))):
        yield pairing.normal(random)


def whole_witnesses(
    pairing: PairedSides, inputs: Iterable[Sequence[Array]], places: Array
) -> Iterator[tuple[Counterexample, Array]]:
    """Yields each whole input on which one of these shared outputs differs, with the places of all that do."""
    if not pairing.can_run:
        return
    is_first = True
    for arrays in inputs:
        try:
            ours, theirs, is_known = pairing.results(arrays, places, "a possible witness")
        except TargetError:  # as when a function refuses infinities
            continue
        differs = ~same_bits(ours, theirs) & is_known
        if not differs.any():
            continue
        own, other = pairing.for_both(arrays)
        if is_first:
            own_cells, other_cells = pairing.cells(places)
            pairing.a.look_for_a_race(own, own_cells, ours)
            pairing.b.look_for_a_race(other, other_cells, theirs)
            is_first = False
        first = int(differs.argmax())
        example = Counterexample(
            (float(ours[first]), float(theirs[first])),
            _sources(pairing.a, pairing.b),
            inputs=tuple(map(convert, own, (format for _, _, format in pairing.a.domain.operands))),
            output=pairing.sums_at(places[first])[0].output,
        )
        yield example, places[differs]


def whole_witness(pairing: PairedSides, inputs: Iterable[Sequence[Array]], places: Array) -> Counterexample | None:
    return next((example for example, _ in whole_witnesses(pairing, inputs, places)), None)
