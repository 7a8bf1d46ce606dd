"""Recordings of version 1. All are of PyTorch, and they lack what its adapter now states of each call."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fprev.model.runs.profile import Profile
from fprev.model.runs.trace import Call, Purpose, Tensor, Trace

_OF_LAYOUT = ("device", "size", "dtype", "layout", "memory_format", "pin_memory", "non_blocking")
_STATISTICS = ("mean", "rstd", "logsumexp")


@dataclass(frozen=True)
class TiledProfile(Profile):
    """A profile that has no spec of its whole call."""

    #: For each tile that was checked: the spec that gives its real outputs, if one does.
    tiles: Mapping[str, str | None] = field(default_factory=dict)

    def migrated(self) -> Profile:
        fields = dict(vars(self))
        if set(fields.pop("tiles").values()) - {self.trees.get("")}:
            fields["outputs_checked"] = 0  # it counts outputs that the first tile's spec does not give
        return Profile(**fields)


def migrated_trace(trace: Trace) -> Trace:
    def tensor(old: Tensor) -> Tensor:
        """Finds which of its call's results it is. A view has another hash, and is mostly of the first."""
        results = trace.calls[old.origin].results if old.is_computed else ()
        names = [each.name for each in results if each.digest == old.digest] or [each.name for each in results]
        purpose = Purpose.STATISTIC if old.name in _STATISTICS else Purpose.ANY
        return replace(old, origin_result=names[0] if names else "", purpose=purpose)

    def call(old: Call) -> Call:
        return replace(
            old,
            label=old.op.removeprefix("aten."),
            family=_family(old.op),
            is_addition=_family(old.op) == "aten.add",
            is_training=old.argument("training") is True,
            layout_arguments=_OF_LAYOUT,
            inputs=tuple(map(tensor, old.inputs)),
            results=tuple(map(tensor, old.results)),
        )

    return Trace(tuple(map(call, trace.calls)), tuple(map(tensor, trace.returned)))


def _family(op: str) -> str:
    """Returns it as it was when version 2 brought families."""
    if op.startswith("aten._scaled_dot_product"):
        return "attention backward" if op.endswith("backward") else "attention"
    if re.fullmatch(r"aten\.(_?native|cudnn|miopen)_batch_norm(_legit(_no_training)?|_backward)?", op):
        return "batch norm backward" if op.endswith("backward") else "batch norm"
    return "aten._softmax" if op == "aten._safe_softmax" else op.removesuffix("_")
