"""Taking the calls of ONNX Runtime's sessions. Two private attributes say where each one's model came from."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime

from fprev.targets import FprevError
from fprev.targets.private import SettingValue
from fprev_backends.array_tracing.running import GuestRun
from fprev_backends.held_settings import cannot_act

_Session = onnxruntime.InferenceSession


_OTHER_WAYS_TO_RUN = ("run_with_iobinding", "run_with_ort_values", "run_async")


def _in_place_of(method: str, own: Callable[..., Any]) -> AbstractContextManager[object]:
    """Other threads' calls, and any that `own` makes, stay as they were."""
    thread, before = threading.current_thread(), getattr(_Session, method)

    def run(session: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = threading.current_thread() is thread
        return own(before, session, *args, **kwargs) if is_ours else before(session, *args, **kwargs)

    return mock.patch.object(_Session, method, run)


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
        self._remade = WeakKeyDictionary[Any, dict[str, Any]]()
        self._settings: dict[str, SettingValue] = {}

    def _with_the_settings(self, session: Any) -> Any:
        _require_insight(session)
        if not self._settings:
            return session
        from fprev_backends.onnx_tracing.sessions import options_for, remade

        known = self._remade.setdefault(session, {})
        if (key := repr(self._settings)) not in known:
            known[key] = remade(session, **options_for(self._settings))
        return known[key]

    def following(self, run: GuestRun) -> AbstractContextManager[object]:
        def step_by_step(before: Any, session: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
            if not all(isinstance(each, np.ndarray) for each in input_feed.values()):
                return before(session, output_names, input_feed, run_options)
            session = self._with_the_settings(session)
            from fprev_backends.onnx_tracing.programs import SteppedModel

            session._validate_input(list(input_feed))
            if session not in self._programs:
                self._programs[session] = SteppedModel(session)
            program = self._programs[session]
            made = program.run(run, {name: run.taken(array) for name, array in input_feed.items()})
            return [run.hand_out(made[name].array.copy(), made[name]) for name in output_names or program.outputs]

        return _in_place_of("run", step_by_step)

    @contextmanager
    def holding(self, settings: Mapping[str, SettingValue]) -> Iterator[None]:
        def with_them(before: Any, session: Any, *args: Any, **kwargs: Any) -> Any:
            return before(self._with_the_settings(session), *args, **kwargs)

        def refuse(*args: Any, **kwargs: Any) -> None:
            raise cannot_act(next(iter(own)), "it reaches only a session's run()")

        own = {name: settings[name] for name in ("optimisation", "threads") if name in settings}
        with ExitStack() as stack:
            if own:
                stack.enter_context(mock.patch.object(self, "_settings", own))
                stack.enter_context(_in_place_of("run", with_them))
                for name in _OTHER_WAYS_TO_RUN:
                    stack.enter_context(_in_place_of(name, refuse))
            yield

    def environment(self) -> dict[str, str]:
        return {"library": f"ONNX Runtime {onnxruntime.__version__}"}


GUEST = OnnxGuest
