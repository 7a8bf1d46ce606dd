"""Keeps a target's settings in force while it is open, and refuses one that cannot act.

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

from fprev.targets import FprevError, Target
from fprev.targets.private import Array

#: Packages with threads of their own, which the setting `threads` cannot size.
OWN_POOLS = ("jax", "jaxlib", "numba", "numexpr", "tensorflow")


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


def cannot_act(setting: str, why: str) -> FprevError:
    remedy = f"leave it out, or drop a spec's own with --set {setting}="
    return FprevError(f"the setting {setting} cannot act: {why}; {remedy}")


class HeldSettings:
    def __init__(
        self,
        restore: ExitStack,
        switches: Callable[[], Iterable[Switch]] = tuple,
        out_of_reach: Callable[[], Mapping[str, str]] = dict,
        doubts: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """``switches`` lists those of the libraries loaded so far.

        ``out_of_reach`` says why a setting cannot act, and ``doubts`` why it may not.
        """
        for setting, why in out_of_reach().items():
            raise cannot_act(setting, why)
        self._restore, self._switches, self._doubts = restore, switches, doubts
        #: What each switch read once it was set.
        self._values: dict[tuple[str, str], object] = {}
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
                raise cannot_act(switch.setting, f"{switch.name} stays at {value}, not {switch.wanted}")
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
        for note in self.doubts():
            _warn_once(note)

    def doubts(self) -> list[str]:
        return [f"{setting}: {why}" for setting, why in self._doubts().items()]


class _HeldTarget:
    def __init__(self, target: Target, held: HeldSettings, settings: Mapping[str, object], watch_calls: bool) -> None:
        self._target, self._held, self._watch_calls = target, held, watch_calls
        self._settings = settings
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
            # A compiled function shows no call of its library, but it returns that library's array.
            self.seen_to_run([type(result).__module__.partition(".")[0]])
        return result

    def seen_to_run(self, packages: Iterable[str]) -> None:
        for package in packages:
            if package in OWN_POOLS and "threads" in self._settings:
                raise cannot_act("threads", f"the target runs {package}, which has threads of its own")

    def environment(self) -> dict[str, str]:
        found = dict(self._target.environment())
        if notes := self._held.doubts():
            found["settings_not_applied"] = "; ".join(notes)
        return found


@cache
def _warn_once(note: str) -> None:
    logging.getLogger(__name__).warning("fprev: a setting may not act: %s", note)


@contextmanager
def holding(target: Target, held: HeldSettings, settings: Mapping[str, object], watch_calls: bool) -> Iterator[Target]:
    """``watch_calls`` is for a function that may load libraries, and that may be called once more."""
    if not settings:
        yield target
        return
    yield _HeldTarget(target, held, settings, watch_calls)
    held.close()
