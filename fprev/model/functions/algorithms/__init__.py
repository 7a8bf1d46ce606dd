"""The algorithms that libraries use for elementwise functions. Each gives its library's bits on every input.

There is a module for each library. The prober chooses among them by calls, so their names are only for people.
"""

from functools import cache

from fprev.model.functions.algorithms import (
    activations,
    arithmetic,
    aten,
    cuda,
    fdlibm,
    glibc,
    numpy_simd,
    onednn,
    portable,
    sleef,
    svml,
    xla,
    ynnpack,
)
from fprev.model.functions.routine import Routine, ValueKind

_MODULES = (arithmetic, sleef, glibc, fdlibm, numpy_simd, svml, aten, onednn, activations, xla, ynnpack, cuda, portable)
_ALGORITHMS = [each for module in _MODULES for each in module.ALGORITHMS]

FUNCTIONS = tuple(dict.fromkeys(each.function for each in _ALGORITHMS))
#: Inputs that, with either sign, part two builds of an algorithm that differ too seldom for any sample to show it.
TELLING: dict[ValueKind, tuple[float, ...]] = {
    ValueKind.FLOAT32: glibc.PARTING_BUILDS + numpy_simd.PARTING_BUILDS,
    ValueKind.FLOAT64: (),
}


@cache
def known(function: str, kind: ValueKind) -> list[Routine]:
    """The routines for a function, whose arguments and result are of this kind. A scalar is the last argument."""
    return [each.routine() for each in _ALGORITHMS if each.function == function and each.kind is kind]
