"""An elementwise function, as a straight-line program over a closed list of primitives.

Every primitive gives the same bits on any machine, apart from which NaN it is. `expressions.py` writes routines.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fprev.model import limits
from fprev.model.errors import FprevError, require_within
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Array, Format
from fprev.model.numerics.rounding import NativeEnum
from fprev.model.system.core import Workers, core

KERNELS = core.KERNELS[0]


class ValueKind(NativeEnum):
    """The type of a value. Narrower floats are held in float32, and a condition is an int32 that is not zero."""

    FLOAT32 = "float32"
    FLOAT64 = "float64"
    INT32 = "int32"
    INT64 = "int64"

    @staticmethod
    def holding(format: Format) -> "ValueKind":
        return ValueKind.FLOAT32 if FLOAT32.holds(format) else ValueKind.FLOAT64

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @property
    def as_format(self) -> Format:
        """That of a kind of float."""
        return FLOAT32 if self is ValueKind.FLOAT32 else FLOAT64

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def twin(self) -> "ValueKind":
        """The integer that is as wide as this float, or the other way round."""
        return ValueKind(f"{'int' if self.is_float else 'float'}{8 * self.dtype.itemsize}")


class Primitive(NativeEnum):
    """Floats round to nearest, once, and keep subnormals. Integers wrap around."""

    INPUT = "input"  #: the argument whose number is the immediate
    CONSTANT = "constant"  #: whose bits are the immediate
    LOOKUP = "lookup"  #: the table's entry at an index, or its nearest end
    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"
    DIVIDE = "divide"
    FMA = "fma"  #: a * b + c
    SQRT = "sqrt"
    NEGATE = "negate"
    ABS = "abs"
    RINT = "rint"  #: the nearest whole number, or the even one
    FLOOR = "floor"
    LESS = "less"  #: 1 or 0
    LESS_EQUAL = "less_equal"
    EQUAL = "equal"
    SELECT = "select"  #: b if a, and otherwise c
    AND = "and"
    OR = "or"
    XOR = "xor"
    SHIFT_LEFT = "shift_left"  #: by b modulo the width
    SHIFT_RIGHT = "shift_right"  #: likewise, keeping the sign
    CONVERT = "convert"  #: a float is cut toward zero; if no integer holds it, it gives the least
    REINTERPRET = "reinterpret"  #: the same bits


#: The kinds of each primitive's arguments, and of its result. T is any one kind, F one float, I one integer, C a
#: condition or an index, and X another kind.
_SIGNATURES = {
    ">T": "input constant",
    "C>T": "lookup",
    "TT>T": "add subtract multiply",
    "FF>F": "divide",
    "FFF>F": "fma",
    "F>F": "sqrt negate abs rint floor",
    "TT>C": "less less_equal equal",
    "CTT>T": "select",
    "II>I": "and or xor shift_left shift_right",
    "X>T": "convert reinterpret",
}
_SIGNATURE_OF = {Primitive(name): key.replace(">", "") for key, names in _SIGNATURES.items() for name in names.split()}
_KINDS_OF = {
    "F": (ValueKind.FLOAT32, ValueKind.FLOAT64),
    "I": (ValueKind.INT32, ValueKind.INT64),
    "C": (ValueKind.INT32,),
}


class Table:
    """A constant array. Two are equal if they have the same shape and bits."""

    def __init__(self, values: Any) -> None:
        self.values: Array = np.array(values, order="C")
        self.values.flags.writeable = False

    @cached_property
    def digest(self) -> str:
        content = self.values.astype(self.values.dtype.newbyteorder("<"), copy=False).tobytes()
        return hashlib.sha256(f"{self.values.dtype.name}{self.values.shape}".encode() + content).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


class RoutineStep(NamedTuple):
    """One primitive. Its value has the number of its place in the routine."""

    primitive: Primitive
    kind: ValueKind
    arguments: tuple[int, ...] = ()
    immediate: int = 0
    table: Table | None = None

    @property
    def constant(self) -> Any:
        """A constant's value, as a NumPy scalar."""
        return np.array(self.immediate, f"i{self.kind.dtype.itemsize}").view(self.kind.dtype)[()]


