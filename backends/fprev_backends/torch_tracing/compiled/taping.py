"""The calls of an eager run, in a form in which any of them can be made again on other values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from fprev.targets.private import Operator
from fprev_backends.torch_tracing.operators import Overload
from fprev_backends.torch_tracing.steps import TorchStep
from fprev_backends.torch_tracing.values import is_plain, place_of, whole_memory

#: Memory, as the step that last wrote it and the name of that result. For a given, the step is -1.
Key = tuple[int, str]


@dataclass(frozen=True)
class TapedTensor:
    """A tensor, as a view of some memory."""

    key: Key
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def to(key: Key, tensor: Any) -> "TapedTensor":
        return TapedTensor(key, tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset())

    def within(self, memory: Any) -> Any:
        return memory.as_strided(self.shape, self.strides, self.offset)


class TapedCall(NamedTuple):
    overload: Overload
    operator: Operator
    module: str
    arguments: Mapping[str, Any]
    results: Mapping[str, TapedTensor]

    @property
    def inputs(self) -> list[TapedTensor]:
        return [each for each in tree_leaves(dict(self.arguments)) if isinstance(each, TapedTensor)]


#: Makes a call on these arguments, and returns what its operator does.
Maker = Callable[[TapedCall, dict[str, Any]], Any]


class Tape:
    """A hook."""

    def __init__(self) -> None:
        self.calls: dict[int, TapedCall] = {}
        self.memory: dict[Key, Any] = {}
        self._keys: dict[Any, Key] = {}

    def __call__(self, step: TorchStep) -> None:
        arguments = tree_map(lambda each: self._reference(each) if is_plain(each) else each, dict(step.named))
        results = {}
        for value in step.run():
            key = self._keys[value.place] = step.number, value.described.name
            self.memory[key] = whole_memory(value.tensor).clone()
            results[value.described.name] = TapedTensor.to(key, value.tensor)
        self.calls[step.number] = TapedCall(step.overload, step.operator, step.module, arguments, results)

    def _reference(self, tensor: Any) -> TapedTensor:
        if (place := place_of(tensor)) not in self._keys:
            self._keys[place] = -1, str(len(self._keys))
            self.memory[self._keys[place]] = whole_memory(tensor)
        return TapedTensor.to(self._keys[place], tensor)

    def result(self, key: Key) -> TapedTensor:
        return self.calls[key[0]].results[key[1]]

    def leading_to(self, key: Key, stops: Iterable[Key]) -> list[int]:
        """Returns the calls that make a result, back to other results that stop the search."""
        known = set(stops)
        found = {key[0]}
        pending = [key[0]]
        for number in pending:
            earlier = {each.key[0] for each in self.calls[number].inputs if each.key not in known} - found - {-1}
            found |= earlier
            pending += earlier
        return sorted(found)

    def remade(self, numbers: Iterable[int], memory: Mapping[Key, Any], make: Maker) -> dict[Key, Any]:
        """Makes those calls again. Their inputs come from ``memory`` where it has them. Returns the tensors made."""
        own = dict(memory)
        made = {}
        for call in (self.calls[each] for each in numbers):
            arguments = dict(call.arguments)
            written = call.overload.written(arguments)
            for name, given in arguments.items():

                def tensor(reference: TapedTensor, is_written: bool = name in written) -> Any:
                    whole = own.get(reference.key, self.memory[reference.key])
                    return reference.within(whole.clone() if is_written else whole)

                arguments[name] = tree_map_only(TapedTensor, tensor, given)
            for name, result in call.overload.results(arguments, make(call, arguments)).items():
                reference = call.results[name]
                own[reference.key] = whole_memory(result) if written else self._laid_out(reference, result)
                made[reference.key] = result
        return made

    def _laid_out(self, reference: TapedTensor, result: Any) -> Any:
        memory = torch.empty_like(self.memory[reference.key], dtype=result.dtype)
        reference.within(memory).copy_(result)
        return memory
