"""Operators whose own loops in PyTorch add one term after the other, and multiply nothing that they add.

No compiler may fuse or reorder that. They are run in float64 and in one layout, where PyTorch has only that one loop.
"""

from functools import partial
from typing import Any

import torch

from fprev_backends.torch_portable.engine import empty
from fprev_backends.torch_portable.registry import computes
from fprev_backends.torch_tracing.intercepting import natively

_aten = torch.ops.aten
_POOLS = ("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "adaptive_avg_pool3d")
_GATHERS = (
    *("max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d", "unfold"),
    *(f"{kind}{rank}d" for kind in ("reflection_pad", "replication_pad", "upsample_nearest") for rank in (1, 2, 3)),
)


def _in_float64(op: Any, first: Any, *others: Any, dtype: Any = None, **named: Any) -> Any:
    if any(each.dtype is not first.dtype for each in others if _is_float(each)) or first.is_complex():
        raise ValueError("no kernel takes these dtypes")
    with natively():
        if not (dtype or first.dtype).is_floating_point:
            return op(first, *others, **named, **({"dtype": dtype} if dtype else {}))
        first = first.to(dtype or first.dtype)
        wide = (each.double().contiguous() if _is_float(each) else each for each in (first, *others))
        return op(*wide, **named).to(first.dtype)


def _is_float(given: Any) -> bool:
    return isinstance(given, torch.Tensor) and given.is_floating_point()


for _name in (
    *("cumsum", "cumprod", "histc", "col2im", "scatter_add", "scatter_reduce", "index_reduce", *_POOLS),
    *(f"{each}_backward" for each in (*_POOLS, *_GATHERS)),
):
    computes(_name)(partial(_in_float64, getattr(_aten, _name)))


@computes("index_add")
def index_add(x: Any, axis: int, index: Any, terms: Any, *, alpha: float = 1) -> Any:
    return _in_float64(_aten.index_add, x, axis, index, terms if alpha == 1 else terms * alpha)


@computes("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(x: Any, indices: Any, terms: Any, accumulate: bool = False, unsafe: bool = False) -> Any:
    return _in_float64(_aten.index_put, x, indices, terms, accumulate)


@computes("scatter")
def scatter(x: Any, axis: int, index: Any, terms: Any, **reduce: str) -> Any:
    return _in_float64(_aten.scatter, x, axis, index, terms, **reduce)


@computes("embedding_dense_backward")
def embedding_backward(gradient: Any, indices: Any, count: int, padding: int, scales_by_frequency: bool) -> Any:
    """Only the rows that were used are widened."""
    used, places = indices.unique(return_inverse=True)
    result = empty((count, gradient.shape[-1]), gradient.dtype).zero_()
    if scales_by_frequency:
        gradient = gradient / places.flatten().bincount()[places][..., None]
    terms = gradient.reshape(indices.numel(), result.shape[1])
    result[used] = index_add(result[used], 0, places.flatten(), terms)
    if padding >= 0:
        result[padding] = 0
    return result


def _bags_of(indices: Any, offsets: Any) -> Any:
    return torch.bucketize(torch.arange(len(indices), device="cpu"), offsets.long(), right=True) - 1


def _weighted(terms: Any, weights: Any) -> Any:
    return terms if weights is None else terms * weights[:, None]


@computes("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    scales_by_frequency: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    weights: Any = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Any, ...]:
    """The modes are sum, mean and max."""
    with natively():
        own = _aten._embedding_bag(table, indices, offsets, False, mode, False, weights, has_last_offset, padding)
    if mode == 2:
        return tuple(own)
    result, _, sizes, _ = own
    places = (indices != padding).nonzero()[:, 0]
    places = places[places < offsets[-1]] if has_last_offset else places
    terms = _weighted(table[indices[places]], None if weights is None else weights[places])
    total = index_add(result.zero_(), 0, _bags_of(indices, offsets)[places], terms)
    return (total / sizes.clamp_min(1)[: len(total), None] if mode else total), *own[1:]


@computes("_embedding_bag_dense_backward")
def embedding_bag_backward(
    gradient: Any,
    indices: Any,
    bags: Any,
    sizes: Any,
    largest: Any,
    count: int,
    scales_by_frequency: bool,
    mode: int,
    weights: Any,
    padding: int = -1,
) -> Any:
    if mode == 2:
        table = empty((count, gradient.shape[1]), gradient.dtype).zero_()
        is_filled = sizes[: len(gradient)] > 0
        return table.scatter_add(0, largest[is_filled].long(), gradient[is_filled])
    if scales_by_frequency:
        raise ValueError("no kernel takes these arguments")
    shares = gradient / sizes.clamp_min(1)[: len(gradient), None] if mode else gradient
    return embedding_backward(_weighted(shares[bags], weights), indices, count, padding, False)


@computes("_embedding_bag_per_sample_weights_backward")
def bag_weights_backward(
    gradient: Any, table: Any, indices: Any, offsets: Any, bags: Any, mode: int, padding: int = -1
) -> Any:
    return (gradient[_bags_of(indices, offsets)] * table[indices]).sum(1).masked_fill_(indices == padding, 0)
