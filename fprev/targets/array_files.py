"""Binary files of arrays: NumPy's, safetensors and PyTorch's. Reading one never runs code from it."""

import io
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, cast

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, dtype_named
from fprev.targets import registry
from fprev.targets.protocol import ArrayFiles

PYTORCH_SUFFIXES = (".pt", ".pth")
SUFFIXES = (".npy", ".npz", ".safetensors", *PYTORCH_SUFFIXES)
#: Names that PyTorch's checkpoints often have, but other files too.
CHECKPOINT_SUFFIXES = (".bin", ".ckpt")

_SAFETENSORS_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_NPY_START = b"\x93NUMPY"
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
#: The pickled magic number of PyTorch's files from before they were zip files.
_OLD_PYTORCH_START = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9"
#: A safetensors file has no magic number: eight bytes of length, which may spell anything, and then JSON.
_SAFETENSORS_HEADER_AT = 8

FP4_WAY_OUT = "unpack the values and save them as text, or replay from Python with ml_dtypes.float4_e2m1fn arrays"
FP8_WAY_OUT = "save it with its own dtype as .safetensors or .pt, or save its values as text"

#: Each array's name, and how to get it. Files may hold arrays of types that we cannot read, beside the wanted one.
Contents = Mapping[str, Callable[[], Array]]


def open_arrays(path: Path) -> Contents | None:
    """Returns a file's arrays, or None if it may be text. It is known by its content, whatever it is called."""
    with path.open("rb") as file:
        start = file.read(_SAFETENSORS_HEADER_AT + 1)
    suffix = path.suffix.lower()
    if start.startswith(_NPY_START):
        return {"": partial(_numpy_array, path, partial(np.load, path, allow_pickle=False))}
    if start[_SAFETENSORS_HEADER_AT - 1 :] == b"\0{":
        return _open_safetensors(path)
    if suffix in PYTORCH_SUFFIXES or start == _OLD_PYTORCH_START:
        return pytorch_files().read(path)
    if start.startswith(_ZIP_STARTS):
        return _open_zip(path)
    if not start:
        raise FprevError(f"{path} is empty")
    if suffix in CHECKPOINT_SUFFIXES:
        raise FprevError(
            f"{path} is not a file that torch.save wrote; raw bytes have no shape or dtype, "
            "so read those with numpy.fromfile, and save them as .npy"
        )
    if suffix in SUFFIXES:
        raise FprevError(f"{path} is not a .npy, .npz, .safetensors or .pt file; if it is text, end its name in .txt")
    return None


def _numpy_array(path: Path, read: Callable[[], Array]) -> Array:
    nameless = FprevError(
        f"{path} holds raw bytes, since NumPy's files cannot name bfloat16, FP8 or FP4; "
        "save bfloat16 or FP8 as .safetensors or .pt, or any of them as text"
    )
    try:
        array = read()
    except ValueError as error:
        if "'<f1'" in str(error):  # NumPy writes E5M2 under this name, and then cannot read it
            raise nameless from None
        raise UnpicklingError from error  # it raises the same error for a pickle and for damage
    if array.dtype.name.startswith("void"):
        raise nameless
    return array


def _open_zip(path: Path) -> Contents:
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    if any(member.endswith("/data.pkl") for member in members):
        return pytorch_files().read(path)
    # NumPy gives any other member as bytes.
    names = [member.removesuffix(".npy") for member in members if member.endswith(".npy")]
    if not names:
        raise FprevError(f"{path} is a zip file with no NumPy arrays or PyTorch tensors; save a spreadsheet as CSV")
    arrays = np.load(path, allow_pickle=False)
    return {name: partial(_numpy_array, path, partial(arrays.__getitem__, name)) for name in names}


def _open_safetensors(path: Path) -> Contents:
    """Reads each tensor from its offset. The library checks the header, but cannot give FP8 to NumPy."""
    from safetensors import safe_open

    names = cast(Any, safe_open)(path, "numpy").keys()
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(_SAFETENSORS_HEADER_AT), "little")))
        data_start = file.tell()

    def array(entry: dict[str, Any]) -> Array:
        if entry["dtype"] == "F4":
            raise packed_fp4(path)
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise FprevError(f"{path} holds {entry['dtype']}, which is not a floating-point type that fprev reads")
        dtype = dtype_named(_SAFETENSORS_DTYPES[entry["dtype"]])
        offset = data_start + entry["data_offsets"][0]
        content = np.fromfile(path, np.uint8, math.prod(entry["shape"]) * dtype.itemsize, offset=offset)
        return content.view(dtype).reshape(entry["shape"])

    return {name: partial(array, header[name]) for name in names}


def pytorch_files() -> ArrayFiles:
    files = registry.pytorch("a PyTorch file").files
    assert files
    return files


def packed_fp4(path: Path) -> FprevError:
    return FprevError(f"{path} holds FP4, packed two to a byte; {FP4_WAY_OUT}")


def encoded(suffix: str, arrays: Mapping[str, Array]) -> bytes:
    """Returns the content of a file whose name ends in one of ``SUFFIXES``."""
    buffer = io.BytesIO()
    if suffix == ".npy":
        np.save(buffer, next(iter(arrays.values())))
    elif suffix == ".npz":
        np.savez(buffer, **cast(dict[str, Any], arrays))
    elif suffix in PYTORCH_SUFFIXES:
        pytorch_files().write(buffer, arrays)
    else:
        from safetensors.numpy import save

        if lacking := {array.dtype.name for array in arrays.values()} - {*_SAFETENSORS_DTYPES.values()}:
            raise FprevError(f"no kind of data file holds {lacking.pop()}")
        buffer.write(save({name: np.asarray(array, order="C") for name, array in arrays.items()}))
    return buffer.getvalue()
