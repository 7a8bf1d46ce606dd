"""What a run can change about a tensor, apart from the bytes of its storage."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch

from fprev_backends.torch_tracing.undo_holders import Attributes, Holder


def tensor_holders(tensor: Any) -> list[Holder]:
    kinds: list[Callable[[Any], Holder]] = [History, Hooks, Version, Gradient]
    # A subclass with a dispatch of its own keeps its elements in its attributes.
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        kinds.append(Layout if tensor.layout is torch.strided else SparseElements)
    holders = []
    for kind in kinds:
        # PyTorch raises for what a tensor lacks: an inference tensor has no version, and one from vmap no storage.
        with suppress(RuntimeError):
            holders.append(kind(tensor))
    return holders


class History(Holder):
    """A tensor's place in autograd's graph, which ``total += loss`` changes."""

    def read(self) -> tuple[bool, Any]:
        node = self.owner.grad_fn
        # A view gets a new node whenever its base is written.
        return self.owner.requires_grad, "a view's" if node and self.owner._is_view() else node

    def write(self, state: tuple[bool, Any]) -> None:
        requires_grad, node = state
        if node is not None:
            raise ValueError("it was changed in place, and autograd's graph cannot be rewound")
        if not self.owner.is_leaf:
            self.owner.detach_()
        self.owner.requires_grad = requires_grad

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return ("grad_fn", self.saved[1]), ("_base", self.owner._base)


class Hooks(Attributes):
    """The tables of a tensor's hooks."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner, ("_backward_hooks", "_post_accumulate_grad_hooks"))

    def bind(self, name: str, value: Any) -> None:
        # Autograd keeps its own reference to the table.
        if table := getattr(self.owner, name):
            table.clear()
        super().bind(name, value)


class Layout(Holder):
    """Which storage a dense tensor has, and how it reads it."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner)
        self._data = owner.data

    def read(self) -> tuple[Any, ...]:
        tensor = self.owner
        layout = None if tensor.is_nested else (tensor.shape, tensor.stride(), tensor.storage_offset())
        return tensor.untyped_storage(), tensor.dtype, layout

    def write(self, state: Any) -> None:
        self.owner.data = self._data

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return [("", self.saved[0])]


class SparseElements(Holder):
    """All of a tensor that has no one storage."""

    def read(self) -> Any:
        return self.owner.detach().clone()

    def write(self, state: Any) -> None:
        if state.layout is torch.sparse_coo:
            self.owner.data = state.clone()
        elif state.is_mkldnn:
            self.owner.detach().copy_(state)
        else:
            with torch.no_grad():
                self.owner.resize_as_sparse_(state).copy_(state)

    def is_changed(self) -> bool:
        if (self.owner.shape, self.owner.dtype) != (self.saved.shape, self.saved.dtype):
            return True
        return not self.owner.is_meta and not all(map(torch.equal, _bytes(self.owner), _bytes(self.saved)))


def _bytes(tensor: Any) -> list[Any]:
    tensor = tensor.detach()
    if tensor.is_mkldnn:
        parts = [tensor.to_dense()]
    else:
        entries = tensor.to_sparse_coo()
        parts = [entries._indices(), entries._values()]
    return [each.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8) for each in parts]


class Version(Holder):
    """The count of writes. If it stayed raised, a graph that was built before the run could not run backward."""

    def read(self) -> int:
        return int(self.owner._version)

    def write(self, state: int) -> None:
        torch._C._autograd._unsafe_set_version_counter((self.owner,), (state,))


class Gradient(Attributes):
    """Which tensor is a tensor's gradient."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner, ("grad",))

    def read(self) -> dict[str, Any]:
        # Any other tensor has none, and warns if it is asked.
        return super().read() if self.owner.is_leaf or self.owner.retains_grad else {"grad": None}
