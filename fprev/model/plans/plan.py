"""The grammar of plans. Descriptions, rules and exports all use it, and it knows no library.

Where only the order is known, every adder is None.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.numerics.rounding import Rounding
from fprev.model.summation.arithmetic import Finish


@dataclass(frozen=True)
class Take:
    """One loop over the next terms. They go to these running sums in turn, round after round."""

    slots: tuple[int, ...]
    #: It takes the largest multiple of this that is left, up to ``most``.
    granule: int = 1
    most: int | None = None
    #: Each lane is summed in blocks of so many rounds, the smallest first. Only a loop's first step has any.
    cascade: tuple[int, ...] = ()
    adder: Rounding | None = None
    product: Rounding | None = None  #: None if products are fused, or if there are none

    def count(self, left: int) -> int:
        """How many it takes, if so many terms are left."""
        return min(left, self.most or left) // self.granule * self.granule


@dataclass(frozen=True)
class Join:
    """The addition of one running sum to another, after which the source is gone."""

    into: int
    source: int
    adder: Rounding | None = None


@dataclass(frozen=True)
class Loop:
    """Running sums that start empty. Adding an empty one does nothing, and slot 0 ends with the total."""

    steps: tuple[Take | Join, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.steps)

    @property
    def takes(self) -> list[Take]:
        return [each for each in self.steps if isinstance(each, Take)]

    @property
    def width(self) -> int:
        return len(self.takes[0].slots)

    @property
    def is_chain(self) -> bool:
        return all(take.slots == (0,) and not take.cascade for take in self.takes)


@dataclass(frozen=True)
class Sized:
    """Blocks of these sizes. The last size repeats, and the last block has what is left."""

    sizes: tuple[int, ...]
    centred: bool = False  #: the first block is short by half of what the last would lack

    def starts(self, n: int) -> Array:
        ends = np.cumsum([0, *self.sizes[:-1]])
        starts = np.append(ends[:-1], np.arange(ends[-1], n, self.sizes[-1]))
        shift = -n % self.sizes[-1] // 2 if self.centred else 0
        return np.asarray(np.maximum(0, starts[starts < n] - shift))


@dataclass(frozen=True)
class Shared:
    """Equal parts, as for threads, each rounded up to a multiple of ``granule``."""

    parts: int
    granule: int = 1

    def starts(self, n: int) -> Array:
        return np.arange(0, n, math.ceil(n / (self.parts * self.granule)) * self.granule)


@dataclass(frozen=True)
class Blocks:
    """The terms are cut into blocks, each of which is summed by itself."""

    cut: Sized | Shared
    inner: "Plan"
    outer: "Plan"  #: adds the blocks' totals


class Half(StrEnum):
    """The size of the first part."""

    DOWN = "down"  #: half, rounded down to a multiple of the granule
    UP = "up"
    POWER = "power"  #: the granule times the largest power of two that leaves a second part


@dataclass(frozen=True)
class Halves:
    """Past ``above`` terms, the sum of two parts, each of which is summed in this way."""

    above: int
    half: Half
    granule: int
    inner: "Plan"
    adder: Rounding | None = None

    def cut(self, n: int) -> int:
        """The size of the first part."""
        if self.half is Half.POWER:
            return self.granule << max(0, ((n - 1) // self.granule).bit_length() - 1)
        to_whole = math.floor if self.half is Half.DOWN else math.ceil
        return to_whole(n / (2 * self.granule)) * self.granule

    def cuts_once(self, n: int) -> bool:
        return max(self.cut(n), n - self.cut(n)) <= self.above

    @property
    def always_cuts(self) -> bool:
        return 0 < self.cut(self.above + 1) <= self.above


@dataclass(frozen=True)
class Cases:
    """A choice by length: each plan holds up to its limit, and the last one past them all."""

    limits: tuple[int, ...]
    plans: tuple["Plan", ...]

    def at(self, n: int) -> "Plan":
        return self.plans[bisect_left(self.limits, n)]


@dataclass(frozen=True)
class Fused:
    """A running sum whose steps each add so many terms at once. It holds for one length only."""

    groups: tuple[int, ...]


@dataclass(frozen=True)
class Reordered:
    """One running sum. Each run of so many terms goes in this order."""

    order: tuple[int, ...]


Plan = Loop | Blocks | Halves | Cases | Fused | Reordered


class BiasPlace(StrEnum):
    """Where a bias joins the terms."""

    START = "start"  #: of the outermost running sum, in its slot 0
    END = "end"


@dataclass(frozen=True)
class PlanProgram:
    """A plan, and the arithmetic around it."""

    plan: Plan
    finish: Finish
    factor: Rounding | None = None  #: of every element, before use
    from_zero: bool = False  #: running sums start from +0, and not from their first term
    divides_by_length: bool = False  #: in place of the finish's constant
    bias: tuple[BiasPlace, Rounding] | None = None


class Regime(NamedTuple):
    """A stretch of lengths, both ends included, with one program."""

    first: int
    last: int
    program: PlanProgram


def program_at(regimes: Sequence[Regime], n: int) -> PlanProgram:
    return next(each.program for each in regimes if n <= each.last)


def parts_of(plan: Plan) -> Iterator[Plan]:
    """The plan itself, and all the plans within it."""
    yield plan
    match plan:
        case Blocks():
            yield from parts_of(plan.inner)
            yield from parts_of(plan.outer)
        case Halves():
            yield from parts_of(plan.inner)
        case Cases():
            for each in plan.plans:
                yield from parts_of(each)


def thresholds(plan: Plan) -> list[int]:
    """The lengths past which another part of the plan starts to act."""
    found: set[int] = set()
    for part in parts_of(plan):
        match part:
            case Loop():
                found.update(rounds * part.width for rounds in part.takes[0].cascade)
            case Blocks(cut=Sized(sizes=sizes)):
                found.add(sizes[0])
            case Halves():
                found.add(part.above)
            case Cases():
                found.update(part.limits)
    return sorted(found)


def takes_a_start(plan: Plan) -> bool:
    """Whether a bias can start it."""
    outermost = plan.outer if isinstance(plan, Blocks) else plan
    return isinstance(outermost, Loop) and not outermost.takes[0].cascade
