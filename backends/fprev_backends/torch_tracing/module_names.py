"""The module that makes a call. It is read off the stack, since hooks change which kernels some modules choose."""

import sys
from types import CodeType, FrameType
from typing import Any

import torch

from fprev_backends.torch_tracing.values import is_plain, place_of

_CALLING_A_MODULE = torch.nn.Module._call_impl.__code__


class ModuleNames:
    def __init__(self, outermost: CodeType | None) -> None:
        self._outermost = outermost
        self._names: dict[int, tuple[Any, dict[int, str]]] = {}  # each root is kept, so that its id stays its own
        self._of_node: dict[int, str] = {}
        self.buffers: list[Any] = []  #: of the modules met so far, with tensors that are plain attributes
        self.weights: dict[Any, str] = {}  #: their names, by their memory
        self.classes: dict[str, type] = {}  #: of the modules, by their names

    def current(self) -> str:
        if node := torch._C._current_autograd_node():
            return f"{self._of_node.get(node._sequence_nr(), '')} (backward)".lstrip()
        modules = []
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not self._outermost:
            if frame.f_code is _CALLING_A_MODULE:
                modules.append(frame.f_locals["self"])
            frame = frame.f_back
        name = self._name(modules) if modules else ""
        # Autograd has just made this call's node, if it is to have one.
        self._of_node.setdefault(torch.autograd._get_sequence_nr() - 1, name)
        return name

    def accumulating(self) -> str | None:
        """Returns the parameter whose gradient autograd is now storing, if it is doing that."""
        parameter: Any = getattr(torch._C._current_autograd_node(), "variable", None)
        return self.weights.get(place_of(parameter)) if is_plain(parameter) else None

    def _name(self, modules: list[Any]) -> str:
        root = modules[-1]
        if id(root) not in self._names:
            names = {
                id(each): f"{name}.".replace("_orig_mod.", "").removesuffix(".") for name, each in root.named_modules()
            }
            self._names[id(root)] = root, names
            self.classes |= {names[id(each)]: type(each) for each in root.modules() if names[id(each)]}
            self.buffers += root.buffers()
            self.buffers += (it for each in root.modules() for it in vars(each).values() if is_plain(it))
            named = (*root.named_parameters(), *root.named_buffers())
            self.weights |= {place_of(it): name.replace("_orig_mod.", "") for name, it in named if is_plain(it)}
        names = self._names[id(root)][1]
        return next(names[id(each)] for each in modules if id(each) in names) or type(root).__name__
