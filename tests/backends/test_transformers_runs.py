"""`hf:` runs of tiny random models: each gives its first sample whatever the batch and padding, or is refused."""

import functools
import json

import pytest
import torch
import transformers
from fprev_backends.torch_tracing.compiled.settings import held
from fprev_backends.torch_tracing.transformers_runs import run_of
from transformers.integrations import hub_kernels

import fprev

WORDS, TOKENS = 64, 6
LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {"vocab_size": WORDS, **LAYERS}
BART = {"vocab_size": WORDS, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
BART |= {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("attention_heads", "ffn_dim")}
CLIP_TEXT = {**TEXT, "bos_token_id": WORDS - 2, "eos_token_id": WORDS - 1, "projection_dim": 4}
SIZES = {
    "Bart": BART,
    "Bert": TEXT,
    "CLIPText": CLIP_TEXT,
    "CLIP": {
        "text_config": CLIP_TEXT,
        "vision_config": {**LAYERS, "image_size": 8, "patch_size": 4},
        "projection_dim": 4,
    },
    "Electra": TEXT,
    "Funnel": {"vocab_size": WORDS, "d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 8, "block_sizes": [1, 1]},
    "GPT2": {"vocab_size": WORDS, "n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 63, "eos_token_id": 63},
    "Llama": TEXT,
    "Mamba": {"vocab_size": WORDS, "hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
    "T5": {"vocab_size": WORDS, "d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "decoder_start_token_id": 0},
    "Wav2Vec2": {**TEXT, "conv_dim": (4, 4), "conv_kernel": (40, 8), "conv_stride": (40, 8)},
    "Whisper": {**BART, "max_source_positions": 50, "pad_token_id": 0, "decoder_start_token_id": 1},
    "XLNet": {"vocab_size": WORDS, "d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 24},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def folder_of(name, **changes):
        kind = getattr(transformers, name)
        sizes = next(sizes for family, sizes in SIZES.items() if name.startswith(family))
        folder = tmp_path_factory.mktemp(name)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            kind(kind.config_class(**sizes, **changes)).save_pretrained(folder)
        return str(folder)

    return folder_of


def outputs(folder, **arguments):
    return run_of(folder, {"tokens": TOKENS, "dtype": "float64", **arguments}, {})()


ANSWER = {"start_logits": (1, TOKENS), "end_logits": (1, TOKENS)}
CLASSES = {"logits": (1, 2)}
NEXT_WORDS = {"logits": (1, TOKENS, WORDS)}
SHAPES = {
    "BartForQuestionAnswering": ANSWER,
    "BartForSequenceClassification": {"logits": (1, 3)},
    "BertForMultipleChoice": {"logits": (1, 1)},
    "BertForQuestionAnswering": ANSWER,
    "BertForTokenClassification": {"logits": (1, TOKENS, 2)},
    "CLIPModel": {"logits_per_image": (1, 1), "text_embeds": (1, 4), "image_embeds": (1, 4)},
    "CLIPTextModelWithProjection": {"text_embeds": (1, 4)},
    "ElectraForPreTraining": {"logits": (1, TOKENS)},
    "GPT2ForSequenceClassification": CLASSES,
    "LlamaForSequenceClassification": CLASSES,
    "T5ForConditionalGeneration": NEXT_WORDS,
    "T5ForSequenceClassification": CLASSES,
    "XLNetForQuestionAnswering": {"start_top_log_probs": (1, 5)},
    "XLNetForQuestionAnsweringSimple": ANSWER,
    "XLNetForSequenceClassification": CLASSES,
    "XLNetLMHeadModel": NEXT_WORDS,
}


@pytest.mark.parametrize("name", SHAPES)
def test_the_first_sample_is_the_same_in_any_batch_and_padding(saved, name):
    alone = outputs(saved(name))
    assert {key: each.shape for key, each in alone.items()} == SHAPES[name]
    for company in ({"batch": 3}, {"padding": 4}, {"batch": 2, "padding": TOKENS}):
        torch.testing.assert_close(outputs(saved(name), **company), alone, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["CLIPTextModelWithProjection", "GPT2ForSequenceClassification"])
def test_a_pooled_result_rests_on_the_whole_text(saved, name):
    (shorter,) = outputs(saved(name), tokens=TOKENS - 1).values()
    (longer,) = outputs(saved(name)).values()
    assert (shorter - longer).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "LlamaForCausalLM", "MambaForCausalLM"])
def test_decoding_gives_what_one_pass_does(saved, name):
    torch.testing.assert_close(outputs(saved(name), decode=True, batch=2), outputs(saved(name)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "GPT2Model", "LlamaForCausalLM"])
def test_left_padding_changes_only_rounding(saved, name):
    padded = outputs(saved(name), padding=4, padding_side="left", batch=2)
    torch.testing.assert_close(padded, outputs(saved(name)), rtol=1e-5, atol=1e-7)


def test_left_padding_is_on_the_left(saved):
    """BERT numbers its places from the first, so there it is a real mistake."""
    (left,), (right,) = (outputs(saved("BertModel"), padding=4, padding_side=it).values() for it in ("left", "right"))
    assert (left - right).abs().max() > 1e-3


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "T5ForConditionalGeneration"])
def test_generating_gives_what_one_pass_does(saved, name):
    torch.testing.assert_close(outputs(saved(name), generate=3, padding=2), outputs(saved(name), generate=3))
    plain = outputs(saved(name), completion=3)
    assert plain["logits"].shape == (1, 3, WORDS)
    for more in ({"one_pass": True}, {"padding": 2, "batch": 2}, {"one_pass": True, "padding": 2}):
        torch.testing.assert_close(outputs(saved(name), completion=3, **more), plain)


@pytest.mark.parametrize(
    "pool, expected", [("mean", lambda it: it.mean(1)), ("cls", lambda it: it[:, 0]), ("last", lambda it: it[:, -1])]
)
def test_a_pooled_embedding_leaves_the_padding_out(saved, pool, expected):
    states = outputs(saved("BertModel"))["last_hidden_state"]
    torch.testing.assert_close(
        outputs(saved("BertModel"), pool=pool, padding=3, batch=2)["embedding"], expected(states)
    )


def test_a_training_step_has_the_same_gradients_in_parts(saved):
    whole = outputs(saved("GPT2LMHeadModel"), train=True, batch=4)
    assert whole["loss"] > 1 and all(each.any() for each in whole["gradients"].values())
    torch.testing.assert_close(outputs(saved("GPT2LMHeadModel"), train=True, batch=2, padding=1), whole)


@pytest.mark.parametrize(
    "name, extractor",
    [
        ("Wav2Vec2ForCTC", transformers.Wav2Vec2FeatureExtractor),
        ("WhisperForConditionalGeneration", functools.partial(transformers.WhisperFeatureExtractor, chunk_length=1)),
    ],
)
def test_a_model_of_sound(saved, name, extractor):
    extractor().save_pretrained(saved(name))
    alone, in_a_batch = (run_of(saved(name), {"dtype": "float64", "batch": it}, {})() for it in (1, 3))
    assert alone["logits"].shape[::2] == (1, WORDS)
    torch.testing.assert_close(in_a_batch, alone)


def test_a_lone_score_has_a_loss(saved):
    assert outputs(saved("BertForSequenceClassification", num_labels=1), train=True, batch=8)["loss"] > 0.1


def test_compiled_against_eager(saved, cli):
    answer = json.loads(cli(f"explain {saved('GPT2LMHeadModel')} --vary compile=false,true --no-causes --json").out)
    assert answer["complete"] and answer["only_rounding"] is True


def test_only_the_setting_compiles_a_model(saved, monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda forward: compiled.append(forward) or forward)
    for settings in ({}, {"compile": False}, {"compile": True}):
        with held(settings):
            outputs(saved("BertModel"))
    assert len(compiled) == 1


def test_a_model_that_was_saved_to_return_tuples(saved):
    assert outputs(saved("BertModel", return_dict=False)).keys() == {"last_hidden_state"}


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("XLNetLMHeadModel", {"decode": True}, "decode needs a causal language model with a cache"),
        ("BertLMHeadModel", {"decode": True}, "decode needs a causal language model with a cache"),
        ("CLIPModel", {"padding": 80}, "at most 77 tokens"),
        ("FunnelBaseModel", {"padding": 10}, "cannot tell the tokens from their padding"),
        ("BertModel", {"one_pass": True}, "needs --arg completion"),
        ("BertModel", {"pool": "max"}, "pool takes one of"),
        ("BertModel", {"pool": "mean", "train": True}, "give only one"),
        ("BertModel", {"train": True, "batch": 3}, "must divide"),
        ("GPT2LMHeadModel", {"generate": 2, "padding": 2, "padding_side": "right"}, "padding on the left"),
        ("BertModel", {"attention": 2}, "attention takes a name"),
    ],
)
def test_refusals(saved, name, arguments, message):
    with pytest.raises(fprev.FprevError, match=message):
        outputs(saved(name), **arguments)


@pytest.mark.parametrize(
    "name, vary",
    [
        ("XLNetForSequenceClassification", "padding=0,5"),
        ("CLIPModel", "batch=1,3"),
        ("GPT2LMHeadModel", "padding=0,5 --arg padding_side=left"),
        ("GPT2LMHeadModel", "one_pass=false,true --arg completion=3"),
        ("GPT2LMHeadModel", "batch=4,8 --arg train=true"),
        ("BertModel", "padding=0,5 --arg pool=mean"),
        ("GPT2ForSequenceClassification", "batch=1,3"),
        ("BertForQuestionAnswering", "padding=0,5"),
    ],
)
def test_explain_finds_only_rounding(cli, saved, name, vary):
    answer = json.loads(cli(f"explain {saved(name)} --vary {vary} --no-causes --json").out)
    assert answer["complete"]
    assert answer["only_rounding"] is True


# No remote code


@pytest.fixture
def fetched(monkeypatch):
    """The kernels that were asked of a stand-in for the hub."""
    kernels = pytest.importorskip("kernels")
    asked = []

    def get_kernel(repo_id, *arguments, **keywords):
        asked.append(repo_id)
        raise FileNotFoundError(repo_id)

    for module in (kernels, kernels._internals.layer.layer, kernels._internals.layer.func):
        monkeypatch.setattr(module, "get_kernel", get_kernel)
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", get_kernel)
    return asked


@pytest.mark.parametrize("attention", ["flash_attention_2", "flash_attention_3", "kernels-community/flash-attn2"])
def test_no_attention_is_fetched(saved, fetched, attention):
    with pytest.raises(fprev.FprevError, match="remote code"):
        outputs(saved("LlamaForCausalLM"), attention=attention, dtype="bfloat16")
    assert not fetched


def test_an_attention_that_the_folder_names_is_not_fetched(saved, fetched, tmp_path):
    model = transformers.LlamaForCausalLM.from_pretrained(saved("LlamaForCausalLM"), use_kernels=False)
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"attn_implementation": "kernels-community/flash-attn2"}))
    assert outputs(str(tmp_path))["logits"].shape == (1, TOKENS, WORDS)
    assert not fetched


def test_no_kernel_is_fetched_as_a_model_runs(saved, fetched, monkeypatch):
    """Quantised layers and experts fetch theirs in their first call."""
    folder = saved("LlamaForCausalLM")
    monkeypatch.setattr(torch.nn.Embedding, "forward", lambda *_: hub_kernels.get_kernel("some/kernel"))
    with pytest.raises(fprev.FprevError, match="would fetch the kernel some/kernel"):
        fprev.record(folder, specs=False)
    assert not fetched

    with pytest.raises(FileNotFoundError):
        hub_kernels.get_kernel("the/users-own")
    assert fetched == ["the/users-own"]
