"""Running the core on tensors where they lie, and on PyTorch's own threads.

What does not fit raises a ValueError, before anything is written.
"""

import ctypes
import traceback
from collections.abc import Sequence
from typing import Any

import torch

from fprev.model.portable import PRODUCT_LANES, gradient_lanes
from fprev.model.portable.steps import PortableSteps
from fprev.model.system.core import ELEMENTS, Memory, core

KERNELS = core.KERNELS[0]
Shape = Sequence[int]

_ELEMENT_OF = {getattr(torch, name): number for number, name in enumerate(ELEMENTS)}
_START_A_TEAM = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
_TEAM = ctypes.cast(_START_A_TEAM, ctypes.c_void_p).value or 0
_CPU = torch.device("cpu")
_ENGINE = "torch.autograd.graph"
_CHECKPOINT = "torch.utils.checkpoint"


def empty(shape: Shape, dtype: Any = torch.float32) -> Any:
    return torch.empty(shape, dtype=dtype, device=_CPU)


def _memory(tensor: Any) -> Memory:
    if (element := _ELEMENT_OF.get(tensor.dtype)) is None:
        raise ValueError(f"no kernel takes {tensor.dtype}")
    return tensor.data_ptr(), element, tensor.shape, tensor.stride()


def _workers() -> tuple[str, int, int]:
    return KERNELS, torch.get_num_threads(), _TEAM


def _is_making_a_gradient() -> bool:
    """A checkpoint's second forward pass runs inside autograd's engine too, and must give the first one's bits."""
    if torch._C._current_graph_task_id() < 0:
        return False
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return next((each for each in modules if each in (_ENGINE, _CHECKPOINT)), _ENGINE) == _ENGINE


def _lanes_for(terms: int) -> int:
    lanes = gradient_lanes(terms)
    return lanes if lanes == PRODUCT_LANES or _is_making_a_gradient() else PRODUCT_LANES


def multiply(x: Any, y: Any, result: Any, bias: Any = None, lanes: int | None = None) -> Any:
    """Fills the result with x @ y + bias. The sums are in float32, unless x is float64."""
    biases = None if bias is None else _memory(bias)
    core.multiply(_memory(x), _memory(y), biases, _memory(result), lanes or _lanes_for(x.shape[-1]), _workers())
    return result


def run(
    steps: PortableSteps,
    arguments: Sequence[Any],
    results: Sequence[Any],
    totals: Sequence[Any] = (),
    divisor: float = 1,
) -> None:
    """Fills the results, and the totals with sums along each axis where they have size 1. Arguments are broadcast."""
    routine = steps.for_float64 if getattr(arguments[0], "dtype", None) is torch.float64 else None
    views = [_memory(each) if isinstance(each, torch.Tensor) else each for each in arguments]
    (routine or steps.routine).native.run(
        views, list(map(_memory, results)), _workers(), list(map(_memory, totals)), divisor
    )


def filled(result: Any, steps: PortableSteps, *arguments: Any) -> Any:
    run(steps, arguments, [result])
    return result


def summed(shape: Shape, dtype: Any, steps: PortableSteps, *arguments: Any, divisor: float = 1) -> Any:
    total = empty(shape, dtype)
    run(steps, arguments, (), [total], divisor)
    return total


def require_narrow(tensor: Any) -> None:
    """For steps that approximate a function only as closely as float32 needs."""
    if tensor.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise ValueError(f"no kernel takes {tensor.dtype}")


def without_axes(shape: Shape, axes: Sequence[int]) -> list[int]:
    """Returns the shape with size 1 along these axes."""
    kept = list(shape) or [1]
    for axis in axes:
        kept[axis] = 1
    return kept[: len(shape)]
