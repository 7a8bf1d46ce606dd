"""What calls a target: `reveal`, and the studies that are made of many."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import fprev
from benchmarks.reveal import measure
from benchmarks.speed.rows import COMMAND, PYTHON, Row, command, over_importing
from benchmarks.timing import best_of, in_new_process


def reveals() -> Iterator[Row]:
    yield over_importing("--help", goal=1, times=10)
    yield over_importing("reveal numpy.sum -n 32", goal=2.5, times=10)
    yield over_importing("reveal torch.matmul --shape 30,700,90", "torch", times=1)
    for target, n, seconds in (("numpy.sum", 65_536, 0.135), ("numpy.dot", 65_536, 0.19), ("numpy.matmul", 512, 0.3)):
        ours = best_of(3, partial(fprev.reveal, target, n=n))
        yield Row(f"`{target}`, {n:,}", PYTHON, ours, "the goal", seconds, 1)
    for target, n in (("numpy.sum", 1_000_003), ("torch.sum", 1_000_000), ("numpy.dot", 1_000_000)):
        found = in_new_process("benchmarks.reveal", "measure", target, "float32", (n,))
        allowed = 4 * found["inside"] + 1
        work = f"`{target}`, {n:,}"
        yield Row(work, PYTHON, found["seconds"], "4 times its calls, and 1 s", allowed, 1, "", found["megabytes"])
    for target, shape, goal in (("numpy.matmul", (768, 768, 768), 256), ("torch.linear", (1, 768, 50_257), 400)):
        calls = measure(target, "float32", shape)["calls"]
        yield Row(f"`{target}`, {'x'.join(map(str, shape))}", PYTHON, calls, "the goal", goal, 1, "calls")
    for target, n in (("torch.softmax", 1500), ("torch.softmax", 15_000), ("numpy.norm", 20_000)):
        calls = fprev.reveal(target, n=n).evidence.calls
        yield Row(f"`{target}`, {n:,}", PYTHON, calls, "one for each term", n, 2, "calls")


def studies() -> Iterator[Row]:
    yield Row("`sweep`, n = 4..8", COMMAND, command("sweep numpy.sum --vary n=4..8", 3).seconds, "the goal", 1, 1)
    yield Row("`rule numpy.sum`, to a million", COMMAND, command("rule numpy.sum").seconds, "the goal", 10, 1)
    yield Row("`find_rule`, `numpy.dot`", PYTHON, best_of(1, partial(fprev.find_rule, "numpy.dot")), "the goal", 10, 1)
    spec = fprev.reveal("numpy.matmul", shape=(90, 700, 130))
    spec.save("product.json")
    a, b = (np.random.default_rng(0).standard_normal(each, np.float32) for each in spec.domain.operand_shapes)
    for name, array in {"a": a, "b": b, "c": a @ b}.items():
        np.save(name, array)
    for line in (
        "verify product.json numpy.matmul",
        "replay product.json a.npy b.npy -o d.npy",
        "audit product.json a.npy b.npy --output c.npy",
        "diff numpy.sum x.cumsum()[-1] -n 3000",
        "error numpy.sum x.cumsum()[-1] -n 30000",
        "check numpy.matmul --shape 90,700,130",
        "sweep numpy.matmul --shape 1,700,130 --vary m=1..4",
    ):
        yield over_importing(line, times=1)
    product = best_of(20, lambda: a @ b)
    started = time.perf_counter()
    calls = fprev.verify(spec, "numpy.matmul").calls
    yield Row("`verify`, 90x700x130", PYTHON, time.perf_counter() - started, "its calls", calls * product)
    yield Row("`audit`, the same", PYTHON, best_of(3, partial(fprev.audit, spec, a, b, output=a @ b)), "NumPy", product)


def growth() -> Iterator[Row]:
    """Each at ten times the work, of which the start-up is no part."""
    for line, size, larger in (
        ("reveal numpy.sum -n {}", 300_007, 3_000_017),
        ("reveal numpy.matmul --shape 200,{},200", 1000, 10_000),
        ("reveal numpy.norm -n {}", 4000, 40_000),
        ("check numpy.dot -n {}", 100_000, 1_000_000),
    ):
        small, large = (command(line.format(each)) for each in (size, larger))
        against = f"{size:,}, in {small.megabytes:,.0f} MB"
        yield Row(f"`{line.format(larger)}`", COMMAND, large.seconds, against, small.seconds, 10, "", large.megabytes)
