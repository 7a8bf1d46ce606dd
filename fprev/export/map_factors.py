"""The maps of a spec's graph as expressions. A map's own formula writes its code, when it is given traced values."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fprev.export.dialect import Expr, Unexportable
from fprev.export.operations import Operations, Product
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.maps import Map


def factors_of(function: Map, arguments: list[Expr], math: Operations, working: Rounding) -> list[Expr]:
    """The one or two factors of a map's value. As in replay, each operation is rounded by ``working``."""
    traced = [_Traced(each, math, working) for each in arguments]
    try:
        return [traced[0].operand(each) for each in function.formula(*traced)]
    except Unexportable as operation:
        raise Unexportable(f"the map {function.name!r}, which uses {operation}") from None


class _Traced(NDArrayOperatorsMixin):
    """An expression that takes an array's place in a formula."""

    def __init__(self, value: Expr, math: Operations, working: Rounding) -> None:
        self._value = value
        self._math = math
        self._working = working

    def operand(self, given: "_Traced | float") -> Expr:
        """The expression of a traced value or of a number."""
        if isinstance(given, _Traced):
            return given._value
        return self._math.constant(float(self._working.apply(given)), self._value)

    def __array_function__(self, function: Any, *details: Any) -> Any:
        raise Unexportable(f"numpy.{function.__name__}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "_Traced":
        operands = list(map(self.operand, inputs))
        return _Traced(self._applied(ufunc.__name__, operands[0], operands[-1]), self._math, self._working)

    def _applied(self, name: str, a: Expr, b: Expr) -> Expr:
        math = self._math
        dialect = self._math.dialect
        match name:
            case "negative":
                return math.negated(a)
            case "add":
                return math.add(a, b, self._working)
            case "subtract":
                return math.add(a, math.negated(b), self._working)
            case "multiply" | "square":
                return math.rounded(Product(a, b), self._working)
            case "maximum" | "minimum":
                first, second = (dialect.held_as(each, self._working.format).enclosed for each in (a, b))
                is_nan = f"{first} != {first}"
                test = f"{first} {'>' if name == 'maximum' else '<'} {second} {dialect.either} {is_nan}"
                return dialect.typed(dialect.choice(test, first, second), self._working)
        if name not in dialect.ufuncs:
            raise Unexportable(f"numpy.{name}")
        return math.rounded(math.in_float64(dialect.ufuncs[name], a), self._working)
