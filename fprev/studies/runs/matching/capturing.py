"""From the steps that a tracer shows to calls, with hashes for tensors and with where each came from."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.runs.store import Store, shaped
from fprev.model.runs.trace import OUTSIDE, UNSEEN, Call, Kind, Tensor, Trace, digest_of
from fprev.targets.tracing import Results, RunStep, Value, WatchedRun


@dataclass
class Captured:
    """A call that has just been made, or one that is read from a recording and so has no step."""

    call: Call
    store: Store
    step: RunStep | None = None
    #: Its results themselves, by their names.
    values: Mapping[str, Value] = field(default_factory=dict)
    #: The elements of its inputs and results, by their hashes. They may share the run's memory.
    held: Mapping[str, Array] = field(default_factory=dict)

    def elements(self, tensor: Tensor) -> Array | None:
        return shaped(self.held[tensor.digest], tensor) if tensor.digest in self.held else self.store.get(tensor)

    def keep(self) -> None:
        """Puts its tensors in the store, before the run goes on and may overwrite them."""
        for digest, array in self.held.items():
            self.store.put(digest, array)


class Capturer:
    """A hook that runs each step, and keeps its call. ``weights`` has the hashes of those that earlier runs met."""

    def __init__(self, store: Store, weights: dict[Hashable, str]) -> None:
        self._store = store
        self._weights = weights
        #: For each piece of memory, the calls that wrote it, each with its result's name.
        self._writers: defaultdict[Hashable, list[tuple[int, str]]] = defaultdict(list)
        self._drawn: set[int] = set()
        #: Memory that was last written with whole numbers. Those may be the bits of real ones.
        self._as_whole_numbers: set[Hashable] = set()
        self.calls: list[Call] = []

    def hook(self, follow: Callable[[Captured], Results | None]) -> Callable[[RunStep], Results | None]:
        """Returns the hook, whose results are those that ``follow`` gives for each call."""
        return lambda step: follow(captured) if (captured := self._capture(step, {})) else None

    def again(self, captured: Captured, inputs: Mapping[str, Value]) -> Captured:
        """Makes the last call once more, with these in place of its own inputs."""
        assert captured.step
        for value in inputs.values():
            self._writers[value.place].append((OUTSIDE, ""))
        self.calls.pop()
        repeated = self._capture(captured.step, inputs)
        assert repeated
        return repeated

    def _capture(self, step: RunStep, changed: Mapping[str, Value]) -> Captured | None:
        held: dict[str, Array] = {}
        given = [changed.get(each.described.name, each) for each in step.inputs]
        inputs = tuple(self._described(each, held, is_overwritten=step.writes_inputs) for each in given)
        read = [each for each in inputs if each.digest]
        values = step.run(changed)
        is_random = step.operator.kind is Kind.RANDOM
        may_round = is_random or any(each.is_float for each in (*read, *(it.described for it in values)))
        if step.leaves_empty or not (values and may_round):
            # Exact work on whole numbers is not compared, and only hands on where its inputs came from.
            latest = max([(OUTSIDE, ""), *(each.maker for each in read)])
            for value in values:
                self._as_whole_numbers.add(value.place)
                self._writers[value.place].append((UNSEEN, "") if step.leaves_empty else latest)
            return None
        index = len(self.calls)
        # A dropout that is fused with its product reads an activation, and gives one.
        is_a_draw = is_random and not any(each.is_computed for each in read)
        if is_a_draw or (read and all(each.is_drawn for each in read)):
            self._drawn.add(index)
        for value in values:
            self._as_whole_numbers.discard(value.place)
            self._writers[value.place].append((index, value.described.name))
        call = Call(
            **vars(step.operator),
            index=index,
            module=step.module,
            arguments=step.arguments,
            state=step.state,
            inputs=inputs,
            results=tuple(self._described(each, held) for each in values),
            is_widened=step.is_widened,
        )
        self.calls.append(call)
        return Captured(call, self._store, step, {each.described.name: each for each in values}, held)

    def trace(self, run: WatchedRun[Value]) -> Trace:
        writers = ((writer, name) for place, name in run.gradients.items() for writer in self._writers[place])
        gradients = {f"{index}:{result}": name for (index, result), name in writers if index >= 0}
        return Trace(tuple(self.calls), self.kept(run.returned), gradients)

    def kept(self, values: Sequence[Value]) -> tuple[Tensor, ...]:
        held: dict[str, Array] = {}
        tensors = tuple(self._described(each, held) for each in values)
        for digest, array in held.items():
            self._store.put(digest, array)
        return tensors

    def _described(self, value: Value, held: dict[str, Array], is_overwritten: bool = False) -> Tensor:
        if not value.is_read and (value.is_all_its_memory or not is_overwritten):
            return value.described  # nothing of it is left in the results
        origin, result = self._writer_of(value)
        tensor = replace(value.described, origin=origin, origin_result=result)
        if not value.is_read:
            return tensor
        if wide := value.wide:
            tensor = replace(tensor, wide=replace(wide.described, digest=self._digest(wide, held, is_overwritten)))
        digest = self._digest(value, held, is_overwritten)
        return replace(tensor, digest=digest, is_drawn=origin in self._drawn)

    def _writer_of(self, value: Value) -> tuple[int, str]:
        if value.described.is_float and value.place in self._as_whole_numbers:
            return UNSEEN, ""
        if writers := self._writers.get(value.place):
            return writers[-1]
        return OUTSIDE if value.is_outside else UNSEEN, ""

    def _digest(self, value: Value, held: dict[str, Array], is_overwritten: bool) -> str:
        if value.lasting:
            if value.lasting not in self._weights:
                self._weights[value.lasting] = digest_of(value.read())
                self._store.link(self._weights[value.lasting], value.read)
            return self._weights[value.lasting]
        array = np.array(value.read()) if is_overwritten else value.read()
        digest = digest_of(array)
        held.setdefault(digest, array)
        return digest
