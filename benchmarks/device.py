"""What a reveal costs beside the calls of a device. Run as `python -m benchmarks.device [product] [all-reduce]`.

The stand-in has no GPU behind it. It shows the bytes that the adapters' shared code moves, and the host's time.
"""

import operator
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from benchmarks.timing import print_heading, print_row
from fprev.model.numerics.formats import Array
from fprev.model.spec.spec import Spec
from fprev.probe.revealing import reveal_request
from fprev.targets import DeviceOperands, Domain, Target
from fprev.targets.options import Options
from fprev.targets.private import padded
from fprev.targets.request import Request, resolve

SIZE, ELEMENTS, RANKS = 4096, 10**6, 4


@dataclass
class CountingDevice:
    """Its time is the processor's, so that other work on the machine does not count."""

    uploaded: int = 0
    downloaded: int = 0
    seconds: float = 0

    @contextmanager
    def working(self) -> Iterator[None]:
        before, started = self.seconds, time.process_time()
        yield
        self.seconds = before + time.process_time() - started

    def upload(self, values: Array) -> "Remote":
        self.uploaded += values.nbytes
        with self.working():
            return Remote(self, values.copy())

    def download(self, array: "Remote") -> Array:
        self.downloaded += array.memory.nbytes
        with self.working():
            return array.memory.copy()


class Remote:
    """An array on the stand-in. It works with no array that has not been uploaded, so every byte is counted."""

    __array_ufunc__ = None

    def __init__(self, device: CountingDevice, memory: Array) -> None:
        self._device, self.memory, self.shape = device, memory, memory.shape

    def __del__(self) -> None:
        """Giving memory back takes time too."""
        with self._device.working():
            del self.memory

    def _apply(self, function: Callable[..., Any], *others: Any) -> "Remote":
        with self._device.working():
            return Remote(self._device, np.asarray(function(self.memory, *map(_on_the_device, others))))

    def __getitem__(self, index: Any) -> "Remote":
        return self._apply(operator.getitem, index)

    def __setitem__(self, index: Any, values: "Remote") -> None:
        self._apply(operator.setitem, index, values)

    def __eq__(self, other: Any) -> Any:
        return self._apply(operator.eq, other)

    def __gt__(self, other: Any) -> "Remote":
        return self._apply(operator.gt, other)

    def __and__(self, other: Any) -> "Remote":
        return self._apply(operator.and_, other)

    def __or__(self, other: Any) -> "Remote":
        return self._apply(operator.or_, other)

    def all(self) -> "Remote":
        return self._apply(np.all)

    def reshape(self, shape: tuple[int, ...]) -> "Remote":
        return self._apply(np.reshape, shape)


def _on_the_device(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_on_the_device, value))
    if not (isinstance(value, Remote | int) or value is ...):
        raise TypeError(f"this {type(value).__name__} has not been uploaded")
    return value.memory if isinstance(value, Remote) else value


class StandIn(DeviceOperands):
    """Runs ``product`` on operands that the host cannot touch."""

    def __init__(self, device: CountingDevice, domain: Domain, product: Callable[..., Array]) -> None:
        self._arrays = [np.zeros(shape, format.dtype) for shape, _, format in domain.operands]
        super().__init__(device, [Remote(device, each.view(f"i{each.itemsize}")) for each in self._arrays])
        self._counting, self._product = device, product

    def call(self) -> Any:
        with self._counting.working():
            result = self._product(*self._arrays)
        return self.result(Remote(self._counting, result.view(f"i{result.itemsize}")), result.dtype)

    def environment(self) -> dict[str, str]:
        return {"library": "a stand-in for a device"}


def on_a_stand_in(request: Request, product: Callable[..., Array]) -> tuple[Request, CountingDevice]:
    device = CountingDevice()
    backend = replace(request.backend, open=lambda _, domain: nullcontext(StandIn(device, domain, product)))
    return replace(request, backend=backend), device


class SimulatedProduct:
    """An H100's. Probes repeat rows and columns, so only the distinct ones are multiplied."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._open = stack, cache(self._open_anew)

    def _open_anew(self, shape: tuple[int, int, int], dtype: str) -> Target:
        options = Options(shape=shape, dtype=dtype, out_dtype=dtype, device="h100")
        return self._stack.enter_context(resolve("sim.matmul", options).open())

    def __call__(self, a: Array, b: Array) -> Array:
        (rows, row_of), (columns, column_of) = _distinct(a), _distinct(b.T)
        target = self._open((len(rows), a.shape[1], len(columns)), a.dtype.name)
        target.write(0, a[rows])
        target.write(1, b[:, columns])
        return np.asarray(target.call()).take(column_of, axis=1).take(row_of, axis=0)


def _distinct(matrix: Array) -> tuple[Array, Array]:
    """An index for each distinct row, padded so that few shapes occur, and each row's place among those."""
    bits = matrix.view(f"i{matrix.itemsize}")
    others = np.flatnonzero((bits != bits[-1]).any(axis=1))
    numbers: dict[bytes, int] = {}
    places = np.zeros(len(bits), np.intp)
    places[others] = [numbers.setdefault(row.tobytes(), len(numbers) + 1) for row in bits[others]]
    return padded(np.unique(places, return_index=True)[1]), places


def reveal_product(size: int) -> tuple[Spec, CountingDevice]:
    with ExitStack() as stack:
        request = resolve("numpy.matmul", Options(n=size, dtype="bfloat16"))
        request, device = on_a_stand_in(request, SimulatedProduct(stack))
        return reveal_request(request), device


def time_product() -> None:
    reveal_product(2)  # so that no import is timed
    started = time.process_time()
    spec, device = reveal_product(SIZE)
    host = time.process_time() - started - device.seconds
    print_heading("On the stand-in", "Status", "Calls", "MB up", "MB down", "Host, s", "Stand-in, s")
    megabytes = (f"{each / 1e6:,.0f}" for each in (device.uploaded, device.downloaded))
    name = f"bfloat16, {SIZE:,} cubed"
    print_row([name, spec.evidence.status, spec.evidence.calls, *megabytes, f"{host:.1f}", f"{device.seconds:.1f}"])


def time_all_reduce() -> None:
    code = (
        f"import fprev, os; spec = fprev.reveal('torch.all_reduce', n={ELEMENTS}); found = spec.evidence\n"
        "if os.environ['RANK'] == '0': print(found.status, len(spec.classes), found.calls, f'{found.seconds:.1f}')"
    )
    options = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", str(RANKS), "--no-python"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, sys.executable, "-c", code]
    found = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    print_heading("With Gloo", "Status", "Classes", "Calls", "Seconds")
    print_row([f"all-reduce of {ELEMENTS:,} elements, {RANKS} ranks", *found])


if __name__ == "__main__":
    parts = {"product": time_product, "all-reduce": time_all_reduce}
    for part in sys.argv[1:] or parts:
        parts[part]()
