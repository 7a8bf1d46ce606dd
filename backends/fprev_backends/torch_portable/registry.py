"""The table of portable kernels. Each takes the arguments of its operator's plain form, which returns new tensors."""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: By the operator's name, without "aten.". A kernel's own calls of PyTorch are portable too.
KERNELS: dict[str, Callable[..., Any]] = {}
#: The kernels that take `out`, a tensor which they may fill and return.
TAKE_OUT: set[str] = set()


def computes(*names: str, takes_out: bool = False) -> Callable[[_Function], _Function]:
    def register(kernel: _Function) -> _Function:
        KERNELS.update(dict.fromkeys(names, kernel))
        TAKE_OUT.update(names if takes_out else ())
        return kernel

    return register
