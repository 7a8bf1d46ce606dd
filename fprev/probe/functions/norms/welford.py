"""Welford's method: accumulators of a count, a mean and a sum of squares, which take in elements and each other."""

from collections.abc import Callable, Iterator
from enum import Enum, IntEnum, auto
from functools import cache, lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from fprev.model.functions.building import FormulaBuilder, Handle
from fprev.model.functions.expressions import Traced, fma
from fprev.model.functions.nodes import Folded
from fprev.model.functions.routine import Routine, Table, ValueKind
from fprev.model.summation.inner import Moments
from fprev.probe.functions.norms.steps import product_plus, routine_of

_WARP = 32


class Move(IntEnum):
    """What a step does. Vector code and scalar code are often written differently."""

    UPDATE = 0
    TAIL_UPDATE = 1
    CHUNK_MERGE = 2
    LANE_MERGE = 3


#: A move, an accumulator, and an element or another accumulator.
_Steps = Iterator[tuple[Move, int, int]]


class Shares(NamedTuple):
    """Each thread takes a run of the elements in turn, and the threads are merged in turn."""

    threads: int = 1

    def steps(self, length: int) -> _Steps:
        share = -(-length // self.threads)
        yield from ((Move.UPDATE, element // share, element) for element in range(length))
        yield from ((Move.LANE_MERGE, 0, thread) for thread in range(1, self.threads))


class Vectors(NamedTuple):
    """Lanes take a chunk of vectors at a time, and chunks are merged as a binary counter carries.

    What fills no vector goes into one accumulator, which then takes in the lanes in turn.
    """

    lanes: int
    #: In one load, as when 16-bit elements are widened. Each has accumulators of its own for the length of a chunk.
    vectors: int = 1
    chunk: int | None = 16  #: in loads

    def steps(self, length: int) -> _Steps:
        width = self.lanes * self.vectors
        body = length - length % width
        chunk = self.chunk * width if self.chunk else max(body, 1)
        starts = range(0, body, chunk)
        depth = max(1, (len(starts) - 1).bit_length())

        def merged(into: int, taken: int) -> _Steps:
            """The accumulators come in sets: those of a load, and then those of each level."""
            for lane in range(self.lanes):
                yield Move.CHUNK_MERGE, 1 + into * self.lanes + lane, 1 + taken * self.lanes + lane

        lowest = self.vectors
        for number, start in enumerate(starts, 1):
            yield from ((Move.UPDATE, 1 + each % width, each) for each in range(start, min(start + chunk, body)))
            for vector in range(self.vectors):
                yield from merged(lowest, vector)
            for level in range(1, min(depth, (number & -number).bit_length())):
                yield from merged(lowest + level, lowest + level - 1)
        for level in range(1, depth):
            yield from merged(lowest, lowest + level)
        yield from ((Move.TAIL_UPDATE, 0, element) for element in range(body, length))
        yield from ((Move.LANE_MERGE, 0, 1 + lowest * self.lanes + lane) for lane in range(self.lanes))


class Warps(NamedTuple):
    """Threads take a few elements at a time, in turn. Each warp is halved until one is left, and then the warps are."""

    threads: int
    run: int

    def steps(self, length: int) -> _Steps:
        yield from ((Move.UPDATE, each // self.run % self.threads, each) for each in range(length))
        warp = min(_WARP, self.threads)
        for first, distance in product(range(0, self.threads, warp), _halves(warp)):
            yield from ((Move.LANE_MERGE, each, each + distance) for each in range(first, first + distance))
        for distance in _halves(self.threads // warp):
            yield from ((Move.LANE_MERGE, each * warp, (each + distance) * warp) for each in range(distance))


def _halves(count: int) -> list[int]:
    return [count >> shift for shift in range(1, count.bit_length())]


Schedule = Shares | Vectors | Warps


@lru_cache(maxsize=64, typed=True)
def _steps_of(schedule: Schedule, length: int) -> Table:
    """Without the merges of two empty accumulators, which kernels guard against."""
    filled: set[int] = set()
    steps = []
    for move, accumulator, source in schedule.steps(length):
        if move in (Move.CHUNK_MERGE, Move.LANE_MERGE):
            if not filled & {accumulator, source}:
                continue
            filled.discard(source)
        filled.add(accumulator)
        steps.append((move, accumulator, source))
    return Table(np.array(steps, np.int32))


class Update(NamedTuple):
    divides: bool  #: the distance by the count; or else it multiplies by the reciprocal
    fuses_mean: bool
    fuses_squares: bool

    def of(self, count: Traced, mean: Traced, squares: Traced, x: Traced) -> list[Traced]:
        count = count + 1
        distance = x - mean
        mean = mean + distance / count if self.divides else product_plus(distance, 1 / count, mean, self.fuses_mean)
        return [count, mean, product_plus(distance, x - mean, squares, self.fuses_squares)]


UPDATES = [Update(*each) for each in product((True, False), repeat=3) if not (each[0] and each[1])]


class MergedMean(Enum):
    """With the accumulator's own mean a, the other's b, and their shares p and q of the count."""

    STEP = auto()  #: a + q(b - a)
    FUSED_STEP = auto()
    WEIGHED = auto()  #: pa + qb, with shares that are products with the reciprocal of the count
    FUSED_OWN = auto()
    FUSED_OTHER = auto()


class _Merging(NamedTuple):
    distance: Traced
    own: Traced
    other: Traced
    own_share: Traced
    other_share: Traced


#: The last two factors of what the distance between two means adds to the squares, in the ways that kernels group it.
_GROWTHS: dict[str, Callable[[_Merging], tuple[Traced, Traced]]] = {
    "share, count": lambda it: (it.distance * it.distance * it.other_share, it.own),
    "count, share": lambda it: (it.distance * it.distance * it.own, it.other_share),
    "other's count, own share": lambda it: (it.distance * it.distance * it.other, it.own_share),
    "a distance with each": lambda it: (it.distance * it.own, it.distance * it.other_share),
}


class MergedSquares(NamedTuple):
    growth: str
    adds_sums_first: bool  #: or else the growth joins the other's sum
    is_fused: bool


MERGED_SQUARES = [MergedSquares(*each) for each in product(_GROWTHS, (True, False), (True, False))]


def _merged(of_mean: MergedMean, of_squares: MergedSquares, *parts: Traced) -> list[Traced]:
    own, own_mean, own_squares, other, other_mean, other_squares = parts
    count = own + other
    distance = other_mean - own_mean
    if of_mean in (MergedMean.WEIGHED, MergedMean.FUSED_OWN, MergedMean.FUSED_OTHER):
        own_share, other_share = own * (1 / count), other * (1 / count)
    else:
        own_share, other_share = own / count, other / count
    mean = {
        MergedMean.STEP: own_mean + other_share * distance,
        MergedMean.FUSED_STEP: fma(other_share, distance, own_mean),
        MergedMean.WEIGHED: own_share * own_mean + other_share * other_mean,
        MergedMean.FUSED_OWN: fma(own_share, own_mean, other_share * other_mean),
        MergedMean.FUSED_OTHER: fma(other_share, other_mean, own_share * own_mean),
    }[of_mean]
    factors = _GROWTHS[of_squares.growth](_Merging(distance, own, other, own_share, other_share))
    if of_squares.adds_sums_first:
        return [count, mean, product_plus(*factors, own_squares + other_squares, of_squares.is_fused)]
    return [count, mean, own_squares + product_plus(*factors, other_squares, of_squares.is_fused)]


class Welford(NamedTuple):
    schedule: Schedule
    kind: ValueKind
    update: Update
    lane_mean: MergedMean
    lane_squares: MergedSquares
    tail_update: Update
    chunk_mean: MergedMean
    chunk_squares: MergedSquares

    @property
    def moments(self) -> Moments:
        return Moments.WELFORD

    def write(self, builder: FormulaBuilder, x: Handle, axes: tuple[int, ...], flushes: bool) -> list[Handle]:
        """Adds the nodes, and returns the sum of squares and the mean."""
        if x.kind is not self.kind:
            x = builder.apply("the elements, widened", "a conversion", lambda each: each.to(self.kind), x)
        steps = _steps_of(self.schedule, int(np.prod([x.shape[axis] for axis in axes]))).values.copy()
        moves, steps[:, 0] = np.unique(steps[:, 0], return_inverse=True)
        routines = tuple(self._routine(Move(each), flushes) for each in moves)
        state = builder.add(Folded("the count, the mean and the squares", (x.place,), axes, routines, Table(steps)))
        return [builder.part(state, number) for number in (2, 1)]

    def _routine(self, move: Move, flushes: bool) -> Routine:
        if move in (Move.UPDATE, Move.TAIL_UPDATE):
            return _update_routine(self.update if move is Move.UPDATE else self.tail_update, self.kind, flushes)
        if move is Move.CHUNK_MERGE:
            return _merge_routine(self.chunk_mean, self.chunk_squares, self.kind, flushes)
        return _merge_routine(self.lane_mean, self.lane_squares, self.kind, flushes)


@cache
def _update_routine(update: Update, kind: ValueKind, flushes: bool) -> Routine:
    return routine_of("Welford's update", update.of, [kind] * 4, flushes)


@cache
def _merge_routine(of_mean: MergedMean, of_squares: MergedSquares, kind: ValueKind, flushes: bool) -> Routine:
    return routine_of("Welford's merge", partial(_merged, of_mean, of_squares), [kind] * 6, flushes)


def usual_forms(kind: ValueKind) -> Iterator[Welford]:
    """Each schedule, with the steps that the kernels which have it are known to take, if they fuse and if not."""
    for fused in (True, False):
        scalar = Update(True, False, fused)
        vector = Update(False, fused, fused)
        step = MergedMean.FUSED_STEP if fused else MergedMean.STEP
        others = scalar, MergedMean.STEP, MergedSquares("a distance with each", True, fused)
        for threads in (1, 2, 4):
            yield Welford(Shares(threads), kind, scalar, step, MergedSquares("count, share", True, fused), *others)
        for lanes, (vectors, chunk) in product((2, 4, 8, 16), [(1, 16), (2, 16), (1, None)]):
            squares = MergedSquares("share, count", False, fused)
            yield Welford(Vectors(lanes, vectors, chunk), kind, vector, step, squares, *others)
        weighed = MergedMean.FUSED_OTHER if fused else MergedMean.WEIGHED
        for threads, run in product((32, 64, 128, 256, 512), (1, 4, 8)):
            squares = MergedSquares("other's count, own share", True, fused)
            yield Welford(Warps(threads, run), kind, vector, weighed, squares, *others)
