"""The loop of a watched run: each operator that reaches the dispatcher is handed to `step`."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fprev_backends.torch_tracing.intercepting import intercepted, natively
from fprev_backends.torch_tracing.operators import Overload, overload_of
from fprev_backends.torch_tracing.steps import StepMaker

_VIEW_TRACKING = torch._C.DispatchKey.ADInplaceOrView


def taken_apart(mode: Any, op: Any, args: Any, kwargs: Any) -> Any:
    # Its parts choose their kernels by whether a view of a weight requires a gradient.
    with mode, torch._C._SetExcludeDispatchKeyGuard(_VIEW_TRACKING, False):
        return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


class StepLoop(TorchDispatchMode, StepMaker):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._operators_error: BaseException | None = None
        #: An error of a hook's, which the function might catch or wrap.
        self.fault: BaseException | None = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_higher_order = isinstance(op, torch._ops.HigherOrderOperator)
        if not is_higher_order and overload_of(op).is_composite([*args, *kwargs.values()]):
            return taken_apart(self, op, args, kwargs)
        try:
            with natively():  # in a run that is portable, a hook's own calls are not
                return self.unseen(op, args, kwargs) if is_higher_order else self.step(overload_of(op), args, kwargs)
        except BaseException as error:
            if error is not self._operators_error:
                self.fault = error
            raise

    def step(self, overload: Overload, args: Any, kwargs: Any) -> Any:
        """Returns what the run goes on with."""
        raise NotImplementedError

    def unseen(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Likewise, for an operator such as torch.cond, whose inside does not come here."""
        raise NotImplementedError

    def call(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Runs the real operator. An error of its own is the function's to catch."""
        try:
            with intercepted():
                return op(*args, **kwargs)
        except BaseException as error:
            self._operators_error = error
            raise
