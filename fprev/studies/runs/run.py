"""A run, as its user describes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fprev.targets.user_code import callable_label

#: Arguments whose text is never the user's data.
_OF_THE_MACHINE = ("device", "dtype", "attention")


@dataclass(frozen=True)
class Run:
    """One side of :func:`fprev.explain`, with how it is to run.

    :param target: a function that returns tensors; "file.py:function", "module:function", or "hf:NAME".
    :param arguments: keywords for it, such as ``{"batch": 8}``.
    :param settings: the backend's switches, such as ``{"threads": 1}``.
    :param variables: environment variables. These, and ``python``, need a target that is given as text.
    :param python: another interpreter, which has the same fprev installed.
    """

    target: Callable[..., Any] | str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    backend: str = "torch"

    @property
    def needs_a_process(self) -> bool:
        return bool(self.variables or self.python)

    @property
    def label(self) -> str:
        given = {**self.arguments, **self.settings}
        return self._labelled(given | {name: it for name, it in self.variables.items() if "/" not in it})

    @property
    def public_label(self) -> str:
        """The label for a recording, which travels. Other text may be a prompt, a path or a password."""
        is_plain = {name: isinstance(it, int | float) or name in _OF_THE_MACHINE for name, it in self.arguments.items()}
        given = {name: it if is_plain[name] else "..." for name, it in self.arguments.items()}
        return self._labelled({**given, **self.settings, **dict.fromkeys(self.variables, "...")})

    def _labelled(self, given: Mapping[str, object]) -> str:
        """Returns a label that has a file's name, but not its folder."""
        if not isinstance(self.target, str):
            name = callable_label(self.target)
        else:
            is_hosted = self.target.startswith("hf:") and not Path(self.target[3:]).is_dir()
            name = self.target if is_hosted else Path(self.target.removeprefix("hf:")).name
        return "  ".join([name, *(f"{key}={_as_typed(value)}" for key, value in given.items())])


def _as_typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class OneSample(Run):
    """A run of a batch, of whose outputs only one sample's count."""

    sample: int = 0
    size: int = 1
