"""From the steps that a tracer shows to calls, with hashes for tensors and with where each came from."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.runs.store import Store, shaped
from fprev.model.runs.trace import OUTSIDE, UNSEEN, Call, Kind, Tensor, digest_of
from fprev.targets.tracing import Step, Value


@dataclass(frozen=True)
class Made:
    """A call that has just been made, or one read from a recording."""

    call: Call
    elements: Callable[[Tensor], Array | None]
    #: Overwrites one result, if the run is still going.
    force: Callable[[str, Array], None] | None = None
    #: Puts its tensors in the store, before any is overwritten.
    keep: Callable[[], None] = lambda: None


class Capturer:
    """For one run. ``weights`` has the hashes of those that earlier runs met."""

    def __init__(self, store: Store, weights: dict[Hashable, str], on_call: Callable[[Made], None]) -> None:
        self._store, self._weights, self._on_call = store, weights, on_call
        self._origins: dict[Hashable, int] = {}
        self.calls: list[Call] = []

    def __call__(self, step: Step) -> None:
        read = [each for each in step.inputs if each.is_read]
        held: dict[str, Array] = {}
        inputs = tuple(self._described(each, held, copy=step.writes_inputs) for each in step.inputs)
        values = step.run()
        if step.leaves_empty or not (values and _may_round(step, [*read, *values])):
            # Exact work on whole numbers is not compared, and only hands on where its inputs came from.
            origin = (
                UNSEEN if step.leaves_empty else max((each.origin for each in inputs if each.digest), default=OUTSIDE)
            )
            self._origins.update((each.place, origin) for each in values)
            return
        index = len(self.calls)
        self._origins.update((each.place, index) for each in values)
        results = tuple(self._described(each, held) for each in values)
        call = Call(index, step.op, step.overload, step.module, step.kind, step.arguments, step.state, inputs, results)
        self.calls.append(call)

        def elements(tensor: Tensor) -> Array | None:
            return shaped(held[tensor.digest], tensor) if tensor.digest in held else self._store.get(tensor)

        def force(name: str, array: Array) -> None:
            next(each for each in values if each.described.name == name).write(array)

        def keep() -> None:
            for digest, array in held.items():
                self._store.put(digest, array)

        self._on_call(Made(call, elements, force, keep))

    def returned(self, values: Sequence[Value]) -> tuple[Tensor, ...]:
        held: dict[str, Array] = {}
        tensors = tuple(self._described(each, held) for each in values)
        for digest, array in held.items():
            self._store.put(digest, array)
        return tensors

    def _described(self, value: Value, held: dict[str, Array], copy: bool = False) -> Tensor:
        digest = ""
        if value.lasting and value.is_read:
            if value.lasting not in self._weights:
                self._weights[value.lasting] = digest_of(value.read())
                self._store.lend(self._weights[value.lasting], value.read)
            digest = self._weights[value.lasting]
        elif value.is_read:
            array = np.array(value.read()) if copy else value.read()
            held.setdefault(digest := digest_of(array), array)
        origin = self._origins.get(value.place, OUTSIDE if value.is_outside else UNSEEN)
        return replace(value.described, digest=digest, origin=origin)


def _may_round(step: Step, values: Sequence[Value]) -> bool:
    return step.kind is Kind.RANDOM or any(each.described.is_float for each in values)
