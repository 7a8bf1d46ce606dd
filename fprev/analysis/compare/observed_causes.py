"""Causes that can be seen from results alone, for a side whose arithmetic is not known."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, permutations

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.output_sums import OutputSum
from fprev.analysis.compare.witness import DotTrials
from fprev.inputs.families import ORDINARY, Dot, representable
from fprev.inputs.sparse import placed
from fprev.model.causes import Cause
from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Format, same_bits, widen
from fprev.model.numerics.rounding import storable
from fprev.model.summation.arithmetic import Carry

#: Each lies further below the last than the widest format reaches.
_LARGE, _MIDDLE, _SMALL = 2.0**120, 1.0, 2.0**-116
_THREE_LEVELS = (_LARGE, _MIDDLE, _SMALL, -_MIDDLE, -_LARGE)
#: Of about a hundred ordinary inputs, so many must tell the sides apart for agreement on the mirrored ones to count.
_INPUTS_OF_A_FAMILY, _ENOUGH_DIFFERENCES = 24, 12
#: Nearly every result of a wider type shows that it is one.
_GAUSSIAN_INPUTS = 8


def observed_causes(trials: DotTrials, witness: Dot) -> set[Difference]:
    a, b = trials.a, trials.b
    if a.side.miswired or b.side.miswired:
        return {Difference.WIRING} if any(each.cell == each.side.miswired for each in (a, b)) else set()
    causes = set()
    with suppress(TargetError):  # a target that refuses these inputs shows nothing by them
        if a.output_class and b.output_class:
            if _has_carries(a) != _has_carries(b):
                causes.add(Difference.COMPENSATION)
            if _exceeds(trials, a, b.domain.result) or _exceeds(trials, b, a.domain.result):
                causes.add(Difference.PRECISION)
        # Of a side with no tree, it is never known that it is not compensated.
        elif (a.output_class or b.output_class) and _recovers_errors(trials, b if a.output_class else a):
            causes.add(Difference.COMPENSATION)
        elif a.domain.dtypes == b.domain.dtypes and (_are_reverses(trials, witness) or _differ_by_direction(trials)):
            causes.add(Difference.ORDER)
    return causes


def _has_carries(output: OutputSum) -> bool:
    if output.program:
        return any(step.carry is not Carry.NONE for step in output.program.arithmetic.steps)
    return output.side.cause is Cause.COMPENSATED


def _exceeds(trials: DotTrials, output: OutputSum, format: Format) -> bool:
    """Whether it gives results that ``format`` cannot hold."""
    if format.holds(output.domain.result):
        return False
    rows = trials.random.normal(size=(_GAUSSIAN_INPUTS, 2, trials.domain.leaves))
    results = widen([output.evaluate(representable(trials.domain, x, y)) for x, y in rows])
    return not same_bits(results, storable(results, format)).all()


def _recovers_errors(trials: DotTrials, output: OutputSum) -> bool:
    """Whether it keeps what additions lose, as Neumaier's sum does. Wide formats, sorting and exact sums all fail."""
    domain = trials.domain
    if domain.length < len(_THREE_LEVELS) or 2.0 ** domain.dtypes[0].max_exponent < _LARGE:
        return False

    def total(terms: Sequence[float]) -> float:
        return output.evaluate(trials.for_both(placed(domain, slice(len(terms)), terms)))

    alone = total([_SMALL])
    if alone == 0 or any(total(terms) != alone for terms in permutations([_LARGE, -_LARGE, _SMALL])):
        return False
    quarter_ulp = 2.0 ** -(domain.result.precision + 1)
    if total([1, quarter_ulp, quarter_ulp, quarter_ulp]) == total([1]):
        return False  # it may add the largest terms first
    # What is recovered is itself added up, with losses of its own.
    return any(total(terms) != alone for terms in permutations(_THREE_LEVELS))


def _are_reverses(trials: DotTrials, witness: Dot) -> bool:
    """Whether each gives what the other gives for the same terms backwards, even where they are known to differ."""
    order = np.arange(trials.domain.leaves)
    order[: trials.domain.length] = np.arange(trials.domain.length)[::-1]
    for x, y in chain([witness], _ordinary_inputs(trials)):
        dots = (x, y), (x[order], y[order])
        ours = widen([trials.a.evaluate(dot) for dot in dots])
        theirs = widen([trials.b.evaluate(dot) for dot in reversed(dots)])
        if not same_bits(ours, theirs).all():
            return False
    return True


def _differ_by_direction(trials: DotTrials) -> bool:
    """Whether they agree on terms that read the same from either end, and often differ once those are shuffled."""
    terms = np.arange(trials.domain.length)
    bias = np.arange(trials.domain.length, trials.domain.leaves)
    mirrored = np.append(np.minimum(terms, terms[::-1]), bias)
    differences = 0
    for x, y in _ordinary_inputs(trials):
        if trials.differs((x[mirrored], y[mirrored])):
            return False
        shuffled = mirrored[np.append(trials.random.permutation(terms), bias)]
        differences += trials.differs((x[shuffled], y[shuffled]))
    return differences >= _ENOUGH_DIFFERENCES


def _ordinary_inputs(trials: DotTrials) -> Iterator[Dot]:
    for kind in range(_INPUTS_OF_A_FAMILY):
        yield from (family(trials.domain, trials.random, kind) for family, _ in ORDINARY.values())
