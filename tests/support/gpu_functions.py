"""Imitations of PyTorch's CUDA sum, softmax and layer norm, and of FlashAttention-2. They share no code with fprev.

They follow the kernels' sources. Each computes in float32 and returns its first argument's dtype. The tables inside
exp2 and rsqrt are made up, and none of this is evidence of what hardware does.
"""

import ctypes
import math
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from importlib.metadata import EntryPoint
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

import fprev
from fprev.targets import Backend, Op, Operation, registry
from tests.support.gpu_kernels import F32, fma, unit
from tests.support.hidden import compiled

WARP = 32


def in_float32(body):
    """Rounds the body's float32 result to the first argument's dtype."""

    @wraps(body)
    def run(x, *others, **parameters):
        with np.errstate(all="ignore"):
            return np.asarray(body(x, *others, **parameters)).astype(x.dtype, copy=False)

    return run


def _special(name):
    def function(x):
        values = np.array(x, F32, order="C")
        getattr(compiled("gpu_functions"), f"each_{name}")(ctypes.c_long(values.size), values.ctypes)
        return values

    function.__name__ = function.__qualname__ = name
    return in_float32(function)


exp, exp2, log, rsqrt, sin, cos = map(_special, ("exp", "exp2", "log", "rsqrt", "sin", "cos"))


