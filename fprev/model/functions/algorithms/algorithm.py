"""An entry of the catalogue."""

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fprev.model.functions.expressions import Traced, traced
from fprev.model.functions.routine import Routine, ValueKind

#: A function of values. Its parameters without a default are the routine's inputs.
Writer = Callable[..., Traced]


class Algorithm(NamedTuple):
    """How one library computes one function."""

    function: str
    name: str
    write: Writer
    kind: ValueKind = ValueKind.FLOAT32

    def routine(self) -> Routine:
        return routine_of(self.name, self.write, self.kind)


def routine_of(name: str, write: Callable[..., Traced | Sequence[Traced]], kind: ValueKind) -> Routine:
    inputs = [each for each in inspect.signature(write).parameters.values() if each.default is each.empty]
    return traced(name, write, *[kind] * len(inputs))
