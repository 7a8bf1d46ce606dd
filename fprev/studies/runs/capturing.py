"""From the steps that a tracer shows to calls, with hashes for tensors and with where each came from."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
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
    #: Of its inputs and results, as they were when it was made.
    elements: Callable[[Tensor], Array | None]
    #: Its results themselves, by their names, if the run is still going.
    values: Mapping[str, Value] | None = None
    #: Puts its tensors in the store. This must come before any is overwritten.
    keep: Callable[[], None] = lambda: None


class Capturer:
    """The watcher of one run. ``weights`` has the hashes of those that earlier runs met."""

    def __init__(self, store: Store, weights: dict[Hashable, str], on_call: Callable[[Made], None]) -> None:
        self._store = store
        self._weights = weights
        self._on_call = on_call
        #: For each piece of memory, the calls that wrote it, each with its result's name.
        self._writers: defaultdict[Hashable, list[tuple[int, str]]] = defaultdict(list)
        self.calls: list[Call] = []

    def __call__(self, step: Step) -> None:
        held: dict[str, Array] = {}
        inputs = tuple(self._described(each, held, is_overwritten=step.writes_inputs) for each in step.inputs)
        values = step.run()
        if step.leaves_empty or not _may_round(step, values):
            # Exact work on whole numbers is not compared, and only hands on where its inputs came from.
            origins = [(each.origin, each.origin_result) for each in inputs if each.digest]
            for value in values:
                self._writers[value.place].append((UNSEEN, "") if step.leaves_empty else max([(OUTSIDE, ""), *origins]))
            return
        for value in values:
            self._writers[value.place].append((len(self.calls), value.described.name))
        results = tuple(self._described(each, held) for each in values)
        call = Call(
            len(self.calls),
            step.op,
            step.overload,
            step.module,
            step.kind,
            step.arguments,
            step.state,
            inputs,
            results,
            step.family,
            step.is_widened,
        )
        self.calls.append(call)

        def elements(tensor: Tensor) -> Array | None:
            return shaped(held[tensor.digest], tensor) if tensor.digest in held else self._store.get(tensor)

        self._on_call(Made(call, elements, {each.described.name: each for each in values}, lambda: self._keep(held)))

    def returned(self, values: Sequence[Value]) -> tuple[Tensor, ...]:
        held: dict[str, Array] = {}
        tensors = tuple(self._described(each, held) for each in values)
        self._keep(held)
        return tensors

    def gradients(self, parameters: Mapping[Hashable, str]) -> dict[str, str]:
        """As a trace has them."""
        writers = ((writer, name) for place, name in parameters.items() for writer in self._writers[place])
        return {f"{index}:{result}": name for (index, result), name in writers if index >= 0}

    def _keep(self, held: Mapping[str, Array]) -> None:
        for digest, array in held.items():
            self._store.put(digest, array)

    def _described(self, value: Value, held: dict[str, Array], is_overwritten: bool = False) -> Tensor:
        if not (value.is_read or is_overwritten):
            return replace(value.described, origin=OUTSIDE)  # only its shape is taken
        writers = self._writers.get(value.place)
        origin, result = writers[-1] if writers else (OUTSIDE if value.is_outside else UNSEEN, "")
        if not value.is_read:
            return replace(value.described, origin=origin, origin_result=result)
        wide = value.wide and replace(value.wide.described, digest=self._digest(value.wide, held, is_overwritten))
        digest = self._digest(value, held, is_overwritten)
        return replace(value.described, digest=digest, origin=origin, origin_result=result, wide=wide)

    def _digest(self, value: Value, held: dict[str, Array], is_overwritten: bool) -> str:
        if value.lasting:
            if value.lasting not in self._weights:
                self._weights[value.lasting] = digest_of(value.read())
                self._store.lend(self._weights[value.lasting], value.read)
            return self._weights[value.lasting]
        array = np.array(value.read()) if is_overwritten else value.read()
        digest = digest_of(array)
        held.setdefault(digest, array)
        return digest


def _may_round(step: Step, results: Sequence[Value]) -> bool:
    values = [*(each for each in step.inputs if each.is_read), *results]
    return bool(results) and (step.kind is Kind.RANDOM or any(each.described.is_float for each in values))
