"""For each kind of object, the holders of its state. They lead on to the objects that it refers to."""

import array
import gc
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch

from fprev_backends.torch_tracing import undo_holders as holders
from fprev_backends.torch_tracing.undo_holders import Holder
from fprev_backends.torch_tracing.undo_owners import Owners
from fprev_backends.torch_tracing.undo_tensors import tensor_holders

Reader = Callable[[Any], Sequence[Holder]]

_CACHED_FUNCTION = type(cache(len))
#: The attributes by which each kind of wrapper leads to what it wraps.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    partial: ("func", "args", "keywords"),
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    np.random.Generator: ("bit_generator",),
}
_CONTAINERS: dict[type, type[Holder]] = {
    dict: holders.Entries,
    list: holders.Items,
    deque: holders.Items,
    set: holders.Members,
}


def _assign_all(owner: Any, state: Any) -> None:
    owner[:] = state


#: How to get and to put each kind of native state.
_NATIVE: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    torch.Generator: (
        lambda it: it.get_state().tolist(),
        lambda it, state: it.set_state(torch.tensor(state, dtype=torch.uint8, device="cpu")),
    ),
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (lambda it: it.get_state(legacy=False), np.random.RandomState.set_state),
    np.random.BitGenerator: (lambda it: it.state, lambda it, state: setattr(it, "state", state)),
    bytearray: (bytes, _assign_all),
    array.array: (lambda it: it[:], _assign_all),
}


class Links(Holder):
    """References that are followed, and never put back."""

    def __init__(self, owner: Any, parts: Iterable[tuple[Any, Any]]) -> None:
        self.owner = owner
        self.saved = list(parts)

    def is_changed(self) -> bool:
        return False

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return self.saved  # type: ignore[no-any-return]


def readers_of(kind: type, owners: Owners) -> list[Reader]:
    """How to read an object of this class. With no readers, it is left alone."""
    if issubclass(kind, torch.nn.parameter.UninitializedTensorMixin):
        return []
    if issubclass(kind, torch.nn.modules.lazy.LazyModuleMixin):
        return [partial(_lazy_module, _attribute_names(kind))]
    if issubclass(kind, random.SystemRandom):
        return []
    if kind is FunctionType:
        return [partial(_function, owners)]
    if issubclass(kind, type):
        return [partial(_class, owners)]
    is_entered = owners.is_entered(kind)
    if hasattr(kind, "__next__") and not owners.is_users_class(kind):
        return [_position] if is_entered or kind.__module__ in ("builtins", "itertools") else []
    readers = [reader for base, reader in _READERS.items() if issubclass(kind, base)]
    if is_entered:
        names = _attribute_names(kind)
        readers.insert(0, lambda it: [holders.Attributes(it, names)])
    return readers


def _attribute_names(kind: type) -> list[str]:
    with_slots = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    slots = [name for each in with_slots for name, it in each.items() if isinstance(it, MemberDescriptorType)]
    has_dict = any("__dict__" in vars(base) for base in kind.__mro__)
    return ["__class__", "__dict__", *slots] if has_dict else ["__class__", *slots]


def _lazy_module(names: list[str], module: Any) -> list[Holder]:
    """It makes its weights once, in its first call, and is left alone until then."""
    if "_initialize_hook" in vars(module):
        return [Links(module, vars(module).get("_modules", {}).items())]
    return [holders.Attributes(module, names)]


def _position(iterator: Any) -> list[Holder]:
    return [holders.Position(iterator)]


def _class(owners: Owners, kind: type) -> list[Holder]:
    if not owners.is_users_class(kind):
        return []
    methods = [(name, it) for name, it in vars(kind).items() if isinstance(it, FunctionType)]
    return [holders.ClassAttributes(kind, ()), Links(kind, [*methods, *enumerate(kind.__bases__)])]


