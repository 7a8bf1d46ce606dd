"""Inputs that need no knowledge of the tree.

Each function returns the factors of one dot product, with any bias last in x. ``kind`` cycles through its variants.
"""

from collections.abc import Callable

import numpy as np

from fprev.model.numerics.formats import Array, Floats
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import carrier_of

#: The factors of one dot product, with any bias last in x.
Dot = tuple[Floats, Floats]
Family = Callable[[Domain, np.random.Generator, int], Dot]
#: Terms of 2^this absorb ordinary ones in any format, and many of them still fit float32.
AMPLE_EXPONENT = 100
#: Random values repeat after this many terms. It is a prime, so that no block or lane of a kernel falls in step.
_PERIOD = 32_749
#: The kinds of ``zero_sums``, by the factors in a term. The later ones need products.
ZERO_SUM_KINDS = {1: 5, 2: 13}


def _ones(domain: Domain) -> Floats:
    """A y of ones. That of a sum, which nothing reads, is read-only and takes no memory."""
    return np.ones(domain.leaves) if domain.has_products else np.broadcast_to(1.0, domain.leaves)


def representable(domain: Domain, x: Floats, y: Floats) -> Dot:
    """Rounds a dot product's factors, and the bias that ends x, to their dtypes."""
    length = domain.length
    if domain.bias:
        x = np.append(storable(x[:length], domain.dtypes[0]), storable(x[length:], domain.dtypes[-1]))
        return x, np.append(storable(y[:length], domain.dtypes[1]), 1.0)
    return storable(x, domain.dtypes[0]), storable(y, domain.dtypes[1]) if domain.has_products else _ones(domain)


def _both(domain: Domain, draw: Callable[[int], Floats]) -> Dot:
    """An x and a y from ``draw``. A sum has no second factor, so none is drawn."""
    return draw(domain.leaves), draw(domain.leaves) if domain.has_products else _ones(domain)


def _period(domain: Domain) -> Domain:
    """The part of a dot product that is drawn. The rest repeats it."""
    return domain if domain.length <= _PERIOD else domain.one_output(_PERIOD)


def _repeated(domain: Domain, x: Floats, y: Floats) -> Dot:
    """The whole dot product, from the factors of its period, which are rounded here."""
    period = _period(domain)

    def whole(values: Floats) -> Floats:
        repeated = np.resize(values[: period.length], domain.leaves)
        repeated[domain.length :] = values[period.length :]
        return repeated

    x, y = representable(period, x, y)
    return whole(x), whole(y) if domain.has_products else _ones(domain)


def _planted(domain: Domain, dot: Dot, leaves: Array, x: Array, y: Array) -> Dot:
    """Sets a few terms of factors that are rounded already."""
    is_bias = leaves == domain.length
    dot[0][leaves] = np.where(is_bias, storable(x, domain.dtypes[-1]), storable(x, domain.dtypes[0]))
    if domain.has_products:
        dot[1][leaves] = np.where(is_bias, 1.0, storable(y, domain.dtypes[1]))
    return dot


