"""A formula as the body of one function: each node fills an array of its own, in a loop over `i`."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fprev.export.dialect import Dialect, Unexportable
from fprev.export.functions.routines import RoutineWriter
from fprev.export.functions.spellings import ArraySpelling
from fprev.export.functions.sums import SumWriter
from fprev.model.causes import Cause
from fprev.model.functions import expressions
from fprev.model.functions.expressions import Value, is_nan, narrowed, select, traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import AnyNode, Applied, ArrayType, Greatest, OrderedSum, Viewed
from fprev.model.functions.routine import Kind
from fprev.model.numerics.formats import FLOAT32, Format


class NamedArray(NamedTuple):
    name: str
    shape: tuple[int, ...]
    kind: Kind

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class NodeWriter:
    """``body`` computes ``result`` from the arrays that the domain names. ``made`` are the arrays that it allocates."""

    def __init__(self, formula: Formula, dialect: Dialect, spelling: ArraySpelling) -> None:
        self._formula = formula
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

    def _add(self, node: AnyNode, own: ArrayType) -> None:
        value = NamedArray(f"v{len(self._values)}", *own)
        allocation = self._spelling.new_array(value.name, self._spelling.types[value.kind], value.size)
        self.body += [self._routines.remark(node.label), self._routines.using(allocation)]
        self.body += self._filling(node, value, [self._values[place] for place in node.arguments])
        self._values.append(value)

    def _filling(self, node: AnyNode, value: NamedArray, arguments: list[NamedArray]) -> list[str]:
        match node:
            case Applied():
                statements = self._applied(node, value, arguments)
            case Viewed():
                index = self._index("i", node.shape, node.strides, node.start)
                statements = [self._dialect.assign(f"{value.name}[i]", f"{arguments[0].name}[{index}]")]
            case Greatest():
                statements = self._greatest(node, value, arguments[0])
            case OrderedSum():
                return [self.sums.call(node.claim, [each.name for each in arguments], value.name)]
            case _:
                raise Unexportable(f"a node of the type {type(node).__name__}")
        return self._dialect.counted("i", value.size, statements)

    def _applied(self, node: Applied, value: NamedArray, arguments: list[NamedArray]) -> list[str]:
        dialect = self._dialect
        elements = [f"{each.name}[{self._broadcast_index(value.shape, each.shape)}]" for each in arguments]
        stores = [dialect.assign(f"{value.name}[i]", self._routines.call(each, elements)) for each in node.routines]
        if not node.places:
            return stores
        places = node.places.values
        place = self._routines.entry(
            "PLACES", places.astype(np.int32), self._broadcast_index(value.shape, places.shape)
        )
        return [line for number, it in enumerate(stores) for line in dialect.block("if", f"{place} == {number}", it)]

    def _greatest(self, node: Greatest, value: NamedArray, array: NamedArray) -> list[str]:
        def greater(a: Value, b: Value) -> Value:
            return select(is_nan(a) | (a > b), a, b) + 0.0

        strides = _c_strides(array.shape)
        along = [size if axis in node.axes else 1 for axis, size in enumerate(array.shape)]
        first = self._index("i", value.shape, strides)
        other = f"{array.name}[{first} + {self._index('k', along, strides)}]"
        routine = traced("the greater of two", greater, value.kind, value.kind)
        step = self._dialect.assign(f"{value.name}[i]", self._routines.call(routine, [f"{value.name}[i]", other]))
        start = self._dialect.assign(f"{value.name}[i]", f"{array.name}[{first}]")
        return [start, *self._dialect.counted("k", math.prod(along), [step])]

    def _broadcast_index(self, whole: tuple[int, ...], own: tuple[int, ...]) -> str:
        padded = (1,) * (len(whole) - len(own)) + own
        return self._index(
            "i", whole, [it if size > 1 else 0 for size, it in zip(padded, _c_strides(padded), strict=True)]
        )

    def _index(self, counter: str, shape: Sequence[int], strides: Sequence[int], start: int = 0) -> str:
        """The flat index of the element at this count, in the C order of a shape whose axes have these strides."""
        merged: list[tuple[int, int]] = []
        for size, stride in zip(shape, strides, strict=True):
            if merged and merged[-1][1] == size * stride:
                merged[-1] = merged[-1][0] * size, stride
            elif size > 1:
                merged.append((size, stride))
        addends = [str(start)] if start else []
        for axis, (size, stride) in enumerate(merged):
            inner = math.prod(later for later, _ in merged[axis + 1 :])
            text = counter if inner == 1 else f"{counter} {self._dialect.divide} {inner}"
            text += f" % {size}" if axis else ""
            if stride:
                addends.append(text if stride == 1 else f"{text} * {stride}")
        return " + ".join(addends) or "0"

    def refusals(self, excepted: Sequence[Cause], refusal: str) -> list[str]:
        """Statements that run ``refusal``, with its kind, on an input that `Formula.kinds_met` would except."""
        domain = self._formula.domain
        ends = [*zip(self.inputs, domain.dtypes, strict=True), (self.result, domain.result)]
        singles = [(each, FLOAT32) for each in self.made if each.kind is Kind.FLOAT32]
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


def _is_subnormal(format: Format) -> Callable[[Value], Value]:
    return lambda x: (abs(x) > 0.0) & (abs(x) < 2.0**format.min_exponent)


def _c_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
