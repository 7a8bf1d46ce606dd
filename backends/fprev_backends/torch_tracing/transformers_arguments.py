"""What may be asked of a Transformers model, with --arg and --vary."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from fprev.targets import FprevError

_MOST_TOKENS = 2**20
_SAMPLES_IN_A_STEP = 8
_LEAST = {"batch": 1, "tokens": 1, "padding": 0, "generate": 0, "completion": 0}
_SWITCHES = ("decode", "one_pass", "train")
_CHOICES = {
    "dtype": ("auto", "float64", "float32", "float16", "bfloat16"),
    "padding_side": ("auto", "left", "right"),
    "pool": ("none", "mean", "cls", "last"),
}
FOR_TEXT = {"tokens", "padding", "padding_side", "decode", "generate", "completion", "one_pass", "prompt", "pool"}


@dataclass(frozen=True)
class Arguments:
    batch: int = 1
    tokens: int = 3
    prompt: str | None = None
    padding: int = 0
    padding_side: str = "auto"
    decode: bool = False
    generate: int = 0
    completion: int = 0
    one_pass: bool = False
    pool: str = "none"
    train: bool = False
    dtype: str = "auto"
    device: str = "cpu"
    attention: str | None = None

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "Arguments":
        known = [each.name for each in fields(Arguments)]
        if strange := sorted(arguments.keys() - set(known)):
            raise FprevError(f"a Transformers model takes no {strange[0]}, only: {', '.join(known)}")
        asked = Arguments(**arguments)
        asked._check_each()
        asked._check_together()
        return asked

    def _check_each(self) -> None:
        for name, least in _LEAST.items():
            if type(value := getattr(self, name)) is not int or value < least:
                raise FprevError(f"{name} takes a whole number from {least} up, not {value!r}")
        for name in _SWITCHES:
            if type(value := getattr(self, name)) is not bool:
                raise FprevError(f"{name} takes true or false, not {value!r}")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise FprevError(f"{name} takes one of {', '.join(choices)}, not {value!r}")
        if not isinstance(self.attention, str | None):
            raise FprevError(f"attention takes a name, such as eager, not {self.attention!r}")

    def _check_together(self) -> None:
        if self.batch * (self.tokens + self.padding + self.new_tokens) > _MOST_TOKENS:
            raise FprevError(f"a batch is limited to {_MOST_TOKENS:,} tokens in all")
        jobs = {"generate": self.generate, "completion": self.completion, "decode": self.decode}
        jobs |= {"pool": self.pool != "none", "train": self.train}
        if len(chosen := [name for name, value in jobs.items() if value]) > 1:
            raise FprevError(f"{chosen[0]} and {chosen[1]} are different runs, so give only one")
        if self.one_pass and not self.completion:
            raise FprevError("one_pass scores the tokens that follow a prompt, so it needs --arg completion=8 or so")
        if self.train and _SAMPLES_IN_A_STEP % self.batch:
            raise FprevError(f"a training step has {_SAMPLES_IN_A_STEP} samples, so its batch must divide that")

    @property
    def new_tokens(self) -> int:
        return self.generate or self.completion

    @property
    def samples(self) -> int:
        """A training step has the same samples at any batch, and accumulates their gradients."""
        return _SAMPLES_IN_A_STEP if self.train else self.batch
