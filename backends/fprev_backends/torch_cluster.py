"""torch.distributed, as torchrun starts it: the all-reduce target, and the job's store."""

import atexit
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np

from fprev.targets import Cause, Domain, FprevError, UnexplainedError
from fprev.targets.private import Array, Function, Layout, variables
from fprev_backends.libraries import distributed, torch
from fprev_backends.torch_arrays import from_numpy, to_numpy
from fprev_backends.torch_environment import environment

#: In seconds: long enough for a slow rank to import PyTorch.
TIMEOUT = 120
#: By name, since others hold addresses.
_NCCL_VARIABLES = (
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_MIN_NCHANNELS",
    "NCCL_MAX_NCHANNELS",
    "NCCL_MIN_CTAS",
    "NCCL_MAX_CTAS",
    "NCCL_BUFFSIZE",
    "NCCL_NVLS_ENABLE",
    "NCCL_COLLNET_ENABLE",
)


def place() -> tuple[int, int]:
    """Returns this process's rank, and the number of ranks."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank = os.environ.get("RANK", "")
    ranks = os.environ.get("WORLD_SIZE", "")
    if not (distributed.is_available() and rank.isdecimal() and ranks.isdecimal()):
        raise FprevError("this needs a job of several ranks; start it as `torchrun --nproc-per-node 4 -m fprev ...`")
    return int(rank), int(ranks)


def own_device(name: str) -> str:
    return f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" and "LOCAL_RANK" in os.environ else name


@contextmanager
def _waiting(seconds: float) -> Iterator[timedelta]:
    try:
        yield timedelta(seconds=seconds)
    except (RuntimeError, ValueError) as error:
        cause = " ".join(str(error).partition("\nException raised")[0].split())
        raise FprevError(f"a rank has died, or gave no answer within {seconds:g} s: {cause}") from error


def _digest(array: Array, earlier: int = 0) -> int:
    return zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, earlier)


class AllReduceTarget:
    """One rank of an all-reduce. Every rank runs the same probe, and keeps its own row of the operand."""

    def __init__(self, function: Function, domain: Domain, device: Any) -> None:
        if domain.layouts != (Layout(),) or domain.out_dtype not in (None, domain.dtypes[0]):
            raise FprevError("an all_reduce takes a plain buffer, and returns the same type")
        self._buffer = np.zeros(domain.result_shape, domain.dtypes[0].dtype)
        #: A checksum of all that it has been told, for every rank's row.
        self._digest = 0
        self._function = function
        self._device = device
        self._seconds = int(domain.settings.get("timeout", TIMEOUT))
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            with _waiting(self._seconds) as timeout:
                distributed.init_process_group("gloo" if device.type == "cpu" else None, timeout=timeout)
            atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
        self._rank = distributed.get_rank()

    def _note(self, *arrays: Array) -> None:
        for each in arrays:
            self._digest = _digest(each, self._digest)

    def _own_row(self, array: Array) -> Array:
        """Returns this rank's row of an array that broadcasts to the operand."""
        return np.asarray(array[self._rank % len(array)]) if array.ndim == 2 else array

    def write(self, operand: int, values: Array) -> None:
        self._note(values)
        self._buffer[...] = self._own_row(values)

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self._note(*index, values)
        ranks, elements = index
        own = ranks == self._rank
        self._buffer[elements[own]] = values[own]

    def write_picked(self, operand: int, table: Array, index: tuple[Array, ...]) -> None:
        self._note(table, *index)
        self._buffer[...] = table[tuple(map(self._own_row, index))]

    def _wait(self, work: Any) -> None:
        with _waiting(self._seconds) as timeout:
            work.wait(timeout)

    def call(self) -> Array:
        buffer = from_numpy(self._buffer).to(self._device)
        if isinstance(self._function, str):
            self._wait(distributed.all_reduce(buffer, async_op=True))
        elif isinstance(returned := self._function(buffer), type(buffer)):
            buffer = returned
        result = to_numpy(buffer)
        self._require_agreement(result)
        return result

    def _require_agreement(self, result: Array) -> None:
        """Refuses ranks that differ, which would go on to different probes and wait for each other in vain."""
        nans = np.isnan(result)
        comparable = np.where(nans, np.array(np.nan, result.dtype), result) if nans.any() else result
        digests = np.array([self._digest, _digest(comparable)], np.int64)
        extremes = from_numpy(np.stack([digests, -digests])).to(self._device)
        self._wait(distributed.all_reduce(extremes, distributed.ReduceOp.MAX, async_op=True))
        same_probe, same_result = to_numpy(extremes).sum(axis=0) == 0
        if not same_probe:
            raise FprevError("the ranks are not running the same probe; give them the same options, fprev and NumPy")
        if not same_result:
            raise UnexplainedError(
                "the ranks receive different bits from one all-reduce, so no one tree holds for all", cause=Cause.WIRING
            )

    def environment(self) -> dict[str, str]:
        # As "cpu:gloo,cuda:nccl". get_backend() is "undefined" for a group that was started without naming one.
        by_device = dict(each.split(":") for each in distributed.get_backend_config().split(","))
        found = {"collectives": by_device.get(self._device.type, "none")}
        if found["collectives"] == "nccl":
            found["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
        return environment(self._device) | found | variables(*_NCCL_VARIABLES)


class StoreBoard:
    """The key-value store through which the job's ranks find each other."""

    def __init__(self, seconds: float) -> None:
        self.rank, self.ranks = place()
        self._seconds = seconds
        with _waiting(seconds) as timeout:
            store, _, _ = next(distributed.rendezvous("env://", timeout=timeout))
        self._store = distributed.PrefixStore(f"fprev/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)

    def post(self, key: str, text: str) -> None:
        with _waiting(self._seconds):
            self._store.set(key, text)

    def read(self, key: str) -> str | None:
        with _waiting(self._seconds):
            return str(self._store.get(key).decode()) if self._store.check([key]) else None
