"""Scaled dot-product attention. A query's bits depend only on the keys that it sees, in their order."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch

from fprev.model.portable import ATTENTION_LANES, rows
from fprev_backends.torch_portable.engine import empty, filled, multiply, require_narrow, run, summed
from fprev_backends.torch_portable.registry import computes
from fprev_backends.torch_portable.softmax import largest

#: At once. More would leave the cache, and fewer would have the keys packed too often.
_MOST_SCORES = 1 << 20
_LEAST_QUERIES = 96

_Piece = tuple[slice, ...]


def _grouped(tensor: Any, groups: int) -> Any:
    """Returns it by batch, head of keys, head of queries that shares those, position and feature."""
    return tensor.unsqueeze(2) if tensor.shape[1] in (1, groups) else tensor.unflatten(1, (groups, -1))


def _pieces(shape: tuple[int, ...], splits_queries: bool) -> Iterator[_Piece]:
    """Cuts the scores along their first four axes."""
    steps = list(shape[:4])
    if splits_queries:
        steps[3] = min(steps[3], max(_LEAST_QUERIES, _MOST_SCORES // 4 // shape[4]))
    room = max(1, _MOST_SCORES // (math.prod(steps[2:]) * shape[4]))
    steps[1] = min(steps[1], room)
    steps[0] = room // steps[1]
    cuts = (
        [slice(start, start + step) for start in range(0, size, step)] for size, step in zip(shape, steps, strict=False)
    )
    return product(*cuts)


class _Attention:
    def __init__(self, query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: float | None) -> None:
        require_narrow(query)
        self.groups = groups = key.shape[1]
        self.query, self.key, self.value = (_grouped(each, groups) for each in (query, key, value))
        self.shape = *self.query.shape[:4], key.shape[2]
        self._mask = None if mask is None else _grouped(mask[(None,) * (4 - mask.ndim)], groups)
        self._is_causal = is_causal
        self.scale = 1 / math.sqrt(query.shape[3] or 1) if scale is None else scale

    def scores(self, query: Any, key: Any, mask: Any, first_query: int) -> Any:
        scores = multiply(query, key.mT, empty((*query.shape[:4], key.shape[3])), lanes=ATTENTION_LANES)
        if self._is_causal:
            mask = empty(scores.shape[3:]).fill_(-math.inf).triu_(first_query + 1)
        return filled(scores, rows.SCORE, scores, self.scale, 0.0 if mask is None else mask)

    def cut(self, piece: _Piece) -> tuple[Any, Any, Any, Any]:
        """Returns the queries, keys, values and mask for it, less the keys that come after all its queries."""
        keys = *piece[:3], slice(piece[3].stop if self._is_causal else None)
        mask = self._mask if self._mask is None else self._mask.expand(self.shape)[piece]
        return self.query[piece], self.key[keys], self.value[keys], mask

    def forward(self, result: Any, log_sums: Any) -> None:
        if math.prod(self.shape) <= _MOST_SCORES // 4:  # cutting would take as long as a short call
            return self._fill(self.query, self.key, self.value, self._mask, 0, result, log_sums)
        for piece in _pieces(self.shape, splits_queries=True):
            self._fill(*self.cut(piece), piece[3].start, result[piece], log_sums[piece])
        return None

    def _fill(self, query: Any, key: Any, value: Any, mask: Any, first_query: int, result: Any, log_sums: Any) -> None:
        weights = self.scores(query, key, mask, first_query)
        top = largest(weights, 4)
        total = torch.empty_like(top)
        run(rows.KEY_WEIGHT, [weights, top], [weights], [total])
        values = multiply(
            weights, value, result if result.dtype is torch.float32 else empty(result.shape), lanes=ATTENTION_LANES
        )
        filled(result, rows.ATTENDED, values, total)
        filled(log_sums, rows.LOG_SUM, top, total)

    def backward(self, gradient: Any, result: Any, log_sums: Any) -> list[Any]:
        totals = summed(log_sums.shape, torch.float32, rows.PRODUCT, gradient, result)
        found = [empty(each.shape, each.dtype).zero_() for each in (self.query, self.key, self.value)]
        for piece in _pieces(self.shape, splits_queries=False):
            query, key, value, mask = self.cut(piece)
            scores = self.scores(query, key, mask, 0)
            weights = filled(scores, rows.DECAYED, scores, log_sums[piece])
            of_scores = multiply(gradient[piece], value.mT, empty(scores.shape), lanes=ATTENTION_LANES)
            filled(of_scores, rows.SCORE_GRADIENT, weights, of_scores, totals[piece], self.scale)
            multiply(of_scores, key, found[0][piece], lanes=ATTENTION_LANES)
            # The heads that share a key are one long run of queries.
            for into, x, y in ((found[1], of_scores, query), (found[2], weights, gradient[piece])):
                seen = into[piece[:2]][:, :, 0, : key.shape[3]]
                multiply(x.flatten(2, 3).mT, y.flatten(2, 3), seen, lanes=ATTENTION_LANES)
        return [each.flatten(1, 2) for each in found]


@computes("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    query: Any,
    key: Any,
    value: Any,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> tuple[Any, Any]:
    if dropout or (is_causal and attn_mask is not None):
        raise ValueError("no kernel takes these arguments")
    own = _Attention(query, key, value, attn_mask, is_causal, scale)
    is_alike = value.shape[3] == query.shape[3]
    result = torch.empty_like(query) if is_alike else empty((*query.shape[:3], value.shape[3]), query.dtype)
    log_sums = empty(query.shape[:3])
    own.forward(_grouped(result, own.groups), log_sums.view(*own.shape[:4], 1))
    return result, log_sums


@computes("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    gradient: Any,
    query: Any,
    key: Any,
    value: Any,
    result: Any,
    log_sums: Any,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> tuple[Any, ...]:
    own = _Attention(query, key, value, attn_mask, is_causal, scale)
    return tuple(own.backward(*(_grouped(each, own.groups) for each in (gradient, result, log_sums[..., None]))))
