"""Fusing products into sums as a compiler does, so that an algorithm is written once for every build of it."""

from collections import defaultdict
from enum import Enum, auto
from functools import cache, wraps

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms.algorithm import Writer
from fprev.model.functions.expressions import Traced
from fprev.model.functions.routine import Primitive, Routine, ValueKind

_SUMS = (Primitive.ADD, Primitive.SUBTRACT)


class Compiler(Enum):
    """Each takes the left one of two products that it could fuse into a sum."""

    GCC = auto()  #: fuses a product that only sums read, into each of them
    LLVM = auto()  #: fuses a product that one sum reads, and nothing else


def contracted(routine: Routine, compiler: Compiler) -> Routine:
    """The routine with an FMA wherever this compiler would put one."""
    readers = defaultdict(list)
    for each in routine.instructions:
        for place in each.arguments:
            readers[place].append(each.primitive)

    def is_fusable(place: int) -> bool:
        own = routine.instructions[place]
        if own.primitive is not Primitive.MULTIPLY or not own.kind.is_float or place in routine.results:
            return False
        if compiler is Compiler.LLVM:
            return len(readers[place]) == 1
        return all(reader in _SUMS for reader in readers[place])

    def write(*inputs: Traced) -> list[Traced]:
        values = list(inputs)
        for each in routine.instructions[len(inputs) :]:
            read = [values[place] for place in each.arguments]
            subtracts = each.primitive is Primitive.SUBTRACT
            if each.primitive in _SUMS and is_fusable(each.arguments[0]):
                a, b = read[0].arguments
                values.append(e.fma(a, b, -read[1] if subtracts else read[1]))
            elif each.primitive in _SUMS and is_fusable(each.arguments[1]):
                a, b = read[1].arguments
                values.append(e.fma(-a if subtracts else a, b, read[0]))
            else:
                values.append(Traced(each, *read))
        return [values[place] for place in routine.results]

    return e.traced(routine.name, write, *routine.input_kinds)


def compiled(write: Writer, compiler: Compiler) -> Writer:
    """The function as this compiler builds it, by itself, for a processor that has FMA."""

    @cache
    def routine(*kinds: ValueKind) -> Routine:
        return contracted(e.traced("", write, *kinds), compiler)

    @wraps(write)
    def built(*arguments: Traced) -> Traced:
        return e.inlined(routine(*(each.kind for each in arguments)), *arguments)

    return built
