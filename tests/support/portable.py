"""The ways in which one sample can be run, which portable mode must not tell apart; and small models to run.

As a process, it prints the hashes of those models' outputs as JSON. Its argument names the core's kernels.
"""

import hashlib
import json
import sys
from contextlib import contextmanager
from unittest import mock

import torch
from fprev_backends.torch_portable import engine
from torch import nn
from torch.nn import functional

import fprev
from fprev.model.system.core import core

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
VECTOR_SETS = core.KERNELS[:-1]
PLAIN = {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "ONEDNN_MAX_CPU_ISA": "AVX2"}


def hash_of(*tensors):
    flat = (
        each.detach().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()
        for each in tensors
    )
    return hashlib.sha256(b"".join(flat)).hexdigest()[:16]


@contextmanager
def portably(kernels=VECTOR_SETS[0], threads=2):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with mock.patch.object(engine, "KERNELS", kernels), fprev.portable():
            yield
    finally:
        torch.set_num_threads(before)


def _padded(model, tokens, left, right, others):
    """Runs the tokens as the last sample of a batch."""
    random = torch.Generator().manual_seed(others)
    batch = torch.randint(3, model.config.vocab_size, (others + 1, left + len(tokens) + right), generator=random)
    own = slice(left, left + len(tokens))
    batch[-1, own] = tokens
    mask = torch.ones_like(batch)
    mask[-1] = 0
    mask[-1, own] = 1
    return model(batch, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp_min(0))[0][-1, own]


def _in_chunks(model, tokens, sizes):
    cache, logits = None, []
    for chunk in tokens[None].split(sizes, 1):
        output = model(chunk, past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        logits.append(output.logits[0])
    return torch.cat(logits)


def ways_to_run(model, tokens):
    """Returns the hash of a Transformers model's output for these tokens, by each way of running them."""
    with torch.no_grad():
        found = {
            "alone": model(tokens[None])[0][0],
            "in a batch of 3": _padded(model, tokens, 0, 0, 2),
            "in a batch of 8": _padded(model, tokens, 0, 0, 7),
            "padded on the left": _padded(model, tokens, 5, 0, 2),
            "padded on the right": _padded(model, tokens, 0, 19, 2),
        }
        if model.can_generate():
            found["with a cache"] = _in_chunks(model, tokens, [len(tokens) - 3, 1, 1, 1])
            found["in chunks"] = _in_chunks(model, tokens, 7)
    with torch.inference_mode():
        found["in inference mode"] = model(tokens[None])[0][0]
    found["with autograd"] = model(tokens[None])[0][0]
    return {name: hash_of(each) for name, each in found.items()}


def sampler_and_trainer(model, prompts):
    """Returns the log-probabilities of sampled tokens: as `generate` saw them, and from one pass with gradients."""
    mask = torch.ones_like(prompts)
    mask[0, :3] = 0
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": True, "pad_token_id": 0, "output_logits": True}
    made = model.generate(prompts, attention_mask=mask, **options, return_dict_in_generate=True)
    new = made.sequences[:, prompts.shape[1] :, None]
    sampled = torch.stack(made.logits, 1).log_softmax(-1).gather(2, new)
    # The trainer takes one sample at a time, with no padding.
    rows = (row[int((own == 0).sum()) :] for row, own in zip(made.sequences, mask, strict=True))
    logits = torch.cat([model(row[None], use_cache=False).logits[:, -7:-1] for row in rows])
    return sampled, logits.float().log_softmax(-1).gather(2, new)


class _Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(4200, 48)
        self.encoder = nn.TransformerEncoderLayer(48, 4, 100, activation="gelu", batch_first=True)
        self.norm = nn.RMSNorm(48)
        self.head = nn.Linear(48, 4200)

    def forward(self, x):
        tokens = (x.abs() * 1000).long().flatten(1)[:, :37]
        hidden = self.encoder(self.words(tokens), nn.Transformer.generate_square_subsequent_mask(37, dtype=x.dtype))
        return self.head(functional.silu(self.norm(hidden)).mean(1))


class _Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(30, 20, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(40, 10, batch_first=True)

    def forward(self, x):
        return functional.softplus(self.gru(self.lstm(x.view(len(x), -1, 30))[0])[0][:, -1])


def _convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.2)),
        *(nn.Conv2d(8, 8, 3, stride=2, groups=4), nn.GroupNorm(2, 8), nn.GELU("tanh"), nn.ConvTranspose2d(8, 6, 2)),
        *(nn.Tanh(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(6, 10)),
    )


#: They use nothing but PyTorch, whose version the tests pin.
MODELS = {"language": _Language, "recurrent": _Recurrent, "convolutional": _convolutional}
_OPTIMISERS = {
    "language": lambda weights: torch.optim.AdamW(weights, 0.01, eps=1e-3),
    "recurrent": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.01),
    "convolutional": lambda weights: torch.optim.Adam(weights, 0.01, eps=1e-3, fused=True),
}


def output_and_training(name, dtype):
    """Returns the hashes of an output, and of all the model's state after three steps with dropout."""
    torch.manual_seed(0)
    model = MODELS[name]().to(DTYPES[dtype])
    x = torch.randn(9, 3, 10, 10).clamp(-4, 4).to(DTYPES[dtype])
    output = model.eval()(x)
    optimiser = _OPTIMISERS[name](model.train().parameters())
    for _ in range(3):
        optimiser.zero_grad()
        functional.cross_entropy(model(x), torch.arange(9), label_smoothing=0.1).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    assert all(each.isfinite().all() for each in model.state_dict().values())
    return {"output": hash_of(output), "trained": hash_of(*model.state_dict().values())}


def all_hashes():
    return {f"{name} {dtype}": output_and_training(name, dtype) for name in MODELS for dtype in DTYPES}


if __name__ == "__main__":
    with portably(sys.argv[1]):
        print(json.dumps(all_hashes(), indent=2))
