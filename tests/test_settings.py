"""A setting that a spec records was in force in every call, or the spec says that it was not."""

import json
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import threadpoolctl

import fprev
from fprev.targets.options import Options
from fprev.targets.request import resolve

#: A library that threadpoolctl takes for OpenBLAS. It starts with 7 threads, and allows 8.
POOL = """
static int threads = 7;
int openblas_get_num_threads(void) { return threads; }
void openblas_set_num_threads(int count) { threads = count < 8 ? count : 8; }
"""


def printed(code, *arguments):
    """In a new process, where nothing is loaded yet."""
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def library(path, source):
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path], input=source, text=True, check=True)
    return path


@pytest.fixture
def pool(tmp_path):
    return library(tmp_path / "libopenblas_planted.so", POOL)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_threads_reach_a_blas_that_the_function_imports(backend):
    code = """
import json, sys, fprev, numpy, threadpoolctl
def dot(x, y):
    from scipy.linalg import blas
    return numpy.float64(blas.ddot(numpy.asarray(x), numpy.asarray(y)))
def counts():
    return [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
before = counts()
options = dict(n=20001, dtype="float64", backend=sys.argv[1])
late = fprev.reveal(dot, settings={"threads": 1}, **options)
after = counts()
with threadpoolctl.threadpool_limits(1):
    alone = fprev.reveal(dot, **options)
print(json.dumps([late.tree == alone.tree, late.environment["blas"], before, after]))
"""
    same, blas, before, after = printed(code, backend)
    assert same and blas.count(", 1 threads") == len(after) and set(after) == set(before)


def test_threads_reach_pytorch_when_a_numpy_function_imports_it():
    code = """
import json, fprev
seen = []
def total(x):
    import torch
    seen.append(torch.get_num_threads())
    return x.sum()
fprev.reveal(total, n=9, settings={"threads": 37})
import torch
print(json.dumps([sorted(set(seen[1:])), seen[0], torch.get_num_threads()]))
"""
    during, as_loaded, after = printed(code)
    assert during == [37] and after == as_loaded


#: The order tells whether the limit held. The library is loaded at the first call with a value that is not zero.
LATE = """
import ctypes, json, sys, types, numpy, fprev
from fprev.targets.request import Options, resolve
loaded = []
def total(x):
    if x.any() and not loaded:
        loaded.append(ctypes.CDLL(sys.argv[1]))
        if sys.argv[2] == "import":
            sys.modules["planted"] = types.ModuleType("planted")
    return x.cumsum()[-1] if not loaded or loaded[0].openblas_get_num_threads() == 1 else x[::-1].cumsum()[-1]
request = resolve(total, Options(n=3, settings={"threads": 1}))
try:
    with request.open() as target:
        target.call()
        target.write(0, numpy.float32([2**30, -(2**30), 1]))
        found = float(target.call())
except fprev.FprevError as error:
    found = str(error)
print(json.dumps([found, loaded[0].openblas_get_num_threads()]))
"""


def test_a_call_that_imports_a_library_is_made_again_under_the_limit(pool):
    assert printed(LATE, pool, "import") == [1.0, 7]


def test_a_library_that_slips_in_without_an_import_is_refused(pool):
    found, threads = printed(LATE, pool, "ctypes")
    assert "threads did not hold" in found and "loaded late" in found and threads == 7


def test_a_count_that_a_library_caps_is_recorded(pool):
    code = """
import ctypes, json, sys, fprev
ctypes.CDLL(sys.argv[1])
print(json.dumps(fprev.reveal("numpy.sum", n=9, settings={"threads": 9}).environment["settings_not_applied"]))
"""
    assert "threads: the thread count of openblas is 8, not 9" in printed(code, pool)


def test_a_function_that_overrides_a_setting_is_refused():
    import torch

    def overriding(x):
        torch.set_num_threads(2)
        return x.sum()

    before = torch.get_num_threads()
    with pytest.raises(fprev.FprevError, match="threads did not hold: the function sets PyTorch's thread count to 2"):
        fprev.reveal(overriding, n=9, backend="torch", settings={"threads": 1})
    assert torch.get_num_threads() == before


def test_libraries_are_not_looked_for_at_each_call(monkeypatch):
    looks, real = [], threadpoolctl.ThreadpoolController._load_libraries
    monkeypatch.setattr(threadpoolctl.ThreadpoolController, "_load_libraries", lambda self: looks.append(real(self)))
    with resolve("x.sum()", Options(settings={"threads": 1})).open() as target:
        target.call()
        looks.clear()
        for _ in range(100):
            target.call()
        assert looks == []


@pytest.mark.parametrize(
    "target, settings, note",
    [
        ("torch.matmul", {"tf32": True}, "tf32: it acts only on CUDA"),
        ("torch.matmul", {"fp16_accumulation": True}, "fp16_accumulation: it acts only on CUDA"),
        ("torch.dot", {"fast_accum": True}, "fast_accum: it acts only on torch.scaled_mm"),
        ("torch.sum", {"timeout": 5, "threads": 1}, "timeout: it acts only on an all_reduce"),
        ("jax.dot", {"precision": "high"}, "precision: XLA ignores it on a CPU"),
        ("torch.sum", {"threads": 1}, None),
    ],
)
def test_a_setting_that_cannot_act_is_named(target, settings, note):
    with resolve(target, Options(n=4, settings=settings)).open() as opened:
        assert opened.environment().get("settings_not_applied") == note


