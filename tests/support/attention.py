"""Attention in NumPy, with each choice of a kernel as a keyword. It shares no code with fprev."""

import math

import numpy as np

F32 = np.float32


def chain(terms):
    return terms.cumsum(-1, F32)[..., -1]


def in_lanes(count):
    """Strided running sums, halved; and then what fills no vector."""

    def total(terms):
        body = terms.shape[-1] // count * count
        if not body:
            return chain(terms)
        sums = chain(terms[..., :body].reshape(*terms.shape[:-1], -1, count).swapaxes(-1, -2))
        while sums.shape[-1] > 1:
            sums = np.add(*np.split(sums, 2, axis=-1))
        return chain(np.concatenate([sums, terms[..., body:]], axis=-1))

    return total


def fma(a, b, c):
    """The sum is rounded to odd in float64, so that it is in effect rounded once."""
    a, b, c = (np.asarray(each, float) for each in (a, b, c))
    product = a * b
    total = product + c
    lost = (product - (total - (total - product))) + (c - (total - product))
    is_even = total.view(np.int64) % 2 == 0
    odd = np.where(is_even & (np.abs(lost) > 0), np.nextafter(total, np.copysign(np.inf, lost)), total)
    return odd.astype(F32)


def nearest_exp(x):
    return np.exp(x.astype(float)).astype(F32)


def one_ulp_up(share):
    """An exponential that is one ulp too large for one argument in so many."""

    def exp(x):
        right = nearest_exp(x)
        is_hit = (np.ascontiguousarray(x).view(np.uint32) % np.uint32(1000003)) % share == 1
        return np.where(is_hit & (x < 0) & (right > 0), np.nextafter(right, F32(2)), right)

    return exp


@np.errstate(all="ignore")
def attention(
    q,
    k,
    v,
    mask=None,
    *,
    seen=True,
    floor=-np.inf,
    scale=None,
    block=None,
    backwards=False,
    scores=chain,
    weights=chain,
    values=chain,
    exp=nearest_exp,
    factor_exp=nearest_exp,
    fused_total=False,
    divides=False,
    written_out=False,
):
    """Online over blocks of keys. If ``written_out``, each step is stored in the inputs' dtype, as eager code does."""
    dtype = q.dtype
    stored = (lambda x: x.astype(dtype).astype(F32)) if written_out else (lambda x: x)
    q, k, v = (each.astype(F32) for each in (q, k, v))
    logits = stored(scores(q[..., :, None, :] * k[..., None, :, :]))
    logits = stored(logits * F32(scale or 1 / math.sqrt(q.shape[-1])))
    logits = np.where(seen, logits if mask is None else stored(logits + mask.astype(F32)), F32(floor))
    normalised = (lambda x, total: x / total) if divides else (lambda x, total: x * (1 / total))
    block = block or k.shape[-2]
    greatest = total = output = None
    for start in range(0, k.shape[-2], block)[:: -1 if backwards else 1]:
        own = logits[..., start : start + block]
        earlier, greatest = greatest, own.max(-1, keepdims=True)
        greatest = greatest if earlier is None else np.maximum(earlier, greatest)
        shift = np.where(greatest == -np.inf, 0, greatest)
        powers = exp(own - shift)
        added = weights(powers)[..., None]
        if written_out:
            powers = normalised(powers, np.where(added == 0, 1, added))
        rounded = powers.astype(dtype).astype(F32)
        part = values(rounded[..., :, None, :] * v[..., None, start : start + block, :].swapaxes(-1, -2))
        if earlier is None:
            total, output = added, part
        else:
            factor = factor_exp(earlier - shift)
            total = fma(total, factor, added) if fused_total else total * factor + added
            output = output * factor + part
    return (output if written_out else normalised(output, np.where(total == 0, 1, total))).astype(dtype)
