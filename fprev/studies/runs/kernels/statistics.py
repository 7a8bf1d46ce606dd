"""The spec of a further result of a call: a norm's mean or reciprocal root, or attention's log-sum-exp.

Each is a value inside the formula of the call's first result, or one such value plus the logarithm of another.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from fprev.model.causes import Cause
from fprev.model.functions.algorithms import known
from fprev.model.functions.expressions import inlined, traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import AnyNode, Applied
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.numerics.formats import Array, convert, dtype_format, widen
from fprev.model.problem.strands import Wired
from fprev.model.spec.spec import Spec
from fprev.model.summation.evidence import SampledResult, Status, sample_operands
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.studies.runs.tensors.gaps import differing

#: Fresh values that a candidate must give, within bounds on the calls for them. Two logarithms seldom differ.
_VALUES, _FEWEST_CALLS, _MOST_CALLS = 2**14, 8, 256


def statistic_of(spec: Spec, real: Sequence[Array], expected: Array, call: Callable[..., Array]) -> Spec | None:
    """Returns a spec that gives the ``expected`` result of the real inputs, and what ``call`` gives for fresh ones."""
    assert spec.formula
    wired = Wired(tuple(each.ndim for each in real), expected.shape)
    domain = replace(spec.domain, op=wired).returning(dtype_format(expected.dtype))
    left = [Formula(domain, nodes) for nodes in _candidates(spec.formula, spec.formula.values(real), expected)]
    left = [each for each in left if not differing(expected, each.result(real)).any()]
    random = np.random.default_rng(0)
    calls = int(np.clip(_VALUES // expected.size, _FEWEST_CALLS, _MOST_CALLS))
    for _ in range(calls):
        if not left:
            return None
        arrays = [convert(random.standard_normal(shape), format) for shape, _, format in domain.operands]
        result = call(*arrays)
        left = [each for each in left if not differing(result, each.result(arrays)).any()]
    if not left:
        return None
    at = (0,) * expected.ndim
    self_test = SampledResult(0, at, float(call(*map(convert, sample_operands(domain, 0), domain.dtypes))[at]))
    evidence = replace(
        spec.evidence,
        status=Status.PARTIAL,
        cause=Cause.INCONCLUSIVE,
        reason="it is taken from the formula of the call's first result, and was checked only on ordinary values",
        checks={"ordinary values": calls},
        excepted=tuple(dict.fromkeys([*spec.evidence.excepted, Cause.NAN, Cause.INFINITIES])),
        special_values=(),
        recordings=(self_test,),
    )
    outputs = OutputMap.from_grid(np.full(domain.grid, NO_CLASS, np.int8))
    return replace(spec, domain=domain, classes=(), outputs=outputs, at=at, evidence=evidence, formula=left[0])


def _candidates(formula: Formula, values: Sequence[Array], expected: Array) -> Iterator[tuple[AnyNode, ...]]:
    """Yields the nodes of each formula that comes near the expected values."""
    inputs = len(formula.domain.operands)
    types = formula.types
    places = [it for it in range(inputs, len(values)) if types[it].kind.is_float and types[it].size == expected.size]
    slack = math.sqrt(2.0 ** -dtype_format(expected.dtype).precision)

    def is_near(array: Array) -> bool:
        return np.allclose(widen(array).ravel(), widen(expected).ravel(), rtol=slack, atol=slack, equal_nan=True)

    yield from (formula.nodes[: place + 1 - inputs] for place in places if is_near(values[place]))
    for greatest, total in permutations(places, 2):
        with np.errstate(all="ignore"):
            if types[greatest] != types[total] or not is_near(values[greatest] + np.log(values[total])):
                continue
        end = max(greatest, total) + 1
        kind = types[total].kind
        addition = Applied("the log-sum-exp", (greatest, end), (traced("a sum", lambda x, y: x + y, kind, kind),))
        for logarithm in _logarithms(kind):
            yield (
                *formula.nodes[: end - inputs],
                Applied("the logarithm of the total", (total,), (logarithm,)),
                addition,
            )


def _logarithms(kind: ValueKind) -> list[Routine]:
    def rounded(wide: Routine) -> Routine:
        return traced(f"{wide.name}, rounded", lambda x: inlined(wide, x.to(ValueKind.FLOAT64)).to(kind), kind)

    return [*known("log", kind), *map(rounded, known("log", ValueKind.FLOAT64) if kind is ValueKind.FLOAT32 else ())]
