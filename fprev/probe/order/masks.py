"""Masks and units that suit a target, and the oracle that the compiled search asks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fprev.inputs.sparse import Sparse, Term
from fprev.model.numerics.formats import Array, Floats, Format, Ints
from fprev.model.problem.domain import Domain
from fprev.model.system.core import core
from fprev.probe.calling.slots import Slots

#: With fewer units in a probe, a sample says too little to guess from. The compiled search has the same limit.
CAPACITY_FOR_GUESSES = 60


class Masking(Protocol):
    """Values that ask: which of these units lie outside the lowest common ancestor of this pair of leaves?"""

    @property
    def capacity(self) -> int: ...

    @property
    def usual_y(self) -> float: ...

    def pair(self, plus: int, minus: int) -> list[Term]: ...

    def units(self, leaf: int) -> Term: ...

    def factors(self, leaves: Ints, codes: Ints) -> tuple[Floats, Floats | None]:
        """The x and any unusual y for the search's codes. A code is a number of units, or a mask if negative."""

    def counts(self, results: Floats | list[float]) -> Ints: ...

    def describe(self, masked: Array) -> str: ...


class Blur(NamedTuple):
    """How coarsely a result shows a total. See native/search/residues.hpp."""

    step: float
    doubt: float


SHARP = Blur(0.0, 0.0)


@dataclass(frozen=True)
class Masks:
    """Two large terms that cancel, and units that they absorb: the range within which these work on one target."""

    domain: Domain
    mask_exponent: int
    unit_exponent: int
    #: The parts of those two that the second factor carries, where the first alone lacks the range.
    y_exponents: tuple[int, int] = (0, 0)
    scale: float = 1.0  #: the result over the sum, as nearly as the result's type can tell
    sign: int = 1  #: of units; rounding upward absorbs only negative ones
    capacity: int = 1  #: units that one probe can both absorb and count
    #: Rounding toward zero leaves part of a mask behind whenever a unit meets the negative one.
    leaves_residue: bool = False
    #: A format whose range x must keep to, if the target narrows its factors to one.
    narrowed_to: Format | None = None
    #: What the target multiplies the first factor of each term by. Every x is given divided by it.
    weight: float = 1.0
    mask_significand: float = 1.0
    #: If the result is too coarse to show as many units as the masks absorb. The capacity is then that of residues.
    blur: Blur = SHARP

    @property
    def mask(self) -> float:
        return self.mask_significand * 2.0**self.mask_exponent

    @property
    def span(self) -> int:
        return self.mask_exponent - self.unit_exponent

    @property
    def needs_own_columns(self) -> bool:
        return self.y_exponents[0] != self.y_exponents[1]

    @property
    def unit(self) -> float:
        return self.sign * 2.0**self.unit_exponent

    @property
    def usual_y(self) -> float:
        return 2.0 ** self.y_exponents[1]

    def term(self, leaf: int, value: float) -> Term:
        """A term of this value, with as much of it in y as x needs."""
        format = self.narrowed_to or self.domain.dtypes[0]
        exponent = math.frexp(value)[1] - 1
        shift = exponent - min(max(exponent, format.min_exponent), format.max_exponent - 1)
        return self._with_y(leaf, value, min(max(shift, self.y_exponents[1]), self.y_exponents[0]))

    def units(self, leaf: int, count: int = 1) -> Term:
        return self._with_y(leaf, count * self.unit, self.y_exponents[1])

    def pair(self, plus: int, minus: int) -> list[Term]:
        exponent = self.y_exponents[0]
        return [self._with_y(plus, self.mask, exponent), self._with_y(minus, -self.mask, exponent)]

    def _with_y(self, leaf: int, value: float, exponent: int) -> Term:
        y = 1.0 if leaf == self.domain.length else 2.0**exponent
        return Term(leaf, value / y / self.weight, y)

    def factors(self, leaves: Ints, codes: Ints) -> tuple[Floats, Floats | None]:
        masked = np.flatnonzero(codes < 0)
        x = np.multiply(codes, self.unit, dtype=np.float64)
        x[masked] = np.where(codes[masked] == core.PLUS_MASK, self.mask, -self.mask)
        x /= self.weight
        if not any(self.y_exponents):
            return x, None
        y = np.where(codes < 0, 2.0 ** self.y_exponents[0], self.usual_y)
        x /= np.where(leaves == self.domain.length, 1.0, y)
        return x, y if self.needs_own_columns else None

    def describe(self, masked: Array) -> str:
        places = " and ".join(map(str, masked[:2]))
        factor = "" if self.mask_significand == 1 else f"{self.mask_significand:g}*"
        return f"masks of +-{factor}2^{self.mask_exponent} at {places}, among terms of 0 and {self.unit:g}"

    def counts(self, results: Floats | list[float]) -> Ints:
        """Results as numbers of units, and -1 for those that are none."""
        counts = np.asarray(results) / (self.scale * self.unit)
        nearest = np.rint(counts)
        valid = (nearest >= 0) & (nearest < 2**31)
        if self.blur == SHARP:
            valid &= np.abs(counts - nearest) <= (0 if self.scale == 1 else 0.4)
        if self.leaves_residue:
            return np.asarray(valid & (nearest == 1), np.int32)
        return np.where(valid, nearest, -1).astype(np.int32)


class MaskOracle:
    """Turns the search's writes into operands, and results into counts. Each search needs a new one."""

    def __init__(self, slots: Slots, masks: Masking) -> None:
        self._slots = slots
        self._masks = masks

    def __call__(self, slots: Ints, leaves: Ints, codes: Ints, ends: Ints, probes: int) -> Ints:
        def describe(span: slice) -> str:
            return self._masks.describe(leaves[span][codes[span] < 0])

        self._slots.claim(self, self._masks.usual_y)
        results = self._slots.series(slots, leaves, *self._masks.factors(leaves, codes), ends, probes, describe)
        with np.errstate(all="ignore"):
            return self._masks.counts(results)


def triple_probes(masks: Masking, triples: Sequence[Sequence[int]]) -> list[Sparse]:
    """Three probes for each three leaves: each in turn holds a unit, while the other two hold the masks."""
    return [
        [*masks.pair(leaves[turn - 2], leaves[turn - 1]), masks.units(leaves[turn])]
        for leaves in triples
        for turn in range(3)
    ]
