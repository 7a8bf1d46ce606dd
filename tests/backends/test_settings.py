"""A setting that a spec records was in force in every call, and one that cannot act is refused."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl
from fprev_backends import torch_settings
from fprev_backends.held_settings import holding

import fprev
from fprev.targets import Cause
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


def held_by_pytorch(**settings):
    """PyTorch keeps CUDA's flags without a GPU too, though no target may be opened under them."""
    return holding(settings, torch_settings.switches)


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


def test_a_count_that_a_library_caps_is_refused(pool):
    code = """
import ctypes, json, sys, fprev
pool = ctypes.CDLL(sys.argv[1])
try:
    fprev.reveal("numpy.sum", n=9, settings={"threads": 9})
except fprev.FprevError as error:
    print(json.dumps([str(error), pool.openblas_get_num_threads()]))
"""
    message, threads = printed(code, pool)
    assert "threads cannot act: the thread count of openblas stays at 8, not 9" in message and threads == 7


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
    "line, words",
    [
        ("reveal torch.matmul -n 4 --set tf32=true", "tf32 cannot act: it acts only on CUDA"),
        ("reveal torch.matmul -n 4 --set fp16_accumulation=true", "fp16_accumulation cannot act: it acts only on CUDA"),
        ("reveal torch.dot --set fast_accum=true", "fast_accum cannot act: it acts only on torch.scaled_mm"),
        ("reveal torch.sum --set threads=1 --set timeout=5", "timeout cannot act: it acts only on an all_reduce"),
        ("reveal jax.dot --set precision=high", "precision cannot act: XLA ignores it on a CPU"),
        ("diff torch.dot torch.dot -n 4 --b-set tf32=true", "tf32 cannot act"),
        ("sweep jax.dot -n 4 --vary precision=high,highest", "precision cannot act"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(cli, line, words):
    done = cli(line)
    assert (done.status, done.out) == (2, "") and words in done.err


def test_explain_refuses_a_setting_that_cannot_act():
    import torch

    def run():
        return torch.ones(3).sum()

    with pytest.raises(fprev.FprevError, match="timeout cannot act"):
        fprev.explain(run, fprev.Run(run, settings={"timeout": 5}))


def test_a_survey_records_the_refusal_and_goes_on(cli):
    line = "survey -o here --backend jax --backend numpy -n 4 --case *.sum-float32 --set precision=high --json"
    cases = json.loads(cli(line).out)["cases"]
    assert "precision cannot act" in cases["jax.sum-float32-4"]["error"]
    assert cases["numpy.sum-float32-4"]["status"] == "exact"


def test_a_setting_of_a_spec_can_be_dropped(cli):
    """As one made on a GPU needs, or one from a release that only warned."""
    spec = fprev.reveal("torch.dot", n=4)
    replace(spec, domain=replace(spec.domain, settings={"tf32": True})).save("old.json")
    assert "--set tf32=" in cli("verify old.json torch.dot").err
    assert cli("verify old.json torch.dot --set tf32=").status == 0
    assert "takes a positive whole number" in cli("verify old.json torch.dot --set threads=").err


@pytest.mark.parametrize("is_compiled", [True, False])
def test_threads_are_refused_for_a_function_that_runs_jax(is_compiled):
    import jax

    function = jax.jit(lambda x: x.sum()) if is_compiled else lambda x: np.asarray(jax.numpy.sum(x))
    with pytest.raises(fprev.FprevError, match="threads cannot act: the target runs jax"):
        fprev.reveal(function, n=9, op="sum", settings={"threads": 1})


def test_a_pool_that_is_only_loaded_is_a_doubt():
    import jax  # noqa: F401

    spec = fprev.reveal(lambda x: x.sum(), n=9, settings={"threads": 1})
    assert spec.exact and "does not reach jax" in spec.environment["settings_not_applied"]


def test_jit_wins_over_jax_being_told_not_to():
    import jax

    def total(x):
        traced.append(isinstance(x, jax.core.Tracer))
        return x.sum()

    traced = []
    with jax.disable_jit(), resolve(total, Options(backend="jax", settings={"jit": True})).open() as target:
        target.call()
    assert traced == [True]


def test_tf32_reaches_cublas_and_cudnn_by_both_interfaces_and_is_restored():
    code = """
import json, torch
from fprev_backends import held_settings, torch_settings
cuda, onednn, cudnn = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn
def state():
    found = [cuda.fp32_precision, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, onednn.fp32_precision]
    for read in (lambda: cuda.allow_tf32, lambda: cudnn.allow_tf32, torch.get_float32_matmul_precision):
        try:
            found.append(read())
        except RuntimeError:
            found.append("raises")
    return found
rows = []
for start in ["", *(f"torch.set_float32_matmul_precision('{each}')" for each in ("high", "medium", "highest")),
              "cuda.fp32_precision = 'tf32'", "cudnn.rnn.fp32_precision = 'ieee'", "cudnn.allow_tf32 = False",
              "torch.backends.fp32_precision = 'tf32'"]:
    exec(start)
    for allow in (True, False):
        before = state()
        with held_settings.holding({"tf32": allow}, torch_settings.switches):
            during = state()
        rows.append([allow, before, during, state()])
print(json.dumps(rows))
"""
    rows = printed(code)
    assert len(rows) == 16
    for allow, before, during, after in rows:
        assert [each == "tf32" for each in during[:3]] == [allow] * 3
        assert during[4:6] == [allow, allow] and "raises" not in during
        assert after == before


def test_a_run_that_moves_a_flag_of_cublas_leaves_its_choice_of_split_k():
    import torch
    from fprev_backends.torch_switches import switched

    matmul = torch.backends.cuda.matmul
    with switched({}):
        matmul.allow_bf16_reduced_precision_reduction = (False, False)
        with switched({}):
            matmul.allow_bf16_reduced_precision_reduction = True
        assert not matmul.allow_bf16_reduced_precision_reduction_split_k


def test_tf32_can_be_compiled():
    import torch

    compiled = torch.compile(lambda x, y: x @ y * torch.backends.cuda.matmul.allow_tf32, backend="eager")
    with held_by_pytorch(tf32=True):
        assert compiled(torch.ones(4), torch.ones(4)) == 4


def test_the_flags_and_variables_that_choose_cuda_kernels_are_recorded(monkeypatch):
    from fprev_backends.torch_environment import cuda_choices

    monkeypatch.setenv("CUBLASLT_WORKSPACE_SIZE", "64")
    monkeypatch.setenv("DISABLE_ADDMM_CUDA_LT", "1")
    for reduced, narrow in product((True, False), repeat=2):
        with held_by_pytorch(reduced_precision_reduction=reduced, fp16_accumulation=narrow, tf32=narrow):
            found = cuda_choices()
        assert found["cudnn_conv_precision"] == found["cudnn_rnn_precision"] == ("tf32" if narrow else "ieee")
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


@pytest.mark.parametrize("jaxlib, is_advised", [("0.8.0", False), ("0.8.1", True), ("0.10.2.dev1", True)])
def test_a_flag_that_would_abort_xla_is_neither_advised_nor_tried(monkeypatch, jaxlib, is_advised):
    request = resolve("jax.sum", Options())
    monkeypatch.setattr("importlib.metadata.version", lambda name: jaxlib)
    remedies = request.backend.remedies(request.domain, Cause.COMPENSATED)
    fixes = request.backend.fixes(request.domain)
    assert ("ynn" in str(remedies), "ynn" in str(fixes)) == (is_advised, is_advised)


def test_the_installed_xla_knows_every_flag_that_is_tried():
    backend = resolve("jax.sum", Options()).backend
    fixes = [fix for device in ("cpu", "cuda") for fix in backend.fixes(SimpleNamespace(device=device))]
    flags = " ".join(fix.variables.get("XLA_FLAGS", "") for fix in fixes)
    code = "import os, sys; os.environ['XLA_FLAGS'] = sys.argv[1]; import jax; print(jax.numpy.ones(2).sum())"
    assert printed(code, flags) == 2


def test_a_group_that_was_started_without_a_backend_names_its_collectives(tmp_path):
    code = """
import json, sys, torch.distributed as dist
from fprev.targets.request import Options, resolve
dist.init_process_group(store=dist.FileStore(sys.argv[1], 1), rank=0, world_size=1)
with resolve("torch.all_reduce", Options(n=4)).open() as target:
    print(json.dumps(target.environment()["collectives"]))
"""
    assert printed(code, tmp_path / "store") == "gloo"
