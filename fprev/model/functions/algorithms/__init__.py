"""The algorithms that libraries use for elementwise functions. Each gives its library's bits on every input.

There is a module for each library. The prober chooses among them by calls, so their names are only for people.
"""

from functools import cache

from fprev.model.functions.algorithms import aten, glibc, numpy_simd, onednn, sleef, xla
from fprev.model.functions.routine import Kind, Routine

_ALGORITHMS = [each for library in (sleef, glibc, numpy_simd, aten, onednn, xla) for each in library.ALGORITHMS]

FUNCTIONS = tuple(dict.fromkeys(each.function for each in _ALGORITHMS))


@cache
def known(function: str, kind: Kind) -> list[Routine]:
    """The routines for one of `FUNCTIONS`, whose arguments and result are of this kind."""
    return [each.routine(kind) for each in _ALGORITHMS if each.function == function and kind in each.kinds]
