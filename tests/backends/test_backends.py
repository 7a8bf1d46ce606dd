"""Adapters: registration, settings, and the arguments of calls that no machine without a GPU can make."""

import ctypes
import json
import os
import subprocess
import sys
import textwrap
from contextlib import nullcontext
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

import fprev
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.support.hidden import bits
from tests.targets.test_device import check_reading_and_writing


def test_a_third_party_can_register_a_backend(tmp_path):
    (tmp_path / "backward_plugin.py").write_text(
        textwrap.dedent("""
        from contextlib import nullcontext
        from fprev.targets import Backend, HostOperands, Op, Operation

        class Backward(HostOperands):
            def call(self):
                return self.arrays[0][::-1].cumsum()[-1]

            def environment(self):
                return {"library": "Backward 1.0"}

        BACKEND = Backend(
            module="numpy",
            install="pip install backward",
            operations={"sum": Operation(Op.SUM)},
            open=lambda function, domain: nullcontext(Backward(domain)),
        )
        """)
    )
    info = tmp_path / "backward-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: backward\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fprev.backends]\nbackward = backward_plugin:BACKEND\nbroken = nowhere:X\n")

    def run(*arguments):
        command = [sys.executable, "-m", "fprev", *arguments]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)

    assert "(Backward 1.0, " in (found := run("reveal", "backward.sum", "-n", "9").stdout) and "right to left" in found
    assert "broken failed to load" in run("reveal", "broken.sum").stderr


def test_a_backend_may_only_run_arrays_and_take_text_of_its_own(tmp_path):
    (tmp_path / "orders_plugin.py").write_text(
        textwrap.dedent("""
        from contextlib import nullcontext
        from pathlib import Path
        from fprev.targets import Backend, Cause, Operation, UnexplainedError

        class InOrder:
            def __init__(self, path):
                self.order = [int(each) for each in Path(path).read_text().split()]

            def run(self, x):
                if not self.order:
                    raise UnexplainedError("the file is empty", cause=Cause.NONDETERMINISTIC)
                return x[self.order].cumsum()[-1]

            def environment(self):
                return {"library": "Orders 1.0"}

        BACKEND = Backend(
            module="numpy",
            install="",
            operations={},
            open=lambda path, domain: nullcontext(InOrder(path)),
            resolve=lambda text: (text, Operation("sum")) if text.endswith(".order") else {"x[0]": None}[text],
            remedies=lambda domain, cause: [f"A remedy for {cause}."],
        )
        """)
    )
    info = tmp_path / "orders-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: orders\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fprev.backends]\norders = orders_plugin:BACKEND\n")
    (tmp_path / "mine.order").write_text("3 2 1 0")
    (tmp_path / "empty.order").write_text("")

    def run(line):
        command, variables = [sys.executable, "-m", "fprev", *line.split()], os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)

    assert "(Orders 1.0, " in (found := run("reveal mine.order -n 4").stdout) and "right to left" in found
    assert "would overwrite the input" in run("reveal mine.order -n 4 -o mine.order").stderr
    assert run("sweep mine.order -n 4 --vary alignment=0").returncode == 0  # in a worker
    refusal = json.loads(run("reveal empty.order -n 4 --json").stdout)
    assert (refusal["cause"], refusal["hints"]) == ("nondeterministic", ["A remedy for nondeterministic."])
    other = run("reveal x.sum() -n 4")  # on which this backend's `resolve` raises
    assert other.returncode == 0 and "the backend orders failed" in other.stderr


def test_settings_apply_and_are_restored_even_after_an_error(monkeypatch):
    import threadpoolctl
    import torch

    # PyTorch keeps CUDA's flags without a GPU too.
    monkeypatch.setattr("fprev_backends.torch_settings.out_of_reach", lambda *_: {})
    matmul = torch.backends.cuda.matmul

    def state():
        blas = [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
        reductions = (
            matmul.allow_fp16_reduced_precision_reduction,
            matmul.allow_bf16_reduced_precision_reduction_split_k,
        )
        return (
            torch.get_num_threads(),
            matmul.fp32_precision,
            matmul.allow_fp16_accumulation,
            reductions,
            blas,
        )

    def failing(x):
        during.append(state())
        raise RuntimeError

    before, during = state(), []
    settings = {"threads": 3, "tf32": True, "fp16_accumulation": True, "reduced_precision_reduction": False}
    for backend, chosen in (("torch", settings), ("numpy", {"threads": 1})):
        with pytest.raises(fprev.TargetError):
            fprev.reveal(failing, backend=backend, settings=chosen)
        assert state() == before
    assert during[0][:4] == (3, "tf32", True, (False, True))
    assert set(during[1][4]) == {1}


def test_a_function_of_another_library_gets_a_hint():
    with pytest.raises(fprev.TargetError, match="set the backend to torch"):
        fprev.reveal("torch.sum(x)")


def test_float32_on_cuda_points_to_tensor_cores():
    def hints(dtype):
        request = resolve("torch.matmul", Options(device="cuda", dtype=dtype))
        return request.backend.hints(request.domain)

    assert "--dtype float16" in hints("float32")[0] and not hints("float16")


@pytest.mark.parametrize("name", ["matmul", "addmm"])
def test_pytorch_accepts_our_call_for_a_float32_result(name):
    """On meta tensors, which check the arguments and compute nothing."""
    import torch
    from fprev_backends.torch_operations import built_in

    domain = resolve(f"torch.{name}", Options(n=16, device="cuda", dtype="float16", out_dtype="float32")).domain
    tensors = [
        torch.empty(shape, dtype=getattr(torch, format.name), device="meta") for shape, _, format in domain.operands
    ]
    assert built_in(name, domain)(*tensors).dtype == torch.float32


class HostArray(np.ndarray):
    data = property(lambda self: Pointer(self.ctypes.data))

    def get(self):
        return np.array(self)


class Pointer(SimpleNamespace):
    def __init__(self, ptr):
        self.ptr = ptr

    def __add__(self, offset):
        return Pointer(self.ptr + offset)


def at(address, dtype, shape, strides):
    """Host memory at an address, with strides in elements."""
    size = np.dtype(dtype).itemsize
    span = (1 + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))) * size
    return np.ndarray(shape, dtype, (ctypes.c_char * span).from_address(address), 0, [each * size for each in strides])


