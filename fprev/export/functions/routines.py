"""A routine as a function, with a statement for each primitive."""

import json
import math
from collections.abc import Sequence

import numpy as np

from fprev.export.dialect import Dialect
from fprev.export.functions.spellings import ArraySpelling
from fprev.model.functions.routine import Primitive, Routine, RoutineStep, ValueKind
from fprev.model.numerics.formats import Array, widen

#: Those whose float32 result may differ from their float64 one.
_ROUNDING = {Primitive.ADD, Primitive.SUBTRACT, Primitive.MULTIPLY, Primitive.DIVIDE, Primitive.SQRT, Primitive.CONVERT}


class RoutineWriter:
    """Writes the routines of one file. One that stands twice is written once."""

    def __init__(self, dialect: Dialect, spelling: ArraySpelling) -> None:
        self.dialect = dialect
        self.spelling = spelling
        self._names: dict[tuple[Routine, int], str] = {}

    def call(self, routine: Routine, arguments: Sequence[str], result: int = 0) -> str:
        """An expression for one of the routine's results."""
        if (routine, result) not in self._names:
            self._names[routine, result] = self._define(routine, routine.results[result])
        return f"{self._names[routine, result]}({', '.join(arguments)})"

    def using(self, pattern: str) -> str:
        """A spelling's text, once the helpers that it lists are among the file's needs."""
        text, *helpers = pattern.split(" @")
        self.dialect.needs.update(helpers)
        return text

    def remark(self, words: str) -> str:
        """A comment. The words come from a file, so they are quoted ASCII, which cannot end it."""
        return f"{self.dialect.comment} {json.dumps(words)}"

    def entry(self, stem: str, table: Array, index: str) -> str:
        """One entry of a table of any kind. A table of floats is written as their bits."""
        kind = ValueKind(table.dtype.name)
        stored = kind.twin if kind.is_float else kind

        def declare(name: str, entries: str) -> str:
            return self.spelling.table(name, entries, self.spelling.types[stored])

        entry = self.dialect.looked_up(stem, table.view(stored.dtype), index, declare)
        return self._spelled(Primitive.REINTERPRET, kind, stored, [entry]) if kind.is_float else entry

    def _define(self, routine: Routine, result: int) -> str:
        spelling = self.spelling
        types = spelling.types
        needed = {result}
        for place in range(result, -1, -1):
            if place in needed:
                needed.update(routine.instructions[place].arguments)
        texts, body = {}, []
        for place in sorted(needed):
            each = routine.instructions[place]
            texts[place] = self._literal(each) if each.primitive is Primitive.CONSTANT else f"t{place}"
            if each.arguments:
                first = routine.instructions[each.arguments[0]].kind
                value = self._value(each, first, [texts[argument] for argument in each.arguments])
                body.append(spelling.constant(texts[place], types[each.kind], value))
        name = self.dialect.unique("routine")
        parameters = ", ".join(spelling.scalar(f"t{at}", types[kind]) for at, kind in enumerate(routine.input_kinds))
        head = spelling.head(name, parameters, types[routine.instructions[result].kind])
        self.dialect.lines += [self.remark(routine.name), *self.dialect.define(head, body, texts[result])]
        return name

    def _value(self, instruction: RoutineStep, first: ValueKind, arguments: list[str]) -> str:
        if not instruction.table:
            return self._spelled(instruction.primitive, instruction.kind, first, arguments)
        (index,) = arguments
        last = str(instruction.table.values.size - 1)
        within = self.dialect.choice(f"{index} < 0", "0", self.dialect.choice(f"{index} > {last}", last, index))
        return self.entry("TABLE", instruction.table.values, self.spelling.entry(within))

    def _spelled(self, primitive: Primitive, kind: ValueKind, first: ValueKind, arguments: list[str]) -> str:
        """The expression for a primitive whose result has this kind, and whose first argument has that one."""
        keys = [f"{primitive}:{own}:{other}" for own in _names_of(kind) for other in _names_of(first)]
        keys += [*(f"{primitive}:{own}" for own in _names_of(kind)), primitive.value]
        pattern = next(self.spelling.primitives[key] for key in keys if key in self.spelling.primitives)
        bits = 8 * kind.dtype.itemsize
        words = {"type": self.spelling.types[kind], "bits": bits, "last": bits - 1, "half": 2 ** (bits - 1)}
        text = self.using(pattern.format(*arguments, **words))
        is_too_wide = self.spelling.computes_in_float64 and kind is ValueKind.FLOAT32 and primitive in _ROUNDING
        return self.dialect.helper("single", text) if is_too_wide else text

    def _literal(self, constant: RoutineStep) -> str:
        kind = constant.kind
        bits = 8 * kind.dtype.itemsize
        if not kind.is_float:
            text = self.spelling.integer(constant.immediate, self.spelling.types[kind], bits)
        elif math.isfinite(value := float(widen(np.asarray(constant.constant)))):
            text = self.spelling.finite_float(value, self.spelling.types[kind])
        else:
            stored = self.spelling.integer(constant.immediate, self.spelling.types[kind.twin], bits)
            return self._spelled(Primitive.REINTERPRET, kind, kind.twin, [stored])
        return f"({text})" if constant.immediate < 0 else text


def _names_of(kind: ValueKind) -> tuple[str, str]:
    return kind.value, "float" if kind.is_float else "int"