def test_the_command_warns_of_a_pool_that_it_cannot_size():
    command = [sys.executable, "-m", "fprev", "reveal", "jnp.sum(x)", "-n", "9", "--set", "threads=1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "does not reach jax" in json.loads(done.stdout)["environment"]["settings_not_applied"]
    assert done.stderr.count("fprev: setting not applied: threads") == 1


def test_jit_wins_over_jax_being_told_not_to():
    import jax

    def total(x):
        traced.append(isinstance(x, jax.core.Tracer))
        return x.sum()

    traced = []
    with jax.disable_jit(), resolve(total, Options(backend="jax", settings={"jit": True})).open() as target:
        target.call()
    assert traced == [True]


def test_tf32_suits_both_of_pytorchs_interfaces_and_is_restored():
    code = """
import json, torch
from fprev.targets.request import Options, resolve
cuda, onednn = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
def state():
    found = [cuda.fp32_precision, onednn.fp32_precision]
    for read in (lambda: cuda.allow_tf32, torch.get_float32_matmul_precision):
        try:
            found.append(read())
        except RuntimeError:
            found.append("raises")
    return found
rows = []
for start in ["", *(f"torch.set_float32_matmul_precision('{each}')" for each in ("high", "medium", "highest")),
              "cuda.fp32_precision = 'tf32'"]:
    exec(start)
    for allow in (True, False):
        before = state()
        with resolve("torch.matmul", Options(n=2, settings={"tf32": allow})).open():
            during = state()
        rows.append([allow, before, during, state()])
print(json.dumps(rows))
"""
    rows = printed(code)
    assert len(rows) == 10
    for allow, before, during, after in rows:
        assert (during[0], during[2]) == ("tf32" if allow else "ieee", allow) and "raises" not in during
        assert after == before


def test_tf32_can_be_compiled():
    import torch

    compiled = torch.compile(lambda x, y: x @ y * torch.backends.cuda.matmul.allow_tf32, backend="eager")
    with resolve(compiled, Options(n=4, op="dot", backend="torch", settings={"tf32": True})).open() as target:
        for operand in (0, 1):
            target.write(operand, np.float32(1))
        assert target.call() == 4


def test_the_flags_and_variables_that_choose_cuda_kernels_are_recorded(monkeypatch):
    from fprev_backends.torch_environment import cuda_choices

    monkeypatch.setenv("CUBLASLT_WORKSPACE_SIZE", "64")
    monkeypatch.setenv("DISABLE_ADDMM_CUDA_LT", "1")
    for reduced, narrow in product((True, False), repeat=2):
        settings = {"reduced_precision_reduction": reduced, "fp16_accumulation": narrow}
        with resolve("torch.matmul", Options(n=2, settings=settings)).open():
            found = cuda_choices()
        assert found["allow_bf16_reduced_precision_reduction"] == str(reduced).lower()
        assert found["allow_fp16_reduced_precision_reduction"] == str(reduced).lower()
        assert found["allow_fp16_accumulation"] == str(narrow).lower()
        assert (found["CUBLASLT_WORKSPACE_SIZE"], found["DISABLE_ADDMM_CUDA_LT"]) == ("64", "1")


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA is for Linux")
def test_the_version_is_that_of_the_loaded_cublas(tmp_path, monkeypatch):
    """A planted library: it shows how the version is found, and nothing about a GPU."""
    path = library(tmp_path / "libcublasLt.so.99", "long cublasLtGetVersion(void) { return 990102; }")
    monkeypatch.setenv("CUBLAS_EMULATE_SINGLE_PRECISION", "1")
    monkeypatch.setenv("CUBLAS_EMULATION_STRATEGY", "eager")
    code = """
import ctypes, json, sys
from fprev_backends.cuda_facts import cublas_facts
ctypes.CDLL(sys.argv[1])
print(json.dumps(cublas_facts()))
"""
    expected = {"cublas": "990102", "CUBLAS_EMULATE_SINGLE_PRECISION": "1", "CUBLAS_EMULATION_STRATEGY": "eager"}
    assert expected.items() <= printed(code, path).items()


def test_jax_records_the_precision_that_is_in_force():
    import jax

    with resolve("jax.dot", Options()).open() as target:
        with jax.default_matmul_precision("highest"):
            assert target.environment()["JAX_DEFAULT_MATMUL_PRECISION"] == "highest"
        with jax.default_matmul_precision(None):
            assert "JAX_DEFAULT_MATMUL_PRECISION" not in target.environment()


def test_a_group_that_was_started_without_a_backend_names_its_collectives(tmp_path):
    code = """
import json, sys, torch.distributed as dist
from fprev.targets.request import Options, resolve
dist.init_process_group(store=dist.FileStore(sys.argv[1], 1), rank=0, world_size=1)
with resolve("torch.all_reduce", Options(n=4)).open() as target:
    print(json.dumps(target.environment()["collectives"]))
"""
    assert printed(code, tmp_path / "store") == "gloo"
