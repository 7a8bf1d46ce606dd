"""One side of a comparison: a spec, a live target, or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.formats import Array, Bools, Floats, same_bits, widen
from fprev.model.problem.domain import Domain
from fprev.model.problem.maps import Map
from fprev.model.problem.operands import Cells, Operands
from fprev.model.replay.claim import Claim
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.evidence import Status
from fprev.model.summation.inner import InnerSum
from fprev.model.summation.outputs import NO_CLASS

if TYPE_CHECKING:
    from fprev.model.functions.formula import Formula

Cell = tuple[int, int]

#: Calls that look for a race. One that shows in every other call escapes them once in 256 times.
_REPEATS = 8


@dataclass
class Side:
    label: str
    domain: Domain
    spec: Spec | None
    #: Why the spec is missing or not exact.
    cause: Cause | None = None
    reason: str | None = None
    #: If it is live: gives the result, as rows and columns, for some operands and a description of them.
    run: Callable[[Sequence[Array], str], Floats] | None = field(default=None, repr=False)
    #: An output that was shown not to be made of its own terms.
    miswired: Cell | None = None
    #: It gave other bits for a witness when asked again. Its reveal may have stopped at something else.
    seen_to_race: bool = False

    @staticmethod
    def of(spec: Spec) -> "Side":
        return Side(spec.target, spec.domain, spec, spec.evidence.cause, spec.evidence.reason)

    @property
    def exact(self) -> bool:
        return self.spec is not None and self.spec.exact

    @property
    def races(self) -> bool:
        return self.seen_to_race or self.cause is Cause.NONDETERMINISTIC

    @property
    def excepted(self) -> tuple[Cause, ...]:
        return self.spec.evidence.excepted if self.spec else ()

    @property
    def inner(self) -> InnerSum | None:
        return self.spec.inner if self.spec else None

    @property
    def term_maps(self) -> list[Map]:
        """What is applied to the elements before they are added, in turn."""
        return self.domain.graph.maps

    @property
    def formula(self) -> "Formula | None":
        return self.spec.formula if self.spec else None

    @property
    def replays(self) -> bool:
        return bool(self.claim or self.formula)

    @cached_property
    def claim(self) -> Claim | None:
        """Of a plain sum that replays."""
        if self.spec is None or self.spec.evidence.status is Status.ORDER_ONLY or self.formula:
            return None
        return claim_of(self.spec, "replay")

    def __getstate__(self) -> dict[str, object]:
        # A claim holds compiled programs, which cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "claim"}

    @property
    def can_run(self) -> bool:
        return bool(self.run or self.replays)

    def class_number(self, cell: Cell) -> int:
        return self.spec.outputs.class_at(*cell) if self.spec else NO_CLASS

    def results_at(self, arrays: Sequence[Array], cells: Cells, description: str) -> tuple[Floats, Bools]:
        """Returns some outputs, from the target if there is one or else by replay, and which of them are known."""
        if self.run:
            return self.run(arrays, description)[cells], np.ones(len(cells[0]), bool)
        if formula := self.formula:
            values = formula.values(arrays)
            is_known = not (self.excepted and formula.kinds_met(values) & set(self.excepted))
            results = self.domain.wiring.result.matrix(widen(formula.result_among(values)))
            return results[cells], np.full(len(cells[0]), is_known)
        assert self.claim
        operands = Operands.of(self.domain, arrays)
        return self.claim.results_at(operands, cells), self.claim.holds_at(operands, cells)

    def look_for_a_race(self, arrays: Sequence[Array], cells: Cells, earlier: Floats) -> None:
        """Asks again for outputs that were ``earlier``. A side that replays has been checked already."""
        if self.run and not (self.replays or self.races):
            repeats = (self.run(arrays, "an input that it had before")[cells] for _ in range(_REPEATS))
            self.seen_to_race = not all(same_bits(each, earlier).all() for each in repeats)
