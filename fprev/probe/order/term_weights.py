"""Telling a constant on each term from one on their total."""

import math

import numpy as np

from fprev.inputs.sparse import Term
from fprev.model.numerics.formats import BFLOAT16, TF32
from fprev.model.numerics.rounding import nearest
from fprev.model.problem.domain import Domain
from fprev.probe.calling.slots import Slots

#: Any one value may come through a rounding unharmed by luck, but hardly so many.
_PAIRS_OF_VALUES = 6
_VALUES_OF_Y = 32


def weigh_terms(slots: Slots, scale: float, random: np.random.Generator) -> tuple[float, float]:
    """The part of ``scale``, which is what one term of 1 gives, that masks must undo in x; and the rest.

    Terms that are rounded as they are scaled neither count nor measure exactly, unless they come out as powers of two.
    """
    significand, exponent = math.frexp(scale)
    if significand == 0.5 or not scales_each_term(slots, scale, random):
        return 1.0, scale
    domain = slots.caller.domain
    size = ample_size(domain)
    power = 2.0 ** (exponent - 1)
    ulps = np.array([0, 1, -1, 2, -2]) * 2.0 ** -domain.dtypes[0].precision
    tried = nearest(0.5 / significand + ulps, domain.dtypes[0]).tolist()
    results = slots.sparse([[Term(0, x * size)] for x in tried])
    if power * size not in results:
        return 1.0, scale
    x = tried[results.index(power * size)]
    if domain.has_products:
        # If the constant is on y, or on the product, this x undoes it for some y only.
        ys = nearest(random.uniform(1, 2, _VALUES_OF_Y), domain.factor_dtypes[-1])
        if not np.array_equal(slots.sparse([[Term(0, x * size, y)] for y in ys.tolist()]), ys * power * size):
            return 1.0, scale
    return 1 / x, power


def ample_size(domain: Domain) -> float:
    """A term that is large enough for its mean to be a normal number, and leaves room for a few more."""
    return 2.0 ** min(13, *(format.max_exponent - 2 for format in (*domain.dtypes, domain.result)))


def scales_each_term(slots: Slots, scale: float, random: np.random.Generator) -> bool:
    """Whether neighbours are scaled apart. They lie in one block of K, so only a scaling of each term does that."""
    length = slots.caller.domain.length
    return length > 1 and all(
        is_scaled_apart(slots, first, first + 1, scale, random) for first in {0, max(0, length // 2 - 1)}
    )


def is_scaled_apart(slots: Slots, i: int, j: int, scale: float, random: np.random.Generator) -> bool:
    """Whether two terms are scaled before they meet. Their difference of one ulp then comes out wrong."""
    domain = slots.caller.domain
    own = domain.dtypes[0].precision
    # If no difference is left at all, the factors have been cut to a narrower format.
    for precision in [own, *(each.precision for each in (TF32, BFLOAT16) if each.precision < own)]:
        ulp = ample_size(domain) * 2.0 ** (1 - precision)
        results = slots.sparse(_pairs_an_ulp_apart(domain, i, j, ulp, random))
        if any(results):
            break
    least = 2.0**domain.result.least_exponent
    return not np.allclose(results, scale * ulp, rtol=2.0 ** (2 - min(domain.result.precision, 16)), atol=least)


def _pairs_an_ulp_apart(domain: Domain, i: int, j: int, ulp: float, random: np.random.Generator) -> list[list[Term]]:
    # Either may be the one that is rounded, and an odd significand times any constant but a power of two is too long.
    halves = np.floor(random.uniform(1.1, 1.9, _PAIRS_OF_VALUES) * ample_size(domain) / ulp / 2)
    values = ((2 * halves + np.arange(_PAIRS_OF_VALUES) % 2) * ulp).tolist()
    inputs = [[Term(i, value + ulp), Term(j, -value)] for value in values]
    if domain.has_products and domain.factor_dtypes[1] == domain.dtypes[0]:
        inputs += [[Term(i, 1.0, value + ulp), Term(j, -1.0, value)] for value in values]
    return inputs
