"""Operands that are hard on a spec: sparse, near underflow and overflow, signed zeros; every row and column its own."""

import ml_dtypes
import numpy as np


def _edges(kernel):
    """Exponents at which some format that the kernel may use begins or ends."""
    edges = []
    for name in dict.fromkeys([kernel.dtype, kernel.result, "float64" if kernel.dtype == "float64" else "float32"]):
        info = ml_dtypes.finfo(name)
        edges += [info.minexp, info.minexp - info.nmant - 1, info.minexp - info.nmant // 2, info.maxexp - 2]
    return edges


def _values(random, shape, exponent, spread, bits):
    significands = 1 + np.floor(random.random(shape) * 2.0**bits) / 2.0**bits
    return np.ldexp(significands, exponent + random.integers(-spread, spread + 1, shape))


@np.errstate(all="ignore")
def hard_operands(kernel, random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    (rows, columns), length, info = kernel.grid, kernel.length, ml_dtypes.finfo(kernel.dtype)
    centre = pick(0, 0, *_edges(kernel)) + int(random.integers(-3, 3))
    in_x = centre if kernel.factors == 1 else pick(centre // 2, centre // 2, centre, 0, info.minexp - 1)
    in_x = int(np.clip(in_x, info.minexp - info.nmant, info.maxexp - 2))
    in_y = int(np.clip(centre - in_x, info.minexp - info.nmant, info.maxexp - 2))
    spread, bits = min(pick(0, 1, 2, 6, 13), info.maxexp // 2), pick(0, 1, 2, 52, 52)
    x = _values(random, (rows, length), in_x, spread, bits)
    y = _values(random, (length, columns), in_y, spread // 2, bits)
    c = _values(random, (1 if kernel.bias == "row" else rows, columns), centre, spread, bits)

    negative = pick(0.5, 0.5, 0.5, 1, 1, 0.95)
    density = np.full(length, pick(1, 1, 0.6, 0.3, 0.1, 3 / length, 1 / length))
    if random.random() < 0.3:
        start = pick(0, length - 1, length - 3, int(random.integers(length)))
        density[:], density[max(start, 0) : start + pick(1, 3, 20)] = pick(0, 0, 1 / length), 0.9
    x, c = (
        np.where(random.random(each.shape) < kept, each, 0) * np.where(random.random(each.shape) < negative, -1, 1)
        for each, kept in ((x, density), (c, pick(0, 0.5, 1)))
    )
    if negative == 0.5:
        y *= random.choice([-1, 0, 1], y.shape, p=pick([0.5, 0, 0.5], [0.25, 0.5, 0.25]))
    if random.random() < 0.06:
        array = pick(x, y, c)
        array.flat[random.integers(array.size, size=2)] = pick(np.inf, -np.inf, np.nan)

    shapes = [kernel.shape[:2], kernel.shape[1:]] if len(kernel.shape) > 1 else [kernel.shape] * 2
    operands = [each.reshape(shape).astype(kernel.dtype) for each, shape in zip((x, y), shapes, strict=True)]
    bias = c.reshape(-1 if kernel.bias == "row" else kernel.result_shape).astype(kernel.bias_dtype)
    return operands[: kernel.factors] + ([bias] if kernel.bias else [])
