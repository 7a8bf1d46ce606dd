"""Whole models in portable mode."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import transformers

import fprev
from tests.support import ROOT
from tests.support.portable import PLAIN, VECTOR_SETS, all_hashes, portably, sampler_and_trainer, ways_to_run

#: From `python -m tests.support.portable KERNELS`. They are a promise: a change that moves one is a fault.
STORED = json.loads(Path(__file__).with_name("hashes.json").read_text())
SIZES = {
    "vocab_size": 99,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
}
LLAMA = {**SIZES, "intermediate_size": 70, "num_key_value_heads": 2, "eos_token_id": None}
CONFIGS = {
    "gpt2": lambda: transformers.GPT2Config(**SIZES, bos_token_id=1, eos_token_id=None),
    "llama": lambda: transformers.LlamaConfig(**LLAMA),
    "sliding window": lambda: transformers.MistralConfig(**LLAMA, sliding_window=11),
    "experts": lambda: transformers.MixtralConfig(**LLAMA | {"intermediate_size": 64}, num_local_experts=4),
    "bert": lambda: transformers.BertConfig(**SIZES, intermediate_size=70),
}


def model_of(name, dtype=torch.float32, attention="sdpa"):
    torch.manual_seed(0)
    kind = transformers.AutoModel if name == "bert" else transformers.AutoModelForCausalLM
    return kind.from_config(CONFIGS[name](), dtype=dtype, attn_implementation=attention).eval()


@pytest.mark.parametrize("kernels", VECTOR_SETS)
@pytest.mark.parametrize("threads", [1, 2])
def test_this_processor_gives_the_stored_hashes(kernels, threads):
    with portably(kernels, threads):
        assert all_hashes() == STORED


def test_so_it_does_when_pytorch_has_no_vector_kernels():
    command = [sys.executable, "-m", "tests.support.portable", VECTOR_SETS[0]]
    assert json.loads(subprocess.check_output(command, env=os.environ | PLAIN, cwd=ROOT)) == STORED


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CONFIGS)
def test_a_sample_has_one_set_of_bits_however_it_is_run(name, dtype, attention):
    model = model_of(name, dtype, attention)
    with fprev.portable():
        found = ways_to_run(model, torch.randint(3, 99, (45,)))
    assert found == dict.fromkeys(found, found["alone"])


def test_a_sampler_and_a_trainer_agree_in_bfloat16():
    model = model_of("llama", torch.bfloat16)
    with fprev.portable():
        sampled, trained = sampler_and_trainer(model, torch.randint(3, 99, (3, 12)))
    assert trained.requires_grad and torch.equal(sampled, trained)


def test_rotary_frequencies_from_another_processor_are_replaced_and_put_back():
    model, tokens = model_of("llama"), torch.randint(3, 99, (1, 30))
    rotary = model.model.rotary_emb

    def logits(frequencies):
        rotary.inv_freq = frequencies
        with fprev.portable():
            found = model(tokens).logits
        assert rotary.inv_freq is frequencies
        return found

    own = rotary.inv_freq
    assert torch.equal(logits(own), logits(own.nextafter(torch.zeros(()))))
    assert not torch.equal(logits(own), logits(own * 1.001))


def test_a_thread_that_leaves_takes_no_frequencies_from_another():
    model, tokens = model_of("llama"), torch.randint(3, 99, (1, 30))
    rotary = model.model.rotary_emb
    rotary.inv_freq = rotary.inv_freq.nextafter(torch.zeros(()))
    with ThreadPoolExecutor(1) as other, fprev.portable():
        theirs = other.submit(fprev.portable()(lambda: model(tokens).logits)).result()
        assert torch.equal(model(tokens).logits, theirs)


def test_a_packed_batch_of_sequences_gives_each_its_own_bits():
    lstm = torch.nn.LSTM(20, 30, 2, bidirectional=True)
    sequences = [torch.randn(length, 20) for length in (9, 4, 6)]
    with fprev.portable(), torch.no_grad():
        together = torch.nn.utils.rnn.unpack_sequence(lstm(torch.nn.utils.rnn.pack_sequence(sequences, False))[0])
        assert all(torch.equal(lstm(alone)[0], own) for alone, own in zip(sequences, together, strict=True))


def test_a_transformer_is_the_same_with_and_without_autograd():
    model = torch.nn.Transformer(32, 4, 1, 1, 48, dropout=0.0, batch_first=True).eval()
    source, target, padding = torch.randn(1, 5, 32), torch.randn(1, 4, 32), torch.arange(5)[None] >= 3

    def run():
        return model(source, target, src_key_padding_mask=padding).detach()

    sides = (fprev.Run(each, settings={"portable": True}) for each in (run, torch.no_grad()(run)))
    report = fprev.explain(*sides)
    assert report.same and report.complete and not report.sources


@pytest.mark.parametrize("options", [{}, {"create_graph": True}], ids=str)
def test_neither_a_checkpoint_nor_a_graph_changes_a_gradient(options):
    x, weight = torch.randn(3, 5000, requires_grad=True), torch.randn(5000, 5000) / 100

    def layer(x):
        with torch.no_grad():
            gate = x @ weight
        return (x @ weight * gate).tanh()

    with fprev.portable():
        (plain,) = torch.autograd.grad(layer(x).sum(), x)
        (again,) = torch.autograd.grad(
            torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False).sum(), x, **options
        )
    assert torch.equal(plain, again)


def test_explain_names_what_the_mode_changes():
    x = torch.randn(30, 8)
    report = fprev.explain(fprev.Run(lambda: x.sum(0), settings={"portable": True}), lambda: x.sum(0))
    assert report.environment["portable"] == ("true", None) and report.only_rounding
    assert all(source.proof == "replay" for source in report.sources)
