"""Writing a routine as a Python function. Each operator on a `Traced` is one primitive, and so one rounding.

    routine = traced("a line", lambda x, y: fma(x, 0.5, y), Kind.FLOAT32, Kind.FLOAT32)

A Python number beside a value becomes the nearest constant of that value's kind.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fprev.model.functions.routine import Primitive, Routine, RoutineStep, Table, ValueKind, require_well_typed
from fprev.model.numerics.formats import FLOAT32, Format
from fprev.model.system.core import core


class Traced:
    """An instruction, with the values that it reads."""

    __array_ufunc__ = None  # so that NumPy's scalars leave an operator to this class

    def __init__(self, instruction: RoutineStep, *arguments: "Traced") -> None:
        require_well_typed(instruction, [each.kind for each in arguments])
        self.instruction = instruction
        self.arguments = arguments
        self.kind: ValueKind = instruction.kind

    def __add__(self, other: "Operand") -> "Traced":
        return _alike(Primitive.ADD, self, other)

    def __radd__(self, other: float) -> "Traced":
        return self + other

    def __sub__(self, other: "Operand") -> "Traced":
        return _alike(Primitive.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> "Traced":
        return _alike(Primitive.SUBTRACT, other, self)

    def __mul__(self, other: "Operand") -> "Traced":
        return _alike(Primitive.MULTIPLY, self, other)

    def __rmul__(self, other: float) -> "Traced":
        return self * other

    def __truediv__(self, other: "Operand") -> "Traced":
        return _alike(Primitive.DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> "Traced":
        return _alike(Primitive.DIVIDE, other, self)

    def __neg__(self) -> "Traced":
        return _alike(Primitive.NEGATE, self) if self.kind.is_float else 0 - self

    def __abs__(self) -> "Traced":
        return _alike(Primitive.ABS, self)

    def __and__(self, other: "Operand") -> "Traced":
        return _alike(Primitive.AND, self, other)

    def __or__(self, other: "Operand") -> "Traced":
        return _alike(Primitive.OR, self, other)

    def __xor__(self, other: "Operand") -> "Traced":
        return _alike(Primitive.XOR, self, other)

    def __lshift__(self, other: "Operand") -> "Traced":
        return _alike(Primitive.SHIFT_LEFT, self, other)

    def __rshift__(self, other: "Operand") -> "Traced":
        return _alike(Primitive.SHIFT_RIGHT, self, other)

    def __lt__(self, other: "Operand") -> "Traced":
        return _compared(Primitive.LESS, self, other)

    def __le__(self, other: "Operand") -> "Traced":
        return _compared(Primitive.LESS_EQUAL, self, other)

    def __gt__(self, other: "Operand") -> "Traced":
        return _compared(Primitive.LESS, other, self)

    def __ge__(self, other: "Operand") -> "Traced":
        return _compared(Primitive.LESS_EQUAL, other, self)

    def __bool__(self) -> bool:
        raise TypeError("a value is not known while it is traced; choose with select()")

    def to(self, kind: ValueKind) -> "Traced":
        return self if kind is self.kind else Traced(RoutineStep(Primitive.CONVERT, kind), self)

    def reinterpreted(self) -> "Traced":
        """A float's bits as an integer, or an integer's as a float."""
        return Traced(RoutineStep(Primitive.REINTERPRET, self.kind.twin), self)


Operand = Traced | float


def constant(number: Any, kind: ValueKind) -> Traced:
    """The nearest float; or an integer, which may be given as its unsigned bits."""
    signed = f"i{kind.dtype.itemsize}"
    if kind.is_float:
        with np.errstate(over="ignore"):
            bits = core.call_in_default_environment(lambda: np.array(number, kind.dtype).view(signed))
    else:
        bits = np.array(int(number) % 2**64, np.uint64).astype(signed)
    return Traced(RoutineStep(Primitive.CONSTANT, kind, immediate=int(bits)))


def _of_one_kind(operands: Sequence[Operand]) -> list[Traced]:
    kind = next(each.kind for each in operands if isinstance(each, Traced))
    return [each if isinstance(each, Traced) else constant(each, kind) for each in operands]


def _alike(primitive: Primitive, *operands: Operand) -> Traced:
    values = _of_one_kind(operands)
    return Traced(RoutineStep(primitive, values[0].kind), *values)


def _compared(primitive: Primitive, a: Operand, b: Operand) -> Traced:
    return Traced(RoutineStep(primitive, ValueKind.INT32), *_of_one_kind([a, b]))


def fma(a: Operand, b: Operand, c: Operand) -> Traced:
    return _alike(Primitive.FMA, a, b, c)


def sqrt(x: Traced) -> Traced:
    return _alike(Primitive.SQRT, x)


def rint(x: Traced) -> Traced:
    return _alike(Primitive.RINT, x)


def floor(x: Traced) -> Traced:
    return _alike(Primitive.FLOOR, x)


def equal(a: Operand, b: Operand) -> Traced:
    return _compared(Primitive.EQUAL, a, b)


def select(condition: Traced, a: Operand, b: Operand) -> Traced:
    """One of ``a`` and ``b`` must be a value."""
    values = _of_one_kind([a, b])
    return Traced(RoutineStep(Primitive.SELECT, values[0].kind), condition, *values)


def lookup(table: Table, index: Traced) -> Traced:
    return Traced(RoutineStep(Primitive.LOOKUP, ValueKind(table.values.dtype.name), table=table), index)


def is_nan(x: Traced) -> Traced:
    return equal(x, x) ^ 1


def at_most(x: Traced, limit: Operand) -> Traced:
    """NaN stays."""
    return select(x > limit, limit, x)


def at_least(x: Traced, limit: Operand) -> Traced:
    """NaN stays."""
    return select(x < limit, limit, x)


def copysign(x: Traced, sign: Traced) -> Traced:
    sign_bit = 1 << (8 * x.kind.dtype.itemsize - 1)
    return (abs(x).reinterpreted() | (sign.reinterpreted() & sign_bit)).reinterpreted()


def narrowed(x: Traced, format: Format) -> Traced:
    """The nearest number of this format, in the kind of ``x``."""
    own = x.kind.as_format
    if format.holds(own):
        return x
    if format == FLOAT32:
        return x.to(ValueKind.FLOAT32).to(x.kind)
    lost = own.precision - format.precision
    bits = abs(x).reinterpreted()
    size = ((bits + ((bits >> lost) & 1) + (2 ** (lost - 1) - 1)) & -(2**lost)).reinterpreted()
    if format.min_exponent > own.min_exponent:
        shifter = 2.0 ** (format.min_exponent + lost)  # whose last bit is the format's least subnormal
        size = select(abs(x) < 2.0**format.min_exponent, (abs(x) + shifter) - shifter, size)
    if format.max_exponent < own.max_exponent:
        size = select(size >= 2.0 ** (format.max_exponent + 1), np.inf, size)
    return select(is_nan(x), x, copysign(size, x))


def flushed(x: Traced) -> Traced:
    """Zero in place of a subnormal number, with its sign."""
    return select(abs(x) < float(np.finfo(x.kind.dtype).tiny), x * 0.0, x)


#: What a processor's flush-to-zero acts on: these primitives' arguments, and any float result.
_FLUSHING = {Primitive.ADD, Primitive.SUBTRACT, Primitive.MULTIPLY, Primitive.DIVIDE, Primitive.FMA, Primitive.SQRT}
_FLUSHING |= {Primitive.RINT, Primitive.FLOOR, Primitive.LESS, Primitive.LESS_EQUAL, Primitive.EQUAL, Primitive.CONVERT}


def _under_flush_to_zero(instruction: RoutineStep, arguments: Sequence[Traced]) -> Traced:
    """One primitive on normal numbers. A result just under the least of them is flushed, and not rounded up to it."""
    result = Traced(instruction, *arguments)
    if instruction.primitive not in (Primitive.MULTIPLY, Primitive.DIVIDE, Primitive.FMA) or not result.kind.is_float:
        return flushed(result) if result.kind.is_float else result
    # Twice that result is normal, and so is rounded as the processor does before it decides.
    doubled = Traced(instruction, *(each if place == 1 else each + each for place, each in enumerate(arguments)))
    return select(abs(doubled) < 2 * float(np.finfo(result.kind.dtype).tiny), result * 0.0, result)


def inlined(routine: Routine, *arguments: Traced, flushing: bool = False) -> Traced:
    """The routine's first result on these values. If ``flushing``, its arithmetic takes subnormal numbers for zeros."""
    return all_inlined(routine, *arguments, flushing=flushing)[0]


