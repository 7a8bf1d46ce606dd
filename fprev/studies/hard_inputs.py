"""Whole operands on which a faulty kernel shows, and which need no knowledge of its order."""

import math
from collections.abc import Callable

import numpy as np

from fprev.analysis.accuracy.tolerance import Declared
from fprev.model.numerics.formats import Array, Floats, convert
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain

Shape = tuple[int, ...]
#: The families on which any kernel is meant to be accurate.
ORDINARY = ("gaussian", "positive", "all equal")


class Maker:
    """Makes a target's arrays, from an x of M x K and a y of K x N."""

    def __init__(self, domain: Domain, declared: Declared, random: np.random.Generator) -> None:
        self._domain = domain
        self._accumulator = declared.accumulator
        self._random = random
        self._shapes = (domain.grid[0], domain.length), (domain.length, domain.einsum.batches * domain.grid[1])
        self._small_side = 0
        formats = [domain.result, declared.accumulator, declared.inputs or declared.accumulator]
        self._top = min(format.max_exponent for format in formats)
        self._least = max(format.min_exponent for format in formats)

    def families(self) -> dict[str, tuple[Callable[[], list[Array]], int]]:
        """Returns the maker of each family that applies, with its number of inputs for one seed."""
        length = self._domain.length
        families = {
            "gaussian": (lambda: self._dense(self._random.standard_normal, length**0.5), 1),
            "positive": (lambda: self._dense(self._positive, length), 1),
            "all equal": (lambda: self._dense(lambda shape: np.full(shape, self._positive(())), length), 1),
            "tiny": (self._tiny, 1),
            "huge": (lambda: self._dense(self._positive, length, self._top - 3), 1),
            "cancelling": (self._cancelling, 1),
            # Nothing hides an error in a single product, as when its factors are cut to TF32.
            "one term": (self._one_term, 8),
            "three terms": (self._three_terms, 32),
        }
        if self._domain.has_products:
            families["subnormal factor"] = self._subnormal_factor, 2
        if self._domain.bias:
            families["bias alone"] = self._bias_alone, 1
        if self._domain.scales:
            families["real scales"] = self._real_scales, 2
        return families

    def _arrays(self, x: Array, y: Array, bias: Array | float | None = None, scaled: bool = False) -> list[Array]:
        """Returns these as the target takes them. Unless a bias is given, it is like a term."""
        domain = self._domain
        arrays = [port.array(lines) for port, lines in zip(domain.einsum.factors, (x, y.T), strict=False)]
        if domain.bias:
            shape = domain.operand_shapes[-1]
            arrays.append(self._random.choice(x[0] * y[:, 0], shape) if bias is None else np.broadcast_to(bias, shape))
        arrays += [np.ldexp(1.0, self._random.integers(-1, 2, shape) * scaled) for shape in domain.scale_shapes]
        return [
            convert(storable(np.asarray(values, np.float64), format), format).reshape(shape)
            for values, (shape, _, format) in zip(arrays, domain.operands, strict=True)
        ]

    def _dense(self, draw: Callable[[Shape], Floats], total: float, exponent: int | None = None) -> list[Array]:
        """Returns draws of about 1, whose ``total`` is moved to 2^exponent, or else just kept from overflowing."""
        size = math.ceil(math.log2(total))
        shift = min(0, self._top - 5 - size) if exponent is None else exponent - size
        x, y = map(draw, self._shapes)
        for factor, format in zip((x, y), self._domain.factor_dtypes, strict=False):
            own = min(max(shift // self._domain.factors, format.least_exponent + 2), format.max_exponent - 2)
            np.ldexp(factor, own, out=factor)
        return self._arrays(x, y if self._domain.has_products else np.ones_like(y), scaled=True)

    def _positive(self, shape: Shape) -> Floats:
        return self._random.uniform(0.5, 1, shape)

    def _signed(self, shape: Shape) -> Floats:
        """Returns magnitudes from 1 to 2, with full significands."""
        return np.copysign(self._random.uniform(1, 2, shape), self._random.uniform(-1, 1, shape))

    def _tiny(self) -> list[Array]:
        """Returns terms on either side of the least normal number."""
        exponent = self._least + self._domain.length.bit_length() + int(self._random.integers(-4, 3))
        return self._dense(self._positive, self._domain.length, exponent)

    def _cancelling(self) -> list[Array]:
        x, y = map(self._signed, self._shapes)
        paired = self._random.permutation(self._domain.length)[: (self._domain.length - 1) // 2 * 2]
        firsts, seconds = paired.reshape(2, -1)
        x[:, seconds] = -x[:, firsts]
        y[seconds] = y[firsts]
        return self._arrays(x, y, scaled=True)

    def _places(self, count: int) -> Array:
        """Returns a few distinct terms for each row: anywhere, or close together, or at an end."""
        random = self._random
        rows, length = self._shapes[0]
        reach = np.maximum(1, random.choice([1, 8, 64, length], (rows, 1)).clip(max=length // count))
        steps = np.cumsum(1 + (random.random((rows, count)) * reach).astype(int), axis=1)
        starts = np.where(random.random((rows, 1)) < 0.25, length - count, random.integers(length, size=(rows, 1)))
        return np.asarray(random.permuted((starts + steps - steps[:, :1]) % length, axis=1))

    def _single_products(self) -> list[Floats]:
        x = np.zeros(self._shapes[0])
        np.put_along_axis(x, self._places(1), self._signed((len(x), 1)), axis=1)
        return [x, self._signed(self._shapes[1])]

    def _one_term(self) -> list[Array]:
        x, y = self._single_products()
        return self._arrays(x, y, 0.0, scaled=True)

    def _real_scales(self) -> list[Array]:
        """Returns one term again. Elsewhere scales are positive powers of two, which survive being cut."""
        arrays = self._one_term()[: len(self._domain.dtypes)]
        return arrays + [convert(self._signed(it) / 2, self._domain.scale_format) for it in self._domain.scale_shapes]

    def _subnormal_factor(self) -> list[Array]:
        """Returns one term in each row, with a subnormal factor on each side in turn, and a large one beside it."""
        factors = self._single_products()
        self._small_side = 1 - self._small_side
        for which, format in enumerate(self._domain.factor_dtypes):
            exponent = format.min_exponent - 1 if which == self._small_side else min(format.max_exponent, self._top) - 2
            factors[which] = np.ldexp(factors[which], exponent)
        return self._arrays(factors[0], factors[1], 0.0)

    def _bias_alone(self) -> list[Array]:
        shape = self._domain.operand_shapes[-1]
        bias = self._signed(self._domain.grid).ravel()[: math.prod(shape)]
        return self._arrays(np.zeros(self._shapes[0]), self._signed(self._shapes[1]), bias.reshape(shape))

    def _three_terms(self) -> list[Array]:
        """Returns two that cancel, and take with them whatever bits of the third a narrow accumulator has dropped."""
        x = np.zeros(self._shapes[0])
        high = min(self._top - 2, self._domain.dtypes[0].max_exponent - 1, 10)
        depth = self._random.integers(2, max(3, min(self._accumulator.precision - 4, 20)), len(x))
        large, _, small = np.ldexp(self._signed((len(x), 3)), high).T
        terms = np.column_stack([large, -large, np.ldexp(small, -depth)])[:, -self._domain.length :]
        np.put_along_axis(x, self._places(terms.shape[1]), terms, axis=1)
        return self._arrays(x, np.ones(self._shapes[1]), 0.0)

    def doubled(self) -> tuple[list[Array], list[Array]]:
        """Returns an input, and the same with every term doubled. Both are far from underflow and overflow."""
        x, y = map(self._signed, self._shapes)
        first = self._arrays(x, y)
        roles = self._domain.wiring.roles
        return first, [each + each if i in (roles.x, roles.bias) else each for i, each in enumerate(first)]
