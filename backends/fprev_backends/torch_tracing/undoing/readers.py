"""For each kind of object, how to find the pieces of its state, and the objects that it refers to."""

import array
import gc
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Iterable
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

from fprev_backends.torch_tracing.undoing import facets
from fprev_backends.torch_tracing.undoing.facets import Facet, Found, Link, Reader, are_equal
from fprev_backends.torch_tracing.undoing.owners import Owners
from fprev_backends.torch_tracing.undoing.tensor_facets import read_tensor

_CELL = facets.attributes("cell_contents")
_FUNCTION = facets.attributes("__dict__", "__defaults__", "__kwdefaults__")
_SCRIPTED_MODE = Facet(lambda it: getattr(it, "training", None), lambda it, mode: setattr(it, "training", mode))


def readers_of(kind: type, owners: Owners) -> list[Reader]:
    """Returns the readers of an object of this class. With none, it is left alone."""
    if issubclass(kind, torch.nn.parameter.UninitializedTensorMixin | random.SystemRandom):
        return []
    if issubclass(kind, torch.nn.modules.lazy.LazyModuleMixin):
        return [_read_lazy_module]
    if kind is FunctionType:
        return [partial(_read_function, owners)]
    if issubclass(kind, type):
        return [partial(_read_class, owners)]
    is_entered = owners.is_entered(kind)
    if hasattr(kind, "__next__") and not owners.is_users_class(kind):
        return [_read_iterator] if is_entered or kind.__module__ in ("builtins", "itertools") else []
    bases = [base for base in _READERS if issubclass(kind, base)]
    if OrderedDict in bases:
        bases.remove(dict)  # whose methods know nothing of its order
    readers = [_READERS[base] for base in bases]
    return [_own_attributes(kind), *readers] if is_entered else readers


def _own_attributes(kind: type) -> Facet:
    names = ["__class__"]
    if any("__dict__" in vars(base) for base in kind.__mro__):
        names.append("__dict__")
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            names += [name for name, value in vars(base).items() if isinstance(value, MemberDescriptorType)]
    return facets.attributes(*names)


def _unnamed(things: Iterable[Any]) -> list[Link]:
    return [("", each) for each in things]


def _read_lazy_module(module: Any) -> Found:
    """Leaves a lazy module alone until its first call, in which it makes its weights once."""
    if "_initialize_hook" in vars(module):
        return list(vars(module).get("_modules", {}).items())
    return _own_attributes(type(module))(module)


def _read_iterator(iterator: Any) -> Found:
    _, held = facets.POSITION.read(iterator)
    return *facets.POSITION(iterator), *_unnamed(each for each in held if hasattr(type(each), "__next__"))


def _read_class(owners: Owners, kind: type) -> Found:
    if owners.is_users_class(kind):
        yield from facets.CLASS_ATTRIBUTES(kind)
        yield from ((name, value) for name, value in vars(kind).items() if isinstance(value, FunctionType))
        yield from enumerate(kind.__bases__)


def _read_function(owners: Owners, function: FunctionType) -> Found:
    cells = list(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    enclosed = {name: value for name, cell in cells for value in _CELL.read(cell).values()}
    if not owners.is_users_namespace(function.__globals__):
        # A library's wrapper leads to the user's things, but its own lists and dicts are its own.
        yield from ((name, each) for name, value in enclosed.items() for each in _unpacked(value))
        return
    yield from cells
    yield from _FUNCTION(function)
    names = _names_in(function.__code__)
    for namespace in _namespaces(owners, function, names, enclosed.values()):
        yield from facets.global_names(names)(namespace)


def _unpacked(value: Any) -> list[Any]:
    if issubclass(type(value), dict):
        return list(dict.values(value))
    return list(value) if type(value) in (list, deque, set) else [value]


def _names_in(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each)]
    return [name for name in dict.fromkeys([*code.co_names, *inner]) if not name.startswith("__")]


def _namespaces(owners: Owners, function: FunctionType, names: list[str], enclosed: Iterable[Any]) -> Iterable[Any]:
    """Returns the function's globals, and those of each module of the user's that it names or imports."""
    found = {id(function.__globals__): function.__globals__}
    waiting = [*enclosed, *map(function.__globals__.get, names), *map(sys.modules.get, names)]
    while waiting:
        module = waiting.pop()
        if type(module) is ModuleType and id(vars(module)) not in found and owners.is_users_namespace(vars(module)):
            found[id(vars(module))] = vars(module)
            waiting += map(vars(module).get, names)
    return found.values()


def _read_scripted_module(module: Any) -> Found:
    """Finds the attributes that TorchScript keeps natively."""
    if "_c" in vars(module):
        yield from _SCRIPTED_MODE(module)
        yield from module.named_parameters(recurse=False)
        yield from module.named_buffers(recurse=False)
        yield from module.named_children()


def _read_graph_node(node: Any) -> Found:
    """Follows autograd's graph to the leaves, to which a backward pass gives gradients."""
    return _unnamed([getattr(node, "variable", None), *(each for each, _ in node.next_functions)])


def _wrapper(*names: str) -> Reader:
    """Returns the reader of an object that has no state, and leads to what it wraps by these attributes."""
    return lambda wrapper: [(name, getattr(wrapper, name, None)) for name in names]


def _assign_all(owner: Any, state: Any) -> None:
    owner[:] = state


_READERS: dict[type, Reader] = {
    **{base: facets.entries(base) for base in (dict, OrderedDict)},
    **{base: facets.items(base) for base in (list, deque, set)},
    tuple: lambda it: enumerate(tuple.__iter__(it)),
    frozenset: lambda it: enumerate(frozenset.__iter__(it)),
    MappingProxyType: lambda it: _unnamed(gc.get_referents(it)),
    bytearray: Facet(bytes, _assign_all),
    array.array: Facet(lambda it: it[:], _assign_all),
    CellType: _CELL,
    partial: _wrapper("func", "args", "keywords"),
    MethodType: _wrapper("__self__", "__func__"),
    BuiltinMethodType: _wrapper("__self__"),
    staticmethod: _wrapper("__func__"),
    classmethod: _wrapper("__func__"),
    property: _wrapper("fget", "fset"),
    cached_property: _wrapper("func"),
    # Python keeps a cached function's results, and whoever gets them may change them.
    type(cache(len)): lambda it: _unnamed(each for held in gc.get_referents(it) for each in _unpacked(held)),
    random.Random: Facet(random.Random.getstate, random.Random.setstate),
    np.random.RandomState: Facet(lambda it: it.get_state(legacy=False), np.random.RandomState.set_state, are_equal),
    np.random.BitGenerator: Facet(lambda it: it.state, lambda it, state: setattr(it, "state", state), are_equal),
    np.random.Generator: _wrapper("bit_generator"),
    np.ndarray: lambda it: enumerate(it.flat) if it.dtype == object else _unnamed([it.base]),
    torch.Generator: Facet(torch.Generator.get_state, torch.Generator.set_state, torch.equal),
    torch.Tensor: read_tensor,
    torch.jit.ScriptModule: _read_scripted_module,
    torch.autograd.graph.Node: _read_graph_node,
}
