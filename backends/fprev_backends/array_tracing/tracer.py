"""The tracer for runs with no PyTorch in them. It puts nothing back, since the guests' arrays never change."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import numpy as np

from fprev.targets import Fix, FprevError, Setting
from fprev.targets.private import Call, Dependence, Hook, Rerun, SettingValue, Value, WatchedRun, Widening
from fprev_backends.array_tracing.buffers import ArrayValue, Buffer
from fprev_backends.array_tracing.guests import SETTINGS, Guests
from fprev_backends.held_settings import cannot_act
from fprev_backends.returned import parts_of


def _needs_pytorch(*args: Any, **kwargs: Any) -> NoReturn:
    raise FprevError("only a run in PyTorch can do that")


class ArrayTracer:
    settings: Mapping[str, Setting] = SETTINGS

    def __init__(self) -> None:
        self._guests = Guests()

    def watch(
        self, function: Callable[[], Any], hooks: Sequence[Hook], widening: Widening | None, is_first: bool, opens: bool
    ) -> WatchedRun[Value]:
        run = self._guests.run(hooks, widening)
        with self._guests.following(run) if opens else nullcontext():
            parts = parts_of(function())
        values = [ArrayValue(name, run.handed(part) or Buffer(np.array(part))) for name, part in parts]
        givens = run.givens if is_first else frozenset()
        learned = run.has_close_choice, frozenset(run.operators), run.is_in_pieces
        return WatchedRun(values, run.calls, "cpu", {}, givens, *learned)

    def run_plainly(self, function: Callable[[], Any]) -> list[ArrayValue]:
        return [ArrayValue(name, Buffer(np.array(part))) for name, part in parts_of(function())]

    def wait(self) -> None:
        """Reading what a run returns waits for it."""

    def random_state(self) -> Callable[[], None]:
        return lambda: None

    def configured(self, settings: Mapping[str, SettingValue]) -> AbstractContextManager[object]:
        if strange := next((each for each in settings if each not in SETTINGS), None):
            raise cannot_act(strange, "it does not reach a whole run of this backend")
        return self._guests.configured(settings)

    def environment(self, device: str, operators: frozenset[str]) -> Mapping[str, str]:
        return {"library": f"NumPy {np.__version__}"} | self._guests.environment(operators)

    def dependence(self, call: Call, result: str) -> Dependence:
        return self._guests.dependence(call) if self._guests.has_made(call) else Dependence("call", ())

    def rerun(self, call: Call, widened: bool = False) -> AbstractContextManager[Rerun]:
        return nullcontext(self._guests.rerun(call, widened))

    def switches(self) -> Mapping[str, str]:
        return {}

    def form(self, *call: Any) -> None:
        return None

    def fixes_at(self, calls: Sequence[Call]) -> list[Fix]:
        return []

    def built_in_run(self, text: str, arguments: Mapping[str, Any]) -> Callable[[], Any] | None:
        return self._guests.built_in_run(text, arguments)

    one_sample_of = substituting = following = require_operator = staticmethod(_needs_pytorch)
