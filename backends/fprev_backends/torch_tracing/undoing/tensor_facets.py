"""What a run can change about a tensor, apart from the bytes of its storage."""

from contextlib import suppress
from typing import Any

import torch

from fprev_backends.torch_tracing.undoing.facets import Facet, Found, Reader, attributes, bindings, bound_attributes


def read_tensor(tensor: Any) -> Found:
    readers: list[Reader] = [_read_history, _HOOKS, _VERSION, GRADIENT]
    # A subclass with a dispatch of its own keeps its elements in its attributes.
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        readers.append(_read_dense if tensor.layout is torch.strided else _SPARSE_ELEMENTS)
    for read in readers:
        # PyTorch raises for what a tensor lacks: an inference tensor has no version, and one from vmap no storage.
        with suppress(RuntimeError):
            yield from read(tensor)


def _read_history(tensor: Any) -> Found:
    """Finds a tensor's place in autograd's graph, which ``total += loss`` changes."""
    return *_HISTORY(tensor), ("grad_fn", None if tensor._is_view() else tensor.grad_fn), ("_base", tensor._base)


def _history(tensor: Any) -> tuple[bool, Any]:
    node = tensor.grad_fn
    # A view gets a new node whenever its base is written.
    return tensor.requires_grad, "a view's" if node and tensor._is_view() else node


def _set_history(tensor: Any, history: tuple[bool, Any]) -> None:
    requires_grad, node = history
    if node is not None:
        raise ValueError("it was changed in place, and autograd's graph cannot be rewound")
    if not tensor.is_leaf:
        tensor.detach_()
    tensor.requires_grad = requires_grad


def _bind_hooks(tensor: Any, name: str, hooks: Any) -> None:
    # Autograd keeps its own reference to the table.
    if table := getattr(tensor, name):
        table.clear()
    object.__setattr__(tensor, name, hooks)


def _gradient(tensor: Any) -> dict[str, Any]:
    # Any other tensor has none, and warns if it is asked.
    return bound_attributes(["grad"], tensor) if tensor.is_leaf or tensor.retains_grad else {"grad": None}


def _set_version(tensor: Any, version: int) -> None:
    """Sets the count of writes. If that stayed raised, a graph from before the run could not run backward."""
    torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def _read_dense(tensor: Any) -> Found:
    return ("", tensor.untyped_storage()), *_VIEW(tensor)


def _view(tensor: Any) -> tuple[Any, ...]:
    """Returns which storage a dense tensor has, and how it reads it."""
    layout = None if tensor.is_nested else (tensor.shape, tensor.stride(), tensor.storage_offset())
    return tensor.untyped_storage(), tensor.dtype, layout


def _set_sparse_elements(tensor: Any, elements: Any) -> None:
    if elements.layout is torch.sparse_coo:
        tensor.data = elements.clone()
    elif elements.is_mkldnn:
        tensor.detach().copy_(elements)
    else:
        with torch.no_grad():
            tensor.resize_as_sparse_(elements).copy_(elements)


def _have_the_same_elements(ours: Any, theirs: Any) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    return ours.is_meta or all(map(torch.equal, _bytes(ours), _bytes(theirs)))


def _bytes(tensor: Any) -> list[Any]:
    if tensor.is_mkldnn:
        parts = [tensor.to_dense()]
    else:
        entries = tensor.to_sparse_coo()
        parts = [entries._indices(), entries._values()]
    return [each.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8) for each in parts]


GRADIENT = bindings(_gradient, object.__setattr__, object.__delattr__)
_HISTORY = Facet(_history, _set_history)
_HOOKS = attributes("_backward_hooks", "_post_accumulate_grad_hooks", bind=_bind_hooks)
_VERSION = Facet(lambda tensor: tensor._version, _set_version)
_VIEW = Facet(torch.Tensor.data.__get__, torch.Tensor.data.__set__, lambda ours, theirs: _view(ours) == _view(theirs))
#: All of a tensor that has no one storage.
_SPARSE_ELEMENTS = Facet(lambda tensor: tensor.detach().clone(), _set_sparse_elements, _have_the_same_elements)
