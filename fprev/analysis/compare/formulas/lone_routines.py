"""What elementwise steps do to one element, as one routine; and whether two such routines compute the same."""

import itertools
import logging
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.model.functions.expressions import Traced, inlined, narrowed, traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import Applied, Viewed
from fprev.model.functions.routine import Primitive, Routine, RoutineStep, ValueKind
from fprev.model.numerics.formats import Array, Format, convert, same_bits, widen

log = logging.getLogger(__name__)

#: What two routines can be shown to differ in alone.
ASPECTS = (Difference.FMA, Difference.SCALING, Difference.PRECISION)
#: Of all arguments together. Every input of a float32 takes tens of seconds.
MOST_BITS_TRIED = 32
_AT_ONCE = 2**18  # inputs, which then stay in the cache


def lone_routine(formula: Formula, place: int, element: int, leaves: Sequence[int]) -> Routine:
    """Returns how one element of a value is made from the values at ``leaves``, which are the routine's inputs.

    Only elementwise steps and views may lie between. The last value is rounded to the result's dtype.
    """
    types = formula.types
    first = len(types) - len(formula.nodes)

    def function(*inputs: Traced) -> Traced:
        made: dict[tuple[int, int], Traced] = {}

        def value_at(place: int, element: int) -> Traced:
            if place in leaves:
                return inputs[leaves.index(place)]
            if (place, element) not in made:
                made[place, element] = computed(place, np.unravel_index(element, types[place].shape or (1,)))
            return made[place, element]

        def computed(place: int, index: Sequence[np.intp]) -> Traced:
            node = formula.nodes[place - first]
            if isinstance(node, Viewed):
                return value_at(node.arguments[0], node.start + int(np.dot(index, node.strides or (0,))))
            assert isinstance(node, Applied)
            places = node.places.values if node.places else np.zeros((), int)
            arguments = [value_at(each, _broadcast_from(index, types[each].shape)) for each in node.arguments]
            return inlined(node.routines[places.flat[_broadcast_from(index, places.shape)]], *arguments)

        value = value_at(place, element)
        return narrowed(value, formula.domain.result) if place == len(types) - 1 else value

    return traced("", function, *(types[each].kind for each in leaves))


def _broadcast_from(index: Sequence[np.intp], shape: tuple[int, ...]) -> int:
    """Returns the flat element of an array of this shape that broadcasting takes to an index."""
    return int(np.ravel_multi_index(tuple(index[-len(shape) :]), shape, mode="clip")) if shape else 0


def aspects_between(a: Routine, b: Routine) -> tuple[Difference, ...] | None:
    """Returns the fewest aspects without which two routines are one expression; or None if they differ in more."""
    for count in range(len(ASPECTS) + 1):
        for ignored in itertools.combinations(ASPECTS, count):
            terms = _RoutineTerms(ignored)
            if terms.of(a) == terms.of(b):
                return ignored
    return None


