"""`pytest -m cuda`: reveals and verifies each CUDA target, and records specs, inputs and outputs under trees/."""

import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import fprev
from fprev.targets.data_files import write_arrays
from fprev.targets.registry import availability
from fprev.targets.request import request_like
from tests.support import specs
from tests.support.hidden import bits

pytestmark = pytest.mark.cuda

FOLDER = Path(os.environ.get("FPREV_RECORD", Path(__file__).parent.parent / "trees"))
DTYPES = ("float64", "float32", "float16", "bfloat16")
SHAPES = {"sum": (3000,), "dot": (3000,), "matvec": (24, 272)}
NARROW = ("float16", "bfloat16")

#: The target, its dtype, and other options.
CASES = [
    *(
        (f"{library}.{op}", dtype, {})
        for library in ("torch", "jax", "cublas")
        for op in ("sum", "dot", "matvec", "matmul")
        for dtype in DTYPES
    ),
    *(("cupy.sum", dtype, {}) for dtype in DTYPES[:3]),
    *(
        (f"{library}.matmul", dtype, {"out_dtype": "float32"})
        for library in ("torch", "jax", "cublas")
        for dtype in NARROW
    ),
    *((name, "float16", {}) for name in ("torch.addmm", "torch.linear", "cublas.addmm")),
    ("torch.matmul", "float32", {"settings": {"tf32": True}}),
    ("torch.matmul", "float16", {"settings": {"fp16_accumulation": True}}),
    *(
        (
            "torch.matmul",
            "float16",
            {"shape": (16, 4096, 16), "settings": {"reduced_precision_reduction": each}},
        )
        for each in (True, False)
    ),
    *(("torch.scaled_mm", "e4m3", {"settings": {"fast_accum": each}}) for each in (True, False)),
    ("jax.matmul", "float32", {"settings": {"precision": "highest"}}),
    ("cublas.matmul", "float16", {"settings": {"compute": "16f"}}),
    *(("cublas.matmul", "float32", {"settings": {"compute": each}}) for each in ("32f_fast_tf32", "32f_fast_16bf")),
    ("cublas.matmul", "float16", {"settings": {"math": "pedantic", "compute": "32f_pedantic"}}),
]


def label(case):
    name, dtype, options = case
    return "-".join([name, dtype, *re.findall(r"\w+", str(options).lower().replace("settings", ""))])


@cache
def has_gpu(backend):
    return "cuda" in availability(backend).devices


def reveal_and_record(case, device, folder):
    name, dtype, options = case
    options = {"shape": SHAPES.get(name.split(".")[1], (32, 272, 16))} | options
    spec = fprev.reveal(name, dtype=dtype, device=device, **options)
    place = folder / re.sub(r"\W+", "-", spec.environment["hardware"].lower()) / f"{label(case)}.json"
    place.parent.mkdir(parents=True, exist_ok=True)
    spec.save(place)  # first, since an order-only spec is worth keeping too

    arrays = specs.operands(spec.domain, np.random.default_rng(0), 0)
    with request_like(spec.domain, name).open() as target:
        for operand, array in enumerate(arrays):
            target.write(operand, array)
        result = np.asarray(target.call())
    if sum(array.nbytes for array in arrays) < 2**16:
        write_arrays(
            str(place.with_suffix(".safetensors")),
            dict(zip(spec.domain.operand_names, arrays, strict=True)) | {"result": result},
        )
    assert spec.exact, spec.evidence.reason
    assert bits(specs.replay(spec, arrays)) == bits(result)
    assert fprev.verify(spec, name)
    return place


@pytest.mark.parametrize("case", CASES, ids=label)
def test_on_a_gpu(case):
    if not has_gpu(case[0].split(".")[0]):
        pytest.skip("needs a GPU")
    reveal_and_record(case, "cuda", FOLDER)
