"""What a diff finds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.output_sums import OutputSum
from fprev.analysis.compare.pairing import PairedSides, squeezed
from fprev.analysis.compare.parting import Site
from fprev.analysis.compare.sides import Side
from fprev.analysis.compare.size import Size, measure
from fprev.analysis.compare.witness import Counterexample
from fprev.model.numerics.formats import Array, Bools
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import Op
from fprev.model.spec.spec import ShownInNotebooks


class Note(NamedTuple):
    text: str
    explains: Difference | None = None


@dataclass(frozen=True)
class OutputDiff:
    """What was found in one kind of output, or in whole inputs."""

    causes: set[Difference] = field(default_factory=set)
    example: Counterexample | None = None
    site: Site | None = None
    #: Sentences for those causes that the classes cannot explain.
    reasons: Sequence[Note] = ()
    #: The outputs that were compared. The site and any dot are about these.
    sums: tuple[OutputSum, OutputSum] | None = None
    places: tuple[int, int] | None = None  #: in two formulas: of the values in which it showed

    @staticmethod
    def because(cause: Difference, reason: str) -> "OutputDiff":
        return OutputDiff({cause}, reasons=[Note(reason, cause)])

    def swapped(self) -> "OutputDiff":
        example = self.example
        if example:
            example = replace(example, results=example.results[::-1], sources=example.sources[::-1])
        return replace(self, example=example, site=self.site and self.site.swapped())


@dataclass(frozen=True)
class Diff(ShownInNotebooks):
    """Made by :func:`fprev.diff`."""

    pairing: PairedSides = field(repr=False)
    #: True only if both are exact and give equal values; None if that cannot be known.
    same: bool | None
    causes: tuple[Difference, ...] = ()
    notes: Sequence[Note] = ()
    #: The one that shows most is first.
    findings: Sequence[OutputDiff] = field(default=(), repr=False)
    #: For each of A's outputs, as rows and columns, whether it is known to differ. None if none is.
    differing: Bools | None = field(default=None, repr=False)
    #: The same terms go into the outputs that both have, and nothing but the shapes is known to differ.
    only_shapes_differ: bool = field(default=False, repr=False)
    #: Only the shapes differ, and the outputs that both have are proven to agree.
    shared_agree: bool = field(default=False, repr=False)

    @property
    def a(self) -> Side:
        return self.pairing.a

    @property
    def b(self) -> Side:
        return self.pairing.b

    @property
    def note(self) -> str | None:
        """Why ``same`` is None, or what in the shapes or types differs."""
        return "; ".join(each.text for each in self.notes) or None

    @property
    def same_where_shared(self) -> bool | None:
        """As ``same``, but it does not count that one side has outputs which the other lacks."""
        return (self.shared_agree or None) if self.only_shapes_differ else self.same

    @property
    def values_differ(self) -> bool:
        """Whether more than shapes or dtypes differ."""
        return self.example is not None or bool(set(self.causes) - {Difference.SHAPE, Difference.DTYPE})

    @cached_property
    def size(self) -> Size | None:
        """The size of the difference. It is measured when it is first asked for, which may call a live side."""
        return measure(self.pairing) if self.values_differ else None

    @property
    def affected(self) -> Bools | None:
        """Of the outputs that both have, as rows and columns, those known to differ."""
        if self.differing is None:
            return None
        is_shared = self.pairing.in_grid(np.ones(len(self.pairing), bool))
        return np.asarray(self.differing[is_shared.any(axis=1)][:, is_shared.any(axis=0)])

    @property
    def example(self) -> Counterexample | None:
        return self.findings[0].example if self.findings else None

    @property
    def site(self) -> Site | None:
        return next((each.site for each in self.findings if each.sums), None)

    @cached_property
    def shown(self) -> tuple[OutputSum, OutputSum]:
        """The outputs whose trees stand for the two sides. Where none were compared, each side shows its own."""
        if compared := [each.sums for each in self.findings if each.sums]:
            return compared[0]
        a, b = (OutputSum(side, side.domain.cell(side.spec.at) if side.spec else (0, 0)) for side in (self.a, self.b))
        return a, b

    @cached_property
    def witness(self) -> tuple[Array, ...] | None:
        """Operands on which the two give different bits, in the first side's shapes: factors, any bias, any scales."""
        if self.example and self.example.dot:
            return self.shown[0].inputs(self.example.dot, self.example.scales)
        return self.example.inputs if self.example else None

    @property
    def results(self) -> tuple[float, float] | None:
        """What each gives for the witness, at ``output``."""
        return self.example.results if self.example else None

    @property
    def output(self) -> tuple[int, ...] | None:
        if self.example and self.example.dot:
            return self.shown[0].output
        return self.example.output if self.example else None

    def reasons(self, cause: Difference) -> list[str]:
        """Returns the parts of the note that explain one cause."""
        return list(dict.fromkeys(text for each in self.findings for text, own in each.reasons if own is cause))

    def showing(self, cause: Difference) -> tuple[OutputSum, OutputSum] | None:
        """Returns a pair of outputs in which a cause was shown."""
        return next((each.sums for each in self.findings if each.sums and cause in each.causes), None)


def all_same(verdicts: Iterable[bool | None]) -> bool | None:
    """Returns False if any verdict is, True if there are some and all are, and otherwise None."""
    found = set(verdicts)
    if False in found:
        return False
    return found == {True} or None


def in_order(causes: Iterable[Difference]) -> tuple[Difference, ...]:
    return tuple(sorted(causes, key=lambda cause: (cause != Difference.ORDER, cause)))


def other_shapes(a: Domain, b: Domain) -> str | None:
    """Returns how the inputs' shapes differ, or else the results'; None if neither do."""
    if a.operand_shapes != b.operand_shapes:
        return shapes_text(a, b)
    if squeezed(a.result_shape) != squeezed(b.result_shape):
        return f"results of shape {a.result_shape} against {b.result_shape}"
    return None


def shapes_text(a: Domain, b: Domain) -> str:
    return f"{_shape_text(a)} against {_shape_text(b)}"


def _shape_text(domain: Domain) -> str:
    if domain.inputs:
        return f"inputs of {domain.shape_text}"
    text = f"a {'' if isinstance(domain.op, Op) else 'reduction '}{domain.op} of {domain.shape_text}"
    if domain.bias:
        text += " with a bias"
    if domain.block:
        text += f" in {domain.block.name}"
    return f"{text} with {domain.scales} scales" if domain.scales else text
