"""Holding a partial spec to the inputs just short of what it excepts.

A target that is odd among subnormals may as well be odd below 1e-30. No other check looks between the two.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fprev.inputs.families import Dot, representable
from fprev.inputs.positive import mapped_factors
from fprev.inputs.sparse import placed
from fprev.model.problem.domain import Domain
from fprev.model.replay.claim import Claim
from fprev.probe.checks.checker import Checked
from fprev.probe.checks.wiring_inputs import WiringInputs

_NEAR_A_BORDER = (0, 1, 2, 4, 8, 16)  # binades
_BETWEEN = 5  # sizes, spread evenly from one border to the other
#: Which factor is scaled, and whether the other is scaled the opposite way, so that only the elements reach a border.
_WAYS = ((0, False), (1, False), (0, True), (1, True))


def border_inputs(given: WiringInputs) -> Checked:
    if not given.claim.excepted:
        return
    lone = given.domain.plain
    ways = _WAYS if lone.has_products and not given.domain.graph.term else _WAYS[:1]
    for dot in _unscaled_dots(lone, given.random):
        for which, balances in ways:
            scaled = partial(_scaled, lone, dot, which, balances)
            low = _last_claimed(given.claim, scaled, lone.dtypes[which].least_exponent)
            high = _last_claimed(given.claim, scaled, lone.dtypes[which].max_exponent)
            exponents = {*(low + k for k in _NEAR_A_BORDER), *(high - k for k in _NEAR_A_BORDER)}
            exponents |= set(np.linspace(low, high, _BETWEEN + 2, dtype=int).tolist())
            for exponent in sorted(each for each in exponents if low <= each <= high):
                x, y = scaled(exponent)
                yield from given.dots("the borders of what is excepted", x[None], y[None])


def _unscaled_dots(domain: Domain, random: np.random.Generator) -> Iterator[Dot]:
    """Terms of sizes from 1 to 2: one alone; two that nearly cancel; any bias; all, of one sign and of both."""
    last_bit = 2.0 ** (1 - domain.dtypes[0].precision)
    leaves = random.permutation(domain.leaves)
    for values in ([1.0], [last_bit - 2], [1 + last_bit, -1.0]):
        yield placed(domain, leaves[: len(values)], values[: domain.leaves])
    if domain.bias:
        yield placed(domain, [domain.length], [last_bit - 2])
    for signs in ([1], [-1, 1]):
        x, y = random.uniform(1, 2, (2, domain.leaves))
        yield x * random.choice(signs, domain.leaves), y


def _scaled(domain: Domain, dot: Dot, which: int, balances: bool, exponent: int) -> Dot:
    factors = list(dot)
    if balances:
        factors[1 - which] = np.ldexp(factors[1 - which], -exponent // 2)
    factors[which] = np.ldexp(factors[which], exponent)
    return representable(domain, *factors)


def _last_claimed(claim: Claim, scaled: Callable[[int], Dot], end: int) -> int:
    """The last exponent on the way from 0 to ``end`` at which the input meets no exception, by bisection."""
    program = next(iter(claim.programs.values()))
    good, bad = 0, end + (1 if end > 0 else -1)
    while abs(bad - good) > 1:
        middle = (good + bad) // 2
        dot = scaled(middle)
        factors = mapped_factors(claim.domain, dot[0]) if claim.domain.graph.term else dot
        if claim.excepts_dot(*factors, program.dots(*factors)[0]):
            bad = middle
        else:
            good = middle
    return good
