# mypy: disable-error-code="misc"
"""Small models with seeded weights, in plain PyTorch, since a GPU machine may reach no hub."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_WORDS = 96
_TOKENS = 16
_WIDTH = 64
_HEADS = 2
_LAYERS = 2
_CHANNELS = 8
_PIXELS = 8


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


class _Rotary(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", 10_000 ** -(torch.arange(0, features, 2) / features), persistent=False)

    def forward(self, x: Any) -> Any:
        angles = torch.arange(x.shape[-2], device=x.device).float()[:, None] * self.frequencies.float()
        cosines, sines = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        first, second = x.chunk(2, -1)
        return torch.cat([first * cosines - second * sines, second * cosines + first * sines], -1)


class _LlamaBlock(nn.Module):
    """Its heads of queries share one head of keys."""

    def __init__(self) -> None:
        super().__init__()
        features = _WIDTH // _HEADS
        self.attention_norm = nn.RMSNorm(_WIDTH, eps=1e-5)
        self.qkv = nn.Linear(_WIDTH, (_HEADS + 2) * features, bias=False)
        self.rotary = _Rotary(features)
        self.projection = nn.Linear(_WIDTH, _WIDTH, bias=False)
        self.mlp_norm = nn.RMSNorm(_WIDTH, eps=1e-5)
        self.gate_and_up = nn.Linear(_WIDTH, 4 * _WIDTH, bias=False)
        self.down = nn.Linear(2 * _WIDTH, _WIDTH, bias=False)

    def forward(self, x: Any) -> Any:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (_HEADS + 2, -1)).transpose(1, 2)
        queries, keys, values = heads.split([_HEADS, 1, 1], 1)
        attended = nn.functional.scaled_dot_product_attention(
            self.rotary(queries), self.rotary(keys), values, is_causal=True, enable_gqa=True
        )
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_and_up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(nn.functional.silu(gate) * up)


def _language_model(block: Callable[[], Any]) -> Any:
    blocks = [block() for _ in range(_LAYERS)]
    return nn.Sequential(nn.Embedding(_WORDS, _WIDTH), *blocks, nn.Linear(_WIDTH, _WORDS))


def _convolutional() -> Any:
    layers = []
    for channels, stride in ((3, 1), (_CHANNELS, 2)):
        layers += [nn.Conv2d(channels, _CHANNELS, 3, stride, 1, bias=False), nn.BatchNorm2d(_CHANNELS), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(_CHANNELS, _WORDS), nn.Softmax(-1))


_BUILDERS: dict[str, Callable[[], Any]] = {
    "decoder": lambda: _language_model(_Block),
    "llama": lambda: _language_model(_LlamaBlock),
    "convolutional": _convolutional,
}


def drawn(random: Any, *shape: int) -> Any:
    """Returns values from -1 to 1. Unlike those of `randn`, they are the same on every machine."""
    return torch.randint(-(2**23), 2**23, shape, generator=random) / 2**23


def with_drawn_weights(model: Any) -> Any:
    random = torch.Generator().manual_seed(0)
    for name, weight in model.state_dict().items():
        if weight.is_floating_point():
            values = drawn(random, *weight.shape) / 2 ** math.floor(math.log(weight[0].numel(), 4))
            weight.copy_(values.abs() + 1 if name.endswith("running_var") else values)
    return model.eval().requires_grad_(False)


def model_of(name: str, dtype: str = "float32", device: str = "cpu") -> Any:
    with torch.random.fork_rng(devices=[]):
        return with_drawn_weights(_BUILDERS[name]()).to(device, getattr(torch, dtype))


def input_of(name: str, seed: int, batch: int = 1) -> Any:
    """The first sample is the same for any batch."""
    random = torch.Generator().manual_seed(seed)
    if name == "convolutional":
        return torch.stack([drawn(random, 3, _PIXELS, _PIXELS) for _ in range(batch)])
    return torch.stack([torch.randint(_WORDS, (_TOKENS,), generator=random) for _ in range(batch)])


def run_on(device: str, batch: int) -> Callable[[], Any]:
    """A run that gives the first sample's logits."""
    model = model_of("decoder", device=device)
    tokens = input_of("decoder", 0, batch).to(device)
    return lambda: model(tokens)[:1]
