"""Puts back what a run changes outside itself, checks that, and says what could not be put back.

Before each run there is a snapshot of all that can be reached from the function, and from every live module and
optimiser. Afterwards, whatever differs from the snapshot is written back. So the run need not be watched.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from fprev.targets import FprevError
from fprev_backends.torch_tracing.undo_copies import Copies
from fprev_backends.torch_tracing.undo_holders import Holder
from fprev_backends.torch_tracing.undo_loading import Loadings
from fprev_backends.torch_tracing.undo_owners import Owners
from fprev_backends.torch_tracing.undo_roots import Census, global_hooks
from fprev_backends.torch_tracing.undo_snapshot import Reached, Snapshot, has_bytes
from fprev_backends.torch_tracing.undo_switches import switch_state, switched
from fprev_backends.torch_tracing.undo_tensors import Gradient

__all__ = ["Undo", "switch_state", "switched"]

_MOST_NAMED = 3
_MOST_ROUNDS = 3
_KEEPS_CHANGING = "it keeps changing, as if a thread were still at work"


class Undo:
    """It lasts from run to run, so that each tensor is copied once."""

    def __init__(self) -> None:
        self._functions: list[Callable[[], Any]] = []
        self._census = Census()
        self._copies = Copies()
        self._loadings = Loadings()
        self._snapshot: Snapshot | None = None
        #: Leaves of autograd and storages that only a watched call has shown. The storages are this run's.
        self._leaves = WeakIdKeyDictionary()
        self._storages = WeakIdKeyDictionary()

    def before_running(self, function: Callable[[], Any]) -> None:
        # An earlier function may be inside this one, behind an object that is not entered.
        if not any(function is each for each in self._functions):
            self._functions.append(function)
        with _unobserved(), _without_collections():
            owners = Owners(self._functions)
            functions = [("", each) for each in (function, *self._functions)]
            leaves = [("a tensor", each) for each in self._leaves]
            self._snapshot = Snapshot([*functions, *global_hooks(), *self._census.roots(), *leaves], owners)
            for memory in self._snapshot.memories():
                self._copies.add(memory)
            self._loadings.before_running(self._snapshot)

    def before_reading(self, tensor: Any) -> None:
        """Notes the gradient of a tensor that the snapshot did not reach."""
        if not (self._snapshot and tensor.requires_grad and tensor.is_leaf):
            return
        if id(tensor) not in self._snapshot.reached and tensor not in self._leaves:
            self._leaves[tensor] = None
            self._snapshot.holders.append((Gradient(tensor), Reached(tensor, "a tensor's gradient", None)))

    def before_writing(self, tensor: Any) -> None:
        """Copies a tensor that the snapshot did not reach."""
        storage = tensor.untyped_storage()
        if storage not in self._copies and has_bytes(storage):
            with _unobserved():
                self._copies.add(storage)
            self._storages[storage] = None

    def restore(self) -> None:
        """:raises FprevError: if something stays changed. All else has then been put back."""
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is None:
            return
        with _unobserved(), _without_collections():
            self._spare_new_models(snapshot)
            changed = snapshot.changed()
            unsteady = [] if self._loadings.keep(snapshot, changed) else self._loadings.changed_again()
            failures = self._put_back_bytes(snapshot) + _put_back(snapshot, changed)
        if failures:
            raise FprevError(f"it changed what fprev could not put back: {_listed(failures)}")
        if unsteady:
            self._loadings.unload()
            raise FprevError(
                f"its first call loads a model and also sets {_listed(unsteady)}, which later calls change again; "
                "load the model before the run"
            )

    def _spare_new_models(self, snapshot: Snapshot) -> None:
        """What a run writes into weights that it has just read from a file is a part of loading them."""
        if self._storages:
            new = [(name, each) for name, each in self._census.roots() if id(each) not in snapshot.reached]
            for memory in Snapshot(new, snapshot.owners).memories():
                if memory in self._storages:
                    self._copies.forget(memory)
        self._storages.clear()

    def _put_back_bytes(self, snapshot: Snapshot) -> list[str]:
        failures = []
        for memory in self._copies.changed():
            why = _attempt(partial(self._copies.put_back, memory))
            if self._copies.is_changed(memory):
                step = snapshot.reached.get(id(memory))
                failures.append(f"the elements of {step.path() if step else 'a tensor'} ({why})")
        return failures


def _put_back(snapshot: Snapshot, changed: list[tuple[Holder, Reached]]) -> list[str]:
    """One piece may wait for another, as a gradient does for its parameter's dtype. So there are a few rounds."""
    reasons: dict[Holder, str] = {}
    for _ in range(_MOST_ROUNDS):
        if not changed:
            break
        for holder, _step in changed:
            reasons[holder] = _attempt(partial(holder.write, holder.saved))
        changed = snapshot.changed()
    return [f"{step.path()} ({reasons.get(holder, _KEEPS_CHANGING)})" for holder, step in changed]


def _attempt(write: Callable[[], None]) -> str:
    """Returns the reason to give, should the check find that the write did not hold."""
    try:
        write()
    except Exception as error:
        return " ".join(str(error).split())
    return _KEEPS_CHANGING


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - _MOST_NAMED
    return "; ".join(names[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")


@contextmanager
def _unobserved() -> Iterator[None]:
    """No subclass of a tensor, and no mode of the user's, sees what is done here."""
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        yield


@contextmanager
def _without_collections() -> Iterator[None]:
    """A snapshot's many small objects would set off collections, which take longer than it does."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
