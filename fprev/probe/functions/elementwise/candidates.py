"""The known algorithms that come near a target, each as a routine from the target's inputs to its result."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from fprev.model.functions.algorithms import FUNCTIONS, known
from fprev.model.functions.expressions import Traced, constant, flushing, inlined, narrowed, traced
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.numerics.formats import FLOAT32, Array, Format, convert
from fprev.model.problem.domain import Domain
from fprev.probe.functions.elementwise.arguments import hard_cases, is_narrow, stored, unlike
from fprev.probe.functions.subject import AnsweredCall

#: The share of ordinary values on which a candidate may be wrong. One that is further off is no rival to be told apart.
_MOST_WRONG = 0.25
_FEW_STEPS = 12  # a routine of more instructions is never computed step by step in 16 bits
_SCALARS = (2.0**-40, 2.0**40)  # the sizes between which one is sought
_NEIGHBOURS = np.array([0, -1, 1, -2, 2])


class _Call(NamedTuple):
    """An algorithm, and which input is each of its arguments. The number after the last input means the scalar."""

    routine: Routine
    order: tuple[int, ...]
    scalar: float | None = None

    def wrong_share(self, example: AnsweredCall, result: Format) -> float:
        kind = self.routine.input_kinds[0]
        given = [convert(each, kind.as_format) for each in (*example.arrays, self.scalar or 0)]
        results = self.routine(*(given[number] for number in self.order))
        return float(unlike(stored(results, result), example.result).mean())

    def adapted(self, domain: Domain) -> Routine:
        kind = self.routine.input_kinds[0]

        def result(*inputs: Traced) -> Traced:
            given = [*(each.to(kind) for each in inputs), constant(self.scalar or 0, kind)]
            wide = inlined(self.routine, *(given[number] for number in self.order))
            return narrowed(wide, domain.result).to(ValueKind.holding(domain.result))

        scalar = "" if self.scalar is None else f", with the constant {kind.dtype.type(self.scalar)!s}"
        return traced(self.routine.name + scalar, result, *map(ValueKind.holding, domain.dtypes))


def near_candidates(domain: Domain, examples: Sequence[AnsweredCall]) -> list[Routine]:
    """Those that give most of the results of any of the examples, the simpler first."""
    count = len(domain.dtypes)
    plain = [_Call(each, order) for order in permutations(range(count)) for each in _algorithms(domain, count)]
    near = []
    for example in examples:
        shares = [(each, each.wrong_share(example, domain.result)) for each in plain]
        if all(share for _, share in shares) and not is_narrow(domain.dtypes):
            solved = (it for each in _algorithms(domain, count + 1) for it in _solved(each, example, domain.result))
            shares += [(each, each.wrong_share(example, domain.result)) for each in solved]
        near += [each for each, share in shares if share <= _MOST_WRONG]
    adapted = dict.fromkeys(each.adapted(domain) for each in dict.fromkeys(near))
    return [variant for each in adapted for variant in _with_and_without_flushing(each, domain)]


def _algorithms(domain: Domain, arguments: int) -> Iterator[Routine]:
    kinds = {ValueKind.holding(format) for format in (*domain.dtypes, domain.result)}
    kind = ValueKind.FLOAT64 if ValueKind.FLOAT64 in kinds else ValueKind.FLOAT32
    for function in FUNCTIONS:
        for routine in known(function, kind):
            if len(routine.input_kinds) == arguments:
                yield routine
                if not domain.result.holds(FLOAT32) and len(routine.instructions) <= _FEW_STEPS:
                    yield _rounding_each_step(routine, domain.result)


def _rounding_each_step(routine: Routine, format: Format) -> Routine:
    def result(*inputs: Traced) -> Traced:
        values = list(inputs)
        for each in routine.instructions[len(inputs) :]:
            value = Traced(each, *(values[place] for place in each.arguments))
            values.append(narrowed(value, format) if each.kind.is_float and each.arguments else value)
        return values[routine.results[0]]

    return traced(f"{routine.name}, with each step rounded to {format}", result, *routine.input_kinds)


def _solved(routine: Routine, example: AnsweredCall, result: Format) -> Iterator[_Call]:
    """The routine with a scalar for one argument. Bisection finds the scalars that give each result of the example."""
    kind = routine.input_kinds[0]
    count = len(example.arrays)
    orders = sorted(permutations(range(count + 1)), key=lambda order: order[-1] != count)
    # The axes are the order of the arguments, the scalar's sign, the end of its range, and the result.
    chosen = np.array(orders).T[:, :, None, None, None]
    signs = np.array([1, -1], kind.dtype)[:, None, None]
    inputs = [convert(each, kind.as_format) for each in example.arrays]

    def results(bits: Array) -> Array:
        given = [*inputs, signs * bits.view(kind.dtype)]
        return stored(routine(*(np.choose(each, given) for each in chosen)), result)

    low, high = np.array(_SCALARS, kind.dtype).view(kind.twin.dtype)[:, None]
    rises, falls = results(high) > results(low), results(high) < results(low)
    is_upper_end = np.array([False, True])[:, None]
    for _ in range(8 * kind.dtype.itemsize - 1):
        middle = low + (high - low) // 2
        got = results(middle)
        is_past = np.where(got == example.result, ~is_upper_end, (got > example.result) == rises)
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)

    for number, sign in np.ndindex(len(orders), len(signs)):
        starts, ends = high[number, sign][:, (rises | falls)[number, sign, 0]]
        votes = ((starts <= starts[:, None]) & (starts[:, None] < ends)).sum(axis=1)
        if len(votes) and votes.max() >= (1 - _MOST_WRONG) * len(votes):
            sizes = _scalars_near(starts[votes.argmax()], kind, result)
            yield from (_Call(routine, orders[number], -size if sign else size) for size in sizes)


def _scalars_near(bits: int, kind: ValueKind, result: Format) -> list[float]:
    """Short decimals first, since 16-bit results leave a wide range. A library may round its scalar to those too."""
    neighbours = (bits + _NEIGHBOURS).astype(kind.twin.dtype).view(kind.dtype)
    decimals = np.array([f"{neighbours[0]:.{digits}g}" for digits in range(1, 5)], float).astype(kind.dtype)
    return list(dict.fromkeys(np.concatenate([decimals, stored(decimals, result), neighbours]).tolist()))


def _with_and_without_flushing(routine: Routine, domain: Domain) -> list[Routine]:
    flushed = flushing(routine)
    columns = hard_cases([routine], domain.dtypes)
    if not unlike(routine(*columns), flushed(*columns)).any():
        return [routine]
    return [routine, Routine(f"{routine.name}, under flush-to-zero", flushed.instructions, flushed.results)]
