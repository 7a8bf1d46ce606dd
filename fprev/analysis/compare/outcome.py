"""What a diff finds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fprev.analysis.compare.comparison import Example
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.pairing import squeezed
from fprev.analysis.compare.parting import Site
from fprev.analysis.compare.sides import Cell, Side
from fprev.analysis.compare.size import Size, measure
from fprev.model.numerics.formats import Array, Bools
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import Op
from fprev.model.spec.spec import ShownInNotebooks
from fprev.model.summation.record import OutputClass


@dataclass(frozen=True)
class Exhibit:
    """One output in which a cause was shown."""

    sides: tuple[Side, Side]
    cell: Cell
    output: tuple[int, ...]  #: in the result of the diff's first side

    @property
    def classes(self) -> list[OutputClass | None]:
        return [side.class_at(self.cell) for side in self.sides]


@dataclass(frozen=True)
class Diff(ShownInNotebooks):
    a: Side = field(repr=False)
    b: Side = field(repr=False)
    #: True only if both are exact and give equal values; None if that cannot be known.
    same: bool | None
    causes: tuple[Difference, ...] = ()
    #: Why ``same`` is None, or what in the shapes or types differs.
    note: str | None = None
    #: Of the outputs that both have, those known to differ.
    affected: Bools | None = field(default=None, repr=False)
    site: Site | None = field(default=None, repr=False)
    example: Example | None = field(default=None, repr=False)
    #: Where a wiring was found from outside: ``affected`` has all of the first side's outputs, and so many are shared.
    shared: int | None = field(default=None, repr=False)
    #: And one output of each, with the terms that both have. ``site`` and the example's terms are about these.
    lone: tuple[Side, Side] | None = field(default=None, repr=False)
    exhibits: Mapping[Difference, Exhibit] = field(default_factory=dict, repr=False)
    #: The parts of the note that explain each cause.
    reasons: Mapping[Difference, Sequence[str]] = field(default_factory=dict, repr=False)
    #: The same terms go into the outputs that both have, and nothing but the shapes is known to differ.
    only_shapes_differ: bool = field(default=False, repr=False)
    #: And those outputs are proven to agree.
    shared_agree: bool = field(default=False, repr=False)

    @property
    def same_where_shared(self) -> bool | None:
        """As ``same``, but it does not count that one side has outputs which the other lacks."""
        return (self.shared_agree or None) if self.only_shapes_differ else self.same

    @property
    def values_differ(self) -> bool:
        """Rather than only shapes or dtypes."""
        return self.example is not None or bool(set(self.causes) - {Difference.SHAPE, Difference.DTYPE})

    @cached_property
    def size(self) -> Size | None:
        """Measured when it is first asked for, which may call a live side."""
        return measure(self.a, self.b) if self.values_differ else None

    @property
    def shown(self) -> tuple[Side, Side]:
        return self.lone or (self.a, self.b)

    @property
    def witness(self) -> tuple[Array, ...] | None:
        """Operands on which the two give different bits, in the first side's shapes: factors, any bias, any scales."""
        if self.example and self.example.inputs:
            return self.example.inputs
        return self.a.operands(self.example.dot, self.example.cell, self.example.scales) if self.example else None

    @property
    def results(self) -> tuple[float, float] | None:
        """What each gives for the witness, at ``output``."""
        return self.example.results if self.example else None

    @property
    def output(self) -> tuple[int, ...] | None:
        if self.example and self.example.inputs:
            return self.example.output
        return self.a.domain.output(*self.a.own(self.example.cell)) if self.example else None


def in_order(causes: Iterable[Difference]) -> tuple[Difference, ...]:
    return tuple(sorted(causes, key=lambda cause: (cause != Difference.ORDER, cause)))


def doubts_about(a: Side, b: Side) -> list[str]:
    return [f"{name} is not exact: {side.reason}" for name, side in zip("AB", (a, b), strict=True) if not side.exact]


def other_shapes(a: Domain, b: Domain) -> str | None:
    """How the inputs' shapes differ, or else the results'. None if neither do."""
    if a.operand_shapes != b.operand_shapes:
        return f"{shape_text(a)} against {shape_text(b)}"
    if squeezed(a.result_shape) != squeezed(b.result_shape):
        return f"results of shape {a.result_shape} against {b.result_shape}"
    return None


def shape_text(domain: Domain) -> str:
    if domain.wired:
        return f"inputs of {domain.shape_text}"
    text = f"a {'' if isinstance(domain.op, Op) else 'reduction '}{domain.op} of {domain.shape_text}"
    if domain.bias:
        text += " with a bias"
    if domain.block:
        text += f" in {domain.block.name}"
    return f"{text} with {domain.scales} scales" if domain.scales else text
