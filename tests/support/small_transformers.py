"""Small random models of transformers' own classes, each with a run on the input that a seed gives.

As a process, `record NAME FILE` or `reproduce NAME FILE` prints a hash of each new input's outputs.
"""

import hashlib
import sys

import torch
import transformers
from gpu_check.small_model import drawn, with_drawn_weights

import fprev

NEW_INPUTS = range(1, 21)
_WORDS = 64
_SIZES = {"vocab_size": _WORDS, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 1}
_ENDLESS = {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}


def _tokens(random, *shape):
    return torch.randint(2, _WORDS, shape, generator=random)


def _generated(model, random):
    options = {"max_new_tokens": 2, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return list(model.generate(_tokens(random, 1, 9), **options).logits)


def _padded(model, random):
    mask = torch.arange(9) < torch.randint(1, 10, (2, 1), generator=random)
    return list(model(_tokens(random, 2, 9), attention_mask=mask.long()).values())


def _gpt2():
    config = transformers.GPT2Config(vocab_size=_WORDS, n_embd=32, n_layer=1, n_head=2, n_positions=16, **_ENDLESS)
    return transformers.GPT2LMHeadModel(config)


def _llama():
    config = transformers.LlamaConfig(**_SIZES, **_ENDLESS, num_attention_heads=2, num_key_value_heads=1)
    return transformers.LlamaForCausalLM(config)


def _t5():
    sizes = {"vocab_size": _WORDS, "d_model": 32, "d_kv": 16, "d_ff": 40, "num_layers": 1, "num_heads": 2}
    return transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes, decoder_start_token_id=0))


def _whisper():
    halves = {"layers": 1, "attention_heads": 2, "ffn_dim": 40}
    sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in halves.items()}
    sizes |= {"vocab_size": _WORDS, "d_model": 32, "num_mel_bins": 4, "max_source_positions": 10}
    config = transformers.WhisperConfig(**sizes, **_ENDLESS, decoder_start_token_id=1)
    return transformers.WhisperForConditionalGeneration(config)


def _resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1])
    return transformers.ResNetForImageClassification(config)


#: What builds each model, and what runs it.
MODELS = {
    "bert": (lambda: transformers.BertModel(transformers.BertConfig(**_SIZES, num_attention_heads=2)), _padded),
    "gpt2": (_gpt2, _generated),
    "llama": (lambda: _llama().bfloat16(), _generated),
    "t5": (_t5, lambda model, random: [model(_tokens(random, 1, 9), decoder_input_ids=_tokens(random, 1, 5)).logits]),
    "whisper": (
        _whisper,
        lambda model, random: [model(drawn(random, 1, 4, 20), decoder_input_ids=_tokens(random, 1, 5)).logits],
    ),
    "resnet": (_resnet, lambda model, random: [model(drawn(random, 1, 3, 16, 16)).logits]),
}


def _runner(name):
    build, run = MODELS[name]
    model = with_drawn_weights(build())
    return lambda seed: run(model, torch.Generator().manual_seed(seed))


def _hashes(run):
    outputs = (torch.cat([each.flatten() for each in run(seed)]) for seed in NEW_INPUTS)
    return [hashlib.sha256(each.view(torch.uint8).numpy()).hexdigest() for each in outputs]


def record(name, path):
    run = _runner(name)
    recording = fprev.record(lambda: run(0))
    assert recording.sufficient, recording.uncovered
    recording.save(path)
    return _hashes(run)


def reproduce(name, path):
    run = _runner(name)
    with fprev.reproduce(path):
        return _hashes(run)


if __name__ == "__main__":
    print(*{"record": record, "reproduce": reproduce}[sys.argv[1]](*sys.argv[2:]))
