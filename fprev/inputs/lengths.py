"""Lengths worth revealing, and lengths at which a rule is likely to break."""

import math

import numpy as np

from fprev.model.plans.plan import Blocks, Halves, Loop, Plan, Shared, parts_of, thresholds

#: Kernels have the most special cases for the shortest sums, and those cost least to reveal.
_ALL_BELOW = 36
_FINE_BELOW = 2**14  # longer sums cost too much for rungs between the powers of two
#: The hard lengths of a range come to about this many, so a shorter one is checked whole.
_EVERY_ONE_WITHIN = 100
_MOST_TAILS = 64  # of a longer period, a sample is taken
_AT_RANDOM = 24
#: Terms, over all the lengths of one kind. A check takes time in proportion to its length.
_BUDGET = 1_200_000
_ROUND = (*(2**power for power in range(4, 25)), *(10**power for power in range(1, 8)), 96, 840, 3 * 2**10, 5040)


def first_lengths(up_to: int) -> list[int]:
    """The lengths to reveal first. Most are one short of a round number, where a kernel runs all its tail loops."""
    ladder = [2**power - 1 for power in range(up_to.bit_length() + 1)]
    ladder += [3 * (each + 1) - 1 for each in ladder if 3 * each < _FINE_BELOW]
    return sorted({n for n in (*range(1, _ALL_BELOW), *ladder, up_to) if 1 <= n <= up_to})


def roundest(low: int, high: int) -> int:
    """The number in that range with the most factors of two."""
    shift = ((low - 1) ^ high).bit_length() - 1
    return high >> shift << shift


def period_of(plan: Plan) -> int:
    """The number of further terms after which the plan's tails are the same again."""
    periods = [1]
    shares = 1
    for part in parts_of(plan):
        match part:
            case Loop():
                periods += (part.width, part.takes[0].granule)
            case Halves():
                periods.append(part.granule)
            case Blocks(cut=Shared(parts=parts)):
                shares *= parts
    return math.lcm(*periods) * shares


def hard_lengths(plan: Plan, first: int, last: int, random: np.random.Generator) -> list[int]:
    """Both ends, both sides of each threshold, every tail, round numbers, and some at random; the shortest first."""
    if last - first < _EVERY_ONE_WITHIN:
        return list(range(first, last + 1))
    period = period_of(plan)
    edges = [first, first + 1, first + 2]
    for threshold in thresholds(plan):
        # If the first threshold lies before the range, a block may still meet it.
        multiple = threshold * 2 ** max(0, math.ceil(math.log2(first / threshold)))
        edges += [multiple + step for step in (-1, 0, 1)] + [2 * multiple + step for step in (0, 1, 2 * period)]
    start = int(random.integers(first, min(last, 2 * first + 8 * period)))
    tails = random.permutation(period)[:_MOST_TAILS] + min(start, max(first, last - period))
    scattered = np.exp(random.uniform(math.log(first), math.log(last), _AT_RANDOM)).astype(int)
    # A kernel may have a path of its own for lengths that leave no tail.
    round_ones = {multiple for each in _ROUND for multiple in (math.ceil(first / each) * each, each)}
    kinds = (edges, tails.tolist(), scattered.tolist(), sorted(round_ones))
    chosen = {n for kind in kinds for n in _within_budget([each for each in kind if first <= each <= last])}
    return sorted(chosen | {roundest(first, last), last - 1, last, int(random.integers(max(first, last // 2), last))})


def _within_budget(lengths: list[int]) -> list[int]:
    return lengths[: max(3, int(np.searchsorted(np.cumsum(lengths), _BUDGET)))]