def order_sensitive(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    """A dot product whose result differs between most orders. ``kind`` cycles through three families."""
    if kind % 3 == 0:
        return _gaussian(domain, random, kind)
    # Large terms cancel in pairs. What is left is small, and has been rounded at their scale.
    are_alike = kind % 3 == 2  # or else the large terms are of all sizes
    format = domain.dtypes[0]
    top = min(format.max_exponent - 2, AMPLE_EXPONENT)
    span = min(max(1, top - format.least_exponent - 2), max(24, format.precision) if are_alike else 200)
    pairs = random.choice(domain.length, (2, min(max(1, domain.length // 3), domain.length // 2, 512)), replace=False)
    sizes = np.ldexp(1.0, top - random.integers(3 if are_alike else span, size=pairs.shape[1]))
    period = _period(domain)
    x = random.normal(0, 2.0 ** (top - span) / max(1, np.sqrt(domain.leaves) / 16), period.leaves)
    large = sizes * random.uniform(-1, 1, len(sizes))
    y = _ones(period)
    if domain.has_products:
        y = random.uniform(-0.5, 0.5, period.leaves)
        y += np.copysign(0.5, y)
    x, y = _repeated(domain, x, y)
    return _planted(domain, (x, y), pairs.ravel(), np.append(large, -large), np.tile(y[pairs[0]], 2))


def _gaussian(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    return _repeated(domain, *_both(_period(domain), lambda size: random.normal(0, 0.25, size)))


def _one_sign(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    x, y = _gaussian(_period(domain), random, kind)
    return _repeated(domain, np.copysign(x, -1 if kind % 4 == 3 else 1), np.abs(y))


def _cancelling(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    return order_sensitive(domain, random, 1 + kind % 2)


def _wide_exponents(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    reach = min(format.max_exponent for format in domain.dtypes) // (2 * domain.factors * 2 ** (kind % 3))

    def draw(size: int) -> Floats:
        return np.asarray(np.ldexp(random.uniform(-1, 1, size), random.integers(-reach, reach + 1, size, np.int32)))

    return _repeated(domain, *_both(_period(domain), draw))


def _with_special(values: list[tuple[float, ...]]) -> Family:
    """Ordinary terms, among which the x and y values of one entry stand at random places.

    Two more kinds put the first entry's value in the last leaf, which may be a bias, with either sign.
    """

    def family(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
        dot = _repeated(domain, *_both(_period(domain), lambda size: random.integers(1, 4, size, np.int32) / 64))
        kind %= len(values) + 2
        if kind >= len(values):
            last = np.array([domain.leaves - 1])
            return _planted(domain, dot, last, np.array([values[0][0] * (-1) ** kind]), dot[1][last])
        chosen = np.reshape(values[kind], (-1, 2))[: domain.leaves]
        places = random.choice(domain.leaves, len(chosen), replace=False)
        return _planted(domain, dot, places, chosen[:, 0], chosen[:, 1])

    return family


def _overflowing(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    """A few terms in the top binade or just past it. The last kind is one product that overflows by itself."""
    kind %= 5
    terms, y_choices = [(2, [1]), (4, [1, 2]), (6, [1]), (8, [1, 2]), (1, [2])][kind]
    places = random.choice(domain.length, min(domain.length, terms), replace=False)
    x = np.ldexp(random.choice([-1.5, -1, 1, 1.5], len(places)), domain.dtypes[0].max_exponent)
    y = random.choice(y_choices, len(places))
    if kind == 0:  # the two ends usually meet last, where a kernel might saturate
        places = np.array([0, domain.length - 1])[: len(places)]
        x[:] = x[0]
    return _planted(domain, (np.zeros(domain.leaves), _ones(domain)), places, x, y)


def _subnormal(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    """Subnormal x, subnormal y, or normal factors with subnormal products. Then the same with only a few terms."""
    period = _period(domain)
    x, y = _both(period, lambda size: random.uniform(-2, 2, size))
    x_least, y_least = domain.dtypes[0].min_exponent, domain.factor_dtypes[-1].min_exponent
    shifts = [(x_least, 0), (x_least, 8), (8, y_least), (x_least // 2, y_least // 2)]
    x_shift, y_shift = shifts[kind % 4 if domain.has_products else 0]
    x[: period.length] *= 2.0**x_shift
    x[period.length :] *= 2.0 ** domain.dtypes[-1].min_exponent
    y = y * 2.0**y_shift
    if kind % 8 < 4:
        return _repeated(domain, x, y)
    few = random.choice(domain.leaves, random.binomial(domain.leaves, min(1, 4 / domain.leaves)), replace=False)
    sources = np.where(few == domain.length, -1, few % period.length)
    return _planted(domain, _repeated(domain, x * 0, y), few, x[sources], y[sources])


def zero_sums(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    """Terms of -0 and of negative products that underflow: all of one sort, or mixed."""
    return representable(domain, *_zero_terms(domain, random, kind))


def _zero_terms(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    n = domain.leaves
    x, y = np.full(n, -0.0), np.ones(n)
    place = random.integers(n)
    kind %= ZERO_SUM_KINDS[2]
    if kind == 1:
        x[place] = 0.0
    elif kind == 2 and n > 1:
        x[[place, place - 1]] = 1, -1
    elif kind == 3:
        x[:] = -(2.0 ** domain.dtypes[0].least_exponent)  # which is -0 where inputs are flushed
    elif kind == 4:
        # Too small for the result, or for a mean of it, but perhaps not for the accumulator.
        half = max((domain.result.least_exponent - 3) // domain.factors, domain.dtypes[0].least_exponent)
        x[place % domain.length] = -(2.0**half)
        y[place % domain.length] = 2.0**half
    elif kind > 4:
        # Products that underflow: all, one, all but one, the first ones, the last ones, or a random half.
        spans = {5: slice(n), 6: slice(place, place + 1), 7: slice(n), 8: slice(place + 1), 9: slice(place, n)}
        if kind in spans:
            is_tiny = np.zeros(n, bool)
            is_tiny[spans[kind]] = True
            is_tiny[place] = kind != 7
        else:
            is_tiny = random.integers(2, size=n, dtype=bool)
        is_tiny[domain.length :] = False
        x = np.copysign(is_tiny * 2.0 ** domain.dtypes[0].min_exponent, -1)
        y = np.where(is_tiny, 2.0 ** domain.factor_dtypes[-1].min_exponent, y) if domain.has_products else y
    return x, y


def _signed_zeros(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    """Zero sums with either factor the zero or the negative one. Further kinds have one positive term."""
    x, y = _zero_terms(domain, random, kind)
    if domain.has_products:
        swaps, flips = random.integers(2, size=(2, _period(domain).leaves), dtype=bool)
        signs = np.left_shift(flips, 63, dtype=np.int64)
        # On the bits, since a choice between floats by a random mask is several times slower.
        for start in range(0, domain.length, _PERIOD):
            first, second = (each.view(np.int64)[: domain.length][start : start + _PERIOD] for each in (x, y))
            change = (first ^ second) * swaps[: len(first)] ^ signs[: len(first)]
            first ^= change
            second ^= change
    x[random.integers(domain.leaves)] *= 1 if kind < ZERO_SUM_KINDS[2] else -1
    return representable(domain, x, y)


#: Shares of the terms that are not zero. The last two are in runs, as padding and empty tiles are.
_DENSITIES = (0.97, 0.85, 0.75, 0.62, 0.5, 0.38, 0.25, 0.15, 0.06, 0.01, 0.6, 0.4)


def _live_count(length: int, kind: int) -> int:
    return min(length, max(3, round(_DENSITIES[kind] * length)))


def _sparse(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    """Terms whose sum depends on their order, among zeros in both factors, or in one. Kernels may skip those."""
    length = domain.length
    kind %= len(_DENSITIES)
    if kind < len(_DENSITIES) - 2:
        is_live = np.zeros(_period(domain).length, bool)
        is_live[random.choice(len(is_live), _live_count(len(is_live), kind), replace=False, shuffle=False)] = True
        live = np.flatnonzero(np.resize(is_live, length))
    else:
        count = _live_count(length, kind)
        live = np.arange(count) if kind % 2 else np.r_[: count // 2, length - (count + 1) // 2 : length]
    factors = np.zeros((domain.factors, domain.leaves))
    if kind % 3 and domain.has_products:
        factors[2 - kind % 3] = 1  # only the other factor has zeros
    for whole, terms in zip(factors, order_sensitive(domain.one_output(len(live)), random, 1), strict=False):
        whole[live] = terms[: len(live)]
        whole[length:] = terms[len(live) :]
    return factors[0], factors[1] if domain.has_products else _ones(domain)


def flushable(domain: Domain, random: np.random.Generator, kind: int) -> Dot:
    """Positive terms, any of which is lost if flushed: subnormal factors with normal products, or the reverse."""
    period = _period(domain)
    first, second = domain.dtypes[0], domain.factor_dtypes[-1]
    x, y = _both(period, lambda size: random.uniform(1, 2, size))
    if not domain.has_products:
        return _repeated(domain, np.ldexp(x, first.min_exponent - kind % 2 * random.integers(2, size=len(x))), y)
    if kind % 2:
        exponents = np.array([first.min_exponent, -2])[:, None]
    else:
        choices = np.array([[first.min_exponent - 1, 2], [2, second.min_exponent - 1]])
        exponents = choices[:, random.permutation(period.leaves) % 2]
    x, y = np.ldexp([x, y], exponents)
    x[period.length :] = 2.0 ** (domain.dtypes[-1].min_exponent - 1)
    return _repeated(domain, x, y)


def drawn(domain: Domain, family: Family, random: np.random.Generator, kinds: range) -> tuple[Array, Array]:
    """A row of x and of y for each kind, in as little memory as replay can read."""
    factors = np.empty((domain.factors, len(kinds), domain.leaves), carrier_of(domain).dtype)
    for row, kind in enumerate(kinds):
        for own, values in zip(factors, family(domain, random, kind), strict=False):
            own[row] = values
    return factors[0], factors[1] if len(factors) == 2 else np.broadcast_to(1.0, factors[0].shape)


#: The families by name, each with the number of dot products to check.
ORDINARY: dict[str, tuple[Family, int]] = {
    "gaussian": (_gaussian, 4),
    "one sign": (_one_sign, 8),
    "wide exponents": (_wide_exponents, 3),
    "cancelling": (_cancelling, 4),
}
SPARSE = "sparse"
SPARSE_TERMS: dict[str, tuple[Family, int]] = {SPARSE: (_sparse, len(_DENSITIES))}
FLUSHABLE_TERMS: dict[str, tuple[Family, int]] = {"flushable terms": (flushable, 2)}
SPECIAL: dict[str, tuple[Family, int]] = {
    "infinities": (_with_special([(np.inf, 1), (-np.inf, 1, np.inf, 1), (np.inf, 0), (0, np.inf), (1, -np.inf)]), 7),
    "NaN": (_with_special([(np.nan, 1), (np.nan, 0), (0, np.nan)]), 4),
    "overflow": (_overflowing, 5),
    "subnormals": (_subnormal, 8),
    "signed zeros": (_signed_zeros, 19),
}


#: In a norm, its square and its root are exact, and a root keeps a change of one ulp in the square.
LARGE_POSITIVE = 1.5


def small_positives(precision: int) -> Floats:
    """Small terms, one of which, as it is or squared, lies between a quarter and a half of an ulp of the large one."""
    return np.ldexp([[1.25], [1.75]], -np.arange(2, precision + 3)).T.ravel()
