"""What a run is given: the floating-point memory that it reads, and that none of its calls has computed."""

from typing import Any

import torch

from fprev.targets.private import Given, digest_of
from fprev_backends.torch_tracing.values import dtype_name, elements_of, whole_memory

_NARROWER = (torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)
#: Enough to tell one weight from another, and quick to round.
_SAMPLED = 1024
#: Fewer, such as ones and halves, fit a narrow dtype without ever having been rounded.
_FEWEST_VALUES = 8


def memory_digest(tensor: Any) -> str:
    return digest_of(elements_of(whole_memory(tensor)))


def given_of(tensor: Any, is_weight: bool) -> Given:
    memory = whole_memory(tensor)
    sample = memory[:: max(1, len(memory) // _SAMPLED)]
    dtypes = [memory.dtype, *(each for each in _NARROWER if each.itemsize < memory.itemsize)]
    roundings = [sample.to(each) for each in dtypes]
    samples = {dtype_name(each): digest_of(elements_of(each)) for each in roundings}
    holders = [each for each in roundings if each.itemsize > 1 and torch.equal(each.to(memory.dtype), sample)]
    is_varied = len(holders) > 1 and len(sample.unique()) >= min(_FEWEST_VALUES, max(2, len(sample)))
    rounded_to = dtype_name(holders[-1] if is_varied else memory)
    return Given(memory_digest(tensor), dtype_name(memory), is_weight, samples, rounded_to)
