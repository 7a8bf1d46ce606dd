"""Tensors' elements by their hashes: in memory up to a budget, and past that in a folder."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.trace import Tensor, raw_bytes


def shaped(content: Array, tensor: Tensor) -> Array:
    """One hash may stand for tensors of several shapes and dtypes."""
    return raw_bytes(content).view(dtype_named(tensor.dtype)).reshape(tensor.shape)


class Store:
    """Processes share what is in the folder."""

    def __init__(self, folder: Path, budget: int) -> None:
        self.folder, self._room = folder, budget
        self._held: dict[str, Array] = {}
        self._lent: dict[str, Callable[[], Array]] = {}

    def put(self, digest: str, array: Array) -> None:
        if digest in self._held or (self.folder / digest).exists():
            return
        if array.nbytes <= self._room:
            self._room -= array.nbytes
            self._held[digest] = raw_bytes(array).copy()
        else:
            self._write(digest, array)

    def _write(self, digest: str, array: Array) -> None:
        try:
            (self.folder / digest).write_bytes(raw_bytes(array).data)
        except OSError as error:
            raise FprevError(f"cannot keep a run's tensors in {self.folder} (TMPDIR): {error.strerror}") from None

    def lend(self, digest: str, read: Callable[[], Array]) -> None:
        """For elements that stay where they are, as weights do."""
        self._lent[digest] = read

    def share(self, digests: Iterable[str]) -> None:
        for digest in digests:
            if not (self.folder / digest).exists() and (content := self._content(digest)) is not None:
                self._write(digest, content)

    def _content(self, digest: str) -> Array | None:
        if digest in self._held:
            return self._held[digest]
        if digest in self._lent:
            return self._lent[digest]()
        path = self.folder / digest
        return np.fromfile(path, np.uint8) if digest and path.exists() else None

    def get(self, tensor: Tensor) -> Array | None:
        content = self._content(tensor.digest)
        return None if content is None else shaped(content, tensor)

    def require(self, tensor: Tensor) -> Array:
        array = self.get(tensor)
        assert array is not None, tensor
        return array
