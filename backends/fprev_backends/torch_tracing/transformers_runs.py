"""Runs of a Transformers model, given as hf:NAME or as its folder, on seeded tokens, pixels or sound."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fprev.targets import FprevError
from fprev_backends.torch_tracing import transformers_samples as samples
from fprev_backends.torch_tracing.compiled.settings import asks_to_compile
from fprev_backends.torch_tracing.transformers_arguments import FOR_TEXT, Arguments
from fprev_backends.torch_tracing.transformers_loading import load, without_hub_kernels
from fprev_backends.torch_tracing.transformers_samples import Batch

_Run = Callable[[], dict[str, Any]]

#: What models and versions call the state that they carry from token to token.
_CACHES = ("cache", "past_key_values", "cache_params", "state")
_OF_SOUND = ("input_values", "input_features")


def run_of(text: str, arguments: Mapping[str, Any], loaded: dict[Any, Any]) -> Callable[[], Any] | None:
    """Returns a run that gives the first sample's outputs, unpadded. Two sides share a model that is ``loaded``."""
    name = text.removeprefix("hf:")
    if name == text and not Path(text).is_dir():
        return None
    if Path(name).is_dir() and not Path(name, "config.json").is_file():
        raise FprevError(f"the folder {name} has no config.json, so it holds no Transformers model")
    asked = Arguments.of(arguments)
    key = name, asked.dtype, asked.device, asked.attention
    if key not in loaded:
        loaded[key] = load(*key)
    model = loaded[key]
    if model.main_input_name == "input_ids" or samples.pairs_text_with_images(model):
        run = _on_text(name, model, asked)
    else:
        run = _forward(model, _other_inputs(name, model, asked, set(arguments)), Batch(asked.samples), asked)

    def guarded() -> dict[str, Any]:
        with torch.set_grad_enabled(asked.train), without_hub_kernels(), _compiled_if_asked(model):
            return run()

    return guarded


@contextmanager
def _compiled_if_asked(model: Any) -> Iterator[None]:
    if not asks_to_compile.get():
        yield
        return
    model.forward = torch.compile(model.forward)
    try:
        yield
    finally:
        del model.forward


def _other_inputs(name: str, model: Any, asked: Arguments, given: set[str]) -> dict[str, Any]:
    kind = model.main_input_name
    if kind != "pixel_values" and kind not in _OF_SOUND:
        raise FprevError(f"{name} takes {kind}, not text, images or sound; write a function that runs it")
    has_a_decoder = model.config.is_encoder_decoder and kind in _OF_SOUND and samples.takes(model, "decoder_input_ids")
    if for_text := sorted(given & (FOR_TEXT - {"tokens"} if has_a_decoder else FOR_TEXT)):
        raise FprevError(f"{name} takes {'sound' if kind in _OF_SOUND else 'images'}, so it has no {for_text[0]}")
    inputs = {
        kind: samples.sounds(name, model, asked.samples) if kind in _OF_SOUND else samples.images(model, asked.samples)
    }
    if has_a_decoder:
        inputs["decoder_input_ids"] = samples.tokens(model, asked.samples, asked.tokens, None)
    return inputs


def _prompt(name: str, text: str) -> list[int]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not (prompt := tokenizer(text)["input_ids"]):
        raise FprevError("the prompt has no tokens")
    return list(prompt)


def _on_text(name: str, model: Any, asked: Arguments) -> _Run:
    prompt = None if asked.prompt is None else _prompt(name, str(asked.prompt))
    length = len(prompt) if prompt else asked.tokens
    most = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    if 0 < most < length + asked.padding + asked.new_tokens:  # a model with no limit may give -1
        raise FprevError(f"{name} takes at most {most:,} tokens, padding included")
    tokens = samples.tokens(model, asked.samples, length, prompt)
    if asked.decode:
        return _decoding(name, model, tokens, asked)
    batch = Batch.of_text(model, asked.samples, length, asked.padding)
    if asked.padding_side != "auto":
        batch = replace(batch, pads_left=asked.padding_side == "left")
    if asked.new_tokens:
        return _generating(name, model, tokens, batch, asked)
    return _forward(model, samples.text_inputs(model, tokens, batch), batch, asked)


