"""The one place that imports the compiled extension, so that its absence explains itself."""

import os
from pathlib import Path
from typing import NamedTuple

try:
    import fprev._core as core
except ModuleNotFoundError as error:
    raise ImportError(
        f"fprev was imported from {Path(__file__).parents[2]}, which lacks its compiled core. "
        "Python started in a source checkout finds the sources before the installed package: "
        "start it in another folder, or install the checkout with `pip install -e .`"
    ) from error

__all__ = ["ELEMENTS", "THREADS", "Memory", "Workers", "core"]

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

#: The dtypes that the core reads and writes where they lie.
ELEMENTS = ("float32", "float64", "int32", "int64", "bfloat16", "float16")
#: Another library's array: its address, the number of its dtype, its shape, and its strides in elements. Nothing checks
#: these, and the array must outlive the call.
Memory = tuple[int, int, tuple[int, ...], tuple[int, ...]]


class Workers(NamedTuple):
    """Who does the core's work. No choice changes a bit."""

    kernels: str = core.KERNELS[0]
    threads: int = THREADS
    #: The address of GOMP_parallel, to borrow the threads of that OpenMP library. With 0, the core starts its own.
    team: int = 0
