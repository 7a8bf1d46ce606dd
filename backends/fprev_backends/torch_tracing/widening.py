"""One call of a widened run, made a second time on the shadows of its inputs."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from fprev.targets.private import Kind
from fprev_backends.torch_tracing.float64 import in_float64
from fprev_backends.torch_tracing.operators import operator_of
from fprev_backends.torch_tracing.shadows import Shadows
from fprev_backends.torch_tracing.values import dense, is_float, is_plain, nested_as, wide_dtype, without_repeats

log = logging.getLogger(__name__)


class WideCall:
    """It is set up before the real call, which may overwrite its inputs, and finished after it."""

    def __init__(self, shadows: Shadows, op: Any, arguments: Mapping[str, Any], kind: Kind) -> None:
        self._shadows, self._op, self._kind = shadows, op, kind
        self._operator = operator_of(op)
        self._is_dropout = kind is Kind.RANDOM and self._operator.family == "aten.native_dropout" and arguments["p"] < 1
        self._is_readable = True
        self._real_inputs: list[Any] = []
        written = self._operator.written(arguments)
        # Written tensors come first, so that an input which shares their memory is read from the same shadow.
        self._arguments = {name: tree_map_only(torch.Tensor, self._written, arguments[name]) for name in written}
        for name in arguments.keys() - set(written):
            self._arguments[name] = tree_map_only(torch.Tensor, self._read, arguments[name])
        self._arguments = {name: self._arguments[name] for name in arguments}
        self.is_widened = False
        #: The results that are whole numbers, by their names, where float64 gives others than the real call did.
        self.other_choices: dict[str, Any] = {}

    def _read(self, tensor: Any) -> Any:
        if not is_float(tensor):
            return tensor
        if (elements := dense(tensor)) is None:
            self._is_readable = False
            return tensor
        self._real_inputs.append(self._shadows.read(elements))
        return nested_as(tensor, self._real_inputs[-1])

    def _written(self, tensor: Any) -> Any:
        if not is_float(tensor):
            return tensor.clone()
        if (elements := dense(tensor)) is None:
            self._is_readable = False
            return tensor
        return nested_as(tensor, self._shadows.for_writing(elements))

    def finish(self, returned: Any, results: Mapping[str, Any]) -> Any:
        """Gives the shadows of ``results`` their values. Returns what the run is to go on with."""
        if self._kind is Kind.RANDOM and not self._is_dropout:
            # A second draw would give other numbers. So these are a given, like an input.
            for tensor in filter(is_float, results.values()):
                self._shadows.forget(tensor)
            return returned
        if not any(map(is_float, results.values())) and not self._real_inputs:
            return returned
        wide_returned = self._call(returned)
        wide = {} if wide_returned is None else self._operator.results(self._arguments, wide_returned)
        # Another library's operator may round to float32 inside, whatever it is given.
        self.is_widened = wide_returned is not None and self._operator.is_pytorchs
        for name, tensor in results.items():
            found = wide.get(name)
            found = found if found is not None and found.shape == tensor.shape else None
            if is_float(tensor):
                self._keep(tensor, found)
            elif found is not None:
                self._choose(name, tensor, found)
        is_number = isinstance(returned, bool | int | float | complex)  # as .item() gives
        return wide_returned if is_number and wide_returned is not None and self._shadows.widening.decides else returned

    def _call(self, returned: Any) -> Any:
        """None if it cannot be made."""
        if self._is_dropout:
            return self._arguments["input"] * returned[1] / (1 - self._arguments["p"]), returned[1]
        if not self._is_readable:
            return None
        try:
            wide = in_float64(self._op, self._arguments)
        except Exception as error:
            log.info("%s does not run in float64: %s", self._operator.name, error)
            return None
        return () if wide is None else wide

    def _keep(self, tensor: Any, wide: Any | None) -> None:
        is_unrounded = self.is_widened and wide is not None and wide.dtype == wide_dtype(tensor.dtype)
        wide = (tensor.detach() if wide is None else wide).to(wide_dtype(tensor.dtype))
        self.is_widened &= is_unrounded or not tensor.numel()
        if noise := self._shadows.noise:
            wide = noise.of_float64(wide) if is_unrounded else noise.of_many_roundings(tensor.dtype, wide)
            if self._kind in (Kind.SUM, Kind.OTHER):
                wide = noise.of_a_sum(wide, self._real_inputs)
        if self._shadows.widening.decides:
            # The run may take a tensor's own elements out of sight, and bring back what it makes of them.
            _overwrite(tensor, noise.of_one_rounding(tensor.dtype, wide) if noise else wide)
        self._shadows.write(tensor, wide)

    def _choose(self, name: str, tensor: Any, wide: Any) -> None:
        if is_plain(wide) and not torch.equal(tensor, wide):
            self.other_choices[name] = wide
            if self._shadows.widening.decides:
                _overwrite(tensor, wide)


def _overwrite(tensor: Any, values: Any) -> None:
    distinct = without_repeats(tensor)
    tensor.data[distinct] = values[distinct].to(tensor.dtype)
