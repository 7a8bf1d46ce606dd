"""Whose state is put back: the user's, and that of the objects that libraries of models hand to the user."""

import sys
import sysconfig
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import torch

from fprev_backends.torch_tracing.undo_roots import subclasses

_NEVER_THE_USERS = {"fprev", "fprev_backends", "torch", "transformers"}
#: The rest of PyTorch is compilers, profilers and process groups, whose state is half native.
_OF_TORCH = ("torch.nn.", "torch.optim.", "torch.amp.", "torch.ao.", "torch.distributions.", "torch.utils.data.")
#: An object of these stands for something outside the process's memory, or is shared between threads.
_OUTWARD = {"logging", "threading", "_io", "io", "queue", "socket", "asyncio", "concurrent", "multiprocessing"}
_RECORDS = {"types.SimpleNamespace", "argparse.Namespace", "collections.UserDict", "collections.UserList"}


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
    """The user's code is what is not installed, and the package of each function that is run."""

    def __init__(self, functions: list[Any]) -> None:
        innermost = map(_unwrapped, functions)
        names = [each.__globals__.get("__name__") for each in innermost if isinstance(each, FunctionType)]
        self._own = set(map(_package, names)) - sys.stdlib_module_names
        with_modules = {_package(each.__module__) for each in subclasses(torch.nn.Module)}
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
