"""A recipe is one way to compute a function. Each step is in float32, and the result is rounded once at the end."""

from dataclasses import dataclass

import numpy as np

from tests.support import gpu_functions as gpu
from tests.support.functions.parts import EXPONENTIALS, INVERSE_ROOTS, LOGARITHMS, Loop, Nudge, through_torch
from tests.support.gpu_kernels import F32, fma


@dataclass(frozen=True)
class Recipe:
    function: str
    #: "PyTorch" or "CUDA" for that library's whole kernel, in which most of the choices below have no say.
    kernel: str = "composed"
    exp: str = "NumPy's"
    tail_exp: str | None = None  #: for the elements past the last whole vector
    log: str = "NumPy's"
    root: str = "1 / sqrt"  #: or "divides", by the square root
    nudge: Nudge | None = None  #: of the exponential or the root
    lanes: int | str = 1  #: or "NumPy" or "PyTorch", for that library's sum
    fold: str = "halves"
    tail: str = "in lanes"
    fuses_terms: bool = False
    odd_term: int = -1
    fuses_last: bool = False  #: the last product, into the addition after it
    divides: bool = True  #: by a sum or a count, rather than multiplying by its reciprocal
    gathers_offset: bool = False  #: x - (maximum + log), and x * rstd - mean * rstd
    narrows: bool = False  #: the exponentials or the normalised values, to the result's dtype
    flushes: bool = False  #: subnormal results
    floor: float | None = None  #: below which the exponential is 0
    moments: str = "two passes"
    epsilon: float = 1e-5
    correction: int = 0
    products: int | str = 1  #: lanes of attention's products, or "NumPy"
    scales_queries: bool = False
    block: int | None = None  #: keys at a time, with online rescaling; None normalises the weights first
    causal: bool = False

    def __call__(self, *arrays):
        dtype = arrays[0].dtype
        with np.errstate(all="ignore"):
            if self.kernel == "PyTorch":
                result = through_torch(lambda *given: _PYTORCH[self.function](self, *given), *arrays)
            elif self.kernel == "CUDA":
                result = _CUDA[self.function](self, *arrays)
            else:
                result = self.unrounded(*arrays)
            if self.flushes:
                result = np.where(np.abs(result.astype(F32)) < 2.0**-126, np.copysign(0, result.astype(F32)), result)
            return result.astype(dtype)

    def unrounded(self, *arrays):
        """The float32 result of the composed steps."""
        with np.errstate(all="ignore"):
            return _COMPOSED[self.function](_Steps(self, arrays[0].dtype), *(each.astype(F32) for each in arrays))


class _Steps:
    """The steps that a recipe's choices decide."""

    def __init__(self, recipe, dtype):
        self.recipe = recipe
        self._dtype = dtype
        lanes = recipe.lanes if isinstance(recipe.lanes, int) else 1
        self.loop = Loop(lanes, recipe.fold, recipe.tail, recipe.fuses_terms, recipe.odd_term, recipe.divides)

    def _nudged(self, x, results):
        return self.recipe.nudge.applied(x, results) if self.recipe.nudge else results

    def exp(self, x, has_tail=True):
        recipe = self.recipe
        results = EXPONENTIALS[recipe.exp](x)
        body = x.shape[-1] - x.shape[-1] % (self.loop.lanes if self.loop.lanes > 1 else 16)
        if has_tail and recipe.tail_exp and body < x.shape[-1]:
            results[..., body:] = EXPONENTIALS[recipe.tail_exp](x[..., body:])
        if recipe.floor:
            results[x < recipe.floor] = 0
        return self._nudged(x, results)

    def log(self, x):
        return LOGARITHMS[self.recipe.log](x)

    def root(self, x):
        return self._nudged(x, np.sqrt(x))

    def over_root(self, x, square):
        if self.recipe.root == "divides":
            return x / self.root(square)
        return x * self._nudged(square, INVERSE_ROOTS[self.recipe.root](square))

    def total(self, x, y=None):
        if isinstance(self.recipe.lanes, int):
            return self.loop.dots(x, 1 if y is None else y)
        terms = np.ascontiguousarray(x if y is None else x * y)
        if self.recipe.lanes == "NumPy":
            return terms.sum(axis=-1, keepdims=True)
        return through_torch(lambda torch, terms: terms.sum(-1, keepdim=True), terms)

    def product(self, a, b, start=None):
        if self.recipe.products == "NumPy":
            return a @ b if start is None else start + a @ b
        loop = Loop(self.recipe.products, "halves", odd_term=self.recipe.odd_term)
        return loop.dots(a[:, None], b.T, 0 if start is None else start[..., None])[..., 0]

    def over(self, x, divisor):
        return x / divisor if self.recipe.divides else x * (1 / np.asarray(divisor, F32))

    def multiply_add(self, x, y, z):
        return fma(x, y, z) if self.recipe.fuses_last else x * y + z

    def narrowed(self, x):
        return x.astype(self._dtype).astype(F32) if self.recipe.narrows else x


def _softmax(steps, x):
    powers = steps.narrowed(steps.exp(x - x.max(axis=-1, keepdims=True)))
    return steps.over(powers, steps.total(powers))


def _maximum_and_log(steps, x):
    greatest = x.max(axis=-1, keepdims=True)
    return greatest, steps.log(steps.total(steps.narrowed(steps.exp(x - greatest))))


