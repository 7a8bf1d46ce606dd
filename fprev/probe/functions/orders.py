"""Candidate orders for a sum whose tree the results hide.

A family is a few choices and one function that makes a plan of them. Only calls choose among the trees.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import lru_cache, reduce
from itertools import product
from typing import cast

import numpy as np

from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import Array, convert
from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Blocks, Cases, Half, Halves, Join, Loop, Plan, Sized, Take
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.operands import Operands, carrier_of
from fprev.model.problem.reductions import Op
from fprev.model.replay.program import Program
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree

CHAIN = Loop((Take((0,)),))
_WARP = 32
#: From so many terms on, YNNPACK carries rounding errors along, which no tree states.
_COMPENSATED_FROM = 2048


class Fold(Enum):
    """How several running sums become one."""

    FAR_FIRST = auto()  #: a butterfly at distances ..., 2, 1
    IN_TURN = auto()
    NEAR_FIRST = auto()  #: a butterfly at distances 1, 2, ...

    def joins(self, slots: Sequence[int]) -> list[Join]:
        """The total ends in the first slot. There must be a power of two of them."""
        if self is Fold.IN_TURN or len(slots) == 1:
            return [Join(slots[0], each) for each in slots[1:]]
        half = len(slots) // 2
        kept, gone = (slots[:half], slots[half:]) if self is Fold.FAR_FIRST else (slots[::2], slots[1::2])
        return [*map(Join, kept, gone), *self.joins(kept)]


class Tail(Enum):
    """Where the terms go that do not fill a vector."""

    MASKED = auto()  #: to the first lanes
    LAST = auto()  #: one by one to the total
    FIRST = auto()  #: to a sum of their own, to which the lanes are then added in turn


def vector_loop(
    lanes: int,
    fold: Fold,
    tail: Tail,
    unrolled: int = 1,
    merge: Fold = Fold.IN_TURN,
    merges_early: bool = False,
    cascade: tuple[int, ...] = (),
) -> Loop:
    """So many ``unrolled`` vectors of running sums. Vectors that are left over join the first, or else their merger."""
    width = lanes * unrolled
    first = tuple(range(lanes))
    body = Take(tuple(range(width)), width, cascade=cascade)
    left_over = Take(first, lanes)
    merging = [join for lane in first for join in merge.joins(range(lane, width, lanes))]
    vectors: list[Take | Join]
    vectors = [body, *merging, left_over] if merges_early else [body, left_over, *merging]
    endings: dict[Tail, list[Take | Join]] = {
        Tail.MASKED: [Take(first), *fold.joins(first)],
        Tail.LAST: [*fold.joins(first), Take((0,))],
        Tail.FIRST: [Take((width,)), Join(0, width), *fold.joins(first)],
    }
    return Loop((*vectors, *endings[tail]))


def thread_block(threads: int, run: int, whole_rounds: bool, in_warp: Fold, across_warps: Fold) -> Loop:
    """Each thread takes a ``run`` of terms at a time. What is left over goes to the threads one term each."""
    in_runs = Take(tuple(np.arange(threads).repeat(run).tolist()), run * threads if whole_rounds else run)
    firsts = range(0, threads, _WARP)
    within = [join for first in firsts for join in in_warp.joins(range(first, first + _WARP))]
    return Loop((in_runs, Take(tuple(range(threads))), *within, *across_warps.joins(firsts)))


def _cascade(n: int, lanes: int, unrolled: int) -> Loop:
    """ATen's sum. Each lane has four levels, whose blocks grow with the length."""
    rounds = max(1, n // (lanes * unrolled))
    step = 2 ** max(4, (rounds - 1).bit_length() // 4)
    return vector_loop(lanes, Fold.IN_TURN, Tail.FIRST, unrolled, cascade=(step, step**2, step**3))


def _cascade_of_pairs(n: int, lanes: int) -> Tree:
    """ATen's sum of 16-bit terms, which adds the two halves of each vector as it loads them."""
    pairs = n // (2 * lanes) * lanes
    tail = np.arange(2 * pairs, n)
    # The tail may be as long as two vectors of pairs, so the vector loops must be told where to stop.
    loop = _cascade(pairs, lanes, 4)
    counts = pairs - pairs % (4 * lanes), pairs % (4 * lanes)
    vectors = [replace(take, most=count) for take, count in zip(loop.takes, counts, strict=False) if count]
    upper = tree_of(Loop((*vectors, *loop.steps[2:])), pairs + len(tail)).parents
    numbers = np.concatenate([n + np.arange(pairs), tail, np.arange(n + pairs, 2 * n - 1)])
    parents = np.full(2 * n - 1, -1)
    parents[numbers[:-1]] = numbers[upper[:-1]]
    terms = np.arange(2 * pairs)
    parents[terms] = n + terms // (2 * lanes) * lanes + terms % lanes
    return Tree(parents)


def counter_cascade(n: int, counted: Array) -> Tree:
    """ATen's sum of losses. A level passes its sum up after each ``counted`` term at a multiple of its step."""
    steps = [16**level for level in range(1, 8)]
    levels, ends = [], np.arange(1, n + 1)
    for step in steps:
        own = np.union1d(counted[counted % step == 0] + 1, [n])
        levels.append(Sized(tuple(np.diff(np.searchsorted(ends, own) + 1, prepend=0).tolist())))
        ends = own
    return tree_of(reduce(lambda outer, cut: Blocks(cut, CHAIN, outer), reversed(levels), cast(Plan, CHAIN)), n)


def _windows(n: int, size: int) -> Plan:
    """XLA's: chains over windows that are centred on the terms, and then the same over their totals."""
    return Blocks(Sized((size,), centred=True), CHAIN, _windows(-(-n // size), size)) if n > size else CHAIN


def _nested_fours(n: int) -> Tree:
    """YNNPACK's. Each of 16 lanes adds its terms in fours, and those in fours wherever 256 terms fill a round."""
    rounds = n // 256
    # The first four rounds are set aside, and all that follows them is one chain.
    of_rounds = Blocks(Sized((4, n)), CHAIN, CHAIN) if rounds >= 4 else CHAIN
    lane = Blocks(Sized((4,)), CHAIN, Blocks(Sized((4,) * rounds + (1,)), CHAIN, of_rounds))
    lanes = np.arange(n) % 16
    by_lanes = Blocks(Sized(tuple(np.bincount(lanes).tolist())), lane, vector_loop(16, Fold.FAR_FIRST, Tail.MASKED))
    parents = tree_of(by_lanes, n).parents.copy()
    parents[np.argsort(lanes, kind="stable")] = parents[:n].copy()
    return Tree(parents)


def _usual_plans(n: int) -> Iterator[Plan]:
    yield CHAIN
    for lanes, fold, tail in product((16, 8, 4, 32, 2, 64), Fold, Tail):
        yield vector_loop(lanes, fold, tail)
    # Two vectors that share a masked tail, as ATen has for 16-bit terms where it has no butterfly.
    yield Loop((Take(tuple(range(16))), *map(Join, range(8), range(8, 16)), *Fold.IN_TURN.joins(range(8))))
    pairwise = Halves(128, Half.DOWN, 8, Cases((7,), (CHAIN, vector_loop(8, Fold.NEAR_FIRST, Tail.LAST))))
    yield pairwise
    yield Blocks(Sized((8192,)), pairwise, CHAIN)
    for lanes, unrolled in ((8, 4), (4, 4), (16, 4), (1, 4), (1, 1)):
        yield _cascade(n, lanes, unrolled)
    yield _windows(n, 32)
    for half in Half:
        yield Halves(1, half, 1, CHAIN)


def _rarer_plans(n: int) -> Iterator[Plan]:
    unrollings = [(2, Fold.IN_TURN), *product([4], Fold)]
    for lanes, (unrolled, merge), merges_early in product((16, 8, 4), unrollings, (False, True)):
        for fold, tail in product(Fold, (Tail.MASKED, Tail.LAST)):
            yield vector_loop(lanes, fold, tail, unrolled, merge, merges_early)
    folds = [(Fold.FAR_FIRST, Fold.FAR_FIRST), (Fold.FAR_FIRST, Fold.IN_TURN), (Fold.IN_TURN, Fold.IN_TURN)]
    for threads, run in product((32, 64, 128, 256, 512, 1024), (1, 2, 4, 8)):
        if threads * run < 2 * n:
            for whole_rounds, (in_warp, across_warps) in product({run == 1, True}, folds):
                yield thread_block(threads, run, whole_rounds, in_warp, across_warps)
            if run == 1:
                yield vector_loop(threads, Fold.FAR_FIRST, Tail.MASKED)


@lru_cache(maxsize=4)
def usual_trees(n: int) -> tuple[Tree, ...]:
    """The distinct trees of n terms that plain vector loops, a warp, NumPy, ATen, XLA and YNNPACK give."""
    trees = [tree_of(plan, n) for plan in _usual_plans(n)]
    trees += [_cascade_of_pairs(n, lanes) for lanes in (8, 16) if n >= 2 * lanes]
    trees += [_nested_fours(n)] if n < _COMPENSATED_FROM else []
    return tuple(dict.fromkeys(trees))


@lru_cache(maxsize=2)
def candidate_trees(n: int) -> tuple[Tree, ...]:
    """The usual trees, and then those of unrolled loops and of blocks of threads."""
    return tuple(dict.fromkeys([*usual_trees(n), *(tree_of(plan, n) for plan in _rarer_plans(n))]))


def totals(order: OutputClass, *factors: Array) -> Array:
    """The sum of each row of a float32 or float64 matrix, or of the products of two, as a formula's node gives it."""
    assert order.arithmetic
    result = order.arithmetic.finish.roundings[-1].format
    formats = tuple(ValueKind(each.dtype.name).as_format for each in factors)
    domain = Domain(Op.SUM if len(factors) == 1 else Op.DOT, (order.tree.n,), formats, (Layout(),) * len(factors))
    program = Program(domain.returning(result), order.tree, order.arithmetic)
    carried = [convert(each, carrier_of(program.domain)) for each in factors]
    operands = Operands.of_dots(program.domain, carried[0], carried[-1])
    return convert(program.outputs(operands, *operands.diagonal()), ValueKind.holding(result).as_format)
