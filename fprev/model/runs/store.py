"""Tensors' elements by their hashes: in memory up to a budget, and past that in a file.

The file has no name, so nothing is left of it however the process ends. Processes that inherit it take turns to append
to it, and each learns of the others' entries by reading on from the last one that it knows.
"""

import os
import struct
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import IO

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.trace import Tensor, digest_of, raw_bytes

#: Before each entry: its hash, and its size in bytes.
_HEADER = struct.Struct("32sQ")


def shaped(content: Array, tensor: Tensor) -> Array:
    """Returns the bytes as that tensor. One hash may stand for tensors of several shapes and dtypes."""
    return raw_bytes(content).view(dtype_named(tensor.dtype)).reshape(tensor.shape)


class Store:
    def __init__(self, file: IO[bytes], budget: int) -> None:
        self.file = file
        self._room = budget
        self._held: dict[str, Array] = {}
        self._linked: dict[str, Callable[[], Array]] = {}
        self._filed: dict[str, tuple[int, int]] = {}  # each entry's start and size
        self._end = 0

    def put(self, digest: str, array: Array) -> None:
        if digest in self._held or self._is_filed(digest):
            return
        if array.nbytes <= self._room:
            self._room -= array.nbytes
            self._held[digest] = raw_bytes(array).copy()
        else:
            self._append(digest, array)

    def link(self, digest: str, read: Callable[[], Array]) -> None:
        """Notes how to read elements that stay where they are, as weights do."""
        self._linked[digest] = read

    def put_like(self, like: Tensor, array: Array) -> Tensor:
        """Keeps other elements of a tensor's shape, and returns their description."""
        tensor = replace(like, dtype=array.dtype.name, digest=digest_of(array))
        self.put(tensor.digest, array)
        return tensor

    def share(self, digests: Iterable[str]) -> None:
        """Lets other processes read these."""
        for digest in digests:
            if not self._is_filed(digest) and (content := self._content(digest)) is not None:
                self._append(digest, content)

    def get(self, tensor: Tensor) -> Array | None:
        content = self._content(tensor.digest)
        return None if content is None else shaped(content, tensor)

    def require(self, tensor: Tensor) -> Array:
        array = self.get(tensor)
        assert array is not None, tensor
        return array

    def _content(self, digest: str) -> Array | None:
        if digest in self._held:
            return self._held[digest]
        if digest in self._linked:
            return self._linked[digest]()
        if not self._is_filed(digest):
            return None
        start, size = self._filed[digest]
        content = np.empty(size, np.uint8)
        done = 0
        while done < size:  # one call moves 2 GB at most
            done += os.preadv(self.file.fileno(), [content[done:].data], start + done)
        return content

    def _is_filed(self, digest: str) -> bool:
        while digest not in self._filed and (header := os.pread(self.file.fileno(), _HEADER.size, self._end)):
            name, size = _HEADER.unpack(header)
            self._filed[name.decode()] = self._end + _HEADER.size, size
            self._end += _HEADER.size + size
        return digest in self._filed

    def _append(self, digest: str, array: Array) -> None:
        try:
            self.file.seek(0, os.SEEK_END)
            self.file.write(_HEADER.pack(digest.encode(), array.nbytes))
            self.file.write(raw_bytes(array).data)
            self.file.flush()
        except OSError as error:
            raise no_room(error) from None


def no_room(error: OSError) -> FprevError:
    return FprevError(f"cannot keep a run's tensors in {tempfile.gettempdir()} (TMPDIR): {error.strerror}")
