"""The functions that a spec may apply to each term before a sum, or to its total. Each is one row of ``MAPS``.

The prober, replay, bounds, reports, diffs and exports all work from the rows, and name none of them.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fprev.model.errors import unknown
from fprev.model.numerics.formats import Array, Floats, widen
from fprev.model.system.core import core


@dataclass(frozen=True)
class Map:
    """An elementwise function, whose value is one factor or the product of two.

    A sum takes the two factors of a term as it takes any product's, and so it may fuse their multiplication.
    """

    name: str
    #: From its arguments to its factors. Each is an argument, or one NumPy operation on them, which is then rounded.
    formula: Callable[..., tuple[Any, ...]]
    #: Multiplying all its arguments by a positive c multiplies its value by c to this power.
    degree: float
    notation: str  #: with ``{}`` for each argument
    noun: str  #: for its value, in sentences

    @cached_property
    def arity(self) -> int:
        return len(inspect.signature(self.formula).parameters)

    @cached_property
    def factor_count(self) -> int:
        return len(self.formula(*np.ones(self.arity)))

    @property
    def is_for_terms(self) -> bool:
        """Whether it can come just before a sum. Any other of one argument is a root, and comes after."""
        return self.arity == 1 and self.degree >= 1

    @property
    def is_for_totals(self) -> bool:
        return self.arity == 1 and self.degree < 1

    def factors(self, *arguments: Array) -> tuple[Array, ...]:
        """Its factors, in the arguments' type: float32 or float64."""
        with np.errstate(all="ignore"):
            return core.call_in_default_environment(lambda: self.formula(*arguments))

    def __call__(self, *arguments: Any) -> Floats:
        """Its value in float64, which has bits enough that rounding it again gives the nearest narrower number."""
        with np.errstate(all="ignore"):
            return np.asarray(math.prod(self.factors(*map(widen, arguments))))

    def inverse(self, value: float) -> float:
        """About the positive argument that gives this value."""
        return float(value ** (1 / self.degree))

    def __reduce__(self) -> tuple[Callable[[str], "Map"], tuple[str]]:
        # A formula cannot be pickled, and domains travel to other processes.
        return map_named, (self.name,)

    def __str__(self) -> str:
        return self.name


#: The names stand in files and fingerprints.
MAPS = {
    each.name: each
    for each in (
        Map("difference", lambda x, y: (x - y,), 1, "{} - {}", "difference"),
        Map("magnitude", lambda x: (abs(x),), 1, "|{}|", "magnitude"),
        Map("square", lambda x: (x, x), 2, "{}^2", "square"),
        Map("root", lambda x: (np.sqrt(x),), 0.5, "sqrt({})", "square root"),
    )
}


def map_named(name: str) -> Map:
    if name not in MAPS:
        raise unknown("map", name, MAPS)
    return MAPS[name]
