"""Several searches in the same calls, each in slots of its own.

The compiled search asks through a callback, and so can only wait in a thread. The threads share nothing, and the target
is called only from the one that started them.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Floats, Ints
from fprev.probe.calling.caller import spans
from fprev.probe.calling.slots import Slots
from fprev.probe.order.masks import Masks
from fprev.probe.order.search import Found, Method, Setback, search

MASKED_TERMS = "masks in several rows, among terms of 0 and units"


class _Changes(NamedTuple):
    """What one search writes before one call."""

    slots: Ints
    leaves: Ints
    x: Floats
    y: Floats | None


class _Abandoned(Exception):
    """The calls have ended in an error."""


class _WaitingSlots(Slots):
    """Slots that hand the changes for each call to another thread, and wait for its results."""

    def __init__(self, own: Slots, first: int) -> None:
        super().__init__(own.caller, own.rows, own.columns)
        self.first = first  #: its place among the slots of all the searches
        #: None ends the talk, from either side.
        self.changes: SimpleQueue[_Changes | None] = SimpleQueue()
        self.results: SimpleQueue[Floats | None] = SimpleQueue()

    def claim(self, owner: object, y: float = 1.0) -> None:
        """Does nothing, since the operands are cleared for all the searches at once."""

    def series(
        self,
        slots: Ints,
        leaves: Ints,
        x: Floats,
        y: Floats | None,
        ends: Ints,
        probes: int,
        describe: Callable[[slice], str],
    ) -> Floats:
        found = []
        for span in spans(ends):
            self.changes.put(_Changes(slots[span] + self.first, leaves[span], x[span], None if y is None else y[span]))
            if (results := self.results.get()) is None:
                raise _Abandoned
            found.append(results)
        return np.concatenate(found)[:probes]

    def searched(self, masks: Masks, method: Method, seed: int) -> Found | Setback:
        try:
            return search(self, masks, method, seed)
        finally:
            self.changes.put(None)


def search_side_by_side(
    several: Sequence[Slots], masks: Masks, method: Method, random: np.random.Generator
) -> list[Found | Setback]:
    """A search in each of these slots. No two may share a row, nor a column if the masks need their own."""
    seeds = random.integers(2**63, size=len(several)).tolist()
    if len(several) == 1:
        return [search(several[0], masks, method, seeds[0])]
    waiting = list(map(_WaitingSlots, several, accumulate((each.width for each in several), initial=0)))
    rows = np.concatenate([each.rows for each in several])
    columns = np.concatenate([each.columns for each in several])
    whole = Slots(several[0].caller, rows, columns)
    with whole.caller.phase("order"), ThreadPoolExecutor(len(waiting)) as threads:
        try:
            outcomes = [threads.submit(each.searched, masks, method, seeds[i]) for i, each in enumerate(waiting)]
            whole.claim(object(), masks.usual_y)
            _serve(whole, waiting)
        finally:
            for each in waiting:
                each.results.put(None)
    return [each.result() for each in outcomes]


def _serve(whole: Slots, waiting: list[_WaitingSlots]) -> None:
    """Makes one call for the next changes of all the searches, until each has ended."""
    while asked := {each: changes for each in waiting if (changes := each.changes.get())}:
        *required, ys = zip(*asked.values(), strict=True)
        slots, leaves, x = map(np.concatenate, required)
        y = None if ys[0] is None else np.concatenate(ys)
        ends = np.array([len(x)], np.int32)
        results = whole.series(slots, leaves, x, y, ends, whole.width, lambda _: MASKED_TERMS)
        waiting = list(asked)
        for each in waiting:
            each.results.put(results[each.first : each.first + each.width])
