"""A model that a function loads on its first call stays loaded, with whatever else that call set up beside it.

Putting it back would load it again for every run, and give each side other weights if they are drawn at random.
"""

import sys
from dataclasses import replace
from types import FunctionType
from typing import Any

import torch

from fprev_backends.torch_tracing.undoing.facets import Piece
from fprev_backends.torch_tracing.undoing.snapshot import Reached, Snapshot

_CODE = (FunctionType, type)


class FirstCalls:
    """What first calls have loaded, and whether later calls leave it be."""

    def __init__(self) -> None:
        #: Each piece that a loading call filled, as it was before; where it is; and what filled it.
        self._filled: list[tuple[Piece, Reached, dict[Any, Any]]] = []
        self._kept: Snapshot | None = None
        self._imported: set[str] = set()

    def before_running(self, snapshot: Snapshot) -> None:
        self._imported = set(sys.modules)
        places = [Reached(*link, step) for _, step, values in self._filled for link in values.items()]
        roots = [(each.path(), each.thing) for each in places]
        self._kept = Snapshot(roots, snapshot.owners, short_of=(torch.nn.Module, *_CODE))

    def keep(self, snapshot: Snapshot, changed: dict[Piece, Reached]) -> bool:
        """Returns whether the run loaded something. If so, the places that it filled will not be put back."""
        own = [piece for piece, step in changed.items() if piece.facet.refers and _is_the_users(step, snapshot)]
        filled = {piece: values for piece in own if (values := _fillings(piece))}
        if not any(self._is_loaded(value, snapshot) for values in filled.values() for value in values.values()):
            return False
        for piece, values in filled.items():
            self._filled.append((replace(piece), changed[piece], values))
            piece.saved = piece.saved | values if type(piece.saved) is dict else list(values.values())
        return True

    def _is_loaded(self, value: Any, snapshot: Snapshot) -> bool:
        """Whether it holds a model that is all new, or is code that has registered itself as it was imported."""
        if issubclass(type(value), _CODE):
            return value.__module__ in sys.modules and value.__module__ not in self._imported
        modules = Snapshot([("", value)], snapshot.owners, short_of=_CODE).instances(torch.nn.Module)
        return bool(modules) and not any(id(each) in snapshot.reached for each in modules)

    def changed_again(self) -> list[str]:
        """Names what was kept, but turns out to be state that every call advances, as a KV cache is."""
        steps = []
        for piece, step, values in self._filled:
            now = piece.facet.read(piece.owner)
            if type(now) is dict:
                steps += [Reached(key, value, step) for key, value in values.items() if now.get(key) is not value]
            elif not piece.facet.is_same(now, values.values()):
                steps.append(step)
        if self._kept:
            steps += self._kept.changed().values()
        return [step.path() for step in steps]

    def unload(self) -> None:
        while self._filled:
            piece, _, _ = self._filled.pop()
            piece.put_back()


def _fillings(piece: Piece) -> dict[Any, Any]:
    """Returns what now stands in the places that were empty, by name or by position."""
    now = piece.facet.read(piece.owner)
    if type(now) is dict:
        return {key: value for key, value in now.items() if _is_empty(piece.saved.get(key)) and not _is_empty(value)}
    return {} if piece.saved else dict(enumerate(now))


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) in (dict, list, tuple) and not value)


def _is_the_users(step: Reached, snapshot: Snapshot) -> bool:
    """Whether a place is outside all models, optimisers and libraries' caches, where hooks and state are new too."""
    for kind in (type(each.thing) for each in step.lineage()):
        if issubclass(kind, torch.nn.Module | torch.optim.Optimizer | torch.Tensor):
            return False
        is_pythons = kind.__module__.partition(".")[0] in sys.stdlib_module_names
        if not (is_pythons or snapshot.owners.is_users_class(kind)):
            return False
    return True
