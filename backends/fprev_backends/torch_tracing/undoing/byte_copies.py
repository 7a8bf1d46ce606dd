"""Copies of the bytes of storages and NumPy arrays. Each is made once, and checked by its hash after every run."""

import ctypes
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary
from xxhash import xxh3_128_digest

from fprev.targets import FprevError

#: A device's tensor comes to the host in parts of this size, so that the host needs no room for all of it.
_CHUNK_BYTES = 2**24
#: Beyond this, the copies go to the disk.
_MOST_BYTES_IN_MEMORY = 2**26


class _Copy(NamedTuple):
    size: int
    start: int  #: in the file
    digests: list[bytes]  #: one for each chunk


class Copies:
    """The copies of some memories, each a storage or a contiguous NumPy array. A copy does not keep one alive."""

    def __init__(self) -> None:
        self._copies = WeakIdKeyDictionary()
        self._end = 0
        # It has no name, so a process that is killed leaves nothing on the disk.
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __contains__(self, memory: Any) -> bool:
        return memory in self._copies

    def add(self, memory: Any) -> None:
        if memory in self._copies:
            return
        digests = []
        try:
            self._file.seek(self._end)
            for chunk in _on_host(memory, _size(memory)):
                digests.append(xxh3_128_digest(chunk))
                self._file.write(chunk)
            self._file.flush()
        except OSError as error:
            folder = tempfile.gettempdir()
            raise FprevError(f"cannot keep a copy of its tensors in {folder} ({error}); set TMPDIR") from error
        self._copies[memory] = _Copy(_size(memory), self._end, digests)
        self._end += _size(memory)

    def forget(self, memory: Any) -> None:
        self._copies.pop(memory, None)

    def changed(self) -> list[Any]:
        return [memory for memory in list(self._copies) if self.is_changed(memory)]

    def is_changed(self, memory: Any) -> bool:
        copy: _Copy = self._copies[memory]
        if _needs_resizing(memory, copy.size):
            return True
        return list(map(xxh3_128_digest, _on_host(memory, copy.size))) != copy.digests

    def put_back(self, memory: Any) -> None:
        copy = self._copies[memory]
        if _needs_resizing(memory, copy.size):
            memory.resize_(copy.size)
        self._file.seek(copy.start)
        for chunk in _chunks(memory, copy.size):
            chunk.copy_(torch.frombuffer(bytearray(self._file.read(len(chunk))), dtype=torch.uint8))


def _size(memory: Any) -> int:
    return int(memory.nbytes if isinstance(memory, np.ndarray) else memory.nbytes())


def _needs_resizing(memory: Any, size: int) -> bool:
    # A storage that has grown cannot shrink once NumPy has seen it. No older tensor reads its new part.
    can_shrink = not isinstance(memory, np.ndarray) and memory.resizable()
    return _size(memory) < size or (_size(memory) > size and can_shrink)


def _chunks(memory: Any, size: int) -> tuple[Any, ...]:
    """Returns a memory's first bytes, as tensors that share them."""
    if not size:
        return ()
    if isinstance(memory, np.ndarray):
        whole = torch.frombuffer((ctypes.c_char * size).from_address(memory.ctypes.data), dtype=torch.uint8)
    else:
        whole = torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory, 0, (size,))
    return tuple(whole.split(_CHUNK_BYTES)) if size > _CHUNK_BYTES else (whole,)


def _on_host(memory: Any, size: int) -> Iterator[Any]:
    """Yields each chunk as a buffer, which lasts until the next. After NumPy's, PyTorch would refuse to resize it."""
    for chunk in _chunks(memory, size):
        chunk = chunk.cpu()
        yield (ctypes.c_char * len(chunk)).from_address(chunk.data_ptr())
