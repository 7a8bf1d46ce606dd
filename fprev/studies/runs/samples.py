"""A call's bits on fixed inputs. Those are the same on every machine, so hashes of the results can be compared."""

import math
from collections.abc import Mapping

import numpy as np

from fprev.model.numerics.formats import FLOAT32, Array, Floats, dtype_format, dtype_named
from fprev.model.runs.trace import Call, Kind, digest_of
from fprev.model.summation.evidence import sample_values
from fprev.studies.runs.gaps import as_wide
from fprev.studies.runs.placing import take, whole
from fprev.targets.tracing import Anatomy, Index, Rerun

_PERIOD = 65_521
#: Two exponentials may differ in one result of a thousand, or fewer.
_EXPONENTIALS, _MOST_CALLS = 2**17, 128
_VANISHING = -(2.0**14)


def _values(seed: int, operand: int, shape: tuple[int, ...], dtype: str) -> Floats:
    count = min(_PERIOD, math.prod(shape))
    return np.resize(sample_values(seed, operand, np.arange(count), dtype_format(dtype)), shape)


def _write(rerun: Rerun, call: Call, name: str, index: Index, values: Floats) -> None:
    tensor = call.input(name)
    assert tensor
    rerun.write(name, index, values.astype(dtype_named(tensor.dtype)))


def on_fixed_inputs(rerun: Rerun, call: Call, anatomy: Anatomy) -> dict[str, str]:
    for number, tensor in enumerate(each for each in call.inputs if each.name in anatomy.operands):
        _write(rerun, call, tensor.name, whole(tensor.shape), _values(0, number, tensor.shape, tensor.dtype))
    results = {name: value.read() for name, value in rerun.call().items()}
    # A NaN's sign and payload are no part of a result.
    return {name: digest_of(np.where(it == it, it, np.zeros_like(it))) for name, it in results.items()}


def exponentials(rerun: Rerun, call: Call, anatomy: Anatomy, shared: Mapping[str, Index]) -> str:
    """Of a softmax or attention whose first term is 1, and whose others are too small to move the sum in any order.

    Each result is then one exponential. Rows whose first result is not 1 are masked there, or are no softmax.
    """
    result, found = call.results[0], list[Array]()
    shape = tuple(map(len, shared[result.name]))
    if len(summed := [axis for axis in range(len(shape)) if axis not in anatomy.free_axes]) != 1:
        return ""
    for seed in range(min(_MOST_CALLS, math.ceil(_EXPONENTIALS / math.prod(shape)))):
        shapes = [tuple(map(len, shared[name])) for name in anatomy.operands]
        if call.kind is Kind.ATTENTION:
            arrays = _for_attention(seed, result.dtype, *shapes)
        else:
            arrays = [_scores(seed, result.dtype, shapes[0], summed[0])]
        for name, array in zip(anatomy.operands, arrays, strict=True):
            _write(rerun, call, name, shared[name], array)
        weights = as_wide(take(rerun.call()[result.name].read(), shared[result.name]))
        is_clean = (weights.take([0], summed[0]) == 1) & (weights.sum(summed[0], keepdims=True) < 1 + 2.0**-26)
        found.append(np.where(is_clean, weights, 0).ravel())
        if anatomy.log_sums:
            found.append(_log_sums_of_two(rerun, call, anatomy, shared, seed))
    return digest_of(joined) if (joined := np.concatenate(found)).any() else ""


def _log_sums_of_two(rerun: Rerun, call: Call, anatomy: Anatomy, shared: Mapping[str, Index], seed: int) -> Floats:
    """These show what a narrow output rounds away. All keys but two vanish, and two terms have only one order."""
    key, result = anatomy.operands[1], call.results[0]
    *_, keys, features = shape = tuple(map(len, shared[key]))
    is_second = np.arange(keys)[:, None] == (np.arange(features) + seed) % keys
    scores = np.where(is_second, -np.abs(_values(seed, 1, shape, result.dtype)), _VANISHING)
    scores[..., 0, :] = 0
    _write(rerun, call, key, shared[key], scores)
    return as_wide(take(rerun.call()[str(anatomy.log_sums)].read(), shared[result.name][:-1])).ravel()


def _scores(seed: int, dtype: str, shape: tuple[int, ...], axis: int) -> Floats:
    precision = max(FLOAT32.precision, dtype_format(dtype).precision)
    scores: Floats = -(precision + 8 + shape[axis].bit_length()) * math.log(2) - 8 * np.abs(
        _values(seed, 0, shape, dtype)
    )
    np.moveaxis(scores, axis, 0)[0] = 0
    return scores


def _for_attention(
    seed: int, dtype: str, queries: tuple[int, ...], keys: tuple[int, ...], values: tuple[int, ...]
) -> list[Floats]:
    """Each query picks one feature of the keys, and each feature of the values picks one key."""
    picks = np.eye(queries[-1])[np.arange(queries[-2]) % queries[-1]] * 2.0 ** math.ceil(math.log2(queries[-1]) / 2)
    spread = np.zeros(values[-2:])
    features = np.arange(min(values[-2:]))
    spread[np.where(features, 1 + (features - 1 + seed * len(features)) % max(1, values[-2] - 1), 0), features] = 1
    return [np.broadcast_to(picks, queries), _scores(seed, dtype, keys, -2), np.broadcast_to(spread, values)]
