"""Inputs that need no knowledge of the tree.

Each function returns the factors of one dot product, with any bias last in x. ``kind`` cycles through its variants.
"""

from collections.abc import Callable

import numpy as np

from fprev.model.arithmetic import Rounding
from fprev.model.domain import Domain
from fprev.model.formats import Floats, Format, convert, widen


def nearest(values: Floats, format: Format) -> Floats:
    return Rounding(format).apply(values)


def storable(values: Floats, format: Format) -> Floats:
    """The nearest values that an array of this dtype can hold. Some have no infinity, NaN or -0."""
    if format.largest is None:
        return nearest(values, format)
    return widen(convert(nearest(np.clip(values, -format.largest, format.largest), format), format))


def representable(domain: Domain, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Rounds a dot product's factors, and the bias that ends x, to their dtypes."""
    length, formats = domain.length, domain.dtypes
    x = np.concatenate([storable(x[:length], formats[0]), storable(x[length:], formats[-1])])
    if domain.op.factors == 1:
        return x, np.ones_like(x)
    return x, np.concatenate([storable(y[:length], formats[1]), np.ones(domain.leaves - length)])


def order_sensitive(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    """A dot product whose result differs between most orders. ``kind`` cycles through three families."""
    n, format = domain.leaves, domain.dtypes[0]
    x, y = random.standard_normal(n), random.standard_normal(n)
    if kind % 3 == 0:
        return representable(domain, x / 4, y / 4)
    # Large terms cancel in pairs. What is left is small, and has been rounded at their scale.
    top = min(format.max_exponent - 2, 100)
    span = min(max(1, top - format.least_exponent - 2), max(24, format.precision) if kind % 3 == 2 else 200)
    pairs = random.permutation(domain.length)[: 2 * min(max(1, domain.length // 3), domain.length // 2, 512)].reshape(
        2, -1
    )
    sizes = np.ldexp(1.0, top - random.integers(3 if kind % 3 == 2 else span, size=pairs.shape[1]))
    x = np.ldexp(x, top - span) / max(1, np.sqrt(n) / 16)
    y = np.copysign(1 + random.random(n), y) / 2
    x[pairs[0]] = sizes * random.uniform(-1, 1, len(sizes))
    x[pairs[1]], y[pairs[1]] = -x[pairs[0]], y[pairs[0]]
    return representable(domain, x, y)


def _gaussian(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    return order_sensitive(domain, random, 0)


def _one_sign(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    x, y = order_sensitive(domain, random, 0)
    return np.copysign(x, (-1) ** (kind % 4 == 3)), np.abs(y)


def _cancelling(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    return order_sensitive(domain, random, 1 + kind % 2)


def _wide_exponents(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    reach = min(format.max_exponent for format in domain.dtypes) // (2 * domain.op.factors) >> kind % 3
    x, y = np.ldexp(random.uniform(-1, 1, (2, domain.leaves)), random.integers(-reach, reach + 1, (2, domain.leaves)))
    return representable(domain, x, y)


def _with_special(values: list[tuple[float, ...]]) -> "Family":
    """Ordinary terms, among which the x and y values of one entry stand at random places."""

    def family(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
        x, y = random.integers(1, 4, (2, domain.leaves)) / 64
        chosen = np.reshape(values[kind % len(values)], (-1, 2))[: domain.leaves]
        places = random.choice(domain.leaves, len(chosen), replace=False)
        x[places], y[places] = chosen.T
        return representable(domain, x, y)

    return family


def _overflowing(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    x, y = np.zeros(domain.leaves), np.ones(domain.leaves)
    places = random.choice(domain.length, min(domain.length, 2 + 2 * (kind % 4)), replace=False)
    x[places] = np.ldexp(random.choice([-1.5, -1, 1, 1.5], len(places)), domain.dtypes[0].max_exponent)
    y[places] = random.choice([1, 2] if kind % 2 else [1], len(places))
    return representable(domain, x, y)


def _subnormal(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    """Subnormal x, subnormal y, or normal factors with subnormal products."""
    x, y = random.uniform(-2, 2, (2, domain.leaves))
    x_least, y_least = domain.dtypes[0].min_exponent, domain.factor_dtypes[-1].min_exponent
    shifts = [(x_least, 0), (x_least, 8), (8, y_least), (x_least // 2, y_least // 2)][
        kind % 4 * (domain.op.factors - 1)
    ]
    x *= random.random(domain.leaves) < (1 if kind % 8 < 4 else 4 / domain.leaves)
    x[domain.length :] *= 2.0 ** (domain.dtypes[-1].min_exponent - shifts[0])
    return representable(domain, np.ldexp(x, shifts[0]), np.ldexp(y, shifts[1]))


def zero_sums(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    """Terms of -0 and of negative products that underflow: all of one sort, or mixed."""
    n, kind = domain.leaves, kind % 13
    x, y = np.full(n, -0.0), np.ones(n)
    place = random.integers(n)
    if kind == 1:
        x[place] = 0.0
    elif kind == 2 and n > 1:
        x[place], x[place - 1] = 1, -1
    elif kind == 3:
        x[:] = -(2.0 ** domain.dtypes[0].least_exponent)  # which is -0 where inputs are flushed
    elif kind == 4:
        # Too small for the result, but perhaps not for the accumulator.
        half = (domain.result.least_exponent - 3) // domain.op.factors
        x[place % domain.length], y[place % domain.length] = -(2.0**half), 2.0**half
    elif kind > 4:
        index = np.arange(n)
        tiny = (
            [index >= 0, index == place, index != place, index <= place, index >= place][kind - 5]
            if kind < 10
            else None
        )
        tiny = (random.random(n) < 0.5 if tiny is None else tiny) & (index < domain.length)
        x[tiny], y[tiny] = (
            -(2.0 ** domain.dtypes[0].min_exponent),
            2.0 ** domain.factor_dtypes[-1].min_exponent,
        )
    return representable(domain, x, y)


def _signed_zeros(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    """The same, with either factor the zero or the negative one, and sometimes a positive term."""
    x, y = zero_sums(domain, random, kind)
    if domain.op.factors == 2:
        swaps, flips = (
            np.append(random.random(domain.length) < 0.5, [False] * bool(domain.bias)).astype(bool) for _ in "sf"
        )
        x, y = np.where(swaps, y, x), np.where(swaps, x, y)
        x, y = np.where(flips, -x, x), np.where(flips, -y, y)
    x[random.integers(domain.leaves)] *= (-1) ** (kind >= 13)
    return representable(domain, x, y)


Family = Callable[[Domain, np.random.Generator, int], tuple[Floats, Floats]]

#: Each with the number of dot products to check.
ORDINARY: dict[str, tuple[Family, int]] = {
    "gaussian": (_gaussian, 4),
    "one sign": (_one_sign, 8),
    "wide exponents": (_wide_exponents, 3),
    "cancelling": (_cancelling, 4),
}
SPECIAL: dict[str, tuple[Family, int]] = {
    "infinities": (
        _with_special([(np.inf, 1), (-np.inf, 1, np.inf, 1), (np.inf, 0), (0, np.inf), (1, -np.inf)]),
        5,
    ),
    "NaN": (_with_special([(np.nan, 1), (np.nan, 0), (0, np.nan)]), 3),
    "overflow": (_overflowing, 4),
    "subnormals": (_subnormal, 8),
    "signed zeros": (_signed_zeros, 19),
}
