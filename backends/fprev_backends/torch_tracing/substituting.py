"""A block of the user's own code under one hook. Unlike a watched run, it keeps nothing and puts nothing back."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fprev.targets.private import Hook, UnexplainedError
from fprev_backends.torch_tracing.forms import is_always_exact
from fprev_backends.torch_tracing.intercepting import (
    Interceptor,
    Kernel,
    in_parts,
    intercepting,
    natively,
    outside_this_block,
)
from fprev_backends.torch_tracing.module_names import ModuleNames
from fprev_backends.torch_tracing.operators import Overload, overload_of
from fprev_backends.torch_tracing.step_loop import taken_apart
from fprev_backends.torch_tracing.steps import StepMaker, TorchStep
from fprev_backends.torch_tracing.values import is_plain


class _Substitution(StepMaker):
    def __init__(self, hook: Hook) -> None:
        self._hooks = [hook]
        self._names = ModuleNames(None)
        self._operators_error: BaseException | None = None
        #: An error of the hook's, which the code might catch.
        self.fault: BaseException | None = None

    def kernel_for(self, overload: Overload) -> Kernel:
        return partial(self._kernel, overload)

    def _kernel(self, overload: Overload, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if overload.is_composite([*args, *kwargs.values()]):
            return in_parts(overload.op, keys, *args, **kwargs)
        try:
            with natively():
                return self._step(overload, args, kwargs)
        except BaseException as error:
            if error is not self._operators_error:
                self.fault = error
            raise

    def _step(self, overload: Overload, args: Any, kwargs: Any) -> Any:
        odd = [each for each in tree_leaves([args, kwargs]) if isinstance(each, torch.Tensor) and not is_plain(each)]
        if is_always_exact(overload.name) or any(each.is_meta for each in odd):
            return self.call(overload.op, args, kwargs)
        if odd:
            raise UnexplainedError(f"{overload.name} takes a sparse, nested or quantised tensor, which has no spec")
        step = TorchStep(self, overload, self._names.current, args, kwargs, self._hooks)
        step.make()
        return step.returned

    def call(self, op: Any, args: Any, kwargs: Any) -> Any:
        try:
            with outside_this_block():
                return op(*args, **kwargs)
        except BaseException as error:
            self._operators_error = error
            raise


class _AsIfWatched(TorchDispatchMode):  # type: ignore[misc]
    """Under any mode, some of PyTorch's composites add out of place. A hook must meet the calls of a watched run."""

    supports_higher_order_operators = True

    def __init__(self, block: _Substitution) -> None:
        super().__init__()
        self._block = block

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, torch._ops.HigherOrderOperator):
            problem = f"fprev cannot see inside {op}, and so cannot give it another machine's bits"
            self._block.fault = UnexplainedError(problem)
            raise self._block.fault
        kwargs = kwargs or {}
        is_composite = overload_of(op).is_composite([*args, *kwargs.values()])
        return taken_apart(self, op, args, kwargs) if is_composite else op(*args, **kwargs)


@contextmanager
def substituting(hook: Hook) -> Iterator[None]:
    """Nothing is compiled within it, so a compiled function's calls come to the hook one by one."""
    block = _Substitution(hook)
    interceptor = Interceptor("substitution", block.kernel_for, partial(torch.compiler.set_stance, "force_eager"))
    with intercepting(interceptor), _AsIfWatched(block):
        yield
    if block.fault:  # the code has caught it, and may have gone on another way
        raise block.fault
