"""One operator, as Inductor compiles it alone."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from fprev_backends.torch_tracing.values import invoke, is_plain

#: The entry of a call's state that says it is to be made so.
COMPILED = "compiled"
_made: dict[str, Callable[..., Any]] = {}


def _key(op: Any, arguments: Mapping[str, Any]) -> str:
    def described(each: Any) -> Any:
        return str((each.dtype, each.shape, each.stride())) if is_plain(each) else each

    return repr([op, tree_map(described, dict(arguments)), torch.get_num_threads()])


def compile_alone(op: Any, arguments: Mapping[str, Any]) -> None:
    """It takes seconds, and must be done outside any run."""
    if (key := _key(op, arguments)) in _made:
        return
    leaves, structure = tree_flatten(dict(arguments))

    def call(*tensors: Any) -> Any:
        given = iter(tensors)
        return invoke(op, tree_unflatten([next(given) if is_plain(each) else each for each in leaves], structure))

    tensors = [each.detach() for each in leaves if is_plain(each)]
    with torch.no_grad():
        _made[key] = torch._inductor.compile(make_fx(call)(*tensors), tensors)


def invoke_compiled(op: Any, arguments: Mapping[str, Any]) -> Any:
    if (compiled := _made.get(_key(op, arguments))) is None:
        raise ValueError(f"{op} was not compiled for these shapes")
    with torch.no_grad():
        return compiled(*(each.detach() for each in tree_flatten(dict(arguments))[0] if is_plain(each)))
