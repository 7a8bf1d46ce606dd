"""Inductor's own kernels, run with each buffer forced to the eager run's. That rests on Inductor's private modules."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from fprev.targets.private import HUGE, Array, arrangement_of
from fprev_backends.torch_tracing.compiled.taping import Key, Tape
from fprev_backends.torch_tracing.values import is_plain

_GRAPHS = "torch._inductor.output_code"
_KERNEL = re.compile(r"^(cpp_\w+) = async_compile\.cpp_pybinding\(.*?kernel\((.*?)\)\s*\{", re.MULTILINE | re.DOTALL)
#: Of the largest value, in ulps of the dtype. A kernel's inputs are the eager run's, so its results are that near.
_NEAR = {torch.float32: 256, torch.float64: 256, torch.bfloat16: 4, torch.float16: 4}


def may_have_compiled() -> bool:
    return _GRAPHS in sys.modules


def around_each_graph(around: Callable[[Any, Callable[[], Any]], Any]) -> AbstractContextManager[object]:
    """``around`` takes a compiled graph, and a function that runs it."""
    if not may_have_compiled():
        return nullcontext()
    kind = sys.modules[_GRAPHS].CompiledFxGraph
    real = kind.__call__
    return mock.patch.object(kind, "__call__", lambda graph, inputs: around(graph, partial(real, graph, inputs)))


class Deviation(NamedTuple):
    """A result of the eager run to which a kernel gave other bits."""

    key: Key
    compiled: Any  #: in that result's shape
    #: The results that had been found, and forced, before the kernel ran.
    equal_before: frozenset[Key]


def _numbers(tensor: Any) -> Array:
    """Masks and infinities are all one number."""
    return np.asarray(tensor.detach().double().nan_to_num(0, HUGE, -HUGE).clamp(-HUGE, HUGE).numpy())


def _weight(numbers: Array) -> float:
    sizes = np.abs(numbers)
    return float(sizes.sum(where=sizes < HUGE))


class KernelForcer:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._candidates: defaultdict[object, list[tuple[Key, Any, float]]] = defaultdict(list)
        for call in tape.calls.values():
            for reference in call.results.values():
                tensor = reference.within(tape.memory[reference.key])
                if tensor.dtype in _NEAR and tensor.numel() and tensor.is_cpu and not call.overload.leaves_empty:
                    self._candidates[tensor.dtype, tensor.numel()].append(
                        (reference.key, tensor, _weight(_numbers(tensor)))
                    )
        self._equal: set[Key] = set()
        self.deviations: list[Deviation] = []

    def around(self, graph: Any, run: Callable[[], Any]) -> Any:
        with self._wrapping(graph):
            outputs = run()
        self._force(outputs)
        return outputs

    @contextmanager
    def _wrapping(self, graph: Any) -> Iterator[None]:
        """The generated module calls its kernels through its own globals."""
        names = getattr(graph.current_callable, "__globals__", {})
        kernels = {name: text.split(",") for name, text in _KERNEL.findall(graph.source_code or "") if name in names}
        with mock.patch.dict(names, {name: partial(self._kernel, names[name], it) for name, it in kernels.items()}):
            yield

    def _kernel(self, kernel: Callable[..., Any], parameters: Sequence[str], *arguments: Any) -> Any:
        named = list(zip(parameters, arguments, strict=False))
        self._force([each for name, each in named if "in_" in name])  # which a library's kernel may have made
        returned = kernel(*arguments)
        self._force([each for name, each in named if "out_ptr" in name])
        return returned

    def _force(self, buffers: Sequence[Any]) -> None:
        before = frozenset(self._equal)
        with _disable_current_modes(), torch.no_grad():
            for buffer in (each for each in buffers if is_plain(each) and not isinstance(each, torch.nn.Parameter)):
                self._force_one(buffer, before)

    def _force_one(self, buffer: Any, before: frozenset[Key]) -> None:
        if not (candidates := self._candidates.get((buffer.dtype, buffer.numel()))):
            return
        own = _numbers(buffer)
        share = _NEAR[buffer.dtype] * torch.finfo(buffer.dtype).eps
        tolerance = share * float(np.abs(own).max(where=np.abs(own) < HUGE, initial=0))
        weight = _weight(own)
        found = []
        for key, eager, its_weight in candidates:
            if abs(its_weight - weight) <= share * weight:
                numbers = _numbers(eager)
                if arrangement := arrangement_of(numbers, own, lambda a, b: bool((np.abs(a - b) <= tolerance).all())):
                    places = arrangement.of(np.arange(own.size).reshape(numbers.shape), own.shape)
                    found.append((float(np.abs(numbers.reshape(-1)[places] - own).sum()), key, eager, places))
        if not found:
            return
        distance, key, eager, places = min(found, key=lambda each: each[:2])
        self._equal.update(each[1] for each in found if each[0] == distance)
        if distance:
            index = torch.from_numpy(np.ascontiguousarray(places)).view(-1)
            compiled = buffer.new_empty(own.size).index_copy_(0, index, buffer.reshape(-1)).view(eager.shape)
            if key not in before:
                self.deviations.append(Deviation(key, compiled, before))
            buffer.data.copy_(eager.reshape(-1)[index].view(buffer.shape))
