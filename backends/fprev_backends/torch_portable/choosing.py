"""What takes the place of each operator. One that has no entry runs only if it neither reads nor gives a float."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_leaves, tree_map_only

from fprev.targets.private import UnexplainedError
from fprev_backends.torch_portable import borrowed
from fprev_backends.torch_portable.registry import KERNELS, TAKE_OUT
from fprev_backends.torch_tracing.forms import is_exact_call, may_be_exact
from fprev_backends.torch_tracing.intercepting import Kernel, in_parts, natively
from fprev_backends.torch_tracing.operators import Overload
from fprev_backends.torch_tracing.values import bound

for _module in (
    *("attention", "convolutions", "elementwise", "norms", "optimisers"),
    *("plain_loops", "products", "softmax", "sources", "sums"),
):
    import_module(f"{__package__}.{_module}")

_Key = torch._C.DispatchKey
_OF_TENSORS = torch._C._dispatch_keyset_full_after(_Key.BackendSelect).remove(_Key.PythonDispatcher)
#: The dispatcher's keys that have been seen to mean dense tensors on the CPU.
_PLAIN_KEYS: set[int] = set()
#: What a kernel raises for arguments that it does not take.
_UNFIT = (ValueError, IndexError, KeyError, TypeError)


@cache
def kernel_for(overload: Overload) -> Kernel:
    op = overload.op
    own = _portable(overload)
    takes_a_device = any(each.name == "device" for each in op._schema.arguments)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if takes_a_device or keys.raw_repr() not in _PLAIN_KEYS:
            place = _place(keys, kwargs.get("device"))
            if place == "Meta":
                return _native(op, *args, **kwargs)
            if place not in ("CPU", "Undefined"):
                raise UnexplainedError(
                    f"portable mode takes only dense tensors on the CPU; {overload.name} has {place}"
                )
            if not takes_a_device:
                _PLAIN_KEYS.add(keys.raw_repr())
        try:
            return own(keys, *args, **kwargs)
        except _UNFIT as error:
            reason = str(error)
        return _if_it_rounds_nothing(overload, args, kwargs, reason)

    return kernel


def _place(keys: Any, device: Any) -> str:
    if device is not None:
        return str(torch._C._dispatch_key_for_device(device.type))
    return str((keys & _OF_TENSORS).highestPriorityTypeId().name)


def _native(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    with natively():
        return op(*args, **kwargs)


def _portable(overload: Overload) -> Kernel:
    """Returns a kernel that raises a ValueError where there is none."""
    op = overload.op
    name = overload.name.removeprefix("aten.")
    plain_name = name.removesuffix("_")
    if plain_name in borrowed.EXACT:
        return lambda keys, /, *args, **kwargs: _native(op, *args, **kwargs)
    is_made_of_calls = plain_name in borrowed.MADE_OF_CALLS or name.startswith(borrowed.FAMILIES_MADE_OF_CALLS)
    if name not in KERNELS and (is_made_of_calls or overload.is_composite([torch.empty(0, device="cpu")])):
        return partial(in_parts, op)
    function = _in_its_form(overload, name, plain_name)
    if not may_be_exact(overload.name):
        return lambda keys, /, *args, **kwargs: function(*args, **kwargs)

    def unless_exact(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_exact = is_exact_call(overload.name, bound(op._schema, args, kwargs))
        return _native(op, *args, **kwargs) if is_exact else function(*args, **kwargs)

    return unless_exact


def _in_its_form(overload: Overload, name: str, plain_name: str) -> Callable[..., Any]:
    """Adapts the kernel of the plain form to one that works in place, or has `out` arguments."""
    outs = [each.name for each in overload.op._schema.arguments if each.is_out]
    if plain_name in KERNELS and name not in KERNELS:
        return partial(_in_place, KERNELS[plain_name], plain_name in TAKE_OUT)
    if name in KERNELS:
        return partial(_into_outs, KERNELS[name], outs) if outs else KERNELS[name]
    if plain_name not in borrowed.DECOMPOSED:
        return _without_a_kernel
    plain = getattr(torch.ops.aten, plain_name)
    if outs:
        return partial(_into_outs, plain, outs)
    if name != plain_name:
        return partial(_in_place, plain, False)
    return decomposition_table.get(overload.op, _without_a_kernel)  # type: ignore[no-any-return, unused-ignore]


def _without_a_kernel(*args: Any, **kwargs: Any) -> Any:
    raise ValueError("it has no portable kernel")


def _in_place(kernel: Callable[..., Any], takes_out: bool, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    if takes_out and x.is_contiguous() and not any(_overlaps(x, each) for each in args):
        kwargs["out"] = x
    result = kernel(x, *args, **kwargs)
    if result is x:
        return x
    if result.shape != x.shape:
        raise ValueError("the result has another shape")
    return _stored(x, result)


def _overlaps(x: Any, other: Any) -> bool:
    return isinstance(other, torch.Tensor) and torch._C._is_alias_of(x, other)


def _stored(out: Any, result: Any) -> Any:
    if not torch.can_cast(result.dtype, out.dtype):
        raise ValueError("the result has another dtype")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def _into_outs(kernel: Callable[..., Any], names: list[str], /, *args: Any, **kwargs: Any) -> Any:
    outs = [kwargs.pop(name) for name in names]
    if kernel in _TAKE_THE_DTYPE_OF_OUT:
        kwargs["dtype"] = kwargs.get("dtype") or outs[0].dtype
    results = kernel(*args, **kwargs)
    return _stored(outs[0], results) if len(outs) == 1 else tuple(map(_stored, outs, results))


_TAKE_THE_DTYPE_OF_OUT = [KERNELS[name] for name in ("sum", "nansum", "mean", "prod", "cumsum", "arange", "linspace")]


def _if_it_rounds_nothing(overload: Overload, args: Any, kwargs: Any, reason: str) -> Any:
    """Makes PyTorch's own call, which raises its own error for arguments that are wrong anyway."""
    floats = _floats_in([args, kwargs])
    arguments = [args, kwargs]
    if floats and overload.op._schema.is_mutable:  # nothing may be changed by a call that is refused
        arguments = tree_map_only(torch.Tensor, torch.clone, arguments)
    returned = _native(overload.op, *arguments[0], **arguments[1])
    if not (floats := floats or _floats_in(returned)):
        return returned
    dtypes = " and ".join(dict.fromkeys(str(each.dtype).removeprefix("torch.") for each in floats))
    problem = f"portable mode does not cover {overload.name} in {dtypes}, whose bits could differ: {reason}"
    advice = (text for start, text in borrowed.ADVICE.items() if overload.name.startswith(f"aten.{start}"))
    raise UnexplainedError(f"{problem}. {next(advice, 'If that work need not agree, do it outside the block')}")


def _floats_in(given: Any) -> list[Any]:
    tensors = (each for each in tree_leaves(given) if isinstance(each, torch.Tensor))
    return [each for each in tensors if each.is_floating_point() or each.is_complex()]
