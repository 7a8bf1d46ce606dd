"""A block of the user's own code under one hook. Unlike a watched run, it keeps nothing and puts nothing back."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from fprev.targets import FprevError
from fprev.targets.private import Hook, UnexplainedError
from fprev_backends.torch_tracing.forms import is_always_exact
from fprev_backends.torch_tracing.module_names import ModuleNames
from fprev_backends.torch_tracing.operators import Overload
from fprev_backends.torch_tracing.step_loop import StepLoop
from fprev_backends.torch_tracing.steps import TorchStep
from fprev_backends.torch_tracing.values import is_plain

#: Its attribute `depth` counts the blocks that a thread is in.
_blocks = threading.local()


class _Substitution(StepLoop):
    """PyTorch compiles nothing under it, so a compiled function's calls come here one by one."""

    def __init__(self, hook: Hook) -> None:
        super().__init__()
        self._hooks = [hook]
        self._names = ModuleNames(None)

    def unseen(self, op: Any, args: Any, kwargs: Any) -> Any:
        raise UnexplainedError(f"fprev cannot see inside {op}, and so cannot give it another machine's bits")

    def step(self, overload: Overload, args: Any, kwargs: Any) -> Any:
        if overload.is_view or is_always_exact(overload.name):
            return self.call(overload.op, args, kwargs)
        if not all(is_plain(each) for each in tree_leaves([args, kwargs]) if isinstance(each, torch.Tensor)):
            return self._of_odd_tensors(overload, args, kwargs)
        step = TorchStep(self, overload, self._names.current, args, kwargs, self._hooks)
        step.make()
        return step.returned

    def _of_odd_tensors(self, overload: Overload, args: Any, kwargs: Any) -> Any:
        if not any(getattr(each, "is_meta", False) for each in tree_leaves([args, kwargs])):
            raise UnexplainedError(f"{overload.name} takes a sparse, nested or quantised tensor, which has no spec")
        return self.call(overload.op, args, kwargs)

    def refuse_other_threads(self, module: Any, args: Any) -> None:
        if not getattr(_blocks, "depth", 0):
            name = type(module).__name__
            self.fault = FprevError(f"{name} was called in another thread, which must enter the block for itself")
            raise self.fault


@contextmanager
def substituting(hook: Hook) -> Iterator[None]:
    loop = _Substitution(hook)
    _blocks.depth = getattr(_blocks, "depth", 0) + 1
    try:
        with torch.nn.modules.module.register_module_forward_pre_hook(loop.refuse_other_threads), loop:
            yield
    finally:
        _blocks.depth -= 1
    if loop.fault:  # the code has caught it, and may have gone on another way
        raise loop.fault
