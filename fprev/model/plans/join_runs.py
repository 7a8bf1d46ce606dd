"""A loop's joins, folded into counted loops, as a person would write them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import NamedTuple

from fprev.model.plans.plan import Join, Loop, Take

_DEEPEST = 3


class Stride(NamedTuple):
    times: int
    into: int  #: how far each turn moves the slot that is added to
    source: int


@dataclass(frozen=True)
class JoinRun:
    first: Join
    strides: tuple[Stride, ...] = ()  #: the outermost first

    def pairs(self) -> Iterator[tuple[int, int]]:
        for turns in product(*(range(each.times) for each in self.strides)):
            moves = list(zip(turns, self.strides, strict=True))
            yield (
                self.first.into + sum(turn * each.into for turn, each in moves),
                self.first.source + sum(turn * each.source for turn, each in moves),
            )


def folded(loop: Loop) -> list[Take | JoinRun]:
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
    def move(at: int) -> tuple[int, int] | None:
        if at + 1 == len(runs) or (runs[at].strides, runs[at].first.adder) != (
            runs[at + 1].strides,
            runs[at + 1].first.adder,
        ):
            return None
        into, source = (getattr(runs[at + 1].first, it) - getattr(runs[at].first, it) for it in ("into", "source"))
        # Vectors are added lane by lane, or one after another into the same lanes.
        return (into, source) if source > 0 and into in (0, source) else None

    start = 0
    while start < len(runs):
        end, step = start + 1, move(start)
        while step and move(end - 1) == step:
            end += 1
        run = runs[start]
        yield replace(run, strides=(Stride(end - start, *step), *run.strides)) if step else run
        start = end
