"""Small random models, and operators with planted faults. What each differs in does not depend on the processor."""

import random

import torch
from torch import nn


def in_turn(x, w, order):
    total = torch.zeros(len(x), w.shape[1], dtype=x.dtype)
    for k in order:
        total = total + x[:, k : k + 1] * w[k]
    return total


@torch.library.custom_op("planted::steady", mutates_args=())
def steady(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return in_turn(x, w, range(len(w)))


@torch.library.custom_op("planted::by_batch", mutates_args=())
def by_batch(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """Backwards for a single row."""
    return in_turn(x, w, range(len(w))[:: -1 if len(x) == 1 else 1])


@torch.library.custom_op("planted::by_threads", mutates_args=())
def by_threads(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """Backwards for a single row, unless there is one thread."""
    return in_turn(x, w, range(len(w))[:: -1 if len(x) == 1 and torch.get_num_threads() > 1 else 1])


@torch.library.custom_op("planted::by_onednn", mutates_args=())
def by_onednn(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return in_turn(x, w, range(len(w))[:: 1 if torch.backends.mkldnn.enabled else -1])


@torch.library.custom_op("planted::by_address", mutates_args=())
def by_address(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return in_turn(x, w, range(len(w))[:: -1 if w.data_ptr() % 4 else 1])


@torch.library.custom_op("planted::by_length", mutates_args=())
def by_length(x: torch.Tensor) -> torch.Tensor:
    """Backwards for an odd number of terms."""
    return sum(x.flip(0) if len(x) % 2 else x, x.new_zeros(()))


_racing = random.Random(0)


@torch.library.custom_op("planted::racing", mutates_args=())
def racing(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return in_turn(x, w, _racing.sample(range(len(w)), len(w)))


@torch.library.custom_op("planted::two_results", mutates_args=())
def two_results(x: torch.Tensor, w: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x.clone(), in_turn(x, w, range(len(w))[:: -1 if len(x) == 1 else 1])


@torch.library.custom_op("planted::in_place", mutates_args=("x",))
def in_place(x: torch.Tensor, w: torch.Tensor) -> None:
    x.copy_(in_turn(x, w, range(len(w))[:: -1 if len(x) == 1 else 1]))


def _save(ctx, inputs, output):
    ctx.save_for_backward(inputs[1])


steady.register_autograd(lambda ctx, grad: (by_batch(grad, ctx.saved_tensors[0].T), None), setup_context=_save)

WIDTH = 8


class Layer(nn.Module):
    def __init__(self, product):
        super().__init__()
        self.product, self.weight = product, nn.Parameter(torch.randn(WIDTH, WIDTH) / 3)

    def forward(self, x):
        return self.product(x.reshape(-1, WIDTH), self.weight).reshape(x.shape)


class Stack(nn.Module):
    """Between its products it only adds and clamps, which every processor does alike."""

    def __init__(self, *products, dropout=0.0):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.layers, self.drop = nn.ModuleList(map(Layer, products)), nn.Dropout(dropout)

    def forward(self, x):
        for number, layer in enumerate(self.layers):
            x = x + layer(x.clamp(min=-0.5))
            x = self.drop(x) if number == 0 else x
        return x


def randn(*shape, seed=1):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def tiny_transformer(folder, kind):
    import transformers

    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if kind == "resnet":
            config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], image_size=16)
            model = transformers.ResNetForImageClassification(config)
        elif kind == "bert":
            model = transformers.BertModel(transformers.BertConfig(**sizes, num_attention_heads=2))
        else:
            config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
            model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(folder)
    return folder
