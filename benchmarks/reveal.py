"""The calls that revealing takes. Run as `python -m benchmarks.reveal`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

import fprev
from benchmarks.timing import peak_megabytes, print_heading, print_row
from fprev.probe.revealing import reveal_request
from fprev.render.report import verdict
from fprev.targets import Target, registry
from fprev.targets.memory import with_operands
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.support import trees
from tests.support.hidden import Hidden

BY_CALLS = [
    ("numpy.sum", "float32", (65_536,), "2,000"),
    *(("torch.sum", dtype, (100_000,), "20,000") for dtype in ("bfloat16", "float16")),
    *(
        (name, "float32", (n, n, n), "256; 64 for the order")
        for name in ("numpy.matmul", "torch.matmul")
        for n in (512, 1024)
    ),
    ("sim.matmul", "float16", (128, 4096, 128), "500"),
]


class _Timed:
    """A target that adds up the time inside its calls. It offers no series, so that each call is seen."""

    def __init__(self, target: Target) -> None:
        self.write, self.scatter, self.environment = target.write, target.scatter, target.environment
        self._call, self.seconds = target.call, 0.0

    def call(self) -> Any:
        started = time.perf_counter()
        result = self._call()
        self.seconds += time.perf_counter() - started
        return result


def measure(
    target: str, dtype: str, shape: tuple[int, ...], method: str = "auto", device: str | None = None
) -> dict[str, Any]:
    request, opened = resolve(target, Options(shape=shape, dtype=dtype, device=device)), []
    registry.require_library(request.backend_name, request.backend)

    @contextmanager
    def open_timed(*arguments: Any) -> Iterator[_Timed]:
        with request.backend.open(*arguments) as inner:
            opened.append(_Timed(with_operands(inner, request.domain)))
            yield opened[0]

    evidence = reveal_request(
        replace(request, backend=replace(request.backend, open=open_timed)), method=method
    ).evidence
    assert evidence.status == "exact", evidence.reason
    order = evidence.calls_by_phase["order"]
    return {
        "calls": evidence.calls,
        "order": order,
        "seconds": evidence.seconds,
        "inside": opened[0].seconds,
        "megabytes": peak_megabytes(),
    }


def by_calls() -> None:
    print_heading("Target", "Type", "Shape", "Calls", "For the order", "Goal", "Seconds")
    for target, dtype, shape, goal in BY_CALLS:
        found = measure(target, dtype, shape)
        size = "x".join(f"{each:,}" for each in shape)
        print_row(
            [f"`{target}`", dtype, size, f"{found['calls']:,}", f"{found['order']:,}", goal, f"{found['seconds']:.1f}"]
        )


def against_the_plain_search() -> None:
    irregular = Hidden(trees.irregular(2000, np.random.default_rng(0))).sum
    print_heading("Target", "Calls for the order", "Plain search", "Seconds", "Plain search")
    for label, target, n in (
        ("`numpy.sum`, 65,536", "numpy.sum", 65_536),
        ("A random irregular tree, 2,000", irregular, 2000),
    ):
        ours, plain = (fprev.reveal(target, n=n, method=method).evidence for method in ("auto", "on-demand"))
        calls = [each.calls_by_phase["order"] for each in (ours, plain)]
        print_row(
            [
                label,
                f"{calls[0]:,}",
                f"{calls[1]:,}",
                f"{ours.seconds:.2f}",
                f"{plain.seconds:.2f}, {plain.seconds / ours.seconds:.1f}x",
            ]
        )


def on_a_gpu() -> None:
    if "cuda" not in registry.availability("torch").devices:
        print("\nThere is no GPU here.")
        return
    spec = fprev.reveal("torch.matmul", n=4096, dtype="float16", device="cuda")
    print(f"\n{spec.environment['gpu']}: {verdict(spec)}")


PARTS: dict[str, Callable[[], None]] = {each.__name__: each for each in (by_calls, against_the_plain_search, on_a_gpu)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
