"""The hook of a widened run, which makes each call a second time, on the shadows of its inputs."""

import logging
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from fprev.targets.private import Kind, Results
from fprev_backends.torch_tracing.float64 import in_float64
from fprev_backends.torch_tracing.shadows import Shadows
from fprev_backends.torch_tracing.steps import TorchStep, TorchValue
from fprev_backends.torch_tracing.values import dense, elements_of, is_float, is_plain, nested_as, wide_dtype

log = logging.getLogger(__name__)


class WideHook:
    """Gives the shadows of each step's results their values. If the wide run decides, those replace the real ones."""

    def __init__(self, shadows: Shadows) -> None:
        self.shadows = shadows
        self.has_close_choice = False

    def __call__(self, step: TorchStep) -> Results | None:
        if step.leaves_empty:
            return None
        twin = _WideTwin(self.shadows, step)  # before the real call, which may overwrite its inputs
        results = step.run()
        real = [each for each in results if each.described.is_float]
        if step.operator.kind is Kind.RANDOM and not twin.is_dropout:
            # A second draw would give other numbers. So these are a given, like an input.
            for value in real:
                self.shadows.forget(value.tensor)
            return None
        if not real and not twin.inputs:
            return None
        returned = twin.call()
        wide = {} if returned is None else step.overload.results(twin.arguments, returned)
        # Another library's operator may round to float32 inside, whatever it is given.
        step.is_widened = returned is not None and step.overload.is_pytorchs
        decided = {}
        for value in results:
            found = wide.get(value.described.name)
            if found is not None and found.shape != value.tensor.shape:
                found = None
            if value.described.is_float:
                decided[value] = self._shadow(step, value.tensor, found, twin.inputs)
            elif is_plain(found) and not torch.equal(value.tensor, found):
                value.wide = TorchValue(value.described.name, found)
                decided[value] = found
                self.has_close_choice = True
        if not self.shadows.widening.decides:
            return None
        if returned is not None and isinstance(step.returned, bool | int | float | complex):  # as .item() gives
            step.returned = returned
        return {value.described.name: elements_of(it.to(value.tensor.dtype)) for value, it in decided.items()}

    def _shadow(self, step: TorchStep, tensor: Any, wide: Any | None, inputs: list[Any]) -> Any:
        """Sets a result's wide values. Returns those that a run which they decide goes on with."""
        is_unrounded = step.is_widened and wide is not None and wide.dtype == wide_dtype(tensor.dtype)
        step.is_widened &= is_unrounded or not tensor.numel()
        wide = (tensor.detach() if wide is None else wide).to(wide_dtype(tensor.dtype))
        if noise := self.shadows.noise:
            wide = noise.of_float64(wide) if is_unrounded else noise.of_many_roundings(tensor.dtype, wide)
            if step.operator.kind in (Kind.SUM, Kind.OTHER):
                wide = noise.of_a_sum(wide, inputs)
        self.shadows.write(tensor, wide)
        # The run may take a tensor's own elements out of sight, and bring back what it makes of them.
        return noise.of_one_rounding(tensor.dtype, wide) if noise else wide


class _WideTwin:
    """A step's call, with shadows for its arguments."""

    def __init__(self, shadows: Shadows, step: TorchStep) -> None:
        self._shadows = shadows
        self._step = step
        self._is_readable = True
        is_random = step.operator.kind is Kind.RANDOM
        self.is_dropout = is_random and step.operator.family == "aten.native_dropout" and step.named["p"] < 1
        self.inputs: list[Any] = []  #: the shadows that it only reads
        self.arguments = dict(step.named)
        written = step.overload.written(step.named)
        # Written tensors come first, so that an input which shares their memory is read from the same shadow.
        for name in sorted(step.named, key=lambda name: name not in written):
            self.arguments[name] = tree_map_only(torch.Tensor, partial(self._wide, name in written), step.named[name])

    def _wide(self, is_written: bool, tensor: Any) -> Any:
        if not is_float(tensor):
            return tensor.clone() if is_written else tensor
        if (elements := dense(tensor)) is None:
            self._is_readable = False
            return tensor
        if is_written:
            return nested_as(tensor, self._shadows.for_writing(elements))
        self.inputs.append(self._shadows.read(elements))
        return nested_as(tensor, self.inputs[-1])

    def call(self) -> Any:
        """Returns what the call does in float64, or None if it cannot be made."""
        if self.is_dropout:
            mask = self._step.returned[1]
            return self.arguments["input"] * mask / (1 - self.arguments["p"]), mask
        if not self._is_readable:
            return None
        if self._step.operator.family == "aten._fused_rms_norm" and self.arguments["eps"] is None:
            # Its default is that of the real call's arithmetic.
            self.arguments["eps"] = torch.finfo(torch.promote_types(self._step.named["input"].dtype, torch.float32)).eps
        try:
            returned = in_float64(self._step.overload.op, self.arguments)
        except Exception as error:
            log.info("%s does not run in float64: %s", self._step.operator.op, error)
            return None
        return () if returned is None else returned
