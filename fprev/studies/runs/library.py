"""The library that runs a model, with its tracer."""

import inspect
import random
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from fprev.model.errors import FprevError, one_line, unknown
from fprev.model.problem.domain import SettingValue
from fprev.studies.runs.run import OneSample, Run
from fprev.targets import registry
from fprev.targets.user_code import FileCache, is_reference, load_user_code


class Library:
    """What the sides in one process share."""

    def __init__(self, name: str) -> None:
        self.name, self.backend = name, registry.load_backend(name)
        if not self.backend.tracer:
            raise FprevError(f"the backend {name} cannot trace a model")
        registry.require_library(name, self.backend)
        self.tracer = self.backend.tracer()
        self.files: FileCache = {}
        self.weights: dict[Hashable, str] = {}

    @contextmanager
    def keeping_random_states(self) -> Iterator[None]:
        restore, of_python, of_numpy = self.tracer.random_state(), random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            restore()
            random.setstate(of_python)
            np.random.set_state(of_numpy)

    def settings(self, given: Mapping[str, object]) -> dict[str, SettingValue]:
        known = self.backend.settings
        if strange := next((name for name in given if name not in known), None):
            raise unknown(f"{self.name} setting", strange, known)
        return {name: known[name].parse(name, value) for name, value in given.items()}

    def function(self, run: Run) -> Callable[[], Any]:
        function = run.target
        if isinstance(function, str):
            try:
                if built_in := self.tracer.built_in_run(function, run.arguments):
                    return built_in
            except FprevError:
                raise
            except Exception as error:
                raise FprevError(f"cannot load {function}: {one_line(error)}") from error
            if not is_reference(function):
                raise FprevError(
                    f"{function!r} is no run: give file.py:function, hf:NAME, a model's folder, or a recording"
                )
            function = load_user_code(function, self.files).function
        try:
            inspect.signature(function).bind(**run.arguments)
        except TypeError as error:
            raise FprevError(f"cannot call {run.label}: {error}") from None
        except ValueError:
            pass  # it has no signature
        if isinstance(run, OneSample):
            return self.tracer.one_sample_of(function, run.sample, run.size)
        return partial(function, **run.arguments)
