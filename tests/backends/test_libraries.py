"""Real libraries. Their trees depend on the processor, so each is compared with the library's own output."""

import os
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

import fprev
from fprev.model.summation.tree import Tree
from tests.support import libraries, specs, trees
from tests.support.hidden import DTYPES, bits

LIBRARIES, OPERATIONS = ("numpy", "torch", "jax"), ("sum", "dot", "matvec", "matmul")
TARGETS = [f"{library}.{operation}" for library, operation in product(LIBRARIES, OPERATIONS)]


def shape_for(name, length, ragged=True):
    rows, columns = (67, 35) if ragged else (5, 3)
    operation = name.split(".")[1]
    return (
        (length,)
        if operation in ("sum", "mean", "dot")
        else (rows, length, columns)[: 2 if operation == "matvec" else 3]
    )


def assert_replays(name, spec, kinds=range(5)):
    assert spec.exact, spec.evidence.reason
    random = np.random.default_rng(99)
    for kind in kinds:
        arrays = specs.operands(spec.domain, random, kind)
        expected, replayed = libraries.call(name, arrays), specs.replay(spec, arrays)
        assert replayed.dtype == expected.dtype
        assert bits(replayed) == bits(expected), f"kind {kind}"


def assert_lca_probes_agree(name, spec, probes=12):
    """The paper's probe, made here by hand, with few enough ones for any dtype to count."""
    domain, random = spec.domain, np.random.default_rng(5)
    mask, unit = (2.0**15, 2.0**-24) if domain.dtypes[0].name == "float16" else (2.0**100, 1.0)
    for _ in range(probes):
        i, j = random.choice(domain.length, 2, replace=False)
        live = random.choice(domain.length, min(domain.length, 40), replace=False)
        x = np.zeros(domain.length)
        x[live], x[i], x[j] = unit, mask, -mask
        values = [np.broadcast_to(x, domain.operand_shapes[0]), *map(np.ones, domain.operand_shapes[1:])]
        result = libraries.call(name, [each.astype(domain.dtypes[0].dtype) for each in values])
        for number, each in enumerate(spec.classes):
            top = each.tree.lca(i, j)
            outside = sum(top not in each.tree.topology.path(leaf) for leaf in live)
            assert set(result.reshape(domain.grid)[spec.outputs.grid() == number].astype(float)) == {outside * unit}


#: The long lengths take most of the time, so each type has one.
LONG = [("float64", 5000), ("float32", 1000), ("float16", 5000), ("bfloat16", 1000)]


@pytest.mark.parametrize("dtype, length", [*product(DTYPES, [7, 33, 257]), *LONG])
@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.one_in(5)
def test_each_target_is_exact(name, dtype, length):
    spec = fprev.reveal(name, shape=shape_for(name, length, ragged=length < 5000), dtype=dtype)
    assert_replays(name, spec)
    assert_lca_probes_agree(name, spec)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.one_in(6)
def test_one_and_two_terms(name):
    for length, dtype in [*product([1], ["float32", "float16"]), *product([2], DTYPES)]:
        spec = fprev.reveal(name, shape=shape_for(name, length, ragged=False), dtype=dtype)
        assert spec.tree.parents.tolist() == ([-1] if length == 1 else [2, 2, -1])
        assert_replays(name, spec)


THREADED = [name for name in TARGETS if name.endswith(("sum", "dot"))] + ["torch.matvec", "numpy.matmul"]


@pytest.mark.parametrize(
    "name, dtype", [(name, dtype) for turn, name in enumerate(THREADED) for dtype in list(DTYPES)[turn % 2 :: 2]]
)
@pytest.mark.one_in(9)
def test_two_threads(name, dtype):
    import threadpoolctl
    import torch

    threads = torch.get_num_threads()
    settings = {} if name.startswith("jax") else {"threads": 2}
    spec = fprev.reveal(
        name,
        shape=(2, 70_001, 2)[: 2 + ("mul" in name)] if "mat" in name else (70_001,),
        dtype=dtype,
        settings=settings,
    )
    assert torch.get_num_threads() == threads
    torch.set_num_threads(2)
    try:
        with threadpoolctl.threadpool_limits(2, "blas"):
            assert_replays(name, spec, kinds=(0, 1))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("setting", ["MKL_CBWR=AVX2", "MKL_CBWR=COMPATIBLE", "ATEN_CPU_CAPABILITY=default"])
