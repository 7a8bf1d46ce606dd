"""A model that a function loads on its first call stays loaded, with whatever else that call set up beside it.

Putting it back would load it again for every run, and give each side other weights if they are drawn at random.
"""

import sys
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch

from fprev_backends.torch_tracing.undo_holders import Bindings, Holder
from fprev_backends.torch_tracing.undo_snapshot import Reached, Snapshot

_CODE = (FunctionType, type)


@dataclass(frozen=True)
class _Filling:
    """The places of one holder that were empty, and that a loading call filled."""

    holder: Holder
    step: Reached
    before: Any
    values: dict[Any, Any]

    def places(self) -> list[Reached]:
        return [Reached(value, key, self.step) for key, value in self.values.items()]

    def replaced(self) -> list[Reached]:
        if not isinstance(self.holder, Bindings):
            return [self.step] if self.holder.is_changed() else []
        now = self.holder.read()
        return [each for each in self.places() if now.get(each.key) is not each.thing]


class Loadings:
    """What first calls have loaded, and whether later calls leave it be."""

    def __init__(self) -> None:
        self._fillings: list[_Filling] = []
        self._kept: Snapshot | None = None
        self._imported: set[str] = set()

    def before_running(self, snapshot: Snapshot) -> None:
        self._imported = set(sys.modules)
        roots = [(each.path(), each.thing) for filling in self._fillings for each in filling.places()]
        self._kept = Snapshot(roots, snapshot.owners, short_of=(torch.nn.Module, *_CODE))

    def keep(self, snapshot: Snapshot, changed: list[tuple[Holder, Reached]]) -> bool:
        """If the run loaded something, the places that it filled will not be put back."""
        own = [(holder, step) for holder, step in changed if _is_in_the_users_hands(step, snapshot)]
        fillings = [_Filling(holder, step, holder.saved, holder.fillings()) for holder, step in own]
        fillings = [each for each in fillings if each.values]
        if not any(self._is_loaded(value, snapshot) for each in fillings for value in each.values.values()):
            return False
        for each in fillings:
            each.holder.saved = each.holder.with_fillings()
        self._fillings += fillings
        return True

    def _is_loaded(self, value: Any, snapshot: Snapshot) -> bool:
        """Whether it holds a model that is all new, or is code that has registered itself as it was imported."""
        if issubclass(type(value), _CODE):
            return value.__module__ in sys.modules and value.__module__ not in self._imported
        modules = Snapshot([("", value)], snapshot.owners, short_of=_CODE).instances(torch.nn.Module)
        return bool(modules) and not any(id(each) in snapshot.reached for each in modules)

    def changed_again(self) -> list[str]:
        """What was kept, but turns out to be state that every call advances, as a KV cache is."""
        steps = [each for filling in self._fillings for each in filling.replaced()]
        steps += [step for _, step in self._kept.changed()] if self._kept else []
        return [each.path() for each in steps]

    def unload(self) -> None:
        while self._fillings:
            filling = self._fillings.pop()
            filling.holder.write(filling.before)


def _is_in_the_users_hands(step: Reached, snapshot: Snapshot) -> bool:
    """False inside a model, an optimiser or a library's cache, where new hooks and new state fill empty places too."""
    for kind in (type(each.thing) for each in step.lineage()):
        if issubclass(kind, torch.nn.Module | torch.optim.Optimizer | torch.Tensor):
            return False
        is_pythons = kind.__module__.partition(".")[0] in sys.stdlib_module_names
        if not (is_pythons or snapshot.owners.is_users_class(kind)):
            return False
    return True
