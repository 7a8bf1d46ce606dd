"""The inputs of one output, as expressions that read them from a target's flat arrays."""

from collections.abc import Sequence

from fprev.export.dialect import Expr
from fprev.export.map_factors import factors_of
from fprev.export.operations import Operations
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Mapped
from fprev.model.problem.operands import carrier_of
from fprev.model.problem.strands import ABSENT, Gaps
from fprev.model.problem.wiring import Coordinate, Direction


class Indexing:
    """Writes expressions in the variables of a position: a row, a column and a leaf."""

    def __init__(
        self, domain: Domain, math: Operations, position: Sequence[str] = ("row", "column", "k"), owner: str = ""
    ) -> None:
        """``owner`` stands before the name of each array."""
        self._domain = domain
        self._wiring = domain.wiring
        self._math = math
        self._dialect = math.dialect
        self._position = position
        self._owner = owner

    def _coordinate(self, coordinate: Coordinate, stride: int) -> str:
        text = self._position[coordinate.direction]
        if coordinate.divisor > 1:
            text += f" {self._dialect.divide} {coordinate.divisor}"
        if coordinate.modulus:
            text += f" % {coordinate.modulus}"
        return text if stride == 1 else f"{text} * {stride}"

    def _addends(self, part: str, may_be_absent: bool = False) -> list[str]:
        """The addends of a flat index: all of them, or only those that may be ``ABSENT``."""
        addends = []
        for number, (strides, table) in enumerate(self._wiring.index_terms(part)):
            if may_be_absent and (table is None or ABSENT not in table):
                continue
            text = " + ".join(self._coordinate(*each) for each in strides) or "0"
            addends.append(text if table is None else self._dialect.looked_up(f"{part.upper()}{number}", table, text))
        return addends

    def index(self, part: str) -> str:
        """The flat index of a part of the wiring, such as "x" or "outputs"."""
        text = " + ".join(self._addends(part)) or "0"
        is_listed = any(each.table is not None for each in self._wiring.index_terms(part))
        return self._dialect.as_index(text) if is_listed else text

    def varies_by_row(self, name: str) -> bool:
        """Whether one of the leaf inputs may differ between rows. A y is absent or mapped along with x."""
        if name == "y" and (self._wiring.has_gaps or self._domain.graph.term):
            return True
        terms = self._wiring.index_terms(name)
        return name == "x" or any(each.direction is Direction.ROW for term in terms for each, _ in term.strides)

    def contiguous_array(self, factor: str) -> str | None:
        """The array in which "x" or "y" of an output's terms are neighbours, if they need nothing done to them."""
        terms = self._wiring.index_terms(factor)
        if len(terms) != 1 or terms[0].table is not None or self._domain.graph.term:
            return None
        along = [(each.divisor, stride) for each, stride in terms[0].strides if each.direction is Direction.LEAF]
        is_contiguous = along and all(divisor == stride for divisor, stride in along)
        return self._domain.operand_names[getattr(self._wiring.roles, factor)] if is_contiguous else None

    def _element(self, part: str, operand: int) -> Expr:
        _, _, format = self._domain.operands[operand]
        text = f"{self._owner}{self._domain.operand_names[operand]}[{self.index(part)}]"
        kind = self._dialect.array_type(format, self._domain)
        return self._dialect.held_as(Expr(text, kind, Rounding(format)), self._dialect.type_of(format))

    def _if_present(self, value: Expr, parts: Sequence[str], absent: float) -> Expr:
        """The value, or ``absent`` where any of these parts has no element."""
        dialect = self._dialect
        tests = [f"{each} < 0" for part in parts for each in self._addends(part, may_be_absent=True)]
        if not tests:
            return value
        text = dialect.choice(f" {dialect.either} ".join(tests), dialect.literal(absent, value.kind), value.text)
        return Expr(text, value.kind, value.rounding)

    def _elements(self) -> list[Expr]:
        """The elements of x and of any y in one term."""
        wiring = self._wiring
        x = self._element("x", wiring.roles.x)
        if wiring.index_terms("negated"):
            signed = self._dialect.choice(f"({self.index('negated')}) % 2 == 1", self._math.negated(x).text, x.text)
            x = x._replace(text=signed)
        # Adding -0 changes nothing.
        x = self._if_present(x, ["x"], -0.0 if wiring.gaps is Gaps.SKIPPED else 0.0)
        if wiring.roles.y is None:
            return [x]
        needed = ["y"] if wiring.gaps is Gaps.PADDED else ["y", "x"]
        return [x, self._if_present(self._element("y", wiring.roles.y), needed, 0.0)]

    def factors(self) -> list[Expr]:
        """The factors of one term, after any maps."""
        domain = self._domain
        elements = self._elements()
        if not domain.graph.term:
            return elements
        dtype = Rounding(domain.factor_dtypes[0])

        def apply(node: Mapped, *arguments: list[Expr]) -> list[Expr]:
            factors = factors_of(node.map, [each for (each,) in arguments], self._math, Rounding(carrier_of(domain)))
            return [self._math.rounded(each, dtype) for each in factors]

        kind = self._dialect.type_of(dtype.format)
        return [
            self._dialect.held_as(it, kind) for it in domain.graph.terms.evaluate(elements[:1], elements[1:], apply)
        ]

    def leaf_inputs(self) -> dict[str, Expr]:
        """All that varies from leaf to leaf: "x", and any "y", "scale_a" and "scale_b"."""
        found = dict(zip("xy", self.factors(), strict=False))
        for number, port in enumerate(self._wiring.scales, len(self._domain.dtypes)):
            found[port.name] = self._element(port.name, number)
        return found

    def bias(self) -> str:
        number = self._wiring.roles.bias
        return "0.0" if number is None else self._element("bias", number).text
