"""The kinds of reduction. Each is one line in einsum's notation, from which `Wiring` works out the rest."""

import re
import string
from dataclasses import dataclass, replace
from enum import StrEnum

from fprev.model.errors import FprevError, unknown
from fprev.model.problem.graph import Graph
from fprev.model.problem.strands import Wired


@dataclass(frozen=True)
class Reduction:
    """Which axes are summed, whatever their sizes. In "mk,kn->mn", k is, since the result lacks it."""

    factor_axes: tuple[str, ...]
    result_axes: str
    axes: str  #: in the order in which a shape gives their sizes
    dimensions: tuple[str, ...]  #: what users call them
    shape_template: str
    line_nouns: tuple[str, str] | None = None  #: for the grid's rows and columns, if not their axes
    #: Each term is in the buffer of one rank of a job, and so the one operand has a row for each rank.
    across_ranks: bool = False

    @staticmethod
    def of(subscripts: str) -> "Reduction":
        """A shape gives the axes in the order of their first appearance."""
        found = re.fullmatch(r"([a-z]+(?:,[a-z]+)?)->([a-z]*)", "".join(subscripts.split()))
        if not found:
            raise FprevError(f"bad op {subscripts!r}: write one or two operands in small letters, as in ik,kj->ij")
        factors, result = tuple(found[1].split(",")), found[2]
        axes = "".join(dict.fromkeys("".join(factors)))
        summed = set(axes) - set(result)
        if any(len(set(each)) < len(each) for each in (*factors, result)) or not set(result) <= set(axes):
            raise FprevError(f"bad op {subscripts!r}: an array repeats an axis, or the result has one of its own")
        if not summed or not all(summed <= set(each) for each in factors):
            raise FprevError(f"bad op {subscripts!r}: it must sum over some axes, which every operand has")
        template = "n={}" if len(axes) == 1 else "x".join("{}" for _ in axes)
        return Reduction(factors, result, axes, tuple(axes), template)

    @property
    def factors(self) -> int:
        return len(self.factor_axes)

    @property
    def signature(self) -> str:
        """Its subscripts with the axes renamed in order, which are the same for "ij->j" and "mn->n"."""
        return str(self).translate(str.maketrans(self.axes, string.ascii_lowercase[: len(self.axes)]))

    @property
    def graph(self) -> Graph:
        return Graph.of_terms(None, has_y=self.factors == 2)

    def __str__(self) -> str:
        return f"{','.join(self.factor_axes)}->{self.result_axes}"


class Op(StrEnum):
    """The reductions that have names."""

    SUM = "sum"
    DOT = "dot"
    MATVEC = "matvec"
    MATMUL = "matmul"
    ALL_REDUCE = "all_reduce"

    @property
    def factors(self) -> int:
        return _NAMED[self].factors

    @property
    def dimensions(self) -> tuple[str, ...]:
        return _NAMED[self].dimensions


_NAMED = {
    Op.SUM: Reduction.of("n->"),
    Op.DOT: Reduction.of("n,n->"),
    Op.MATVEC: replace(Reduction.of("mk,k->m"), dimensions=("M", "K"), line_nouns=("row", "column")),
    Op.MATMUL: replace(Reduction.of("mk,kn->mn"), dimensions=("M", "K", "N"), line_nouns=("row", "column")),
    Op.ALL_REDUCE: Reduction(
        ("rn",), "n", "nr", ("n", "ranks"), "n={} on {} ranks", ("element", ""), across_ranks=True
    ),
}

AnyOp = Op | Reduction | Wired


def reduction_of(op: Op | Reduction) -> Reduction:
    return op if isinstance(op, Reduction) else _NAMED[op]


def parse_op(given: object) -> AnyOp:
    """From a name or from subscripts. A reduction that has a name gets it, and so has one fingerprint."""
    if isinstance(given, Wired):
        return given
    text = str(given)
    if text in list(Op):
        return Op(text)
    if "->" not in text:
        raise unknown("op", given, [*map(str, Op), "subscripts such as ij->j"])
    reduction = Reduction.of(text)
    for op, named in _NAMED.items():
        if named.signature == reduction.signature and not named.across_ranks:
            return op
    return reduction
