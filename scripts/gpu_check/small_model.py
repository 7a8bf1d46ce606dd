# mypy: disable-error-code="misc"
"""A small language model with seeded weights, in plain PyTorch, since a GPU machine may reach no hub."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_WORDS = 96
_TOKENS = 5
_WIDTH = 64
_HEADS = 2
_LAYERS = 2


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(_WIDTH)
        self.qkv = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.projection = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(nn.RMSNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))

    def forward(self, x: Any) -> Any:
        by_head = self.qkv(self.attention_norm(x)).unflatten(-1, (3, _HEADS, -1))
        queries, keys, values = by_head.permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def run_on(device: str, batch: int) -> Callable[[], Any]:
    """A run that gives the first sample's logits. The weights and that sample are the same for any arguments."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        blocks = [_Block() for _ in range(_LAYERS)]
        model = nn.Sequential(nn.Embedding(_WORDS, _WIDTH), *blocks, nn.Linear(_WIDTH, _WORDS))
        tokens = torch.stack([torch.randint(_WORDS, (_TOKENS,)) for _ in range(batch)])
    model.to(device).eval()
    tokens = tokens.to(device)

    def logits() -> Any:
        with torch.no_grad():
            return model(tokens)[:1]

    return logits