def _forward(model: Any, given: dict[str, Any], batch: Batch, asked: Arguments) -> _Run:
    if asked.train:
        return _training(model, given, batch, asked.samples // asked.batch)
    if asked.pool != "none":
        return _pooling(model, given, batch, asked.pool)
    return lambda: batch.first_samples(model(**given))


def _pooling(model: Any, given: dict[str, Any], batch: Batch, how: str) -> _Run:
    """Returns a run that makes one embedding of the last hidden states, as a sentence encoder does."""
    if model.config.is_encoder_decoder or samples.pairs_text_with_images(model):
        raise FprevError("pool needs a model that is one encoder or one decoder, of text alone")
    first = batch.padding if batch.pads_left else 0

    def run() -> dict[str, Any]:
        states = model(**given, output_hidden_states=True).hidden_states[-1]
        if how == "mean":
            mask = given["attention_mask"][..., None].to(states.dtype)
            return {"embedding": ((states * mask).sum(1) / mask.sum(1))[:1]}
        return {"embedding": states[:1, first if how == "cls" else first + batch.length - 1]}

    return run


def _training(model: Any, given: dict[str, Any], batch: Batch, parts: int) -> _Run:
    """Returns a run that gives the whole batch's loss and gradients. Dropout stays off, so only rounding can differ."""
    part = replace(batch, batch=batch.batch // parts)

    def scores(number: int) -> Any:
        own = {name: each.chunk(parts)[number] for name, each in given.items()}
        return next(iter(part.first_samples(model(**own), part.batch).values()))

    with torch.no_grad(), without_hub_kernels():
        *places, classes = scores(0).shape
    random = torch.Generator().manual_seed(0)
    labels = torch.randint(classes, (batch.batch, *places[1:]), generator=random).to(model.device)

    def run() -> dict[str, Any]:
        model.zero_grad()
        losses = []
        for number, own in enumerate(labels.chunk(parts)):
            found = scores(number).flatten(0, -2)
            # A lone score, as a reward model gives, has no cross-entropy.
            loss = (
                torch.nn.functional.cross_entropy(found, own.flatten()) if classes > 1 else (found - 1).square().mean()
            )
            loss = loss / parts
            loss.backward()
            losses.append(loss.detach())
        gradients = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
        return {"loss": sum(losses[1:], losses[0]), "gradients": gradients}

    return run


def _generating(name: str, model: Any, tokens: Any, batch: Batch, asked: Arguments) -> _Run:
    """Returns a run that adds so many tokens, and gives them with their logits."""
    if not model.can_generate():
        raise FprevError(f"generate needs a model that generates, and {name} does not")
    has_an_encoder = model.config.is_encoder_decoder
    if not has_an_encoder:
        if asked.padding and asked.padding_side == "right":
            raise FprevError("new tokens follow the last one, so generate needs its padding on the left")
        batch = replace(batch, pads_left=True)
    given = samples.padded_text(model, tokens, batch)
    count = asked.new_tokens
    options: dict[str, Any] = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False, "num_beams": 1}
    options |= {"pad_token_id": 0, "output_logits": True, "return_dict_in_generate": True}
    if asked.completion:
        # Seeded, so that both sides score the same tokens even where rounding would tip the likeliest.
        following = samples.tokens(model, 1, count, None)
        if asked.one_pass:
            return _scoring(model, tokens, following.expand(len(tokens), -1), batch)
        start = 1 if has_an_encoder else batch.padding + batch.length
        forced = following[0].tolist()
        options["prefix_allowed_tokens_fn"] = lambda _, so_far: [forced[len(so_far) - start]]
        options |= dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "no_repeat_ngram_size"))

    def run() -> dict[str, Any]:
        made = model.generate(**given, **options)
        logits = {"logits": torch.stack(made.logits, 1)[:1]}
        return (
            logits
            if asked.completion
            else {"tokens": made.sequences[:1, 0 if has_an_encoder else batch.padding :], **logits}
        )

    return run


def _scoring(model: Any, prompt: Any, following: Any, batch: Batch) -> _Run:
    """Returns a run that gives the logits before each following token in one pass, as a trainer's does."""
    if model.config.is_encoder_decoder:
        start = torch.full_like(following[:, :1], model.generation_config.decoder_start_token_id)
        given = samples.padded_text(model, prompt, batch)
        given["decoder_input_ids"] = torch.cat([start, following[:, :-1]], 1)
    else:
        given = samples.text_inputs(model, torch.cat([prompt, following[:, :-1]], 1), batch)
    return lambda: {"logits": model(**given).logits[:1, -following.shape[1] :].float()}  # as generate() gives them


def _decoding(name: str, model: Any, tokens: Any, asked: Arguments) -> _Run:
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
