"""The library that a user's function really runs, which need not be the one whose arrays it takes."""

import gc
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

from fprev.targets.protocol import Target

#: These hold arrays or settings for the others, and add nothing up.
_HELPERS = {"numpy", "ml_dtypes", "threadpoolctl", "fprev", "fprev_backends", "pytest", "_pytest"}
_NAMES = {"onnxruntime": "ONNX Runtime", "scipy": "SciPy", "torch": "PyTorch", "jax": "JAX", "cupy": "CuPy"}
#: The first call may import modules that take no part in the sum.
_WATCHED_CALL = 2


class Watched:
    """A target, one of whose calls runs under Python's profiling hook."""

    def __init__(self, target: Target, own_package: str) -> None:
        self._target = target
        self._own_package = own_package
        self._calls = 0
        self._called: dict[str, None] = {}
        self.write = target.write
        self.scatter = target.scatter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def call(self) -> Any:
        self._calls += 1
        if self._calls != _WATCHED_CALL or sys.getprofile():
            return self._target.call()
        # A collection would call into JAX, whenever that is loaded.
        was_collecting = gc.isenabled()
        gc.disable()
        sys.setprofile(self._note)
        try:
            result = self._target.call()
        finally:
            sys.setprofile(None)
            if was_collecting:
                gc.enable()
        # A target that holds settings refuses a library which they do not reach.
        if seen_to_run := getattr(self._target, "seen_to_run", None):
            seen_to_run(self._called)
        return result

    def _note(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            owner = getattr(function, "__self__", None)
            module = getattr(function, "__module__", None) or type(owner).__module__
            caller = frame
        elif event == "call" and frame.f_back:
            module = frame.f_globals.get("__name__")
            caller = frame.f_back
        else:
            return
        if (package := _library(module)) and package not in self._called and not _is_inside_a_library(caller):
            self._called[package] = None

    def environment(self) -> Mapping[str, str]:
        found = dict(self._target.environment())
        others = [each for each in self._called if each not in _HELPERS and each != self._own_package]
        if others:
            if "library" in found:
                found["arrays"] = found["library"]
            found["library"] = ", ".join(f"{_NAMES.get(each, each)} {sys.modules[each].__version__}" for each in others)
        return found


def _library(module: object) -> str | None:
    """Returns a module's package, if that is a library. Users' own modules seldom have a version."""
    package = str(module).partition(".")[0]
    has_version = package in sys.modules and isinstance(vars(sys.modules[package]).get("__version__"), str)
    return package if has_version and package not in sys.stdlib_module_names else None


def _is_inside_a_library(frame: FrameType | None) -> bool:
    while frame and frame.f_code is not Watched.call.__code__:
        if _library(frame.f_globals.get("__name__")) not in (None, "fprev"):
            return True
        frame = frame.f_back
    return False