def _function(owners: Owners, function: FunctionType) -> list[Holder]:
    cells = list(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    enclosed = list(_contents(cells))
    if not owners.is_users_namespace(function.__globals__):
        # A library's wrapper leads to the user's things, but its own lists and dicts are its own.
        return [Links(function, ((name, each) for name, it in enclosed for each in _unpacked(it)))]
    names = _names_in(function.__code__)
    own = holders.Attributes(function, ("__dict__", "__defaults__", "__kwdefaults__"))
    namespaces = _namespaces(owners, function, names, [it for _, it in enclosed])
    return [Links(function, cells), own, *(holders.Globals(each, names) for each in namespaces)]


def _contents(cells: Iterable[tuple[str, CellType]]) -> Iterator[tuple[str, Any]]:
    for name, cell in cells:
        with suppress(ValueError):  # it is not bound yet
            yield name, cell.cell_contents


def _unpacked(value: Any) -> list[Any]:
    if issubclass(type(value), dict):
        return list(dict.values(value))
    return list(value) if type(value) in _CONTAINERS else [value]


def _names_in(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each)]
    return [name for name in dict.fromkeys([*code.co_names, *inner]) if not name.startswith("__")]


def _namespaces(owners: Owners, function: FunctionType, names: list[str], enclosed: list[Any]) -> list[dict[str, Any]]:
    """The function's globals, and those of each module of the user's that it names or imports."""
    found = {id(function.__globals__): function.__globals__}
    waiting = [*enclosed, *map(function.__globals__.get, names), *map(sys.modules.get, names)]
    while waiting:
        if type(module := waiting.pop()) is not ModuleType:
            continue
        namespace = vars(module)
        if id(namespace) not in found and owners.is_users_namespace(namespace):
            found[id(namespace)] = namespace
            waiting += map(namespace.get, names)
    return list(found.values())


def _cached_function(function: Any) -> list[Holder]:
    """Its results are kept by Python, and may be changed by whoever gets them."""
    return [Links(function, (("", each) for it in gc.get_referents(function) for each in _unpacked(it)))]


def _scripted_module(module: Any) -> list[Holder]:
    """TorchScript keeps a module's attributes natively."""
    if "_c" not in vars(module):
        return []
    tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    mode = holders.Native(module, lambda it: getattr(it, "training", None), lambda it, on: setattr(it, "training", on))
    return [mode, Links(module, [*tensors, *module.named_children()])]


def _graph_node(node: Any) -> list[Holder]:
    """A backward pass gives gradients to the leaves."""
    return [Links(node, [("", getattr(node, "variable", None)), *(("", each) for each, _ in node.next_functions)])]


def _array(values: Any) -> list[Holder]:
    if values.dtype == object:
        return [Links(values, enumerate(values.flat))]
    return [Links(values, [("", values.base)])]


def _wrapper(names: tuple[str, ...], wrapper: Any) -> list[Holder]:
    return [Links(wrapper, ((name, getattr(wrapper, name, None)) for name in names))]


def _one(make: Callable[..., Holder], *arguments: Any) -> Reader:
    return lambda it: [make(it, *arguments)]


_READERS: dict[type, Reader] = {
    **{kind: _one(holder) for kind, holder in _CONTAINERS.items()},
    **{kind: _one(holders.Native, *access) for kind, access in _NATIVE.items()},
    **{kind: partial(_wrapper, names) for kind, names in _WRAPPERS.items()},
    tuple: lambda it: [Links(it, enumerate(tuple.__iter__(it)))],
    frozenset: lambda it: [Links(it, enumerate(frozenset.__iter__(it)))],
    MappingProxyType: lambda it: [Links(it, (("", each) for each in gc.get_referents(it)))],
    CellType: _one(holders.Attributes, ("cell_contents",)),
    _CACHED_FUNCTION: _cached_function,
    np.ndarray: _array,
    torch.Tensor: tensor_holders,
    torch.jit.ScriptModule: _scripted_module,
    torch.autograd.graph.Node: _graph_node,
}
