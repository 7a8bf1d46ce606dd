"""A target seen as a function from arrays to an array, and inputs with which to choose among formulas for it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fprev.model.functions.formula import Formula, input_types
from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import Array, Bools, convert, same_bits, widen
from fprev.probe.calling.caller import Caller


class AnsweredCall(NamedTuple):
    """One call. Like a formula's values, its arrays are float32, or float64 where that is their dtype."""

    arrays: Sequence[Array]
    result: Array


class TrialInput(NamedTuple):
    """An input on which the target must give what the formula gives."""

    check: str
    arrays: Sequence[Any]


class Subject:
    def __init__(self, caller: Caller, random: np.random.Generator) -> None:
        self.caller = caller
        self.random = random
        self.domain = caller.domain
        self.shapes = caller.domain.operand_shapes
        #: Inputs on which a candidate has failed a check. A fault may be so rare that new checks would miss it.
        self.failures: list[TrialInput] = []

    def __call__(self, arrays: Sequence[Any], description: str) -> AnsweredCall:
        """Calls the target on these values, each rounded to its input's dtype and broadcast to its shape."""
        stored = [convert(values, format) for values, format in zip(arrays, self.domain.dtypes, strict=True)]
        self.caller.write(stored)
        result = self.domain.wiring.result.array(self.caller.launch(lambda: description).whole())
        types = zip(stored, input_types(self.domain), strict=True)
        held = [np.broadcast_to(convert(values, kind.as_format), shape) for values, (shape, kind) in types]
        return AnsweredCall(held, convert(result, ValueKind.holding(self.domain.result).as_format).copy())

    def aside(self) -> np.random.Generator:
        """A generator for work that depends on what the library lends, so that later inputs do not."""
        return np.random.Generator(cast(np.random.PCG64, self.random.bit_generator).jumped())

    def ordinary(self, spread: float = 1.0) -> AnsweredCall:
        """A call on Gaussian values."""
        return self([spread * self.random.standard_normal(shape) for shape in self.shapes], "ordinary values")


def wrong_outputs(formula: Formula, example: AnsweredCall) -> Bools:
    return ~same_bits(widen(formula.result(example.arrays)), widen(example.result))


def explains(formula: Formula, examples: Iterable[AnsweredCall]) -> bool:
    return not any(wrong_outputs(formula, each).any() for each in examples)
