"""What a user may ask for, beside the target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fprev.model.problem.domain import BLOCK_FORMATS, BlockFormat


@dataclass(frozen=True)
class Options:
    """The options as users give them. :func:`fprev.reveal` describes each."""

    n: int | None = None
    shape: Sequence[int] | int | None = None
    dtype: Any = None
    out_dtype: Any = None
    device: str | None = None
    layout: str | Sequence[str] | None = None
    settings: Mapping[str, object] | None = None
    backend: str | None = None
    op: str | None = None
    bias: str | None = None
    scales: str | None = None
    inputs: Sequence[Any] | None = None
    stage: str | None = None

    @property
    def block_format(self) -> BlockFormat | None:
        return BLOCK_FORMATS.get(self.dtype.strip().lower()) if isinstance(self.dtype, str) else None
