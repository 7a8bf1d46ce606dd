"""Taking the calls of ONNX Runtime's sessions. Two private attributes say where each one's model came from."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime

from fprev.targets import FprevError
from fprev.targets.private import SettingValue
from fprev_backends.array_tracing.running import GuestRun

_Session = onnxruntime.InferenceSession


def _in_place_of_run(own: Callable[..., Any]) -> AbstractContextManager[object]:
    """Other threads' calls, and any that `own` makes, stay as they were."""
    thread, before = threading.current_thread(), _Session.run

    def run(session: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = threading.current_thread() is thread
        return own(before, session, *args, **kwargs) if is_ours else before(session, *args, **kwargs)

    return mock.patch.object(_Session, "run", run)


def _require_insight(session: Any) -> None:
    if not find_spec("onnx"):
        raise FprevError("to see inside ONNX Runtime, fprev needs the package onnx: pip install 'fprev[onnx]'")
    if not (getattr(session, "_model_path", None) or getattr(session, "_model_bytes", None)):
        raise FprevError(
            f"fprev cannot find a session's model in ONNX Runtime {onnxruntime.__version__}; it knows 1.32"
        )


class OnnxGuest:
    def __init__(self) -> None:
        self._programs = WeakKeyDictionary[Any, Any]()
        self._at_levels = WeakKeyDictionary[Any, dict[str, Any]]()
        self._level: str | None = None

    def _at_its_level(self, session: Any) -> Any:
        _require_insight(session)
        if not self._level:
            return session
        from fprev_backends.onnx_tracing.sessions import level_named, remade

        known = self._at_levels.setdefault(session, {})
        if self._level not in known:
            known[self._level] = remade(session, graph_optimization_level=level_named(self._level))
        return known[self._level]

    def following(self, run: GuestRun) -> AbstractContextManager[object]:
        def step_by_step(before: Any, session: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
            if not all(isinstance(each, np.ndarray) for each in input_feed.values()):
                return before(session, output_names, input_feed, run_options)
            session = self._at_its_level(session)
            from fprev_backends.onnx_tracing.programs import SteppedModel

            session._validate_input(list(input_feed))
            if session not in self._programs:
                self._programs[session] = SteppedModel(session)
            program = self._programs[session]
            made = program.run(run, {name: run.taken(array) for name, array in input_feed.items()})
            return [run.hand_out(made[name].array.copy(), made[name]) for name in output_names or program.outputs]

        return _in_place_of_run(step_by_step)

    @contextmanager
    def holding(self, value: SettingValue) -> Iterator[None]:
        def at_the_level(before: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
            return before(self._at_its_level(session), *args, **kwargs)

        outer, self._level = self._level, str(value)
        try:
            with _in_place_of_run(at_the_level):
                yield
        finally:
            self._level = outer

    def environment(self) -> dict[str, str]:
        return {"library": f"ONNX Runtime {onnxruntime.__version__}"}


GUEST = OnnxGuest