def all_inlined(routine: Routine, *arguments: Traced, flushing: bool = False) -> list[Traced]:
    values = list(arguments)
    normal: set[Traced] = set()

    def made_normal(value: Traced) -> Traced:
        own = value.instruction
        is_normal_constant = own.primitive is Primitive.CONSTANT and not 0 < abs(own.constant) < 2.0**-126
        if value in normal or is_normal_constant or not value.kind.is_float:
            return value
        normal.add(made := flushed(value))
        return made

    for each in routine.instructions[len(arguments) :]:
        read = [values[place] for place in each.arguments]
        if flushing and each.primitive in _FLUSHING:
            values.append(_under_flush_to_zero(each, [made_normal(value) for value in read]))
            normal.add(values[-1])
        else:
            values.append(Traced(each, *read))
    return [values[place] for place in routine.results]


def traced(name: str, function: Callable[..., Traced | Sequence[Traced]], *kinds: ValueKind) -> Routine:
    """The routine for a function of values of these kinds. What it computes twice, or does not use, is left out."""
    inputs = [Traced(RoutineStep(Primitive.INPUT, kind, immediate=number)) for number, kind in enumerate(kinds)]
    returned = function(*inputs)
    results = [returned] if isinstance(returned, Traced) else list(returned)
    place_of: dict[Traced, int] = {}
    instructions: dict[RoutineStep, int] = {}
    pending = [*reversed(results), *reversed(inputs)]
    while pending:
        value = pending[-1]
        if unplaced := [each for each in value.arguments if each not in place_of]:
            pending += reversed(unplaced)
            continue
        instruction = value.instruction._replace(arguments=tuple(place_of[each] for each in value.arguments))
        place_of[pending.pop()] = instructions.setdefault(instruction, len(instructions))
    return Routine(name, list(instructions), [place_of[each] for each in results])


def flushing(routine: Routine) -> Routine:
    """The routine as a processor runs it under flush-to-zero."""
    return traced(routine.name, lambda *inputs: all_inlined(routine, *inputs, flushing=True), *routine.input_kinds)
