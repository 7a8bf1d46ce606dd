"""The hook of a block of the user's own code: each call that could round goes to a function that takes its place.

A dispatch mode would cost every view and copy some microseconds. So this borrows a key of PyTorch's dispatcher, which a
thread turns on for itself. The key lies below autograd and below any mode. An operator that only moves or chooses
elements is skipped there without a call of Python. Any other gets its entry when it is first called.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from fprev.targets import FprevError
from fprev_backends.torch_tracing.forms import only_moves
from fprev_backends.torch_tracing.operators import Overload, overload_of

_KEY_NAME = "Fake"
_KEY = torch._C._dispatch_key_parse(_KEY_NAME)
_AS_A_SET = torch._C.DispatchKeySet(_KEY)
_BELOW = torch._C._dispatch_keyset_full_after(_KEY)

#: Takes the dispatcher's keys for a call, and then the call's arguments.
Kernel = Callable[..., Any]


class Interceptor(NamedTuple):
    """What a block does with its calls."""

    name: str
    kernel_for: Callable[[Overload], Kernel]
    #: Holds those of its switches that PyTorch keeps for all threads.
    switches: Callable[[], AbstractContextManager[object]]


class _Blocks(threading.local):
    def __init__(self) -> None:
        self.open: list[Interceptor] = []


_own = _Blocks()
_of_all_threads: list[Interceptor] = []
_process_switches = ExitStack()
_registering = threading.RLock()
_registered: set[Overload] = set()


def is_inside(name: str | None = None) -> bool:
    """Whether this thread's innermost block has that name; or with no name, whether it is in any."""
    return bool(_own.open) and name in (None, _own.open[-1].name)


def natively() -> AbstractContextManager[object]:
    """Within it, calls are PyTorch's own."""
    return torch._C._ExcludeDispatchKeyGuard(_AS_A_SET)  # type: ignore[no-any-return, unused-ignore]


def intercepted() -> AbstractContextManager[object]:
    """Undoes `natively`."""
    return torch._C._SetExcludeDispatchKeyGuard(_KEY, False)  # type: ignore[no-any-return, unused-ignore]


@contextmanager
def outside_this_block() -> Iterator[None]:
    """Within it, calls go to the block around this one, if there is any."""
    left = _own.open[-1:]
    del _own.open[-1:]
    try:
        with intercepted() if _own.open else natively():
            yield
    finally:
        _own.open += left


def in_parts(op: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs PyTorch's own kernel, but intercepts the calls that this makes."""
    return op.redispatch(keys & _BELOW, *args, **kwargs)


def _handed_on(overload: Overload, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Autograd's thread for a device has the key from its caller, but no block of its own.
    block = (_own.open or _of_all_threads)[-1]
    return block.kernel_for(overload)(keys, *args, **kwargs)


def _is_skipped(overload: Overload) -> bool:
    return overload.is_view or overload.is_always_composite or only_moves(overload.name)


def _register(overload: Overload) -> None:
    is_skipped = _is_skipped(overload)
    kernel = torch.library.fallthrough_kernel if is_skipped else partial(_handed_on, overload)
    with _registering:
        if overload not in _registered:
            library(overload.op.namespace).impl(overload.op, kernel, _KEY_NAME, with_keyset=not is_skipped)
            _registered.add(overload)


def _first_call(keys: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    overload = overload_of(op)
    _register(overload)
    return in_parts(op, keys, *args, **kwargs) if _is_skipped(overload) else _handed_on(overload, keys, *args, **kwargs)


@cache
def library(namespace: str) -> Any:
    """Its entries last as long as the process, and do nothing unless a thread turns their key on."""
    return torch.library.Library(namespace, "IMPL")


@cache
def _borrow_the_key() -> None:
    if torch._C._dispatch_has_backend_fallback(_KEY) or _BELOW.has(torch._C.DispatchKey.Python):
        raise FprevError(
            f"fprev cannot take the place of operators in PyTorch {torch.__version__}, whose dispatch key {_KEY_NAME} "
            "is in use or lies elsewhere. It has been tried with 2.13"
        )
    library("_").fallback(_first_call, _KEY_NAME, with_keyset=True)
    # These must never pass through Python, even once. A number that PyTorch has wrapped as a tensor would not come
    # back as one, and a Parameter cannot be made of a tensor that Python has seen.
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, qualified = name.partition("::")
        packet, _, variant = qualified.partition(".")
        op = namespace == "aten" and getattr(getattr(torch.ops.aten, packet, None), variant or "default", None)
        if op and _is_skipped(overload_of(op)):
            _register(overload_of(op))


def _set_the_switches() -> None:
    """Threads leave their blocks in any order, so all is put back and set anew."""
    _process_switches.close()
    for each in _of_all_threads:
        _process_switches.enter_context(each.switches())


@contextmanager
def _counted(interceptor: Interceptor) -> Iterator[None]:
    try:
        with _registering:
            _of_all_threads.append(interceptor)
            _borrow_the_key()
            _set_the_switches()
        yield
    finally:
        with _registering:
            _of_all_threads.remove(interceptor)
            _set_the_switches()


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    strays: list[FprevError] = []

    def refuse_other_threads(module: Any, args: Any) -> None:
        if not _own.open:
            advice = "a `with fprev...` block holds only for its own thread, so enter it there too"
            problem = f"{type(module).__name__} was called in another thread; {advice}"
            strays.append(FprevError(problem))
            raise strays[-1]

    _own.open.append(interceptor)
    try:
        with (
            _counted(interceptor),
            torch.nn.modules.module.register_module_forward_pre_hook(refuse_other_threads),
            torch._C._IncludeDispatchKeyGuard(_KEY),
            intercepted(),
            torch.jit.optimized_execution(False),  # or TorchScript would fuse calls into code of its own
        ):
            yield
    finally:
        _own.open.pop()
    if strays:  # that thread's error may have reached nobody
        raise strays[0]
