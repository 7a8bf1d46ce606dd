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
    #: Makes the call again in its run, on copies of some inputs. Each copy is first given to its function, to change.
    again: "Callable[[Mapping[str, Callable[[Value], object]]], Made] | None" = None


class Capturer:
    """The watcher of one run. ``weights`` has the hashes of those that earlier runs met."""

    def __init__(self, store: Store, weights: dict[Hashable, str], on_call: Callable[[Made], None]) -> None:
        self._store = store
        self._weights = weights
        self._on_call = on_call
        #: For each piece of memory, the calls that wrote it, each with its result's name.
        self._writers: defaultdict[Hashable, list[tuple[int, str]]] = defaultdict(list)
        self._drawn: set[int] = set()
        #: Memory that was last written with whole numbers. Those may be the bits of real ones.
        self._as_whole_numbers: set[Hashable] = set()
        self.calls: list[Call] = []

    def __call__(self, step: Step) -> None:
        if made := self._made(step):
            self._on_call(made)

    def _made(self, step: Step) -> Made | None:
        held: dict[str, Array] = {}
        inputs = tuple(self._described(each, held, is_overwritten=step.writes_inputs) for each in step.inputs)
        values = step.run()
        if step.leaves_empty or not _may_round(step, values):
            # Exact work on whole numbers is not compared, and only hands on where its inputs came from.
            origins = [(OUTSIDE, ""), *((each.origin, each.origin_result) for each in inputs if each.digest)]
            for value in values:
                self._as_whole_numbers.add(value.place)
                self._writers[value.place].append((UNSEEN, "") if step.leaves_empty else max(origins))
            return None
        index = len(self.calls)
        read = [each for each in inputs if each.digest]
        # A dropout that is fused with its product reads an activation, and gives one.
        is_a_draw = step.kind is Kind.RANDOM and all(each.origin < 0 for each in read)
        if is_a_draw or (read and all(each.is_drawn for each in read)):
            self._drawn.add(index)
        for value in values:
            self._as_whole_numbers.discard(value.place)
            self._writers[value.place].append((index, value.described.name))
        results = tuple(self._described(each, held) for each in values)
        how = step.op, step.overload, step.module, step.kind, step.arguments, step.state
        self.calls.append(Call(index, *how, inputs, results, step.family, step.is_widened))

        def elements(tensor: Tensor) -> Array | None:
            return shaped(held[tensor.digest], tensor) if tensor.digest in held else self._store.get(tensor)

        def again(changes: Mapping[str, Callable[[Value], object]]) -> Made:
            for name, change in changes.items():
                copy = step.copy_of(name)
                self._writers[copy.place].append((OUTSIDE, ""))
                change(copy)
            self.calls.pop()
            made = self._made(step)
            assert made
            return made

        can_be_repeated = not step.writes_inputs and step.kind is not Kind.RANDOM
        named = {each.described.name: each for each in values}
        return Made(self.calls[index], elements, named, lambda: self._keep(held), again if can_be_repeated else None)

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
        if not value.is_read and (value.is_all_its_memory or not is_overwritten):
            return replace(value.described, origin=OUTSIDE)  # nothing of it is left in the results
        writers = self._writers.get(value.place)
        origin, result = writers[-1] if writers else (OUTSIDE if value.is_outside else UNSEEN, "")
        if value.described.is_float and value.place in self._as_whole_numbers:
            origin, result = UNSEEN, ""
        if not value.is_read:
            return replace(value.described, origin=origin, origin_result=result)
        wide = None
        if value.wide:
            wide = replace(value.wide.described, digest=self._digest(value.wide, held, is_overwritten))
        digest = self._digest(value, held, is_overwritten)
        is_drawn = origin in self._drawn
        return replace(
            value.described, digest=digest, origin=origin, origin_result=result, is_drawn=is_drawn, wide=wide
        )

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
