"""A data file is known by its content, and a refusal names the true cause."""

import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

import fprev
from fprev.model.numerics.formats import dtype_named
from fprev.targets.data_files import read_array, write_arrays

VALUES = np.float32([1, 2, 4])


@pytest.mark.parametrize("start", [b"PK", b"PK\x01", b"\x93N", b"\x80\x02"])
@pytest.mark.parametrize("name", ["a.safetensors", "a.pt"])
def test_a_safetensors_header_may_have_any_length(tmp_path, start, name):
    length = int.from_bytes(start, "little")
    header = json.dumps({"a": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}}).ljust(length)
    (tmp_path / name).write_bytes(struct.pack("<Q", length) + header.encode() + VALUES.tobytes())
    assert read_array(str(tmp_path / name)).tolist() == [1, 2, 4]


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_safetensors_holds_every_fp8_format(tmp_path, name):
    path, values = str(tmp_path / "a.safetensors"), VALUES.astype(dtype_named(f"float8_{name}"))
    write_arrays(path, {"a": values})
    assert (read_array(path).dtype, read_array(path).tobytes()) == (values.dtype, values.tobytes())


def test_one_tensor_of_a_safetensors_file_is_read_alone(tmp_path):
    size, path = 2**28, tmp_path / "model.safetensors"
    entries = {
        "large": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]},
        "small": {"dtype": "F32", "shape": [3], "data_offsets": [size, size + 12]},
    }
    header = json.dumps(entries).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.seek(size, 1)
        file.write(VALUES.tobytes())
    tracemalloc.start()
    try:
        assert read_array(f"{path}:small").tolist() == [1, 2, 4]
        assert tracemalloc.get_traced_memory()[1] < size // 100
    finally:
        tracemalloc.stop()


def test_a_safetensors_file_that_is_cut_short_is_refused(tmp_path):
    path = tmp_path / "a.safetensors"
    write_arrays(str(path), {"a": VALUES})
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(fprev.FprevError, match="cannot read"):
        read_array(str(path))


def test_text_that_starts_like_a_zip_file_is_not_called_a_pickle(tmp_path):
    (tmp_path / "a.npz").write_text("PKU,MIT\n1,2\n")
    with pytest.raises(fprev.FprevError, match=r"is not a \.npy"):
        read_array(str(tmp_path / "a.npz"))


def test_only_the_arrays_in_a_zip_file_count(tmp_path):
    np.savez(tmp_path / "with.npz", a=VALUES)
    for name in ("with.npz", "without.npz"):
        with zipfile.ZipFile(tmp_path / name, "a") as archive:
            archive.writestr("notes.txt", "from the second run")
    assert read_array(str(tmp_path / "with.npz")).tolist() == [1, 2, 4]
    with pytest.raises(fprev.FprevError, match="no NumPy arrays"):
        read_array(str(tmp_path / "without.npz"))
