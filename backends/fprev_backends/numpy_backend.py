"""NumPy, and users' callables that take NumPy arrays."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from fprev.targets import (
    Backend,
    Domain,
    Fix,
    FprevError,
    Function,
    HostOperands,
    Op,
    Operation,
    Setting,
    blas_libraries,
    variables,
)

_FUNCTIONS: dict[str, tuple[Op, Callable[..., Any]]] = {
    "sum": (Op.SUM, np.sum),
    "mean": (Op.SUM, np.mean),
    "dot": (Op.DOT, np.dot),
    "matvec": (Op.MATVEC, np.matmul),
    "matmul": (Op.MATMUL, np.matmul),
}


class NumpyTarget(HostOperands):
    def __init__(self, function: Function, domain: Domain) -> None:
        super().__init__(domain)
        self._function = _built_in(function, domain) if isinstance(function, str) else function
        # A user's function may overwrite its arguments, so it gets copies.
        self._copies = None if isinstance(function, str) else HostOperands(domain).arrays

    def call(self) -> Any:
        if self._copies is None:
            return self._function(*self.arrays)
        for copy, array in zip(self._copies, self.arrays, strict=True):
            copy[...] = array
        return self._function(*(copy.view() for copy in self._copies))

    def environment(self) -> dict[str, str]:
        return {
            "library": f"NumPy {np.__version__}",
            **blas_libraries(),
            **variables("OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NPY_DISABLE_CPU_FEATURES"),
        }


def _built_in(name: str, domain: Domain) -> Callable[..., Any]:
    if domain.block:
        raise FprevError(f"numpy.{name} takes no block scales; see the sim backend, or give a callable")
    function = _FUNCTIONS[name][1]
    # np.dot has no such argument, and is refused later if it returns another type.
    return partial(function, dtype=domain.out_dtype.dtype) if domain.out_dtype and name != "dot" else function


@contextmanager
def _open(function: Function, domain: Domain) -> Iterator[NumpyTarget]:
    if domain.device != "cpu":
        raise FprevError(f"NumPy has no device {domain.device!r}; for a GPU, use the torch, jax or cupy backend")
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        if "threads" in domain.settings:
            from threadpoolctl import threadpool_limits

            stack.enter_context(threadpool_limits(domain.settings["threads"]))
        yield NumpyTarget(function, domain)


BACKEND = Backend(
    module="numpy",
    install="pip install numpy",
    operations={name: Operation(op) for name, (op, _) in _FUNCTIONS.items()},
    open=_open,
    settings={"threads": Setting(int, "threads of the BLAS library")},
    fixes=lambda domain: [Fix(settings={"threads": 1})],
    takes_block_scales=True,
)