def column_major(address, dtype, rows, columns, leading, transposed):
    assert leading >= (columns if transposed else rows), "cuBLAS would refuse this leading dimension"
    return at(address, dtype, (rows, columns), (leading, 1) if transposed else (1, leading))


@pytest.fixture
def documented_cublas(monkeypatch):
    """cuBLAS's documented conventions on host memory. It checks our arguments, and is no evidence about any GPU."""
    called, kept, types = [], [], {0: "f4", 1: "f8", 2: "f2"}

    def gemm_ex(
        handle,
        flip_a,
        flip_b,
        m,
        n,
        k,
        alpha,
        a,
        a_type,
        lda,
        b,
        b_type,
        ldb,
        beta,
        c,
        c_type,
        ldc,
        compute,
        algorithm,
    ):
        called.append("gemmEx")
        alpha, beta = (at(each, {64: "f2", 68: "f4", 70: "f8"}[compute], (), ()) for each in (alpha, beta))
        out = column_major(c, types[c_type], m, n, ldc, False)
        out[...] = (
            alpha
            * column_major(a, types[a_type], m, k, lda, flip_a)
            @ column_major(b, types[b_type], k, n, ldb, flip_b)
            + beta * out
        )

    def sgemv(handle, flip, m, n, alpha, a, lda, x, incx, beta, y, incy):
        called.append("gemv")
        matrix = column_major(a, "f4", m, n, lda, False)
        matrix = matrix.T if flip else matrix
        at(y, "f4", matrix.shape[:1], (incy,))[...] = (
            at(alpha, "f4", (), ()) * matrix @ at(x, "f4", matrix.shape[1:], (incx,))
        )

    def sdot(handle, n, x, incx, y, incy, result):
        called.append("dot")
        at(result, "f4", (), ())[...] = at(x, "f4", (n,), (incx,)) @ at(y, "f4", (n,), (incy,))

    def asarray(values):
        kept.append(np.array(values).view(HostArray))
        return kept[-1]

    cublas = SimpleNamespace(gemmEx=gemm_ex, sgemv=sgemv, sdot=sdot)
    for name in ("getMathMode", "setMathMode", "getPointerMode", "setPointerMode"):
        setattr(cublas, name, lambda *_: 0)
    cupy = SimpleNamespace(
        asarray=asarray,
        asnumpy=np.array,
        zeros=lambda size, dtype: asarray(np.zeros(size, dtype)),
        ndarray=lambda shape, dtype, start, strides: at(
            start.ptr, dtype, shape, [each // dtype.itemsize for each in strides]
        ).view(HostArray),
        cuda=SimpleNamespace(
            Device=nullcontext,
            runtime=SimpleNamespace(getDeviceCount=lambda: 1),
            device=SimpleNamespace(get_cublas_handle=int),
        ),
    )
    monkeypatch.setattr("fprev.targets.registry.require_library", lambda *_: None)
    for name in ("cupy", "cupy_backends", "cupy_backends.cuda", "cupy_backends.cuda.libs"):
        monkeypatch.setitem(sys.modules, name, cupy if name == "cupy" else SimpleNamespace(cublas=cublas))
    return called


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "name, shape",
    [("sum", (7,)), ("dot", (7,)), ("matvec", (3, 7)), ("matmul", (3, 7, 5)), ("addmm", (3, 7, 5))],
)
def test_cublas_arguments_follow_its_conventions(documented_cublas, name, shape, dtype):
    random = np.random.default_rng(0)
    shapes = resolve(f"cublas.{name}", Options(shape=shape)).domain.operand_shapes
    for layouts in product(
        *(("C", "F", "strides=16x1", "strides=1x16") if len(each) == 2 else ("C", "C:step=3") for each in shapes)
    ):
        arrays = [random.integers(-4, 5, each).astype(dtype) for each in shapes]
        with resolve(f"cublas.{name}", Options(shape=shape, dtype=dtype, layout=layouts)).open() as target:
            for operand, array in enumerate(arrays):
                target.write(operand, array)
            expected = arrays[0].sum() if name == "sum" else arrays[0] @ arrays[1] + sum(arrays[2:])
            assert bits(target.call() + 0) == bits(expected + 0), layouts
    routine = {"sum": "dot", "dot": "dot", "matvec": "gemv"}.get(name, "gemmEx") if dtype == "float32" else "gemmEx"
    assert set(documented_cublas) == {routine}


def test_cublas_and_cupy_leave_a_large_result_on_the_device(documented_cublas):
    check_reading_and_writing(resolve("cublas.addmm", Options(shape=(70, 3, 80), dtype="float16")), "float16")
    options = Options(shape=(70, 3, 80), layout="F", backend="cupy", op="matmul", bias="full")
    check_reading_and_writing(resolve(lambda a, b, c: a @ b + c, options), "float32")
