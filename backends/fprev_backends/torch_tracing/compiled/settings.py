"""The settings of torch.compile. Each takes the place of the run's own backend and options."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

import torch

from fprev.targets import Setting
from fprev.targets.private import SettingValue
from fprev_backends.torch_fixes import INDUCTORS_OPTIONS

SETTINGS = {
    "compile": Setting(bool, "let torch.compile act"),
    **{name: Setting(bool, f"Inductor's option {option}") for name, option in INDUCTORS_OPTIONS.items()},
}


def held(settings: Mapping[str, SettingValue]) -> AbstractContextManager[object]:
    options = {option: settings[name] for name, option in INDUCTORS_OPTIONS.items() if name in settings}
    if settings.get("compile") is False:
        return torch.compiler.set_stance("force_eager")  # type: ignore[no-any-return, unused-ignore]
    if not options:
        return nullcontext()
    # What it compiles is kept beside what the run compiled for itself.
    backend = torch._TorchCompileInductorWrapper(None, options, None)
    return torch.compiler.set_stance(force_backend=backend)  # type: ignore[no-any-return, unused-ignore]
