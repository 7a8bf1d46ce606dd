"""PyTorch's FlashAttention-2. Left to choose, PyTorch may take cuDNN's attention instead."""

from typing import Any

from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention


def attention(q: Any, k: Any, v: Any, is_causal: bool = False) -> Any:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    return attention(q, k, v, is_causal=True)
