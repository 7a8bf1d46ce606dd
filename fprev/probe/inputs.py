"""Inputs that need no knowledge of the tree. Each function returns terms, the summed dimension last."""

import numpy as np

from fprev.model.arithmetic import Rounding
from fprev.model.domain import Domain
from fprev.model.formats import Floats, Format


def nearest(values: Floats, format: Format) -> Floats:
    return Rounding(format).apply(values)


def representable(domain: Domain, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Rounds a dot product's factors, and the bias that ends x, to their dtypes."""
    length, formats = domain.length, domain.dtypes
    x = np.concatenate([nearest(x[:length], formats[0]), nearest(x[length:], formats[-1])])
    if domain.op.factors == 1:
        return x, np.ones_like(x)
    return x, np.concatenate([nearest(y[:length], formats[1]), np.ones(domain.leaves - length)])


def order_sensitive(domain: Domain, random: np.random.Generator, kind: int) -> tuple[Floats, Floats]:
    """A dot product whose result differs between most orders. ``kind`` cycles through three families."""
    n, format = domain.leaves, domain.dtypes[0]
    x, y = random.standard_normal(n), random.standard_normal(n)
    if kind % 3 == 0:
        return representable(domain, x / 4, y / 4)
    # Large terms cancel in pairs. What is left is small, and has been rounded at their scale.
    top = min(format.max_exponent - 2, 100)
    span = min(top - format.least_exponent - 2, max(24, format.precision) if kind % 3 == 2 else 200)
    pairs = random.permutation(domain.length)[: 2 * min(max(1, domain.length // 3), domain.length // 2, 512)].reshape(2, -1)
    sizes = np.ldexp(1.0, top - random.integers(3 if kind % 3 == 2 else span, size=pairs.shape[1]))
    x = np.ldexp(x, top - span) / max(1, np.sqrt(n) / 16)
    y = np.copysign(1 + random.random(n), y) / 2
    x[pairs[0]] = sizes * random.uniform(-1, 1, len(sizes))
    x[pairs[1]], y[pairs[1]] = -x[pairs[0]], y[pairs[0]]
    return representable(domain, x, y)