class _RoutineTerms:
    """Numbers expressions, so that those are equal which differ only in the ignored aspects or in operands' order."""

    def __init__(self, ignored: Collection[Difference]) -> None:
        self._ignored = ignored
        self._numbers: dict[Hashable, int] = {}
        self._constants: dict[int, np.floating] = {}
        self._negated: dict[int, int] = {}  # for each negation, its operand

    def of(self, routine: Routine) -> list[int]:
        terms: list[int] = []
        for each in routine.instructions:
            kinds = [routine.instructions[place].kind for place in each.arguments]
            only_rounds = each.primitive is Primitive.CONVERT and each.kind.is_float and kinds[0].is_float
            arguments = [terms[place] for place in each.arguments]
            is_ignored = only_rounds and Difference.PRECISION in self._ignored
            terms.append(arguments[0] if is_ignored else self._term(each, arguments))
        return [terms[place] for place in routine.results]

    def _term(self, instruction: RoutineStep, arguments: list[int]) -> int:
        primitive, kind = instruction.primitive, instruction.kind
        if not kind.is_float:
            return self._number(primitive, kind, instruction.immediate, instruction.table, *arguments)
        if Difference.PRECISION in self._ignored:
            kind = ValueKind.FLOAT32
        if primitive is Primitive.CONSTANT:
            with np.errstate(all="ignore"):
                return self._constant(kind.dtype.type(instruction.constant))
        if primitive is Primitive.NEGATE:
            return self._negation(arguments[0])
        if primitive is Primitive.SUBTRACT:
            return self._either_way(Primitive.ADD, kind, arguments[0], self._negation(arguments[1]))
        if primitive is Primitive.ADD:
            return self._either_way(primitive, kind, *arguments)
        if primitive is Primitive.MULTIPLY:
            return self._product(kind, *arguments)
        if primitive is Primitive.FMA and Difference.FMA in self._ignored:
            return self._either_way(Primitive.ADD, kind, self._product(kind, *arguments[:2]), arguments[2])
        if primitive is Primitive.DIVIDE and Difference.SCALING in self._ignored:
            return self._quotient(kind, *arguments)
        return self._number(primitive, kind, instruction.immediate, instruction.table, *arguments)

    def _number(self, *parts: Hashable) -> int:
        return self._numbers.setdefault(parts, len(self._numbers))

    def _constant(self, value: np.floating) -> int:
        term = self._number(value.tobytes())
        self._constants[term] = value
        return term

    def _either_way(self, primitive: Primitive, kind: ValueKind, *arguments: int) -> int:
        return self._number(primitive, kind, *sorted(arguments))

    def _negation(self, term: int) -> int:
        if term in self._constants:
            return self._constant(-self._constants[term])
        if term in self._negated:
            return self._negated[term]
        negation = self._number(Primitive.NEGATE, term)
        self._negated[negation] = term
        return negation

    def _product(self, kind: ValueKind, *factors: int) -> int:
        product = self._either_way(Primitive.MULTIPLY, kind, *(self._negated.get(each, each) for each in factors))
        return self._negation(product) if sum(each in self._negated for each in factors) == 1 else product

    def _quotient(self, kind: ValueKind, dividend: int, divisor: int) -> int:
        """Returns it as a product with a reciprocal."""
        if divisor in self._constants:
            with np.errstate(all="ignore"):
                reciprocal = self._constant(1 / self._constants[divisor])
        else:
            reciprocal = self._number(Primitive.DIVIDE, kind, divisor)
        return reciprocal if self._constants.get(dividend) == 1 else self._product(kind, dividend, reciprocal)


def bits_of(formats: Sequence[Format]) -> int:
    return sum(8 * each.dtype.itemsize for each in formats)


@lru_cache(maxsize=16)  # a sweep meets the same pair at many sizes
def parting_arguments(a: Routine, b: Routine, formats: tuple[Format, ...]) -> list[float] | None:
    """Returns arguments on which two routines differ. Up to `MOST_BITS_TRIED`, None means that there are none."""
    for batch in _batches(formats):
        ours, theirs = (
            each(*(convert(it, kind.as_format) for it, kind in zip(batch, each.input_kinds, strict=True)))
            for each in (a, b)
        )
        if ours.tobytes() == theirs.tobytes():
            continue
        if len(differing := np.flatnonzero(~same_bits(widen(ours), widen(theirs)))):
            arguments = widen([widen(each[differing]) for each in batch])
            with np.errstate(all="ignore"):
                oddness = np.nan_to_num(np.abs(np.log2(np.abs(arguments))), nan=np.inf).max(axis=0)
            return list(arguments[:, oddness.argmin()].tolist())
    return None


def _batches(formats: Sequence[Format]) -> Iterator[list[Array]]:
    """Yields ordinary arguments, special ones, those of any size, and then all if they are few enough."""
    random = np.random.default_rng(0)
    for scale in (1, 4, 32):
        yield [convert(scale * random.standard_normal(_AT_ONCE), each) for each in formats]
    yield [convert(random.choice([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], _AT_ONCE), each) for each in formats]
    for _ in range(16):
        yield [np.frombuffer(random.bytes(_AT_ONCE * each.dtype.itemsize), each.dtype) for each in formats]
    if (bits := bits_of(formats)) > MOST_BITS_TRIED:
        return
    log.info("diff: trying all 2^%d inputs of two routines", bits)
    offsets = np.arange(min(_AT_ONCE, 2**bits), dtype=np.uint32)
    for start in range(0, 2**bits, _AT_ONCE):
        patterns = offsets + np.uint32(start)
        shifts = (bits_of(formats[:number]) for number in range(len(formats)))
        fields = (patterns >> np.uint32(shift) if shift else patterns for shift in shifts)
        yield [
            field.astype(f"u{each.dtype.itemsize}", copy=False).view(each.dtype)
            for field, each in zip(fields, formats, strict=True)
        ]
