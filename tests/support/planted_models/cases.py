"""A seed gives a model, two ways to run it that compute the same, and perhaps a bug in the second."""

import copy
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from torch.nn import functional

from tests.support.planted_models import networks
from tests.support.planted_models.networks import WORDS

_ANY = ("batch", "layout", "dtype", "autocast", "accumulation", "products")
_TEXT = (*_ANY, "left padding", "right padding", "padded batch", "left and right", "attention")
FAMILIES = {
    "perceptron": (networks.Perceptron, _ANY),
    "convolutional": (networks.Convolutional, _ANY),
    "recurrent": (networks.Recurrent, ("batch", "layout", "dtype", "products")),
    "encoder": (partial(networks.Transformer, is_causal=False), _TEXT),
    "decoder": (partial(networks.Transformer, is_causal=True), (*_TEXT, "cache", "cache", "generate")),
    "experts": (
        partial(networks.Transformer, is_causal=True, feed_forward=networks.Experts),
        ("batch", "dtype", "left padding", "right padding", "cache", "generate"),
    ),
}
_DTYPES = (torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64)


@dataclass
class Case:
    title: str
    a: Callable
    b: Callable
    bug: str | None
    #: The module that holds the bug. None if it is in no module.
    module: str | None


def case_of(seed):
    draw = random.Random(seed)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        family = draw.choice([*FAMILIES, "decoder"])
        build, pairs = FAMILIES[family]
        pair = draw.choice(pairs)
        dtype = torch.float32 if pair in ("dtype", "autocast") else draw.choice(_DTYPES)
        ours = build(draw).eval().to(dtype)
        theirs, data = copy.deepcopy(ours), _data(draw, family, dtype)
        sides = _Sides(draw, data)
        sides.prepare(pair, theirs)
        used = sides.modules_in_use(ours)
        bug, module = _plant(draw, theirs, pair, sides, used) if draw.random() < 0.5 else (None, None)
        a, b = getattr(sides, pair.replace(" ", "_"))(ours, theirs)
    if pair != "accumulation":
        a, b = torch.no_grad()(a), torch.no_grad()(b)
    title = f"{seed}: {family}, {str(dtype).removeprefix('torch.')}, {pair}, {bug or 'no bug'} {module or ''}"
    return Case(title, *((a, b) if draw.random() < 0.7 else (b, a)), bug, module)


def _data(draw, family, dtype):
    size = draw.choice([4, 6])
    if family == "perceptron":
        return torch.randn(size, 12).to(dtype)
    if family == "convolutional":
        return torch.randn(size, 3, 8, 8).to(dtype)
    tokens = torch.randint(2, WORDS, (size, draw.randint(4, 12)))
    tokens[:, 0] = 1  # as with a real tokenizer, so that some rows of a batch are equal
    return tokens


def _padded(rows, length, is_left):
    """Gives tokens, their mask, and where each row's own lie."""
    places = [slice(length - len(row), length) if is_left else slice(len(row)) for row in rows]
    tokens = torch.zeros(len(rows), length, dtype=torch.long)
    for number, (row, place) in enumerate(zip(rows, places, strict=True)):
        tokens[number, place] = row
    return tokens, tokens > 0, places


def _own(output, number, place):
    return output[number, place] if output.ndim == 3 else output[number]


