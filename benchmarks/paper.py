"""The three comparisons of Xie et al., beside our default. Run as `python -m benchmarks.paper PICTURE`.

Times are of finding the order alone, for one output and with one probe in a call, as in the paper. Our default may put
a probe in each row.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from benchmarks.timing import print_heading, print_row
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.slots import Slots
from fprev.probe.order.calibration import calibrate
from fprev.probe.order.search import Method, search
from fprev.targets import registry
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.support import trees

METHODS = {"all pairs": Method.ALL_PAIRS, "on demand": Method.ON_DEMAND, "our default": Method.AUTO}
LIBRARIES = ("numpy.sum", "torch.sum", "jax.sum")
OPERATIONS = ("numpy.dot", "numpy.matvec", "numpy.matmul")
MOST_SECONDS, LARGEST = 0.5, 2**14
_REFERENCE_N = 256


def searched(target: str, device: str, method: Method, n: int) -> float:
    request = resolve(target, Options(n=n, device=device))
    with request.open() as opened, np.errstate(all="ignore"):
        caller = Caller(request, opened, None)
        slots = Slots.of_first_output(caller)
        masks = calibrate(slots, np.random.default_rng(0))
        if method is Method.AUTO:
            # At a power of two, the rows of a first column share a tree. `reveal` checks that; this only times it.
            rows = np.arange(caller.domain.grid[0])
            slots = Slots(caller, rows, np.zeros_like(rows))
        started = time.perf_counter()
        search(slots, masks, method, 0)
        return time.perf_counter() - started


def brute_force(target: str, device: str, n: int) -> float:
    """Lists every tree over n terms, and keeps those that give the target's results for some random inputs."""
    request = resolve(target, Options(n=n, device=device))
    inputs = np.random.default_rng(0).standard_normal((64, n), np.float32)

    def total(tree: object) -> np.ndarray:
        return inputs[:, tree] if isinstance(tree, int) else total(tree[0]) + total(tree[1])

    with request.open() as opened:
        caller = Caller(request, opened, None)
        started = time.perf_counter()
        results = [caller.run([row], "random terms").item() for row in inputs]
        assert [tree for tree in trees.all_binary_trees(tuple(range(n))) if np.array_equal(total(tree), results)]
        return time.perf_counter() - started


def curve(measure: Callable[[int], float], sizes: list[int], at_least: int = 0) -> dict[int, float]:
    found: dict[int, float] = {}
    for n in sizes:
        found[n] = measure(n)
        if found[n] > MOST_SECONDS and n >= at_least:
            break
    return found


def main(path: str) -> None:
    devices = registry.availability("torch").devices
    rows = {"library": [(each, "cpu") for each in LIBRARIES], "operation": [(each, "cpu") for each in OPERATIONS]}
    if len(devices) > 1:
        rows["device"] = [("torch.matmul", each) for each in devices[:3]]
    figure = Figure(figsize=(11, 3.3 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), 3, sharex=True, sharey=True)
    print_heading(f"n = {_REFERENCE_N}", "All pairs, seconds", "On demand is faster by", "Our default is faster by")
    for line, (kind, cases) in zip(grid, rows.items(), strict=True):
        for axes, (target, device) in zip(line, cases, strict=False):
            sizes = [n for n in 2 ** np.arange(2, 15) if n <= (2048 if "mat" in target else LARGEST)]
            curves = {
                name: curve(partial(searched, target, device, it), sizes, _REFERENCE_N) for name, it in METHODS.items()
            }
            slowest, *others = (each[_REFERENCE_N] for each in curves.values())
            print_row([f"`{target}`", f"{slowest:.2f}", *(f"{slowest / each:,.1f}x" for each in others)])
            if kind == "library":
                curves["brute force"] = curve(partial(brute_force, target, device), list(range(4, 12)))
            for (name, found), marker in zip(curves.items(), "so^x", strict=False):
                axes.loglog(list(found), list(found.values()), marker=marker, markersize=4, label=name)
            axes.set(title=f"{target} on {device}")
            axes.grid(alpha=0.3)
        line[0].set(ylabel=f"seconds, by {kind}")
    for axes in grid[-1]:
        axes.set(xlabel="n")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
