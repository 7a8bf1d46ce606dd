"""An .onnx file as one side of a comparison."""

from collections.abc import Callable, Mapping
from pathlib import Path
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
        if not Path(str(arguments["inputs"])).is_file():
            raise FprevError(f"there is no file {arguments['inputs']}")
        feeds = dict(np.load(arguments["inputs"]))
    else:
        sizes = _DEFAULTS | dict(arguments)
        if not all(type(each) is int and each > 0 for each in sizes.values()):
            raise FprevError("batch and size take whole numbers from 1 up")
        feeds = {each.name: _seeded(each, place, **sizes) for place, each in enumerate(session.get_inputs())}
    is_batched = "inputs" not in arguments and any(
        not isinstance(it, int) for each in session.get_inputs() for it in each.shape[:1]
    )

    def run() -> Any:
        outputs = [each[:1] if is_batched and each.ndim else each for each in session.run(None, feeds)]
        return (
            outputs[0]
            if len(outputs) == 1
            else dict(zip((it.name for it in session.get_outputs()), outputs, strict=True))
        )

    return run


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