def _log_softmax(steps, x):
    greatest, log = _maximum_and_log(steps, x)
    return x - (greatest + log) if steps.recipe.gathers_offset else (x - greatest) - log


def _logsumexp(steps, x):
    return np.add(*_maximum_and_log(steps, x))[..., 0]


def _mean_and_variance(steps, x):
    count = x.shape[-1]
    if steps.recipe.moments == "Welford":
        mean, squares = steps.loop.welford(x)
        return mean, squares / (count - steps.recipe.correction)
    mean = steps.over(steps.total(x), count)
    if steps.recipe.moments == "one pass":
        variance = steps.multiply_add(-mean, mean, steps.over(steps.total(x, x), count))
        return mean, variance * F32(count / (count - steps.recipe.correction))
    return mean, steps.over(steps.total(x - mean, x - mean), count - steps.recipe.correction)


def _weighted(steps, normalised, weight=None, bias=None):
    if weight is None:
        return normalised
    normalised = steps.narrowed(normalised)
    return normalised * weight if bias is None else steps.multiply_add(normalised, weight, bias)


def _layer_norm(steps, x, *parameters):
    mean, variance = _mean_and_variance(steps, x)
    square = variance + F32(steps.recipe.epsilon)
    if steps.recipe.gathers_offset:
        rstd = steps.over_root(1, square)
        return _weighted(steps, steps.multiply_add(x, rstd, -mean * rstd), *parameters)
    return _weighted(steps, steps.over_root(x - mean, square), *parameters)


def _rms_norm(steps, x, *parameters):
    square = steps.over(steps.total(x, x), x.shape[-1]) + F32(steps.recipe.epsilon)
    return _weighted(steps, steps.over_root(x, square), *parameters)


def _attention(steps, q, k, v):
    recipe = steps.recipe
    scale = F32(q.shape[1] ** -0.5)
    scores = steps.product(q * scale, k.T) if recipe.scales_queries else steps.product(q, k.T) * scale
    if recipe.causal:
        scores = np.where(np.tri(*scores.shape, dtype=bool), scores, -np.inf)
    if recipe.block is None:
        powers = steps.exp(scores - scores.max(axis=-1, keepdims=True))
        return steps.product(steps.narrowed(steps.over(powers, steps.total(powers))), v)
    greatest, total, output = F32(-np.inf), F32(0), None
    for start in range(0, len(k), recipe.block):
        keys = slice(start, start + recipe.block)
        earlier = greatest
        greatest = np.maximum(earlier, scores[:, keys].max(axis=-1, keepdims=True))
        rescaling = steps.exp(earlier - greatest, has_tail=False)
        powers = steps.exp(scores[:, keys] - greatest)
        total = steps.multiply_add(total, rescaling, steps.total(powers))
        output = steps.product(steps.narrowed(powers), v[keys], None if output is None else output * rescaling)
    return steps.over(output, total)


_COMPOSED = {
    "exp": lambda steps, x: steps.exp(x),
    "sigmoid": lambda steps, x: 1 / (1 + steps.narrowed(steps.exp(-x))),
    "silu": lambda steps, x: steps.over(x, 1 + steps.narrowed(steps.exp(-x))),
    "rsqrt": lambda steps, x: steps.over_root(1, x),
    "multiply-add": lambda steps, x, y, z: steps.multiply_add(x, y, z),
    "lerp": lambda steps, x, y: steps.multiply_add(F32(0.3), y - x, x),
    "softmax": _softmax,
    "log-softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "variance": lambda steps, x: _mean_and_variance(steps, x)[1][..., 0],
    "deviation": lambda steps, x: steps.root(_mean_and_variance(steps, x)[1])[..., 0],
    "layer norm": _layer_norm,
    "RMS norm": _rms_norm,
    "attention": _attention,
}


def _pytorch_attention(recipe, torch, *inputs):
    heads = (each[None, None] for each in inputs)
    return torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=recipe.causal)[0, 0]


_PYTORCH = {
    "sigmoid": lambda recipe, torch, x: torch.sigmoid(x),
    "silu": lambda recipe, torch, x: torch.nn.functional.silu(x),
    "lerp": lambda recipe, torch, x, y: torch.lerp(x, y, 0.3),
    "softmax": lambda recipe, torch, x: x.softmax(-1),
    "log-softmax": lambda recipe, torch, x: x.log_softmax(-1),
    "logsumexp": lambda recipe, torch, x: x.logsumexp(-1),
    "variance": lambda recipe, torch, x: x.var(-1, correction=recipe.correction),
    "layer norm": lambda recipe, torch, x, *more: torch.layer_norm(x, x.shape[-1:], *more, eps=recipe.epsilon),
    "RMS norm": lambda recipe, torch, x, *more: torch.rms_norm(x, x.shape[-1:], *more, eps=recipe.epsilon),
    "attention": _pytorch_attention,
}
_CUDA = {
    "softmax": lambda recipe, x: gpu.softmax(x),
    "log-softmax": lambda recipe, x: gpu.log_softmax(x),
    "layer norm": lambda recipe, *inputs: gpu.layer_norm(*inputs, epsilon=recipe.epsilon),
    "attention": lambda recipe, *inputs: gpu.flash_attention(
        *inputs, block=recipe.block, fused_rescaling=recipe.fuses_last
    ),
}
#: The functions for which each library has a whole kernel.
WHOLE_KERNELS = {"PyTorch": set(_PYTORCH), "CUDA": set(_CUDA)}
