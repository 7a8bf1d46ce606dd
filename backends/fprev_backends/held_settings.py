"""Keeps a target's settings in force while it is open, and says which of them are not.

A user's function may load a library at any call. Looking for libraries takes milliseconds, so it is done after the
first call, after a call that imports something, and at the end.
"""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from fprev.targets import Array, FprevError, Target


@dataclass(frozen=True)
class Switch:
    """One library's share of a setting."""

    setting: str
    name: str  #: for messages
    wanted: object
    read: Callable[[], object]
    #: Sets the wanted value, and restores the old one on exit.
    applied: Callable[[], AbstractContextManager[object]]
    place: str = ""  #: tells two copies of a library apart


class HeldSettings:
    def __init__(
        self,
        restore: ExitStack,
        switches: Callable[[], Iterable[Switch]] = tuple,
        out_of_reach: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """``switches`` lists those of the libraries loaded so far. ``out_of_reach`` says why a setting does not act."""
        self._restore, self._switches, self._out_of_reach = restore, switches, out_of_reach
        #: What each switch read once it was set. A library may cap a value.
        self._values: dict[tuple[str, str], object] = {}
        self._capped: list[str] = []
        self.apply()

    def _loose(self) -> list[Switch]:
        return [each for each in self._switches() if self._values.get((each.name, each.place)) != each.read()]

    def apply(self) -> bool:
        """Sets the switches that are new, or have been moved. True if there were any."""
        loose = self._loose()
        for switch in loose:
            self._restore.enter_context(switch.applied())
            value = self._values[switch.name, switch.place] = switch.read()
            if value != switch.wanted:
                self._capped.append(f"{switch.setting}: {switch.name} is {value}, not {switch.wanted}")
        return bool(loose)

    def require_in_force(self) -> None:
        for switch in self._loose():
            if (switch.name, switch.place) in self._values:
                cause = f"the function sets {switch.name} to {switch.read()}"
            elif switch.read() != switch.wanted:
                cause = f"{switch.name} was {switch.read()} in a library that loaded late; load it before the function"
            else:
                continue
            raise FprevError(f"the setting {switch.setting} did not hold: {cause}")

    def close(self) -> None:
        self.require_in_force()
        for note in self.not_applied():
            _warn_once(note)

    def not_applied(self) -> list[str]:
        return [*(f"{name}: {why}" for name, why in self._out_of_reach().items()), *dict.fromkeys(self._capped)]


class _HeldTarget:
    def __init__(self, target: Target, held: HeldSettings, watch_calls: bool) -> None:
        self._target, self._held, self._watch_calls = target, held, watch_calls
        self._modules: int | None = None

    def __getattr__(self, name: str) -> Any:
        """The optional parts of a target, such as ``call_series``."""
        return getattr(self._target, name)

    def write(self, operand: int, values: Array) -> None:
        self._target.write(operand, values)

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self._target.scatter(operand, index, values)

    def call(self) -> Any:
        result = self._target.call()
        if self._watch_calls and len(sys.modules) != self._modules:
            if self._held.apply():
                result = self._target.call()  # the first result was made without the settings
                self._held.require_in_force()
            self._modules = len(sys.modules)
        return result

    def environment(self) -> dict[str, str]:
        found = dict(self._target.environment())
        if notes := self._held.not_applied():
            found["settings_not_applied"] = "; ".join(notes)
        return found


@cache
def _warn_once(note: str) -> None:
    logging.getLogger(__name__).warning("fprev: setting not applied: %s", note)


@contextmanager
def holding(target: Target, held: HeldSettings, settings: Mapping[str, object], watch_calls: bool) -> Iterator[Target]:
    """``watch_calls`` is for a function that may load libraries, and that may be called once more."""
    if not settings:
        yield target
        return
    yield _HeldTarget(target, held, watch_calls)
    held.close()
