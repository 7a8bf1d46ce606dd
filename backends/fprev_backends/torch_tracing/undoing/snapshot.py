"""All the state that can be reached from some objects, as it is at one moment."""

import random
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch

from fprev_backends.torch_tracing.undoing.facets import ATOMS, Piece, Reader
from fprev_backends.torch_tracing.undoing.owners import Owners
from fprev_backends.torch_tracing.undoing.readers import readers_of

#: Steps of a path that a user does not write.
_UNWRITTEN = {"", "__dict__", "__self__", "_modules", "_parameters", "_buffers", "cell_contents", "func", "keywords"}


class Reached(NamedTuple):
    """An object, and the way to it."""

    key: Any
    thing: Any
    parent: "Reached | None"

    def lineage(self) -> Iterator["Reached"]:
        """Yields itself, and what leads to it, back to the nearest function or class."""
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
    """The pieces of state that some roots lead to. An object is named by the first root that leads to it."""

    def __init__(self, roots: Iterable[tuple[str, Any]], owners: Owners, short_of: tuple[type, ...] = ()) -> None:
        """Objects of the classes ``short_of`` are reached, but not read."""
        self.owners = owners
        self.reached: dict[int, Reached] = {}
        self.pieces: dict[Piece, Reached] = {}
        self._short_of = short_of
        self._readers: dict[type, list[Reader]] = {}
        # Whoever runs the function rewinds these, and gives each side draws of its own.
        shared = torch.default_generator, *torch.cuda.default_generators, random._inst, np.random.mtrand._rand
        self._left_alone = set(map(id, shared))
        for name, root in roots:
            self._follow(Reached(name, root, None))

    def _follow(self, root: Reached) -> None:
        waiting = deque([root])
        while waiting:
            step = waiting.popleft()
            if id(step.thing) in self.reached or id(step.thing) in self._left_alone:
                continue
            self.reached[id(step.thing)] = step
            for read in self._readers_of(type(step.thing)):
                for found in read(step.thing):
                    if isinstance(found, Piece):
                        self.pieces[found] = step
                    elif type(found[1]) not in ATOMS:
                        waiting.append(Reached(*found, step))

    def _readers_of(self, kind: type) -> list[Reader]:
        if kind not in self._readers:
            self._readers[kind] = [] if issubclass(kind, self._short_of) else readers_of(kind, self.owners)
        return self._readers[kind]

    def changed(self) -> dict[Piece, Reached]:
        return {piece: step for piece, step in self.pieces.items() if piece.is_changed()}

    def instances(self, *kinds: type) -> list[Any]:
        wanted = {each for each in self._readers if issubclass(each, kinds)}
        return [each.thing for each in self.reached.values() if type(each.thing) in wanted]

    def memories(self) -> list[Any]:
        """Returns the storages and arrays whose bytes a run could write."""
        storages = [each for each in self.instances(torch.UntypedStorage) if has_bytes(each)]
        return [*storages, *filter(_owns_its_bytes, self.instances(np.ndarray))]


def has_bytes(storage: Any) -> bool:
    """Whether a storage has memory. That of a meta tensor has none, nor has one that stands for zeros."""
    try:
        return storage.device.type != "meta" and bool(storage.data_ptr() or not storage.nbytes())
    except RuntimeError:
        return False


def _owns_its_bytes(array: Any) -> bool:
    """Whether to copy an array. A view's bytes are its base's, and a mapped file is left alone."""
    if isinstance(array, np.memmap) or isinstance(array.base, np.ndarray) or array.dtype.hasobject:
        return False
    return bool(array.flags.writeable and array.flags.forc)
