"""Five families of models. A module's plain attributes choose how it computes, so that a copy can be given others."""

import math

import torch
from torch import nn
from torch.nn import functional

ACTIVATIONS = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
    "written out": lambda x: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.05 * x**3))),
}
WORDS = 40


class Linear(nn.Linear):
    #: Other ways to the same product: with the bias added afterwards, or with the sum cut in two.
    way = "whole"

    def forward(self, x):
        if self.way == "whole":
            return super().forward(x)
        half = self.in_features // 2 if self.way == "halves" else None
        y = x[..., :half] @ self.weight[:, :half].T
        y = y + x[..., half:] @ self.weight[:, half:].T if half else y
        return y if self.bias is None else y + self.bias.to(y.dtype)


class Activation(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def forward(self, x):
        return ACTIVATIONS[self.kind](x)


class RmsNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(width)), 1e-5

    def forward(self, x):
        wide = x if x.dtype == torch.float64 else x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)).to(x.dtype)


def norm(draw, width):
    layer = draw.choice([nn.LayerNorm, RmsNorm])(width)
    for each in layer.parameters():
        each.data += torch.randn(width) / 5
    return layer


class FeedForward(nn.Module):
    def __init__(self, draw, width):
        super().__init__()
        inner, has_bias = draw.choice([24, 40, 96]), draw.random() < 0.5
        self.up, self.down = Linear(width, inner, has_bias), Linear(inner, width, has_bias)
        self.gate = Linear(width, inner, has_bias) if draw.random() < 0.4 else None
        self.act, self.drop = Activation(draw.choice(list(ACTIVATIONS))), nn.Dropout(0.3)

    def forward(self, x):
        y = self.act(self.up(x))
        return self.drop(self.down(y * self.gate(x) if self.gate else y))


class Experts(nn.Module):
    def __init__(self, draw, width):
        super().__init__()
        self.router = Linear(width, 4, bias=False)
        self.experts = nn.ModuleList(FeedForward(draw, width) for _ in range(4))

    def forward(self, x):
        rows = x.flatten(0, -2)
        weights, chosen = self.router(rows).softmax(-1).topk(2)
        total = torch.zeros_like(rows)
        for number, expert in enumerate(self.experts):
            own, places = (chosen == number).nonzero(as_tuple=True)
            if len(own):
                total.index_add_(0, own, (expert(rows[own]) * weights[own, places, None]).to(total.dtype))
        return total.view_as(x)


