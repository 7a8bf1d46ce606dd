"""The thread pools that the setting `threads` reaches, and users' functions, which may load more of them."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

from fprev.targets import Target
from fprev_backends.held_settings import Control, Settings, SettingsInForce, Switch, cannot_act
from fprev_backends.libraries import threadpoolctl, torch

#: Packages with threads of their own, which the setting cannot size.
_OWN_POOLS = ("jax", "jaxlib", "numba", "numexpr", "tensorflow")


def native_pools(settings: Settings) -> Iterator[Switch]:
    """Yields those of the BLAS and OpenMP libraries that are loaded."""
    if "threads" in settings:
        for pool in threadpoolctl.ThreadpoolController().lib_controllers:
            count = Control(pool.get_num_threads, pool.set_num_threads)
            yield Switch("threads", f"the thread count of {pool.internal_api}", count, place=pool.filepath)


def torch_pool(settings: Settings) -> Iterator[Switch]:
    """Yields PyTorch's, if that is loaded. It links MKL in, where threadpoolctl does not see it."""
    if "threads" in settings and sys.modules.get("torch"):
        yield Switch("threads", "PyTorch's thread count", Control(torch.get_num_threads, torch.set_num_threads))


def all_pools(settings: Settings) -> list[Switch]:
    """Returns those that a user's function may call. PyTorch's is first, to be read before OpenMP's moves."""
    return [*torch_pool(settings), *native_pools(settings)]


def reaches_blas() -> bool:
    """Whether NumPy's BLAS can be sized. Apple's Accelerate cannot."""
    return bool(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


class _UsersTarget:
    """A user's function under held settings. It may load a library at any call.

    Looking for libraries takes milliseconds, so it is done after the first call, and after one that imports something.
    """

    def __init__(self, target: Target, held: SettingsInForce, may_repeat_a_call: bool) -> None:
        self._target = target
        self._held = held
        self._may_repeat_a_call = may_repeat_a_call
        self._modules = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def call(self) -> Any:
        result = self._target.call()
        if self._may_repeat_a_call and len(sys.modules) != self._modules:
            if self._held.apply():
                result = self._target.call()  # the first result was made without the settings
                self._held.require_in_force()
            self._modules = len(sys.modules)
            # A compiled function shows no call of its library, but it returns that library's array.
            self.seen_to_run([type(result).__module__.partition(".")[0]])
        return result

    def seen_to_run(self, packages: Iterable[str]) -> None:
        for package in packages:
            if package in _OWN_POOLS and "threads" in self._held.settings:
                raise cannot_act("threads", f"the target runs {package}, which has threads of its own")

    def environment(self) -> dict[str, str]:
        found = dict(self._target.environment())
        if doubt := _doubt(self._held.settings):
            found["settings_not_applied"] = doubt
        return found


def _doubt(settings: Settings) -> str | None:
    """Names the pools that are loaded and out of reach. A user's function need not use them."""
    if "threads" not in settings:
        return None
    pools = [name for name in _OWN_POOLS if name in sys.modules]
    if not reaches_blas():
        pools.append("NumPy's BLAS")
    return f"threads: it does not reach {' or '.join(pools)}, if the target uses that" if pools else None


@cache
def _warn_once(doubt: str) -> None:
    logging.getLogger(__name__).warning("fprev: a setting may not act: %s", doubt)


@contextmanager
def users_target(target: Target, held: SettingsInForce, may_repeat_a_call: bool = True) -> Iterator[Target]:
    """Gives a user's target, with the settings applied to each library that it loads."""
    yield cast(Target, _UsersTarget(target, held, may_repeat_a_call)) if held.settings else target
    if doubt := _doubt(held.settings):
        _warn_once(doubt)
