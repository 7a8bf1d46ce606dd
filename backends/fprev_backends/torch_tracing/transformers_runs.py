"""Runs of a Transformers model, given as hf:NAME or as its folder, on seeded tokens or pixels."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from fprev.targets import FprevError

_DTYPES = ("auto", "float64", "float32", "float16", "bfloat16")
_IMAGE_SIZE = 224
_MOST_TOKENS = 2**20


@dataclass(frozen=True)
class _Wishes:
    batch: int = 1
    tokens: int = 3
    padding: int = 0
    decode: bool = False
    prompt: str | None = None
    dtype: str = "auto"
    device: str = "cpu"
    attention: str | None = None

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "_Wishes":
        known = [each.name for each in fields(_Wishes)]
        if strange := sorted(arguments.keys() - set(known)):
            raise FprevError(f"a Transformers model takes no {strange[0]}, only: {', '.join(known)}")
        wishes = _Wishes(**arguments)
        for name, least in (("batch", 1), ("tokens", 1), ("padding", 0)):
            if type(value := getattr(wishes, name)) is not int or value < least:
                raise FprevError(f"{name} takes a whole number from {least} up, not {value!r}")
        if wishes.batch * (wishes.tokens + wishes.padding) > _MOST_TOKENS:
            raise FprevError(f"a batch is limited to {_MOST_TOKENS:,} tokens in all")
        if type(wishes.decode) is not bool:
            raise FprevError(f"decode takes true or false, not {wishes.decode!r}")
        if wishes.dtype not in _DTYPES:
            raise FprevError(f"dtype takes one of {', '.join(_DTYPES)}, not {wishes.dtype!r}")
        return wishes


def run_of(text: str, arguments: Mapping[str, Any], loaded: dict[Any, Any]) -> Callable[[], Any] | None:
    """A run gives the first sample's outputs, without its padding. Two sides share a model that is ``loaded``."""
    name = text.removeprefix("hf:")
    if name == text and not Path(text).is_dir():
        return None
    if Path(name).is_dir() and not Path(name, "config.json").is_file():
        raise FprevError(f"the folder {name} has no config.json, so it holds no Transformers model")
    wishes = _Wishes.of(arguments)
    key = name, wishes.dtype, wishes.device, wishes.attention
    if key not in loaded:
        loaded[key] = _load(name, wishes)
    model, random = loaded[key], torch.Generator().manual_seed(0)
    if model.main_input_name == "pixel_values":
        if for_text := sorted(arguments.keys() & {"tokens", "padding", "decode", "prompt"}):
            raise FprevError(f"{name} takes images, so it has no {for_text[0]}")
        return torch.no_grad()(_on_images(model, wishes, random))  # type: ignore[no-any-return]
    if model.main_input_name != "input_ids":
        raise FprevError(f"{name} takes {model.main_input_name}, not text or images; write a function that runs it")
    return torch.no_grad()(_on_text(name, model, wishes, random))  # type: ignore[no-any-return]


def _load(name: str, wishes: _Wishes) -> Any:
    if find_spec("transformers") is None:
        raise FprevError("that needs Transformers, which is not installed: pip install transformers")
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    named = getattr(transformers, (config.architectures or [""])[0], None)
    is_model = isinstance(named, type) and issubclass(named, transformers.PreTrainedModel)
    options = {"dtype": wishes.dtype, "attn_implementation": wishes.attention, "trust_remote_code": False}
    if "/" in (wishes.attention or ""):
        raise FprevError("an attention from a model hub is remote code, which fprev does not run")
    config._attn_implementation = wishes.attention  # a saved one may name remote code too
    # Weights that the checkpoint lacks are drawn at random, and must be the same in every process.
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = (named if named and is_model else transformers.AutoModel).from_pretrained(
            name, config=config, **options
        )
    return model.to(wishes.device).eval()


def _main_output(outputs: Any) -> tuple[str, Any]:
    name = "logits" if "logits" in outputs else next(key for key, it in outputs.items() if torch.is_tensor(it))
    return name, outputs[name]


def _on_images(model: Any, wishes: _Wishes, random: Any) -> Callable[[], Any]:
    size = getattr(model.config, "image_size", _IMAGE_SIZE)
    shape = getattr(model.config, "num_channels", 3), *((size, size) if isinstance(size, int) else size)
    images = torch.stack([torch.randn(shape, generator=random) for _ in range(wishes.batch)])
    images = images.to(model.device, model.dtype)

    def run() -> dict[str, Any]:
        name, output = _main_output(model(pixel_values=images))
        return {name: output[:1]}

    return run


def _tokens(name: str, model: Any, wishes: _Wishes, random: Any) -> Any:
    prompt = None
    if wishes.prompt is not None:
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not (prompt := tokenizer(str(wishes.prompt))["input_ids"]):
            raise FprevError("the prompt has no tokens")
    length, words = len(prompt) if prompt else wishes.tokens, model.config.get_text_config().vocab_size
    # Special tokens lie at either end of a vocabulary.
    rows = [torch.randint(words // 8, words - words // 8, (length,), generator=random) for _ in range(wishes.batch)]
    return torch.stack([torch.tensor(prompt) if prompt else rows[0], *rows[1:]]).to(model.device)


def _on_text(name: str, model: Any, wishes: _Wishes, random: Any) -> Callable[[], Any]:
    tokens, config = _tokens(name, model, wishes, random), model.config
    length = tokens.shape[1]
    if length + wishes.padding > (most := getattr(config, "max_position_embeddings", None) or _MOST_TOKENS):
        raise FprevError(f"{name} takes at most {most:,} tokens, padding included")
    if wishes.decode:
        return _decoding(name, model, tokens, wishes)
    padded = torch.nn.functional.pad(tokens, (0, wishes.padding), value=getattr(config, "pad_token_id", None) or 0)
    given = {"input_ids": padded, "attention_mask": torch.nn.functional.pad(tokens * 0 + 1, (0, wishes.padding))}
    if config.is_encoder_decoder:
        given["decoder_input_ids"] = tokens

    def run() -> dict[str, Any]:
        name, output = _main_output(model(**given))
        return {name: output[:1, :length] if output.ndim == 3 else output[:1]}

    return run


def _decoding(name: str, model: Any, tokens: Any, wishes: _Wishes) -> Callable[[], Any]:
    """The last token goes by itself, with the cache of those before it."""
    if not model.can_generate() or model.config.is_encoder_decoder:
        raise FprevError(f"decode needs a causal language model, and {name} is not one")
    if wishes.padding or tokens.shape[1] < 2:
        raise FprevError("decode needs two tokens or more, and no padding")
    cache = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def run() -> dict[str, Any]:
        before = model(input_ids=tokens[:, :-1], use_cache=True)
        last = model(input_ids=tokens[:, -1:], use_cache=True, **{cache: before[cache]})
        return {"logits": torch.cat([before.logits, last.logits], 1)[:1]}

    return run
