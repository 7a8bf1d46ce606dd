"""An .onnx file as one side of a comparison."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fprev.targets import FprevError
from fprev_backends.onnx_backend import session_of

_DEFAULTS = {"batch": 1, "size": 8}
_DTYPES = {"float": "float32", "double": "float64"}


def run_of(path: str, arguments: Mapping[str, Any]) -> Callable[[], Any]:
    """Returns a run on seeded inputs, or on those in the .npz file `inputs`. It gives the first sample of a batch."""
    if strange := sorted(arguments.keys() - {*_DEFAULTS, "inputs"}):
        raise FprevError(f"an ONNX file takes no {strange[0]}, only: batch, size, inputs")
    session = session_of(path)
    if "inputs" in arguments:
        if len(arguments) > 1:
            raise FprevError("with inputs, an ONNX file takes no batch or size")
        feeds, batch = _loaded(str(arguments["inputs"])), None
    else:
        sizes = _sizes(session, arguments)
        feeds = {each.name: _seeded(each, place, **sizes) for place, each in enumerate(session.get_inputs())}
        batch = sizes["batch"]

    def run() -> Any:
        outputs = {
            described.name: array[:1] if _is_open(described.shape[:1]) and array.shape[:1] == (batch,) else array
            for described, array in zip(session.get_outputs(), session.run(None, feeds), strict=True)
        }
        return outputs if len(outputs) > 1 else outputs.popitem()[1]

    return run


def _is_open(axes: Sequence[Any]) -> bool:
    return not all(isinstance(each, int) for each in axes)


def _sizes(session: Any, arguments: Mapping[str, Any]) -> dict[str, int]:
    for name, axes, words in (("batch", slice(1), "first axis"), ("size", slice(1, None), "axis after its first")):
        if name in arguments and not any(_is_open(each.shape[axes]) for each in session.get_inputs()):
            raise FprevError(f"{name} changes nothing, since no input of this file has an open {words}")
    sizes = _DEFAULTS | dict(arguments)
    if not all(type(each) is int and each > 0 for each in sizes.values()):
        raise FprevError("batch and size take whole numbers from 1 up")
    return sizes


def _loaded(path: str) -> dict[str, Any]:
    if not zipfile.is_zipfile(path):
        raise FprevError(f"inputs takes an .npz file with an array for each input, and {path} is none")
    with np.load(path) as arrays:
        return dict(arrays)


def _seeded(described: Any, seed: int, batch: int, size: int) -> Any:
    """An open axis has the size `batch` if it is the first, and `size` if not."""
    shape = [own if isinstance(own, int) else size if axis else batch for axis, own in enumerate(described.shape)]
    name = described.type.removeprefix("tensor(").removesuffix(")")
    dtype = np.dtype(_DTYPES.get(name, name))
    random = np.random.default_rng(seed)
    if dtype.kind == "f":
        return random.standard_normal(shape).astype(dtype)
    if "mask" in described.name or "type" in described.name:
        return np.full(shape, "mask" in described.name, dtype)
    return random.integers(2 if dtype.kind == "b" else 100, size=shape).astype(dtype)
