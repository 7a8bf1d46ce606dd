"""What one call computes, as a small graph of sums and maps. A plain sum or product is a graph of one node.

The graph is a list of values. The first two are the elements of x and y that the wiring gives each term, and each node
adds one more. A distance is:

    0  x
    1  y
    2  difference of 0 and 1     for each term
    3  square of 2               for each term
    4  sum of 3                  for each output, by its class's tree and steps
    5  root of 4                 for each output
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from fprev.model.numerics.formats import Array, Floats, Format
from fprev.model.numerics.rounding import Rounding, nearest
from fprev.model.problem.maps import MAPS, Map

T = TypeVar("T")

#: Places in the list of values.
X, Y, PREVIOUS = 0, 1, -1


@dataclass(frozen=True)
class Mapped:
    """A node that applies a map to earlier values."""

    map: Map
    arguments: tuple[int, ...] = (PREVIOUS,)
    #: Of its value, in turn. Before a sum there are none, and each factor is rounded to the dtype of x.
    roundings: tuple[Rounding, ...] = ()

    def value(self, *arguments: Array) -> Floats:
        values = self.map(*arguments)
        for rounding in self.roundings:
            values = rounding.apply(values)
        return values


@dataclass(frozen=True)
class Summed:
    """A node that adds up the product of its arguments over an output's terms, and any bias."""

    arguments: tuple[int, ...] = (PREVIOUS,)


class Node(Protocol):
    """One of those above, or of the nodes over arrays in `model/functions/nodes.py`."""

    @property
    def arguments(self) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]

    @staticmethod
    def of_terms(term: Map | None, has_y: bool) -> "Graph":
        """The sum of x, or of x times y. With a map, it is the sum of that map of x, or of x - y."""
        if term is None:
            return Graph((Summed((X, Y) if has_y else (X,)),))
        if has_y:
            return Graph((Mapped(MAPS["difference"], (X, Y)), Mapped(term), Summed()))
        return Graph((Mapped(term, (X,)), Summed()))

    def then(self, nodes: Sequence[Node]) -> "Graph":
        return Graph((*self.nodes, *nodes))

    def values(self, inputs: Sequence[T], apply: Callable[..., T]) -> list[T]:
        """All values, where ``apply(node, *arguments)`` gives each node's. They may be arrays, words or code."""
        values = list(inputs)
        for node in self.nodes:
            values.append(apply(node, *(values[place] for place in node.arguments)))
        return values

    def evaluate(self, x: T, y: T, apply: Callable[..., T]) -> T:
        """The last value, from one term's elements."""
        return self.values((x, y), apply)[-1]

    @property
    def _place_of_sum(self) -> int:
        return next(place for place, node in enumerate(self.nodes) if isinstance(node, Summed))

    @property
    def terms(self) -> "Graph":
        """The maps before the sum, whose last value is a term."""
        return Graph(self.nodes[: self._place_of_sum])

    @property
    def maps(self) -> list[Map]:
        return [node.map for node in self.nodes if isinstance(node, Mapped)]

    @property
    def term(self) -> Map | None:
        """The map whose values are added."""
        return next(reversed(self.terms.maps), None)

    @property
    def factor_count(self) -> int:
        """The number of factors that the sum multiplies for each term."""
        return self.term.factor_count if self.term else len(self.nodes[self._place_of_sum].arguments)

    def factors(self, x: Array, y: Array | None, format: Format) -> tuple[Array, ...]:
        """The factors that the sum takes, given each term's elements, whose dtype is ``format``."""
        if not self.term:
            return (x,) if y is None else (x, y)

        def apply(node: Mapped, *arguments: tuple[Array, ...]) -> tuple[Array, ...]:
            factors = node.map.factors(*(value for (value,) in arguments))
            return tuple(each if each.dtype == format.dtype else nearest(each, format) for each in factors)

        return self.terms.evaluate((x,), () if y is None else (y,), apply)
