"""Calls and time for wirings that are found from outside. Run as `python -m benchmarks.wirings`."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import fprev
from benchmarks.timing import print_heading, print_row

PADDED = partial(functional.conv2d, padding=1)
CASES: list[tuple[str, Callable[..., Any], Sequence[tuple[int, ...]]]] = [
    ("`x.sum((0, 2))`, 64x32x500", lambda x: x.sum((0, 2)), [(64, 32, 500)]),
    ("`bmm`, 8 of 64x256x64", torch.bmm, [(8, 64, 256), (8, 256, 64)]),
    ("`cumsum`, 1,000", lambda x: x.cumsum(0), [(1000,)]),
    ("`avg_pool2d` 3x3, 16 of 56x56", lambda x: functional.avg_pool2d(x, 3, 2, 1), [(1, 16, 56, 56)]),
    ("`conv2d` 3x3, 8 to 4 channels on 12x12", PADDED, [(1, 8, 12, 12), (4, 8, 3, 3)]),
    ("`conv2d` 3x3, 64 to 64 channels on 56x56", PADDED, [(1, 64, 56, 56), (64, 64, 3, 3)]),
    ("`mse_loss`, 1,000", functional.mse_loss, [(1000,), (1000,)]),
    ("`softmax`, 1,000", lambda x: x.softmax(0), [(1000,)]),
]


def main() -> None:
    print_heading("PyTorch, float32", "Status", "Calls for the wiring", "All calls", "Time")
    for name, function, shapes in CASES:
        phases: Counter[str] = Counter()
        start = time.perf_counter()
        spec = fprev.reveal(
            function, inputs=shapes, backend="torch", progress=lambda phase, _, phases=phases: phases.update([phase])
        )
        seconds = time.perf_counter() - start
        calls = [f"{each:,}" for each in (phases["wiring"], spec.evidence.calls)]
        print_row([name, spec.evidence.status, *calls, f"{seconds:.1f} s"])


if __name__ == "__main__":
    main()