def _in_groups(x, size):
    """Cuts the last axis into groups, and fills the last group with zeros."""
    padded = np.zeros((*x.shape[:-1], -(-x.shape[-1] // size) * size), F32)
    padded[..., : x.shape[-1]] = x
    return padded.reshape(*x.shape[:-1], -1, size)


def _in_turn(x, axis):
    """Adds along an axis from +0, first to last."""
    return np.cumsum(x, axis).take(-1, axis) + F32(0) if x.shape[axis] else x.sum(axis)


def strided(x, lanes):
    """What each lane has, once it has added every element at its stride."""
    return _in_turn(_in_groups(x, lanes), -2)


def halved(lanes):
    """Each lane adds the one that is half the width away, until one is left."""
    while (half := lanes.shape[-1] // 2) > 0:
        lanes = lanes[..., :half] + lanes[..., half:]
    return lanes[..., 0]


def _power_of_two_up_to(number):
    return 1 << (number.bit_length() - 1)


@in_float32
def total(x, *, near_first=False):
    """torch.sum of a vector that one block takes. Up to PyTorch 2.9, a warp's shuffles go ``near_first``."""
    width = 16 // x.itemsize
    if len(x) < 128:
        threads = _power_of_two_up_to(len(x))
        accumulators = strided(x, 4 * threads).reshape(4, threads).T
    else:
        threads = min(512, _power_of_two_up_to(len(x) // width))
        if len(x) > 255 * threads:
            raise ValueError("a sum that takes several blocks is not imitated")
        body, tail = np.split(x, [len(x) // width * width])
        accumulators = strided(body, threads * width).reshape(threads, width)
        accumulators[: len(tail), 0] += tail.astype(F32)
    lanes = halved(_in_turn(accumulators, -1).reshape(-1, min(threads, WARP)).T)
    while near_first and len(lanes) > 1:
        lanes = lanes[::2] + lanes[1::2]
    return halved(lanes)


def _exponentials(x):
    """Returns x less its row's maximum, the exponentials of that, and their sum."""
    length = x.shape[-1]
    if length > 9 * 1024:
        raise ValueError("a row that does not fit a block's registers is not imitated")
    shifted = x.astype(F32) - np.fmax.reduce(x.astype(F32), axis=-1, keepdims=True)
    powers = exp(shifted)
    threads = WARP if length <= 2048 else 1024
    warps = halved(_in_groups(strided(powers, threads), WARP))
    return shifted, powers, halved(warps)[..., None]


@in_float32
def softmax(x):
    _, powers, summed = _exponentials(x)
    return powers / summed


@in_float32
def log_softmax(x):
    shifted, _, summed = _exponentials(x)
    return shifted - log(summed)


@in_float32
def layer_norm(x, weight=None, bias=None, *, epsilon=1e-5):
    if x.shape[-1] % 4:
        raise ValueError("only the kernel for rows of whole vectors is imitated")
    x = np.ascontiguousarray(x, F32)
    mean, variance = np.empty((2, *x.shape[:-1], 1), F32)
    sizes = map(ctypes.c_long, (mean.size, x.shape[-1]))
    compiled("gpu_functions").moments(*sizes, x.ctypes, mean.ctypes, variance.ctypes)
    normalised = rsqrt(variance + F32(epsilon)) * (x - mean)
    if weight is None:
        return normalised
    return weight.astype(F32) * normalised if bias is None else fma(weight, normalised, bias)


@in_float32
def flash_attention(q, k, v, *, causal=False, **choices):
    """Takes 16-bit arrays of (..., heads, tokens, features). Heads of queries may share a head of keys."""
    if q.itemsize != 2:
        raise ValueError("FlashAttention takes only 16-bit inputs")
    queries, keys, values = (each.reshape(-1, *each.shape[-2:]) for each in (q, k, v))
    group = len(queries) // len(keys)
    seen = np.tri(q.shape[-2], k.shape[-2], k.shape[-2] - q.shape[-2] if causal else k.shape[-2], dtype=bool)
    heads = [_head(each, keys[i // group], values[i // group], seen, **choices) for i, each in enumerate(queries)]
    return np.reshape(heads, (*q.shape[:-1], v.shape[-1]))


def _head(q, k, v, seen, *, block=None, fused_scale=False, fused_rescaling=False):
    """Upstream has a ``fused_scale``, and PyTorch not. With ``fused_rescaling``, as a compiler may have it, each
    lane's rescaling is fused into its next addition."""
    block = block or (128 if q.shape[1] <= 64 else 64)
    scale = F32(float(F32(1 / math.sqrt(q.shape[1]))) * math.log2(math.e))
    all_scores = np.where(seen, unit(q, k.T), -np.inf)
    greatest = np.full((len(q), 1), -np.inf, F32)
    lanes = np.zeros((len(q), 4), F32)
    output = np.zeros((len(q), v.shape[1]), F32)
    for start in reversed(range(0, len(k), block)):
        scores = all_scores[:, start : start + block]
        earlier = greatest
        greatest = np.fmax(earlier, np.fmax.reduce(scores, axis=1, keepdims=True))
        shift = np.where(greatest == -np.inf, 0, greatest)
        rescaling = exp2((earlier - shift) * scale)
        weights = exp2(fma(scores, scale, -shift * scale) if fused_scale else scores * scale - shift * scale)

        # Lane t has keys 8j + 2t and 8j + 2t + 1.
        terms = _in_groups(weights, 8).reshape(len(q), -1, 4, 2).swapaxes(1, 2).reshape(len(q), 4, -1).copy()
        terms[..., 0] = fma(lanes, rescaling, terms[..., 0]) if fused_rescaling else lanes * rescaling + terms[..., 0]
        lanes = _in_turn(terms, -1)
        output = unit(weights.astype(v.dtype), v[start : start + block], output * rescaling)
    summed = halved(lanes)[:, None]
    return output * np.where((summed == 0) | np.isnan(summed), 1, 1 / summed)


# A fitter borrows an exponential or a root only from the target's own backend, so the imitations have one.
_ELEMENTWISE = {"exp": exp, "exp2": exp2, "log": log, "rsqrt": rsqrt}


def _open(function, domain):
    run = function if callable(function) else _ELEMENTWISE[function]
    return nullcontext(SimpleNamespace(run=run, environment=lambda: {"library": "an imitation of a GPU's"}))


BACKEND = Backend(
    module="numpy",
    install="",
    operations=dict.fromkeys(_ELEMENTWISE, Operation(Op.SUM, inputs=lambda n: [(n,)])),
    open=_open,
    takes_inputs=True,
)


@contextmanager
def installed():
    """Within this, "imitation" names the backend."""
    entry = EntryPoint("imitation", f"{__name__}:BACKEND", registry.GROUP)
    with patch.dict(registry._entry_points(), imitation=entry):
        yield


def reveal(function, **options):
    with installed():
        return fprev.reveal(function, backend="imitation", **options)


_ROWS = (4, 768)
_HEAD = [(4, 64), (272, 64), (272, 64)]

#: By name: a function, the shapes of its inputs, and their dtype.
EXAMPLES = {
    "sum": (total, [(3001,)], "float32"),
    "short sum": (total, [(100,)], "float32"),
    "sum of PyTorch 2.9": (partial(total, near_first=True), [(1000,)], "float32"),
    "float16 sum": (total, [(4099,)], "float16"),
    "softmax": (softmax, [(4, 1000)], "float32"),
    "long softmax": (softmax, [(2, 3000)], "float32"),
    "bfloat16 softmax": (softmax, [(4, 1000)], "bfloat16"),
    "log-softmax": (log_softmax, [(4, 1000)], "float32"),
    "layer norm": (layer_norm, [_ROWS, _ROWS[1:], _ROWS[1:]], "float32"),
    "bare layer norm": (layer_norm, [(4, 200)], "float32"),
    "bfloat16 layer norm": (layer_norm, [_ROWS, _ROWS[1:], _ROWS[1:]], "bfloat16"),
    "attention": (flash_attention, _HEAD, "float16"),
    "bfloat16 attention, one block": (flash_attention, [(4, 64), (128, 64), (128, 64)], "bfloat16"),
    "upstream's attention": (partial(flash_attention, fused_scale=True, fused_rescaling=True), _HEAD, "bfloat16"),
    "attention of 128 features": (flash_attention, [(2, 128), (128, 128), (128, 128)], "float16"),
    "causal attention": (partial(flash_attention, causal=True), [(2, 24, 32), (1, 24, 32), (1, 24, 32)], "float16"),
}
