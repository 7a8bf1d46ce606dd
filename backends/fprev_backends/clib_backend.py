"""Functions of a shared library, named as ``./libmine.so:total``: a plain C sum or dot, or a CBLAS routine."""

import ctypes
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from fprev.targets import Backend, Cause, Domain, FprevError, Op, Operation, Target
from fprev.targets.private import Array, Function
from fprev_backends import numpy_backend
from fprev_backends.cblas import BlasRoutine, address_of

_TEXT = re.compile(r"(?P<library>.+\.(so(\.\d+)*|dylib)):(?P<symbol>[A-Za-z_]\w*)")
_REALS = {"float32": ctypes.c_float, "float64": ctypes.c_double}
_SIGNATURES = (
    "A plain C function must be `T f(const T *x, size_t n)`, or with --op dot `T f(const T *x, const T *y, size_t n)`, "
    "where T is float, or double with --dtype float64. Give --out-dtype if it returns the other."
)


def _resolve(text: str) -> tuple[Function, Operation] | None:
    found = _TEXT.fullmatch(text)
    if not found:
        return None
    routine = BlasRoutine.named(found["symbol"])
    return text, routine.operation if routine else Operation(Op.SUM, alternatives=(Operation(Op.DOT),))


def _load(library: str, symbol: str) -> Any:
    """Returns a library's function. A file in the current folder comes before the system's library of that name."""
    try:
        loaded = ctypes.CDLL(str(Path(library).resolve()) if Path(library).exists() else library)
    except OSError as error:
        raise FprevError(f"cannot load {library}: {error}") from None
    try:
        return loaded[symbol]
    except AttributeError:
        raise FprevError(f'{library} exports nothing named {symbol}; C++ needs extern "C"') from None


def _plain(function: Any, domain: Domain) -> Callable[..., Any]:
    if not all(each.name in _REALS for each in (*domain.dtypes, domain.result)):
        raise FprevError("a C function takes and returns float32 or float64")
    function.restype = _REALS[domain.result.name]

    def call(*vectors: Array) -> Any:
        if not all(each.flags.contiguous for each in vectors):
            raise FprevError("a plain C function takes no step between elements")
        return domain.result.dtype.type(function(*map(address_of, vectors), ctypes.c_size_t(domain.length)))

    return call


class LibraryTarget(numpy_backend.NumpyTarget):
    def __init__(self, library: str, symbol: str, domain: Domain) -> None:
        function = _load(library, symbol)
        routine = BlasRoutine.named(symbol)
        if routine and {each.name for each in domain.dtypes} != {routine.dtype}:
            raise FprevError(f"{symbol} takes {routine.dtype}, not {domain.dtype_text}")
        super().__init__(routine.bound(function) if routine else _plain(function, domain), domain)
        self._name = Path(library).name

    def environment(self) -> dict[str, str]:
        return super().environment() | {"library": self._name}


def _open(function: Function, domain: Domain) -> AbstractContextManager[Target]:
    found = _TEXT.fullmatch(function) if isinstance(function, str) else None
    if not found or domain.device != "cpu":
        raise FprevError("the clib backend runs only targets such as ./libmine.so:total, on the CPU")
    return numpy_backend.with_threads_held(LibraryTarget(found["library"], found["symbol"], domain), domain, True)


BACKEND = Backend(
    module="ctypes",
    install="it comes with Python",
    operations={},
    open=_open,
    settings=numpy_backend.BACKEND.settings,
    fixes=numpy_backend.BACKEND.fixes,
    remedies=lambda domain, cause: [_SIGNATURES] if cause in (Cause.NOT_A_SUM, Cause.MISCOUNTED) else [],
    resolve=_resolve,
)
