"""A loop's joins, folded into counted loops, as a person would write them."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from fprev.model.plans.plan import Join, Loop, Take

_DEEPEST = 3  # loops within each other. Code has a counter's name for each


class Stride(NamedTuple):
    """One counted loop, and how far each of its turns moves the two slots."""

    times: int
    into: int
    source: int


class JoinRun(NamedTuple):
    """A join within any counted loops, the outermost first."""

    first: Join
    strides: tuple[Stride, ...] = ()

    def pairs(self) -> list[tuple[int, int]]:
        """The two slots of each of its joins, in order."""
        pairs = [(self.first.into, self.first.source)]
        for times, into, source in self.strides:
            pairs = [(a + turn * into, b + turn * source) for a, b in pairs for turn in range(times)]
        return pairs


def folded(loop: Loop) -> list[Take | JoinRun]:
    """The steps of a loop, with its joins as runs."""
    found: list[Take | JoinRun] = []
    for _, group in groupby(loop.steps, type):
        steps = list(group)
        found += [each for each in steps if isinstance(each, Take)]
        found += runs_of([each for each in steps if isinstance(each, Join)])
    return found


def runs_of(joins: Sequence[Join]) -> list[JoinRun]:
    runs = [JoinRun(each) for each in joins]
    for _ in range(_DEEPEST):
        runs = list(_repeated(runs))
    return runs


def _repeated(runs: Sequence[JoinRun]) -> Iterator[JoinRun]:
    """The same runs, with one more loop around each stretch of them that moves evenly."""
    moves = [*(_move(a, b) for a, b in pairwise(runs)), None]
    start = 0
    while start < len(runs):
        run, move = runs[start], moves[start]
        times = 1
        while move and moves[start + times - 1] == move:
            times += 1
        yield JoinRun(run.first, (Stride(times, *move), *run.strides)) if move else run
        start += times


def _move(a: JoinRun, b: JoinRun) -> tuple[int, int] | None:
    """How far the slots move from one run to the next, if one loop could make both."""
    into, source = b.first.into - a.first.into, b.first.source - a.first.source
    are_alike = a.strides == b.strides and a.first.adder == b.first.adder
    # Vectors are added lane by lane, or one after another into the same lanes.
    return (into, source) if are_alike and source > 0 and into in (0, source) else None
