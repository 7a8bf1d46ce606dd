"""A formula as the body of one function: each node fills an array of its own, in a loop over `i`."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fprev.export.dialect import Dialect
from fprev.export.functions.folds import fold_statements
from fprev.export.functions.indices import broadcast_index, index_at, index_in_row
from fprev.export.functions.routines import RoutineWriter
from fprev.export.functions.spellings import ArraySpelling
from fprev.export.functions.sums import SumWriter
from fprev.model.causes import Cause
from fprev.model.functions import expressions
from fprev.model.functions.expressions import Traced, is_nan, narrowed, select, traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import AnyNode, Applied, ArrayType, Folded, Greatest, OrderedSum, Viewed
from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import FLOAT32, Format
from fprev.model.rules.function_rule import FunctionRule


class NamedArray(NamedTuple):
    name: str
    shape: tuple[int, ...]
    kind: ValueKind

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class NodeWriter:
    """``body`` computes ``result`` from the arrays that the domain names. ``made`` are the arrays that it allocates."""

    def __init__(
        self, formula: Formula, dialect: Dialect, spelling: ArraySpelling, rule: FunctionRule | None = None
    ) -> None:
        """Given a ``rule``, whose example the formula is, the arrays of the example's length have `n` elements."""
        self._formula = formula
        self._rule = rule
        self._regimes = iter(rule.sums if rule else ())
        self._dialect = dialect
        self._spelling = spelling
        self._routines = RoutineWriter(dialect, spelling)
        self.sums = SumWriter(self._routines)
        self.body: list[str] = []
        types = formula.types
        self.inputs = [NamedArray(name, *own) for name, own in zip(formula.domain.operand_names, types, strict=False)]
        self._values = list(self.inputs)
        for node, own in zip(formula.nodes, types[len(self.inputs) :], strict=True):
            self._add(node, own)
        last = self._values[-1]
        if not formula.domain.result.holds(last.kind.as_format):
            rounding = traced("rounding", lambda x: narrowed(x, formula.domain.result), last.kind)
            self._add(Applied("the result", (len(self._values) - 1,), (rounding,)), ArrayType(*last[1:]))
        self.made = self._values[len(self.inputs) :]
        self.result = self.made[-1]

    def size(self, count: int) -> str:
        return "n" if self._rule and count == self._rule.length else str(count)

    def _add(self, node: AnyNode, own: ArrayType) -> None:
        value = NamedArray(f"v{len(self._values)}", *own)
        allocation = self._spelling.new_array(value.name, self._spelling.types[value.kind], self.size(value.size))
        self.body += [self._routines.remark(node.label), self._routines.using(allocation)]
        self.body += self._filling(node, value, [self._values[place] for place in node.arguments])
        self._values.append(value)

    def _filling(self, node: AnyNode, value: NamedArray, arguments: list[NamedArray]) -> list[str]:
        match node:
            case Applied():
                statements = self._applied(node, value, arguments)
            case Viewed():
                index = index_at(self._dialect, "i", node.shape, node.strides, node.start)
                statements = [self._dialect.assign(f"{value.name}[i]", f"{arguments[0].name}[{index}]")]
            case Greatest():
                statements = self._greatest(node, value, arguments[0])
            case OrderedSum() if self._rule:
                total = self.sums.by_rule(node.claim.domain, next(self._regimes), [each.name for each in arguments])
                return [self._dialect.assign(f"{value.name}[0]", total)]
            case OrderedSum():
                return [self.sums.call(node.claim, [each.name for each in arguments], value.name)]
            case Folded():
                return fold_statements(
                    self._routines, node, arguments[0].name, ArrayType(*arguments[0][1:]), value.name
                )
        return self._dialect.counted("i", self.size(value.size), statements)

    def _applied(self, node: Applied, value: NamedArray, arguments: list[NamedArray]) -> list[str]:
        dialect = self._dialect
        routines = node.routines
        elements = [f"{each.name}[{broadcast_index(dialect, value.shape, each.shape)}]" for each in arguments]
        if self._rule and (taking_n := self._rule.routine_of_length(len(self._values) - len(self.inputs))):
            routines = (taking_n,)
            elements.append(dialect.length(self._spelling.types[ValueKind.FLOAT64]))
        stores = [dialect.assign(f"{value.name}[i]", self._routines.call(each, elements)) for each in routines]
        if not node.places:
            return stores
        places = node.places.values
        place = self._routines.entry(
            "PLACES", places.astype(np.int32), broadcast_index(dialect, value.shape, places.shape)
        )
        return [line for number, it in enumerate(stores) for line in dialect.block("if", f"{place} == {number}", it)]

    def _greatest(self, node: Greatest, value: NamedArray, array: NamedArray) -> list[str]:
        def greater(a: Traced, b: Traced) -> Traced:
            return select(is_nan(a) | (a > b), a, b) + 0.0

        dialect = self._dialect
        own = f"{value.name}[i]"
        element = f"{array.name}[{index_in_row(dialect, array.shape, node.axes, 'k')}]"
        routine = traced("the greater of two", greater, value.kind, value.kind)
        step = self._routines.call(routine, [dialect.choice("k == 0", element, own), element])
        return dialect.counted("k", self.size(array.size // value.size), [dialect.assign(own, step)])

    def refusals(self, excepted: Sequence[Cause], refusal: str) -> list[str]:
        """Statements that run ``refusal``, with its kind, on an input that `Formula.kinds_met` would except."""
        domain = self._formula.domain
        ends = [*zip(self.inputs, domain.dtypes, strict=True), (self.result, domain.result)]
        singles = [(each, FLOAT32) for each in self.made if each.kind is ValueKind.FLOAT32]
        floats = [each for each in self.made if each.kind.is_float]
        tests = {
            Cause.NAN: [(each, is_nan) for each in self.inputs],
            Cause.INFINITIES: [(each, lambda x: expressions.equal(abs(x), math.inf)) for each in self.inputs],
            # This also refuses inputs that are not finite, which errs on the safe side.
            Cause.OVERFLOW: [(each, lambda x: (abs(x) < math.inf) ^ 1) for each in floats],
            Cause.SUBNORMALS: [(each, _is_subnormal(format)) for each, format in ends + singles],
            Cause.SIGNED_ZEROS: [(self.result, lambda x: expressions.equal(x, 0.0))],
        }
        lines = []
        for kind in excepted:
            for array, test in tests[kind]:
                meets = self._routines.call(traced(f"a test for {kind}", test, array.kind), [f"{array.name}[i]"])
                lines += self._dialect.counted(
                    "i", array.size, self._dialect.block("if", f"{meets} != 0", refusal.format(kind))
                )
        return lines


def _is_subnormal(format: Format) -> Callable[[Traced], Traced]:
    return lambda x: (abs(x) > 0.0) & (abs(x) < 2.0**format.min_exponent)