def test_other_kernels(setting):
    """These variables are read when PyTorch loads, so its tests run again in a new process."""
    chosen = "test_each_target_is_exact and torch and 257"
    command = [sys.executable, "-m", "pytest", "-q", "--all", "-p", "no:cacheprovider", __file__, "-k", chosen]
    done = subprocess.run(command, env=os.environ | dict([setting.split("=")]), capture_output=True, text=True)
    assert done.returncode == 0 and "16 passed" in done.stdout, done.stdout[-3000:]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["numpy.mean", "torch.mean", "jax.mean", "torch.addmm", "torch.linear"])
@pytest.mark.one_in(6)
def test_means_and_biases(name, dtype):
    for length in (7, 100):
        spec = fprev.reveal(name, shape=shape_for(name, length), dtype=dtype)
        assert spec.tree.n == length + (not name.endswith("mean"))
        assert_replays(name, spec)


@pytest.mark.parametrize("n", [2, 3, 7, 8, 9, 16, 31, 64, 127, 128])
def test_numpy_sum_is_as_the_paper_reports(n):
    builder, whole = trees.Builder(n), n - n % 8
    lanes = [builder.pairwise([builder.chain(range(lane, whole, 8)) for lane in range(8)])] if n >= 8 else []
    builder.chain([*lanes, *range(whole, n)])
    assert fprev.reveal("numpy.sum", n=n).tree == Tree(builder.parents)


@pytest.mark.parametrize("length", [2, 3, 4])
def test_rows_that_differ_only_in_overflow(length):
    spec = fprev.reveal("numpy.matvec", shape=(19, length), dtype="bfloat16")
    assert_replays("numpy.matvec", spec, kinds=[3] * 40)


def test_calls_for_a_large_sum():
    spec = fprev.reveal("numpy.sum", n=65_536)
    assert spec.exact and spec.evidence.calls <= 2000


def test_calls_for_every_output_of_a_large_product():
    spec = fprev.reveal("numpy.matmul", n=512)
    assert spec.exact and spec.evidence.calls <= 256 * len(spec.classes)
    assert spec.evidence.calls_by_phase["order"] <= 64 * len(spec.classes)


@pytest.mark.parametrize("layout", ["F", "C,F", "C:step=2", "C:offset=4"])
def test_the_layout_is_the_one_asked_for(layout):
    seen = set()

    def product_of(a, b):
        seen.add((a.strides, b.strides, a.ctypes.data % 256))
        return a @ b

    spec = fprev.reveal(product_of, shape=(6, 40, 5), layout=layout)
    expected = {
        "F": ((4, 24), (4, 160), 0),
        "C,F": ((160, 4), (4, 160), 0),
        "C:step=2": ((320, 8), (40, 8), 0),
        "C:offset=4": ((160, 4), (20, 4), 4),
    }
    assert seen == {expected[layout]}
    assert spec.fingerprint == fprev.reveal("numpy.matmul", shape=(6, 40, 5), layout=layout).fingerprint


def test_callables_on_other_libraries_arrays():
    import jax.numpy as jnp
    import torch

    assert (
        fprev.reveal(torch.sum, op="sum", backend="torch", n=99).fingerprint
        == fprev.reveal("torch.sum", n=99).fingerprint
    )
    assert fprev.reveal(lambda x: x.float().cumsum_(0)[-1], backend="torch", n=20).tree == Tree(trees.chain(20))
    for jit in (False, True):
        spec = fprev.reveal(lambda x, y: jnp.sum(x * y), backend="jax", n=7, settings={"jit": jit})
        assert spec.exact
        assert jit or all(spec.arithmetic.step(leaf).roundings for leaf in range(7))
