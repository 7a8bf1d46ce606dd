"""Runs of a Transformers model, given as hf:NAME or as its folder, on seeded tokens or pixels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from fprev.targets import FprevError
from fprev_backends.torch_tracing import transformers_samples as samples
from fprev_backends.torch_tracing.transformers_loading import load, without_hub_kernels
from fprev_backends.torch_tracing.transformers_samples import Batch

_Run = Callable[[], dict[str, Any]]

_DTYPES = ("auto", "float64", "float32", "float16", "bfloat16")
#: What models and versions call the state that they carry from token to token.
_CACHES = ("cache", "past_key_values", "cache_params", "state")
_MOST_TOKENS = 2**20


@dataclass(frozen=True)
class _Arguments:
    batch: int = 1
    tokens: int = 3
    padding: int = 0
    decode: bool = False
    generate: int = 0
    prompt: str | None = None
    dtype: str = "auto"
    device: str = "cpu"
    attention: str | None = None

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "_Arguments":
        known = [each.name for each in fields(_Arguments)]
        if strange := sorted(arguments.keys() - set(known)):
            raise FprevError(f"a Transformers model takes no {strange[0]}, only: {', '.join(known)}")
        asked = _Arguments(**arguments)
        for name, least in (("batch", 1), ("tokens", 1), ("padding", 0), ("generate", 0)):
            if type(value := getattr(asked, name)) is not int or value < least:
                raise FprevError(f"{name} takes a whole number from {least} up, not {value!r}")
        if asked.batch * (asked.tokens + asked.padding + asked.generate) > _MOST_TOKENS:
            raise FprevError(f"a batch is limited to {_MOST_TOKENS:,} tokens in all")
        if type(asked.decode) is not bool:
            raise FprevError(f"decode takes true or false, not {asked.decode!r}")
        if not isinstance(asked.attention, str | None):
            raise FprevError(f"attention takes a name, such as eager, not {asked.attention!r}")
        if asked.dtype not in _DTYPES:
            raise FprevError(f"dtype takes one of {', '.join(_DTYPES)}, not {asked.dtype!r}")
        return asked


def run_of(text: str, arguments: Mapping[str, Any], loaded: dict[Any, Any]) -> Callable[[], Any] | None:
    """Returns a run that gives the first sample's outputs, unpadded. Two sides share a model that is ``loaded``."""
    name = text.removeprefix("hf:")
    if name == text and not Path(text).is_dir():
        return None
    if Path(name).is_dir() and not Path(name, "config.json").is_file():
        raise FprevError(f"the folder {name} has no config.json, so it holds no Transformers model")
    asked = _Arguments.of(arguments)
    key = name, asked.dtype, asked.device, asked.attention
    if key not in loaded:
        loaded[key] = load(*key)
    model = loaded[key]
    if model.main_input_name == "input_ids" or samples.pairs_text_with_images(model):
        run = _on_text(name, model, asked)
    elif model.main_input_name == "pixel_values":
        if for_text := sorted(arguments.keys() & {"tokens", "padding", "decode", "generate", "prompt"}):
            raise FprevError(f"{name} takes images, so it has no {for_text[0]}")
        run = _one_pass(model, {"pixel_values": samples.images(model, asked.batch)}, Batch(asked.batch))
    else:
        raise FprevError(f"{name} takes {model.main_input_name}, not text or images; write a function that runs it")

    def guarded() -> dict[str, Any]:
        with torch.no_grad(), without_hub_kernels():
            return run()

    return guarded


def _one_pass(model: Any, given: dict[str, Any], batch: Batch) -> _Run:
    return lambda: batch.first_sample(model(**given))


def _prompt(name: str, text: str) -> list[int]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not (prompt := tokenizer(text)["input_ids"]):
        raise FprevError("the prompt has no tokens")
    return list(prompt)


def _on_text(name: str, model: Any, asked: _Arguments) -> _Run:
    prompt = None if asked.prompt is None else _prompt(name, str(asked.prompt))
    length = len(prompt) if prompt else asked.tokens
    most = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    if 0 < most < length + asked.padding + asked.generate:  # a model with no limit may give -1
        raise FprevError(f"{name} takes at most {most:,} tokens, padding included")
    tokens = samples.tokens(model, asked.batch, length, prompt)
    if asked.generate:
        return _generating(name, model, tokens, asked)
    if asked.decode:
        return _decoding(name, model, tokens, asked)
    batch = Batch.of_text(model, asked.batch, length, asked.padding)
    return _one_pass(model, samples.text_inputs(model, tokens, batch), batch)


def _generating(name: str, model: Any, tokens: Any, asked: _Arguments) -> _Run:
    """Returns a run that adds so many tokens, each the likeliest, and gives them with their logits."""
    if not model.can_generate() or asked.padding or asked.decode:
        raise FprevError(f"generate needs a model that generates, as {name} must be, and no padding or decode")
    options = {"min_new_tokens": asked.generate, "max_new_tokens": asked.generate, "do_sample": False, "num_beams": 1}
    options |= {"attention_mask": torch.ones_like(tokens), "output_logits": True, "return_dict_in_generate": True}

    def run() -> dict[str, Any]:
        made = model.generate(tokens, pad_token_id=0, **options)
        return {"tokens": made.sequences[:1], "logits": torch.stack(made.logits, 1)[:1]}

    return run


def _decoding(name: str, model: Any, tokens: Any, asked: _Arguments) -> _Run:
    """Returns a run in which the last token goes by itself, with the cache of those before it."""
    cache = next((each for each in _CACHES if samples.takes(model, each)), None)
    if not (model.can_generate() and cache) or model.config.is_encoder_decoder:
        raise FprevError(f"decode needs a causal language model with a cache, and {name} is not one")
    if asked.padding or tokens.shape[1] < 2:
        raise FprevError("decode needs two tokens or more, and no padding")

    def run() -> dict[str, Any]:
        before = model(input_ids=tokens[:, :-1], use_cache=True)
        kept = next((before[each] for each in _CACHES if each in before), None)
        if kept is None:
            raise FprevError("decode needs a causal language model with a cache, and it returns none")
        last = model(input_ids=tokens[:, -1:], use_cache=True, **{cache: kept})
        return {"logits": torch.cat([before.logits, last.logits], 1)[:1]}

    return run
