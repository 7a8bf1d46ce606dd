"""The libraries under study. Each is imported when it is first used, since listing an adapter must not load it."""

import sys
from importlib import import_module
from typing import Any


class _LazyModule:
    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(sys.modules.get(self.__name) or import_module(self.__name), attribute)


cupy = _LazyModule("cupy")
distributed = _LazyModule("torch.distributed")
functional = _LazyModule("torch.nn.functional")
jax = _LazyModule("jax")
jaxlib = _LazyModule("jaxlib")
onnxruntime = _LazyModule("onnxruntime")
threadpoolctl = _LazyModule("threadpoolctl")
torch = _LazyModule("torch")
