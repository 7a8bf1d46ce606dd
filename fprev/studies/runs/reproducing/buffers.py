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


def described(name: str, elements: Array) -> LoadedBuffer:
    last = _bits(elements) % _CYCLE if elements.size <= _MOST_MENDED else ()
    return LoadedBuffer(name, elements.size, elements.dtype.name, digest_of(elements), "".join(map(str, last)))


def mended(buffers: Sequence[LoadedBuffer], name: str, elements: Array) -> Array | None:
    """Returns the recorded machine's elements; or None if they are these, or it had no such buffer."""
    like = [it for it in buffers if (it.name, it.size, it.dtype) == (name, elements.size, elements.dtype.name)]
    if not like or digest_of(elements) in (each.digest for each in like):
        return None
    bits = _bits(elements)
    for buffer in (each for each in like if len(each.last_bits) == elements.size):
        last = np.array(list(buffer.last_bits), bits.dtype)
        nearest = bits + (last - bits + _CYCLE // 2) % _CYCLE - _CYCLE // 2
        if digest_of(nearest) == buffer.digest:
            return np.asarray(nearest.view(elements.dtype).reshape(elements.shape))
    raise UnexplainedError(
        f"the buffer {name} was computed while the model loaded, and is not what the recorded machine had: either the "
        "model is configured another way, or its values must be copied from that machine"
    )
