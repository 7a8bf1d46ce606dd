"""The thread pools that the setting `threads` reaches: BLAS and OpenMP libraries, and PyTorch's."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from fprev.targets.private import SettingValue
from fprev_backends.held_settings import OWN_POOLS, Switch

Settings = Mapping[str, SettingValue]


def native_pools(settings: Settings) -> list[Switch]:
    if "threads" not in settings:
        return []
    from threadpoolctl import ThreadpoolController

    count, loaded = settings["threads"], ThreadpoolController()
    return [
        Switch(
            "threads",
            f"the thread count of {pool.internal_api}",
            count,
            pool.get_num_threads,
            partial(loaded.select(filepath=pool.filepath).limit, limits=count),
            pool.filepath,
        )
        for pool in loaded.lib_controllers
    ]


def torch_pool(settings: Settings) -> list[Switch]:
    """PyTorch links MKL in, where threadpoolctl does not see it."""
    torch = sys.modules.get("torch")
    if torch is None or "threads" not in settings:
        return []

    @contextmanager
    def applied() -> Iterator[None]:
        old = torch.get_num_threads()
        torch.set_num_threads(settings["threads"])
        try:
            yield
        finally:
            torch.set_num_threads(old)

    return [Switch("threads", "PyTorch's thread count", settings["threads"], torch.get_num_threads, applied)]


def all_pools(settings: Settings) -> list[Switch]:
    """For a user's function, which may call any library. PyTorch is first, to read its count before OpenMP's moves."""
    return torch_pool(settings) + native_pools(settings)


def unreached_blas(settings: Settings) -> dict[str, str]:
    """Apple's Accelerate is one that threadpoolctl cannot size."""
    from threadpoolctl import ThreadpoolController

    if "threads" not in settings or ThreadpoolController().select(user_api="blas").lib_controllers:
        return {}
    return {"threads": "it does not reach NumPy's BLAS"}


def unreached_pools(settings: Settings) -> dict[str, str]:
    """For a user's function, which need not use all that is loaded."""
    if "threads" not in settings:
        return {}
    pools = [name for name in OWN_POOLS if name in sys.modules]
    if unreached_blas(settings):
        pools.append("NumPy's BLAS")
    return {"threads": f"it does not reach {' or '.join(pools)}, if the target uses that"} if pools else {}
