"""What a spec says that its target gives, where that is more than one sum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fprev.model import limits
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, require_within
from fprev.model.functions.nodes import AnyNode, ArrayType
from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import FLOAT32, Array, Format, convert, widen
from fprev.model.numerics.rounding import nearest
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Graph
from fprev.model.system.core import core


@dataclass(frozen=True)
class Formula:
    """A graph over a domain's inputs. Its last value, rounded to the result's dtype and reshaped, is the result."""

    domain: Domain
    nodes: tuple[AnyNode, ...]

    def __post_init__(self) -> None:
        last = self.types[-1]
        if not self.nodes or not last.kind.is_float or last.size != math.prod(self.domain.result_shape):
            raise FprevError(f"the last node does not give a result of shape {self.domain.result_shape}")

    @property
    def graph(self) -> Graph:
        return Graph(self.nodes)

    @property
    def types(self) -> list[ArrayType]:
        """Those of all values, the inputs first."""
        require_within("nodes in a graph", len(self.nodes), limits.MOST_NODES)
        types = input_types(self.domain)
        for node in self.nodes:
            if not all(place < len(types) for place in node.arguments):
                raise FprevError(f"value {len(types)} reads one that does not come before it")
            types.append(node.type_of(*(types[place] for place in node.arguments)))
            require_within("elements in a value", types[-1].size, limits.MOST_OPERAND_ELEMENTS)
        return types

    def values(self, arrays: Sequence[Array]) -> list[Array]:
        """All values, the inputs first, for arrays as a target takes them."""
        inputs = zip(arrays, input_types(self.domain), strict=True)
        held = [np.broadcast_to(convert(array, kind.as_format), shape) for array, (shape, kind) in inputs]
        return self.graph.values(held, lambda node, *arguments: node.value(*arguments))

    def result_among(self, values: Sequence[Array]) -> Array:
        """The call's result, in its own dtype."""
        last = values[-1]
        if last.dtype == np.float64 and not self.domain.result.holds(FLOAT32):
            last = nearest(last, self.domain.result)  # a cast might round twice
        return convert(last, self.domain.result).reshape(self.domain.result_shape)

    def result(self, arrays: Sequence[Array]) -> Array:
        return self.result_among(self.values(arrays))

    def kinds_met(self, values: Sequence[Array]) -> set[Cause]:
        """The kinds of input, among those that a partial spec may except, that gave these values."""
        return core.call_in_default_environment(lambda: self._kinds_met(values))

    def _kinds_met(self, values: Sequence[Array]) -> set[Cause]:
        inputs = values[: len(self.domain.dtypes)]
        result = widen(self.result_among(values))
        computed = [*values[len(inputs) :], result]
        ends = zip([*inputs, result], [*self.domain.dtypes, self.domain.result], strict=True)
        are_finite = all(np.isfinite(each).all() for each in inputs)
        is_met = {
            Cause.NAN: any(np.isnan(each).any() for each in inputs),
            Cause.INFINITIES: any(np.isinf(each).any() for each in inputs),
            Cause.OVERFLOW: are_finite and not all(np.isfinite(each).all() for each in computed),
            Cause.SUBNORMALS: any(_has_subnormals(*each) for each in ends)
            or any(_has_subnormals(each, FLOAT32) for each in computed if each.dtype == np.float32),
            Cause.SIGNED_ZEROS: bool((result == 0).any()),
        }
        return {kind for kind, met in is_met.items() if met}


def input_types(domain: Domain) -> list[ArrayType]:
    return [ArrayType(shape, ValueKind.holding(format)) for shape, _, format in domain.operands]


def _has_subnormals(values: Array, format: Format) -> bool:
    return bool(((values != 0) & (np.abs(values) < 2.0**format.min_exponent)).any())
