"""The floor of a block-scaled unit. Only the smallest scales reach it, so no view with scales of 1 can measure it."""

import math
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from fprev.model.numerics.formats import FLOAT32, Array, Floats, differ
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Operands
from fprev.model.replay.program import Program
from fprev.model.summation.record import OutputClass
from fprev.probe.arithmetic.contest import Rival
from fprev.probe.calling.caller import Caller
from fprev.probe.checks.checker import Checker, CheckInput, Mismatch

#: A lower floor changes no result, and a higher one fails the ordinary checks near underflow.
_FLOORS = (None, *range(FLOAT32.least_exponent, FLOAT32.min_exponent + 2))
_CHECK = "the unit's floor"
#: In units of the result's least number: sums that a far smaller term can push over a border of the rounding.
_BORDERS = (0.5, 1, 1.5)
#: The more products share a sum, the further their exponent lies below it.
_SHARES = (1, 8, 16)


def with_floor(given: OutputClass, floor: int | None) -> OutputClass:
    step = given.arithmetic.unit_step if given.arithmetic else None
    if not (given.arithmetic and step and step.unit):
        return given
    return OutputClass(given.tree, Rival(unit=replace(step.unit, floor=floor)).for_every_unit(given.arithmetic))


def measure_floor(real: Caller, known: OutputClass, cell: tuple[int, int]) -> int | None:
    """The floor of the class ``known``, which has the output ``cell``, or None if none shows."""
    inputs, predicted = _telling_inputs(real.domain, known)
    results = np.array([real.run(each.arrays(real.domain), f"an input aimed at {_CHECK}")[cell] for each in inputs])
    return _FLOORS[int(np.argmin([np.count_nonzero(differ(each, results)) for each in predicted]))]


def check_floor(checker: Checker) -> Mismatch | None:
    known = next(each for each in checker.claim.classes if each.arithmetic)
    inputs, _ = _telling_inputs(checker.domain, known)
    return checker.first_mismatch(CheckInput(_CHECK, each.arrays(checker.domain)) for each in inputs)


def _telling_inputs(domain: Domain, known: OutputClass) -> tuple[list[Operands], Floats]:
    """One dot product for each two neighbouring floors that can be told apart, and every floor's results for them."""
    step = known.arithmetic.unit_step if known.arithmetic else None
    if not (domain.block and step and step.unit):
        return [], np.empty((len(_FLOORS), 0))
    drawn = _at_the_bottom(domain, step.unit.alignment)
    live = np.arange(min(domain.length, 2 * domain.block.size))
    rows = []
    for floor in _FLOORS:
        arithmetic = with_floor(known, floor).arithmetic
        assert arithmetic
        rows.append(Program(domain, known.tree, arithmetic, live).outputs(drawn, *drawn.diagonal()))
    chosen = [int(telling.argmax()) for pair in pairwise(rows) if (telling := differ(*pair)).any()]
    lines: list[Array] = [np.array([index]) for index in chosen]
    return [drawn.picked(line, line, batches=1) for line in lines], np.array(rows)[:, chosen]


def _at_the_bottom(domain: Domain, alignment: int) -> Operands:
    """A line for each input: a sum at a border in the first block, and a far smaller term there or in the second."""
    assert domain.block
    element, scale, size = domain.block.element, domain.block.scale, domain.block.size
    blocks = domain.length // size
    top = element.max_exponent
    smalls = range(FLOAT32.least_exponent - alignment - 1, FLOAT32.min_exponent - alignment + 2)
    inputs = list(product(_BORDERS, _SHARES, smalls, (1, -1), range(min(2, blocks))))
    x, y = np.zeros((2, len(inputs), domain.length))
    exponents = np.zeros((len(inputs), blocks), int)
    for line, (border, share, small, sign, block) in enumerate(inputs):
        half, exponent = math.frexp(border * 2.0**domain.result.least_exponent / share)
        x[line, :share] = half * 2.0 ** (top + 1)
        y[line, :size] = 2.0**top
        exponents[line, 0] = exponent - 1 - 2 * top
        if block:
            x[line, size], y[line, size] = sign, 1
            exponents[line, 1] = small
        else:
            left = min(small - exponents[line, 0], 2 * top)
            x[line, size - 1] = sign * 2.0 ** (left // 2)
            y[line, size - 1] = 2.0 ** (left - left // 2)
    halves = np.clip([exponents // 2, exponents - exponents // 2], scale.least_exponent, scale.max_exponent)
    x, y = (storable(each, element) for each in (x, y))
    bias = np.zeros((len(inputs), len(inputs))) if domain.bias else None
    return Operands(x, y, bias, np.ldexp(1.0, halves[0]), np.ldexp(1.0, halves[1]), scale_span=size)
