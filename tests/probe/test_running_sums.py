"""A filter that carries one total from window to window has no tree, and yet repeats its results."""

import numpy as np
import pytest

import fprev


def running_mean(x, size):
    """As scipy.ndimage.uniform_filter1d, with zeros beyond the ends."""
    padded = np.pad(x.astype(np.float64), size // 2)
    changes = padded[size:] - padded[:-size]
    totals = np.cumsum(np.append(padded[:size], changes))[size - 1 :]
    return (totals / size).astype(x.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [3, 5])
def test_a_running_sum_is_not_called_nondeterministic(size, dtype):
    with pytest.raises(fprev.UnexplainedError, match="the terms of other outputs change an output") as refusal:
        fprev.reveal(lambda x: running_mean(x, size), inputs=[(40,)], dtype=dtype)
    assert refusal.value.cause == "wiring"
