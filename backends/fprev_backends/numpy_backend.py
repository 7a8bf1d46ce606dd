"""NumPy, and users' callables that take NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fprev.targets import Backend, Domain, Fix, FprevError, HostOperands, Setting, Target
from fprev.targets.environment import blas_libraries, variables
from fprev_backends import reductions, threads
from fprev_backends.guest_fixes import FIXES_OF_GUESTS
from fprev_backends.held_settings import cannot_act, holding

if TYPE_CHECKING:  # the tracer's protocol would be a twentieth of a small reveal's time
    from fprev.targets.private import Function, Tracer

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "mean": np.mean,
    "dot": np.dot,
    "matvec": np.matmul,
    "matmul": np.matmul,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "column_sums": partial(np.sum, axis=0),
    "bmm": np.matmul,
    "cumsum": partial(np.cumsum, axis=-1),
    "convolve": np.convolve,
    "norm": np.linalg.norm,
    "var": partial(np.var, axis=-1),
    "std": partial(np.std, axis=-1),
    **{name: getattr(np, name) for name in (*reductions.FUNCTIONS, "pow")},
}
_VARIABLES = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "NPY_DISABLE_CPU_FEATURES",
    "NPY_ENABLE_CPU_FEATURES",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "VECLIB_MAXIMUM_THREADS",
)


class NumpyTarget(HostOperands):
    def __init__(self, function: Function, domain: Domain) -> None:
        super().__init__(domain)
        plain = _built_in(function, domain) if isinstance(function, str) else function
        self._function = reductions.taking_complex(plain, domain, _as_complex)
        # A user's function may overwrite its arguments, so it gets copies.
        self._copies = None if isinstance(function, str) else HostOperands(domain).arrays

    def call(self) -> Any:
        if self._copies is None:
            return self._function(*self.arrays)
        for copy, array in zip(self._copies, self.arrays, strict=True):
            copy[...] = array
        return self._function(*(copy.view() for copy in self._copies))

    def environment(self) -> dict[str, str]:
        return {"library": f"NumPy {np.__version__}", **blas_libraries(), **variables(*_VARIABLES)}


def _as_complex(pairs: Any) -> Any:
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


def _built_in(name: str, domain: Domain) -> Callable[..., Any]:
    if name in _REDUCTIONS:
        reductions.require_own_result_type(f"numpy.{name}", domain)
        return _REDUCTIONS[name]
    if domain.scale_shapes:
        raise FprevError(
            f"numpy.{name} takes no {'block ' if domain.block else ''}scales; see the sim backend, or give a callable"
        )
    function = _FUNCTIONS[name]
    # np.dot has no such argument, and is refused later if it returns another type.
    return partial(function, dtype=domain.out_dtype.dtype) if domain.out_dtype and name != "dot" else function


@contextmanager
def with_threads_held(target: Target, domain: Domain, is_users: bool) -> Iterator[Target]:
    if "threads" in domain.settings and not is_users and not threads.reaches_blas():
        raise cannot_act("threads", "it does not reach NumPy's BLAS")
    with (
        holding(domain.settings, threads.all_pools if is_users else threads.native_pools) as held,
        np.errstate(all="ignore"),
        threads.users_target(target, held) if is_users else nullcontext(target) as opened,
    ):
        yield opened


def _open(function: Function, domain: Domain) -> AbstractContextManager[Target]:
    if domain.device != "cpu":
        raise FprevError(f"NumPy has no device {domain.device!r}; for a GPU, use the torch, jax or cupy backend")
    return with_threads_held(NumpyTarget(function, domain), domain, callable(function))


def _tracer() -> Tracer:
    from fprev_backends.array_tracing.tracer import ArrayTracer

    return ArrayTracer()


BACKEND = Backend(
    module="numpy",
    install="pip install numpy",
    operations=reductions.operations(*_FUNCTIONS, *_REDUCTIONS),
    open=_open,
    settings={"threads": Setting(int, "threads of the BLAS and OpenMP libraries")},
    fixes=lambda domain: [Fix(settings={"threads": 1})],
    takes_block_scales=True,
    takes_inputs=True,
    tracer=_tracer,
    model_fixes=lambda device: FIXES_OF_GUESTS,
)
