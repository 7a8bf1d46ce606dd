"""Seeded inputs for a Transformers model, and the first sample's part of its outputs."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from fprev.targets import FprevError

_IMAGE_SIZE = 224
_ANSWER = ("start_logits", "end_logits")
#: The first of these that a model returns are its result.
_RESULTS = [("logits",), _ANSWER, ("logits_per_image", "text_embeds", "image_embeds")]


def takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def images(model: Any, batch: int) -> Any:
    config = getattr(model.config, "vision_config", None) or model.config
    size = getattr(config, "image_size", _IMAGE_SIZE)
    shape = getattr(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size)
    random = torch.Generator().manual_seed(0)
    return torch.stack([torch.randn(shape, generator=random) for _ in range(batch)]).to(model.device, model.dtype)


def sounds(name: str, model: Any, batch: int) -> Any:
    """Returns a second of noise for each sample, as the model's own feature extractor prepares it."""
    import transformers

    extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    rate = extractor.sampling_rate
    random = torch.Generator().manual_seed(0)
    noises = [torch.randn(rate, generator=random).numpy() / 10 for _ in range(batch)]
    prepared = [extractor(each, sampling_rate=rate, return_tensors="pt")[model.main_input_name] for each in noises]
    return torch.cat(prepared).to(model.device, model.dtype)


def _special_token(config: Any, name: str) -> int | None:
    token = getattr(config, name, None)
    return token if isinstance(token, int) and 0 <= token < config.vocab_size else None


def _padding_token(model: Any) -> int:
    """Returns the token by which a classifier finds a sample's end. A model that has none is given one."""
    config = model.config.get_text_config()
    if _special_token(config, "pad_token_id") is None:
        config.pad_token_id = config.vocab_size - 1
    return int(config.pad_token_id)


def tokens(model: Any, batch: int, length: int, prompt: list[int] | None) -> Any:
    config = model.config.get_text_config()
    random = torch.Generator().manual_seed(0)
    special = config.vocab_size // 8  # such tokens lie at either end of a vocabulary
    rows = [torch.randint(special, config.vocab_size - special, (length,), generator=random) for _ in range(batch)]
    drawn = torch.stack(rows)
    # CLIP, and BART's and T5's classifiers, take their result from the token that ends a text.
    end = _special_token(config, "eos_token_id")
    if end not in (None, _padding_token(model)) and not model.can_generate():
        drawn[:, -1] = end
    if prompt:
        drawn[0] = torch.tensor(prompt)
    return drawn.to(model.device)


@dataclass(frozen=True)
class Batch:
    """Where the first sample lies in a batch."""

    batch: int
    length: int = 0
    padding: int = 0
    pads_left: bool = False
    #: The outputs that have one number for each token. Their shape alone could be that of classes.
    scores: tuple[str, ...] = ()

    @staticmethod
    def of_text(model: Any, batch: int, length: int, padding: int) -> "Batch":
        # XLNet classifies a text by its last place, so its tokenizer pads on the left.
        pads_left = model.config.model_type == "xlnet"
        is_discriminator = type(model).__name__.endswith("ForPreTraining")  # as ELECTRA's
        return Batch(batch, length, padding, pads_left, ("logits",) if is_discriminator else _ANSWER)

    def padded(self, rows: Any, value: int) -> Any:
        return torch.nn.functional.pad(rows, (self.padding, 0) if self.pads_left else (0, self.padding), value=value)

    def first_samples(self, outputs: Any, count: int = 1) -> dict[str, Any]:
        """Returns their outputs, whose shapes depend on neither the batch nor the padding."""
        tensors = [name for name, each in outputs.items() if torch.is_tensor(each)]
        if not tensors:
            raise FprevError(f"it returns only {', '.join(outputs)}, and no tensor; write a function that runs it")
        names = next((each for each in _RESULTS if set(each) <= set(tensors)), tensors[:1])
        return {name: self._part(name, outputs[name], count) for name in names}

    def _part(self, name: str, output: Any, count: int) -> Any:
        unclear = f"its {name} has the shape {tuple(output.shape)}, in which fprev cannot tell"
        if output.shape[:1] != (self.batch,):
            raise FprevError(f"{unclear} the first sample from the others; write a function that runs it")
        if name == "logits_per_image":
            return output[:count, :count]
        has_tokens = output.ndim > 2 or name in self.scores
        # A decoder beside a padded encoder has no padding of its own.
        if not (self.padding and has_tokens) or output.shape[1] == self.length:
            return output[:count]
        if output.shape[1] != self.length + self.padding:
            raise FprevError(f"{unclear} the tokens from their padding; write a function that runs it")
        return output[:count].narrow(1, self.padding if self.pads_left else 0, self.length)


def padded_text(model: Any, rows: Any, batch: Batch) -> dict[str, Any]:
    mask = batch.padded(torch.ones_like(rows), 0)
    return {"input_ids": batch.padded(rows, _padding_token(model)), "attention_mask": mask}


def text_inputs(model: Any, rows: Any, batch: Batch) -> dict[str, Any]:
    kind = type(model).__name__
    given = padded_text(model, rows, batch)
    mask = given["attention_mask"]
    is_causal = model.can_generate() or any(getattr(each, "is_causal", False) for each in model.modules())
    if batch.pads_left and is_causal and takes(model, "position_ids"):  # as generate() numbers them
        given["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)
    if kind.endswith("ForMultipleChoice"):
        return {name: each[:, None] for name, each in given.items()}
    # A classifier makes its decoder's tokens itself, and needs them to line up with the encoder's.
    if model.config.is_encoder_decoder and not kind.endswith("ForSequenceClassification"):
        given["decoder_input_ids"] = rows
    if takes(model, "p_mask"):  # the places where an answer cannot be
        given["p_mask"] = (1 - mask).to(model.dtype)
    if pairs_text_with_images(model):
        given["pixel_values"] = images(model, batch.batch)
    return given


def pairs_text_with_images(model: Any) -> bool:
    """Whether it takes both, as CLIP does."""
    return hasattr(model, "get_text_features") and takes(model, "pixel_values") and takes(model, "input_ids")
