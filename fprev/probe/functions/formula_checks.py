"""The checks that make a formula exact. `reveal` and `verify` run the same ones."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from fprev.model.causes import Cause
from fprev.model.functions.formula import Formula
from fprev.model.numerics.formats import Array, same_bits, widen
from fprev.model.spec.spec import Spec
from fprev.model.summation.inner import SOFTMAX_AND_KIN, Function
from fprev.probe.checks.checker import Mismatch
from fprev.probe.functions.attention.trials import attention_trials
from fprev.probe.functions.elementwise.trials import elementwise_trials
from fprev.probe.functions.norms.outline import OF_SQUARES
from fprev.probe.functions.norms.trials import norm_trials
from fprev.probe.functions.softmax.trials import softmax_trials
from fprev.probe.functions.subject import Subject, TrialInput

log = logging.getLogger(__name__)

#: Outputs for each kind of ordinary input, within bounds on the calls that this takes.
_OUTPUTS, _FEWEST_CALLS, _MOST_CALLS = 2**16, 4, 256


#: Makes inputs from nothing but a formula, so that a stored spec can be checked as its reveal checked it.
Trials = Callable[[Formula, np.random.Generator], Iterator[TrialInput]]


def ordinary_trials(formula: Formula, random: np.random.Generator) -> Iterator[TrialInput]:
    shapes = formula.domain.operand_shapes
    for _ in range(np.clip(_OUTPUTS // math.prod(formula.domain.result_shape), _FEWEST_CALLS, _MOST_CALLS)):
        yield TrialInput("ordinary values", [random.standard_normal(shape) for shape in shapes])
        yield TrialInput("values of many sizes", [_of_many_sizes(random, shape) for shape in shapes])


def _of_many_sizes(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(np.ldexp(random.standard_normal(shape), random.integers(-8, 5, shape, np.int32)))


#: For each function, or None for an elementwise one: its inputs, which must reach every node and special case.
TRIALS: dict[Function | None, Sequence[Trials]] = {
    None: [elementwise_trials],
    Function.ATTENTION: [attention_trials],
    **{function: [partial(softmax_trials, function)] for function in SOFTMAX_AND_KIN},
    **{function: [partial(norm_trials, function)] for function in (*OF_SQUARES, Function.RUNNING_NORM)},
}


def first_mismatch(
    subject: Subject, formula: Formula, function: Function | None, excepted: Collection[Cause], passed: Counter[str]
) -> Mismatch | None:
    """Runs all the checks, and counts the inputs that pass. Those that meet an ``excepted`` kind prove nothing."""
    return mismatch_among((ordinary_trials, *TRIALS[function]), subject, formula, excepted, passed)


def all_trials(spec: Spec, random: np.random.Generator) -> Iterator[TrialInput]:
    """Yields the inputs of those checks, for a spec that has a formula."""
    assert spec.formula
    for trials in (ordinary_trials, *TRIALS[spec.inner.function if spec.inner else None]):
        yield from trials(spec.formula, random)


def mismatch_among(
    checks: Sequence[Trials], subject: Subject, formula: Formula, excepted: Collection[Cause], passed: Counter[str]
) -> Mismatch | None:
    grid = subject.domain.wiring.result.matrix
    fresh = (trials(formula, subject.random) for trials in checks)
    for trials in chain([list(subject.failures)], fresh):
        for check, arrays in trials:
            example = subject(arrays, check)
            values = formula.values(example.arrays)
            if excepted and formula.kinds_met(values) & set(excepted):
                continue
            expected = formula.result_among(values)
            if not _are_equal(expected, example.result):
                got, expected = grid(widen(example.result)), grid(widen(expected))
                log.info("the check on %s fails", check)
                subject.failures.append(TrialInput(check, example.arrays))
                return Mismatch.among(~same_bits(got, expected), subject.domain, check, example.arrays, got, expected)
            passed[check] += 1
    return None


def _are_equal(a: Array, b: Array) -> bool:
    return a.tobytes() == b.tobytes() or bool(same_bits(widen(a), widen(b)).all())
