"""Putting a fix in force in a user's own code. Each function gives a context, as `TriedFix.applied` does."""

import shlex
from collections.abc import Mapping
from contextlib import AbstractContextManager

from fprev.model.errors import FprevError
from fprev.studies.runs.sides.live import Library
from fprev.targets.protocol import Fix
from fprev.targets.tracing import Hook


def exports(variables: Mapping[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def with_a_switch(backend: str, fix: Fix) -> AbstractContextManager[object]:
    if fix.variables:
        raise FprevError(
            f"a library reads this variable as it loads, so set it before Python starts: {exports(fix.variables)}"
        )
    return Library(backend, opens=True).tracer.configured(fix.settings)


def with_a_hook(backend: str, hook: Hook) -> AbstractContextManager[object]:
    return Library(backend).tracer.substituting(hook)
