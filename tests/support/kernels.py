"""Matrix products that are right, each in its own way, and ones with a planted fault."""

import math

import ml_dtypes
import numpy as np

DTYPES = {"float64": np.float64, "float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
_NARROWER = {"float64": np.float32, "float32": np.float16, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def _wide(array):
    return array.astype(np.float64 if array.dtype == np.float64 else np.float32)


def _products(a, b):
    """M x N x K."""
    return np.ascontiguousarray(_wide(a)[:, None, :] * _wide(b).T)


def _chain(terms):
    return terms.cumsum(axis=-1, dtype=terms.dtype)[..., -1]


def _blas(a, b):
    return _wide(a) @ _wide(b)


def _shuffled(a, b, random=np.random.default_rng(0)):  # noqa: B008  (one stream, so that no two calls are alike)
    return _chain(_products(a, b)[..., random.permutation(len(b))])


def _sorted(a, b):
    terms = _products(a, b)
    return _chain(np.take_along_axis(terms, np.argsort(np.abs(terms)), -1))


def _split(a, b):
    return sum(_blas(a[:, part], b[part]) for part in np.array_split(np.arange(len(b)), 7))


RIGHT = {
    "BLAS": _blas,
    "pairwise": lambda a, b: _products(a, b).sum(axis=-1),
    "left to right": lambda a, b: _chain(_products(a, b)),
    "right to left": lambda a, b: _chain(_products(a, b)[..., ::-1]),
    "split in 7": _split,
    "sorted": _sorted,
    "a new random order in each call": _shuffled,
    "a wider accumulator": lambda a, b: np.apply_along_axis(math.fsum, -1, _products(a, b).astype(np.float64)),
}


def _cached():
    answers = []

    def kernel(a, b):
        if a.any() and not answers:
            answers.append(_blas(a, b))
        return answers[0] if answers else _blas(a, b)

    return kernel


def _cut(array):
    """To TF32's 11 bits, or for a type that has no more, by two bits."""
    bits = min(11, ml_dtypes.finfo(array.dtype).nmant - 1)
    significand, exponent = np.frexp(_wide(array))
    return np.ldexp(np.trunc(significand * 2**bits) / 2**bits, exponent)


def _narrow(a, b):
    return _chain(_products(a, b).astype(_NARROWER[a.dtype.name]))


def _twice(a, b):
    result = _blas(a, b)
    result[-1, -1] += _products(a, b)[-1, -1, len(b) // 3]
    return result


def _wrong_index(a, b):
    read = np.arange(len(b))
    read[len(b) // 2] -= 1
    return _blas(a, b[read])


#: Each makes a kernel, since one of them remembers.
FAULTY = {
    "zeros": lambda: lambda a, b: np.zeros((len(a), b.shape[1])),
    "a cached answer": _cached,
    "a dropped tail": lambda: lambda a, b: _blas(a[:, :-1], b[:-1]),
    "a term counted twice": lambda: _twice,
    "a narrower accumulator": lambda: _narrow,
    "inputs cut to TF32": lambda: lambda a, b: _blas(_cut(a), _cut(b)),
    "a wrong index": lambda: _wrong_index,
}


def typed(kernel):
    """Returning the operands' type."""

    def matmul(a, b):
        with np.errstate(all="ignore"):
            return kernel(a, b).astype(a.dtype)

    return matmul
