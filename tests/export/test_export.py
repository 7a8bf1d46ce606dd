"""Exported programs are built and run, and held against the compiled replay."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import fprev
from fprev.model.hardware.instructions import INSTRUCTIONS
from tests.support import specs
from tests.support.exported import C_FLAGS, OTHERS, as_c, as_numpy, as_python, run, rust_replay
from tests.support.hidden import bits

REVEALED = {
    "one term": ("numpy.sum", {"n": 1}),
    "mixed precision": ("numpy.dot", {"n": 100}),
    "classes": ("numpy.matmul", {"shape": (67, 33, 35)}),
    "float64": ("numpy.matvec", {"shape": (7, 33), "dtype": "float64"}),
    "bfloat16": ("torch.matmul", {"shape": (20, 33, 20), "dtype": "bfloat16"}),
    "flushed float64": ("jax.matmul", {"shape": (3, 9, 3), "dtype": "float64"}),
    "compensated": ("jax.sum", {"n": 8192}),
    "mean": ("numpy.mean", {"n": 100, "dtype": "float16"}),
    "reciprocal": ("jax.mean", {"n": 33}),
    "row bias": ("torch.linear", {"shape": (3, 20, 5)}),
    "h100": ("sim.addmm", {"shape": (3, 70, 3), "dtype": "bfloat16", "out_dtype": "float32"}),
    "split tf32": ("sim.matmul", {"shape": (3, 70, 3), "settings": {"split_k": 2}}),
    "cdna3": ("sim.addmm", {"shape": (3, 70, 3), "device": "cdna3", "dtype": "e5m2fnuz"}),
    "interleaved": ("sim.addmm", {"shape": (3, 70, 3), "device": "b200", "dtype": "e4m3"}),
}


def reveal(name):
    return fprev.reveal(REVEALED[name][0], **REVEALED[name][1])


def assert_same_bits(spec, exported, rounds):
    random = np.random.default_rng(2)
    for turn in range(rounds):
        arrays = specs.operands(spec.domain, random, turn % 5)
        with np.errstate(all="ignore"):
            assert bits(exported(arrays)) == bits(specs.replay(spec, arrays)), (
                spec.to_json()["classes"],
                arrays,
            )


@pytest.mark.parametrize("name", REVEALED)
def test_revealed_specs(name, tmp_path):
    spec = reveal(name)
    assert_same_bits(spec, as_c(spec, tmp_path), 30)
    assert_same_bits(spec, as_python(spec, tmp_path), 1 if name == "classes" else 5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.one_in(4)
def test_random_arithmetic(seed, tmp_path):
    random, compiled = np.random.default_rng(seed), 0
    for _ in range(15):
        spec = specs.random_spec(random) if seed < 2 else specs.random_spec(random, ("float32", "float16", "e6m13"))
        assert_same_bits(spec, as_python(spec, tmp_path), 20)
        try:
            exported = as_c(spec, tmp_path)
        except fprev.FprevError as error:
            assert "export to Python instead" in str(error)
            continue
        compiled += 1
        assert_same_bits(spec, exported, 40)
    assert compiled


needs_rust = pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")


@pytest.mark.parametrize("build", [as_numpy, pytest.param(rust_replay, marks=needs_rust)])
@pytest.mark.parametrize("name", REVEALED)
def test_rust_and_numpy_take_the_same_specs(name, build, tmp_path):
    spec = reveal(name)
    assert_same_bits(spec, build(spec, tmp_path), 5 if build is as_numpy else 30)


@needs_rust
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.one_in(8)
def test_random_arithmetic_in_rust(seed, tmp_path):
    """It refuses only what CUDA, which has no x87 either, refuses too."""
    random = np.random.default_rng(seed)
    for _ in range(15):
        spec = specs.random_spec(random, ("float32", "float16", "e6m13", "float64")[: 3 + seed % 2])
        try:
            exported = rust_replay(spec, tmp_path)
        except fprev.FprevError as error:
            assert "export to Python instead" in str(error)
            with pytest.raises(fprev.FprevError):
                fprev.export_code(spec, "cuda")
        else:
            assert_same_bits(spec, exported, 40)


@pytest.mark.parametrize("number", range(len(INSTRUCTIONS)))
@pytest.mark.one_in(8)
def test_every_known_instruction(number, tmp_path):
    row = INSTRUCTIONS[number]
    spec = specs.simulated(row, row.inputs[-1], (2, 2), np.random.default_rng(number))
    for build in (as_c, *OTHERS):
        assert_same_bits(spec, build(spec, tmp_path), 5 if build is as_numpy else 30)


needs_clang = pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
COMPILERS = ["cc", pytest.param("clang", marks=needs_clang)]


def rounded_products(x, y):
    """A compiler that fuses them changes the bits."""
    return (x * y).sum()


@pytest.fixture(scope="module")
def unfused():
    """A rule, a spec that has a plan, and one that is written part by part."""
    return [
        fprev.find_rule(rounded_products, up_to=40, dtype="float64"),
        fprev.reveal(rounded_products, n=100),
        fprev.reveal(lambda x, y: (x * y).sum((0, 2)), inputs=[(5, 3, 9)] * 2, dtype="float64"),
    ]


def built(source, folder, *command):
    (folder / "e.c").write_text(fprev.export_code(source, "c"))
    return subprocess.run([*command, "e.c", "-o", "e", "-lm"], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("flags", ["-O3 -march=native", "-O2 -std=c99 -pedantic -Werror"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_c_keeps_its_bits_under_ordinary_flags(unfused, compiler, flags, tmp_path):
    for source in unfused:
        assert built(source, tmp_path, compiler, *flags.split()).stderr == ""
        assert "recorded results reproduced" in run(tmp_path / "e")


@needs_clang
@pytest.mark.parametrize("name", ["mixed precision", "flushed float64", "compensated", "h100"])
def test_clang_gives_the_same_bits(name, tmp_path):
    spec = reveal(name)
    assert_same_bits(spec, as_c(spec, tmp_path, "clang", "-Wno-unused-function"), 30)


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_c_refuses_flags_under_which_it_cannot_be_right(unfused, compiler, flag, tmp_path):
    for source in unfused:
        done = built(source, tmp_path, compiler, flag)
        assert done.returncode != 0 and "needs IEEE 754 arithmetic" in done.stderr


def test_a_million_terms_in_few_lines_of_c(million, tmp_path):
    assert len(fprev.export_code(million, "c").splitlines()) < 300
    x = np.random.default_rng(0).standard_normal(1_000_000).astype(np.float32)
    assert bits(as_c(million, tmp_path)([x])) == bits(x.sum())


def test_the_self_test_can_fail(tmp_path):
    spec = reveal("mixed precision")
    first, *others = spec.evidence.recordings
    wrong = replace(spec, evidence=replace(spec.evidence, recordings=(replace(first, value=1.0), *others)))
    (tmp_path / "e.py").write_text(fprev.export_code(wrong, "python"))
    (tmp_path / "e.c").write_text(fprev.export_code(wrong, "c"))
    run("cc", *C_FLAGS, tmp_path / "e.c", "-o", tmp_path / "e", "-lm")
    for command in ([sys.executable, "-I", "-S", tmp_path / "e.py"], [tmp_path / "e"]):
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "3 of 4 recorded results reproduced")


@pytest.mark.parametrize("name", ["classes", "cdna3", "compensated"])
def test_cuda_compiles(name, tmp_path):
    """Without a GPU, its self-test runs the same functions on the host."""
    if not shutil.which("nvcc"):
        pytest.skip("needs a GPU's compiler, nvcc")
    (tmp_path / "e.cu").write_text(fprev.export_code(reveal(name), "cuda"))
    run("nvcc", "--fmad=false", "-Xcompiler", "-ffp-contract=off", tmp_path / "e.cu", "-o", tmp_path / "e")
    assert "recorded results reproduced" in run(tmp_path / "e")


def test_text_from_a_spec_stays_text(tmp_path):
    text = 'coding: utf-7 */ """ $rows ??/\n#error no\nraise SystemExit(9)\r\u202e\\'
    spec = replace(reveal("one term"), target=text, environment={text: text})
    for exported in (as_python, as_c, *OTHERS):
        assert exported(spec, tmp_path)([np.float32([3])]) == 3


def test_what_cannot_be_exported_says_why():
    with pytest.raises(fprev.UnexplainedError, match="cannot export an order-only spec"):
        fprev.export_code(fprev.reveal("x.sum()/3/7", n=5), "c")