class Attention(nn.Module):
    def __init__(self, draw, width, is_causal, rotates):
        super().__init__()
        self.heads, self.groups, self.size = 4, draw.choice([2, 4]), width // 4
        self.q, self.o = Linear(width, width), Linear(width, width)
        self.k, self.v = Linear(width, self.groups * self.size, bias=False), Linear(width, self.groups * self.size)
        self.is_causal, self.rotates, self.is_fused = is_causal, rotates, draw.random() < 0.6
        self.scale, self.masks, self.shift = self.size**-0.5, True, 0

    def rotated(self, x, positions):
        steps = torch.arange(0, self.size, 2, dtype=torch.float64 if x.dtype == torch.float64 else torch.float32)
        angles = positions[:, None, :, None] * 100 ** (-steps / self.size)
        cos, sin, (first, second) = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    def forward(self, x, positions, is_real, cache):
        q, k, v = (each(x).unflatten(-1, (-1, self.size)).transpose(1, 2) for each in (self.q, self.k, self.v))
        if self.rotates:
            q, k = self.rotated(q, positions + self.shift), self.rotated(k, positions)
        if cache is not None:
            k, v = (
                torch.cat([old, new], 2) for old, new in zip(cache.get(self, (k[:, :, :0],) * 2), (k, v), strict=True)
            )
            cache[self] = k, v
        k, v = (each.repeat_interleave(self.heads // self.groups, 1) for each in (k, v))
        queries, keys = q.shape[2], k.shape[2]
        is_seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries if self.is_causal else keys)
        if is_real is not None and self.masks:
            is_seen = is_seen & is_real[:, None, None, :]
        if self.is_fused:
            y = functional.scaled_dot_product_attention(q, k, v, is_seen, scale=self.scale)
        else:
            scores = q @ k.transpose(-1, -2) * self.scale
            y = scores.masked_fill(~is_seen, torch.finfo(scores.dtype).min).softmax(-1).to(v.dtype) @ v
        return self.o(y.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, draw, width, mixer, feed_forward):
        super().__init__()
        self.before, self.mixer = mixer and norm(draw, width), mixer
        self.after, self.mlp = norm(draw, width), feed_forward(draw, width)

    def forward(self, x, *context):
        x = x + self.mixer(self.before(x), *context) if self.mixer else x
        return x + self.mlp(self.after(x))


class Pool(nn.Module):
    masks = True

    def forward(self, x, is_real):
        if is_real is None or not self.masks:
            return x.mean(1)
        return (x * is_real[..., None]).sum(1) / is_real.sum(1, keepdim=True)


class Transformer(nn.Module):
    """A decoder gives logits for each token, and an encoder for their mean."""

    def __init__(self, draw, is_causal, feed_forward=FeedForward):
        super().__init__()
        width, rotates = draw.choice([16, 32, 64]), draw.random() < 0.5
        self.words, self.places = nn.Embedding(WORDS, width), None if rotates else nn.Embedding(64, width)
        mixers = [Attention(draw, width, is_causal, rotates) for _ in range(draw.randint(1, 3))]
        self.blocks = nn.ModuleList(Block(draw, width, each, feed_forward) for each in mixers)
        self.last, self.pool, self.head = norm(draw, width), None if is_causal else Pool(), Linear(width, WORDS)

    def forward(self, tokens, is_real=None, cache=None, start=0):
        positions = torch.arange(start, start + tokens.shape[1])[None]
        positions = positions if is_real is None else (is_real.cumsum(1) - 1).clamp(min=0)
        x = self.words(tokens) + self.places(positions) if self.places else self.words(tokens)
        for block in self.blocks:
            x = block(x, positions, is_real, cache)
        x = self.last(x)
        return self.head(self.pool(x, is_real) if self.pool else x)


class Perceptron(nn.Module):
    def __init__(self, draw):
        super().__init__()
        width = draw.choice([20, 48, 130])
        self.first, self.head = Linear(12, width), Linear(width, WORDS)
        self.blocks = nn.Sequential(*(Block(draw, width, None, FeedForward) for _ in range(draw.randint(1, 3))))

    def forward(self, x):
        return self.head(self.blocks(self.first(x)))


class Convolutional(nn.Module):
    def __init__(self, draw):
        super().__init__()
        layers, channels = [], 3
        for _ in range(draw.randint(1, 2)):
            width = draw.choice([4, 8, 20])
            scaling = draw.choice([nn.BatchNorm2d(width), nn.GroupNorm(2, width)])
            if isinstance(scaling, nn.BatchNorm2d):
                scaling.running_var += torch.rand(width)
            layers += [nn.Conv2d(channels, width, draw.choice([1, 3]), padding=1), scaling]
            layers += [Activation(draw.choice(list(ACTIVATIONS))), draw.choice([nn.MaxPool2d, nn.AvgPool2d])(2)]
            channels = width
        self.layers, self.head = nn.Sequential(*layers), Linear(channels, WORDS)

    def forward(self, x):
        return self.head(self.layers(x).mean((2, 3)))


class Recurrent(nn.Module):
    def __init__(self, draw):
        super().__init__()
        width = draw.choice([12, 40])
        self.words, self.cell = nn.Embedding(WORDS, width), draw.choice([nn.GRU, nn.LSTM])(width, width)
        self.block, self.head = Block(draw, width, None, FeedForward), Linear(width, WORDS)
        self.factor = math.sqrt(2)

    def forward(self, tokens):
        states, _ = self.cell(self.words(tokens).transpose(0, 1) * self.factor)
        return self.head(self.block(states.transpose(0, 1)))
