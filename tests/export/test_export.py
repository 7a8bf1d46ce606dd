"""Exported programs are built and run, and held against the compiled replay."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import fprev
from fprev.model.hardware.instructions import INSTRUCTIONS
from fprev.model.numerics.formats import BFLOAT16, FLOAT32, FLOAT64
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.maps import MAPS, Map
from fprev.model.problem.reductions import Op
from fprev.model.summation.arithmetic import Arithmetic, Carry, Finish, Scale, Scaling, Step
from fprev.model.summation.tree import Tree
from tests.support import specs
from tests.support.exported import C_FLAGS, OTHERS, as_c, as_cuda_on_the_host, as_numpy, as_python, run, rust_replay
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
    "windows": (np.convolve, {"inputs": [(9,), (4,)]}),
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


def with_scales(spec, random):
    """The same tree, in which some leaves and nodes are also multiplied or divided by constants."""

    def scaled(step):
        modes, flushes = list(Mode), list(Flush)
        rounding = Rounding(spec.domain.result, modes[random.integers(5)], flushes[random.integers(3)])
        roundings = [(), (Rounding(FLOAT32),), (rounding,), (replace(rounding, plus_zero=True), Rounding(BFLOAT16))]
        constant = float(random.choice([3, 0.1, -0.125]))
        chosen = roundings[random.integers(len(roundings))]
        scale = Scale(chosen, constant=constant, divides=bool(chosen and constant > 0 and random.random() < 0.4))
        return replace(step, scales=(scale,)) if step.roundings and step.carry is Carry.NONE else step

    nodes = np.flatnonzero(random.random(spec.tree.root) < 0.3)
    return specs.make_spec(spec.domain, spec.tree, spec.arithmetic.changed(nodes, scaled))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.one_in(4)
def test_random_scales(seed, tmp_path):
    random = np.random.default_rng(seed)
    for _ in range(10):
        spec = with_scales(specs.random_spec(random, ("float32", "float16", "e6m13")), random)
        assert_same_bits(spec, as_python(spec, tmp_path), 20)
        try:
            assert_same_bits(spec, as_c(spec, tmp_path), 40)
        except fprev.FprevError as error:
            assert "export to Python instead" in str(error)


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


@pytest.mark.parametrize("name", ["classes", "cdna3", "compensated", "windows"])
def test_cuda_compiles(name, tmp_path):
    """Without a GPU, its self-test runs the same functions on the host."""
    if not shutil.which("nvcc"):
        pytest.skip("needs a GPU's compiler, nvcc")
    (tmp_path / "e.cu").write_text(fprev.export_code(reveal(name), "cuda"))
    run("nvcc", "--fmad=false", "-Xcompiler", "-ffp-contract=off", tmp_path / "e.cu", "-o", tmp_path / "e")
    assert "recorded results reproduced" in run(tmp_path / "e")


def test_cuda_takes_a_wiring_that_was_found(tmp_path):
    spec = reveal("windows")
    assert_same_bits(spec, as_cuda_on_the_host(spec, tmp_path), 30)


def of_two_terms(op, dtype, leaf, adder, finish):
    domain = Domain(op, (2,), (dtype,) * op.factors, (Layout(),) * op.factors, dtype)
    arithmetic = Arithmetic.canonical([leaf, adder], np.int32([0, 0, 1]), finish)
    return specs.make_spec(domain, Tree([2, 2, -1]), arithmetic)


SINGLE, DOUBLE = Rounding(FLOAT32), Rounding(FLOAT64)
#: A spec, an input at the edge of its arithmetic, and the result.
EDGES = {
    "a sum past float64 saturates": (
        (Op.SUM, FLOAT64, Step(), Step((Rounding(FLOAT32, Mode.TOWARD_ZERO),)), Finish((DOUBLE,))),
        [[1e308, 1e308]],
        float(np.finfo(np.float32).max),
    ),
    "a product below float64 rounds up": (
        (Op.DOT, FLOAT64, Step((Rounding(FLOAT32, Mode.UP),)), Step((SINGLE,)), Finish((DOUBLE,))),
        [[1e-300, 0], [1e-300, 0]],
        2.0**-149,
    ),
    "a quotient just below the normal numbers is flushed": (
        (
            Op.SUM,
            FLOAT64,
            Step(),
            Step((DOUBLE,)),
            Finish((Rounding(FLOAT64, flush=Flush.AFTER_ROUNDING),), Scaling.DIVIDE, 2.0),
        ),
        [[np.nextafter(2.0**-1021, 0), 0]],
        0.0,
    ),
    "opposites from +0 give +0 when rounding down": (
        (Op.SUM, FLOAT32, Step(), Step((Rounding(FLOAT32, Mode.DOWN),), plus_zero=True), Finish((SINGLE,))),
        [[1, -1]],
        0.0,
    ),
    "a padded factor that overflows as it is rounded is no NaN": (
        (Op.DOT, FLOAT32, Step((SINGLE,), (Rounding(BFLOAT16, padded=True),) * 2), Step((SINGLE,)), Finish((SINGLE,))),
        [[3.4e38, 0], [1, 0]],
        np.inf,
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_the_edges_of_emulated_arithmetic(name, tmp_path):
    fields, operands, expected = EDGES[name]
    spec = of_two_terms(*fields)
    arrays = list(np.array(operands, spec.domain.result.dtype))
    assert bits(np.float64(specs.replay(spec, arrays))) == bits(np.float64(expected))
    for build in (as_python, as_c, *OTHERS):
        assert bits(np.float64(build(spec, tmp_path)(arrays))) == bits(np.float64(expected))


def test_a_quotient_that_is_fused_needs_fractions(tmp_path):
    leaf = Step(scales=(Scale((), constant=3.0, divides=True),))
    spec = of_two_terms(Op.SUM, FLOAT32, leaf, Step((SINGLE,)), Finish((SINGLE,)))
    assert_same_bits(spec, as_python(spec, tmp_path), 10)
    with pytest.raises(fprev.FprevError, match="does not support an unrounded quotient; export to Python"):
        fprev.export_code(spec, "c")


def squares_as(formula, monkeypatch):
    """The spec of a sum of squares, with another map in their place."""
    monkeypatch.setitem(MAPS, "square", Map("square", formula, 2, "{}^2", "square"))
    return fprev.reveal(lambda x: (x * x).cumsum(1)[:, -1], inputs=[(2, 5)])


def test_a_map_is_written_from_its_formula_in_every_language(monkeypatch, tmp_path):
    spec = squares_as(lambda x: (np.maximum(x, -x), np.maximum(abs(x), 0)), monkeypatch)
    for build in (as_python, as_c, as_cuda_on_the_host, *OTHERS):
        assert_same_bits(spec, build(spec, tmp_path), 10)


@pytest.mark.parametrize(
    "formula, name",
    [(lambda x: (np.copysign(x, 1), abs(x)), "copysign"), (lambda x: (np.where(True, x, x), x), "where")],
)
def test_a_map_that_no_language_spells_is_refused_by_name(formula, name, monkeypatch):
    spec = squares_as(formula, monkeypatch)
    with pytest.raises(fprev.FprevError, match=rf"the map 'square', which uses numpy\.{name}$"):
        fprev.export_code(spec, "c")


def test_python_refuses_an_operand_of_another_shape(tmp_path):
    replay = as_python(reveal("float64"), tmp_path)
    with pytest.raises(ValueError, match=r"must have the shape \(7, 33\)"):
        replay([np.ones((33, 7)), np.ones(33)])


def test_text_from_a_spec_stays_text(tmp_path):
    text = 'coding: utf-7 */ """ $rows ??/\n#error no\nraise SystemExit(9)\r\u202e\\'
    spec = replace(reveal("one term"), target=text, environment={text: text})
    for exported in (as_python, as_c, *OTHERS):
        assert exported(spec, tmp_path)([np.float32([3])]) == 3


def test_what_cannot_be_exported_says_why():
    with pytest.raises(fprev.UnexplainedError, match="cannot export an order-only spec"):
        fprev.export_code(fprev.reveal("x.sum()/3/7", n=5), "c")
