"""What a run may get at in ways that cannot be followed from its function: any live model, and the global hooks."""

import gc
import sys
import weakref
from itertools import compress
from typing import Any

import torch

#: torch.compile makes modules of these, for its caches.
_COMPILERS = ("torch.fx.", "torch._")
_BASES = torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler


def subclasses(base: type) -> set[type]:
    found = {base}
    waiting = [base]
    while waiting:
        new: set[type] = set(type.__subclasses__(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def global_hooks() -> list[tuple[str, Any]]:
    names = vars(torch.nn.modules.module) | vars(sys.modules[torch.optim.Optimizer.__module__])
    return [(name, it) for name, it in names.items() if name.startswith("_global_") and isinstance(it, dict)]


class Census:
    """Every live module, optimiser and scheduler."""

    def __init__(self) -> None:
        self._references: dict[int, int] = {}
        self._found: list[weakref.ref[Any]] = []

    def roots(self) -> list[tuple[str, Any]]:
        kinds = {it for base in _BASES for it in subclasses(base) if not str(it.__module__).startswith(_COMPILERS)}
        # Looking at every object takes 50 ms. An instance refers to its class, so a new one shows in these counts.
        references = {id(each): sys.getrefcount(each) for each in kinds}
        if references != self._references:
            everything = gc.get_objects()
            are_wanted = map(references.__contains__, map(id, map(type, everything)))
            self._found = list(map(weakref.ref, compress(everything, are_wanted)))
            self._references = references
        alive = [each() for each in self._found]
        return [(type(each).__name__, each) for each in alive if each is not None]
