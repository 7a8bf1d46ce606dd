"""An entry of the catalogue."""

import inspect
from collections.abc import Callable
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
        inputs = [each for each in inspect.signature(self.write).parameters.values() if each.default is each.empty]
        return traced(self.name, self.write, *[self.kind] * len(inputs))
