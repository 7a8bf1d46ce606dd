"""Keeping a forced run on its own path.

Forcing moves a run's logits, and with them perhaps an argmax. If the other run has no such call, as when it is given
the tokens that this one chose, the two would then part for a reason that fprev had made itself.
"""

from collections import deque

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Trace, digest_of
from fprev.studies.runs.capturing import Made


class OwnChoices:
    def __init__(self, own: Trace | None, store: Store) -> None:
        self._left = deque(call for call in (own.calls if own else ()) if call.is_choice)
        self._store = store

    def follow(self, made: Made, is_paired: bool) -> None:
        """Once a call has been forced or left alone. After a choice of the other run's, the old path is no guide."""
        if not (made.call.is_choice and made.values and self._left):
            return
        own = self._left.popleft()
        if _outline(own) != _outline(made.call):
            self._left.clear()
            return
        for result in (each for each in own.results if not each.is_float):
            value = made.values[result.name]
            if digest_of(value.read()) == result.digest:
                continue
            if is_paired:
                self._left.clear()
            else:
                value.write(self._store.require(result))


def _outline(call: Call) -> object:
    return call.op, call.module, [(each.name, each.shape) for each in call.results]
