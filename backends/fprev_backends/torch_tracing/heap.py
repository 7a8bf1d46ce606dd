"""Keeping a watched run's memory from growing with its depth."""

import ctypes

#: In bytes. A trim walks the whole heap, so it is kept rare.
_BETWEEN_TRIMS = 2**27


class Heap:
    """Gives freed memory back. A trace's small records pin the gaps that tensors leave, and glibc would keep those."""

    def __init__(self) -> None:
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        self._allocated = 0

    def note_allocation(self, size: int) -> None:
        self._allocated += size
        if self._trim and self._allocated > _BETWEEN_TRIMS:
            self._allocated = 0
            self._trim(0)