def require_well_typed(instruction: RoutineStep, arguments: Sequence[ValueKind]) -> None:
    signature = _SIGNATURE_OF[instruction.primitive]
    kinds = [*arguments, instruction.kind]
    chosen = dict(zip(signature, kinds, strict=False))
    fits = [chosen.get(letter) for letter in signature] == kinds
    fits &= all(kind in _KINDS_OF.get(letter, ValueKind) for letter, kind in chosen.items())
    if not fits or (instruction.primitive is Primitive.REINTERPRET and kinds[0].twin is not kinds[1]):
        raise FprevError(f"{instruction.primitive} cannot make {instruction.kind} of ({', '.join(arguments)})")
    table = instruction.table
    if (table is not None) != (instruction.primitive is Primitive.LOOKUP):
        raise FprevError("every lookup needs a table, and nothing else takes one")
    if table and (table.values.dtype != instruction.kind.dtype or table.values.ndim != 1 or not table.values.size):
        raise FprevError(f"a lookup of {instruction.kind} needs one line of those")
    half = 2 ** (8 * instruction.kind.dtype.itemsize - 1)
    if not -half <= instruction.immediate < half:
        raise FprevError(f"{instruction.immediate} has more bits than {instruction.kind}")


class Routine:
    """It starts with its inputs, in order. Two are equal if their instructions are, whatever their names."""

    def __init__(self, name: str, instructions: Sequence[RoutineStep], results: Sequence[int]) -> None:
        self.name = name  #: of the algorithm, for people
        self.instructions = tuple(instructions)
        self.results = tuple(results)
        self.input_kinds = [each.kind for each in instructions if each.primitive is Primitive.INPUT]
        self._check()
        self.result_kinds = [instructions[place].kind for place in results]

    def _check(self) -> None:
        require_within("instructions in a routine", len(self.instructions), limits.MOST_INSTRUCTIONS)
        for place, each in enumerate(self.instructions):
            if not all(0 <= argument < place for argument in each.arguments):
                raise FprevError(f"instruction {place} reads a value that does not come before it")
            if each.primitive is Primitive.INPUT and not each.immediate == place < len(self.input_kinds):
                raise FprevError("a routine must start with its inputs, in order")
            require_well_typed(each, [self.instructions[argument].kind for argument in each.arguments])
        if not (self.input_kinds and self.results and all(0 <= it < len(self.instructions) for it in self.results)):
            raise FprevError("a routine needs an input, and results that are among its values")

    @cached_property
    def native(self) -> core.Routine:
        return core.Routine(self.instructions, self.results)

    def all_results(self, *arguments: Array) -> list[Array]:
        """Its results on arrays of its input kinds, which are broadcast."""
        whole = np.broadcast_arrays(*(np.require(each, requirements="A") for each in arguments))
        if [each.dtype for each in whole] != [kind.dtype for kind in self.input_kinds]:
            raise ValueError("an array has the wrong dtype")
        results = [np.empty(whole[0].shape, kind.dtype) for kind in self.result_kinds]
        self.native.run(whole, results, Workers(KERNELS))
        return results

    def __call__(self, *arguments: Array) -> Array:
        """Its first result."""
        return self.all_results(*arguments)[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Routine) and (self.instructions, self.results) == (other.instructions, other.results)

    def __hash__(self) -> int:
        return hash((self.instructions, self.results))

    def __reduce__(self) -> tuple[type["Routine"], tuple[Any, ...]]:
        return Routine, (self.name, self.instructions, self.results)

    def __repr__(self) -> str:
        return f"<Routine {self.name!r} of {len(self.instructions)} instructions>"
