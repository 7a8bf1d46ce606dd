"""All the state that can be reached from some objects, as it is at one moment."""

import random
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch

from fprev_backends.torch_tracing.undo_holders import ATOMS, Holder
from fprev_backends.torch_tracing.undo_kinds import Reader, readers_of
from fprev_backends.torch_tracing.undo_owners import Owners

#: Steps of a path that a user does not write.
_UNWRITTEN = {"", "__dict__", "__self__", "_modules", "_parameters", "_buffers", "cell_contents", "func", "keywords"}


class Reached(NamedTuple):
    """An object, and the way to it."""

    thing: Any
    key: Any
    parent: "Reached | None"

    def lineage(self) -> Iterator["Reached"]:
        """Itself, and what leads to it, back to the nearest function or class."""
        step: Reached | None = self
        while step and not issubclass(type(step.thing), FunctionType | type):
            yield step
            step = step.parent

    def path(self) -> str:
        keys = [each.key for each in self.lineage()][::-1]
        return "".join(map(_written, keys)).removeprefix(".") or type(self.thing).__name__


def _written(key: Any) -> str:
    if type(key) is str:
        return "" if key in _UNWRITTEN else f".{key}"
    return f"[{key}]" if type(key) is int else "[...]"


class Snapshot:
    """Roots are followed one after another, so an object is named by the first that leads to it."""

    def __init__(self, roots: Iterable[tuple[str, Any]], owners: Owners, short_of: tuple[type, ...] = ()) -> None:
        self.owners = owners
        self.reached: dict[int, Reached] = {}
        self.holders: list[tuple[Holder, Reached]] = []
        self._short_of = short_of
        self._readers: dict[type, list[Reader]] = {}
        # Whoever runs the function rewinds these, and gives each side draws of its own.
        shared = torch.default_generator, *torch.cuda.default_generators, random._inst, np.random.mtrand._rand
        self._left_alone = set(map(id, shared))
        for name, root in roots:
            self._follow(Reached(root, name, None))

    def _follow(self, root: Reached) -> None:
        waiting = deque([root])
        while waiting:
            step = waiting.popleft()
            if id(step.thing) in self.reached or id(step.thing) in self._left_alone:
                continue
            self.reached[id(step.thing)] = step
            for read in self._readers_of(type(step.thing)):
                for holder in read(step.thing):
                    self.holders.append((holder, step))
                    for key, part in holder.parts():
                        if type(part) not in ATOMS:
                            waiting.append(Reached(part, key, step))

    def _readers_of(self, kind: type) -> list[Reader]:
        if kind not in self._readers:
            self._readers[kind] = [] if issubclass(kind, self._short_of) else readers_of(kind, self.owners)
        return self._readers[kind]

    def changed(self) -> list[tuple[Holder, Reached]]:
        return [(holder, step) for holder, step in self.holders if _is_changed(holder)]

    def instances(self, *kinds: type) -> list[Any]:
        wanted = {each for each in self._readers if issubclass(each, kinds)}
        return [each.thing for each in self.reached.values() if type(each.thing) in wanted]

    def memories(self) -> list[Any]:
        """The storages and arrays whose bytes a run could write."""
        storages = [each for each in self.instances(torch.UntypedStorage) if has_bytes(each)]
        return [*storages, *filter(_owns_its_bytes, self.instances(np.ndarray))]


def _is_changed(holder: Holder) -> bool:
    try:
        return holder.is_changed()
    except Exception:  # it could be read before; and the other holders must still be put back
        return True


def has_bytes(storage: Any) -> bool:
    """False for the storage of a meta tensor, and of one that stands for zeros."""
    try:
        return storage.device.type != "meta" and bool(storage.data_ptr() or not storage.nbytes())
    except RuntimeError:
        return False


def _owns_its_bytes(array: Any) -> bool:
    """A view's bytes are its base's, and a mapped file is left alone."""
    if isinstance(array, np.memmap) or isinstance(array.base, np.ndarray) or array.dtype.hasobject:
        return False
    return bool(array.flags.writeable and array.flags.forc)
