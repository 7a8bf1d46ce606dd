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
from fprev_backends.torch_tracing.undoing.byte_copies import Copies
from fprev_backends.torch_tracing.undoing.facets import Piece
from fprev_backends.torch_tracing.undoing.first_calls import FirstCalls
from fprev_backends.torch_tracing.undoing.owners import LiveModels, Owners, global_hooks
from fprev_backends.torch_tracing.undoing.snapshot import Reached, Snapshot, has_bytes
from fprev_backends.torch_tracing.undoing.tensor_facets import GRADIENT

#: An error is one line.
_MOST_NAMED = 3
#: One piece may wait for another, as a gradient does for its parameter's dtype.
_MOST_ROUNDS = 3
_KEEPS_CHANGING = "it keeps changing, as if a thread were still at work"


class Undo:
    """Undoes one run after another. It lasts from run to run, so that each tensor is copied once."""

    def __init__(self) -> None:
        self._functions: list[Callable[[], Any]] = []
        self._models = LiveModels()
        self._copies = Copies()
        self._first_calls = FirstCalls()
        self._snapshot: Snapshot | None = None
        #: Leaves of autograd and storages that only a watched call has shown. The storages are this run's.
        self._leaves = WeakIdKeyDictionary()
        self._storages = WeakIdKeyDictionary()

    def before_running(self, function: Callable[[], Any]) -> None:
        # An earlier function may be inside this one, behind an object that is not entered.
        if not any(function is each for each in self._functions):
            self._functions.append(function)
        with _unobserved():
            owners = Owners(self._functions)
            functions = [("", each) for each in (function, *self._functions)]
            leaves = [("a tensor", each) for each in self._leaves]
            self._snapshot = Snapshot([*functions, *global_hooks(), *self._models.roots(), *leaves], owners)
            for memory in self._snapshot.memories():
                self._copies.add(memory)
            self._first_calls.before_running(self._snapshot)

    def before_reading(self, tensor: Any) -> None:
        """Notes the gradient of a tensor that the snapshot did not reach."""
        if not (self._snapshot and tensor.requires_grad and tensor.is_leaf):
            return
        if id(tensor) not in self._snapshot.reached and tensor not in self._leaves:
            self._leaves[tensor] = None
            gradient = Piece(GRADIENT, tensor, GRADIENT.read(tensor))
            self._snapshot.pieces[gradient] = Reached("a tensor's gradient", tensor, None)

    def before_writing(self, tensor: Any) -> None:
        """Copies a tensor that the snapshot did not reach."""
        storage = tensor.untyped_storage()
        if storage not in self._copies and has_bytes(storage):
            with _unobserved():
                self._copies.add(storage)
            self._storages[storage] = None

    def restore(self) -> None:
        """Puts back all that it can, and raises an ``FprevError`` that names the rest."""
        snapshot = self._snapshot
        self._snapshot = None
        if snapshot is None:
            return
        with _unobserved():
            self._spare_new_models(snapshot)
            changed = snapshot.changed()
            unsteady = [] if self._first_calls.keep(snapshot, changed) else self._first_calls.changed_again()
            failures = self._put_back_bytes(snapshot) + _put_back(snapshot, changed)
        if failures:
            raise FprevError(f"it changed what fprev could not put back: {_listed(failures)}")
        if unsteady:
            self._first_calls.unload()
            raise FprevError(
                f"its first call loads a model and also sets {_listed(unsteady)}, which later calls change again; "
                "load the model before the run"
            )

    def _spare_new_models(self, snapshot: Snapshot) -> None:
        """Keeps what a run wrote into weights that it had just read from a file, which is a part of loading them."""
        if self._storages:
            new = [(name, each) for name, each in self._models.roots() if id(each) not in snapshot.reached]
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


def _put_back(snapshot: Snapshot, changed: dict[Piece, Reached]) -> list[str]:
    """Returns what stays changed, each with its reason."""
    reasons: dict[Piece, str] = {}
    for _ in range(_MOST_ROUNDS):
        if not changed:
            break
        reasons |= {piece: _attempt(piece.put_back) for piece in changed}
        changed = snapshot.changed()
    return [f"{step.path()} ({reasons.get(piece, _KEEPS_CHANGING)})" for piece, step in changed.items()]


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
    """Hides the work from subclasses of tensors and the user's modes; and from the collector, which would double it."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            yield
    finally:
        if was_collecting:
            gc.enable()
