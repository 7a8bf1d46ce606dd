"""The settings of torch.compile. Each takes the place of the run's own backend and options."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

from fprev.targets import Setting
from fprev.targets.private import SettingValue
from fprev_backends.torch_fixes import INDUCTORS_OPTIONS
from fprev_backends.torch_tracing.compiled import staying_eager

SETTINGS = {
    "compile": Setting(bool, "let torch.compile act; true also compiles an hf: model"),
    "eager": Setting(str, "classes of module that torch.compile leaves alone, as in LayerNorm+GELU"),
    **{name: Setting(bool, f"Inductor's option {option}") for name, option in INDUCTORS_OPTIONS.items()},
}
#: For a built-in run, which has no torch.compile of its own.
asks_to_compile = ContextVar("asks_to_compile", default=False)


@cache
def _backend(options: frozenset[tuple[str, SettingValue]], eager: SettingValue | None) -> Callable[..., Any]:
    """Code is cached by its backend, so each of these compiles anew, beside what the run compiled for itself."""
    inductor = torch._TorchCompileInductorWrapper(None, dict(options), None)
    return lambda graph, inputs: inductor(graph, inputs)


@contextmanager
def held(settings: Mapping[str, SettingValue]) -> Iterator[None]:
    options = frozenset((option, settings[name]) for name, option in INDUCTORS_OPTIONS.items() if name in settings)
    eager = settings.get("eager")
    with ExitStack() as stack:
        stack.callback(asks_to_compile.reset, asks_to_compile.set(settings.get("compile") is True))
        if eager:
            stack.enter_context(staying_eager.held(str(eager)))
        if settings.get("compile") is False:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        elif options or eager:
            stack.enter_context(torch.compiler.set_stance(force_backend=_backend(options, eager)))
        yield
