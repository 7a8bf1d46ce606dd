"""Keeps a target's settings in force while it is open, and refuses one that cannot act."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from fprev.targets import FprevError

if TYPE_CHECKING:
    from fprev.targets.private import SettingValue

Settings = Mapping[str, "SettingValue"]


class Control(NamedTuple):
    """How to read and to set something that holds for the whole process."""

    read: Callable[[], Any]
    write: Callable[[Any], object]

    def move_to(self, value: Any) -> None:
        if self.read() != value:
            self.write(value)


class Switch(NamedTuple):
    """One library's share of a setting."""

    setting: str
    name: str  #: for messages
    control: Control
    #: All that ``control`` moves, if that is more than it reads. This is what is restored.
    moved: Control | None = None
    place: str = ""  #: tells two copies of a library apart


#: Lists the switches of some settings, in the libraries that are loaded so far.
Switches = Callable[[Settings], Iterable[Switch]]


def cannot_act(setting: str, why: str) -> FprevError:
    remedy = f"leave it out, or drop a spec's own with --set {setting}="
    return FprevError(f"the setting {setting} cannot act: {why}; {remedy}")


class SettingsInForce:
    """Settings, and the switches that have been set for them. ``restore`` puts those back."""

    def __init__(self, settings: Settings, switches: Switches, restore: ExitStack) -> None:
        self.settings = settings
        self._switches = switches
        self._restore = restore
        self._applied: set[tuple[str, str]] = set()

    def apply(self) -> bool:
        """Sets the switches that are new, or have been moved. Returns whether there were any."""
        loose = [
            switch
            for switch in self._switches(self.settings)
            if (switch.name, switch.place) not in self._applied or not self._is_in_force(switch)
        ]
        for switch in loose:
            wanted = self.settings[switch.setting]
            moved = switch.moved or switch.control
            self._restore.callback(moved.move_to, moved.read())
            switch.control.write(wanted)
            self._applied.add((switch.name, switch.place))
            if not self._is_in_force(switch):
                raise cannot_act(switch.setting, f"{switch.name} stays at {switch.control.read()}, not {wanted}")
        return bool(loose)

    def _is_in_force(self, switch: Switch) -> bool:
        return bool(switch.control.read() == self.settings[switch.setting])

    def require_in_force(self) -> None:
        for switch in self._switches(self.settings):
            if self._is_in_force(switch):
                continue
            value = switch.control.read()
            if (switch.name, switch.place) in self._applied:
                cause = f"the function sets {switch.name} to {value}"
            else:
                cause = f"{switch.name} was {value} in a library that loaded late; load it before the function"
            raise FprevError(f"the setting {switch.setting} did not hold: {cause}")


@contextmanager
def holding(settings: Settings, switches: Switches) -> Iterator[SettingsInForce]:
    """Applies the settings, checks at the end that they held, and restores what was there."""
    with ExitStack() as restore:
        held = SettingsInForce(settings, switches, restore)
        held.apply()
        yield held
        held.require_in_force()
