"""The guests of all the runs in one process. Each is followed only once something has imported it."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from typing import Any, Protocol

from fprev.targets import Setting
from fprev.targets.private import Call, Dependence, Hook, SettingValue, Widening
from fprev_backends.array_tracing.buffers import Buffer
from fprev_backends.array_tracing.running import GuestRun
from fprev_backends.array_tracing.works import Work, WorkRerun
from fprev_backends.guest_fixes import LEVELS
from fprev_backends.held_settings import cannot_act

#: By the library's own module: ours, the prefix of its operators, and its setting.
_ADAPTERS = {
    "jax": ("fprev_backends.jax_tracing.guest", "jax.", "jit"),
    "onnxruntime": ("fprev_backends.onnx_tracing.guest", "onnx.", "optimisation"),
}
SETTINGS = {
    "jit": Setting(bool, "let jax.jit act"),
    "optimisation": Setting(tuple(LEVELS), "ONNX Runtime's level, for every session"),
}


class Guest(Protocol):
    def following(self, run: GuestRun) -> AbstractContextManager[object]:
        """Within it, this thread's calls of the library are the run's steps."""

    def holding(self, settings: Mapping[str, SettingValue]) -> AbstractContextManager[object]:
        """Holds those that are its own."""

    def environment(self) -> dict[str, str]: ...


class Guests:
    def __init__(self) -> None:
        self._guests: dict[str, Guest] = {}
        self._works: dict[str, Work] = {}
        self._has_threads = False

    def _present(self) -> dict[str, Guest]:
        for library, (ours, _, _) in _ADAPTERS.items():
            if library not in self._guests and sys.modules.get(library):
                self._guests[library] = import_module(ours).GUEST()
        return self._guests

    def run(self, hooks: Sequence[Hook], widening: Widening | None, *host: Callable[[Any], Buffer | None]) -> GuestRun:
        return GuestRun(self._works, hooks, widening, *host)

    @contextmanager
    def following(self, run: GuestRun) -> Iterator[None]:
        with ExitStack() as stack:
            for guest in self._present().values():
                stack.enter_context(guest.following(run))
            yield
        if self._has_threads and any(each.startswith("jax.") for each in run.operators):
            raise cannot_act("threads", "JAX sizes its own pool")

    @contextmanager
    def configured(self, settings: Mapping[str, SettingValue]) -> Iterator[None]:
        for library, (_, _, setting) in _ADAPTERS.items():
            if setting in settings:
                try:
                    import_module(library)
                except ImportError:
                    raise cannot_act(setting, f"{library} is not installed") from None
        with ExitStack() as stack:
            for guest in self._present().values():
                stack.enter_context(guest.holding(settings))
            stack.callback(setattr, self, "_has_threads", self._has_threads)
            self._has_threads = "threads" in settings
            yield

    def environment(self, operators: frozenset[str]) -> dict[str, str]:
        """Returns that of the guests which these operators belong to."""
        called = (name for name in self._guests if any(each.startswith(_ADAPTERS[name][1]) for each in operators))
        return {key: value for name in called for key, value in self._guests[name].environment().items()}

    def has_made(self, call: Call) -> bool:
        return call.overload in self._works

    def dependence(self, call: Call) -> Dependence:
        return self._works[call.overload].dependence

    def rerun(self, call: Call, widened: bool) -> WorkRerun:
        return WorkRerun(self._works[call.overload], call, widened)

    def built_in_run(self, text: str, arguments: Mapping[str, Any]) -> Callable[[], Any] | None:
        if not text.lower().endswith(".onnx"):
            return None
        from fprev_backends.onnx_tracing.files import run_of

        return run_of(text, arguments)