class _Sides:
    """Each method is a pair of sides, for the plain model and for its copy."""

    def __init__(self, draw, data):
        self.draw, self.data, self.row = draw, data, draw.randrange(len(data))
        self.one = data[self.row : self.row + 1]
        self.averages_each_part = False

    def modules_in_use(self, model):
        """Those that the sample's first tokens pass through. Some experts serve only others."""
        used = set()
        named = model.named_modules()
        hooks = [it.register_forward_hook(lambda *_, name=name: used.add(name)) for name, it in named]
        model(self.one if self.one.is_floating_point() else self.one[:, 1:2] * 0 + 1)
        for hook in hooks:
            hook.remove()
        return used

    def prepare(self, pair, model):
        if pair == "dtype":
            model.to(self.draw.choice([torch.bfloat16, torch.float16, torch.float64]))
        for module in model.modules():
            if pair == "attention" and isinstance(module, networks.Attention):
                module.is_fused = not module.is_fused
            if pair == "products" and isinstance(module, networks.Linear):
                module.way = self.draw.choice(["whole", "halves", "bias afterwards"])
            if pair == "layout" and isinstance(module, nn.Linear):
                module.weight.data = module.weight.data.T.contiguous().T
            if pair == "layout" and isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)

    def batch(self, ours, theirs):
        return lambda: ours(self.one), lambda: theirs(self.data)[self.row : self.row + 1]

    def layout(self, ours, theirs):
        return lambda: ours(self.data), lambda: theirs(self.data)

    attention = products = layout

    def dtype(self, ours, theirs):
        data = self.data.to(theirs.head.weight.dtype) if self.data.is_floating_point() else self.data
        return lambda: ours(self.data), lambda: theirs(data).float()

    def autocast(self, ours, theirs):
        return lambda: ours(self.data), torch.autocast("cpu", torch.bfloat16)(lambda: theirs(self.data))

    def left_padding(self, ours, theirs, is_left=True):
        tokens, mask, (place,) = _padded(self.one, self.one.shape[1] + self.draw.randint(1, 20), is_left)
        return lambda: ours(self.one)[0], lambda: _own(theirs(tokens, mask), 0, place)

    def right_padding(self, ours, theirs):
        return self.left_padding(ours, theirs, is_left=False)

    def _ragged(self, is_left):
        lengths = random.Random(self.row).choices(range(2, self.data.shape[1] + 1), k=len(self.data))
        rows = [row[:length] for row, length in zip(self.data, lengths, strict=True)]
        return rows[self.row][None], *_padded(rows, self.data.shape[1] + 1, is_left)

    def padded_batch(self, ours, theirs):
        alone, tokens, mask, places = self._ragged(self.draw.random() < 0.5)
        return lambda: ours(alone)[0], lambda: _own(theirs(tokens, mask), self.row, places[self.row])

    def left_and_right(self, ours, theirs):
        def run(model, is_left):
            _, tokens, mask, places = self._ragged(is_left)
            return lambda: _own(model(tokens, mask), self.row, places[self.row])

        return run(ours, False), run(theirs, True)

    def cache(self, ours, theirs):
        cut = self.draw.randint(1, self.one.shape[1] - 1)

        def in_steps():
            cache = {}
            steps = [(0, cut), *((at, at + 1) for at in range(cut, self.one.shape[1]))][:4]
            return torch.cat([theirs(self.one[:, x:y], None, cache, x) for x, y in steps], 1)

        return lambda: ours(self.one)[:, : cut + 3], in_steps

    def generate(self, ours, theirs):
        """One pass is given the tokens that the other side chooses."""

        @torch.no_grad()
        def generated():
            cache, tokens, start, logits = {}, self.one, 0, []
            for _ in range(4):
                logits.append(theirs(tokens[:, start:], None, cache, start)[:, -1])
                start = tokens.shape[1]
                tokens = torch.cat([tokens, logits[-1].argmax(-1, keepdim=True)], 1)
            return tokens, torch.stack(logits, 1)

        tokens = generated()[0][:, :-1]
        return lambda: ours(tokens)[:, -4:], lambda: generated()[1]

    def accumulation(self, ours, theirs):
        with torch.no_grad():
            labels = torch.randint(WORDS, ours(self.data).shape[:-1])
        labels[0] = -100

        def gradients(model, size, averages_each_part):
            model.zero_grad()
            for x, y in zip(self.data.split(size), labels.split(size), strict=True):
                loss = functional.cross_entropy(model(x).flatten(0, -2), y.flatten(), reduction="sum")
                share = (y >= 0).sum() * (len(self.data) // size) if averages_each_part else (labels >= 0).sum()
                (loss / share).backward()
            return {name: each.grad.clone() for name, each in model.named_parameters()}

        return partial(gradients, ours, len(self.data), False), partial(gradients, theirs, 2, self.averages_each_part)


def _plant(draw, model, pair, sides, used):
    """Changes one module of the copy, and says how and which."""
    choices = [("uneven loss", None, sides, "averages_each_part", True)] * 5 if pair == "accumulation" else []
    for name, module in model.named_modules():
        for bug, attribute, value in _bugs(draw, module, pair) if name in used else ():
            choices.append((bug, name, module, attribute, value))
    bug = draw.choice(sorted({each[0] for each in choices}))
    _, name, owner, attribute, value = draw.choice([each for each in choices if each[0] == bug])
    setattr(owner, attribute, value)
    return bug, name


def _bugs(draw, module, pair):
    is_padded = "padd" in pair or pair == "left and right"
    if hasattr(module, "eps"):
        yield "epsilon", "eps", module.eps * draw.choice([0.1, 3, 100])
    if isinstance(module, networks.Activation):
        yield "activation", "kind", draw.choice([each for each in networks.ACTIVATIONS if each != module.kind])
    if isinstance(module, nn.Linear | nn.Conv2d):
        weight = module.weight.detach().clone()
        weight[draw.randrange(len(weight))] *= 1.5
        yield "weight", "weight", nn.Parameter(weight)
    if isinstance(module, networks.Attention):
        yield "scale", "scale", module.scale * draw.choice([1.01, 1.2, 2])
        if module.rotates:
            yield "positions", "shift", 1
        if is_padded and not module.is_causal:
            yield "mask", "masks", False
        if pair == "left padding":
            yield "mask", "masks", False
    if isinstance(module, networks.Pool) and is_padded:
        yield "mask", "masks", False
    if isinstance(module, nn.BatchNorm2d | nn.Dropout) and pair != "generate":
        yield "training mode", "training", True
