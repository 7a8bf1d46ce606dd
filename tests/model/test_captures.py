"""Results recorded on real GPUs by Khattak and Mikaitis. docs/tensor-cores.md says where they are published."""

import os
from pathlib import Path

import numpy as np
import pytest

import fprev
from fprev.model.numerics.formats import dtype_format
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.support.hidden import bits

FOLDER = os.environ.get("FPREV_CAPTURES")
pytestmark = pytest.mark.skipif(not FOLDER, reason="needs outside data: set FPREV_CAPTURES")

DTYPES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "tf32": "float32",
    "E4M3": "e4m3",
    "E5M2": "e5m2",
    "fp32": "float32",
}


def read(path, base):
    return np.array(
        [[int(word, base) for word in line.split()] for line in path.read_text().splitlines()], np.uint32
    ).view(np.float32)


def load(results):
    """The cases of one set, and the options that choose its instruction."""
    gpu, kind, output = (
        results.parent.parent.name,
        results.parent.name,
        DTYPES[results.stem.rpartition("_")[2]],
    )
    a, b = (
        read(results.with_name(f"{name}_{gpu}_{kind}.txt"), 16).astype(dtype_format(DTYPES[kind]).dtype)
        for name in "ab"
    )
    c = read(results.with_name(f"c_{gpu}_fp32.txt"), 2)
    if gpu in ("H100", "H200") and kind.startswith("E") and output == "float32":
        c[:] = 0  # these sets were recorded without their c
    options = {"device": gpu, "dtype": [DTYPES[kind]] * 2 + ["float32"], "settings": {"accumulator": output}}
    return a, b, c, read(results, 2)[:, 0], options


def test_captures_all_match_the_simulator():
    sets = sorted(Path(FOLDER).glob("*/*/d_*.txt"))
    assert len(sets) == 48
    for results in sets:
        a, b, c, expected, options = load(results)
        got = []
        with resolve("sim.addmm", Options(shape=(1, a.shape[1], 1), **options)).open() as target:
            for case in zip(a, b[:, :, None], c, strict=True):
                for operand, values in enumerate(case):
                    target.write(operand, values)
                got.append(target.call()[0, 0])
        assert len(got) >= 1000 and bits(got) == bits(expected), results.name


@pytest.mark.parametrize("output", ["fp32", "fp16"])
@pytest.mark.parametrize("gpu", ["V100", "A100", "Ada", "H100", "B200"])
def test_captures_match_a_unit_discovered_from_a_callable(gpu, output):
    a, b, c, expected, options = load(Path(FOLDER, gpu, "fp16", f"d_{gpu}_{output}.txt"))
    with resolve("sim.addmm", Options(shape=(1, 48, 1), **options)).open() as target:

        def nameless(x, y, c):
            for operand, values in enumerate((x, y[:, None], c)):
                target.write(operand, values)
            return target.call()[0, 0]

        spec = fprev.reveal(nameless, n=48, dtype=options["dtype"])
    a, b = (np.pad(each, ((0, 0), (0, 48 - each.shape[1]))) for each in (a, b))
    assert bits([spec.replay(x, y, c=bias[0]) for x, y, bias in zip(a, b, c, strict=True)]) == bits(expected)
