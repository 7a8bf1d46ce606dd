"""Whose state is put back: the user's, every live model's, and that of what libraries of models hand out."""

import gc
import sys
import sysconfig
import weakref
from collections.abc import Mapping
from functools import cache, partial
from itertools import chain, compress
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import torch

_NEVER_THE_USERS = {"fprev", "fprev_backends", "torch", "transformers"}
#: The rest of PyTorch is compilers, profilers and process groups, whose state is half native.
_OF_TORCH = ("torch.nn.", "torch.optim.", "torch.amp.", "torch.ao.", "torch.distributions.", "torch.utils.data.")
#: An object of these stands for something outside the process's memory, or is shared between threads.
_OUTWARD = {"logging", "threading", "_io", "io", "queue", "socket", "asyncio", "concurrent", "multiprocessing"}
_RECORDS = {"types.SimpleNamespace", "argparse.Namespace", "collections.UserDict", "collections.UserList"}
#: torch.compile makes modules of these packages, for its caches.
_COMPILERS = ("torch.fx.", "torch._")
_PARTS_OF_MODELS = torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler


def _subclasses(*bases: type) -> set[type]:
    """Returns the bases, and all that derive from them."""
    children: set[type] = set(chain.from_iterable(map(type.__subclasses__, bases)))
    return {*bases, *_subclasses(*children)} if bases else set()


def _package(module: object) -> str:
    return str(module).partition(".")[0]


@cache
def _is_installed(package: str, file: str | None) -> bool:
    if file is None:
        return package in sys.stdlib_module_names
    path = Path(file)
    return path.is_relative_to(sysconfig.get_path("stdlib")) or bool({"site-packages", "dist-packages"} & {*path.parts})


def _unwrapped(function: Any) -> Any:
    if isinstance(function, partial):
        return _unwrapped(function.func)
    if isinstance(function, MethodType):
        return _unwrapped(function.__func__)
    if isinstance(function, FunctionType) and "__wrapped__" in vars(function):
        return _unwrapped(vars(function)["__wrapped__"])
    return function


class Owners:
    """Tells whose a class or a namespace is. The user's is what is not installed, and each run function's package."""

    def __init__(self, functions: list[Any]) -> None:
        innermost = map(_unwrapped, functions)
        names = [each.__globals__.get("__name__") for each in innermost if isinstance(each, FunctionType)]
        self._own = set(map(_package, names)) - sys.stdlib_module_names
        with_modules = {_package(each.__module__) for each in _subclasses(torch.nn.Module)}
        #: Libraries of models, such as Transformers, Diffusers and PEFT. PyTorch is taken part by part.
        self._of_models = with_modules - {"torch", "fprev", "fprev_backends", *sys.stdlib_module_names}

    def is_users_namespace(self, namespace: Mapping[str, Any]) -> bool:
        package = _package(namespace.get("__name__"))
        if package in _NEVER_THE_USERS:
            return False
        return package in self._own or not _is_installed(package, namespace.get("__file__"))

    def is_users_class(self, kind: type) -> bool:
        package = _package(kind.__module__)
        return self.is_users_namespace(getattr(sys.modules.get(package), "__dict__", {"__name__": package}))

    def is_entered(self, kind: type) -> bool:
        """Whether the attributes of its instances are put back."""
        if issubclass(kind, torch.nn.Module | torch.Tensor):
            return True
        if any(_package(base.__module__) in _OUTWARD for base in kind.__mro__):
            return False
        return any(map(self._is_handed_out, kind.__mro__))

    def _is_handed_out(self, kind: type) -> bool:
        module = str(kind.__module__)
        if module.startswith(_OF_TORCH) or f"{module}.{kind.__name__}" in _RECORDS:
            return True
        return _package(module) in self._of_models or self.is_users_class(kind)


class LiveModels:
    """What a run may get at in ways that cannot be followed from its function."""

    def __init__(self) -> None:
        self._references: dict[int, int] = {}
        self._found: list[weakref.ref[Any]] = []

    def roots(self) -> list[tuple[str, Any]]:
        """Returns every live module, optimiser and scheduler, under the name of its class."""
        kinds = [kind for kind in _subclasses(*_PARTS_OF_MODELS) if not str(kind.__module__).startswith(_COMPILERS)]
        # Looking at every object takes 50 ms. An instance refers to its class, so a new one shows in these counts.
        references = {id(kind): sys.getrefcount(kind) for kind in kinds}
        if references != self._references:
            everything = gc.get_objects()
            are_wanted = map(references.__contains__, map(id, map(type, everything)))
            self._found = list(map(weakref.ref, compress(everything, are_wanted)))
            self._references = references
        alive = [reference() for reference in self._found]
        return [(type(each).__name__, each) for each in alive if each is not None]


def global_hooks() -> list[tuple[str, Any]]:
    """Returns the tables of the hooks that act on all modules, or on all optimisers."""
    names = vars(torch.nn.modules.module) | vars(sys.modules[torch.optim.Optimizer.__module__])
    return [(name, table) for name, table in names.items() if name.startswith("_global_") and isinstance(table, dict)]
