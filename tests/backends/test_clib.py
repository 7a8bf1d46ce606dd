"""Functions of shared libraries: C that is compiled here, and the OpenBLAS that NumPy ships."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy
from scipy.linalg import blas

import fprev
from fprev.model.summation.tree import Tree
from tests.support import specs, trees
from tests.support.hidden import bits

SOURCE = """
#include <stddef.h>
float backwards(const float *x, size_t n) { float sum = 0; while (n--) sum += x[n]; return sum; }
double widely(const float *x, int n) { double sum = 0; for (int i = 0; i < n; i++) sum += x[i]; return sum; }
double dot(const double *x, const double *y, size_t n) { double sum = 0; while (n--) sum += *x++ * *y++; return sum; }
float in_place(float *x, size_t n) { for (size_t i = 1; i < n; i++) x[i] += x[i - 1]; return x[n - 1]; }
/* As in Debian's libopenblas64: integers of 64 bits, and no suffix. A wrong upper half gives 0, and no crash. */
void cblas_sgemm(int order, int a_way, int b_way, long m, long n, long k, float alpha, const float *a, long lda,
                 const float *b, long ldb, float beta, float *c, long ldc) {
    if ((m | n | k | lda | ldb | ldc) >> 32) return;
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++)
            for (long t = 0; t < k; t++) c[i * ldc + j] += a[i * lda + t] * b[t * ldb + j];
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("my code") / "libmine.so"
    command = ["cc", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return path


def openblas_of(package):
    (path,) = Path(package.__file__).parents[1].glob(f"{package.__name__}.libs/libscipy_openblas*.so")
    return path


@pytest.mark.parametrize(
    "symbol, options, reference",
    [
        ("backwards", {}, lambda x: np.cumsum(x[::-1])[-1]),
        ("widely", {"out_dtype": "float64"}, lambda x: np.cumsum(x, dtype=np.float64)[-1]),
        ("dot", {"op": "dot", "dtype": "float64"}, lambda x, y: np.cumsum(x * y)[-1]),
        ("in_place", {}, lambda x: np.cumsum(x)[-1]),
    ],
)
def test_plain_c(library, symbol, options, reference):
    spec = fprev.reveal(f"{library}:{symbol}", n=50, **options)
    assert spec.exact and spec.tree == Tree(trees.chain(50, reverse=symbol == "backwards"))
    assert (spec.target, spec.environment["library"]) == (f"libmine.so:{symbol}", "libmine.so")
    arrays = specs.operands(spec.domain, np.random.default_rng(0), 0)
    assert bits(spec.replay(*arrays)) == bits(reference(*arrays))
    assert fprev.verify(spec, f"{library}:{symbol}")


@pytest.mark.parametrize(
    "routine, options",
    [
        ("sdot", {"n": 100}),
        ("ddot", {"n": 100, "layout": "C:step=2"}),
        ("sgemv", {"shape": (7, 40)}),
        ("dgemv", {"shape": (7, 40), "layout": "F,C"}),
        ("sgemm", {"shape": (5, 40, 6)}),
        ("dgemm", {"shape": (5, 40, 6), "layout": "F,C"}),
        ("sgemm", {"shape": (5, 40, 6), "layout": "C,F"}),
    ],
)
def test_cblas_gives_what_numpy_gets_from_it(routine, options):
    spec = fprev.reveal(f"{openblas_of(np)}:scipy_cblas_{routine}64_", **options)
    dtype = {"s": "float32", "d": "float64"}[routine[0]]
    assert spec.exact and spec.domain.dtypes[0].name == dtype
    a, b = specs.operands(spec.domain, np.random.default_rng(0), 0)
    laid_out = [
        np.repeat(each, 2)[::2] if layout.step == 2 else np.array(each, order=layout.order)
        for each, layout in zip((a, b), spec.domain.layouts, strict=True)
    ]
    assert bits(spec.replay(a, b)) == bits(np.matmul(*laid_out))


def test_a_bias_is_beta_of_one_and_integers_may_have_32_bits():
    spec = fprev.reveal(f"{openblas_of(scipy)}:scipy_cblas_sgemm", shape=(5, 40, 6), bias="full")
    a, b, c = specs.operands(spec.domain, np.random.default_rng(0), 0)
    assert bits(spec.replay(a, b, c)) == bits(blas.sgemm(1, b.T, a.T, 1, c.T).T)


def test_integers_may_have_64_bits_under_a_plain_name(library):
    spec = fprev.reveal(f"{library}:cblas_sgemm", shape=(3, 20, 4))
    assert spec.exact and spec.tree == Tree(trees.chain(20))


def test_a_sum_of_magnitudes_replays():
    spec = fprev.reveal(f"{openblas_of(scipy)}:scipy_cblas_dasum", n=40)
    x = np.random.default_rng(0).standard_normal(40)
    assert spec.exact and spec.replay(x) == blas.dasum(x)


@pytest.mark.parametrize(
    "line, status, words",
    [
        ("reveal libmine.so:backwards -n 9", 0, "right to left"),
        ("diff libmine.so:backwards libmine.so:in_place -n 9", 1, "different: order"),
        ("reveal libmine.so:widely -n 9", 3, "Give --out-dtype if it returns the other"),
        ("reveal libmine.so:forwards", 2, "exports nothing named forwards"),
        ("reveal libyours.so:total", 2, "cannot load libyours.so"),
        ("reveal libmine.so:backwards --dtype float16", 2, "float32 or float64"),
        ("reveal libmine.so:backwards --layout C:step=2", 2, "takes no step"),
        ("reveal libmine.so:backwards --op matmul", 2, "not a matmul"),
        ("reveal libmine.so:backwards -o libmine.so", 2, "would overwrite the input"),
    ],
)
def test_commands(cli, library, line, status, words):
    Path("libmine.so").write_bytes(library.read_bytes())
    done = cli(line)
    assert done.status == status and words in done.out + done.err, done
