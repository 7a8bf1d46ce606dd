"""Buffers that a model computes while it loads. No hook sees that work, and each machine rounds it its own way."""

from collections.abc import Sequence

import numpy as np

from fprev.model.errors import UnexplainedError
from fprev.model.numerics.formats import Array
from fprev.model.runs.kernels import LoadedBuffer
from fprev.model.runs.trace import digest_of

#: The values of an element's last three bits. They mend an error of three ulps either way.
_CYCLE = 8
#: Elements. Of a larger buffer, only the hash is kept.
_MOST_MENDED = 2**16


def _bits(elements: Array) -> Array:
    return np.ravel(elements).view(f"i{elements.itemsize}")


def described(name: str, elements: Array, may_be_stored: bool) -> LoadedBuffer:
    # In 16 bits, three ulps are a real change, and three bits tell too much of a value.
    can_be_mended = elements.size <= _MOST_MENDED and elements.itemsize >= 4
    last = "".join(map(str, _bits(elements) % _CYCLE)) if can_be_mended else ""
    return LoadedBuffer(name, elements.size, elements.dtype.name, digest_of(elements), last, may_be_stored)


def mended(buffers: Sequence[LoadedBuffer], name: str, elements: Array, may_be_stored: bool) -> Array | None:
    """Returns the recorded machine's elements; or None if they are these, or are simply other weights."""
    like = [it for it in buffers if (it.name, it.size, it.dtype) == (name, elements.size, elements.dtype.name)]
    if not like or digest_of(elements) in (each.digest for each in like):
        return None
    recorded = _within_rounding(like, elements)
    if may_be_stored and recorded is not None:
        raise UnexplainedError(
            f"the buffer {name} is a few ulps from the recorded machine's, as when each computes it while the model "
            "loads. Load it from a file; or register it with persistent=False on both, and it will be mended"
        )
    if not may_be_stored and recorded is None:
        raise UnexplainedError(
            f"the buffer {name} was computed while the model loaded, and is not what the recorded machine had: either "
            "the model is configured another way, or its values must be copied from that machine"
        )
    return recorded


def _within_rounding(buffers: Sequence[LoadedBuffer], elements: Array) -> Array | None:
    bits = _bits(elements)
    for buffer in (each for each in buffers if len(each.last_bits) == elements.size):
        last = np.frombuffer(buffer.last_bits.encode(), np.uint8).astype(bits.dtype) - ord("0")
        nearest = bits + (last - bits + _CYCLE // 2) % _CYCLE - _CYCLE // 2
        if digest_of(nearest) == buffer.digest:
            return np.asarray(nearest.view(elements.dtype).reshape(elements.shape))
    return None
