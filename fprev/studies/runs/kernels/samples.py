"""A call's bits on fixed inputs. Those are the same on every machine, so hashes of the results can be compared."""

import math
from collections.abc import Mapping

import numpy as np

from fprev.model.numerics.formats import FLOAT32, Array, Floats, dtype_format, dtype_named
from fprev.model.runs.trace import Call, Kind, digest_of
from fprev.model.summation.evidence import sample_values
from fprev.studies.runs.tensors.gaps import as_wide
from fprev.studies.runs.tensors.placing import shape_of, take, whole
from fprev.targets.tracing import Dependence, Index, Rerun

#: A prime, so that the values do not repeat with the rows of a matrix.
_PERIOD = 65_521
#: Two exponentials may differ in one result of a thousand, or fewer.
_EXPONENTIALS = 2**17
_MOST_CALLS = 128
#: A score whose exponential is zero, in any dtype.
_VANISHING = -(2.0**14)


def fixed_values(seed: int, operand: int, shape: tuple[int, ...], dtype: str) -> Array:
    values = sample_values(seed, operand, np.arange(min(_PERIOD, math.prod(shape))), dtype_format(dtype))
    return np.resize(values.astype(dtype_named(dtype)), shape)


def _write(rerun: Rerun, call: Call, name: str, index: Index, values: Array) -> None:
    tensor = call.input(name)
    assert tensor
    rerun.write(name, index, values.astype(dtype_named(tensor.dtype)))


def on_fixed_inputs(rerun: Rerun, call: Call, dependence: Dependence) -> dict[str, str]:
    for number, tensor in enumerate(each for each in call.inputs if each.name in dependence.operands):
        _write(rerun, call, tensor.name, whole(tensor.shape), fixed_values(0, number, tensor.shape, tensor.dtype))
    results = {name: value.read() for name, value in rerun.call().items()}
    # A NaN's sign and payload are no part of a result.
    return {name: digest_of(np.where(it == it, it, np.zeros_like(it))) for name, it in results.items()}


def exponentials(rerun: Rerun, call: Call, dependence: Dependence, shared: Mapping[str, Index]) -> str:
    """Hashes a softmax or attention whose first term is 1, and whose others cannot move the sum in any order.

    Each result is then one exponential. Rows whose first result is not 1 are masked there, or are no softmax.
    """
    result = call.results[0]
    found = []
    shape = shape_of(shared[result.name])
    if len(summed := [axis for axis in range(len(shape)) if axis not in dependence.free_axes]) != 1:
        return ""
    for seed in range(min(_MOST_CALLS, math.ceil(_EXPONENTIALS / math.prod(shape)))):
        shapes = [shape_of(shared[name]) for name in dependence.operands]
        if call.kind is Kind.ATTENTION:
            arrays = _for_attention(seed, result.dtype, *shapes)
        else:
            arrays = [_scores(seed, result.dtype, shapes[0], summed[0])]
        for name, array in zip(dependence.operands, arrays, strict=True):
            _write(rerun, call, name, shared[name], array)
        weights = as_wide(take(rerun.call()[result.name].read(), shared[result.name]))
        is_clean = (weights.take([0], summed[0]) == 1) & (weights.sum(summed[0], keepdims=True) < 1 + 2.0**-26)
        found.append(np.where(is_clean, weights, 0).ravel())
        if dependence.log_sums:
            found.append(_log_sums_of_two(rerun, call, dependence, shared, seed))
    return digest_of(joined) if (joined := np.concatenate(found)).any() else ""


def _log_sums_of_two(
    rerun: Rerun, call: Call, dependence: Dependence, shared: Mapping[str, Index], seed: int
) -> Floats:
    """Returns log-sums of two terms, which have only one order. They show what a narrow output rounds away."""
    key = dependence.operands[1]
    result = call.results[0]
    *_, keys, features = shape = shape_of(shared[key])
    is_second = np.arange(keys)[:, None] == (np.arange(features) + seed) % keys
    scores = np.where(is_second, -np.abs(as_wide(fixed_values(seed, 1, shape, result.dtype))), _VANISHING)
    scores[..., 0, :] = 0
    _write(rerun, call, key, shared[key], scores)
    return as_wide(take(rerun.call()[str(dependence.log_sums)].read(), shared[result.name][:-1])).ravel()


def _scores(seed: int, dtype: str, shape: tuple[int, ...], axis: int) -> Floats:
    precision = max(FLOAT32.precision, dtype_format(dtype).precision)
    highest = -(precision + 8 + shape[axis].bit_length()) * math.log(2)
    scores: Floats = highest - 8 * np.abs(as_wide(fixed_values(seed, 0, shape, dtype)))
    np.moveaxis(scores, axis, 0)[0] = 0
    return scores


def _for_attention(
    seed: int, dtype: str, queries: tuple[int, ...], keys: tuple[int, ...], values: tuple[int, ...]
) -> list[Floats]:
    """Returns inputs in which each query picks one feature of the keys, and each feature of the values one key."""
    picks = np.eye(queries[-1])[np.arange(queries[-2]) % queries[-1]] * 2.0 ** math.ceil(math.log2(queries[-1]) / 2)
    spread = np.zeros(values[-2:])
    features = np.arange(min(values[-2:]))
    later_keys = 1 + (features - 1 + seed * len(features)) % max(1, values[-2] - 1)
    spread[np.where(features, later_keys, 0), features] = 1
    return [np.broadcast_to(picks, queries), _scores(seed, dtype, keys, -2), np.broadcast_to(spread, values)]
