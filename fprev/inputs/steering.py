"""Which steered inputs a tree's arithmetic calls for. native/replay/steering.hpp explains what they are."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fprev.model.numerics.formats import FLOAT32, Floats, Format, widen
from fprev.model.problem.domain import Domain
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Scaling, Step
from fprev.model.system.core import core

# Inputs of each kind for each precision in a tree. benchmarks/check_power.py measures what they catch.
_ROUNDING_INPUTS = 96
#: Where 16-bit terms are added in float32, one input shows a single wider node only about 4 times in 100.
_ROUNDING_INPUTS_OF_NARROW_TERMS = 256
_EXACT_INPUTS = 24
_UNDERFLOW_INPUTS = 6


@dataclass(frozen=True)
class Steering:
    """One kind of steered input. Its nodes hold up to 2^precision units; if it ``rounds``, they must round."""

    precision: int
    rounds: bool
    unit_exponent: int
    full_products: bool = False
    coarse_y_exponent: int = 0
    fine_y_exponent: int = 0


#: Batches of inputs, each with its size.
Schedule = list[tuple[Steering, int]]


def in_batches(counts: dict[Steering, int]) -> Schedule:
    """A schedule for so many inputs of each kind. The kinds take turns, so that a fault shows early."""
    size = core.STEERED_AT_ONCE
    starts = range(0, max(counts.values()), size)
    return [(each, min(size, count - start)) for start in starts for each, count in counts.items() if start < count]


def steered_dots(
    program: Program, schedule: Schedule, random: np.random.Generator
) -> Iterator[tuple[Floats, Floats, float]]:
    """One input at a time, with its total, which is exact if nothing rounds."""
    for steering, count in schedule:
        for x, y, total in zip(*program.steer(steering, int(random.integers(2**63)), count), strict=True):
            yield widen(x).copy(), widen(y).copy(), float(total)


def _input_formats(domain: Domain, arithmetic: Arithmetic) -> list[Format]:
    return [*domain.dtypes, *(factor.format for step in arithmetic.steps for factor in step.factors)]


def at_level(domain: Domain, arithmetic: Arithmetic, precision: int, rounds: bool) -> Steering:
    """Steering that fits 2^precision units into the range of every format on the way, with fewer bits if it must."""
    x = domain.dtypes[0]
    y_low, y_high = (domain.dtypes[1].min_exponent, domain.dtypes[1].max_exponent) if domain.has_products else (0, 0)
    inputs = _input_formats(domain, arithmetic)
    carriers = [each.format for step in arithmetic.steps for each in step.roundings]
    carriers += [format for format in inputs if format not in domain.factor_dtypes]
    ceiling = min([x.max_exponent + y_high, *(format.max_exponent for format in carriers)])
    floor = max(domain.result.least_exponent, x.least_exponent + y_low)
    if arithmetic.finish.scaling is not Scaling.NONE:
        floor += 1 + math.ceil(abs(math.log2(arithmetic.finish.constant)))
        if ceiling - floor - 1 < precision and not domain.has_products:
            # Rather than miss the roundings: a unit as small as one step of the result, and nodes in the top binade.
            floor -= 1
            ceiling += 1
    precision = min(precision, ceiling - floor - 1)
    unit = max(floor, min(0, min(ceiling, x.max_exponent) - precision - 1))
    return Steering(
        precision,
        rounds,
        unit,
        full_products=rounds and domain.has_products and precision <= min(format.precision for format in inputs),
        coarse_y_exponent=max(0, unit + precision + 1 - x.max_exponent),
        fine_y_exponent=max(y_low, min(0, unit - x.min_exponent)),
    )


def main_schedule(domain: Domain, arithmetic: Arithmetic) -> Schedule:
    """Inputs that expose the order, each precision and each product."""
    steering = partial(at_level, domain, arithmetic)
    levels = sorted({step.roundings[-1].format.precision for step in arithmetic.steps if step.roundings})
    levels = levels or [domain.result.precision]
    narrowest = min(format.precision for format in _input_formats(domain, arithmetic))
    counts = {steering(level, rounds=True): _ROUNDING_INPUTS for level in levels}
    if narrowest < FLOAT32.precision and FLOAT32.precision in levels and not arithmetic.unit_step:
        counts[steering(FLOAT32.precision, rounds=True)] = _ROUNDING_INPUTS_OF_NARROW_TERMS
    counts |= {steering(level, rounds=False): _EXACT_INPUTS for level in levels}
    for alignment in {step.unit.alignment for step in arithmetic.steps if step.unit}:
        counts.setdefault(steering(alignment, rounds=True), _EXACT_INPUTS)
    if domain.has_products:
        # A product rounded to the inputs' format is far easier to see than a node.
        counts.setdefault(steering(narrowest, rounds=True), _EXACT_INPUTS)
    if fusion_shows_only_in_overflow(domain, arithmetic.steps):
        counts[Steering(narrowest, True, FLOAT32.max_exponent - narrowest, coarse_y_exponent=2)] = _EXACT_INPUTS
    return in_batches(counts)


def underflow_schedule(domain: Domain, arithmetic: Arithmetic) -> Schedule:
    """Inputs that keep every node near the least normal number."""
    x = domain.dtypes[0]
    units = x.least_exponent, x.least_exponent + 1
    return [(Steering(x.precision, True, unit, full_products=domain.has_products), _UNDERFLOW_INPUTS) for unit in units]


def whole_schedule(domain: Domain, arithmetic: Arithmetic) -> Schedule:
    return main_schedule(domain, arithmetic) + underflow_schedule(domain, arithmetic)


def fusion_shows_only_in_overflow(domain: Domain, steps: Iterable[Step]) -> bool:
    """Whether products are exact in float32 but can overflow it, as in bfloat16. Only that shows if they are stored."""
    narrowed = [[each.format for each in step.factors] for step in steps if len(step.factors) == 2]
    return domain.has_products and any(
        sum(format.precision for format in formats) <= FLOAT32.precision
        and min(format.max_exponent for format in formats) >= FLOAT32.max_exponent
        for formats in [domain.factor_dtypes, *narrowed]
    )
