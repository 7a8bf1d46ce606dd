"""Keeping a watched run's memory from growing with its depth."""

import ctypes

_BETWEEN_TRIMS = 2**27


class Heap:
    """A trace's small records pin the gaps that aligned tensors leave, and glibc would keep every one of those."""

    def __init__(self) -> None:
        self._trim, self._allocated = getattr(ctypes.CDLL(None), "malloc_trim", None), 0

    def note_allocation(self, size: int) -> None:
        self._allocated += size
        if self._trim and self._allocated > _BETWEEN_TRIMS:
            self._allocated = 0
            self._trim(0)
