"""Functions that choose among PyTorch's operators by shape, layout or processor. Here each always takes one route."""

import math
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

from fprev_backends.torch_portable import borrowed
from fprev_backends.torch_portable.ctc import ctc_loss
from fprev_backends.torch_tracing.intercepting import library

#: Above autograd, where PyTorch takes those functions apart. Nothing else uses it.
_KEY_NAME = "DeferredInit"
_KEY = torch._C._dispatch_key_parse(_KEY_NAME)
_AS_A_SET = torch._C.DispatchKeySet(_KEY)
_aten = torch.ops.aten


def _as_usual(op: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_AS_A_SET):
        return op(*args, **kwargs)


def _by_its_formula(op: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    if not x.is_floating_point():
        return _as_usual(op, x, *args, **kwargs)
    wide = tree_map_only(torch.Tensor, _at_least_float32, [x, *args])
    returned = decomposition_table[op](*wide, **kwargs)
    return tree_map_only(torch.Tensor, lambda each: each.to(x.dtype), returned)


def _at_least_float32(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor


def _attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if torch.is_autocast_enabled("cpu"):
        query, key, value, mask = map(_autocast, (query, key, value, mask))
    if not _fits_the_kernel(query, key, value, mask, is_causal, enable_gqa):
        op = _aten.scaled_dot_product_attention.default
        return _as_usual(op, query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, 0.0, -math.inf)

    def by_parts() -> Any:
        given = query, key, value, mask, dropout, is_causal
        return torch._scaled_dot_product_attention_math(*given, scale=scale, enable_gqa=enable_gqa)[0]

    if dropout:
        return by_parts()
    result = _fused(query, key, value, mask if mask is None else mask.detach(), is_causal, scale, enable_gqa)
    if mask is not None and mask.requires_grad and torch.is_grad_enabled():
        # The fused operator has no gradient for a mask, so the gradients come from the parts, and the values from it.
        parts = by_parts()
        return result.detach() + (parts - parts.detach())
    return result


def _autocast(tensor: Any) -> Any:
    is_cast = tensor is not None and tensor.is_floating_point() and tensor.dtype is not torch.float64
    return tensor.to(torch.get_autocast_dtype("cpu")) if is_cast else tensor


def _fits_the_kernel(query: Any, key: Any, value: Any, mask: Any, is_causal: bool, shares_heads: bool) -> bool:
    """What does not is either empty, or an error which PyTorch is left to name."""
    tensors = query, key, value
    if any(each.is_nested or each.ndim < 2 or each.dtype is not query.dtype or not each.numel() for each in tensors):
        return False
    if shares_heads and (query.ndim < 3 or key.shape[-3:-2] != value.shape[-3:-2] or query.shape[-3] % key.shape[-3]):
        return False
    takes_the_mask = mask is None or (not is_causal and mask.dtype in (torch.bool, torch.float32, query.dtype))
    return takes_the_mask and query.shape[-1] == key.shape[-1] and key.shape[-2] == value.shape[-2]


def _fused(query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: float | None, shares: bool) -> Any:
    """Gives the operator four axes, of which the first is not broadcast."""
    operator = partial(torch._scaled_dot_product_flash_attention_for_cpu, is_causal=is_causal, scale=scale)
    leading = query.shape[:-2]
    if len(leading) == 2 and key.shape[:-2] == value.shape[:-2] == (
        leading[0],
        key.shape[-3] if shares else leading[1],
    ):
        return operator(query, key, value, attn_mask=mask)[0]
    if shares:
        key, value = (each.repeat_interleave(leading[-1] // each.shape[-3], -3) for each in (key, value))
    leading = torch.broadcast_shapes(leading, key.shape[:-2], value.shape[:-2])

    def flat(tensor: Any) -> Any:
        last = (1, 1, *tensor.shape)[-2:]
        return tensor.expand(*leading, *last).reshape(-1, 1, *last)

    result = operator(flat(query), flat(key), flat(value), attn_mask=mask if mask is None else flat(mask))[0]
    return result.view(*leading, *result.shape[2:])


@cache
def _borrow_the_key() -> None:
    library("_").fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    library("aten").impl("scaled_dot_product_attention", _attention, _KEY_NAME)
    for op in (getattr(_aten, name).default for name in borrowed.DECOMPOSED_FOR_AUTOGRAD):
        library("aten").impl(op, partial(_by_its_formula, op), _KEY_NAME)
    for op in (_aten._ctc_loss.default, _aten._ctc_loss.Tensor):
        library("aten").impl(op, ctc_loss, _KEY_NAME)


def taking_one_route() -> Any:
    """Returns a context, for this thread."""
    _borrow_the_key()
    return torch._C._IncludeDispatchKeyGuard(_KEY)
